//! The recordings of a session's processes, one after the other.

use serde::{Deserialize, Serialize};

use super::Modes;
use crate::protocol::terminal::{Mark, Recording, WINDOW};

#[derive(Default, Serialize, Deserialize)]
pub struct Lives {
    /// Oldest first. Those before the last hold a [`WINDOW`] of bytes at most.
    parts: Vec<Recording>,
}

impl Lives {
    /// The offset at which the last one ends.
    pub fn end(&self) -> u64 {
        self.parts.last().map_or(0, Recording::end)
    }

    /// Adds what a pod has sent. One on a new machine counts from zero again, so its clock decides.
    pub fn add_uploaded(&mut self, latest: Recording) {
        let began = latest.marks.first().map(|mark| mark.at);
        let is_older = |last: &Recording| last.marks.last().map(|mark| mark.at) < began;
        self.parts.pop_if(|last| last.end() > latest.start && !is_older(last));
        self.push(latest);
    }

    /// Adds what the board saw, which is timed by its arrival.
    pub fn add_seen(&mut self, latest: Recording) {
        self.parts.retain(|part| part.end() <= latest.start);
        self.push(latest);
    }

    fn push(&mut self, latest: Recording) {
        while self.parts.iter().map(|part| part.data.0.len() as u64).sum::<u64>() > WINDOW {
            self.parts.remove(0);
        }
        self.parts.push(latest);
    }

    /// All as one, which ends at the last one's offset if there is room before that.
    pub fn joined(self) -> Option<Recording> {
        self.parts.into_iter().reduce(|earlier, later| append(closed(earlier), later))
    }

    /// What a viewer can be sent: an offset must mean what it meant while the session ran.
    pub fn for_viewers(mut self) -> Option<Recording> {
        let latest = self.parts.pop()?;
        let earlier =
            self.joined().map(closed).filter(|all| all.data.0.len() as u64 <= latest.start);
        Some(match earlier {
            Some(earlier) => append(earlier, latest),
            None => latest,
        })
    }
}

/// Ends on its last screen, and then leaves the terminal as the next process expects it.
fn closed(mut recording: Recording) -> Recording {
    let (data, mut modes) = (&mut recording.data.0, Modes::default());
    data.extend(recording.screen.take().unwrap_or_default().0);
    modes.feed(data);
    // The first byte cancels a sequence that was cut off.
    data.extend([b"\x18", &modes.undo()[..], b"\x1b[m\r\n"].concat());
    recording
}

fn append(mut all: Recording, later: Recording) -> Recording {
    let shift = all.data.0.len() as u64;
    let shifted = |mark: Mark| Mark { index: mark.index.saturating_add(shift), ..mark };
    all.marks.extend(later.marks.into_iter().map(shifted));
    all.data.0.extend(later.data.0);
    Recording { start: later.start.saturating_sub(shift), screen: later.screen, ..all }
}
