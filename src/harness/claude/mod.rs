//! Claude Code, as its own TUI in a PTY or headless. The two share a login, settings, rights and
//! transcripts, so either can go on with a conversation that the other began.

mod driver;
mod headless;
mod hooks;
mod login;
mod paste;
mod questions;
mod settings;
mod transcript;

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use serde_json::Value;

use super::{Ask, Harness, Launch, Wires};
use crate::process::{Context, Env, Paths};
use crate::protocol::{AgentKind, Failure, Role};
use login::Login;

pub struct Claude {
    login: Login,
    model: Option<String>,
    face: Face,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Face {
    /// Turns come from its hooks, never from the screen.
    Tui,
    /// Turns come from its stream of JSON.
    Headless,
    /// No one has chosen.
    ByRole,
}

impl Face {
    fn is_headless(self, role: Role) -> bool {
        match self {
            Self::Tui => false,
            // A person's own terminal is there to be typed into.
            Self::Headless => role != Role::Adhoc,
            Self::ByRole => role == Role::Advisor,
        }
    }
}

impl Claude {
    pub fn new(env: &Env, model: Option<String>, face: Face) -> Self {
        Self { login: Login::find(env), model, face }
    }

    /// For a program that runs Claude Code itself.
    pub fn furnish(&self, home: &Path, context: &mut Context) -> Result<(), crate::disk::Error> {
        settings::furnish(self, home, context)
    }
}

fn find_program(context: &Context) -> Result<PathBuf, String> {
    which::which_in("claude", context.env.path("PATH"), &context.dir).map_err(|_| {
        "`claude` is not on PATH; install Claude Code (npm install -g @anthropic-ai/claude-code), \
         or name another agent with --agent-command"
            .to_owned()
    })
}

impl Harness for Claude {
    fn kind(&self) -> AgentKind {
        if self.face == Face::Headless { AgentKind::ClaudeHeadless } else { AgentKind::Claude }
    }

    fn check<'a>(&'a self, context: &'a Context) -> LocalBoxFuture<'a, Result<String, String>> {
        async move {
            let program = find_program(context)?;
            let ask = |args: &[&str]| {
                context.command(&program).args(args).output(Duration::from_secs(30))
            };
            let version = ask(&["--version"]).await.map_err(|error| format!("`claude` {error}"))?;
            if !version.status.success() {
                return Err(format!(
                    "`claude --version` failed; reinstall it: {}",
                    version.log.trim()
                ));
            }
            let version = String::from_utf8_lossy(&version.stdout).trim().to_owned();
            match &self.login {
                Login::Token(variable) => Ok(format!("{version}, with the token in {variable}")),
                _ if ask(&["auth", "status"]).await.is_ok_and(|login| login.status.success()) => {
                    Ok(format!("{version}, with your own login"))
                }
                _ => Err("Claude Code is not logged in; run `claude` once and log in, \
                          or set CLAUDE_CODE_OAUTH_TOKEN or ANTHROPIC_API_KEY"
                    .to_owned()),
            }
        }
        .boxed_local()
    }

    fn prepare(&self, home: &Path) -> Result<Paths, Failure> {
        let (mut paths, settings) = (self.login.paths(home)?, settings::folder(home));
        crate::disk::private_dir(&settings)?;
        paths.readable.push(settings);
        Ok(paths)
    }

    fn settings_files(&self) -> Vec<PathBuf> {
        let in_checkout = [".claude/settings.json", ".claude/settings.local.json", ".mcp.json"];
        in_checkout.into_iter().map(PathBuf::from).chain(self.login.settings_files()).collect()
    }

    fn transcript_path(&self, home: &Path, dir: &Path, conversation: &str) -> Option<PathBuf> {
        let id = uuid::Uuid::try_parse(conversation).ok()?;
        let dashed = |c: char| if c.is_ascii_alphanumeric() { c } else { '-' };
        let project: String = dir.to_string_lossy().chars().map(dashed).take(200).collect();
        Some(self.login.config_dir(home).join(format!("projects/{project}/{id}.jsonl")))
    }

    fn owns_transcript(&self, home: &Path, path: &Path) -> bool {
        let projects = self.login.config_dir(home).join("projects");
        // The file and its folder appear only with the first message.
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let plain = !path.components().any(|part| part == std::path::Component::ParentDir);
        plain
            && (real(path).starts_with(real(&projects))
                || (!path.exists() && path.starts_with(projects)))
    }

    fn answer_hook<'a>(
        &self,
        role: Role,
        hook: &'a Value,
        ask: Ask<'a>,
    ) -> LocalBoxFuture<'a, Result<Value, String>> {
        hooks::answer(role, hook, ask).boxed_local()
    }

    fn drive(self: Rc<Self>, launch: Launch, wires: Wires) -> LocalBoxFuture<'static, ()> {
        async move {
            let command = find_program(&launch.context).and_then(|program| {
                settings::command(&self, &program, &launch).map_err(|error| error.to_string())
            });
            match command {
                Err(reason) => wires.give_up(reason),
                Ok(command) if self.face.is_headless(launch.role) => {
                    headless::drive(command, &launch, wires).await
                }
                Ok(command) => driver::drive(&self, command, &launch, wires).await,
            }
        }
        .boxed_local()
    }
}
