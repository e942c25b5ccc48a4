//! Pushes on their way to sessions, and the feed of what has happened on a card.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Session, Tx, doc, to_doc};
use crate::protocol::api::Entry;
use crate::protocol::subagents::FROM_PARENT;
use crate::protocol::{Event, Push, Refusal};

/// A session's tool call whose result is to follow as a push.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiter {
    pub session: String,
    pub request: String,
}

impl Tx<'_> {
    pub fn answer(
        &self,
        card: &str,
        waiter: Waiter,
        reply: Result<Value, String>,
    ) -> Result<(), Refusal> {
        let (result, error) = match reply {
            Ok(result) => (Some(result), None),
            Err(error) => (None, Some(error)),
        };
        let push = Push::ToolResult { request_id: waiter.request, result, error };
        self.push(card, Some(&waiter.session), &push)
    }

    /// With no session, a message waits for the card's next one.
    pub fn push(&self, card: &str, session: Option<&str>, push: &Push) -> Result<(), Refusal> {
        let statement =
            "INSERT INTO pushes (card, session, is_message, doc) VALUES (?1, ?2, ?3, ?4)";
        self.run(statement, (card, session, matches!(push, Push::Message { .. }), to_doc(push)))?;
        // A person's own agent has no socket, and watches the card for its result.
        if matches!(push, Push::ToolResult { .. }) {
            self.touch(card);
        }
        self.aftermath.borrow_mut().addressees.extend(session.map(str::to_owned));
        Ok(())
    }

    pub fn unhandled(
        &self,
        session: &str,
        after: i64,
        most: u32,
    ) -> Result<Vec<(i64, Push)>, Refusal> {
        let query = "SELECT id, doc FROM pushes WHERE session = ?1 AND NOT handled AND id > ?2 ORDER BY id LIMIT ?3";
        self.all(query, (session, after, most), |row| Ok((row.get(0)?, doc(row)?)))
    }

    /// The card's messages that no turn has begun on, with the session that each is for.
    pub fn queued(&self, card: &str) -> Result<Vec<(i64, Option<String>, Push)>, Refusal> {
        let query =
            "SELECT id, session, doc FROM pushes WHERE card = ?1 AND is_message AND NOT handled
                     AND doc ->> '$.data.source' IS NOT ?2 ORDER BY id";
        self.all(query, [card, FROM_PARENT], |row| Ok((row.get(0)?, row.get(1)?, doc(row)?)))
    }

    /// Says whether there was such a message.
    pub fn drop_message(
        &self,
        card: &str,
        session: Option<&str>,
        message: &str,
    ) -> Result<bool, Refusal> {
        let statement =
            "DELETE FROM pushes WHERE card = ?1 AND session IS ?2 AND id = ?3 AND is_message";
        Ok(self.run(statement, (card, session, message))? > 0)
    }

    pub fn has_mail(&self, session: &str) -> Result<bool, Refusal> {
        let query = "SELECT 1 FROM pushes WHERE session = ?1 AND NOT handled";
        Ok(self.first(query, [session], |_| Ok(()))?.is_some())
    }

    /// Says whether that was a message that had not been confirmed before.
    pub fn mark_handled(&self, session: &str, push: &str) -> Result<bool, Refusal> {
        let statement = "UPDATE pushes SET handled = 1 WHERE session = ?1 AND id = ?2 AND NOT handled RETURNING is_message";
        Ok(self.first(statement, (session, push), |row| row.get(0))?.unwrap_or(false))
    }

    /// An ended session's messages wait for the next one. Its orders are void.
    pub(super) fn return_mail(&self, session: &str) -> Result<(), Refusal> {
        self.run(
            "DELETE FROM pushes WHERE session = ?1 AND NOT handled AND NOT is_message",
            [session],
        )?;
        // A subagent's stay where they are, since they are for no one else.
        let statement = "UPDATE pushes SET session = NULL WHERE session = ?1 AND NOT handled
                         AND doc ->> '$.data.source' IS NOT ?2";
        self.run(statement, [session, FROM_PARENT]).map(drop)
    }

    /// The results of calls that a process made before it died. A person's answer still counts.
    pub fn drop_results(&self, session: &str) -> Result<(), Refusal> {
        let statement = "DELETE FROM pushes WHERE session = ?1 AND NOT handled
                         AND doc ->> 'event' = 'session:toolResult' AND doc ->> '$.data.result.answer' IS NULL";
        self.run(statement, [session]).map(drop)
    }

    /// Passes on the messages that `from` has not taken.
    pub fn forward_mail(&self, from: &str, to: &str) -> Result<(), Refusal> {
        let statement =
            "UPDATE pushes SET session = ?2 WHERE session = ?1 AND is_message AND NOT handled";
        self.run(statement, (from, to)).map(drop)
    }

    pub fn adopt_mail(&self, session: &Session) -> Result<(), Refusal> {
        let statement = "UPDATE pushes SET session = ?1 WHERE card = ?2 AND session IS NULL";
        self.run(statement, (&session.id, &session.card)).map(drop)
    }

    /// The messages that an agent has taken, newest first: people's, and with `all` the board's too.
    pub fn delivered(&self, card: &str, all: bool, most: u32) -> Result<Vec<Push>, Refusal> {
        let query = "SELECT doc FROM pushes WHERE card = ?1 AND is_message AND handled
                     AND doc ->> '$.data.source' IS NOT ?4
                     AND (?3 OR doc ->> '$.data.source' = 'user') ORDER BY id DESC LIMIT ?2";
        self.all(query, (card, most, all, FROM_PARENT), doc)
    }

    pub fn announce(&self, card: &str, author: &str, event: &Event) -> Result<(), Refusal> {
        self.touch(card);
        let statement = "INSERT INTO feed (card, at, author, doc) VALUES (?1, ?2, ?3, ?4)";
        self.run(statement, (card, self.now as i64, author, to_doc(event))).map(drop)
    }

    pub fn feed(&self, card: &str, after: i64, most: u32) -> Result<Vec<Entry>, Refusal> {
        let query =
            "SELECT id, at, author, doc FROM feed WHERE card = ?1 AND id > ?2 ORDER BY id LIMIT ?3";
        self.all(query, (card, after, most), entry)
    }

    /// What was said and done: the first entries after `after`, or else the last before `before`.
    pub fn timeline(
        &self,
        card: &str,
        before: Option<i64>,
        after: Option<i64>,
        most: u32,
    ) -> Result<Vec<Entry>, Refusal> {
        let query = format!(
            "SELECT id, at, author, doc FROM feed WHERE card = ?1 AND id > ?2 AND id < ?3
             AND doc ->> 'type' IN ('chat', 'reply', 'activity') ORDER BY id {} LIMIT ?4",
            if after.is_some() { "ASC" } else { "DESC" }
        );
        let mut entries =
            self.all(&query, (card, after.unwrap_or(0), before.unwrap_or(i64::MAX), most), entry)?;
        entries.sort_by_key(|entry| entry.cursor);
        Ok(entries)
    }

    pub fn feed_end(&self) -> Result<i64, Refusal> {
        Ok(self.first("SELECT coalesce(max(id), 0) FROM feed", [], |row| row.get(0))?.unwrap_or(0))
    }
}

fn entry(row: &rusqlite::Row) -> rusqlite::Result<Entry> {
    Ok(Entry {
        cursor: row.get(0)?,
        at: row.get::<_, i64>(1)? as u64,
        author: row.get(2)?,
        event: doc(row)?,
    })
}
