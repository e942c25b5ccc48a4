//! Carries events and push confirmations to the board, once and in order, whatever the link does.

mod journal;

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, watch};

use crate::connection::Connection;
use crate::disk;
use crate::protocol::Event;
use crate::rules::backoff::Backoff;
use journal::Journal;

pub struct Outbox {
    journal: RefCell<Journal>,
    wake: Notify,
    drained: watch::Sender<bool>,
}

impl Outbox {
    pub fn open(path: PathBuf) -> Result<Rc<Self>, disk::Error> {
        let journal = Journal::open(path)?;
        let drained = watch::Sender::new(journal.is_drained());
        Ok(Rc::new(Self { journal: RefCell::new(journal), wake: Notify::new(), drained }))
    }

    pub fn send(&self, event: Event) {
        self.journal.borrow_mut().add_event(event);
        self.changed();
    }

    /// Records that a push has been acted on, and tells the board.
    pub fn confirm(&self, push: &str) {
        self.journal.borrow_mut().add_handled(push);
        self.changed();
    }

    pub fn has_handled(&self, push: &str) -> bool {
        self.journal.borrow().has_handled(push)
    }

    /// Syncs even with nothing to say.
    pub fn heartbeat(&self) {
        self.wake.notify_one();
    }

    pub fn is_drained(&self) -> bool {
        *self.drained.borrow()
    }

    /// Waits, for `limit` at most, until the board has stored everything.
    pub async fn flush(&self, limit: Duration) -> bool {
        let mut drained = self.drained.subscribe();
        tokio::time::timeout(limit, drained.wait_for(|drained| *drained)).await.is_ok()
    }

    fn changed(&self) {
        self.drained.send_replace(false);
        self.wake.notify_one();
    }

    pub async fn deliver(self: Rc<Self>, connection: Connection) {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(15));
        loop {
            if self.is_drained() {
                self.wake.notified().await;
            }
            // A wake-up that came during the last call is served by this one.
            futures_util::FutureExt::now_or_never(self.wake.notified());
            let batch = self.journal.borrow().next_batch();
            let advanced = match connection.call(&batch).await {
                Ok(synced) => self.journal.borrow_mut().acknowledge(&batch, synced.acked_seq),
                Err(refusal) => {
                    tracing::warn!("the board did not take a sync: {refusal}");
                    false
                }
            };
            self.drained.send_replace(self.journal.borrow().is_drained());
            if advanced {
                backoff.reset();
            } else {
                tokio::time::sleep(backoff.next(fastrand::f64())).await;
            }
        }
    }
}
