//! What a subagent is given, and what it hands back.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{AgentKind, Attachment, Failure, Role, Verdict};

/// The `source` of a subagent's result on its way to its parent.
pub const FROM_SUBAGENT: &str = "subagent";
/// The `source` of a further message to a subagent.
pub const FROM_PARENT: &str = "parent";

/// Fixed when a subagent is started, for all of its sessions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// `Subagent`, `Reader` or `Qa`.
    pub role: Role,
    /// What its agent sees as `CONVEYOR_ROLE`, where that is not the usual word. It grants nothing.
    pub known_as: Option<Role>,
    pub task: String,
    /// Without one it works in the card's checkout.
    pub worktree: Option<Tree>,
    #[serde(default)]
    pub profile: Profile,
}

impl Default for Assignment {
    fn default() -> Self {
        let (task, profile) = Default::default();
        Self { role: Role::Reader, known_as: None, task, worktree: None, profile }
    }
}

/// What a role file sets. What it leaves out is as the pod has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    pub model: Option<String>,
    pub agent: Option<AgentKind>,
    pub command: Option<String>,
    /// The only tools that it has, ours and its agent's own.
    pub tools: Option<Vec<String>>,
    pub instructions: Option<String>,
}

/// What one session of a subagent is to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Brief {
    pub id: String,
    pub assignment: Assignment,
    /// An earlier session has had a turn on the task.
    pub knows_task: bool,
    /// What it was resumed with.
    pub message: Option<String>,
    /// The session before it ended in mid-work.
    pub interrupted: bool,
    /// This session has given its result.
    pub reported: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tree {
    pub branch: String,
    /// The commit that it starts from.
    pub base: String,
    pub path: PathBuf,
}

/// A session's one result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub ending: Ending,
    /// Its summary, last words, failure, question or review.
    pub text: String,
    /// Whether another try could help one that failed.
    pub retryable: bool,
    pub verdict: Option<Verdict>,
    #[serde(default)]
    pub attachments: Vec<Attachment>,
    pub worktree: Option<TreeReport>,
}

impl Report {
    pub fn new(ending: Ending, text: impl ToString) -> Self {
        let text = text.to_string();
        Self {
            ending,
            text,
            retryable: false,
            verdict: None,
            attachments: Vec::new(),
            worktree: None,
        }
    }
}

impl From<&Failure> for Report {
    fn from(failure: &Failure) -> Self {
        Self { retryable: failure.retryable, ..Self::new(Ending::Failed, failure) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Done,
    Failed,
    NeedsHelp,
    Stopped,
}

/// What git shows of a worktree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TreeReport {
    #[serde(flatten)]
    pub tree: Tree,
    pub head: Known<String>,
    /// Where HEAD is, if that is not on the tree's branch: another's name, or "no branch".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub strayed_to: Option<String>,
    /// Since the base, oldest first: a short id and a subject each.
    pub commits: Known<Vec<String>>,
    /// The files that those commits change.
    pub changed: Known<Vec<String>>,
    pub uncommitted: Known<Vec<String>>,
    /// The files that would conflict if all its work, loose edits included, were merged.
    pub conflicts: Known<Vec<String>>,
}

impl TreeReport {
    pub fn unknown(tree: Tree) -> Self {
        use Known::Unknown;
        let (head, commits, changed) = (Unknown, Unknown, Unknown);
        Self {
            tree,
            head,
            strayed_to: None,
            commits,
            changed,
            uncommitted: Unknown,
            conflicts: Unknown,
        }
    }
}

/// In JSON, the value itself or `"unknown"`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Known<T> {
    #[serde(rename = "unknown")]
    Unknown,
    #[serde(untagged)]
    Is(T),
}

impl<T> From<Option<T>> for Known<T> {
    fn from(seen: Option<T>) -> Self {
        seen.map_or(Self::Unknown, Self::Is)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubagentView {
    pub id: String,
    pub report: Option<Report>,
}

/// A result that a parent has yet to take.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Expected {
    /// From the subagent with this id, which is still at work.
    From(String),
    /// In the push with this id.
    Sent(String),
}
