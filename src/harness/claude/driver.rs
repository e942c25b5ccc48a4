//! Follows one Claude Code process: waits until it is ready, types prompts, and reports turns.

use std::time::Duration;

use serde::Deserialize;
use tokio::time::{Instant, sleep_until};

use super::hooks::{self, Hook, Payload};
use super::paste;
use crate::harness::{Event, GRACE, Launch, Order, TurnEnd, Wires};
use crate::protocol::{Failure, Stage};
use crate::rules::text;
use crate::terminal::Program;

/// The TUI needs a moment to take in our tools and a paste before Enter means "submit".
const SETTLE: Duration = Duration::from_millis(200);
const ENTER_AGAIN: Duration = Duration::from_secs(1);
/// The status line, which has the cost and the usage limits, lags the end of a turn.
const STATUS_LAG: Duration = Duration::from_millis(1500);
/// For a limit whose end the agent does not tell.
const UNKNOWN_LIMIT_MS: u64 = 5 * 60 * 1000;
/// Failures that another try will not mend.
const PERMANENT: &[&str] =
    &["authentication_failed", "billing_error", "invalid_request", "model_not_found"];

struct Driver<'a> {
    program: Program,
    launch: &'a Launch,
    wires: Wires,
    started: bool,
    stopping: bool,
    tools_listed: bool,
    /// A prompt that has not been typed.
    waiting: Option<String>,
    /// When to press Enter for a prompt that has been typed and not confirmed.
    enter_at: Option<Instant>,
    stuck_at: Option<Instant>,
    in_turn: bool,
    /// An interrupted prompt may be back in the input box.
    box_is_dirty: bool,
    status_due: Option<Instant>,
    /// The turn ended on a usage limit, and the next status line says until when.
    limited: bool,
    /// The last total seen. A resumed conversation starts from its earlier one.
    cost: Option<f64>,
}

pub(super) async fn drive(program: Program, launch: &Launch, wires: Wires) {
    let mut driver = Driver {
        program,
        launch,
        wires,
        started: false,
        stopping: false,
        tools_listed: false,
        waiting: None,
        enter_at: None,
        stuck_at: Some(Instant::now() + launch.patience),
        in_turn: false,
        box_is_dirty: false,
        status_due: None,
        limited: false,
        cost: launch.resume.is_none().then_some(0.0),
    };
    driver.follow().await;
    driver.program.child.tree.stop(GRACE).await;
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
            let deadline =
                [self.enter_at, self.stuck_at, self.status_due].into_iter().flatten().min();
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
            Order::Stop => (self.stopping, self.waiting, self.enter_at) = (true, None, None),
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
                    let until = rate_limits.as_ref().and_then(hooks::reset_time);
                    if !self.limited || until.is_some() {
                        self.on_status(until);
                    }
                }
                Err(_) => {
                    tracing::warn!("a hook was not understood: {}", payload["hook_event_name"])
                }
            },
        }
        if self.started && self.tools_listed && self.enter_at.is_none() {
            self.stuck_at = None;
        }
    }

    fn on_status(&mut self, reset: Option<u64>) {
        self.status_due = None;
        if std::mem::take(&mut self.limited) {
            let until = reset.unwrap_or_else(|| crate::process::now() + UNKNOWN_LIMIT_MS);
            self.wires.emit(Event::TurnEnded(TurnEnd::Limited { until }));
        }
    }

    fn on_hook(&mut self, hook: Hook) {
        match hook {
            Hook::SessionStart { session_id, transcript_path } => {
                self.started = true;
                self.wires
                    .emit(Event::Conversation { id: session_id, transcript: transcript_path });
            }
            Hook::UserPromptSubmit { prompt } => {
                let ours = self.enter_at.take_if(|_| prompt.contains(paste::PREFIX.trim_end()));
                self.begin_turn(ours.is_some());
            }
            Hook::PreToolUse { tool_name, tool_input, agent_id } => {
                // A repository's own Stop hook can send it back to work after ours has fired.
                if !self.in_turn && agent_id.is_none() {
                    self.begin_turn(false);
                }
                let name = tool_name.trim_start_matches("mcp__conveyor__").to_owned();
                let here = format!("{}/", self.launch.context.dir.display());
                let detail = hooks::detail(&tool_input).replace(&here, "");
                self.wires.emit(Event::Tool { name, detail });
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
                self.end_turn(Some(TurnEnd::Done { reply, background }));
            }
            Hook::StopFailure { error, .. } if error == "rate_limit" => self.end_turn(None),
            Hook::StopFailure { error, last_assistant_message } => {
                let reason = format!("{} ({error})", last_assistant_message.unwrap_or_default());
                let retryable = !PERMANENT.contains(&&*error);
                self.end_turn(Some(TurnEnd::Failed(Failure {
                    stage: Stage::Agent,
                    reason,
                    retryable,
                })));
            }
            Hook::Interrupt {} => {
                self.box_is_dirty = true;
                self.end_turn(Some(TurnEnd::Interrupted));
            }
            Hook::PermissionRequest {} => {}
        }
    }

    fn begin_turn(&mut self, prompted: bool) {
        (self.in_turn, self.box_is_dirty) = (true, false);
        self.wires.emit(Event::TurnStarted { prompted });
    }

    /// `None` is a usage limit, which is reported once its end is known.
    fn end_turn(&mut self, end: Option<TurnEnd>) {
        (self.in_turn, self.limited) = (false, end.is_none());
        self.status_due = Some(Instant::now() + STATUS_LAG);
        if let Some(end) = end {
            self.wires.emit(Event::TurnEnded(end));
        }
    }

    async fn type_prompt(&mut self, prompt: &str) {
        let clear: &[u8] = if std::mem::take(&mut self.box_is_dirty) { b"\x03" } else { b"" };
        let keys = [clear, &paste::keystrokes(prompt)].concat();
        // If it has died or stopped reading, the exit or the deadline will say so.
        let _ = tokio::time::timeout(self.launch.patience, self.program.write(&keys)).await;
        self.enter_at = Some(Instant::now() + SETTLE);
        self.stuck_at = Some(Instant::now() + self.launch.patience);
    }

    async fn on_time(&mut self, now: Instant) {
        if self.status_due.is_some_and(|at| at <= now) {
            self.on_status(None);
        }
        if self.stuck_at.take_if(|at| *at <= now).is_some() {
            // Enter is not pressed again, but a person's own Enter still confirms the prompt.
            self.enter_at = self.enter_at.map(|_| now + Duration::from_secs(365 * 24 * 3600));
            self.report_stuck();
        }
        if self.enter_at.is_some_and(|at| at <= now) {
            self.enter_at = Some(now + ENTER_AGAIN);
            let _ = tokio::time::timeout(ENTER_AGAIN, self.program.write(b"\r")).await;
        }
    }

    fn report_stuck(&self) {
        self.wires.emit(Event::Stuck { screen: self.launch.terminal.screen_text() });
    }
}
