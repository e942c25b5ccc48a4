//! The board's end of each session's socket.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::Value;
use socketioxide::extract::{AckSender, SocketRef, TryData};
use socketioxide::handler::ConnectHandler;
use socketioxide::layer::SocketIoLayer;
use socketioxide::{SocketIo, TransportType};

use super::desk::{Call, Desk};
use super::{Board, lock};
use crate::protocol::calls::{self, Call as _, ConnectAgent};
use crate::protocol::{Push, Refusal, limits};

const MESSAGE_BYTES: usize = 1_000_000;
/// Pushes sent at a time. The rest follow the session's next call.
const BURST: u32 = 64;

/// The connections on which a session has said hello.
pub(super) struct Link {
    /// The last is the one in use. A pod that was taken for lost may yet say hello, and leave.
    sockets: Vec<SocketRef>,
    /// The last push sent on the one in use.
    sent: i64,
    /// When this minute's tool calls began, and how many there have been.
    calls: (Instant, u32),
}

#[derive(Deserialize)]
struct Auth {
    token: String,
}

impl Board {
    pub(super) fn socket_layer(&self) -> SocketIoLayer {
        let (layer, io) = SocketIo::builder()
            .transports([TransportType::Websocket])
            .ws_max_message_size(MESSAGE_BYTES)
            .ws_max_frame_size(MESSAGE_BYTES)
            .connect_timeout(Duration::from_secs(10))
            .build_layer();
        let (board, desk) = (self.clone(), self.open_desk());
        // Handlers go on before the handshake is answered, so that no first call finds none.
        let admit = move |socket: SocketRef, TryData(auth): TryData<Auth>| {
            let token = auth.map(|auth| auth.token).unwrap_or_default();
            let admitted = board.admit(&socket, token, &desk);
            async move { admitted.map_err(|refusal| format!("{}: {refusal}", refusal.code)) }
        };
        io.ns("/", (async || {}).with(admit));
        self.serve_viewers(&io);
        layer
    }

    fn admit(&self, socket: &SocketRef, token: String, desk: &Desk) -> Result<(), Refusal> {
        let session = self.0.signer.verify(&token)?;
        self.read(|tx| tx.live_session(&session))?;
        let token: Arc<str> = token.into();
        for &method in calls::METHODS {
            let (desk, token) = (desk.clone(), token.clone());
            let handler = move |socket, TryData(payload): TryData<Value>, ack: AckSender| {
                let (token, payload) = (token.clone(), payload.unwrap_or_default());
                let _ = desk.send(Call { socket, token, method, payload, ack });
                async {}
            };
            socket.on(format!("{}{method}", calls::PREFIX), handler);
        }
        self.hear_frames(&session, socket);
        let board = self.clone();
        socket.on_disconnect(move |socket: SocketRef| {
            board.unlink(&session, &socket);
            async {}
        });
        Ok(())
    }

    pub(super) fn link(&self, session: &str, socket: &SocketRef) {
        let mut links = lock(&self.0.links);
        let new = || Link { sockets: Vec::new(), sent: 0, calls: (Instant::now(), 0) };
        let link = links.entry(session.to_owned()).or_insert_with(new);
        link.sockets.retain(|other| other.id != socket.id);
        link.sockets.push(socket.clone());
        link.sent = 0;
        drop(links);
        self.link_terminal(session, socket);
    }

    fn unlink(&self, session: &str, socket: &SocketRef) {
        let mut links = lock(&self.0.links);
        let Some(link) = links.get_mut(session) else { return };
        let was_in_use = link.sockets.last().is_some_and(|last| last.id == socket.id);
        link.sockets.retain(|other| other.id != socket.id);
        let survivor = link.sockets.last().cloned();
        if survivor.is_none() {
            links.remove(session);
        }
        drop(links);
        match survivor {
            None => self.unlink_terminal(session),
            Some(survivor) if was_in_use => {
                self.link(session, &survivor);
                self.deliver(session);
            }
            Some(_) => {}
        }
    }

    pub(super) fn socket_of(&self, session: &str) -> Option<SocketRef> {
        lock(&self.0.links).get(session)?.sockets.last().cloned()
    }

    pub(super) fn count_call(&self, session: &str) -> Result<(), Refusal> {
        let mut links = lock(&self.0.links);
        let first = || Refusal::conflict(format!("call {} first", ConnectAgent::METHOD));
        let (since, count) = &mut links.get_mut(session).ok_or_else(first)?.calls;
        if since.elapsed() > Duration::from_secs(60) {
            (*since, *count) = (Instant::now(), 0);
        }
        *count = count.saturating_add(1);
        if *count > limits::CALLS_PER_MINUTE {
            let most = limits::CALLS_PER_MINUTE;
            return Err(Refusal::too_many(format!(
                "over {most} tool calls in a minute; wait and slow down"
            )));
        }
        Ok(())
    }

    /// Sends a connected session the pushes that it has not been sent.
    pub(super) fn deliver(&self, session: &str) {
        let mut links = lock(&self.0.links);
        let Some(link) = links.get_mut(session) else { return };
        let signed = self.read(|tx| {
            let mut pushes = tx.unhandled(session, link.sent, BURST)?;
            for (_, push) in &mut pushes {
                if let Push::SpawnBuilder(spawn)
                | Push::SpawnReview(spawn)
                | Push::SpawnSubagent(spawn)
                | Push::SpawnTui(spawn) = push
                {
                    spawn.session_jwt = self.0.signer.sign(&tx.session(&spawn.session_id)?)?;
                }
            }
            Ok(pushes)
        });
        for (id, push) in
            signed.inspect_err(|refusal| tracing::error!("{refusal}")).unwrap_or_default()
        {
            let (event, data) = push.to_wire(&id.to_string());
            if link.sockets.last().is_none_or(|socket| socket.emit(event, &data).is_err()) {
                return;
            }
            link.sent = id;
        }
    }
}
