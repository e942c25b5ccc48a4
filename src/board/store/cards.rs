//! Cards, and their chat, attachments and tags.
//!
//! `+project` keeps a query off the indexes by project, whose rows would all have to be sorted.

use rusqlite::Params;

use super::{Tx, doc, to_doc};
use crate::protocol::{Attachment, Card, CardSummary, ChatLine, Event, Refusal, SYSTEM, Tag};
use crate::rules;

impl Tx<'_> {
    /// By id, slug or URL.
    pub fn card(&self, name: &str) -> Result<Card, Refusal> {
        self.with_children(self.card_alone(name)?)
    }

    /// Without its children, which are many times the work to read.
    pub fn card_alone(&self, name: &str) -> Result<Card, Refusal> {
        let query = "SELECT doc FROM cards WHERE project = ?1 AND id = ?2
                     UNION ALL SELECT doc FROM cards WHERE project = ?1 AND slug = ?2";
        let key = rules::card::key(name).to_lowercase();
        self.first(query, (self.project, key), doc)?.ok_or_else(|| {
            let name = rules::text::one_line(name, 100);
            Refusal::not_found(format!(
                "there is no card {name:?}; give an id or slug from `card list`"
            ))
        })
    }

    pub fn cards(&self) -> Result<Vec<Card>, Refusal> {
        let query = "SELECT doc FROM cards WHERE +project = ?1 ORDER BY number";
        self.whole_cards(query, [self.project])
    }

    /// Oldest first.
    pub fn unfinished_cards(&self) -> Result<Vec<Card>, Refusal> {
        let query = "SELECT doc FROM cards WHERE number IN (
                         SELECT number FROM cards WHERE project = ?1 AND doc ->> 'status' NOT IN
                         ('ReviewDev', 'ReviewLive', 'Complete', 'Cancelled')
                     ) ORDER BY number";
        self.whole_cards(query, [self.project])
    }

    /// Those with a session that is live, if `live`, and has the id, if one is given. Oldest first.
    pub fn cards_with_session(&self, live: bool, id: Option<&str>) -> Result<Vec<Card>, Refusal> {
        let query = "SELECT doc FROM cards WHERE +project = ?1 AND id IN (
                         SELECT card FROM sessions WHERE live >= ?2 AND (?3 IS NULL OR id = ?3)
                     ) ORDER BY number";
        self.whole_cards(query, (self.project, live, id))
    }

    /// Oldest first.
    pub fn children_of(&self, parent: &str) -> Result<Vec<Card>, Refusal> {
        let query = "SELECT doc FROM cards WHERE +project = ?1 AND parent = ?2 ORDER BY number";
        self.whole_cards(query, (self.project, parent))
    }

    fn whole_cards(&self, query: &str, params: impl Params) -> Result<Vec<Card>, Refusal> {
        self.all(query, params, doc)?.into_iter().map(|card| self.with_children(card)).collect()
    }

    /// Each with its version, and without its children.
    pub fn cards_changed_since(&self, version: i64) -> Result<Vec<(i64, Card)>, Refusal> {
        let query = "SELECT version, doc FROM changes CROSS JOIN cards ON id = card
                     WHERE version > ?2 AND project = ?1 ORDER BY version";
        self.all(query, (self.project, version), |row| Ok((row.get(0)?, doc(row)?)))
    }

    pub fn version(&self, card: &str) -> Result<i64, Refusal> {
        Ok(self
            .first("SELECT version FROM changes WHERE card = ?1", [card], |row| row.get(0))?
            .unwrap_or(0))
    }

    /// How many cards have each status.
    pub fn card_counts(&self) -> Result<Vec<(String, u32)>, Refusal> {
        let query = "SELECT doc ->> 'status', count(*) FROM cards WHERE project = ?1 GROUP BY 1";
        self.all(query, [self.project], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    fn with_children(&self, card: Card) -> Result<Card, Refusal> {
        let query = "SELECT doc FROM cards WHERE parent = ?1 ORDER BY number";
        Ok(Card { children: self.all(query, [&card.id], doc::<CardSummary>)?, ..card })
    }

    /// Newest first.
    pub fn card_summaries(
        &self,
        status: Option<&str>,
        most: u32,
    ) -> Result<Vec<CardSummary>, Refusal> {
        let query = match status {
            Some(_) => {
                "SELECT doc FROM cards WHERE project = ?1 AND doc ->> 'status' = ?2
                        ORDER BY number DESC LIMIT ?3"
            }
            None => "SELECT doc FROM cards WHERE +project = ?1 ORDER BY number DESC LIMIT ?3",
        };
        self.all(query, (self.project, status, most), doc)
    }

    /// The slugs that are `stem`, or `stem` and more.
    pub fn slugs_from(&self, stem: &str) -> Result<Vec<String>, Refusal> {
        let query = "SELECT slug FROM cards WHERE project = ?1 AND slug >= ?2 AND slug < ?2 || '~'";
        self.all(query, (self.project, stem), |row| row.get(0))
    }

    pub fn save_card(&self, card: &Card) -> Result<(), Refusal> {
        let statement =
            "INSERT INTO cards (id, project, slug, parent, doc) VALUES (?1, ?2, ?3, ?4, ?5)
                         ON CONFLICT (id) DO UPDATE SET doc = ?5 WHERE project = ?2 AND slug = ?3";
        self.touch(&card.id);
        if let Some(parent) = &card.parent_task_id {
            self.touch(parent);
            self.tend(parent);
        }
        let stored = to_doc(&Card { children: Vec::new(), ..card.clone() });
        match self
            .run(statement, (&card.id, self.project, &card.slug, &card.parent_task_id, stored))?
        {
            0 => Err(Refusal::conflict("that card id is taken; try again")),
            _ => Ok(()),
        }
    }

    pub fn post(&self, card: &str, author: &str, text: &str) -> Result<(), Refusal> {
        let statement = "INSERT INTO chat (card, at, author, text) VALUES (?1, ?2, ?3, ?4)";
        self.run(statement, (card, self.now as i64, author, text))?;
        self.announce(card, author, &Event::Chat { text: rules::text::head(text, 16 * 1024) })
    }

    /// A line of the board's own in the card's chat.
    pub fn note(&self, card: &str, text: &str) -> Result<(), Refusal> {
        self.post(card, SYSTEM, text)
    }

    /// The last `most` lines before the one with id `before`, oldest first.
    pub fn chat(
        &self,
        card: &str,
        before: Option<i64>,
        most: u32,
    ) -> Result<Vec<ChatLine>, Refusal> {
        let query = "SELECT id, at, author, text FROM chat WHERE card = ?1 AND id < ?2 ORDER BY id DESC LIMIT ?3";
        let mut lines = self.all(query, (card, before.unwrap_or(i64::MAX), most), |row| {
            let at = row.get::<_, i64>(1)? as u64;
            Ok(ChatLine { id: row.get(0)?, at, author: row.get(2)?, text: row.get(3)? })
        })?;
        lines.reverse();
        Ok(lines)
    }

    pub fn attach(&self, card: &str, id: &str, attachment: &Attachment) -> Result<(), Refusal> {
        self.run("INSERT INTO attachments VALUES (?1, ?2, ?3)", (id, card, to_doc(attachment)))
            .map(drop)
    }

    pub fn attachments(&self, card: &str) -> Result<Vec<Attachment>, Refusal> {
        self.all("SELECT doc FROM attachments WHERE card = ?1 ORDER BY rowid", [card], doc)
    }

    pub fn has_attachment(&self, id: &str) -> Result<bool, Refusal> {
        let query = "SELECT 1 FROM attachments JOIN cards ON cards.id = card
                     WHERE attachments.id = ?1 AND project = ?2";
        Ok(self.first(query, (id, self.project), |_| Ok(()))?.is_some())
    }

    pub fn tag(&self, name: &str) -> Result<Option<Tag>, Refusal> {
        self.first(
            "SELECT doc FROM tags WHERE project = ?1 AND name = ?2",
            (self.project, name),
            doc,
        )
    }

    pub fn tags(&self) -> Result<Vec<Tag>, Refusal> {
        self.all("SELECT doc FROM tags WHERE project = ?1 ORDER BY name", [self.project], doc)
    }

    pub fn save_tag(&self, tag: &Tag) -> Result<(), Refusal> {
        let statement = "INSERT OR REPLACE INTO tags VALUES (?1, ?2, ?3)";
        self.run(statement, (self.project, &tag.name, to_doc(tag))).map(drop)
    }
}
