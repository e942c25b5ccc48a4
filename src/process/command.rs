//! Starts a program in a process session of its own, so that it can't reach a person's terminal.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::rc::Rc;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::watch;

use super::{Confinement, Tree, confine, reaper};
use crate::protocol::vars;

const GRACE: Duration = Duration::from_secs(3);
/// How much of a program's messages is kept: the end, where the verdict is.
const LOG_BYTES: usize = 64 * 1024;

#[derive(Clone, Debug, Default)]
pub struct Env(BTreeMap<OsString, OsString>);

impl Env {
    pub fn of_this_process() -> Self {
        Self(std::env::vars_os().collect())
    }

    /// A variable's text. An empty one counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(OsStr::new(name))?.to_str().filter(|value| !value.is_empty())
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.0.get(OsStr::new(name)).filter(|value| !value.is_empty()).map(PathBuf::from)
    }

    /// The variables that are text.
    pub fn texts(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()))
    }

    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.0.insert(name.into(), value.into());
    }

    pub fn remove(&mut self, names: &[&str]) {
        self.0.retain(|name, _| !names.iter().any(|unwanted| name == *unwanted));
    }
}

/// Where, with what and under which limits programs run.
#[derive(Clone)]
pub struct Context {
    pub dir: PathBuf,
    pub env: Env,
    pub confinement: Option<Rc<Confinement>>,
}

impl Context {
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut inner = std::process::Command::new(program);
        inner.current_dir(&self.dir).env_clear().envs(&self.env.0).stdin(Stdio::null());
        Command { inner, confinement: self.confinement.clone(), input: None, terminal: false }
    }

    pub fn shell(&self, script: &str) -> Command {
        self.command("sh").args(["-c", "--", script])
    }
}

pub struct Command {
    inner: std::process::Command,
    confinement: Option<Rc<Confinement>>,
    input: Option<Vec<u8>>,
    terminal: bool,
}

#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    /// The end of standard error.
    pub log: String,
}

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("could not be started: {0}")]
    Start(#[from] io::Error),
    #[error("did not finish in {}, and was stopped", humantime::format_duration(*.0))]
    TimedOut(Duration, String),
}

impl Command {
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.inner.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.inner.env(name, value);
        self
    }

    /// Bytes for standard input, for [`Self::output`].
    pub fn input(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.input = Some(bytes.into());
        self
    }

    pub fn stdio(mut self, stdin: Stdio, stdout: Stdio, stderr: Stdio) -> Self {
        self.inner.stdin(stdin).stdout(stdout).stderr(stderr);
        self
    }

    /// Gives the program `tty` as its standard streams and its controlling terminal.
    pub fn terminal(mut self, tty: OwnedFd) -> io::Result<Self> {
        self.terminal = true;
        Ok(self.stdio(tty.try_clone()?.into(), tty.try_clone()?.into(), tty.into()))
    }

    pub fn spawn(mut self) -> io::Result<Child> {
        let marker = reaper::next_marker();
        let ruleset = self.confinement.as_deref().map(Confinement::ruleset).transpose()?;
        let (ruleset_fd, terminal) = (ruleset.as_ref().map(|fd| fd.as_raw_fd()), self.terminal);
        let enter = move || {
            rustix::process::setsid()?;
            if terminal {
                rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
            }
            ruleset_fd.map_or(Ok(()), confine::restrict_self)
        };
        // SAFETY: `enter` makes system calls and nothing else, which is allowed after a fork.
        let child = unsafe { self.inner.env(vars::TREE, &marker).pre_exec(enter) }.spawn()?;
        let leader = child.id() as i32;
        Ok(Child { exit: reaper::register(leader), tree: Tree { leader, marker }, outlives: false })
    }

    /// Runs to the end, keeping all of standard output.
    pub async fn output(self, limit: Duration) -> Result<Output, RunError> {
        self.run(limit, false).await.map(|(output, _)| output)
    }

    /// Runs to the end with both streams in the log. The tree holds whatever it left running.
    pub async fn logged(self, limit: Duration) -> Result<(Output, Tree), RunError> {
        self.run(limit, true).await
    }

    async fn run(mut self, limit: Duration, merged: bool) -> Result<(Output, Tree), RunError> {
        let ((out, out_end), (log, log_end)) = (io::pipe()?, io::pipe()?);
        let out_end = if merged { log_end.try_clone()? } else { out_end };
        self.inner.stdout(out_end).stderr(log_end);
        let mut feed = None;
        if let Some(bytes) = self.input.take() {
            let (stdin, sender) = io::pipe()?;
            self.inner.stdin(stdin);
            feed = Some((pipe::Sender::from_owned_fd(sender.into())?, bytes));
        }
        let (mut out, mut log) = (Drain::new(out, usize::MAX)?, Drain::new(log, LOG_BYTES)?);
        let mut child = self.spawn()?;
        let pump = async {
            let feed = async {
                if let Some((mut sender, bytes)) = feed {
                    // A program may end without reading its input.
                    let _ = sender.write_all(&bytes).await;
                }
            };
            tokio::join!(feed, out.until_closed(), log.until_closed());
            std::future::pending().await
        };
        // The exit ends the wait, since a grandchild may hold the pipes for ever.
        let status = tokio::select! {
            status = tokio::time::timeout(limit, child.wait()) => status.ok(),
            never = pump => never,
        };
        let log = String::from_utf8_lossy(&log.finish()).into_owned();
        let Some(status) = status else {
            child.tree.stop(GRACE).await;
            return Err(RunError::TimedOut(limit, log));
        };
        Ok((Output { status, stdout: out.finish(), log }, child.tree.clone()))
    }
}

/// Reads a pipe, keeping its last `keep` bytes or a little more.
struct Drain {
    pipe: pipe::Receiver,
    bytes: Vec<u8>,
    keep: usize,
}

impl Drain {
    fn new(reader: io::PipeReader, keep: usize) -> io::Result<Self> {
        Ok(Self { pipe: pipe::Receiver::from_owned_fd(reader.into())?, bytes: Vec::new(), keep })
    }

    async fn until_closed(&mut self) {
        use tokio::io::AsyncReadExt;
        while self.pipe.read_buf(&mut self.bytes).await.is_ok_and(|count| count > 0) {
            if self.bytes.len() / 2 > self.keep {
                self.bytes.drain(..self.bytes.len() - self.keep);
            }
        }
    }

    fn finish(mut self) -> Vec<u8> {
        let waiting = rustix::io::ioctl_fionread(&self.pipe).unwrap_or(0);
        self.bytes.reserve(waiting as usize);
        let _ = rustix::io::read(&self.pipe, rustix::buffer::spare_capacity(&mut self.bytes));
        self.bytes
    }
}

/// A started program. Dropping it while it runs stops its tree.
pub struct Child {
    exit: watch::Receiver<Option<ExitStatus>>,
    pub tree: Tree,
    outlives: bool,
}

impl Child {
    pub async fn wait(&mut self) -> ExitStatus {
        let status = self.exit.wait_for(Option::is_some).await.ok().and_then(|status| *status);
        status.unwrap_or_else(|| ExitStatus::from_raw(libc::SIGKILL))
    }

    /// Lets it run on when this is dropped, and when this process ends.
    pub fn outliving(mut self) -> Self {
        self.outlives = true;
        self
    }

    pub fn pid(&self) -> i32 {
        self.tree.leader
    }

    /// Asks the program alone to end, so that it can stop its own children in good order.
    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    /// Tells the program that its terminal is gone. An interactive shell heeds nothing else.
    pub fn hang_up(&self) {
        self.signal(Signal::HUP);
    }

    fn signal(&self, signal: Signal) {
        if let Some(pid) = Pid::from_raw(self.pid()).filter(|_| self.exit.borrow().is_none()) {
            let _ = rustix::process::kill_process(pid, signal);
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.exit.borrow().is_none() && !self.outlives {
            let tree = self.tree.clone();
            tokio::task::spawn_local(async move { tree.stop(GRACE).await });
        }
    }
}
