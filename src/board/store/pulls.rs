//! What is kept about the project's forge and its pull requests.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Tx, doc, to_doc};
use crate::forge::Record;
use crate::protocol::Refusal;

impl Tx<'_> {
    pub fn project_number(&self) -> Result<i64, Refusal> {
        self.run("INSERT OR IGNORE INTO projects (key) VALUES (?1)", [self.project])?;
        let query = "SELECT number FROM projects WHERE key = ?1";
        Ok(self.first(query, [self.project], |row| row.get(0))?.unwrap_or(0))
    }

    pub fn project_doc<T: DeserializeOwned>(&self) -> Result<Option<T>, Refusal> {
        self.first(
            "SELECT doc FROM projects WHERE key = ?1 AND doc IS NOT NULL",
            [self.project],
            doc,
        )
    }

    pub fn save_project_doc(&self, value: &impl Serialize) -> Result<(), Refusal> {
        let statement =
            "INSERT INTO projects (key, doc) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET doc = ?2";
        self.run(statement, (self.project, to_doc(value))).map(drop)
    }

    /// Has the watcher look at the card once this is stored.
    pub fn tend(&self, card: &str) {
        self.aftermath.borrow_mut().to_tend.insert(card.to_owned());
    }

    pub fn care<T: DeserializeOwned + Default>(&self, card: &str) -> Result<T, Refusal> {
        Ok(self.first("SELECT doc FROM care WHERE card = ?1", [card], doc)?.unwrap_or_default())
    }

    pub fn save_care(&self, card: &str, care: &impl Serialize) -> Result<(), Refusal> {
        self.run("INSERT OR REPLACE INTO care VALUES (?1, ?2)", (card, to_doc(care))).map(drop)
    }

    /// The unfinished cards that have a pull request, or have asked for one.
    pub fn cards_with_pull_requests(&self) -> Result<Vec<String>, Refusal> {
        let query = "SELECT id FROM cards JOIN care ON card = id WHERE project = ?1
                     AND cards.doc ->> 'status' NOT IN ('ReviewLive', 'Complete', 'Cancelled')";
        self.all(query, [self.project], |row| row.get(0))
    }

    pub fn plain_pull(&self, number: u64) -> Result<Option<Record>, Refusal> {
        self.first(
            "SELECT doc FROM plain_pulls WHERE project = ?1 AND number = ?2",
            (self.project, number as i64),
            doc,
        )
    }

    pub fn plain_pulls_from(&self, branch: &str) -> Result<Vec<Record>, Refusal> {
        let query = "SELECT doc FROM plain_pulls WHERE project = ?1 AND doc ->> 'branch' = ?2";
        self.all(query, (self.project, branch), doc)
    }

    pub fn next_plain_number(&self) -> Result<u64, Refusal> {
        let query = "SELECT coalesce(max(number), 0) + 1 FROM plain_pulls WHERE project = ?1";
        Ok(self.first(query, [self.project], |row| row.get::<_, i64>(0))?.unwrap_or(1) as u64)
    }

    pub fn save_plain_pull(&self, record: &Record) -> Result<(), Refusal> {
        let statement = "INSERT OR REPLACE INTO plain_pulls VALUES (?1, ?2, ?3)";
        self.run(statement, (self.project, record.number as i64, to_doc(record))).map(drop)
    }
}
