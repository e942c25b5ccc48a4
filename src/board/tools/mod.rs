//! A tool's work on cards. The board trusts no pod to have checked the role or the rules.

mod editing;
mod pull_request;
mod reading;
mod speaking;

use serde_json::{Value, json};

use super::Board;
use super::packs::fan_out;
use super::store::{Session, Tx, Waiter};
use super::subagents::{self, Caller};
use crate::protocol::calls::{CallTool, Seen};
use crate::protocol::tools::Tool;
use crate::protocol::{Card, Refusal, limits};
use crate::rules::{self, rights, text};
use reading::read;

pub(super) fn call(
    board: &Board,
    tx: &Tx,
    session: &mut Session,
    call: CallTool,
) -> Result<Value, Refusal> {
    let CallTool { request_id, name, arguments, seen } = call;
    if let Some(first) = tx.tool_result(&session.id, &request_id)? {
        return Ok(first);
    }
    let tool = rights::admit(session.role, session.listed_tools(), &name, arguments)?;
    let card = tx.card(&session.card)?;
    if let Some(result) = read(tx, session, &card, &tool)? {
        return Ok(result);
    }
    let result = Action { board, tx, session, card, seen, request_id: &request_id }.run(tool)?;
    tx.save_tool_result(&session.id, &request_id, &result)?;
    Ok(result)
}

/// A call that is made once, about `card`, by someone who has the tool.
pub(super) fn perform(
    board: &Board,
    tx: &Tx,
    session: &mut Session,
    card: Card,
    tool: Tool,
    seen: Option<Seen>,
    request_id: &str,
) -> Result<Value, Refusal> {
    let read = read(tx, session, &card, &tool)?;
    read.map_or_else(|| Action { board, tx, session, card, seen, request_id }.run(tool), Ok)
}

/// Whether a session that builds has posted to the card's chat or attached a file.
pub(super) fn is_answered(tx: &Tx, session: &Session) -> Result<bool, Refusal> {
    Ok(session.answered || tx.sessions_of_card(&session.card)?.iter().any(|other| other.answered))
}

/// One call of a tool that changes something.
struct Action<'a> {
    board: &'a Board,
    tx: &'a Tx<'a>,
    session: &'a mut Session,
    card: Card,
    seen: Option<Seen>,
    request_id: &'a str,
}

impl Action<'_> {
    fn run(mut self, tool: Tool) -> Result<Value, Refusal> {
        limits::check_text("the call", &tool)?;
        let only_speaks = matches!(
            tool,
            Tool::PostToChat(_) | Tool::UploadAttachment(_) | Tool::CreateSuggestion(_)
        );
        let repeats_end = matches!(tool, Tool::ForceUpdateTaskStatus(_) | Tool::StopSubagent(_));
        if !(only_speaks || repeats_end) {
            rules::card::check_unfinished(&self.card)?;
        }
        let done = |()| json!({});
        match tool {
            Tool::PostToChat(post) => self.say(&required("message", &post.message)?).map(done),
            Tool::AskUser(ask) => self.ask(&required("question", &ask.question)?),
            Tool::ReportBlocked(blocked) => {
                self.block(&blocked.reason, &required("question", &blocked.question)?)
            }
            Tool::UploadAttachment(upload) => self.attach(&upload.path),
            Tool::CreateSuggestion(idea) => self.suggest(idea).map(done),
            Tool::UpdateTask(update) => self.update(update),
            Tool::UpdateTaskProperties(estimate) => self.estimate(estimate).map(done),
            Tool::ForceUpdateTaskStatus(update) => self.complete(update.status).map(done),
            Tool::FinishPlanning(_) => self.finish_planning(),
            Tool::CreateSubtask(subtask) => self.add_child(subtask),
            Tool::StartChildCloudBuild(child) => {
                fan_out::start_child(self.tx, &self.card, &child.task_id).map(done)
            }
            Tool::StopChildBuild(child) => {
                fan_out::stop_child(self.tx, &self.card, &child.task_id).map(done)
            }
            Tool::StartSubagent(_) => {
                let Some(Seen::Assigned { assignment }) = self.seen.take() else {
                    return Err(unseen("the role and the base"));
                };
                let session = subagents::start(self.tx, self.caller(), None, *assignment)?;
                Ok(subagents::started(&session))
            }
            Tool::ResumeSubagent(call) => {
                let session = subagents::resume(self.tx, self.caller(), &call.id, &call.message)?;
                Ok(subagents::started(&session))
            }
            Tool::StopSubagent(call) => {
                Ok(subagents::stop(self.tx, self.caller(), &call.id, Some(self.waiter()))?.1)
            }
            Tool::CallerPing(_) | Tool::SubagentDone(_) | Tool::SubmitReview(_)
                if self.session.role.is_subagent() =>
            {
                Err(unseen("the end of the turn"))
            }
            Tool::CreatePullRequest(request) => self.open_pull_request(request),
            Tool::PublishReviewGuide(guide) => self.publish_guide(guide).map(done),
            Tool::SubmitReview(review) => self.review(review).map(done),
            reading => Err(Refusal::internal(format!("{} only reads", reading.name().as_str()))),
        }
    }

    fn caller(&self) -> Caller<'_> {
        Caller::Agent(self.session)
    }

    /// This call, for whatever answers it later.
    fn waiter(&self) -> Waiter {
        Waiter { session: self.session.id.clone(), request: self.request_id.to_owned() }
    }

    fn post(&self, text: &str) -> Result<(), Refusal> {
        self.tx.post(&self.card.id, self.session.role.as_str(), text)
    }
}

fn required(name: &str, value: &str) -> Result<String, Refusal> {
    let value = Some(text::normalize(value)).filter(|value| !value.is_empty());
    value.ok_or_else(|| Refusal::invalid(format!("`{name}` is empty")))
}

fn titled(title: &str, description: Option<String>) -> Result<String, Refusal> {
    Ok(format!("{}\n{}", required("title", title)?, description.unwrap_or_default()))
}

fn unseen(what: &str) -> Refusal {
    Refusal::conflict(format!("the pod has not seen {what}; call this tool through its daemon"))
}
