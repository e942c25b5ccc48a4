//! What happens to an open pull request next: wait, review, wake the builder, hold, or merge.

mod holds;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::text;
use crate::protocol::forge::{Check, CheckState, Checks, Pull, Remark, RemarkKind};
use crate::protocol::{Card, Failure, Stage, Standing, Timestamp, Until, Verdict};
pub use holds::{HOLD_LABELS, SIGNATURE, hold_labels, reason_to_hold};
use holds::{from_writers, latest_reviews, own_verdict};

/// A required check gets this many times the patience that a first check gets.
const REQUIRED_PATIENCE: u64 = 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ci {
    /// The forge runs it, if anything does.
    Hosted,
    /// Plain git: the pod runs the gates on the merge result.
    Pod,
    /// Plain git with no gates.
    None,
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub ci: Ci,
    pub review: bool,
    /// A merge into a pack's branch needs only the gates, if no CI runs there.
    pub needs_ci: bool,
    pub rounds: u32,
    /// How long, in milliseconds, to wait for a first check, and for stragglers after a failure.
    pub patience: u64,
    /// How long what the forge shows must stay the same before it is acted on.
    pub quiet: u64,
}

/// What the forge and the board show now.
pub struct Facts<'a> {
    pub card: &'a Card,
    pub pull: &'a Pull,
    pub checks: &'a Checks,
    pub remarks: &'a [Remark],
    pub labels: Result<&'a [String], &'a str>,
    /// None on a served board, which looks after a pull request and leaves the merge to a person.
    pub until: Option<Until>,
    pub builder_is_busy: bool,
    pub reviewer_is_busy: bool,
    pub now: Timestamp,
}

/// What is remembered between two looks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// The commit that the builder last pushed, when, and the one before it.
    head: String,
    pushed_at: Timestamp,
    earlier_head: Option<String>,
    /// The troubles that the builder has been told of.
    told: BTreeSet<String>,
    rounds: u32,
    reviewer_sent: bool,
    /// What the forge last showed, and since when.
    view: String,
    view_since: Timestamp,
    trouble_since: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Trouble {
    Red(Check),
    Conflict,
    /// Our own reviewer's request for changes.
    Review(String),
    Remark(Remark),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Stand(Standing),
    RunChecks,
    Review,
    Wake(Vec<Trouble>),
    /// The builder can't or won't mend these.
    Ask {
        question: String,
        job_url: Option<String>,
    },
    Merge,
}

impl Memory {
    pub fn on_push(&mut self, head: &str, now: Timestamp) {
        if self.head != head {
            self.earlier_head = Some(std::mem::replace(&mut self.head, head.to_owned()));
            (self.pushed_at, self.reviewer_sent, self.trouble_since) = (now, false, None);
            self.keep_only_remarks_told();
        }
    }

    /// A person has stepped in, so what is still wrong is worth telling again.
    pub fn start_over(&mut self) {
        (self.rounds, self.reviewer_sent) = (0, false);
        self.keep_only_remarks_told();
    }

    /// A remark is put to the builder once. Any other trouble can come back.
    fn keep_only_remarks_told(&mut self) {
        self.told.retain(|id| id.starts_with("remark"));
    }

    pub fn rounds(&self) -> u32 {
        self.rounds
    }

    /// Names the troubles with our own head that the builder has not been told of, if there are any.
    pub fn news(&self, facts: &Facts) -> Option<String> {
        let untold: Vec<_> = self.untold(facts).iter().map(Trouble::id).collect();
        (!untold.is_empty()).then(|| format!("{} {untold:?}", self.head))
    }

    pub fn untold(&self, facts: &Facts) -> Vec<Trouble> {
        let mut troubles = self.troubles(facts);
        troubles.retain(|it| facts.pull.head == self.head && !self.told.contains(&it.id()));
        troubles
    }

    pub fn tell(&mut self, troubles: &[Trouble]) {
        self.told.extend(troubles.iter().map(Trouble::id));
    }

    pub fn decide(&mut self, facts: &Facts, policy: &Policy) -> Step {
        let age = facts.now.saturating_sub(self.pushed_at);
        if facts.builder_is_busy {
            return wait("the builder");
        }
        // Checks and approvals count only for the commit that we pushed.
        if facts.pull.head != self.head {
            let lags =
                self.earlier_head.as_ref() == Some(&facts.pull.head) && age < policy.patience;
            let moved =
                format!("its branch is at {:.12}, which this run did not push", facts.pull.head);
            return if lags { wait("the forge to show the push") } else { hold(moved) };
        }
        let troubles = self.troubles(facts);
        if !self.is_steady(facts, &troubles, policy) {
            return wait("checks");
        }
        let running = facts.checks.runs.iter().any(|check| check.state == CheckState::Pending);
        self.deal_with(troubles, running || facts.reviewer_is_busy, facts, policy)
            .or_else(|| await_checks(facts.checks, running, age, policy))
            .or_else(|| self.await_approval(facts, policy))
            .unwrap_or_else(|| conclude(facts, age, policy))
    }

    fn troubles(&self, facts: &Facts) -> Vec<Trouble> {
        let red = facts.checks.runs.iter().filter(|check| check.state == CheckState::Failed);
        let review = own_verdict(facts).filter(|(verdict, _)| *verdict == Verdict::RequestChanges);
        let calls_for_work = |remark: &&Remark| match remark.kind {
            RemarkKind::Approval => false,
            RemarkKind::ChangesRequested => true,
            RemarkKind::Comment => !remark.text.trim().is_empty(),
        };
        let remarks = from_writers(facts).filter(calls_for_work).cloned().map(Trouble::Remark);
        red.cloned()
            .map(Trouble::Red)
            .chain((facts.pull.conflicts == Some(true)).then_some(Trouble::Conflict))
            .chain(review.map(|(_, body)| Trouble::Review(body.to_owned())))
            .chain(remarks.filter(|remark| !self.told.contains(&remark.id())))
            .collect()
    }

    /// Checks register one by one and a review's comments come one by one, so let them finish.
    fn is_steady(&mut self, facts: &Facts, troubles: &[Trouble], policy: &Policy) -> bool {
        let ended =
            facts.checks.runs.iter().filter(|check| check.state != CheckState::Pending).count();
        let view = format!("{} {} {ended} {}", self.head, facts.checks.runs.len(), troubles.len());
        if view != self.view {
            (self.view, self.view_since) = (view, facts.now);
        }
        facts.now >= self.view_since + policy.quiet
    }

    fn deal_with(
        &mut self,
        troubles: Vec<Trouble>,
        more_may_come: bool,
        facts: &Facts,
        policy: &Policy,
    ) -> Option<Step> {
        let first = troubles.first()?;
        let job_url = if let Trouble::Red(check) = first { check.url.clone() } else { None };
        let all = text::some_of(&troubles.iter().map(Trouble::name).collect::<Vec<_>>());
        if troubles.iter().all(|trouble| self.told.contains(&trouble.id())) {
            let reason = format!("the builder pushed no fix for {all}");
            return Some(match first {
                Trouble::Red(_) => fail(Failure::transient(Stage::Ci, reason), job_url),
                Trouble::Conflict => fail(Failure::permanent(Stage::Merge, reason), None),
                _ => Step::Ask {
                    question: format!("The review stands, and {reason}. Who is right?"),
                    job_url,
                },
            });
        }
        let since = *self.trouble_since.get_or_insert(facts.now);
        if more_may_come && facts.now < since + policy.patience {
            return Some(wait("the remaining checks"));
        }
        if self.rounds >= policy.rounds {
            let question = format!(
                "After {} rounds of fixes there is still {all}. How should it go on?",
                self.rounds
            );
            return Some(Step::Ask { question, job_url });
        }
        (self.rounds, self.trouble_since) = (self.rounds + 1, None);
        self.tell(&troubles);
        Some(Step::Wake(troubles))
    }

    fn await_approval(&mut self, facts: &Facts, policy: &Policy) -> Option<Step> {
        let on_head = |remark: &Remark| remark.commit.as_ref() == Some(&self.head);
        let by_person = latest_reviews(facts)
            .any(|review| review.kind == RemarkKind::Approval && on_head(review));
        if !policy.review || own_verdict(facts).is_some() {
            None
        } else if facts.reviewer_is_busy {
            Some(wait("the reviewer"))
        } else if by_person {
            None
        } else if std::mem::replace(&mut self.reviewer_sent, true) {
            Some(hold("the reviewer gave no verdict"))
        } else {
            Some(Step::Review)
        }
    }
}

fn await_checks(checks: &Checks, running: bool, age: u64, policy: &Policy) -> Option<Step> {
    let missing = text::some_of(&checks.missing);
    match policy.ci {
        Ci::Pod if checks.runs.is_empty() => Some(Step::RunChecks),
        _ if running => Some(wait("checks")),
        _ if !missing.is_empty() && age < policy.patience * REQUIRED_PATIENCE => {
            Some(wait(&missing))
        }
        _ if !missing.is_empty() => {
            Some(hold(format!("a required check never reported: {missing}")))
        }
        Ci::Hosted if !has_passed(checks) && age < policy.patience => Some(wait("CI to start")),
        _ => None,
    }
}

fn conclude(facts: &Facts, age: u64, policy: &Policy) -> Step {
    if policy.needs_ci && !has_passed(facts.checks) {
        let why = if policy.ci == Ci::None {
            "conveyor.toml has no gates"
        } else {
            "no check ran on its head"
        };
        return hold(format!("no CI: {why}"));
    }
    if facts.until != Some(Until::Merged) {
        return Step::Stand(Standing::Green);
    }
    match reason_to_hold(facts) {
        Some(reason) => hold(reason),
        None if facts.pull.conflicts.is_none() && age < policy.patience => {
            wait("the forge to try the merge")
        }
        None => Step::Merge,
    }
}

/// Skipped checks prove nothing, so one must have passed.
fn has_passed(checks: &Checks) -> bool {
    checks.runs.iter().any(|check| check.state == CheckState::Passed)
}

impl Trouble {
    pub fn id(&self) -> String {
        match self {
            // By name, so that a rerun that fails again on the same commit is no news.
            Self::Red(check) => format!("check {}", check.name),
            Self::Conflict => "conflict".to_owned(),
            Self::Review(_) => "review".to_owned(),
            Self::Remark(remark) => format!("remark {}", remark.id),
        }
    }

    pub fn name(&self) -> String {
        match self {
            Self::Red(check) => format!("the red check {}", check.name),
            Self::Conflict => "a conflict with the base".to_owned(),
            Self::Review(_) => "the reviewer's request for changes".to_owned(),
            Self::Remark(remark) => format!("a comment by {}", remark.author),
        }
    }
}

fn wait(what: &str) -> Step {
    Step::Stand(Standing::Waiting { on: what.to_owned() })
}

fn hold(reason: impl Into<String>) -> Step {
    Step::Stand(Standing::Held { reason: reason.into() })
}

fn fail(failure: Failure, job_url: Option<String>) -> Step {
    Step::Stand(Standing::Failed { failure, job_url })
}

#[cfg(test)]
mod tests;
