//! Acts once on each of the board's pushes.

use std::rc::Rc;

use super::Runner;
use crate::pod::children::Host;
use crate::pod::conversation::Input;
use crate::pod::progress::Prompt;
use crate::pod::session::Session;
use crate::pod::shutdown::Reason;
use crate::pod::subagents::parent;
use crate::pod::{keeper, merge_check, prompts};
use crate::protocol::local::Reply;
use crate::protocol::{
    AgentMode, Delivery, Event, Failure, Push, Refusal, Role, RunnerMode, Status,
};

/// What is left to do about a push.
enum Next {
    Confirm,
    /// Merge these branches and tell the agent. The push is confirmed when that turn starts.
    Say(String, Vec<String>),
    /// Run the gates on the merge of this commit. The push is confirmed with the result.
    Check(String),
    Stop,
}

impl Runner {
    pub(super) fn on_push(&mut self, Delivery { id, push }: Delivery) -> Option<Reason> {
        let is_result = push.as_ref().is_ok_and(Push::is_subagents_result);
        let next = match push {
            _ if self.session.outbox.has_handled(&id) => Next::Confirm,
            Ok(push) => {
                if is_result {
                    parent::note_result(&self.session, &id);
                }
                self.act_on(push)
            }
            Err(error) => {
                tracing::warn!(id, "malformed push ignored: {}", self.session.clean(&error));
                Next::Confirm
            }
        };
        match next {
            Next::Say(..) if matches!(self.session.role(), Role::Shell | Role::Host) => {
                tracing::warn!(id, "a session with no agent takes no messages");
                self.session.outbox.confirm(&id);
            }
            Next::Say(..) | Next::Check(_) if !self.begin_once(&id) => {}
            Next::Say(text, pull) => {
                let prompt = Prompt { text, push: Some(id), is_result };
                self.tell_conversation(Input::Message(prompt, pull));
            }
            Next::Check(head) => {
                self.session.spawn(async |session| merge_check::run(session, id, head).await)
            }
            Next::Confirm => self.session.outbox.confirm(&id),
            Next::Stop => {
                self.session.outbox.confirm(&id);
                return Some(Reason::Stopped);
            }
        }
        None
    }

    fn act_on(&self, push: Push) -> Next {
        match push {
            Push::Message { text, source, pull } => {
                return Next::Say(prompts::message(&text, source.as_deref()), pull);
            }
            Push::RunChecks { head } => return Next::Check(head),
            Push::ToolResult { request_id, result, error } => {
                let reply =
                    error.map_or(Ok(result.unwrap_or_default()), |e| Err(Refusal::conflict(e)));
                return self.on_tool_result(&request_id, reply);
            }
            Push::Stop {} => return Next::Stop,
            Push::ModeChange { agent_mode } => self.on_mode(agent_mode),
            Push::PullBranch { branch } => self.pull(branch),
            Push::Withdraw { message_id } => self.withdraw(message_id),
            Push::Interrupt {} => drop(self.session.interrupted.send_replace(true)),
            Push::ProbeUsage {} => {
                self.session.report_usage();
                self.tell_conversation(Input::SampleUsage);
            }
            spawn => {
                if self.session.role() == Role::Coordinator
                    && matches!(spawn, Push::SpawnBuilder(_))
                {
                    self.session.progress.update(|progress| progress.concluded = true);
                }
                let host = Host(self.session.clone());
                if !self.sources.iter().any(|source| source.offer(&spawn, &host)) {
                    tracing::warn!("only a pod's main process spawns children");
                }
            }
        }
        Next::Confirm
    }

    /// Decided here, since the conversation may be waiting for `setup` or the gates.
    fn withdraw(&self, message: String) {
        let Session { outbox, in_hand, .. } = &*self.session;
        let has_begun = outbox.has_handled(&message) || in_hand.borrow().as_ref() == Some(&message);
        if self.queued.contains(&message) && !has_begun {
            outbox.send(Event::Withdrawn { message_id: message.clone() });
            outbox.confirm(&message);
            self.tell_conversation(Input::Withdrawn(message));
        }
    }

    /// False for a push that came again while it was under way.
    fn begin_once(&mut self, id: &str) -> bool {
        self.queued.retain(|id| !self.session.outbox.has_handled(id));
        self.queued.insert(id.to_owned())
    }

    fn on_tool_result(&self, request_id: &str, reply: Reply) -> Next {
        let session = &self.session;
        let waiter = session.awaited.borrow_mut().remove(request_id);
        let unclaimed = match waiter {
            Some(waiter) => waiter.send(reply).err(),
            None => Some(reply),
        };
        // The call died with an earlier process, so its result becomes a message.
        if let Some(reply) = unclaimed {
            return Next::Say(prompts::late_result(&reply), Vec::new());
        }
        let was_asking = matches!(*session.status.borrow(), Status::WaitingForPerson { .. });
        if was_asking {
            session.set_working();
        }
        Next::Confirm
    }

    pub(super) fn on_mode(&self, mode: Option<AgentMode>) {
        let session = &self.session;
        session.change_modes(|modes| modes.on_server_mode(mode));
        // The latch must outlast a restart that comes before the next turn.
        if session.config.runner == RunnerMode::Plan && session.role() == Role::Chat {
            session.progress.update(|progress| progress.role = Some(Role::Chat));
        }
        self.tell_conversation(Input::ModeChanged);
    }

    fn pull(&self, branch: Option<String>) {
        let Some(inputs) = self.work.as_ref().map(|work| work.inputs.clone()) else { return };
        self.session.spawn(async move |session| match pull(&session, branch.as_deref()).await {
            Ok(None) => session.activity("pull", branch.as_deref().unwrap_or_default()),
            Ok(Some(text)) if session.role().writes() && session.role() != Role::Shell => {
                let _ = inputs.send(Input::Message(Prompt::own(text), Vec::new()));
            }
            Ok(Some(note)) => {
                session.chat(&note);
                session.keeper.custodian.notes.borrow_mut().push(note);
            }
            Err(failure) => session.chat(&format!("The branch could not be pulled: {failure}")),
        });
    }
}

/// `Some` is what an agent must put right.
async fn pull(session: &Rc<Session>, branch: Option<&str>) -> Result<Option<String>, Failure> {
    keeper::prepare(session, false).await?;
    let (_only, workspace) = (session.git_turn.lock().await, session.keeper.workspace()?);
    session.keeper.custodian.beside_writer(workspace.pull(branch)).await
}
