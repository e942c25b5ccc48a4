//! One session's terminal on the board: the sockets around its mirror, and keys on their way.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use serde_json::Value;
use socketioxide::extract::SocketRef;
use socketioxide::socket::Sid;

use crate::protocol::terminal::{Bytes, Command, Frame};
use crate::terminal::{Mirror, Size, TYPEAHEAD_BYTES};

const INPUT_BYTES: usize = 64 * 1024;
/// How soon a socket that had no room is tried again.
const RETRY: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Hub {
    pub mirror: Mirror<Sid>,
    viewers: HashMap<Sid, SocketRef>,
    pod: Option<SocketRef>,
    keys: VecDeque<u8>,
    /// The last that any viewer asked for.
    size: Option<Size>,
    pod_has_size: bool,
}

impl Hub {
    pub fn link(&mut self, pod: SocketRef) {
        (self.pod, self.pod_has_size) = (Some(pod), false);
        self.mirror.relink();
    }

    pub fn has_pod(&self) -> bool {
        self.pod.as_ref().is_some_and(|pod| pod.connected())
    }

    pub fn has_viewers(&self) -> bool {
        !self.viewers.is_empty()
    }

    pub fn hear_pod(&mut self, socket: &SocketRef, frame: Frame) {
        if self.pod.as_ref().is_some_and(|pod| pod.id == socket.id) {
            self.mirror.receive(frame, Instant::now());
        }
    }

    pub fn hear_viewer(&mut self, socket: &SocketRef, command: Command) {
        match command {
            Command::Watch { offset } => {
                self.viewers.insert(socket.id, socket.clone());
                self.mirror.join(socket.id, offset, Instant::now());
            }
            Command::Unwatch {} => {
                self.viewers.remove(&socket.id);
                self.mirror.leave(&socket.id);
            }
            Command::Seen { offset } => self.mirror.confirm(&socket.id, offset, Instant::now()),
            Command::Input { data } if self.keys.len() + data.0.len() > TYPEAHEAD_BYTES => {
                tracing::warn!("terminal input dropped: the pod is not taking it");
            }
            Command::Input { data } => self.keys.extend(data.0),
            Command::Resize { cols, rows } => {
                (self.size, self.pod_has_size) = (Some(Size::new(cols, rows)), false);
            }
            // These are ours to give.
            Command::Past { .. } | Command::Wait {} | Command::Record {} => {}
        }
    }

    /// Sends all that is due, and says when to do so again even if nothing has happened.
    pub fn flush(&mut self) -> Option<Instant> {
        let now = Instant::now();
        self.size.inspect(|size| self.mirror.resize(*size));
        // The pod first, since its patience runs while the viewers are served.
        let told = self.tell_pod(now);
        let served = self.mirror.serve(|id, frame| {
            self.viewers.get(id).is_some_and(|socket| emit(socket, frame.to_wire()))
        });
        if told && served { self.mirror.deadline(now) } else { Some(now + RETRY) }
    }

    /// False if its socket had no room.
    fn tell_pod(&mut self, now: Instant) -> bool {
        let Some(pod) = self.pod.as_ref().filter(|pod| pod.connected()) else { return true };
        let send = |command: Command| emit(pod, command.to_wire());
        // First, so that the screen is painted and the keys are read at that size.
        if let Some(Size { cols, rows }) = self.size.filter(|_| !self.pod_has_size) {
            self.pod_has_size = send(Command::Resize { cols: cols.get(), rows: rows.get() });
            if !self.pod_has_size {
                return false;
            }
        }
        let steered = self.mirror.steer(now, send);
        while !self.keys.is_empty() {
            let keys: Vec<u8> = self.keys.iter().copied().take(INPUT_BYTES).collect();
            let count = keys.len();
            if !send(Command::Input { data: Bytes(keys) }) {
                return false;
            }
            self.keys.drain(..count);
        }
        steered
    }
}

pub(super) fn emit(socket: &SocketRef, (event, data): (String, Value)) -> bool {
    socket.emit(event, &data).is_ok()
}
