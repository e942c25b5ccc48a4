//! Git leaves a submodule where it was when HEAD moves, and that must not pass for the agent's edit.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::Workspace;
use crate::git::{Kind, Status};

impl Workspace {
    fn has_submodules(&self) -> bool {
        self.root().join(".gitmodules").exists()
    }

    /// Checks out every submodule of a fresh workspace. Returns what the agent must be told.
    pub(super) async fn init_submodules(&self) -> Option<String> {
        if !self.has_submodules() {
            return None;
        }
        let init = ["submodule", "--quiet", "update", "--init", "--checkout", "--recursive"];
        let error = self.git.without_hooks().run(&init).await.err()?;
        Some(format!("The submodules could not be checked out: {error}"))
    }

    /// Runs `step`, and brings along each submodule whose commit it changed.
    pub(super) async fn with_submodules<T>(&self, step: impl Future<Output = T>) -> T {
        let before = self.moved_submodules().await;
        let result = step.await;
        let git = self.git.without_hooks().with_env("GIT_LITERAL_PATHSPECS", "1");
        let update = ["submodule", "update", "--checkout", "--recursive", "--"].map(OsStr::new);
        for path in self.moved_submodules().await.iter().filter(|path| !before.contains(path)) {
            if let Err(error) = git.call(&[&update[..], &[path.as_os_str()]].concat()).bytes().await
            {
                tracing::warn!("the submodule {} stays behind: {error}", path.display());
            }
        }
        result
    }

    async fn moved_submodules(&self) -> Vec<PathBuf> {
        if !self.has_submodules() {
            return Vec::new();
        }
        let changes = Status::read(&self.git).await.unwrap_or_default().changes.into_iter();
        let moved = changes.filter(|c| matches!(c.kind, Kind::Submodule { moved: true, .. }));
        moved.map(|change| change.path).collect()
    }

    /// Whether a checked-out submodule lacks the commit that the index has for it.
    pub(super) async fn lags_behind(&self, submodule: &Path) -> bool {
        let mut inside = self.git.clone();
        inside.context.dir = self.root().join(submodule);
        if !inside.context.dir.join(".git").exists() {
            return false;
        }
        let recorded = self.git.run(&["rev-parse", &format!(":0:{}", submodule.display())]).await;
        let Ok(recorded) = recorded else { return false };
        !inside.is_ancestor(&recorded, "HEAD").await.unwrap_or(false)
    }
}
