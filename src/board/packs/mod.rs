//! The board's part in a pack: which child is next, and what has become of each.

pub(super) mod fan_out;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::leases::{self, SYSTEM};
use super::store::{Session, Tx};
use super::watcher::Care;
use crate::protocol::calls::{self, Seen};
use crate::protocol::pack::{NextChild, PackStep};
use crate::protocol::{Card, CardStatus, Refusal, Role, Skipped};
use crate::rules::pack::{self, State};

/// What is kept with a pack, so that any session can go on where the last one stopped.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    in_hand: Option<InHand>,
    fan: Option<fan_out::Fan>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct InHand {
    child: String,
    /// The commit that its work starts from.
    since: String,
    session: String,
}

fn memory(tx: &Tx, pack: &str) -> Result<Memory, Refusal> {
    Ok(tx.care::<Care>(pack)?.pack)
}

/// The child that the pack's own session is building.
pub(super) fn in_hand(tx: &Tx, pack: &str) -> Result<Option<Card>, Refusal> {
    memory(tx, pack)?.in_hand.map(|held| tx.card(&held.child)).transpose()
}

/// The pack that a card is a child of, if they share a branch.
pub(super) fn parent(tx: &Tx, card: &Card) -> Result<Option<Card>, Refusal> {
    Ok(card.parent_task_id.as_deref().map(|id| tx.card(id)).transpose()?.filter(pack::is_pack))
}

/// Whether the card is a child of a pack that is running.
pub(super) fn is_in_active(tx: &Tx, card: &Card) -> Result<bool, Refusal> {
    parent(tx, card)?.map_or(Ok(false), |pack| Ok(tx.lease_of(&pack.id)?.is_some()))
}

/// The lease of the pack that has this child in hand.
pub(super) fn builder_of(tx: &Tx, child: &Card) -> Result<Option<Session>, Refusal> {
    let Some(pack) = &child.parent_task_id else { return Ok(None) };
    let is_held = memory(tx, pack)?.in_hand.is_some_and(|held| held.child == child.id);
    Ok(tx.lease_of(pack)?.filter(|_| is_held))
}

/// Where each child stands. A child that is newly skipped gets a note in both chats.
fn survey(
    tx: &Tx,
    pack: &mut Card,
    known: impl Fn(&Card) -> Option<State>,
) -> Result<Vec<(Card, State)>, Refusal> {
    let read = |ids: Vec<&String>| ids.into_iter().map(|id| tx.card(id)).collect();
    let children: Result<Vec<_>, _> = read(pack.children.iter().map(|child| &child.id).collect());
    let children = children?;
    let is_outside = |id: &&String| children.iter().all(|child| child.id != **id);
    let others = read(children.iter().flat_map(|child| &child.after).filter(is_outside).collect())?;
    let states = pack::survey(&children, &others, known);
    let skipped = pack::skipped(&children, &states);
    for news in skipped.iter().filter(|child| !pack.skipped.contains(child)) {
        tx.post(&pack.id, SYSTEM, &format!("Skipped: {news}."))?;
        tx.post(&news.card, SYSTEM, &format!("Skipped by its pack, since it {}.", news.reason))?;
    }
    if skipped != pack.skipped {
        pack.skipped = skipped;
        tx.save_card(pack)?;
    }
    Ok(children.into_iter().zip(states).collect())
}

pub(super) fn next_child(
    tx: &Tx,
    session: &mut Session,
    NextChild { head, cleared }: NextChild,
) -> Result<PackStep, Refusal> {
    let mut pack = tx.card(&session.card)?;
    if session.role != Role::Pack || !pack::is_pack(&pack) {
        return Ok(PackStep::NoPack);
    }
    let Memory { in_hand: mut held, fan } = memory(tx, &pack.id)?;
    if let Some(InHand { child, since, .. }) = held.clone() {
        let child = Box::new(tx.card(&child)?);
        let is_gone = crate::rules::card::check_unfinished(&child).is_err()
            || tx.lease_of(&child.id)?.is_some();
        if is_gone && !cleared {
            return Ok(PackStep::Clear { child, since });
        }
        held.take_if(|_| is_gone);
    }
    let known = |child: &Card| match &held {
        Some(held) if held.child == child.id => Some(State::Underway),
        _ => fan.as_ref()?.left_out(&session.lease, child),
    };
    let children = survey(tx, &mut pack, known)?;
    let landed = children.iter().filter(|(_, state)| *state == State::Landed).count();
    let find = |wanted| children.iter().find(|(_, state)| *state == wanted);
    let Some((child, _)) = find(State::Underway).or(find(State::Ready)) else {
        Care::keep(tx, &pack.id, |care| care.pack.in_hand = None)?;
        return Ok(PackStep::Finish { skipped: pack.skipped });
    };
    if held.as_ref().is_none_or(|held| held.session != session.id) {
        let of = children.len() - pack.skipped.len();
        tx.post(&pack.id, SYSTEM, &format!("Building {} of {of}: {}", landed + 1, child.title))?;
        tx.post(&child.id, SYSTEM, &format!("Being built by its pack, {}.", pack.slug))?;
        Care::keep(tx, &child.id, |care| care.memory.start_over())?;
        tx.update_sessions(&pack.id, |other| other.answered = false)?;
        session.answered = false;
    }
    if child.status == Some(CardStatus::Open) {
        leases::set_status(tx, &child.id, CardStatus::InProgress)?;
    }
    let since = held.map_or(head, |held| held.since);
    let held =
        InHand { child: child.id.clone(), since: since.clone(), session: session.id.clone() };
    Care::keep(tx, &pack.id, |care| care.pack.in_hand = Some(held))?;
    Ok(PackStep::Build { child: Box::new(tx.card(&child.id)?), since })
}

/// Moves the child in hand, on what the pack's daemon has seen of its work.
pub(super) fn move_child(
    tx: &Tx,
    (session, request): (&Session, &str),
    mut child: Card,
    status: CardStatus,
    seen: Option<&Seen>,
) -> Result<Value, Refusal> {
    let pack = tx.card(&session.card)?;
    if in_hand(tx, &pack.id)?.is_none_or(|held| held.id != child.id) {
        return Err(Refusal::forbidden("a pack moves only the child that it is building"));
    }
    let news = match (status, seen) {
        (CardStatus::ReviewDev, Some(Seen::Commit { .. })) => {
            // The forge is slow, so the watcher merges it and the result follows as a push.
            let caller = Some((session.id.clone(), request.to_owned()));
            Care::update(tx, &child.id, |care| care.lander = caller)?;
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
    crate::rules::card::check_unfinished(&child)?;
    tx.save_card(&Card { status: Some(status), ..child.clone() })?;
    for card in [&pack.id, &child.id] {
        tx.post(card, SYSTEM, &format!("{} {news}.", child.title))?;
    }
    Care::keep(tx, &pack.id, |care| care.pack.in_hand = None)?;
    Ok(json!({}))
}

/// No one is building the child in hand any more. It stays the first that the next run takes.
pub(super) fn on_release(tx: &Tx, pack: &str) -> Result<(), Refusal> {
    let Some(child) = in_hand(tx, pack)? else { return Ok(()) };
    Care::keep(tx, &child.id, |care| care.lander = None)?;
    if tx.lease_of(&child.id)?.is_none() { leases::reopen(tx, &child.id) } else { Ok(()) }
}

/// Children that are on the pack's branch go where it goes.
pub(super) fn on_live(tx: &Tx, pack: &Card) -> Result<(), Refusal> {
    let landed = pack.children.iter().filter(|child| child.status == Some(CardStatus::ReviewDev));
    for child in landed.filter(|_| pack::is_pack(pack)) {
        tx.save_card(&Card { status: Some(CardStatus::ReviewLive), ..tx.card(&child.id)? })?;
    }
    Ok(())
}

/// A reviewer of the pack's pull request must know what it lacks.
pub(super) fn with_skipped(body: String, skipped: &[Skipped]) -> String {
    let list: String = skipped.iter().map(|child| format!("\n- {child}")).collect();
    if list.is_empty() { body } else { format!("{body}\n\n## Skipped\n{list}") }
}
