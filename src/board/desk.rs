//! Where sessions' calls are answered. Those that arrive together share one commit, because a
//! disk syncs some hundreds of times a second and a fleet calls some thousands.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use socketioxide::extract::{AckSender, SocketRef};
use tokio::sync::mpsc;

use super::{Board, lock};
use crate::protocol::Refusal;
use crate::protocol::calls::{self, Call as _, CallTool, ConnectAgent};

/// Nothing else is served during a batch, so it is kept short.
const BATCH: usize = 100;
/// For each hundred sessions, calls gather for this long after a commit. A small board never waits.
const GATHER: Duration = Duration::from_micros(500);
const MOST_GATHER: Duration = Duration::from_millis(10);

pub(super) struct Call {
    pub socket: SocketRef,
    pub token: Arc<str>,
    pub method: &'static str,
    pub payload: Value,
    pub ack: AckSender,
}

pub(super) type Desk = mpsc::UnboundedSender<Call>;

impl Board {
    pub(super) fn open_desk(&self) -> Desk {
        let (desk, calls) = mpsc::unbounded_channel();
        tokio::spawn(self.clone().serve_desk(calls));
        desk
    }

    async fn serve_desk(self, mut calls: mpsc::UnboundedReceiver<Call>) {
        let mut waiting = Vec::new();
        while calls.recv_many(&mut waiting, BATCH).await > 0 {
            while !waiting.is_empty() {
                self.answer(waiting.drain(..independent(&waiting)).collect());
            }
            let pause = GATHER * (lock(&self.0.links).len() / 100) as u32;
            if pause.is_zero() || !calls.is_empty() {
                tokio::task::yield_now().await;
            } else {
                tokio::time::sleep(pause.min(MOST_GATHER)).await;
            }
        }
    }

    fn answer(&self, mut batch: Vec<Call>) {
        let callers: Vec<_> = batch.iter().map(|call| self.0.signer.verify(&call.token)).collect();
        let allowed = batch.iter().zip(&callers).map(|(call, caller)| {
            let caller = caller.as_deref().map_err(Refusal::clone)?;
            if call.method == CallTool::METHOD {
                self.count_call(caller)?;
            }
            Ok(caller)
        });
        let allowed: Vec<Result<_, Refusal>> = allowed.collect();
        let stored = self.write(|tx| {
            let each = batch.iter_mut().zip(allowed).map(|(call, caller)| {
                tx.attempt(|| self.call(tx, caller?, call.method, call.payload.take()))
            });
            each.collect::<Result<Vec<_>, _>>()
        });
        let results = stored.unwrap_or_else(|refusal| vec![Err(refusal); batch.len()]);

        for ((call, caller), result) in batch.into_iter().zip(callers).zip(results) {
            let code = result.as_ref().map_or_else(|refusal| refusal.code, |_| 200);
            *lock(&self.0.calls).entry((call.method, code)).or_default() += 1;
            let said_hello = call.method == ConnectAgent::METHOD && result.is_ok();
            let _ = call.ack.send(&calls::to_ack(result));
            let Ok(session) = caller else { continue };
            if said_hello && call.socket.connected() {
                self.link(&session, &call.socket);
            }
            self.deliver(&session);
        }
    }
}

/// How many calls come before the first that follows another on its socket, and so may rest on it.
fn independent(calls: &[Call]) -> usize {
    let follows =
        |at: &usize| calls[..*at].iter().any(|call| call.socket.id == calls[*at].socket.id);
    (1..calls.len()).find(follows).unwrap_or(calls.len())
}
