//! Groups rows into slices, and says which must wait for which.

use super::oracle::Row;
use super::paths;
use crate::protocol::factory::{Settings, Strong};

#[derive(Debug, PartialEq)]
pub struct Cut {
    pub rows: Vec<usize>,
    pub files: Vec<String>,
    /// Earlier cuts that must be done first.
    pub after: Vec<usize>,
}

/// Rows with the same files make one slice. A hot slice runs alone and first, and one that names
/// no file, and so could touch any, runs alone and last.
pub fn cut<'a>(rows: impl Iterator<Item = (usize, &'a Row)>, settings: &Settings) -> Vec<Cut> {
    let mut cuts = Vec::<Cut>::new();
    for (index, row) in rows {
        match cuts.iter_mut().find(|cut| cut.files == row.files) {
            Some(cut) => cut.rows.push(index),
            None => cuts.push(Cut { rows: vec![index], files: row.files.clone(), after: vec![] }),
        }
    }
    let is_hot = |cut: &Cut| paths::any_overlap(&cut.files, &settings.hot);
    cuts.sort_by_key(|cut| (cut.files.is_empty(), !is_hot(cut)));
    let alone: Vec<_> = cuts.iter().map(|cut| cut.files.is_empty() || is_hot(cut)).collect();
    for later in 0..cuts.len() {
        let shares = |earlier: usize| paths::any_overlap(&cuts[earlier].files, &cuts[later].files);
        let clashes = |earlier: &usize| alone[*earlier] || alone[later] || shares(*earlier);
        cuts[later].after = (0..later).filter(clashes).collect();
    }
    cuts
}

/// How much a slice has changed so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Size {
    pub files: usize,
    pub lines: u64,
}

/// By what the rows foresee or by what was `written`, whichever is more.
pub fn needs_strong(rows: &[&Row], files: &[String], written: Size, strong: &Strong) -> bool {
    files.len().max(written.files) >= strong.files
        || rows.iter().map(|row| row.lines).sum::<u64>().max(written.lines) >= strong.lines
        || rows.len() >= strong.rows
        || rows.iter().any(|row| row.risky)
        || paths::any_overlap(files, &strong.risky)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(files: &str) -> Row {
        Row { files: files.split_whitespace().map(str::to_owned).collect(), ..Row::default() }
    }

    #[test]
    fn a_slice_waits_only_for_those_that_it_could_collide_with() {
        let rows = ["", "a", "b", "a", "a b", "c", "db/x.sql"].map(row);
        let settings = Settings { hot: vec!["./db/".to_owned()], ..Settings::default() };
        let cuts = cut(rows.iter().enumerate(), &settings);
        let shape: Vec<_> = cuts.iter().map(|cut| (&cut.rows[..], &cut.after[..])).collect();
        let expected: [(&[usize], &[usize]); 6] = [
            (&[6], &[]),
            (&[1, 3], &[0]),
            (&[2], &[0]),
            (&[4], &[0, 1, 2]),
            (&[5], &[0]),
            (&[0], &[0, 1, 2, 3, 4]),
        ];
        assert_eq!(shape, expected);
    }

    #[test]
    fn the_stronger_model_begins_at_four_files_120_lines_five_rows_or_a_risk() {
        let strong = Strong { risky: vec!["auth".to_owned()], ..Strong::default() };
        let needs = |row: Row, count: usize, lines: u64| {
            needs_strong(&vec![&row; count], &row.files, Size { files: 1, lines }, &strong)
        };
        assert!(!needs(Row { lines: 29, ..row("a b c") }, 4, 119));
        assert!(needs(row("a b c d"), 1, 0) && needs(row("a"), 5, 0) && needs(row("a"), 1, 120));
        assert!(needs(Row { lines: 30, ..row("a") }, 4, 0));
        assert!(needs(Row { risky: true, ..row("a") }, 1, 0) && needs(row("auth/a"), 1, 0));
    }
}
