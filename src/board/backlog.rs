//! The unfinished cards, oldest first, as a queue sees them.

use std::collections::HashSet;

use super::leases;
use super::store::Tx;
use crate::protocol::api::Backlog;
use crate::protocol::surface::Pending;
use crate::protocol::{Card, CardStatus, Refusal};
use crate::rules::queue::{self, Cards, Facts};
use crate::rules::{self, text};

/// How many links away a card can matter: its parent comes after a card, whose children it waits for.
const REACH: usize = 3;

pub(super) fn read(tx: &Tx, request: &Backlog) -> Result<Vec<Pending>, Refusal> {
    // The card of a runner that has died is free again.
    leases::sweep(tx, None)?;
    let asked = match &request.parent {
        Some(parent) => tx.children_of(parent)?,
        None => tx.unfinished_cards()?,
    };
    let (count, all) = (asked.len(), with_kin(tx, asked)?);
    let (cards, place) = (Cards::new(&all), text::one_line(&request.place, 300));
    let is_asked_for = |card: &&Card| request.parent.is_some() || cards.is_item(card);
    let unfinished = all[..count].iter().filter(|card| !rules::card::is_finished(card));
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

/// Appends the cards that these are linked with, so that the rest of the board need not be read.
fn with_kin(tx: &Tx, mut cards: Vec<Card>) -> Result<Vec<Card>, Refusal> {
    let mut known: HashSet<_> = cards.iter().map(|card| card.id.clone()).collect();
    let mut followed = 0;
    for _ in 0..REACH {
        let links = cards[followed..].iter().flat_map(|card| {
            let children = card.children.iter().map(|child| &child.id);
            card.after.iter().chain(&card.parent_task_id).chain(children)
        });
        let fresh = links.filter(|id| known.insert(id.to_string())).map(|id| tx.card(id));
        let fresh = fresh.collect::<Result<Vec<_>, _>>()?;
        followed = cards.len();
        cards.extend(fresh);
    }
    Ok(cards)
}
