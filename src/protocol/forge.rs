//! What a forge knows, in terms that are the same for all of them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pull {
    pub number: u64,
    pub url: Option<String>,
    pub title: String,
    pub body: String,
    pub state: PullState,
    pub draft: bool,
    pub branch: String,
    pub base: String,
    /// The commit that its branch is at.
    pub head: String,
    /// Whether it conflicts with its base. None while the forge has yet to work that out.
    pub conflicts: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PullState {
    Open,
    /// Without being merged.
    Closed,
    Merged {
        commit: String,
    },
}

/// What has been reported on one commit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checks {
    /// The latest run of each check and status.
    pub runs: Vec<Check>,
    /// The checks that the base's rules call for and that have not reported.
    pub missing: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    /// Differs between two runs of one check.
    pub id: String,
    pub name: String,
    pub state: CheckState,
    pub url: Option<String>,
    /// What the check says of itself.
    pub summary: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckState {
    Pending,
    Passed,
    /// Skipped or neutral: no failure, and no proof either.
    Skipped,
    Failed,
}

/// A review or a comment on a pull request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remark {
    /// Unique within the pull request, across kinds.
    pub id: String,
    pub author: String,
    /// Whether the author has write access to the repository.
    pub trusted: bool,
    pub kind: RemarkKind,
    /// The commit that a review was given on.
    pub commit: Option<String>,
    /// `path:line`, for a comment on the diff.
    pub place: Option<String>,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RemarkKind {
    Approval,
    ChangesRequested,
    Comment,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Merge {
    Done {
        commit: String,
    },
    /// The head is no longer the one that was checked.
    HeadMoved,
    /// The forge has not made up its mind. Ask again later.
    NotYet,
    /// The forge's own rules forbid it, in its words.
    Held(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Issue {
    pub title: String,
    pub body: String,
    pub labels: Vec<String>,
}
