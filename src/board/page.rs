//! Serves the web page: one document, with no data in it, that the build script joins from `web/`.

use std::sync::LazyLock;

use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::Board;

const DOCUMENT: &str = include_str!(concat!(env!("OUT_DIR"), "/page.html"));

/// xterm.js writes style elements and attributes as it paints, so styles can't be held to hashes.
/// They can load nothing, since no source is allowed for them to load from.
static POLICY: LazyLock<String> = LazyLock::new(|| {
    let scripts = DOCUMENT.split("<script>").filter_map(|rest| rest.split_once("</script>"));
    let hashes: String = scripts
        .map(|(code, _)| format!(" 'sha256-{}'", BASE64_STANDARD.encode(Sha256::digest(code))))
        .collect();
    format!(
        "default-src 'none'; script-src{hashes}; style-src 'unsafe-inline'; img-src blob:; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'"
    )
});

/// A browser sends no fragment, so a link with a good token gets a 401 too. The document is the
/// same either way, and signs in by itself.
pub(super) async fn serve(
    State(board): State<Board>,
    RawQuery(query): RawQuery,
    request: HeaderMap,
) -> impl IntoResponse {
    let bearer = request.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let bearer = bearer.and_then(|value| value.strip_prefix("Bearer "));
    let mut pairs = url::form_urlencoded::parse(query.as_deref().unwrap_or_default().as_bytes());
    let known = bearer.is_some_and(|token| board.admits_person(token))
        || pairs.any(|(name, token)| name == "token" && board.admits_person(&token));
    let headers = [
        ("content-type", "text/html; charset=utf-8"),
        ("content-security-policy", POLICY.as_str()),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "no-referrer"),
        ("cross-origin-opener-policy", "same-origin"),
        ("cache-control", "no-store"),
        ("www-authenticate", "Bearer"),
    ];
    (if known { StatusCode::OK } else { StatusCode::UNAUTHORIZED }, headers, DOCUMENT)
}
