//! Follows the terminal's private modes (`ESC [ ? N h`), which a screen model keeps only in part.

use std::collections::BTreeMap;

const LONGEST_SEQUENCE: usize = 64;
/// The alternate screen, the cursor and its keys, wrapping, the mouse, focus and bracketed paste.
const FOLLOWED: [u16; 13] = [1, 7, 25, 47, 1000, 1002, 1003, 1004, 1005, 1006, 1047, 1049, 2004];
const ON_AT_FIRST: [u16; 2] = [7, 25];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Modes {
    set: BTreeMap<u16, bool>,
    /// A sequence that the last bytes began.
    open: Vec<u8>,
}

impl Modes {
    pub fn feed(&mut self, mut bytes: &[u8]) {
        loop {
            if self.open.is_empty() {
                bytes = &bytes[memchr::memchr(0x1b, bytes).unwrap_or(bytes.len())..];
            }
            let Some((&byte, rest)) = bytes.split_first() else { return };
            bytes = rest;
            self.step(byte);
        }
    }

    fn step(&mut self, byte: u8) {
        match (self.open.len(), byte) {
            (_, 0x1b) => self.open.splice(.., [byte]).for_each(drop),
            (1, b'c') => *self = Self::default(),
            (1, b'[') | (2, b'?') | (2..LONGEST_SEQUENCE, b'0'..=b'9' | b';') => {
                self.open.push(byte)
            }
            (4.., b'h' | b'l') if self.open[2] == b'?' => {
                let numbers = self.open[3..].split(|byte| *byte == b';');
                let modes = numbers.filter_map(|digits| str::from_utf8(digits).ok()?.parse().ok());
                let followed = modes.filter(|mode| FOLLOWED.contains(mode));
                self.set.extend(followed.map(|mode| (mode, byte == b'h')));
                self.open.clear();
            }
            _ => self.open.clear(),
        }
    }

    pub fn is_alternate(&self) -> bool {
        [47, 1047, 1049].iter().any(|mode| self.set.get(mode) == Some(&true))
    }

    /// Bytes that put a fresh terminal into these modes.
    pub fn restore(&self) -> Vec<u8> {
        // Those that are off come first, since turning one mouse mode off turns all of them off.
        let (on, off): (Vec<_>, Vec<_>) = self.set.iter().partition(|(_, on)| **on);
        off.into_iter().chain(on).flat_map(|(mode, on)| sequence(*mode, *on)).collect()
    }

    /// Bytes that take a terminal out of these modes.
    pub fn undo(&self) -> Vec<u8> {
        let changed = self.set.iter().filter(|(mode, on)| **on != ON_AT_FIRST.contains(mode));
        changed.flat_map(|(mode, on)| sequence(*mode, !on)).collect()
    }

    /// The start of a sequence that the following bytes complete.
    pub fn unfinished(&self) -> &[u8] {
        &self.open
    }
}

fn sequence(mode: u16, on: bool) -> Vec<u8> {
    format!("\x1b[?{mode}{}", if on { 'h' } else { 'l' }).into_bytes()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::rules::seeded())]

        #[test]
        fn the_last_word_on_each_mode_holds_wherever_the_bytes_are_cut(
            noise in r"[\x1b\[?;0-9hlc ]{0,60}", cut in any::<prop::sample::Index>(),
        ) {
            let bytes = format!("{noise}\x1bc\x1b[?1049;2004h\x1b[1m\x1b[?25h\x1b[?25l").into_bytes();
            let (before, after) = bytes.split_at(cut.index(bytes.len()));
            let mut modes = Modes::default();
            modes.feed(before);
            modes.feed(after);
            prop_assert_eq!(modes.restore(), b"\x1b[?25l\x1b[?1049h\x1b[?2004h");
        }
    }
}
