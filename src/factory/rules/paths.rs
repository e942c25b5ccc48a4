//! The entries of a `files` list. Each is a file, a folder, or a pattern with `*`.

/// Without `./` and slashes at either end. `None` if it leaves the repository.
pub fn normalize(entry: &str) -> Option<String> {
    let parts: Vec<_> = entry.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let leaves = entry.starts_with(['/', '~']) || parts.contains(&"..");
    (!leaves).then(|| if parts.is_empty() { "*".to_owned() } else { parts.join("/") })
}

/// Whether `entry` names `path`, or a folder that it is in.
pub fn covers(entry: &str, path: &str) -> bool {
    let folders = path.match_indices('/').map(|(at, _)| &path[..at]);
    let entry = entry.replace("**/", "*");
    folders.chain([path]).any(|part| matches(&entry, part))
}

/// Whether the two could name the same file. In doubt they could.
pub fn overlap(one: &str, other: &str) -> bool {
    let may_hold = |folder: &str, pattern: &str| {
        let is_folder = !folder.rsplit('/').next().unwrap_or(folder).contains('.');
        let stems = (folder.split('*').next(), pattern.split_once('*').map(|(stem, _)| stem));
        let (Some(folder_stem), Some(stem)) = stems else { return false };
        (is_folder || folder.contains('*')) && folder_stem.starts_with(stem)
    };
    covers(one, other) || covers(other, one) || may_hold(one, other) || may_hold(other, one)
}

pub fn any_overlap(some: &[String], others: &[String]) -> bool {
    let others: Vec<_> = others.iter().filter_map(|other| normalize(other)).collect();
    some.iter().any(|one| others.iter().any(|other| overlap(one, other)))
}

fn matches(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    let after = |text: &'_ str, part: &str| text.find(part).map(|at| at + part.len());
    inner.is_some_and(|inner| {
        middle.split('*').try_fold(0, |at, part| Some(at + after(&inner[at..], part)?)).is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_or_a_pattern_overlaps_what_it_could_hold() {
        for (one, other, expected) in [
            ("src/a.js", "src/a.js", true),
            ("src", "src/a.js", true),
            ("src/*.js", "src/a.js", true),
            ("src/*.js", "src/a*", true),
            ("*.sql", "db", true),
            ("**/schema.sql", "schema.sql", true),
            ("src/a.js", "src/a.json", false),
            ("src", "src2/a.js", false),
            ("*.lock", "src/a.js", false),
            ("src/*.js", "web/*.js", false),
        ] {
            assert_eq!((overlap(one, other), overlap(other, one)), (expected, expected), "{one}");
        }
    }
}
