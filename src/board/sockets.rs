//! Admits a session's socket, and passes its calls to the desk.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use socketioxide::extract::{AckSender, SocketRef, TryData};
use socketioxide::handler::ConnectHandler;
use socketioxide::layer::SocketIoLayer;
use socketioxide::{SocketIo, TransportType};

use super::Board;
use super::desk::{Call, Desk};
use crate::protocol::Refusal;
use crate::protocol::calls;

const MESSAGE_BYTES: usize = 1_000_000;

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
}
