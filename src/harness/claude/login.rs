//! Whose account Claude Code runs on, and the least that must be on disk for it to show no dialog.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use crate::disk;
use crate::process::{Env, Paths};
use crate::protocol::vars;

pub(super) enum Login {
    /// A token is in this variable, so the agent gets a config folder of its own.
    Token(&'static str),
    /// The person's own. `state` is their `.claude.json`.
    Own { config_dir: PathBuf, state: PathBuf, cloud: Vec<PathBuf> },
}

impl Login {
    pub fn find(env: &Env) -> Self {
        if let Some(variable) = vars::MODEL_TOKENS.iter().find(|name| env.get(name).is_some()) {
            return Self::Token(variable);
        }
        let (home, moved) = (env.path("HOME").unwrap_or_default(), env.path("CLAUDE_CONFIG_DIR"));
        let clouds =
            [("CLAUDE_CODE_USE_BEDROCK", ".aws"), ("CLAUDE_CODE_USE_VERTEX", ".config/gcloud")];
        let in_use = clouds.into_iter().filter(|(switch, _)| env.get(switch).is_some());
        Self::Own {
            state: moved.as_ref().unwrap_or(&home).join(".claude.json"),
            config_dir: moved.unwrap_or_else(|| home.join(".claude")),
            cloud: in_use.map(|(_, store)| home.join(store)).collect(),
        }
    }

    pub fn config_dir(&self, home: &Path) -> PathBuf {
        match self {
            Self::Token(_) => home.join("claude"),
            Self::Own { config_dir, .. } => config_dir.clone(),
        }
    }

    /// A person's config folder stays writable, or a token refresh would log them out.
    pub fn paths(&self, home: &Path) -> Result<Paths, disk::Error> {
        let config_dir = self.config_dir(home);
        disk::private_dir(&config_dir)?;
        let readable = match self {
            Self::Token(_) => Vec::new(),
            Self::Own { cloud, .. } => cloud.clone(),
        };
        Ok(Paths { writable: vec![config_dir], readable, hidden: Vec::new() })
    }

    pub fn settings_files(&self) -> Vec<PathBuf> {
        let Self::Own { config_dir, .. } = self else { return Vec::new() };
        let plugins = "plugins/installed_plugins.json";
        let names =
            ["settings.json", "CLAUDE.md", "agents", "commands", "hooks", "skills", plugins];
        names.map(|name| config_dir.join(name)).into()
    }

    /// The `env` of the person's own settings.
    pub fn own_variables(&self) -> Value {
        let Self::Own { config_dir, .. } = self else { return Value::Null };
        let settings: Option<Value> =
            disk::load_json(&config_dir.join("settings.json")).ok().flatten();
        settings.map(|mut settings| settings["env"].take()).unwrap_or_default()
    }

    pub fn seed(&self, home: &Path, dir: &Path, env: &mut Env) -> Result<(), disk::Error> {
        if let Self::Own { state, .. } = self {
            return trust(state, &dir.to_string_lossy());
        }
        let config_dir = self.config_dir(home);
        let key = env.get("ANTHROPIC_API_KEY").unwrap_or_default().trim();
        let approved = &key[key.ceil_char_boundary(key.len().saturating_sub(20))..];
        let project = json!({
            "hasTrustDialogAccepted": true,
            // With no approval beside it, `CLAUDE.md` imports nothing from outside the checkout.
            "hasClaudeMdExternalIncludesWarningShown": true,
        });
        let main = main_checkout(dir).unwrap_or_else(|| dir.to_owned());
        let seeded = json!({
            "hasCompletedOnboarding": true,
            "customApiKeyResponses": { "approved": [approved], "rejected": [] },
            "projects": { dir.to_string_lossy(): project, main.to_string_lossy(): project },
        });
        // An earlier role could have left hooks here for a later one with more rights.
        let _ = fs::remove_file(config_dir.join("settings.json"));
        disk::save_json(&config_dir.join(".claude.json"), &seeded)?;
        env.set("CLAUDE_CONFIG_DIR", config_dir);
        Ok(())
    }
}

/// Claude Code files the answers for a linked worktree under the checkout that it belongs to.
fn main_checkout(dir: &Path) -> Option<PathBuf> {
    let pointer = std::io::read_to_string(disk::open_plain(&dir.join(".git")).ok()?).ok()?;
    let own = dir.join(pointer.strip_prefix("gitdir: ")?.trim_end()).canonicalize().ok()?;
    let common = own.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?;
    Some(if common.ends_with(".git") { common.parent()? } else { common }.to_owned())
}

/// Records that `dir` is trusted and changes nothing else, under the lock that Claude Code takes.
fn trust(state: &Path, dir: &str) -> Result<(), disk::Error> {
    let read = || disk::load_json::<Value>(state).map(|known| known.unwrap_or_else(|| json!({})));
    if read()?["projects"][dir]["hasTrustDialogAccepted"] == true {
        return Ok(());
    }
    let lock = state.with_added_extension("lock");
    let locked = (0..40).any(|_| {
        fs::create_dir(&lock).inspect_err(|_| std::thread::sleep(Duration::from_millis(25))).is_ok()
    });
    let written = read().and_then(|mut known| {
        let project = ["projects", dir].into_iter().try_fold(&mut known, |value, key| {
            Some(value.as_object_mut()?.entry(key).or_insert_with(|| json!({})))
        });
        let unknown = || disk::at(state)(std::io::Error::other("its layout is not Claude Code's"));
        let project = project.and_then(Value::as_object_mut).ok_or_else(unknown)?;
        project.insert("hasTrustDialogAccepted".to_owned(), true.into());
        // People keep this file behind a link into their dotfiles.
        disk::replace(
            &fs::canonicalize(state).unwrap_or_else(|_| state.into()),
            format!("{known:#}"),
        )
    });
    if locked {
        let _ = fs::remove_dir(lock);
    }
    written
}
