//! Decides what a viewer is sent, and when a slow one may hold up the program.

use std::time::{Duration, Instant};

use super::scrollback::{CAPACITY, Scrollback};
use crate::protocol::terminal::{Bytes, Frame};

/// The most that is sent and not confirmed.
const WINDOW: u64 = CAPACITY as u64;
const FRAME_BYTES: usize = 64 * 1024;
const PATIENCE: Duration = Duration::from_millis(250);
/// No real stream gets here, and sums stay far from overflow.
const LARGEST_OFFSET: u64 = 1 << 53;

pub(super) struct Relay {
    pub scrollback: Scrollback,
    viewer: Option<Viewer>,
}

struct Viewer {
    sent: u64,
    seen: u64,
    /// When it last confirmed something, or last had nothing to confirm.
    heard: Instant,
    owed_screen: bool,
}

impl Relay {
    pub fn new(start: u64) -> Self {
        Self { scrollback: Scrollback::new(start), viewer: None }
    }

    pub fn watch(&mut self, offset: u64, now: Instant) {
        let offset = offset.min(LARGEST_OFFSET);
        if offset > self.scrollback.end() {
            // The viewer saw a predecessor whose state is gone.
            self.scrollback.move_past(offset);
        }
        let from = offset.max(self.scrollback.start());
        self.viewer =
            Some(Viewer { sent: from, seen: from, heard: now, owed_screen: from > offset });
    }

    pub fn unwatch(&mut self) {
        self.viewer = None;
    }

    pub fn seen(&mut self, offset: u64, now: Instant) {
        if let Some(viewer) = self.viewer.as_mut().filter(|viewer| offset > viewer.seen) {
            (viewer.seen, viewer.heard) = (offset.min(viewer.sent), now);
        }
    }

    pub fn append(&mut self, bytes: &[u8], now: Instant) {
        if let Some(viewer) = self.viewer.as_mut().filter(|v| v.seen == self.scrollback.end()) {
            viewer.heard = now;
        }
        self.scrollback.append(bytes);
    }

    /// Until when the program must wait, if `room` more bytes would push out unconfirmed ones.
    pub fn hold_until(&mut self, room: usize, now: Instant) -> Option<Instant> {
        let viewer = self.viewer.as_ref()?;
        // Twice the room, since the mask may release bytes that it held back.
        let full = self.scrollback.end() + 2 * room as u64 > viewer.seen + WINDOW;
        Some(viewer.heard + PATIENCE).filter(|until| full && *until > now)
    }

    pub fn next_frame(&mut self) -> Option<Frame> {
        let (viewer, log) = (self.viewer.as_mut()?, &mut self.scrollback);
        if viewer.sent < log.start() {
            if viewer.seen < viewer.sent {
                return None;
            }
            (viewer.sent, viewer.seen, viewer.owed_screen) = (log.start(), log.start(), true);
        }
        let offset = viewer.sent;
        if offset == log.end() {
            let owed = std::mem::take(&mut viewer.owed_screen);
            return owed.then(|| Frame::Screen { offset, data: Bytes(log.screen().repaint()) });
        }
        let data = log.read(offset, FRAME_BYTES.min((viewer.seen + WINDOW - offset) as usize));
        viewer.sent += data.len() as u64;
        (!data.is_empty()).then_some(Frame::Output { offset, data: Bytes(data) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frames(relay: &mut Relay) -> Vec<Frame> {
        std::iter::from_fn(|| relay.next_frame()).collect()
    }

    #[test]
    fn a_stalled_viewer_holds_the_program_briefly_and_then_gets_a_gap_and_the_screen() {
        let (mut relay, now) = (Relay::new(0), Instant::now());
        relay.append(b"\x1b[?1049h", now);
        assert_eq!(frames(&mut relay), [], "nothing is sent unwatched");
        relay.watch(0, now);
        relay.append(&vec![b'x'; CAPACITY - 8], now);
        assert_eq!(frames(&mut relay).len(), CAPACITY / FRAME_BYTES);
        assert_eq!(relay.hold_until(1, now), Some(now + PATIENCE));
        assert_eq!(relay.hold_until(1, now + PATIENCE), None);

        relay.append(&vec![b'y'; 3 * CAPACITY], now + PATIENCE);
        assert_eq!(frames(&mut relay), [], "the window is full");
        relay.seen(WINDOW, now + PATIENCE);
        let after = frames(&mut relay);
        assert!(matches!(after[0], Frame::Output { offset, .. } if offset == 3 * WINDOW));
        let Some(Frame::Screen { offset, data }) = after.last() else { panic!("no screen") };
        assert_eq!(*offset, 4 * WINDOW);
        assert!(data.0.starts_with(b"\x1bc\x1b[?1049h"));
    }

    #[test]
    fn offsets_never_go_back_for_a_viewer_that_saw_more() {
        let (mut relay, now) = (Relay::new(0), Instant::now());
        relay.append(b"hi", now);
        relay.watch(500, now);
        assert_eq!(frames(&mut relay), [Frame::Output { offset: 500, data: Bytes(b"hi".into()) }]);
    }
}
