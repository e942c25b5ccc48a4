//! What the tasks of one session share.

mod reports;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Instant;

use serde_json::Value;
use tokio::sync::{Mutex, Notify, mpsc, oneshot, watch};

use super::credentials::GitCredentials;
use super::door::Door;
use super::keeper::Keeper;
use super::lifeline::Lifeline;
use super::outbox::Outbox;
use super::progress::ProgressFile;
use super::transcript::Uploads;
use super::{Config, token};
use crate::connection::{self, Connection, Incoming};
use crate::protocol::calls::Welcome;
use crate::protocol::subagents::Report;
use crate::protocol::{Card, Failure, Refusal, Role, Status, UsageLimit};
use crate::rules::lifecycle::Lifecycle;
use crate::rules::mask::Secrets;
use crate::rules::mode::ModeController;
use crate::rules::turn::Setbacks;
use crate::terminal::Terminal;
use crate::workspace::{FileModes, ReviewCheckout};

pub struct Session {
    pub config: Config,
    pub connection: Connection,
    pub outbox: Rc<Outbox>,
    pub progress: ProgressFile,
    pub terminal: Rc<Terminal>,
    pub secrets: Rc<RefCell<Secrets>>,
    pub door: Door,
    pub keeper: Keeper,
    pub credentials: GitCredentials,
    pub uploads: Uploads,
    /// The board's latest greeting. Its card is kept up with this session's own edits.
    pub welcome: RefCell<Welcome>,
    pub modes: Cell<ModeController>,
    pub lifecycle: RefCell<Lifecycle>,
    /// Rung when the lifecycle has changed, so the runner looks at its deadline again.
    pub retimed: Notify,
    /// Rung when the TUI has been closed.
    pub finished: Notify,
    pub status: RefCell<Status>,
    pub closing: watch::Sender<bool>,
    /// Until when a turn's leftover processes hold off an idle shutdown.
    pub lingering_until: Cell<Option<Instant>>,
    pub review: OnceCell<ReviewCheckout>,
    /// A subagent's, once this process has fixed it.
    pub result: OnceCell<Report>,
    /// The modes at the start of a read-only turn, and the keeper's count of writers then.
    pub file_modes: RefCell<Option<(FileModes, u64)>>,
    /// One commit, merge or push at a time.
    pub git_turn: Mutex<()>,
    /// Held while the gates run on the result of a merge.
    pub checking: Mutex<()>,
    pub setbacks: RefCell<Setbacks>,
    /// A failure in a tool call that ends the work.
    pub doomed: watch::Sender<Option<Failure>>,
    /// Set from a person's asking for the turn to end until it has.
    pub interrupted: watch::Sender<bool>,
    /// The message that has left the queue for the agent, and so can't be withdrawn.
    pub in_hand: RefCell<Option<String>>,
    /// Rung when there is a reason to look at the ports.
    pub ports_may_change: Notify,
    pub limits: RefCell<Vec<UsageLimit>>,
    /// Tool calls whose result comes as a push, by request id.
    pub awaited: RefCell<HashMap<String, oneshot::Sender<Result<Value, Refusal>>>>,
    /// What chat has been told once, and need not hear again.
    pub mentioned: RefCell<HashSet<String>>,
    sending_frames: Mutex<()>,
}

impl Session {
    /// Takes up what an earlier process left on disk, and starts to connect.
    pub fn open(
        config: Config,
        secrets: Rc<RefCell<Secrets>>,
        door: Door,
    ) -> Result<(Rc<Self>, mpsc::UnboundedReceiver<Incoming>), Box<dyn std::error::Error>> {
        let dir = config.session_dir();
        let outbox = Outbox::open(dir.join("outbox.jsonl"))?;
        let progress = ProgressFile::open(dir.join("progress.json"))?;
        let token = token::longest_lived(&config.token, progress.get().token.as_ref()).clone();
        secrets.borrow_mut().add(token.expose());
        // An earlier process may have died between starting a turn and saying so.
        if let Some(push) = progress.get().turn.as_ref().and_then(|turn| turn.push.as_ref()) {
            outbox.confirm(push);
        }
        let (connection, incoming) = Connection::open(connection::Settings {
            endpoint: config.endpoint.clone(),
            session_id: config.session_id.clone(),
            token,
            timeout: config.call_timeout,
            fan_out: config.fan_out,
        });
        let lifeline = config.parent.map(|_| Lifeline::on_stdin()).transpose()?;
        let session = Rc::new(Self {
            terminal: Terminal::new(dir.join("terminal-offset"), secrets.clone()),
            modes: Cell::new(ModeController::child(config.runner)),
            lifecycle: RefCell::new(Lifecycle::new(config.timeouts, Instant::now())),
            keeper: Keeper::new(lifeline),
            status: RefCell::new(Status::Starting),
            closing: watch::Sender::new(false),
            doomed: watch::Sender::new(None),
            interrupted: watch::Sender::new(false),
            ports_may_change: Notify::new(),
            in_hand: Default::default(),
            limits: Default::default(),
            retimed: Notify::new(),
            finished: Notify::new(),
            review: OnceCell::new(),
            result: OnceCell::new(),
            sending_frames: Default::default(),
            credentials: Default::default(),
            uploads: Default::default(),
            welcome: Default::default(),
            lingering_until: Default::default(),
            file_modes: Default::default(),
            git_turn: Default::default(),
            checking: Default::default(),
            setbacks: Default::default(),
            awaited: Default::default(),
            mentioned: Default::default(),
            config,
            connection,
            outbox,
            progress,
            secrets,
            door,
        });
        Ok((session, incoming))
    }

    /// The line to the pod's main process, if this session is one of its children.
    pub fn main_process(&self) -> Option<&Lifeline> {
        self.keeper.lifeline.as_ref().filter(|_| self.config.is_child())
    }

    pub fn role(&self) -> Role {
        self.modes.get().role()
    }

    pub fn change_modes(&self, change: impl FnOnce(&mut ModeController)) {
        let mut modes = self.modes.get();
        change(&mut modes);
        if self.modes.replace(modes).role() != modes.role() {
            tracing::info!(role = %modes.role(), "role changed");
        }
    }

    pub fn card(&self) -> Card {
        self.welcome.borrow().card.clone().unwrap_or_default()
    }

    pub fn retime(&self, change: impl FnOnce(&mut Lifecycle, Instant)) {
        let mut lifecycle = self.lifecycle.borrow_mut();
        let before = lifecycle.next_deadline();
        change(&mut lifecycle, Instant::now());
        if lifecycle.next_deadline() < before {
            self.retimed.notify_one();
        }
    }

    /// Completes once the session has begun to shut down.
    pub async fn closed(&self) {
        let _ = self.closing.subscribe().wait_for(|closing| *closing).await;
    }

    /// Completes once a person has asked for the turn to end.
    pub async fn interruption(&self) {
        let mut interrupted = self.interrupted.subscribe();
        // Any change counts, since it may be set and cleared before this is polled.
        if !*interrupted.borrow_and_update() {
            let _ = interrupted.changed().await;
        }
    }

    /// Runs a task beside the runner until it ends or the session closes.
    pub fn spawn(self: &Rc<Self>, task: impl AsyncFnOnce(Rc<Self>) + 'static) {
        let session = self.clone();
        tokio::task::spawn_local(async move {
            tokio::select! {
                () = task(session.clone()) => {}
                () = session.closed() => {}
            }
        });
    }
}
