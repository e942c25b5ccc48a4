//! What a queue has done and left, and its last word.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::cli::print;
use crate::cli::run::report::{self, Facts};
use crate::protocol::CardSummary;
use crate::rules::outcome::{Outcome, Report};

pub struct Tally {
    json: bool,
    /// Each card's last run, in the order of their first.
    runs: Vec<(Outcome, Report)>,
    waiting: Vec<Waiting>,
    cost_usd: Option<f64>,
}

#[derive(Serialize)]
struct Waiting {
    card: String,
    slug: String,
    reason: String,
}

#[derive(Serialize)]
struct QueueReport {
    #[serde(flatten)]
    whole: Report,
    cards: Vec<Report>,
    waiting: Vec<Waiting>,
}

impl Tally {
    pub fn new(json: bool) -> Self {
        Self { json, runs: Vec::new(), waiting: Vec::new(), cost_usd: None }
    }

    pub fn cost_usd(&self) -> Option<f64> {
        self.cost_usd
    }

    pub fn record(&mut self, outcome: &Outcome, facts: Option<Facts>) {
        let Some(facts) = facts else { return };
        let mut report = report::tell(outcome, Some(facts), self.json);
        self.cost_usd = sum(self.cost_usd, report.cost_usd);
        match self.runs.iter_mut().find(|(_, earlier)| earlier.card == report.card) {
            Some(earlier) => {
                report.cost_usd = sum(earlier.1.cost_usd, report.cost_usd);
                *earlier = (outcome.clone(), report);
            }
            None => self.runs.push((outcome.clone(), report)),
        }
    }

    pub fn pass_over(&mut self, card: &CardSummary, reason: &str) {
        print::note(format!("{} {reason}", card.slug));
        let (card, slug) = (card.id.clone(), card.slug.clone());
        self.waiting.push(Waiting { card, slug, reason: reason.to_owned() });
    }

    /// Without a `stop`, the queue ends as the card that most needs a person did.
    pub fn print(self, stop: Option<Outcome>) -> u8 {
        let urgency = |outcome: &Outcome| match outcome {
            Outcome::Failed(_) => 0,
            Outcome::Blocked { .. } => 1,
            _ => 2,
        };
        let short = self.runs.iter().filter(|(outcome, _)| outcome.name_and_exit_code().1 != 0);
        let (outcome, whole) = match (&stop, short.min_by_key(|(outcome, _)| urgency(outcome))) {
            (Some(stop), _) => (stop.clone(), stop.report(None)),
            (None, Some(worst)) => worst.clone(),
            (None, None) => (Outcome::Completed, Outcome::Completed.report(None)),
        };
        let mut counts = BTreeMap::<_, usize>::new();
        let names = self.runs.iter().map(|(_, report)| report.outcome);
        names
            .chain(self.waiting.iter().map(|_| "waiting"))
            .for_each(|name| *counts.entry(name).or_default() += 1);
        let counts: Vec<_> = counts.iter().map(|(name, count)| format!("{count} {name}")).collect();
        let cost = self.cost_usd.map(|cost| format!(" (${cost:.2})")).unwrap_or_default();
        let summary = match counts.is_empty() {
            true => "queue: no card was taken".to_owned(),
            false => format!("queue{cost}: {}", counts.join(", ")),
        };
        if let Some(reason) = whole.reason.as_ref().filter(|_| stop.is_some()) {
            print::note(format!("{}: {reason}", whole.outcome));
        }
        if self.json {
            print::note(summary);
            print::json(&QueueReport {
                whole: Report { cost_usd: self.cost_usd, ..whole },
                cards: self.runs.into_iter().map(|(_, report)| report).collect(),
                waiting: self.waiting,
            });
        } else {
            print::line(summary);
        }
        outcome.name_and_exit_code().1
    }
}

fn sum(one: Option<f64>, other: Option<f64>) -> Option<f64> {
    one.into_iter().chain(other).reduce(|sum, cost| sum + cost)
}
