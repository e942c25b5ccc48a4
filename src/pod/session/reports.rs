//! What a session tells the board about itself.

use super::Session;
use crate::protocol::{Event, Failure, Status};
use crate::rules::text;

/// The most that a line from the daemon holds, so that any event fits a message.
const EVENT_BYTES: usize = 64 * 1024;

impl Session {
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

    pub fn reply(&self, text: &str) {
        if !text.is_empty() {
            self.outbox.send(Event::Reply { text: self.clean(text) });
        }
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
        let (progress, limits) = (self.progress.get(), self.limits.borrow().clone());
        self.outbox.send(Event::Usage {
            cost_usd: progress.cost_usd,
            tokens: progress.tokens,
            limits,
        });
    }

    pub fn report_usage_if_any(&self) {
        if self.progress.get().cost_usd.is_some() || self.progress.get().tokens.is_some() {
            self.report_usage();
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

    /// Sends the viewer all that it is owed.
    pub async fn send_frames(&self) {
        let _in_order = self.sending_frames.lock().await;
        while let Some(frame) = self.terminal.take_frame() {
            self.connection.send_frame(&frame).await;
        }
    }
}
