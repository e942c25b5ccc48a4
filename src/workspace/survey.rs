//! Learns the base and the project's settings, before the work tree or a branch is touched.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::project::{self, Project};
use super::remote::Heads;
use super::{Checkout, site, unfit};
use crate::git::{self, Commits, Head};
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
    /// Names that a new card's branch can't have.
    pub taken_branches: Vec<String>,
    /// Whether the work tree's `conveyor.toml` is not the one that counts.
    pub local_config_differs: bool,
}

impl Checkout {
    /// `current` is the branch that stands in for a default that the remote does not name.
    pub async fn survey(&self, base: Option<&str>, current: &Head) -> Result<Survey, Failure> {
        let (heads, known, ignored) =
            tokio::join!(self.reach(), self.sealed.git.refs(&site::BRANCHES), self.ignored_files());
        let (heads, known) = (heads?, known?);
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

        let (default_ref, default_commit) = self.find_branch(default, &heads, &known).await?;
        // The default branch is nearly always the base.
        let (config, default_uses_lfs) =
            tokio::join!(self.file_at(&default_ref, project::FILE), self.uses_lfs(&default_ref));
        let config = config?;
        let project = Project::parse(config.as_deref().unwrap_or_default()).map_err(|error| {
            unfit(format!("{} on {default} is broken; fix it there.\n{error}", project::FILE))
        })?;
        let base = base.or(project.base.as_deref()).unwrap_or(default).to_owned();
        let (base_ref, uses_lfs) = if base == default {
            (default_ref, default_uses_lfs?)
        } else {
            let (base_ref, _) = self.find_branch(&base, &heads, &known).await?;
            let uses_lfs = self.uses_lfs(&base_ref).await?;
            (base_ref, uses_lfs)
        };
        if uses_lfs {
            self.prepare_lfs().await?;
        }
        let local = std::fs::read(self.root.join(project::FILE)).unwrap_or_default();
        Ok(Survey {
            default: default.to_owned(),
            default_commit,
            uses_lfs,
            ignored: ignored?,
            forge: project.forge_kind(self.remote_url()),
            local_config_differs: Project::parse(&local).as_ref() != Ok(&project),
            taken_branches: site::card_branches(&known).chain(heads.commits.into_keys()).collect(),
            base,
            base_ref,
            project,
        })
    }

    pub async fn has_branch(&self, branch: &str) -> Result<bool, Failure> {
        Ok(match self.remote() {
            Some(remote) => remote.heads(remote.name, &[branch]).await?.contains_key(branch),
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
                let known = git.refs(&[remote.tracking(branch)]).await?;
                remote.track(remote.own, branch, &commit, &known).await?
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

    async fn reach(&self) -> Result<Heads, Failure> {
        let Some(remote) = self.remote() else { return Ok(Heads::default()) };
        let unreachable = |error| {
            let reason = format!("cannot read the remote {}: {error}", remote.name);
            Failure::transient(Stage::Workspace, reason)
        };
        let heads = remote.all_heads().await.map_err(unreachable)?;
        // Without its history there is no merge base. No agent has run yet, so git can be itself.
        let untouched = || self.record().is_ok_and(|r| r.is_none_or(|record| record.released));
        if self.common_dir.join("shallow").exists() && untouched() {
            let deepen = ["fetch", "--quiet", "--no-tags", "--unshallow", "--", remote.name];
            self.plain_git().run(&deepen).await.map_err(unreachable)?;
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

    /// The ref that holds `branch` at its freshest, and its commit. `known` is the refs here.
    async fn find_branch(
        &self,
        branch: &str,
        heads: &Heads,
        known: &Commits,
    ) -> Result<(String, String), Failure> {
        if !text::is_branch_name(branch) {
            return Err(unfit(format!("the base {branch:?} is not a branch name")));
        }
        if let Some((remote, commit)) = self.remote().zip(heads.commits.get(branch)) {
            let tracking = remote.track(remote.name, branch, commit, known).await;
            let tracking = tracking.map_err(|error| Failure::transient(Stage::Workspace, error))?;
            return Ok((tracking, commit.clone()));
        }
        let local = format!("refs/heads/{branch}");
        if let Some(commit) = known.get(&local) {
            return Ok((local, commit.clone()));
        }
        let others: Vec<_> = heads.commits.keys().collect();
        let hint = match others.is_empty() {
            true => "check its spelling".to_owned(),
            false => format!("the remote has {}", text::some_of(&others)),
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

    async fn uses_lfs(&self, commit: &str) -> Result<bool, git::Error> {
        let pattern = "^[^#].*filter=lfs";
        let search = ["grep", "--quiet", "-G", pattern, commit, "--", ":(glob)**/.gitattributes"];
        self.sealed.git.test(&search).await
    }

    async fn prepare_lfs(&self) -> Result<(), Failure> {
        if self.config.get("filter.lfs.clean").is_none()
            || self.sealed.git.run(&["lfs", "version"]).await.is_err()
        {
            return Err(unfit(
                "this repository uses Git LFS, which is not set up here; \
                 install git-lfs and run `git lfs install`",
            ));
        }
        // The sealed folder links to it, and LFS won't make a folder through a link.
        let store = self.common_dir.join("lfs");
        Ok(std::fs::create_dir_all(&store).map_err(crate::disk::at(&store))?)
    }
}
