//! A folder under `src` imports only from the rows below its own, and the lowest rows do no I/O.

use std::path::{Path, PathBuf};

const ROWS: &[&[&str]] = &[
    &["cli"],
    &["pod", "board", "factory"],
    &["connection", "harness", "workspace", "forge"],
    &["terminal", "git"],
    &["process", "disk"],
    &["rules"],
    &["protocol"],
];
const PURE: &[&str] = &["rules", "protocol", "factory/rules"];
const IMPURE: &[&str] =
    &["tokio", "std::fs", "std::net", "std::process", "std::env", "::now()", ".elapsed()"];

fn row(folder: &str) -> Option<usize> {
    ROWS.iter().position(|row| row.contains(&folder))
}

/// The first word of each path after `crate::`, including those in a braced list.
fn imports(source: &str) -> Vec<&str> {
    fn word(text: &str) -> &str {
        text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
    }
    let mut found = Vec::new();
    for path in source.split("crate::").skip(1) {
        found.push(word(path));
        let mut depth = 0;
        for (at, c) in path.char_indices().take_while(|_| path.starts_with('{')) {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => found.push(word(&path[at + 1..])),
                _ => {}
            }
        }
    }
    found.retain(|word| !word.is_empty());
    found
}

/// `path` is under `src`.
fn violations(path: &str, source: &str) -> Vec<String> {
    let (folder, is_pure) =
        (path.split('/').next().unwrap(), PURE.iter().any(|pure| path.starts_with(pure)));
    let product = source.split("#[cfg(test)]").next().unwrap();
    let own = row(folder).unwrap_or_else(|| panic!("{folder} is in no row"));
    let upward = imports(product)
        .into_iter()
        .filter(|to| *to != folder && row(to).is_none_or(|row| row <= own));
    let impure = IMPURE.iter().copied().filter(|sign| is_pure && product.contains(sign));
    upward.chain(impure).map(str::to_owned).collect()
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let all = entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

#[test]
fn every_import_points_down() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for file in sources(&src).into_iter().filter(|file| file.parent() != Some(&src)) {
        let path = file.strip_prefix(&src).unwrap().to_str().unwrap();
        let found = violations(path, &std::fs::read_to_string(&file).unwrap());
        assert!(found.is_empty(), "{} uses {found:?}", file.display());
    }
}

#[test]
fn the_check_catches_what_it_should() {
    assert_eq!(violations("pod", "use crate::{git::{Git, cli}, board::Board};"), ["board"]);
    assert_eq!(violations("git", "let x = crate::cli::main();"), ["cli"]);
    assert_eq!(violations("rules", "use crate::protocol; Instant::now()"), ["::now()"]);
}
