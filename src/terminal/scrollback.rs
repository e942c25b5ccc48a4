//! The last of the output, addressed by offset.

use std::collections::VecDeque;

use super::Size;
use super::screen::Screen;
use super::timing::Timing;
use crate::process;
use crate::protocol::terminal::{Bytes, Recording};

pub(super) struct Scrollback {
    bytes: VecDeque<u8>,
    capacity: usize,
    start: u64,
    timing: Timing,
    /// Played only when someone asks, or when bytes that it has not seen would be dropped.
    screen: Screen,
    /// How many of `bytes` it has seen.
    played: usize,
    /// False from a gap until the screen is given.
    knows_screen: bool,
    /// Whether `bytes` are all that led to the screen.
    is_whole: bool,
}

impl Scrollback {
    pub fn new(start: u64, capacity: usize) -> Self {
        let (bytes, timing, screen) = Default::default();
        Self {
            bytes,
            capacity,
            start,
            timing,
            screen,
            played: 0,
            knows_screen: true,
            is_whole: true,
        }
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// Renumbers what is held so that it comes after `offset`.
    pub fn move_past(&mut self, offset: u64) {
        self.start = offset;
    }

    /// Drops what is held, since the bytes from there to `offset` will never come.
    pub fn skip_to(&mut self, offset: u64) {
        self.screen.clear();
        let screen = std::mem::take(&mut self.screen);
        *self = Self {
            screen,
            knows_screen: false,
            is_whole: false,
            ..Self::new(offset, self.capacity)
        };
    }

    pub fn knows_screen(&self) -> bool {
        self.knows_screen
    }

    /// Takes `repaint` as the screen at [`Self::end`]. With none, what is held has to do.
    pub fn set_screen(&mut self, repaint: Option<&[u8]>) {
        if let Some(repaint) = repaint {
            self.screen.clear();
            self.screen.play(repaint);
            self.played = self.bytes.len();
        }
        self.knows_screen = true;
    }

    pub fn resize(&mut self, size: Size) {
        if size != self.screen.size() {
            self.screen().resize(size);
            self.note_time(0);
        }
    }

    pub fn recording(&mut self) -> Recording {
        Recording {
            start: self.start,
            data: Bytes(self.read(0, usize::MAX)),
            marks: self.timing.marks(self.bytes.len()),
            screen: (!self.is_whole).then(|| Bytes(self.screen().repaint())),
        }
    }

    fn note_time(&mut self, printed: usize) {
        self.timing.note(printed, self.screen.size(), self.bytes.len(), process::now());
    }

    pub fn append(&mut self, bytes: &[u8]) {
        for chunk in bytes.chunks(self.capacity) {
            let excess = (self.bytes.len() + chunk.len()).saturating_sub(self.capacity);
            let unplayed = parts(&self.bytes, self.played, excess.saturating_sub(self.played));
            unplayed
                .into_iter()
                .filter(|part| !part.is_empty())
                .for_each(|part| self.screen.skim(part));
            self.played = self.played.saturating_sub(excess);
            self.bytes.drain(..excess);
            self.start += excess as u64;
            self.is_whole &= excess == 0;
            let needed = (self.bytes.len() + chunk.len()).next_power_of_two();
            self.bytes.reserve_exact(needed - self.bytes.len());
            self.bytes.extend(chunk);
            self.note_time(chunk.len());
        }
    }

    /// Up to `most` bytes, from `offset` or from the oldest that is still held.
    pub fn read(&self, offset: u64, most: usize) -> Vec<u8> {
        parts(&self.bytes, offset.saturating_sub(self.start) as usize, most).concat()
    }

    /// The screen as it is at [`Self::end`].
    pub fn screen(&mut self) -> &mut Screen {
        let unplayed = parts(&self.bytes, self.played, usize::MAX);
        unplayed
            .into_iter()
            .filter(|part| !part.is_empty())
            .for_each(|part| self.screen.play(part));
        self.played = self.bytes.len();
        &mut self.screen
    }
}

fn parts(ring: &VecDeque<u8>, skip: usize, most: usize) -> [&[u8]; 2] {
    let (front, back) = ring.as_slices();
    let back = &back[skip.saturating_sub(front.len()).min(back.len())..];
    let front = &front[skip.min(front.len())..];
    let front = &front[..most.min(front.len())];
    [front, &back[..(most - front.len()).min(back.len())]]
}
