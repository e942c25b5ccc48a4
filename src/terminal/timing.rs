//! When each part of a scrollback was printed, and on what size of screen.

use std::collections::VecDeque;

use super::Size;
use crate::protocol::Timestamp;
use crate::protocol::terminal::Mark;

/// Writes this close together, in milliseconds, are played as one.
const GRAIN: u64 = 5;
const MOST_MARKS: usize = 32 * 1024;

#[derive(Default)]
pub(super) struct Timing {
    /// Their `index` counts from the first byte ever printed.
    marks: VecDeque<Mark>,
    printed: u64,
}

impl Timing {
    /// `bytes` more were printed, and with none the size has changed. `held` are still kept.
    pub fn note(&mut self, bytes: usize, size: Size, held: usize, now: Timestamp) {
        let (cols, rows) = (size.cols.get(), size.rows.get());
        let last = self.marks.back().copied();
        if last.is_none_or(|last| {
            now.abs_diff(last.at) >= GRAIN || (last.cols, last.rows) != (cols, rows)
        }) {
            self.marks.push_back(Mark { index: self.printed, at: now, cols, rows });
        }
        self.printed += bytes as u64;
        let dropped = self.printed - held as u64;
        while self.marks.get(1).is_some_and(|next| next.index <= dropped) {
            self.marks.pop_front();
        }
        if self.marks.len() > MOST_MARKS {
            self.marks = self.marks.iter().copied().step_by(2).collect();
        }
    }

    /// The marks of the last `held` bytes.
    pub fn marks(&self, held: usize) -> Vec<Mark> {
        let dropped = self.printed - held as u64;
        let within = |mark: &Mark| Mark { index: mark.index.saturating_sub(dropped), ..*mark };
        self.marks.iter().map(within).collect()
    }
}
