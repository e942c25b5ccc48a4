//! A copy of a pod's terminal, shared out among several viewers.
//!
//! The pod sees one viewer, which confirms what the fastest real one has confirmed. A slower one
//! holds that back only when it is about to lose bytes, and only while it goes on confirming.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

use super::scrollback::Scrollback;
use super::viewer::Viewer;
use super::{Size, queries};
use crate::protocol::terminal::{Command, Frame, LARGEST_OFFSET, PATIENCE, Recording, WINDOW};

/// How far a viewer may trail the fastest before it slows the program.
const SLACK: u64 = WINDOW;
/// Less than the pod's, or the pod would give up on all viewers while we wait for one.
const OUR_PATIENCE: Duration = PATIENCE.checked_div(2).unwrap();

pub struct Mirror<Id> {
    log: Scrollback,
    viewers: HashMap<Id, Viewer>,
    /// What the pod has been told on this connection, if it is being watched.
    watch: Option<Watch>,
    over: bool,
}

#[derive(Clone, Copy, Default)]
struct Watch {
    past: u64,
    received: u64,
    confirmed: u64,
}

impl<Id> Default for Mirror<Id> {
    fn default() -> Self {
        let log = Scrollback::new(0, (WINDOW + SLACK) as usize);
        Self { log, viewers: HashMap::new(), watch: None, over: false }
    }
}

impl<Id: Eq + Hash> Mirror<Id> {
    pub fn join(&mut self, id: Id, offset: u64, now: Instant) {
        // Half, so that a pod which is moved past it has room to go on.
        self.viewers.insert(id, Viewer::new(offset.min(LARGEST_OFFSET / 2), &self.log, now));
    }

    pub fn leave(&mut self, id: &Id) {
        self.viewers.remove(id);
    }

    pub fn confirm(&mut self, id: &Id, offset: u64, now: Instant) {
        if let Some(viewer) = self.viewers.get_mut(id) {
            viewer.confirm(offset, now);
        }
    }

    pub fn resize(&mut self, size: Size) {
        if !self.over {
            self.log.resize(size);
        }
    }

    /// The pod has connected anew, and knows of no viewer.
    pub fn relink(&mut self) {
        self.watch = None;
    }

    pub fn receive(&mut self, frame: Frame, now: Instant) {
        match frame {
            Frame::Output { offset, data } if offset <= LARGEST_OFFSET && !self.over => {
                if let Some(watch) = &mut self.watch {
                    watch.received = offset + data.0.len() as u64;
                    if offset < self.log.end() {
                        // A repeat, which the pod waits to have confirmed again.
                        watch.confirmed = 0;
                    }
                }
                self.extend(offset, &data.0, now);
            }
            Frame::Screen { offset, data } if offset <= LARGEST_OFFSET && !self.over => {
                self.extend(offset, &[], now);
                if offset == self.log.end() {
                    self.log.set_screen(Some(&data.0));
                }
            }
            _ => {}
        }
    }

    fn extend(&mut self, offset: u64, bytes: &[u8], now: Instant) {
        self.viewers.values_mut().for_each(|viewer| viewer.expect_more(&self.log, now));
        if offset > self.log.end() {
            self.log.skip_to(offset);
        }
        self.log.append(bytes.get((self.log.end() - offset) as usize..).unwrap_or_default());
    }

    /// The session has ended. What its pod stored has whatever was not streamed.
    pub fn finish(&mut self, stored: Option<Recording>, now: Instant) {
        let mut screen = None;
        if let Some(mut stored) = stored.filter(|stored| stored.end() >= self.log.end()) {
            stored.marks.last().inspect(|mark| self.resize(Size::new(mark.cols, mark.rows)));
            queries::blank(&mut stored.data.0);
            self.extend(stored.start.min(LARGEST_OFFSET), &stored.data.0, now);
            screen = stored.screen;
        }
        self.log.set_screen(screen.as_ref().map(|screen| &screen.0[..]));
        self.over = true;
    }

    /// What was streamed, timed by its arrival, if it goes on past `offset`.
    pub fn recording_past(&mut self, offset: u64) -> Option<Recording> {
        (self.log.end() > offset).then(|| self.log.recording())
    }

    /// Offers each viewer what it is owed, until `send` has no room. False if one had none.
    pub fn serve(&mut self, mut send: impl FnMut(&Id, &Frame) -> bool) -> bool {
        let mut sent_all = true;
        self.viewers.retain(|id, viewer| {
            let mut ahead = *viewer;
            while let Some(frame) = ahead.next_frame(&mut self.log) {
                if !send(id, &frame) {
                    sent_all = false;
                    return true;
                }
                *viewer = ahead;
            }
            *viewer = ahead;
            let is_done = self.over && viewer.has_all(&self.log);
            let told = is_done && send(id, &Frame::End {});
            sent_all &= is_done == told;
            !told
        });
        sent_all
    }

    /// Tells the pod what it needs to know. False if `send` had no room.
    pub fn steer(&mut self, now: Instant, mut send: impl FnMut(Command) -> bool) -> bool {
        let Some(fastest) = self.viewers.values().map(|viewer| viewer.seen).max() else {
            self.watch.take_if(|_| send(Command::Unwatch {}));
            return self.watch.is_none();
        };
        // A viewer is ahead of us if it has been here before the board was restarted.
        let is_enough = |watch: &Watch| fastest <= watch.past.max(self.log.end());
        let (command, watch) = match self.watch.filter(is_enough) {
            Some(watch) => {
                let slowest = self.attentive(now).map(|viewer| viewer.seen + SLACK).min();
                let offset = fastest.min(slowest.unwrap_or(u64::MAX)).min(watch.received);
                if offset <= watch.confirmed {
                    return true;
                }
                (Command::Seen { offset }, Watch { confirmed: offset, ..watch })
            }
            None => {
                // Only a gap makes the pod send its screen.
                let offset = if self.log.knows_screen() { self.log.end() } else { 0 };
                let past = fastest.max(self.log.end());
                (Command::Watch { offset, past }, Watch { past, ..Watch::default() })
            }
        };
        send(command).then(|| self.watch = Some(watch)).is_some()
    }

    /// When to `steer` again, though nothing has happened: a viewer will have been silent too long.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let holding = self.attentive(now).filter(|viewer| viewer.seen + SLACK < self.log.end());
        holding.map(|viewer| viewer.heard + OUR_PATIENCE).min()
    }

    fn attentive(&self, now: Instant) -> impl Iterator<Item = &Viewer> {
        self.viewers.values().filter(move |viewer| viewer.heard + OUR_PATIENCE > now)
    }
}
