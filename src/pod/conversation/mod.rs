//! Feeds an agent its turns, one at a time, and deals with how each one ends.

mod ending;
mod launch;

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use super::progress::{Prompt, Transcript};
use super::session::Session;
use super::{keeper, transcript};
use crate::harness::{Agent, Event, Order, TurnEnd};
use crate::protocol::{self, Failure, Role, Stage, Status};
use crate::rules::backoff::Backoff;
use crate::rules::text;
use crate::rules::turn::Setbacks;
pub use launch::{check_file_modes, furnish};

pub enum Input {
    Message(Prompt),
    ModeChanged,
}

/// Where the current turn is.
#[derive(Debug, PartialEq)]
enum Turn {
    None,
    /// Typed, and not yet confirmed.
    Sent(Prompt),
    Running,
    /// Ended, with background tasks that will start another. Messages may go in meanwhile.
    Background(Vec<String>),
    /// The agent is stopped until then: for a usage limit, or after a crash.
    Paused(Instant),
}

struct Conversation {
    session: Rc<Session>,
    inputs: UnboundedReceiver<Input>,
    queue: VecDeque<Prompt>,
    /// The agent, and the role that its process was started with.
    agent: Option<(Agent, Role)>,
    turn: Turn,
    /// Whether the agent must be started, and given the card or told to go on.
    must_open: bool,
    /// After a failure the queue waits, until a new message asks for another try.
    halted: bool,
    last_sign: Instant,
    reminders: u32,
    crashes: Backoff,
    /// The status to report once this snapshot is done, unless a message comes first.
    resting: Option<(Status, JoinHandle<()>)>,
}

pub async fn run(session: Rc<Session>, inputs: UnboundedReceiver<Input>) {
    let mut conversation = Conversation {
        session: session.clone(),
        inputs,
        queue: VecDeque::new(),
        agent: None,
        turn: Turn::None,
        must_open: true,
        halted: false,
        last_sign: Instant::now(),
        reminders: 0,
        crashes: Backoff::new(Duration::from_millis(250), Duration::from_secs(5)),
        resting: None,
    };
    tokio::select! {
        () = conversation.converse() => {}
        () = session.closed() => {}
    }
    conversation.stop_agent().await;
}

impl Conversation {
    async fn converse(&mut self) {
        let mut doomed = self.session.doomed.subscribe();
        loop {
            while self.has_next_turn() {
                if let Err(failure) = self.advance().await {
                    self.fail(failure).await;
                }
            }
            let (deadline, agent, resting) = (self.deadline(), &mut self.agent, &mut self.resting);
            let event = async { agent.as_mut()?.0.events.recv().await };
            let saved = async { (&mut resting.as_mut()?.1).await.ok() };
            tokio::select! {
                biased;
                Some(input) = self.inputs.recv() => self.on_input(input).await,
                Some(event) = event => self.on_event(event).await,
                Ok(()) = doomed.changed() => {
                    let failure = doomed.borrow_and_update().clone();
                    if let Some(failure) = failure {
                        self.fail(failure).await;
                    }
                }
                Some(()) = saved => if let Some((status, _)) = self.resting.take() {
                    self.session.set_status(status);
                },
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    self.on_deadline().await;
                }
            }
        }
    }

    fn has_next_turn(&self) -> bool {
        let free = matches!(self.turn, Turn::None | Turn::Background(_));
        free && !self.halted && (self.must_open || !self.queue.is_empty())
    }

    async fn advance(&mut self) -> Result<(), Failure> {
        self.resting = None;
        self.session.set_working();
        if self.agent.as_ref().is_some_and(|(_, role)| *role != self.session.role()) {
            self.stop_agent().await;
        }
        if self.agent.is_none() {
            self.open().await?;
        }
        self.must_open = false;
        let (Some(prompt), Some((agent, role))) = (self.queue.pop_front(), &self.agent) else {
            self.pick_up().await;
            return Ok(());
        };
        if prompt.push.is_some() {
            self.reminders = 0;
            self.session.setbacks.replace(Setbacks::default());
            self.session.progress.update(|progress| progress.concluded = false);
        }
        self.session.doomed.send_replace(None);
        launch::note_file_modes(&self.session, *role).await;
        let _ = agent.orders.send(Order::Prompt(self.session.secrets.borrow().mask(&prompt.text)));
        (self.turn, self.last_sign) = (Turn::Sent(prompt), Instant::now());
        Ok(())
    }

    async fn on_input(&mut self, input: Input) {
        match input {
            Input::Message(prompt) => {
                self.halted = false;
                self.queue.push_back(prompt);
            }
            Input::ModeChanged => {
                let (had, role) = (self.agent.as_ref().map(|(_, role)| *role), self.session.role());
                // Rights are taken away at once. New ones wait for the end of the turn.
                if had.is_some_and(|had| had.writes() && !role.writes()) {
                    self.abandon_turn().await;
                }
                let briefed = self.session.progress.get().briefed;
                self.must_open |= role != Role::Chat && briefed.is_some_and(|was| was != role);
            }
        }
    }

    async fn on_event(&mut self, event: Event) {
        self.last_sign = Instant::now();
        match event {
            Event::TurnStarted { prompted } => self.on_turn_started(prompted),
            Event::TurnEnded(end) => self.on_turn_ended(end).await,
            Event::Crashed(reason) => self.on_crash(reason).await,
            Event::Stuck { screen } => self.session.set_status(Status::Stuck { screen }),
            other => self.record(other),
        }
    }

    /// The events that only need passing on, even from an agent that is being stopped.
    fn record(&self, event: Event) {
        let session = &self.session;
        match event {
            Event::Conversation { id, transcript: path } => {
                session.progress.update(|p| p.conversation = Some(Transcript { id, path }));
            }
            Event::Tool { name, detail } => {
                let was_stuck = matches!(*session.status.borrow(), Status::Stuck { .. });
                if was_stuck {
                    session.set_working();
                }
                session.activity(&name, &detail);
            }
            Event::Cost(spent) => {
                session.progress.update(|progress| *progress.cost_usd.get_or_insert(0.0) += spent);
                session.retime(|lifecycle, now| lifecycle.on_usage_changed(now));
            }
            Event::Lingering(names) => {
                let until = std::time::Instant::now() + session.config.stall_timeout;
                session.lingering_until.set((!names.is_empty()).then_some(until));
            }
            Event::Stopped(names) if !names.is_empty() => {
                session.chat(&format!(
                    "Ended what the agent left running: {}.",
                    text::some_of(&names)
                ));
            }
            _ => {}
        }
    }

    fn on_turn_started(&mut self, prompted: bool) {
        self.resting = None;
        self.session.set_working();
        let (prompt, role) = match std::mem::replace(&mut self.turn, Turn::Running) {
            Turn::Sent(prompt) if prompted => (prompt, self.agent.as_ref().map(|(_, role)| *role)),
            // Ours is still to be confirmed.
            sent @ Turn::Sent(_) => return self.turn = sent,
            _ => return,
        };
        let push = prompt.push.clone();
        self.session.progress.update(|progress| {
            (progress.turn, progress.briefed, progress.owes_ending) = (Some(prompt), role, false);
        });
        if let Some(push) = push {
            self.session.outbox.confirm(&push);
        }
    }

    fn deadline(&self) -> Option<Instant> {
        let session = &self.session;
        match self.turn {
            Turn::Paused(until) => Some(until),
            Turn::Running | Turn::Background(_) => {
                let printed = Instant::from_std(session.terminal.last_output());
                let counts = session.config.harness.output_is_progress();
                let last = if counts { self.last_sign.max(printed) } else { self.last_sign };
                Some(last + session.config.stall_timeout)
            }
            Turn::None | Turn::Sent(_) => None,
        }
    }

    async fn on_deadline(&mut self) {
        if matches!(self.turn, Turn::Paused(_)) {
            return (self.turn, self.must_open) = (Turn::None, true);
        }
        // Our own gates have their own limit, and a person may take as long as they like.
        let asking = matches!(*self.session.status.borrow(), Status::WaitingForPerson { .. });
        if asking || self.session.git_turn.try_lock().is_err() {
            self.last_sign = Instant::now();
        }
        if self.deadline().is_some_and(|deadline| deadline > Instant::now()) {
            return;
        }
        if matches!(self.turn, Turn::Background(_)) {
            self.stop_agent().await;
            return self.conclude_turn(None).await;
        }
        let limit = humantime::format_duration(self.session.config.stall_timeout);
        let reason = format!("the agent showed no progress for {limit}, and was stopped");
        self.fail(Failure::transient(Stage::Agent, reason)).await;
    }

    async fn on_turn_ended(&mut self, end: TurnEnd) {
        let session = self.session.clone();
        check_file_modes(&session);
        match end {
            // It never began, so the message stays with the board.
            TurnEnd::Failed(failure) if matches!(self.turn, Turn::Sent(_) | Turn::None) => {
                self.fail(failure).await;
            }
            _ if matches!(self.turn, Turn::Sent(_)) => {}
            TurnEnd::Done { reply, background } => {
                self.crashes.reset();
                if !reply.is_empty() {
                    session.outbox.send(protocol::Event::Reply { text: session.clean(&reply) });
                }
                let waits = !background.is_empty();
                self.turn = Turn::Background(background);
                if waits && !self.is_handed_over().await {
                    return drop(self.save());
                }
                self.conclude_turn(None).await;
            }
            TurnEnd::Interrupted => {
                self.turn = Turn::None;
                self.rest(Status::Idle);
            }
            TurnEnd::Limited { until } => {
                self.abandon_turn().await;
                // A second more, since the limit's end is rounded.
                let wait =
                    Duration::from_millis(until.saturating_sub(crate::process::now()) + 1000);
                self.turn = Turn::Paused(Instant::now() + wait.min(Duration::from_secs(8 * 86400)));
                session.set_status(Status::WaitingForLimit { until });
                self.save();
            }
            TurnEnd::Failed(failure) => self.conclude_turn(Some(failure)).await,
        }
    }

    /// Stops the agent in mid-turn. The turn is taken up again when the next one starts.
    async fn abandon_turn(&mut self) {
        self.stop_agent().await;
        match std::mem::replace(&mut self.turn, Turn::None) {
            Turn::Sent(prompt) => self.queue.push_front(prompt),
            Turn::Running | Turn::Background(_) => self.must_open = true,
            Turn::None | Turn::Paused(_) => {}
        }
    }

    async fn stop_agent(&mut self) {
        // It stays in place meanwhile, so a shutdown that cuts this short still waits for it.
        let Some((agent, _)) = &mut self.agent else { return };
        let last_events = agent.stop().await;
        self.agent = None;
        last_events.into_iter().for_each(|event| self.record(event));
        if let Turn::Background(tasks) = &mut self.turn {
            let tasks = std::mem::take(tasks);
            self.record(Event::Stopped(tasks));
        }
        self.session.lingering_until.set(None);
    }

    /// Takes a snapshot and stores the transcript, without holding up the next turn.
    fn save(&self) -> JoinHandle<()> {
        let session = self.session.clone();
        tokio::task::spawn_local(async move {
            let _ = tokio::join!(keeper::save(&session), transcript::upload(&session));
        })
    }

    /// The turn is dealt with. The board hears so once its work is saved.
    fn rest(&mut self, status: Status) {
        self.session
            .progress
            .update(|progress| (progress.turn, progress.owes_ending) = (None, false));
        self.resting = Some((status, self.save()));
    }

    fn say(&mut self, text: impl Into<String>) {
        self.queue.push_front(Prompt { text: text.into(), push: None });
    }
}
