//! A run's folder among the daemon's state, which no agent and no check can read or write.

use std::fs::{self, File, TryLockError};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::rules::oracle;
use super::rules::run::{self, Run, Standing};
use crate::protocol::{Failure, Stage};
use crate::rules::text;
use crate::{disk, process};

const STATE: &str = "run_state.json";

pub struct Folder(PathBuf);

impl Folder {
    pub fn of(state_dir: &Path, run: &str) -> Self {
        Self(state_dir.join("factory").join(text::file_name(run)))
    }

    /// Every run that can be read, oldest first.
    pub fn runs(state_dir: &Path) -> Vec<Run> {
        let entries = fs::read_dir(state_dir.join("factory")).into_iter().flatten().flatten();
        let mut runs: Vec<_> = entries.filter_map(|it| Self(it.path()).load().ok()?).collect();
        runs.sort_by_key(|run| run.started);
        runs
    }

    pub fn load(&self) -> Result<Option<Run>, Failure> {
        let run: Option<Run> = disk::load_json(&self.path(STATE))?;
        if run.as_ref().is_some_and(|run| run.version > run::VERSION) {
            let reason = "a newer conveyor-agent began this run; upgrade this one";
            return Err(Failure::permanent(Stage::Workspace, reason));
        }
        Ok(run)
    }

    pub fn save(&self, run: &Run) -> Result<(), Failure> {
        Ok(disk::save_json(&self.path(STATE), run)?)
    }

    /// Held by whoever may change the run.
    pub fn lock(&self) -> Result<File, Failure> {
        disk::private_dir(&self.0)?;
        let file = File::open(&self.0).map_err(disk::at(&self.0))?;
        if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            let reason = "another process has this run; wait for it, or stop it";
            return Err(Failure::transient(Stage::Workspace, reason));
        }
        Ok(file)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }
}

impl Run {
    /// The file as it is now, or enough of it to tell that it is too large.
    pub fn read_oracle(&self) -> Option<Vec<u8>> {
        let (mut bytes, most) = (Vec::new(), oracle::MOST_BYTES as u64 + 1);
        disk::open_plain(&self.oracle).and_then(|it| it.take(most).read_to_end(&mut bytes)).ok()?;
        Some(bytes)
    }

    pub fn standing_now(&self) -> Standing {
        self.standing(self.read_oracle().as_deref())
    }

    pub fn is_driven(&self) -> bool {
        let process = self.driver.as_ref().and_then(|driver| driver.process.as_ref());
        process.and_then(process::is_alive).unwrap_or(false)
    }
}
