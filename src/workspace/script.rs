//! One of the project's commands, with its output passed on as it comes.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::Workspace;
use crate::process::{Child, Context};

const READ_BYTES: usize = 64 * 1024;
/// Between reads, so that a flood slows its writer and not the daemon.
const BREATH: Duration = Duration::from_millis(2);

pub struct Script {
    pub child: Child,
    output: pipe::Receiver,
}

impl Workspace {
    /// Starts it in the checkout, with a builder's limits.
    pub fn launch(&self, script: &str) -> io::Result<Script> {
        let context = self.agent_context(true, Default::default()).map_err(io::Error::other)?;
        Script::start(&context, script)
    }
}

impl Script {
    pub(super) fn start(context: &Context, script: &str) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let output = pipe::Receiver::from_owned_fd(reader.into())?;
        let command =
            context.shell(script).stdio(Stdio::null(), writer.try_clone()?.into(), writer.into());
        Ok(Self { child: command.spawn()?, output })
    }

    /// Until it exits. What it started may hold the pipe for longer.
    pub async fn until_exit(&mut self, print: impl FnMut(&[u8])) -> ExitStatus {
        relay(&mut self.output, self.child.wait(), print).await
    }

    /// Until all that it started has ended too.
    pub async fn until_gone(&mut self, print: impl FnMut(&[u8])) {
        relay(&mut self.output, self.child.tree.emptied(), print).await;
    }
}

async fn relay<T>(
    output: &mut pipe::Receiver,
    until: impl Future<Output = T>,
    mut print: impl FnMut(&[u8]),
) -> T {
    let mut buffer = vec![0; READ_BYTES];
    let pump = async {
        while let Ok(count @ 1..) = output.read(&mut buffer).await {
            print(&buffer[..count]);
            tokio::time::sleep(BREATH).await;
        }
        std::future::pending().await
    };
    let result = tokio::select! {
        result = until => result,
        never = pump => never,
    };
    if let Ok(count) = rustix::io::read(&*output, &mut buffer[..]) {
        print(&buffer[..count]);
    }
    result
}
