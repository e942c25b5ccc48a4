//! One pseudo-terminal, read and written without blocking.
//!
//! `portable-pty` opens and sizes it. Programs are started by `process`, which can confine them
//! and reports a failed exec.

use std::io;
use std::num::NonZeroU16;
use std::os::fd::{BorrowedFd, OwnedFd};

use portable_pty::{MasterPty, PtySize, native_pty_system};
use rustix::buffer::spare_capacity;
use rustix::fs::{Mode, OFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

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
        // SAFETY: `fd` is owned and is never replaced.
        let fd = unsafe { AsyncFd::register(fd) }?;
        Ok((Self { fd, master: pair.master }, tty))
    }

    pub fn resize(&self, size: Size) {
        if let Err(error) = self.master.resize(size.for_pty()) {
            tracing::warn!("resize failed: {error}");
        }
    }

    /// Replaces `buffer` with what is waiting, up to its capacity. False at the end, which a PTY
    /// reports as `EIO`.
    pub async fn read(&self, buffer: &mut Vec<u8>) -> bool {
        buffer.clear();
        let mut read = |fd: &OwnedFd| Ok(rustix::io::read(fd, spare_capacity(buffer))?);
        let Ok(mut count @ 1..) = self.fd.async_io(Interest::READABLE, &mut read).await else {
            return false;
        };
        // A PTY hands over 4 kB at a time. In a flood, one frame should carry many of those.
        while count >= 1024 {
            count = self.fd.try_io(Interest::READABLE, &mut read).unwrap_or(0);
        }
        true
    }

    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let mut ready = self.fd.writable().await?;
            if ready.ready().is_write_closed() {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            if let Ok(written) = ready.try_io(|fd| Ok(rustix::io::write(fd, bytes)?)) {
                bytes = &bytes[written?..];
            }
        }
        Ok(())
    }
}
