//! The files that do the judging. A builder that could edit one could make its own check pass.

use std::collections::BTreeSet;

use super::oracle::{Kind, Row};
use super::paths;

const INTERPRETERS: &[&str] = &[
    "sh", "bash", "dash", "zsh", "node", "deno", "bun", "python", "python3", "ruby", "perl", "php",
];
/// Programs that look at a file and don't run it.
const READERS: &[&str] = &["test", "[", "grep", "cat", "ls", "diff", "cmp", "wc", "head", "tail"];
const TEST_WORDS: &[&str] = &["test", "spec"];
/// These name a test as often as a program: `check_login.sh`, `spell_check.sh`.
const DOUBTFUL_WORDS: &[&str] = &["check", "verify"];

/// Those of the base's `edited` files that a row's commands or the project's judge with, and that
/// no row lists.
pub fn among<'a>(
    edited: &[String],
    rows: impl Iterator<Item = &'a Row> + Clone,
    projects: impl Iterator<Item = &'a String>,
) -> Vec<String> {
    // A row that lists no file may be about the very script that it runs.
    let of_row =
        |row: &'a Row| row.check.iter().chain(&row.setup).map(|it| (it, !row.files.is_empty()));
    let commands = rows.clone().flat_map(of_row).chain(projects.map(|it| (it, true)));
    let judges: BTreeSet<_> =
        commands.flat_map(|(it, with_script)| named_by(it, with_script)).collect();
    // A row that nothing is built for lists a test to say where it is, not to have it changed.
    let is_listed = |file: &str| {
        let may_change =
            |row: &&Row| (row.kind == Kind::New && row.check.is_some()) || !is_test(file);
        rows.clone().filter(may_change).flat_map(|row| &row.files).any(|it| paths::covers(it, file))
    };
    edited.iter().filter(|file| judges.contains(*file) && !is_listed(file)).cloned().collect()
}

/// The tests among the `changed` files that the row's check runs. The base has no such test, so
/// that the check fails there shows nothing until they are brought along.
pub fn written_for(row: &Row, changed: &[String]) -> Vec<String> {
    let parts = row.check.iter().flat_map(|check| check.split([';', '&', '|', '(']));
    let runs = |part: &&str| words(part).next().is_some_and(|first| !READERS.contains(&first));
    let named = parts.filter(runs).flat_map(words).filter(|word| is_test(word));
    let named = named.filter_map(paths::normalize).filter(|file| !is_subject(row, file));
    let named: Vec<_> = named.collect();
    let is_named = |file: &&String| named.iter().any(|entry| paths::covers(entry, file));
    // Where a row lists nothing else, its tests are the behaviour.
    let is_all = !row.files.is_empty() && row.files.iter().all(|file| is_test(file));
    changed.iter().filter(is_named).filter(|_| !is_all).cloned().collect()
}

/// Whether `file` is the program that the row is about: it lists it, and judges what it prints.
fn is_subject(row: &Row, file: &str) -> bool {
    let check = row.check.as_deref().unwrap_or_default().replace("&&", ";").replace("||", ";");
    let mut pipes = check.split(';').filter_map(|pipeline| pipeline.rsplit_once('|'));
    let is_read = pipes.any(|(source, last)| {
        words(last).next().is_some_and(|judge| ["grep", "diff", "cmp"].contains(&judge))
            && words(source).filter_map(paths::normalize).any(|word| word == file)
    });
    is_read && !has_word(file, TEST_WORDS) && row.files.iter().any(|listed| listed == file)
}

/// The words that look like tests, and the script whose exit status is the command's own.
fn named_by(command: &str, with_script: bool) -> Vec<String> {
    let script = words(command).find(|word| !word.contains('=') && !INTERPRETERS.contains(word));
    let script = script.filter(|_| with_script && !command.contains([';', '&', '|']));
    let tests = words(command).filter(|word| is_test(word));
    tests.chain(script).filter_map(paths::normalize).collect()
}

fn words(command: &str) -> impl Iterator<Item = &str> {
    let words = command.split(|c: char| c.is_whitespace() || ";&|()<>'\"!:".contains(c));
    words.filter(|word| !word.is_empty() && !word.starts_with('-'))
}

fn is_test(path: &str) -> bool {
    has_word(path, TEST_WORDS) || has_word(path, DOUBTFUL_WORDS)
}

/// As a whole word, so that `checkout.js` has none.
fn has_word(path: &str, among: &[&str]) -> bool {
    let is_telling = |word: &str| among.contains(&word.trim_end_matches('s'));
    path.to_lowercase().split(|c: char| !c.is_alphabetic()).any(is_telling)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checks_own_script_is_a_yardstick_and_the_program_that_it_tries_is_not() {
        let edited = ["app.sh", "r1.sh", "tests/a.js", "tests/b.js"].map(str::to_owned);
        for (check, listed, expected) in [
            ("X=1 sh -e ./r1.sh now", "app.sh", "r1.sh"),
            ("cd . && node --test 'tests/a.js'", "app.sh", "tests/a.js"),
            ("node --test tests/a.js", "tests", ""),
            ("sh app.sh | grep hi", "lib.sh", ""),
            ("grep -q hi app.sh", "lib.sh", ""),
        ] {
            let (check, files) = (Some(check.to_owned()), vec![listed.to_owned()]);
            let row = Row { check, files, ..Row::default() };
            assert_eq!(among(&edited, [&row].into_iter(), [].iter()).join(" "), expected);
        }
    }

    #[test]
    fn a_keep_row_that_lists_its_own_test_does_not_free_it_for_builders() {
        let files = ["app.sh", "tests/a.sh"].map(str::to_owned);
        let keep = |check: &str| {
            let (check, files) = (Some(check.to_owned()), files.to_vec());
            Row { check, files, kind: Kind::Keep, ..Row::default() }
        };
        let rows = [keep("sh tests/a.sh"), keep("sh app.sh list")];
        assert_eq!(among(&files, rows.iter(), [].iter()), ["tests/a.sh"]);
    }

    #[test]
    fn a_test_that_the_builder_wrote_is_told_from_the_code_that_it_tries() {
        let changed = ["checkout.sh", "test/a.js", "test/b.js", "verify.sh"].map(str::to_owned);
        for (check, listed, expected) in [
            ("node --test test/a.js", "checkout.sh", "test/a.js"),
            ("cd . && npm test", "checkout.sh", "test/a.js test/b.js"),
            ("node --test test/a.js", "test/a.js", ""),
            ("test -f test/a.js && sh checkout.sh", "checkout.sh", ""),
            ("sh verify.sh 2>&1 | grep ok", "README.md verify.sh", ""),
            ("sh verify.sh || grep ok log", "README.md verify.sh", "verify.sh"),
            ("sh verify.sh | grep ok", "README.md", "verify.sh"),
            ("node test/a.js | grep ok", "README.md test/a.js", "test/a.js"),
        ] {
            let (check, files) =
                (Some(check.to_owned()), listed.split(' ').map(Into::into).collect());
            let row = Row { check, files, ..Row::default() };
            assert_eq!(written_for(&row, &changed).join(" "), expected);
        }
    }
}
