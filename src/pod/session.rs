//! What the tasks of one session share.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Instant;

use serde_json::Value;
use tokio::sync::{Mutex, Notify, oneshot, watch};

use super::Config;
use super::credentials::GitCredentials;
use super::door::Door;
use super::keeper::Keeper;
use super::outbox::Outbox;
use super::progress::ProgressFile;
use super::transcript::Uploads;
use crate::connection::Connection;
use crate::protocol::calls::Welcome;
use crate::protocol::{Card, Event, Failure, Refusal, Role, Status};
use crate::rules::lifecycle::Lifecycle;
use crate::rules::mask::Secrets;
use crate::rules::mode::ModeController;
use crate::rules::text;
use crate::rules::turn::Setbacks;
use crate::terminal::Terminal;
use crate::workspace::{FileModes, ReviewCheckout};

/// The most that a line from the daemon holds, so that any event fits a message.
const EVENT_BYTES: usize = 64 * 1024;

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
    /// Rung when the shell or the TUI has been closed.
    pub finished: Notify,
    pub flushing: Cell<bool>,
    pub status: RefCell<Status>,
    pub closing: watch::Sender<bool>,
    /// Until when a turn's leftover processes hold off an idle shutdown.
    pub lingering_until: Cell<Option<Instant>>,
    pub review: OnceCell<ReviewCheckout>,
    /// The modes at the start of a read-only turn, and the keeper's count of writers then.
    pub file_modes: RefCell<Option<(FileModes, u64)>>,
    /// One commit, merge or push at a time.
    pub git_turn: Mutex<()>,
    pub setbacks: RefCell<Setbacks>,
    /// A failure in a tool call that ends the work.
    pub doomed: watch::Sender<Option<Failure>>,
    /// Tool calls whose result comes as a push, by request id.
    pub awaited: RefCell<HashMap<String, oneshot::Sender<Result<Value, Refusal>>>>,
    pub mentioned: RefCell<HashSet<String>>,
}

impl Session {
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

    /// Text that is fit to leave the pod: no token in it, and not too long.
    pub fn clean(&self, text: &str) -> String {
        let masked = self.secrets.borrow().mask(text);
        if masked.len() <= EVENT_BYTES {
            return masked;
        }
        format!(
            "{}\n{}",
            text::head(&masked, EVENT_BYTES / 2),
            text::tail(&masked, EVENT_BYTES / 2)
        )
    }

    pub fn chat(&self, text: &str) {
        self.outbox.send(Event::Chat { text: self.clean(text) });
    }

    pub fn activity(&self, name: &str, detail: &str) {
        let detail = text::one_line(&self.clean(detail), 200);
        self.outbox.send(Event::Activity { name: text::one_line(name, 80), detail });
    }

    /// Names, once each, the files that the daemon keeps out of its commits and snapshots.
    pub fn mention_withheld(&self, files: &[String]) {
        let mut mentioned = self.mentioned.borrow_mut();
        let new: Vec<_> = files.iter().filter(|file| mentioned.insert(file.to_string())).collect();
        if !new.is_empty() {
            self.chat(&format!(
                "Kept out of commits and snapshots: {}. To include a file, commit it by hand.",
                text::some_of(&new)
            ));
        }
    }

    pub fn report_usage(&self) {
        let cost_usd = self.progress.get().cost_usd;
        self.outbox.send(Event::Usage { cost_usd });
    }

    pub fn report_usage_if_any(&self) {
        if self.progress.get().cost_usd.is_some() {
            self.report_usage();
        }
    }

    pub fn retime(&self, change: impl FnOnce(&mut Lifecycle, Instant)) {
        let mut lifecycle = self.lifecycle.borrow_mut();
        let before = lifecycle.next_deadline();
        change(&mut lifecycle, Instant::now());
        if lifecycle.next_deadline() < before {
            self.retimed.notify_one();
        }
    }

    /// Tells the board, and starts the timer that goes with the status.
    pub fn set_status(&self, status: Status) {
        let status = match status {
            Status::Stuck { screen } => Status::Stuck { screen: self.clean(&screen) },
            Status::Failed(failure) => {
                Status::Failed(Failure { reason: self.clean(&failure.reason), ..failure })
            }
            Status::WaitingForPerson { question } => {
                Status::WaitingForPerson { question: self.clean(&question) }
            }
            other => other,
        };
        self.retime(|lifecycle, now| match status {
            Status::Starting | Status::Working { .. } | Status::WaitingForLimit { .. } => {
                lifecycle.on_work(now);
            }
            Status::Dormant => lifecycle.start_dormant(now, None),
            _ => lifecycle.start_idle(now, None),
        });
        if self.status.replace(status.clone()) != status {
            tracing::info!(?status, "status");
            self.outbox.send(Event::Status(status));
        }
    }

    pub fn set_working(&self) {
        self.set_status(Status::Working { role: self.role() });
    }

    /// Completes once the session has begun to shut down.
    pub async fn closed(&self) {
        let _ = self.closing.subscribe().wait_for(|closing| *closing).await;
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
