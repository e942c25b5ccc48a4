//! The outbox on disk: one JSON record a line, appended, and rewritten once it has grown.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::disk;
use crate::protocol::calls::Sync;
use crate::protocol::{Event, Sequenced, limits};

const BATCH_BYTES: usize = 512 * 1024;
/// The board resends a push only until it is confirmed, so old ids can be forgotten.
const REMEMBERED_PUSHES: usize = 1000;
const REWRITE_AFTER_BYTES: usize = 256 * 1024;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Record {
    Stream { id: String, last_seq: u64, handled: VecDeque<String> },
    Event(Sequenced),
    Handled(String),
    Acked { seq: u64, handled: usize },
}

pub struct Journal {
    path: PathBuf,
    /// None after a failed write, until the file has been made whole again.
    file: Option<File>,
    appended: usize,
    stream: String,
    last_seq: u64,
    events: VecDeque<Sequenced>,
    handled: VecDeque<String>,
    unconfirmed: VecDeque<String>,
    /// The last number that an earlier process left on disk. It may have sent more than it wrote,
    /// so the board is asked before any new number goes out.
    inherited: Option<u64>,
}

impl Journal {
    pub fn open(path: PathBuf) -> Result<Self, disk::Error> {
        let stored = disk::read(&path)?;
        let mut journal = Self {
            path,
            file: None,
            appended: 0,
            stream: crate::process::unique(),
            last_seq: 0,
            events: VecDeque::new(),
            handled: VecDeque::new(),
            unconfirmed: VecDeque::new(),
            inherited: None,
        };
        let lines = stored.iter().flat_map(|bytes| bytes.split(|byte| *byte == b'\n'));
        for line in lines.filter(|line| !line.is_empty()) {
            match serde_json::from_slice(line) {
                Ok(record) => journal.apply(record),
                Err(error) => tracing::error!(
                    "{} has a torn record ({error}); it is dropped and the others are kept",
                    journal.path.display()
                ),
            }
        }
        journal.inherited = stored.map(|_| journal.last_seq);
        journal.rewrite()?;
        Ok(journal)
    }

    pub fn add_event(&mut self, event: Event) {
        self.record(Record::Event(Sequenced { seq: self.last_seq + 1, event }));
    }

    pub fn add_handled(&mut self, push: &str) {
        self.record(Record::Handled(push.to_owned()));
    }

    pub fn has_handled(&self, push: &str) -> bool {
        self.handled.iter().any(|known| known == push)
    }

    pub fn is_drained(&self) -> bool {
        self.events.is_empty() && self.unconfirmed.is_empty()
    }

    pub fn next_batch(&self) -> Sync {
        let mut bytes = 0;
        let fits = |event: &&Sequenced| {
            let before = bytes;
            bytes += limits::json_size(event);
            self.inherited.is_none() && (before == 0 || bytes <= BATCH_BYTES)
        };
        let events: Vec<_> = self.events.iter().take_while(fits).cloned().collect();
        // A confirmation must not overtake the status that says why the session is busy.
        let confirmable = if events.len() == self.events.len() { REMEMBERED_PUSHES } else { 0 };
        let handled = self.unconfirmed.iter().take(confirmable).cloned().collect();
        Sync { stream: self.stream.clone(), events, handled }
    }

    /// Says whether the board took anything, or had nothing to take.
    pub fn acknowledge(&mut self, batch: &Sync, acked: Option<u64>) -> bool {
        let sent = batch.events.last().map(|event| event.seq);
        let mut seq = acked.unwrap_or(u64::MAX).min(sent.unwrap_or(0));
        if let Some(inherited) = self.inherited.take() {
            let stored = acked.unwrap_or(0).min(1 << 53);
            let shift = stored.saturating_sub(inherited);
            self.events.iter_mut().filter(|e| e.seq > inherited).for_each(|e| e.seq += shift);
            self.last_seq += shift;
            self.file.take_if(|_| shift > 0);
            seq = stored;
        }
        if seq > 0 || !batch.handled.is_empty() {
            self.record(Record::Acked { seq, handled: batch.handled.len() });
        }
        batch.events.first().is_none_or(|first| first.seq <= seq)
    }

    fn apply(&mut self, record: Record) {
        match record {
            Record::Stream { id, last_seq, handled } => {
                (self.stream, self.last_seq, self.handled) = (id, last_seq, handled);
            }
            Record::Event(event) => {
                self.last_seq = self.last_seq.max(event.seq);
                self.events.push_back(event);
            }
            Record::Handled(push) => {
                if !self.has_handled(&push) {
                    self.handled.push_back(push.clone());
                    self.handled.drain(..self.handled.len().saturating_sub(REMEMBERED_PUSHES));
                }
                self.unconfirmed.push_back(push);
            }
            Record::Acked { seq, handled } => {
                self.events.retain(|event| event.seq > seq);
                self.unconfirmed.drain(..handled.min(self.unconfirmed.len()));
            }
        }
    }

    /// With the disk full the record stays in memory, and is still sent.
    fn record(&mut self, record: Record) {
        let line = line(&record);
        self.apply(record);
        self.appended += line.len();
        let was_whole = self.file.is_some();
        self.file.take_if(|file| file.write_all(&line).is_err());
        let grown = self.appended > REWRITE_AFTER_BYTES && self.is_drained();
        if (self.file.is_none() || grown)
            && let Err(error) = self.rewrite()
            && was_whole
        {
            tracing::error!("{error}; events are kept in memory until it can be written");
        }
    }

    fn rewrite(&mut self) -> Result<(), disk::Error> {
        let (id, handled) = (self.stream.clone(), self.handled.clone());
        let records = [Record::Stream { id, last_seq: self.last_seq, handled }]
            .into_iter()
            .chain(self.events.iter().cloned().map(Record::Event))
            .chain(self.unconfirmed.iter().cloned().map(Record::Handled));
        disk::replace(&self.path, records.flat_map(|record| line(&record)).collect::<Vec<_>>())?;
        let file = File::options().append(true).open(&self.path);
        (self.file, self.appended) = (Some(file.map_err(disk::at(&self.path))?), 0);
        Ok(())
    }
}

fn line(record: &Record) -> Vec<u8> {
    let mut line = serde_json::to_vec(record).expect("records have string keys");
    line.push(b'\n');
    line
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[derive(Clone, Debug)]
    enum Step {
        Add,
        /// The board stores the batch, and its answer arrives or is lost.
        Sync(bool),
        Restart,
    }

    /// Stores what is new, as the board does, and returns the highest number stored.
    fn store(board: &mut Vec<Sequenced>, batch: &Sync) -> Option<u64> {
        let highest = board.last().map_or(0, |event| event.seq);
        board.extend(batch.events.iter().filter(|event| event.seq > highest).cloned());
        Some(board.last().map_or(0, |event| event.seq))
    }

    fn drain(journal: &mut Journal, board: &mut Vec<Sequenced>) -> Vec<Event> {
        while !journal.is_drained() {
            let batch = journal.next_batch();
            journal.acknowledge(&batch, store(board, &batch));
        }
        board.iter().map(|stored| stored.event.clone()).collect()
    }

    fn chat(text: impl ToString) -> Event {
        Event::Chat { text: text.to_string() }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..crate::rules::seeded() })]

        #[test]
        fn every_event_is_stored_once_and_in_order(steps in prop::collection::vec(
            prop_oneof![Just(Step::Add), any::<bool>().prop_map(Step::Sync), Just(Step::Restart)], 0..30,
        )) {
            let folder = tempfile::tempdir().unwrap();
            let open = || Journal::open(folder.path().join("outbox")).unwrap();
            let (mut journal, mut board, mut sent) = (open(), Vec::new(), Vec::new());
            for step in steps {
                match step {
                    Step::Add => {
                        sent.push(chat(sent.len()));
                        journal.add_event(sent[sent.len() - 1].clone());
                    }
                    Step::Sync(answered) => {
                        let batch = journal.next_batch();
                        let acked = store(&mut board, &batch);
                        if answered {
                            journal.acknowledge(&batch, acked);
                        }
                    }
                    Step::Restart => journal = open(),
                }
            }
            prop_assert_eq!(drain(&mut journal, &mut board), sent);
        }
    }

    #[test]
    fn a_number_that_was_sent_and_never_written_is_not_used_again() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("outbox");
        let (mut journal, mut board) = (Journal::open(path.clone()).unwrap(), Vec::new());
        let before = std::fs::read(&path).unwrap();
        journal.add_event(chat("one"));
        drain(&mut journal, &mut board);

        std::fs::write(&path, before).unwrap();
        let mut journal = Journal::open(path).unwrap();
        journal.add_event(chat("two"));
        assert_eq!(drain(&mut journal, &mut board), [chat("one"), chat("two")]);
    }
}
