//! Makes a pod's clone from one that is already on this machine.

use std::path::Path;

use super::Checkout;
use crate::disk;
use crate::git::Head;
use crate::protocol::Failure;

impl Checkout {
    /// Fetches, and then makes `dir` a clone of the same remote with nothing checked out yet.
    pub async fn copy_to(&self, dir: &Path) -> Result<(), Failure> {
        self.survey(None, &Head::default()).await?;
        let parent = dir.parent().unwrap_or(dir);
        disk::private_dir(parent)?;
        let folder = disk::scratch_dir(parent)?;
        let git = self.site.plain_git(folder.path()).without_hooks();
        // Not hard links: an agent could write through them, into every other pod's objects.
        let clone = ["clone", "--quiet", "--no-checkout", "--no-hardlinks", "--origin=origin"];
        let tracking = "--config=remote.origin.fetch=+refs/remotes/origin/*:refs/remotes/origin/*";
        git.run(&[&clone[..], &[tracking, "--", &self.root.to_string_lossy(), "."]].concat())
            .await?;
        git.run(&[
            "config",
            "--replace-all",
            "remote.origin.fetch",
            "+refs/heads/*:refs/remotes/origin/*",
        ])
        .await?;
        git.run(&["config", "remote.origin.url", &self.clone_url()]).await?;
        Ok(std::fs::rename(folder.path(), dir).map_err(disk::at(dir))?)
    }
}
