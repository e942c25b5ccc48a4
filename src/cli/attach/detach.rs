//! The key that ends `attach` and is not passed on.

use std::fmt;
use std::str::FromStr;

use memchr::memmem;

/// Control and this character, in lower case.
#[derive(Clone, Copy)]
pub struct DetachKey(u8);

impl DetachKey {
    /// Where it is in `keys`. A program may have asked the terminal to spell keys out, in kitty's
    /// way (with Caps Lock and Num Lock as modifiers) or in xterm's.
    pub fn find(self, keys: &[u8]) -> Option<usize> {
        let Self(key) = self;
        let kitty = [5, 69, 133, 197].into_iter().flat_map(|modifiers| {
            [format!("\x1b[{key};{modifiers}u"), format!("\x1b[{key};{modifiers}:1u")]
        });
        let spellings = kitty.chain([format!("\x1b[27;5;{key}~"), char::from(key & 0x1f).into()]);
        spellings.filter_map(|spelling| memmem::find(keys, spelling.as_bytes())).min()
    }
}

impl FromStr for DetachKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.to_lowercase();
        let key = ["ctrl-", "ctrl+", "c-", "^"].iter().find_map(|prefix| text.strip_prefix(prefix));
        match key.map(str::as_bytes) {
            Some([b'[' | b'i' | b'j' | b'm']) => {
                Err("that is Escape, Tab or Enter; choose another")
            }
            Some(&[key @ (b'a'..=b'z' | b'@' | b'\\'..=b'_')]) => Ok(Self(key)),
            _ => Err("give a control key, such as ctrl-] or ctrl-q"),
        }
    }
}

impl fmt::Display for DetachKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Ctrl-{}", char::from(self.0.to_ascii_uppercase()))
    }
}
