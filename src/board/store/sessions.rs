//! Sessions, and what is remembered so that their retries have one effect.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Tx, doc, to_doc};
use crate::board::subagents::Subagent;
use crate::protocol::api::ProcessId;
use crate::protocol::{Port, Refusal, Role, RunnerMode, Service, Status, Timestamp, Tokens, Until};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Session {
    pub id: String,
    pub card: String,
    /// The session of the pod's main process: its own id, if it is that one.
    pub lease: String,
    pub mode: RunnerMode,
    pub role: Role,
    pub live: bool,
    pub status: Status,
    pub last_seen: Timestamp,
    pub cost_usd: Option<f64>,
    /// The process that last connected.
    pub boot: Option<String>,
    /// The `ask_user` call that waits for a person.
    pub asking: Option<String>,
    /// It has posted or attached something since it was last asked for anything.
    pub answered: bool,
    /// It has taken a message, and has not come to rest since.
    pub owes_turn: bool,
    pub completed_card: bool,
    /// The commit that a reviewer was started for.
    pub reviews: Option<String>,
    pub tokens: Option<Tokens>,
    pub services: Vec<Service>,
    pub ports: Vec<Port>,
    /// Set if the board's own launcher runs this session as a pod's main process.
    pub pod: Option<Pod>,
    pub subagent: Option<Box<Subagent>>,
    pub terms: Terms,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pod {
    /// A local pod's, once it has had a slot.
    pub process: Option<ProcessId>,
    /// Why Kubernetes has not started it.
    pub pending: Option<String>,
}

/// What the claim fixed, for the lease and all its children.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Terms {
    pub place: String,
    pub holder: Option<ProcessId>,
    /// The board that took the claim, to which the pod is connected.
    pub board_url: Option<String>,
    pub until: Option<Until>,
    pub unattended: bool,
    /// A person's own agent has the card, and there is no pod.
    pub own_agent: bool,
}

/// Sessions in one lane go on with one conversation.
#[derive(Clone, Copy, PartialEq)]
pub enum Lane<'a> {
    Plan,
    Build,
    /// A reviewer's, a terminal's or a subagent's, by the id of its first session.
    Aside(&'a str),
}

impl<'a> Lane<'a> {
    pub fn name(self) -> &'a str {
        match self {
            Self::Plan => "plan",
            Self::Build => "build",
            Self::Aside(first_session) => first_session,
        }
    }

    pub fn named(name: &'a str) -> Self {
        let known = [Self::Plan, Self::Build].into_iter().find(|lane| lane.name() == name);
        known.unwrap_or(Self::Aside(name))
    }

    /// Whether its sessions get the card's messages, even those sent before they began.
    pub fn hears_card(self) -> bool {
        matches!(self, Self::Plan | Self::Build)
    }
}

impl Terms {
    /// A pod that a served board started has no goal, and is looked after short of the merge.
    pub fn wants_aftercare(&self) -> bool {
        self.until.is_none_or(|until| until > Until::Pr)
    }
}

impl Session {
    /// The only tools that a subagent's role file leaves it, if that lists any.
    pub fn listed_tools(&self) -> Option<&[String]> {
        self.subagent.as_ref()?.brief.assignment.profile.tools.as_deref()
    }

    pub fn is_main(&self) -> bool {
        self.id == self.lease
    }

    pub fn pending(&self) -> Option<&str> {
        self.pod.as_ref()?.pending.as_deref().filter(|_| self.live)
    }

    /// Whether its pod has yet to start, and so can neither speak nor listen.
    pub fn awaits_pod(&self) -> bool {
        self.status == Status::Queued || self.pending().is_some()
    }

    /// A pack in a person's checkout keeps its status until its own pull request opens.
    pub fn moves_card(&self) -> bool {
        self.role != Role::Pack || self.terms.holder.is_none()
    }

    pub fn lane(&self) -> Lane<'_> {
        match self.mode {
            _ if self.role == Role::Coordinator => Lane::Plan,
            RunnerMode::Plan => Lane::Plan,
            RunnerMode::Task | RunnerMode::Pack => Lane::Build,
            _ => Lane::Aside(self.subagent.as_ref().map_or(&self.id, |subagent| &subagent.lane)),
        }
    }
}

impl Tx<'_> {
    pub fn session(&self, id: &str) -> Result<Session, Refusal> {
        let query = "SELECT sessions.doc AS doc FROM sessions JOIN cards ON cards.id = card
                     WHERE sessions.id = ?1 AND project = ?2";
        let found = self.first(query, (id, self.project), doc)?;
        found.ok_or_else(|| Refusal::unauthorized("this board has no such session"))
    }

    pub fn live_session(&self, id: &str) -> Result<Session, Refusal> {
        let session = Some(self.session(id)?).filter(|session| session.live);
        session.ok_or_else(|| Refusal::unauthorized("the session has ended"))
    }

    /// Oldest first.
    pub fn sessions_of_card(&self, card: &str) -> Result<Vec<Session>, Refusal> {
        self.all("SELECT doc FROM sessions WHERE card = ?1 ORDER BY number", [card], doc)
    }

    pub fn sessions_of_lease(&self, lease: &str) -> Result<Vec<Session>, Refusal> {
        self.all("SELECT doc FROM sessions WHERE lease = ?1 ORDER BY number", [lease], doc)
    }

    pub fn lease_of(&self, card: &str) -> Result<Option<Session>, Refusal> {
        self.first("SELECT doc FROM sessions WHERE card = ?1 AND live AND id = lease", [card], doc)
    }

    /// Oldest first.
    pub fn live_sessions(&self) -> Result<Vec<Session>, Refusal> {
        let query = "SELECT sessions.doc AS doc FROM sessions JOIN cards ON cards.id = card
                     WHERE live AND project = ?1 ORDER BY sessions.number";
        self.all(query, [self.project], doc)
    }

    /// Those of some cards, or with None of all. Oldest first.
    pub fn live_sessions_of(
        &self,
        cards: Option<&BTreeSet<String>>,
    ) -> Result<Vec<Session>, Refusal> {
        let Some(cards) = cards else { return self.live_sessions() };
        let query =
            "SELECT doc FROM json_each(?1) AS wanted CROSS JOIN sessions ON card = wanted.value
                     WHERE live ORDER BY number";
        self.all(query, [to_doc(cards)], doc)
    }

    /// Changes every session of a card, which may include one that the caller holds a copy of.
    pub fn update_sessions(
        &self,
        card: &str,
        change: impl Fn(&mut Session),
    ) -> Result<(), Refusal> {
        for mut session in self.sessions_of_card(card)? {
            change(&mut session);
            self.run(
                "UPDATE sessions SET doc = ?2 WHERE id = ?1",
                (&session.id, to_doc(&session)),
            )?;
        }
        Ok(())
    }

    pub fn total_cost(&self) -> Result<f64, Refusal> {
        let query = "SELECT total(sessions.doc ->> 'cost_usd') FROM sessions JOIN cards ON cards.id = card WHERE project = ?1";
        Ok(self.first(query, [self.project], |row| row.get(0))?.unwrap_or(0.0))
    }

    pub fn save_session(&self, session: &Session) -> Result<(), Refusal> {
        let statement =
            "INSERT INTO sessions (id, card, lease, live, doc) VALUES (?1, ?2, ?3, ?4, ?5)
                         ON CONFLICT (id) DO UPDATE SET live = ?4, doc = ?5";
        self.run(
            statement,
            (&session.id, &session.card, &session.lease, session.live, to_doc(session)),
        )?;
        if !session.live {
            self.touch(&session.card);
            self.stir_launcher();
            self.run("DELETE FROM tool_results WHERE session = ?1", [&session.id])?;
            self.return_mail(&session.id)?;
        }
        Ok(())
    }

    /// The highest event number that is stored from one of a session's outboxes.
    pub fn acked(&self, session: &str, stream: &str) -> Result<u64, Refusal> {
        let query = "SELECT acked FROM streams WHERE session = ?1 AND id = ?2";
        Ok(self.first(query, (session, stream), |row| row.get::<_, i64>(0))?.unwrap_or(0) as u64)
    }

    pub fn set_acked(&self, session: &str, stream: &str, acked: u64) -> Result<(), Refusal> {
        let statement =
            "INSERT INTO streams VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET acked = ?3";
        self.run(statement, (session, stream, acked as i64)).map(drop)
    }

    pub fn tool_result(&self, session: &str, request: &str) -> Result<Option<Value>, Refusal> {
        self.first(
            "SELECT doc FROM tool_results WHERE session = ?1 AND request = ?2",
            (session, request),
            doc,
        )
    }

    pub fn save_tool_result(
        &self,
        session: &str,
        request: &str,
        result: &Value,
    ) -> Result<(), Refusal> {
        let statement = "INSERT OR REPLACE INTO tool_results VALUES (?1, ?2, ?3)";
        self.run(statement, (session, request, to_doc(result))).map(drop)
    }

    pub fn conversation(&self, session: &Session) -> Result<Option<String>, Refusal> {
        let query = "SELECT conversation FROM transcripts WHERE card = ?1 AND lane = ?2";
        self.first(query, (&session.card, session.lane().name()), |row| row.get(0))
    }

    pub fn set_conversation(&self, session: &Session, conversation: &str) -> Result<(), Refusal> {
        let statement = "INSERT OR REPLACE INTO transcripts VALUES (?1, ?2, ?3)";
        self.run(statement, (&session.card, session.lane().name(), conversation)).map(drop)
    }
}
