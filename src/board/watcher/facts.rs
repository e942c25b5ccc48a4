//! Gathers what the forge and the board show about an open pull request.

use super::Watcher;
use crate::board::store::{Session, Tx};
use crate::forge::Forge;
use crate::protocol::forge::{Check, CheckState, Checks, Pull, Remark};
use crate::protocol::{Card, Push, Refusal, Role, Status, Until};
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
            let key = format!("{} {}", pull.head, check.id);
            let known = self
                .logs
                .borrow()
                .iter()
                .find(|(known, _)| *known == key)
                .map(|(_, log)| log.clone());
            let log = match known {
                Some(log) => log,
                None => {
                    let log = forge.job_log(check).await.ok().flatten().unwrap_or_default();
                    let mut kept = self.logs.borrow_mut();
                    kept.truncate(10 * LOGS);
                    kept.push_front((key, log.clone()));
                    log
                }
            };
            logs.push((check.id.clone(), log));
        }
        Ok(Look { checks, remarks, labels, logs })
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
        crew: &Crew,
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

#[derive(Default)]
pub(super) struct Crew {
    pub builder_is_busy: bool,
    reviewer_is_busy: bool,
}

impl Crew {
    /// Also dismisses the reviewers that have finished, or whose commit is no longer the head.
    pub fn of(tx: &Tx, lease: &Session, head: &str) -> Result<Self, Refusal> {
        let mut crew = Self::default();
        for session in tx.sessions_of_lease(&lease.id)?.into_iter().filter(|session| session.live) {
            let mail = tx.unhandled(&session.id, 0, u32::MAX)?;
            let has_mail = |counts: fn(&Push) -> bool| mail.iter().any(|(_, push)| counts(push));
            let is_idle = matches!(session.status, Status::Idle | Status::Dormant);
            if session.role.is_subagent() {
                crew.builder_is_busy = true;
            } else if session.role != Role::Review {
                let rests = match session.lane() {
                    // One that has failed, or is idle after an interrupt, may hold work that is not pushed.
                    "build" => session.status == Status::Dormant,
                    "plan" => is_idle,
                    _ => continue,
                };
                let has_work =
                    has_mail(|push| !matches!(push, Push::RunChecks { .. } | Push::Stop {}));
                crew.builder_is_busy |= session.role.writes() && (has_work || !rests);
            } else if is_idle
                || matches!(session.status, Status::Failed(_) | Status::Stuck { .. })
                || session.reviews.as_deref() != Some(head)
            {
                if session.status == Status::Queued {
                    tx.save_session(&Session { live: false, status: Status::Ended, ..session })?;
                } else if !has_mail(|_| true) {
                    tx.push(&session.card, Some(&session.id), &Push::Stop {})?;
                }
            } else {
                crew.reviewer_is_busy = true;
            }
        }
        Ok(crew)
    }
}
