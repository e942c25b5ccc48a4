//! Makes a worktree. Any step may be cut short, and the next try then starts over.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::STRANDED;
use super::shelf::{Manifest, Shelf, Slot};
use crate::disk;
use crate::git::Git;
use crate::process::{Context, Paths};
use crate::protocol::subagents::Tree;
use crate::protocol::{Failure, Stage};
use crate::workspace::{Pin, Workspace, unfit};

const COPY_LIMIT: Duration = Duration::from_secs(600);
/// Few enough for any command line.
const COPIED_AT_ONCE: usize = 256;

impl Workspace {
    /// Returns what the agent must be told.
    pub(super) async fn create(
        &self,
        slot: &Slot,
        tree: &Tree,
        owner: &str,
    ) -> Result<Vec<String>, Failure> {
        let earlier = slot.manifest()?;
        if slot.has_moved() || (slot.folder.exists() && earlier.is_none()) {
            let path = slot.folder.display();
            return Err(unfit(format!("{path} is not as we left it; choose another branch")));
        }
        if earlier.is_some_and(|earlier| earlier.whole) && slot.is_detached() {
            return Err(unfit(format!(
                "the worktree of {} stays as it is: {STRANDED}",
                tree.branch
            )));
        }
        let manifest = Manifest {
            card: self.pin.card.clone(),
            owner: owner.to_owned(),
            tree: Tree { path: slot.folder.clone(), ..tree.clone() },
            whole: false,
            stock: Default::default(),
        };
        slot.save(&manifest)?;
        slot.empty()?;
        disk::private_dir(&slot.folder)?;
        let included = self.included_files().await?;
        self.save_record_for(slot, tree, Pin { ignored: included.clone(), ..self.pin.clone() })?;
        let inside = self.checkout.workspace_in(slot)?;

        let saved = self.snapshot_of(&tree.branch).await?;
        let content = match &saved {
            Some(commit) => Some(self.read_snapshot(commit).await?),
            None => None,
        };
        let tip = content.as_ref().map(|saved| saved.tip.as_deref().unwrap_or(&saved.head));
        self.add(slot, &tree.branch, tip.unwrap_or(&tree.base)).await?;
        let check_out = ["reset", "--quiet", "--hard", "--no-recurse-submodules"];
        inside.git.without_hooks().run(&check_out).await?;
        let mut notes = Vec::from_iter(inside.init_submodules().await);
        if let Some((commit, content)) = saved.zip(content) {
            notes.extend(inside.restore(&commit, &content).await?);
        }
        self.copy(&included, &slot.folder).await?;
        slot.save(&Manifest { whole: true, stock: inside.ignored_stock().await?, ..manifest })?;
        Ok(notes)
    }

    /// What an earlier pod saved of it, fetched.
    pub(super) async fn snapshot_of(&self, branch: &str) -> Result<Option<String>, Failure> {
        if self.snapshot_remote().is_none() {
            return Ok(None);
        }
        let found = self.find_snapshot_of(branch).await;
        found.map_err(|error| Failure::transient(Stage::Workspace, error))
    }

    /// Registers the folder with git, on `branch`. A branch that exists stays where it is.
    async fn add(&self, slot: &Slot, branch: &str, start: &str) -> Result<(), Failure> {
        let [tip] = self.git.resolve([&format!("refs/heads/{branch}")]).await?;
        self.fetch_contents(tip.as_deref().unwrap_or(start)).await?;
        let path = slot.folder.to_string_lossy();
        let target = match tip {
            Some(_) => vec!["--", &path, branch],
            None => vec!["--no-track", "-b", branch, "--", &path, start],
        };
        let _one_at_a_time = Shelf::of(&self.checkout)?.lock().await?;
        let add = [&["worktree", "add", "--quiet", "--no-checkout"][..], &target].concat();
        let git = Git::new(self.reaching(&slot.folder)?, self.checkout.site.git_timeout);
        Ok(git.without_hooks().run(&add).await.map(drop)?)
    }

    /// In this checkout, with a builder's limits and the right to write in `folder`.
    fn reaching(&self, folder: &Path) -> Result<Context, Failure> {
        self.agent_context(true, Paths { writable: vec![folder.to_owned()], ..Paths::default() })
    }

    /// Copies the ignored files that `conveyor.toml` lists into another checkout.
    pub async fn bring_ignored(&self, to: &Path) -> Result<(), Failure> {
        self.copy(&self.included_files().await?, to).await
    }

    /// The ignored files of this checkout that `conveyor.toml` lists.
    async fn included_files(&self) -> Result<BTreeSet<PathBuf>, Failure> {
        let listed = &self.pin.project.worktree.include;
        if listed.is_empty() {
            return Ok(BTreeSet::new());
        }
        let files = self.ignored_among(listed).await;
        files.map_err(|error| unfit(format!("check `include` under [worktree]: {error}")))
    }

    pub(super) async fn ignored_among(
        &self,
        patterns: &[String],
    ) -> Result<BTreeSet<PathBuf>, crate::git::Error> {
        let mut list = vec!["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--"];
        list.extend(patterns.iter().map(String::as_str));
        let names = self.git.call(&list).bytes().await?;
        let names = names.split(|byte| *byte == 0).filter(|name| !name.is_empty());
        Ok(names.map(|name| OsStr::from_bytes(name).into()).collect())
    }

    /// With an agent's limits, since an agent may have put a link where a file or a folder was.
    async fn copy(&self, files: &BTreeSet<PathBuf>, to: &Path) -> Result<(), Failure> {
        let is_absent = |file: &&PathBuf| fs::symlink_metadata(to.join(file)).is_err();
        let files: Vec<_> = files.iter().filter(is_absent).collect();
        for batch in files.chunks(COPIED_AT_ONCE) {
            let copy = self.reaching(to)?.command("cp").args(["-pPR", "--parents", "--"]);
            let why = match copy.args(batch).args([to]).output(COPY_LIMIT).await {
                Ok(output) if output.status.success() => continue,
                Ok(output) => output.log,
                Err(error) => format!("cp {error}"),
            };
            let reason = format!("the files under [worktree] could not be copied: {why}");
            return Err(Failure::transient(Stage::Workspace, reason.trim_end()));
        }
        Ok(())
    }
}
