//! The sessions under a lease: the handoff to a builder, reviewers, and people's terminals.

use super::leases::{give_pod, open, reopen, running, set_status};
use super::store::{Lane, Session, Tx};
use super::subagents;
use crate::protocol::subagents::{Profile, Report};
use crate::protocol::{
    AgentMode, Card, CardStatus, Failure, Push, Refusal, Role, RunnerMode, Secret, Spawn, Stage,
    Status, Until,
};
use crate::rules::mode::ModeController;
use crate::rules::{self, text};

/// The live session that builds, making a child of the lease if there is none.
pub(super) fn builder(tx: &Tx, lease: &Session) -> Result<Session, Refusal> {
    let sessions = tx.sessions_of_lease(&lease.id)?;
    if let Some(builder) = sessions.into_iter().find(|s| s.live && s.lane() == Lane::Build) {
        return Ok(builder);
    }
    let terms = lease.terms.clone();
    let card = tx.card(&lease.card)?;
    let mode = if rules::pack::is_pack(&card) { RunnerMode::Pack } else { RunnerMode::Task };
    let builder =
        open(tx, &card.id, Some(&lease.id), mode, ModeController::child(mode).role(), terms)?;
    order_spawn(tx, &builder)?;
    // Only the builder can act on them now.
    tx.forward_mail(&lease.id, &builder.id)?;
    if card.pull_request.is_none() {
        set_status(tx, &lease.card, CardStatus::InProgress)?;
    }
    Ok(builder)
}

/// A new session for each commit, so that it has neither the builder's context nor an old opinion.
pub(super) fn reviewer(tx: &Tx, lease: &Session, head: &str) -> Result<(), Refusal> {
    let opened = open(
        tx,
        &lease.card,
        Some(&lease.id),
        RunnerMode::Review,
        Role::Review,
        lease.terms.clone(),
    )?;
    let reviewer = Session { reviews: Some(head.to_owned()), ..opened };
    tx.save_session(&reviewer)?;
    order_spawn(tx, &reviewer)
}

/// A person's own TUI or shell in the card's pod.
pub(super) fn terminal(tx: &Tx, card: &Card, mode: Option<RunnerMode>) -> Result<Session, Refusal> {
    let mode = mode.filter(|mode| matches!(mode, RunnerMode::Adhoc | RunnerMode::Shell));
    let mode = mode.ok_or_else(|| Refusal::invalid("a terminal's mode is adhoc or shell"))?;
    rules::card::check_not_factorys(card)?;
    let lease = running(tx, card)?;
    let session =
        open(tx, &card.id, Some(&lease.id), mode, ModeController::child(mode).role(), lease.terms)?;
    order_spawn(tx, &session)?;
    Ok(session)
}

/// The token is left empty here, and is signed when the push is sent.
pub(super) fn order_spawn(tx: &Tx, child: &Session) -> Result<(), Refusal> {
    let card = tx.card(&child.card)?;
    let profile = child.subagent.as_ref().map(|it| it.brief.assignment.profile.clone());
    let spawn = Spawn {
        profile: profile.map(|whole| Box::new(Profile { instructions: None, ..whole })),
        read_only: child.role.is_subagent() && !child.role.writes(),
        session_id: child.id.clone(),
        session_jwt: Secret::new(""),
        mode: Some(child.mode),
        branch: None,
        checkout_ref: child.reviews.clone(),
        pr_number: card.pull_request.and_then(|pull| pull.number),
        agent_name: card.agent_name.filter(|_| child.role != Role::Review),
    };
    let push = match child.mode {
        RunnerMode::Review => Push::SpawnReview(spawn),
        RunnerMode::Adhoc | RunnerMode::Shell => Push::SpawnTui(spawn),
        RunnerMode::Subagent => Push::SpawnSubagent(spawn),
        _ => Push::SpawnBuilder(spawn),
    };
    tx.push(&child.card, Some(&child.lease), &push)
}

/// Planning is over. On an `auto` card the build follows; on any other, a person presses Build.
pub(super) fn hand_over(tx: &Tx, planner: &mut Session) -> Result<bool, Refusal> {
    let card = tx.card(&planner.card)?;
    let builds = matches!(card.agent_mode, Some(AgentMode::Auto | AgentMode::Building))
        && planner.terms.until != Some(Until::Plan);
    if !builds {
        set_status(tx, &card.id, CardStatus::Open)?;
    } else if planner.mode == RunnerMode::Plan {
        builder(tx, &tx.session(&planner.lease)?)?;
    } else {
        planner.role = Role::Builder;
    }
    Ok(builds)
}

/// The Build button.
pub(super) fn press_build(tx: &Tx, mut card: Card) -> Result<(), Refusal> {
    rules::card::check_unfinished(&card)?;
    rules::card::check_not_factorys(&card)?;
    card.agent_mode = Some(AgentMode::Building);
    tx.save_card(&card)?;
    let Some(mut lease) = tx.lease_of(&card.id)? else { return Ok(()) };
    if lease.terms.until == Some(Until::Plan)
        || matches!(lease.role, Role::Pack | Role::Coordinator)
    {
        return Ok(());
    }
    let mut modes = ModeController::resume(lease.mode, card.agent_mode, lease.role);
    modes.on_server_mode(card.agent_mode);
    lease.role = modes.role();
    tx.save_session(&lease)?;
    tx.push(&card.id, Some(&lease.id), &Push::ModeChange { agent_mode: card.agent_mode })?;
    builder(tx, &lease)?;
    set_status(tx, &card.id, CardStatus::InProgress)
}

/// Ends a child that its pod could not run, and reopens the card if that was its builder.
pub(super) fn end_orphan(
    tx: &Tx,
    parent: &Session,
    child: &str,
    error: &str,
) -> Result<(), Refusal> {
    let mut child =
        tx.session(child).ok().filter(|child| child.lease == parent.id && !child.is_main());
    let child =
        child.as_mut().ok_or_else(|| Refusal::forbidden("that is no child of this session"))?;
    if !child.live {
        return Ok(());
    }
    let reason = format!("The {} session failed: {}", child.role, text::head(error, 4096));
    (child.live, child.status) = (false, Status::Failed(Failure::transient(Stage::Pod, &reason)));
    subagents::ended(tx, child, Report::from(&Failure::transient(Stage::Pod, &reason)))?;
    tx.save_session(child)?;
    tx.note(&child.card, &reason)?;
    tx.tend(&child.card);
    if child.role == Role::Review && parent.pod.is_some() && child.pod.is_none() {
        let opened =
            open(tx, &child.card, Some(&parent.id), child.mode, child.role, child.terms.clone())?;
        give_pod(tx, Session { reviews: child.reviews.clone(), ..opened })?;
    }
    if child.lane() == Lane::Build { reopen(tx, &child.card) } else { Ok(()) }
}
