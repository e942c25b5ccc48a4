//! A subagent's one result: fixed once, kept on disk, and sent to the board.

use std::fs::File;
use std::io::Write;
use std::rc::Rc;
use std::time::Duration;

use serde_json::json;

use super::own::{brief, tree};
use crate::disk;
use crate::pod::session::Session;
use crate::protocol::local::Reply;
use crate::protocol::subagents::{Ending, Report, Tree, TreeReport};
use crate::protocol::tools::Tool;
use crate::protocol::{Event, Refusal, Role, limits};
use crate::rules::{subagents as rules, text};

const RESULT: &str = "result.jsonl";
/// For an agent that has given its result to end its turn by itself.
const LAST_TURN: Duration = Duration::from_secs(10);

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
    append(session, &format!("\n{}", crate::protocol::encode(&report)));
    let _ = session.result.set(report);
}

/// Ahead of time, since making the file would be the slowest step on the result's way.
pub fn make_room(session: &Session) {
    if brief(session).is_some() {
        append(session, "");
    }
}

fn append(session: &Session, text: &str) {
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
