//! Files that are private to their owner and never half written.

mod search;

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::rules::text::file_name;
pub use search::lacking;

const REMOVERS: usize = 8;
/// Longer than a predecessor needs to save and end.
const HANDOVER: Duration = Duration::from_secs(35);

#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {source}{}", path.display(), hint(source))]
pub struct Error {
    path: PathBuf,
    source: io::Error,
}

fn hint(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "; free some disk space",
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
            "; check who may write there"
        }
        _ => "",
    }
}

/// For `map_err`: names the path in an I/O error.
pub fn at(path: &Path) -> impl FnOnce(io::Error) -> Error + '_ {
    |source| Error { path: path.to_owned(), source }
}

/// Where a session keeps its outbox, its progress and its agent's files.
pub fn session_dir(state_dir: &Path, session: &str) -> PathBuf {
    state_dir.join("sessions").join(file_name(session))
}

/// The log of a card's pods.
pub fn log_file(state_dir: &Path, card: &str) -> PathBuf {
    state_dir.join("logs").join(file_name(card) + ".log")
}

pub fn append(path: &Path) -> Result<fs::File, Error> {
    private_dir(path.parent().unwrap_or(path))?;
    fs::File::options().create(true).append(true).mode(0o600).open(path).map_err(at(path))
}

pub fn private_dir(path: &Path) -> Result<(), Error> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(at(path))
}

/// Locks a folder until the file is dropped. `None` if another holds it for all of [`HANDOVER`].
pub async fn lock(folder: &Path) -> Result<Option<fs::File>, Error> {
    let file = fs::File::open(folder).map_err(at(folder))?;
    if !matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)) {
        return Ok(Some(file));
    }
    tracing::info!("waiting for an earlier process to leave {}", folder.display());
    let (locked, waiting) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || locked.send(file.lock().map(|()| file)));
    let waited = tokio::time::timeout(HANDOVER, waiting).await;
    waited.ok().and_then(Result::ok).transpose().map_err(at(folder))
}

/// A private folder under `parent` that goes when it is dropped.
pub fn scratch_dir(parent: &Path) -> Result<tempfile::TempDir, Error> {
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    let mut builder = tempfile::Builder::new();
    builder.prefix("conveyor-").permissions(private).tempdir_in(parent).map_err(at(parent))
}

/// Swaps in a new file, so a reader sees all of the old one or all of the new.
pub fn replace(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), Error> {
    let mut file = draft(path)?;
    file.write_all(contents.as_ref()).map_err(at(path))?;
    file.persist(path).map(drop).map_err(|failed| at(path)(failed.error))
}

/// A private file that can take the place of `path`, and goes if it is dropped instead.
pub fn draft(path: &Path) -> Result<tempfile::NamedTempFile, Error> {
    let folder = path.parent().unwrap_or(Path::new("."));
    private_dir(folder)?;
    tempfile::NamedTempFile::new_in(folder).map_err(at(path))
}

/// Removes a folder that may be as large as a checkout. Some disks take milliseconds to free each
/// file, so several threads wait for that at once. Each passes over what another has removed.
pub fn remove_tree(path: &Path) -> Result<(), Error> {
    std::thread::scope(|scope| {
        for _ in (0..REMOVERS).take_while(|_| path.exists()) {
            let _ = std::thread::Builder::new().spawn_scoped(scope, || fs::remove_dir_all(path));
        }
    });
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(at(path)),
    }
}

pub fn save_json(path: &Path, value: &impl Serialize) -> Result<(), Error> {
    replace(path, serde_json::to_vec(value).map_err(|error| at(path)(error.into()))?)
}

/// Opens an ordinary file, and refuses a pipe or a device without waiting on it.
pub fn open_plain(path: &Path) -> io::Result<fs::File> {
    let file = fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a file")) }
}

/// `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(at(path)),
    }
}

pub fn load_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Error> {
    let parsed = read(path)?.map(|bytes| serde_json::from_slice(&bytes));
    parsed.transpose().map_err(|error| at(path)(error.into()))
}
