//! One child session: this binary again, restarted a bounded number of times.

use std::cell::Cell;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{ExitStatus, Stdio};
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::pod::lifeline::{Answer, Ask, Line};
use crate::pod::session::Session;
use crate::pod::{Exit, credentials, custodian, subagents};
use crate::process::{Child, Context};
use crate::protocol::{Claims, RunnerMode, Spawn, vars};
use crate::rules::backoff::Restarts;

const RESTARTS: u32 = 3;
/// For a child to save and end. It leaves the parent time for its own part of a 30 s grace.
const GRACE: Duration = Duration::from_secs(15);

/// `Err` is what to report to the board.
pub async fn supervise(
    session: &Rc<Session>,
    spawn: &Spawn,
    mode: RunnerMode,
) -> Result<(), String> {
    session.secrets.borrow_mut().add(spawn.session_jwt.expose());
    Claims::read(&spawn.session_jwt).map_err(|error| format!("its token is malformed: {error}"))?;
    if spawn.session_id == session.config.session_id {
        return Err("it has the id of the pod's own session".to_owned());
    }
    let mut restarts = Restarts::new(RESTARTS, Duration::from_secs(5));
    let connected = Rc::new(Cell::new(false));
    loop {
        let began = Instant::now();
        let (mut child, line) = start(session, spawn, mode)
            .map_err(|error| format!("it could not be started: {error}"))?;
        let branch = spawn.branch.clone();
        tokio::task::spawn_local(serve(session.clone(), line, branch, connected.clone()));
        let status = tokio::select! {
            status = child.wait() => Some(status),
            () = session.closed() => {
                child.terminate();
                let _ = tokio::time::timeout(GRACE, child.wait()).await;
                None
            }
        };
        // A child that was killed has left its agent behind.
        child.tree.stop(Duration::from_secs(1)).await;
        let Some(status) = status.filter(|status| !status.success()) else { return Ok(()) };
        check_worth_restarting(status, connected.get())?;
        let delay = restarts.after(began.elapsed(), fastrand::f64());
        let delay = delay
            .ok_or_else(|| format!("it crashed {} times, last with {status}", RESTARTS + 1))?;
        tracing::warn!(id = %spawn.session_id, "restarting a child that ended ({status})");
        tokio::select! {
            () = tokio::time::sleep(delay) => {}
            () = session.closed() => return Ok(()),
        }
    }
}

fn check_worth_restarting(status: ExitStatus, connected: bool) -> Result<(), String> {
    if !connected {
        Err(format!("it ended before it connected ({status}); the pod's log has the cause"))
    } else if status.code() == Some(Exit::Hopeless as i32) {
        Err("it gave up, and a restart would not help; the pod's log has the cause".to_owned())
    } else {
        Ok(())
    }
}

fn start(session: &Session, spawn: &Spawn, mode: RunnerMode) -> io::Result<(Child, Line)> {
    let config = &session.config;
    let mut env = config.own_env.clone();
    env.remove(&[vars::PROJECT_TOKEN, vars::AGENT_MODE]);
    env.set(vars::TASK_ID, &config.task_id);
    env.set(vars::SESSION_ID, &spawn.session_id);
    env.set(vars::TASK_TOKEN, spawn.session_jwt.expose());
    env.set(vars::MODE, mode.as_str());
    env.set(vars::PARENT, "session");
    env.set(vars::CHECKOUT_REF, spawn.checkout_ref.as_deref().unwrap_or_default());
    if let Some(name) = &spawn.agent_name {
        env.set(vars::AGENT_NAME, name);
    }
    if let Some(profile) = &spawn.profile {
        subagents::apply(profile, config.harness.kind(), &mut env);
    }
    env.set("TMPDIR", &config.site.scratch);
    let (ours, theirs) = UnixStream::pair()?;
    let command = Context { dir: ".".into(), env, confinement: None }.command(&config.program);
    let command = command.stdio(OwnedFd::from(theirs).into(), Stdio::inherit(), Stdio::inherit());
    Ok((command.spawn()?, Line::new(ours)?))
}

/// Answers the child until it has gone. That includes the shutdown, when it asks for a last save.
async fn serve(
    session: Rc<Session>,
    mut line: Line,
    branch: Option<String>,
    connected: Rc<Cell<bool>>,
) {
    while let Some(ask) = line.receive().await {
        let answer: Answer = match ask {
            Ask::Connected => {
                connected.set(true);
                Ok(Vec::new())
            }
            Ask::CredentialRejected => {
                credentials::report_once(&session);
                Ok(Vec::new())
            }
            Ask::LookAtPorts => {
                session.ports_may_change.notify_one();
                Ok(Vec::new())
            }
            Ask::Prepare { with_setup } => tokio::select! {
                answer = custodian::prepare(&session, branch.as_deref(), with_setup) => answer,
                () = session.closed() => return,
            },
            Ask::Save { published } => {
                custodian::save(&session, published).await.map(|()| Vec::new())
            }
        };
        line.send(&answer).await;
    }
}
