//! The link to the board: a socket that reconnects by itself, and HTTP for what is too large for it.

mod dial;
mod http;
mod link;
mod socket;
mod viewer;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use crate::protocol::calls::{self, Call, Welcome};
use crate::protocol::terminal::{Command, Frame};
use crate::protocol::{self, Delivery, Refusal, Secret, limits};
pub use dial::Endpoint;
pub use http::{Http, Method};
pub use viewer::Viewer;

pub struct Settings {
    pub endpoint: Rc<Endpoint>,
    pub session_id: String,
    pub token: Secret,
    /// How long the board has to accept a connection or answer a call.
    pub timeout: Duration,
    pub fan_out: bool,
}

#[derive(Debug)]
pub enum Incoming {
    /// The first news of every connection. Pushes that came before it follow it.
    Connected(Box<Welcome>),
    Disconnected,
    Push(Delivery),
    Terminal(Command),
    /// The board will not have this session, and no further connection is tried.
    Refused(Refusal),
}

/// What the handle and the task that keeps the link both hold.
struct Shared {
    endpoint: Rc<Endpoint>,
    session_id: String,
    token: RefCell<Secret>,
    timeout: Duration,
    socket: RefCell<Option<Rc<socket::Socket>>>,
}

struct Request {
    method: &'static str,
    payload: Value,
    /// How often the board has left it unanswered.
    silences: u32,
    /// How often the connection has ended under it.
    cuts: u32,
    reply: oneshot::Sender<Result<Value, Refusal>>,
}

#[derive(Clone)]
pub struct Connection {
    shared: Rc<Shared>,
    requests: mpsc::UnboundedSender<Request>,
}

impl Connection {
    pub fn open(settings: Settings) -> (Self, mpsc::UnboundedReceiver<Incoming>) {
        let Settings { endpoint, session_id, token, timeout, fan_out } = settings;
        let (token, socket) = (RefCell::new(token), RefCell::default());
        let shared = Rc::new(Shared { endpoint, session_id, token, timeout, socket });
        let (requests, queue) = mpsc::unbounded_channel();
        let (news, incoming) = mpsc::unbounded_channel();
        tokio::task::spawn_local(link::keep(shared.clone(), fan_out, queue, news));
        (Self { shared, requests }, incoming)
    }

    /// Waits through outages, and sends again after one: every call must be safe to repeat.
    pub async fn call<C: Call>(&self, call: &C) -> Result<C::Reply, Refusal> {
        let payload = self.shared.payload(call);
        let size = limits::json_size(&payload);
        if size > limits::FRAME {
            return Err(Refusal::too_large(format!(
                "this takes {size} bytes and a message holds {}; send the bulk as an attachment",
                limits::FRAME
            )));
        }
        let (reply, answer) = oneshot::channel();
        let _ =
            self.requests.send(Request { method: C::METHOD, payload, silences: 0, cuts: 0, reply });
        let gone = |_| Refusal::unauthorized("the board has ended this session");
        read_reply::<C>(answer.await.map_err(gone)??)
    }

    /// Without a link the frame is dropped, and the viewer asks again from its offset.
    pub async fn send_frame(&self, frame: &Frame) {
        let socket = self.shared.socket.borrow().clone();
        if let Some(socket) = socket {
            let (event, data) = frame.to_wire();
            socket.emit(event, data).await;
        }
    }

    pub fn is_up(&self) -> bool {
        self.shared.socket.borrow().is_some()
    }

    pub fn token(&self) -> Secret {
        self.shared.token.borrow().clone()
    }

    /// For the connections that follow.
    pub fn set_token(&self, token: Secret) {
        self.shared.token.replace(token);
    }

    pub fn http(&self) -> Http {
        Http { endpoint: self.shared.endpoint.clone(), token: self.token() }
    }
}

impl Shared {
    fn payload(&self, call: &impl Call) -> Value {
        let mut payload = protocol::encode(call);
        payload["sessionId"] = self.session_id.clone().into();
        payload
    }
}

fn read_reply<C: Call>(data: Value) -> Result<C::Reply, Refusal> {
    protocol::decode(data).map_err(|error| {
        Refusal::internal(format!(
            "the answer to {}{} is malformed: {error}",
            calls::PREFIX,
            C::METHOD
        ))
    })
}
