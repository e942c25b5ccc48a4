//! Sockets between processes on this machine, and this process's own descriptors.

use std::collections::BTreeSet;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::{fs, io};

/// An abstract name has no file to clean up and no limit from a long temporary folder.
pub fn listen(name: &str) -> io::Result<tokio::net::UnixListener> {
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    listener.set_nonblocking(true)?;
    tokio::net::UnixListener::from_std(listener)
}

pub fn connect(name: &str) -> io::Result<UnixStream> {
    UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)
}

/// Where an open file really is.
pub fn path_of(file: &fs::File) -> io::Result<std::path::PathBuf> {
    fs::read_link(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file)))
}

/// This process's open sockets, by descriptor and inode.
#[derive(Default)]
pub struct OpenSockets(BTreeSet<(RawFd, u64)>);

impl OpenSockets {
    pub fn list() -> Self {
        let socket = |entry: fs::DirEntry| {
            let target = fs::metadata(entry.path()).ok()?;
            let fd = entry.file_name().to_str()?.parse().ok()?;
            target.file_type().is_socket().then(|| (fd, target.ino()))
        };
        let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
        Self(entries.filter_map(socket).collect())
    }

    /// Duplicates of the sockets that have been opened since this list was made.
    pub fn opened_since(&self) -> Vec<OwnedFd> {
        let duplicate = |&(fd, _): &(RawFd, u64)| {
            // SAFETY: the descriptor was open a moment ago. If another thread has closed it, this
            // fails or copies an unrelated one, and the caller checks what it got.
            unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned().ok()
        };
        Self::list().0.difference(&self.0).filter_map(duplicate).collect()
    }
}
