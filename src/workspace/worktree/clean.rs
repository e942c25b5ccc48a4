//! Finds a repository's worktrees by their manifests, and removes those that nothing would miss.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::STRANDED;
use super::inspect::uncommitted;
use super::shelf::{Manifest, Shelf, Slot, Stock};
use crate::protocol::Failure;
use crate::protocol::subagents::TreeReport;
use crate::rules::text;
use crate::workspace::{Checkout, Workspace};
use crate::{disk, process};

/// A worktree of ours, in whatever state.
pub struct Stored<'a> {
    checkout: &'a Checkout,
    slot: Slot,
    manifest: Manifest,
}

impl Checkout {
    /// A manifest that can't be read is an `Err` of its own, and its worktree is left alone.
    pub fn worktrees(&self) -> Result<Vec<Result<Stored<'_>, disk::Error>>, Failure> {
        let stored = |slot: Slot| {
            let manifest = slot.manifest().transpose()?;
            Some(manifest.map(|manifest| Stored { checkout: self, slot, manifest }))
        };
        Ok(Shelf::of(self)?.slots().into_iter().filter_map(stored).collect())
    }
}

impl Stored<'_> {
    pub fn card(&self) -> &str {
        &self.manifest.card
    }

    pub fn owner(&self) -> &str {
        &self.manifest.owner
    }

    pub fn branch(&self) -> &str {
        &self.manifest.tree.branch
    }

    pub fn path(&self) -> &Path {
        &self.slot.folder
    }

    /// `against` is the commit that its work would be merged into.
    pub async fn inspect(&self, against: &str) -> TreeReport {
        match self.checkout.workspace_in(&self.slot) {
            Ok(workspace) if self.manifest.whole => workspace.inspect(&self.slot, against).await,
            _ => TreeReport::unknown(self.manifest.tree.clone()),
        }
    }

    /// `Err` says why it was kept. With `ignored`, files that git ignores don't count as work.
    pub async fn remove(&self, ignored: bool, dry_run: bool) -> Result<(), String> {
        let held = self.slot.occupy().ok().filter(|(_, alone)| *alone);
        let _held = held.ok_or("a session is using it")?;
        let cannot_tell =
            |why: &dyn ToString| format!("it can't be inspected: {}", why.to_string());
        // It may have been finished since it was listed.
        let manifest = self.slot.manifest().map_err(|error| cannot_tell(&error))?;
        let manifest = manifest.ok_or("its manifest has gone")?;
        let doubt = self.doubt(&manifest, ignored).await;
        if let Some(why) = doubt.map_err(|failure| cannot_tell(&failure))? {
            return Err(why);
        }
        let remove = || {
            self.slot.save(&Manifest { whole: false, ..manifest })?;
            self.slot.empty()?;
            fs::remove_dir_all(&self.slot.state).map_err(disk::at(&self.slot.state))
        };
        if dry_run { Ok(()) } else { remove().map_err(|error| error.to_string()) }
    }

    async fn doubt(&self, manifest: &Manifest, ignored: bool) -> Result<Option<String>, Failure> {
        let (slot, users) = (&self.slot, process::working_in(&self.slot.folder));
        let why = if !users.is_empty() {
            format!("it is in use by {}", text::some_of(&users))
        } else if slot.has_moved() {
            "it has been moved; `git worktree list` says where".to_owned()
        } else if !manifest.whole {
            return Ok(None);
        } else if slot.entry.join("locked").exists() {
            "it is locked; `git worktree unlock` frees it".to_owned()
        } else if !slot.folder.exists() {
            return Ok(slot.is_detached().then(|| STRANDED.to_owned()));
        } else if !slot.is_linked() {
            "git no longer knows it as this repository's".to_owned()
        } else {
            let stock = Some(manifest.stock).filter(|_| !ignored);
            return self.checkout.workspace_in(slot)?.unsaved(stock).await;
        };
        Ok(Some(why))
    }
}

impl Workspace {
    /// What would be lost with the folder, if anything.
    async fn unsaved(&self, stock: Option<Stock>) -> Result<Option<String>, Failure> {
        if let Some(operation) = self.checkout.operation_in_progress() {
            return Ok(Some(format!("a {operation} is half done")));
        }
        let loose = uncommitted(&self.agents_changes().await?);
        if !loose.is_empty() {
            return Ok(Some(format!("it has uncommitted files: {}", text::some_of(&loose))));
        }
        if let Some(commit) = self.stray_commit().await? {
            return Ok(Some(format!("it has commits that no branch holds, such as {commit}")));
        }
        for folder in inner_repositories(self.root()).map_err(disk::at(self.root()))? {
            let name = folder.strip_prefix(self.root()).unwrap_or(&folder).to_string_lossy();
            if stock.is_some() || !self.git.test(&["check-ignore", "--quiet", "--", &name]).await? {
                return Ok(Some(format!("{name} is a repository of its own")));
            }
        }
        if self.checkout.git_dir.join("modules").exists() {
            return Ok(Some("it has submodules, whose commits may be nowhere else".to_owned()));
        }
        let unwatched = self.unwatched_files().await?;
        if !unwatched.is_empty() {
            return Ok(Some(format!("git is told to overlook {}", text::some_of(&unwatched))));
        }
        let Some(stock) = stock else { return Ok(None) };
        let files = self.ignored_with_times().await?;
        let newer = files.iter().filter(|(_, changed)| *changed > stock.newest);
        let newer: Vec<_> = newer.map(|(name, _)| name).collect();
        Ok((!newer.is_empty() || files.len() > stock.files).then(|| {
            let files = text::some_of(&newer);
            format!("ignored files were written after it was set up: {files}; --ignored drops them")
        }))
    }

    /// A commit that only this worktree knows of. What its branch once held stays in that reflog.
    async fn stray_commit(&self) -> Result<Option<String>, Failure> {
        let log = async |name| self.git.run(&["rev-list", "--walk-reflogs", name, "--"]).await;
        let branch = self.branch_ref();
        let (visited, kept) = (log("HEAD").await?, log(&branch).await.unwrap_or_default());
        let kept = kept.lines().map(|commit| format!("^{commit}\n"));
        let lines: String =
            visited.lines().map(|commit| format!("{commit}\n")).chain(kept).collect();
        let own = ["rev-list", "--max-count=1", "--stdin", "HEAD", "--glob=refs/worktree"];
        let args = [&own[..], &["--not", "--branches", "--tags", "--remotes", "--"]].concat();
        Ok(Some(self.git.call(&args).input(lines).text().await?).filter(|id| !id.is_empty()))
    }

    /// The files that are there, and whose edits `git status` would not show.
    async fn unwatched_files(&self) -> Result<Vec<String>, Failure> {
        let files = self.git.run(&["ls-files", "-v", "-z"]).await?;
        let tagged = files.split('\0').filter_map(|line| line.split_once(' '));
        let unwatched = tagged.filter(|(tag, name)| *tag != "H" && self.root().join(name).exists());
        Ok(unwatched.map(|(_, name)| name.to_owned()).collect())
    }

    pub(super) async fn ignored_stock(&self) -> Result<Stock, Failure> {
        let files = self.ignored_with_times().await?;
        let newest = files.iter().map(|(_, changed)| *changed).max().unwrap_or_default();
        Ok(Stock { files: files.len(), newest })
    }

    async fn ignored_with_times(&self) -> Result<Vec<(String, (i64, i64))>, Failure> {
        let with_time = |file: PathBuf| {
            let entry = fs::symlink_metadata(self.root().join(&file)).ok()?;
            Some((file.display().to_string(), (entry.ctime(), entry.ctime_nsec())))
        };
        Ok(self.ignored_among(&[]).await?.into_iter().filter_map(with_time).collect())
    }
}

/// The folders under `root` that have a `.git`. Git shows little or nothing of what those hold.
fn inner_repositories(root: &Path) -> std::io::Result<Vec<PathBuf>> {
    let (mut found, mut folders) = (Vec::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            if entry.file_name() == ".git" {
                found.extend((folder != root).then(|| folder.clone()));
            } else if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    Ok(found)
}
