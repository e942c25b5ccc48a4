//! Git's settings as they stand, with includes expanded.

use super::{Error, Git};
use crate::process::Env;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config(Vec<Entry>);

#[derive(Clone, Debug, PartialEq)]
struct Entry {
    in_repository: bool,
    key: String,
    /// A key with no `=` has none, and means true.
    value: Option<String>,
}

impl Config {
    pub async fn read(git: &Git) -> Result<Self, Error> {
        Ok(Self::parse(&git.run(&["config", "--list", "--null", "--show-scope"]).await?))
    }

    fn parse(listing: &str) -> Self {
        let fields: Vec<_> = listing.split('\0').collect();
        let entry = |[scope, setting]: &[&str; 2]| {
            let (key, value) = setting.split_once('\n').unzip();
            Entry {
                in_repository: matches!(*scope, "local" | "worktree"),
                key: key.unwrap_or(setting).to_owned(),
                value: value.map(str::to_owned),
            }
        };
        Self(fields.as_chunks().0.iter().map(entry).collect())
    }

    /// `key` is in git's own spelling: lower case but for a subsection.
    pub fn get(&self, key: &str) -> Option<&str> {
        let entry = self.0.iter().rev().find(|entry| entry.key == key)?;
        Some(entry.value.as_deref().unwrap_or("true"))
    }

    pub fn is_on(&self, key: &str) -> bool {
        let on = |value: &str| matches!(&*value.to_lowercase(), "true" | "yes" | "on" | "1");
        self.get(key).is_some_and(on)
    }

    pub fn has_credential_helper(&self) -> bool {
        let is_helper = |key: &str| key.starts_with("credential.") && key.ends_with(".helper");
        self.0.iter().any(|entry| is_helper(&entry.key) && entry.value.as_deref() != Some(""))
    }

    /// `origin` if there is one, else the first.
    pub fn remote(&self) -> Option<&str> {
        let names = || {
            self.0
                .iter()
                .filter_map(|entry| entry.key.strip_prefix("remote.")?.strip_suffix(".url"))
        };
        names().find(|name| *name == "origin").or_else(|| names().next())
    }

    pub fn remote_url(&self) -> Option<&str> {
        self.get(&format!("remote.{}.url", self.remote()?))
    }

    /// The repository's settings, or all the others, as a file with nothing left to include.
    pub fn to_file(&self, in_repository: bool) -> String {
        let quote =
            |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let line = |entry: &Entry| {
            let (section, name) = entry.key.rsplit_once('.')?;
            let header = match section.split_once('.') {
                Some((section, subsection)) => format!("[{section} \"{}\"]", quote(subsection)),
                None => format!("[{section}]"),
            };
            let value = entry.value.as_deref().map(|value| format!(" = \"{}\"", quote(value)));
            Some(format!("{header}\n\t{name}{}\n", value.unwrap_or_default()))
        };
        let is_kept = |entry: &&Entry| {
            let dropped = ["include", "branch.", "core.worktree", "extensions.worktreeconfig"];
            entry.in_repository == in_repository
                && !dropped.iter().any(|prefix| entry.key.starts_with(prefix))
        };
        self.0.iter().filter(is_kept).filter_map(line).collect()
    }
}

/// Adds a setting for every git that runs in `env`, without touching a file.
pub fn set_by_env(env: &mut Env, key: &str, value: &str) {
    let count: u32 = env.get("GIT_CONFIG_COUNT").and_then(|count| count.parse().ok()).unwrap_or(0);
    env.set(format!("GIT_CONFIG_KEY_{count}"), key);
    env.set(format!("GIT_CONFIG_VALUE_{count}"), value);
    env.set("GIT_CONFIG_COUNT", count.saturating_add(1).to_string());
}

/// The daemon's own connections trust `SSL_CERT_FILE`, and git would not by itself.
pub fn share_trust(env: &mut Env) {
    if let (Some(file), None) = (env.path("SSL_CERT_FILE"), env.get("GIT_SSL_CAINFO")) {
        env.set("GIT_SSL_CAINFO", file);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..crate::rules::seeded() })]

        #[test]
        fn git_reads_back_exactly_what_was_listed(
            subsection in r#"[a-zA-Z."\\ \]]{1,8}"#, value in r#"[a-z"\\\n\t #;=é]{0,16}"#,
        ) {
            let listing = format!("local\0url.{subsection}.insteadof\n{value}\0local\0core.bare\0");
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, Config::parse(&listing).to_file(true)).unwrap();
            let mut git = std::process::Command::new("git");
            let read = git.args(["config", "--list", "--null", "--file"]).arg(file.path()).output();
            prop_assert_eq!(read.unwrap().stdout, listing.replace("local\0", "").into_bytes());
        }
    }
}
