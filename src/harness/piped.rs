//! An agent that takes and gives one JSON object to a line. All else that it prints is only shown.

use std::collections::VecDeque;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::narrator::Narrator;
use super::{Event, GRACE, KILLED, TurnEnd};
use crate::process::{Child, Command};
use crate::protocol::{Failure, Stage};

/// A longer line is dropped. A tool's result can hold several images.
const LINE_BYTES: u64 = 64 * 1024 * 1024;
/// How many lines of its own messages explain an agent's end.
const LAST_LINES: usize = 12;
/// How long they are awaited, since a grandchild may hold the pipes open.
pub(super) const LAST_WORDS: Duration = Duration::from_millis(500);

pub(super) struct Piped {
    child: Child,
    /// The latest lines that were not protocol. It closes once both pipes have.
    stray: watch::Receiver<VecDeque<String>>,
    _pumps: JoinSet<()>,
}

/// The protocol's two directions, without the newlines.
pub(super) struct Lines {
    pub to_agent: mpsc::UnboundedSender<String>,
    pub from_agent: mpsc::Receiver<String>,
}

impl Piped {
    pub fn start(command: Command, narrator: &Narrator) -> io::Result<(Self, Lines)> {
        let ((stdin, input), (output, stdout), (log, stderr)) =
            (io::pipe()?, io::pipe()?, io::pipe()?);
        let input = pipe::Sender::from_owned_fd(input.into())?;
        let output = pipe::Receiver::from_owned_fd(output.into())?;
        let log = pipe::Receiver::from_owned_fd(log.into())?;
        let child = command.stdio(stdin.into(), stdout.into(), stderr.into()).spawn()?;

        let ((to_agent, outgoing), (incoming, from_agent)) =
            (mpsc::unbounded_channel(), mpsc::channel(16));
        let ((latest, stray), mut pumps) = (watch::channel(VecDeque::new()), JoinSet::new());
        pumps.spawn_local(write(input, outgoing));
        pumps.spawn_local(read(output, Some(incoming), narrator.clone(), latest.clone()));
        pumps.spawn_local(read(log, None, narrator.clone(), latest));
        Ok((Self { child, stray, _pumps: pumps }, Lines { to_agent, from_agent }))
    }

    /// Waits for its exit, and then for what it wrote before it.
    pub async fn exited(&mut self) -> ExitStatus {
        let status = self.child.wait().await;
        let closed = async { while self.stray.changed().await.is_ok() {} };
        let _ = tokio::time::timeout(LAST_WORDS, closed).await;
        status
    }

    /// `cause`, with the last messages of the agent's own.
    pub fn explain(&self, cause: &str) -> String {
        self.stray.borrow().iter().fold(cause.to_owned(), |all, line| format!("{all}\n{line}"))
    }

    /// What its exit means. One that gave up before it ever answered would do so again.
    pub fn ending(&self, name: &str, status: ExitStatus, answered: bool) -> Event {
        if answered || status.signal().is_some() || status.code() == Some(KILLED) {
            return Event::Crashed(self.explain(&format!("{name} ended ({status})")));
        }
        let reason = self.explain(&format!("{name} ended before it answered ({status})"));
        Event::TurnEnded(TurnEnd::Failed(Failure::permanent(Stage::Agent, reason)))
    }

    pub async fn stop(&self) {
        self.child.tree.stop(GRACE).await;
    }
}

async fn write(mut input: pipe::Sender, mut lines: mpsc::UnboundedReceiver<String>) {
    while let Some(line) = lines.recv().await {
        // If it has died or stopped reading, its exit or a deadline will say so.
        let _ = input.write_all((line + "\n").as_bytes()).await;
    }
}

async fn read(
    pipe: pipe::Receiver,
    protocol: Option<mpsc::Sender<String>>,
    narrator: Narrator,
    latest: watch::Sender<VecDeque<String>>,
) {
    let mut pipe = BufReader::new(pipe);
    while let Some(line) = next_line(&mut pipe).await {
        if let Some(protocol) = protocol.as_ref().filter(|_| line.starts_with('{')) {
            let _ = protocol.send(line).await;
        } else if !line.is_empty() {
            let shown = narrator.note(&line);
            latest.send_modify(|lines| {
                lines.drain(..lines.len().saturating_sub(LAST_LINES - 1));
                lines.push_back(shown);
            });
        }
        // A flood must not starve the link.
        tokio::task::coop::consume_budget().await;
    }
}

async fn next_line(pipe: &mut BufReader<pipe::Receiver>) -> Option<String> {
    let (mut line, mut too_long) = (Vec::new(), false);
    loop {
        line.clear();
        let read = pipe.take(LINE_BYTES).read_until(b'\n', &mut line).await.ok()?;
        match read as u64 {
            LINE_BYTES if !line.ends_with(b"\n") => too_long = true,
            _ if too_long => return Some("(A line of over 64 MiB was dropped.)".to_owned()),
            0 => return None,
            _ => return Some(String::from_utf8_lossy(line.trim_ascii_end()).into_owned()),
        }
    }
}
