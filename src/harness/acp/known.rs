//! Where the well-known agents keep their login and state, so that they run confined unaided.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use crate::disk;
use crate::harness::claude::{Claude, Face};
use crate::harness::{Harness, Launch};
use crate::process::{self, Context, Env, Paths};
use crate::protocol::Failure;

pub(super) enum Known {
    OpenCode {
        state: [PathBuf; 3],
        config: PathBuf,
    },
    /// Each has its login and its settings in one folder, which a token refresh must write.
    Gemini(PathBuf),
    Codex(PathBuf),
    Claude(Claude),
    /// It gets what `[sandbox]` gives it.
    Stranger,
}

impl Known {
    /// By the first word that names one, so that `npx` and a path hide nothing.
    pub fn recognize(script: &str, env: &Env) -> Self {
        let Some(home) = env.path("HOME") else { return Self::Stranger };
        let under = |variable, default| env.path(variable).unwrap_or_else(|| home.join(default));
        let opencode = |variable, default| under(variable, default).join("opencode");
        let programs = script.split_whitespace().filter(|word| !word.contains('='));
        let mut names = programs.filter_map(|word| word.rsplit('/').next()?.split('@').next());
        let known = names.find_map(|name| match name.trim_matches(['"', '\'']) {
            "opencode" | "opencode-ai" => Some(Self::OpenCode {
                state: [
                    opencode("XDG_DATA_HOME", ".local/share"),
                    opencode("XDG_STATE_HOME", ".local/state"),
                    opencode("XDG_CACHE_HOME", ".cache"),
                ],
                config: opencode("XDG_CONFIG_HOME", ".config"),
            }),
            "gemini" | "gemini-cli" => {
                Some(Self::Gemini(under("GEMINI_CLI_HOME", "").join(".gemini")))
            }
            "codex-acp" => Some(Self::Codex(under("CODEX_HOME", ".codex"))),
            "claude-agent-acp" | "claude-code-acp" => {
                Some(Self::Claude(Claude::new(env, None, Face::Headless)))
            }
            _ => None,
        });
        known.unwrap_or(Self::Stranger)
    }

    pub fn prepare(&self, home: &Path) -> Result<Paths, Failure> {
        let writable = match self {
            Self::OpenCode { state, config } => {
                // It stays read-only, since it holds plugins that the person's sessions run.
                disk::private_dir(config)?;
                state.to_vec()
            }
            Self::Gemini(folder) | Self::Codex(folder) => vec![folder.clone()],
            Self::Claude(claude) => return claude.prepare(home),
            Self::Stranger => Vec::new(),
        };
        writable.iter().try_for_each(|folder| disk::private_dir(folder))?;
        Ok(Paths { writable, ..Paths::default() })
    }

    pub fn settings_files(&self) -> Vec<PathBuf> {
        match self {
            Self::OpenCode { .. } => {
                let files = ["opencode.json", "opencode.jsonc"];
                let inner = files.into_iter().chain(["plugin", "plugins", "tool", "tools"]);
                let inner = inner.map(|name| Path::new(".opencode").join(name));
                files.into_iter().map(PathBuf::from).chain(inner).collect()
            }
            Self::Gemini(own) => vec![own.join("settings.json"), ".gemini/settings.json".into()],
            Self::Codex(own) => vec![own.join("config.toml"), ".codex/config.toml".into()],
            Self::Claude(claude) => claude.settings_files(),
            Self::Stranger => Vec::new(),
        }
    }

    /// Where and with what the agent runs.
    pub fn context(&self, launch: &Launch) -> Result<Context, disk::Error> {
        let mut context = launch.context.clone();
        match self {
            Self::OpenCode { .. } => {
                // It listens on loopback, where a read-only session could give a builder orders.
                context.env.set("OPENCODE_SERVER_PASSWORD", process::unique());
                if !launch.role.writes() {
                    forbid_writing(&mut context);
                }
            }
            // In a folder that it doesn't trust it starts no MCP server, and no hook that could write.
            Self::Gemini(_) if launch.may_run_anything() => {
                context.env.set("GEMINI_CLI_TRUST_WORKSPACE", "true");
            }
            Self::Claude(claude) => claude.furnish(&launch.home, &mut context)?,
            _ => {}
        }
        Ok(context)
    }
}

/// OpenCode acts without asking, so a role that doesn't write is given no tool that could.
fn forbid_writing(context: &mut Context) {
    const VARIABLE: &str = "OPENCODE_PERMISSION";
    let given = context.env.get(VARIABLE).and_then(|json| serde_json::from_str(json).ok());
    let mut rules: Map<String, Value> = given.unwrap_or_default();
    let unheld = context.confinement.is_none().then_some("bash");
    for tool in ["edit"].into_iter().chain(unheld) {
        // The last rule that matches wins.
        rules.shift_remove(tool);
        rules.insert(tool.to_owned(), "deny".into());
    }
    context.env.set(VARIABLE, Value::from(rules).to_string());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_is_known_by_its_program_however_it_is_started() {
        let mut env = Env::default();
        env.set("HOME", "/home/me");
        for (script, settings) in [
            ("opencode acp", "opencode.json"),
            ("'/opt/my tools/opencode' acp", "opencode.json"),
            ("npx -y @google/gemini-cli@latest --acp", "/home/me/.gemini/settings.json"),
            ("HOME=/srv/opencode codex-acp", "/home/me/.codex/config.toml"),
            ("npx @agentclientprotocol/claude-agent-acp", ".claude/settings.json"),
            ("/srv/opencode/other --model=gemini", ""),
        ] {
            let files = Known::recognize(script, &env).settings_files();
            assert_eq!(files.first().cloned().unwrap_or_default(), Path::new(settings), "{script}");
        }
    }
}
