//! Hides known tokens. A token becomes as many asterisks, so offsets and layouts hold.

use memchr::memmem;

/// Anything shorter is a placeholder, and masking it would mangle ordinary words.
const SHORTEST_SECRET: usize = 8;
/// A stream holds back a token's beginning only from this length on, or typing `e` would lag
/// because JWTs start with it.
const HOLD_FROM: usize = 4;

#[derive(Clone, Debug, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        if secret.len() >= SHORTEST_SECRET && !self.0.iter().any(|known| known == secret) {
            self.0.push(secret.to_owned());
        }
    }

    pub fn mask_bytes(&self, bytes: &mut [u8]) {
        for (at, len) in self.find(bytes) {
            bytes[at..at + len].fill(b'*');
        }
    }

    pub fn mask(&self, text: &str) -> String {
        let mut bytes = text.as_bytes().to_vec();
        self.mask_bytes(&mut bytes);
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Masks every string in a JSON value.
    pub fn mask_json(&self, value: &mut serde_json::Value) {
        use serde_json::Value;
        match value {
            Value::String(text) => *text = self.mask(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|item| self.mask_json(item)),
            _ => {}
        }
    }

    fn find(&self, bytes: &[u8]) -> Vec<(usize, usize)> {
        let each =
            |secret| memmem::find_iter(bytes, secret).map(move |at| (at, String::len(secret)));
        self.0.iter().flat_map(each).collect()
    }

    /// The length of the longest end of `bytes` that a secret could go on from.
    fn open_prefix(&self, bytes: &[u8]) -> usize {
        let longest = |secret: &String| {
            let end = &bytes[bytes.len().saturating_sub(secret.len() - 1)..];
            let mut starts = memchr::memchr_iter(secret.as_bytes()[0], end);
            starts.find(|&at| secret.as_bytes().starts_with(&end[at..])).map(|at| end.len() - at)
        };
        self.0.iter().filter_map(longest).max().unwrap_or(0)
    }
}

/// Masks a stream in which a token may be split across writes.
#[derive(Debug, Default)]
pub struct StreamMask {
    /// The end of the input, as it came, that may begin a secret.
    open: Vec<u8>,
    /// The end of the output that has not been released, as masked so far.
    held: Vec<u8>,
}

impl StreamMask {
    pub fn push(&mut self, secrets: &Secrets, input: &[u8]) -> Vec<u8> {
        let released = self.open.len() - self.held.len();
        let mut window = [&self.open, input].concat();
        let found = secrets.find(&window);
        self.open = window[window.len() - secrets.open_prefix(&window)..].to_vec();
        window[released..][..self.held.len()].copy_from_slice(&self.held);
        for (at, len) in found {
            window[at..at + len].fill(b'*');
        }
        window.drain(..released);
        let hold = if self.open.len() < HOLD_FROM { 0 } else { self.open.len().min(window.len()) };
        self.held = window.split_off(window.len() - hold);
        window
    }

    /// What was held back, once the stream has ended.
    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(self).held
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TOKEN: &str = "tok_0123456789";

    fn secrets() -> Secrets {
        let mut secrets = Secrets::default();
        secrets.add(TOKEN);
        secrets.add("dummy");
        secrets
    }

    proptest! {
        #![proptest_config(crate::rules::seeded())]

        #[test]
        fn however_a_stream_is_split_at_most_three_bytes_of_a_token_show_and_nothing_else_changes(
            parts in prop::collection::vec(prop_oneof![Just(TOKEN.to_owned()), "[tok_012 é]{0,9}"], 0..12),
            sizes in prop::collection::vec(1..20usize, 1..8),
        ) {
            let (secrets, input) = (secrets(), parts.concat());
            let (mut mask, mut rest, mut output) = (StreamMask::default(), input.as_bytes(), vec![]);
            for size in sizes.iter().cycle() {
                let (chunk, after) = rest.split_at(rest.len().min(*size));
                output.extend(mask.push(&secrets, chunk));
                rest = after;
                if rest.is_empty() {
                    break;
                }
            }
            output.extend(mask.finish());
            let mut whole = secrets.mask(&input).into_bytes();
            for (at, _) in input.match_indices(TOKEN) {
                whole[at..at + 3].copy_from_slice(&output[at..at + 3]);
            }
            prop_assert_eq!(output, whole);
        }
    }

    #[test]
    fn a_whole_token_is_hidden_and_a_placeholder_is_not() {
        assert_eq!(secrets().mask(&format!("dummy {TOKEN}!")), "dummy **************!");
    }

    #[test]
    fn a_key_that_could_begin_a_token_is_echoed_at_once() {
        assert_eq!(StreamMask::default().push(&secrets(), b"t"), b"t");
    }
}
