//! Drives a run: starts the jobs that are due, and stores what came of each before the next.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Notify, watch};

use super::rules::machine::{Event, Job, Stop, Work};
use super::rules::run::{self, Run, Standing};
use super::{Board, Folder};
use crate::process;
use crate::protocol::api::{Follow, Lease, SessionView};
use crate::protocol::factory::Settings;
use crate::protocol::{Failure, Stage};
use crate::rules::backoff::Backoff;
use crate::rules::mask::Secrets;
use crate::workspace::Workspace;

/// A run whose card is claimed, with a pod that hosts its agents.
pub struct Line<'a, B> {
    pub board: &'a B,
    pub lease: &'a Lease,
    /// The person's checkout, which never moves.
    pub workspace: &'a Workspace,
    pub folder: &'a Folder,
    pub run: RefCell<Run>,
    pub secrets: Secrets,
    pub strong_model: Option<String>,
    /// Whether the agent is any program, whose failure is its own, and not a model behind an API.
    pub is_program: bool,
    /// Shows a line to the person at the terminal.
    pub tell: &'a dyn Fn(&str),
    pub signals: Signals,
}

#[derive(Default)]
pub struct Signals {
    /// The lease's sessions, as the board last told them.
    pub sessions: watch::Sender<Vec<SessionView>>,
    /// Rung when the pod should be started again.
    pub frozen: Notify,
    /// Rung when the card is behind the run.
    changed: Notify,
}

impl<B: Board> Line<'_, B> {
    /// Until a person must act. What stopped it is in the run, but for an `Err`.
    pub async fn drive(&self) -> Result<(), Failure> {
        tokio::select! {
            result = self.work() => result,
            Err(failure) = self.follow() => Err(failure),
            Err(failure) = self.beat() => Err(failure),
        }
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.workspace.pin.project.factory
    }

    async fn work(&self) -> Result<(), Failure> {
        let base = self.take_up_work().await?;
        self.checkpoint()?;
        // Whatever phase this begins in, no agent starts while a guard is down.
        self.workspace.guard_at(&base).await?;
        if self.run.borrow().draft.is_some() {
            return self.draft(&base).await;
        }
        let (mut running, mut jobs) = (Vec::new(), FuturesUnordered::new());
        // The oracle is read again before each step and at each heartbeat, so an edit stops the run.
        while self.run.borrow().standing_now() == Standing::Due {
            let Some(work) = self.run.borrow().work.clone() else { break };
            while let Some(job) = work.due(&running) {
                running.push(job);
                jobs.push(self.perform(work.clone(), job));
            }
            let next = tokio::time::timeout(self.settings().heartbeat, jobs.next());
            let Ok(ended) = next.await else { continue };
            let Some((job, event)) = ended else { break };
            running.retain(|other| *other != job);
            self.run.borrow_mut().work.iter_mut().for_each(|work| work.apply(event.clone()));
            self.checkpoint()?;
            self.signals.changed.notify_one();
        }
        Ok(())
    }

    /// Returns the base, which stays as it was when the signed work began.
    async fn take_up_work(&self) -> Result<String, Failure> {
        let (base, settings) = (self.workspace.base_commit().await?, self.settings().clone());
        let run = &mut *self.run.borrow_mut();
        let Some(signature) = &run.signature else { return Ok(base) };
        let fresh = || Work::new(signature.rows.clone(), base, settings.clone());
        let work = run.work.get_or_insert_with(fresh);
        (work.settings, work.gates) = (settings, self.workspace.pin.project.gates.clone());
        Ok(work.base.clone())
    }

    async fn perform(&self, work: Work, job: Job) -> (Job, Event) {
        let event = self.carry_out(&work, job).await.unwrap_or_else(|failure| {
            let is_red =
                matches!(failure.stage, Stage::Gates | Stage::Guard | Stage::Merge | Stage::Setup);
            let failure = Failure { reason: self.secrets.mask(&failure.reason), ..failure };
            Event::Stopped(Stop { failure, slice: job.slice().filter(|_| is_red) })
        });
        (job, event)
    }

    /// Stores the run, with a line that says where it is.
    pub(super) fn checkpoint(&self) -> Result<String, Failure> {
        let mut run = self.run.borrow_mut();
        run.note_checkpoint(process::now());
        self.folder.save(&run).map(|()| run.checkpoint.line.clone())
    }

    async fn beat(&self) -> Result<Infallible, Failure> {
        let mut next = tokio::time::Instant::now() + self.settings().heartbeat;
        loop {
            let run = self.run.borrow().clone();
            // The card only shows the run, so the work goes on without it.
            let _ = super::show(self.board, &run, None).await;
            while tokio::time::timeout_at(next, self.signals.changed.notified()).await.is_err() {
                next = tokio::time::Instant::now() + self.settings().heartbeat;
                (self.tell)(&format!("checkpoint: {}", self.checkpoint()?));
                self.look_for_frozen().await;
            }
        }
    }

    async fn look_for_frozen(&self) {
        let follow =
            Follow { session: self.lease.session_id.clone(), after: i64::MAX, wait: false };
        let Ok(news) = self.board.ask(follow).await else { return };
        let now = process::now();
        if news.sessions.iter().any(|it| it.live && run::is_frozen(it.last_seen, now)) {
            self.signals.frozen.notify_waiters();
        }
    }

    async fn follow(&self) -> Result<Infallible, Failure> {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
        let mut follow =
            Follow { session: self.lease.session_id.clone(), after: self.lease.cursor, wait: true };
        loop {
            match self.board.ask(follow.clone()).await {
                Ok(news) => {
                    backoff.reset();
                    follow.after = news.entries.last().map_or(follow.after, |entry| entry.cursor);
                    self.signals.sessions.send_replace(news.sessions);
                }
                Err(refusal) if refusal.is_transient() => {
                    tokio::time::sleep(backoff.next(fastrand::f64())).await;
                }
                Err(refusal) => return Err(Failure::of_board(refusal)),
            }
        }
    }
}
