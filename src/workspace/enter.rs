//! Gets onto the card's branch, with whatever work was saved for it.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;

use super::publish::Merge;
use super::remote::Sighting;
use super::snapshot::Content;
use super::{Workspace, unfit};
use crate::git::{self, Commits, Status};
use crate::protocol::{Failure, Place, Stage};
use crate::rules::text;

impl Workspace {
    /// Returns what the agent must be told about the state that it finds.
    pub async fn enter(&self) -> Result<Vec<String>, Failure> {
        let record = self.checkout.record()?.ok_or_else(|| unfit("the checkout is not pinned"))?;
        let unreachable = |error| Failure::transient(Stage::Workspace, error);
        let (pushed, snapshot, status, local) = tokio::join!(
            self.fetch_branch(),
            self.find_snapshot(),
            Status::read(&self.git),
            self.tip()
        );
        let (pushed, snapshot) = (pushed.map_err(unreachable)?, snapshot.map_err(unreachable)?);
        let status = status?;
        let content = match &snapshot {
            Some(commit) => Some(self.read_snapshot(commit).await?),
            None => None,
        };
        self.snapshots.borrow_mut().remember(snapshot.clone(), content.clone());
        let saved = snapshot.as_deref().zip(content.as_ref());
        let on_branch = status.head.branch.as_ref() == Some(&self.pin.branch);
        // Files that this checkout has kept since its own last snapshot are newer than it.
        let ours = saved.is_none_or(|(commit, content)| {
            content.epoch == record.epoch || record.restored.as_deref() == Some(commit)
        });
        let kept = record.entered && ours && (on_branch || !status.changes.is_empty());

        let mut notes = Vec::new();
        if !kept {
            if !on_branch {
                self.switch_to_branch(local.as_deref(), pushed.as_deref(), content.as_ref())
                    .await?;
            }
            if self.checkout.site.place == Place::Pod && !record.entered {
                notes.extend(self.init_submodules().await);
            }
            if let Some((commit, content)) = saved {
                notes.extend(self.restore(commit, content).await?);
            }
        }
        self.checkout.update_record(|record| {
            (record.entered, record.restored) = (true, snapshot);
            if let Some(content) = content.filter(|_| !ours) {
                record.epoch = crate::process::now().max(content.epoch.saturating_add(1));
            }
        })?;
        if let Some(pushed) = pushed
            && !self.once_held(&pushed).await?
        {
            notes.extend(self.catch_up(&pushed, &self.pin.branch).await?);
        }
        Ok(notes)
    }

    /// The card's branch as the remote has it, if it does.
    pub(super) async fn fetch_branch(&self) -> Result<Option<String>, git::Error> {
        self.fetch_named(&self.pin.branch).await
    }

    pub(super) async fn fetch_named(&self, branch: &str) -> Result<Option<String>, git::Error> {
        Ok(self.fetch_all(&[branch]).await?.remove(branch))
    }

    /// The commit of each that the remote has.
    pub(super) async fn fetch_all(&self, branches: &[&str]) -> Result<Commits, git::Error> {
        self.fetch_seen(self.look(branches).await?).await
    }

    /// Each place is asked once.
    pub(super) async fn look(&self, branches: &[&str]) -> Result<Vec<Sighting<'_>>, git::Error> {
        let Some(remote) = self.checkout.remote() else { return Ok(Vec::new()) };
        let mut places = BTreeMap::<_, Vec<_>>::new();
        for &branch in branches {
            let at = if branch == self.pin.branch { remote.own } else { remote.name };
            places.entry(at).or_default().push(branch);
        }
        try_join_all(places.iter().map(|(at, branches)| remote.look(at, branches))).await
    }

    pub(super) async fn fetch_seen(&self, seen: Vec<Sighting<'_>>) -> Result<Commits, git::Error> {
        let mut found = Commits::new();
        let Some(remote) = self.checkout.remote() else { return Ok(found) };
        for sighting in seen {
            found.extend(remote.fetch_seen(sighting).await?);
        }
        Ok(found)
    }

    /// Fetches what git would otherwise fetch while it checks `commit` out, with no credential.
    pub(super) async fn fetch_contents(&self, commit: &str) -> Result<(), git::Error> {
        let Some(remote) = self.checkout.remote() else { return Ok(()) };
        if self.checkout.config.is_on(&format!("remote.{}.promisor", remote.name))
            && let [Some(head)] = self.git.resolve(["HEAD"]).await?
        {
            // To count changed lines, a partial clone has to get the files, and does so in one go.
            for range in [format!("{head}..{commit}"), format!("{head}...{commit}")] {
                let plain = ["--shortstat", "--no-ext-diff", "--no-textconv"];
                if let Err(error) =
                    remote.git.run(&[&["diff"][..], &plain, &[&range, "--"]].concat()).await
                {
                    tracing::warn!("files were not fetched ahead: {error}");
                }
            }
        }
        if self.pin.uses_lfs { remote.lfs("fetch", commit).await } else { Ok(()) }
    }

    /// Merges a remote branch into the card's. Returns what the agent must be told, if it can't.
    pub async fn pull(&self, branch: Option<&str>) -> Result<Option<String>, Failure> {
        let branch = branch.unwrap_or(&self.pin.branch);
        if !text::is_branch_name(branch) {
            return Err(unfit(format!("{branch:?} is not a branch name")));
        }
        let missing = || unfit(format!("the remote has no branch {branch}"));
        self.catch_up(&self.fetch_named(branch).await?.ok_or_else(missing)?, branch).await
    }

    pub(super) async fn catch_up(
        &self,
        commit: &str,
        branch: &str,
    ) -> Result<Option<String>, Failure> {
        let head = Status::read(&self.git).await?.head;
        let busy = self.checkout.operation_in_progress().is_some();
        let merged = if self.git.is_ancestor(commit, "HEAD").await? {
            Merge::Done
        } else if busy || head.branch.as_ref() != Some(&self.pin.branch) {
            Merge::Refused("the checkout is in the middle of something else".to_owned())
        } else {
            self.merge(commit, branch).await?
        };
        let moved = format!("The remote's {branch} has new commits ({commit}).");
        Ok(match merged {
            Merge::Done => None,
            Merge::Conflict(files) => Some(format!(
                "{moved} Merging them left conflicts in {files}. Resolve those first."
            )),
            Merge::Refused(why) => Some(format!(
                "{moved} They are not merged yet: {why}\nCommit your work, then merge that commit."
            )),
        })
    }

    /// Whether the card's branch has been at `commit` in this checkout, as its reflog tells.
    pub(super) async fn once_held(&self, commit: &str) -> Result<bool, git::Error> {
        let tips = self.git.run(&["rev-list", "--walk-reflogs", &self.branch_ref(), "--"]).await?;
        Ok(tips.lines().any(|tip| tip == commit))
    }

    async fn switch_to_branch(
        &self,
        local: Option<&str>,
        pushed: Option<&str>,
        saved: Option<&Content>,
    ) -> Result<(), Failure> {
        let branch = self.pin.branch.as_str();
        let saved = saved.map(|content| content.tip.as_deref().unwrap_or(&content.head));
        let start = local.or(saved).or(pushed).unwrap_or(&self.pin.base_ref);
        self.fetch_contents(start).await?;
        let create = ["--no-track", "--create", branch, start];
        let target = if local.is_some() { &[branch][..] } else { &create };
        Ok(self.switch(target, Some(branch)).await?)
    }

    /// `branch` is the one that `target` leads to, if any.
    pub(super) async fn switch(
        &self,
        target: &[&str],
        branch: Option<&str>,
    ) -> Result<(), git::Error> {
        let args = [&["switch", "--quiet", "--no-overwrite-ignore"], target].concat();
        let Err(error) = self.with_submodules(self.git.run(&args)).await else { return Ok(()) };
        // Git exits with the status of the post-checkout hook, after the switch is made.
        let head = Status::read(&self.git).await?.head;
        if head.branch.as_deref() != branch
            || (branch.is_none() && head.commit.as_deref() != target.last().copied())
        {
            return Err(error);
        }
        tracing::warn!("a hook failed after the switch: {error}");
        Ok(())
    }
}
