//! What Claude Code passes to its hooks and its status line, and what we answer.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};

use super::questions;
use crate::harness::{Ask, TurnEnd};
use crate::protocol::{Failure, Role, Stage, Timestamp, UsageLimit};

pub(super) const GUARD: &str = "PreToolUse";
pub(super) const EVENTS: &[&str] = &[
    "SessionStart",
    "UserPromptSubmit",
    GUARD,
    "PermissionRequest",
    "Notification",
    "Stop",
    "StopFailure",
    "Interrupt",
];
/// The kind of failure that is a usage limit.
pub(super) const RATE_LIMIT: &str = "rate_limit";
/// For a limit whose end the agent does not tell.
const UNKNOWN_LIMIT_MS: u64 = 5 * 60 * 1000;
/// Failures that another try will not mend.
const PERMANENT: &[&str] =
    &["authentication_failed", "billing_error", "invalid_request", "model_not_found"];
const WRITING_TOOLS: &[&str] = &["Edit", "Write", "NotebookEdit", "EnterWorktree"];

#[derive(Debug, Deserialize)]
#[serde(untagged)]
pub(super) enum Payload {
    Hook(Hook),
    StatusLine { cost: Cost, rate_limits: Option<BTreeMap<String, Window>> },
}

#[derive(Debug, Deserialize)]
#[serde(tag = "hook_event_name")]
pub(super) enum Hook {
    SessionStart {
        session_id: String,
        transcript_path: PathBuf,
    },
    UserPromptSubmit {
        prompt: String,
    },
    PreToolUse {
        tool_name: String,
        #[serde(default)]
        tool_input: Value,
        #[serde(default)]
        tool_use_id: String,
        /// Set inside one of its own subagents.
        agent_id: Option<String>,
    },
    PermissionRequest {},
    Notification {
        notification_type: String,
    },
    Stop {
        last_assistant_message: Option<String>,
        #[serde(default)]
        background_tasks: Vec<Task>,
    },
    StopFailure {
        error: String,
        last_assistant_message: Option<String>,
    },
    Interrupt {},
}

#[derive(Debug, Deserialize)]
pub(super) struct Task {
    #[serde(default)]
    pub description: String,
}

#[derive(Debug, Deserialize)]
pub(super) struct Cost {
    pub total_cost_usd: f64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Window {
    used_percentage: f64,
    /// Seconds since the Unix epoch.
    resets_at: u64,
}

/// When every usage window that is full will have reset.
pub(super) fn reset_time(windows: &BTreeMap<String, Window>) -> Option<Timestamp> {
    let full = windows.values().filter(|window| window.used_percentage >= 100.0);
    full.map(|window| window.resets_at.saturating_mul(1000)).max()
}

pub(super) fn limits(windows: &BTreeMap<String, Window>) -> Vec<UsageLimit> {
    let limit = |(name, window): (&String, &Window)| UsageLimit {
        window: crate::rules::text::one_line(name, 40),
        used_percent: window.used_percentage,
        resets_at: window.resets_at.saturating_mul(1000),
    };
    windows.iter().take(8).map(limit).collect()
}

/// A turn's failure, from the kind and the words that `StopFailure` gives.
pub(super) fn failure(kind: &str, message: &str) -> Failure {
    let status =
        message.split_once("API Error: ").and_then(|(_, rest)| rest.get(..3)?.parse().ok());
    let refused = matches!(status, Some(400..=407 | 410..=428u16));
    let retryable = !refused && !PERMANENT.contains(&kind);
    Failure { stage: Stage::Agent, reason: format!("{message} ({kind})"), retryable }
}

/// The end of a turn that met a usage limit. `reset` is when that is said to end.
pub(super) fn limited(reset: Option<Timestamp>, reason: String) -> TurnEnd {
    let until = reset.unwrap_or_else(|| crate::process::now() + UNKNOWN_LIMIT_MS);
    TurnEnd::Limited { until, reason }
}

/// The failure, if `words` say that one of the repository's hooks turned the prompt away.
pub(super) fn blocked(words: &str) -> Option<Failure> {
    let why = words.split("\n\nOriginal prompt").next()?;
    let reason = format!("a hook of the repository's blocked the prompt. {why}");
    why.starts_with("UserPromptSubmit operation blocked")
        .then(|| Failure::permanent(Stage::Agent, reason))
}

/// Our own tools go by the names that they have everywhere else.
pub(super) fn short_name(tool: &str) -> String {
    tool.trim_start_matches("mcp__conveyor__").to_owned()
}

pub(super) async fn answer(role: Role, payload: &Value, ask: Ask<'_>) -> Result<Value, String> {
    match Hook::deserialize(payload) {
        Ok(Hook::PreToolUse { tool_name, .. })
            if !role.writes() && WRITING_TOOLS.contains(&&*tool_name) =>
        {
            Err(format!("a {role} session changes no files"))
        }
        Ok(Hook::PreToolUse { tool_name, tool_input, .. })
            if tool_name == questions::TOOL && role != Role::Adhoc =>
        {
            Ok(json!({ "hookSpecificOutput": {
                "hookEventName": GUARD,
                "permissionDecision": "allow",
                "updatedInput": questions::answered(tool_input, ask).await?,
            }}))
        }
        // No one is at this terminal, so the dialog would wait for ever.
        Ok(Hook::PermissionRequest {}) if role != Role::Adhoc => {
            Ok(json!({ "hookSpecificOutput": {
                "hookEventName": "PermissionRequest",
                "decision": {
                    "behavior": "deny",
                    "message": "This needs a person's approval, and no one is here. Find another way.",
                },
            }}))
        }
        _ => Ok(Value::Null),
    }
}
