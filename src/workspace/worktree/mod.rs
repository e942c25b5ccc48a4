//! Worktrees that outlive those who work in them. Each is named by its branch, and is a workspace.

mod clean;
mod create;
mod inspect;
mod saved;
mod shelf;

use std::rc::Rc;

use super::record::{self, Pin, Record};
use super::{Checkout, Workspace, unfit};
use crate::disk;
use crate::protocol::subagents::Tree;
use crate::protocol::{Failure, Stage};
use crate::rules::{subagents, text};
pub use clean::Stored;
pub(super) use shelf::Shelf;
use shelf::{Manifest, Slot, Tenancy};

const STRANDED: &str = "its folder has gone, and its HEAD was on no branch; `git worktree list` shows \
                        that commit, and `git worktree prune` gives it up";

/// A worktree that is in use for as long as this lives.
pub struct Worktree {
    pub workspace: Rc<Workspace>,
    /// What its agent must be told about the state that it finds.
    pub notes: Vec<String>,
    slot: Slot,
    _in_use: Tenancy,
}

impl Workspace {
    /// Checks that a new worktree could be made, and pins its base. It changes nothing.
    pub async fn plan_worktree(&self, branch: &str, base: Option<&str>) -> Result<Tree, Failure> {
        if !text::is_branch_name(branch) || branch.len() > 200 || branch.starts_with("refs/") {
            return Err(unfit(format!("{branch:?} can't be a branch's name; choose another")));
        }
        let slot = Shelf::of(&self.checkout)?.slot(branch);
        if let Some(user) = self.user_of(branch, &slot).await? {
            return Err(unfit(format!(
                "the branch {branch} is in use: {user}. A worktree starts a new branch, so choose \
                 another name; to start from that one, give it as `base`"
            )));
        }
        Ok(Tree { branch: branch.to_owned(), base: self.find_base(base).await?, path: slot.folder })
    }

    /// What stands in the way of a new branch of this name, if anything does.
    async fn user_of(&self, branch: &str, slot: &Slot) -> Result<Option<String>, Failure> {
        if slot.folder.exists() {
            return Ok(Some(format!("its worktree is at {}", slot.folder.display())));
        }
        let clashes = |name: &&str| subagents::branches_clash(name, branch);
        let tracking = self.checkout.remote().map(|remote| remote.tracking(""));
        let mut list = vec!["for-each-ref", "--format=%(refname)", "refs/heads/"];
        list.extend(tracking.as_deref());
        let refs = self.git.run(&list).await?;
        let names = refs.lines().filter_map(|name| {
            name.strip_prefix("refs/heads/").or_else(|| name.strip_prefix(tracking.as_deref()?))
        });
        if let Some(name) = names.chain([&*self.pin.branch, "conveyor-wip"]).find(clashes) {
            return Ok(Some(format!("the name {name} is taken")));
        }
        let Some(remote) = self.snapshot_remote() else { return Ok(None) };
        let wip = super::snapshot::wip_branch(branch);
        let heads = remote.heads(remote.own, &[branch, &wip]).await;
        let heads = heads.map_err(|error| Failure::transient(Stage::Workspace, error))?;
        Ok(heads.into_keys().next().map(|name| format!("the remote has {name}")))
    }

    async fn find_base(&self, base: Option<&str>) -> Result<String, Failure> {
        let name = base.unwrap_or("HEAD");
        let unknown = || {
            unfit(format!(
                "the base {name:?} is no commit here; give a branch, a tag or a commit's id"
            ))
        };
        if name.contains(char::is_control) {
            return Err(unknown());
        }
        // A pod has a local branch for its card alone.
        let theirs = self.checkout.remote().map_or(name.to_owned(), |it| it.tracking(name));
        let [ours, theirs] = [name, &theirs].map(|name| format!("{name}^{{commit}}"));
        let [ours, theirs] = self.git.resolve([&ours, &theirs]).await.map_err(|_| unknown())?;
        ours.or(theirs).ok_or_else(unknown)
    }

    /// Makes the worktree, or finishes one that is half made, or returns to it. One whose folder
    /// has gone comes back from its branch and its snapshot.
    pub async fn worktree(&self, tree: &Tree, owner: &str) -> Result<Worktree, Failure> {
        let slot = Shelf::of(&self.checkout)?.slot(&tree.branch);
        let (in_use, alone) = slot.occupy()?;
        let manifest = slot.manifest()?.filter(|_| slot.folder.exists());
        if let Some(other) = manifest.as_ref().filter(|manifest| manifest.card != self.pin.card) {
            return Err(unfit(format!(
                "the worktree of {} belongs to the card {}; choose another branch",
                tree.branch, other.card
            )));
        }
        let notes = match manifest {
            Some(Manifest { whole: true, .. }) => Vec::new(),
            _ if alone => self.create(&slot, tree, owner).await?,
            _ => {
                let reason = format!("another process is making the worktree of {}", tree.branch);
                return Err(Failure::transient(Stage::Workspace, reason));
            }
        };
        if alone {
            slot.clear_stale_locks();
        }
        in_use.share();
        let workspace = Rc::new(self.checkout.workspace_in(&slot)?);
        Ok(Worktree { workspace, notes, slot, _in_use: in_use })
    }

    /// The record that makes a worktree a workspace, with the card's settings and its own branch.
    fn save_record_for(&self, slot: &Slot, tree: &Tree, pin: Pin) -> Result<(), Failure> {
        let card = self.checkout.record()?.ok_or_else(|| unfit("the checkout is not pinned"))?;
        let record = Record {
            pin: Pin { branch: tree.branch.clone(), base_ref: tree.base.clone(), ..pin },
            git_dir: slot.entry.clone(),
            entered: true,
            setup_done: false,
            epoch: crate::process::now(),
            // The card's own checkout watches the hooks and settings that the two share.
            fingerprints: Default::default(),
            ..card
        };
        Ok(disk::save_json(&slot.state.join(record::FILE), &record)?)
    }
}

impl Checkout {
    fn workspace_in(&self, slot: &Slot) -> Result<Workspace, Failure> {
        let mut checkout = self.linked(&slot.folder, &slot.entry, &slot.state);
        // Without its `.git` file, git would take a repository further up for this one.
        checkout
            .site
            .env
            .set("GIT_CEILING_DIRECTORIES", slot.folder.parent().unwrap_or(&self.root));
        let record = checkout.record()?.ok_or_else(|| unfit("the worktree's record has gone"))?;
        Workspace::new(checkout, record.pin)
    }
}

impl Worktree {
    /// Runs the project's `setup` in it, unless that has succeeded before.
    pub async fn set_up(&self, print: impl FnMut(&[u8])) -> Result<(), Failure> {
        let Some(setup) = self.workspace.setup_due()? else { return Ok(()) };
        let before = self.workspace.ignored_stock().await?;
        let ran = self.workspace.set_up(setup, print).await;
        // What came since an earlier try may be a person's, and must not pass for `setup`'s.
        if let Some(manifest) = self.slot.manifest()?.filter(|manifest| manifest.stock == before) {
            self.slot
                .save(&Manifest { stock: self.workspace.ignored_stock().await?, ..manifest })?;
        }
        ran
    }

    /// In a person's checkout the folder is what keeps the work, and nothing is pushed.
    pub fn is_snapshotted(&self) -> bool {
        self.workspace.snapshot_remote().is_some()
    }
}
