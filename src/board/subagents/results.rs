//! Each session of a subagent ends with one result, which is stored in the same transaction as the
//! message that takes it to the parent.

use serde_json::json;

use super::{Subagent, latest, owes_result, succeed};
use crate::board::store::{Lane, Session, Tx};
use crate::protocol::calls::Welcome;
use crate::protocol::subagents::{Brief, Expected, FROM_SUBAGENT, Report, TreeReport};
use crate::protocol::{Event, Push, Refusal, Role};
use crate::rules::subagents as rules;

/// Only a session's first result counts. The caller saves the session.
pub fn report(
    tx: &Tx,
    session: &mut Session,
    report: Report,
    had_turn: bool,
) -> Result<(), Refusal> {
    let Some(subagent) = session.subagent.as_mut().filter(|it| it.report.is_none()) else {
        return Ok(());
    };
    let report = Report { attachments: std::mem::take(&mut subagent.attachments), ..report };
    let (card, id) = (&session.card, &subagent.brief.id);
    let text = rules::describe(id, &report);
    let waiting = subagent.stop.clone().unwrap_or_default();
    for waiter in waiting.iter().cloned() {
        tx.answer(card, waiter, Ok(json!({ "id": id, "result": report })))?;
    }
    match subagent.parent.as_deref() {
        Some(lane) => {
            tx.post(card, Role::Subagent.as_str(), &text)?;
            if waiting.is_empty() {
                tell_parent(tx, card, Lane::named(lane), text)?;
            }
        }
        None => tx.announce(card, session.role.as_str(), &Event::Changed)?,
    }
    (subagent.report, subagent.had_turn) = (Some(report), had_turn);
    Ok(())
}

fn tell_parent(tx: &Tx, card: &str, lane: Lane, text: String) -> Result<(), Refusal> {
    let parent = tx.sessions_of_card(card)?.into_iter().rfind(|it| it.live && it.lane() == lane);
    // No later session takes the place of a person's own terminal, so chat is all that it gets.
    if parent.is_none() && !lane.hears_card() {
        return Ok(());
    }
    let message = Push::message(text, FROM_SUBAGENT);
    tx.push(card, parent.as_ref().map(|parent| &*parent.id), &message)
}

/// A session has ended while its lease goes on. `last_word` is its result, if it gave none.
/// The caller saves the session.
pub fn ended(tx: &Tx, session: &mut Session, last_word: Report) -> Result<(), Refusal> {
    let Some(subagent) = &session.subagent else { return Ok(()) };
    let worktree = subagent.brief.assignment.worktree.clone().map(TreeReport::unknown);
    report(tx, session, Report { worktree, ..last_word }, false)?;
    match session.subagent.as_deref() {
        Some(subagent) if owes_result(tx, session, subagent)? => {
            succeed(tx, &tx.session(&session.lease)?, session, subagent.clone()).map(drop)
        }
        _ => Ok(()),
    }
}

/// Gives a subagent its brief. A parent gets back the subagents that ended with an earlier pod.
pub fn greet(tx: &Tx, session: &Session, mut welcome: Welcome) -> Result<Welcome, Refusal> {
    if let Some(subagent) = &session.subagent {
        welcome.brief =
            Some(Brief { reported: subagent.report.is_some(), ..subagent.brief.clone() });
        // The two together might not fit a message, and `get_task` has the card.
        if let Some(card) = &mut welcome.card {
            (card.description, card.plan) = Default::default();
        }
        return Ok(welcome);
    }
    for (last, subagent) in of_parent(tx, session)? {
        let Brief { id, assignment, .. } = &subagent.brief;
        if !owes_result(tx, &last, &subagent)? {
            welcome.worktrees.extend(assignment.worktree.clone().map(|tree| (id.clone(), tree)));
            continue;
        }
        if !last.live && rules::check_rights(session.role, assignment).is_ok() {
            succeed(tx, &tx.session(&session.lease)?, &last, subagent)?;
        }
    }
    Ok(Welcome { expected: expected(tx, session)?, ..welcome })
}

fn of_parent(tx: &Tx, parent: &Session) -> Result<Vec<(Session, Subagent)>, Refusal> {
    let mut all = latest(tx, &parent.card)?;
    all.retain(|(_, subagent)| subagent.parent.as_deref() == Some(parent.lane().name()));
    Ok(all)
}

/// A result is either still to come or in a push, and never between the two.
pub fn expected(tx: &Tx, parent: &Session) -> Result<Vec<Expected>, Refusal> {
    let mut expected = Vec::new();
    for (session, subagent) in of_parent(tx, parent)? {
        if session.live && owes_result(tx, &session, &subagent)? {
            expected.push(Expected::From(subagent.brief.id));
        }
    }
    for (id, push) in tx.unhandled(&parent.id, 0, u32::MAX)? {
        if push.is_subagents_result() {
            expected.push(Expected::Sent(id.to_string()));
        }
    }
    Ok(expected)
}
