//! The sessions that a pod's main process spawns, and that hold off its shutdown while they live.

mod child;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::task::JoinHandle;

use super::session::Session;
use crate::protocol::calls::{ReportBuilderSpawnFailure, ReportReviewSpawnFailure};
use crate::protocol::{Event, Push, RunnerMode, Spawn, limits};

/// The runner knows its children through this alone.
pub trait ChildSessionSource {
    fn kind(&self) -> &'static str;

    fn active_session_ids(&self) -> Result<Vec<String>, String>;

    /// Acts on a push, and says whether it was one of this source's.
    fn offer(&self, push: &Push, host: &Host) -> bool;

    /// Completes once its children have ended. They are told to when the host closes.
    fn ended(&self) -> LocalBoxFuture<'_, ()>;
}

/// The session under which children are spawned.
pub struct Host(pub(super) Rc<Session>);

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Builder,
    Review,
    Tui,
    Subagent,
}

pub struct Supervisor {
    kind: Kind,
    children: RefCell<BTreeMap<String, JoinHandle<()>>>,
}

impl Supervisor {
    pub fn builder() -> Self {
        Self { kind: Kind::Builder, children: RefCell::default() }
    }

    pub fn review() -> Self {
        Self { kind: Kind::Review, ..Self::builder() }
    }

    pub fn tui() -> Self {
        Self { kind: Kind::Tui, ..Self::builder() }
    }

    pub fn subagent() -> Self {
        Self { kind: Kind::Subagent, ..Self::builder() }
    }

    /// The child's mode, if one more child of that mode may start.
    fn admit(&self, spawn: &Spawn) -> Result<RunnerMode, String> {
        use RunnerMode::*;
        let live = self.children.borrow().values().filter(|child| !child.is_finished()).count();
        if live >= limits::SESSION_CHILDREN {
            return Err(format!("{live} {} sessions are live, which is the limit", self.kind()));
        }
        match (self.kind, spawn.mode) {
            (Kind::Builder, mode @ (None | Some(Task | Pack))) => Ok(mode.unwrap_or(Task)),
            (Kind::Review, _) => Ok(Review),
            (Kind::Subagent, _) => Ok(Subagent),
            (Kind::Tui, Some(mode @ (Adhoc | Shell))) => Ok(mode),
            (Kind::Builder, _) => Err("a builder's mode is task or pack".to_owned()),
            (Kind::Tui, _) => Err("a terminal's mode is adhoc or shell".to_owned()),
        }
    }
}

impl ChildSessionSource for Supervisor {
    fn kind(&self) -> &'static str {
        match self.kind {
            Kind::Builder => "builder",
            Kind::Review => "review",
            Kind::Tui => "tui",
            Kind::Subagent => "subagent",
        }
    }

    fn active_session_ids(&self) -> Result<Vec<String>, String> {
        let children = self.children.borrow();
        Ok(children
            .iter()
            .filter(|(_, child)| !child.is_finished())
            .map(|(id, _)| id.clone())
            .collect())
    }

    fn offer(&self, push: &Push, host: &Host) -> bool {
        let spawn = match (self.kind, push) {
            (Kind::Builder, Push::SpawnBuilder(spawn))
            | (Kind::Review, Push::SpawnReview(spawn))
            | (Kind::Subagent, Push::SpawnSubagent(spawn))
            | (Kind::Tui, Push::SpawnTui(spawn)) => spawn.clone(),
            _ => return false,
        };
        // Ended children stay in the map, so a push that is repeated under a new id does nothing.
        if self.children.borrow().contains_key(&spawn.session_id) {
            return true;
        }
        let (kind, name, id) = (self.kind, self.kind(), spawn.session_id.clone());
        let (session, mode) = (host.0.clone(), self.admit(&spawn));
        let task = tokio::task::spawn_local(async move {
            tracing::info!(kind = %name, id = %spawn.session_id, "spawning a child");
            let supervised = async { child::supervise(&session, &spawn, mode?).await };
            let ended = match spawn.read_only {
                true => supervised.await,
                false => session.keeper.custodian.beside_writer(supervised).await,
            };
            if let Err(error) = ended {
                tracing::error!(kind = %name, id = %spawn.session_id, "child failed: {error}");
                tokio::select! {
                    () = report(&session, kind, spawn.session_id, session.clean(&error)) => {}
                    () = session.closed() => {}
                }
            }
        });
        self.children.borrow_mut().insert(id, task);
        true
    }

    fn ended(&self) -> LocalBoxFuture<'_, ()> {
        futures_util::future::join_all(self.children.take().into_values()).map(drop).boxed_local()
    }
}

async fn report(session: &Session, kind: Kind, id: String, error: String) {
    let connection = &session.connection;
    let reported = match kind {
        Kind::Builder => {
            connection.call(&ReportBuilderSpawnFailure { build_session_id: id, error }).await
        }
        Kind::Review => {
            connection.call(&ReportReviewSpawnFailure { review_session_id: id, error }).await
        }
        Kind::Tui | Kind::Subagent => {
            return session.outbox.send(Event::ChildFailed { session_id: id, error });
        }
    };
    if let Err(refusal) = reported {
        tracing::error!("the child's failure was not reported: {refusal}");
    }
}
