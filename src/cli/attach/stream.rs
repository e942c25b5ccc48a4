//! Carries output one way and keys the other, over as many connections as it takes.

use std::time::{Duration, Instant};

use tokio::signal::unix::Signal;
use tokio::sync::mpsc;

use super::choice::Choice;
use super::console::Console;
use super::{Ending, Route};
use crate::cli::Error;
use crate::connection::Viewer;
use crate::protocol::Refusal;
use crate::protocol::terminal::{Bytes, Command, Frame};
use crate::rules::backoff::Backoff;

const FIRST_RETRY: Duration = Duration::from_millis(100);

pub struct Stream<'a> {
    console: &'a Console,
    keys: mpsc::Receiver<Vec<u8>>,
    resized: Signal,
    /// The next byte wanted.
    offset: u64,
}

impl<'a> Stream<'a> {
    pub fn new(console: &'a Console, keys: mpsc::Receiver<Vec<u8>>, resized: Signal) -> Self {
        Self { console, keys, resized, offset: 0 }
    }

    pub async fn follow(
        mut self,
        route: &Route<'_>,
        choice: &Choice,
        patience: Duration,
    ) -> Ending {
        loop {
            let viewer = match self.connect(route, choice, patience).await {
                Ok(viewer) => viewer,
                Err(error) => return Ending::Lost(error),
            };
            if let Some(ending) = self.relay(&viewer).await {
                return ending;
            }
            // A board that hangs up at once must not be called in a tight loop.
            tokio::time::sleep(FIRST_RETRY).await;
        }
    }

    async fn connect(
        &self,
        route: &Route<'_>,
        choice: &Choice,
        patience: Duration,
    ) -> Result<Viewer, Error> {
        let (began, mut has_said) = (Instant::now(), false);
        let mut backoff = Backoff::new(FIRST_RETRY, Duration::from_secs(3));
        loop {
            let (board, limit) = (route.find(choice).await?, route.settings.call_timeout);
            match Viewer::connect(&board, &choice.session.id, limit).await {
                Ok(viewer) => return Ok(viewer),
                Err(refusal)
                    if refusal.code == Refusal::UNAUTHORIZED || began.elapsed() >= patience =>
                {
                    return Err(refusal.into());
                }
                Err(refusal) if !std::mem::replace(&mut has_said, true) => {
                    self.console.say(&format!("No link to the board ({refusal}); trying again."));
                }
                Err(_) => {}
            }
            tokio::time::sleep(backoff.next(fastrand::f64())).await;
        }
    }

    /// None if the connection was lost.
    async fn relay(&mut self, viewer: &Viewer) -> Option<Ending> {
        let Self { console, keys, resized, offset } = self;
        let resize = async || {
            if let Some(size) = console.size() {
                viewer.send(size).await;
            }
        };
        resize().await;
        viewer.send(Command::Watch { offset: *offset }).await;
        let typing = async {
            loop {
                tokio::select! {
                    biased;
                    _ = resized.recv() => resize().await,
                    keys = keys.recv() => match keys {
                        Some(keys) => viewer.send(Command::Input { data: Bytes(keys) }).await,
                        None => return Ending::Detached,
                    },
                }
            }
        };
        let showing = async {
            loop {
                let (end, data) = match viewer.next().await.ok()? {
                    Frame::Output { offset: start, data } => {
                        if start > *offset {
                            console.mark_gap();
                        }
                        (start.saturating_add(data.0.len() as u64), data)
                    }
                    Frame::Screen { offset, data } => (offset, data),
                    Frame::End {} => return Some(Ending::SessionOver),
                };
                if let Err(error) = console.show(&data.0).await {
                    return Some(Ending::Unwritten(error));
                }
                *offset = end;
                viewer.send(Command::Seen { offset: end }).await;
            }
        };
        tokio::select! {
            ending = typing => Some(ending),
            ending = showing => ending,
        }
    }
}
