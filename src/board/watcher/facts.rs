//! Gathers what the forge shows of an open pull request.

use super::Watcher;
use super::crew::Crew;
use crate::board::store::Tx;
use crate::forge::Forge;
use crate::protocol::forge::{Check, CheckState, Checks, Pull, Remark};
use crate::protocol::{Card, Refusal, Until};
use crate::rules::aftercare::Facts;
use crate::rules::text;

/// A wake-up holds the logs of this many red jobs, and names the rest.
const LOGS: usize = 5;

const SHOWN_CHECKS: usize = 200;

/// One look at the forge.
pub(super) struct Look {
    pub checks: Checks,
    pub remarks: Vec<Remark>,
    pub labels: Result<Vec<String>, String>,
    /// The ends of the red jobs' logs, by check id.
    pub logs: Vec<(String, String)>,
}

impl Watcher {
    pub(super) async fn look(&self, forge: &dyn Forge, pull: &Pull) -> Result<Look, Refusal> {
        let checks = forge.checks(pull).await?;
        let remarks = forge.remarks(pull.number).await?;
        let labels = read_labels(forge, pull.number).await;
        let mut logs = Vec::new();
        for check in checks.runs.iter().filter(|check| check.state == CheckState::Failed).take(LOGS)
        {
            logs.push((check.id.clone(), self.job_log(forge, &pull.head, check).await));
        }
        Ok(Look { checks, remarks, labels, logs })
    }

    /// Fetched once for each run of a check. It is empty if the forge gives none.
    async fn job_log(&self, forge: &dyn Forge, head: &str, check: &Check) -> String {
        let key = format!("{head} {}", check.id);
        if let Some((_, log)) = self.logs.borrow().iter().find(|(known, _)| *known == key) {
            return log.clone();
        }
        let log = forge.job_log(check).await.ok().flatten().unwrap_or_default();
        let mut kept = self.logs.borrow_mut();
        kept.truncate(10 * LOGS);
        kept.push_front((key, log.clone()));
        log
    }
}

/// Returns the card, with the checks that it should show.
pub(super) fn note_checks(
    tx: &Tx,
    id: &str,
    pull: &Pull,
    checks: &Checks,
) -> Result<Card, Refusal> {
    let mut card = tx.card(id)?;
    let brief =
        |check: &Check| Check { summary: text::one_line(&check.summary, 200), ..check.clone() };
    let runs: Vec<_> = checks.runs.iter().take(SHOWN_CHECKS).map(brief).collect();
    if let Some(record) = card
        .pull_request
        .as_mut()
        .filter(|record| record.head == pull.head && record.checks != runs)
    {
        record.checks = runs;
        tx.save_card(&card)?;
    }
    Ok(card)
}

pub(super) async fn read_labels(forge: &dyn Forge, number: u64) -> Result<Vec<String>, String> {
    forge.labels(number).await.map_err(|error| error.message)
}

impl Look {
    pub fn facts<'a>(
        &'a self,
        card: &'a Card,
        pull: &'a Pull,
        until: Option<Until>,
        crew: Crew,
        now: u64,
    ) -> Facts<'a> {
        Facts {
            card,
            pull,
            checks: &self.checks,
            remarks: &self.remarks,
            labels: self.labels.as_deref().map_err(String::as_str),
            until,
            builder_is_busy: crew.builder_is_busy,
            reviewer_is_busy: crew.reviewer_is_busy,
            now,
        }
    }
}
