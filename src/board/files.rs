//! What the board keeps beside its database: attachments and transcripts.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use super::Board;
use super::store::{Session, Tx};
use crate::protocol::api::files;
use crate::protocol::{Attachment, Refusal};
use crate::rules::text::file_name;
use crate::{disk, process};

impl Board {
    pub(super) fn path(&self, kind: &str, parts: &[&str]) -> PathBuf {
        let name = parts.iter().map(|part| file_name(part)).collect::<Vec<_>>().join(".");
        super::folder(&self.0.settings.state_dir).join(kind).join(name)
    }

    fn transcript_path(&self, session: &Session) -> PathBuf {
        self.path("transcripts", &[&session.card, session.lane().name()])
    }

    pub(super) fn store_upload(
        &self,
        session: &str,
        file: &str,
        bytes: &[u8],
    ) -> Result<(), Refusal> {
        Ok(disk::replace(&self.path("uploads", &[session, file]), bytes)?)
    }

    pub(super) fn keep_upload(
        &self,
        tx: &Tx,
        session: &Session,
        file: &str,
        name: String,
    ) -> Result<Attachment, Refusal> {
        let id = process::unique();
        let (from, to) =
            (self.path("uploads", &[&session.id, file]), self.path("attachments", &[&id]));
        let bytes =
            fs::metadata(&from).map_err(|_| Refusal::conflict("the file was not uploaded"))?.len();
        disk::private_dir(to.parent().unwrap_or(&to))?;
        fs::rename(&from, &to).map_err(disk::at(&to))?;
        let attachment = Attachment { name, bytes, url: format!("{}/{id}", files::ATTACHMENT) };
        tx.attach(&session.card, &id, &attachment)?;
        Ok(attachment)
    }

    pub fn attachment(&self, id: &str) -> Result<Vec<u8>, Refusal> {
        let known = self.read(|tx| tx.has_attachment(id))?;
        let bytes = if known { disk::read(&self.path("attachments", &[id]))? } else { None };
        bytes.ok_or_else(|| Refusal::not_found("there is no such attachment"))
    }

    pub(super) fn transcript(&self, session: &Session) -> Result<File, Refusal> {
        let path = self.transcript_path(session);
        File::open(&path).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Refusal::not_found("there is no transcript"),
            _ => disk::at(&path)(error).into(),
        })
    }

    pub(super) fn store_transcript(
        &self,
        session: &Session,
        conversation: &str,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), Refusal> {
        let path = self.transcript_path(session);
        self.write(|tx| {
            if offset == 0 {
                disk::replace(&path, bytes)?;
                return tx.set_conversation(session, conversation);
            }
            let same = tx.conversation(session)?.as_deref() == Some(conversation);
            if !same || fs::metadata(&path).map_or(0, |file| file.len()) < offset {
                return Err(Refusal::conflict("the board lacks the start; send it from offset 0"));
            }
            let append = || {
                let mut file = File::options().append(true).mode(0o600).open(&path)?;
                file.set_len(offset)?;
                file.write_all(bytes)
            };
            Ok(append().map_err(disk::at(&path))?)
        })
    }
}
