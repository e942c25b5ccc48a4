//! One reader's place in a scrollback: what it is sent next, and whether it is keeping up.

use std::time::Instant;

use super::queries;
use super::scrollback::Scrollback;
use crate::protocol::terminal::{Bytes, Frame, WINDOW};

pub(super) const FRAME_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy)]
pub(super) struct Viewer {
    sent: u64,
    pub seen: u64,
    /// When it last confirmed something, or last had nothing to confirm.
    pub heard: Instant,
    /// What comes before this was printed before it came.
    joined: u64,
    owed_screen: bool,
}

impl Viewer {
    pub fn new(offset: u64, log: &Scrollback, now: Instant) -> Self {
        let from = offset.max(log.start());
        Self { sent: from, seen: from, heard: now, joined: log.end(), owed_screen: from > offset }
    }

    pub fn confirm(&mut self, offset: u64, now: Instant) {
        if offset.min(self.sent) > self.seen {
            (self.seen, self.heard) = (offset.min(self.sent), now);
        }
    }

    /// Call before `log` grows: silence counts only while there is something to confirm.
    pub fn expect_more(&mut self, log: &Scrollback, now: Instant) {
        if self.seen >= log.end() {
            self.heard = now;
        }
    }

    pub fn has_all(&self, log: &Scrollback) -> bool {
        self.sent >= log.end() && !self.owed_screen
    }

    pub fn next_frame(&mut self, log: &mut Scrollback) -> Option<Frame> {
        if self.sent < log.start() {
            if self.seen < self.sent {
                return None;
            }
            (self.sent, self.seen, self.owed_screen) = (log.start(), log.start(), true);
        }
        let offset = self.sent;
        if offset >= log.end() {
            let owed = log.knows_screen() && std::mem::take(&mut self.owed_screen);
            return owed.then(|| Frame::Screen { offset, data: Bytes(log.screen().repaint()) });
        }
        let mut data = log.read(offset, FRAME_BYTES.min((self.seen + WINDOW - offset) as usize));
        let old = self.joined.saturating_sub(offset).min(data.len() as u64);
        queries::blank(&mut data[..old as usize]);
        self.sent += data.len() as u64;
        (!data.is_empty()).then_some(Frame::Output { offset, data: Bytes(data) })
    }
}
