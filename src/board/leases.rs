//! Who has a card: claims, the queue for a pod, and the end of a lease.

use super::packs;
use super::store::{Pod, Session, Terms, Tx};
use super::watcher::Care;
use crate::process;
use crate::protocol::api::Claim;
use crate::protocol::{
    AgentMode, Card, CardStatus, Event, Push, Refusal, Role, RunnerMode, SYSTEM, Standing, Status,
    Timestamp, Until,
};
use crate::rules::mode::ModeController;
use crate::rules::{self, text};

pub(super) fn claim(
    tx: &Tx,
    claim: Claim,
    board_url: Option<String>,
) -> Result<(Card, Session), Refusal> {
    let parent = packs::parent(tx, &tx.card(&claim.card)?)?;
    claim_apart_from(tx, parent, claim, board_url)
}

/// `parent` is the pack that must be at rest for the claim to hold.
fn claim_apart_from(
    tx: &Tx,
    parent: Option<Card>,
    claim: Claim,
    board_url: Option<String>,
) -> Result<(Card, Session), Refusal> {
    let id = tx.card(&claim.card)?.id;
    clear_abandoned(tx, &id)?;
    let mut card = tx.card(&id)?;
    let holder = tx.lease_of(&id)?.map(|lease| lease.terms.place);
    let parent_leased =
        parent.as_ref().map(|parent| tx.lease_of(&parent.id)).transpose()?.flatten();
    let parent_state = parent.as_ref().map(|parent| (parent, parent_leased.is_some()));
    rules::card::check_claim(&card, holder.as_deref(), parent_state)?;
    if claim.runner != Some(RunnerMode::Host) {
        // A child's pod would push its parent's branch.
        let above = card.parent_task_id.as_deref().map(|id| tx.card(id)).transpose()?;
        above.iter().chain([&card]).try_for_each(rules::card::check_not_factorys)?;
    }
    if claim.chosen_as.is_some() && (claim.chosen_as != card.status || card.question.is_some()) {
        return Err(Refusal::conflict(format!("someone else has just worked on {}", card.slug)));
    }

    card.forget_closed_pull();
    start_over(tx, &mut card)?;
    card.agent_mode = claim.mode.or(card.agent_mode);
    card.base_branch = claim.base.or(card.base_branch);

    let mode = claim.runner.unwrap_or_else(|| rules::card::route(&card, claim.until));
    let has_plan = card.has_plan() || card.pull_request.is_some();
    let role = ModeController::new(mode, card.agent_mode, has_plan).role();
    let Claim { place, holder, until, unattended, .. } = claim;
    let terms = Terms {
        place: text::one_line(&place, 300),
        holder,
        board_url,
        until,
        unattended,
        own_agent: false,
    };
    let session = open(tx, &id, None, mode, role, terms)?;
    if session.moves_card() {
        card.status = Some(rules::card::claimed_status(&card, until));
    }
    card.question = None;
    tx.save_card(&card)?;
    tx.note(&id, &format!("Claimed, and running {}.", session.terms.place))?;
    Ok((card, session))
}

/// A person has stepped in, so the pull request is judged afresh and has its rounds again.
pub(super) fn start_over(tx: &Tx, card: &mut Card) -> Result<(), Refusal> {
    let Some(pull) = &mut card.pull_request else { return Ok(()) };
    pull.standing = Standing::default();
    Care::update(tx, &card.id, |care| care.memory.start_over())
}

pub(super) fn open(
    tx: &Tx,
    card: &str,
    lease: Option<&str>,
    mode: RunnerMode,
    role: Role,
    terms: Terms,
) -> Result<Session, Refusal> {
    let session = unsaved(tx, card, lease, mode, role, terms);
    tx.save_session(&session)?;
    tx.announce(card, SYSTEM, &Event::Changed)?;
    if session.lane().hears_card() {
        tx.adopt_mail(&session)?;
    }
    Ok(session)
}

pub(super) fn unsaved(
    tx: &Tx,
    card: &str,
    lease: Option<&str>,
    mode: RunnerMode,
    role: Role,
    terms: Terms,
) -> Session {
    let id = format!("s{}", &process::unique()[..15]);
    Session {
        lease: lease.unwrap_or(&id).to_owned(),
        card: card.to_owned(),
        live: true,
        status: Status::Starting,
        last_seen: tx.now,
        cost_usd: None,
        boot: None,
        asking: None,
        answered: false,
        owes_turn: false,
        completed_card: false,
        reviews: None,
        tokens: None,
        services: Vec::new(),
        ports: Vec::new(),
        pod: None,
        subagent: None,
        id,
        mode,
        role,
        terms,
    }
}

pub(super) fn clear_abandoned(tx: &Tx, card: &str) -> Result<(), Refusal> {
    let Some(dead) = tx.lease_of(card)?.filter(is_abandoned) else { return Ok(()) };
    release(tx, &dead, Some(&format!("The run {} has died.", dead.terms.place)))
}

/// Its runner has died, or it had none and its pod has left.
pub(super) fn is_abandoned(lease: &Session) -> bool {
    match lease.terms.holder.as_ref().and_then(process::is_alive) {
        Some(alive) => !alive,
        None => lease.status == Status::Interrupted && lease.pod.is_none(),
    }
}

pub(super) fn running(tx: &Tx, card: &Card) -> Result<Session, Refusal> {
    let why = match tx.lease_of(&card.id)? {
        Some(lease) if lease.terms.own_agent => ": a person's own agent has it",
        Some(lease) => return Ok(lease),
        None => "; start it first",
    };
    Err(Refusal::conflict(format!("{} has no pod{why}", card.slug)))
}

/// Asks a pod to save and end. One that has not started has nothing to save.
pub(super) fn stop(tx: &Tx, lease: &Session) -> Result<(), Refusal> {
    packs::fan_out::on_stop(tx, &tx.card(&lease.card)?)?;
    match lease.awaits_pod() || lease.terms.own_agent {
        true => release(tx, lease, None),
        false => tx.push(&lease.card, Some(&lease.id), &Push::Stop {}),
    }
}

/// Claims the card for a pod of the launcher's, which waits in the queue for a slot.
pub(super) fn enqueue(tx: &Tx, card: &str) -> Result<Session, Refusal> {
    let place = "in a pod".to_owned();
    let (_, session) = claim(tx, Claim { card: card.to_owned(), place, ..Claim::default() }, None)?;
    give_pod(tx, session)
}

/// The same for a pack's child, whose pull request is merged into the pack's branch once it is green.
pub(super) fn enqueue_child(tx: &Tx, child: &Card) -> Result<Session, Refusal> {
    let (card, place) = (child.id.clone(), "in a pod, for its pack".to_owned());
    let (mode, until) = (Some(AgentMode::Building), Some(Until::Merged));
    let claim = Claim { card, place, mode, until, ..Claim::default() };
    give_pod(tx, claim_apart_from(tx, None, claim, None)?.1)
}

pub(super) fn give_pod(tx: &Tx, session: Session) -> Result<Session, Refusal> {
    let session = Session { status: Status::Queued, pod: Some(Pod::default()), ..session };
    tx.save_session(&session)?;
    tx.stir_launcher();
    Ok(session)
}

pub(super) fn set_status(tx: &Tx, card: &str, status: CardStatus) -> Result<(), Refusal> {
    let card = tx.card(card)?;
    rules::card::check_unfinished(&card)?;
    let card = Card { status: Some(status), ..card };
    tx.save_card(&card)?;
    packs::on_status(tx, &card)
}

/// Ends the lease with all its sessions.
pub(super) fn release(tx: &Tx, lease: &Session, note: Option<&str>) -> Result<(), Refusal> {
    let mut sessions = tx.sessions_of_lease(&lease.id)?;
    sessions.retain(|session| session.live);
    if sessions.is_empty() {
        return Ok(());
    }
    for session in sessions {
        let status =
            Some(session.status.clone()).filter(|status| matches!(status, Status::Failed(_)));
        tx.save_session(&Session {
            live: false,
            status: status.unwrap_or(Status::Ended),
            ..session
        })?;
    }
    if let Some(note) = note {
        tx.note(&lease.card, note)?;
    }
    tx.announce(&lease.card, SYSTEM, &Event::Status(Status::Ended))?;
    // No snapshot holds what a person's own agent did, so no queue should start that card afresh.
    if lease.terms.own_agent {
        return Ok(());
    }
    tx.tend(&lease.card);
    packs::on_release(tx, &lease.card)?;
    reopen(tx, &lease.card)
}

/// A card that no one is working on goes back to what its facts say.
pub(super) fn reopen(tx: &Tx, card: &str) -> Result<(), Refusal> {
    let card = tx.card(card)?;
    if !matches!(card.status, Some(CardStatus::InProgress | CardStatus::Planning)) {
        return Ok(());
    }
    let in_review = card.pull_request.is_some() && card.question.is_none();
    set_status(tx, &card.id, if in_review { CardStatus::ReviewPr } else { CardStatus::Open })
}

/// Ends the leases whose runner has died, and those not heard from since `cutoff`.
pub(super) fn sweep(tx: &Tx, cutoff: Option<Timestamp>) -> Result<(), Refusal> {
    for lease in
        tx.live_sessions()?.into_iter().filter(|session| session.is_main() && !session.awaits_pod())
    {
        let fate = match lease.terms.holder.as_ref().and_then(process::is_alive) {
            Some(false) => "has died",
            // A claim from a shell has no process to hear from.
            None if lease.terms.own_agent && lease.terms.holder.is_none() => continue,
            None if cutoff.is_some_and(|cutoff| lease.last_seen < cutoff) => "has gone silent",
            _ => continue,
        };
        park(tx, &lease, fate)?;
    }
    Ok(())
}

pub(super) fn park(tx: &Tx, lease: &Session, fate: &str) -> Result<(), Refusal> {
    let kept = match lease.terms.own_agent {
        true => "Its work is in that checkout, and the card can be claimed again.",
        false => {
            "Its workspace is parked: the branch and the last snapshot are kept, and the next run \
             goes on from them."
        }
    };
    release(tx, lease, Some(&format!("The run {} {fate}. {kept}", lease.terms.place)))
}
