//! The last mebibyte of output, addressed by offset.

use std::collections::VecDeque;

use super::Size;
use super::modes::Modes;

pub(super) const CAPACITY: usize = 1024 * 1024;

pub(super) struct Scrollback {
    bytes: VecDeque<u8>,
    start: u64,
    /// The modes as they were at `start`.
    modes: Modes,
}

impl Scrollback {
    pub fn new(start: u64) -> Self {
        Self { bytes: VecDeque::new(), start, modes: Modes::default() }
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
            for part in parts(&self.bytes, 0, excess) {
                self.modes.feed(part);
            }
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

    /// Bytes that bring any terminal to the screen and modes that hold at [`Self::end`].
    pub fn repaint(&self, size: Size) -> Vec<u8> {
        let mut modes = self.modes.clone();
        parts(&self.bytes, 0, usize::MAX).into_iter().for_each(|part| modes.feed(part));
        let state = self.replay(size).screen().state_formatted();
        [b"\x1bc", &modes.restore()[..], state.as_bytes()].concat()
    }

    pub fn screen_text(&self, size: Size) -> String {
        self.replay(size).screen().contents().trim().to_owned()
    }

    /// A screen model is built only when someone asks, so a flood never passes through one.
    fn replay(&self, size: Size) -> vt100::Parser {
        let mut parser = vt100::Parser::new(size.rows, size.cols, 0);
        let (front, back) = self.bytes.as_slices();
        for part in [&self.modes.restore(), self.modes.unfinished(), front, back] {
            parser.process(part);
        }
        parser
    }
}

fn parts(ring: &VecDeque<u8>, skip: usize, most: usize) -> [&[u8]; 2] {
    let (front, back) = ring.as_slices();
    let back = &back[skip.saturating_sub(front.len()).min(back.len())..];
    let front = &front[skip.min(front.len())..];
    let front = &front[..most.min(front.len())];
    [front, &back[..(most - front.len()).min(back.len())]]
}
