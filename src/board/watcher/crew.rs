//! Who is at work on a card whose pull request is open.

use crate::board::store::{Lane, Session, Tx};
use crate::protocol::{Push, Refusal, Role, Status};

#[derive(Clone, Copy, Default)]
pub(super) struct Crew {
    pub builder_is_busy: bool,
    pub reviewer_is_busy: bool,
}

impl Crew {
    pub fn of(tx: &Tx, lease: &Session, head: &str) -> Result<Self, Refusal> {
        let mut crew = Self::default();
        for session in tx.sessions_of_lease(&lease.id)?.iter().filter(|session| session.live) {
            crew.builder_is_busy |= may_change_the_work(tx, session)?;
            crew.reviewer_is_busy |= session.role == Role::Review && !is_spent(session, head);
        }
        Ok(crew)
    }
}

pub(super) fn dismiss_spent_reviewers(tx: &Tx, lease: &Session, head: &str) -> Result<(), Refusal> {
    let is_due = |it: &Session| it.live && it.role == Role::Review && is_spent(it, head);
    for reviewer in tx.sessions_of_lease(&lease.id)?.into_iter().filter(is_due) {
        if reviewer.status == Status::Queued {
            tx.save_session(&Session { live: false, status: Status::Ended, ..reviewer })?;
        } else if !tx.has_mail(&reviewer.id)? {
            tx.push(&reviewer.card, Some(&reviewer.id), &Push::Stop {})?;
        }
    }
    Ok(())
}

/// It will give no verdict on `head` that it has not given already.
fn is_spent(reviewer: &Session, head: &str) -> bool {
    let has_stopped = matches!(
        reviewer.status,
        Status::Idle | Status::Dormant | Status::Failed(_) | Status::Stuck { .. }
    );
    has_stopped || reviewer.reviews.as_deref() != Some(head)
}

fn may_change_the_work(tx: &Tx, session: &Session) -> Result<bool, Refusal> {
    let rests = match session.lane() {
        // A subagent's result will wake its parent.
        Lane::Aside(_) => return Ok(session.role.is_subagent()),
        _ if !session.role.writes() => return Ok(false),
        // One that has failed, or is idle after an interrupt, may hold work that is not pushed.
        Lane::Build => session.status == Status::Dormant,
        Lane::Plan => matches!(session.status, Status::Idle | Status::Dormant),
    };
    let is_work = |(_, push): &(i64, Push)| !matches!(push, Push::RunChecks { .. } | Push::Stop {});
    Ok(!rests || tx.unhandled(&session.id, 0, u32::MAX)?.iter().any(is_work))
}
