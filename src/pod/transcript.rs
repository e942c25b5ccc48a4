//! Copies the agent's transcript to the board and back, so that a conversation can change pods.

use std::error::Error;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use tokio::sync::Mutex;

use super::progress::Transcript;
use super::session::Session;
use crate::connection::Method;
use crate::disk;
use crate::protocol::api::files;
use crate::protocol::{Refusal, limits};

/// The conversation that the board has, and how many of its bytes.
#[derive(Default)]
pub struct Uploads(Mutex<Option<(String, u64)>>);

/// Sends what the board lacks. A failure is logged, and the next call makes up for it.
pub async fn upload(session: &Session) {
    let Some(transcript) = session.progress.get().conversation.clone() else { return };
    // The path is the agent's word, and the daemon can read what the agent can't.
    let config = &session.config;
    let is_transcript = config.harness.owns_transcript(&config.agent_home(), &transcript.path);
    if !(is_transcript && session.welcome.borrow().stores_files && session.connection.is_up()) {
        return;
    }
    let mut sent = session.uploads.0.lock().await;
    let known = sent.take().filter(|(id, _)| *id == transcript.id);
    let mut offset = known.map_or(0, |(_, bytes)| bytes);
    while let Some(mut lines) = read_lines(&transcript.path, offset) {
        session.secrets.borrow().mask_bytes(&mut lines);
        let (length, at) = (lines.len() as u64, offset.to_string());
        let query = [("conversation", &*transcript.id), ("offset", &at)];
        match session.connection.http().send(Method::PUT, files::TRANSCRIPT, &query, lines).await {
            Ok(_) => offset += length,
            Err(refusal) if refusal.code == Refusal::CONFLICT && offset > 0 => offset = 0,
            Err(refusal) => {
                tracing::warn!("the transcript was not stored: {refusal}");
                break;
            }
        }
    }
    *sent = Some((transcript.id, offset));
}

/// Whole lines only, so that no token is cut in two and slips past the mask.
fn read_lines(path: &Path, offset: u64) -> Option<Vec<u8>> {
    let (mut file, mut bytes) = (disk::open_plain(path).ok()?, Vec::new());
    file.seek(SeekFrom::Start(offset)).ok()?;
    File::take(file, limits::ATTACHMENT).read_to_end(&mut bytes).ok()?;
    let whole = bytes.len() as u64 == limits::ATTACHMENT;
    let end = memchr::memrchr(b'\n', &bytes).map(|at| at + 1).or(whole.then_some(bytes.len()))?;
    bytes.truncate(end);
    Some(bytes)
}

/// The conversation to resume: the one on this disk, else the board's copy.
pub async fn find(session: &Session, home: &Path, dir: &Path) -> Option<Transcript> {
    let local = session.progress.get().conversation.clone();
    // Another kind of agent may have had the session before.
    let local =
        local.filter(|transcript| session.config.harness.owns_transcript(home, &transcript.path));
    if let Some(local) = local.filter(|transcript| has_messages(&transcript.path)) {
        return Some(local);
    }
    let id = session.welcome.borrow().conversation.clone()?;
    let path = session.config.harness.transcript_path(home, dir, &id)?;
    let fetched = download(session, &path).await;
    let length = fetched.inspect_err(|error| tracing::warn!("no transcript: {error}")).ok()?;
    *session.uploads.0.lock().await = Some((id.clone(), length));
    has_messages(&path).then_some(Transcript { id, path })
}

/// Returns the length of the board's copy.
async fn download(session: &Session, path: &Path) -> Result<u64, Box<dyn Error>> {
    let (http, mut draft) = (session.connection.http(), disk::draft(path)?);
    http.send_into(Method::GET, files::TRANSCRIPT, &[], Vec::new(), &mut draft).await?;
    let length = draft.stream_position()?;
    // On a person's own login the file may still be there, and be the longer one.
    if std::fs::metadata(path).map_or(0, |file| file.len()) < length {
        draft.persist(path)?;
    }
    Ok(length)
}

fn has_messages(path: &Path) -> bool {
    disk::lacking(path, vec![r#""type":"user""#], |text| text).is_empty()
}

/// The messages that never reached the conversation, going by how each begins.
pub fn unheard(transcript: Option<&Transcript>, messages: Vec<String>) -> Vec<String> {
    let Some(transcript) = transcript else { return messages };
    let with_start = |message: String| {
        let start: String =
            message.trim().chars().take_while(|c| !c.is_control()).take(200).collect();
        let quoted = serde_json::Value::from(start.trim_end()).to_string();
        (quoted.trim_matches('"').to_owned(), message)
    };
    let sought = messages.into_iter().map(with_start).collect();
    let lacking = disk::lacking(&transcript.path, sought, |(start, _)| start);
    lacking.into_iter().map(|(_, message)| message).collect()
}
