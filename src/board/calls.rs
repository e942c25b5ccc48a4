//! Answers a session's calls. Each is stored whole or not at all, and what is confirmed is stored.

use serde_json::Value;

use super::store::{Session, Tx};
use super::watcher::Care;
use super::{Board, children, mail, packs, subagents, sync, tools};
use crate::protocol::calls::{
    Call, CallTool, ConnectAgent, Empty, Expectations, ExpectedResults, RefreshGitCredential,
    RefreshToken, ReportBuilderSpawnFailure, ReportGitCredentialFailure, ReportReviewSpawnFailure,
    Sync, Token, Welcome,
};
use crate::protocol::pack::{FanOut, NextChild, PackNews};
use crate::protocol::{self, Refusal, Role, limits};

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
            Sync::METHOD => typed(payload, |batch| sync::take_in(tx, session, batch)),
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
                tx.note(&session.card, text).map(|()| Empty {})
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
        let hears_messages = session.lane().hears_card();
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
