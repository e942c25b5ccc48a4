//! The session runner: boots, then serves pushes, timers and signals until it is time to end.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::{JoinHandle, spawn_local};

use super::children::{ChildSessionSource, Host};
use super::conversation::{self, Input};
use super::door::{self, Door};
use super::keeper::{self, Keeper};
use super::lifeline::{Ask, Lifeline};
use super::outbox::Outbox;
use super::progress::{ProgressFile, Prompt};
use super::session::Session;
use super::shutdown::{self, Reason};
use super::{Config, Exit, credentials, prompts, shell, transcript};
use crate::connection::{self, Connection, Incoming};
use crate::process::StopSignals;
use crate::protocol::calls::Welcome;
use crate::protocol::terminal::Command;
use crate::protocol::{
    AgentMode, Claims, Delivery, Push, Refusal, Role, RunnerMode, Secret, Status,
};
use crate::rules::deferral::{self, Hold};
use crate::rules::lifecycle::{Due, Lifecycle};
use crate::rules::mask::Secrets;
use crate::rules::mode::ModeController;
use crate::terminal::Terminal;

/// How long events that the board has not had hold off an idle shutdown.
const WAIT_FOR_BOARD: Duration = Duration::from_secs(60 * 60);

type Boxed = Box<dyn std::error::Error>;

struct Runner {
    session: Rc<Session>,
    sources: Vec<Box<dyn ChildSessionSource>>,
    /// The conversation or the shell, from the first connection on.
    work: Option<JoinHandle<()>>,
    inputs: mpsc::UnboundedSender<Input>,
    /// Messages that wait for their turn, and so are not yet confirmed.
    queued: HashSet<String>,
    /// The card's mode in the last greeting. A repeat of it must not undo a push.
    greeted_mode: Option<AgentMode>,
    link_lost_at: Option<Instant>,
}

/// `secrets` is shared with the log, which masks them too.
pub async fn run(
    config: Config,
    sources: Vec<Box<dyn ChildSessionSource>>,
    secrets: Rc<RefCell<Secrets>>,
) -> Result<Exit, Boxed> {
    let mut signals = StopSignals::catch()?;
    let (session, mut incoming) = boot(config, secrets)?;
    let (inputs, input_end) = mpsc::unbounded_channel();
    let mut input_end = Some(input_end);
    let mut runner = Runner {
        session: session.clone(),
        sources,
        work: None,
        inputs,
        queued: HashSet::new(),
        greeted_mode: None,
        link_lost_at: None,
    };
    let mut timer = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
    let reason = loop {
        // Re-armed only when due sooner, since every key puts the idle deadline off.
        let deadline = session.lifecycle.borrow().next_deadline().into();
        if timer.is_elapsed() || deadline < timer.deadline() {
            timer.as_mut().reset(deadline);
        }
        let orphaned = OptionFuture::from(session.keeper.lifeline.as_ref().map(Lifeline::cut));
        let ending = tokio::select! {
            biased;
            _ = signals.next() => Some(Reason::Signal),
            Some(()) = orphaned => Some(Reason::Orphaned),
            () = &mut timer => runner.on_time(),
            Some(news) = incoming.recv() => runner.on_incoming(news, &mut input_end),
            () = session.finished.notified() => Some(Reason::Finished),
            () = session.retimed.notified() => None,
        };
        if let Some(reason) = ending {
            break reason;
        }
    };
    Ok(shutdown::run(&session, reason, runner.work, &runner.sources).await)
}

fn boot(
    config: Config,
    secrets: Rc<RefCell<Secrets>>,
) -> Result<(Rc<Session>, mpsc::UnboundedReceiver<Incoming>), Boxed> {
    let dir = config.session_dir();
    let outbox = Outbox::open(dir.join("outbox.jsonl"))?;
    let progress = ProgressFile::open(dir.join("progress.json"))?;
    let expiry = |token: &&Secret| Claims::read(token).ok().and_then(|claims| claims.exp);
    let saved = progress.get().token.clone();
    let token =
        saved.iter().chain([&config.token]).max_by_key(expiry).unwrap_or(&config.token).clone();
    secrets.borrow_mut().add(token.expose());
    if let Some(push) = progress.get().turn.as_ref().and_then(|turn| turn.push.as_ref()) {
        outbox.confirm(push);
    }
    let (connection, incoming) = Connection::open(connection::Settings {
        endpoint: config.endpoint.clone(),
        session_id: config.session_id.clone(),
        token,
        timeout: config.call_timeout,
    });
    let (door, listener) = Door::open()?;
    let lifeline = config.parent.map(|_| Lifeline::on_stdin()).transpose()?;
    let session = Rc::new(Session {
        terminal: Terminal::new(dir.join("terminal-offset"), secrets.clone()),
        modes: Cell::new(ModeController::child(config.runner)),
        lifecycle: RefCell::new(Lifecycle::new(config.timeouts, Instant::now())),
        keeper: Keeper::new(lifeline),
        status: RefCell::new(Status::Starting),
        closing: watch::Sender::new(false),
        doomed: watch::Sender::new(None),
        retimed: Notify::new(),
        finished: Notify::new(),
        review: OnceCell::new(),
        flushing: Default::default(),
        credentials: Default::default(),
        uploads: Default::default(),
        welcome: Default::default(),
        lingering_until: Default::default(),
        file_modes: Default::default(),
        git_turn: Default::default(),
        setbacks: Default::default(),
        awaited: Default::default(),
        mentioned: Default::default(),
        config,
        connection,
        outbox,
        progress,
        secrets,
        door,
    });
    spawn_local(session.outbox.clone().deliver(session.connection.clone()));
    spawn_local(door::serve(session.clone(), listener));
    session.spawn(credentials::keep_token_fresh);
    session.spawn(async |session| {
        loop {
            session.connection.send_frame(&session.terminal.next_frame().await).await;
        }
    });
    Ok((session, incoming))
}

impl Runner {
    fn on_incoming(
        &mut self,
        news: Incoming,
        input_end: &mut Option<mpsc::UnboundedReceiver<Input>>,
    ) -> Option<Reason> {
        let session = self.session.clone();
        match news {
            Incoming::Connected(welcome) => {
                tracing::info!("connected");
                self.link_lost_at = None;
                match input_end.take() {
                    Some(inputs) => return self.begin(*welcome, inputs),
                    None => self.greet_again(*welcome),
                }
            }
            Incoming::Disconnected => {
                self.link_lost_at = Some(Instant::now());
                session.terminal.obey(Command::Unwatch {});
            }
            Incoming::Push(delivery) => return self.on_push(delivery),
            Incoming::Terminal(command) => {
                if matches!(command, Command::Input { .. }) {
                    session.retime(|lifecycle, now| lifecycle.on_terminal_activity(now));
                }
                session.terminal.obey(command);
            }
            Incoming::Revoked(why) => {
                return Some(Reason::Hopeless(format!(
                    "the board rejected this session's token ({why}); start a new session"
                )));
            }
        }
        None
    }

    fn begin(
        &mut self,
        welcome: Welcome,
        inputs: mpsc::UnboundedReceiver<Input>,
    ) -> Option<Reason> {
        let (session, config) = (self.session.clone(), &self.session.config);
        if welcome.card.is_none() && config.runner != RunnerMode::Shell {
            return Some(Reason::Hopeless("the board sent no card for this session".to_owned()));
        }
        let card = welcome.card.clone().unwrap_or_default();
        self.greeted_mode = card.agent_mode;
        if !config.is_child() {
            let mut modes = match welcome.role.or(session.progress.get().role) {
                Some(role) => ModeController::resume(config.runner, config.agent_mode, role),
                None => ModeController::new(config.runner, config.agent_mode, card.has_plan()),
            };
            modes.on_server_mode(card.agent_mode.or(config.agent_mode));
            session.modes.set(modes);
        }
        session.progress.update(|progress| {
            progress.answered |= welcome.answered;
            progress.published =
                card.pull_request.map(|pull| pull.head).or(progress.published.take());
        });
        session.welcome.replace(welcome);
        if let Some(parent) = session.keeper.lifeline.clone().filter(|_| config.is_child()) {
            spawn_local(async move { parent.ask(Ask::Connected).await });
        }
        self.work = Some(spawn_local(async move {
            if session.role() == Role::Shell {
                shell::run(session.clone()).await;
                session.finished.notify_one();
            } else {
                conversation::run(session, inputs).await;
            }
        }));
        None
    }

    fn greet_again(&mut self, mut welcome: Welcome) {
        let known = self.session.welcome.borrow_mut().card.take().unwrap_or_default();
        let card = welcome.card.get_or_insert_with(|| known.clone());
        card.plan = card.plan.take().or(known.plan);
        let mode = card.agent_mode;
        self.session.welcome.replace(welcome);
        if std::mem::replace(&mut self.greeted_mode, mode) != mode {
            self.on_mode(mode);
        }
    }

    fn on_mode(&self, mode: Option<AgentMode>) {
        self.session.change_modes(|modes| modes.on_server_mode(mode));
        let _ = self.inputs.send(Input::ModeChanged);
    }

    fn on_push(&mut self, Delivery { id, push }: Delivery) -> Option<Reason> {
        let session = self.session.clone();
        if session.outbox.has_handled(&id) {
            session.outbox.confirm(&id);
            return None;
        }
        let mut ending = None;
        match push {
            Err(error) => tracing::warn!(id, "malformed push ignored: {}", session.clean(&error)),
            Ok(Push::Message { .. }) if session.role() == Role::Shell => {
                tracing::warn!(id, "a shell takes no messages");
            }
            Ok(Push::Message { text, source }) => {
                self.enqueue(id, prompts::message(&text, source.as_deref()));
                return None;
            }
            Ok(Push::ToolResult { request_id, result, error }) => {
                let reply =
                    error.map_or(Ok(result.unwrap_or_default()), |e| Err(Refusal::conflict(e)));
                let waiter = session.awaited.borrow_mut().remove(&request_id);
                let unclaimed = match waiter {
                    Some(waiter) => waiter.send(reply).err(),
                    None => Some(reply),
                };
                // The call died with an earlier process, so its result becomes a message.
                if let Some(reply) = unclaimed {
                    self.enqueue(id, prompts::late_result(&reply));
                    return None;
                }
                let was_asking =
                    matches!(*session.status.borrow(), Status::WaitingForPerson { .. });
                if was_asking {
                    session.set_working();
                }
            }
            Ok(Push::ModeChange { agent_mode }) => self.on_mode(agent_mode),
            Ok(Push::PullBranch { branch }) => self.pull(branch),
            Ok(Push::ProbeUsage {}) => session.report_usage(),
            Ok(Push::Stop {}) => ending = Some(Reason::Stopped),
            Ok(spawn) => {
                let host = Host(session.clone());
                if !self.sources.iter().any(|source| source.offer(&spawn, &host)) {
                    tracing::warn!(id, "only a pod's main process spawns children");
                }
            }
        }
        session.outbox.confirm(&id);
        ending
    }

    fn enqueue(&mut self, id: String, text: String) {
        self.queued.retain(|id| !self.session.outbox.has_handled(id));
        if self.queued.insert(id.clone()) {
            let _ = self.inputs.send(Input::Message(Prompt { text, push: Some(id) }));
        }
    }

    fn pull(&self, branch: Option<String>) {
        let inputs = self.inputs.clone();
        self.session.spawn(async move |session| {
            let pulled = async {
                keeper::prepare(&session, false).await?;
                let (_only, workspace) =
                    (session.git_turn.lock().await, session.keeper.workspace()?);
                let pull = workspace.pull(branch.as_deref());
                session.keeper.custodian.beside_writer(pull).await
            };
            match pulled.await {
                Ok(None) => session.activity("pull", branch.as_deref().unwrap_or_default()),
                Ok(Some(text)) if session.role().writes() && session.role() != Role::Shell => {
                    let _ = inputs.send(Input::Message(Prompt { text, push: None }));
                }
                Ok(Some(note)) => {
                    session.chat(&note);
                    session.keeper.custodian.notes.borrow_mut().push(note);
                }
                Err(failure) => session.chat(&format!("The branch could not be pulled: {failure}")),
            }
        });
    }

    fn on_time(&mut self) -> Option<Reason> {
        let session = &self.session;
        let due = session.lifecycle.borrow_mut().on_time(Instant::now(), || self.hold());
        match due? {
            Due::Heartbeat => session.outbox.heartbeat(),
            Due::Usage => session.report_usage(),
            Due::GitFlush => session.spawn(async |session| {
                // A flush that outlasts the interval is not joined by another.
                if !session.flushing.replace(true) {
                    let _ = tokio::join!(keeper::save(&session), transcript::upload(&session));
                    session.flushing.set(false);
                }
            }),
            Due::Deferred(Hold::Child { kind, id }) => {
                tracing::info!(%kind, %id, "shutdown deferred")
            }
            Due::Deferred(hold) => tracing::info!(reason = ?hold, "shutdown deferred"),
            Due::Shutdown(_) if self.work.is_none() => return Some(Reason::NeverConnected),
            Due::Shutdown(phase) => return Some(Reason::Timer(phase)),
        }
        None
    }

    fn hold(&self) -> Option<Hold> {
        let session = &self.session;
        let probes = self.sources.iter().map(|source| (source.kind(), source.active_session_ids()));
        let awaits_board = self.link_lost_at.is_some_and(|since| since.elapsed() < WAIT_FOR_BOARD);
        let lingers = session.lingering_until.get().is_some_and(|until| until > Instant::now());
        deferral::first_live_child(probes)
            .or(session.keeper.custodian.has_unsaved_work().then_some(Hold::UnsavedWork))
            .or((awaits_board && !session.outbox.is_drained()).then_some(Hold::UnsentEvents))
            .or(lingers.then_some(Hold::BackgroundJob))
    }
}
