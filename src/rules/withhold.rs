//! Which new files the daemon keeps out of its commits and snapshots.

use crate::protocol::limits;

/// How much of a file's start [`reason`] needs.
pub const HEAD_BYTES: usize = 4096;

pub fn reason(name: &str, size: u64, head: &[u8]) -> Option<&'static str> {
    if size > limits::UNTRACKED_FILE {
        Some("over 50 MB")
    } else if is_secret_name(&name.to_ascii_lowercase()) || holds_private_key(head) {
        Some("looks like a secret")
    } else {
        None
    }
}

fn is_secret_name(name: &str) -> bool {
    const NAMES: &[&str] =
        &["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", ".netrc", ".git-credentials", ".pypirc"];
    const ENDINGS: &[&str] = &[".env", ".p12", ".pfx", ".jks", ".credentials.json"];
    const SAMPLES: &[&str] = &["example", "sample", "template", "dist", "defaults"];
    let is_env = name.starts_with(".env.");
    (is_env || NAMES.contains(&name) || ENDINGS.iter().any(|ending| name.ends_with(ending)))
        && !name.split('.').any(|part| SAMPLES.contains(&part))
}

/// A PEM header followed by key material. Code that only mentions the header is not a key.
fn holds_private_key(head: &[u8]) -> bool {
    const HEADER: &[u8] = b"PRIVATE KEY-----";
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    memchr::memmem::find(head, HEADER).is_some_and(|at| {
        let starts_file = head.trim_ascii_start().starts_with(b"-----BEGIN");
        starts_file || head[at..].split(|byte| !is_base64(byte)).take(24).any(|run| run.len() >= 60)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_and_huge_files_are_withheld_and_their_lookalikes_are_not() {
        for name in [".env", ".ENV.local", "prod.env", "id_ed25519", "store.p12"] {
            assert!(reason(name, 1, b"").is_some(), "{name}");
        }
        for name in [".env.example", "example.env", "env.rs", "id_ed25519.pub", ".envrc"] {
            assert_eq!(reason(name, 1, b""), None, "{name}");
        }
        let header = ["-----BEGIN", "PRIVATE KEY-----"].join(" ");
        let in_json = format!("{{\"key\": \"{header}\\n{}\\n\"}}", "Ab3+".repeat(16));
        assert!(reason("deploy", 1, header.as_bytes()).is_some());
        assert!(reason("account.json", 1, in_json.as_bytes()).is_some());
        assert_eq!(reason("pem.rs", 1, format!("const H: &str = \"{header}\";").as_bytes()), None);
        assert!(reason("dump.sql", limits::UNTRACKED_FILE + 1, b"").is_some());
    }
}
