//! Follows one ACP agent: opens its session, sends prompts, and passes on what it does.

mod updates;

use std::time::Duration;

use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{
    CancelNotification, ContentBlock, PromptRequest, SessionId, StopReason,
};
use agent_client_protocol::{Agent, Error};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Acp;
use super::journal::{Entry, Journal};
use super::link::{Heard, Link};
use super::opening::{self, Opener, Session};
use crate::harness::narrator::Narrator;
use crate::harness::piped::{LAST_WORDS, Piped};
use crate::harness::skills::{self, Skill};
use crate::harness::{Event, GRACE, Launch, Order, PREFIX, TurnEnd, Wires};
use crate::protocol::{Failure, Stage, encode};
use updates::Turn;

/// An agent ignores a cancel that overtakes its prompt, so it is sent until the turn ends.
const CANCEL_AGAIN: Duration = Duration::from_millis(500);

struct Driver<'a> {
    launch: &'a Launch,
    wires: &'a mut Wires,
    narrator: Narrator,
    link: Link,
    journal: Journal,
    session: SessionId,
    /// Whether the session is a new one that has heard nothing yet.
    is_blank: bool,
    turn: Option<Turn>,
    cancel_at: Option<Instant>,
}

pub(super) async fn drive(acp: &Acp, launch: &Launch, mut wires: Wires) {
    let narrator = Narrator::new(launch);
    let context = acp.known.context(launch).map_err(std::io::Error::other);
    let started = context.and_then(|context| Piped::start(context.shell(&acp.script), &narrator));
    let (mut program, lines) = match started {
        Ok(started) => started,
        Err(error) => return wires.give_up(format!("cannot start {}: {error}", acp.name())),
    };
    let Some(link) = Link::open(lines).await else {
        return wires.give_up(format!("cannot connect to {}", acp.name()));
    };
    let journal = Journal::open(launch);
    let opener = Opener {
        agent: link.agent.clone(),
        launch,
        model: acp.model.as_deref().or(launch.model.as_deref()),
        earlier: journal.session.clone(),
    };
    if let Some((session, early)) = come_up(acp, &opener, &mut program, &mut wires).await {
        let mut driver = Driver {
            launch,
            wires: &mut wires,
            narrator,
            link,
            journal,
            session: session.id,
            is_blank: !session.resumed,
            turn: None,
            cancel_at: None,
        };
        driver.follow(acp, &mut program, early).await;
        driver.remark();
    }
    program.stop().await;
}

/// The session, and the orders that came meanwhile.
async fn come_up(
    acp: &Acp,
    opener: &Opener<'_>,
    program: &mut Piped,
    wires: &mut Wires,
) -> Option<(Session, Vec<Order>)> {
    let (patience, mut early) = (opener.launch.patience, Vec::new());
    let stopped = async {
        while let Some(order) = wires.orders.recv().await.filter(|it| !matches!(it, Order::Stop)) {
            early.push(order);
        }
    };
    let failed = |failure| Event::TurnEnded(TurnEnd::Failed(failure));
    let end = tokio::select! {
        opened = opener.open() => match opened {
            Ok(session) => return Some((session, early)),
            Err(failure) => failed(failure),
        },
        () = stopped => return None,
        status = program.exited() => program.ending(&acp.name(), status, false),
        () = sleep(patience) => {
            let (name, limit) = (acp.name(), humantime::format_duration(patience));
            let cause = format!(
                "{name} opened no session in {limit}; check that the command starts it in its ACP mode"
            );
            failed(Failure::transient(Stage::Agent, program.explain(&cause)))
        }
    };
    wires.emit(end);
    None
}

/// Completes once the agent has ended or can no longer be heard, and all that it sent is queued.
async fn gone(acp: &Acp, program: &mut Piped, agent: &ConnectionTo<Agent>) -> Event {
    let mute = async {
        agent.incoming_closed().await;
        sleep(GRACE).await;
    };
    tokio::select! {
        status = program.exited() => {
            let _ = timeout(LAST_WORDS, agent.incoming_closed()).await;
            program.ending(&acp.name(), status, true)
        }
        () = mute => Event::Crashed(program.explain(&format!("{} closed its output", acp.name()))),
    }
}

impl Driver<'_> {
    async fn follow(&mut self, acp: &Acp, program: &mut Piped, early: Vec<Order>) {
        // An agent that loads a session plays all of it back, and none of that is news.
        while self.link.heard.try_recv().is_ok() {}
        let (id, transcript) = (self.journal.id.clone(), self.journal.path.clone());
        self.wires.emit(Event::Conversation { id, transcript });
        early.into_iter().for_each(|order| self.obey(order));
        loop {
            let cancel_at = self.cancel_at;
            let gone = gone(acp, program, &self.link.agent);
            tokio::select! {
                biased;
                order = self.wires.orders.recv() => match order {
                    Some(Order::Stop) | None => return,
                    Some(order) => self.obey(order),
                },
                Some(heard) = self.link.heard.recv() => match *heard {
                    Heard::Update(update) => self.on_update(update),
                    Heard::Permission(request, responder) => {
                        let _ = responder.respond(self.on_permission(request));
                    }
                    Heard::TurnEnded(answer) => self.end_turn(answer),
                },
                end = gone => return self.wires.emit(end),
                () = sleep_until(cancel_at.unwrap_or_else(Instant::now)), if cancel_at.is_some() => {
                    self.cancel();
                }
            }
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Prompt(prompt) => self.begin_turn(prompt),
            Order::Interrupt if self.turn.is_some() => self.cancel(),
            _ => {}
        }
    }

    fn cancel(&mut self) {
        self.cancel_at = Some(Instant::now() + CANCEL_AGAIN);
        let _ = self.link.agent.send_notification(CancelNotification::new(self.session.clone()));
    }

    fn begin_turn(&mut self, prompt: String) {
        let uninstructed = self.is_blank || self.journal.instructions != self.launch.instructions;
        let instructions = uninstructed.then(|| instructions(self.launch));
        let record = self.is_blank.then(|| self.journal.retell()).flatten();
        if record.is_some() {
            self.narrator.note("The agent can't resume its session, so it is told the record.");
        }
        self.narrator.prompt(&prompt);
        let blocks = [instructions, record, Some(format!("{PREFIX}{prompt}"))];
        let blocks = blocks.into_iter().flatten().map(ContentBlock::from).collect();
        self.turn = Some(Turn::new(prompt));
        // The protocol has no receipt for a prompt.
        self.wires.emit(Event::TurnStarted { prompted: true });
        if let Err(error) = self.link.prompt(PromptRequest::new(self.session.clone(), blocks)) {
            self.end_turn(Err(error));
        }
    }

    /// Records the prompt only once the agent shows that it has it. Until then, a restart repeats it.
    fn on_answered(&mut self) {
        let Some(prompt) = self.turn.as_mut().and_then(|turn| turn.unanswered.take()) else {
            return;
        };
        if std::mem::take(&mut self.is_blank) {
            self.journal.add(Entry::Session { id: self.session.to_string() });
        }
        if self.journal.instructions != self.launch.instructions {
            self.journal.add(Entry::Instructions { text: self.launch.instructions.clone() });
        }
        self.journal.add(Entry::User { text: prompt });
    }

    fn end_turn(&mut self, answer: Result<StopReason, Error>) {
        let cancelled = self.cancel_at.take().is_some();
        let forgotten = self.turn.as_ref().is_some_and(|turn| turn.unanswered.is_some());
        let end = match answer {
            _ if cancelled => TurnEnd::Interrupted { forgotten },
            Err(error) => TurnEnd::Failed(opening::failure(&error, &[])),
            Ok(StopReason::Refusal) => {
                TurnEnd::Failed(Failure::permanent(Stage::Agent, "the model refused to go on"))
            }
            Ok(StopReason::EndTurn) => {
                TurnEnd::Done { reply: self.take_words(), background: Vec::new() }
            }
            Ok(other) => {
                let reason = format!("the agent's turn was cut short: {}", encode(&other));
                TurnEnd::Failed(Failure::transient(Stage::Agent, reason))
            }
        };
        if !matches!(end, TurnEnd::Interrupted { .. }) {
            self.on_answered();
        }
        self.remark();
        self.turn = None;
        self.narrator.ending(&end);
        self.wires.emit(Event::TurnEnded(end));
    }
}

/// The protocol has no skills. Those that the role is told to follow are given in full.
fn instructions(launch: &Launch) -> String {
    let folder = launch.write_skills().inspect_err(|error| tracing::warn!("{error}"));
    let folder = folder.unwrap_or_default();
    let tell = |skill: &Skill| {
        let (name, (file, text)) = (skill.name, skill.files.first()?);
        let about = text.lines().find_map(|line| line.strip_prefix("description: "))?;
        let more = if launch.instructions.contains(name) { text } else { about };
        Some(format!("The skill {name} is in {}:\n{more}", folder.join(name).join(file).display()))
    };
    let skills = skills::ALL.iter().filter(|skill| skill.for_sessions).filter_map(tell);
    [launch.instructions.clone()].into_iter().chain(skills).collect::<Vec<_>>().join("\n\n")
}
