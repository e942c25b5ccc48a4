//! Turns a message into keystrokes that Claude Code's input box takes as plain text.

use crate::harness::PREFIX;

/// Ctrl-C empties the box and Backspace leaves its shell mode. Sent together, they would be text.
pub(super) const CLEAR: [&[u8]; 2] = [b"\x03", b"\x7f"];
/// A longer paste, or one with several lines, is shown to the model as not the user's own words.
const PIECE_CHARS: usize = 400;
/// Small pastes are slow, so the middle of a long text, which is a log or the like, goes as one.
const HEAD_BYTES: usize = 24 * 1024;
const TAIL_BYTES: usize = 8 * 1024;
const IMAGES: &[&str] = &["png", "jpg", "jpeg", "gif", "webp"];

/// Everything but the Enter that submits it.
pub(super) fn keystrokes(message: &str) -> Vec<u8> {
    pieces(message)
        .iter()
        .flat_map(|piece| format!("\x1b[200~{piece}\x1b[201~").into_bytes())
        .collect()
}

fn pieces(message: &str) -> Vec<String> {
    let message = message.replace("\r\n", "\n").replace('\r', "\n");
    // The space keeps a last backslash from swallowing the Enter.
    let text: String = format!("{PREFIX}{message} ").chars().filter(|c| is_typeable(*c)).collect();
    if text.len() < 2 * (HEAD_BYTES + TAIL_BYTES) {
        return small_pieces(&text);
    }
    let (head, rest) = text.split_at(cut_before(&text, HEAD_BYTES));
    let (middle, tail) = rest.split_at(cut_before(rest, rest.len() - TAIL_BYTES));
    [small_pieces(head), large_pieces(middle), small_pieces(tail)].concat()
}

/// The model sees a mark on either side of a large paste, so a near line's end is the place to cut.
fn cut_before(text: &str, limit: usize) -> usize {
    let at = text.floor_char_boundary(limit);
    let line = text[..at].rfind('\n').map(|end| end + 1);
    line.filter(|line| at - line < TAIL_BYTES).unwrap_or(at)
}

/// As few as can be, but a line of a large paste can be taken for an image too.
fn large_pieces(text: &str) -> Vec<String> {
    let lines: Vec<_> = text.split_inclusive('\n').map(|line| (line, lists_image(line))).collect();
    let runs = lines.chunk_by(|(_, one), (_, next)| one == next).flat_map(|run| {
        let text: String = run.iter().map(|(line, _)| *line).collect();
        if run[0].1 { small_pieces(&text) } else { vec![text] }
    });
    runs.collect()
}

/// Whether a line could be a list of dropped files, with an image among them.
fn lists_image(line: &str) -> bool {
    line.split(" /").filter_map(|path| path.rsplit_once('.')).any(|(_, ending)| {
        let ending = ending.trim_end().trim_end_matches(['"', '\'']);
        IMAGES.iter().any(|image| ending.eq_ignore_ascii_case(image))
    })
}

fn small_pieces(text: &str) -> Vec<String> {
    let (mut pieces, mut start, mut chars) = (Vec::new(), 0, 0);
    for (at, c) in text.char_indices() {
        let end = at + c.len_utf8();
        chars += 1;
        // A paste that ends in an image's name would be attached as that image.
        let before_image = c == '.' && names_image(&text[end..]);
        if c == '\n' || before_image || chars == PIECE_CHARS || end == text.len() {
            pieces.push(text[start..end].to_owned());
            (start, chars) = (end, 0);
        }
    }
    pieces
}

fn names_image(after_dot: &str) -> bool {
    let is = |ending: &&str| {
        after_dot.get(..ending.len()).is_some_and(|s| s.eq_ignore_ascii_case(ending))
    };
    IMAGES.iter().any(is)
}

/// Control bytes could end the paste, and invisible characters make the box ask before it submits.
/// The two joiners stay, since emoji and several scripts are spelled with them.
fn is_typeable(c: char) -> bool {
    let invisible = matches!(c,
        '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}'
        | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}');
    matches!(c, '\n' | '\t') || !(c.is_control() || invisible)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::rules::seeded())]

        #[test]
        fn the_pieces_are_the_text_and_none_can_be_taken_for_more(
            words in prop::collection::vec(r"[!/a é\n\\]{0,300}|\.png|\x1b\[201~\r", 0..12),
        ) {
            let message = words.concat();
            let pieces = pieces(&message);
            prop_assert_eq!(pieces.concat(), format!("{PREFIX}{} ", message.replace("\r\n", "\n").replace('\r', "\n").replace('\x1b', "")));
            for piece in pieces {
                prop_assert!(piece.chars().count() <= PIECE_CHARS && !piece.contains(".png"));
                prop_assert!(piece.matches('\n').count() <= 1);
            }
        }
    }
}
