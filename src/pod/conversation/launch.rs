//! Starts the agent with its role's rights, and works out the first thing to tell it.

use std::path::PathBuf;
use std::rc::Rc;

use super::Conversation;
use crate::disk;
use crate::harness::{Agent, Launch};
use crate::pod::progress::{Prompt, Transcript};
use crate::pod::session::Session;
use crate::pod::transcript::{self, Contents};
use crate::pod::{keeper, prompts};
use crate::process::Context;
use crate::protocol::{Failure, Role, Stage, vars};
use crate::rules::text;
use crate::workspace::{Pin, Workspace};

impl Conversation {
    pub(super) async fn open(&mut self) -> Result<(), Failure> {
        let session = self.session.clone();
        let notes = keeper::prepare(&session, session.role().writes()).await?;
        while let Ok(input) = self.inputs.try_recv() {
            self.on_input(input).await;
        }
        let (config, role, workspace) =
            (&session.config, session.role(), session.keeper.workspace()?);
        let home = config.agent_home();
        let mut needs = config.harness.prepare(&home)?;
        let dir = working_dir(&session, &workspace, role).await?;
        needs.readable.push(dir.clone());
        let context = Context { dir, ..workspace.agent_context(role.writes(), needs)? };

        let resumed = transcript::find(&session, &home, &context.dir).await;
        if role != Role::Adhoc {
            self.queue_opening(role, &workspace.pin, resumed.as_ref(), notes);
        }
        session.progress.update(|progress| {
            progress.concluded &= progress.role == Some(role);
            (progress.role, progress.conversation) = (Some(role), resumed.clone());
        });
        if self.queue.is_empty() && role != Role::Adhoc {
            return Ok(());
        }
        let launch = Launch {
            role,
            context: furnish(&session, context, role)?,
            terminal: session.terminal.clone(),
            instructions: prompts::instructions(role),
            resume: resumed.map(|transcript| transcript.id),
            home,
            scratch: config.site.scratch.clone(),
            program: config.program.clone(),
            patience: config.start_timeout,
        };
        let agent = Agent::start(config.harness.clone(), launch);
        session.door.connect_hooks(agent.orders.clone());
        self.agent = Some((agent, role));
        Ok(())
    }

    /// Puts first in the queue whatever this agent process must hear before any message.
    fn queue_opening(
        &mut self,
        role: Role,
        pin: &Pin,
        resumed: Option<&Transcript>,
        mut asides: Vec<String>,
    ) {
        let session = self.session.clone();
        let (progress, welcome) =
            (session.progress.get().clone(), session.welcome.borrow().clone());
        let heard = resumed.map(|transcript| Contents::read(&transcript.path));
        let is_news = |text: &str| heard.as_ref().is_none_or(|heard| !heard.mentions(text));
        let lost =
            resumed.is_none() && (progress.conversation.is_some() && progress.briefed.is_some());
        if lost {
            session.chat("The agent's transcript is gone, so it starts afresh from the card.");
        }

        let cut_short = progress.turn.filter(|turn| !self.queue.contains(turn));
        let knows_card = match progress.briefed {
            _ if lost => false,
            Some(briefed) => briefed == role || role == Role::Chat,
            None => resumed.is_some(),
        };
        let unheard = cut_short.clone().filter(|turn| is_news(&turn.text));
        if progress.briefed.is_none() || lost {
            let earlier = welcome.earlier_messages.iter().filter(|text| is_news(text));
            let earlier =
                earlier.filter(|text| unheard.as_ref().is_none_or(|turn| turn.text != **text));
            asides.extend(earlier.map(|text| prompts::earlier_message(text)));
        }
        if !knows_card {
            // A message whose turn was cut short follows the card. Our own prompts are void.
            if let Some(message) = unheard.filter(|turn| turn.push.is_some()) {
                self.queue.push_front(message);
            }
            // A first prompt that was typed and never confirmed is replaced by this one.
            self.queue.retain(|prompt| prompt.push.is_some());
            self.say(prompts::brief(role, &session.card(), pin, &asides));
        } else if let Some(turn) = unheard {
            self.queue.push_front(turn);
        } else if cut_short.is_some() || (progress.briefed.is_none() && self.queue.is_empty()) {
            self.say([&[prompts::GO_ON.to_owned()], &asides[..]].concat().join("\n\n"));
        } else if let Some(Prompt { text, .. }) =
            self.queue.front_mut().filter(|_| progress.briefed.is_none())
        {
            *text = [&asides[..], std::slice::from_ref(text)].concat().join("\n\n");
        }
    }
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
    context.env.set(vars::TASK_ID, &session.config.task_id);
    context.env.set(vars::SESSION_ID, &session.config.session_id);
    context.env.set(vars::SESSION_SOCKET, session.door.invite(role));
    Ok(context)
}

/// Before a read-only turn in the shared checkout, while nothing else is changing it.
pub(super) async fn note_file_modes(session: &Rc<Session>, role: Role) {
    let quiet = session.keeper.custodian.quiet_spell().filter(|_| role == Role::Planner);
    let (Some(spell), Ok(workspace)) = (quiet, session.keeper.workspace()) else { return };
    session.file_modes.replace(workspace.file_modes().await.ok().map(|modes| (modes, spell)));
}

/// Undoes a read-only turn's `chmod`, unless a builder or `setup` may have made the change.
pub fn check_file_modes(session: &Session) {
    let Some((modes, spell)) = session.file_modes.take() else { return };
    if session.keeper.custodian.quiet_spell() != Some(spell) {
        return;
    }
    let restored = modes.restore();
    if !restored.is_empty() {
        let files = text::some_of(&restored);
        session.chat(&format!(
            "File modes changed during a read-only turn, and were put back: {files}."
        ));
    }
    session.file_modes.replace(Some((modes, spell)));
}
