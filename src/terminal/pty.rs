//! One pseudo-terminal, read and written without blocking.
//!
//! `portable-pty` opens and sizes it. Programs are started by `process`, which can confine them
//! and reports a failed exec.

use std::io;
use std::num::NonZeroU16;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use futures_util::FutureExt;
use portable_pty::{MasterPty, PtySize, native_pty_system};
use rustix::buffer::spare_capacity;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// A read of this many bytes is no echo, and more is likely to follow.
const BURST: usize = 1024;
/// How long the rest of a burst is awaited.
const GATHER: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size {
    pub cols: NonZeroU16,
    pub rows: NonZeroU16,
}

impl Size {
    /// Held to what a screen model can draw and afford.
    pub fn new(cols: u16, rows: u16) -> Self {
        let sane = |cells: u16| NonZeroU16::MIN.saturating_add(cells.clamp(2, 1000) - 1);
        Self { cols: sane(cols), rows: sane(rows) }
    }

    fn for_pty(self) -> PtySize {
        PtySize { cols: self.cols.get(), rows: self.rows.get(), ..PtySize::default() }
    }
}

impl Default for Size {
    fn default() -> Self {
        Self::new(120, 40)
    }
}

pub(super) struct Pty {
    fd: AsyncFd<OwnedFd>,
    master: Box<dyn MasterPty + Send>,
}

impl Pty {
    /// The master, and the terminal to give to a program.
    pub fn open(size: Size) -> io::Result<(Self, OwnedFd)> {
        let pair = native_pty_system().openpty(size.for_pty()).map_err(io::Error::other)?;
        let (Some(name), Some(fd)) = (pair.master.tty_name(), pair.master.as_raw_fd()) else {
            return Err(io::Error::other("the new terminal has no name; mount /dev/pts"));
        };
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let tty = rustix::fs::open(name, flags, Mode::empty())?;
        // SAFETY: `pair.master` owns the descriptor and is alive.
        let fd = unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned()?;
        rustix::io::ioctl_fionbio(&fd, true)?;
        Ok((Self { fd: watch(fd, Interest::READABLE)?, master: pair.master }, tty))
    }

    pub fn resize(&self, size: Size) {
        if let Err(error) = self.master.resize(size.for_pty()) {
            tracing::warn!("resize failed: {error}");
        }
    }

    /// Replaces `buffer` with the next output, up to its capacity. False at the end.
    pub async fn read(&self, buffer: &mut Vec<u8>) -> bool {
        buffer.clear();
        let is_open = self.read_more(buffer).await;
        if buffer.len() >= BURST {
            // A PTY hands over 4 kB at a time. In a flood, one frame should carry many of those.
            let fill =
                async { while buffer.len() < buffer.capacity() && self.read_more(buffer).await {} };
            let _ = tokio::time::timeout(GATHER, fill).await;
        }
        is_open
    }

    /// False at the end, which a PTY reports as `EIO`.
    async fn read_more(&self, buffer: &mut Vec<u8>) -> bool {
        while let Ok(mut ready) = self.fd.readable().await {
            match ready.try_io(|fd| Ok(rustix::io::read(fd, spare_capacity(buffer))?)) {
                Ok(Ok(count @ 1..)) => {
                    // That was all, and an echo should not wait for another read to say so.
                    if count < BURST && buffer.len() < buffer.capacity() {
                        ready.clear_ready();
                    }
                    return true;
                }
                Ok(_) => break,
                Err(_not_yet) => {}
            }
        }
        false
    }

    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            if self.has_hung_up()? {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            match rustix::io::write(&self.fd, bytes) {
                Ok(written) => bytes = &bytes[written..],
                Err(Errno::AGAIN) => self.room().await?,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn has_hung_up(&self) -> io::Result<bool> {
        let ready = self.fd.readable().now_or_never().transpose()?;
        Ok(ready.is_some_and(|ready| ready.ready().is_read_closed()))
    }

    /// Watched only while it is lacking, since a PTY announces room after every key.
    async fn room(&self) -> io::Result<()> {
        let watched = watch(self.fd.get_ref().try_clone()?, Interest::WRITABLE)?;
        match watched.writable().await?.ready().is_write_closed() {
            true => Err(io::ErrorKind::BrokenPipe.into()),
            false => Ok(()),
        }
    }
}

fn watch(fd: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: `fd` is owned and is never replaced.
    Ok(unsafe { AsyncFd::register_with_interest(fd, interest) }?)
}
