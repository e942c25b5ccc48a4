//! Shows a card's work.

use std::convert::Infallible;

use super::Board;
use crate::protocol::Refusal;
use crate::protocol::api::Patch;
use crate::workspace::Checkout;

impl Board {
    pub(super) async fn diff(&self, card: &str) -> Result<Patch, Refusal> {
        self.0.diffs.ask(self.read(|tx| tx.card(card))?).await
    }

    /// `default` is the base of a card that has none yet.
    pub async fn show_diffs_from(&self, checkout: &Checkout, default: &str) -> Infallible {
        let diff = async |card| checkout.diff_of(&card, default).await.map_err(Refusal::internal);
        self.0.diffs.serve(diff).await
    }
}
