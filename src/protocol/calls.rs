//! What a session asks of the board over its socket.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::pack::{FanOut, NextChild, PackNews};
use super::subagents::{Assignment, Brief, Expected, Tree};
use super::{Card, Refusal, Role, Secret, Sequenced, or_default};

pub const PREFIX: &str = "agentSessionService:";

pub trait Call: Serialize + DeserializeOwned {
    const METHOD: &str;
    type Reply: Serialize + DeserializeOwned;
}

macro_rules! calls {
    ($($method:literal: $call:ident -> $reply:ty,)+) => {
        pub const METHODS: &[&str] = &[$($method),+];
        $(impl Call for $call {
            const METHOD: &str = $method;
            type Reply = $reply;
        })+
    };
}

calls! {
    "connectAgent": ConnectAgent -> Welcome,
    "sync": Sync -> Synced,
    "callTool": CallTool -> Value,
    "reportBuilderSpawnFailure": ReportBuilderSpawnFailure -> Empty,
    "reportReviewSpawnFailure": ReportReviewSpawnFailure -> Empty,
    "expectedResults": ExpectedResults -> Expectations,
    "nextChild": NextChild -> PackNews,
    "fanOut": FanOut -> Empty,
    "refreshToken": RefreshToken -> Token,
    "refreshGitCredential": RefreshGitCredential -> Token,
    "reportGitCredentialFailure": ReportGitCredentialFailure -> Empty,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Empty {}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConnectAgent {
    /// New for each process, so that the board can tell a restart from a reconnect.
    pub boot: String,
    /// Whoever launched the pod asks for a pack to be fanned out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub fan_out: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Welcome {
    pub card: Option<Card>,
    pub repo_url: Option<String>,
    /// The role that the board holds for this session.
    #[serde(deserialize_with = "or_default")]
    pub role: Option<Role>,
    /// Messages that an earlier process took, oldest first.
    #[serde(deserialize_with = "or_default")]
    pub earlier_messages: Vec<String>,
    /// Whether a session that builds has posted to chat or attached a file.
    #[serde(deserialize_with = "or_default")]
    pub answered: bool,
    /// Whether a builder took a message and never finished acting on it.
    #[serde(deserialize_with = "or_default")]
    pub unfinished: bool,
    /// Whether this board serves the routes in [`super::api::files`].
    #[serde(deserialize_with = "or_default")]
    pub stores_files: bool,
    /// Whether this board answers the calls in [`super::pack`].
    #[serde(deserialize_with = "or_default")]
    pub runs_packs: bool,
    /// A branch to merge before the build, since it has what the card comes after.
    #[serde(deserialize_with = "or_default")]
    pub needs: Option<String>,
    /// The agent's conversation, if the board holds its transcript.
    #[serde(deserialize_with = "or_default")]
    pub conversation: Option<String>,
    /// Set for a subagent.
    #[serde(deserialize_with = "or_default")]
    pub brief: Option<Brief>,
    /// The results of this session's subagents that it has yet to take.
    #[serde(deserialize_with = "or_default")]
    pub expected: Vec<Expected>,
    /// The worktrees of its subagents that have ended, each with its subagent's id.
    #[serde(deserialize_with = "or_default")]
    pub worktrees: Vec<(String, Tree)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExpectedResults {}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Expectations {
    pub expected: Vec<Expected>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sync {
    pub stream: String,
    #[serde(default)]
    pub events: Vec<Sequenced>,
    #[serde(default)]
    pub handled: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Synced {
    pub acked_seq: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CallTool {
    pub request_id: String,
    pub name: String,
    #[serde(default)]
    pub arguments: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen: Option<Seen>,
}

/// What the daemon saw for itself before it passed a tool call on. An agent can't supply this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Seen {
    Pushed {
        head: String,
        /// The daemon is finishing for the agent, so a pull request that exists keeps its words.
        #[serde(default, rename = "keepText")]
        keep_text: bool,
    },
    NoDiff,
    /// A subagent's role as its file has it, and its worktree's base as git has it.
    Assigned {
        assignment: Box<Assignment>,
    },
    /// The commit that a guide or a review is about.
    Commit {
        head: String,
    },
    Uploaded {
        file: String,
    },
}

/// The answer to a tool call whose result follows as a push.
pub fn pending() -> Value {
    json!({ "pending": true })
}

pub fn is_pending(result: &Value) -> bool {
    result["pending"] == true
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReportBuilderSpawnFailure {
    pub build_session_id: String,
    pub error: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReportReviewSpawnFailure {
    pub review_session_id: String,
    pub error: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RefreshToken {}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RefreshGitCredential {}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReportGitCredentialFailure {}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    pub token: Option<Secret>,
}

/// The envelope of every answer.
pub fn to_ack(result: Result<Value, Refusal>) -> Value {
    match result {
        Ok(data) => json!({ "success": true, "data": data }),
        Err(Refusal { error, code }) => json!({ "success": false, "error": error, "code": code }),
    }
}

pub fn from_ack(mut ack: Value) -> Result<Value, Refusal> {
    if ack["success"] != true {
        return Err(super::decode(ack).unwrap_or_default());
    }
    Ok(match ack["data"].take() {
        Value::Null => json!({}),
        data => data,
    })
}
