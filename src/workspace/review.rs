//! A reviewer's own checkout of the commit under review, apart from the builder's tree.

use std::path::PathBuf;

use super::throwaway::Throwaway;
use super::{Workspace, unfit};
use crate::protocol::Failure;
use crate::rules::text;

pub struct ReviewCheckout {
    pub dir: PathBuf,
    pub head: String,
    checkout: Throwaway,
}

impl Workspace {
    /// `wanted` is a branch or a commit. By default it is the card's branch as pushed.
    pub async fn review_checkout(&self, wanted: Option<&str>) -> Result<ReviewCheckout, Failure> {
        let wanted = wanted.unwrap_or(&self.pin.branch).trim_start_matches("refs/heads/");
        let head = self.find_commit(wanted).await?;
        let checkout = self.throwaway(&head).await?;
        Ok(ReviewCheckout { dir: checkout.dir().to_owned(), head, checkout })
    }

    async fn find_commit(&self, wanted: &str) -> Result<String, Failure> {
        if !text::is_branch_name(wanted) {
            return Err(unfit(format!("{wanted:?} is not a branch or a commit")));
        }
        if let Some(pushed) = self.fetch_named(wanted).await? {
            return Ok(pushed);
        }
        if let Some(remote) = self.checkout.remote() {
            // A forge's own ref, such as `refs/pull/7/head`, or a commit of the card's branch.
            let copy = format!("refs/conveyor/review/{}", self.pin.branch);
            let fetch =
                ["fetch", "--quiet", "--no-tags", "--", remote.name, &format!("+{wanted}:{copy}")];
            if remote.git.run(&fetch).await.is_ok() {
                let commit = remote.git.run(&["rev-parse", &copy]).await?;
                remote.git.run(&["update-ref", "-d", &copy]).await?;
                return Ok(commit);
            }
            self.fetch_branch().await?;
        }
        let [commit] = self.git.resolve([&format!("{wanted}^{{commit}}")]).await?;
        commit.ok_or_else(|| unfit(format!("there is no {wanted} to review; push it first")))
    }
}

impl ReviewCheckout {
    pub fn remove(&self) {
        self.checkout.remove();
    }
}
