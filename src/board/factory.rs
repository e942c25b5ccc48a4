//! The card of a factory run. The run's own process says what is on it, and when it is proposed.

use super::Board;
use super::store::Tx;
use super::watcher::{Care, Wanted};
use crate::protocol::api::{Present, Propose};
use crate::protocol::calls::Empty;
use crate::protocol::{Card, Refusal};
use crate::rules;

/// Longer than the watcher tries a forge that is down, and shorter than a client waits.
const OPENING: std::time::Duration = std::time::Duration::from_secs(20);

pub(super) fn present(tx: &Tx, present: Present) -> Result<Empty, Refusal> {
    let Present { card, base, plan, badge, news } = present;
    let card = Card { plan, base_branch: Some(base), factory: badge, ..tx.card(&card)? };
    rules::card::check_size(&card)?;
    tx.save_card(&card)?;
    news.map_or(Ok(()), |news| tx.note(&card.id, &news)).map(|()| Empty {})
}

impl Board {
    pub(super) async fn propose(&self, proposal: Propose) -> Result<Card, Refusal> {
        let Propose { card, title, body, head } = proposal;
        let wanted = Wanted { title, body, head: head.clone(), caller: None };
        let id = self.write(|tx| {
            let card = tx.card(&card)?;
            rules::card::check_unfinished(&card)?;
            Care::update(tx, &card.id, |care| care.wanted = Some(wanted)).map(|()| card.id)
        })?;
        let look = |tx: &Tx| {
            let is_settled = tx.care::<Care>(&id)?.wanted.is_none();
            let last_word = tx.chat(&id, None, 1)?.pop().filter(|_| is_settled);
            Ok(((tx.card(&id)?, last_word), is_settled))
        };
        match self.wait_for(OPENING, look).await? {
            (card, _) if card.pull_request.as_ref().is_some_and(|pull| pull.head == head) => {
                Ok(card)
            }
            (_, Some(line)) => Err(Refusal::conflict(line.text)),
            (_, None) => Err(Refusal::unreachable("the forge has not answered")),
        }
    }
}
