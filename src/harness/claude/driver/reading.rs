//! Keeps up with the transcript, which lags the hooks by a moment.

use std::path::PathBuf;
use std::time::Duration;

use tokio::time::Instant;

use super::Driver;
use crate::harness::claude::transcript::{News, Reader};
use crate::harness::{Event, Harness, TurnEnd};

/// The longest that a tool call waits for the transcript to show it, and how often it looks.
const LAG: Duration = Duration::from_secs(2);
const LOOK_AGAIN: Duration = Duration::from_millis(100);
/// While a turn has shown no sign of life, since a prompt that is blocked gives none.
const AWAIT_ANSWER: Duration = Duration::from_secs(1);

/// A tool call that is held back for a moment, so that it follows the words that led to it.
pub(super) struct HeldCall {
    id: String,
    event: Event,
    until: Instant,
}

impl Driver<'_> {
    pub(super) fn open_transcript(&mut self, id: &str, named: PathBuf) {
        // A resumed conversation goes on in the file where it was found, whatever is named.
        let resumed = self.launch.resume.clone().filter(|(resumed, _)| resumed == id);
        let path = resumed.map_or(named, |(_, path)| path);
        self.catch_up();
        if self.transcript.as_ref().is_none_or(|reader| reader.path != path) {
            self.transcript = Some(Reader::from_end(path));
        }
    }

    pub(super) fn announce_call(&mut self, id: String, event: Event) {
        self.calls.push_back(HeldCall { id, event, until: Instant::now() + LAG });
        self.keep_up();
    }

    /// Reads what there is, and decides when to look again.
    pub(super) fn keep_up(&mut self) {
        self.read_transcript();
        let now = Instant::now();
        self.release_calls(self.calls.partition_point(|call| call.until <= now));
        self.read_at = match self.calls.is_empty() {
            true => (self.in_turn && !self.answered).then_some(now + AWAIT_ANSWER),
            false => Some(now + LOOK_AGAIN),
        };
    }

    fn read_transcript(&mut self) {
        // The path is the agent's word, and the daemon can read what the agent can't.
        let (claude, home) = (self.claude, &self.launch.home);
        let reader = self.transcript.as_mut().filter(|it| claude.owns_transcript(home, &it.path));
        for news in reader.map(Reader::read).unwrap_or_default() {
            match news {
                News::Used(tokens) => self.wires.emit(Event::Tokens(tokens)),
                News::Call { id, remark } => {
                    if !remark.is_empty() {
                        self.wires.emit(Event::Remark(remark));
                    }
                    let held = self.calls.iter().position(|call| call.id == id);
                    self.release_calls(held.map_or(0, |at| at + 1));
                }
                News::PromptBlocked(failure) if self.in_turn && !self.answered => {
                    self.box_is_dirty = true;
                    self.end_turn(TurnEnd::Failed(failure));
                }
                News::PromptBlocked(_) => {}
            }
        }
    }

    /// Reads what there is, and waits no longer for the rest.
    pub(super) fn catch_up(&mut self) {
        self.keep_up();
        self.release_calls(self.calls.len());
    }

    fn release_calls(&mut self, count: usize) {
        self.calls.drain(..count).for_each(|call| self.wires.emit(call.event));
    }
}
