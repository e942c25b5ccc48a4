//! Masks what looks like a secret in a person's words. `rules::mask` hides the tokens that we know.

use std::ops::Range;

const MASK: &str = "[masked]";
const TOKEN_PREFIXES: &[&str] = &[
    "sk-",
    "sk_",
    "rk_",
    "whsec_",
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "xox",
    "xapp-",
    "AKIA",
    "ASIA",
    "AIza",
    "ya29.",
    "npm_",
    "pypi-",
    "hf_",
    "SG.",
    "eyJ",
];
const SHORTEST_TOKEN: usize = 16;
/// How the name of a secret ends, in lower case and without separators.
const NAMES: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "pwd",
    "secret",
    "token",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "credentials",
];

pub fn secrets(text: &str) -> String {
    let mut spans = private_keys(text);
    for (word, at) in words(text) {
        let after = at + word.len();
        spans.extend(is_token(word).then_some(at..after));
        let value = value_after(word, &text[after..]);
        spans.extend(value.map(|value| after + value.start..after + value.end));
    }
    spans.extend(text.match_indices("://").filter_map(|(at, _)| url_password(text, at + 3)));
    spans.sort_by_key(|span| span.start);
    let (mut masked, mut done) = (String::new(), 0);
    for span in spans {
        if span.start >= done {
            masked.extend([&text[done..span.start], MASK]);
        }
        done = done.max(span.end);
    }
    masked + &text[done..]
}

/// Each run of a token's characters, with where it starts.
fn words(text: &str) -> impl Iterator<Item = (&str, usize)> {
    let runs = text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c));
    let words = runs.map(|run| run.trim_matches('.')).filter(|word| !word.is_empty());
    words.map(|word| (word, word.as_ptr().addr() - text.as_ptr().addr()))
}

fn is_token(word: &str) -> bool {
    let rest = TOKEN_PREFIXES.iter().find_map(|prefix| word.strip_prefix(prefix));
    // A name such as `npm_config_cache` is made of short words.
    let is_random = |part: &str| part.len() >= 12 || (part.len() >= 8 && !is_prose(part));
    word.len() >= SHORTEST_TOKEN && rest.is_some_and(|rest| rest.split(['-', '_']).any(is_random))
}

fn is_prose(word: &str) -> bool {
    word.chars().skip(1).all(|c| c.is_lowercase() || c == '\'')
}

/// Where in `rest` the secret is that `name` introduces, as in `API_KEY=x` or `my password is x1`.
fn value_after(name: &str, rest: &str) -> Option<Range<usize>> {
    // Not among `NAMES`, where it would also be the end of `bypass`.
    let is_pass = name.ends_with("_PASS");
    let name = name.to_ascii_lowercase().replace(['_', '-', '.'], "");
    let is_scheme = matches!(&*name, "bearer" | "basic");
    let is_named = is_pass || NAMES.iter().any(|ending| name.ends_with(ending));
    if !(is_scheme || is_named || name.ends_with("key")) {
        return None;
    }
    let gap = rest.trim_start_matches(['"', '\'', '`']).trim_start_matches(' ');
    let value = [":", "=", "is "].iter().find_map(|sign| gap.strip_prefix(sign)).unwrap_or(gap);
    let value = value.trim_start_matches([' ', ':', '=']);
    let quote = value.chars().next().filter(|c| "\"'`".contains(*c));
    let value = &value[quote.map_or(0, char::len_utf8)..];
    let ends = |c: char| quote.map_or(c.is_whitespace() || c == '&', |q| c == q || c == '\n');
    let secret = value[..value.floor_char_boundary(4096)].split(ends).next()?;
    let secret = secret.trim_end_matches([',', '.', ';', ')', '"', '\'', '`']);
    let has_digit = secret.contains(|c: char| c.is_ascii_digit());
    let is_secret = match gap.chars().next()? {
        _ if secret.starts_with(['$', '<']) || !rest.starts_with([' ', ':', '=', '"', '\'']) => {
            false
        }
        _ if !is_named => secret.len() >= SHORTEST_TOKEN && (has_digit || !is_prose(secret)),
        '=' => secret.len() >= 4,
        ':' => secret.len() >= 6 && (quote.is_some() || !is_prose(secret) || secret.len() >= 14),
        _ => secret.len() >= 6 && has_digit,
    };
    let start = rest.len() - value.len();
    is_secret.then_some(start..start + secret.len())
}

/// `start` is just after a URL's `://`.
fn url_password(text: &str, start: usize) -> Option<Range<usize>> {
    let authority = text[start..].split(|c: char| c.is_whitespace() || c == '/').next()?;
    let (user, password) = authority.rsplit_once('@')?.0.split_once(':')?;
    let at = start + user.len() + 1;
    Some(at..at + password.len())
}

/// A key whose end was cut off is masked as far as it looks like one.
fn private_keys(text: &str) -> Vec<Range<usize>> {
    const HEADER_END: &str = "PRIVATE KEY-----";
    let is_header = |at: &usize| {
        text[..*at].rsplit("-----").next().is_some_and(|label| label.starts_with("BEGIN"))
    };
    let body = |at: usize| {
        let (start, rest) = (at + HEADER_END.len(), &text[at + HEADER_END.len()..]);
        let lines = rest.split_inclusive('\n').take_while(|line| !line.trim().contains(' '));
        start..start + rest.find("-----END").unwrap_or_else(|| lines.map(str::len).sum())
    };
    text.match_indices(HEADER_END).map(|(at, _)| at).filter(is_header).map(body).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_secret_is_masked_and_the_words_around_it_stay() {
        let random = "a1B2c3D4".repeat(4);
        let pem = |edge: &str| format!("-----{edge} RSA PRIVATE KEY-----");
        for (around, secret) in [
            ("my key is {}.", format!("sk-ant-api03-{random}")),
            ("({}) fails", format!("ghp_{}", "x".repeat(36))),
            ("id={}&x=1", format!("AKIA{}", "Q7".repeat(8))),
            ("-H 'Authorization: Bearer {}'", random.clone()),
            ("STRIPE_KEY={} npm start", random.clone()),
            ("DB_PASSWORD={} npm start", "swordfish".to_owned()),
            ("BYPASS=true SMTP_PASS={}", "swordfish".to_owned()),
            ("{\"apiKey\": \"{}\"}", "open sesame".to_owned()),
            ("the password is {}, I think", "hunter2".to_owned()),
            ("postgres://app:{}@db/shop", "p@ss".to_owned()),
            (&format!("{}{{}}{}", pem("BEGIN"), pem("END")), format!("\n{random}\n")),
            (&format!("{}{{}}and so on", pem("BEGIN")), format!("\n{random}\n")),
        ] {
            assert_eq!(secrets(&around.replace("{}", &secret)), around.replace("{}", MASK));
        }
    }

    #[test]
    fn talk_about_secrets_is_left_alone() {
        for plain in [
            "The password is wrong, and the token: expired. Password reset fails.",
            "Set npm_config_cache and TOKEN=$TOKEN, press the key Enter, see src/token.rs:120",
            "http://localhost:3000/@me at commit 1b804ef1b804ef1b804ef1b804ef1b804ef1b804",
        ] {
            assert_eq!(secrets(plain), plain);
        }
    }

    proptest! {
        #![proptest_config(crate::rules::seeded())]

        #[test]
        fn masking_only_takes_text_away(text in "(token|key|://|[=:@'\" é1.\n]|sk-|abcd){0,40}") {
            let masked = secrets(&text).replace(MASK, "");
            let mut original = text.chars();
            prop_assert!(masked.chars().all(|c| original.any(|own| own == c)));
        }
    }
}
