//! How a run ended, judged from the board's records and never from the agent's words.

use serde::Serialize;

use crate::protocol::api::SessionView;
use crate::protocol::{
    Card, CardStatus, Failure, PullRequest, Skipped, Stage, Standing, Status, Until,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Planned,
    PrOpen,
    Green,
    Merged {
        commit: String,
    },
    Completed,
    AwaitingMerge {
        reason: String,
    },
    /// The branch is on a forge that we do not speak.
    Pushed,
    Blocked {
        question: String,
    },
    Failed(Failure),
    Refused {
        reason: String,
    },
    Interrupted {
        signal: i32,
    },
}

/// The JSON that `run` prints.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub outcome: &'static str,
    pub card: Option<String>,
    pub branch: Option<String>,
    pub base: Option<String>,
    pub head: Option<String>,
    pub pull_request: Option<PullRequestRef>,
    pub merge_commit: Option<String>,
    pub reason: Option<String>,
    pub stage: Option<Stage>,
    pub job_url: Option<String>,
    pub retryable: Option<bool>,
    pub cost_usd: Option<f64>,
    /// The builder's handover: its last line in chat.
    pub notes: Option<String>,
    /// The children that a pack left out.
    pub skipped: Option<Vec<Skipped>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PullRequestRef {
    pub number: u64,
    pub url: Option<String>,
}

impl Outcome {
    pub fn name_and_exit_code(&self) -> (&'static str, u8) {
        match self {
            Self::Planned => ("planned", 0),
            Self::PrOpen => ("pr_open", 0),
            Self::Green => ("green", 0),
            Self::Merged { .. } => ("merged", 0),
            Self::Completed => ("completed", 0),
            Self::AwaitingMerge { .. } => ("awaiting_merge", 3),
            Self::Failed(_) => ("failed", 1),
            Self::Refused { .. } => ("refused", 2),
            Self::Pushed => ("pushed", 3),
            Self::Blocked { .. } => ("blocked", 4),
            Self::Interrupted { signal } => ("interrupted", 128u8.saturating_add(*signal as u8)),
        }
    }

    pub fn report(&self, card: Option<&Card>) -> Report {
        let mut report = Report { outcome: self.name_and_exit_code().0, ..Report::default() };
        if let Some(card) = card {
            report.card = Some(card.id.clone());
            report.branch = card.branch.clone();
            report.notes = card.notes.clone();
            report.skipped = super::pack::is_pack(card).then(|| card.skipped.clone());
            report.base = card.base_branch.clone();
            if let Some(pull) = &card.pull_request {
                report.head = Some(pull.head.clone());
                if let Standing::Failed { failure, job_url } = &pull.standing {
                    (report.stage, report.job_url) = (Some(failure.stage), job_url.clone());
                }
                report.pull_request =
                    pull.number.map(|number| PullRequestRef { number, url: pull.url.clone() });
            }
        }
        report.reason = match self {
            Self::Planned | Self::PrOpen | Self::Green | Self::Completed => None,
            Self::Merged { commit } => {
                report.merge_commit = Some(commit.clone());
                None
            }
            Self::Pushed => Some("the branch is pushed; open its pull request on the forge".into()),
            Self::Blocked { question: reason }
            | Self::Refused { reason }
            | Self::AwaitingMerge { reason } => Some(reason.clone()),
            Self::Interrupted { signal } => Some(format!("stopped by signal {signal}")),
            Self::Failed(failure) => {
                (report.stage, report.retryable) = (Some(failure.stage), Some(failure.retryable));
                Some(failure.reason.clone())
            }
        };
        report
    }
}

/// Whether nothing more will happen in these sessions unless a person speaks.
pub fn at_rest(sessions: &[SessionView]) -> bool {
    sessions.iter().filter(|session| session.live).all(|session| match session.status {
        _ if session.role.is_subagent() => false,
        Status::Failed(_) | Status::Stuck { .. } => true,
        Status::Idle | Status::Dormant => !session.has_mail,
        _ => false,
    })
}

/// What the forge has settled, whatever the sessions are doing.
pub fn settled(card: &Card) -> Option<Outcome> {
    match &card.pull_request.as_ref()?.standing {
        Standing::Merged { commit } => Some(Outcome::Merged { commit: commit.clone() }),
        Standing::Closed => Some(Outcome::Failed(Failure::permanent(
            Stage::Merge,
            "the pull request was closed without being merged",
        ))),
        _ => None,
    }
}

/// Whether the board is still looking after a pull request that is to go further.
pub fn is_watched(card: &Card, until: Until) -> bool {
    let waits = |pull: &PullRequest| matches!(pull.standing, Standing::Waiting { .. });
    until > Until::Pr && card.pull_request.as_ref().is_some_and(waits)
}

/// The outcome of a run whose sessions are at rest. `None` if it has got nowhere yet.
pub fn judge(card: &Card, sessions: &[SessionView], until: Until) -> Option<Outcome> {
    // A reviewer that fails has given no verdict, and that is all.
    let mut workers = super::attention::workers(sessions).rev();
    let trouble = workers.find_map(|session| match &session.status {
        Status::Failed(failure) => Some(failure.clone()),
        Status::Stuck { screen } => Some(Failure::permanent(
            Stage::Agent,
            format!("the agent is stuck, and nothing was typed into it. Its screen:\n{screen}"),
        )),
        _ => None,
    });
    match (card.status?, &card.question, &card.pull_request) {
        (CardStatus::Cancelled, ..) => {
            Some(Outcome::Failed(Failure::permanent(Stage::Board, "the card was cancelled")))
        }
        _ if settled(card).is_some() => settled(card),
        (CardStatus::Complete, ..) => Some(Outcome::Completed),
        (CardStatus::Open, Some(question), _) => {
            Some(Outcome::Blocked { question: question.clone() })
        }
        _ if trouble.is_some() => trouble.map(Outcome::Failed),
        (CardStatus::ReviewPr, _, Some(pull)) => in_review(pull, until),
        (CardStatus::Open, ..) if until == Until::Plan && card.has_plan() => Some(Outcome::Planned),
        _ => None,
    }
}

pub fn in_review(pull: &PullRequest, until: Until) -> Option<Outcome> {
    match &pull.standing {
        _ if pull.number.is_none() => Some(Outcome::Pushed),
        _ if until <= Until::Pr => Some(Outcome::PrOpen),
        Standing::Green => Some(Outcome::Green),
        Standing::Held { reason } => Some(Outcome::AwaitingMerge { reason: reason.clone() }),
        Standing::Failed { failure, .. } => Some(Outcome::Failed(failure.clone())),
        _ => None,
    }
}
