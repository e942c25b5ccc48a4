//! Starts the agent with its role's rights, if there is anything to tell it.

use std::path::PathBuf;

use super::Conversation;
use crate::disk;
use crate::harness::{Agent, Launch};
use crate::pod::session::Session;
use crate::pod::subagents::{own, result};
use crate::pod::{keeper, prompts, transcript};
use crate::process::Context;
use crate::protocol::{Failure, Role, Stage, vars};
use crate::rules::rights;
use crate::workspace::{NamedAgent, Workspace};

impl Conversation {
    pub(super) async fn open(&mut self) -> Result<(), Failure> {
        let session = self.session.clone();
        let mut notes = keeper::prepare(&session, session.role().writes()).await?;
        self.take_inputs().await;
        let (config, role, workspace) =
            (&session.config, session.role(), session.keeper.workspace()?);
        if self.take_up_pack(role).await? {
            return Ok(());
        }
        let needed = session.welcome.borrow_mut().needs.take_if(|_| role == Role::Builder);
        if let Some(branch) = needed {
            notes.extend(workspace.take_in(&branch).await?);
        }
        let named = named_agent(&session, &workspace, role)?;
        let mut instructions = prompts::instructions(role);
        match named.instructions {
            Some(more) if !config.agent_is_program() => instructions += &format!("\n\n{more}"),
            more => notes.extend(more),
        }
        let profile =
            own::brief(&session).map(|it| it.assignment.profile.clone()).unwrap_or_default();
        instructions.extend(profile.instructions.map(|more| format!("\n\n{more}")));
        let own_tools =
            |listed: Vec<String>| listed.into_iter().filter(|it| rights::ours(it).is_none());
        let home = config.agent_home();
        let mut needs = config.harness.prepare(&home)?;
        let dir = working_dir(&session, &workspace, role).await?;
        needs.readable.push(dir.clone());
        let context = Context { dir, ..workspace.agent_context(role.writes(), needs)? };

        session.progress.update(|progress| {
            progress.concluded &= progress.role == Some(role);
            progress.role = Some(role);
        });
        let resumed = transcript::find(&session, &home, &context.dir).await;
        // A person's own terminal comes up with nothing typed into it.
        if role != Role::Adhoc {
            let Some(first) = self.opening(role, resumed.as_ref(), notes).await? else {
                return Ok(());
            };
            self.queue.begin_with(first);
        }
        session.progress.update(|progress| progress.conversation = resumed.clone());
        let launch = Launch {
            role,
            context: furnish(&session, context, role)?,
            terminal: session.terminal.clone(),
            secrets: session.secrets.clone(),
            instructions,
            tools: profile.tools.map(|listed| own_tools(listed).collect()),
            model: named.model,
            settings: named.settings,
            resume: resumed.map(|transcript| (transcript.id, transcript.path)),
            home,
            scratch: config.site.scratch.clone(),
            program: config.program.clone(),
            patience: config.start_timeout,
        };
        result::make_room(&session);
        let agent = Agent::start(config.harness.clone(), launch);
        session.door.connect_hooks(agent.orders.clone());
        self.agent = Some((agent, role));
        Ok(())
    }
}

/// A reviewer is not the agent whose work it judges, so it does not take the card's.
fn named_agent(
    session: &Session,
    workspace: &Workspace,
    role: Role,
) -> Result<NamedAgent, Failure> {
    let of_card = session.card().agent_name.filter(|_| role != Role::Review);
    let Some(name) = session.config.agent_name.clone().or(of_card) else {
        return Ok(NamedAgent::default());
    };
    let found = workspace.pin.project.agent(&name);
    found.cloned().map_err(|reason| Failure::permanent(Stage::Agent, reason))
}

async fn working_dir(
    session: &Session,
    workspace: &Workspace,
    role: Role,
) -> Result<PathBuf, Failure> {
    if role != Role::Review {
        return Ok(workspace.root().to_owned());
    }
    if let Some(review) = session.review.get() {
        return Ok(review.dir.clone());
    }
    let review = workspace.review_checkout(session.config.checkout_ref.as_deref()).await?;
    Ok(session.review.get_or_init(|| review).dir.clone())
}

/// Gives a program its role, a key to the daemon, and `conveyor-agent` on its `PATH`.
pub fn furnish(session: &Session, mut context: Context, role: Role) -> Result<Context, Failure> {
    let bin = session.config.site.scratch.join("bin");
    if !bin.exists() {
        disk::private_dir(&bin)?;
        let link = bin.join(env!("CARGO_PKG_NAME"));
        std::os::unix::fs::symlink(&session.config.program, &link).map_err(disk::at(&link))?;
    }
    let inherited =
        context.env.path("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let path = std::env::join_paths([bin].into_iter().chain(std::env::split_paths(&inherited)));
    context.env.set("PATH", path.map_err(|error| Failure::permanent(Stage::Agent, error))?);
    context.env.set(vars::ROLE, role.as_str());
    own::introduce(session, &mut context.env);
    // Any other agent's process outlives the child.
    if let Some(child) =
        session.progress.get().child.as_ref().filter(|_| session.config.agent_is_program())
    {
        context.env.set(vars::CHILD_ID, &child.id);
    }
    context.env.set(vars::TASK_ID, &session.config.task_id);
    context.env.set(vars::SESSION_ID, &session.config.session_id);
    context.env.set(vars::SESSION_SOCKET, session.door.invite(role));
    Ok(context)
}
