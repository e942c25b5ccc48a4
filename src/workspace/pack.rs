//! A pack's children are built one after another on the pack's own branch, in its one checkout.

use super::publish::Route;
use super::{Workspace, unfit};
use crate::protocol::{Failure, ForgeKind, Place, Stage};

impl Workspace {
    /// Whether each child has a branch and a pull request of its own.
    pub fn children_have_pulls(&self) -> bool {
        self.checkout.site.place == Place::Local
            && self.checkout.remote().is_some_and(|remote| remote.own == remote.name)
            && self.pin.project.forge_kind(self.checkout.remote_url()) != ForgeKind::Other
    }

    /// For the work that follows `since`. With no branch of its own, it goes to the pack's.
    pub fn child_route(&self, since: &str, branch: Option<&str>) -> Route {
        let pack = &self.pin.branch;
        let remote = self.checkout.remote().filter(|_| branch.is_some());
        Route {
            branch: branch.unwrap_or(pack).to_owned(),
            base: remote.map(|remote| (pack.clone(), remote.tracking(pack))),
            since: since.to_owned(),
        }
    }

    /// Makes the pack's branch on the remote, for children's pull requests to go into.
    pub async fn share_branch(&self) -> Result<(), Failure> {
        let remote = self.checkout.remote().ok_or_else(|| unfit("there is no remote"))?;
        if self.fetch_branch().await?.is_none() {
            let base = self.base_commit().await?;
            let pushed = remote.push(Some(&base), &self.pin.branch, None).await;
            pushed.map_err(|error| Failure::transient(Stage::Push, error))?;
        }
        Ok(())
    }

    /// Brings in what has landed elsewhere. Returns what the agent must be told, if it can't.
    pub async fn take_in_landed(&self) -> Result<Option<String>, Failure> {
        match self.fetch_branch().await.map_err(|error| Failure::transient(Stage::Push, error))? {
            Some(tip) => self.catch_up(&tip, &self.pin.branch).await,
            None => Ok(None),
        }
    }

    /// Merges a branch, of the remote if there is one. Returns what the agent must be told.
    pub async fn take_in(&self, branch: &str) -> Result<Option<String>, Failure> {
        match self.checkout.remote() {
            Some(_) => self.pull(Some(branch)).await,
            None => self.catch_up(&format!("refs/heads/{branch}"), branch).await,
        }
    }

    /// Merges what a pod or a person has pushed to a child's branch.
    pub async fn take_in_child(&self, branch: &str) -> Result<Option<String>, Failure> {
        match self.fetch_named(branch).await? {
            Some(tip) if !self.once_held(&tip).await? => self.catch_up(&tip, branch).await,
            _ => Ok(None),
        }
    }

    /// A child may have begun in another checkout, on a commit that was never pushed.
    pub async fn start_of_child(&self, since: &str) -> Result<String, Failure> {
        let [start, head] = self.git.resolve([&format!("{since}^{{commit}}"), "HEAD"]).await?;
        start.or(head).ok_or_else(|| unfit("the checkout has no commit"))
    }

    /// Drops a child's work from the checkout, which then shows what has landed and no more.
    /// Whatever its pull request does not hold is kept first, under the name that is returned.
    pub async fn clear_child(
        &self,
        since: &str,
        published: Option<&str>,
    ) -> Result<Option<String>, Failure> {
        let since = self.start_of_child(since).await?;
        let landed = match self.fetch_branch().await? {
            Some(tip) if !self.git.is_ancestor(&tip, &since).await? => tip,
            _ => since,
        };
        let (changes, git) = (self.agents_changes().await?, self.git.without_hooks());
        let head = changes.head.commit.as_deref();
        if changes.head.branch.as_ref() != Some(&self.pin.branch) {
            return Err(unfit(format!("HEAD has been moved off {}", self.pin.branch)));
        }
        let is_held = head == Some(&landed) || self.have_landed([head, None], published).await?;
        let mut kept = None;
        if !(is_held && changes.kept.is_empty()) {
            let (tree, message) = (self.tree_of(&changes).await?, "Work set aside [skip ci]");
            let args = ["commit-tree", "--no-gpg-sign", &tree, "-p", "HEAD", "-m", message];
            let commit = git.run(&args).await?;
            kept = Some(self.keep_beside(&commit, crate::process::now()).await?);
            git.run(&["reset", "--quiet", &commit, "--"]).await?;
        }
        self.fetch_contents(&landed).await?;
        self.with_submodules(git.run(&["reset", "--quiet", "--keep", &landed, "--"])).await?;
        Ok(kept)
    }
}
