//! A person's words on their way to a card's agent.

use serde_json::json;

use super::store::{Lane, Session, Tx, Waiter};
use super::{children, leases, packs};
use crate::protocol::{Card, CardStatus, Push, Refusal, Status, USER, limits};
use crate::rules::{self, text};

/// With `launches`, a message for a card whose pod has ended starts another.
pub(super) fn say(tx: &Tx, mut card: Card, words: &str, launches: bool) -> Result<(), Refusal> {
    let words = text::normalize(words);
    if words.is_empty() {
        return Err(Refusal::invalid("the message is empty"));
    }
    limits::check_text("the message", &words)?;
    tx.post(&card.id, USER, &words)?;
    // A factory run reads the chat itself, for each agent that it starts.
    if rules::card::is_finished(&card) || card.factory.is_some() {
        return Ok(());
    }
    let was_asked = card.question.take().is_some();
    leases::start_over(tx, &mut card)?;
    // What was said before this can't be the answer to it.
    tx.update_sessions(&card.id, |session| session.answered = false)?;
    tx.save_card(&card)?;
    let message = Push::message(&words, USER);
    let Some(lease) = tx.lease_of(&card.id)? else {
        // Its pack's session is the one that is building it.
        if let Some(pack) = packs::builder_of(tx, &card)? {
            return send(tx, &pack, &format!("the chat of {}", card.slug), &words);
        }
        tx.push(&card.id, None, &message)?;
        if packs::fan_out::renew(tx, &card)? {
            return Ok(());
        }
        let has_run = !tx.sessions_of_card(&card.id)?.is_empty();
        return if launches && has_run && !packs::is_in_active(tx, &card)? {
            leases::enqueue(tx, &card.id).map(drop)
        } else {
            Ok(())
        };
    };

    let sessions = tx.sessions_of_lease(&lease.id)?;
    if let Some(mut asker) = sessions.iter().find(|s| s.live && s.asking.is_some()).cloned() {
        let request = asker.asking.take().unwrap_or_default();
        let answer = json!({ "answer": words });
        tx.save_session(&asker)?;
        tx.save_tool_result(&asker.id, &request, &answer)?;
        return tx.answer(&card.id, Waiter { session: asker.id, request }, Ok(answer));
    }
    let listener = listener(tx, &lease)?;
    if was_asked && card.status == Some(CardStatus::Open) && listener.moves_card() {
        leases::set_status(tx, &card.id, rules::card::claimed_status(&card, listener.terms.until))?;
    }
    tx.push(&card.id, Some(&listener.id), &message)
}

/// Once a card has been handed over, its builder listens, even if it must be started again.
fn listener(tx: &Tx, lease: &Session) -> Result<Session, Refusal> {
    let handed_over = tx.sessions_of_lease(&lease.id)?.iter().any(|it| it.lane() == Lane::Build);
    if handed_over { children::builder(tx, lease) } else { Ok(lease.clone()) }
}

/// For words that are not a person's on this card.
pub(super) fn send(tx: &Tx, lease: &Session, source: &str, text: &str) -> Result<(), Refusal> {
    tx.push(&lease.card, Some(&listener(tx, lease)?.id), &Push::message(text, source))
}

/// A message that a pod has been sent is taken back only once the pod says so.
pub(super) fn withdraw(tx: &Tx, card: &Card, message: &str) -> Result<(), Refusal> {
    let queued = tx.queued(&card.id)?.into_iter().find(|(id, ..)| id.to_string() == message);
    let (_, session, _) = queued.ok_or_else(|| {
        Refusal::conflict("that message is not in the queue; its turn may have begun")
    })?;
    match session.map(|id| tx.session(&id)).transpose()? {
        Some(session) if session.boot.is_some() => {
            tx.push(&card.id, Some(&session.id), &Push::Withdraw { message_id: message.to_owned() })
        }
        unsent => withdrawn(tx, &card.id, unsent.map(|session| session.id).as_deref(), message),
    }
}

pub(super) fn withdrawn(
    tx: &Tx,
    card: &str,
    session: Option<&str>,
    message: &str,
) -> Result<(), Refusal> {
    if tx.drop_message(card, session, message)? {
        tx.note(card, "A message was withdrawn before the agent saw it.")?;
    }
    Ok(())
}

pub(super) fn interrupt(tx: &Tx, card: Card) -> Result<(), Refusal> {
    let sessions = tx.sessions_of_lease(&leases::running(tx, &card)?.id)?;
    let in_turn = |s: &&Session| {
        s.live && s.lane().hears_card() && matches!(s.status, Status::Working { .. })
    };
    let working =
        sessions.iter().rfind(in_turn).ok_or_else(|| Refusal::conflict("no turn is running"))?;
    tx.push(&card.id, Some(&working.id), &Push::Interrupt {})
}

/// The newest messages that fit in `budget` bytes, oldest first.
pub(super) fn earlier_messages(
    tx: &Tx,
    card: &str,
    all: bool,
    mut budget: usize,
) -> Result<Vec<String>, Refusal> {
    let fitting = tx.delivered(card, all, 100)?.into_iter().map_while(|push| {
        let Push::Message { text, .. } = push else { return None };
        budget = budget.checked_sub(limits::json_size(&text) + 1)?;
        Some(text)
    });
    let mut messages: Vec<_> = fitting.collect();
    messages.reverse();
    Ok(messages)
}
