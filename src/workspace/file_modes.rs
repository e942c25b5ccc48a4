//! Landlock does not guard `chmod`, so a read-only session's turn is checked for it afterwards.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Workspace;
use crate::protocol::Failure;

/// Each file with its inode, which tells whether a person has replaced it meanwhile.
pub struct FileModes(Vec<(PathBuf, u64, fs::Permissions)>);

impl Workspace {
    pub async fn file_modes(&self) -> Result<FileModes, Failure> {
        let list = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"];
        let listed = self.git.call(&list).bytes().await?;
        let files = listed.split(|byte| *byte == 0).map(|name| Path::new(OsStr::from_bytes(name)));
        let names: BTreeSet<_> = files.flat_map(Path::ancestors).collect();
        let git_dir = &self.checkout.common_dir;
        let in_git = [git_dir.clone(), git_dir.join("hooks")].into_iter().flat_map(fs::read_dir);
        let in_git = in_git.flatten().flatten().map(|entry| entry.path());
        let paths = names.into_iter().map(|name| self.root().join(name)).chain([git_dir.clone()]);
        let modes = paths.chain(in_git).filter_map(|path| {
            let entry = fs::symlink_metadata(&path).ok().filter(|entry| !entry.is_symlink())?;
            Some((path, entry.ino(), entry.permissions()))
        });
        Ok(FileModes(modes.collect()))
    }
}

impl FileModes {
    /// Puts back the modes that changed, and names their files.
    pub fn restore(&self) -> Vec<String> {
        let changed = self.0.iter().filter(|(path, before, mode)| {
            let now = fs::symlink_metadata(path);
            now.is_ok_and(|now| now.ino() == *before && now.permissions() != *mode)
        });
        let restored =
            changed.filter(|(path, _, mode)| fs::set_permissions(path, mode.clone()).is_ok());
        restored.map(|(path, ..)| path.display().to_string()).collect()
    }
}
