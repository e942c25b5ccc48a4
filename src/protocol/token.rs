//! Session tokens.

use serde::{Deserialize, Serialize};

use super::RunnerMode;

/// A credential. It prints as a placeholder, so it can't reach a log by accident.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Compares in a time that does not tell how much of `guess` was right.
    pub fn matches(&self, guess: &str) -> bool {
        subtle::ConstantTimeEq::ct_eq(self.0.as_bytes(), guess.as_bytes()).into()
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("[secret]")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Claims {
    pub session_id: Option<String>,
    pub task_id: Option<String>,
    pub mode: Option<RunnerMode>,
    /// Seconds since the Unix epoch.
    #[serde(deserialize_with = "whole_seconds")]
    pub exp: Option<u64>,
}

/// A JWT's dates may have a fraction.
fn whole_seconds<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<u64>, D::Error> {
    Ok(Option::<f64>::deserialize(deserializer)?.map(|seconds| seconds as u64))
}

impl Claims {
    /// Reads the claims without checking the signature, which only the board can do.
    pub fn read(token: &Secret) -> Result<Self, String> {
        jsonwebtoken::dangerous::insecure_decode_claims(token.expose()).map_err(|e| e.to_string())
    }
}
