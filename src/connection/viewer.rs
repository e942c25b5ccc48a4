//! A person's connection to one session's terminal.

use std::time::Duration;

use serde_json::json;
use tokio::sync::Mutex;

use super::Http;
use super::socket::{Events, Lost, Socket};
use crate::protocol::Refusal;
use crate::protocol::terminal::{Command, Frame, NAMESPACE};

pub struct Viewer {
    socket: Socket,
    events: Mutex<Events>,
}

impl Viewer {
    pub async fn connect(board: &Http, session: &str, limit: Duration) -> Result<Self, Refusal> {
        let auth = json!({ "token": board.token, "session": session });
        let (socket, events) = Socket::connect(&board.endpoint, NAMESPACE, auth, limit).await?;
        Ok(Self { socket, events: Mutex::new(events) })
    }

    /// A failure shows in [`Self::next`].
    pub async fn send(&self, command: Command) {
        let (event, data) = command.to_wire();
        self.socket.emit(event, data).await;
    }

    pub async fn next(&self) -> Result<Frame, Refusal> {
        let mut events = self.events.lock().await;
        loop {
            let (event, data) =
                self.socket.or_closed(events.next()).await.ok_or_else(Lost::closed)??;
            if let Ok(frame) = Frame::from_wire(&event, data) {
                return Ok(frame);
            }
        }
    }
}

impl From<Lost> for Refusal {
    fn from(lost: Lost) -> Self {
        match lost {
            Lost::Rejected(refusal) => refusal,
            other => Self::unreachable(other.to_string()),
        }
    }
}
