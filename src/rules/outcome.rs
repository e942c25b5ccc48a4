//! How a run ended, judged from the board's records and never from the agent's words.

use serde::Serialize;

use crate::protocol::api::SessionView;
use crate::protocol::{Card, CardStatus, Failure, Stage, Status, Until};

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Planned,
    PrOpen,
    Completed,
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
#[derive(Debug, Default, Serialize)]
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
}

#[derive(Debug, Serialize)]
pub struct PullRequestRef {
    pub number: u64,
    pub url: Option<String>,
}

impl Outcome {
    pub fn name_and_exit_code(&self) -> (&'static str, u8) {
        match self {
            Self::Planned => ("planned", 0),
            Self::PrOpen => ("pr_open", 0),
            Self::Completed => ("completed", 0),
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
            report.base = card.base_branch.clone();
            if let Some(pull) = &card.pull_request {
                report.head = Some(pull.head.clone());
                report.pull_request =
                    pull.number.map(|number| PullRequestRef { number, url: pull.url.clone() });
            }
        }
        report.reason = match self {
            Self::Planned | Self::PrOpen | Self::Completed => None,
            Self::Pushed => Some("the branch is pushed; open its pull request on the forge".into()),
            Self::Blocked { question: reason } | Self::Refused { reason } => Some(reason.clone()),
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
        Status::Failed(_) | Status::Stuck { .. } => true,
        Status::Idle | Status::Dormant => !session.has_mail,
        _ => false,
    })
}

/// The outcome of a run whose sessions are at rest. `None` if it got nowhere and nothing failed.
pub fn judge(card: &Card, sessions: &[SessionView], until: Until) -> Option<Outcome> {
    let trouble = sessions.iter().rev().find_map(|session| match &session.status {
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
        (CardStatus::Complete, ..) => Some(Outcome::Completed),
        (CardStatus::Open, Some(question), _) => {
            Some(Outcome::Blocked { question: question.clone() })
        }
        _ if trouble.is_some() => trouble.map(Outcome::Failed),
        (CardStatus::ReviewPr, _, Some(pull)) if pull.number.is_some() => Some(Outcome::PrOpen),
        (CardStatus::ReviewPr, _, Some(_)) => Some(Outcome::Pushed),
        (CardStatus::Open, ..) if until == Until::Plan && card.has_plan() => Some(Outcome::Planned),
        _ => None,
    }
}
