//! Who has a checkout. The locks are on folders that already exist, so taking one changes nothing.

use std::fs::{self, File, TryLockError};
use std::path::Path;
use std::time::Duration;

use super::{Checkout, unfit};
use crate::protocol::{Failure, Place, Stage};
use crate::{disk, process};

pub struct Lock(#[expect(dead_code, reason = "held for its drop")] File);

fn open(folder: &Path) -> Result<File, disk::Error> {
    File::open(folder).map_err(disk::at(folder))
}

impl Checkout {
    /// One `run` for each checkout.
    pub fn lock_for_run(&self) -> Result<Lock, Failure> {
        let file = open(&self.git_dir)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Err(unfit(format!(
                "another run is using {}; wait for it, or use another checkout or worktree",
                self.root.display()
            ))),
            _ => Ok(Lock(file)),
        }
    }

    /// Every session holds this while it lives.
    pub fn join(&self) -> Result<Lock, Failure> {
        let file = open(&self.root)?;
        let _ = file.try_lock_shared();
        Ok(Lock(file))
    }

    /// Waits for the sessions of an earlier pod to end, and clears up after one that was killed.
    pub async fn evict(&self) -> Result<(), Failure> {
        drop(disk::lock(&self.root).await?.ok_or_else(|| {
            let reason = format!("another pod still runs in {}; stop it", self.root.display());
            Failure::transient(Stage::Workspace, reason)
        })?);
        self.sweep_throwaways();
        let Some(record) = self.record()? else { return Ok(()) };
        if let Some(marker) = record.tenant {
            process::stop_leftovers(&marker, Duration::from_secs(2)).await;
            self.clear_git_locks(&record.pin.branch);
        }
        Ok(())
    }

    /// Says that a pod runs here, until it says otherwise.
    pub fn set_tenant(&self, present: bool) -> Result<(), Failure> {
        self.update_record(|record| record.tenant = present.then(process::own_marker))
    }

    /// Git's lock files outlive a git that was killed outright, and would block every later one.
    pub fn clear_git_locks(&self, branch: &str) {
        let remote = self.config.remote().unwrap_or("origin");
        let refs = ["heads", "conveyor/wip", &format!("remotes/{remote}")]
            .map(|under| self.common_dir.join(format!("refs/{under}/{branch}.lock")));
        let own = ["index.lock", "HEAD.lock", "ORIG_HEAD.lock", "AUTO_MERGE.lock"];
        let shared = self.common_dir.join("packed-refs.lock");
        let in_pod = self.site.place == Place::Pod;
        let packing = in_pod.then(|| self.common_dir.join("objects/maintenance.lock"));
        let own = own.map(|name| self.git_dir.join(name));
        for stale in own.iter().chain(&refs).chain([&shared]).chain(&packing) {
            if fs::remove_file(stale).is_ok() {
                tracing::warn!("removed the stale {}", stale.display());
            }
        }
    }
}
