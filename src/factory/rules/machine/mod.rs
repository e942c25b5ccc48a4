//! The work on one signed oracle. [`Work::due`] says what to do, and [`Work::apply`] takes what came
//! of it. A job that is under way is not part of the state, so after a kill it is simply due again.

mod events;
mod slice;

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::oracle::{Kind, Row};
use super::proof::{self, Finding, Ran};
pub use super::slicing::Size;
use super::slicing::{self, Cut};
use crate::protocol::Failure;
use crate::protocol::factory::Settings;
pub use events::{Event, Proof, Review, Turn};
pub use slice::{Approval, Slice, Step};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub settings: Settings,
    /// Only for the files that they judge with.
    pub gates: Vec<String>,
    /// The commit that the checks are measured against.
    pub base: String,
    /// The base with every slice that has merged green.
    pub head: String,
    pub phase: Phase,
    pub cycle: u32,
    pub entries: Vec<Entry>,
    /// Those of every cycle, in the order in which they merge.
    pub slices: Vec<Slice>,
    pub bundles: Vec<PathBuf>,
    pub stop: Option<Stop>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Baseline,
    Build,
    Backup,
    Merge,
    Whole,
    Done,
}

/// A row, and what is known of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub row: Row,
    /// How its check ended on the base. Only a row that has this is ever tried again.
    pub on_base: Option<Ran>,
    /// The latest. A pass counts only once the work is done.
    pub finding: Option<Finding>,
    pub fixes: u32,
    /// A person has asked for it to be built again in the next cycle.
    pub redo: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stop {
    pub failure: Failure,
    /// The slice whose work was red.
    pub slice: Option<usize>,
}

/// The numbers are indexes of slices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Job {
    /// Try every row on the base.
    Baseline,
    /// Find the commit that the slice starts from.
    Branch(usize),
    Build(usize),
    Prove(usize),
    Review(usize),
    Backup,
    Merge(usize),
    /// Try every row on the merged result.
    Whole,
}

impl Entry {
    fn untried(row: Row, settings: &Settings) -> Self {
        let finding = proof::left_to_a_person(&row, settings);
        Self { row, on_base: None, finding, fixes: 0, redo: false }
    }

    pub fn passes(&self) -> bool {
        self.finding.as_ref().is_some_and(|finding| finding.verdict == proof::Verdict::Pass)
    }

    fn has_failed(&self) -> bool {
        self.finding.as_ref().is_some_and(|finding| finding.verdict.is_failure())
    }
}

impl Job {
    pub fn slice(self) -> Option<usize> {
        match self {
            Self::Branch(slice)
            | Self::Build(slice)
            | Self::Prove(slice)
            | Self::Review(slice)
            | Self::Merge(slice) => Some(slice),
            Self::Baseline | Self::Backup | Self::Whole => None,
        }
    }

    fn is_agents(self) -> bool {
        matches!(self, Self::Build(_) | Self::Review(_))
    }
}

impl Work {
    pub fn new(rows: Vec<Row>, base: String, settings: Settings) -> Self {
        Self {
            entries: rows.into_iter().map(|row| Entry::untried(row, &settings)).collect(),
            head: base.clone(),
            phase: Phase::Baseline,
            cycle: 1,
            slices: Vec::new(),
            bundles: Vec::new(),
            stop: None,
            gates: Vec::new(),
            base,
            settings,
        }
    }

    /// The next job to start beside those that are `running`.
    pub fn due(&self, running: &[Job]) -> Option<Job> {
        let slices = || self.slices.iter().enumerate();
        let job = match self.phase {
            _ if self.stop.is_some() => None,
            Phase::Baseline => Some(Job::Baseline),
            Phase::Build => {
                let mut wanted = slices().filter_map(|(index, _)| self.wanted_by(index));
                return wanted.find(|job| self.has_room(*job, running));
            }
            Phase::Backup => Some(Job::Backup),
            Phase::Merge => slices().find(|(_, it)| it.is_ready()).map(|(at, _)| Job::Merge(at)),
            Phase::Whole => Some(Job::Whole),
            Phase::Done => None,
        };
        job.filter(|_| running.is_empty())
    }

    fn wanted_by(&self, index: usize) -> Option<Job> {
        let slice = &self.slices[index];
        match slice.step {
            Step::Waiting => {
                let may_begin = slice.after.iter().all(|other| self.slices[*other].is_settled());
                may_begin.then_some(Job::Branch(index))
            }
            Step::Building => Some(Job::Build(index)),
            Step::Proving { .. } => Some(Job::Prove(index)),
            Step::Reviewing { .. } => Some(Job::Review(index)),
            Step::Ready(_) | Step::Merged(_) | Step::Dropped => None,
        }
    }

    fn has_room(&self, job: Job, running: &[Job]) -> bool {
        let count = |counts: fn(&Job) -> bool| running.iter().filter(|it| counts(it)).count();
        let building = || self.slices.iter().filter(|slice| slice.step == Step::Building).count();
        let most = self.settings.builders.get();
        let has_room = match job {
            Job::Branch(_) => building() + count(|it| matches!(it, Job::Branch(_))) < most,
            // Two checks at once might share a port or a database.
            Job::Prove(_) => count(|it| matches!(it, Job::Prove(_))) == 0,
            _ => count(|it| it.is_agents()) < most,
        };
        has_room && running.iter().all(|other| other.slice() != job.slice())
    }

    /// The rows that a job tries, as indexes.
    pub fn rows_of(&self, job: Job) -> Vec<usize> {
        let in_slice = |slice: &Slice, row: usize| slice.rows.contains(&row);
        let is_tried = |(index, entry): &(usize, &Entry)| match (job, &entry.on_base) {
            (Job::Baseline, _) => entry.finding.is_none(),
            (Job::Prove(slice), Some(on_base)) => {
                on_base.passed || in_slice(&self.slices[slice], *index)
            }
            // What QA has not approved can't pass, even if other work makes its check green.
            (Job::Whole, Some(_)) => {
                entry.row.kind == Kind::Keep || self.approval_of(*index).is_some()
            }
            _ => false,
        };
        self.entries.iter().enumerate().filter(is_tried).map(|(index, _)| index).collect()
    }

    /// The latest merged slice that the row was in.
    pub fn approval_of(&self, row: usize) -> Option<&Approval> {
        self.slices.iter().rev().find_map(|slice| match &slice.step {
            Step::Merged(approval) if slice.rows.contains(&row) => Some(approval),
            _ => None,
        })
    }

    /// The commits that a slice builds on, without those that another of them already holds.
    pub fn foundation_of(&self, slice: usize) -> Vec<&str> {
        let (mut commits, mut held) = (Vec::new(), BTreeSet::new());
        for earlier in self.slices[slice].after.iter().rev() {
            if let Some(commit) = self.slices[*earlier].pinned() {
                commits.extend((!held.contains(earlier)).then_some(commit));
                held.extend(self.slices[*earlier].after.iter().copied());
            }
        }
        if commits.is_empty() { vec![&self.head] } else { commits }
    }

    pub fn rows_in(&self, slice: usize) -> Vec<&Row> {
        self.slices[slice].rows.iter().map(|row| &self.entries[*row].row).collect()
    }

    pub fn needs_strong(&self, slice: usize) -> bool {
        let Slice { files, size, .. } = &self.slices[slice];
        slicing::needs_strong(&self.rows_in(slice), files, *size, &self.settings.strong)
    }

    /// A person has stepped in, so the job that stopped the run is due again. With `rebuild`, a red
    /// slice is given up instead, and its rows are built on top of the rest in the next cycle.
    pub fn resume(&mut self, rebuild: bool) {
        self.slices.iter_mut().for_each(|slice| slice.restarts = 0);
        let Some(Stop { failure, slice: Some(red) }) = self.stop.take().filter(|_| rebuild) else {
            return;
        };
        let mut lost = vec![red];
        for (index, slice) in self.slices.iter().enumerate().skip(red + 1) {
            if slice.start.is_some() && slice.after.iter().any(|other| lost.contains(other)) {
                lost.push(index);
            }
        }
        let fact = format!("Slice {} was red, so this was not merged.\n{failure}", red + 1);
        for slice in lost {
            self.drop_slice(slice, &proof::Verdict::Fail.with(&fact));
            self.slices[slice].rows.iter().for_each(|row| self.entries[*row].redo = true);
        }
        self.move_on();
    }

    /// After the end, gives each row that has not passed a new start, on top of what is merged.
    pub fn reopen(&mut self, settings: &Settings) {
        for entry in self.entries.iter_mut().filter(|entry| !entry.passes()) {
            *entry = Entry::untried(entry.row.clone(), settings);
        }
        (self.phase, self.cycle) = (Phase::Baseline, self.cycle + 1);
    }

    /// Starts a cycle on `rows`.
    fn slice_up(&mut self, rows: &[usize]) {
        let cuts =
            slicing::cut(rows.iter().map(|at| (*at, &self.entries[*at].row)), &self.settings);
        let first = self.slices.len();
        for Cut { rows, files, after } in cuts {
            let after = after.into_iter().map(|other| first + other).collect();
            let note = Some(self.failures_of(&rows)).filter(|note| !note.is_empty());
            self.slices.push(Slice { rows, files, after, note, ..Slice::default() });
        }
        self.phase = Phase::Build;
    }

    /// Leaves a phase that has nothing more to do.
    fn move_on(&mut self) {
        let any_ready = self.slices.iter().any(Slice::is_ready);
        self.phase = match self.phase {
            Phase::Build if self.slices.iter().all(Slice::is_settled) => {
                if any_ready {
                    Phase::Backup
                } else {
                    Phase::Whole
                }
            }
            Phase::Merge if !any_ready => Phase::Whole,
            same => same,
        };
    }

    /// None of its work is merged, so none of its rows can pass.
    fn drop_slice(&mut self, slice: usize, why: &Finding) {
        self.slices[slice].step = Step::Dropped;
        for row in &self.slices[slice].rows {
            let entry = &mut self.entries[*row];
            if entry.finding.is_none() || entry.passes() {
                entry.finding = Some(why.clone());
            }
        }
    }

    /// Charges a fix to each of `rows` that has one left, and returns those.
    fn spend_fixes(&mut self, mut rows: Vec<usize>) -> Vec<usize> {
        rows.retain(|row| self.entries[*row].fixes < self.settings.fixes);
        rows.iter().for_each(|row| self.entries[*row].fixes += 1);
        rows
    }

    /// What a builder is told of those of `rows` that have failed.
    fn failures_of(&self, rows: &[usize]) -> String {
        let failure = |row: &usize| {
            let Entry { row, finding, .. } = &self.entries[*row];
            let finding = finding.as_ref().filter(|finding| finding.verdict.is_failure())?;
            Some(super::briefs::failure(row, finding))
        };
        rows.iter().filter_map(failure).collect::<Vec<_>>().join("\n\n")
    }
}

#[cfg(test)]
mod tests;
