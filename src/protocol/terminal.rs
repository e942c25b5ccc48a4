//! Terminal events. They have no acks, and their bytes travel as base64.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

pub const PREFIX: &str = "pty:";

/// From the board.
#[derive(Debug, PartialEq, Deserialize)]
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
}

impl Command {
    pub fn from_wire(event: &str, data: Value) -> Result<Self, String> {
        let data = if data.is_null() { json!({}) } else { data };
        super::decode(json!({ "event": event, "data": data }))
    }
}

/// From the pod.
#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "event", content = "data")]
pub enum Frame {
    #[serde(rename = "pty:output")]
    Output { offset: u64, data: Bytes },
    #[serde(rename = "pty:screen")]
    Screen { offset: u64, data: Bytes },
}

impl Frame {
    pub fn to_wire(&self) -> (String, Value) {
        super::pushes::split(self)
    }
}

#[derive(Debug, PartialEq)]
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
