//! One session whose pod the launcher answers for, and what its card is told of that pod.

use tokio::sync::watch;

use crate::board::store::{Pod, Session, Tx};
use crate::board::{Board, leases};
use crate::protocol::api::ProcessId;
use crate::protocol::{Event, Failure, Push, Refusal, SYSTEM, Stage, Status, vars};

pub struct Charge {
    board: Board,
    /// As it was when it was admitted.
    pub session: Session,
    live: watch::Receiver<bool>,
}

impl Charge {
    pub fn new(board: Board, session: Session, live: watch::Receiver<bool>) -> Self {
        Self { board, session, live }
    }

    pub fn is_live(&self) -> Result<bool, Refusal> {
        self.board.read(|tx| tx.session(&self.session.id)).map(|now| now.live)
    }

    /// Returns once the session has ended.
    pub async fn ended(&self) {
        let _ = self.live.clone().wait_for(|live| !live).await;
    }

    /// What binds a pod to this session, with a fresh token.
    pub fn variables(&self, board_url: &str) -> Result<Vec<(&'static str, String)>, Refusal> {
        let Session { card, id, mode, reviews, .. } = &self.session;
        let token = self.board.0.signer.sign(&self.session)?;
        let checkout = reviews.clone().map(|commit| (vars::CHECKOUT_REF, commit));
        Ok(vars::of_pod(board_url, card, id, &token, *mode).into_iter().chain(checkout).collect())
    }

    pub fn note_process(&self, process: Option<ProcessId>) -> Result<(), Refusal> {
        self.change(|tx, session| {
            tx.save_session(&Session { pod: Some(Pod { process, pending: None }), ..session })
        })
    }

    /// Why the pod has not started, or None once it has. Only news is worth a line in the chat.
    pub fn note_pending(&self, why: Option<&str>, is_news: bool) -> Result<(), Refusal> {
        let pending = why.map(|why| self.masked(why));
        self.change(|tx, session| {
            if session.pending() == pending.as_deref() {
                return Ok(());
            }
            match pending.as_ref().filter(|_| is_news) {
                Some(why) => self.post(tx, &format!("The pod is pending: {why}"))?,
                None => tx.announce(&session.card, SYSTEM, &Event::Changed)?,
            }
            // An order to stop that came a moment earlier would wait for ever.
            let orders = tx.unhandled(&session.id, 0, u32::MAX)?;
            if pending.is_some() && orders.iter().any(|(_, push)| matches!(push, Push::Stop {})) {
                return leases::release(tx, &session, None);
            }
            // The janitor's patience runs from when the pod can speak.
            let pod = Some(Pod { process: None, pending });
            tx.save_session(&Session { pod, last_seen: tx.now, ..session })
        })
    }

    pub fn note_restart(&self, how: &str) -> Result<(), Refusal> {
        self.change(|tx, session| {
            tracing::warn!(
                card = session.card,
                session = session.id,
                "restarting a pod that {how}"
            );
            self.post(tx, &format!("The pod is being restarted. It {how}"))?;
            tx.save_session(&Session { last_seen: tx.now, ..session })
        })
    }

    pub fn give_up(&self, why: &str) {
        let Session { card, id, role, .. } = &self.session;
        tracing::error!(card, session = id, "the pod failed: {why}");
        let _ = self.change(|tx, session| {
            let status = Status::Failed(Failure::transient(Stage::Pod, self.masked(why)));
            self.post(tx, &format!("The {role} is not running: {why}"))?;
            tx.save_session(&Session { live: session.is_main(), status, ..session.clone() })?;
            tx.tend(card);
            if session.is_main() { leases::release(tx, &session, None) } else { Ok(()) }
        });
    }

    /// Does nothing to a session that has ended.
    fn change(
        &self,
        change: impl FnOnce(&Tx, Session) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        self.board.write(|tx| {
            let session = tx.session(&self.session.id)?;
            if session.live { change(tx, session) } else { Ok(()) }
        })
    }

    fn post(&self, tx: &Tx, text: &str) -> Result<(), Refusal> {
        tx.note(&self.session.card, &self.masked(text))
    }

    fn masked(&self, text: &str) -> String {
        self.board.0.settings.secrets.mask(text)
    }
}
