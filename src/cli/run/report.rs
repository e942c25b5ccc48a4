//! The last word of a run, as JSON or for a person.

use std::path::PathBuf;

use crate::cli::print;
use crate::protocol::{Card, Stage};
use crate::rules::outcome::{Outcome, Report};

/// What is known once a card was claimed.
#[derive(Default)]
pub struct Facts {
    pub card: Card,
    /// The card's branch, if it has commits of its own.
    pub tip: Option<String>,
    pub cost_usd: Option<f64>,
    pub log: PathBuf,
}

/// For the card's chat, where the session could not have said it.
pub fn chat_note(outcome: &Outcome) -> Option<String> {
    let stopped_here = |stage| matches!(stage, Stage::Timeout | Stage::Cost | Stage::Pod);
    match outcome {
        Outcome::Interrupted { .. } => Some("The run was interrupted.".to_owned()),
        Outcome::Failed(failure) if stopped_here(failure.stage) => {
            Some(format!("The run failed: {failure}"))
        }
        _ => None,
    }
}

/// Returns the exit code.
pub fn print(outcome: &Outcome, facts: Option<Facts>, json: bool) -> u8 {
    let report = tell(outcome, facts, json);
    if json {
        print::json(&report);
    }
    outcome.name_and_exit_code().1
}

/// Says it for a person: on standard error, if standard output is kept for `json`.
pub fn tell(outcome: &Outcome, facts: Option<Facts>, json: bool) -> Report {
    let mut report = outcome.report(facts.as_ref().map(|facts| &facts.card));
    let advice = facts.as_ref().and_then(|facts| advice(outcome, facts));
    if let Some(facts) = &facts {
        (report.head, report.cost_usd) = (report.head.or(facts.tip.clone()), facts.cost_usd);
    }
    if let (Outcome::Interrupted { .. }, Some(reason), Some(advice)) =
        (outcome, &mut report.reason, &advice)
    {
        *reason = format!("{reason}. {advice}");
    }
    let summary = summary(outcome, &report, facts.as_ref().map(|facts| &facts.card));
    if json || matches!(outcome, Outcome::Refused { .. }) {
        print::note(summary)
    } else {
        print::line(summary)
    }
    if let Some(advice) = advice.filter(|_| !matches!(outcome, Outcome::Interrupted { .. })) {
        print::note(advice);
    }
    report
}

fn summary(outcome: &Outcome, report: &Report, card: Option<&Card>) -> String {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let (branch, base, head, reason) =
        (text(&report.branch), text(&report.base), text(&report.head), text(&report.reason));
    let cost = report.cost_usd.map(|cost| format!(" (${cost:.2})")).unwrap_or_default();
    let pull = report
        .pull_request
        .as_ref()
        .map(|pull| pull.url.clone().unwrap_or_else(|| format!("pull request #{}", pull.number)));
    let pull = pull.unwrap_or_default();
    let detail = match outcome {
        Outcome::Planned => {
            format!("\n\n{}", card.and_then(|card| card.plan.as_deref()).unwrap_or_default())
        }
        Outcome::PrOpen | Outcome::Green => {
            format!(": {pull}, {branch} into {base}, at {head:.12}")
        }
        Outcome::Merged { commit } => format!(": {pull}, into {base} as {commit:.12}"),
        Outcome::AwaitingMerge { .. } => format!(": {pull}: {reason}"),
        // No session can complete a card that has a pull request.
        Outcome::Completed if card.is_some_and(|card| card.pull_request.is_some()) => {
            format!(": by a person's word, with its work on {branch}")
        }
        Outcome::Completed => ": the card needed no code".to_owned(),
        Outcome::Pushed => format!(": {branch} at {head:.12}; open its pull request on the forge"),
        Outcome::Failed(failure) => {
            format!(" at {}: {reason} {}", failure.stage, text(&report.job_url))
                .trim_end()
                .to_owned()
        }
        Outcome::Blocked { .. } | Outcome::Refused { .. } | Outcome::Interrupted { .. } => {
            format!(": {reason}")
        }
    };
    let skipped = report.skipped.iter().flatten().map(|child| format!("\nSkipped: {child}"));
    format!("{}{cost}{detail}{}", report.outcome, skipped.collect::<String>())
}

fn advice(outcome: &Outcome, Facts { card, log, .. }: &Facts) -> Option<String> {
    let run = format!("conveyor-agent run --card {}", card.id);
    let finished = crate::rules::card::check_unfinished(card).is_err();
    Some(match outcome {
        _ if finished => return None,
        Outcome::Planned => format!("To build it: {run} --mode building"),
        Outcome::Blocked { .. } => {
            format!("To answer: conveyor-agent card say {} \"...\" && {run}", card.id)
        }
        Outcome::Interrupted { .. } => format!("The work is kept. To resume: {run}"),
        Outcome::Failed(_) => {
            format!("The work is kept, and the log is {}. To resume: {run}", log.display())
        }
        _ => return None,
    })
}
