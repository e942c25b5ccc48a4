//! Learns the base and the project's settings, before the work tree or a branch is touched.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::project::{self, Project};
use super::remote::{Heads, Remote};
use super::{Checkout, unfit};
use crate::git::{self, Head};
use crate::protocol::{Failure, ForgeKind, Place, Stage};
use crate::rules::text;

pub struct Survey {
    pub default: String,
    pub default_commit: String,
    pub base: String,
    pub base_ref: String,
    pub project: Project,
    pub forge: ForgeKind,
    pub uses_lfs: bool,
    pub ignored: BTreeSet<PathBuf>,
    pub remote_branches: Vec<String>,
    /// Whether the work tree's `conveyor.toml` is not the one that counts.
    pub local_config_differs: bool,
}

impl Checkout {
    /// `current` is the branch that stands in for a default that the remote does not name.
    pub async fn survey(&self, base: Option<&str>, current: &Head) -> Result<Survey, Failure> {
        let remote = self.remote();
        let heads = match &remote {
            Some(remote) => self.reach(remote).await.map_err(|error| {
                let reason = format!("cannot read the remote {}: {error}", remote.name);
                Failure::transient(Stage::Workspace, reason)
            })?,
            None => Heads::default(),
        };
        if current.commit.is_none() && self.site.place == Place::Pod {
            self.adopt_object_format(&heads).await?;
        }
        let born = current.branch.as_deref().filter(|_| current.commit.is_some());
        let own_branch = born.is_some_and(|branch| branch.starts_with("conveyor/"));
        let guess = if own_branch { base.or(born) } else { born.or(base) };
        let default = heads.default.as_deref().or(guess).ok_or_else(|| match current.commit {
            None => unfit("this repository has no commit yet; make a first one"),
            Some(_) => unfit("HEAD is on no branch and there is no default one; name the base"),
        })?;

        let default_ref = self.find_branch(default, remote.as_ref(), &heads).await?;
        let default_commit = match heads.commits.get(default) {
            Some(commit) => commit.clone(),
            None => self.sealed.git.run(&["rev-parse", "--verify", &default_ref]).await?,
        };
        let config = self.file_at(&default_ref, project::FILE).await?;
        let project = Project::parse(config.as_deref().unwrap_or_default()).map_err(|error| {
            unfit(format!("{} on {default} is broken; fix it there.\n{error}", project::FILE))
        })?;
        let base = base.or(project.base.as_deref()).unwrap_or(default).to_owned();
        let base_ref = if base == default {
            default_ref
        } else {
            self.find_branch(&base, remote.as_ref(), &heads).await?
        };
        let local = std::fs::read(self.root.join(project::FILE)).unwrap_or_default();
        let (uses_lfs, ignored) =
            tokio::try_join!(self.check_lfs(&base_ref), self.ignored_files())?;
        Ok(Survey {
            default: default.to_owned(),
            default_commit,
            uses_lfs,
            ignored,
            forge: project.forge_kind(self.remote_url()),
            local_config_differs: Project::parse(&local).as_ref() != Ok(&project),
            remote_branches: heads.commits.keys().cloned().collect(),
            base,
            base_ref,
            project,
        })
    }

    pub async fn has_branch(&self, branch: &str) -> Result<bool, Failure> {
        Ok(match self.remote() {
            Some(remote) => {
                remote.heads(remote.name, &[branch]).await?.commits.contains_key(branch)
            }
            None => self.sealed.git.resolve([&format!("refs/heads/{branch}")]).await?[0].is_some(),
        })
    }

    /// Makes a parent card's branch at the surveyed base, and makes it the base.
    pub async fn branch_off(&self, branch: &str, survey: &mut Survey) -> Result<(), Failure> {
        let (git, local) = (&self.sealed.git, format!("refs/heads/{branch}"));
        let [own, base] = git.resolve([&local, &survey.base_ref]).await?;
        let commit = own.or(base).ok_or_else(|| unfit("the base has gone"))?;
        survey.base = branch.to_owned();
        survey.base_ref = match self.remote() {
            Some(remote) => {
                remote.push(Some(&commit), branch, None).await?;
                remote.fetch(remote.own, branch, &commit).await?
            }
            None => git.run(&["update-ref", &local, &commit]).await.map(|_| local)?,
        };
        Ok(())
    }

    /// They are the person's, and stay so if an agent rewrites `.gitignore`.
    async fn ignored_files(&self) -> Result<BTreeSet<PathBuf>, Failure> {
        if self.site.place == Place::Pod {
            return Ok(BTreeSet::new());
        }
        let list = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"];
        let names = self.confined_git(&Default::default())?.run(&list).await?;
        Ok(names.split_terminator('\0').map(PathBuf::from).collect())
    }

    async fn reach(&self, remote: &Remote<'_>) -> Result<Heads, git::Error> {
        let heads = remote.heads(remote.name, &["*"]).await?;
        // Without its history there is no merge base. No agent has run yet, so git can be itself.
        let untouched = || self.record().is_ok_and(|r| r.is_none_or(|record| record.released));
        if self.common_dir.join("shallow").exists() && untouched() {
            let deepen = ["fetch", "--quiet", "--no-tags", "--unshallow", "--", remote.name];
            self.plain_git().run(&deepen).await?;
        }
        Ok(heads)
    }

    /// A pod's repository is made before the remote can be asked which hash it uses.
    async fn adopt_object_format(&self, heads: &Heads) -> Result<(), Failure> {
        let is_sha256 = heads.commits.values().any(|commit| commit.len() == 64);
        if !is_sha256 || self.config.get("extensions.objectformat").is_some() {
            return Ok(());
        }
        let git = self.plain_git();
        git.run(&["config", "core.repositoryFormatVersion", "1"]).await?;
        git.run(&["config", "extensions.objectFormat", "sha256"]).await?;
        Err(Failure::transient(
            Stage::Workspace,
            "the remote uses SHA-256, so the clone starts over",
        ))
    }

    /// The ref that holds `branch` at its freshest.
    async fn find_branch(
        &self,
        branch: &str,
        remote: Option<&Remote<'_>>,
        heads: &Heads,
    ) -> Result<String, Failure> {
        if !text::is_branch_name(branch) {
            return Err(unfit(format!("the base {branch:?} is not a branch name")));
        }
        if let Some((remote, commit)) = remote.zip(heads.commits.get(branch)) {
            let fetched = remote.fetch(remote.name, branch, commit).await;
            return fetched.map_err(|error| Failure::transient(Stage::Workspace, error));
        }
        let local = format!("refs/heads/{branch}");
        if self.sealed.git.resolve([&local]).await?[0].is_some() {
            return Ok(local);
        }
        let known: Vec<_> = heads.commits.keys().collect();
        let hint = match known.is_empty() {
            true => "check its spelling".to_owned(),
            false => format!("the remote has {}", text::some_of(&known)),
        };
        Err(unfit(format!("the base branch {branch:?} does not exist; {hint}")))
    }

    pub(super) async fn file_at(
        &self,
        commit: &str,
        path: &str,
    ) -> Result<Option<Vec<u8>>, git::Error> {
        let call = self.sealed.git.call(&["cat-file", "--batch=found", "--follow-symlinks"]);
        let found = call.input(format!("{commit}:{path}\n")).bytes().await?;
        Ok(found.strip_prefix(b"found\n").map(<[u8]>::to_vec))
    }

    async fn check_lfs(&self, commit: &str) -> Result<bool, Failure> {
        let pattern = "^[^#].*filter=lfs";
        let search = ["grep", "--quiet", "-G", pattern, commit, "--", ":(glob)**/.gitattributes"];
        let uses_lfs = self.sealed.git.test(&search).await?;
        let installed = async || self.sealed.git.run(&["lfs", "version"]).await.is_ok();
        if uses_lfs && !(self.config.get("filter.lfs.clean").is_some() && installed().await) {
            return Err(unfit(
                "this repository uses Git LFS, which is not set up here; \
                 install git-lfs and run `git lfs install`",
            ));
        }
        if uses_lfs {
            // The sealed folder links to it, and LFS won't make a folder through a link.
            let store = self.common_dir.join("lfs");
            std::fs::create_dir_all(&store).map_err(crate::disk::at(&store))?;
        }
        Ok(uses_lfs)
    }
}
