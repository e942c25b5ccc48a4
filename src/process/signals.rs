//! The signals that ask this process to stop.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct StopSignals([Signal; 3]);

impl StopSignals {
    /// From here on they are caught, which pid 1 needs in order to get them at all.
    pub fn catch() -> io::Result<Self> {
        // A write past a file size limit should fail as on a full disk, not end the process.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        let kinds = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()];
        let [terminate, interrupt, hangup] = kinds.map(signal);
        Ok(Self([terminate?, interrupt?, hangup?]))
    }

    /// The number of the next one.
    pub async fn next(&mut self) -> i32 {
        let [terminate, interrupt, hangup] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => libc::SIGTERM,
            _ = interrupt.recv() => libc::SIGINT,
            _ = hangup.recv() => libc::SIGHUP,
        }
    }
}
