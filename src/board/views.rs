//! Cards and sessions as people see them.

use super::store::{Session, Tx};
use crate::protocol::api::{CardView, Queued, SessionView, Tile};
use crate::protocol::subagents::SubagentView;
use crate::protocol::{Card, Push, Refusal};
use crate::rules::{attention, text};

pub(super) fn card(tx: &Tx, card: Card, chat_lines: u32) -> Result<CardView, Refusal> {
    let sessions = sessions(tx, tx.sessions_of_card(&card.id)?)?;
    let queued = |(id, _, push): (i64, _, Push)| match push {
        Push::Message { text, .. } => {
            Some(Queued { id: id.to_string(), text: text::head(&text, 2048) })
        }
        _ => None,
    };
    Ok(CardView {
        chat: tx.chat(&card.id, None, chat_lines)?,
        attachments: tx.attachments(&card.id)?,
        cost_usd: SessionView::total_cost(&sessions),
        tokens: sessions.iter().filter_map(|session| session.tokens).reduce(|sum, more| sum + more),
        queue: tx.queued(&card.id)?.into_iter().filter_map(queued).collect(),
        needs_you: attention::needs_you(&card, &sessions),
        version: tx.version(&card.id)?,
        sessions,
        card,
    })
}

pub(super) fn tile(tx: &Tx, version: i64, card: Card) -> Result<Tile, Refusal> {
    let sessions = sessions(tx, tx.sessions_of_card(&card.id)?)?;
    Ok(Tile {
        version,
        summary: card.summary(),
        needs_you: attention::needs_you(&card, &sessions),
        doing: attention::doing(&card, &sessions),
        cost_usd: SessionView::total_cost(&sessions),
        pull_number: card.pull_request.and_then(|pull| pull.number),
        parent_task_id: card.parent_task_id,
        labels: card.labels,
    })
}

pub(super) fn sessions(tx: &Tx, sessions: Vec<Session>) -> Result<Vec<SessionView>, Refusal> {
    sessions.into_iter().map(|one| session(tx, one)).collect()
}

pub(super) fn session(tx: &Tx, session: Session) -> Result<SessionView, Refusal> {
    let own_agent = session.terms.own_agent;
    let pending = session.pending().map(str::to_owned);
    let subagent = session.subagent.map(|it| SubagentView { id: it.brief.id, report: it.report });
    let Session { last_seen, id, role, live, status, cost_usd, tokens, services, ports, .. } =
        session;
    let ports = if live { ports } else { Vec::new() };
    Ok(SessionView {
        own_agent,
        has_mail: live && tx.has_mail(&id)?,
        id,
        role,
        live,
        status,
        cost_usd,
        tokens,
        services,
        ports,
        pending,
        last_seen,
        subagent,
    })
}
