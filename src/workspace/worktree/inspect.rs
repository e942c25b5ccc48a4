//! What git shows of a worktree. Each fact that can't be had is unknown, and the rest still count.

use super::Worktree;
use super::shelf::Slot;
use crate::git::Change;
use crate::protocol::Failure;
use crate::protocol::subagents::{Known, Tree, TreeReport};
use crate::workspace::changes::Changes;
use crate::workspace::passed::BYPRODUCT;
use crate::workspace::{Workspace, unfit};

impl Worktree {
    /// `against` is the commit, or the full ref, that its work would be merged into.
    pub async fn inspect(&self, against: &str) -> TreeReport {
        self.workspace.inspect(&self.slot, against).await
    }
}

impl Workspace {
    pub async fn head(&self) -> Option<String> {
        self.git.run(&["rev-parse", "--verify", "HEAD"]).await.ok()
    }

    pub(super) async fn inspect(&self, slot: &Slot, against: &str) -> TreeReport {
        let (branch, base) = (self.pin.branch.clone(), self.pin.base_ref.clone());
        let mut report = TreeReport::unknown(Tree { branch, base, path: slot.folder.clone() });
        if !slot.is_linked() {
            return report;
        }
        let changes = self.agents_changes().await;
        let head = match &changes {
            Ok(changes) => changes.head.commit.clone(),
            Err(_) => self.head().await,
        };
        let on = changes.as_ref().ok().map(|it| it.head.branch.as_deref().unwrap_or("no branch"));
        report.strayed_to = on.filter(|on| *on != self.pin.branch).map(str::to_owned);
        report.uncommitted = known(changes.as_ref().map(uncommitted));
        let Some(head) = head else { return report };
        let conflicts = async { self.conflicts(against, &head, &changes?).await };
        let (commits, changed, conflicts) =
            tokio::join!(self.commits(&head), self.changed_files(&head), conflicts);
        TreeReport {
            head: Known::Is(head),
            commits: known(commits),
            changed: known(changed),
            conflicts: known(conflicts),
            ..report
        }
    }

    async fn commits(&self, head: &str) -> Result<Vec<String>, Failure> {
        let list = ["rev-list", "--reverse", "--no-commit-header", "--format=%h %s", head];
        let lines =
            self.git.run(&[&list[..], &["--not", &self.pin.base_ref, "--"]].concat()).await?;
        Ok(lines.lines().map(str::to_owned).collect())
    }

    /// A merge in memory, which moves no ref and no file.
    async fn conflicts(
        &self,
        against: &str,
        head: &str,
        changes: &Changes,
    ) -> Result<Vec<String>, Failure> {
        let mut work = head.to_owned();
        if !changes.kept.is_empty() {
            let tree = self.tree_of(changes).await?;
            let commit = ["commit-tree", "--no-gpg-sign", &tree, "-p", head, "-m", "Loose edits"];
            work = self.git.run(&commit).await?;
        }
        let merge = self.git.call(&["merge-tree", "--stdin", "--name-only", "--no-messages"]);
        let merged = merge.input(format!("{against} {work}\n")).text().await?;
        // Whether it is clean, the tree, and the files.
        let mut fields = merged.split('\0');
        let clean = fields.next();
        let files = fields.skip(1).take_while(|file| !file.is_empty());
        let files: Vec<_> = files.map(str::to_owned).collect();
        match clean {
            Some("1") => Ok(Vec::new()),
            Some("0") if files.is_empty() => Ok(vec!["a renamed folder".to_owned()]),
            Some("0") => Ok(files),
            _ => Err(unfit("git merge-tree gave no verdict")),
        }
    }
}

/// A file that snapshots leave out counts too. What `setup` wrote does not.
pub(super) fn uncommitted(changes: &Changes) -> Vec<String> {
    let withheld = changes.withheld.iter().filter(|(_, why)| *why != BYPRODUCT);
    let files = changes.kept.iter().chain(withheld.map(|(change, _)| change));
    let mut names: Vec<_> = files.map(Change::name).collect();
    names.sort();
    names.dedup();
    names
}

fn known<T>(seen: Result<T, impl std::fmt::Display>) -> Known<T> {
    seen.inspect_err(|why| tracing::warn!("a worktree was not inspected: {why}")).ok().into()
}
