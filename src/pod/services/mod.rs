//! A pod's workspace services: `setup` once, and then `start` for as long as the pod lives.

mod log;

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::conversation::note_file_modes;
use super::session::Session;
use crate::protocol::{Failure, Place, Role, ServiceState};
use crate::rules::backoff::Backoff;
use crate::workspace::Workspace;
use log::Log;

/// A service that lasted this long was not in a crash loop.
const STEADY: Duration = Duration::from_secs(60);
const GRACE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Services {
    /// Held while `setup` runs. It has the last run's failure.
    setup: Mutex<Option<Failure>>,
    /// It stays set if a shutdown cuts `setup` short.
    setting_up: Cell<bool>,
    begun: Cell<bool>,
    started: Cell<bool>,
}

impl Services {
    pub fn is_setting_up(&self) -> bool {
        self.setting_up.get()
    }

    pub async fn setup_ended(&self) {
        drop(self.setup.lock().await);
    }
}

/// Brings the services up with no one waiting for them. A reviewer's pod has no use for them.
pub fn begin(session: &Rc<Session>, workspace: Rc<Workspace>) {
    if session.role() == Role::Review || session.keeper.custodian.services.begun.replace(true) {
        return;
    }
    session.spawn(async move |session| {
        if let Err(failure) = set_up(&session, &workspace).await {
            session.chat(&format!("{failure}\n\nIt is tried again before anything is built."));
        }
    });
}

/// Waits until `setup` has succeeded. A run that is under way is joined, and not repeated.
pub async fn set_up(session: &Rc<Session>, workspace: &Rc<Workspace>) -> Result<(), Failure> {
    let services = &session.keeper.custodian.services;
    services.begun.set(true);
    let joins = services.setup.try_lock().is_err();
    let mut failure = services.setup.lock().await;
    if !joins || failure.is_none() {
        *failure = run_setup(session, workspace).await.err();
    }
    failure.clone().map_or(Ok(()), Err)?;
    if let Some(start) = workspace.pin.project.start.clone()
        && session.config.site.place == Place::Pod
        && !services.started.replace(true)
    {
        let workspace = workspace.clone();
        session.spawn(async move |session| supervise(&session, &workspace, &start).await);
    }
    Ok(())
}

async fn run_setup(session: &Rc<Session>, workspace: &Workspace) -> Result<(), Failure> {
    let Some(setup) = workspace.setup_due()? else { return Ok(()) };
    let (custodian, log) = (&session.keeper.custodian, Log::new(session, "setup"));
    session.activity("setup", setup);
    custodian.services.setting_up.set(true);
    let run = custodian.beside_writer(workspace.set_up(setup, |bytes| log.print(bytes)));
    let result = log.reporting(run).await;
    custodian.services.setting_up.set(false);
    log.conclude(if result.is_ok() { ServiceState::Done } else { ServiceState::Failed });
    // From here on, a planner's turn can be held to the file modes again.
    note_file_modes(session, session.role()).await;
    result
}

async fn supervise(session: &Session, workspace: &Workspace, start: &str) {
    let log = Log::new(session, "start");
    let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(60));
    log.reporting(async {
        loop {
            let began = Instant::now();
            let ending = run_start(workspace, start, &log).await;
            if began.elapsed() > STEADY {
                backoff.reset();
            }
            tracing::warn!("`start` {ending}");
            log.ended(&ending);
            tokio::time::sleep(backoff.next(fastrand::f64())).await;
            log.restarted();
        }
    })
    .await
}

/// Says how it ended.
async fn run_start(workspace: &Workspace, start: &str, log: &Log<'_>) -> String {
    let mut script = match workspace.launch(start) {
        Ok(script) => script,
        Err(error) => return format!("could not be started: {error}"),
    };
    let status = script.until_exit(|bytes| log.print(bytes)).await;
    if status.success() {
        // It may have put its server in the background.
        script.until_gone(|bytes| log.print(bytes)).await;
    }
    // Or what it left would hold the port against the next try.
    script.child.tree.stop(GRACE).await;
    format!("ended ({status})")
}
