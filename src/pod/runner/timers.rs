//! Does what the lifecycle says is due, and tells it what holds off a shutdown.

use std::time::Instant;

use super::{Runner, WAIT_FOR_BOARD};
use crate::pod::shutdown::Reason;
use crate::pod::subagents::parent;
use crate::pod::{Parent, keeper, ports};
use crate::protocol::Role;
use crate::rules::deferral::{self, Hold};
use crate::rules::lifecycle::Due;

impl Runner {
    pub(super) fn on_time(&mut self) -> Option<Reason> {
        let due = self.session.lifecycle.borrow_mut().on_time(Instant::now(), || self.hold());
        match due? {
            Due::Heartbeat => {
                self.session.outbox.heartbeat();
                ports::on_heartbeat(&self.session);
            }
            Due::Usage => self.session.report_usage(),
            Due::GitFlush => self.flush(),
            Due::Deferred(Hold::Child { kind, id }) => {
                tracing::info!(%kind, %id, "shutdown deferred");
            }
            Due::Deferred(Hold::Connecting) => {}
            Due::Deferred(hold) => tracing::info!(reason = ?hold, "shutdown deferred"),
            Due::Shutdown(_) if self.work.is_none() => return Some(Reason::NeverConnected),
            Due::Shutdown(phase) => return Some(Reason::Timer(phase)),
        }
        None
    }

    /// A flush that outlasts the interval is not joined by another.
    fn flush(&mut self) {
        if self.flush.as_ref().is_none_or(|flush| flush.is_finished()) {
            self.flush = Some(keeper::save_in_background(&self.session));
        }
    }

    fn hold(&self) -> Option<Hold> {
        let session = &self.session;
        let unlinked_within = |span| self.unlinked_since.is_some_and(|at| at.elapsed() < span);
        if self.work.is_none() {
            return unlinked_within(session.config.call_timeout).then_some(Hold::Connecting);
        }
        let probes = self.sources.iter().map(|source| (source.kind(), source.active_session_ids()));
        let owes_board = unlinked_within(WAIT_FOR_BOARD) && !session.outbox.is_drained();
        let lingers = session.lingering_until.get().is_some_and(|until| until > Instant::now());
        let checks = session.checking.try_lock().is_err();
        let fans_out = session.role() == Role::Coordinator && !session.progress.get().concluded;
        deferral::first_live_child(probes)
            .or_else(|| parent::hold(session))
            .or(session.keeper.custodian.has_unsaved_work().then_some(Hold::UnsavedWork))
            .or(owes_board.then_some(Hold::UnsentEvents))
            .or((session.config.parent == Some(Parent::Run)).then_some(Hold::Run))
            .or(fans_out.then_some(Hold::FanOut))
            .or(checks.then_some(Hold::Checks))
            .or(lingers.then_some(Hold::BackgroundJob))
    }
}
