//! Follows one Claude Code process that has no screen, through its stream of JSON.

mod stream;

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep_until, timeout};

use super::hooks::{self, Hook};
use crate::harness::narrator::Narrator;
use crate::harness::piped::{Lines, Piped};
use crate::harness::{Event, Launch, Order, TurnEnd, Wires};
use crate::process::Command;
use crate::protocol::{Failure, Stage, Timestamp};
use stream::{Block, Line, Outcome, Spoken, System, Totals};

/// The stream tells the cost only when a turn ends, so it is asked for this long after a message.
const USAGE_LAG: Duration = Duration::from_secs(2);

struct Driver<'a> {
    launch: &'a Launch,
    wires: Wires,
    narrator: Narrator,
    lines: Lines,
    /// The id of the prompt that has not begun its turn, and when it is given up.
    sent: Option<(String, Instant)>,
    /// Whether an interrupt waits for that prompt.
    must_interrupt: bool,
    turn: Option<Turn>,
    background: Vec<String>,
    /// The last ones seen. A resumed conversation may start from its earlier ones.
    totals: Option<Totals>,
    usage_due: Option<Instant>,
}

#[derive(Default)]
struct Turn {
    /// What it has said since its last tool call.
    said: String,
    /// The kind of the failure that the model's API gave.
    error: String,
    reset: Option<Timestamp>,
}

pub(super) async fn drive(command: Command, launch: &Launch, wires: Wires) {
    let narrator = Narrator::new(launch);
    let (mut program, lines) = match Piped::start(command.args(stream::FLAGS), &narrator) {
        Ok(started) => started,
        Err(error) => return wires.give_up(format!("cannot start claude: {error}")),
    };
    let mut driver = Driver {
        launch,
        wires,
        narrator,
        lines,
        sent: None,
        must_interrupt: false,
        turn: None,
        background: Vec::new(),
        totals: launch.resume.is_none().then(Totals::default),
        usage_due: None,
    };
    if driver.totals.is_none() {
        driver.send(stream::ask_usage(false));
    }
    driver.follow(&mut program).await;
    program.stop().await;
}

impl Driver<'_> {
    async fn follow(&mut self, program: &mut Piped) {
        let mut has_spoken = false;
        loop {
            let (usage_due, give_up_at) = (self.usage_due, self.give_up_at());
            let at = |due: Option<Instant>| sleep_until(due.unwrap_or_else(Instant::now));
            tokio::select! {
                biased;
                order = self.wires.orders.recv() => match order {
                    Some(Order::Stop) | None => return self.count_the_rest().await,
                    Some(order) => self.obey(order),
                },
                () = at(usage_due), if usage_due.is_some() => self.ask_usage(),
                Some(line) = self.lines.from_agent.recv() => {
                    has_spoken = true;
                    self.on_line(&line);
                }
                status = program.exited() => {
                    return self.wires.emit(program.ending("claude", status, has_spoken));
                }
                () = at(give_up_at), if give_up_at.is_some() => {
                    let limit = humantime::format_duration(self.launch.patience);
                    let reason = program.explain(&format!("claude took no message in {limit}"));
                    return self.end_turn(TurnEnd::Failed(Failure::transient(Stage::Agent, reason)));
                }
            }
        }
    }

    /// A prompt may wait for as long as a turn that a background task began.
    fn give_up_at(&self) -> Option<Instant> {
        self.sent.as_ref().filter(|_| self.turn.is_none()).map(|(_, at)| *at)
    }

    fn send(&self, line: Value) {
        let _ = self.lines.to_agent.send(line.to_string());
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Prompt(prompt) => {
                let id = uuid::Uuid::new_v4().to_string();
                self.narrator.prompt(&prompt);
                self.send(stream::prompt(&id, &prompt));
                self.sent = Some((id, Instant::now() + self.launch.patience));
            }
            Order::Interrupt if self.sent.is_some() => self.must_interrupt = true,
            Order::Interrupt => self.send(stream::interrupt()),
            // Its own subagents spend while it says nothing.
            Order::SampleUsage if !self.background.is_empty() => self.ask_usage(),
            Order::Hook(hook) => {
                if let Ok(Hook::SessionStart { session_id: id, transcript_path: transcript }) =
                    Hook::deserialize(&hook)
                {
                    self.wires.emit(Event::Conversation { id, transcript });
                }
            }
            Order::SampleUsage | Order::ToolsListed | Order::Stop => {}
        }
    }

    fn on_line(&mut self, line: &str) {
        let line = serde_json::from_str(line).unwrap_or_else(|error| {
            tracing::warn!("a line of claude's was not understood: {error}");
            Line::Other
        });
        match line {
            Line::CommandLifecycle { command_uuid, state } => {
                if self.sent.take_if(|(id, _)| *id == command_uuid && state == "started").is_some()
                {
                    self.begin_turn(true);
                }
            }
            Line::System(System::Init {}) if self.turn.is_none() => self.begin_turn(false),
            Line::System(System::BackgroundTasksChanged { tasks }) => {
                self.background = tasks.into_iter().map(|task| task.description).collect();
            }
            Line::System(System::ApiRetry { attempt, max_retries }) => {
                self.narrator.note(&format!("A request failed. Retry {attempt} of {max_retries}."));
            }
            Line::Assistant(spoken) => self.on_assistant(spoken),
            Line::User(spoken) => {
                for block in spoken.message.content.blocks() {
                    if let Block::ToolResult { content: Some(content), is_error } = block {
                        self.narrator.result(&content.text(), is_error == Some(true));
                    }
                }
            }
            Line::RateLimitEvent { rate_limit_info: limit } => {
                self.wires.emit(Event::Limits(limit.limits()));
                self.turn.iter_mut().for_each(|turn| turn.reset = limit.reset());
            }
            Line::ControlResponse { response } => {
                if let Some(totals) = response.response.and_then(|answer| answer.session) {
                    self.count(totals);
                }
            }
            Line::Result(outcome) => self.on_result(outcome),
            Line::System(_) | Line::Other => {}
        }
    }

    fn begin_turn(&mut self, prompted: bool) {
        self.turn.get_or_insert_default();
        self.wires.emit(Event::TurnStarted { prompted });
        if prompted && std::mem::take(&mut self.must_interrupt) {
            self.send(stream::interrupt());
        }
    }

    fn on_assistant(&mut self, Spoken { message, parent_tool_use_id, error }: Spoken) {
        self.usage_due.get_or_insert(Instant::now() + USAGE_LAG);
        let mut own = self.turn.as_mut().filter(|_| parent_tool_use_id.is_none());
        if let Some(error) = error {
            return own.into_iter().for_each(|turn| turn.error.clone_from(&error));
        }
        for block in message.content.blocks() {
            match (block, &mut own) {
                (Block::Text { text }, Some(turn)) => {
                    self.narrator.words(&text);
                    turn.said += &format!("{}\n\n", text.trim());
                }
                (Block::ToolUse { name, input }, own) => {
                    if let Some(turn) = own.as_mut().filter(|turn| !turn.said.is_empty()) {
                        let remark = std::mem::take(&mut turn.said);
                        self.wires.emit(Event::Remark(remark.trim().to_owned()));
                    }
                    let (name, detail) = (hooks::short_name(&name), self.launch.detail(&input));
                    self.narrator.call(&name, &detail);
                    self.wires.emit(Event::Tool { name, detail });
                }
                _ => {}
            }
        }
    }

    fn on_result(&mut self, outcome: Outcome) {
        let (turn, interrupted) = (self.turn.take().unwrap_or_default(), outcome.was_interrupted());
        self.usage_due = None;
        self.count(outcome.totals);
        let words = outcome.result.unwrap_or_else(|| outcome.errors.join("\n"));
        if let Some((_, give_up_at)) = &mut self.sent {
            // This was a background task's turn, and ours is next.
            *give_up_at = Instant::now() + self.launch.patience;
            return self.wires.emit(Event::Remark(words));
        }
        self.end_turn(match hooks::blocked(&words) {
            _ if interrupted => TurnEnd::Interrupted { forgotten: false },
            Some(failure) if turn.said.is_empty() => TurnEnd::Failed(failure),
            _ if !outcome.is_error => {
                TurnEnd::Done { reply: words, background: self.background.clone() }
            }
            _ if turn.error == hooks::RATE_LIMIT => hooks::limited(turn.reset, words),
            _ if turn.error.is_empty() => TurnEnd::Failed(Failure::transient(Stage::Agent, words)),
            _ => TurnEnd::Failed(hooks::failure(&turn.error, &words)),
        });
    }

    fn end_turn(&self, end: TurnEnd) {
        self.narrator.ending(&end);
        self.wires.emit(Event::TurnEnded(end));
    }

    fn ask_usage(&mut self) {
        self.usage_due = None;
        self.send(stream::ask_usage(true));
    }

    fn count(&mut self, totals: Totals) {
        if let Some(before) = self.totals.take() {
            let (spent, used) =
                (totals.total_cost_usd - before.total_cost_usd, totals.tokens_since(&before));
            if spent > 0.0 {
                self.wires.emit(Event::Cost(spent));
            }
            if used != Default::default() {
                self.wires.emit(Event::Tokens(used));
            }
        }
        self.totals = Some(totals);
    }

    /// Or what a turn that is being cut short has spent would go uncounted.
    async fn count_the_rest(&mut self) {
        if self.turn.is_none() && self.background.is_empty() {
            return;
        }
        self.ask_usage();
        let answered = async {
            while let Some(line) = self.lines.from_agent.recv().await {
                if let Ok(Line::ControlResponse { response }) = serde_json::from_str(&line)
                    && let Some(totals) = response.response.and_then(|answer| answer.session)
                {
                    return self.count(totals);
                }
            }
        };
        let _ = timeout(USAGE_LAG, answered).await;
    }
}
