//! The board's routes. None but health answers without a token.

use std::io::{self, Read};
use std::net::SocketAddr;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, FromRequestParts, Path, Query, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::Value;

use super::Board;
use super::store::Session;
use crate::protocol::api::files;
use crate::protocol::{Refusal, limits, terminal};

const BLOCK: usize = 256 * 1024;
/// So that nothing an agent made runs on the board's origin.
const DOWNLOAD: [(header::HeaderName, &str); 2] =
    [(header::CONTENT_DISPOSITION, "attachment"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];

impl Board {
    /// Serves in the background, and returns the URL.
    pub async fn listen(&self, address: SocketAddr) -> io::Result<String> {
        let listener = tokio::net::TcpListener::bind(address).await?;
        let mut reachable = listener.local_addr()?;
        if reachable.ip().is_unspecified() {
            reachable.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
        }
        let url = self.0.url.get_or_init(|| format!("http://{reachable}")).clone();
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        tokio::spawn(axum::serve(listener, self.router().into_make_service()).into_future());
        Ok(url)
    }

    fn router(&self) -> Router {
        let uploads = Router::new()
            .route(&format!("{}/{{file}}", files::UPLOAD), put(upload))
            .route(&format!("{}/{{file}}", files::OWN_UPLOAD), put(own_upload))
            .route(files::TRANSCRIPT, get(transcript).put(store_transcript))
            .route(files::TERMINAL, put(store_recording))
            .layer(DefaultBodyLimit::max(limits::ATTACHMENT as usize));
        Router::new()
            .route("/", get(super::page::serve))
            .route("/healthz", get(async || "ok"))
            .route("/api/{name}", post(request))
            .route(&format!("{}/{{id}}", files::ATTACHMENT), get(attachment))
            .route(&format!("{}/{{file}}", terminal::CASTS), get(cast))
            .merge(uploads)
            .merge(super::operations::routes())
            .fallback(async |_: Person| Refusal::not_found("there is no such route"))
            .method_not_allowed_fallback(async |_: Person| StatusCode::METHOD_NOT_ALLOWED)
            .with_state(self.clone())
            .layer(self.socket_layer())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (status, Json(self)).into_response()
    }
}

fn bearer(parts: &Parts) -> &str {
    let value = parts.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    value.and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default()
}

/// Someone with the project token.
pub(super) struct Person;

impl FromRequestParts<Board> for Person {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, board: &Board) -> Result<Self, Refusal> {
        let known = board.admits_person(bearer(parts));
        known.then_some(Self).ok_or_else(unknown_token)
    }
}

pub(super) fn unknown_token() -> Refusal {
    Refusal::unauthorized(
        "the board does not know this token; set CONVEYOR_PROJECT_TOKEN to its own",
    )
}

impl FromRequestParts<Board> for Session {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, board: &Board) -> Result<Self, Refusal> {
        let id = board.0.signer.verify(bearer(parts))?;
        board.read(|tx| tx.live_session(&id))
    }
}

async fn request(
    _: Person,
    State(board): State<Board>,
    Path(name): Path<String>,
    body: Bytes,
) -> Result<Json<Value>, Refusal> {
    let body = serde_json::from_slice(&body)
        .map_err(|error| Refusal::invalid(format!("the body is not JSON: {error}")))?;
    board.request(&name, body).await.map(Json)
}

async fn attachment(
    _: Person,
    State(board): State<Board>,
    Path(id): Path<String>,
) -> Result<Response, Refusal> {
    Ok((DOWNLOAD, board.attachment(&id)?).into_response())
}

async fn upload(
    session: Session,
    State(board): State<Board>,
    Path(file): Path<String>,
    body: Bytes,
) -> Result<(), Refusal> {
    board.store_upload(&session.id, &file, &body)
}

async fn own_upload(
    _: Person,
    State(board): State<Board>,
    Path(file): Path<String>,
    body: Bytes,
) -> Result<(), Refusal> {
    board.store_own_upload(&file, &body)
}

/// A block at a time, since a transcript has no limit.
async fn transcript(session: Session, State(board): State<Board>) -> Result<Body, Refusal> {
    let file = board.transcript(&session)?;
    let blocks = std::iter::from_fn(move || {
        let mut block = Vec::with_capacity(BLOCK);
        let read = (&file).take(BLOCK as u64).read_to_end(&mut block);
        read.map(|length| (length > 0).then_some(block)).transpose()
    });
    Ok(Body::from_stream(futures_util::stream::iter(blocks)))
}

#[derive(Deserialize)]
struct Piece {
    conversation: String,
    offset: u64,
}

async fn store_transcript(
    session: Session,
    State(board): State<Board>,
    Query(piece): Query<Piece>,
    body: Bytes,
) -> Result<(), Refusal> {
    board.store_transcript(&session, &piece.conversation, piece.offset, &body)
}

async fn store_recording(
    session: Session,
    State(board): State<Board>,
    body: Bytes,
) -> Result<(), Refusal> {
    board.store_recording(&session.id, &body)
}

async fn cast(
    _: Person,
    State(board): State<Board>,
    Path(file): Path<String>,
) -> Result<Response, Refusal> {
    let session = file.strip_suffix(".cast");
    let session = session.ok_or_else(|| Refusal::not_found("ask for SESSION.cast"))?;
    let kind = [(header::CONTENT_TYPE, "application/x-asciicast")];
    Ok((DOWNLOAD, kind, board.cast(session).await?).into_response())
}
