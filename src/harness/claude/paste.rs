//! Turns a message into keystrokes that Claude Code's input box takes as plain text.

/// With this first, a leading `!` or `/` can't run a command.
pub(super) const PREFIX: &str = "Message: ";
/// A longer paste, or one with several lines, is shown to the model as not the user's own words.
const PIECE_CHARS: usize = 400;
/// Small pastes are slow, so the middle of a long text, which is a log or the like, goes as one.
const HEAD_BYTES: usize = 24 * 1024;
const TAIL_BYTES: usize = 8 * 1024;

/// Everything but the Enter that submits it.
pub(super) fn keystrokes(message: &str) -> Vec<u8> {
    pieces(message)
        .iter()
        .flat_map(|piece| format!("\x1b[200~{piece}\x1b[201~").into_bytes())
        .collect()
}

fn pieces(message: &str) -> Vec<String> {
    // The space keeps a last backslash from swallowing the Enter.
    let text: String = format!("{PREFIX}{message} ").chars().filter(|c| is_typeable(*c)).collect();
    if text.len() < 2 * (HEAD_BYTES + TAIL_BYTES) {
        return small_pieces(&text);
    }
    let (head, rest) = text.split_at(text.floor_char_boundary(HEAD_BYTES));
    let (middle, tail) = rest.split_at(rest.floor_char_boundary(rest.len() - TAIL_BYTES));
    [small_pieces(head), vec![middle.to_owned()], small_pieces(tail)].concat()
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
    ["png", "jpg", "jpeg", "gif", "webp"].iter().any(is)
}

/// Control bytes could end the paste, and invisible characters make the box ask before it submits.
fn is_typeable(c: char) -> bool {
    let invisible = matches!(c,
        '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}'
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
            prop_assert_eq!(pieces.concat(), format!("{PREFIX}{} ", message.replace(['\x1b', '\r'], "")));
            for piece in pieces {
                prop_assert!(piece.chars().count() <= PIECE_CHARS && !piece.contains(".png"));
                prop_assert!(piece.matches('\n').count() <= 1);
            }
        }
    }
}
