//! A program's output as text for a page or a chat.

use super::text;

/// Without colours, titles and the earlier states of a line that was written over.
pub fn plain(output: &[u8]) -> String {
    let output = String::from_utf8_lossy(output);
    let mut parts = output.split('\x1b');
    let bare: String = parts.next().into_iter().chain(parts.map(after_sequence)).collect();
    let lines = bare.split('\n').filter_map(|line| line.trim_end_matches('\r').rsplit('\r').next());
    text::printable(&lines.collect::<Vec<_>>().join("\n"))
}

/// `part` is what follows an escape, up to the next one.
fn after_sequence(part: &str) -> &str {
    let rest = match part.split_at_checked(1) {
        Some(("[", rest)) => rest.split_once(|c| matches!(c, '@'..='~')),
        Some(("]", rest)) => rest.split_once('\x07'),
        _ => part.split_once(|c| matches!(c, '0'..='~')),
    };
    rest.map_or("", |(_, rest)| rest)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_a_person_would_read_is_left() {
        let output = "\x1b]0;title\x07\x1b[1;31mred\x1b(B\r\n1%\r99%\r\n\x1b]8;;url\x1b\\é\n\x1b[3";
        assert_eq!(super::plain(output.as_bytes()), "red\n99%\né\n");
    }
}
