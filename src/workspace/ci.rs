//! Plain git's CI: `setup` and the gates, on a clean checkout of what a merge would give.

use super::{Workspace, unfit};
use crate::protocol::{Failure, Stage};

pub struct MergeCheck {
    /// The commit of the base that was merged into.
    pub base: String,
    /// `Err` holds the log of the conflict, or of the command that failed.
    pub result: Result<(), String>,
}

impl Workspace {
    /// `head` is a commit of the card's branch.
    pub async fn check_merge(
        &self,
        head: &str,
        announce: impl Fn(&str, &str),
    ) -> Result<MergeCheck, Failure> {
        let unreachable = |error| Failure::transient(Stage::Workspace, error);
        let fetched = self.fetch_all(&[&self.pin.base, &self.pin.branch]).await;
        let fetched = fetched.map_err(unreachable)?.remove(&self.pin.base);
        let [known, commit] = self.git.resolve([&self.pin.base_ref, head]).await?;
        let base = fetched.or(known).ok_or_else(|| unfit("the base has gone"))?;
        let head = commit.ok_or_else(|| unfit(format!("there is no commit {head} to check")))?;
        self.fetch_contents(&head).await.map_err(unreachable)?;

        let checkout = self.throwaway(&base).await?;
        let result = async {
            let merge = ["merge", "--ff", "--commit", "--no-squash", "--no-edit", &head];
            let merged = checkout.git.run(&merge).await;
            merged.map_err(|error| format!("It does not merge into {}: {error}", self.pin.base))?;
            if checkout.dir().join(".gitmodules").exists() {
                let update = ["submodule", "--quiet", "update", "--checkout", "--recursive"];
                checkout.git.run(&update).await.map_err(|error| error.to_string())?;
            }
            self.set_up_and_gate(&checkout.git.context, &announce).await
        };
        let result = result.await;
        Ok(MergeCheck { base, result })
    }
}
