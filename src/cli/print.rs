//! Data goes to standard output and all else to standard error. A closed pipe is not a panic, and
//! no one's text commands the terminal.

use std::fmt::Display;
use std::io::{IsTerminal, Write, stderr, stdout};

use crate::rules::text;

pub fn line(line: impl Display) {
    let _ = writeln!(stdout(), "{}", text::printable(&line.to_string()));
}

/// A file as it is, unless that would go to a terminal.
pub fn bytes(bytes: &[u8]) {
    if stdout().is_terminal() {
        return line(String::from_utf8_lossy(bytes));
    }
    let _ = stdout().write_all(bytes).and_then(|()| stdout().flush());
}

pub fn note(note: impl Display) {
    let _ = writeln!(stderr(), "{}", text::printable(note.to_string().trim_end()));
}

pub fn json(value: &impl serde::Serialize) {
    let json = serde_json::to_string(value).expect("payloads have string keys");
    // JSON leaves the C1 controls as they are, and some terminals obey them.
    let escape = |c: char| match c {
        '\u{7f}'..='\u{9f}' => format!("\\u{:04x}", c as u32),
        _ => c.to_string(),
    };
    let json =
        if json.contains(char::is_control) { json.chars().map(escape).collect() } else { json };
    let _ = writeln!(stdout(), "{json}");
}
