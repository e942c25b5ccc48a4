//! A subagent's own session: its worktree, its first prompt and its one result.

use std::cell::Ref;
use std::fs::File;
use std::io::Write;
use std::rc::Rc;
use std::time::Duration;

use serde_json::json;

use crate::disk;
use crate::pod::lifeline::Answer;
use crate::pod::session::Session;
use crate::pod::{custodian, keeper, prompts};
use crate::process::Env;
use crate::protocol::local::Reply;
use crate::protocol::subagents::{Brief, Ending, Report, Tree, TreeReport};
use crate::protocol::tools::Tool;
use crate::protocol::{Event, Failure, Refusal, Role, limits, vars};
use crate::rules::backoff::Backoff;
use crate::rules::{subagents as rules, text};

const RESULT: &str = "result.jsonl";
/// For an agent that has given its result to end its turn by itself.
const LAST_TURN: Duration = Duration::from_secs(10);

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
    let (brief, harness) = (brief(session)?, &session.config.harness);
    // A command's later prompts hold only what is new.
    let knows_task = remembers || (brief.knows_task && !harness.has_tools());
    let mut parts = Vec::new();
    if !knows_task {
        let instructions = brief.assignment.profile.instructions.clone();
        parts.extend(instructions.filter(|_| !harness.takes_instructions()));
        parts.push(brief.assignment.task.clone());
        let worktree = session.keeper.worktree.get().filter(|_| harness.has_tools());
        parts.extend(worktree.map(|it| prompts::in_worktree(&it.workspace.pin, session.role())));
    }
    parts.extend_from_slice(notes);
    parts.extend(brief.message.clone());
    if harness.has_tools() && (brief.interrupted || parts.is_empty()) {
        parts.push(prompts::GO_ON.to_owned());
    }
    Some(parts.join("\n\n"))
}

/// Answers a tool that ends a subagent. The result goes out once its turn has ended.
pub fn conclude(session: &Rc<Session>, role: Role, tool: &Tool) -> Option<Reply> {
    let report = match tool {
        Tool::CallerPing(ping) => Report::new(Ending::NeedsHelp, &ping.message),
        Tool::SubagentDone(done) => {
            Report::new(Ending::Done, done.summary.as_deref().unwrap_or_default())
        }
        Tool::SubmitReview(review) if role == Role::Qa => {
            Report { verdict: Some(review.verdict), ..Report::new(Ending::Done, &review.body) }
        }
        _ => return None,
    };
    let says_nothing = report.text.trim().is_empty() && report.ending == Ending::Done;
    let checked = rules::check_words("message", &report.text, limits::json_size(&report.text));
    if let (Err(refusal), false) = (checked, says_nothing) {
        return Some(Err(refusal));
    }
    if settled(session).is_some() {
        return Some(Err(Refusal::conflict("you have given your result already; end your turn")));
    }
    settle(session, report);
    session.progress.update(|progress| progress.concluded = true);
    session.spawn(async |session| {
        tokio::time::sleep(LAST_TURN).await;
        session.interrupted.send_replace(true);
    });
    Some(Ok(json!({ "next": "End your turn." })))
}

/// Fixes the result, unless there is one. A restart sends it, and does no more work.
pub fn settle(session: &Session, report: Report) {
    if settled(session).is_some() {
        return;
    }
    let report = Report { text: fit(session, &report.text), ..report };
    // On a line of its own, in case an earlier write was torn.
    append_to_result(session, &format!("\n{}", crate::protocol::encode(&report)));
    let _ = session.result.set(report);
}

/// Ahead of time, since making the file would be the slowest step on the result's way.
pub fn make_room_for_result(session: &Session) {
    if brief(session).is_some() {
        append_to_result(session, "");
    }
}

fn append_to_result(session: &Session, text: &str) {
    let path = session.config.session_dir().join(RESULT);
    let write = |mut file: File| file.write_all(text.as_bytes()).map_err(disk::at(&path));
    if let Err(error) = disk::append(&path).and_then(write) {
        tracing::error!("{error}");
    }
}

pub fn settled(session: &Session) -> Option<Report> {
    let stored = || {
        let lines = disk::read(&session.config.session_dir().join(RESULT)).ok()??;
        lines.split(|byte| *byte == b'\n').find_map(|line| serde_json::from_slice(line).ok())
    };
    session.result.get().cloned().or_else(stored)
}

/// Words that are fit for a result. Of too many, the last stay.
pub fn fit(session: &Session, words: &str) -> String {
    let masked = session.secrets.borrow().mask(&text::printable(words));
    text::tail(masked.trim(), limits::SUBAGENT_TEXT)
}

/// Sends the result, with what git shows of the worktree. The board keeps only the first.
pub async fn send(session: &Session, mut report: Report) {
    if brief(session).is_none_or(|brief| brief.reported) {
        return;
    }
    if let Some(tree) = tree(session) {
        report.worktree = Some(rules::abridged(inspect(session, tree).await));
    }
    let had_turn = session.progress.get().briefed.is_some();
    session.outbox.send(Event::Reported { report: Box::new(report), had_turn });
    session.welcome.borrow_mut().brief.iter_mut().for_each(|brief| brief.reported = true);
}

async fn inspect(session: &Session, tree: Tree) -> TreeReport {
    let keeper = &session.keeper;
    let (Some(worktree), Ok(card)) = (keeper.worktree.get(), keeper.card_workspace()) else {
        return TreeReport::unknown(tree);
    };
    worktree.inspect(&card.head().await.unwrap_or_default()).await
}

/// Once it has ended, nothing would try again to save its worktree.
pub async fn save_for_good(session: &Rc<Session>) {
    let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
    while session.keeper.custodian.has_unsaved_work() {
        tokio::time::sleep(backoff.next(fastrand::f64())).await;
        let _ = keeper::save(session).await;
    }
}
