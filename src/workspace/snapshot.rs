//! Saves the work tree as a commit on top of HEAD, without touching the index, HEAD or a file.
//!
//! The commit's first parent is HEAD. Its trailers name the branch's tip, a merge in progress and
//! the pod's epoch, and each commit that they name is a parent too, so the snapshot holds it.

use super::Workspace;
use super::remote::Remote;
use crate::git;
use crate::protocol::{Failure, Place, Stage};

#[derive(Debug, Default)]
pub(super) struct Memory {
    /// Where the snapshot's ref is, as far as this process knows.
    pub stored: Option<String>,
    /// What it holds, if this process has written or read it.
    content: Option<Content>,
    /// A later pod has the card, so this one saves beside it.
    superseded: bool,
}

impl Memory {
    pub fn remember(&mut self, stored: Option<String>, content: Option<Content>) {
        (self.stored, self.content) = (stored, content);
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Content {
    pub tree: String,
    pub head: String,
    pub tip: Option<String>,
    pub merging: Option<String>,
    pub epoch: u64,
}

#[derive(Debug, Default)]
pub struct Saved {
    /// Files that stayed out, each with its reason.
    pub withheld: Vec<String>,
    /// The new snapshot, if anything had changed.
    pub stored: Option<String>,
    /// The branch that was used because a later pod owns the usual one.
    pub diverted_to: Option<String>,
}

impl Content {
    fn trailers(&self) -> [(&'static str, &Option<String>); 2] {
        [("Branch-Tip", &self.tip), ("Merge-Head", &self.merging)]
    }

    fn commit_args(&self) -> Vec<String> {
        // The marker keeps CI from running on every turn.
        let mut message = format!("Work in progress [skip ci]\n\nConveyor-Epoch: {}\n", self.epoch);
        let mut parents = vec![&self.head];
        for (name, commit) in self.trailers() {
            let Some(commit) = commit else { continue };
            message += &format!("Conveyor-{name}: {commit}\n");
            if !parents.contains(&commit) {
                parents.push(commit);
            }
        }
        let start = ["commit-tree", "--no-gpg-sign", &self.tree, "-m", &message];
        let parents = parents.into_iter().flat_map(|parent| ["-p", parent]);
        start.into_iter().chain(parents).map(str::to_owned).collect()
    }

    fn parse(commit: &str) -> Self {
        let field = |prefix: &str| {
            let value = commit.lines().find_map(|line| line.strip_prefix(prefix))?;
            value.bytes().all(|byte| byte.is_ascii_hexdigit()).then(|| value.to_owned())
        };
        Self {
            tree: field("tree ").unwrap_or_default(),
            head: field("parent ").unwrap_or_default(),
            tip: field("Conveyor-Branch-Tip: "),
            merging: field("Conveyor-Merge-Head: "),
            epoch: field("Conveyor-Epoch: ").and_then(|epoch| epoch.parse().ok()).unwrap_or(0),
        }
    }
}

pub(super) fn wip_branch(branch: &str) -> String {
    format!("conveyor-wip/{branch}")
}

pub(super) fn wip_ref(branch: &str) -> String {
    format!("refs/conveyor/wip/{branch}")
}

impl Workspace {
    /// Where snapshots go: the remote in a pod that has one, else a local ref.
    pub(super) fn snapshot_remote(&self) -> Option<Remote<'_>> {
        self.checkout.remote().filter(|_| self.checkout.site.place == Place::Pod)
    }

    pub(super) fn wip_branch(&self) -> String {
        wip_branch(&self.pin.branch)
    }

    pub fn wip_ref(&self) -> String {
        wip_ref(&self.pin.branch)
    }

    pub(super) async fn read_snapshot(&self, commit: &str) -> Result<Content, git::Error> {
        Ok(Content::parse(&self.git.run(&["cat-file", "commit", commit]).await?))
    }

    /// The snapshot that is stored now, fetched if need be.
    pub(super) async fn find_snapshot(&self) -> Result<Option<String>, git::Error> {
        self.find_snapshot_of(&self.pin.branch).await
    }

    pub(super) async fn find_snapshot_of(
        &self,
        branch: &str,
    ) -> Result<Option<String>, git::Error> {
        let name = match self.snapshot_remote() {
            None => wip_ref(branch),
            Some(remote) => {
                let wip = wip_branch(branch);
                if remote.sync(remote.own, &[&wip]).await?.is_empty() {
                    return Ok(None);
                }
                remote.tracking(&wip)
            }
        };
        let [commit] = self.git.resolve([&name]).await?;
        Ok(commit)
    }

    /// Saves what has not landed, and removes the snapshot if all has. One call at a time.
    /// `published` is the head of the card's pull request.
    pub async fn save(&self, published: Option<&str>) -> Result<Saved, Failure> {
        let Some(record) = self.checkout.record()?.filter(|record| record.entered) else {
            return Ok(Saved::default());
        };
        let mut changes = self.changes().await?;
        let is_plain = changes.head.branch.as_ref() == Some(&self.pin.branch)
            && self.checkout.operation_in_progress().is_none();
        let [tip, merging] = match is_plain {
            true => [changes.head.commit.clone(), None],
            false => self.git.resolve([&self.branch_ref(), "MERGE_HEAD"]).await?,
        };
        // The next pod makes its own. A person's checkout is cleared of them, so a ref holds them.
        if self.checkout.site.place == Place::Pod {
            self.withhold_byproducts(&mut changes);
        }
        let mut saved = Saved { withheld: changes.withheld_names(), ..Saved::default() };
        let head = changes.head.commit.clone().or(tip.clone());
        let head = head.ok_or_else(|| super::unfit("neither HEAD nor the card's branch exists"))?;
        let clean = changes.kept.is_empty() && merging.is_none();

        let heads = [Some(head.as_str()), tip.as_deref()];
        let content = if clean && self.have_landed(heads, published).await? {
            None
        } else {
            let tree = self.tree_of(&changes).await?;
            Some(Content { tree, head, tip, merging, epoch: record.epoch })
        };
        let unchanged = {
            let memory = self.snapshots.borrow();
            memory.content == content && memory.stored.is_some() == content.is_some()
        };
        if !unchanged {
            let commit = match &content {
                Some(content) => Some(self.git.call(&content.commit_args()).text().await?),
                None => None,
            };
            let stored = self.store(commit.as_deref(), record.epoch).await;
            saved.diverted_to = stored.map_err(|error| Failure::transient(Stage::Push, error))?;
            saved.stored = commit.clone();
            self.snapshots.borrow_mut().remember(commit, content);
        }
        Ok(saved)
    }

    pub(super) async fn have_landed(
        &self,
        commits: [Option<&str>; 2],
        published: Option<&str>,
    ) -> Result<bool, git::Error> {
        if commits.into_iter().flatten().all(|commit| Some(commit) == published) {
            return Ok(true);
        }
        let tracking = self.checkout.remote().map(|remote| remote.tracking(&self.pin.branch));
        let mut args = vec!["rev-list", "--max-count=1", "--ignore-missing"];
        args.extend(commits.into_iter().flatten().chain(["--not", &self.pin.base_ref]));
        args.extend(tracking.as_deref().into_iter().chain(published).chain(["--"]));
        Ok(self.git.run(&args).await?.is_empty())
    }

    /// Points the snapshot's ref at `commit`, or removes it. Names the branch if it is another.
    async fn store(&self, commit: Option<&str>, epoch: u64) -> Result<Option<String>, git::Error> {
        let Some(remote) = self.snapshot_remote() else {
            let name = self.wip_ref();
            let args = commit.map_or(["update-ref", "-d", &name], |to| ["update-ref", &name, to]);
            return self.git.without_hooks().run(&args).await.map(|_| None);
        };
        if let Some(commit) = commit.filter(|_| self.pin.uses_lfs) {
            remote.lfs("push", commit).await?;
        }
        if !self.snapshots.borrow().superseded && self.push_as_owner(&remote, commit, epoch).await?
        {
            return Ok(None);
        }
        self.snapshots.borrow_mut().superseded = true;
        match commit {
            Some(commit) => self.keep_beside(commit, epoch).await.map(Some),
            None => Ok(None),
        }
    }

    /// Stores a snapshot under a name of its own, which nothing removes, and returns the name.
    pub(super) async fn keep_beside(&self, commit: &str, epoch: u64) -> Result<String, git::Error> {
        let Some(remote) = self.snapshot_remote() else {
            let name = format!("{}.{epoch}", self.wip_ref());
            return self
                .git
                .without_hooks()
                .run(&["update-ref", &name, commit])
                .await
                .map(|_| name);
        };
        let name = format!("{}.{epoch}", self.wip_branch());
        let there = remote.heads(remote.own, &[&name]).await?.remove(&name);
        remote.push(Some(commit), &name, there.as_deref()).await.map(|()| name)
    }

    /// False if the snapshot branch has passed to a later pod, which must not be overwritten.
    async fn push_as_owner(
        &self,
        remote: &Remote<'_>,
        commit: Option<&str>,
        epoch: u64,
    ) -> Result<bool, git::Error> {
        let (wip, expected) = (self.wip_branch(), self.snapshots.borrow().stored.clone());
        let Err(error) = remote.push(commit, &wip, expected.as_deref()).await else {
            return Ok(true);
        };
        let Ok(found) = self.find_snapshot().await else { return Err(error) };
        if found.as_deref() == commit {
            return Ok(true);
        }
        if found == expected {
            return Err(error);
        }
        if let Some(found) = &found {
            let theirs = self.read_snapshot(found).await?.epoch;
            if theirs > epoch {
                return Ok(false);
            }
            // An earlier pod woke up and saved. Its work is not ours to drop.
            if theirs < epoch {
                self.keep_beside(found, theirs).await?;
            }
        }
        remote.push(commit, &wip, found.as_deref()).await.map(|()| true)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::rules::seeded())]

        #[test]
        fn a_snapshot_reads_back_as_it_was_written(
            ids in prop::array::uniform2(prop::option::of("[0-9a-f]{40}")), epoch: u64,
        ) {
            let [tip, merging] = ids;
            let content = Content { tree: "ab".into(), head: "cd".into(), tip, merging, epoch };
            let commit = format!("tree ab\nparent cd\n\n{}", content.commit_args()[4]);
            prop_assert_eq!(Content::parse(&commit), content);
        }
    }
}
