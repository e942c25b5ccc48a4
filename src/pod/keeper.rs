//! A session's way to the workspace. The main process keeps it, and a child asks the main process.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use tokio::task::JoinHandle;

use super::custodian::{self, Custodian};
use super::lifeline::{Answer, Ask, Lifeline};
use super::session::Session;
use super::subagents::own;
use super::{credentials, transcript};
use crate::protocol::{Failure, Stage};
use crate::workspace::{Checkout, Lock, Workspace, Worktree};

#[derive(Default)]
pub struct Keeper {
    pub lifeline: Option<Lifeline>,
    pub custodian: Custodian,
    /// A subagent's own, once it is in it.
    pub worktree: OnceCell<Worktree>,
    held: RefCell<Option<(Rc<Workspace>, Lock)>>,
}

impl Keeper {
    pub fn new(lifeline: Option<Lifeline>) -> Self {
        Self { lifeline, ..Self::default() }
    }

    /// Where this session works.
    pub fn workspace(&self) -> Result<Rc<Workspace>, Failure> {
        self.worktree.get().map_or_else(|| self.card_workspace(), |own| Ok(own.workspace.clone()))
    }

    pub fn card_workspace(&self) -> Result<Rc<Workspace>, Failure> {
        let held = self.held.borrow().as_ref().map(|(workspace, _)| workspace.clone());
        held.ok_or_else(|| Failure::transient(Stage::Workspace, "this session has no repository"))
    }

    pub fn hold(&self, workspace: Workspace) -> Result<Rc<Workspace>, Failure> {
        let lock = workspace.checkout().join()?;
        let workspace = Rc::new(workspace);
        self.held.replace(Some((workspace.clone(), lock)));
        Ok(workspace)
    }
}

/// Waits until the card's branch is checked out and, if asked, until `setup` has run.
pub async fn prepare(session: &Rc<Session>, with_setup: bool) -> Answer {
    let Some(parent) = session.main_process() else {
        return custodian::prepare(session, None, with_setup).await;
    };
    let gone = || Failure::transient(Stage::Pod, "the pod's main process has gone");
    let tree = own::tree(session);
    let with_setup = with_setup && tree.is_none();
    let notes = parent.ask(Ask::Prepare { with_setup }).await.ok_or_else(gone)??;
    if session.keeper.workspace().is_err() {
        let mut checkout = Checkout::open(session.config.site.clone()).await?;
        credentials::install(session, &mut checkout).await;
        let pin = checkout.record()?.ok_or_else(gone)?.pin;
        session.keeper.hold(Workspace::new(checkout, pin)?)?;
    }
    match tree {
        Some(tree) => own::enter(session, &tree).await,
        // They are for the card's own agent to act on.
        None if session.role().is_subagent() => Ok(Vec::new()),
        None => Ok(notes),
    }
}

/// Takes a snapshot. A child whose parent has gone takes it itself.
pub async fn save(session: &Rc<Session>) -> Result<(), Failure> {
    let published = session.progress.get().published.clone();
    if let Some(parent) = session.main_process() {
        if !session.role().writes() {
            return Ok(());
        }
        if own::tree(session).is_some() {
            return own::save(session).await;
        }
        if let Some(answer) = parent.ask(Ask::Save { published: published.clone() }).await {
            return answer.map(drop);
        }
    }
    custodian::save(session, published).await
}

/// Takes a snapshot and stores the transcript, without holding up the next turn.
pub fn save_in_background(session: &Rc<Session>) -> JoinHandle<()> {
    let session = session.clone();
    tokio::task::spawn_local(async move {
        let _ = tokio::join!(save(&session), transcript::upload(&session));
    })
}
