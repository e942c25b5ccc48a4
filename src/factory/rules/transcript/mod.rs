//! What the person said, out of one of Claude Code's transcripts. It takes a line at a time, so a
//! transcript of any length costs little memory.

use std::collections::{BTreeMap, HashSet, VecDeque};

use serde::de::{DeserializeOwned, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::oracle::Flaw;
use crate::rules::text;

/// It must fit in the drafter's task.
pub const MOST_SAID: usize = 200 * 1024;

/// Elements that the program puts among a person's words.
const NOISE: &[&str] = &[
    "system-reminder",
    "task-notification",
    "local-command-caveat",
    "local-command-stdout",
    "local-command-stderr",
    "bash-stdout",
    "bash-stderr",
    "command-message",
    "ide_opened_file",
    "ide_selection",
    "user-prompt-submit-hook",
];
/// Elements whose content is the person's.
const WRAPPERS: &[&str] = &["pasted_content", "command-name", "command-args", "bash-input"];
/// How the program's own messages begin.
const OWN_MESSAGES: &[&str] = &[
    "[Request interrupted by user",
    "Base directory for this skill:",
    "Caveat: The messages below were generated",
    "This session is being continued from a previous conversation",
];
/// How the result of a tool begins that the person turned down, and what comes before their reason.
const TURNED_DOWN: &str = "The user doesn't want to proceed with this tool use.";
const BEFORE_REASON: &str = "the user said:";

#[derive(Default)]
pub struct Reader {
    line: usize,
    said: Vec<String>,
    bytes: usize,
    /// A resumed session may repeat its lines.
    seen: HashSet<String>,
    /// Typed while the agent was busy, and not yet handed to it.
    queued: VecDeque<String>,
    /// A line that ends too soon, which only the last may.
    cut: Option<Flaw>,
}

#[derive(Debug)]
pub struct Said {
    pub messages: Vec<String>,
    /// The line at which the file breaks off, in something that was not the person's.
    pub cut_at: Option<usize>,
}

/// Read first, since other kinds of line use the same field names in other ways.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Envelope {
    #[serde(rename = "type")]
    kind: Option<String>,
    uuid: Option<String>,
    is_meta: Option<bool>,
    is_sidechain: Option<bool>,
    is_compact_summary: Option<bool>,
}

#[derive(Deserialize)]
struct UserLine<C> {
    message: Message<C>,
}

#[derive(Deserialize)]
struct Message<C> {
    content: C,
}

#[derive(Deserialize)]
struct ToolResult {
    content: Option<String>,
}

#[derive(Deserialize)]
struct AttachmentLine {
    attachment: Attachment,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Attachment {
    #[serde(rename = "type")]
    kind: String,
    prompt: Option<Content>,
    command_mode: Option<String>,
    is_meta: Option<bool>,
}

#[derive(Deserialize)]
struct QueueLine {
    operation: String,
    content: Option<Content>,
}

/// A person's choices in one of the agent's dialogs come as a tool's result.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AnswerLine {
    tool_use_result: Answers,
}

#[derive(Deserialize)]
struct Answers {
    answers: BTreeMap<String, String>,
}

impl Reader {
    pub fn feed(&mut self, line: &[u8]) -> Result<(), Flaw> {
        self.line += 1;
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
        if line.is_empty() {
            return Ok(());
        }
        self.cut.take().map_or(Ok(()), Err)?;
        let envelope: Envelope = match serde_json::from_slice(line) {
            Ok(envelope) if line.starts_with(b"{") => envelope,
            Err(error) if error.is_eof() && line.starts_with(b"{") => return self.break_off(line),
            _ => return Err(self.flaw("it is not one of Claude Code's JSON Lines; check the file")),
        };
        let flags = [envelope.is_meta, envelope.is_sidechain, envelope.is_compact_summary];
        if flags.contains(&Some(true)) || envelope.uuid.is_some_and(|id| !self.seen.insert(id)) {
            return Ok(());
        }
        match envelope.kind.map(|kind| kind.trim().to_lowercase()).as_deref() {
            Some("user") => self.on_user(line),
            Some("attachment") if has(line, "queued_command") => self.on_attachment(line),
            Some("queue-operation") => self.on_queue(line),
            _ => Ok(()),
        }
    }

    pub fn finish(mut self) -> Result<Said, Flaw> {
        // The session ended before the agent got to these.
        std::mem::take(&mut self.queued).into_iter().try_for_each(|words| self.keep(words))?;
        match self.cut {
            _ if !self.said.is_empty() => {
                Ok(Said { messages: self.said, cut_at: self.cut.map(|cut| cut.line) })
            }
            Some(cut) => Err(cut),
            None => Err(self.flaw("the file ends with nothing that a person said; check the file")),
        }
    }

    fn break_off(&mut self, line: &[u8]) -> Result<(), Flaw> {
        let flaw = self.flaw("it is cut off; copy the file again, or delete this line");
        let may_be_persons =
            ["user", "attachment", "queued_command", "queue-operation", "text", "image"];
        let start = String::from_utf8_lossy(&line[..line.len().min(4096)]);
        let is_machines = |rest: &str| {
            let kind = rest.split('"').nth(1).filter(|_| rest.matches('"').count() > 1);
            kind.is_some_and(|kind| !may_be_persons.contains(&kind))
        };
        // The line's own type, and its first block's.
        let mut kinds = start.split("\"type\"").skip(1).take(2);
        if !kinds.any(is_machines) && !has(line, "\"tool_use_id\"") {
            return Err(flaw);
        }
        self.cut = Some(flaw);
        Ok(())
    }

    fn on_user(&mut self, line: &[u8]) -> Result<(), Flaw> {
        self.keep(self.parse::<UserLine<Content>>(line)?.message.content.0)?;
        answers(line).chain(reasons(line)).try_for_each(|words| self.keep(words))
    }

    fn on_attachment(&mut self, line: &[u8]) -> Result<(), Flaw> {
        let Attachment { kind, prompt, command_mode, is_meta } =
            self.parse::<AttachmentLine>(line)?.attachment;
        let is_persons = kind == "queued_command"
            && is_meta != Some(true)
            && command_mode.as_deref() != Some("task-notification");
        prompt.filter(|_| is_persons).map_or(Ok(()), |prompt| self.keep(prompt.0))
    }

    fn on_queue(&mut self, line: &[u8]) -> Result<(), Flaw> {
        let QueueLine { operation, content } = self.parse(line)?;
        let words = content.map(|content| content.0);
        match &*operation {
            "enqueue" => self.queued.push_back(words.unwrap_or_default()),
            // Taken back into the input box.
            "popAll" => self.queued.clear(),
            _ => {
                let named = self.queued.iter().position(|queued| Some(queued) == words.as_ref());
                self.queued.remove(named.unwrap_or(0));
            }
        }
        Ok(())
    }

    fn keep(&mut self, words: String) -> Result<(), Flaw> {
        self.queued.retain(|queued| *queued != words);
        if words.is_empty() {
            return Ok(());
        }
        self.bytes += words.len() + 2;
        if self.bytes > MOST_SAID {
            return Err(self.flaw(format!(
                "by here the person has said over {MOST_SAID} bytes; split the transcript"
            )));
        }
        self.said.push(words);
        Ok(())
    }

    fn parse<T: DeserializeOwned>(&self, line: &[u8]) -> Result<T, Flaw> {
        serde_json::from_slice(line).map_err(|error| {
            let error = error.to_string();
            let cause = text::one_line(error.split(" at line ").next().unwrap_or_default(), 200);
            self.flaw(format!("its message can't be read ({cause}); mend or delete this line"))
        })
    }

    fn flaw(&self, problem: impl Into<String>) -> Flaw {
        Flaw { line: self.line.max(1), problem: problem.into() }
    }
}

/// A line is read a second time only if it has `sign`, since tools' results are most of a file.
fn reread<T: DeserializeOwned>(line: &[u8], sign: &str) -> impl Iterator<Item = T> {
    has(line, sign).then(|| serde_json::from_slice(line).ok()).flatten().into_iter()
}

fn answers(line: &[u8]) -> impl Iterator<Item = String> {
    let answers =
        reread::<AnswerLine>(line, "\"answers\"").flat_map(|it| it.tool_use_result.answers);
    answers.map(|(question, answer)| format!("({question}) {answer}"))
}

/// What the person typed when they turned down an edit, a command or a plan.
fn reasons(line: &[u8]) -> impl Iterator<Item = String> {
    let results = reread::<UserLine<Vec<ToolResult>>>(line, BEFORE_REASON);
    results.flat_map(|it| it.message.content).filter_map(|result| {
        Some(own_words(result.content?.strip_prefix(TURNED_DOWN)?.split_once(BEFORE_REASON)?.1))
    })
}

fn has(line: &[u8], text: &str) -> bool {
    memchr::memmem::find(line, text.as_bytes()).is_some()
}

/// The person's words in a string or a list of blocks. A tool's result is skipped unread, since it
/// may be large, or hold half of a surrogate pair.
struct Content(String);

#[derive(Deserialize)]
struct Block {
    #[serde(rename = "type")]
    kind: String,
    text: Option<String>,
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self(String::new()))
    }
}

impl<'de> Visitor<'de> for Content {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a text or a list of blocks")
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self(own_words(text)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut blocks: A) -> Result<Self, A::Error> {
        let mut parts = Vec::new();
        while let Some(Block { kind, text }) = blocks.next_element()? {
            match &*kind {
                "text" => parts.extend(text.as_deref().map(own_words)),
                "image" => parts.push("[an image]".to_owned()),
                _ => {}
            }
        }
        parts.retain(|part| !part.is_empty());
        Ok(Self(parts.join("\n")))
    }
}

fn own_words(text: &str) -> String {
    let text = NOISE.iter().fold(text.to_owned(), |text, name| replace(&text, name, |_| ""));
    let is_bare_command = text.trim_start().starts_with("<command-name>")
        && (!text.contains("<command-args>") || text.contains("<command-args></command-args>"));
    let words = WRAPPERS.iter().fold(text, |text, name| replace(&text, name, |inside| inside));
    let words = text::normalize(&words);
    let is_programs = is_bare_command || OWN_MESSAGES.iter().any(|own| words.starts_with(own));
    if is_programs { String::new() } else { words }
}

/// Swaps each whole element called `name` for what `with` makes of its content.
fn replace(mut text: &str, name: &str, with: impl Fn(&str) -> &str) -> String {
    let (open, close, mut done) = (format!("<{name}"), format!("</{name}"), String::new());
    while let Some((before, rest)) = text.split_once(&open)
        && let Some((_, rest)) = rest.split_once('>')
        && let Some((inside, rest)) = rest.split_once(&close)
        && let Some((_, after)) = rest.split_once('>')
    {
        done.extend([before, with(inside)]);
        text = after;
    }
    done + text
}

#[cfg(test)]
mod tests;
