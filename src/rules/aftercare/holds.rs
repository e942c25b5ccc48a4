//! Whose word counts on a pull request, and what keeps a green one from being merged.

use std::collections::BTreeSet;

use super::Facts;
use crate::protocol::forge::{Remark, RemarkKind};
use crate::protocol::{Risk, Verdict};

pub const HOLD_LABELS: &[&str] =
    &["needs-review", "no-auto-merge", "review:manual", "critical", "delicate"];
/// Ends each comment of ours, since the token may be a person's own and can't tell us apart.
pub const SIGNATURE: &str = "<!-- conveyor-agent -->";

/// Why a green and approved pull request is still a person's to merge.
pub fn reason_to_hold(facts: &Facts) -> Option<String> {
    let labels = match facts.labels {
        Ok(labels) => labels,
        Err(error) => return Some(format!("its labels could not be read: {error}")),
    };
    let objector = latest_reviews(facts).find(|review| review.kind == RemarkKind::ChangesRequested);
    hold_labels(labels)
        .chain(hold_labels(&facts.card.labels))
        .next()
        .map(|label| format!("it has the label {label}"))
        .or((facts.card.risk == Some(Risk::Critical))
            .then(|| "the card's risk is critical".to_owned()))
        .or(facts.pull.draft.then(|| "it is a draft".to_owned()))
        .or(objector.map(|review| format!("{}'s request for changes stands", review.author)))
        .or((Some(&facts.pull.base) != facts.card.base_branch.as_ref())
            .then(|| format!("its base is now {}", facts.pull.base)))
}

pub fn hold_labels(labels: &[String]) -> impl Iterator<Item = &String> {
    labels
        .iter()
        .filter(|label| HOLD_LABELS.iter().any(|hold| hold.eq_ignore_ascii_case(label.trim())))
}

pub(super) fn own_verdict<'a>(facts: &Facts<'a>) -> Option<(Verdict, &'a str)> {
    let review = facts.card.pull_request.as_ref()?.review.as_ref()?;
    (review.head == facts.pull.head).then_some((review.verdict, &review.body))
}

/// A stranger's words reach no agent and decide nothing.
pub(super) fn from_writers<'a>(
    facts: &Facts<'a>,
) -> impl DoubleEndedIterator<Item = &'a Remark> + use<'a> {
    facts
        .remarks
        .iter()
        .filter(|remark| remark.trusted && !remark.text.trim_end().ends_with(SIGNATURE))
}

/// Each person's last word for or against.
pub(super) fn latest_reviews<'a>(facts: &Facts<'a>) -> impl Iterator<Item = &'a Remark> + use<'a> {
    let mut heard = BTreeSet::new();
    let reviews = from_writers(facts).rev().filter(|remark| remark.kind != RemarkKind::Comment);
    reviews.filter(move |review| heard.insert(&review.author))
}
