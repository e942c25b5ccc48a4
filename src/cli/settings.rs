//! The environment, read once into typed values. Every bad one is named before giving up.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::str::FromStr;
use std::time::Duration;

use super::{Error, args};
use crate::connection::Endpoint;
use crate::harness::{self, Harness};
use crate::process::Env;
use crate::protocol::{AgentKind, AgentMode, PackExecution, Place, RunnerMode, Secret, vars};
use crate::rules::lifecycle::Timeouts;
use crate::rules::mask::Secrets;
use crate::workspace::{Sandbox, Site};

const LONGEST: Duration = Duration::from_secs(366 * 24 * 60 * 60);
/// Set while a git hook runs. They would point our git at the caller's repository.
const GIT_CONTEXT: &[&str] =
    &["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"];

#[derive(Clone)]
pub struct Settings {
    /// As given, for the processes of our own that this one starts.
    pub env: Env,
    pub board: Option<Rc<Endpoint>>,
    pub project_token: Option<Secret>,
    pub runner: Option<RunnerMode>,
    pub agent_mode: Option<AgentMode>,
    pub pack_execution: Option<PackExecution>,
    pub agent: Option<AgentKind>,
    pub workspace: PathBuf,
    pub state_dir: PathBuf,
    pub sandbox: Sandbox,
    pub timeouts: Timeouts,
    pub start_timeout: Duration,
    pub stall_timeout: Duration,
    pub call_timeout: Duration,
    pub git_timeout: Duration,
    pub janitor_timeout: Duration,
    pub poll_interval: Duration,
    pub ci_timeout: Duration,
    pub log: tracing::Level,
    pub json_log: bool,
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = humantime::parse_duration(text.trim()).ok();
    let sane = parsed.filter(|duration| !duration.is_zero() && *duration <= LONGEST);
    sane.ok_or_else(|| {
        "give a duration with a unit, such as 500ms, 90s or 30m, up to a year".to_owned()
    })
}

fn sandbox(text: &str) -> Result<Sandbox, &'static str> {
    match &*text.to_lowercase() {
        "container" => Ok(Sandbox::Container),
        "off" => Ok(Sandbox::Off),
        _ => Err("use container or off, or leave it unset"),
    }
}

fn is_json(format: &str) -> Result<bool, &'static str> {
    match &*format.to_lowercase() {
        "json" => Ok(true),
        "text" => Ok(false),
        _ => Err("use text or json"),
    }
}

struct Reader<'a> {
    env: &'a Env,
    problems: Vec<String>,
}

impl Reader<'_> {
    fn parse<T, E: Display>(
        &mut self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Option<T> {
        let text = self.env.get(name)?;
        parse(text.trim())
            .map_err(|fix| self.problems.push(format!("{name} is {text:?}: {fix}")))
            .ok()
    }

    fn word<T: FromStr<Err: Display>>(&mut self, name: &str) -> Option<T> {
        self.parse(name, T::from_str)
    }

    fn seconds(&mut self, name: &str, default: u64) -> Duration {
        self.parse(name, duration).unwrap_or(Duration::from_secs(default))
    }
}

impl Settings {
    pub fn read(env: &Env) -> Result<Self, Error> {
        let mut reader = Reader { env, problems: Vec::new() };
        let xdg =
            env.path("XDG_STATE_HOME").or_else(|| Some(env.path("HOME")?.join(".local/state")));
        let state_dir =
            env.path(vars::STATE_DIR).or(xdg.map(|dir| dir.join(env!("CARGO_PKG_NAME"))));
        if state_dir.is_none() {
            reader.problems.push(format!("there is no HOME; set {}", vars::STATE_DIR));
        }
        let absolute = |path: Option<PathBuf>| {
            let found = std::path::absolute(path.unwrap_or_else(|| ".".into()));
            found.map_err(|error| format!("the current folder is unusable: {error}"))
        };
        let settings = Self {
            env: env.clone(),
            board: reader.parse(vars::API_URL, |url| Endpoint::new(url, env).map(Rc::new)),
            project_token: env
                .get(vars::PROJECT_TOKEN)
                .map(str::trim)
                .filter(|token| !token.is_empty())
                .map(Secret::new),
            runner: reader.word(vars::MODE),
            agent_mode: reader.word(vars::AGENT_MODE),
            pack_execution: reader.word(vars::PACK_EXECUTION),
            agent: reader.word(vars::AGENT),
            workspace: absolute(env.path(vars::WORKSPACE))?,
            state_dir: absolute(state_dir)?,
            sandbox: reader.parse(vars::SANDBOX, sandbox).unwrap_or(Sandbox::Kernel),
            timeouts: Timeouts {
                idle: reader.seconds(vars::IDLE_TIMEOUT, 30 * 60),
                dormant: reader.seconds(vars::DORMANT_TIMEOUT, 60 * 60),
                git_flush: reader.seconds(vars::SNAPSHOT_INTERVAL, 30),
            },
            start_timeout: reader.seconds(vars::START_TIMEOUT, 30),
            stall_timeout: reader.seconds(vars::STALL_TIMEOUT, 60 * 60),
            call_timeout: reader.seconds(vars::CALL_TIMEOUT, 15),
            git_timeout: reader.seconds(vars::GIT_TIMEOUT, 30),
            janitor_timeout: reader.seconds(vars::JANITOR_TIMEOUT, 15 * 60),
            poll_interval: reader.seconds(vars::POLL_INTERVAL, 3),
            ci_timeout: reader.seconds(vars::CI_TIMEOUT, 60),
            json_log: reader.parse(vars::LOG_FORMAT, is_json).unwrap_or(false),
            log: reader.word(vars::LOG).unwrap_or(tracing::Level::INFO),
        };
        if reader.problems.is_empty() {
            Ok(settings)
        } else {
            Err(reader.problems.join("\n").into())
        }
    }

    /// Flags outrank the environment, here and in the pod that this process starts.
    pub fn with_flags(mut self, flags: &args::Agent) -> Self {
        let runs_a_command = self.agent.filter(|kind| *kind == AgentKind::Acp);
        let implied = flags.command.as_ref().map(|_| runs_a_command.unwrap_or(AgentKind::Command));
        self.agent = flags.kind.or(implied).or(self.agent);
        if flags.no_sandbox {
            self.turn_sandbox_off();
        }
        let kind = self.agent.map(|kind| kind.to_string());
        for (name, value) in [
            (vars::AGENT, &kind),
            (vars::AGENT_COMMAND, &flags.command),
            (vars::AGENT_NAME, &flags.name),
            (vars::MODEL, &flags.model),
        ] {
            if let Some(value) = value {
                self.env.set(name, value);
            }
        }
        self
    }

    pub fn turn_sandbox_off(&mut self) {
        self.sandbox = Sandbox::Off;
        self.env.set(vars::SANDBOX, "off");
    }

    /// The tokens in the environment.
    pub fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        let names =
            [&[vars::TASK_TOKEN, vars::PROJECT_TOKEN][..], vars::FORGE_TOKENS, vars::MODEL_TOKENS]
                .concat();
        // Each agent has its own providers, and nearly all name their keys this way.
        let is_token = |name: &str| names.contains(&name) || name.ends_with("_API_KEY");
        let tokens = self.env.texts().filter(|(name, _)| is_token(name));
        tokens.for_each(|(_, token)| secrets.add(token.trim()));
        secrets
    }

    pub fn harness(&self) -> Result<Rc<dyn Harness>, Error> {
        Ok(harness::choose(self.agent, &self.env)?)
    }

    /// A private temporary folder for this process.
    pub fn scratch(&self) -> Result<tempfile::TempDir, Error> {
        let system = self.env.path("TMPDIR").unwrap_or_else(|| "/tmp".into());
        Ok(crate::disk::scratch_dir(&std::path::absolute(system)?)?)
    }

    pub fn site(&self, place: Place, scratch: &Path) -> Site {
        let mut env = self.env.clone();
        [vars::SETTINGS, vars::FOR_AGENTS, vars::INTERNAL, GIT_CONTEXT]
            .iter()
            .for_each(|names| env.remove(names));
        Site {
            dir: self.workspace.clone(),
            state_dir: self.state_dir.clone(),
            scratch: scratch.to_owned(),
            place,
            sandbox: self.sandbox,
            env,
            git_timeout: self.git_timeout,
            credentials: None,
        }
    }
}
