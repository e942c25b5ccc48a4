//! Shows a card's work. Git runs on the main task, so a request is passed to it.

use std::convert::Infallible;

use tokio::sync::{mpsc, oneshot};

use super::Board;
use crate::protocol::api::Patch;
use crate::protocol::{Card, Refusal};
use crate::workspace::Checkout;

pub(super) type Wish = (Card, oneshot::Sender<Result<Patch, Refusal>>);

impl Board {
    pub(super) async fn diff(&self, card: &str) -> Result<Patch, Refusal> {
        let (card, (reply, patch)) = (self.read(|tx| tx.card(card))?, oneshot::channel());
        let absent = || Refusal::conflict("this board has no repository to read");
        self.0.diffs.get().ok_or_else(absent)?.send((card, reply)).await.map_err(|_| absent())?;
        patch.await.map_err(|_| absent())?
    }

    /// `default` is the base of a card that has none yet.
    pub async fn show_diffs_from(&self, checkout: &Checkout, default: &str) -> Infallible {
        let (wishes, mut queue) = mpsc::channel::<Wish>(16);
        let _ = self.0.diffs.set(wishes);
        while let Some((card, reply)) = queue.recv().await {
            let _ = reply.send(checkout.diff_of(&card, default).await.map_err(Refusal::internal));
        }
        std::future::pending().await
    }
}
