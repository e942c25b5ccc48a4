//! `conveyor.toml`, and the forge that a remote's URL suggests.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::protocol::ForgeKind;
use crate::rules::text;

pub const FILE: &str = "conveyor.toml";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Project {
    pub base: Option<String>,
    pub setup: Option<String>,
    pub start: Option<String>,
    pub gates: Vec<String>,
    pub review: Option<bool>,
    pub rounds: Option<u32>,
    pub forge: Forge,
    pub sandbox: ExtraPaths,
    pub ports: Ports,
    pub factory: crate::protocol::factory::Settings,
    pub worktree: Worktrees,
    pub agents: BTreeMap<String, NamedAgent>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Worktrees {
    /// Ignored files to copy into each, as git's pathspecs.
    pub include: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ports {
    pub public: Vec<u16>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NamedAgent {
    pub model: Option<String>,
    pub instructions: Option<String>,
    /// Claude Code's settings.
    pub settings: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Forge {
    pub kind: Option<ForgeKind>,
    pub url: Option<String>,
}

/// Paths are absolute, start with `~/`, or are relative to the checkout.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ExtraPaths {
    pub write: Vec<String>,
    pub read: Vec<String>,
}

impl Project {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        toml::from_slice(bytes).map_err(|error| error.to_string().trim_end().to_owned())
    }

    pub fn agent(&self, name: &str) -> Result<&NamedAgent, String> {
        self.agents.get(name).ok_or_else(|| {
            let fix = match self.agents.keys().collect::<Vec<_>>() {
                known if known.is_empty() => {
                    "it has none, so add one under [agents.NAME]".to_owned()
                }
                known => format!("use one of: {}", text::some_of(&known)),
            };
            format!("the default branch's {FILE} has no agent named {name:?}; {fix}")
        })
    }

    pub fn forge_kind(&self, remote_url: Option<&str>) -> ForgeKind {
        let told = || match remote_url.and_then(host).as_deref() {
            None => ForgeKind::Git,
            Some("github.com") => ForgeKind::Github,
            Some("codeberg.org" | "gitea.com") => ForgeKind::Gitea,
            Some(_) => ForgeKind::Other,
        };
        self.forge.kind.unwrap_or_else(told)
    }
}

/// The host of a remote, in URL or `user@host:path` form. A path has none.
fn host(remote: &str) -> Option<String> {
    if remote.contains("://") {
        let url =
            url::Url::parse(remote).ok().filter(|url| !matches!(url.scheme(), "file" | "git"));
        return url?.host_str().map(str::to_lowercase);
    }
    let (authority, _) = remote.split_once(':').filter(|(before, _)| !before.contains('/'))?;
    authority.rsplit('@').next().map(str::to_lowercase)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_saved_on_windows_reads_as_a_clean_one() {
        let saved = Project::parse("\u{feff}\r\ngates = [\"make test\"]\r\n\r\n".as_bytes());
        assert_eq!(saved.unwrap().gates, ["make test"]);
    }

    #[test]
    fn a_misspelt_key_is_an_error_and_not_a_project_without_gates() {
        let error = Project::parse(b"gate = [\"make test\"]").unwrap_err();
        assert!(error.contains("line 1") && error.contains("unknown field `gate`"), "{error}");
    }

    #[test]
    fn the_forge_is_told_from_the_remote() {
        let kind = |url| Project::default().forge_kind(url);
        for plain in [None, Some("/srv/a:b.git"), Some("../up.git"), Some("file:///srv/a.git")] {
            assert_eq!(kind(plain), ForgeKind::Git, "{plain:?}");
        }
        assert_eq!(kind(Some("git@GitHub.com:a/b.git")), ForgeKind::Github);
        assert_eq!(kind(Some("https://git.example.com/a/b")), ForgeKind::Other);
    }
}
