//! Decides what a viewer is sent, and when a slow one may hold up the program.

use std::time::Instant;

use super::scrollback::Scrollback;
use super::viewer::Viewer;
use crate::protocol::terminal::{Command, Frame, LARGEST_OFFSET, PATIENCE, WINDOW};

const CAPACITY: usize = WINDOW as usize;

pub(super) struct Relay {
    pub scrollback: Scrollback,
    viewer: Option<Viewer>,
}

impl Relay {
    pub fn new(start: u64) -> Self {
        Self { scrollback: Scrollback::new(start, CAPACITY), viewer: None }
    }

    pub fn obey(&mut self, command: Command, now: Instant) {
        match (command, &mut self.viewer) {
            (Command::Watch { offset }, _) => self.watch(offset, now),
            (Command::Past { offset }, _) => self.move_past(offset),
            (Command::Unwatch {}, viewer) => *viewer = None,
            (Command::Seen { offset }, Some(viewer)) => viewer.confirm(offset, now),
            (Command::Wait {}, Some(viewer)) => viewer.heard = now,
            _ => {}
        }
    }

    fn watch(&mut self, offset: u64, now: Instant) {
        self.move_past(offset);
        self.viewer = Some(Viewer::new(offset.min(LARGEST_OFFSET), &self.scrollback, now));
    }

    /// A viewer may have seen a predecessor whose state is gone.
    fn move_past(&mut self, offset: u64) {
        let offset = offset.min(LARGEST_OFFSET);
        if offset > self.scrollback.end() {
            self.scrollback.move_past(offset);
        }
    }

    pub fn append(&mut self, bytes: &[u8], now: Instant) {
        self.viewer.iter_mut().for_each(|viewer| viewer.expect_more(&self.scrollback, now));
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
        self.viewer.as_mut()?.next_frame(&mut self.scrollback)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::terminal::Bytes;
    use crate::terminal::viewer::FRAME_BYTES;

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
        relay.obey(Command::Seen { offset: WINDOW }, now + PATIENCE);
        let after = frames(&mut relay);
        assert!(matches!(after[0], Frame::Output { offset, .. } if offset == 3 * WINDOW));
        let Some(Frame::Screen { offset, data }) = after.last() else { panic!("no screen") };
        assert_eq!(*offset, 4 * WINDOW);
        assert!(String::from_utf8_lossy(&data.0).contains("\x1b[?1049h"));
    }

    #[test]
    fn offsets_never_go_back_for_a_viewer_that_saw_more() {
        let (mut relay, now) = (Relay::new(0), Instant::now());
        relay.append(b"hi", now);
        relay.watch(500, now);
        assert_eq!(frames(&mut relay), [Frame::Output { offset: 500, data: Bytes(b"hi".into()) }]);
    }
}
