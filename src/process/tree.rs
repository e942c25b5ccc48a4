//! Finds and stops a process with all that it started, wherever those have moved.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::time::{Instant, timeout};

use super::reaper;
use super::table::{self, Row};

/// A member that is not our own child ends without a signal to us, so a stop also looks this often.
const LOOK_AGAIN: Duration = Duration::from_millis(25);
const KILL_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Tree {
    pub(super) leader: i32,
    pub(super) marker: String,
}

impl Tree {
    /// A process that left the tree's session is still an orphan of ours that carries its marker.
    fn is_root(&self, row: &Row) -> bool {
        let ours = row.parent == std::process::id() as i32;
        let adopted = ours && !reaper::is_registered(row.pid);
        (ours && row.session == self.leader)
            || (adopted && table::carries_marker(row.pid, &self.marker))
    }

    /// The names of the processes that are left.
    pub fn members(&self) -> Vec<String> {
        let rows = if reaper::reap() { members(&|row| self.is_root(row), &[]) } else { Vec::new() };
        rows.into_iter().map(|row| row.name).collect()
    }

    pub async fn emptied(&self) {
        while !self.members().is_empty() {
            reaper::next_exit().await;
        }
    }

    /// Asks every member to end, and kills those that outlast `grace`. Returns their names.
    pub async fn stop(&self, grace: Duration) -> Vec<String> {
        if !reaper::reap() {
            return Vec::new();
        }
        let names = stop(|row| self.is_root(row), grace).await;
        if let Some(group) =
            Pid::from_raw(self.leader).filter(|_| reaper::is_registered(self.leader))
        {
            // Only where `/proc` could not show it.
            let _ = kill_process_group(group, Signal::KILL);
        }
        names
    }
}

/// Stops all that is left under this process.
pub async fn stop_descendants(grace: Duration) -> Vec<String> {
    if !reaper::reap() {
        return Vec::new();
    }
    stop(|row| row.parent == std::process::id() as i32, grace).await
}

/// Stops what a killed predecessor with this marker left behind.
pub async fn stop_leftovers(marker: &str, grace: Duration) -> Vec<String> {
    if reaper::own_marker().starts_with(marker) {
        return Vec::new();
    }
    stop(|row| table::carries_marker(row.pid, marker), grace).await
}

/// The roots, the members `known` from before, and all their descendants.
fn members(is_root: &impl Fn(&Row) -> bool, known: &[Row]) -> Vec<Row> {
    let was_member = |row: &Row| known.iter().any(|k| (k.pid, k.started) == (row.pid, row.started));
    let (mut found, mut rest): (Vec<_>, Vec<_>) =
        table::scan().into_iter().partition(|row| was_member(row) || is_root(row));
    let mut next = 0;
    while let Some(parent) = found.get(next).map(|row| row.pid) {
        found.extend(rest.extract_if(.., |row| row.parent == parent));
        next += 1;
    }
    found
}

async fn stop(is_root: impl Fn(&Row) -> bool, grace: Duration) -> Vec<String> {
    let mut live = members(&is_root, &[]);
    let names = live.iter().map(|row| row.name.clone()).collect();
    // A stopped process takes no other signal until it goes on.
    signal_all(&live, &[Signal::TERM, Signal::CONT]);
    let kill_at = Instant::now() + grace;
    while !live.is_empty() && Instant::now() < kill_at + KILL_PATIENCE {
        if Instant::now() >= kill_at {
            signal_all(&live, &[Signal::KILL]);
        }
        let _ = timeout(LOOK_AGAIN, reaper::next_exit()).await;
        live = members(&is_root, &live);
    }
    reaper::reap();
    names
}

fn signal_all(rows: &[Row], signals: &[Signal]) {
    for pid in rows.iter().filter_map(|row| Pid::from_raw(row.pid)) {
        for signal in signals {
            // It may have ended since the scan.
            let _ = kill_process(pid, *signal);
        }
    }
}
