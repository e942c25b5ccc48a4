//! Remembers, ahead of need, an offset that no output has reached, so a restart never goes back.

use std::fs;
use std::path::PathBuf;

const STRIDE: u64 = 16 * 1024 * 1024;

pub(super) struct OffsetFile {
    path: PathBuf,
    reserved: u64,
}

impl OffsetFile {
    /// The file, and the offset at which this process starts.
    pub fn open(path: PathBuf) -> (Self, u64) {
        let saved = fs::read_to_string(&path).ok().and_then(|text| text.parse().ok());
        let reserved = saved.unwrap_or(0);
        (Self { path, reserved }, reserved)
    }

    pub fn cover(&mut self, end: u64) {
        if end > self.reserved {
            self.reserved = end.saturating_add(STRIDE);
            if let Err(error) = crate::disk::replace(&self.path, self.reserved.to_string()) {
                tracing::warn!("{error}");
            }
        }
    }
}
