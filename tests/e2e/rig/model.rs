//! A scripted Messages API on loopback, so that the real Claude Code runs with no account.

use std::sync::{Arc, Mutex};

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderName, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::{World, real_programs};

#[derive(Clone)]
pub enum Step {
    Say(String),
    Call(String, Value),
    /// An HTTP error, with its headers.
    Fail(u16, Vec<(&'static str, String)>),
}

pub fn say(text: &str) -> Step {
    Step::Say(text.to_owned())
}

pub fn bash(command: &str) -> Step {
    Step::Call("Bash".to_owned(), json!({ "command": command }))
}

/// A call to one of our tools.
pub fn tool(name: &str, arguments: Value) -> Step {
    Step::Call(format!("mcp__conveyor__{name}"), arguments)
}

/// The steps of a planner that does all that it must.
pub fn planning() -> Vec<Step> {
    vec![
        tool("update_task", json!({ "plan": "Write the file." })),
        tool("update_task_properties", json!({ "storyPoints": 1, "risk": "low" })),
        tool("finish_planning", json!({})),
        say("Planned."),
    ]
}

/// Each role's steps, played in order, one for each request.
#[derive(Default)]
pub struct Script {
    pub planner: Vec<Step>,
    /// For any role that can open a pull request.
    pub builder: Vec<Step>,
    pub reviewer: Vec<Step>,
}

#[derive(Default)]
struct Playback {
    script: Script,
    requests: Vec<Value>,
}

pub struct Model {
    pub url: String,
    playback: Arc<Mutex<Playback>>,
    _stop: tokio::sync::oneshot::Sender<()>,
}

impl Model {
    pub fn start(script: Script) -> Self {
        let playback = Arc::new(Mutex::new(Playback { script, requests: Vec::new() }));
        let app = Router::new().route("/v1/messages", axum::routing::post(answer));
        let app = app.layer(DefaultBodyLimit::disable()).with_state(playback.clone());
        let (address, _stop) = super::serve(app);
        Self { url: format!("http://{address}"), playback, _stop }
    }

    /// Starts a model, and gives the world the pinned Claude Code and a dummy token for it.
    pub fn for_world(world: &World, script: Script) -> Self {
        let model = Self::start(script);
        let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
        let package = format!("node_modules/@anthropic-ai/claude-code-linux-{arch}");
        world.install("claude", real_programs().join(package).join("claude"));
        world.set("ANTHROPIC_BASE_URL", &model.url);
        world.set("ANTHROPIC_AUTH_TOKEN", "dummy");
        world.set("CLAUDE_CODE_MAX_RETRIES", "0");
        model
    }

    /// The requests that offered tools, which are those of a conversation.
    pub fn requests(&self) -> Vec<Value> {
        self.playback.lock().unwrap().requests.clone()
    }

    /// The messages of the last request, as JSON text.
    pub fn last_conversation(&self) -> String {
        self.requests().last().expect("no request was made")["messages"].to_string()
    }
}

pub fn offered(request: &Value) -> Vec<&str> {
    request["tools"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|tool| tool["name"].as_str())
        .collect()
}

async fn answer(
    State(playback): State<Arc<Mutex<Playback>>>,
    Json(request): Json<Value>,
) -> Response {
    let Playback { script, requests } = &mut *playback.lock().unwrap();
    let tools = offered(&request);
    let roles = [
        ("mcp__conveyor__finish_planning", &mut script.planner),
        ("mcp__conveyor__create_pull_request", &mut script.builder),
        ("mcp__conveyor__submit_review", &mut script.reviewer),
    ];
    let steps = roles.into_iter().find(|(tool, steps)| tools.contains(tool) && !steps.is_empty());
    let step = steps.map_or_else(|| say("Nothing more."), |(_, steps)| steps.remove(0));
    if !tools.is_empty() {
        requests.push(request.clone());
    }
    let id = uuid::Uuid::new_v4().simple();
    let (block, delta, stop) = match step {
        Step::Fail(status, headers) => {
            let headers =
                headers.into_iter().map(|(name, value)| (HeaderName::from_static(name), value));
            let body =
                json!({ "type": "error", "error": { "type": "api_error", "message": "scripted" } });
            return (StatusCode::from_u16(status).unwrap(), AppendHeaders(headers), Json(body))
                .into_response();
        }
        Step::Say(text) => (
            json!({ "type": "text", "text": "" }),
            json!({ "type": "text_delta", "text": text }),
            "end_turn",
        ),
        Step::Call(name, input) => (
            json!({ "type": "tool_use", "id": format!("toolu_{id}"), "name": name, "input": {} }),
            json!({ "type": "input_json_delta", "partial_json": input.to_string() }),
            "tool_use",
        ),
    };
    let usage = json!({ "input_tokens": 10_000, "output_tokens": 100 });
    let message = json!({
        "id": format!("msg_{id}"), "type": "message", "role": "assistant",
        "model": request["model"], "content": [], "usage": usage,
    });
    let events = [
        json!({ "type": "message_start", "message": message }),
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": stop }, "usage": usage }),
        json!({ "type": "message_stop" }),
    ];
    let frames = events
        .map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()));
    ([("content-type", "text/event-stream")], frames.concat()).into_response()
}
