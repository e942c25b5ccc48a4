//! The only place that starts, confines, stops or reaps a process, and the only Linux-only code.

mod command;
mod confine;
mod ports;
mod reaper;
mod signals;
pub mod socket;
mod table;
mod tree;

pub use command::{Child, Command, Context, Env, Output, RunError};
pub use confine::{Confinement, Paths, can_confine};
pub use ports::{free_port, listening_ports};
pub use reaper::{adopt_orphans, own_marker};
pub use signals::StopSignals;
pub use table::{ended, identify, is_alive, this_process, working_in};
pub use tree::{Tree, stop_descendants, stop_leftovers};

#[cfg(not(target_os = "linux"))]
compile_error!("conveyor-agent runs on Linux; another system needs its own `process` module");

/// The name of this machine, for a chat line.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Raises the limit on open files as far as it goes. The usual 1,024 is a board's limit on sessions.
pub fn allow_many_files() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    // Children inherit it, and some programs take time or memory in step with it.
    const ENOUGH: u64 = 65_536;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.map(|now| now.max(maximum.unwrap_or(ENOUGH).min(ENOUGH)));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

/// Milliseconds since the Unix epoch.
pub fn now() -> crate::protocol::Timestamp {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

/// 32 random hex digits.
pub fn unique() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
