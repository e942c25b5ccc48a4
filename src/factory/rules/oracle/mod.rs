//! The oracle: a Markdown table of the behaviour that a person expects.

mod cell;
pub mod table;

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::rules::text;
use table::{Line, Table};

pub const MOST_BYTES: usize = 256 * 1024;
const MOST_ROWS: usize = 500;
const ID_CHARS: usize = 64;
const REQUIRED: [&str; 4] = ["id", "behaviour", "check", "files"];
const OPTIONAL: [&str; 6] = ["setup", "probe", "kind", "lines", "risk", "notes"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub id: String,
    pub behaviour: String,
    pub check: Option<String>,
    pub files: Vec<String>,
    pub setup: Option<String>,
    /// The name of a command in `conveyor.toml`.
    pub probe: Option<String>,
    pub kind: Kind,
    /// How many lines it is expected to change.
    pub lines: u64,
    pub risky: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    New,
    Keep,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct Flaw {
    pub line: usize,
    pub problem: String,
}

impl Line<'_> {
    fn flaw(&self, problem: impl Into<String>) -> Flaw {
        Flaw { line: self.number, problem: problem.into() }
    }
}

/// UTF-8, or whatever a byte order mark says, with Unix line ends.
pub fn decode(bytes: &[u8]) -> Result<String, Flaw> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let flaw = |at: usize, problem: String| {
        Err(Flaw { line: text[..text.floor_char_boundary(at)].split('\n').count(), problem })
    };
    if bytes.len() > MOST_BYTES {
        return flaw(MOST_BYTES, format!("an oracle ends at {MOST_BYTES} bytes; split the work"));
    }
    if let Some(at) = text.find(|c| c == '\0' || (malformed && c == '\u{fffd}')) {
        return flaw(at, "this is not UTF-8 text; save it as UTF-8".to_owned());
    }
    // A person signs what they can see.
    match text.find(|c: char| text::printable(c.encode_utf8(&mut [0; 4])).is_empty()) {
        Some(at) => flaw(at, "it has an invisible control character; remove it".to_owned()),
        None => Ok(text),
    }
}

/// The rows of every table that has the oracle's columns.
pub fn parse(bytes: &[u8]) -> Result<Vec<Row>, Flaw> {
    let text = decode(bytes)?;
    if let Some(line) = table::open_comment(&text) {
        return Err(Flaw { line, problem: "the comment never ends; close it with -->".to_owned() });
    }
    let (mut rows, mut seen, mut first_header) = (Vec::new(), HashMap::new(), None);
    let unended_line = text.split('\n').count();
    for Table { header, body, doubt } in oracle_tables(&text)? {
        let columns = columns(&header)?;
        first_header.get_or_insert(header.number);
        for line in &body {
            if doubt == Some(line.number) {
                return Err(line.flaw(
                    "it may head another table; put a heading above it, or remove the dashes below it",
                ));
            }
            if line.number == unended_line && header.text.ends_with('|') && !is_closed(line) {
                return Err(line.flaw("the row is cut off; finish it, and end it with |"));
            }
            let Some(row) = row(line, &columns)? else { continue };
            if let Some(other) = seen.insert(row.id.to_lowercase(), line.number) {
                return Err(
                    line.flaw(format!("line {other} has the id {} too; rename one", row.id))
                );
            }
            if rows.len() == MOST_ROWS {
                return Err(
                    line.flaw(format!("an oracle ends at {MOST_ROWS} rows; split the work"))
                );
            }
            rows.push(row);
        }
    }
    let (line, problem) = match first_header {
        Some(_) if !rows.is_empty() => return Ok(rows),
        Some(line) => (line, "the table has no rows; add one for each behaviour"),
        None => (
            text.lines().position(|line| line.contains('|')).map_or(1, |index| index + 1),
            "there is no oracle table; start one with `| id | behaviour | check | files |` and, \
             on the next line, `|---|---|---|---|`",
        ),
    };
    Err(Flaw { line, problem: problem.to_owned() })
}

/// An agent may put its whole draft in a code block. Beside a bare table, one that is in a block
/// may be an example or more rows, and only its author knows which.
fn oracle_tables(text: &str) -> Result<Vec<Table<'_>>, Flaw> {
    let mut tables = table::find(text, is_header);
    tables.retain(|table| is_header(table.header.text));
    let headers = || tables.iter().map(|table| &table.header);
    match headers().find(|header| header.in_code_block) {
        Some(header) if headers().any(|other| !other.in_code_block) => Err(header.flaw(
            "this table is in a code block and another is not; take it out of the block, or \
             put it between <!-- and --> if it is an example",
        )),
        _ => Ok(tables),
    }
}

fn is_closed(line: &Line) -> bool {
    line.text.ends_with('|') && !line.text.ends_with("\\|")
}

/// A header's cells, as we spell them.
fn names(header: &str) -> Vec<String> {
    let spell = |name: String| match &*cell::word(&name).to_lowercase() {
        "behavior" => "behaviour".to_owned(),
        "file" => "files".to_owned(),
        "note" | "comment" | "comments" => "notes".to_owned(),
        other => other.to_owned(),
    };
    table::cells(header, false).into_iter().map(spell).collect()
}

/// Whether it heads an oracle, however flawed, and not a table about something else.
fn is_header(line: &str) -> bool {
    let names = names(line);
    REQUIRED.iter().filter(|wanted| names.iter().any(|name| name == *wanted)).count() > 1
}

fn columns(header: &Line) -> Result<Vec<String>, Flaw> {
    let names = names(header.text);
    let count = |name: &str| names.iter().filter(|own| *own == name).count();
    if let Some(missing) = REQUIRED.iter().find(|name| count(name) == 0) {
        return Err(header.flaw(format!("the table has no `{missing}` column; add it")));
    }
    // A misspelt `probe` or `kind` would weaken its rows without a word.
    let known = [&REQUIRED[..], &OPTIONAL].concat();
    for name in names.iter().filter(|name| !name.is_empty()) {
        if !known.contains(&&**name) {
            let known = known.join(", ");
            return Err(header.flaw(format!("there is no column {name:?}; use one of: {known}")));
        }
        if count(name) > 1 {
            return Err(header.flaw(format!("`{name}` is there twice; keep one")));
        }
    }
    Ok(names)
}

/// `None` for a line of empty cells.
fn row(line: &Line, columns: &[String]) -> Result<Option<Row>, Flaw> {
    let cells = match table::cells(line.text, true) {
        cells if cells.len() == columns.len() => cells,
        _ => table::cells(line.text, false),
    };
    if cells.iter().all(String::is_empty) {
        return Ok(None);
    }
    let is_required = |name: &String| REQUIRED.contains(&&**name);
    let fix = match columns.get(cells.len()..) {
        None => Some("write a pipe inside a cell as \\|"),
        Some([]) => None,
        Some(left_out) if is_closed(line) && !left_out.iter().any(is_required) => None,
        Some(_) => Some("keep each row on one line, and a blank line after the table"),
    };
    if let Some(fix) = fix {
        let (has, wanted) = (cells.len(), columns.len());
        return Err(line.flaw(format!("the header has {wanted} cells and this has {has}; {fix}")));
    }
    let at = |name: &str| {
        let index = columns.iter().position(|column| column == name);
        index.and_then(|index| cells.get(index)).map_or("", String::as_str)
    };
    let wrong = |name: &'static str| move |problem| line.flaw(format!("`{name}` {problem}"));
    let row = Row {
        id: cell::word(at("id")),
        behaviour: at("behaviour").to_owned(),
        check: cell::command(at("check")).map_err(wrong("check"))?,
        files: cell::files(at("files")).map_err(wrong("files"))?,
        setup: cell::command(at("setup")).map_err(wrong("setup"))?,
        probe: cell::name(at("probe")),
        kind: cell::kind(at("kind")).map_err(wrong("kind"))?,
        lines: cell::lines(at("lines")).map_err(wrong("lines"))?,
        risky: cell::is_flagged(at("risk")),
    };
    if !(1..=ID_CHARS).contains(&row.id.chars().count()) {
        return Err(line.flaw(format!("the row needs an id, of {ID_CHARS} characters at most")));
    }
    if row.behaviour.is_empty() {
        return Err(line.flaw("`behaviour` is empty; say what should happen"));
    }
    Ok(Some(row))
}

/// The rows as a table that reads back as them, but for their size and risk.
pub fn render<'a>(rows: impl IntoIterator<Item = &'a Row>) -> String {
    let code = |text: &Option<String>| table::code(text.as_deref().unwrap_or_default());
    let line = |row: &Row| {
        let files: Vec<_> = row.files.iter().map(|file| table::code(file)).collect();
        let kind = if row.kind == Kind::Keep { "keep" } else { "new" };
        let (check, setup, probe) = (code(&row.check), code(&row.setup), code(&row.probe));
        table::line([&row.id, &row.behaviour, &check, &files.join(", "), &setup, &probe, kind])
    };
    table::head(&[&REQUIRED[..], &OPTIONAL[..3]].concat())
        + &rows.into_iter().map(line).collect::<String>()
}

#[cfg(test)]
mod tests;
