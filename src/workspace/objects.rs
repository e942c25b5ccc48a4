//! Keeps a pod's repository small. Each snapshot leaves loose objects, and git's own upkeep is off.

use super::Workspace;
use crate::git;
use crate::protocol::Place;

impl Workspace {
    /// Drops no object, reachable or not. A person's repository is left to its own `git gc`.
    pub async fn pack_loose_objects(&self) -> Result<(), git::Error> {
        if self.checkout.site.place == Place::Pod {
            self.git.run(&["maintenance", "run", "--quiet", "--task=loose-objects"]).await?;
            self.git.run(&["prune-packed", "--quiet"]).await?;
        }
        Ok(())
    }
}
