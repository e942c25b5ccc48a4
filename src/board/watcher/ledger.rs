//! Plain git's pull requests, in the board's database.

use crate::board::Board;
use crate::forge::{self, Ledger, Record};
use crate::protocol::Refusal;
use crate::protocol::forge::PullState;

pub struct InDatabase(pub Board);

fn failed(refusal: Refusal) -> forge::Error {
    forge::Error::transient(refusal.error)
}

impl Ledger for InDatabase {
    fn find(&self, branch: &str, base: &str) -> forge::Result<Option<Record>> {
        let records = self.0.read(|tx| tx.plain_pulls_from(branch)).map_err(failed)?;
        Ok(records
            .into_iter()
            .find(|record| record.base == base && record.state == PullState::Open))
    }

    fn load(&self, number: u64) -> forge::Result<Option<Record>> {
        self.0.read(|tx| tx.plain_pull(number)).map_err(failed)
    }

    fn insert(&self, mut record: Record) -> forge::Result<u64> {
        let inserted = self.0.write(|tx| {
            record.number = tx.next_plain_number()?;
            tx.save_plain_pull(&record)
        });
        inserted.map(|()| record.number).map_err(failed)
    }

    fn save(&self, record: &Record) -> forge::Result<()> {
        self.0.write(|tx| tx.save_plain_pull(record)).map_err(failed)
    }
}
