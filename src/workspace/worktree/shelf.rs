//! Where a repository's worktrees are kept, each with a manifest that no agent can reach.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::protocol::subagents::Tree;
use crate::protocol::{Failure, Stage};
use crate::rules::text;
use crate::workspace::Checkout;
use crate::workspace::checkout::{identity, resolved};
use crate::{disk, process};

const MANIFEST: &str = "manifest.json";

pub(in crate::workspace) struct Shelf {
    /// Holds the worktrees' folders, and nothing else.
    pub trees: PathBuf,
    records: PathBuf,
    entries: PathBuf,
}

/// The places of one worktree, whether or not it exists.
pub(super) struct Slot {
    pub folder: PathBuf,
    /// Ours: the manifest, and what a workspace remembers.
    pub state: PathBuf,
    /// Git's own record of it.
    pub entry: PathBuf,
}

/// Written before anything else, so that whatever a kill leaves is known to be ours.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub card: String,
    pub owner: String,
    #[serde(flatten)]
    pub tree: Tree,
    /// False while it is being made or removed, when it holds no one's work.
    pub whole: bool,
    /// The ignored files that were brought along or that `setup` wrote.
    pub stock: Stock,
}

/// Enough to tell that an ignored file has since been added or changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Stock {
    pub files: usize,
    /// The latest change to one, in seconds and nanoseconds.
    pub newest: (i64, i64),
}

/// A lock on a slot. It keeps others from making or removing the worktree.
pub(super) struct Tenancy(File);

impl Shelf {
    pub fn of(checkout: &Checkout) -> Result<Self, disk::Error> {
        let repository = identity(&checkout.common_dir)?;
        let home = resolved(&checkout.site.state_dir).join("checkouts").join(repository);
        let entries = checkout.common_dir.join("worktrees");
        Ok(Self { trees: home.join("trees"), records: home.join("manifests"), entries })
    }

    /// Whether a subagent has it, and not a card that a person runs in the same folder.
    pub fn holds(&self, checkout: &Checkout) -> bool {
        checkout.state.starts_with(&self.records)
    }

    /// For `git worktree add`, which reads every other entry and fails on one that is half written.
    pub async fn lock(&self) -> Result<File, Failure> {
        disk::private_dir(&self.trees)?;
        let busy = || Failure::transient(Stage::Workspace, "another `git worktree add` is stuck");
        disk::lock(&self.trees).await?.ok_or_else(busy)
    }

    pub(super) fn slot(&self, branch: &str) -> Slot {
        let name = format!("{}-{}", text::slug(branch), &text::digest(branch.as_bytes())[..8]);
        self.named(Path::new(&name))
    }

    /// Every slot that has been begun, by name.
    pub(super) fn slots(&self) -> Vec<Slot> {
        let entries = fs::read_dir(&self.records).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.map(|entry| PathBuf::from(entry.file_name())).collect();
        names.sort();
        names.iter().map(|name| self.named(name)).collect()
    }

    fn named(&self, name: &Path) -> Slot {
        let [folder, state, entry] =
            [&self.trees, &self.records, &self.entries].map(|parent| parent.join(name));
        Slot { folder, state, entry }
    }
}

impl Slot {
    pub fn manifest(&self) -> Result<Option<Manifest>, disk::Error> {
        disk::load_json(&self.state.join(MANIFEST))
    }

    pub fn save(&self, manifest: &Manifest) -> Result<(), disk::Error> {
        disk::save_json(&self.state.join(MANIFEST), manifest)
    }

    /// Also says whether no one else has it. If so, no one can until [`Tenancy::share`].
    pub fn occupy(&self) -> Result<(Tenancy, bool), Failure> {
        disk::private_dir(&self.state)?;
        let file = File::open(&self.state).map_err(disk::at(&self.state))?;
        let alone = file.try_lock().is_ok();
        if !alone && file.try_lock_shared().is_err() {
            let reason = format!("{} is being made or removed", self.folder.display());
            return Err(Failure::transient(Stage::Workspace, reason));
        }
        Ok((Tenancy(file), alone))
    }

    /// Whether the folder and git's entry still name each other.
    pub fn is_linked(&self) -> bool {
        let follow = |file: PathBuf, prefix: &str| {
            let text = disk::open_plain(&file).and_then(std::io::read_to_string).ok()?;
            fs::canonicalize(file.parent()?.join(text.strip_prefix(prefix)?.trim_end())).ok()
        };
        let pointer = self.folder.join(".git");
        let entry = follow(pointer.clone(), "gitdir: ");
        entry.is_some()
            && entry == fs::canonicalize(&self.entry).ok()
            && follow(self.entry.join("gitdir"), "") == Some(pointer)
    }

    /// Whether a person has moved the folder with `git worktree move`.
    pub fn has_moved(&self) -> bool {
        let pointer =
            disk::open_plain(&self.entry.join("gitdir")).and_then(std::io::read_to_string);
        pointer.is_ok_and(|pointer| {
            let pointer = self.entry.join(pointer.trim_end());
            pointer.is_file() && resolved(&pointer) != self.folder.join(".git")
        })
    }

    /// Whether its HEAD is on no branch, so that git's entry may be all that holds its commits.
    pub fn is_detached(&self) -> bool {
        let head = disk::open_plain(&self.entry.join("HEAD"));
        head.is_ok_and(|head| {
            !std::io::read_to_string(head).is_ok_and(|it| it.starts_with("ref: "))
        })
    }

    /// Removes what a git that was killed has left.
    pub fn clear_stale_locks(&self) {
        let mut locks = ["index.lock", "HEAD.lock"].map(|name| self.entry.join(name)).to_vec();
        locks.retain(|lock| lock.exists());
        if !locks.is_empty() && process::working_in(&self.folder).is_empty() {
            locks.iter().for_each(|lock| drop(fs::remove_file(lock)));
        }
    }

    /// Removes the folder and git's entry. The branch stays.
    pub fn empty(&self) -> Result<(), disk::Error> {
        disk::remove_tree(&self.folder)?;
        disk::remove_tree(&self.entry)
    }
}

impl Tenancy {
    pub fn share(&self) {
        let _ = self.0.try_lock_shared();
    }
}
