//! Follows one Claude Code process: waits until it is ready, types prompts, and reports turns.

mod reading;

use std::collections::VecDeque;
use std::time::Duration;

use serde::Deserialize;
use tokio::time::{Instant, sleep, sleep_until};

use super::hooks::{self, Hook, Payload};
use super::transcript::Reader;
use super::{Claude, paste};
use crate::harness::{Event, GRACE, Launch, Order, PREFIX, TurnEnd, Wires};
use crate::process::Command;
use crate::protocol::Timestamp;
use crate::rules::text;
use crate::terminal::Program;

/// The TUI needs a moment to take in our tools and a paste before Enter means "submit".
const SETTLE: Duration = Duration::from_millis(200);
const ENTER_AGAIN: Duration = Duration::from_secs(1);
/// The status line, which has the cost and the usage limits, lags the end of a turn.
const STATUS_LAG: Duration = Duration::from_millis(1500);
/// Longer for a limit, since a wrong guess at its end costs minutes.
const LIMIT_LAG: Duration = Duration::from_secs(10);

struct Driver<'a> {
    claude: &'a Claude,
    program: Program,
    launch: &'a Launch,
    wires: Wires,
    started: bool,
    stopping: bool,
    tools_listed: bool,
    /// A prompt that has not been typed.
    waiting: Option<String>,
    /// Whether a prompt has been typed, and no hook has confirmed it yet.
    unconfirmed: bool,
    /// When to press Enter for it.
    enter_at: Option<Instant>,
    stuck_at: Option<Instant>,
    in_turn: bool,
    /// Whether the model has called a tool in this turn.
    answered: bool,
    /// Whether our prompt went in during a turn that something else had begun.
    joined: bool,
    /// When to press Escape. It waits until our prompt has begun its turn.
    escape_at: Option<Instant>,
    transcript: Option<Reader>,
    read_at: Option<Instant>,
    calls: VecDeque<reading::HeldCall>,
    /// An interrupted prompt may be back in the input box.
    box_is_dirty: bool,
    status_due: Option<Instant>,
    /// The words of a usage limit that ended the turn, held back until its end is known.
    limit: Option<String>,
    /// When the full usage windows reset. It can be told before the turn ends, or after.
    reset: Option<Timestamp>,
    /// The last total seen. A resumed conversation starts from its earlier one.
    cost: Option<f64>,
}

pub(super) async fn drive(claude: &Claude, command: Command, launch: &Launch, wires: Wires) {
    let program = match launch.terminal.start(command) {
        Ok(program) => program,
        Err(error) => return wires.give_up(format!("cannot start claude: {error}")),
    };
    let mut driver = Driver {
        claude,
        program,
        launch,
        wires,
        started: false,
        stopping: false,
        tools_listed: false,
        waiting: None,
        unconfirmed: false,
        enter_at: None,
        stuck_at: Some(Instant::now() + launch.patience),
        in_turn: false,
        answered: false,
        joined: false,
        escape_at: None,
        transcript: None,
        read_at: None,
        calls: VecDeque::new(),
        box_is_dirty: false,
        status_due: None,
        limit: None,
        reset: None,
        cost: launch.resume.is_none().then_some(0.0),
    };
    driver.follow().await;
    driver.program.child.tree.stop(GRACE).await;
    driver.catch_up();
}

impl Driver<'_> {
    async fn follow(&mut self) {
        // A stop waits for the status line, or the last turn's cost would go uncounted.
        while !self.stopping || self.status_due.is_some() {
            if self.started
                && self.tools_listed
                && let Some(prompt) = self.waiting.take()
            {
                self.type_prompt(&prompt).await;
            }
            let due =
                [self.enter_at, self.stuck_at, self.status_due, self.read_at, self.escape_due()];
            let deadline = due.into_iter().flatten().min();
            tokio::select! {
                biased;
                order = self.wires.orders.recv() => match order {
                    Some(order) => self.obey(order),
                    None => return,
                },
                status = self.program.child.wait() => {
                    self.program.drain().await;
                    let screen = text::tail(&self.launch.terminal.screen_text(), 1000);
                    return self.wires.emit(Event::Crashed(format!("claude ended ({status})\n{screen}")));
                }
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    self.on_time(Instant::now()).await;
                }
            }
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Prompt(prompt) => self.waiting = Some(prompt),
            Order::Stop => {
                (self.stopping, self.waiting) = (true, None);
                (self.unconfirmed, self.enter_at) = (false, None);
                self.status_due = self.status_due.min(Some(Instant::now() + STATUS_LAG));
            }
            Order::Interrupt if self.in_turn || self.is_prompting() => {
                self.escape_at = Some(Instant::now() + SETTLE);
            }
            Order::Interrupt => {}
            Order::SampleUsage => self.keep_up(),
            Order::ToolsListed => self.tools_listed = true,
            Order::Hook(payload) => match Payload::deserialize(&payload) {
                Ok(Payload::Hook(hook)) => self.on_hook(hook),
                Ok(Payload::StatusLine { cost, rate_limits }) => {
                    let before = self.cost.replace(cost.total_cost_usd);
                    // `/clear` starts the total again.
                    let spent = before.map(|before| cost.total_cost_usd - before);
                    if let Some(spent) = spent.filter(|spent| *spent > 0.0) {
                        self.wires.emit(Event::Cost(spent));
                    }
                    self.keep_up();
                    if let Some(windows) = &rate_limits {
                        self.wires.emit(Event::Limits(hooks::limits(windows)));
                    }
                    self.reset = rate_limits.as_ref().and_then(hooks::reset_time).or(self.reset);
                    if self.limit.is_none() || self.reset.is_some() {
                        self.on_status();
                    }
                }
                Err(_) => {
                    tracing::warn!("a hook was not understood: {}", payload["hook_event_name"])
                }
            },
        }
        if self.started && self.tools_listed && !self.unconfirmed {
            self.stuck_at = None;
        }
    }

    fn is_prompting(&self) -> bool {
        self.waiting.is_some() || self.unconfirmed
    }

    fn escape_due(&self) -> Option<Instant> {
        self.escape_at.filter(|_| self.in_turn && !self.is_prompting())
    }

    fn on_status(&mut self) {
        self.status_due = None;
        if let Some(reason) = self.limit.take() {
            self.wires.emit(Event::TurnEnded(hooks::limited(self.reset, reason)));
        }
    }

    fn on_hook(&mut self, hook: Hook) {
        match hook {
            Hook::SessionStart { session_id, transcript_path } => {
                self.started = true;
                self.open_transcript(&session_id, transcript_path.clone());
                self.wires
                    .emit(Event::Conversation { id: session_id, transcript: transcript_path });
            }
            Hook::UserPromptSubmit { prompt } => {
                let ours = self.unconfirmed && prompt.contains(PREFIX.trim_end());
                if ours {
                    (self.unconfirmed, self.enter_at) = (false, None);
                }
                self.joined |= self.in_turn && ours;
                self.begin_turn(ours);
            }
            Hook::PreToolUse { tool_name, tool_input, tool_use_id, agent_id } => {
                // A repository's own Stop hook can send it back to work after ours has fired.
                if !self.in_turn && agent_id.is_none() {
                    self.begin_turn(false);
                }
                let (name, detail) =
                    (hooks::short_name(&tool_name), self.launch.detail(&tool_input));
                self.answered = true;
                self.announce_call(tool_use_id, Event::Tool { name, detail });
            }
            Hook::Notification { notification_type } => {
                if matches!(&*notification_type, "permission_prompt" | "elicitation_dialog") {
                    self.report_stuck();
                }
            }
            Hook::Stop { last_assistant_message, background_tasks } => {
                let background =
                    background_tasks.into_iter().map(|task| task.description).collect();
                let reply = last_assistant_message.unwrap_or_default();
                if self.has_prompt_queued() {
                    return self.wires.emit(Event::Remark(reply));
                }
                self.end_turn(TurnEnd::Done { reply, background });
            }
            Hook::StopFailure { error, last_assistant_message } if error == hooks::RATE_LIMIT => {
                self.on_limit(last_assistant_message.unwrap_or_default());
            }
            Hook::StopFailure { error, last_assistant_message } => {
                let failure = hooks::failure(&error, &last_assistant_message.unwrap_or_default());
                self.end_turn(TurnEnd::Failed(failure));
            }
            Hook::Interrupt {} => {
                self.box_is_dirty = true;
                self.end_turn(TurnEnd::Interrupted { forgotten: !self.answered });
            }
            Hook::PermissionRequest {} => {}
        }
    }

    /// A prompt that came too late to join a turn gets the next one, and no hook says so.
    fn has_prompt_queued(&mut self) -> bool {
        self.catch_up();
        let queued = self.transcript.as_ref().is_some_and(|reader| reader.queued > 0);
        std::mem::take(&mut self.joined) && queued
    }

    fn begin_turn(&mut self, prompted: bool) {
        self.answered &= self.in_turn;
        (self.in_turn, self.box_is_dirty, self.reset) = (true, false, None);
        self.escape_at = self.escape_at.map(|_| Instant::now() + SETTLE);
        self.wires.emit(Event::TurnStarted { prompted });
        self.catch_up();
    }

    fn end_turn(&mut self, end: TurnEnd) {
        (self.in_turn, self.status_due) = (false, Some(Instant::now() + STATUS_LAG));
        (self.joined, self.escape_at) = (false, self.escape_at.filter(|_| self.is_prompting()));
        self.catch_up();
        self.wires.emit(Event::TurnEnded(end));
    }

    fn on_limit(&mut self, reason: String) {
        let lag = if self.reset.is_some() { STATUS_LAG } else { LIMIT_LAG };
        (self.in_turn, self.status_due) = (false, Some(Instant::now() + lag));
        self.limit = Some(reason);
    }

    async fn type_prompt(&mut self, prompt: &str) {
        // A person may have left a draft, and after a `!` the prompt would run as a command.
        if self.launch.terminal.take_typed() | std::mem::take(&mut self.box_is_dirty) {
            for key in paste::CLEAR {
                sleep(SETTLE).await;
                self.press(key).await;
            }
        }
        let keys = paste::keystrokes(prompt);
        // If it has died or stopped reading, the exit or the deadline will say so.
        let _ = tokio::time::timeout(self.launch.patience, self.program.write(&keys)).await;
        (self.unconfirmed, self.enter_at) = (true, Some(Instant::now() + SETTLE));
        self.stuck_at = Some(Instant::now() + self.launch.patience);
    }

    async fn on_time(&mut self, now: Instant) {
        if self.read_at.is_some_and(|at| at <= now) {
            self.keep_up();
        }
        if self.escape_due().is_some_and(|at| at <= now) {
            // Only once: a second press would open a menu.
            (self.escape_at, self.box_is_dirty) = (None, true);
            self.press(b"\x1b").await;
        }
        if self.status_due.is_some_and(|at| at <= now) {
            self.on_status();
        }
        if self.stuck_at.take_if(|at| *at <= now).is_some() {
            // Enter is not pressed again, but a person's own Enter still confirms the prompt.
            self.enter_at = None;
            self.report_stuck();
        }
        if self.enter_at.is_some_and(|at| at <= now) {
            self.enter_at = Some(now + ENTER_AGAIN);
            self.press(b"\r").await;
        }
    }

    async fn press(&mut self, key: &[u8]) {
        let _ = tokio::time::timeout(ENTER_AGAIN, self.program.write(key)).await;
    }

    fn report_stuck(&self) {
        self.wires.emit(Event::Stuck { screen: self.launch.terminal.screen_text() });
    }
}
