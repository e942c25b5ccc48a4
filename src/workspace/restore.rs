//! Puts a snapshot back into the checkout.

use super::Workspace;
use super::snapshot::Content;
use crate::git;
use crate::protocol::Failure;

impl Workspace {
    /// Commits come back as commits and edits as edits. What can't be put back is kept and named.
    pub(super) async fn restore(
        &self,
        commit: &str,
        saved: &Content,
    ) -> Result<Option<String>, Failure> {
        let git = self.git.without_hooks();
        self.fetch_contents(commit).await?;
        let changes = self.changes().await?;
        let head = changes.head.commit.as_deref().unwrap_or_default();
        // Git refuses to overwrite an untracked file, so those need not stop a try.
        let untouched = changes.kept.iter().all(git::Change::is_untracked);
        let restored = if untouched
            && git.is_ancestor(head, &saved.head).await?
            && self.unpack(head, commit, saved).await?
        {
            true
        } else if !changes.kept.is_empty() {
            // A restore that was cut short, or a volume that outlived its state.
            git.is_ancestor(&saved.head, head).await? && self.tree_of(&changes).await? == saved.tree
        } else if head != saved.head && git.is_ancestor(&saved.head, head).await? {
            let applied = git.run(&["cherry-pick", "--no-commit", "--mainline=1", commit]).await;
            self.unstage("HEAD").await?;
            applied.is_ok()
        } else {
            false
        };
        if restored {
            return Ok(None);
        }
        let name = self.keep_beside(commit, saved.epoch).await?;
        Ok(Some(format!(
            "Earlier work on this card could not be put back cleanly. It is kept as {name}, commit {commit}: \
             its first parent has the commits, and `git diff {commit}^ {commit}` the loose edits. \
             Bring over what is missing, and resolve any conflict markers in the files."
        )))
    }

    /// Moves from `head` to a snapshot that descends from it. False if a file is in the way.
    async fn unpack(&self, head: &str, commit: &str, saved: &Content) -> Result<bool, Failure> {
        let git = self.git.without_hooks();
        git.run(&["update-index", "-q", "--refresh"]).await.ok();
        // Files first and the branch last, so that a kill in between loses nothing.
        let files = ["read-tree", "-m", "-u", head, commit];
        if let Err(error) = self.with_submodules(git.run(&files)).await {
            tracing::warn!("the snapshot was not unpacked: {error}");
            return Ok(false);
        }
        self.unstage(&saved.head).await?;
        if let Some(merging) = &saved.merging {
            let path = self.checkout.git_dir.join("MERGE_HEAD");
            crate::disk::replace(&path, format!("{merging}\n"))?;
        }
        Ok(true)
    }

    /// Moves the branch and the index to `commit`. Files that were added by force stay staged.
    async fn unstage(&self, commit: &str) -> Result<(), git::Error> {
        let git = self.git.without_hooks();
        let list = ["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"];
        let forced = git.call(&list).bytes().await?;
        git.run(&["reset", "--quiet", commit, "--"]).await?;
        if !forced.is_empty() {
            let flags = ["--add", "--remove", "--ignore-skip-worktree-entries", "-z", "--stdin"];
            git.call(&[&["update-index"][..], &flags].concat()).input(forced).bytes().await?;
        }
        Ok(())
    }
}
