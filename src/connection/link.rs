//! The one task that connects, reconnects and makes calls, one at a time.

use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use super::socket::{Events, Lost, Socket};
use super::{Incoming, Request, Shared};
use crate::protocol::calls::{Call, ConnectAgent};
use crate::protocol::{Push, Refusal, terminal};
use crate::rules::backoff::Backoff;

/// A connection that lasted this long was healthy, so the next try comes quickly.
const STEADY: Duration = Duration::from_secs(5);
/// A board that ignores a call on this many connections does not know the method.
const SILENCES: u32 = 3;
/// A call that was in flight at this many cuts is their cause, and must let the others through.
const CUTS: u32 = 6;
/// Push ids are sent back a thousand at a time, and must fit in one message.
const ID_BYTES: usize = 256;

struct Link {
    shared: Rc<Shared>,
    queue: UnboundedReceiver<Request>,
    /// The call that was in flight when the last connection ended.
    in_flight: Option<Request>,
    hello: Value,
    /// Whether the board has answered a call on this connection, besides the greeting.
    served: bool,
}

pub(super) async fn keep(
    shared: Rc<Shared>,
    fan_out: bool,
    queue: UnboundedReceiver<Request>,
    news: UnboundedSender<Incoming>,
) {
    let hello = shared.payload(&ConnectAgent { boot: crate::process::unique(), fan_out });
    let mut link = Link { shared, queue, in_flight: None, hello, served: false };
    let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(15));
    loop {
        let began = Instant::now();
        let Err(lost) = link.serve(&news).await;
        let was_up = link.shared.socket.take().inspect(|socket| socket.close()).is_some();
        if let Lost::Rejected(refusal) = lost {
            let _ = news.send(Incoming::Refused(refusal));
            return;
        }
        if was_up {
            let _ = news.send(Incoming::Disconnected);
            if std::mem::take(&mut link.served) || began.elapsed() > STEADY {
                backoff.reset();
            }
        }
        let delay = backoff.next(fastrand::f64());
        tracing::warn!("no link to the board ({lost}); trying again in {delay:.1?}");
        tokio::time::sleep(delay).await;
    }
}

impl Link {
    async fn serve(
        &mut self,
        news: &UnboundedSender<Incoming>,
    ) -> Result<std::convert::Infallible, Lost> {
        let auth = json!({ "token": *self.shared.token.borrow() });
        let (socket, mut events) =
            Socket::connect(&self.shared.endpoint, "/", auth, self.shared.timeout).await?;
        let answer = socket.call(ConnectAgent::METHOD, self.hello.clone()).await?;
        let welcome = answer.and_then(super::read_reply::<ConnectAgent>).map_err(|refusal| {
            if refusal.is_transient() {
                Lost::Broken(refusal.error)
            } else {
                Lost::Rejected(refusal)
            }
        })?;
        let socket = Rc::new(socket);
        self.shared.socket.replace(Some(socket.clone()));
        let _ = news.send(Incoming::Connected(Box::new(welcome)));
        let lost = tokio::select! {
            lost = self.make_calls(&socket) => lost,
            lost = forward(&mut events, news) => lost,
        };
        // What arrived just before the end still counts.
        while let Some((event, data)) = events.take_waiting() {
            deliver(&event, data, news);
        }
        Err(lost)
    }

    async fn make_calls(&mut self, socket: &Socket) -> Lost {
        loop {
            if self.in_flight.is_none() {
                self.in_flight = tokio::select! {
                    Some(request) = self.queue.recv() => Some(request),
                    () = socket.closed() => return Lost::closed(),
                };
            }
            self.in_flight.take_if(|request| request.reply.is_closed());
            let Some(request) = self.in_flight.as_mut() else { continue };
            let (answer, lost) = match socket.call(request.method, request.payload.clone()).await {
                Ok(Err(refusal)) if refusal.code == Refusal::UNAUTHORIZED => {
                    // The token may only have expired: a new connection will tell.
                    request.silences += 1;
                    (Err(refusal.clone()), Some(Lost::Broken(refusal.error)))
                }
                Ok(answer) => (answer, None),
                Err(Lost::Silent) => {
                    request.silences += 1;
                    let reason = format!("the board does not answer {}", request.method);
                    (Err(Refusal::unreachable(reason)), Some(Lost::Silent))
                }
                Err(lost) => {
                    request.cuts += 1;
                    let reason = format!("the board hangs up on {}", request.method);
                    (Err(Refusal::unreachable(reason)), Some(lost))
                }
            };
            self.served = lost.is_none();
            let settled = |request: &mut Request| {
                lost.is_none() || request.silences >= SILENCES || request.cuts >= CUTS
            };
            if let Some(request) = self.in_flight.take_if(settled) {
                let _ = request.reply.send(answer);
            }
            if let Some(lost) = lost {
                return lost;
            }
        }
    }
}

async fn forward(events: &mut Events, news: &UnboundedSender<Incoming>) -> Lost {
    loop {
        match events.next().await {
            Ok((event, data)) => deliver(&event, data, news),
            Err(lost) => return lost,
        }
    }
}

fn deliver(event: &str, data: Value, news: &UnboundedSender<Incoming>) {
    let incoming = if event.starts_with(terminal::PREFIX) {
        terminal::Command::from_wire(event, data).map(Incoming::Terminal)
    } else if event.starts_with(Push::PREFIX) {
        Push::from_wire(event, data).and_then(|delivery| match delivery.id.len() {
            ..=ID_BYTES => Ok(Incoming::Push(delivery)),
            _ => Err(format!("its `id` is over {ID_BYTES} bytes")),
        })
    } else {
        Err("it is not an event of this protocol".to_owned())
    };
    match incoming {
        Ok(incoming) => drop(news.send(incoming)),
        Err(error) => tracing::warn!(event, "malformed push ignored: {error}"),
    }
}
