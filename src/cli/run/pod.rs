//! The pod of a local run: this binary again, as the daemon.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::Run;
use crate::process::{self, Child, Context};
use crate::protocol::{Place, vars};

const GRACE: Duration = Duration::from_secs(30);

pub struct Pod {
    pub child: Child,
    /// If this process is killed, the pod sees this close, and saves and ends.
    _lifeline: UnixStream,
}

impl Pod {
    pub fn start(run: &Run) -> io::Result<Self> {
        let mut env = run.settings.env.clone();
        env.remove(&[vars::PROJECT_TOKEN, vars::AGENT_MODE]);
        run.lease
            .variables(&run.board_url)
            .into_iter()
            .for_each(|(name, value)| env.set(name, value));
        env.set(vars::WORKSPACE, run.workspace.root());
        env.set(vars::STATE_DIR, &run.settings.state_dir);
        env.set(vars::PLACE, Place::Local.as_str());
        env.set(vars::PARENT, "run");
        env.set("TMPDIR", run.scratch.path());

        let log = crate::disk::append(&run.log_path()).map_err(io::Error::other)?;
        let (ours, theirs) = UnixStream::pair()?;
        let context = Context { dir: run.workspace.root().to_owned(), env, confinement: None };
        let command = context.command(std::env::current_exe()?);
        let command =
            command.stdio(OwnedFd::from(theirs).into(), log.try_clone()?.into(), log.into());
        Ok(Self { child: command.spawn()?, _lifeline: ours })
    }

    /// Lets it save and end, and leaves nothing of it running.
    pub async fn stop(mut self, run: &Run) {
        self.child.terminate();
        let _ = tokio::time::timeout(GRACE, self.child.wait()).await;
        // The children of a pod that was killed are still saving.
        let _ = run.workspace.checkout().evict().await;
        process::stop_descendants(Duration::from_secs(2)).await;
    }
}
