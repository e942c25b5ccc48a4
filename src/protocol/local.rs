//! What is said inside a pod, as one JSON value a line.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Refusal, Secret};

/// From one of the agent's processes (`tool`, `mcp`, a hook, git) to its session's daemon.
#[derive(Debug, Serialize, Deserialize)]
pub struct Knock {
    pub key: Secret,
    pub request: Request,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Gives the names of the session's tools.
    NameTools,
    /// Says that the agent has taken them in.
    ListTools,
    CallTool {
        name: String,
        arguments: Value,
    },
    /// What the agent passed to a hook.
    Hook(Value),
    /// Gives a token for the origin (`scheme://host`), or null.
    GitCredential {
        origin: String,
    },
    GitCredentialRejected {
        origin: String,
    },
}

pub type Reply = Result<Value, Refusal>;

/// The value of [`super::vars::SESSION_SOCKET`].
#[derive(Clone, Debug)]
pub struct Address {
    pub name: String,
    /// Anyone can find the socket, so only the key shows that a caller is this session's.
    pub key: Secret,
}

impl Address {
    pub fn parse(text: &str) -> Option<Self> {
        let (name, key) = text.split_once(':')?;
        Some(Self { name: name.to_owned(), key: Secret::new(key) })
    }

    pub fn render(&self) -> String {
        format!("{}:{}", self.name, self.key.expose())
    }
}
