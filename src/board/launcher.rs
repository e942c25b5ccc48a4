//! The local launcher: one pod process for each started card, in a clone of its own.
//!
//! What it knows is in the database, so pods outlive the board and the next one finds them again.

use std::collections::HashSet;
use std::convert::Infallible;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::store::{Pod, Session, Tx};
use super::{Board, leases, views};
use crate::disk;
use crate::process::{self, Context, Env, Tree};
use crate::protocol::api::ProcessId;
use crate::protocol::{Event, Failure, Refusal, Stage, Status, vars};
use crate::rules::attention;
use crate::rules::backoff::Backoff;
use crate::workspace::Checkout;

const RESTARTS: u32 = 5;
/// A pod that lasted this long was not in a crash loop.
const STEADY: Duration = Duration::from_secs(600);
/// For the children of a pod that was killed to save their work.
const GRACE: Duration = Duration::from_secs(20);

pub struct Launcher<'a> {
    pub board: Board,
    /// The board's own clone, which each pod's is copied from.
    pub mirror: &'a Checkout,
    /// This binary, and the environment that pods inherit.
    pub program: PathBuf,
    pub env: Env,
    /// How many pods may be at work at once.
    pub slots: usize,
}

impl Launcher<'_> {
    pub async fn run(&self) -> Infallible {
        let (mut pods, mut known) = (FuturesUnordered::new(), HashSet::new());
        loop {
            match self.board.write(|tx| self.admit(tx, &known)) {
                Ok(admitted) => {
                    known.extend(admitted.iter().map(|session| session.id.clone()));
                    pods.extend(admitted.into_iter().map(|session| self.supervise(session)));
                }
                Err(refusal) => tracing::error!("the launcher failed: {refusal}"),
            }
            tokio::select! {
                () = self.board.0.launch.notified() => {}
                Some(ended) = pods.next() => drop(known.remove(&ended)),
            }
        }
    }

    /// The pods to take charge of: those of an earlier board, and the oldest in the queue that fit.
    fn admit(&self, tx: &Tx, known: &HashSet<String>) -> Result<Vec<Session>, Refusal> {
        let pods = tx.live_sessions()?.into_iter().filter(|session| session.pod.is_some());
        let (queued, mut admitted): (Vec<_>, Vec<_>) =
            pods.partition(|session| session.status == Status::Queued);
        let mut busy = 0;
        for lease in admitted.iter().filter(|session| session.is_main()) {
            busy += usize::from(attention::holds_slot(&views::sessions(
                tx,
                tx.sessions_of_lease(&lease.id)?,
            )?));
        }
        admitted.retain(|session| !known.contains(&session.id));
        for session in queued {
            // A review pod works under its card's slot.
            if busy < self.slots || !session.is_main() {
                busy += usize::from(session.is_main());
                let session = Session { status: Status::Starting, last_seen: tx.now, ..session };
                tx.save_session(&session)?;
                tx.announce(&session.card, leases::SYSTEM, &Event::Changed)?;
                admitted.push(session);
            }
        }
        Ok(admitted)
    }

    /// Returns the session's id once its pod has ended for good.
    async fn supervise(&self, session: Session) -> String {
        if let Err(refusal) = self.keep_running(&session).await {
            tracing::error!(card = session.card, session = session.id, "the pod failed: {refusal}");
            let _ = self.board.write(|tx| self.give_up(tx, &session.id, &refusal.error));
        }
        // The daemon clears its own folder only once its work is saved and the board has everything.
        if !disk::session_dir(&self.board.0.settings.state_dir, &session.id).exists() {
            let workspace = self.workspace(&session);
            let _ = tokio::task::spawn_blocking(move || std::fs::remove_dir_all(workspace)).await;
        }
        session.id
    }

    async fn keep_running(&self, session: &Session) -> Result<(), Refusal> {
        let is_live = || self.board.read(|tx| tx.session(&session.id)).map(|now| now.live);
        if let Some(process) = session.pod.as_ref().and_then(|pod| pod.process.as_ref()) {
            process::ended(process).await;
        }
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
        let mut leftovers: Vec<Tree> = Vec::new();
        let mut result = Ok(());
        while result.is_ok() && is_live()? {
            let (began, mut child) = (Instant::now(), self.start(session).await?);
            let status = child.wait().await;
            leftovers.push(child.tree.clone());
            if began.elapsed() > STEADY {
                backoff.reset();
            }
            if matches!(status.code(), Some(0 | 2)) || backoff.tries() >= RESTARTS {
                result = Err(Refusal::internal(format!("the pod has ended ({status})")));
            } else if is_live()? {
                tracing::warn!(
                    card = session.card,
                    session = session.id,
                    "restarting a pod that ended ({status})"
                );
                tokio::time::sleep(backoff.next(fastrand::f64())).await;
            }
        }
        for tree in leftovers {
            tree.stop(GRACE).await;
        }
        if is_live()? { result } else { Ok(()) }
    }

    async fn start(&self, session: &Session) -> Result<process::Child, Refusal> {
        let (inner, workspace) = (&self.board.0, self.workspace(session));
        if !workspace.exists()
            && let Err(failure) = self.mirror.copy_to(&workspace).await
        {
            tracing::warn!(card = session.card, "the pod will clone for itself: {failure}");
        }
        let mut env = self.env.clone();
        env.remove(&[vars::PROJECT_TOKEN, vars::AGENT_MODE]);
        env.remove(vars::INTERNAL);
        let (url, token) =
            (inner.url.get().map_or("", String::as_str), inner.signer.sign(session)?);
        for (name, value) in vars::of_pod(url, &session.card, &session.id, &token, session.mode) {
            env.set(name, value);
        }
        env.set(vars::WORKSPACE, &workspace);
        env.set(vars::STATE_DIR, &inner.settings.state_dir);
        env.set(vars::CHECKOUT_REF, session.reviews.as_deref().unwrap_or_default());

        let log = disk::append(&disk::log_file(&inner.settings.state_dir, &session.card))?;
        let cannot_start =
            |error| Refusal::internal(format!("the pod could not be started: {error}"));
        let command = Context { dir: "/".into(), env, confinement: None }.command(&self.program);
        let command =
            command.stdio(Stdio::null(), log.try_clone().map_err(cannot_start)?.into(), log.into());
        let child = command.spawn().map_err(cannot_start)?.outliving();
        self.note_process(session, process::identify(child.pid()))?;
        tracing::info!(card = session.card, session = session.id, pid = child.pid(), "pod started");
        Ok(child)
    }

    fn note_process(&self, session: &Session, process: Option<ProcessId>) -> Result<(), Refusal> {
        self.board.write(|tx| {
            tx.save_session(&Session { pod: Some(Pod { process }), ..tx.session(&session.id)? })
        })
    }

    fn give_up(&self, tx: &Tx, id: &str, why: &str) -> Result<(), Refusal> {
        let session = tx.session(id)?;
        let log = disk::log_file(&self.board.0.settings.state_dir, &session.card);
        let reason = format!("{why}; its log is {}", log.display());
        let status = Status::Failed(Failure::transient(Stage::Pod, &reason));
        tx.post(
            &session.card,
            leases::SYSTEM,
            &format!("The {} is not running: {reason}", session.role),
        )?;
        tx.save_session(&Session { live: session.is_main(), status, ..session.clone() })?;
        tx.tend(&session.card);
        if session.is_main() { leases::release(tx, &session, None) } else { Ok(()) }
    }

    fn workspace(&self, session: &Session) -> PathBuf {
        self.board.0.settings.state_dir.join("pods").join(&session.id)
    }
}
