//! Takes in what a session's outbox brings: its events, and the pushes that it has acted on.

use super::store::{Lane, Session, Tx};
use super::watcher::Care;
use super::{children, leases, mail, subagents};
use crate::protocol::calls::{Sync, Synced};
use crate::protocol::subagents::{Ending, Report};
use crate::protocol::{AgentMode, Card, CardStatus, Event, Refusal, Role, Status};

pub(super) fn take_in(tx: &Tx, session: &mut Session, batch: Sync) -> Result<Synced, Refusal> {
    let mut took_message = false;
    for push in &batch.handled {
        took_message |= tx.mark_handled(&session.id, push)?;
    }
    if !batch.handled.is_empty() {
        // Mail that has not been taken holds a slot.
        tx.stir_launcher();
    }
    if batch.events.is_empty() && !batch.handled.is_empty() {
        // Whoever follows the card is waiting to see that nothing is left to take.
        tx.announce(&session.card, session.role.as_str(), &Event::Changed)?;
    }
    let before = tx.acked(&session.id, &batch.stream)?;
    let mut acked = before;
    for event in batch.events {
        if event.seq > acked {
            acked = event.seq;
            apply(tx, session, event.event)?;
        }
    }
    session.owes_turn |= took_message && !matches!(session.status, Status::Idle | Status::Dormant);
    if acked > before {
        tx.set_acked(&session.id, &batch.stream, acked)?;
    }
    Ok(Synced { acked_seq: Some(acked) })
}

fn apply(tx: &Tx, session: &mut Session, event: Event) -> Result<(), Refusal> {
    let author = session.role.as_str();
    match &event {
        Event::Chat { text } => return tx.note(&session.card, text),
        Event::Answer { text } => return tx.post(&session.card, author, text),
        Event::Reported { report, had_turn } => {
            return subagents::report(tx, session, *report.clone(), *had_turn);
        }
        Event::Changed | Event::Unknown => return Ok(()),
        Event::Status(status) => on_status(tx, session, status)?,
        Event::Usage { cost_usd, tokens, .. } => {
            (session.cost_usd, session.tokens) =
                (cost_usd.or(session.cost_usd), tokens.or(session.tokens));
        }
        Event::Service(service) => {
            session.services.retain(|known| {
                known.name != service.name && matches!(&*known.name, "setup" | "start")
            });
            session.services.push(service.clone());
            // Its log is kept once, with the session.
            return tx.announce(&session.card, author, &Event::Changed);
        }
        Event::CompletionWithdrawn if std::mem::take(&mut session.completed_card) => {
            tx.save_card(&Card {
                status: Some(CardStatus::InProgress),
                ..tx.card(&session.card)?
            })?;
        }
        Event::Ports { ports } => session.ports = ports.clone(),
        Event::Withdrawn { message_id } => {
            return mail::withdrawn(tx, &session.card, Some(&session.id), message_id);
        }
        Event::PlanningSkipped => {
            let card = tx.card(&session.card)?;
            let may = session.role == Role::Planner && card.agent_mode == Some(AgentMode::Auto);
            if may && !crate::rules::card::is_finished(&card) {
                children::hand_over(tx, session)?;
            }
        }
        // An event can't be refused, or the outbox would never drain.
        Event::ChildFailed { session_id, error } => {
            match children::end_orphan(tx, session, session_id, error) {
                Err(refusal) if refusal.is_transient() => return Err(refusal),
                _ => {}
            }
        }
        Event::Checks(report) if session.is_main() => {
            return Care::update(tx, &session.card, |care| care.report = Some(report.clone()));
        }
        Event::CompletionWithdrawn
        | Event::Checks(_)
        | Event::Activity { .. }
        | Event::Reply { .. } => {}
    }
    tx.announce(&session.card, author, &event)
}

fn on_status(tx: &Tx, session: &mut Session, status: &Status) -> Result<(), Refusal> {
    if !matches!(status, Status::Working { .. }) {
        tx.tend(&session.card);
        tx.stir_launcher();
    }
    let stays = match (&session.status, status) {
        // A failure is still the last word on a session that then only leaves.
        (Status::Failed(_), Status::Interrupted | Status::Ended) => true,
        // A child that had handed its work over is not at work again because its pod is ending.
        (Status::Dormant, Status::Interrupted) => !session.is_main(),
        _ => false,
    };
    if !stays {
        session.status = status.clone();
    }
    if matches!(status, Status::Idle | Status::Dormant) && session.lane() == Lane::Build {
        tx.update_sessions(&session.card, |other| other.owes_turn = false)?;
    }
    session.owes_turn &= !matches!(status, Status::Idle | Status::Dormant);
    match status {
        Status::Failed(failure) => {
            session.answered = false;
            let text = format!("The {} failed at {}: {failure}", session.role, failure.stage);
            tx.note(&session.card, &text)
        }
        Status::Stuck { screen } => {
            let text = format!("The {} is stuck on this screen:\n{screen}", session.role);
            tx.note(&session.card, &text)
        }
        Status::Dormant if session.lane() == Lane::Build => leases::reopen(tx, &session.card),
        Status::Ended => {
            if session.is_main() {
                leases::release(tx, session, None)?;
            } else if session.lane() == Lane::Build {
                leases::reopen(tx, &session.card)?;
            }
            session.live = false;
            subagents::ended(tx, session, Report::new(Ending::Stopped, ""))
        }
        _ => Ok(()),
    }
}
