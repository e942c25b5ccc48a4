//! One socket.io connection on `rust_socketio`, with the guards that the crate lacks.
//!
//! The crate hides its TCP socket, leaves Nagle's algorithm on, misses a clean close and frees
//! nothing on drop, so this keeps a duplicate of the socket. Its ack ids collide, so the caller
//! must have one call in flight at a time.

use std::net::{Shutdown, TcpStream};
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use rust_socketio::asynchronous::{Client, ClientBuilder};
use rust_socketio::{Event, Payload, TransportType};
use serde_json::Value;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::Endpoint;
use crate::process::socket::OpenSockets;
use crate::protocol::{Refusal, calls};

#[derive(Debug, thiserror::Error)]
pub(super) enum Lost {
    #[error("{0}")]
    Broken(String),
    #[error("it did not answer in time")]
    Silent,
    #[error("{0}")]
    Rejected(Refusal),
}

impl Lost {
    pub fn closed() -> Self {
        Self::Broken("the connection closed".to_owned())
    }

    fn broken(error: impl ToString) -> Self {
        Self::Broken(error.to_string())
    }
}

pub(super) struct Socket {
    client: Client,
    tcp: Tcp,
    timeout: Duration,
}

/// The duplicate. Shutting it down is the only way to end the crate's reader and writer.
struct Tcp(AsyncFd<TcpStream>);

impl Drop for Tcp {
    fn drop(&mut self) {
        let _ = self.0.get_ref().shutdown(Shutdown::Both);
    }
}

pub(super) struct Events(mpsc::UnboundedReceiver<(Event, Value)>);

impl Socket {
    pub async fn connect(
        endpoint: &Endpoint,
        namespace: &str,
        auth: Value,
        limit: Duration,
    ) -> Result<(Self, Events), Lost> {
        let accepted = async {
            let (builder, mut events) = with_callbacks(builder_for(endpoint).await?);
            let builder = builder.namespace(namespace).auth(auth).reconnect(false);
            let (client, tcp) = open(builder.transport_type(TransportType::Websocket)).await?;
            let socket = Self { client, tcp, timeout: limit };
            // `connect` returns before the server has looked at the token.
            match socket.or_closed(events.0.recv()).await.flatten() {
                Some((Event::Connect, _)) => Ok((socket, events)),
                Some((_, detail)) => Err(refusal(detail.as_str().unwrap_or_default())),
                None => Err(Lost::closed()),
            }
        };
        timeout(limit, accepted).await.unwrap_or(Err(Lost::Silent))
    }

    pub async fn call(&self, method: &str, payload: Value) -> Result<Result<Value, Refusal>, Lost> {
        let (sender, mut acks) = mpsc::unbounded_channel();
        let on_ack = move |payload, _| {
            let _ = sender.send(first_value(payload));
            async {}.boxed()
        };
        let event = format!("{}{method}", calls::PREFIX);
        let answered = async {
            // The crate's own timeout leaks the ack and can panic its reader.
            let sent = self.client.emit_with_ack(event, payload, Duration::MAX, on_ack);
            sent.await.map_err(Lost::broken)?;
            self.or_closed(acks.recv()).await.flatten().ok_or_else(Lost::closed)
        };
        let ack = timeout(self.timeout, answered).await.unwrap_or(Err(Lost::Silent))?;
        Ok(calls::from_ack(unwrap_ack(ack)))
    }

    /// The crate's heartbeat never fires while a write is blocked, so this has its own deadline.
    pub async fn emit(&self, event: String, data: Value) {
        if !matches!(timeout(self.timeout, self.client.emit(event, data)).await, Ok(Ok(()))) {
            self.close();
        }
    }

    pub fn close(&self) {
        let _ = self.tcp.0.get_ref().shutdown(Shutdown::Both);
    }

    /// None if the connection closes first. The reader may not yet have seen what came with the
    /// close, so it gets a moment.
    pub async fn or_closed<T>(&self, news: impl Future<Output = T>) -> Option<T> {
        let mut news = pin!(news);
        tokio::select! {
            biased;
            news = &mut news => Some(news),
            () = self.closed() => timeout(LAST_READ, news).await.ok(),
        }
    }

    pub async fn closed(&self) {
        while let Ok(mut ready) = self.tcp.0.readable().await {
            if ready.ready().is_read_closed() {
                return;
            }
            ready.clear_ready();
        }
    }
}

/// How long the crate's reader gets for bytes that arrived just before the connection closed.
const LAST_READ: Duration = Duration::from_millis(50);

impl Events {
    pub async fn next(&mut self) -> Result<(String, Value), Lost> {
        loop {
            match self.0.recv().await {
                Some((Event::Custom(name), data)) => return Ok((name, data)),
                Some((Event::Error, Value::String(error))) => return Err(Lost::Broken(error)),
                Some((Event::Close, _)) | None => return Err(Lost::closed()),
                Some((_, data)) => tracing::warn!("malformed push ignored: {data:.200}"),
            }
        }
    }

    pub fn take_waiting(&mut self) -> Option<(String, Value)> {
        match self.0.try_recv().ok()? {
            (Event::Custom(name), data) => Some((name, data)),
            _ => None,
        }
    }
}

async fn builder_for(endpoint: &Endpoint) -> Result<ClientBuilder, Lost> {
    let url = endpoint.route("/socket.io/");
    if endpoint.has_proxy() {
        // The crate knows no proxies and takes no stream, so it talks to a relay on loopback.
        let relay = endpoint.relay().await.map_err(Lost::broken)?;
        let builder = ClientBuilder::new(format!("http://{relay}{}", url.path()));
        return Ok(builder.opening_header("Host", endpoint.authority()));
    }
    let builder = ClientBuilder::new(url);
    Ok(match endpoint.tls().map_err(Lost::broken)? {
        Some(connector) => builder.tls_config(connector),
        None => builder,
    })
}

/// Callbacks run inside the crate's reader and hold up acks, so they only fill a channel.
fn with_callbacks(mut builder: ClientBuilder) -> (ClientBuilder, Events) {
    let (sender, events) = mpsc::unbounded_channel();
    let pass_on = move |event: Event, payload: Payload| {
        let _ = sender.send((event, first_value(payload)));
        async {}.boxed()
    };
    for event in [Event::Connect, Event::Close, Event::Error] {
        let pass_on = pass_on.clone();
        builder = builder.on(event.clone(), move |payload, _| pass_on(event.clone(), payload));
    }
    (builder.on_any(move |event, payload, _| pass_on(event, payload)), Events(events))
}

/// Connects, and catches the TCP socket as the one that appears while the crate's future is polled.
async fn open(builder: ClientBuilder) -> Result<(Client, Tcp), Lost> {
    let mut connecting = pin!(builder.connect());
    let mut found: Option<Tcp> = None;
    let client = std::future::poll_fn(|context| {
        if found.as_ref().is_some_and(|tcp| tcp.0.get_ref().peer_addr().is_ok()) {
            return connecting.as_mut().poll(context);
        }
        let before = OpenSockets::list();
        let poll = connecting.as_mut().poll(context);
        // Only a TCP socket takes this option, which rules out a resolver thread's.
        let mut fresh = before.opened_since().into_iter().map(TcpStream::from);
        if let Some(stream) = fresh.find(|stream| stream.set_nodelay(true).is_ok()) {
            // SAFETY: the stream owns its descriptor and is never replaced.
            found = unsafe { AsyncFd::register_with_interest(stream, Interest::READABLE) }
                .ok()
                .map(Tcp);
        }
        poll
    });
    let client = client.await.map_err(|error| Lost::Broken(with_causes(&error)))?;
    Ok((client, found.ok_or_else(|| Lost::broken("its socket is not in /proc/self/fd"))?))
}

fn with_causes(error: &dyn std::error::Error) -> String {
    let last = std::iter::successors(Some(error), |error| error.source()).last();
    last.unwrap_or(error).to_string()
}

fn first_value(payload: Payload) -> Value {
    match payload {
        Payload::Text(values) => values.into_iter().next().unwrap_or_default(),
        _ => Value::Null,
    }
}

/// A refused handshake. `socketioxide` can send no `data`, so our board puts the code in `message`.
fn refusal(detail: &str) -> Lost {
    let json = detail.find('{').and_then(|start| serde_json::from_str(&detail[start..]).ok());
    let json: Value = json.unwrap_or_default();
    let message = json["message"].as_str().unwrap_or(detail).to_owned();
    if json["data"]["code"] == Refusal::UNAUTHORIZED || message.starts_with("401") {
        return Lost::Rejected(Refusal::unauthorized(message));
    }
    Lost::Broken(message)
}

/// An ack is the list of its arguments. With half of a UTF-16 pair in it, it arrives unparsed.
fn unwrap_ack(ack: Value) -> Value {
    let arguments = match ack {
        Value::String(text) => serde_json::from_str(&mend_surrogates(&text)).unwrap_or_default(),
        parsed => parsed,
    };
    arguments.get(0).cloned().unwrap_or_default()
}

/// JavaScript escapes only the lone halves, and writes whole pairs as they are.
fn mend_surrogates(json: &str) -> String {
    let (mut mended, mut rest) = (String::new(), json);
    while let Some((before, escape)) = rest.split_once('\\') {
        let unit =
            escape.strip_prefix('u').and_then(|hex| u16::from_str_radix(hex.get(..4)?, 16).ok());
        let kept = escape.chars().next().map_or(0, char::len_utf8);
        mended.push_str(before);
        if matches!(unit, Some(0xd800..=0xdfff)) {
            mended.push(char::REPLACEMENT_CHARACTER);
            rest = &escape[5..];
        } else {
            mended.extend(["\\", &escape[..kept]]);
            rest = &escape[kept..];
        }
    }
    mended + rest
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::rules::seeded())]

        #[test]
        fn only_a_lone_surrogate_is_replaced(text in r#"[\\ud83é"\n]{0,20}"#) {
            let json = serde_json::to_string(&text).unwrap();
            let cut = format!("{}\\ud83d\"", &json[..json.len() - 1]);
            let mended: String = serde_json::from_str(&super::mend_surrogates(&cut)).unwrap();
            prop_assert_eq!(mended, text + "\u{fffd}");
        }
    }
}
