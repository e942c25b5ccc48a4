//! The snapshots of worktrees whose subagents have ended, which only a pod has.

use super::shelf::Shelf;
use crate::protocol::Failure;
use crate::protocol::subagents::Tree;
use crate::workspace::Workspace;
use crate::workspace::snapshot::wip_branch;

impl Workspace {
    /// Removes the snapshot of each worktree whose work is all in the commit `published`.
    pub async fn drop_landed_snapshots(&self, published: &str) -> Result<(), Failure> {
        if self.snapshot_remote().is_none() {
            return Ok(());
        }
        for slot in Shelf::of(&self.checkout)?.slots() {
            if let Some(manifest) = slot.manifest()?.filter(|it| it.card == self.pin.card) {
                self.drop_if_landed(&manifest.tree.branch, published).await?;
            }
        }
        Ok(())
    }

    async fn drop_if_landed(&self, branch: &str, published: &str) -> Result<(), Failure> {
        let stored = self.snapshot_of(branch).await?;
        let Some((stored, remote)) = stored.zip(self.snapshot_remote()) else { return Ok(()) };
        let saved = self.read_snapshot(&stored).await?;
        let [committed] = self.git.resolve([&format!("{}^{{tree}}", saved.head)]).await?;
        let mut landed = committed == Some(saved.tree) && saved.merging.is_none();
        for commit in saved.tip.iter().chain([&saved.head]) {
            landed = landed && self.git.is_ancestor(commit, published).await?;
        }
        if landed {
            remote.push(None, &wip_branch(branch), Some(&stored)).await?;
        }
        Ok(())
    }

    /// Makes again a worktree that only an earlier pod had, if that pod saved any work in it.
    /// Returns where it is now, with what its reader must be told.
    pub async fn bring_back(&self, tree: &Tree, owner: &str) -> Result<Vec<String>, Failure> {
        let [branch] = self.git.resolve([&format!("refs/heads/{}", tree.branch)]).await?;
        if branch.is_some() || self.snapshot_of(&tree.branch).await?.is_none() {
            return Ok(Vec::new());
        }
        let worktree = self.worktree(tree, owner).await?;
        let (branch, path) = (&tree.branch, worktree.workspace.root().display());
        let moved = format!("The worktree of {owner}, on the branch {branch}, is now at {path}.");
        Ok([moved].into_iter().chain(worktree.notes.clone()).collect())
    }
}
