//! All that is kept of a run, which is `run_state.json`, and where it stands.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::machine::{Event, Phase, Stop, Work};
use super::oracle::{self, Flaw, Row};
use crate::protocol::api::ProcessId;
use crate::protocol::factory::Settings;
use crate::protocol::{Failure, Stage, Timestamp};
use crate::rules::text;

pub const VERSION: u32 = 1;
/// How many drafts may come to nothing in a row.
const DRAFTS: u32 = 3;
/// Milliseconds. A session's daemon is heard from every 30 seconds, whatever its agent does.
const SILENCE: u64 = 3 * 60 * 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    pub version: u32,
    /// Also its card's.
    pub id: String,
    pub slug: String,
    pub started: Timestamp,
    pub checkout: PathBuf,
    pub base: String,
    pub oracle: PathBuf,
    /// The variables that chose its agent, for a `resume` that chooses none.
    pub agent: BTreeMap<String, String>,
    /// Set until there is an oracle.
    pub draft: Option<Draft>,
    pub signature: Option<Signature>,
    /// How many different sets of rows have been signed. Each is built afresh.
    pub edition: u32,
    pub work: Option<Work>,
    /// What stopped it while it had no work under way.
    pub failure: Option<Failure>,
    /// Git's hooks and settings that changed while agents ran.
    pub tampered: BTreeSet<String>,
    pub accepted: bool,
    /// Set while a process drives it, and so after one was killed.
    pub driver: Option<Driver>,
    pub checkpoint: Checkpoint,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Draft {
    /// How many drafters have ended.
    pub agents: u32,
    pub questions: Vec<String>,
    /// Whether the last question is with the person.
    pub is_asking: bool,
    pub flaw: Option<String>,
    pub failures: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signature {
    pub sha256: String,
    pub at: Timestamp,
    /// What is built and checked. The file is only ever compared.
    pub rows: Vec<Row>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Driver {
    pub process: Option<ProcessId>,
    /// By which to find what it leaves running.
    pub marker: String,
    pub scratch: PathBuf,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub at: Timestamp,
    pub line: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    /// With the reason.
    Unsigned(String),
    /// It has work to do, and `resume` does it.
    Due,
    Asking(String),
    Failed(Failure),
    PendingReview,
    Accepted,
}

impl Run {
    /// `oracle` is what the file holds now, if it exists.
    pub fn standing(&self, oracle: Option<&[u8]>) -> Standing {
        let stop = self.work.as_ref().and_then(|work| work.stop.as_ref());
        let failure = stop.map(|stop| &stop.failure).or(self.failure.as_ref());
        let unsigned = |why: &str| Standing::Unsigned(format!("{} {why}", self.oracle.display()));
        match (&self.draft, &self.signature, oracle) {
            _ if self.accepted => Standing::Accepted,
            (Some(Draft { is_asking: true, questions, .. }), _, None) => {
                Standing::Asking(questions.last().cloned().unwrap_or_default())
            }
            (None, _, None) => unsigned("has gone"),
            (_, None, Some(_)) => unsigned("is not signed"),
            (_, Some(signed), Some(now)) if signed.sha256 != text::digest(now) => {
                unsigned("was edited after it was signed")
            }
            _ => match failure {
                Some(failure) => Standing::Failed(failure.clone()),
                None if self.is_done() => Standing::PendingReview,
                None => Standing::Due,
            },
        }
    }

    pub fn is_signed(&self, standing: &Standing) -> bool {
        self.signature.is_some() && !matches!(standing, Standing::Unsigned(_))
    }

    fn is_done(&self) -> bool {
        self.work.as_ref().is_some_and(|work| work.phase == Phase::Done)
    }

    /// Work that was done for other rows proves nothing of these, so it is set aside.
    pub fn sign(&mut self, oracle: &[u8], now: Timestamp) -> Result<(), Flaw> {
        let rows = oracle::parse(oracle)?;
        if self.signature.as_ref().is_none_or(|signed| signed.rows != rows) {
            (self.work, self.failure, self.edition) = (None, None, self.edition + 1);
        }
        self.draft = None;
        self.signature = Some(Signature { sha256: text::digest(oracle), at: now, rows });
        Ok(())
    }

    /// See [`Work::resume`] and [`Work::reopen`].
    pub fn resume(&mut self, rebuild: bool, settings: &Settings) {
        self.failure = None;
        self.draft.iter_mut().for_each(|draft| (draft.is_asking, draft.failures) = (false, 0));
        let Some(work) = &mut self.work else { return };
        work.resume(rebuild);
        if rebuild && work.phase == Phase::Done {
            work.reopen(settings);
        }
    }

    pub fn fail(&mut self, failure: Failure) {
        match &mut self.work {
            Some(work) => work.apply(Event::Stopped(Stop { failure, slice: None })),
            None => self.failure = Some(failure),
        }
    }

    pub fn note_checkpoint(&mut self, at: Timestamp) {
        let line = match (&self.work, &self.draft) {
            (Some(work), _) => super::report::checkpoint(work),
            (None, Some(_)) => "drafting the oracle".to_owned(),
            (None, None) => "the oracle is drafted".to_owned(),
        };
        self.checkpoint = Checkpoint { at, line };
    }

    /// For as long as `accept`, which runs outside the sandbox, is still to come.
    pub fn warning(&self) -> Option<String> {
        let files = Vec::from_iter(self.tampered.iter().cloned());
        (!files.is_empty() && !self.accepted).then(|| text::tamper_warning(&files))
    }

    /// Names a slice's branch and its agents.
    pub fn slice_name(&self, slice: usize) -> String {
        match self.edition {
            ..=1 => format!("slice-{}", slice + 1),
            later => format!("v{later}-slice-{}", slice + 1),
        }
    }

    pub fn branch_for(&self, name: &str) -> String {
        format!("conveyor-factory/{}/{name}", self.id)
    }
}

impl Draft {
    pub fn may_ask(&self, settings: &Settings) -> bool {
        self.questions.len() < settings.questions as usize
    }

    pub fn on_question(&mut self, question: String) {
        (self.agents, self.is_asking) = (self.agents + 1, true);
        self.questions.push(question);
    }

    /// `Err` once another try is not worth it.
    pub fn on_flaw(&mut self, flaw: String) -> Result<(), Failure> {
        (self.agents, self.failures) = (self.agents + 1, self.failures + 1);
        let reason = format!("the agent drafted no oracle in {DRAFTS} tries; the last: {flaw}");
        self.flaw = Some(flaw);
        if self.failures < DRAFTS { Ok(()) } else { Err(Failure::transient(Stage::Plan, reason)) }
    }
}

/// Whether a session's daemon has frozen. One whose agent has stalled says so itself.
pub fn is_frozen(last_seen: Timestamp, now: Timestamp) -> bool {
    now.saturating_sub(last_seen) > SILENCE
}
