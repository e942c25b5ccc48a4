//! What can come of a job, and what follows from it.

use std::path::PathBuf;

use super::{Approval, Job, Phase, Size, Step, Stop, Work};
use crate::factory::rules::oracle::Kind;
use crate::factory::rules::proof::{self, Finding, Trial, Verdict};
use crate::factory::rules::{briefs, yardstick};
use crate::protocol::{Attachment, Failure, Stage};
use crate::rules::text;

/// How often in a row an agent that broke down or stalled is started again.
const RESTARTS: u32 = 3;
/// How often QA is asked again when it ends with no verdict.
const REMINDERS: u32 = 1;

#[derive(Clone, Debug)]
pub enum Event {
    /// Trials by the index of their row.
    Measured(Vec<(usize, Trial)>),
    Branched(usize, String),
    /// With the commit that holds all that the builder has left.
    Built(usize, String, Turn),
    Proved(usize, Proof),
    Reviewed(usize, Review),
    /// The slice's agent broke down or stalled, which is no fault of its rows.
    Broke(usize, String),
    BackedUp(PathBuf),
    /// With the merge commit, which has passed the gates and the guards.
    Merged(usize, String),
    Checked(Vec<(usize, Trial)>),
    Stopped(Stop),
}

/// How a builder ended. Its words decide nothing.
#[derive(Clone, Debug)]
pub enum Turn {
    Done,
    Failed(String),
    Asked(String),
}

/// What the daemon saw at a slice's commit.
#[derive(Clone, Debug, Default)]
pub struct Proof {
    pub trials: Vec<(usize, Trial)>,
    /// The log of a gate, or of the project's `setup`, that failed.
    pub red: Option<String>,
    /// Whether its files differ from the base's at all.
    pub differs: bool,
    /// The base's files that it has changed or removed.
    pub edited: Vec<String>,
    pub size: Size,
}

#[derive(Clone, Debug)]
pub enum Review {
    Approved(String, Vec<Attachment>),
    Rejected(String),
    /// With its last words.
    NoVerdict(String),
}

impl Work {
    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Measured(trials) => self.on_measured(trials),
            Event::Branched(slice, start) => {
                (self.slices[slice].start, self.slices[slice].step) = (Some(start), Step::Building);
            }
            Event::Built(slice, commit, turn) => self.on_built(slice, commit, turn),
            Event::Proved(slice, proof) => self.on_proved(slice, proof),
            Event::Reviewed(slice, review) => self.on_reviewed(slice, review),
            Event::Broke(slice, why) => self.on_broke(slice, &why),
            Event::BackedUp(bundle) => {
                self.bundles.push(bundle);
                self.phase = Phase::Merge;
            }
            Event::Merged(slice, commit) => {
                if let Step::Ready(approval) = self.slices[slice].step.clone() {
                    (self.slices[slice].step, self.head) = (Step::Merged(approval), commit);
                }
            }
            Event::Checked(trials) => self.on_checked(&trials),
            Event::Stopped(stop) => self.stop = Some(stop),
        }
        self.move_on();
    }

    fn on_measured(&mut self, trials: Vec<(usize, Trial)>) {
        let mut to_build = Vec::new();
        for (index, trial) in trials {
            let entry = &mut self.entries[index];
            match proof::on_base(&entry.row, trial) {
                Ok(check) => {
                    to_build.extend((entry.row.kind == Kind::New).then_some(index));
                    entry.on_base = Some(check);
                }
                Err(finding) => entry.finding = Some(finding),
            }
        }
        self.slice_up(&to_build);
    }

    fn on_built(&mut self, index: usize, commit: String, turn: Turn) {
        let slice = &mut self.slices[index];
        (slice.agents, slice.restarts, slice.mishap) = (slice.agents + 1, 0, None);
        match turn {
            Turn::Done => {}
            Turn::Failed(mishap) => slice.mishap = Some(mishap),
            Turn::Asked(question) => {
                slice.questions.push(question);
                if slice.questions.len() <= self.settings.questions as usize {
                    return;
                }
            }
        }
        slice.step = Step::Proving { commit };
    }

    fn on_proved(&mut self, index: usize, proof: Proof) {
        let Step::Proving { commit } = self.slices[index].step.clone() else { return };
        self.slices[index].size = proof.size;
        let (own, objection) = (self.slices[index].rows.clone(), self.objection_to(&proof));
        let mut rows =
            if objection.is_some() { own.clone() } else { self.rows_of(Job::Prove(index)) };
        self.record(&rows, &commit, &proof.trials, objection.as_ref());
        rows.retain(|row| self.entries[*row].has_failed());

        let (stuck, red) = (self.stuck_on(index), proof.red.filter(|_| objection.is_none()));
        let to_fix = if rows.is_empty() && red.is_some() { own.clone() } else { rows.clone() };
        if stuck.is_none() && !self.spend_fixes(to_fix).is_empty() {
            let note = [self.failures_of(&rows), red.unwrap_or_default()].join("\n\n");
            return self.send_back(index, note.trim().to_owned());
        }
        for row in rows.into_iter().filter(|row| own.contains(row)) {
            match (&mut self.entries[row].finding, &stuck, &self.slices[index].mishap) {
                (finding, Some(stuck), _) => *finding = Some(stuck.clone()),
                (Some(finding), _, Some(mishap)) => finding.fact += &format!("\n{mishap}"),
                _ => {}
            }
        }
        self.slices[index].step = match own.iter().any(|row| self.entries[*row].passes()) {
            true => Step::Reviewing { commit, silences: 0 },
            false => Step::Dropped,
        };
    }

    /// Why no check at this commit is to be believed, if none is.
    fn objection_to(&self, proof: &Proof) -> Option<Finding> {
        let rows = self.entries.iter().map(|entry| &entry.row);
        let commands =
            self.settings.probes.values().chain(&self.settings.guards).chain(&self.gates);
        let yardsticks = yardstick::among(&proof.edited, rows, commands);
        let fact = match &proof.red {
            _ if !yardsticks.is_empty() => format!(
                "The builder changed {}, which a check or a gate judges with and no new row lists. \
                 That must stay as the base has it.",
                text::some_of(&yardsticks)
            ),
            Some(log) if proof.trials.is_empty() => log.clone(),
            _ if !proof.differs => "Nothing was built: every file is as on the base.".to_owned(),
            _ => return None,
        };
        Some(Verdict::Fail.with(fact))
    }

    fn stuck_on(&self, slice: usize) -> Option<Finding> {
        let question = self.slices[slice].questions.get(self.settings.questions as usize)?;
        Some(Verdict::Blocked.with(format!("Its builder ran out of questions.\n{question}")))
    }

    fn on_reviewed(&mut self, index: usize, review: Review) {
        let slice = &mut self.slices[index];
        let Step::Reviewing { commit, silences } = &mut slice.step else { return };
        (slice.agents, slice.restarts) = (slice.agents + 1, 0);
        let (verdict, summary, words) = match review {
            Review::Approved(body, attachments) => {
                slice.step = Step::Ready(Approval { commit: commit.clone(), body, attachments });
                return;
            }
            Review::NoVerdict(_) if *silences < REMINDERS => return *silences += 1,
            Review::NoVerdict(words) => (Verdict::Blocked, "QA gave no verdict", words),
            Review::Rejected(body) => {
                let own = slice.rows.clone();
                if self.stuck_on(index).is_none() && !self.spend_fixes(own).is_empty() {
                    return self.send_back(index, briefs::rejection(&body));
                }
                (Verdict::Fail, "QA asks for changes", body)
            }
        };
        let fact = format!("Its check passes, but {summary}, so it was not merged.\n{words}");
        self.drop_slice(index, &verdict.with(fact.trim_end()));
    }

    fn on_broke(&mut self, index: usize, why: &str) {
        let slice = &mut self.slices[index];
        (slice.agents, slice.restarts) = (slice.agents + 1, slice.restarts + 1);
        if slice.restarts > RESTARTS {
            let (number, times) = (index + 1, slice.restarts);
            let reason = format!("slice {number}'s agent broke down {times} times; last: {why}");
            self.stop =
                Some(Stop { failure: Failure::transient(Stage::Agent, reason), slice: None });
        }
    }

    fn on_checked(&mut self, trials: &[(usize, Trial)]) {
        let (tried, head) = (self.rows_of(Job::Whole), self.head.clone());
        let earlier: Vec<_> = tried.iter().map(|row| self.entries[*row].finding.clone()).collect();
        self.record(&tried, &head, trials, None);
        for (row, earlier) in tried.iter().zip(earlier) {
            // An open question says more than the failure that it led to.
            let blocked = earlier.filter(|finding| finding.verdict == Verdict::Blocked);
            if blocked.is_some() && self.entries[*row].has_failed() {
                self.entries[*row].finding = blocked;
            }
        }
        let is_worth_a_cycle = |row: &usize| {
            let entry = &self.entries[*row];
            let was_broken = entry.row.kind == Kind::Keep
                && entry.on_base.as_ref().is_some_and(|check| !check.passed);
            entry.has_failed() && !was_broken && (entry.redo || tried.contains(row))
        };
        let again = (0..self.entries.len()).filter(is_worth_a_cycle).collect();
        self.entries.iter_mut().for_each(|entry| entry.redo = false);
        let has_cycles = self.cycle < self.settings.cycles.get();
        let again = if has_cycles { self.spend_fixes(again) } else { Vec::new() };
        if again.is_empty() {
            self.phase = Phase::Done;
        } else {
            self.cycle += 1;
            self.slice_up(&again);
        }
    }

    /// Replaces the finding of each of `rows`, so that none keeps a pass from an earlier commit.
    fn record(
        &mut self,
        rows: &[usize],
        commit: &str,
        trials: &[(usize, Trial)],
        objection: Option<&Finding>,
    ) {
        for row in rows {
            let entry = &mut self.entries[*row];
            let trial = trials.iter().find(|(index, _)| index == row);
            entry.finding = Some(match (objection, trial.zip(entry.on_base.as_ref())) {
                (Some(objection), _) => objection.clone(),
                (None, Some(((_, trial), base))) => proof::judge(&entry.row, base, commit, trial),
                (None, None) => Verdict::Blocked.with(format!("It was not tried at {commit:.12}.")),
            });
        }
    }

    fn send_back(&mut self, slice: usize, note: String) {
        (self.slices[slice].step, self.slices[slice].note) = (Step::Building, Some(note));
    }
}
