//! Users' text, made fit for the places that it goes.

const SLUG_CHARS: usize = 48;
const TITLE_CHARS: usize = 100;

/// Text as people save it, without its byte order mark and with Unix line ends.
pub fn normalize(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n").trim().to_owned()
}

/// A card's title and description. The description loses nothing that the title cut.
pub fn split_card(text: &str) -> (String, String) {
    let text = normalize(text);
    let (first, rest) = text.split_once('\n').unwrap_or((&text, ""));
    let heading = first.trim_start_matches('#').strip_prefix(' ').unwrap_or(first);
    let title = one_line(heading, TITLE_CHARS);
    let description = if title == heading.trim() { rest.trim_start_matches('\n') } else { &text };
    (title, description.to_owned())
}

/// Lower-case letters, digits and inner hyphens: safe as a ref, a path and a shell word.
pub fn slug(title: &str) -> String {
    let mut slug = slug::slugify(title);
    if slug.len() > SLUG_CHARS {
        slug.truncate(slug[..=SLUG_CHARS].rfind('-').unwrap_or(SLUG_CHARS));
    }
    if slug.is_empty() { "card".to_owned() } else { slug }
}

/// Without escape sequences. One that is cut off ends with its line.
pub fn unescaped(text: &str) -> String {
    let mut parts = text.split('\x1b');
    parts.next().into_iter().chain(parts.map(after_sequence)).collect()
}

/// `part` is what follows an escape, up to the next one.
fn after_sequence(part: &str) -> &str {
    let line = &part[..part.find('\n').unwrap_or(part.len())];
    let last = match line.split_at_checked(1) {
        Some(("[", rest)) => rest.find(|c| matches!(c, '@'..='~')).map(|at| at + 1),
        Some(("]", _)) => line.find('\x07'),
        _ => line.find(|c| matches!(c, '0'..='~')),
    };
    &part[last.map_or(line.len(), |at| at + 1)..]
}

/// Without the sequences and characters that command a terminal or reorder what it shows.
pub fn printable(text: &str) -> String {
    let text = unescaped(text);
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().filter(|&c| matches!(c, '\n' | '\t') || !(c.is_control() || reorders(c))).collect()
}

/// Printable, on one line, and at most `chars` long.
pub fn one_line(text: &str, chars: usize) -> String {
    let line = printable(text).split_whitespace().collect::<Vec<_>>().join(" ");
    if line.chars().count() <= chars {
        return line;
    }
    line.chars().take(chars.saturating_sub(1)).chain(['…']).collect()
}

/// The first `bytes` of a text, marked if anything was cut.
pub fn head(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        text.to_owned()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(bytes)])
    }
}

/// The last `bytes` of a text, marked if anything was cut.
pub fn tail(text: &str, bytes: usize) -> String {
    match text.ceil_char_boundary(text.len().saturating_sub(bytes)) {
        0 => text.to_owned(),
        start => format!("…{}", &text[start..]),
    }
}

/// The first few names, and a count of the rest.
pub fn some_of(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 20;
    let shown: Vec<_> = names.iter().take(SHOWN).map(AsRef::as_ref).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

pub fn tamper_warning(files: &[String]) -> String {
    format!(
        "Warning: these changed during the run, and your own git or agent would run them outside \
         the sandbox. Read them first: {}",
        some_of(files)
    )
}

/// Whether git can only take `name` as a branch: not as an option, a range or a refspec.
pub fn is_branch_name(name: &str) -> bool {
    let bad_char = |c: char| c.is_control() || " ~^:?*[\\".contains(c);
    let bad_part = |part: &str| part.is_empty() || part.starts_with('.') || part.ends_with(".lock");
    !(name.starts_with(['-', '+'])
        || name.ends_with('.')
        || name.contains(bad_char)
        || name.contains("..")
        || name.contains("@{")
        || matches!(name, "@" | "HEAD")
        || name.split('/').any(bad_part))
}

/// An id from outside as one file name. Different ids give different names.
pub fn file_name(id: &str) -> String {
    let safe = |byte: u8| match byte {
        b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' => char::from(byte).to_string(),
        _ => format!("_{byte:02x}"),
    };
    id.bytes().map(safe).collect()
}

/// A file name that stands for any bytes.
pub fn digest(bytes: &[u8]) -> String {
    <sha2::Sha256 as sha2::Digest>::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::rules::seeded())]

        #[test]
        fn any_title_gives_a_short_slug_that_is_a_branch_name(title in any::<String>(), long in "[a-z .-]{0,200}") {
            for slug in [slug(&title), slug(&long)] {
                prop_assert!(slug.len() <= SLUG_CHARS && is_branch_name(&slug), "{slug}");
                prop_assert!(slug.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-')));
            }
        }

        #[test]
        fn a_card_keeps_every_word_of_its_text(text in "[a-z \n]{0,400}") {
            let (title, description) = split_card(&text);
            let words = |text: &str| text.split_whitespace().map(str::to_owned).collect::<Vec<_>>();
            let both = format!("{title} {description}");
            prop_assert!(words(&description) == words(&text) || words(&both) == words(&text));
        }

        #[test]
        fn a_line_is_bounded_and_commands_no_terminal(text in "(?s).{0,200}", chars in 1..50usize) {
            let line = one_line(&text, chars);
            prop_assert!(line.chars().count() <= chars && !line.contains(char::is_control));
            prop_assert!(text.ends_with(tail(&text, chars).trim_start_matches('…')));
        }

        #[test]
        fn ids_become_distinct_plain_file_names(a in "[a_2e./]{0,6}", b in "[a_2e./]{0,6}") {
            prop_assert_eq!(a == b, file_name(&a) == file_name(&b));
            prop_assert!(!file_name(&a).contains(['/', '.']));
        }
    }

    #[test]
    fn a_card_saved_on_windows_reads_as_a_clean_one() {
        let clean = ("Fix it".to_owned(), "Line one\nLine two".to_owned());
        assert_eq!(split_card("\u{feff}\r\n# Fix it\r\n\r\nLine one\r\nLine two\r\n"), clean);
    }

    #[test]
    fn options_and_refspecs_are_not_branch_names() {
        for bad in ["", "--force", "+a", "a:b", "a..b", "a b", "a/", "a.lock", "HEAD", "a@{1}"] {
            assert!(!is_branch_name(bad), "{bad}");
        }
        assert!(is_branch_name("release/1.2+größe"));
    }
}
