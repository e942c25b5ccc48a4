//! What is remembered about a checkout while a card has it, in a place that no agent can reach.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::project::Project;
use super::tamper::Fingerprints;
use crate::git::{Change, Head, Status};

pub(super) const FILE: &str = "record.json";
pub(super) const VERSION: u32 = 1;

/// What a claim fixes for as long as it lasts, so that an agent can't weaken its own gates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    pub card: String,
    pub session: String,
    pub branch: String,
    pub base: String,
    /// The base as last fetched, or the local branch if the remote has none.
    pub base_ref: String,
    /// The default branch, before any agent of this claim could move it.
    pub default_commit: String,
    pub project: Project,
    pub uses_lfs: bool,
    /// The files and folders that git ignored in a person's checkout when the card got it.
    pub ignored: BTreeSet<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub(super) version: u32,
    pub pin: Pin,
    pub(super) git_dir: PathBuf,
    pub(super) common_dir: PathBuf,
    /// Where the person was.
    pub(super) home: Head,
    /// The card's branch is checked out, with its snapshot restored.
    pub(super) entered: bool,
    /// The snapshot that was there then.
    pub(super) restored: Option<String>,
    /// A run ended in good order but stayed put, so the checkout is its person's again.
    pub(super) released: bool,
    /// The card's files that no snapshot holds, and which so stayed when the person got back home.
    #[serde(default)]
    pub(super) left_behind: BTreeSet<String>,
    pub(super) setup_done: bool,
    /// Ranks this checkout's snapshots against another pod's: the later pod has the larger one.
    pub(super) epoch: u64,
    /// The marker of the pod that is running here, or was when it was killed.
    pub(super) tenant: Option<String>,
    pub(super) fingerprints: Fingerprints,
}

impl Record {
    /// Where the person was, if `head` is still where a run left it.
    pub fn home_from(&self, head: &Head) -> Option<&Head> {
        let left_there = head.branch.as_ref() == Some(&self.pin.branch)
            || (self.entered && head.branch.is_none());
        left_there.then_some(&self.home)
    }

    /// Whether the changes in `status` are the card's.
    pub fn holds_work(&self, status: &Status) -> bool {
        self.holds_work_at(&status.head) || self.left_only_strays(status)
    }

    /// Whether all that `status` shows is files that stayed when the person got back home.
    pub fn left_only_strays(&self, status: &Status) -> bool {
        let was_left =
            |change: &Change| change.is_untracked() && self.left_behind.contains(&change.name());
        !status.changes.is_empty() && status.changes.iter().all(was_left)
    }

    /// Whether loose edits at `head` are the card's. On the person's own branch they are theirs.
    fn holds_work_at(&self, head: &Head) -> bool {
        self.entered
            && (head.branch.is_none()
                || head.branch != self.home.branch
                || self.home_from(head).is_some())
    }
}
