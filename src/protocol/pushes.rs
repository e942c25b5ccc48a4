//! What the board tells a session. The serde names are the table of push events.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::subagents::{FROM_SUBAGENT, Profile};
use super::{AgentMode, RunnerMode, Secret};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", content = "data", rename_all_fields = "camelCase")]
pub enum Push {
    #[serde(rename = "session:message")]
    Message {
        text: String,
        source: Option<String>,
        /// Branches to merge before the turn.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pull: Vec<String>,
    },
    #[serde(rename = "session:withdraw")]
    Withdraw { message_id: String },
    #[serde(rename = "session:interrupt")]
    Interrupt {},
    #[serde(rename = "session:modeChange")]
    ModeChange { agent_mode: Option<AgentMode> },
    #[serde(rename = "session:toolResult")]
    ToolResult {
        request_id: String,
        result: Option<Value>,
        #[serde(default, deserialize_with = "any_as_text")]
        error: Option<String>,
    },
    #[serde(rename = "session:spawnBuilder")]
    SpawnBuilder(Spawn),
    #[serde(rename = "session:spawnReview")]
    SpawnReview(Spawn),
    #[serde(rename = "session:spawnTui")]
    SpawnTui(Spawn),
    #[serde(rename = "session:spawnSubagent")]
    SpawnSubagent(Spawn),
    #[serde(rename = "session:pullBranch")]
    PullBranch { branch: Option<String> },
    /// CI for plain git. It is confirmed once its result has been sent.
    #[serde(rename = "session:runChecks")]
    RunChecks { head: String },
    #[serde(rename = "session:probeUsage")]
    ProbeUsage {},
    #[serde(rename = "session:stop")]
    Stop {},
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spawn {
    pub session_id: String,
    /// A missing one is reported as a failed spawn, like any that is malformed.
    #[serde(default)]
    pub session_jwt: Secret,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<RunnerMode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkout_ref: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pr_number: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_name: Option<String>,
    /// A subagent's agent and model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<Box<Profile>>,
    /// It can't change the card's checkout.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub read_only: bool,
}

/// A push as it arrived. A malformed one keeps its id, so that it can be confirmed and not resent.
#[derive(Debug)]
pub struct Delivery {
    pub id: String,
    pub push: Result<Push, String>,
}

impl Push {
    pub const PREFIX: &str = "session:";

    /// A message with nothing to merge first.
    pub fn message(text: impl Into<String>, source: &str) -> Self {
        Self::Message { text: text.into(), source: Some(source.to_owned()), pull: Vec::new() }
    }

    pub fn spawn_mut(&mut self) -> Option<&mut Spawn> {
        match self {
            Self::SpawnBuilder(spawn)
            | Self::SpawnReview(spawn)
            | Self::SpawnTui(spawn)
            | Self::SpawnSubagent(spawn) => Some(spawn),
            _ => None,
        }
    }

    pub fn is_subagents_result(&self) -> bool {
        matches!(self, Self::Message { source: Some(source), .. } if source == FROM_SUBAGENT)
    }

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

/// A caller is waiting, so an error of any shape must reach it.
fn any_as_text<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<String>, D::Error> {
    let error = Option::<Value>::deserialize(deserializer)?;
    Ok(error.map(|error| error.as_str().map_or_else(|| error.to_string(), str::to_owned)))
}

/// The event name and payload of an adjacently tagged enum.
pub(super) fn split(tagged: &impl Serialize) -> (String, Value) {
    let mut value = super::encode(tagged);
    (value["event"].as_str().unwrap_or_default().to_owned(), value["data"].take())
}
