//! A subagent's own session: its brief, and the worktree and first prompt that follow from it.

use std::cell::Ref;

use std::rc::Rc;
use std::time::Duration;

use crate::pod::lifeline::Answer;
use crate::pod::session::Session;
use crate::pod::{custodian, keeper, prompts};
use crate::process::Env;
use crate::protocol::subagents::{Brief, Tree};
use crate::protocol::{Failure, Role, vars};
use crate::rules::backoff::Backoff;

/// None unless the session is a subagent.
pub fn brief(session: &Session) -> Option<Ref<'_, Brief>> {
    Ref::filter_map(session.welcome.borrow(), |welcome| welcome.brief.as_ref()).ok()
}

pub fn tree(session: &Session) -> Option<Tree> {
    brief(session)?.assignment.worktree.clone()
}

/// The only tools that its role file leaves it, if that lists any.
pub fn listed_tools(session: &Session) -> Option<Vec<String>> {
    brief(session)?.assignment.profile.tools.clone()
}

/// Waits until the worktree exists and `setup` has run in it.
pub async fn enter(session: &Session, tree: &Tree) -> Answer {
    let keeper = &session.keeper;
    let worktree = match keeper.worktree.get() {
        Some(worktree) => worktree,
        None => {
            let id = brief(session).map(|brief| brief.id.clone()).unwrap_or_default();
            let made = keeper.card_workspace()?.worktree(tree, &id).await?;
            keeper.worktree.get_or_init(|| made)
        }
    };
    if let Some(setup) = worktree.workspace.setup_due()? {
        session.activity("setup", setup);
    }
    worktree.set_up(|_| {}).await?;
    Ok(worktree.notes.clone())
}

/// No one else knows of its worktree, so it takes that snapshot itself.
pub async fn save(session: &Rc<Session>) -> Result<(), Failure> {
    match session.keeper.worktree.get().filter(|worktree| worktree.is_snapshotted()) {
        Some(worktree) if worktree.workspace.setup_due()?.is_none() => {
            custodian::save(session, None).await
        }
        _ => Ok(()),
    }
}

/// Tells a program which role it has, in the word that it expects, and with which model.
pub fn introduce(session: &Session, env: &mut Env) {
    let Some(brief) = brief(session) else { return };
    let assignment = &brief.assignment;
    let usual = if assignment.role == Role::Reader { Role::Subagent } else { assignment.role };
    env.set(vars::ROLE, assignment.known_as.unwrap_or(usual).as_str());
    assignment.profile.model.iter().for_each(|model| env.set(vars::MODEL, model));
}

/// `remembers` says that the conversation of its earlier sessions was found.
pub fn first_prompt(session: &Session, remembers: bool, notes: &[String]) -> Option<String> {
    let (brief, is_program) = (brief(session)?, session.config.agent_is_program());
    // A command's later prompts hold only what is new.
    let knows_task = remembers || (brief.knows_task && is_program);
    let mut parts = Vec::new();
    if !knows_task {
        let instructions = brief.assignment.profile.instructions.clone();
        parts.extend(instructions.filter(|_| is_program));
        parts.push(brief.assignment.task.clone());
        let worktree = session.keeper.worktree.get().filter(|_| !is_program);
        parts.extend(worktree.map(|it| prompts::in_worktree(&it.workspace.pin, session.role())));
    }
    parts.extend_from_slice(notes);
    parts.extend(brief.message.clone());
    if !is_program && (brief.interrupted || parts.is_empty()) {
        parts.push(prompts::GO_ON.to_owned());
    }
    Some(parts.join("\n\n"))
}

/// Once it has ended, nothing would try again to save its worktree.
pub async fn save_for_good(session: &Rc<Session>) {
    let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
    while session.keeper.custodian.has_unsaved_work() {
        tokio::time::sleep(backoff.next(fastrand::f64())).await;
        let _ = keeper::save(session).await;
    }
}
