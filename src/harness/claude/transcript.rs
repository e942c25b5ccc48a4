//! Reads what Claude Code adds to its transcripts, for what no hook tells.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::hooks;
use crate::disk;
use crate::protocol::{Failure, Tokens};

#[derive(Debug, PartialEq)]
pub(super) enum News {
    Used(Tokens),
    /// A tool call, and what was said just before it.
    Call {
        id: String,
        remark: String,
    },
    /// One of the repository's hooks turned the prompt away.
    PromptBlocked(Failure),
}

pub(super) struct Reader {
    pub path: PathBuf,
    /// How far the transcript, and each of its subagents', has been read.
    offsets: HashMap<PathBuf, u64>,
    /// A message is a line for each of its blocks, and each line has its usage so far.
    counted: HashMap<String, Tokens>,
    /// The text of the latest message, and that message's id.
    said: (String, String),
    /// How many prompts wait for a turn of their own.
    pub queued: u32,
}

impl Reader {
    /// What is there already belongs to an earlier process.
    pub fn from_end(path: PathBuf) -> Self {
        let length = |file: PathBuf| Some((file.clone(), file.metadata().ok()?.len()));
        let offsets = files(&path).filter_map(length).collect();
        Self { path, offsets, counted: HashMap::new(), said: Default::default(), queued: 0 }
    }

    pub fn read(&mut self) -> Vec<News> {
        let mut news = Vec::new();
        for file in files(&self.path) {
            let mut offset = self.offsets.get(&file).copied().unwrap_or(0);
            for line in lines_from(&file, offset) {
                offset += line.len() as u64;
                let Ok(line) = serde_json::from_slice::<Value>(&line) else { continue };
                news.extend(self.count(&line));
                if file == self.path {
                    self.follow(&line, &mut news);
                }
            }
            self.offsets.insert(file, offset);
        }
        news
    }

    fn count(&mut self, line: &Value) -> Option<News> {
        let message = line.get("message").filter(|_| line["type"] == "assistant")?;
        let counted = self.counted.entry(message["id"].as_str()?.to_owned()).or_default();
        let more = |name, known| {
            u64::deserialize(&message["usage"][name]).unwrap_or(0).saturating_sub(known)
        };
        let used = Tokens {
            input: more("input_tokens", counted.input),
            output: more("output_tokens", counted.output),
            cache_read: more("cache_read_input_tokens", counted.cache_read),
            cache_write: more("cache_creation_input_tokens", counted.cache_write),
        };
        *counted = *counted + used;
        (used != Tokens::default()).then_some(News::Used(used))
    }

    fn follow(&mut self, line: &Value, news: &mut Vec<News>) {
        match text(&line["type"]) {
            "assistant" => self.follow_message(&line["message"], news),
            "queue-operation" if line["operation"] == "enqueue" => self.queued += 1,
            "queue-operation" => self.queued = self.queued.saturating_sub(1),
            "system" => {
                news.extend(hooks::blocked(text(&line["content"])).map(News::PromptBlocked))
            }
            _ => {}
        }
    }

    fn follow_message(&mut self, message: &Value, news: &mut Vec<News>) {
        if message["id"] != self.said.1 {
            self.said = (String::new(), text(&message["id"]).to_owned());
        }
        for block in message["content"].as_array().into_iter().flatten() {
            match text(&block["type"]) {
                "text" => self.said.0 += &format!("{}\n\n", text(&block["text"]).trim()),
                "tool_use" => {
                    let remark = std::mem::take(&mut self.said.0).trim().to_owned();
                    news.push(News::Call { id: text(&block["id"]).to_owned(), remark });
                }
                _ => {}
            }
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn files(transcript: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let folder = std::fs::read_dir(transcript.with_extension("").join("subagents"));
    let subagents = folder.into_iter().flatten().flatten().map(|entry| entry.path());
    let is_transcript = |file: &PathBuf| file.extension().is_some_and(|ending| ending == "jsonl");
    [transcript.to_owned()].into_iter().chain(subagents.filter(is_transcript))
}

/// Whole lines only: the last may still be being written.
fn lines_from(path: &Path, offset: u64) -> impl Iterator<Item = Vec<u8>> + use<> {
    let mut file = disk::open_plain(path).ok().map(BufReader::new);
    file.take_if(|file| file.seek(SeekFrom::Start(offset)).is_err());
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        file.as_mut()?.read_until(b'\n', &mut line).ok()?;
        line.ends_with(b"\n").then_some(line)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn line(id: &str, output: u64, block: Value) -> String {
        let usage = json!({ "input_tokens": 10, "output_tokens": output });
        let message = json!({ "id": id, "usage": usage, "content": [block] });
        format!("{}\n", json!({ "type": "assistant", "message": message }))
    }

    #[test]
    fn each_new_message_counts_once_however_it_is_split() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("talk.jsonl");
        let used = |input, output| News::Used(Tokens { input, output, ..Tokens::default() });
        let earlier = line("old", 99, json!({ "type": "text", "text": "Done." }));
        let words = line("new", 1, json!({ "type": "text", "text": "Looking." }));
        let call = line("new", 7, json!({ "type": "tool_use", "id": "t1" }));
        disk::replace(&path, &earlier).unwrap();
        let mut reader = Reader::from_end(path.clone());

        disk::replace(&path, format!("{earlier}torn\n{words}{}", &call[..20])).unwrap();
        assert_eq!(reader.read(), [used(10, 1)]);

        disk::replace(&path, format!("{earlier}torn\n{words}{call}")).unwrap();
        let subagent = folder.path().join("talk/subagents/agent-1.jsonl");
        disk::replace(&subagent, line("sub", 3, json!({ "type": "tool_use" }))).unwrap();
        let called = News::Call { id: "t1".into(), remark: "Looking.".into() };
        assert_eq!(reader.read(), [used(0, 6), called, used(10, 3)]);
        assert_eq!(reader.read(), []);
    }
}
