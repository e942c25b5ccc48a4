//! What the board keeps of a pull request, since plain git keeps nothing.

use serde::{Deserialize, Serialize};

use crate::forge::Result;
use crate::protocol::forge::{Pull, PullState};

/// Where records are kept.
pub trait Ledger {
    /// The open pull request from `branch` to `base`.
    fn find(&self, branch: &str, base: &str) -> Result<Option<Record>>;

    fn load(&self, number: u64) -> Result<Option<Record>>;

    /// Keeps the record with the next number in place of its own, and returns that number.
    fn insert(&self, record: Record) -> Result<u64>;

    fn save(&self, record: &Record) -> Result<()>;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub number: u64,
    pub branch: String,
    pub base: String,
    pub state: PullState,
    pub title: String,
    pub body: String,
    #[serde(default)]
    pub(super) draft: bool,
    #[serde(default)]
    pub(super) labels: Vec<String>,
    #[serde(default)]
    pub(super) comments: Vec<String>,
    /// Where the branch was last known to be. Empty until then.
    #[serde(default)]
    pub(super) head: String,
    pub(super) trial: Option<Trial>,
    pub(super) check: Option<CheckRun>,
}

/// The commits that a branch and its base were at.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Tips {
    pub head: String,
    pub base: String,
}

/// The last trial merge.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Trial {
    pub tips: Tips,
    pub conflicts: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct CheckRun {
    pub serial: u64,
    pub tips: Tips,
    pub passed: bool,
    pub log: String,
}

impl Record {
    /// An open pull request that has no number yet.
    pub fn new(branch: &str, base: &str, title: &str, body: &str) -> Self {
        Self {
            number: 0,
            branch: branch.to_owned(),
            base: base.to_owned(),
            state: PullState::Open,
            title: title.to_owned(),
            body: body.to_owned(),
            draft: false,
            labels: Vec::new(),
            comments: Vec::new(),
            head: String::new(),
            trial: None,
            check: None,
        }
    }

    /// The trial merge of the head, while the pull request is open.
    pub(super) fn current_trial(&self) -> Option<&Trial> {
        let is_open = self.state == PullState::Open;
        self.trial.as_ref().filter(|trial| is_open && trial.tips.head == self.head)
    }

    pub(super) fn to_pull(&self) -> Pull {
        Pull {
            number: self.number,
            url: None,
            title: self.title.clone(),
            body: self.body.clone(),
            state: self.state.clone(),
            draft: self.draft,
            branch: self.branch.clone(),
            base: self.base.clone(),
            head: self.head.clone(),
            conflicts: self.current_trial().map(|trial| trial.conflicts),
        }
    }
}
