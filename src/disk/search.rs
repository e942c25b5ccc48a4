//! Looks for texts in a file of any length, a block at a time.

use std::os::unix::fs::FileExt;
use std::path::Path;

use memchr::memmem;

const BLOCK: u64 = 256 * 1024;

/// Those of `sought` whose text the file does not hold, or can't be read for. It reads from the end,
/// where a log has what is recent, and stops once all are found.
pub fn lacking<T>(path: &Path, mut sought: Vec<T>, text: impl Fn(&T) -> &str) -> Vec<T> {
    let Ok(file) = super::open_plain(path) else { return sought };
    let length = file.metadata().map_or(0, |file| file.len());
    let overlap = sought.iter().map(|one| text(one).len() as u64).max().unwrap_or(0);
    let mut block = Vec::new();
    for start in (0..length.div_ceil(BLOCK)).rev().map(|number| number * BLOCK) {
        block.resize((BLOCK + overlap).min(length - start) as usize, 0);
        if sought.is_empty() || file.read_exact_at(&mut block, start).is_err() {
            break;
        }
        sought.retain(|one| memmem::find(&block, text(one).as_bytes()).is_none());
    }
    sought
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_found_at_either_end_and_across_two_blocks() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let missing = || lacking(&path, vec!["first", "never", "across", "last"], |text| text);
        assert_eq!(missing().len(), 4);

        let filler = ".".repeat(BLOCK as usize - 8);
        crate::disk::replace(&path, format!("first{filler}across{filler}{filler}last")).unwrap();
        assert_eq!(missing(), ["never"]);
    }
}
