//! Everything that holds a credential or a signing key: fetches, pushes and signatures.
//!
//! These run unconfined, so nothing that an agent wrote may take effect in them. They use a sealed
//! git folder, which shares the repository's objects and refs and has settings copied from before
//! any agent ran, and no hooks.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::disk;
use crate::git::{Commits, Config, Error, Git, share_trust};

pub(super) struct Sealed {
    pub dir: PathBuf,
    pub git: Git,
}

impl Sealed {
    pub fn at(dir: PathBuf, plain: &Git) -> Self {
        let stalled = ["http.lowSpeedLimit=1", "http.lowSpeedTime=60"];
        let mut git = plain.without_hooks().with_settings(&stalled);
        git = git.with_env("GIT_DIR", &dir).with_env("GIT_CONFIG_GLOBAL", dir.join("global"));
        git = git.with_env("GIT_CONFIG_NOSYSTEM", "1");
        share_trust(&mut git.context.env);
        Self { dir, git }
    }

    pub fn fill(&self, config: &Config, common_dir: &Path) -> Result<(), disk::Error> {
        let _ = fs::remove_dir_all(&self.dir);
        let bare = "[core]\n\tbare = true\n\tlogAllRefUpdates = false\n";
        disk::replace(&self.dir.join("config"), config.to_file(true) + bare)?;
        disk::replace(&self.dir.join("global"), config.to_file(false))?;
        self.point_head_at("refs/heads/.invalid")?;
        for shared in ["objects", "refs", "packed-refs", "reftable", "shallow", "lfs"] {
            symlink(common_dir.join(shared), self.dir.join(shared)).map_err(disk::at(&self.dir))?;
        }
        Ok(())
    }

    /// LFS reads its settings from HEAD's tree, which should be the base's and not the agent's.
    pub fn point_head_at(&self, name: &str) -> Result<(), disk::Error> {
        disk::replace(&self.dir.join("HEAD"), format!("ref: {name}\n"))
    }
}

pub(super) struct Remote<'a> {
    pub name: &'a str,
    /// Where the card's own branches go, which a `pushurl` makes another place than the base's.
    pub own: &'a str,
    pub git: &'a Git,
}

#[derive(Debug, Default)]
pub(super) struct Heads {
    pub default: Option<String>,
    pub commits: Commits,
}

/// What a remote was seen to hold, before any of it is fetched.
pub(super) struct Sighting<'a> {
    at: &'a str,
    commits: Commits,
    /// The branches whose tracking refs say otherwise.
    stale: Vec<String>,
}

impl Remote<'_> {
    pub fn tracking(&self, branch: &str) -> String {
        format!("refs/remotes/{}/{branch}", self.name)
    }

    /// Every branch, and which is the default.
    pub async fn all_heads(&self) -> Result<Heads, Error> {
        self.list(&["ls-remote", "--symref", "--", self.name, "HEAD", "refs/heads/*"]).await
    }

    /// The commit of each of `branches` that `at` has.
    pub async fn heads(&self, at: &str, branches: &[&str]) -> Result<Commits, Error> {
        // Git matches names on this side. `--heads` spares the forge listing every pull request.
        let mut args = ["ls-remote", "--heads", "--", at].map(str::to_owned).to_vec();
        args.extend(branches.iter().map(|branch| format!("refs/heads/{branch}")));
        let mut commits = self.list(&args).await?.commits;
        commits.retain(|branch, _| branches.contains(&branch.as_str()));
        Ok(commits)
    }

    async fn list(&self, args: &[impl AsRef<OsStr>]) -> Result<Heads, Error> {
        let mut heads = Heads::default();
        for line in self.git.call(args).quick().text().await?.lines() {
            let Some((value, name)) = line.split_once('\t') else { continue };
            match (value.strip_prefix("ref: refs/heads/"), name.strip_prefix("refs/heads/")) {
                (Some(default), _) if name == "HEAD" => heads.default = Some(default.to_owned()),
                (None, Some(branch)) => drop(heads.commits.insert(branch.into(), value.into())),
                _ => {}
            }
        }
        Ok(heads)
    }

    /// Writes nothing, so it can run beside any other git.
    pub async fn look<'a>(&self, at: &'a str, branches: &[&str]) -> Result<Sighting<'a>, Error> {
        let tracking: Vec<_> = branches.iter().map(|branch| self.tracking(branch)).collect();
        let (commits, known) = tokio::join!(self.heads(at, branches), self.git.refs(&tracking));
        let (commits, known) = (commits?, known?);
        let is_stale = |branch: &&String| known.get(&self.tracking(branch)) != commits.get(*branch);
        let stale = commits.keys().filter(is_stale).cloned().collect();
        Ok(Sighting { at, commits, stale })
    }

    /// Brings each tracking ref to the commit that was seen, or later.
    pub async fn fetch_seen(&self, seen: Sighting<'_>) -> Result<Commits, Error> {
        if !seen.stale.is_empty() {
            self.fetch(seen.at, &seen.stale).await?;
        }
        Ok(seen.commits)
    }

    /// [`Self::heads`], with their commits fetched.
    pub async fn sync(&self, at: &str, branches: &[&str]) -> Result<Commits, Error> {
        self.fetch_seen(self.look(at, branches).await?).await
    }

    /// The branch's tracking ref, which is fetched unless `known` has it at `commit`.
    pub async fn track(
        &self,
        from: &str,
        branch: &str,
        commit: &str,
        known: &Commits,
    ) -> Result<String, Error> {
        let tracking = self.tracking(branch);
        if known.get(&tracking).map(String::as_str) != Some(commit) {
            self.fetch(from, &[branch]).await?;
        }
        Ok(tracking)
    }

    async fn fetch(&self, from: &str, branches: &[impl AsRef<str>]) -> Result<(), Error> {
        let quiet = ["--quiet", "--no-tags", "--no-prune", "--no-write-fetch-head"];
        let refspec = |branch: &str| format!("+refs/heads/{branch}:{}", self.tracking(branch));
        let refspecs: Vec<_> = branches.iter().map(|branch| refspec(branch.as_ref())).collect();
        let mut args = [&["fetch"][..], &quiet, &["--no-recurse-submodules", "--", from]].concat();
        args.extend(refspecs.iter().map(String::as_str));
        self.git.run(&args).await.map(drop)
    }

    /// Moves `branch` to `commit`, or deletes it, only if it is still at `expected`.
    pub async fn push(
        &self,
        commit: Option<&str>,
        branch: &str,
        expected: Option<&str>,
    ) -> Result<(), Error> {
        let lease = format!("--force-with-lease=refs/heads/{branch}:{}", expected.unwrap_or(""));
        let refspec = format!("{}:refs/heads/{branch}", commit.unwrap_or(""));
        let plain = ["--no-verify", "--no-follow-tags", "--no-signed", "--recurse-submodules=no"];
        let rest = ["--quiet", &lease, "--", self.name, &refspec];
        self.git.run(&[&["push"][..], &plain, &rest].concat()).await.map(drop)
    }

    /// LFS normally moves its files from hooks and filters, which hold no credential here.
    pub async fn lfs(&self, direction: &str, commit: &str) -> Result<(), Error> {
        self.git.run(&["lfs", direction, self.name, commit]).await.map(drop)
    }
}
