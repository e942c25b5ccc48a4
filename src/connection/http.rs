//! HTTP requests to the board, over the same route as the socket.

use std::io::{self, Write};
use std::rc::Rc;
use std::time::Duration;

use http_body_util::{BodyExt, Full};
pub use hyper::Method;
use hyper::StatusCode;
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{AUTHORIZATION, HOST};
use hyper_util::rt::TokioIo;
use url::Position;

use super::Endpoint;
use super::dial::Stream;
use crate::protocol::{Refusal, Secret};

const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Http {
    pub endpoint: Rc<Endpoint>,
    pub token: Secret,
}

impl Http {
    pub async fn send(
        &self,
        method: Method,
        route: &str,
        query: &[(&str, &str)],
        body: Vec<u8>,
    ) -> Result<Vec<u8>, Refusal> {
        let mut reply = Vec::new();
        self.send_into(method, route, query, body, &mut reply).await.map(|()| reply)
    }

    /// Writes the reply as it arrives. After a refusal, `reply` may hold a part of it.
    pub async fn send_into(
        &self,
        method: Method,
        route: &str,
        query: &[(&str, &str)],
        body: Vec<u8>,
        reply: &mut impl Write,
    ) -> Result<(), Refusal> {
        let mut url = self.endpoint.route(route);
        url.query_pairs_mut().extend_pairs(query);
        let answered = async {
            let request = hyper::Request::builder()
                .method(method)
                .uri(&url[Position::BeforePath..Position::AfterQuery])
                .header(HOST, self.endpoint.authority())
                .header(AUTHORIZATION, format!("Bearer {}", self.token.expose()))
                .body(Full::new(Bytes::from(body)))
                .map_err(io::Error::other)?;
            let (head, mut body) =
                exchange(self.endpoint.dial().await?, request).await?.into_parts();
            if !head.status.is_success() {
                let words = body.collect().await.map_err(io::Error::other)?.to_bytes();
                return io::Result::Ok(Err(refusal(head.status, route, &words)));
            }
            while let Some(frame) = body.frame().await {
                let piece = frame.map_err(io::Error::other)?.into_data().unwrap_or_default();
                if let Err(error) = reply.write_all(&piece) {
                    return Ok(Err(Refusal::internal(format!("cannot keep {route}: {error}"))));
                }
            }
            Ok(Ok(()))
        };
        let answered =
            tokio::time::timeout(TIMEOUT, answered).await.unwrap_or_else(|e| Err(e.into()));
        answered.map_err(|error| {
            Refusal::unreachable(format!(
                "cannot reach the board at {}: {error}",
                self.endpoint.url()
            ))
        })?
    }
}

fn refusal(status: StatusCode, route: &str, body: &[u8]) -> Refusal {
    let said = serde_json::from_slice::<Refusal>(body).map(|refusal| refusal.error);
    let error = said.unwrap_or_else(|_| format!("the board answered {status} to {route}"));
    Refusal { error, code: status.as_u16() }
}

pub(super) async fn exchange<B>(
    stream: impl Stream + 'static,
    request: hyper::Request<B>,
) -> io::Result<hyper::Response<Incoming>>
where
    B: Body<Data = Bytes, Error = std::convert::Infallible> + Send + 'static,
{
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    sender.send_request(request).await.map_err(io::Error::other)
}
