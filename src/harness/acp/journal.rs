//! Our own record of a conversation, since an agent's is in a form and a place of its own.
//!
//! It goes to the board as the transcript. Where the agent can't resume, it is told the record.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::disk;
use crate::harness::Launch;
use crate::rules::text;

/// Sets our ids apart from those of another harness, whose transcript the board may hold.
const ID_PREFIX: &str = "acp-";
/// The most that a retelling holds, and the most of that for one entry.
const RETOLD_BYTES: usize = 96 * 1024;
const ENTRY_BYTES: usize = 32 * 1024;

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Entry {
    /// From here on, the agent has the conversation under this id.
    Session {
        id: String,
    },
    Instructions {
        text: String,
    },
    User {
        text: String,
    },
    Assistant {
        text: String,
    },
    Tool {
        name: String,
        detail: String,
    },
    /// The session's running total, in dollars.
    Cost {
        total: f64,
    },
}

pub(super) struct Journal {
    pub id: String,
    pub path: PathBuf,
    /// What the latest session is called, has been told, and has cost.
    pub session: Option<String>,
    pub instructions: String,
    pub cost: f64,
}

pub(super) fn path(home: &Path, conversation: &str) -> Option<PathBuf> {
    uuid::Uuid::try_parse(conversation.strip_prefix(ID_PREFIX)?).ok()?;
    Some(home.join(format!("acp/{conversation}.jsonl")))
}

impl Journal {
    pub fn open(launch: &Launch) -> Self {
        let (id, path) = launch.resume.clone().unwrap_or_else(|| {
            let id = format!("{ID_PREFIX}{}", uuid::Uuid::new_v4());
            (id.clone(), path(&launch.home, &id).unwrap_or_default())
        });
        let mut journal = Self { id, path, session: None, instructions: String::new(), cost: 0.0 };
        journal.entries().for_each(|entry| journal.apply(entry));
        // A line that a kill cut off must not swallow the next.
        journal.append(String::new());
        journal
    }

    pub fn add(&mut self, entry: Entry) {
        self.append(crate::protocol::encode(&entry).to_string());
        self.apply(entry);
    }

    fn append(&self, line: String) {
        let written = disk::append(&self.path).and_then(|mut file| {
            file.write_all((line + "\n").as_bytes()).map_err(disk::at(&self.path))
        });
        if let Err(error) = written {
            tracing::warn!("the conversation was not recorded: {error}");
        }
    }

    fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Session { id } => {
                (self.session, self.instructions, self.cost) = (Some(id), String::new(), 0.0);
            }
            Entry::Instructions { text } => self.instructions = text,
            Entry::Cost { total } => self.cost = total,
            Entry::User { .. } | Entry::Assistant { .. } | Entry::Tool { .. } => {}
        }
    }

    fn entries(&self) -> impl Iterator<Item = Entry> + use<> {
        let file = disk::open_plain(&self.path).map(BufReader::new);
        let lines = file.into_iter().flat_map(|file| file.split(b'\n').map_while(Result::ok));
        lines.filter_map(|line| serde_json::from_slice(&line).ok())
    }

    /// The conversation for an agent that lacks it: its start, which is the card, and its end.
    pub fn retell(&self) -> Option<String> {
        let told = |entry| match entry {
            Entry::User { text } => Some(format!("You were told:\n{text}")),
            Entry::Assistant { text } => Some(format!("You said:\n{text}")),
            Entry::Tool { name, detail } => Some(format!("You called: {name} {detail}")),
            _ => None,
        };
        let mut parts: Vec<_> =
            self.entries().filter_map(told).map(|part| text::head(&part, ENTRY_BYTES)).collect();
        let mut bytes = parts.first()?.len();
        let overflows = |part: &String| {
            bytes += part.len();
            bytes > RETOLD_BYTES
        };
        if let Some(last_cut) = parts[1..].iter().rposition(overflows) {
            parts.splice(1..last_cut + 2, ["(A part is left out here.)".to_owned()]);
        }
        Some(format!(
            "This conversation began in an earlier session. Here is its record, without what the \
             tools returned. Do not repeat what was done.\n\n<record>\n{}\n</record>",
            parts.join("\n\n")
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_conversation_is_retold_by_its_start_and_its_end() {
        let folder = tempfile::tempdir().unwrap();
        let (id, path) = (String::new(), folder.path().join("talk.jsonl"));
        let mut journal = Journal { id, path, session: None, instructions: "".into(), cost: 0.0 };
        assert_eq!(journal.retell(), None);

        (0..500).for_each(|n| journal.add(Entry::User { text: format!("<{n}>{:999}", "") }));

        let retold = journal.retell().unwrap();
        let has = |n| retold.contains(&format!("<{n}>"));
        assert_eq!([0, 1, 300, 450, 499].map(has), [true, false, false, true, true]);
        assert!(retold.len() < RETOLD_BYTES + 1000);
    }
}
