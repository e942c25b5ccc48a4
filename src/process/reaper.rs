//! Waits for every child, ours or adopted, and hands each exit status to its owner.
//!
//! One `waitpid(-1)` serves both, so nothing else in the process may wait for a child. Spawning
//! and reaping share a thread, so a child is always registered before it can be reaped.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;

use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, watch};

#[derive(Default)]
struct Reaper {
    marker: OnceCell<String>,
    spawned: Cell<u64>,
    owners: RefCell<HashMap<i32, watch::Sender<Option<ExitStatus>>>>,
    reaped: Rc<Notify>,
}

thread_local!(static REAPER: Reaper = Reaper::default());

/// Makes this process the parent of last resort for all that it starts. Call it before any spawn.
/// `marker` is the one that a supervisor gave this process.
pub fn adopt_orphans(marker: Option<String>) -> io::Result<()> {
    set_child_subreaper(Some(getpid()))?;
    let mut exits = signal(SignalKind::child())?;
    REAPER.with(|reaper| drop(reaper.marker.set(marker.unwrap_or_else(super::unique))));
    tokio::task::spawn_local(async move {
        while exits.recv().await.is_some() {
            reap();
        }
    });
    Ok(())
}

/// Collects every child that has ended, and says whether any is left.
pub(super) fn reap() -> bool {
    REAPER.with(|reaper| {
        loop {
            let (pid, status) = match wait(WaitOptions::NOHANG) {
                Ok(Some(ended)) => ended,
                none_ended => return none_ended.is_ok(),
            };
            if let Some(owner) = reaper.owners.borrow_mut().remove(&pid.as_raw_pid()) {
                owner.send_replace(Some(ExitStatus::from_raw(status.as_raw())));
            }
            reaper.reaped.notify_waiters();
        }
    })
}

/// The marker that begins those of all this process's descendants.
pub fn own_marker() -> String {
    REAPER.with(|reaper| reaper.marker.get_or_init(super::unique).clone())
}

pub(super) fn next_marker() -> String {
    let number = REAPER.with(|reaper| reaper.spawned.replace(reaper.spawned.get() + 1));
    format!("{}{number}/", own_marker())
}

pub(super) fn register(pid: i32) -> watch::Receiver<Option<ExitStatus>> {
    let (owner, exit) = watch::channel(None);
    REAPER.with(|reaper| reaper.owners.borrow_mut().insert(pid, owner));
    exit
}

pub(super) fn is_registered(pid: i32) -> bool {
    REAPER.with(|reaper| reaper.owners.borrow().contains_key(&pid))
}

pub(super) async fn next_exit() {
    REAPER.with(|reaper| reaper.reaped.clone()).notified().await;
}
