//! A scripted Messages API on loopback, so that real agents run with no account.

use std::sync::{Arc, Mutex};

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{World, real_programs, wait_for, wait_until};

const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };

#[derive(Clone)]
pub enum Step {
    Say(String),
    Call(String, Value),
    /// Words, and then this step, in one message.
    Prefaced(String, Box<Step>),
    /// An HTTP error, with its headers.
    Fail(u16, Vec<(&'static str, String)>),
    /// A subscription's usage limit that resets this much later.
    Limit {
        seconds: u64,
    },
    /// Not played until [`Model::release`].
    Held(Box<Step>),
}

pub fn say(text: &str) -> Step {
    Step::Say(text.to_owned())
}

pub fn bash(command: &str) -> Step {
    call("Bash", json!({ "command": command }))
}

/// A call to one of Claude Code's own tools.
pub fn call(name: &str, input: Value) -> Step {
    Step::Call(name.to_owned(), input)
}

pub fn held(step: Step) -> Step {
    Step::Held(Box::new(step))
}

/// A call to one of our tools.
pub fn tool(name: &str, arguments: Value) -> Step {
    Step::Call(format!("mcp__conveyor__{name}"), arguments)
}

pub fn open_pull_request() -> Step {
    tool("create_pull_request", json!({ "title": "Add a flag", "body": "It adds one." }))
}

/// The steps of a builder that does all that it must.
pub fn building() -> Vec<Step> {
    vec![bash("echo on >flag.txt"), open_pull_request(), say("Built.")]
}

/// The steps of a builder whose `flag.txt` is right only at the second try.
pub fn mending() -> Vec<Step> {
    vec![
        bash("echo wrong >flag.txt"),
        open_pull_request(),
        bash("echo right >flag.txt"),
        open_pull_request(),
        say("Done."),
    ]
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
    /// For the conversation that has all of these words in it, whatever its role.
    pub tasks: Vec<(Vec<String>, Vec<Step>)>,
}

impl Script {
    pub fn planner(planner: Vec<Step>) -> Self {
        Self { planner, ..Self::default() }
    }

    pub fn builder(builder: Vec<Step>) -> Self {
        Self { builder, ..Self::default() }
    }
}

#[derive(Default)]
struct Playback {
    script: Script,
    requests: Vec<Value>,
    /// Those of reviewers and subagents, which come at any time between the others.
    side_requests: Vec<Value>,
    /// Dropping it releases the step that is held.
    hold: Option<oneshot::Sender<()>>,
}

impl Playback {
    fn next_step(&mut self, request: &Value) -> Step {
        let tools = offered(request);
        if offers(request, "submit_review") || offers(request, "subagent_done") {
            self.side_requests.push(request.clone());
        } else if !tools.is_empty() {
            self.requests.push(request.clone());
        }
        let (script, said) = (&mut self.script, request["messages"].to_string());
        let is_its =
            |words: &[String]| !tools.is_empty() && words.iter().all(|it| said.contains(it));
        let tasks = script.tasks.iter_mut().map(|(words, steps)| (is_its(words), steps));
        let roles = [
            (offers(request, "finish_planning"), &mut script.planner),
            (offers(request, "create_pull_request"), &mut script.builder),
            (offers(request, "submit_review"), &mut script.reviewer),
        ];
        let steps = tasks.chain(roles).find(|(fits, steps)| *fits && !steps.is_empty());
        let step = steps.map_or_else(|| say("Nothing more."), |(_, steps)| steps.remove(0));
        if tools.contains(&"conveyor_get_task") { step.for_opencode() } else { step }
    }
}

impl Step {
    /// Scripts use Claude Code's names.
    fn for_opencode(self) -> Self {
        match self {
            Self::Call(name, mut input) => {
                if let Some(path) = input.get("file_path").cloned() {
                    input["filePath"] = path;
                }
                Self::Call(name.replace("mcp__conveyor__", "conveyor_").to_lowercase(), input)
            }
            Self::Prefaced(text, step) => Self::Prefaced(text, Box::new(step.for_opencode())),
            Self::Held(step) => held(step.for_opencode()),
            other => other,
        }
    }
}

pub struct Model {
    pub url: String,
    playback: Arc<Mutex<Playback>>,
    _stop: oneshot::Sender<()>,
}

impl Model {
    pub fn start(script: Script) -> Self {
        let playback = Arc::new(Mutex::new(Playback { script, ..Playback::default() }));
        let app = Router::new().route("/v1/messages", axum::routing::post(answer));
        let app = app.layer(DefaultBodyLimit::disable()).with_state(playback.clone());
        let (address, _stop) = super::serve(app);
        Self { url: format!("http://{address}"), playback, _stop }
    }

    /// Starts a model, and gives the world the pinned Claude Code and a dummy token for it.
    pub fn for_world(world: &World, script: Script) -> Self {
        let model = Self::start(script);
        let package = format!("node_modules/@anthropic-ai/claude-code-linux-{ARCH}");
        world.install("claude", real_programs().join(package).join("claude"));
        world.set("ANTHROPIC_BASE_URL", &model.url);
        world.set("ANTHROPIC_AUTH_TOKEN", "dummy");
        world.set("CLAUDE_CODE_MAX_RETRIES", "0");
        model.surround(world)
    }

    /// The same, with the pinned OpenCode as the world's agent.
    pub fn for_opencode(world: &World, script: Script) -> Self {
        let model = Self::start(script);
        let package = format!("node_modules/opencode-linux-{ARCH}");
        world.install("opencode", real_programs().join(package).join("bin/opencode"));
        let provider =
            json!({ "anthropic": { "options": { "baseURL": format!("{}/v1", model.url) } } });
        let config = json!({
            "model": "anthropic/claude-sonnet-4-5", "provider": provider,
            "autoupdate": false, "share": "disabled",
        });
        world.set("OPENCODE_CONFIG_CONTENT", config.to_string());
        world.set("OPENCODE_DISABLE_MODELS_FETCH", "1");
        world.set("ANTHROPIC_API_KEY", "dummy");
        world.set("CONVEYOR_AGENT", "acp");
        world.set("CONVEYOR_AGENT_COMMAND", "opencode acp");
        model.surround(world)
    }

    fn surround(self, world: &World) -> Self {
        world.set("CONVEYOR_START_TIMEOUT", "100s");
        // A dead end for whatever else it might want from the network.
        world.set("HTTPS_PROXY", &self.url);
        world.set("NO_PROXY", "127.0.0.1");
        self
    }

    /// The requests of the card's own conversation, each with the `credential` that it came with.
    pub fn requests(&self) -> Vec<Value> {
        self.playback.lock().unwrap().requests.clone()
    }

    /// The requests of reviewers and subagents. No other method sees them.
    pub fn side_requests(&self) -> Vec<Value> {
        self.playback.lock().unwrap().side_requests.clone()
    }

    /// Waits for the first request whose messages have `text` in them.
    #[track_caller]
    pub fn wait_for_request(&self, text: &str) -> Value {
        wait_for(text, || first_with(&self.playback.lock().unwrap().requests, text))
    }

    #[track_caller]
    pub fn wait_until_held(&self) {
        wait_until("a held step", || self.playback.lock().unwrap().hold.is_some());
    }

    pub fn release(&self) {
        self.playback.lock().unwrap().hold.take().expect("no step is held");
    }

    /// The daemon's prompts in the last request.
    pub fn prompts(&self) -> Vec<String> {
        prompts(self.requests().last().expect("no request was made"))
    }

    /// The messages of the last request, as JSON text.
    pub fn last_conversation(&self) -> String {
        self.requests().last().expect("no request was made")["messages"].to_string()
    }
}

/// The first of `requests` whose messages have `text` in them.
pub fn first_with(requests: &[Value], text: &str) -> Option<Value> {
    requests.iter().find(|request| request["messages"].to_string().contains(text)).cloned()
}

pub fn offered(request: &Value) -> Vec<&str> {
    request["tools"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|tool| tool["name"].as_str())
        .collect()
}

/// Whether it offers this tool of ours, as any agent spells it.
pub fn offers(request: &Value, tool: &str) -> bool {
    let spellings = [format!("mcp__conveyor__{tool}"), format!("conveyor_{tool}")];
    offered(request).iter().any(|name| spellings.iter().any(|ours| ours == name))
}

/// The blocks that a request has from the user's side.
fn user_blocks(request: &Value) -> impl Iterator<Item = Value> {
    let messages = request["messages"].as_array().unwrap().iter();
    messages.filter(|message| message["role"] == "user").flat_map(
        |message| match &message["content"] {
            Value::Array(blocks) => blocks.clone(),
            text => vec![json!({ "type": "text", "text": text })],
        },
    )
}

/// What the daemon typed, in order.
pub fn prompts(request: &Value) -> Vec<String> {
    let typed =
        |block: Value| Some(block["text"].as_str()?.strip_prefix("Message: ")?.trim().to_owned());
    user_blocks(request).filter_map(typed).collect()
}

pub fn tool_results(request: &Value) -> Vec<Value> {
    user_blocks(request).filter(|block| block["type"] == "tool_result").collect()
}

fn usage_limit(resets_at: u64) -> Step {
    let headers = vec![
        ("anthropic-ratelimit-unified-status", "rejected".to_owned()),
        ("anthropic-ratelimit-unified-representative-claim", "five_hour".to_owned()),
        ("anthropic-ratelimit-unified-5h-utilization", "1".to_owned()),
        ("anthropic-ratelimit-unified-5h-reset", resets_at.to_string()),
        ("anthropic-ratelimit-unified-reset", resets_at.to_string()),
    ];
    Step::Fail(429, headers)
}

async fn answer(
    State(playback): State<Arc<Mutex<Playback>>>,
    headers: HeaderMap,
    Json(mut request): Json<Value>,
) -> Response {
    let credential = ["authorization", "x-api-key"].iter().find_map(|name| headers.get(*name));
    request["credential"] = credential.and_then(|value| value.to_str().ok()).into();
    let mut step = playback.lock().unwrap().next_step(&request);
    while let Step::Held(next) = step {
        let (hold, released) = oneshot::channel();
        playback.lock().unwrap().hold = Some(hold);
        let _ = released.await;
        step = *next;
    }
    if let Step::Limit { seconds } = step {
        let at = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + seconds;
        playback.lock().unwrap().requests.last_mut().unwrap()["resets_at"] = at.into();
        step = usage_limit(at);
    }
    let id = uuid::Uuid::new_v4().simple();
    let mut blocks = Vec::new();
    if let Step::Prefaced(text, next) = step {
        let delta = json!({ "type": "text_delta", "text": text });
        blocks.push((json!({ "type": "text", "text": "" }), delta));
        step = *next;
    }
    let (block, delta, stop) = match step {
        Step::Fail(status, headers) => {
            let headers =
                headers.into_iter().map(|(name, value)| (HeaderName::from_static(name), value));
            let body =
                json!({ "type": "error", "error": { "type": "api_error", "message": "scripted" } });
            return (StatusCode::from_u16(status).unwrap(), AppendHeaders(headers), Json(body))
                .into_response();
        }
        Step::Held(_) | Step::Limit { .. } | Step::Prefaced(..) => unreachable!("replaced above"),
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
    // Only the conversation costs anything, so that a test can count on the sum.
    let tokens = if offered(&request).is_empty() { 0 } else { 10_000 };
    let usage = json!({ "input_tokens": tokens, "output_tokens": tokens / 100 });
    let message = json!({
        "id": format!("msg_{id}"), "type": "message", "role": "assistant",
        "model": request["model"], "content": [], "usage": usage,
    });
    blocks.push((block, delta));
    let mut events = vec![json!({ "type": "message_start", "message": message })];
    for (index, (block, delta)) in blocks.into_iter().enumerate() {
        events.extend([
            json!({ "type": "content_block_start", "index": index, "content_block": block }),
            json!({ "type": "content_block_delta", "index": index, "delta": delta }),
            json!({ "type": "content_block_stop", "index": index }),
        ]);
    }
    events.extend([
        json!({ "type": "message_delta", "delta": { "stop_reason": stop }, "usage": usage }),
        json!({ "type": "message_stop" }),
    ]);
    let frames = events
        .iter()
        .map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()));
    ([("content-type", "text/event-stream")], frames.collect::<String>()).into_response()
}
