//! Keeps a program's old questions from a viewer's terminal, which would type its answers into
//! whatever is running now.

/// Overwrites each question with NULs, which terminals ignore, so that offsets hold.
pub(super) fn blank(mut bytes: &mut [u8]) {
    while let Some(at) = memchr::memchr(0x1b, bytes) {
        let length = question(&bytes[at..]).unwrap_or(0);
        bytes[at..at + length].fill(0);
        bytes = &mut bytes[at + length.max(1)..];
    }
}

/// The length of the question that `bytes` start with.
fn question(bytes: &[u8]) -> Option<usize> {
    let [_, kind, rest @ ..] = bytes else { return None };
    let body = match kind {
        b'[' => {
            let last = rest.iter().position(|byte| !(0x20..0x40).contains(byte))?;
            // Identity, cursor and status, a mode, version, keyboard protocol, size.
            let asks = matches!(
                &rest[..=last],
                [.., b'c' | b'n']
                    | [.., b'$', b'p']
                    | b">q"
                    | b">0q"
                    | b"?u"
                    | [b'1', b'4' | b'6' | b'8', b't']
            );
            asks.then_some(last + 1)?
        }
        b']' | b'P' => {
            let end = memchr::memchr2(0x07, 0x1b, rest)?;
            // A colour, a capability, a setting. An old copy must not replace the clipboard either.
            let asks = matches!(
                (kind, &rest[..end]),
                (b']', [.., b';', b'?'] | [b'5', b'2', b';', ..]) | (b'P', [b'+' | b'$', b'q', ..])
            );
            asks.then_some(
                end + if rest[end..].starts_with(b"\x1b\\") {
                    2
                } else {
                    usize::from(rest[end] == 0x07)
                },
            )?
        }
        _ => return None,
    };
    Some(2 + body)
}

#[cfg(test)]
mod tests {
    #[test]
    fn questions_go_and_drawing_stays() {
        let kept = "\x1b[1ma\x1b[?25l\x1b]0;why?\x07\x1b[2 q\x1b[u\x1b[";
        for question in ["[c", "[>0c", "[6n", "[?2026$p", "[>q", "[?u", "]11;?\x07", "P+q54\x1b\\"]
        {
            let mut bytes = format!("\x1b{question}{kept}").into_bytes();
            super::blank(&mut bytes);
            assert_eq!(bytes, ("\0".repeat(question.len() + 1) + kept).as_bytes());
        }
    }
}
