//! Every name and payload that crosses a process boundary. No I/O and no decisions.

pub mod api;
pub mod calls;
mod card;
mod events;
pub mod factory;
pub mod forge;
pub mod limits;
pub mod local;
pub mod pack;
mod pushes;
mod refusal;
pub mod subagents;
pub mod surface;
pub mod terminal;
mod token;
pub mod tools;
pub mod vars;
mod words;

pub use card::*;
pub use events::*;
pub use pushes::*;
pub use refusal::Refusal;
pub use token::{Claims, Secret};
pub use words::*;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

/// Reads a typed payload, naming the offending field when it does not fit.
pub fn decode<T: DeserializeOwned>(value: serde_json::Value) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| error.to_string())
}

/// The JSON form of one of our own payloads.
pub fn encode<T: serde::Serialize>(payload: &T) -> serde_json::Value {
    serde_json::to_value(payload).expect("payloads have string keys")
}

/// For fields that another server may send as null or with a value that we do not know.
fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned + Default,
{
    Ok(T::deserialize(serde_json::Value::deserialize(deserializer)?).unwrap_or_default())
}
