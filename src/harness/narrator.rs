//! Tells in the session's terminal what an agent with no screen of its own is doing.

use std::cell::RefCell;
use std::rc::Rc;

use super::{Launch, TurnEnd};
use crate::protocol::Failure;
use crate::rules::mask::Secrets;
use crate::rules::{output, text};
use crate::terminal::Terminal;

const BOLD: &str = "1";
const DIM: &str = "2";
const RED: &str = "31";
const CYAN: &str = "36";

const PROMPT_LINES: usize = 40;
const RESULT_LINES: usize = 6;
const LINE_BYTES: usize = 400;

#[derive(Clone)]
pub(super) struct Narrator {
    terminal: Rc<Terminal>,
    secrets: Rc<RefCell<Secrets>>,
}

impl Narrator {
    pub fn new(launch: &Launch) -> Self {
        Self { terminal: launch.terminal.clone(), secrets: launch.secrets.clone() }
    }

    pub fn prompt(&self, prompt: &str) {
        self.terminal.print("\n");
        self.paint(CYAN, "> ", &self.excerpt(prompt, PROMPT_LINES));
    }

    /// Whole lines, so that no token is split across two calls.
    pub fn words(&self, lines: &str) {
        self.paint("", "", &text::printable(lines));
    }

    pub fn call(&self, name: &str, detail: &str) {
        self.paint(BOLD, "* ", &self.excerpt(&format!("{name} {detail}"), RESULT_LINES));
    }

    pub fn result(&self, printed: &str, failed: bool) {
        self.paint(if failed { RED } else { DIM }, "    ", &self.excerpt(printed, RESULT_LINES));
    }

    /// Words that are not the model's: ours, or the program's own. Returns what was shown.
    pub fn note(&self, note: &str) -> String {
        let shown = self.excerpt(note, PROMPT_LINES);
        self.paint(DIM, "", &shown);
        shown
    }

    pub fn ending(&self, end: &TurnEnd) {
        match end {
            TurnEnd::Done { .. } => {}
            TurnEnd::Interrupted { .. } => self.paint(DIM, "", "Interrupted."),
            TurnEnd::Limited { reason, .. } | TurnEnd::Failed(Failure { reason, .. }) => {
                self.paint(RED, "", &self.excerpt(reason, RESULT_LINES));
            }
        }
    }

    /// Masked before it is cut, since a part of a token would not be found afterwards.
    fn excerpt(&self, whole: &str, most: usize) -> String {
        let masked = self.secrets.borrow().mask(&output::plain(whole.as_bytes()));
        let mut lines = masked.trim_end().lines();
        let mut shown: Vec<_> =
            lines.by_ref().take(most).map(|line| text::head(line, LINE_BYTES)).collect();
        if let more @ 1.. = lines.count() {
            shown.push(format!("… and {more} more"));
        }
        shown.join("\n")
    }

    fn paint(&self, style: &str, margin: &str, lines: &str) {
        let painted = |line| match style {
            "" => format!("{margin}{line}\n"),
            _ => format!("\x1b[{style}m{margin}{line}\x1b[m\n"),
        };
        self.terminal.print(&lines.lines().map(painted).collect::<String>());
    }
}
