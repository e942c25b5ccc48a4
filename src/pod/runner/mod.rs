//! The session runner: serves the board, the timers and signals until it is time to end.

mod greeting;
mod pushes;
mod timers;

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::task::{JoinHandle, spawn_local};

use super::children::ChildSessionSource;
use super::conversation::Input;
use super::door::{self, Door};
use super::lifeline::Lifeline;
use super::session::Session;
use super::shutdown::{self, Reason};
use super::{Config, Exit, ports, token};
use crate::connection::Incoming;
use crate::disk;
use crate::process::StopSignals;
use crate::protocol::terminal::Command;
use crate::protocol::{AgentMode, Status};
use crate::rules::mask::Secrets;

/// How long events that the board has not had hold off an idle shutdown, or a child's exit.
const WAIT_FOR_BOARD: Duration = Duration::from_secs(60 * 60);

struct Runner {
    session: Rc<Session>,
    sources: Vec<Box<dyn ChildSessionSource>>,
    /// From the first connection on.
    work: Option<Work>,
    /// Messages that wait for their turn, and so are not yet confirmed.
    queued: HashSet<String>,
    /// The card's mode in the last greeting. A repeat of it must not undo a push.
    greeted_mode: Option<AgentMode>,
    unlinked_since: Option<Instant>,
    flush: Option<JoinHandle<()>>,
}

/// The conversation or the shell.
struct Work {
    task: JoinHandle<Result<(), String>>,
    inputs: UnboundedSender<Input>,
}

/// `secrets` is shared with the log, which masks them too.
pub async fn run(
    config: Config,
    sources: Vec<Box<dyn ChildSessionSource>>,
    secrets: Rc<RefCell<Secrets>>,
) -> Result<Exit, Box<dyn std::error::Error>> {
    // A killed pod's child may still be saving, and what it has begun must be on disk first.
    disk::private_dir(&config.session_dir())?;
    let _only = disk::lock(&config.session_dir())
        .await?
        .ok_or("another process still runs this session; stop it")?;
    let mut signals = StopSignals::catch()?;
    let (door, listener) = Door::open()?;
    let (session, mut incoming) = Session::open(config, secrets, door)?;
    // These outlive the closing, since the shutdown still needs them.
    spawn_local(session.outbox.clone().deliver(session.connection.clone()));
    spawn_local(door::serve(session.clone(), listener));
    spawn_local(stream_terminal(session.clone()));
    spawn_local(super::recording::upload_on_request(session.clone()));
    session.spawn(token::keep_fresh);
    spawn_local(ports::watch(session.clone()));

    let mut runner = Runner {
        session,
        sources,
        work: None,
        queued: HashSet::new(),
        greeted_mode: None,
        unlinked_since: Some(Instant::now()),
        flush: None,
    };
    let reason = runner.serve(&mut incoming, &mut signals).await;
    let work = OptionFuture::from(runner.work.map(|work| work.task));
    let session = &runner.session;
    let exit = shutdown::run(session, reason, async { drop(work.await) }, &runner.sources).await;
    if exit == Exit::Done && session.config.is_child() {
        outwait_outage(session, incoming, signals).await;
    }
    Ok(exit)
}

/// No other process will send a child's last events, and without them its session would stay live.
async fn outwait_outage(
    session: &Session,
    mut incoming: UnboundedReceiver<Incoming>,
    mut signals: StopSignals,
) {
    let Some(parent) = &session.keeper.lifeline else { return };
    if session.outbox.is_drained() || *session.status.borrow() != Status::Ended {
        return;
    }
    tracing::info!("waiting to tell the board that this session has ended");
    let revoked = async { while incoming.recv().await.is_some() {} };
    tokio::select! {
        _ = session.outbox.flush(WAIT_FOR_BOARD) => {}
        () = revoked => {}
        _ = signals.next() => {}
        () = parent.cut() => {}
    }
}

async fn stream_terminal(session: Rc<Session>) {
    loop {
        session.terminal.has_frames().await;
        ports::on_terminal_output(&session);
        session.send_frames().await;
    }
}

impl Runner {
    async fn serve(
        &mut self,
        incoming: &mut UnboundedReceiver<Incoming>,
        signals: &mut StopSignals,
    ) -> Reason {
        let session = self.session.clone();
        let mut timer = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        loop {
            // Re-armed only when due sooner, since every key puts the idle deadline off.
            let deadline = session.lifecycle.borrow().next_deadline().into();
            if timer.is_elapsed() || deadline < timer.deadline() {
                timer.as_mut().reset(deadline);
            }
            let orphaned = OptionFuture::from(session.keeper.lifeline.as_ref().map(Lifeline::cut));
            let work = OptionFuture::from(self.work.as_mut().map(|work| &mut work.task));
            let ending = tokio::select! {
                biased;
                _ = signals.next() => Some(Reason::Signal),
                Some(()) = orphaned => Some(Reason::Orphaned),
                // Ahead of the timer, so that work which has arrived is not idled over.
                Some(news) = incoming.recv() => self.on_incoming(news),
                () = &mut timer => self.on_time(),
                Some(ended) = work => {
                    self.work = None;
                    let ended = ended.unwrap_or_else(|panic| Err(panic.to_string()));
                    Some(ended.map_or_else(Reason::Hopeless, |()| Reason::Finished))
                }
                () = session.finished.notified() => Some(Reason::Finished),
                () = session.retimed.notified() => None,
            };
            if let Some(reason) = ending {
                return reason;
            }
        }
    }

    fn on_incoming(&mut self, news: Incoming) -> Option<Reason> {
        match news {
            Incoming::Connected(welcome) => return self.on_greeting(*welcome),
            Incoming::Push(delivery) => return self.on_push(delivery),
            Incoming::Disconnected => {
                self.unlinked_since = Some(Instant::now());
                self.session.terminal.obey(Command::Unwatch {});
            }
            Incoming::Terminal(command) => {
                if matches!(command, Command::Input { .. }) {
                    self.session.retime(|lifecycle, now| lifecycle.on_terminal_activity(now));
                }
                self.session.terminal.obey(command);
            }
            Incoming::Refused(refusal) => return Some(self.on_refusal(&refusal)),
        }
        None
    }

    fn tell_conversation(&self, input: Input) {
        if let Some(work) = &self.work {
            let _ = work.inputs.send(input);
        }
    }
}
