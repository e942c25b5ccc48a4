//! What a forge answered, and the error that it amounts to.

use std::rc::Rc;

use reqwest::header::HeaderMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Dialect;
use crate::forge::{Error, LOG_BYTES, Result};
use crate::rules::text;

#[derive(Clone)]
pub struct Reply {
    pub status: u16,
    pub(super) dialect: &'static Dialect,
    /// The request's method and path.
    pub(super) what: String,
    pub(super) headers: HeaderMap,
    pub(super) body: Rc<[u8]>,
}

#[derive(Default, Deserialize)]
struct Complaint {
    message: Option<String>,
    errors: Option<Vec<serde_json::Value>>,
}

impl Reply {
    pub fn success(self) -> Result<Self> {
        if (200..300).contains(&self.status) { Ok(self) } else { Err(self.error()) }
    }

    pub fn json<T: DeserializeOwned>(self) -> Result<T> {
        let Self { dialect: Dialect { name, .. }, what, body, .. } = self.success()?;
        serde_json::from_slice(&body).map_err(|error| {
            let error = text::one_line(&error.to_string(), 200);
            Error::lasting(format!(
                "the reply to {what} is not {name}'s ({error}); check [forge] in conveyor.toml"
            ))
        })
    }

    /// Nothing if it is not there, or not for this token to read.
    pub fn json_if_shown<T: DeserializeOwned>(self) -> Result<Option<T>> {
        if self.is_withheld() { Ok(None) } else { self.json().map(Some) }
    }

    pub fn is_withheld(&self) -> bool {
        matches!(self.status, 403 | 404 | 410)
    }

    /// The forge's own words.
    pub fn message(&self) -> String {
        let Complaint { message, errors } = serde_json::from_slice(&self.body).unwrap_or_default();
        let details = errors.iter().flatten().map(|error| {
            let words = error.as_str().or(error["message"].as_str());
            words.map_or_else(|| error.to_string(), str::to_owned)
        });
        let words: Vec<_> = message.into_iter().chain(details).filter(|w| !w.is_empty()).collect();
        if words.is_empty() {
            "no reason given".into()
        } else {
            text::one_line(&words.join(": "), 500)
        }
    }

    /// `words` are in lower case.
    pub fn says(&self, words: &str) -> bool {
        self.message().to_lowercase().contains(words)
    }

    pub fn error(&self) -> Error {
        let Self { dialect: Dialect { name, token_variable, .. }, what, status, .. } = self;
        let said = self.message();
        let message = match status {
            401 => {
                format!("{name} rejected the token ({said}); put a valid one in {token_variable}")
            }
            403 => format!("{name} forbids {what} ({said}); check what {token_variable} may do"),
            _ => format!("{name} answered {status} to {what}: {said}"),
        };
        Error { message, transient: matches!(status, 408 | 500..) }
    }

    pub(super) fn log(&self) -> String {
        text::tail(&String::from_utf8_lossy(&self.body), LOG_BYTES)
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(super) fn number(&self, header: &str) -> Option<u64> {
        self.header(header)?.trim().parse().ok()
    }

    pub(super) fn has_next(&self) -> bool {
        self.header("link").is_some_and(|links| links.contains("rel=\"next\""))
    }
}
