//! Feeds an agent its turns, one at a time.

mod deadline;
mod ending;
mod events;
mod file_modes;
mod interrupt;
mod launch;
mod opening;
mod pack;
mod queue;
mod result;

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use super::keeper;
use super::progress::Prompt;
use super::session::Session;
use crate::harness::{Agent, Event, Order};
use crate::protocol::{Failure, Role, Status};
use crate::rules::backoff::Backoff;
use crate::rules::turn::Setbacks;
pub use file_modes::{check_file_modes, note_file_modes};
pub use launch::furnish;
use queue::{Outgoing, Queue};

pub enum Input {
    /// Its turn starts with these branches merged into the card's.
    Message(Prompt, Vec<String>),
    /// The message that this push brought has been taken back.
    Withdrawn(String),
    ModeChanged,
    SampleUsage,
}

/// Where the current turn is.
#[derive(Debug, PartialEq)]
enum Turn {
    None,
    /// Typed, and not yet confirmed.
    Sent(Outgoing),
    Running,
    /// Ended, with background tasks that will start another. Messages may go in meanwhile.
    Background(Vec<String>),
    /// The agent is stopped until then: for a usage limit, or after a crash.
    Paused(Instant),
}

struct Conversation {
    session: Rc<Session>,
    inputs: UnboundedReceiver<Input>,
    queue: Queue,
    /// The agent, and the role that its process was started with.
    agent: Option<(Agent, Role)>,
    turn: Turn,
    /// Whether the agent must be started, and given the card or told to go on.
    must_open: bool,
    /// After a failure the queue waits, until a new message asks for another try.
    halted: bool,
    last_sign: Instant,
    /// When an agent that has been told to end its turn is stopped instead.
    stop_at: Option<Instant>,
    /// What this turn's prompt said of the card and the workspace.
    briefing: String,
    /// What a subagent has said at the end of its turns.
    last_words: String,
    /// What the agent last said on its way to a tool call in this turn.
    last_remark: String,
    reminders: u32,
    crashes: Backoff,
    /// The status to report once this snapshot is done, unless a message comes first.
    resting: Option<(Status, JoinHandle<()>)>,
}

pub async fn run(session: Rc<Session>, inputs: UnboundedReceiver<Input>) {
    let mut conversation = Conversation {
        session: session.clone(),
        inputs,
        queue: Queue::default(),
        agent: None,
        turn: Turn::None,
        must_open: true,
        halted: false,
        last_sign: Instant::now(),
        stop_at: None,
        briefing: String::new(),
        last_words: String::new(),
        last_remark: String::new(),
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
        let mut interrupted = self.session.interrupted.subscribe();
        loop {
            self.end_if_settled().await;
            self.take_inputs().await;
            self.forget_spent_interrupt();
            if self.has_next_turn() {
                if let Err(failure) = self.advance().await {
                    self.halt(failure).await;
                }
                continue;
            }
            let (deadline, agent, resting) = (self.deadline(), &mut self.agent, &mut self.resting);
            let event = async { agent.as_mut()?.0.events.recv().await };
            let saved = async { (&mut resting.as_mut()?.1).await.ok() };
            tokio::select! {
                biased;
                Some(input) = self.inputs.recv() => self.on_input(input).await,
                Some(event) = event => self.on_event(event).await,
                Ok(()) = interrupted.changed() => self.on_interrupt().await,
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
        if self.agent_role().is_some_and(|role| role != self.session.role()) {
            self.stop_agent().await;
        }
        if self.agent.is_none() {
            self.open().await?;
        }
        self.must_open = false;
        self.take_inputs().await;
        let next = self.queue.next(&self.session).await;
        let (Some(mut outgoing), Some((agent, role))) = (next, &self.agent) else {
            self.pick_up().await;
            return Ok(());
        };
        self.add_pack_news(&mut outgoing.prompt);
        let prompt = &outgoing.prompt;
        if prompt.push.is_some() && !prompt.is_result {
            self.reminders = 0;
            self.session.setbacks.replace(Setbacks::default());
            self.session.progress.update(|progress| {
                // A finished plan stays finished, whatever its planner is asked afterwards.
                progress.concluded &= *role == Role::Planner;
                progress.just_published = false;
            });
        }
        self.session.doomed.send_replace(None);
        file_modes::note_file_modes(&self.session, *role).await;
        let _ = agent.orders.send(Order::Prompt(self.session.secrets.borrow().mask(&prompt.text)));
        self.briefing.clone_from(&outgoing.briefing);
        (self.turn, self.last_sign) = (Turn::Sent(outgoing), Instant::now());
        Ok(())
    }

    async fn take_inputs(&mut self) {
        while let Ok(input) = self.inputs.try_recv() {
            self.on_input(input).await;
        }
    }

    async fn on_input(&mut self, input: Input) {
        match input {
            Input::Message(prompt, branches) => self.on_message(prompt, branches),
            Input::Withdrawn(push) => self.queue.withdraw(&push),
            Input::SampleUsage => self.order(Order::SampleUsage),
            Input::ModeChanged => {
                let (had, role) = (self.agent_role(), self.session.role());
                // Rights are taken away at once. New ones wait for the end of the turn.
                if had.is_some_and(|had| had.writes() && !role.writes()) {
                    self.abandon_turn().await;
                }
                self.must_open |= self.has_new_duty();
            }
        }
    }

    fn on_message(&mut self, prompt: Prompt, pull: Vec<String>) {
        self.halted &= prompt.is_result;
        self.queue.push(prompt, pull);
    }

    fn order(&self, order: Order) {
        if let Some((agent, _)) = &self.agent {
            let _ = agent.orders.send(order);
        }
    }

    fn agent_role(&self) -> Option<Role> {
        self.agent.as_ref().map(|(_, role)| *role)
    }

    /// Whether the role has changed to one that starts its work by itself.
    fn has_new_duty(&self) -> bool {
        let (role, briefed) = (self.session.role(), self.session.progress.get().briefed);
        !role.converses() && briefed.is_some_and(|was| was != role)
    }

    /// Stops the agent in mid-turn. The turn is taken up again when the next one starts.
    async fn abandon_turn(&mut self) {
        self.stop_agent().await;
        match std::mem::replace(&mut self.turn, Turn::None) {
            Turn::Sent(outgoing) => {
                self.queue.take_back(outgoing);
                self.session.in_hand.take();
                self.must_open = true;
            }
            Turn::Running | Turn::Background(_) => self.must_open = true,
            Turn::None | Turn::Paused(_) => {}
        }
    }

    async fn stop_agent(&mut self) {
        // It stays in place meanwhile, so a shutdown that cuts this short still waits for it.
        let Some((agent, _)) = &mut self.agent else { return };
        let last_events = agent.stop().await;
        self.agent = None;
        self.session.terminal.keep_last_screen();
        last_events.into_iter().for_each(|event| self.record(event));
        if let Turn::Background(tasks) = &mut self.turn {
            let tasks = std::mem::take(tasks);
            self.record(Event::Stopped(tasks));
        }
        self.session.lingering_until.set(None);
    }

    fn save(&self) -> JoinHandle<()> {
        keeper::save_in_background(&self.session)
    }

    /// The turn is dealt with. The board hears so once its work is saved.
    fn rest(&mut self, status: Status) {
        self.close_turn();
        self.session.welcome.borrow_mut().unfinished = false;
        self.resting = Some((status, self.save()));
    }

    fn close_turn(&self) {
        self.session.progress.update(|progress| {
            (progress.turn, progress.owes_ending, progress.just_published) = (None, false, false);
        });
    }

    fn say(&mut self, text: impl Into<String>) {
        self.queue.push_front(Prompt::own(text));
    }
}
