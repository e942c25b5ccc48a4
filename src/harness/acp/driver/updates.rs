//! Puts the pieces that an agent streams back together: words, tool calls and cost.

use std::collections::HashMap;

use agent_client_protocol::v1::schema::{
    ContentChunk, Cost, MessageId, RequestPermissionOutcome, RequestPermissionRequest,
    RequestPermissionResponse, SessionNotification, SessionUpdate, ToolCall, ToolCallId,
    ToolCallStatus, ToolCallUpdate,
};

use super::Driver;
use crate::harness::Event;
use crate::harness::acp::calls::{self, Call};
use crate::harness::acp::journal::Entry;
use crate::rules::permission::{self, Act};

/// An agent that talks on and on has its words passed on in parts of about this size.
const WORDS_BYTES: usize = 1024 * 1024;

#[derive(Default)]
pub(super) struct Turn {
    /// The prompt, until the agent has shown that it has it.
    pub unanswered: Option<String>,
    /// What it has said since its last tool call, and how much of that the terminal has.
    said: String,
    shown: usize,
    message: Option<MessageId>,
    calls: HashMap<ToolCallId, Call>,
}

impl Turn {
    pub fn new(prompt: String) -> Self {
        Self { unanswered: Some(prompt), ..Self::default() }
    }
}

impl Driver<'_> {
    pub(super) fn on_update(
        &mut self,
        SessionNotification { session_id, update, .. }: SessionNotification,
    ) {
        match update {
            _ if session_id != self.session => {}
            SessionUpdate::AgentMessageChunk(chunk) => self.on_words(chunk),
            SessionUpdate::AgentThoughtChunk(_) => self.on_answered(),
            SessionUpdate::ToolCall(call) => drop(self.on_call(call.into(), false)),
            SessionUpdate::ToolCallUpdate(update) => drop(self.on_call(update, false)),
            SessionUpdate::UsageUpdate(usage) => {
                usage.cost.into_iter().for_each(|it| self.count(it))
            }
            _ => {}
        }
    }

    pub(super) fn on_permission(
        &mut self,
        request: RequestPermissionRequest,
    ) -> RequestPermissionResponse {
        let (role, confined) = (self.launch.role, self.launch.context.confinement.is_some());
        let act = self.on_call(request.tool_call, true).filter(|_| self.cancel_at.is_none());
        RequestPermissionResponse::new(act.map_or(RequestPermissionOutcome::Cancelled, |act| {
            let allowed = permission::allows(act, role.writes(), confined);
            if !allowed {
                self.narrator.result(&format!("Refused: a {role} session changes no files."), true);
            }
            calls::pick(&request.options, allowed)
        }))
    }

    fn on_words(&mut self, chunk: ContentChunk) {
        self.on_answered();
        let (Some(turn), Some(text)) = (&mut self.turn, calls::text_of(&chunk.content)) else {
            return;
        };
        let before = turn.said.len();
        if std::mem::replace(&mut turn.message, chunk.message_id) != turn.message && before > 0 {
            let breaks = turn.said.len() - turn.said.trim_end_matches('\n').len();
            turn.said += &"\n".repeat(2usize.saturating_sub(breaks));
        }
        turn.said += text;
        if let Some(end) = turn.said[before..].rfind('\n').map(|at| before + at + 1) {
            self.narrator.words(&turn.said[turn.shown..end]);
            turn.shown = end;
        }
        // Between words, so that no token is cut in two and slips past the mask.
        if turn.said.len() > WORDS_BYTES && turn.said.ends_with(char::is_whitespace) {
            self.remark();
        }
    }

    /// What it has said since this was last asked.
    pub(super) fn take_words(&mut self) -> String {
        let Some(turn) = &mut self.turn else { return String::new() };
        self.narrator.words(&turn.said[std::mem::take(&mut turn.shown)..]);
        let text = std::mem::take(&mut turn.said).trim().to_owned();
        if !text.is_empty() {
            self.journal.add(Entry::Assistant { text: text.clone() });
        }
        text
    }

    pub(super) fn remark(&mut self) {
        let words = self.take_words();
        if !words.is_empty() {
            self.wires.emit(Event::Remark(words));
        }
    }

    /// Tells of a call once its arguments are known. Outside a turn there is none to tell of.
    fn on_call(&mut self, update: ToolCallUpdate, asks: bool) -> Option<Act> {
        self.on_answered();
        let ToolCallUpdate { tool_call_id: id, fields, .. } = update;
        let mut call = self.turn.as_mut()?.calls.remove(&id).unwrap_or_else(|| {
            let title = fields.title.clone().unwrap_or_default();
            Call::new(ToolCall::new(id.clone(), title).name(fields.name.clone()))
        });
        call.known.update(fields);
        let (act, status) = (call.act(), call.known.status);
        let (name, detail) = call.describe(self.launch);
        let is_known = asks || status != ToolCallStatus::Pending || !detail.is_empty();
        if is_known && !std::mem::replace(&mut call.announced, true) {
            self.remark();
            self.narrator.call(&name, &detail);
            self.journal.add(Entry::Tool { name: name.clone(), detail: detail.clone() });
            self.wires.emit(Event::Tool { name, detail });
        }
        if matches!(status, ToolCallStatus::Completed | ToolCallStatus::Failed) {
            self.narrator.result(&call.output(), status == ToolCallStatus::Failed);
            call.known.content.clear();
            (call.known.raw_input, call.known.raw_output) = (None, None);
        }
        self.turn.as_mut()?.calls.insert(id, call);
        Some(act)
    }

    /// The amount is the session's running total, which some agents start again with each process.
    fn count(&mut self, Cost { amount: total, currency, .. }: Cost) {
        if !currency.eq_ignore_ascii_case("USD") || total <= 0.0 {
            return;
        }
        self.on_answered();
        let before = Some(self.journal.cost).filter(|before| *before <= total).unwrap_or(0.0);
        if total > before {
            self.journal.add(Entry::Cost { total });
            self.wires.emit(Event::Cost(total - before));
        }
    }
}
