//! What is kept of a terminal: the pod's own recording, or else what the board saw of it.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::board::{Board, lock};
use crate::disk;
use crate::protocol::Refusal;
use crate::protocol::terminal::{Command, Recording};
use crate::terminal::{self, Lives};

/// How long a live pod has to send its recording.
const UPLOAD: Duration = Duration::from_secs(10);

impl Board {
    /// A session's terminal so far, as an asciicast.
    pub async fn cast(&self, session: &str) -> Result<String, Refusal> {
        if self.is_live(session)? {
            self.ask_for_recording(session).await;
        }
        let mut lives = self.stored_lives(session)?;
        self.add_seen(session, &mut lives);
        Ok(terminal::asciicast(&lives.joined().unwrap_or_default()))
    }

    pub(in crate::board) fn store_recording(
        &self,
        session: &str,
        json: &[u8],
    ) -> Result<(), Refusal> {
        let recording: Recording = serde_json::from_slice(json)
            .map_err(|error| Refusal::invalid(format!("that is not a recording: {error}")))?;
        if !recording.data.0.is_empty() {
            let mut lives = self.stored_lives(session).unwrap_or_default();
            lives.add_uploaded(recording);
            disk::save_json(&self.recording_path(session), &lives)?;
        }
        lock(&self.0.terminals.awaited).remove(session);
        Ok(())
    }

    /// Gives the hub of a session that has ended the last of its output.
    pub(super) fn finish_terminal(&self, session: &str) {
        let lives = self.stored_lives(session);
        let mut lives =
            lives.inspect_err(|refusal| tracing::warn!("{refusal}")).unwrap_or_default();
        // A pod that was killed has stored nothing.
        if self.add_seen(session, &mut lives)
            && let Err(error) = disk::save_json(&self.recording_path(session), &lives)
        {
            tracing::warn!("{error}");
        }
        self.with_hub(session, |hub| hub.mirror.finish(lives.for_viewers(), Instant::now()));
    }

    async fn ask_for_recording(&self, session: &str) {
        let Some(pod) = self.socket_of(session) else { return };
        let mut stored =
            lock(&self.0.terminals.awaited).entry(session.to_owned()).or_default().subscribe();
        if super::hub::emit(&pod, Command::Record {}.to_wire()) {
            let _ = tokio::time::timeout(UPLOAD, stored.changed()).await;
        }
    }

    /// Says whether the board has seen more than was stored.
    fn add_seen(&self, session: &str, lives: &mut Lives) -> bool {
        let seen = self.with_hub(session, |hub| hub.mirror.recording_past(lives.end())).flatten();
        seen.map(|seen| lives.add_seen(seen)).is_some()
    }

    fn stored_lives(&self, session: &str) -> Result<Lives, Refusal> {
        Ok(disk::load_json(&self.recording_path(session))?.unwrap_or_default())
    }

    fn recording_path(&self, session: &str) -> PathBuf {
        self.path("terminals", &[session, "json"])
    }
}
