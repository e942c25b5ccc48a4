//! The socket between a session and its parent. A child asks over it, and its closing says that the
//! parent is gone.

use std::io;
use std::os::fd::AsFd;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};

use crate::protocol::{self, Failure};

#[derive(Debug, Serialize, Deserialize)]
pub enum Ask {
    /// The child has reached the board.
    Connected,
    /// So that a pod reports a dead git credential once, whichever session meets it.
    CredentialRejected,
    /// The main process reports the ports of the whole pod.
    LookAtPorts,
    Prepare {
        with_setup: bool,
    },
    Save {
        published: Option<String>,
    },
}

/// What the agent must be told about the workspace.
pub type Answer = Result<Vec<String>, Failure>;

pub struct Line(BufReader<UnixStream>);

impl Line {
    pub fn new(stream: std::os::unix::net::UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self(BufReader::new(UnixStream::from_std(stream)?)))
    }

    /// `None` once the other end has gone.
    pub async fn receive<T: serde::de::DeserializeOwned>(&mut self) -> Option<T> {
        let mut line = String::new();
        self.0.read_line(&mut line).await.ok()?;
        serde_json::from_str(&line).ok()
    }

    pub async fn send(&mut self, message: &impl Serialize) -> Option<()> {
        self.0.write_all(format!("{}\n", protocol::encode(message)).as_bytes()).await.ok()
    }
}

#[derive(Clone)]
pub struct Lifeline(mpsc::UnboundedSender<(Ask, oneshot::Sender<Answer>)>);

impl Lifeline {
    pub fn on_stdin() -> io::Result<Self> {
        let mut line = Line::new(io::stdin().as_fd().try_clone_to_owned()?.into())?;
        let (asks, mut queue) = mpsc::unbounded_channel::<(Ask, oneshot::Sender<Answer>)>();
        tokio::task::spawn_local(async move {
            loop {
                let (ask, reply) = tokio::select! {
                    next = queue.recv() => next?,
                    // The parent speaks only to answer.
                    _ = line.0.fill_buf() => return None::<()>,
                };
                line.send(&ask).await?;
                let _ = reply.send(line.receive().await?);
            }
        });
        Ok(Self(asks))
    }

    /// `None` if the parent is gone.
    pub async fn ask(&self, ask: Ask) -> Option<Answer> {
        let (reply, answer) = oneshot::channel();
        self.0.send((ask, reply)).ok()?;
        answer.await.ok()
    }

    pub async fn cut(&self) {
        self.0.closed().await;
    }
}
