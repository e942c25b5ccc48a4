//! What a person sees during a run: lines that stay and, on a terminal, one that shows the moment.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant, UNIX_EPOCH};

use crate::protocol::api::Entry;
use crate::protocol::{Event, Role, SYSTEM, Status, USER};
use crate::rules::attention::stage;
use crate::rules::text;

const SPINNER: [char; 8] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧'];
/// The daemon's own steps, which stay on the screen where an agent's tool calls pass by.
const MILESTONES: &[&str] = &["setup", "commit", "gate", "setback", "push", "restart"];
const SHOWN_LINES: usize = 40;

pub struct Progress {
    began: Instant,
    on_terminal: bool,
    stage: &'static str,
    doing: String,
    /// Whether the last line is the live one, to be wiped before the next.
    drawn: bool,
    prompting: bool,
    pub cost_usd: Option<f64>,
}

impl Progress {
    pub fn new() -> Self {
        let (began, on_terminal) = (Instant::now(), stderr().is_terminal());
        Self {
            began,
            on_terminal,
            stage: "starting",
            doing: String::new(),
            drawn: false,
            prompting: false,
            cost_usd: None,
        }
    }

    pub fn is_live(&self) -> bool {
        self.on_terminal && !self.prompting
    }

    pub fn show(&mut self, entry: &Entry) {
        let author = entry.author.as_str();
        match &entry.event {
            Event::Status(Status::Working { role }) => {
                self.prompt_answered();
                self.enter(stage(*role));
            }
            Event::Status(Status::WaitingForLimit { until }) => {
                let at = UNIX_EPOCH + Duration::from_millis((*until).min(1 << 47));
                self.enter("waiting");
                self.note(&format!(
                    "A usage limit is reached. Going on at {}.",
                    humantime::format_rfc3339_seconds(at)
                ));
            }
            Event::Activity { name, detail } => {
                if author == SYSTEM {
                    self.enter("watching");
                }
                self.doing = format!("{name} {detail}");
                if !self.on_terminal || MILESTONES.contains(&&**name) {
                    self.note(&format!("  {}", self.doing.clone()));
                }
            }
            Event::Chat { text } if author == SYSTEM => self.note(text),
            Event::Chat { text } | Event::Reply { text } if author != USER => {
                self.note(&format!("{author}: {text}"))
            }
            _ => {}
        }
    }

    fn enter(&mut self, stage: &'static str) {
        if std::mem::replace(&mut self.stage, stage) != stage {
            self.doing.clear();
            self.note(&format!("== {stage}"));
        }
    }

    pub fn await_message(&mut self, card: &str) {
        if std::mem::replace(&mut self.stage, "interrupted") != "interrupted" {
            self.doing = "waiting for a message".to_owned();
            self.note(&format!(
                "Interrupted, and waiting for a message: from the page, or `card say {card} TEXT`."
            ));
        }
    }

    /// A line that stays.
    pub fn note(&mut self, text: &str) {
        let text = text::printable(text.trim_end());
        let mut lines: Vec<_> = text.lines().collect();
        if lines.len() > SHOWN_LINES && self.stage != stage(Role::Chat) {
            lines.splice(
                SHOWN_LINES / 2..lines.len() - SHOWN_LINES / 2,
                ["… (`card show` has it all)"],
            );
        }
        self.write(&format!("{:>7}  {}\n", self.elapsed(), lines.join("\n         ")));
    }

    pub fn redraw(&mut self) {
        let size = rustix::termios::tcgetwinsize(stderr()).map_or(0, |size| size.ws_col);
        let spinner = SPINNER[(self.began.elapsed().as_millis() / 200) as usize % SPINNER.len()];
        let cost = self.cost_usd.map(|cost| format!(" ${cost:.2}")).unwrap_or_default();
        let doing = text::one_line(&self.doing, 200);
        let line = format!("{:>7}  {spinner} {}{cost}  {doing}", self.elapsed(), self.stage);
        // With wrapping off, a line that is too wide is cut and can still be wiped.
        let line: String = line.chars().take(if size == 0 { 80 } else { size.into() }).collect();
        self.write(&format!("\x1b[?7l{line}\x1b[?7h"));
        self.drawn = true;
    }

    /// Leaves the last line to the person.
    pub fn prompt(&mut self) {
        if !std::mem::replace(&mut self.prompting, true) && self.on_terminal {
            self.write("> ");
        }
    }

    pub fn prompt_answered(&mut self) {
        self.prompting = false;
    }

    fn elapsed(&self) -> String {
        match self.began.elapsed().as_secs() {
            seconds @ ..3600 => format!("{}:{:02}", seconds / 60, seconds % 60),
            seconds => format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60),
        }
    }

    fn write(&mut self, text: &str) {
        let wipe = if std::mem::take(&mut self.drawn) { "\r\x1b[K" } else { "" };
        let _ = stderr().write_all(format!("{wipe}{text}").as_bytes());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.write("");
    }
}
