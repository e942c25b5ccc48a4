//! What one cell of the oracle says. `Err` tells what is wrong with it, and the fix.

use super::{Kind, table};
use crate::factory::rules::paths;

/// What people write where they have nothing to say.
const NOTHING: &[&str] =
    &["", "-", "--", "–", "—", "n/a", "none", "todo", "to-do", "tbd", "manual"];

/// Without emphasis, code marks and a formatter's backslashes.
pub fn word(cell: &str) -> String {
    cell.replace("\\_", "_").trim_matches(['*', '_', '`', ' ']).to_owned()
}

fn is_blank(cell: &str) -> bool {
    NOTHING.contains(&&*word(cell).trim_matches(['(', ')']).to_lowercase())
}

pub fn name(cell: &str) -> Option<String> {
    (!is_blank(cell)).then(|| word(cell))
}

pub fn command(cell: &str) -> Result<Option<String>, String> {
    match table::code_span(cell) {
        _ if is_blank(cell) => Ok(None),
        Some(command) => Ok(Some(command.to_owned())),
        // The shell would run what is between the backticks, and then run its output.
        None if cell.starts_with('`') => {
            Err("is not one command; put all of it between one pair of backticks".to_owned())
        }
        None => Ok(Some(cell.replace("&#124;", "|"))),
    }
}

pub fn files(cell: &str) -> Result<Vec<String>, String> {
    let cell = ["<br>", "<br/>", "<br />"].iter().fold(cell.to_owned(), |c, br| c.replace(br, ","));
    let cell = cell.replace("\\_", "_").replace("\\*", "*").replace('\\', "/");
    // Every other part is between backticks, where a name may have a space in it.
    let entries = cell.split('`').enumerate().flat_map(|(index, part)| {
        part.split(move |c: char| ",;".contains(c) || (index % 2 == 0 && c.is_whitespace()))
    });
    let entries = entries.map(str::trim).filter(|entry| entry.contains('*') || !is_blank(entry));
    let inside = |entry| {
        let outside = || format!("names {entry}; give paths from the repository's root");
        paths::normalize(entry).ok_or_else(outside)
    };
    let mut files = entries.map(inside).collect::<Result<Vec<_>, _>>()?;
    files.sort();
    files.dedup();
    Ok(files)
}

pub fn kind(cell: &str) -> Result<Kind, String> {
    match name(cell).map(|kind| kind.to_lowercase()).as_deref() {
        None | Some("new") => Ok(Kind::New),
        Some("keep") => Ok(Kind::Keep),
        Some(other) => Err(format!("is {other:?}; use new or keep")),
    }
}

pub fn lines(cell: &str) -> Result<u64, String> {
    let Some(count) = name(cell) else { return Ok(0) };
    let parsed = count.trim_start_matches('~').parse::<u32>();
    parsed.map(u64::from).map_err(|_| format!("is {count:?}; give a whole number"))
}

/// Any word is a flag, but for one that denies it.
pub fn is_flagged(cell: &str) -> bool {
    name(cell).is_some_and(|flag| !matches!(&*flag.to_lowercase(), "no" | "low" | "false" | "0"))
}
