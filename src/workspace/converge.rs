//! Git's part in the factory: pinning a worktree's work, merging pinned commits, and the one push.

use std::path::Path;

use super::bench::Bench;
use super::{PublishError, Workspace, unfit};
use crate::protocol::{Failure, Stage};
use crate::{disk, process};

/// A worktree's branch, once all that could be committed is.
pub struct Pinned {
    pub commit: String,
    /// Why some of the work is not in it.
    pub setback: Option<String>,
}

/// What sets one commit apart from another.
pub struct Difference {
    pub added: Vec<String>,
    pub changed: Vec<String>,
    pub removed: Vec<String>,
}

impl Workspace {
    /// The commit that the base is at.
    pub async fn base_commit(&self) -> Result<String, Failure> {
        let [commit] = self.git.resolve([&self.pin.base_ref]).await?;
        commit.ok_or_else(|| unfit("the base has gone"))
    }

    /// Commits the loose edits as a publication would, and pushes nothing.
    pub async fn pin_work(&self, message: &str) -> Result<Pinned, Failure> {
        let committed = async {
            let changes = self.agents_changes().await?;
            self.check_committable(&changes)?;
            self.commit(changes, message, &|_: &str, _: &str| {}).await
        };
        let setback = match committed.await {
            Ok(()) | Err(PublishError::NoDiff) => None,
            Err(PublishError::Setback(_, reason)) => Some(reason),
            Err(PublishError::Fatal(failure)) => return Err(failure),
        };
        let gone = || unfit(format!("the branch {} has gone", self.pin.branch));
        Ok(Pinned { commit: self.tip().await.ok_or_else(gone)?, setback })
    }

    /// Brings a worktree's tracked files to `commit`, for whoever judges it. Loose edits are kept
    /// under a ref of their own, since the stash is the person's.
    pub async fn show_only(&self, commit: &str) -> Result<(), Failure> {
        let git = self.git.without_hooks();
        if !git.test(&["diff", "--quiet", "--no-ext-diff", commit, "--"]).await? {
            let loose = git.run(&["stash", "create"]).await.unwrap_or_default();
            if !loose.is_empty() {
                let name = format!("refs/conveyor/loose/{}", self.pin.branch);
                git.run(&["update-ref", &name, &loose]).await?;
            }
            git.run(&["checkout", "--quiet", "--force", "-B", &self.pin.branch, commit]).await?;
        }
        Ok(())
    }

    pub async fn difference(&self, from: &str, to: &str) -> Result<Difference, Failure> {
        let listed = self.git.run(&["diff-tree", "-r", "-z", "--name-status", from, to]).await?;
        let fields: Vec<_> = listed.split_terminator('\0').collect();
        let with = |letters: &str| {
            let entries = fields.as_chunks().0.iter().filter(|[how, _]| letters.contains(how));
            entries.map(|[_, name]| (*name).to_owned()).collect()
        };
        Ok(Difference { added: with("A"), changed: with("MT"), removed: with("D") })
    }

    /// For each file that differs, how many lines were added or removed.
    pub async fn changed_lines(&self, from: &str, to: &str) -> Result<Vec<u64>, Failure> {
        let listed = self.git.run(&["diff-tree", "-r", "--numstat", from, to]).await?;
        let count = |line: &str| line.split('\t').take(2).flat_map(str::parse::<u64>).sum();
        Ok(listed.lines().map(count).collect())
    }

    /// Saves `commits` as a bundle that needs only `base`, under the refs `PREFIX/NAME`.
    pub async fn bundle(
        &self,
        base: &str,
        prefix: &str,
        commits: &[(String, &str)],
        to: &Path,
    ) -> Result<(), Failure> {
        let names: Vec<_> = commits.iter().map(|(name, _)| format!("{prefix}/{name}")).collect();
        let pins =
            commits.iter().map(|(name, commit)| format!("update {prefix}/{name} {commit}\n"));
        let pins: String = pins.collect();
        let git = self.git.without_hooks();
        git.call(&["update-ref", "--stdin"]).input(pins).bytes().await?;
        let wanted = format!("^{base}\n{}\n", names.join("\n"));
        let bundle = git.call(&["bundle", "create", "--quiet", "-", "--stdin"]).input(wanted);
        Ok(disk::replace(to, bundle.bytes().await?)?)
    }

    /// Git refuses if the card's branch is checked out, so no one's files go stale under them.
    pub async fn move_branch_to(&self, commit: &str) -> Result<(), Failure> {
        if self.tip().await.as_deref() != Some(commit) {
            let force = ["branch", "--force", "--no-track", "--", &self.pin.branch, commit];
            self.git.without_hooks().run(&force).await?;
        }
        Ok(())
    }

    /// Pushes the card's branch if it holds exactly the files of `proven`. Returns the commit, which
    /// is another where git is set to sign.
    pub async fn push_proven(&self, proven: &str) -> Result<String, Failure> {
        if self.tip().await.is_none() {
            self.move_branch_to(proven).await?;
        }
        let (branch, tip) = (&self.pin.branch, self.tip().await.unwrap_or_default());
        let trees = [&tip, proven].map(|commit| format!("{commit}^{{tree}}"));
        let [now, then] = self.checkout.sealed.git.resolve([&trees[0], &trees[1]]).await?;
        if now.is_none() || now != then {
            return Err(unfit(format!(
                "{branch} is no longer what was proven; put it back with \
                 `git branch --force {branch} {proven}`"
            )));
        }
        let head = self.sign_unpushed(tip).await?;
        if let Some(remote) = self.checkout.remote() {
            self.push(&remote, branch, &head, None).await?;
        }
        Ok(head)
    }

    /// Ends the hold on a checkout that was never entered.
    pub fn let_go(&self) {
        self.checkout.unpin();
    }

    /// Stops what a killed process with this marker left running, and removes its scratch folder.
    pub async fn clear_up_after(&self, marker: &str, scratch: &Path) {
        process::stop_leftovers(marker, std::time::Duration::from_secs(2)).await;
        let _ = disk::remove_tree(scratch);
        self.checkout.sweep_throwaways();
        self.checkout.clear_git_locks(&self.pin.branch);
    }
}

impl Bench<'_> {
    /// Returns the merge commit.
    pub async fn merge(&self, commit: &str, message: &str) -> Result<String, Failure> {
        self.workspace.fetch_contents(commit).await?;
        let plain = ["--quiet", "--no-ff", "--commit", "--no-squash", "--no-edit", "--no-log"];
        let merged =
            self.git.run(&[&["merge"][..], &plain, &["-m", message, commit]].concat()).await;
        merged.map_err(|error| Failure::permanent(Stage::Merge, error))?;
        Ok(self.git.run(&["rev-parse", "HEAD"]).await?)
    }
}
