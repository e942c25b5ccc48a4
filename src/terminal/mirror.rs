//! A copy of a pod's terminal, shared out among several viewers.
//!
//! The pod sees one viewer, which confirms bytes as they arrive. It holds back only while a real
//! one would lose bytes and is still confirming, and it leaves when all of them have stalled.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

use super::scrollback::Scrollback;
use super::viewer::Viewer;
use super::{Size, queries};
use crate::protocol::terminal::{Command, Frame, LARGEST_OFFSET, PATIENCE, Recording, WINDOW};

/// How far a viewer may trail what is confirmed. The pod sends a window beyond that.
const SLACK: u64 = WINDOW;
/// How often the pod is told to wait for such a viewer, or it would give up on all of them.
const REMINDER: Duration = PATIENCE.checked_div(4).unwrap();

pub struct Mirror<Id> {
    log: Scrollback,
    viewers: HashMap<Id, Viewer>,
    /// Set while the pod is being watched on this connection.
    watch: Option<Watch>,
    /// An offset that the pod on this connection is known to have reached.
    reached: u64,
    steered: Option<Instant>,
    over: bool,
}

#[derive(Clone, Copy)]
struct Watch {
    received: u64,
    confirmed: u64,
    /// When the pod last heard from us.
    told: Instant,
}

impl<Id> Default for Mirror<Id> {
    fn default() -> Self {
        let log = Scrollback::new(0, (WINDOW + SLACK) as usize);
        Self { log, viewers: HashMap::new(), watch: None, reached: 0, steered: None, over: false }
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
        (self.watch, self.reached) = (None, 0);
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
                self.reached = self.reached.max(offset + data.0.len() as u64);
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
        self.excuse_delay(now);
        // A pod on a new machine starts from zero, and so does this mirror on a new board.
        let furthest =
            self.viewers.values().map(|viewer| viewer.seen).fold(self.log.end(), u64::max);
        if furthest > self.reached {
            if !send(Command::Past { offset: furthest }) {
                return false;
            }
            self.reached = furthest;
        }
        let Some((command, watch)) = self.next_order(now) else { return true };
        send(command).then(|| self.watch = watch).is_some()
    }

    /// What to tell the pod, and how the watch stands once it has been told.
    fn next_order(&self, now: Instant) -> Option<(Command, Option<Watch>)> {
        if self.viewers.values().all(|viewer| self.is_behind(viewer) && is_silent(viewer, now)) {
            return self.watch.map(|_| (Command::Unwatch {}, None));
        }
        let Some(watch) = self.watch else {
            // Only a gap makes the pod send its screen.
            let offset = if self.log.knows_screen() { self.log.end() } else { 0 };
            return Some((
                Command::Watch { offset },
                Some(Watch { received: 0, confirmed: 0, told: now }),
            ));
        };
        let offset =
            self.trailing(now).map(|viewer| viewer.seen + SLACK).fold(watch.received, u64::min);
        if offset > watch.confirmed {
            return Some((
                Command::Seen { offset },
                Some(Watch { confirmed: offset, told: now, ..watch }),
            ));
        }
        let is_due = offset < watch.received && now >= watch.told + REMINDER;
        is_due.then_some((Command::Wait {}, Some(Watch { told: now, ..watch })))
    }

    /// When to `steer` again though nothing has happened, since a viewer is being waited for.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        self.trailing(now).map(|viewer| (viewer.heard + PATIENCE).min(now + REMINDER / 2)).min()
    }

    /// Time in which we were too busy to listen is no viewer's silence.
    fn excuse_delay(&mut self, now: Instant) {
        let Some(before) = self.steered.replace(now) else { return };
        let delay = now.saturating_duration_since(before + REMINDER);
        for viewer in self.viewers.values_mut().filter(|viewer| !is_silent(viewer, before)) {
            viewer.heard = now.min(viewer.heard + delay);
        }
    }

    /// Those whom the pod has to wait for.
    fn trailing(&self, now: Instant) -> impl Iterator<Item = &Viewer> {
        self.viewers
            .values()
            .filter(move |viewer| self.is_behind(viewer) && !is_silent(viewer, now))
    }

    fn is_behind(&self, viewer: &Viewer) -> bool {
        viewer.seen + SLACK < self.log.end()
    }
}

fn is_silent(viewer: &Viewer, now: Instant) -> bool {
    now >= viewer.heard + PATIENCE
}

#[cfg(test)]
mod tests {
    use super::super::relay::Relay;
    use super::*;

    const WRITE: usize = 64 * 1024;
    const TOTAL: u64 = 6 * WINDOW;

    /// Floods viewers that each confirm one frame every so many milliseconds, on a clock of our
    /// own. Gives the bytes that each got, and how long the program was held up.
    fn flood(paces: &[u64]) -> (Vec<u64>, u64) {
        let (mut pod, mut mirror, start) = (Relay::new(0), Mirror::default(), Instant::now());
        let (mut got, mut held) = (vec![0; paces.len()], 0);
        let mut unconfirmed = vec![std::collections::VecDeque::new(); paces.len()];
        (0..paces.len()).for_each(|id| mirror.join(id, 0, start));
        for tick in 1..30_000 {
            let now = start + Duration::from_millis(tick);
            mirror.steer(now, |command| {
                pod.obey(command, now);
                true
            });
            if pod.scrollback.end() < TOTAL {
                match pod.hold_until(WRITE, now) {
                    Some(_) => held += 1,
                    None => pod.append(&[0; WRITE], now),
                }
            }
            std::iter::from_fn(|| pod.next_frame()).for_each(|frame| mirror.receive(frame, now));
            mirror.serve(|id, frame| {
                if let Frame::Output { offset, data } = frame {
                    got[*id] += data.0.len() as u64;
                    unconfirmed[*id].push_back(offset + data.0.len() as u64);
                }
                true
            });
            for id in (0..paces.len()).filter(|id| tick % paces[*id] == 0) {
                unconfirmed[id].pop_front().inspect(|end| mirror.confirm(&id, *end, now));
            }
        }
        (got, held)
    }

    #[test]
    fn a_slow_viewer_gets_every_byte_alone_or_beside_a_fast_one() {
        assert_eq!(flood(&[240]).0, [TOTAL]);
        assert_eq!(flood(&[1, 240]).0, [TOTAL, TOTAL]);
    }

    #[test]
    fn stalled_viewers_hold_the_program_up_once_and_cost_the_others_nothing() {
        let (got, held) = flood(&[1, u64::MAX, u64::MAX]);
        assert_eq!(got, [TOTAL, WINDOW, WINDOW]);
        assert!(held <= 250, "{held}");
        assert!(flood(&[u64::MAX]).1 <= 250);
    }
}
