//! Which socket each session is heard on, and sending it its pushes.

use std::time::{Duration, Instant};

use socketioxide::extract::SocketRef;

use super::store::Tx;
use super::{Board, lock};
use crate::protocol::calls::{Call, ConnectAgent};
use crate::protocol::{Push, Refusal, limits};

/// Pushes sent at a time. The rest follow the session's next call.
const BURST: u32 = 64;
const MINUTE: Duration = Duration::from_secs(60);

/// The connections on which a session has said hello.
pub(super) struct Link {
    socket: SocketRef,
    /// The last push sent on it.
    sent: i64,
    /// Those that it replaced, oldest first. A pod that was taken for lost may yet say hello and
    /// leave, and the one that it displaced must then be heard again.
    displaced: Vec<SocketRef>,
    minute_began: Instant,
    calls_this_minute: u32,
}

/// What the closing of a socket means for its session.
enum Loss {
    None,
    FellBackOn(SocketRef),
    Unlinked,
}

impl Link {
    fn new(socket: SocketRef) -> Self {
        Self {
            socket,
            sent: 0,
            displaced: Vec::new(),
            minute_began: Instant::now(),
            calls_this_minute: 0,
        }
    }

    fn switch_to(&mut self, socket: SocketRef) {
        self.displaced.push(std::mem::replace(&mut self.socket, socket));
        self.displaced.retain(|other| other.id != self.socket.id);
        self.sent = 0;
    }

    fn lose(&mut self, closed: &SocketRef) -> Loss {
        if closed.id != self.socket.id {
            self.displaced.retain(|other| other.id != closed.id);
            return Loss::None;
        }
        let Some(survivor) = self.displaced.pop() else { return Loss::Unlinked };
        (self.socket, self.sent) = (survivor.clone(), 0);
        Loss::FellBackOn(survivor)
    }

    fn count_call(&mut self) -> Result<(), Refusal> {
        if self.minute_began.elapsed() > MINUTE {
            (self.minute_began, self.calls_this_minute) = (Instant::now(), 0);
        }
        self.calls_this_minute = self.calls_this_minute.saturating_add(1);
        let most = limits::CALLS_PER_MINUTE;
        if self.calls_this_minute > most {
            return Err(Refusal::too_many(format!(
                "over {most} tool calls in a minute; wait and slow down"
            )));
        }
        Ok(())
    }
}

impl Board {
    pub(super) fn link(&self, session: &str, socket: &SocketRef) {
        lock(&self.0.links)
            .entry(session.to_owned())
            .and_modify(|link| link.switch_to(socket.clone()))
            .or_insert_with(|| Link::new(socket.clone()));
        self.link_terminal(session, socket);
    }

    pub(super) fn unlink(&self, session: &str, socket: &SocketRef) {
        let loss =
            lock(&self.0.links).get_mut(session).map_or(Loss::None, |link| link.lose(socket));
        match loss {
            Loss::None => {}
            Loss::FellBackOn(survivor) => {
                self.link_terminal(session, &survivor);
                self.deliver(session);
            }
            Loss::Unlinked => {
                lock(&self.0.links).remove(session);
                self.unlink_terminal(session);
            }
        }
    }

    pub(super) fn socket_of(&self, session: &str) -> Option<SocketRef> {
        lock(&self.0.links).get(session).map(|link| link.socket.clone())
    }

    pub(super) fn count_call(&self, session: &str) -> Result<(), Refusal> {
        let no_hello = || Refusal::conflict(format!("call {} first", ConnectAgent::METHOD));
        lock(&self.0.links).get_mut(session).ok_or_else(no_hello)?.count_call()
    }

    /// Sends a connected session the pushes that it has not been sent.
    pub(super) fn deliver(&self, session: &str) {
        let mut links = lock(&self.0.links);
        let Some(link) = links.get_mut(session) else { return };
        let pushes = match self.read(|tx| self.signed_pushes(tx, session, link.sent)) {
            Ok(pushes) => pushes,
            Err(refusal) => return tracing::error!("{refusal}"),
        };
        for (id, push) in pushes {
            let (event, data) = push.to_wire(&id.to_string());
            if link.socket.emit(event, &data).is_err() {
                return;
            }
            link.sent = id;
        }
    }

    /// A child's token is made only now, so that none is stored.
    fn signed_pushes(
        &self,
        tx: &Tx,
        session: &str,
        after: i64,
    ) -> Result<Vec<(i64, Push)>, Refusal> {
        let mut pushes = tx.unhandled(session, after, BURST)?;
        for spawn in pushes.iter_mut().filter_map(|(_, push)| push.spawn_mut()) {
            spawn.session_jwt = self.0.signer.sign(&tx.session(&spawn.session_id)?)?;
        }
        Ok(pushes)
    }
}
