//! Turns a call for a subagent into an assignment, and knows which results are still to come.

use std::rc::Rc;

use serde_json::Value;

use crate::pod::prompts;
use crate::pod::session::Session;
use crate::protocol::calls::{ExpectedResults, Seen};
use crate::protocol::subagents::{Assignment, Expected, Profile};
use crate::protocol::tools::StartSubagent;
use crate::protocol::{Failure, Refusal, Role, Stage, vars};
use crate::rules::deferral::Hold;
use crate::rules::{subagents as rules, text};

/// Whatever can be wrong with the call is found here, before any process or folder exists.
pub async fn assign(session: &Session, role: Role, call: &StartSubagent) -> Result<Seen, Refusal> {
    let workspace = session.keeper.workspace()?;
    let file = match &call.role {
        Some(name) => workspace.role(name).await.map(Some),
        None => Ok(None),
    };
    let (read_only, profile) =
        file.map_err(Refusal::invalid)?.map(|it| (it.read_only, it.profile)).unwrap_or_default();
    check_command(session, &profile)?;
    let mut assignment = Assignment {
        role: rules::role_under(role, read_only),
        task: text::normalize(&call.task),
        profile,
        ..Assignment::default()
    };
    if let Some(wanted) = &call.worktree {
        let tree = workspace.plan_worktree(&wanted.branch, wanted.base.as_deref()).await;
        assignment.worktree = Some(tree.map_err(Refusal::invalid)?);
    }
    rules::check_rights(role, &assignment)?;
    Ok(Seen::Assigned { assignment: Box::new(assignment) })
}

/// The pod's own command serves only a role of the pod's own kind of agent.
fn check_command(session: &Session, profile: &Profile) -> Result<(), Refusal> {
    let own = session.config.harness.kind();
    match profile.agent.filter(|kind| !kind.is_claude()) {
        Some(kind) if profile.command.is_none() && kind != own => Err(Refusal::invalid(format!(
            "the role's agent is {kind}, and {} is not for that kind; give the role a `command`",
            vars::AGENT_COMMAND
        ))),
        _ => Ok(()),
    }
}

/// `answer` is the board's, to a call that started or resumed one.
pub fn expect(session: &Session, answer: &Value) {
    let id = answer["id"].as_str().map(|id| Expected::From(id.to_owned()));
    session.welcome.borrow_mut().expected.extend(id);
}

/// A push has brought a result.
pub fn note_result(session: &Session, push: &str) {
    tracing::info!(push, "result queued");
    session.welcome.borrow_mut().expected.push(Expected::Sent(push.to_owned()));
}

/// Brings back the worktrees that went with an earlier pod, and says what a new agent must know.
pub async fn take_stock(session: &Session) -> Result<Vec<String>, Failure> {
    let (mut news, at_work) = (Vec::new(), at_work(session));
    let worktrees = std::mem::take(&mut session.welcome.borrow_mut().worktrees);
    for (id, tree) in worktrees {
        let notes = session.keeper.workspace()?.bring_back(&tree, &id).await;
        news.extend(notes.unwrap_or_else(|why| {
            vec![format!("The worktree of {id} went with an earlier pod, and is not back: {why}")]
        }));
    }
    news.extend((!at_work.is_empty()).then(|| prompts::still_at_work(&at_work)));
    Ok(news)
}

/// Whether a result is still to come, or to be taken. A session without subagents asks nothing.
pub async fn awaits_results(session: &Session) -> Result<bool, Failure> {
    if session.welcome.borrow().expected.is_empty() {
        return Ok(false);
    }
    let asked = session.connection.call(&ExpectedResults {}).await;
    let mut expected = asked.map_err(|refusal| Failure::transient(Stage::Board, refusal))?.expected;
    expected.retain(|it| !matches!(it, Expected::Sent(push) if session.outbox.has_handled(push)));
    let awaits = !expected.is_empty();
    session.welcome.borrow_mut().expected = expected;
    Ok(awaits)
}

/// The subagents that were at work when the board was last asked.
pub fn at_work(session: &Session) -> Vec<String> {
    let id = |it: &Expected| if let Expected::From(id) = it { Some(id.clone()) } else { None };
    session.welcome.borrow().expected.iter().filter_map(id).collect()
}

/// For a parent that is a child itself, and so supervises none of them.
pub fn hold(session: &Rc<Session>) -> Option<Hold> {
    let id = at_work(session).into_iter().next()?;
    // A turn that failed or was interrupted has left the list as it was.
    session.spawn(async |session| drop(awaits_results(&session).await));
    Some(Hold::Child { kind: "subagent", id })
}
