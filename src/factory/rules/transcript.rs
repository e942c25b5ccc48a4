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
struct UserLine {
    message: Message,
}

#[derive(Deserialize)]
struct Message {
    content: Content,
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
        let UserLine { message } = self.parse(line)?;
        self.keep(message.content.0)?;
        let dialog = has(line, "\"answers\"").then(|| self.parse::<AnswerLine>(line).ok());
        let mut answers = dialog.flatten().into_iter().flat_map(|it| it.tool_use_result.answers);
        answers.try_for_each(|(question, answer)| self.keep(format!("({question}) {answer}")))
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
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn user(content: Value) -> Value {
        json!({ "type": "user", "message": { "role": "user", "content": content } })
    }

    fn read(text: &str) -> Result<Said, Flaw> {
        let mut reader = Reader::default();
        text.split('\n').try_for_each(|line| reader.feed(line.as_bytes()))?;
        reader.finish()
    }

    #[test]
    fn all_that_the_person_said_is_kept_once_and_nothing_else_is() {
        let with = |name: &str, value: Value, mut line: Value| {
            line[name] = value;
            line
        };
        let queue = |operation: &str, content: &str| json!({ "type": "queue-operation", "operation": operation, "content": content });
        let queued = |prompt: Value, mode: &str| json!({ "type": "attachment", "attachment": { "type": "queued_command", "prompt": prompt, "commandMode": mode } });
        let first =
            with("uuid", json!("u1"), user(json!("one<system-reminder>x</system-reminder>")));
        let result = user(json!([{ "type": "tool_result", "content": "x HALF" }]));
        let lines = [
            json!({ "type": "summary", "message": 7 }),
            first.clone(),
            first,
            json!({ "type": "assistant", "message": { "content": [{ "type": "text", "text": "x" }] } }),
            queue("enqueue", "two"),
            result.clone(),
            queue("remove", "two"),
            queued(json!("two"), "prompt"),
            queued(json!("x"), "task-notification"),
            queued(json!([{ "type": "text", "text": "three" }, { "type": "image" }]), "prompt"),
            with("isMeta", json!(true), user(json!("x"))),
            with("isSidechain", json!(true), user(json!("x"))),
            with("isCompactSummary", json!(true), user(json!("x"))),
            with("toolUseResult", json!({ "answers": { "Which?": "four" } }), result),
            user(json!([{ "type": "text", "text": "Base directory for this skill: x" }])),
            user(json!([{ "type": "text", "text": "[Request interrupted by user]" }])),
            user(json!("<command-name>/clear</command-name><command-args></command-args>")),
            user(json!("<command-name>/fix</command-name> <command-args>five</command-args>")),
            user(json!("<local-command-stdout>x</local-command-stdout>")),
            user(json!("<pasted_content id=\"1\">six <b></pasted_content id=\"1\">")),
            queue("enqueue", "x"),
            queue("popAll", "x"),
            queue("enqueue", "seven"),
        ];
        let file = lines.map(|line| line.to_string()).join("\r\n\r\n").replace("HALF", "\\ud83d");

        let said = read(&format!("\u{feff}{file}")).unwrap().messages;

        let expected = "one|two|three\n[an image]|(Which?) four|/fix five|six <b>|seven";
        assert_eq!(said.join("|"), expected);
    }

    #[test]
    fn a_cut_is_borne_only_at_the_end_and_only_in_the_agents_words() {
        let (whole, agents) = (user(json!("Fix it")).to_string(), r#"{"type":"assistant","mess"#);
        assert_eq!(read(&format!("{whole}\n{agents}\n")).unwrap().cut_at, Some(2));
        for (text, line) in [
            (format!("{whole}\n{agents}\n{whole}"), 2),
            (format!("{whole}\n{}", &whole[..whole.len() - 5]), 2),
            (format!("{whole}\n\nplain words"), 3),
            (format!("{whole}\n[]"), 2),
            (format!("{whole}\n{}", user(json!(7))), 2),
            (format!("{whole}\n{}", user(json!("x".repeat(MOST_SAID)))), 2),
            (String::new(), 1),
        ] {
            assert_eq!(read(&text).unwrap_err().line, line, "{text:.200}");
        }
    }
}
