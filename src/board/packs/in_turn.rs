//! Hands a pack's children to its one session, in turn.

use serde_json::{Value, json};

use super::{InHand, Memory, in_hand, memory, needed_branch, survey};
use crate::board::leases;
use crate::board::mail;
use crate::board::store::{Session, Tx, Waiter};
use crate::board::watcher::Care;
use crate::protocol::calls::{self, Seen};
use crate::protocol::pack::{Job, NextChild, PackStep};
use crate::protocol::{Card, CardStatus, Refusal, Role, limits};
use crate::rules::card::is_finished;
use crate::rules::pack::{self, State};

pub(in crate::board) fn next_child(
    tx: &Tx,
    session: &mut Session,
    NextChild { head, cleared }: NextChild,
) -> Result<PackStep, Refusal> {
    let mut pack = tx.card(&session.card)?;
    if session.role != Role::Pack || !pack::is_pack(&pack) {
        return Ok(PackStep::NoPack);
    }
    let Memory { in_hand: mut held, fan } = memory(tx, &pack.id)?;
    let left_out = |child: &Card| fan.as_ref()?.left_out(&session.lease, child);
    if let Some(last) = held.clone() {
        let child = tx.card(&last.child)?;
        // Between two runs it may have been put after another card, or lost its plan.
        let is_ready = |(it, state): &(Card, State)| it.id == child.id && *state == State::Ready;
        let is_put_off = last.session != session.id
            && child.status == Some(CardStatus::Open)
            && !survey(tx, &mut pack, left_out)?.iter().any(is_ready);
        let is_gone = is_put_off
            || left_out(&child).is_some()
            || is_finished(&child)
            || tx.lease_of(&child.id)?.is_some();
        if is_gone && !cleared {
            return Ok(PackStep::Clear { child: Box::new(child), since: last.since });
        }
        held.take_if(|_| is_gone);
    }
    let is_held = |child: &Card| held.as_ref().is_some_and(|held| held.child == child.id);
    let known = |child: &Card| is_held(child).then_some(State::Underway).or(left_out(child));
    let children = survey(tx, &mut pack, known)?;
    let find = |wanted| children.iter().find(|(_, state)| *state == wanted);
    let Some((mut child, _)) = find(State::Underway).or(find(State::Ready)).cloned() else {
        Care::keep(tx, &pack.id, |care| care.pack.in_hand = None)?;
        return Ok(PackStep::Finish { skipped: pack.skipped });
    };
    if held.as_ref().is_none_or(|held| held.session != session.id) {
        let landed = children.iter().filter(|(_, state)| *state == State::Landed).count();
        let of = children.len() - pack.skipped.len();
        tx.note(&pack.id, &format!("Building {} of {of}: {}", landed + 1, child.title))?;
        take(tx, session, &pack, &mut child)?;
    }
    let since = held.map_or(head, |held| held.since);
    let held =
        InHand { child: child.id.clone(), since: since.clone(), session: session.id.clone() };
    Care::keep(tx, &pack.id, |care| care.pack.in_hand = Some(held))?;
    let budget = limits::TEXT.saturating_sub(limits::json_size(&child));
    let messages = mail::earlier_messages(tx, &child.id, false, budget)?;
    let needs = needed_branch(tx, &child)?;
    Ok(PackStep::Build(Box::new(Job { child, since, messages, needs })))
}

/// Does for a child what a claim does for a card.
fn take(tx: &Tx, session: &mut Session, pack: &Card, child: &mut Card) -> Result<(), Refusal> {
    child.forget_closed_pull();
    leases::start_over(tx, child)?;
    if child.status == Some(CardStatus::Open) {
        child.status = Some(CardStatus::InProgress);
    }
    tx.save_card(child)?;
    tx.note(&child.id, &format!("Being built by its pack, {}.", pack.slug))?;
    // They go with the child, each time that it is named.
    tx.adopt_mail(&Session { card: child.id.clone(), ..session.clone() })?;
    for (message, ..) in tx.queued(&child.id)? {
        tx.mark_handled(&session.id, &message.to_string())?;
    }
    session.answered = false;
    tx.update_sessions(&pack.id, |other| other.answered = false)
}

/// Moves the child in hand, on what the pack's daemon has seen of its work.
pub(in crate::board) fn move_child(
    tx: &Tx,
    pack: Card,
    waiter: Waiter,
    mut child: Card,
    status: CardStatus,
    seen: Option<&Seen>,
) -> Result<Value, Refusal> {
    if in_hand(tx, &pack.id)?.is_none_or(|held| held.id != child.id) {
        return Err(Refusal::forbidden("a pack moves only the child that it is building"));
    }
    // A person has been quicker. Asking for the next child clears this one away.
    if is_finished(&child) {
        return Ok(json!({}));
    }
    let news = match (status, seen) {
        (CardStatus::ReviewDev, Some(Seen::Commit { .. })) => {
            // The forge is slow, so the watcher merges it and the result follows as a push.

            Care::update(tx, &child.id, |care| care.lander = Some(waiter))?;
            return Ok(calls::pending());
        }
        (CardStatus::ReviewDev, Some(Seen::Pushed { head, .. })) => {
            format!("has landed on {} at {head:.12}", pack.branch.unwrap_or_default())
        }
        (CardStatus::Complete, Some(Seen::NoDiff)) => "needed no code".to_owned(),
        (CardStatus::Open, Some(Seen::NoDiff)) => {
            child.question = Some(format!(
                "Its builder found the plan too thin, and said why on {}. What should it be?",
                pack.slug
            ));
            "was handed back".to_owned()
        }
        _ => return Err(Refusal::conflict("the pod has not seen that; call this through it")),
    };
    tx.save_card(&Card { status: Some(status), ..child.clone() })?;
    for card in [&pack.id, &child.id] {
        tx.note(card, &format!("{} {news}.", child.title))?;
    }
    Care::keep(tx, &pack.id, |care| care.pack.in_hand = None)?;
    Ok(json!({}))
}
