//! Answers a session's calls. Each is stored whole or not at all, and what is confirmed is stored.

use serde_json::Value;

use super::store::{Session, Tx};
use super::watcher::Care;
use super::{Board, children, leases, mail, packs, subagents, tools};
use crate::protocol::calls::{
    Call, CallTool, ConnectAgent, Empty, Expectations, ExpectedResults, RefreshGitCredential,
    RefreshToken, ReportBuilderSpawnFailure, ReportGitCredentialFailure, ReportReviewSpawnFailure,
    Sync, Synced, Token, Welcome,
};
use crate::protocol::pack::{FanOut, NextChild, PackNews};
use crate::protocol::subagents::{Ending, Report};
use crate::protocol::{self, AgentMode, Card, CardStatus, Event, Refusal, Role, Status, limits};

fn typed<C: Call>(
    payload: Value,
    answer: impl FnOnce(C) -> Result<C::Reply, Refusal>,
) -> Result<Value, Refusal> {
    Ok(protocol::encode(&answer(protocol::decode(payload).map_err(Refusal::invalid)?)?))
}

impl Board {
    /// `caller` is the session that the connection's token names.
    pub(super) fn call(
        &self,
        tx: &Tx,
        caller: &str,
        method: &str,
        mut payload: Value,
    ) -> Result<Value, Refusal> {
        self.0.settings.secrets.mask_json(&mut payload);
        if payload["sessionId"] != caller {
            return Err(Refusal::forbidden("`sessionId` is not the session of this token"));
        }
        let mut session = Session { last_seen: tx.now, ..tx.live_session(caller)? };
        let reply = self.dispatch(tx, &mut session, method, payload)?;
        tx.save_session(&session).map(|()| reply)
    }

    fn dispatch(
        &self,
        tx: &Tx,
        session: &mut Session,
        method: &str,
        payload: Value,
    ) -> Result<Value, Refusal> {
        let end_orphan = |child: String, error: String| {
            children::end_orphan(tx, session, &child, &error).map(|()| Empty {})
        };
        match method {
            ReportBuilderSpawnFailure::METHOD => {
                typed(payload, |report: ReportBuilderSpawnFailure| {
                    end_orphan(report.build_session_id, report.error)
                })
            }
            ReportReviewSpawnFailure::METHOD => {
                typed(payload, |report: ReportReviewSpawnFailure| {
                    end_orphan(report.review_session_id, report.error)
                })
            }
            ConnectAgent::METHOD => typed(payload, |hello| self.welcome(tx, session, hello)),
            Sync::METHOD => typed(payload, |batch| sync(tx, session, batch)),
            CallTool::METHOD => typed(payload, |call| tools::call(self, tx, session, call)),
            ExpectedResults::METHOD => typed(payload, |ExpectedResults {}| {
                Ok(Expectations { expected: subagents::expected(tx, session)? })
            }),
            NextChild::METHOD => typed(payload, |asked| {
                Ok(PackNews { step: packs::next_child(tx, session, asked)? })
            }),
            FanOut::METHOD => {
                typed(payload, |FanOut {}| packs::fan_out::begin(tx, session).map(|()| Empty {}))
            }
            RefreshToken::METHOD => typed(payload, |RefreshToken {}| {
                Ok(Token { token: Some(self.0.signer.sign(session)?) })
            }),
            // A planner's daemon needs it too, to fetch and to push its children's snapshots.
            RefreshGitCredential::METHOD => typed(payload, |RefreshGitCredential {}| {
                Ok(Token { token: self.0.settings.git_token.clone() })
            }),
            ReportGitCredentialFailure::METHOD => typed(payload, |ReportGitCredentialFailure {}| {
                let text =
                    "The remote rejected the git credential. Give the board a working token.";
                tx.post(&session.card, leases::SYSTEM, text).map(|()| Empty {})
            }),
            _ => Err(Refusal::invalid(format!("there is no method {method:?}"))),
        }
    }

    fn welcome(
        &self,
        tx: &Tx,
        session: &mut Session,
        hello: ConnectAgent,
    ) -> Result<Welcome, Refusal> {
        if hello.fan_out
            && session.boot.is_none()
            && session.is_main()
            && session.role == Role::Pack
        {
            packs::fan_out::appoint(tx, session, self.0.settings.launches)?;
        }
        let restarted =
            session.boot.replace(hello.boot.clone()).is_some_and(|old| old != hello.boot);
        if restarted {
            tx.drop_results(&session.id)?;
            let child = packs::in_hand(tx, &session.card)?.map(|child| child.id);
            for card in child.iter().chain([&session.card]) {
                Care::update(tx, card, |care| care.forget_calls_of(&session.id))?;
            }
        }
        if restarted && session.is_main() {
            // Its children went with the last process.
            let sessions = tx.sessions_of_lease(&session.id)?;
            for child in sessions
                .iter()
                .filter(|child| child.live && !child.is_main() && child.pod.is_none())
            {
                children::order_spawn(tx, child)?;
            }
        }
        let mut card = tx.card(&session.card)?;
        if let Some(pull) = &mut card.pull_request {
            (pull.body, pull.guide, pull.review, pull.checks) =
                (String::new(), None, None, Vec::new());
        }
        let budget = limits::TEXT.saturating_sub(limits::json_size(&card));
        let hears_messages = matches!(session.lane(), "plan" | "build");
        let unfinished = tx
            .sessions_of_card(&card.id)?
            .iter()
            .any(|other| other.owes_turn && other.lane() == session.lane());
        let welcome = Welcome {
            earlier_messages: mail::earlier_messages(
                tx,
                &card.id,
                unfinished,
                if hears_messages { budget } else { 0 },
            )?,
            answered: tools::is_answered(tx, session)?,
            unfinished,
            repo_url: self.0.settings.repo_url.clone(),
            role: Some(session.role),
            stores_files: true,
            runs_packs: true,
            needs: packs::needed_branch(tx, &card)?,
            conversation: tx.conversation(session)?,
            card: Some(card),
            ..Welcome::default()
        };
        subagents::greet(tx, session, welcome)
    }
}

fn sync(tx: &Tx, session: &mut Session, batch: Sync) -> Result<Synced, Refusal> {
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
        Event::Chat { text } => return tx.post(&session.card, leases::SYSTEM, text),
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
            if may && crate::rules::card::check_unfinished(&card).is_ok() {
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
    if matches!(status, Status::Idle | Status::Dormant) && session.lane() == "build" {
        tx.update_sessions(&session.card, |other| other.owes_turn = false)?;
    }
    session.owes_turn &= !matches!(status, Status::Idle | Status::Dormant);
    match status {
        Status::Failed(failure) => {
            session.answered = false;
            let text = format!("The {} failed at {}: {failure}", session.role, failure.stage);
            tx.post(&session.card, leases::SYSTEM, &text)
        }
        Status::Stuck { screen } => {
            let text = format!("The {} is stuck on this screen:\n{screen}", session.role);
            tx.post(&session.card, leases::SYSTEM, &text)
        }
        Status::Dormant if session.lane() == "build" => leases::reopen(tx, &session.card),
        Status::Ended => {
            if session.is_main() {
                leases::release(tx, session, None)?;
            } else if session.lane() == "build" {
                leases::reopen(tx, &session.card)?;
            }
            session.live = false;
            subagents::ended(tx, session, Report::new(Ending::Stopped, ""))
        }
        _ => Ok(()),
    }
}
