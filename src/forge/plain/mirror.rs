//! The remote, and a bare copy of it in which merges are made.

use std::cell::{Cell, OnceCell};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};

use super::record::{Record, Tips};
use crate::disk;
use crate::forge::{Error, Result};
use crate::git::{self, Commits, Config, Git};
use crate::rules::text;

/// The first with `merge-tree --write-tree`.
const OLDEST_GIT: [u32; 2] = [2, 38];
/// Git for a checkout's end of a transfer. An agent could have written the checkout's hooks and
/// settings, so nothing that they name is run, and its work tree is never touched.
const WARY_GIT: &str = "GIT_ALLOW_PROTOCOL=none git -c core.hooksPath=/dev/null \
    -c core.fsmonitor=false -c core.alternateRefsCommand=true -c core.bare=false \
    -c receive.denyCurrentBranch=refuse -c receive.autogc=false";

pub struct Mirror {
    url: String,
    path: PathBuf,
    git: Git,
    is_frozen: Cell<bool>,
    /// Once frozen, the first listing stands for the remote's branches.
    listed: OnceCell<Commits>,
}

pub enum Push {
    Done,
    /// With the remote's reason, unless the push only lost a race.
    Refused(Option<String>),
}

impl From<git::Error> for Error {
    fn from(error: git::Error) -> Self {
        Self::transient(error.to_string())
    }
}

impl From<disk::Error> for Error {
    fn from(error: disk::Error) -> Self {
        Self::lasting(error.to_string())
    }
}

impl Mirror {
    pub fn new(url: String, path: PathBuf, git: Git) -> Self {
        // Named even before it exists, so that git never finds a checkout and reads its settings.
        let mut git = git.without_hooks().with_env("GIT_DIR", &path);
        git.context.env.remove(&["GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"]);
        Self { url, path, git, is_frozen: Cell::new(false), listed: OnceCell::new() }
    }

    pub async fn check_version(&self) -> Result<()> {
        let version = self.git.run(&["version"]).await?;
        let numbers = version.split([' ', '.']).filter_map(|part| part.parse::<u32>().ok());
        if numbers.take(2).lt(OLDEST_GIT) {
            let [major, minor] = OLDEST_GIT;
            return Err(Error::lasting(format!(
                "merging on plain git needs git {major}.{minor} or later, not {version}; upgrade it"
            )));
        }
        Ok(())
    }

    pub async fn default_branch(&self) -> Result<String> {
        let listing = self.transfer("ls-remote", &["--symref"], &["HEAD"]).quick().text().await?;
        let named = |line| str::strip_prefix(line, "ref: refs/heads/")?.strip_suffix("\tHEAD");
        if let Some(branch) = listing.lines().find_map(named) {
            return Ok(branch.to_owned());
        }
        let usual = ["main", "master"];
        let found = usual.into_iter().zip(self.tips(usual).await?).find(|(_, tip)| tip.is_some());
        found.map(|(branch, _)| branch.to_owned()).ok_or_else(|| {
            Error::lasting("the remote has no default branch; push one, and point its HEAD at it")
        })
    }

    /// The commit that each branch is at on the remote.
    pub async fn tips<const N: usize>(&self, branches: [&str; N]) -> Result<[Option<String>; N]> {
        let names = branches.map(full_name);
        let heads = match self.listed.get() {
            Some(heads) => heads,
            None if self.is_frozen.get() => {
                let all = self.heads(&[]).await?;
                self.listed.get_or_init(|| all)
            }
            None => &self.heads(&names.each_ref().map(String::as_str)).await?,
        };
        Ok(names.map(|name| heads.get(&name).cloned()))
    }

    pub fn freeze(&self) {
        self.is_frozen.set(true);
    }

    /// With no names, all of them.
    async fn heads(&self, names: &[&str]) -> Result<Commits> {
        let listing = self.transfer("ls-remote", &["--heads"], names).quick().text().await?;
        let refs = listing.lines().filter_map(|line| line.split_once('\t'));
        Ok(refs.map(|(tip, name)| (name.to_owned(), tip.to_owned())).collect())
    }

    /// Makes sure that the mirror has `tip`, which `branch` was just seen at.
    pub async fn fetch(&self, branch: &str, tip: &str) -> Result<()> {
        self.create(tip).await?;
        // A ref is set only once all of a commit's history is here, so it is the proof of that.
        let mark = format!("refs/seen/{}", BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(branch)));
        if let [Some(seen)] = self.git.resolve([&*mark]).await?
            && seen == tip
        {
            return Ok(());
        }
        let options = ["--quiet", "--no-tags", "--no-write-fetch-head", "--update-shallow"];
        self.transfer("fetch", &options, &[&full_name(branch)]).text().await?;
        if !self.has(tip).await? {
            return Err(Error::transient(format!(
                "{branch} moved while it was fetched; try again"
            )));
        }
        // It only saves work next time, and another process may be setting it.
        let _ = self.git.run(&["update-ref", &mark, tip]).await;
        Ok(())
    }

    /// The base must have been fetched.
    pub async fn is_merged(&self, Tips { head, base }: &Tips) -> Result<bool> {
        Ok(self.has(head).await? && self.git.is_ancestor(head, base).await?)
    }

    /// The commit with which the base took in the head, if it has.
    pub async fn landing(&self, tips: &Tips) -> Result<Option<String>> {
        if !self.is_merged(tips).await? {
            return Ok(None);
        }
        let range = format!("{}..{}", tips.head, tips.base);
        let descendants = self.git.run(&["rev-list", "--ancestry-path", &range]).await?;
        let descendants: HashSet<_> = descendants.lines().collect();
        let trunk = self.git.run(&["rev-list", "--first-parent", "--parents", &range]).await?;
        let trunk = trunk.lines().filter_map(|line| line.split_once(' '));
        let first = trunk.take_while(|(commit, _)| descendants.contains(commit)).last();
        // After a fast-forward, the head is itself on the trunk.
        let merge = first.filter(|(_, parents)| !parents.starts_with(&tips.head));
        Ok(Some(merge.map_or(&*tips.head, |(commit, _)| commit).to_owned()))
    }

    pub async fn tree(&self, commit: &str) -> Result<String> {
        Ok(self.git.run(&["rev-parse", &format!("{commit}^{{tree}}")]).await?)
    }

    /// Nothing if the two conflict.
    pub async fn merged_tree(&self, Tips { head, base }: &Tips) -> Result<Option<String>> {
        match self.git.run(&["merge-tree", "--write-tree", "--no-messages", base, head]).await {
            Ok(tree) => Ok(Some(tree)),
            Err(git::Error::Failed { code: Some(1), .. }) => Ok(None),
            Err(error) if error.to_string().contains("unrelated histories") => Ok(None),
            Err(error) => self.check_version().await.and(Err(error.into())),
        }
    }

    pub async fn merge_commit(&self, record: &Record, tips: &Tips) -> Result<String> {
        self.fetch(&record.base, &tips.base).await?;
        self.fetch(&record.branch, &tips.head).await?;
        let conflict =
            || Error::lasting(format!("{} conflicts with {}", record.branch, record.base));
        let tree = self.merged_tree(tips).await?.ok_or_else(conflict)?;
        let (config, mut git) = (Config::read(&self.git).await?, self.git.clone());
        if config.get("user.name").is_none() {
            git = git.with_settings(&["user.name=conveyor-agent"]);
        }
        if config.get("user.email").is_none() && git.context.env.get("EMAIL").is_none() {
            git = git.with_settings(&["user.email=conveyor-agent@localhost"]);
        }
        // `commit-tree` does not heed the setting by itself.
        let signing = if config.is_on("commit.gpgsign") { "--gpg-sign" } else { "--no-gpg-sign" };
        let Record { number, branch, title, .. } = record;
        let title = text::printable(title);
        let call = git.call(&["commit-tree", signing, "-p", &tips.base, "-p", &tips.head, &tree]);
        let message = format!("Merge pull request #{number} from {branch}\n\n{title}\n");
        Ok(call.input(message).quick().text().await?)
    }

    /// Moves the base to `commit`, only if both branches are still at `tips`.
    pub async fn push(&self, record: &Record, tips: &Tips, commit: &str) -> Result<Push> {
        let (base, branch) = (full_name(&record.base), full_name(&record.branch));
        let lease = |name, tip| format!("--force-with-lease={name}:{tip}");
        let leases = [lease(&base, &tips.base), lease(&branch, &tips.head)];
        let options = ["--porcelain", "--atomic", "--no-follow-tags", &leases[0], &leases[1]];
        let updates = [format!("{commit}:{base}"), format!("{}:{branch}", tips.head)];
        let pushed = self.transfer("push", &options, &[&updates[0], &updates[1]]).text().await;
        let Err(error) = pushed else { return Ok(Push::Done) };
        let said = error.to_string();
        if said.contains("(stale info)") || said.contains("cannot lock ref") {
            Ok(Push::Refused(None))
        } else if said.contains("(branch is currently checked out)") {
            let Record { base, branch, .. } = record;
            let advice = format!("{base} is checked out; run `git merge {branch}` there");
            Ok(Push::Refused(Some(advice)))
        } else if said.contains("[remote rejected]") {
            let words = said.lines().filter_map(|line| {
                line.strip_prefix("remote: ").or(line.split("[remote rejected] ").nth(1))
            });
            let words = text::one_line(&words.collect::<Vec<_>>().join(" "), 1000);
            Ok(Push::Refused(Some(format!("the remote refused the merge: {words}"))))
        } else {
            Err(error.into())
        }
    }

    async fn has(&self, commit: &str) -> Result<bool> {
        let is_id = !commit.is_empty() && commit.bytes().all(|byte| byte.is_ascii_hexdigit());
        Ok(is_id && self.git.resolve([commit]).await?[0].is_some())
    }

    /// Made aside and moved into place, so that no process sees half of it.
    async fn create(&self, some_commit: &str) -> Result<()> {
        let exists = || self.path.join("HEAD").exists();
        if exists() {
            return Ok(());
        }
        let parent = self.path.parent().unwrap_or(&self.path);
        disk::private_dir(parent)?;
        let draft = disk::scratch_dir(parent)?;
        let format = if some_commit.len() == 64 { "sha256" } else { "sha1" };
        let init = ["init", "--quiet", "--bare", "--template=", "--object-format", format];
        self.git.clone().with_env("GIT_DIR", draft.path()).run(&init).await?;
        match std::fs::rename(draft.path(), &self.path) {
            Err(error) if !exists() => Err(disk::at(&self.path)(error).into()),
            _ => Ok(()),
        }
    }

    fn transfer(&self, command: &str, options: &[&str], refs: &[&str]) -> git::Call {
        let service = if command == "push" { "receive-pack" } else { "upload-pack" };
        let wary = format!("--{service}={WARY_GIT} {service}");
        let wary = self.is_checkout().then_some(&*wary);
        self.git.call(&[&[command], wary.as_slice(), options, &["--", &self.url], refs].concat())
    }

    /// Told from its files, since `core.bare` is one of the settings in doubt.
    fn is_checkout(&self) -> bool {
        let from_url = url::Url::parse(&self.url).ok().filter(|url| url.scheme() == "file");
        let path = from_url.and_then(|url| url.to_file_path().ok());
        let path = self.git.context.dir.join(path.as_deref().unwrap_or(Path::new(&self.url)));
        path.ends_with(".git")
            || [".git", "index", "commondir"].iter().any(|sign| path.join(sign).exists())
    }
}

fn full_name(branch: &str) -> String {
    format!("refs/heads/{branch}")
}
