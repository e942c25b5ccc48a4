//! A program's output as text for a page or a chat.

use super::text;

/// Without colours, titles and the earlier states of a line that was written over.
pub fn plain(output: &[u8]) -> String {
    let bare = text::unescaped(&String::from_utf8_lossy(output));
    let lines = bare.split('\n').filter_map(|line| line.trim_end_matches('\r').rsplit('\r').next());
    text::printable(&lines.collect::<Vec<_>>().join("\n"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_a_person_would_read_is_left() {
        let output = "\x1b]0;title\x07\x1b[1;31mred\x1b(B\r\n1%\r99%\r\n\x1b]8;;url\x1b\\é\n\x1b[3";
        assert_eq!(super::plain(output.as_bytes()), "red\n99%\né\n");
    }
}
