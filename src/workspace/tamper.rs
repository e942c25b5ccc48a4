//! Notices changes to what a builder can write and a person's own programs would later run.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Checkout, Workspace};
use crate::protocol::Failure;
use crate::rules::text;

/// Deep enough for a skill's scripts and for a nested submodule's hooks.
const DEPTH: usize = 5;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Fingerprints {
    roots: Vec<PathBuf>,
    marks: BTreeMap<String, String>,
}

impl Fingerprints {
    pub fn take(checkout: &Checkout, agent_files: &[PathBuf]) -> Self {
        let Checkout { root, git_dir, common_dir, config, .. } = checkout;
        let mut roots: Vec<_> = agent_files.iter().map(|file| root.join(file)).collect();
        roots.extend(["config", "hooks", "info/attributes", "modules"].map(|p| common_dir.join(p)));
        roots.extend(["config.worktree", "commondir"].map(|name| git_dir.join(name)));
        roots.extend(config.get("core.hookspath").map(|hooks| root.join(hooks)));
        roots.extend(Some(root.join(".git")).filter(|pointer| pointer.is_file()));
        Self::of(roots)
    }

    fn of(roots: Vec<PathBuf>) -> Self {
        let mut marks = BTreeMap::new();
        roots.iter().for_each(|root| walk(root, DEPTH, &mut marks));
        Self { roots, marks }
    }
}

fn walk(path: &Path, depth: usize, marks: &mut BTreeMap<String, String>) {
    let Ok(entry) = fs::symlink_metadata(path) else { return };
    if !entry.is_dir() {
        marks.insert(path.display().to_string(), mark(path, &entry));
    } else if depth > 0 && path.join("objects").is_dir() {
        ["config", "hooks", "modules"]
            .iter()
            .for_each(|name| walk(&path.join(name), depth - 1, marks));
    } else if depth > 0 {
        let children = fs::read_dir(path).into_iter().flatten().flatten();
        children.for_each(|child| walk(&child.path(), depth - 1, marks));
    }
}

/// By content, since a switch of branches rewrites files without changing them.
pub(super) fn mark(path: &Path, entry: &fs::Metadata) -> String {
    let mut content = match entry.is_file() && entry.len() < 1 << 20 {
        true => fs::read(path).unwrap_or_default(),
        false => format!("{} {}", entry.ctime(), entry.ctime_nsec()).into_bytes(),
    };
    if path.ends_with("config") {
        content = without_upstreams(&String::from_utf8_lossy(&content)).into_bytes();
    }
    format!("{} {}", entry.mode() & 0o100 != 0, text::digest(&content))
}

/// Git writes a branch's upstream in ordinary use, and it runs nothing.
fn without_upstreams(config: &str) -> String {
    let is_upstream = |line: &&str| {
        let plain = |value: &str| value.chars().all(|c| c.is_alphanumeric() || "/-_.".contains(c));
        let header = line.strip_prefix("[branch \"").and_then(|rest| rest.strip_suffix("\"]"));
        let value = ["\tremote = ", "\tmerge = "].iter().find_map(|key| line.strip_prefix(key));
        header.or(value).is_some_and(plain)
    };
    config.lines().filter(|line| !is_upstream(line)).collect::<Vec<_>>().join("\n")
}

impl Workspace {
    /// The watched files that were added, changed or removed since this was last asked.
    pub fn tampered(&self) -> Result<Vec<String>, Failure> {
        let Some(before) = self.checkout.record()?.map(|record| record.fingerprints) else {
            return Ok(Vec::new());
        };
        let now = Fingerprints::of(before.roots);
        let paths: BTreeSet<_> = before.marks.keys().chain(now.marks.keys()).collect();
        let differs = |path: &&String| before.marks.get(*path) != now.marks.get(*path);
        let changed: Vec<_> = paths.into_iter().filter(differs).cloned().collect();
        if !changed.is_empty() {
            self.checkout.update_record(|record| record.fingerprints = now)?;
        }
        Ok(changed)
    }

    /// Takes the files as they are now for the starting point.
    pub fn trust_as_it_stands(&self) -> Result<(), Failure> {
        self.tampered().map(drop)
    }
}
