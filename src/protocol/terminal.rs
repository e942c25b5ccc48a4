//! Terminal events. They have no acks, and their bytes travel as base64.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

use super::Timestamp;

pub const PREFIX: &str = "pty:";
/// Where a person's viewer connects, with `auth: {token, session}`.
pub const NAMESPACE: &str = "/terminal";
/// `GET`, with a project token, reads `SESSION.cast` under this.
pub const CASTS: &str = "/terminals";
/// The most that is sent and not confirmed.
pub const WINDOW: u64 = 1024 * 1024;
/// A viewer that confirms nothing for this long holds the program up no longer.
pub const PATIENCE: Duration = Duration::from_millis(250);
/// No real stream gets here, and JavaScript still counts exactly.
pub const LARGEST_OFFSET: u64 = 1 << 52;

/// From a viewer to the board, and from the board to the pod.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", content = "data")]
pub enum Command {
    #[serde(rename = "pty:watch")]
    Watch {
        #[serde(default)]
        offset: u64,
    },
    #[serde(rename = "pty:unwatch")]
    Unwatch {},
    #[serde(rename = "pty:seen")]
    Seen { offset: u64 },
    #[serde(rename = "pty:input")]
    Input { data: Bytes },
    #[serde(rename = "pty:resize")]
    Resize { cols: u16, rows: u16 },
    /// Output has been seen this far, so a pod that has not got here numbers its bytes anew.
    #[serde(rename = "pty:past")]
    Past { offset: u64 },
    /// The board is waiting for a slow viewer, and has not stalled itself.
    #[serde(rename = "pty:wait")]
    Wait {},
    /// Asks the pod to upload its recording now.
    #[serde(rename = "pty:record")]
    Record {},
}

impl Command {
    pub fn from_wire(event: &str, data: Value) -> Result<Self, String> {
        join(event, data)
    }

    pub fn to_wire(&self) -> (String, Value) {
        super::pushes::split(self)
    }
}

/// From the pod to the board, and from the board to a viewer.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", content = "data")]
pub enum Frame {
    #[serde(rename = "pty:output")]
    Output { offset: u64, data: Bytes },
    #[serde(rename = "pty:screen")]
    Screen { offset: u64, data: Bytes },
    /// The session is over, and the viewer has been sent all that there is.
    #[serde(rename = "pty:end")]
    End {},
}

impl Frame {
    pub fn from_wire(event: &str, data: Value) -> Result<Self, String> {
        join(event, data)
    }

    pub fn to_wire(&self) -> (String, Value) {
        super::pushes::split(self)
    }
}

fn join<T: serde::de::DeserializeOwned>(event: &str, data: Value) -> Result<T, String> {
    let data = if data.is_null() { json!({}) } else { data };
    super::decode(json!({ "event": event, "data": data }))
}

/// A scrollback with its timing, as the pod uploads it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Recording {
    /// The offset of the first byte of `data`.
    pub start: u64,
    pub data: Bytes,
    pub marks: Vec<Mark>,
    /// Repaints the last screen, where `data` is not all that led to it.
    pub screen: Option<Bytes>,
}

impl Recording {
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.data.0.len() as u64)
    }
}

/// The bytes from `index` to the next mark were printed at this time and size.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Mark {
    pub index: u64,
    pub at: Timestamp,
    pub cols: u16,
    pub rows: u16,
}

#[derive(Debug, Default, PartialEq)]
pub struct Bytes(pub Vec<u8>);

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        BASE64_STANDARD.decode(text).map(Self).map_err(serde::de::Error::custom)
    }
}
