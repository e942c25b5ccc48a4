//! Ends a pause, and a turn that shows no progress.

use tokio::time::Instant;

use super::{Conversation, Turn};
use crate::protocol::{Failure, Stage, Status};

impl Conversation {
    pub(super) fn deadline(&self) -> Option<Instant> {
        let session = &self.session;
        match self.turn {
            _ if self.stop_at.is_some() => self.stop_at,
            Turn::Paused(until) => Some(until),
            Turn::Running | Turn::Background(_) => {
                let printed = Instant::from_std(session.terminal.last_output());
                // A TUI's spinner prints whether or not it is getting on.
                let counts = session.config.agent_is_program();
                let last = if counts { self.last_sign.max(printed) } else { self.last_sign };
                Some(last + session.config.stall_timeout)
            }
            Turn::None | Turn::Sent(_) => None,
        }
    }

    pub(super) async fn on_deadline(&mut self) {
        if self.stop_at.is_some() {
            return self.force_interrupt().await;
        }
        if matches!(self.turn, Turn::Paused(_)) {
            return (self.turn, self.must_open) = (Turn::None, true);
        }
        // Our own gates have their own limit, and a person may take as long as they like.
        let asking = matches!(*self.session.status.borrow(), Status::WaitingForPerson { .. });
        if asking || self.session.git_turn.try_lock().is_err() {
            self.last_sign = Instant::now();
        }
        if self.deadline().is_some_and(|deadline| deadline > Instant::now()) {
            return;
        }
        if matches!(self.turn, Turn::Background(_)) {
            self.stop_agent().await;
            return self.conclude_turn(None).await;
        }
        let limit = humantime::format_duration(self.session.config.stall_timeout);
        let reason = format!("the agent showed no progress for {limit}, and was stopped");
        self.fail(Failure::transient(Stage::Agent, reason)).await;
    }
}
