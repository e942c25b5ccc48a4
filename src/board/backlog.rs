//! The unfinished cards, oldest first, as a queue sees them.

use super::leases;
use super::store::Tx;
use crate::protocol::api::Backlog;
use crate::protocol::surface::Pending;
use crate::protocol::{Card, CardStatus, Refusal};
use crate::rules::queue::{self, Cards, Facts};
use crate::rules::{self, text};

pub(super) fn read(tx: &Tx, request: &Backlog) -> Result<Vec<Pending>, Refusal> {
    // The card of a runner that has died is free again.
    leases::sweep(tx, None)?;
    let (all, place) = (tx.cards()?, text::one_line(&request.place, 300));
    let cards = Cards::new(&all);
    let is_asked_for = |card: &&Card| match &request.parent {
        Some(_) => card.parent_task_id == request.parent,
        None => cards.is_item(card),
    };
    let unfinished = all.iter().filter(|card| !rules::card::is_finished(card));
    let mut backlog = Vec::new();
    for card in unfinished.filter(is_asked_for) {
        let (sessions, awaited) = (tx.sessions_of_card(&card.id)?, cards.awaited(card));
        let mail: Vec<_> = tx.queued(&card.id)?.iter().map(|(id, ..)| id.to_string()).collect();
        let lease = sessions.iter().find(|session| session.live && session.is_main());
        let holder = lease.map(|lease| lease.terms.place.as_str());
        let facts = Facts { holder, has_mail: !mail.is_empty(), pack: cards.pack_of(card) };
        let in_review = awaited.iter().filter(|it| it.status == Some(CardStatus::ReviewPr));

        backlog.push(Pending {
            card: card.summary(),
            obstacle: queue::obstacle(card, &awaited, facts, request),
            awaits: in_review.map(|earlier| earlier.id.clone()).collect(),
            ours: sessions.iter().any(|session| session.terms.place == place),
            mail,
        });
    }
    Ok(backlog)
}
