//! What the board tells a session. The serde names are the table of push events.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{AgentMode, RunnerMode, Secret};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", content = "data", rename_all_fields = "camelCase")]
pub enum Push {
    #[serde(rename = "session:message")]
    Message { text: String, source: Option<String> },
    #[serde(rename = "session:modeChange")]
    ModeChange { agent_mode: Option<AgentMode> },
    #[serde(rename = "session:toolResult")]
    ToolResult { request_id: String, result: Option<Value>, error: Option<String> },
    #[serde(rename = "session:spawnBuilder")]
    SpawnBuilder(Spawn),
    #[serde(rename = "session:spawnReview")]
    SpawnReview(Spawn),
    #[serde(rename = "session:spawnTui")]
    SpawnTui(Spawn),
    #[serde(rename = "session:pullBranch")]
    PullBranch { branch: Option<String> },
    #[serde(rename = "session:probeUsage")]
    ProbeUsage {},
    #[serde(rename = "session:stop")]
    Stop {},
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spawn {
    pub session_id: String,
    pub session_jwt: Secret,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<RunnerMode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkout_ref: Option<String>,
}

/// A push as it arrived. A malformed one keeps its id, so that it can be confirmed and not resent.
#[derive(Debug)]
pub struct Delivery {
    pub id: String,
    pub push: Result<Push, String>,
}

impl Push {
    pub const PREFIX: &str = "session:";

    pub fn from_wire(event: &str, data: Value) -> Result<Delivery, String> {
        let id = data.get("id").and_then(Value::as_str).ok_or("it has no string `id`")?.to_owned();
        Ok(Delivery { id, push: super::decode(json!({ "event": event, "data": data })) })
    }

    pub fn to_wire(&self, id: &str) -> (String, Value) {
        let (event, mut data) = split(self);
        data["id"] = id.into();
        (event, data)
    }
}

/// The event name and payload of an adjacently tagged enum.
pub(super) fn split(tagged: &impl Serialize) -> (String, Value) {
    let mut value = super::encode(tagged);
    (value["event"].as_str().unwrap_or_default().to_owned(), value["data"].take())
}
