//! Starts, resumes and stops subagents. A subagent is a run of sessions under one id.

mod results;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::store::{Session, Tx, Waiter};
use super::{children, leases};
use crate::protocol::calls;
use crate::protocol::subagents::{Assignment, Brief, FROM_PARENT, Report};
use crate::protocol::{Attachment, Push, Refusal, RunnerMode, limits};
use crate::rules::{subagents as rules, text};
pub(super) use results::{ended, expected, greet, report};

/// What makes a session a subagent's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subagent {
    pub brief: Brief,
    /// Its first session, whose conversation the later ones go on with.
    pub lane: String,
    /// The lane of the agent that started it. None if code did, which reads the result itself.
    pub parent: Option<String>,
    pub attachments: Vec<Attachment>,
    pub report: Option<Report>,
    /// Whether its agent is known to have heard the brief.
    had_turn: bool,
    /// Set once it is told to stop, with each call that waits for that.
    stop: Option<Vec<Waiter>>,
}

/// Who gives an order: an agent through its session, or code with the project's token.
#[derive(Clone, Copy)]
pub(super) enum Caller<'a> {
    Agent(&'a Session),
    Code { card: &'a str },
}

impl Caller<'_> {
    fn lease(self, tx: &Tx) -> Result<Session, Refusal> {
        match self {
            Self::Agent(session) => tx.session(&session.lease),
            Self::Code { card } => leases::running(tx, &tx.card(card)?),
        }
    }

    fn lane(self) -> Option<String> {
        match self {
            Self::Agent(session) => Some(session.lane().name().to_owned()),
            Self::Code { .. } => None,
        }
    }
}

/// The last session of each of a card's subagents.
fn latest(tx: &Tx, card: &str) -> Result<Vec<(Session, Subagent)>, Refusal> {
    let mut found: Vec<(Session, Subagent)> = Vec::new();
    for session in tx.sessions_of_card(card)? {
        let Some(subagent) = session.subagent.as_deref().cloned() else { continue };
        found.retain(|(_, earlier)| earlier.lane != subagent.lane);
        found.push((session, subagent));
    }
    Ok(found)
}

fn find(tx: &Tx, caller: Caller, id: &str) -> Result<(Session, Subagent), Refusal> {
    let mut all = latest(tx, &caller.lease(tx)?.card)?;
    all.retain(|(_, it)| caller.lane().is_none() || it.parent == caller.lane());
    let ids: Vec<_> = all.iter().map(|(_, it)| it.brief.id.clone()).collect();
    let found = all.into_iter().find(|(session, it)| it.brief.id == id || session.id == id);
    found.ok_or_else(|| {
        Refusal::not_found(format!(
            "you have no subagent {id:?}; yours are [{}]",
            text::some_of(&ids)
        ))
    })
}

/// With an `id` that the card already has, it starts nothing and returns that one's session.
pub(super) fn start(
    tx: &Tx,
    caller: Caller,
    id: Option<String>,
    assignment: Assignment,
) -> Result<Session, Refusal> {
    let lease = caller.lease(tx)?;
    let all = latest(tx, &lease.card)?;
    if let Some((session, _)) = all.iter().find(|(_, it)| Some(&it.brief.id) == id.as_ref()) {
        return Ok(session.clone());
    }
    rules::check_words("task", &assignment.task, limits::json_size(&assignment))?;
    if !assignment.role.is_subagent() {
        return Err(Refusal::invalid(format!("{} is no subagent's role", assignment.role)));
    }
    if let Caller::Agent(parent) = caller {
        check_may_run(tx, parent, &assignment)?;
        let branch = |assignment: &Assignment| Some(assignment.worktree.clone()?.branch);
        let wanted = branch(&assignment);
        // One that has just begun has no branch yet for git to show.
        let has_it = |(session, it): &&(Session, Subagent)| {
            let both = branch(&it.brief.assignment).zip(wanted.as_ref());
            session.live && both.is_some_and(|(theirs, ours)| rules::branches_clash(&theirs, ours))
        };
        if let Some(((_, other), branch)) = all.iter().find(has_it).zip(wanted.as_ref()) {
            let other = &other.brief.id;
            return Err(Refusal::conflict(format!(
                "the branch {branch} is in use by {other}; choose another name"
            )));
        }
    }
    let id = id.unwrap_or_else(|| format!("subagent-{}", all.len() + 1));
    let brief = Brief {
        id,
        assignment,
        knows_task: false,
        message: None,
        interrupted: false,
        reported: false,
    };
    open(tx, &lease, brief, None, caller.lane())
}

fn check_may_run(tx: &Tx, parent: &Session, assignment: &Assignment) -> Result<(), Refusal> {
    rules::check_rights(parent.role, assignment)?;
    let sessions = tx.sessions_of_lease(&parent.lease)?;
    let all = || sessions.iter().filter_map(|it| Some((it.live, it.subagent.as_ref()?)));
    rules::check_room(
        all().filter(|(live, it)| *live && it.report.is_none()).count(),
        all().count(),
    )
}

fn open(
    tx: &Tx,
    lease: &Session,
    brief: Brief,
    lane: Option<String>,
    parent: Option<String>,
) -> Result<Session, Refusal> {
    let (role, terms) = (brief.assignment.role, lease.terms.clone());
    let mut session =
        leases::open(tx, &lease.card, Some(&lease.id), RunnerMode::Subagent, role, terms)?;
    let (lane, attachments) = (lane.unwrap_or_else(|| session.id.clone()), Vec::new());
    let subagent =
        Subagent { brief, lane, parent, attachments, report: None, had_turn: false, stop: None };
    session.subagent = Some(Box::new(subagent));
    tx.save_session(&session)?;
    children::order_spawn(tx, &session).map(|()| session)
}

/// A new session that goes on from one that has ended, with the messages that it never took.
fn succeed(tx: &Tx, lease: &Session, last: &Session, was: Subagent) -> Result<Session, Refusal> {
    let mut brief = Brief { interrupted: was.report.is_none(), ..was.brief };
    if let Some((id, text)) = messages(tx, last)?.into_iter().next().filter(|_| !brief.interrupted)
    {
        tx.drop_message(&last.card, Some(&last.id), &id.to_string())?;
        let unheard = brief.message.filter(|_| !was.had_turn);
        let both = unheard.map_or(text.clone(), |unheard| format!("{unheard}\n\n{text}"));
        brief.message = Some(text::tail(&both, limits::SUBAGENT_TEXT));
        brief.knows_task |= was.had_turn;
    }
    let next = open(tx, lease, brief, Some(was.lane), was.parent)?;
    tx.forward_mail(&last.id, &next.id).map(|()| next)
}

fn messages(tx: &Tx, session: &Session) -> Result<Vec<(i64, String)>, Refusal> {
    let text =
        |(id, push)| if let Push::Message { text, .. } = push { Some((id, text)) } else { None };
    Ok(tx.unhandled(&session.id, 0, u32::MAX)?.into_iter().filter_map(text).collect())
}

/// Whether another result is to come from it, once it has a session.
fn owes_result(tx: &Tx, session: &Session, subagent: &Subagent) -> Result<bool, Refusal> {
    let unfinished = subagent.report.is_none() && (session.live || subagent.stop.is_none());
    Ok(unfinished || !messages(tx, session)?.is_empty())
}

/// With no `words`, it only starts again one that was cut short.
pub(super) fn resume(tx: &Tx, caller: Caller, id: &str, words: &str) -> Result<Session, Refusal> {
    let (session, subagent) = find(tx, caller, id)?;
    if let Caller::Agent(parent) = caller
        && !(session.live && subagent.report.is_none())
    {
        check_may_run(tx, parent, &subagent.brief.assignment)?;
    }
    if caller.lane().is_some() || !words.is_empty() {
        rules::check_words("message", words, limits::json_size(&words))?;
        let message = Push::message(text::normalize(words), FROM_PARENT);
        tx.push(&session.card, Some(&session.id), &message)?;
    }
    if session.live || !owes_result(tx, &session, &subagent)? {
        return Ok(session);
    }
    succeed(tx, &caller.lease(tx)?, &session, subagent)
}

/// `waiter` is an agent's call, which gets the result in place of a message.
pub(super) fn stop(
    tx: &Tx,
    caller: Caller,
    id: &str,
    waiter: Option<Waiter>,
) -> Result<(Session, Value), Refusal> {
    let (mut session, mut subagent) = find(tx, caller, id)?;
    for (message, _) in messages(tx, &session)? {
        tx.drop_message(&session.card, Some(&session.id), &message.to_string())?;
    }
    let waiting = subagent.stop.get_or_insert_default();
    let result = match (&subagent.report, session.live) {
        (None, true) => {
            waiting.extend(waiter);
            tx.push(&session.card, Some(&session.id), &Push::Stop {})?;
            calls::pending()
        }
        _ => {
            let next = "It had already ended. A result that it gave comes, or came, as a message.";
            json!({ "id": subagent.brief.id, "next": next })
        }
    };
    session.subagent = Some(Box::new(subagent));
    tx.save_session(&session).map(|()| (session, result))
}

/// What the tools that start a subagent answer.
pub(super) fn started(session: &Session) -> Value {
    let brief = session.subagent.as_ref().map(|subagent| &subagent.brief);
    json!({
        "id": brief.map(|brief| &brief.id),
        "sessionId": session.id,
        "readOnly": !session.role.writes(),
        "worktree": brief.and_then(|brief| brief.assignment.worktree.as_ref()),
        "next": "Its result will come to you as a message. Go on with other work, or end your turn.",
    })
}
