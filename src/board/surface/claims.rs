//! The claim of a person's own agent: a lease like any other, with no pod behind it.

use serde_json::Value;

use crate::board::leases;
use crate::board::packs;
use crate::board::store::{Session, Terms, Tx};
use crate::protocol::api::Claim;
use crate::protocol::surface::Caller;
use crate::protocol::{
    self, AgentMode, Card, CardStatus, Push, Refusal, Role, RunnerMode, Status, Until,
};
use crate::rules::{self, text};

pub(super) fn terms(caller: &Caller) -> Terms {
    Terms {
        place: text::one_line(&caller.place, 300),
        holder: caller.holder.clone(),
        until: Some(Until::Pr),
        own_agent: true,
        ..Terms::default()
    }
}

fn is_from(lease: &Session, caller: &Caller) -> bool {
    lease.terms.own_agent && lease.terms.place == terms(caller).place
}

fn held_by(tx: &Tx, caller: &Caller) -> Result<Vec<Session>, Refusal> {
    let mut leases = tx.live_sessions()?;
    leases.retain(|lease| is_from(lease, caller) && lease.terms.holder == caller.holder);
    Ok(leases)
}

/// The card that a call names, or else the only one that its caller has claimed.
pub fn named_card(tx: &Tx, caller: &Caller, name: Option<&str>) -> Result<Card, Refusal> {
    match name {
        Some(name) => tx.card(name),
        None => match &held_by(tx, caller)?[..] {
            [only] => tx.card(&only.card),
            _ => Err(Refusal::invalid("say which card: give task_id, as an id, a slug or a URL")),
        },
    }
}

/// The card's lease, if it has one. It is refused if someone else has the card, or its pack.
pub(super) fn own_lease(tx: &Tx, caller: &Caller, card: &Card) -> Result<Option<Session>, Refusal> {
    let check = |card: &Card| match tx.lease_of(&card.id)? {
        Some(lease) if leases::is_abandoned(&lease) => Ok(None),
        Some(lease) if !is_from(&lease, caller) => {
            Err(rules::card::taken(card, &lease.terms.place))
        }
        lease => Ok(lease),
    };
    match check(card)? {
        None => packs::parent(tx, card)?.as_ref().map(check).transpose().map(|_| None),
        lease => Ok(lease),
    }
}

pub(super) fn start(
    tx: &Tx,
    caller: &Caller,
    card: Card,
    base: Option<String>,
) -> Result<Value, Refusal> {
    if caller.holder.is_some() && held_by(tx, caller)?.iter().any(|lease| lease.card == card.id) {
        return Err(Refusal::conflict(format!("you have claimed {} already; go on", card.slug)));
    }
    let terms = terms(caller);
    let claim = Claim {
        // Asking for it to be built is pressing Build.
        mode: (card.agent_mode == Some(AgentMode::Discovery)).then_some(AgentMode::Building),
        card: card.id,
        runner: Some(RunnerMode::Task),
        base,
        until: terms.until,
        place: terms.place.clone(),
        holder: terms.holder.clone(),
        ..Claim::default()
    };
    let (card, lease) = leases::claim(tx, claim, None)?;
    // No turn will bring them, so the messages that have waited for a builder go with the card.
    let mut messages = Vec::new();
    for (id, push) in tx.unhandled(&lease.id, 0, u32::MAX)? {
        if let Push::Message { text, .. } = push {
            tx.mark_handled(&lease.id, &id.to_string())?;
            messages.push(text);
        }
    }
    let role = Role::Builder;
    tx.save_session(&Session { role, status: Status::Working { role }, terms, ..lease })?;
    let mut started = protocol::encode(&card);
    started["messages"] = messages.into();
    Ok(started)
}

/// Keeps a caller's claims from the janitor, or with `leaving` ends them.
pub fn attend(tx: &Tx, caller: &Caller, leaving: bool) -> Result<(), Refusal> {
    held_by(tx, caller)?.into_iter().try_for_each(|lease| match leaving {
        true => leases::park(tx, &lease, "has ended"),
        false => tx.save_session(&Session { last_seen: tx.now, ..lease }),
    })
}

/// Reopens a card that a person's own agent has, or has left unfinished. Says whether it was one.
pub fn take_back(tx: &Tx, card: &Card) -> Result<bool, Refusal> {
    match tx.lease_of(&card.id)? {
        Some(lease) if lease.terms.own_agent => leases::release(tx, &lease, None)?,
        None if card.status == Some(CardStatus::InProgress)
            && tx.sessions_of_card(&card.id)?.last().is_some_and(|last| last.terms.own_agent) => {}
        _ => return Ok(false),
    }
    tx.note(&card.id, "A person has taken this card back from their own agent.")?;
    leases::reopen(tx, &card.id).map(|()| true)
}
