//! A checkout of one commit apart from the card's own, which leaves no trace in the repository.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::project::Project;
use super::worktree::Shelf;
use super::{Checkout, Survey, Workspace, sandbox};
use crate::disk;
use crate::git::Git;
use crate::process::Paths;
use crate::protocol::Failure;

const PREFIX: &str = "conveyor-throwaway-";

/// A linked worktree that goes when this is dropped.
pub struct Throwaway {
    /// Runs in it, with a builder's limits and no hooks.
    pub(super) git: Git,
    /// Git's own record of the worktree.
    entry: PathBuf,
    /// Tells a sweep that its owner lives.
    _in_use: File,
}

impl Workspace {
    pub(super) async fn throwaway(&self, commit: &str) -> Result<Throwaway, Failure> {
        self.fetch_contents(commit).await?;
        self.checkout.throwaway(commit, &self.pin.project).await
    }
}

impl Throwaway {
    pub fn dir(&self) -> &Path {
        &self.git.context.dir
    }

    pub(super) fn remove(&self) {
        let _ = (fs::remove_dir_all(&self.entry), self.dir().parent().map(disk::remove_tree));
    }
}

impl Drop for Throwaway {
    fn drop(&mut self) {
        self.remove();
    }
}

impl Checkout {
    /// A checkout of the surveyed base, for a run that must leave this one alone.
    pub async fn aside(&self, survey: &Survey) -> Result<Throwaway, Failure> {
        self.throwaway(&survey.base_ref, &survey.project).await
    }

    async fn throwaway(&self, commit: &str, project: &Project) -> Result<Throwaway, Failure> {
        self.sweep_throwaways();
        let id = &crate::process::unique()[..12];
        let name = format!("{PREFIX}{id}");
        // The lock is on a folder around it, since a pod that works in it locks the checkout's own.
        let holder = self.site.scratch.join(id);
        let dir = holder.join(&name);
        disk::private_dir(&dir)?;
        let in_use = File::open(&holder).and_then(|folder| folder.lock().map(|()| folder));
        let paths = Paths { writable: vec![dir.clone()], ..Paths::default() };
        let context = sandbox::context(self, true, &project.sandbox, paths)?;
        let outside = Git::new(context, self.site.git_timeout).without_hooks();
        let mut git = outside.clone();
        git.context.dir = dir.clone();
        let entry = self.common_dir.join("worktrees").join(name);
        let throwaway = Throwaway { git, entry, _in_use: in_use.map_err(disk::at(&dir))? };
        let path = dir.to_string_lossy();
        let _one_at_a_time = Shelf::of(self)?.lock().await?;
        outside.run(&["worktree", "add", "--quiet", "--detach", "--", &path, commit]).await?;
        Ok(throwaway)
    }

    /// Makes git forget the throwaway checkouts of processes that were killed.
    pub(super) fn sweep_throwaways(&self) {
        let entries = fs::read_dir(self.common_dir.join("worktrees")).into_iter().flatten();
        let is_ours =
            |entry: &fs::DirEntry| entry.file_name().to_string_lossy().starts_with(PREFIX);
        for entry in entries.flatten().filter(is_ours).map(|entry| entry.path()) {
            if is_abandoned(&entry) {
                let _ = fs::remove_dir_all(entry);
            }
        }
    }
}

fn is_abandoned(entry: &Path) -> bool {
    // Without this file git does not list it, and may be making it at this moment.
    let Ok(pointer) = disk::open_plain(&entry.join("gitdir")).and_then(std::io::read_to_string)
    else {
        return false;
    };
    // The pointer names the checkout's `.git`. The slash keeps anything but a folder from opening.
    let Some(dir) = pointer.trim_end().strip_suffix("/.git") else { return false };
    File::open(entry.join(format!("{dir}/../"))).map_or(true, |folder| folder.try_lock().is_ok())
}
