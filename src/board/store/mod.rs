//! The board's SQLite database. Several processes may have it open at once.

mod cards;
mod mail;
mod pulls;
mod sessions;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, Params, Row, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::protocol::{Refusal, Secret, Timestamp};
use crate::{disk, process};
pub use mail::Waiter;
pub use sessions::{Lane, Pod, Session, Terms};

/// Applied in order, each once. A released one is never edited.
const MIGRATIONS: &[&str] = &[
    include_str!("migrations/001_cards_and_sessions.sql"),
    include_str!("migrations/002_cards_by_status.sql"),
];

pub struct Store(Connection);

/// One transaction, in one project.
pub struct Tx<'a> {
    sql: &'a Connection,
    project: &'a str,
    pub now: Timestamp,
    aftermath: RefCell<Aftermath>,
}

/// What must follow a transaction once it is stored.
#[derive(Clone, Default)]
pub struct Aftermath {
    /// Sessions that have something to hear.
    pub addressees: BTreeSet<String>,
    /// Cards that the watcher should look at.
    pub to_tend: BTreeSet<String>,
    /// Cards that a viewer should read again.
    pub changed: BTreeSet<String>,
    /// Whether the launcher may have a pod to start.
    pub stirs_launcher: bool,
}

impl From<rusqlite::Error> for Refusal {
    fn from(error: rusqlite::Error) -> Self {
        Self::internal(format!("the board's database failed: {error}"))
    }
}

impl From<disk::Error> for Refusal {
    fn from(error: disk::Error) -> Self {
        Self::internal(error)
    }
}

impl Store {
    pub fn open(folder: &Path, durable: bool) -> Result<Self, Refusal> {
        let path = folder.join("board.db");
        disk::private_dir(folder)?;
        // Closing a second handle would drop SQLite's locks, so the file is only ever made here.
        let _ = std::fs::File::options().write(true).create_new(true).mode(0o600).open(&path);
        let named = |refusal: Refusal| Refusal::internal(format!("{}: {refusal}", path.display()));
        Self::connect(&path, durable).map_err(named)
    }

    fn connect(path: &Path, durable: bool) -> Result<Self, Refusal> {
        let mut sql = Connection::open(path)?;
        sql.busy_timeout(Duration::from_secs(30))?;
        sql.set_prepared_statement_cache_capacity(64);
        sql.pragma_update(None, "temp_store", "MEMORY")?;
        sql.pragma_update(None, "synchronous", if durable { "FULL" } else { "NORMAL" })?;
        // An event changes a few short rows that lie far apart, and each costs a page in the log.
        // The size takes effect only in a new database.
        sql.pragma_update(None, "page_size", 1024)?;
        sql.pragma_update(None, "wal_autocheckpoint", 4000)?;
        // Two first openers can't wait for each other here, so one is told that it is busy.
        let to_wal = || sql.pragma_update(None, "journal_mode", "WAL");
        let is_busy = |error: rusqlite::Error| {
            error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy)
        };
        for _ in (0..200).take_while(|_| to_wal().is_err_and(is_busy)) {
            std::thread::sleep(Duration::from_millis(10));
        }

        let tx = sql.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let version: u32 = tx.pragma_query_value(None, "user_version", |row| row.get(0))?;
        let newer = || Refusal::conflict("a newer conveyor-agent wrote this; upgrade this one");
        for (migration, number) in
            MIGRATIONS.get(version as usize..).ok_or_else(newer)?.iter().zip(version + 1..)
        {
            tx.execute_batch(migration)?;
            tx.pragma_update(None, "user_version", number)?;
        }
        tx.commit()?;
        Ok(Self(sql))
    }

    pub fn read<T>(
        &mut self,
        project: &str,
        look: impl FnOnce(&Tx) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        self.transact(project, TransactionBehavior::Deferred, look).map(|(result, _)| result)
    }

    pub fn write<T>(
        &mut self,
        project: &str,
        change: impl FnOnce(&Tx) -> Result<T, Refusal>,
    ) -> Result<(T, Aftermath), Refusal> {
        self.transact(project, TransactionBehavior::Immediate, change)
    }

    fn transact<T>(
        &mut self,
        project: &str,
        behavior: TransactionBehavior,
        body: impl FnOnce(&Tx) -> Result<T, Refusal>,
    ) -> Result<(T, Aftermath), Refusal> {
        let sql = self.0.transaction_with_behavior(behavior)?;
        let tx = Tx { sql: &sql, project, now: process::now(), aftermath: RefCell::default() };
        let (result, aftermath) = (body(&tx)?, tx.aftermath.take());
        for card in &aftermath.changed {
            tx.run("INSERT OR REPLACE INTO changes (card) VALUES (?1)", [card])?;
        }
        sql.commit()?;
        Ok((result, aftermath))
    }
}

impl Tx<'_> {
    /// A part that is undone if it refuses, while the rest goes on. The outer error is the
    /// transaction's own.
    pub fn attempt<T>(
        &self,
        change: impl FnOnce() -> Result<T, Refusal>,
    ) -> Result<Result<T, Refusal>, Refusal> {
        let before = self.aftermath.borrow().clone();
        self.run("SAVEPOINT attempt", [])?;
        let result = change();
        if let Err(refusal) = &result {
            // A full disk has undone the whole transaction already.
            self.run("ROLLBACK TO attempt", []).map_err(|_| refusal.clone())?;
            self.aftermath.replace(before);
        }
        self.run("RELEASE attempt", []).map(|_| result)
    }

    /// A random value that is made on first use and kept.
    pub fn secret(&self, name: &str) -> Result<Secret, Refusal> {
        if let Some(kept) = self.setting(name)? {
            return Ok(Secret::new(kept));
        }
        let fresh = process::unique() + &process::unique();
        self.save_setting(name, &fresh).map(|()| Secret::new(fresh))
    }

    fn touch(&self, card: &str) {
        self.aftermath.borrow_mut().changed.insert(card.to_owned());
    }

    pub fn stir_launcher(&self) {
        self.aftermath.borrow_mut().stirs_launcher = true;
    }

    /// A value that is kept for the whole database.
    pub fn setting(&self, name: &str) -> Result<Option<String>, Refusal> {
        self.first("SELECT value FROM settings WHERE name = ?1", [name], |row| row.get(0))
    }

    pub fn save_setting(&self, name: &str, value: &str) -> Result<(), Refusal> {
        self.run("INSERT OR REPLACE INTO settings VALUES (?1, ?2)", (name, value)).map(drop)
    }

    fn run(&self, statement: &str, params: impl Params) -> Result<usize, Refusal> {
        Ok(self.sql.prepare_cached(statement)?.execute(params)?)
    }

    fn first<T>(
        &self,
        query: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>, Refusal> {
        Ok(self.sql.prepare_cached(query)?.query_row(params, read).optional()?)
    }

    fn all<T>(
        &self,
        query: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, Refusal> {
        Ok(self.sql.prepare_cached(query)?.query_map(params, read)?.collect::<Result<_, _>>()?)
    }
}

fn to_doc(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("documents have string keys")
}

/// Reads the row's `doc` column.
fn doc<T: DeserializeOwned>(row: &Row) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref("doc")?.as_str()?).map_err(|error| {
        rusqlite::Error::FromSqlConversionFailure(0, rusqlite::types::Type::Text, error.into())
    })
}
