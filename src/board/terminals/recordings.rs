//! What is kept of a terminal: the pod's own recording, or else what the board saw of it.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::board::{Board, lock};
use crate::protocol::Refusal;
use crate::protocol::terminal::{Command, Recording};
use crate::{disk, terminal};

/// How long a live pod has to send its recording.
const UPLOAD: Duration = Duration::from_secs(10);

impl Board {
    /// A session's terminal so far, as an asciicast.
    pub async fn cast(&self, session: &str) -> Result<String, Refusal> {
        if self.is_live(session)? {
            self.ask_for_recording(session).await;
        }
        let stored = self.stored_recording(session)?;
        let recording = self.seen_past(session, stored.as_ref()).or(stored);
        Ok(terminal::asciicast(&recording.unwrap_or_default()))
    }

    pub(in crate::board) fn store_recording(
        &self,
        session: &str,
        json: &[u8],
    ) -> Result<(), Refusal> {
        let recording: Recording = serde_json::from_slice(json)
            .map_err(|error| Refusal::invalid(format!("that is not a recording: {error}")))?;
        // A restarted pod that has printed nothing leaves its predecessor's in place.
        if !recording.data.0.is_empty() {
            disk::replace(&self.recording_path(session), json)?;
        }
        lock(&self.0.terminals.awaited).remove(session);
        Ok(())
    }

    /// Gives the hub of a session that has ended the last of its output.
    pub(super) fn finish_terminal(&self, session: &str) {
        let stored = self.stored_recording(session);
        let stored = stored.inspect_err(|refusal| tracing::warn!("{refusal}")).unwrap_or_default();
        // A pod that was killed has stored nothing.
        if let Some(seen) = self.seen_past(session, stored.as_ref())
            && let Err(error) = disk::save_json(&self.recording_path(session), &seen)
        {
            tracing::warn!("{error}");
        }
        self.with_hub(session, |hub| hub.mirror.finish(stored, Instant::now()));
    }

    async fn ask_for_recording(&self, session: &str) {
        let Some(pod) = self.socket_of(session) else { return };
        let mut stored =
            lock(&self.0.terminals.awaited).entry(session.to_owned()).or_default().subscribe();
        if super::hub::emit(&pod, Command::Record {}.to_wire()) {
            let _ = tokio::time::timeout(UPLOAD, stored.changed()).await;
        }
    }

    fn seen_past(&self, session: &str, stored: Option<&Recording>) -> Option<Recording> {
        self.with_hub(session, |hub| hub.mirror.recording_past(stored.map_or(0, Recording::end)))?
    }

    fn stored_recording(&self, session: &str) -> Result<Option<Recording>, Refusal> {
        Ok(disk::load_json(&self.recording_path(session))?)
    }

    fn recording_path(&self, session: &str) -> PathBuf {
        self.path("terminals", &[session, "json"])
    }
}
