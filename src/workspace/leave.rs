//! Gives a person their checkout back as they left it, if that can be done without loss.

use super::Workspace;
use crate::git::{Change, Kind, Status};
use crate::protocol::Failure;

impl Workspace {
    /// Saves the work and returns to where the person was. `Ok` names the loose edits that are now
    /// only in the snapshot, and `Err` says why it stayed put.
    pub async fn leave(&self, published: Option<&str>) -> Result<Vec<String>, Failure> {
        let went = self.go_home(published).await;
        self.checkout.update_record(|record| record.released = true)?;
        went
    }

    async fn go_home(&self, published: Option<&str>) -> Result<Vec<String>, Failure> {
        let Some(record) = self.checkout.record()? else { return Ok(Vec::new()) };
        let (changes, stored) = tokio::join!(self.changes(), self.find_snapshot());
        let changes = changes?;
        if changes.head.branch == record.home.branch
            && (record.home.branch.is_some() || changes.head == record.home)
        {
            if changes.kept.is_empty() {
                self.checkout.unpin();
            }
            return Ok(Vec::new());
        }
        let stay = |why: &str| Err(super::unfit(why));
        if changes.head.branch.as_ref() != Some(&self.pin.branch) {
            return stay("HEAD has been moved off the card's branch");
        }
        if self.checkout.operation_in_progress().is_some_and(|operation| operation != "merge") {
            return stay("a rebase or cherry-pick is half done");
        }
        if changes.withheld.iter().any(|(change, _)| change.kind != Kind::New) {
            return stay("a submodule has edits that no ref holds");
        }

        let stored = stored?;
        let is_all_pushed = changes.kept.is_empty()
            && self.checkout.operation_in_progress().is_none()
            && changes.head.commit.as_deref() == published;
        self.snapshots.borrow_mut().stored.clone_from(&stored);
        if stored.is_some() || !is_all_pushed {
            self.save(published).await?;
        }
        let quiet = self.git.without_hooks();
        let snapshot = self.snapshots.borrow().stored.clone();
        if !record.entered && !changes.kept.is_empty() {
            return stay("there are edits that no ref holds");
        }
        self.checkout.update_record(|record| record.entered = false)?;
        if let Some(snapshot) = snapshot.filter(|_| record.entered) {
            // With HEAD on the snapshot the tree is clean, and git's own checks guard the switch.
            quiet.run(&["update-ref", "--no-deref", "HEAD", &snapshot]).await?;
            quiet.run(&["reset", "--quiet"]).await?;
        }
        let home = match (&record.home.branch, &record.home.commit) {
            (Some(branch), _) => ["--", branch],
            (None, commit) => ["--detach", commit.as_deref().unwrap_or("HEAD")],
        };
        if let Err(error) = self.switch(&home, record.home.branch.as_deref()).await {
            return self.turn_back(error.into(), record.entered).await;
        }
        if published.is_none()
            && self.git.is_ancestor(&self.branch_ref(), &self.pin.base_ref).await?
        {
            quiet.run(&["update-ref", "-d", &self.branch_ref()]).await?;
        }
        let left = Status::read(&self.git).await?.changes;
        if left.is_empty() {
            self.checkout.unpin();
        }
        self.checkout
            .update_record(|record| record.left_behind = left.iter().map(Change::name).collect())?;
        Ok(changes.kept.iter().map(Change::name).collect())
    }

    /// A switch that failed before it moved leaves HEAD on the snapshot, which is no place to be.
    async fn turn_back(&self, why: Failure, entered: bool) -> Result<Vec<String>, Failure> {
        let quiet = self.git.without_hooks();
        let stored = self.snapshots.borrow().stored.clone();
        let head = self.changes().await?.head;
        if head.branch.is_none() && head.commit == stored {
            quiet.run(&["symbolic-ref", "HEAD", &self.branch_ref()]).await?;
            quiet.run(&["reset", "--quiet"]).await?;
        }
        self.checkout.update_record(|record| record.entered = entered)?;
        Err(why)
    }

    /// The commit that the card's branch is at, if there is such a branch.
    pub async fn tip(&self) -> Option<String> {
        self.git.resolve([&self.branch_ref()]).await.ok()?[0].clone()
    }
}
