//! Mode `shell`: a login shell in the workspace. The session ends when it does.

use std::rc::Rc;
use std::time::Duration;

use super::conversation::furnish;
use super::keeper;
use super::session::Session;
use crate::process::{Context, Paths};
use crate::protocol::{Failure, Role, Stage, Status};

pub async fn run(session: Rc<Session>) -> Result<(), Failure> {
    let started = tokio::select! {
        started = start(&session) => started,
        () = session.closed() => return Ok(()),
    };
    let mut program =
        started.inspect_err(|failure| session.set_status(Status::Failed(failure.clone())))?;
    session.set_status(Status::Idle);
    loop {
        tokio::select! {
            _ = program.child.wait() => break program.drain().await,
            () = session.terminal.printed() => session.retime(|life, now| life.on_terminal_activity(now)),
            () = session.closed() => break program.child.hang_up(),
        }
    }
    program.child.tree.stop(Duration::from_secs(2)).await;
    Ok(())
}

async fn start(session: &Rc<Session>) -> Result<crate::terminal::Program, Failure> {
    let site = &session.config.site;
    let has_repository = site.find_root().is_ok() || session.welcome.borrow().repo_url.is_some();
    // A shell is how a person mends a workspace that is broken, so it starts without one too.
    if has_repository && let Err(failure) = keeper::prepare(session, false).await {
        session.chat(&format!("The shell starts without the card's branch. {failure}"));
    }
    let context = match session.keeper.workspace() {
        Ok(workspace) => {
            workspace.note_shell()?;
            workspace.agent_context(true, Paths::default())?
        }
        Err(_) => Context { dir: site.dir.clone(), env: site.agent_env()?, confinement: None },
    };
    let context = furnish(session, context, Role::Shell)?;
    let shell = context.env.path("SHELL").unwrap_or_else(|| "/bin/sh".into());
    session.terminal.start(context.command(&shell).args(["-l"])).map_err(|error| {
        let (shell, dir) = (shell.display(), context.dir.display());
        Failure::permanent(Stage::Agent, format!("cannot start {shell} in {dir}: {error}"))
    })
}
