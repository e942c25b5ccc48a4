//! Gives each started card a pod, and keeps it running. A [`Runner`] says how one is run.
//!
//! What it knows is in the database, so pods outlive the board and the next one finds them again.

mod charge;
mod kubernetes;
mod local;
mod roll;

use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::{Board, lock};
use crate::protocol::Refusal;
use crate::rules::backoff::Restarts;
use charge::Charge;
pub use kubernetes::{Cluster, ClusterSettings};
pub use local::Local;
use roll::Roll;

const RESTARTS: u32 = 5;
/// After the database has failed.
const RETRY: Duration = Duration::from_secs(1);

trait Runner {
    /// Waits out the pod that an earlier board left, if there is one.
    async fn rejoin(&self, charge: &Charge) -> Result<Option<Ending>, Refusal>;
    /// Starts a pod, and waits for its end.
    async fn run(&self, charge: &Charge) -> Result<Ending, Refusal>;
    /// Removes what the session's pods have left.
    async fn clear(&self, charge: &Charge);
}

#[derive(Clone, Debug, PartialEq)]
struct Ending {
    /// Follows "the pod".
    how: String,
    /// Whether a restart would not help.
    hopeless: bool,
}

/// `slots` pods are at work at once, and the rest wait.
async fn launch(board: &Board, runner: &impl Runner, slots: usize) -> Infallible {
    let (mut roll, mut pods) = (Roll::new(slots), FuturesUnordered::new());
    // None is every card.
    let mut stirred = None;
    loop {
        let admitted = roll.update(board, stirred.as_ref());
        let failed = admitted.is_err();
        match admitted {
            Ok(charges) => pods.extend(charges.into_iter().map(|it| supervise(runner, it))),
            Err(refusal) => tracing::error!("the launcher failed: {refusal}"),
        }
        tokio::select! {
            () = board.0.launch.notified() => {}
            () = tokio::time::sleep(RETRY), if failed => {}
            Some(ended) = pods.next() => roll.strike(&ended),
        }
        stirred = Some(std::mem::take(&mut *lock(&board.0.to_launch))).filter(|_| !failed);
    }
}

/// Returns the session's id once its pod has ended for good.
async fn supervise(runner: &impl Runner, charge: Charge) -> String {
    let kept = keep_running(runner, &charge).await;
    // While the lease holds, since what is left may still be saving its work.
    runner.clear(&charge).await;
    if let Err(refusal) = kept {
        charge.give_up(&refusal.error);
    }
    charge.session.id
}

async fn keep_running(runner: &impl Runner, charge: &Charge) -> Result<(), Refusal> {
    // Its token may have run out while the board was away, so it has another try whatever it said.
    if let Some(ending) = runner.rejoin(charge).await? {
        charge.note_restart(&ending.how)?;
    }
    let mut restarts = Restarts::new(RESTARTS, Duration::from_secs(30));
    while charge.is_live()? {
        let began = Instant::now();
        let Ending { how, hopeless } = runner.run(charge).await?;
        if !charge.is_live()? {
            break;
        }
        let delay = restarts.after(began.elapsed(), fastrand::f64()).filter(|_| !hopeless);
        let delay = delay.ok_or_else(|| Refusal::internal(format!("the pod {how}")))?;
        charge.note_restart(&how)?;
        tokio::time::sleep(delay).await;
    }
    Ok(())
}
