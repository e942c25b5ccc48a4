//! The end of a subagent's conversation.

use super::{Conversation, Turn};
use crate::pod::keeper;
use crate::pod::subagents::{own, result};
use crate::protocol::subagents::{Ending, Report};

impl Conversation {
    /// Between turns: a subagent whose result is fixed sends it, and takes no other turn.
    pub(super) async fn end_if_settled(&mut self) {
        let session = self.session.clone();
        let Some(reported) = own::brief(&session).map(|brief| brief.reported) else { return };
        if !reported {
            let settled = (self.turn == Turn::None).then(|| result::settled(&session));
            let Some(mut report) = settled.flatten() else { return };
            if report.text.is_empty() {
                report.text = result::fit(&session, &self.last_words);
            }
            // What is said of a worktree must be its last state, and be safe.
            if own::tree(&session).is_some() {
                self.stop_agent().await;
                if session.keeper.worktree.get().is_none() && report.ending != Ending::Failed {
                    let _ = keeper::prepare(&session, false).await;
                }
                let _ = keeper::save(&session).await;
            }
            result::send(&session, report).await;
            // So that the result does not wait behind the shutdown's work.
            session.outbox.flush(session.config.call_timeout).await;
            own::save_for_good(&session).await;
        }
        session.finished.notify_one();
        std::future::pending().await
    }

    /// Does nothing in a session that is no subagent.
    pub(super) fn settle(&self, report: Report) {
        if self.session.role().is_subagent() {
            result::settle(&self.session, report);
        }
    }
}
