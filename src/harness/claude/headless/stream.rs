//! The lines that Claude Code reads and writes in its stream-JSON mode.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::harness::PREFIX;
use crate::protocol::{Timestamp, Tokens, UsageLimit};
use crate::rules::text;

pub(super) const FLAGS: [&str; 4] =
    ["--print", "--input-format=stream-json", "--output-format=stream-json", "--verbose"];

pub(super) fn prompt(id: &str, text: &str) -> Value {
    let message = json!({ "role": "user", "content": format!("{PREFIX}{text}") });
    json!({ "type": "user", "uuid": id, "message": message })
}

pub(super) fn interrupt() -> Value {
    control(json!({ "subtype": "interrupt" }))
}

/// Unless it is `detached`, what is sent after it waits for its answer.
pub(super) fn ask_usage(detached: bool) -> Value {
    control(json!({ "subtype": "get_usage", "skip_behaviors": true, "detached": detached }))
}

fn control(request: Value) -> Value {
    json!({ "type": "control_request", "request_id": crate::process::unique(), "request": request })
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Line {
    System(System),
    /// What has become of one of our prompts.
    CommandLifecycle {
        command_uuid: String,
        state: String,
    },
    Assistant(Spoken),
    User(Spoken),
    RateLimitEvent {
        rate_limit_info: RateLimit,
    },
    ControlResponse {
        response: Control,
    },
    Result(Outcome),
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub(super) enum System {
    /// Every turn begins with it.
    Init {},
    BackgroundTasksChanged {
        tasks: Vec<super::hooks::Task>,
    },
    ApiRetry {
        attempt: u32,
        max_retries: u32,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub(super) struct Spoken {
    pub message: Message,
    /// Set inside one of its own subagents.
    pub parent_tool_use_id: Option<String>,
    /// The kind of failure that this message stands for.
    pub error: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Message {
    pub content: Content,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Content {
    Text(String),
    Blocks(Vec<Block>),
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Block {
    Text {
        text: String,
    },
    ToolUse {
        name: String,
        input: Value,
    },
    ToolResult {
        content: Option<Content>,
        is_error: Option<bool>,
    },
    #[serde(other)]
    Other,
}

impl Content {
    pub fn blocks(self) -> Vec<Block> {
        match self {
            Self::Text(text) => vec![Block::Text { text }],
            Self::Blocks(blocks) => blocks,
        }
    }

    pub fn text(self) -> String {
        let text = |block| if let Block::Text { text } = block { Some(text) } else { None };
        self.blocks().into_iter().filter_map(text).collect::<Vec<_>>().join("\n")
    }
}

#[derive(Deserialize)]
pub(super) struct Control {
    pub response: Option<Answer>,
}

#[derive(Deserialize)]
pub(super) struct Answer {
    pub session: Option<Totals>,
}

#[derive(Deserialize)]
pub(super) struct Outcome {
    pub is_error: bool,
    pub result: Option<String>,
    #[serde(default)]
    pub errors: Vec<String>,
    pub terminal_reason: Option<String>,
    #[serde(flatten)]
    pub totals: Totals,
}

impl Outcome {
    pub fn was_interrupted(&self) -> bool {
        self.terminal_reason.as_ref().is_some_and(|reason| reason.starts_with("aborted"))
    }
}

/// What the conversation has used so far, its own subagents included.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Totals {
    pub total_cost_usd: f64,
    #[serde(alias = "modelUsage")]
    model_usage: BTreeMap<String, ModelUsage>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ModelUsage {
    input_tokens: u64,
    output_tokens: u64,
    cache_read_input_tokens: u64,
    cache_creation_input_tokens: u64,
}

impl Totals {
    fn tokens(&self) -> Tokens {
        let of_model = |used: &ModelUsage| Tokens {
            input: used.input_tokens,
            output: used.output_tokens,
            cache_read: used.cache_read_input_tokens,
            cache_write: used.cache_creation_input_tokens,
        };
        self.model_usage.values().map(of_model).fold(Tokens::default(), |sum, more| sum + more)
    }

    pub fn tokens_since(&self, before: &Self) -> Tokens {
        let (now, before) = (self.tokens(), before.tokens());
        Tokens {
            input: now.input.saturating_sub(before.input),
            output: now.output.saturating_sub(before.output),
            cache_read: now.cache_read.saturating_sub(before.cache_read),
            cache_write: now.cache_write.saturating_sub(before.cache_write),
        }
    }
}

/// Its times are seconds since the Unix epoch.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct RateLimit {
    status: String,
    resets_at: Option<u64>,
    unified_windows: BTreeMap<String, Window>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Window {
    /// From 0 to 1.
    utilization: f64,
    resets_at: u64,
}

impl RateLimit {
    /// When requests will be taken again, if they are being turned away.
    pub fn reset(&self) -> Option<Timestamp> {
        self.resets_at.filter(|_| self.status == "rejected").map(|at| at.saturating_mul(1000))
    }

    pub fn limits(&self) -> Vec<UsageLimit> {
        let limit = |(name, window): (&String, &Window)| UsageLimit {
            window: text::one_line(name, 40),
            used_percent: window.utilization * 100.0,
            resets_at: window.resets_at.saturating_mul(1000),
        };
        self.unified_windows.iter().take(8).map(limit).collect()
    }
}
