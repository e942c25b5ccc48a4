//! Rows that one builder makes together, in one worktree.

use serde::{Deserialize, Serialize};

use super::Size;
use crate::protocol::Attachment;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Slice {
    /// Indexes of entries.
    pub rows: Vec<usize>,
    pub files: Vec<String>,
    /// Indexes of the slices that it waits for, and builds on.
    pub after: Vec<usize>,
    /// The commit that its worktree starts from.
    pub start: Option<String>,
    pub step: Step,
    /// How many agents have ended on it. It names the next, so that a restart finds the same one.
    pub agents: u32,
    /// How many in a row have broken down or stalled.
    pub restarts: u32,
    /// What the next builder must put right.
    pub note: Option<String>,
    pub questions: Vec<String>,
    /// How the last builder's program failed, if it did.
    pub mishap: Option<String>,
    pub size: Size,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "snake_case")]
pub enum Step {
    #[default]
    Waiting,
    Building,
    Proving {
        commit: String,
    },
    Reviewing {
        commit: String,
        /// The QA sessions that have ended on this commit with no verdict.
        silences: u32,
    },
    Ready(Approval),
    Merged(Approval),
    Dropped,
}

/// QA's word on one commit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub commit: String,
    pub body: String,
    pub attachments: Vec<Attachment>,
}

impl Slice {
    pub fn is_ready(&self) -> bool {
        matches!(self.step, Step::Ready(_))
    }

    /// Whether no agent will work on it again.
    pub fn is_settled(&self) -> bool {
        matches!(self.step, Step::Ready(_) | Step::Merged(_) | Step::Dropped)
    }

    /// The commit that is to be merged.
    pub fn pinned(&self) -> Option<&str> {
        let Step::Ready(approval) = &self.step else { return None };
        Some(&approval.commit)
    }

    /// The commit that it was last judged at.
    pub fn commit(&self) -> Option<&str> {
        match &self.step {
            Step::Proving { commit } | Step::Reviewing { commit, .. } => Some(commit),
            Step::Ready(approval) | Step::Merged(approval) => Some(&approval.commit),
            Step::Waiting | Step::Building | Step::Dropped => None,
        }
    }
}

impl Step {
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Building => "building",
            Self::Proving { .. } => "proving",
            Self::Reviewing { .. } => "in QA",
            Self::Ready(_) => "ready",
            Self::Merged(_) => "merged",
            Self::Dropped => "dropped",
        }
    }
}
