//! Commit, merge the fresh base, run the gates once, push: in that order.

use super::changes::{Changes, has_staged};
use super::{Pin, Workspace};
use crate::git::{self, Kind};
use crate::protocol::{Failure, Place, Stage};
use crate::rules::text;
use crate::rules::turn::Work;

pub struct Publication {
    /// The commit that the remote was seen to hold.
    pub head: String,
    pub withheld: Vec<String>,
}

/// The branch that is merged in first, and the ref that it is fetched to.
type Base = (String, String);

/// Where the work in the checkout goes.
pub struct Route {
    /// The remote's branch that gets it.
    pub branch: String,
    pub(super) base: Option<Base>,
    /// What the work is measured from.
    pub(super) since: String,
}

#[derive(Debug)]
pub enum PublishError {
    NoDiff,
    /// The agent can mend it.
    Setback(Stage, String),
    Fatal(Failure),
}

impl<E: Into<Failure>> From<E> for PublishError {
    fn from(error: E) -> Self {
        Self::Fatal(error.into())
    }
}

pub(super) enum Merge {
    Done,
    Conflict(String),
    Refused(String),
}

impl Workspace {
    /// The card's own: to its branch, against its base.
    pub fn route(&self) -> Route {
        let Pin { branch, base, base_ref, .. } = self.pin.clone();
        Route { branch, base: Some((base, base_ref.clone())), since: base_ref }
    }

    /// `published` is the head that was last pushed on this route.
    pub async fn publish(
        &self,
        route: &Route,
        message: &str,
        published: Option<&str>,
        announce: impl Fn(&str, &str),
    ) -> Result<Publication, PublishError> {
        let unreachable = |error| Failure::transient(Stage::Push, error);
        let changes = self.agents_changes().await?;
        self.check_committable(&changes)?;
        let base = route.base.iter().map(|(name, _)| name.as_str());
        let branches: Vec<_> = base.chain([route.branch.as_str()]).collect();
        let withheld = changes.withheld_names();
        let (seen, committed) =
            tokio::join!(self.look(&branches), self.commit(changes, message, &announce));
        committed?;
        let fetched = self.fetch_seen(seen.map_err(unreachable)?).await;
        let pushed = fetched.map_err(unreachable)?.remove(&route.branch);

        // What this card pushed and then rewrote here, it may replace. All else is merged.
        if let Some(theirs) = pushed.as_deref()
            && !(published == Some(theirs) && self.once_held(theirs).await?)
        {
            self.merge_or_hand_back(theirs, &route.branch).await?;
        }
        let (head, behind) = tokio::join!(self.changed_head(&route.since), self.unmerged(route));
        let mut head = head?;
        if let Some((base, base_ref)) = behind?.filter(|_| !self.has_passed(&head.tree)) {
            announce("merge", base);
            self.merge_or_hand_back(base_ref, base).await?;
            head = self.changed_head(&route.since).await?;
        }
        if !self.has_passed(&head.tree) {
            let verdict = self.run_gates(&self.git.context, &announce).await;
            self.remember_gates(verdict.is_ok().then_some(&head.tree)).await?;
            verdict.map_err(|log| PublishError::Setback(Stage::Gates, log))?;
        }
        let head = self.sign_unpushed(head.commit).await?;
        if let Some(remote) = self.checkout.remote() {
            announce("push", &route.branch);
            self.push(&remote, &route.branch, &head, pushed.as_deref())
                .await
                .map_err(PublishError::Fatal)?;
        }
        Ok(Publication { head, withheld })
    }

    /// What git shows of the card's work.
    pub async fn work(&self, published: Option<&str>) -> Result<Work, Failure> {
        self.work_along(&self.route(), published).await
    }

    pub async fn work_along(
        &self,
        route: &Route,
        published: Option<&str>,
    ) -> Result<Work, Failure> {
        let changes = self.agents_changes().await?;
        let head = changes.head.commit.as_deref().unwrap_or("HEAD");
        Ok(if self.has_loose_work(&changes).await? {
            Work::Unpublished
        } else if published == Some(head) {
            Work::Published
        } else if self.differs(&route.since, head).await?
            || self.branch_differs(&route.since, &changes).await?
        {
            Work::Unpublished
        } else {
            Work::None
        })
    }

    /// The files that differ between the base and `head`.
    pub async fn changed_files(&self, head: &str) -> Result<Vec<String>, Failure> {
        self.checkout.files_changed(&self.pin.base_ref, head).await
    }

    /// Work on the card's branch still counts when HEAD has been moved off it.
    async fn branch_differs(&self, since: &str, changes: &Changes) -> Result<bool, git::Error> {
        let elsewhere = changes.head.branch.as_ref() != Some(&self.pin.branch);
        Ok(elsewhere && self.differs(since, &self.branch_ref()).await?)
    }

    async fn differs(&self, since: &str, commit: &str) -> Result<bool, git::Error> {
        let range = format!("{since}...{commit}");
        let plain = ["--no-ext-diff", "--no-textconv", "--ignore-submodules=none"];
        Ok(!self.git.test(&[&["diff", "--quiet"][..], &plain, &[&range, "--"]].concat()).await?)
    }

    pub(super) fn check_committable(&self, changes: &Changes) -> Result<(), PublishError> {
        let branch = &self.pin.branch;
        let setback = |stage, reason| Err(PublishError::Setback(stage, reason));
        let operation = self.checkout.operation_in_progress();
        if let Some(operation) = operation.filter(|operation| *operation != "merge") {
            return setback(
                Stage::Commit,
                format!("A {operation} is half done. Finish or abort it."),
            );
        }
        if changes.head.branch.as_ref() != Some(branch) {
            let at = changes.head.branch.as_deref().unwrap_or("no branch");
            let record =
                self.checkout.record()?.filter(|_| self.checkout.site.place == Place::Local);
            // No agent is sent back to work on a person's own branch.
            if record.is_some_and(|record| record.home.branch.as_deref() == Some(at)) {
                let reason = format!(
                    "HEAD was moved back to {at} during the run; switch to {branch} and resume"
                );
                return Err(Failure::permanent(Stage::Workspace, reason).into());
            }
            let fix = format!("Switch back to {branch} and bring your work with you.");
            return setback(
                Stage::Commit,
                format!("HEAD is on {at}, not the card's branch. {fix}"),
            );
        }
        let unresolved = |change: &&git::Change| {
            let text = || std::fs::read(self.root().join(&change.path)).unwrap_or_default();
            match change.kind {
                Kind::Conflict { both_edited } => !both_edited || has_markers(&text(), true),
                _ => operation.is_some() && has_markers(&text(), false),
            }
        };
        let files: Vec<_> = changes.kept.iter().filter(unresolved).map(git::Change::name).collect();
        if files.is_empty() {
            return Ok(());
        }
        let fix = "Edit out the markers. For a binary or deleted file, `git add` or `git rm` it.";
        setback(
            Stage::Merge,
            format!("Conflicts are unresolved in {}. {fix}", text::some_of(&files)),
        )
    }

    pub(super) async fn commit(
        &self,
        mut changes: Changes,
        message: &str,
        announce: &impl Fn(&str, &str),
    ) -> Result<(), PublishError> {
        // A hook may reformat files and leave them unstaged. The second pass takes those.
        for _ in 0..2 {
            let merging = self.checkout.operation_in_progress().is_some();
            if !merging && !self.has_loose_work(&changes).await? {
                break;
            }
            changes.stage(&self.git).await?;
            if !merging && !has_staged(&self.git).await? {
                break;
            }
            announce("commit", message.lines().next().unwrap_or_default());
            let message = if merging { "Merge, with conflicts resolved" } else { message };
            let commit = self.git.call(&["commit", "--quiet", "--cleanup=whitespace", "--file=-"]);
            commit.input(message).bytes().await.map_err(|error| {
                let hint = self.denial_hint(&error.to_string());
                PublishError::Setback(Stage::Commit, format!("{error}{hint}"))
            })?;
            changes.undo_leaks(&self.git).await?;
            let before = changes.head.commit.take();
            changes = self.agents_changes().await?;
            let head = changes.head.commit.clone().unwrap_or_default();
            if let Err(failure) = self.sign_unpushed(head).await {
                if let Some(before) = before.filter(|_| !merging) {
                    self.git.run(&["reset", "--quiet", "--soft", &before, "--"]).await?;
                }
                return Err(failure.into());
            }
        }
        Ok(())
    }

    pub(super) async fn merge(&self, commit: &str, name: &str) -> Result<Merge, git::Error> {
        self.fetch_contents(commit).await?;
        let message = format!("Merge {name} into {}", self.pin.branch);
        let plain = ["--quiet", "--ff", "--commit", "--no-squash", "--no-autostash", "--no-edit"];
        let args = [&["merge"][..], &plain, &["-m", &message, commit]].concat();
        let Err(error) = self.with_submodules(self.git.run(&args)).await else {
            return Ok(Merge::Done);
        };
        let changes = self.changes().await?.kept;
        let conflicts =
            changes.iter().filter(|change| matches!(change.kind, Kind::Conflict { .. }));
        Ok(match conflicts.map(git::Change::name).collect::<Vec<_>>() {
            files if files.is_empty() => Merge::Refused(error.to_string()),
            files => Merge::Conflict(text::some_of(&files)),
        })
    }

    async fn merge_or_hand_back(&self, commit: &str, name: &str) -> Result<(), PublishError> {
        let reason = match self.merge(commit, name).await? {
            Merge::Done => return Ok(()),
            Merge::Conflict(files) => format!(
                "Merging the remote's {name} left conflicts in {files}. \
                 Resolve them in the files, keeping the intent of both sides."
            ),
            Merge::Refused(why) => format!("The remote's {name} could not be merged: {why}"),
        };
        Err(PublishError::Setback(Stage::Merge, reason))
    }

    /// The route's base, if it has commits that HEAD lacks.
    async fn unmerged<'a>(&self, route: &'a Route) -> Result<Option<&'a Base>, git::Error> {
        let Some(base @ (_, base_ref)) = &route.base else { return Ok(None) };
        Ok((!self.git.is_ancestor(base_ref, "HEAD").await?).then_some(base))
    }

    async fn changed_head(&self, since: &str) -> Result<Tip, PublishError> {
        let (ids, differs) =
            tokio::join!(self.git.resolve(["HEAD", "HEAD^{tree}"]), self.differs(since, "HEAD"));
        match (ids?, differs?) {
            ([Some(commit), Some(tree)], true) => Ok(Tip { commit, tree }),
            _ => Err(PublishError::NoDiff),
        }
    }

    /// Success is the remote showing the commit, whatever the push itself said.
    pub(super) async fn push(
        &self,
        remote: &super::remote::Remote<'_>,
        branch: &str,
        head: &str,
        expected: Option<&str>,
    ) -> Result<(), Failure> {
        let pushed = async {
            if self.pin.uses_lfs {
                remote.lfs("push", head).await?;
            }
            remote.push(Some(head), branch, expected).await
        };
        let pushed = pushed.await;
        let seen = self.fetch_named(branch).await;
        if let Ok(Some(seen)) = &seen
            && self.git.is_ancestor(head, seen).await?
        {
            return Ok(());
        }
        let reason = match pushed.and(seen) {
            Err(error) => error.to_string(),
            Ok(_) => format!("the remote took the push, but its {branch} does not hold {head}"),
        };
        let retryable = !reason.contains("[remote rejected]");
        Err(Failure { stage: Stage::Push, reason, retryable })
    }
}

struct Tip {
    commit: String,
    tree: String,
}

/// A binary file can't show markers, so while git lists it as a conflict it still is one.
fn has_markers(text: &[u8], binary_counts: bool) -> bool {
    let has =
        |marker: &[u8]| text.split(|byte| *byte == b'\n').any(|line| line.starts_with(marker));
    (has(b"<<<<<<< ") && has(b">>>>>>> ")) || (binary_counts && text.contains(&0))
}
