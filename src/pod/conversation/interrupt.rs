//! Ends a turn at a person's word. Nothing follows from it: no reminder, pull request or failure.

use std::time::Duration;

use tokio::time::Instant;

use super::queue::First;
use super::{Conversation, Turn};
use crate::harness::Order;
use crate::protocol::{INTERRUPTED, Status};

/// For the agent to end its turn by itself.
const PATIENCE: Duration = Duration::from_secs(10);

impl Conversation {
    pub(super) async fn on_interrupt(&mut self) {
        if !*self.session.interrupted.borrow() {
            return;
        }
        match self.turn {
            Turn::None => {}
            Turn::Sent(_) | Turn::Running if self.stop_at.is_some() => {}
            Turn::Sent(_) | Turn::Running => {
                self.order(Order::Interrupt);
                self.stop_at = Some(Instant::now() + PATIENCE);
            }
            Turn::Background(_) | Turn::Paused(_) => self.force_interrupt().await,
        }
    }

    pub(super) async fn force_interrupt(&mut self) {
        self.abandon_turn().await;
        self.must_open = self.has_new_duty();
        self.on_interrupted(false).await;
    }

    /// The turn has ended, whether we asked or a person at the terminal did.
    pub(super) async fn on_interrupted(&mut self, forgotten: bool) {
        let session = self.session.clone();
        // This cancels a pull request that is under way.
        session.interrupted.send_replace(true);
        drop(session.git_turn.lock().await);
        let _ = self.check_completion().await;
        if forgotten {
            self.queue.begin_with(First::BeforeMessage(std::mem::take(&mut self.briefing)));
        }
        session.activity(INTERRUPTED, "");
        self.turn = Turn::None;
        self.rest(Status::Idle);
    }

    /// So that it does not end the next turn too.
    pub(super) fn forget_spent_interrupt(&mut self) {
        if self.turn == Turn::None {
            self.session.interrupted.send_if_modified(std::mem::take);
            self.stop_at = None;
        }
    }
}
