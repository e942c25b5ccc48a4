//! The last mebibyte of output, addressed by offset.

use std::collections::VecDeque;

use super::screen::Screen;

pub(super) const CAPACITY: usize = 1024 * 1024;

pub(super) struct Scrollback {
    bytes: VecDeque<u8>,
    start: u64,
    /// Played only when someone asks, or when bytes that it has not seen would be dropped.
    screen: Screen,
    /// How many of `bytes` it has seen.
    played: usize,
}

impl Scrollback {
    pub fn new(start: u64) -> Self {
        Self { bytes: VecDeque::new(), start, screen: Screen::default(), played: 0 }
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

    pub fn append(&mut self, bytes: &[u8]) {
        for chunk in bytes.chunks(CAPACITY) {
            let excess = (self.bytes.len() + chunk.len()).saturating_sub(CAPACITY);
            let unplayed = parts(&self.bytes, self.played, excess.saturating_sub(self.played));
            unplayed
                .into_iter()
                .filter(|part| !part.is_empty())
                .for_each(|part| self.screen.skim(part));
            self.played = self.played.saturating_sub(excess);
            self.bytes.drain(..excess);
            self.start += excess as u64;
            let needed = (self.bytes.len() + chunk.len()).next_power_of_two();
            self.bytes.reserve_exact(needed - self.bytes.len());
            self.bytes.extend(chunk);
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
