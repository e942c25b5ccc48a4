//! The one shape of "no", for calls, tools and the HTTP API.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{error}")]
#[serde(default)]
pub struct Refusal {
    /// The cause, and what to do instead.
    pub error: String,
    /// As in HTTP.
    pub code: u16,
}

impl Default for Refusal {
    fn default() -> Self {
        Self::internal("the board refused and gave no reason")
    }
}

macro_rules! codes {
    ($($constant:ident $name:ident $code:literal),+ $(,)?) => {
        impl Refusal {$(
            pub const $constant: u16 = $code;

            pub fn $name(error: impl ToString) -> Self {
                Self { error: error.to_string(), code: $code }
            }
        )+}
    };
}

codes! {
    INVALID invalid 400,
    UNAUTHORIZED unauthorized 401,
    FORBIDDEN forbidden 403,
    NOT_FOUND not_found 404,
    CONFLICT conflict 409,
    TOO_LARGE too_large 413,
    TOO_MANY too_many 429,
    INTERNAL internal 500,
    UNREACHABLE unreachable 503,
}

impl Refusal {
    /// Whether the same request could succeed later.
    pub fn is_transient(&self) -> bool {
        self.code == Self::TOO_MANY || self.code >= Self::INTERNAL
    }
}
