//! The pod of a local run: this binary again, as the daemon.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use crate::cli::settings::Settings;
use crate::process::{self, Child, Context};
use crate::protocol::api::Lease;
use crate::protocol::{Place, vars};
use crate::workspace::Workspace;

const GRACE: Duration = Duration::from_secs(30);

/// What a pod is started for, and where.
pub struct Berth<'a> {
    pub settings: &'a Settings,
    pub lease: &'a Lease,
    pub board_url: &'a str,
    pub workspace: &'a Workspace,
    pub scratch: &'a Path,
}

pub struct Pod {
    pub child: Child,
    /// If this process is killed, the pod sees this close, and saves and ends.
    _lifeline: UnixStream,
}

impl Pod {
    pub fn start(berth: &Berth) -> io::Result<Self> {
        let mut env = berth.settings.env.clone();
        env.remove(&[vars::PROJECT_TOKEN, vars::AGENT_MODE]);
        berth
            .lease
            .variables(berth.board_url)
            .into_iter()
            .for_each(|(name, value)| env.set(name, value));
        env.set(vars::WORKSPACE, berth.workspace.root());
        env.set(vars::STATE_DIR, &berth.settings.state_dir);
        env.set(vars::PLACE, Place::Local.as_str());
        env.set(vars::PARENT, "run");
        env.set("TMPDIR", berth.scratch);

        let log = crate::disk::log_file(&berth.settings.state_dir, &berth.lease.card.id);
        let log = crate::disk::append(&log).map_err(io::Error::other)?;
        let (ours, theirs) = UnixStream::pair()?;
        let context = Context { dir: berth.workspace.root().to_owned(), env, confinement: None };
        let command = context.command(std::env::current_exe()?);
        let command =
            command.stdio(OwnedFd::from(theirs).into(), log.try_clone()?.into(), log.into());
        Ok(Self { child: command.spawn()?, _lifeline: ours })
    }

    /// Lets it save and end, and leaves nothing of it running.
    pub async fn stop(mut self, workspace: &Workspace) {
        self.child.terminate();
        let _ = tokio::time::timeout(GRACE, self.child.wait()).await;
        // The children of a pod that was killed are still saving.
        let _ = workspace.checkout().evict().await;
        process::stop_descendants(Duration::from_secs(2)).await;
    }
}
