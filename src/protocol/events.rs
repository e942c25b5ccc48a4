//! What a session tells the board through its outbox.

use serde::{Deserialize, Serialize};

use super::{Role, Stage, Timestamp};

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
    /// The session's running total, if its agent tells it.
    Usage {
        cost_usd: Option<f64>,
    },
    /// A planner without our tools ended its turn on an `auto` card.
    PlanningSkipped,
    Checks(CheckReport),
    /// A terminal child could not be started or kept running.
    ChildFailed {
        session_id: String,
        error: String,
    },
    /// In a card's feed: a session has taken a push.
    MailTaken,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Status {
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
