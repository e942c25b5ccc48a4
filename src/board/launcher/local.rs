//! Pods as processes on this machine, each in a clone of its own.

use std::cell::RefCell;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use super::{Charge, Ending, Runner};
use crate::board::Board;
use crate::disk;
use crate::process::{self, Child, Context, Env, Tree};
use crate::protocol::{Refusal, vars};
use crate::workspace::Checkout;

/// For the children of a pod that was killed to save their work.
const GRACE: Duration = Duration::from_secs(20);

pub struct Local<'a> {
    board: Board,
    mirror: &'a Checkout,
    program: PathBuf,
    env: Env,
    /// What each session's earlier processes may have left running.
    leftovers: RefCell<Vec<(String, Tree)>>,
}

impl<'a> Local<'a> {
    /// Each pod's clone is copied from `mirror`. It runs `program`, which is this binary, in `env`.
    pub fn new(board: Board, mirror: &'a Checkout, program: PathBuf, mut env: Env) -> Self {
        env.remove(&[vars::PROJECT_TOKEN, vars::AGENT_MODE]);
        env.remove(vars::INTERNAL);
        Self { board, mirror, program, env, leftovers: RefCell::default() }
    }

    pub async fn launch(&self, slots: usize) -> Infallible {
        super::launch(&self.board, self, slots).await
    }

    async fn start(&self, charge: &Charge, log: &Path) -> Result<Child, Refusal> {
        let (session, workspace) = (&charge.session, self.workspace(charge));
        if !workspace.exists()
            && let Err(failure) = self.mirror.copy_to(&workspace).await
        {
            tracing::warn!(card = session.card, "the pod will clone for itself: {failure}");
        }
        let mut env = self.env.clone();
        for (name, value) in charge.variables(self.board.url())? {
            env.set(name, value);
        }
        env.set(vars::WORKSPACE, &workspace);
        env.set(vars::STATE_DIR, self.state_dir());

        let log = disk::append(log)?;
        let cannot_start =
            |error| Refusal::internal(format!("the pod could not be started: {error}"));
        let command = Context { dir: "/".into(), env, confinement: None }.command(&self.program);
        let command =
            command.stdio(Stdio::null(), log.try_clone().map_err(cannot_start)?.into(), log.into());
        let child = command.spawn().map_err(cannot_start)?.outliving();
        charge.note_process(process::identify(child.pid()))?;
        tracing::info!(card = session.card, session = session.id, pid = child.pid(), "pod started");
        Ok(child)
    }

    fn state_dir(&self) -> &Path {
        &self.board.0.settings.state_dir
    }

    fn workspace(&self, charge: &Charge) -> PathBuf {
        self.state_dir().join("pods").join(&charge.session.id)
    }
}

impl Runner for Local<'_> {
    /// It is no child of ours, so how it ended is not known.
    async fn rejoin(&self, charge: &Charge) -> Result<Option<Ending>, Refusal> {
        if let Some(process) = charge.session.pod.as_ref().and_then(|pod| pod.process.as_ref()) {
            process::ended(process).await;
        }
        Ok(None)
    }

    async fn run(&self, charge: &Charge) -> Result<Ending, Refusal> {
        let log = disk::log_file(self.state_dir(), &charge.session.card);
        let mut child = self.start(charge, &log).await?;
        let status = child.wait().await;
        self.leftovers.borrow_mut().push((charge.session.id.clone(), child.tree.clone()));
        Ok(Ending {
            how: format!("has ended ({status}); its log is {}", log.display()),
            hopeless: matches!(status.code(), Some(0 | 2)),
        })
    }

    async fn clear(&self, charge: &Charge) {
        let is_its = |(session, _): &mut (String, Tree)| *session == charge.session.id;
        let leftovers: Vec<_> = self.leftovers.borrow_mut().extract_if(.., is_its).collect();
        for (_, tree) in leftovers {
            tree.stop(GRACE).await;
        }
        // The daemon clears its own folder only once its work is saved and the board has everything.
        if !disk::session_dir(self.state_dir(), &charge.session.id).exists() {
            let workspace = self.workspace(charge);
            let _ = tokio::task::spawn_blocking(move || disk::remove_tree(&workspace)).await;
        }
    }
}
