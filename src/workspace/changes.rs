//! The work tree's changes, sorted into what the daemon may record and what it keeps out.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Workspace;
use crate::disk;
use crate::git::{self, Change, Git, Head, Kind, Status};
use crate::protocol::Failure;
use crate::rules::withhold;

pub(super) struct Changes {
    pub head: Head,
    pub kept: Vec<Change>,
    pub withheld: Vec<(Change, &'static str)>,
}

impl Changes {
    pub fn withheld_names(&self) -> Vec<String> {
        self.withheld.iter().map(|(change, why)| format!("{} ({why})", change.name())).collect()
    }

    /// Brings `git`'s index in line with the work tree, but for what is withheld.
    pub async fn stage(&self, git: &Git) -> Result<(), git::Error> {
        let added = self.withheld_files().filter(|change| change.staged);
        update_index(git, &["--force-remove"], added).await?;
        // Deletions go first, since a folder may have taken a file's name.
        let mut edited: Vec<_> = self.kept.iter().filter(|change| change.unstaged).collect();
        edited.sort_by_key(|change| change.kind == Kind::New);
        update_index(git, &["--add", "--remove", "--replace"], edited.into_iter()).await
    }

    /// Takes the withheld files out of the commit just made, where a hook has added them.
    pub async fn undo_leaks(&self, git: &Git) -> Result<(), git::Error> {
        if self.withheld_files().next().is_none() {
            return Ok(());
        }
        let git = git.without_hooks();
        update_index(&git, &["--force-remove"], self.withheld_files()).await?;
        if has_staged(&git).await? {
            let amend = ["--amend", "--no-edit", "--allow-empty", "--cleanup=verbatim"];
            git.run(&[&["commit", "--quiet"][..], &amend].concat()).await?;
        }
        Ok(())
    }

    fn withheld_files(&self) -> impl Iterator<Item = &Change> {
        self.withheld.iter().map(|(change, _)| change).filter(|change| change.kind == Kind::New)
    }
}

pub(super) async fn has_staged(git: &Git) -> Result<bool, git::Error> {
    let same = ["diff-index", "--cached", "--quiet", "--ignore-submodules=none", "HEAD", "--"];
    Ok(!git.test(&same).await?)
}

async fn update_index(
    git: &Git,
    flags: &[&str],
    changes: impl Iterator<Item = &Change>,
) -> Result<(), git::Error> {
    let paths: Vec<u8> =
        changes.flat_map(|change| [change.path.as_os_str().as_bytes(), b"\0"].concat()).collect();
    if !paths.is_empty() {
        let args = [&["update-index"], flags, &["-z", "--stdin"]].concat();
        git.call(&args).input(paths).bytes().await?;
    }
    Ok(())
}

impl Workspace {
    pub(super) async fn changes(&self) -> Result<Changes, git::Error> {
        let Status { head, changes } = Status::read(&self.git).await?;
        let (mut kept, mut withheld) = (Vec::new(), Vec::new());
        let incoming = self.incoming_files().await?;
        for mut change in changes {
            let why = match change.kind {
                Kind::New if incoming.contains(&change.path) => None,
                Kind::New
                    if change.path.ancestors().any(|path| self.pin.ignored.contains(path)) =>
                {
                    Some("ignored when the run began")
                }
                Kind::New => why_withheld(&self.root().join(&change.path)),
                Kind::Submodule { moved: true, .. } if self.lags_behind(&change.path).await => {
                    change.unstaged = false;
                    Some("a submodule that needs `git submodule update`")
                }
                Kind::Submodule { dirty: true, .. } => Some("edits inside a submodule"),
                _ => None,
            };
            let moved =
                matches!(change.kind, Kind::Submodule { .. }) && change.staged | change.unstaged;
            if why.is_none() || moved {
                kept.push(change.clone());
            }
            withheld.extend(why.map(|why| (change, why)));
        }
        Ok(Changes { head, kept, withheld })
    }

    /// The files of a commit that is being merged. To withhold one would be to delete it.
    async fn incoming_files(&self) -> Result<HashSet<PathBuf>, git::Error> {
        if self.checkout.operation_in_progress() != Some("merge") {
            return Ok(HashSet::new());
        }
        let names = self.git.call(&["ls-tree", "-rz", "--name-only", "MERGE_HEAD"]).bytes().await?;
        Ok(names.split(|byte| *byte == 0).map(|name| OsStr::from_bytes(name).into()).collect())
    }

    /// The tree that a commit of `changes` would have. It is built in a copy of the index.
    pub(super) async fn tree_of(&self, changes: &Changes) -> Result<String, Failure> {
        let folder = disk::scratch_dir(&self.checkout.site.tmp())?;
        let (index, copy) = (self.checkout.git_dir.join("index"), folder.path().join("index"));
        if index.exists() {
            copy_with_time(&index, &copy).map_err(disk::at(&copy))?;
        }
        let git = self.git.without_hooks().with_env("GIT_INDEX_FILE", &copy);
        let git = git.with_settings(&["index.skipHash=true", "core.splitIndex=false"]);
        changes.stage(&git).await?;
        Ok(git.run(&["write-tree"]).await?)
    }
}

/// Git rechecks files as new as the index, so the copy must not look newer than it is.
fn copy_with_time(from: &Path, to: &Path) -> std::io::Result<()> {
    let (mut original, mut copy) = (File::open(from)?, File::create(to)?);
    std::io::copy(&mut original, &mut copy)?;
    copy.set_modified(original.metadata()?.modified()?)
}

fn why_withheld(path: &Path) -> Option<&'static str> {
    let entry = fs::symlink_metadata(path).ok().filter(|entry| !entry.is_symlink())?;
    if entry.is_dir() {
        return path.join(".git").exists().then_some("a repository of its own");
    }
    let mut head = Vec::new();
    let read = |file: File| file.take(withhold::HEAD_BYTES as u64).read_to_end(&mut head);
    if !entry.is_file() || File::open(path).and_then(read).is_err() {
        return Some("not a readable file");
    }
    withhold::reason(&path.file_name()?.to_string_lossy(), entry.len(), &head)
}
