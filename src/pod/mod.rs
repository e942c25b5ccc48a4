//! The daemon of one session: a pod's main process, or one of its children.

mod children;
mod conversation;
mod credentials;
mod custodian;
mod door;
mod keeper;
mod lifeline;
mod merge_check;
mod outbox;
mod pack;
mod ports;
mod progress;
mod prompts;
mod recording;
mod runner;
mod services;
mod session;
mod shell;
mod shutdown;
mod subagents;
mod token;
mod tools;
mod transcript;

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use crate::connection::Endpoint;
use crate::harness::Harness;
use crate::process::Env;
use crate::protocol::{AgentMode, RunnerMode, Secret};
use crate::rules::lifecycle::Timeouts;
use crate::workspace::Site;
pub use children::{ChildSessionSource, Supervisor};
pub use runner::run;

pub struct Config {
    pub endpoint: Rc<Endpoint>,
    pub task_id: String,
    pub session_id: String,
    pub token: Secret,
    pub runner: RunnerMode,
    pub agent_mode: Option<AgentMode>,
    /// Whether a pack is to be fanned out.
    pub fan_out: bool,
    /// One of the project's named agents, in place of the card's.
    pub agent_name: Option<String>,
    pub harness: Rc<dyn Harness>,
    pub site: Site,
    pub parent: Option<Parent>,
    /// What a reviewer checks out.
    pub checkout_ref: Option<String>,
    /// This binary, and the environment that it was given.
    pub program: PathBuf,
    pub own_env: Env,
    pub timeouts: Timeouts,
    /// For the agent to come up, and to take a message.
    pub start_timeout: Duration,
    /// For a turn that shows no progress, and for what a turn leaves running.
    pub stall_timeout: Duration,
    pub call_timeout: Duration,
}

/// Who holds the other end of standard input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Parent {
    Run,
    Session,
}

/// What the daemon's exit code tells its supervisor.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub enum Exit {
    Done = 0,
    Restart = 1,
    Hopeless = 2,
}

impl Config {
    fn is_child(&self) -> bool {
        self.parent == Some(Parent::Session)
    }

    fn agent_is_program(&self) -> bool {
        self.harness.kind().is_program()
    }

    fn agent_home(&self) -> PathBuf {
        self.session_dir().join("agent")
    }

    fn session_dir(&self) -> PathBuf {
        crate::disk::session_dir(&self.site.state_dir, &self.session_id)
    }
}
