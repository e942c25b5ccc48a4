//! What a card is at, in a few words, and whether it is waiting for a person.

use super::{outcome, text};
use crate::protocol::api::SessionView;
use crate::protocol::{AgentMode, Card, CardStatus, Role, Standing, Status};

pub fn needs_you(card: &Card, sessions: &[SessionView]) -> Option<String> {
    if super::card::is_finished(card) {
        return None;
    }
    if let Some(badge) = &card.factory {
        let is_driven = sessions.iter().any(|session| session.live);
        let cut_short = || format!("To go on: conveyor-agent factory resume {}", card.id);
        return badge.needs_you.clone().or((!is_driven).then(cut_short));
    }
    let worker = workers(sessions).next_back();
    let resting = outcome::at_rest(sessions);
    let standing = card.pull_request.as_ref().map(|pull| &pull.standing).filter(|_| resting);
    let planned = card.status == Some(CardStatus::Open) && card.has_plan();
    let in_review =
        card.pull_request.as_ref().filter(|_| card.status == Some(CardStatus::ReviewPr));
    let is_only_pushed = in_review.is_some_and(|pull| pull.number.is_none());
    let is_unattended = in_review.is_some() && !sessions.iter().any(|session| session.live);
    let need = match (&card.question, worker.map(|worker| (worker.role, &worker.status)), standing)
    {
        (Some(question), ..) => format!("Asks: {question}"),
        (_, Some((_, Status::Failed(failure))), _) => {
            format!("Failed at {}: {failure}", failure.stage)
        }
        (_, Some((_, Status::Stuck { .. })), _) => "Stuck on a dialog".to_owned(),
        (.., Some(Standing::Green)) => "Ready to merge".to_owned(),
        (.., Some(Standing::Held { reason })) => format!("Yours to merge: {reason}"),
        (.., Some(Standing::Failed { failure, .. })) => {
            format!("Failed at {}: {failure}", failure.stage)
        }
        (.., Some(Standing::Waiting { .. })) if is_only_pushed => {
            "Pushed: open its pull request on the forge".to_owned()
        }
        (.., Some(Standing::Waiting { .. })) if is_unattended => {
            "Yours to review: no pod is looking after it".to_owned()
        }
        (_, Some((Role::Planner, _)), None) if resting && planned => {
            "The plan is ready to build".to_owned()
        }
        (_, Some((role, Status::Idle)), _)
            if resting && (role != Role::Planner || card.agent_mode != Some(AgentMode::Auto)) =>
        {
            "Waiting for your next message".to_owned()
        }
        _ => return None,
    };
    Some(text::one_line(&need, 160))
}

pub fn doing(card: &Card, sessions: &[SessionView]) -> Option<String> {
    let live = || sessions.iter().rev().filter(|session| session.live);
    let busy = live().find_map(|session| match &session.status {
        Status::Queued => Some("queued".to_owned()),
        Status::Starting | Status::Interrupted => Some("starting".to_owned()),
        Status::Working { role } => Some(stage(*role).to_owned()),
        Status::WaitingForLimit { .. } => Some("waiting for a usage limit".to_owned()),
        _ => None,
    });
    let watching = || match &card.pull_request.as_ref()?.standing {
        Standing::Waiting { on } => Some(text::one_line(&format!("waiting for {on}"), 80)),
        _ => None,
    };
    live().next()?;
    let pending = live().find_map(|session| session.pending.as_ref());
    let pending = pending.map(|why| text::one_line(&format!("pending: {why}"), 80));
    pending.or(busy).or_else(watching).or(Some("at rest".to_owned()))
}

/// A pod whose work is handed over, or has failed, runs no agent and so makes room for another.
pub fn holds_slot(sessions: &[SessionView]) -> bool {
    let last = workers(sessions).next_back().map(|worker| &worker.status);
    !(outcome::at_rest(sessions)
        && matches!(last, Some(Status::Dormant | Status::Failed(_) | Status::Ended)))
}

pub fn stage(role: Role) -> &'static str {
    match role {
        Role::Planner => "planning",
        Role::Builder | Role::Pack | Role::Coordinator => "building",
        Role::Review | Role::Qa => "reviewing",
        Role::Subagent | Role::Reader | Role::Host => "delegating",
        Role::Chat | Role::Advisor | Role::Adhoc | Role::Shell => "chatting",
    }
}

/// The sessions that move the card: no reviewer or subagent, and none of a person's own terminals.
pub fn workers(sessions: &[SessionView]) -> impl DoubleEndedIterator<Item = &SessionView> {
    sessions.iter().filter(|session| is_worker(session.role))
}

pub fn is_worker(role: Role) -> bool {
    !(matches!(role, Role::Review | Role::Adhoc | Role::Shell) || role.is_subagent())
}
