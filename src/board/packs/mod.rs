//! The board's part in a pack: which child is next, and what has become of each.

pub(super) mod fan_out;
mod in_turn;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::leases;
use super::store::{Session, Tx};
use super::watcher::{Care, ForgeAddress, Rules};
use crate::protocol::{Card, CardStatus, Refusal, Standing, Until};
use crate::rules::card::is_finished;
use crate::rules::pack::{self, State};
pub(super) use in_turn::{move_child, next_child};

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

/// The pack that a card is a child of, for as long as they share a branch.
pub(super) fn parent(tx: &Tx, card: &Card) -> Result<Option<Card>, Refusal> {
    let parent = card.parent_task_id.as_deref().map(|id| tx.card(id)).transpose()?;
    Ok(parent.filter(|parent| pack::is_pack(parent) && !pack::is_landed(parent.status)))
}

/// The pack's base, if the child comes after a card outside: that may have landed there after the
/// pack's branch was made.
pub(super) fn needed_branch(tx: &Tx, child: &Card) -> Result<Option<String>, Refusal> {
    let is_in = |pack: &Card, id: &String| pack.children.iter().any(|it| it.id == *id);
    let pack = parent(tx, child)?.filter(|pack| !child.after.iter().all(|id| is_in(pack, id)));
    let Some(pack) = pack.filter(|_| child.pull_request.is_none()) else { return Ok(None) };
    let project: Option<(ForgeAddress, Rules)> = tx.project_doc()?;
    Ok(pack.base_branch.or(project.map(|(_, rules)| rules.default_branch)))
}

fn read<'a>(tx: &Tx, ids: impl IntoIterator<Item = &'a String>) -> Result<Vec<Card>, Refusal> {
    ids.into_iter().map(|id| tx.card(id)).collect()
}

fn children(tx: &Tx, card: &Card) -> Result<Vec<Card>, Refusal> {
    read(tx, card.children.iter().map(|child| &child.id))
}

/// The last lease of a child, if that was to take it as far as the merge, as a fan-out's are.
fn merging_lease(tx: &Tx, child: &Card) -> Result<Option<Session>, Refusal> {
    let last = tx.sessions_of_card(&child.id)?.into_iter().rfind(Session::is_main);
    Ok(last.filter(|lease| lease.terms.until == Some(Until::Merged)))
}

/// Whether the card is a child of a pack that is running.
pub(super) fn is_in_active(tx: &Tx, card: &Card) -> Result<bool, Refusal> {
    parent(tx, card)?.map_or(Ok(false), |pack| Ok(tx.lease_of(&pack.id)?.is_some()))
}

/// The lease of the pack that has this child in hand.
pub(super) fn builder_of(tx: &Tx, child: &Card) -> Result<Option<Session>, Refusal> {
    let Some(pack) = &child.parent_task_id else { return Ok(None) };
    let is_held = memory(tx, pack)?.in_hand.is_some_and(|held| held.child == child.id);
    let builds = is_held && !fan_out::is_running(tx, pack)?;
    Ok(tx.lease_of(pack)?.filter(|_| builds))
}

/// The cards outside the pack that its children come after, with their parents and children.
fn outsiders(tx: &Tx, children: &[Card]) -> Result<Vec<Card>, Refusal> {
    let mut ids: BTreeSet<_> = children.iter().flat_map(|child| &child.after).collect();
    for child in children {
        ids.remove(&child.id);
    }
    let named = read(tx, ids)?;
    let parents = named.iter().flat_map(|card| &card.parent_task_id);
    let below = named.iter().flat_map(|card| &card.children).map(|child| &child.id);
    let kin = read(tx, parents.chain(below).collect::<BTreeSet<_>>())?;
    Ok(named.into_iter().chain(kin).collect())
}

/// Where each child stands. A child that is newly skipped gets a note in both chats.
fn survey(
    tx: &Tx,
    pack: &mut Card,
    known: impl Fn(&Card) -> Option<State>,
) -> Result<Vec<(Card, State)>, Refusal> {
    let (children, held) = (children(tx, pack)?, memory(tx, &pack.id)?.in_hand);
    let others = outsiders(tx, &children)?;
    // What an earlier run of the pack left in review is still its own to land, in whichever way.
    let mut seen = children.clone();
    for child in seen.iter_mut().filter(|child| child.status == Some(CardStatus::ReviewPr)) {
        let is_ours = held.as_ref().is_some_and(|held| held.child == child.id)
            || merging_lease(tx, child)?.is_some();
        if is_ours && tx.lease_of(&child.id)?.is_none() {
            child.status = Some(CardStatus::Open);
        }
    }
    let states = pack::survey(&seen, &others, known);
    let skipped = pack::skipped(&children, &states);
    for news in skipped.iter().filter(|child| !pack.skipped.contains(child)) {
        tx.note(&pack.id, &format!("Skipped: {news}."))?;
        tx.note(&news.card, &format!("Skipped by its pack, since it {}.", news.reason))?;
    }
    if skipped != pack.skipped {
        pack.skipped = skipped;
        tx.save_card(pack)?;
    }
    Ok(children.into_iter().zip(states).collect())
}

/// No one is building the child in hand any more. It stays the first that the next run takes.
pub(super) fn on_release(tx: &Tx, pack: &str) -> Result<(), Refusal> {
    let Some(child) = in_hand(tx, pack)? else { return Ok(()) };
    Care::keep(tx, &child.id, |care| care.lander = None)?;
    if tx.lease_of(&child.id)?.is_none() { leases::reopen(tx, &child.id) } else { Ok(()) }
}

/// Once a pack has landed, the children on its branch go where it goes. Nothing will merge that
/// branch again, so those that it left out become cards into its base.
pub(super) fn on_status(tx: &Tx, pack: &Card) -> Result<(), Refusal> {
    if !(pack::is_pack(pack) && pack::is_landed(pack.status)) {
        return Ok(());
    }
    for mut child in children(tx, pack)? {
        let in_review =
            child.pull_request.as_ref().is_some_and(|it| it.standing != Standing::Closed);
        if (child.status, pack.status)
            == (Some(CardStatus::ReviewDev), Some(CardStatus::ReviewLive))
        {
            child.status = pack.status;
            on_status(tx, &child)?;
        } else if !is_finished(&child) && child.base_branch == pack.branch {
            child.base_branch.clone_from(&pack.base_branch);
            let mut news =
                format!("{} has ended without it, so it is a card of its own.", pack.slug);
            if in_review {
                news += " Its pull request goes into that pack's branch, and can be closed.";
                (child.pull_request, child.status) = (None, Some(CardStatus::Open));
            }
            tx.note(&child.id, &news)?;
        } else {
            continue;
        }
        tx.save_card(&child)?;
    }
    Ok(())
}
