//! Sessions' terminals, for the people who watch them.
//!
//! Socket handlers only change a hub, at once, since the tasks that `socketioxide` spawns for them
//! run in no fixed order. Each hub's own task does the sending.

mod hub;
mod recordings;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use serde::Deserialize;
use serde_json::Value;
use socketioxide::SocketIo;
use socketioxide::extract::{Event, SocketRef, TryData};
use socketioxide::handler::ConnectHandler;
use tokio::sync::{Notify, watch};

use super::{Board, lock};
use crate::protocol::Refusal;
use crate::protocol::terminal::{self, Command, Frame};
use hub::Hub;

/// A session whose pod is on another process's board ends without this one being told.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Terminals {
    /// From a session's first viewer until it has ended and its last has left.
    open: Mutex<HashMap<String, Open>>,
    /// Recordings that pods have been asked for. An entry goes when its recording comes.
    awaited: Mutex<HashMap<String, watch::Sender<()>>>,
}

struct Open {
    hub: Hub,
    stirred: Arc<Notify>,
}

#[derive(Default, Deserialize)]
struct Auth {
    token: String,
    session: String,
}

impl Board {
    pub(super) fn serve_viewers(&self, io: &SocketIo) {
        let board = self.clone();
        let admit = move |socket: SocketRef, TryData(auth): TryData<Auth>| {
            let admitted = board.admit_viewer(&socket, auth.unwrap_or_default());
            async move { admitted.map_err(|refusal| format!("{}: {refusal}", refusal.code)) }
        };
        io.ns(terminal::NAMESPACE, (async || {}).with(admit));
    }

    fn admit_viewer(
        &self,
        socket: &SocketRef,
        Auth { token, session }: Auth,
    ) -> Result<(), Refusal> {
        if !self.admits_person(&token) {
            return Err(super::http::unknown_token());
        }
        self.is_live(&session)?;
        let (board, id) = (self.clone(), session.clone());
        socket.on_fallback(
            move |socket: SocketRef, Event(event): Event, TryData(data): TryData<Value>| {
                if let Ok(command) = Command::from_wire(&event, data.unwrap_or_default()) {
                    board.open_hub(&id);
                    board.stir(&id, |hub| hub.hear_viewer(&socket, command));
                }
                async {}
            },
        );
        let board = self.clone();
        socket.on_disconnect(move |socket: SocketRef| {
            board.stir(&session, |hub| hub.hear_viewer(&socket, Command::Unwatch {}));
            async {}
        });
        Ok(())
    }

    /// Takes the terminal events of a session's own socket.
    pub(super) fn hear_frames(&self, session: &str, socket: &SocketRef) {
        let (board, session) = (self.clone(), session.to_owned());
        socket.on_fallback(
            move |socket: SocketRef, Event(event): Event, TryData(data): TryData<Value>| {
                if let Ok(frame) = Frame::from_wire(&event, data.unwrap_or_default()) {
                    board.stir(&session, |hub| hub.hear_pod(&socket, frame));
                }
                async {}
            },
        );
    }

    /// The session has said hello on this socket.
    pub(super) fn link_terminal(&self, session: &str, socket: &SocketRef) {
        self.stir(session, |hub| hub.link(socket.clone()));
    }

    /// The session's socket has closed.
    pub(super) fn unlink_terminal(&self, session: &str) {
        lock(&self.0.terminals.awaited).remove(session);
        self.stir(session, |_| {});
    }

    fn is_live(&self, session: &str) -> Result<bool, Refusal> {
        self.read(|tx| tx.session(session)).map(|session| session.live).map_err(|refusal| {
            let is_unknown = refusal.code == Refusal::UNAUTHORIZED;
            if is_unknown { Refusal::not_found(refusal.error) } else { refusal }
        })
    }

    fn open_hub(&self, session: &str) {
        let mut open = lock(&self.0.terminals.open);
        if !open.contains_key(session) {
            let (mut hub, stirred) = (Hub::default(), Arc::new(Notify::new()));
            self.socket_of(session).into_iter().for_each(|pod| hub.link(pod));
            open.insert(session.to_owned(), Open { hub, stirred: stirred.clone() });
            tokio::spawn(self.clone().run_hub(session.to_owned(), stirred));
        }
    }

    fn with_hub<T>(&self, session: &str, work: impl FnOnce(&mut Hub) -> T) -> Option<T> {
        lock(&self.0.terminals.open).get_mut(session).map(|open| work(&mut open.hub))
    }

    /// Changes the session's hub, if it has one, and wakes its task.
    fn stir(&self, session: &str, change: impl FnOnce(&mut Hub)) {
        if let Some(open) = lock(&self.0.terminals.open).get_mut(session) {
            change(&mut open.hub);
            open.stirred.notify_one();
        }
    }

    async fn run_hub(self, session: String, stirred: Arc<Notify>) {
        let (mut changed, mut over, mut in_doubt) = (self.0.changed.subscribe(), false, true);
        loop {
            if in_doubt && self.is_live(&session).is_ok_and(|live| !live) {
                over = true;
                self.finish_terminal(&session);
            }
            let (due, is_blind) = {
                let mut open = lock(&self.0.terminals.open);
                let Some(Open { hub, .. }) = open.get_mut(&session) else { return };
                if over && !hub.has_viewers() {
                    return drop(open.remove(&session));
                }
                (hub.flush(), hub.has_viewers() && !hub.has_pod())
            };
            let at = |time: Option<Instant>| {
                OptionFuture::from(time.map(|time| tokio::time::sleep_until(time.into())))
            };
            in_doubt = tokio::select! {
                () = stirred.notified() => false,
                Some(()) = at(due) => false,
                Some(()) = at(is_blind.then(|| Instant::now() + LOOK_AGAIN)), if !over => true,
                _ = changed.changed(), if !over => true,
            };
        }
    }
}
