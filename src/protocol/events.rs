//! What a session tells the board through its outbox.

use serde::{Deserialize, Serialize};

use super::subagents::Report;
use super::{Refusal, Role, Stage, Timestamp};

/// The name of the [`Event::Activity`] that says a person has cut the turn short.
pub const INTERRUPTED: &str = "interrupted";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sequenced {
    pub seq: u64,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Event {
    Status(Status),
    /// A line from the daemon for the card's chat.
    Chat {
        text: String,
    },
    /// What the session is doing: a tool of the agent's, or a step of the daemon's.
    Activity {
        name: String,
        detail: String,
    },
    /// The agent's last words in a turn. They are shown and never taken as a result.
    Reply {
        text: String,
    },
    /// An advisor's last words in a turn, for the card's chat.
    Answer {
        text: String,
    },
    /// The session's running total, if its agent tells it.
    Usage {
        cost_usd: Option<f64>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        tokens: Option<Tokens>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        limits: Vec<UsageLimit>,
    },
    /// `setup` or `start`, whenever its state or its output has changed.
    Service(Service),
    /// All that the workspace's processes listen on, whenever that has changed.
    Ports {
        ports: Vec<Port>,
    },
    /// A message was taken back before its turn began.
    Withdrawn {
        message_id: String,
    },
    /// A planner without our tools ended its turn on an `auto` card.
    PlanningSkipped,
    /// The session completed its card, and then changed files after all.
    CompletionWithdrawn,
    Checks(CheckReport),
    /// A subagent's result.
    Reported {
        report: Box<Report>,
        had_turn: bool,
    },
    /// A terminal or a subagent could not be started or kept running.
    ChildFailed {
        session_id: String,
        error: String,
    },
    /// In a card's feed: something has changed that has no entry of its own.
    Changed,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Status {
    /// On the board only: it waits for one of the launcher's slots.
    Queued,
    Starting,
    Working {
        role: Role,
    },
    /// Waiting for its next instruction.
    Idle,
    WaitingForPerson {
        question: String,
    },
    WaitingForLimit {
        until: Timestamp,
    },
    /// The agent shows something that we will not type into.
    Stuck {
        screen: String,
    },
    /// Its work is handed over and its agent is stopped.
    Dormant,
    Failed(Failure),
    /// The process left with its work saved, and the session can go on in another.
    Interrupted,
    Ended,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{reason}")]
pub struct Failure {
    pub stage: Stage,
    pub reason: String,
    /// Whether another try, with nothing changed, could help.
    pub retryable: bool,
}

impl Failure {
    pub fn permanent(stage: Stage, reason: impl ToString) -> Self {
        Self { stage, reason: reason.to_string(), retryable: false }
    }

    /// The board has said no. Another try could help if that may pass.
    pub fn of_board(refusal: Refusal) -> Self {
        Self { stage: Stage::Board, retryable: refusal.is_transient(), reason: refusal.error }
    }

    pub fn transient(stage: Stage, reason: impl ToString) -> Self {
        Self { stage, reason: reason.to_string(), retryable: true }
    }
}

/// A pod's run of `setup` and the gates on the result of merging `head` into `base`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckReport {
    pub head: String,
    pub base: String,
    pub passed: bool,
    pub log: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
}

impl std::ops::Add for Tokens {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self {
            input: self.input.saturating_add(more.input),
            output: self.output.saturating_add(more.output),
            cache_read: self.cache_read.saturating_add(more.cache_read),
            cache_write: self.cache_write.saturating_add(more.cache_write),
        }
    }
}

/// One window of a subscription's usage limits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageLimit {
    pub window: String,
    pub used_percent: f64,
    pub resets_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Service {
    /// `setup` or `start`.
    pub name: String,
    pub state: ServiceState,
    pub restarts: u32,
    /// The end of its output.
    pub log: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ServiceState {
    Running,
    /// It has ended, and will be started again after a delay.
    Restarting,
    Done,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub port: u16,
    pub process: String,
    /// Where a person can preview it.
    pub url: String,
    pub public: bool,
}
