//! The pod of a local run: this binary again, as the daemon.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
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
        env.set(vars::API_URL, &run.board_url);
        env.set(vars::TASK_ID, &run.lease.card.id);
        env.set(vars::SESSION_ID, &run.lease.session_id);
        env.set(vars::TASK_TOKEN, run.lease.token.expose());
        env.set(vars::MODE, run.lease.mode.as_str());
        env.set(vars::WORKSPACE, run.workspace.root());
        env.set(vars::STATE_DIR, &run.settings.state_dir);
        env.set(vars::PLACE, Place::Local.as_str());
        env.set(vars::PARENT, "run");
        env.set("TMPDIR", run.scratch.path());

        let path = run.log_path();
        crate::disk::private_dir(path.parent().unwrap_or(&path)).map_err(io::Error::other)?;
        let log = File::options().create(true).append(true).mode(0o600).open(path)?;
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
