//! A clean checkout of one commit, in which the project's commands and the factory's checks run.
//! It has nothing of an agent's but that commit, and can write to no one's checkout.

use std::cell::RefCell;
use std::process::ExitStatus;
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::checkout::resolved;
use super::script::Script;
use super::throwaway::Throwaway;
use super::{Workspace, sandbox, unfit};
use crate::git::Git;
use crate::process::{Context, Paths, Tree};
use crate::protocol::{Failure, Stage};
use crate::{disk, process, rules::text};

const LOG_BYTES: usize = 4 * 1024;
const GRACE: Duration = Duration::from_secs(1);

pub struct Bench<'a> {
    pub(super) workspace: &'a Workspace,
    pub(super) git: Git,
    stock: Stock,
    /// What `setup` has left running.
    services: Vec<Tree>,
    _checkout: Throwaway,
}

/// The checkout as `setup` left it.
#[derive(Default)]
struct Stock {
    commit: String,
    /// A commit with its edits to tracked files, or nothing.
    edits: String,
    /// Its new files, as arguments for `git clean`.
    spared: Vec<String>,
}

/// Commands that share a `$TMPDIR`, a `$PORT` and whatever they leave running.
pub struct Sitting<'a> {
    bench: &'a Bench<'a>,
    context: Context,
    left: RefCell<Vec<Tree>>,
    _tmp: tempfile::TempDir,
}

pub struct Printed {
    /// None if it ran out of time.
    pub status: Option<ExitStatus>,
    /// The end of its output. Different outputs give different logs.
    pub log: String,
}

impl Workspace {
    pub async fn bench(&self, commit: &str) -> Result<Bench<'_>, Failure> {
        self.check_filters().await?;
        let checkout = self.throwaway(commit).await?;
        let (dir, own) = (checkout.dir(), &self.checkout);
        self.bring_ignored(dir).await?;
        let linked = own.linked(&resolved(dir), &own.common_dir, &own.state);
        let context = sandbox::context(&linked, true, &self.pin.project.sandbox, Paths::default())?;
        let git = Git::new(context, own.site.git_timeout).without_hooks();
        let (stock, services) = Default::default();
        Ok(Bench { workspace: self, git, stock, services, _checkout: checkout })
    }

    /// Runs the factory's guards on `commit`.
    pub async fn guard_at(&self, commit: &str) -> Result<(), Failure> {
        if self.pin.project.factory.guards.is_empty() {
            return Ok(());
        }
        let mut bench = self.bench(commit).await?;
        let verdict = match bench.set_up().await {
            Ok(()) => bench.guard().await,
            failed => failed,
        };
        bench.close().await;
        verdict
    }

    /// With these an agent could make a checkout differ from its commit.
    async fn check_filters(&self) -> Result<(), Failure> {
        let keys = r"^(filter\..*\.(smudge|process)|core\.sparsecheckout)$";
        let listed = self.git.run(&["config", "--null", "--get-regexp", keys]).await;
        let listed = listed.unwrap_or_default();
        let now: std::collections::BTreeMap<_, _> = listed
            .split_terminator('\0')
            .map(|it| it.split_once('\n').unwrap_or((it, "true")))
            .collect();
        match now.into_iter().find(|(key, value)| self.checkout.config.get(key) != Some(value)) {
            Some((key, _)) => Err(unfit(format!(
                "git's {key} was set during the run, so a checkout may not be what its commit \
                 holds; unset it, unless you set it yourself"
            ))),
            None => Ok(()),
        }
    }
}

impl Bench<'_> {
    /// Runs the project's `setup`. Call it once the files are as they should be tried.
    pub async fn set_up(&mut self) -> Result<(), Failure> {
        if self.git.context.dir.join(".gitmodules").exists() {
            let update = ["submodule", "--quiet", "update", "--checkout", "--recursive"];
            self.git.run(&update).await?;
        }
        self.stock.commit = self.git.run(&["rev-parse", "HEAD"]).await?;
        let Some(setup) = &self.workspace.pin.project.setup else { return Ok(()) };
        let ran = self.workspace.run_script(&self.git.context, setup, &mut self.services).await;
        ran.map_err(|log| Failure::transient(Stage::Setup, format!("The setup command {log}")))?;
        let new = ["ls-files", "-z", "--others", "--exclude-standard", "--directory"];
        let names = self.git.run(&new).await?;
        let spared = names.split_terminator('\0').map(|name| format!("--exclude=/{name}"));
        self.stock.spared = spared.collect();
        self.stock.edits = self.git.run(&["stash", "create"]).await?;
        Ok(())
    }

    /// Takes these files from another commit.
    pub async fn bring(&self, commit: &str, files: &[String]) -> Result<(), Failure> {
        let git = self.git.clone().with_env("GIT_LITERAL_PATHSPECS", "1");
        let take = ["checkout", commit, "--pathspec-from-file=-", "--pathspec-file-nul"];
        git.call(&take).input(files.join("\0")).bytes().await?;
        git.run(&["commit", "--quiet", "--allow-empty", "--message=Tests alone"]).await?;
        Ok(())
    }

    pub async fn guard(&self) -> Result<(), Failure> {
        for guard in &self.workspace.pin.project.factory.guards {
            let mut left = Vec::new();
            let ran = self.workspace.run_script(&self.git.context, guard, &mut left).await;
            stop(left).await;
            ran.map_err(|log| Failure::permanent(Stage::Guard, format!("The guard {log}")))?;
        }
        Ok(())
    }

    pub async fn gate(&self) -> Result<(), Failure> {
        let ran = self.workspace.run_gates(&self.git.context, &|_: &str, _: &str| {}).await;
        ran.map_err(|log| Failure::permanent(Stage::Gates, log))
    }

    /// Undoes what commands have written since `setup`. Ignored files stay, as they hold caches.
    async fn tidy(&self) -> Result<(), Failure> {
        let Stock { commit, edits, spared } = &self.stock;
        self.git.run(&["reset", "--quiet", "--hard", commit]).await?;
        if !edits.is_empty() {
            self.git.run(&["restore", "--source", edits, "--", "."]).await?;
        }
        let clean = ["clean", "--quiet", "-ffd"].into_iter().chain(spared.iter().map(|it| &**it));
        Ok(self.git.run(&clean.collect::<Vec<_>>()).await.map(drop)?)
    }

    pub fn sitting(&self) -> Result<Sitting<'_>, Failure> {
        let tmp = disk::scratch_dir(&self.workspace.checkout.site.tmp())?;
        let mut context = self.git.context.clone();
        // As for the gates: the person's language and editor, not the daemon's git's.
        context.env = self.workspace.agent_context(true, Paths::default())?.env;
        context.env.set("TMPDIR", tmp.path());
        // On a fixed port, a server of a builder's could answer in this commit's place.
        if context.env.get("PORT").is_none() {
            let port = process::free_port().map_err(|e| Failure::transient(Stage::Workspace, e))?;
            context.env.set("PORT", port.to_string());
        }
        Ok(Sitting { bench: self, context, left: RefCell::default(), _tmp: tmp })
    }

    pub async fn close(self) {
        stop(self.services).await;
    }
}

impl Sitting<'_> {
    /// `Err` if it could not be started, which says nothing of the commit.
    pub async fn run(&self, command: &str, limit: Duration) -> Result<Printed, Failure> {
        let mut script = Script::start(&self.context, command).map_err(|error| {
            Failure::transient(Stage::Workspace, format!("cannot start `{command}`: {error}"))
        })?;
        self.left.borrow_mut().push(script.child.tree.clone());
        let (mut end, mut all, mut size) = (Vec::new(), Sha256::new(), 0);
        let ended = script.until_exit(|bytes| {
            size += bytes.len();
            all.update(bytes);
            end.extend(bytes);
            end.drain(..end.len().saturating_sub(LOG_BYTES));
        });
        let status = tokio::time::timeout(limit, ended).await.ok();
        // A server that it started would die of a closed pipe.
        tokio::task::spawn_local(async move { script.until_gone(|_| {}).await });
        let mut log = text::printable(&String::from_utf8_lossy(&end)).trim().to_owned();
        if size > LOG_BYTES {
            log = format!("({size} bytes, {:.12}) …{log}", text::digest(&all.finalize()));
        }
        if !status.is_some_and(|status| status.success()) {
            log += self.bench.workspace.denial_hint(&log);
        }
        Ok(Printed { status, log })
    }

    pub async fn end(self) -> Result<(), Failure> {
        stop(self.left.take()).await;
        self.bench.tidy().await
    }
}

async fn stop(trees: Vec<Tree>) {
    for tree in trees {
        tree.stop(GRACE).await;
    }
}
