//! CI for plain git: runs the gates on the result of the merge, when the board asks.

use std::rc::Rc;

use super::keeper;
use super::session::Session;
use crate::protocol::{CheckReport, Event, Failure, Stage, Status};

/// The push is confirmed only with its result, so a pod that dies midway is asked again.
pub async fn run(session: Rc<Session>, push: String, head: String) {
    match check(&session, head).await {
        Ok(report) => {
            session.outbox.send(Event::Checks(report));
            session.outbox.confirm(&push);
        }
        Err(failure) => session.set_status(Status::Failed(Failure { stage: Stage::Ci, ..failure })),
    }
}

async fn check(session: &Rc<Session>, head: String) -> Result<CheckReport, Failure> {
    let _only = session.checking.lock().await;
    keeper::prepare(session, false).await?;
    let announce = |name: &str, detail: &str| session.activity(&format!("ci {name}"), detail);
    let checked = session.keeper.workspace()?.check_merge(&head, announce).await?;
    let (passed, log) = (checked.result.is_ok(), checked.result.err().unwrap_or_default());
    Ok(CheckReport { head, base: checked.base, passed, log: session.clean(&log) })
}
