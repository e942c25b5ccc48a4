//! Ends a session in an order that loses nothing, within a supervisor's 30 seconds of grace.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout_at};

use super::children::ChildSessionSource;
use super::session::Session;
use super::subagents::result;
use super::{Exit, keeper, recording, transcript};
use crate::protocol::Status;
use crate::protocol::subagents::{Ending, Report};
use crate::rules::lifecycle::Phase;
use crate::{process, rules::text};

const MAIN_BUDGET: Duration = Duration::from_secs(24);
/// Less than its parent waits for it.
const CHILD_BUDGET: Duration = Duration::from_secs(11);
const LAST_WORDS: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub enum Reason {
    Timer(Phase),
    Stopped,
    /// The shell or the TUI was closed.
    Finished,
    Signal,
    /// The parent has gone.
    Orphaned,
    NeverConnected,
    Hopeless(String),
}

pub async fn run(
    session: &Rc<Session>,
    reason: Reason,
    work: impl Future<Output = ()>,
    sources: &[Box<dyn ChildSessionSource>],
) -> Exit {
    match &reason {
        Reason::Hopeless(why) => tracing::error!("{why}"),
        Reason::NeverConnected => tracing::error!("the board was never reached; check its address"),
        Reason::Timer(phase) => tracing::info!(timer = ?phase, "shutting down"),
        other => tracing::info!(reason = ?other, "shutting down"),
    }
    let is_child = session.config.is_child();
    let deadline = Instant::now() + if is_child { CHILD_BUDGET } else { MAIN_BUDGET };
    session.closing.send_replace(true);
    let children = join_all(sources.iter().map(|source| source.ended()));
    let _ = timeout_at(deadline, async { tokio::join!(children, work) }).await;

    let (saved, _) = tokio::join!(
        timeout_at(deadline, keeper::save(session)),
        timeout_at(deadline.min(Instant::now() + 2 * LAST_WORDS), store_files(session)),
    );
    // A child's parent goes on trying.
    let saved = matches!(saved, Ok(Ok(()))) || is_child;
    if let Some(review) = session.review.get() {
        review.remove();
    }
    let left = process::stop_descendants(Duration::from_secs(1)).await;
    if !left.is_empty() {
        tracing::info!("ended what was still running: {}", text::some_of(&left));
    }
    if let Some(workspace) = session.keeper.workspace().ok().filter(|_| !is_child) {
        let _ = workspace.checkout().set_tenant(false);
    }

    let for_good = saved && matches!(reason, Reason::Timer(_) | Reason::Stopped | Reason::Finished);
    if for_good {
        let report = result::settled(session).unwrap_or_else(|| Report::new(Ending::Stopped, ""));
        let _ = timeout_at(deadline, result::send(session, report)).await;
    }
    let told = tell_board(session, for_good).await;
    if for_good && told && session.welcome.borrow().stores_files {
        let _ = std::fs::remove_dir_all(session.config.session_dir());
    }
    match reason {
        Reason::Hopeless(_) => Exit::Hopeless,
        Reason::NeverConnected => Exit::Restart,
        // Its parent either sent the signal, or should start it again.
        Reason::Signal if is_child => Exit::Restart,
        Reason::Timer(_) if !told => Exit::Restart,
        _ if !saved => Exit::Restart,
        _ => Exit::Done,
    }
}

async fn store_files(session: &Session) {
    session.send_frames().await;
    transcript::upload(session).await;
    recording::upload(session).await;
}

/// Says whether the board has everything but, at worst, this last status.
async fn tell_board(session: &Session, for_good: bool) -> bool {
    let had_all = session.outbox.is_drained();
    session.report_usage_if_any();
    session.set_status(if for_good { Status::Ended } else { Status::Interrupted });
    let patience = if session.connection.is_up() { LAST_WORDS } else { Duration::ZERO };
    session.outbox.flush(patience).await || had_all
}
