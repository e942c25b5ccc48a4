//! A tool call's way through the pod: its work on git and files here, then the board's on the card.

mod attachment;
mod pull_request;

use std::rc::Rc;

use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::session::Session;
use super::subagents::{own, parent};
use super::{conversation, keeper, pack};
use crate::pod::subagents::result;
use crate::process;
use crate::protocol::calls::{self, CallTool, Seen};
use crate::protocol::local::Reply;
use crate::protocol::tools::{ForceUpdateTaskStatus, PublishReviewGuide, Tool, UpdateTask};
use crate::protocol::{CardStatus, Failure, Refusal, Role, Status};
use crate::rules::turn::Work;
use crate::rules::{self, rights};
pub use pull_request::{Declined, open as open_pull_request};

/// How many call timeouts a pending result may take: ten minutes, unless that is changed.
const PENDING_PATIENCE: u32 = 40;

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self::internal(failure)
    }
}

/// `role` is the one that the calling agent process was started with.
pub async fn call(session: &Rc<Session>, role: Role, name: &str, mut arguments: Value) -> Reply {
    session.secrets.borrow().mask_json(&mut arguments);
    let tool = rights::admit(role, own::listed_tools(session).as_deref(), name, arguments)?;
    if let Some(reply) = result::conclude(session, role, &tool) {
        return reply;
    }
    if let Some(reply) = Box::pin(pack::intercept(session, &tool)).await {
        return reply;
    }
    let seen = match &tool {
        Tool::GetConnectionContext(_) => return Ok(context(session, role)),
        Tool::CreatePullRequest(request) => {
            return pull_request::open(session, request.clone(), false)
                .await
                .map_err(Refusal::from);
        }
        Tool::StartSubagent(call) => Some(parent::assign(session, role, call).await?),
        Tool::UploadAttachment(upload) => Some(attachment::upload(session, &upload.path).await?),
        Tool::UpdateTask(update) => check_update(session, role, update).await?,
        Tool::ForceUpdateTaskStatus(ForceUpdateTaskStatus { status }) => {
            Some(check_status(session, *status).await?)
        }
        Tool::PublishReviewGuide(guide) => Some(check_guide(session, guide).await?),
        Tool::SubmitReview(_) => {
            session.review.get().map(|review| Seen::Commit { head: review.head.clone() })
        }
        Tool::FinishPlanning(_) => {
            conversation::check_file_modes(session);
            None
        }
        Tool::ReportBlocked(_) => {
            // A failed save is in chat already, and the question should still be asked.
            let _ = keeper::save(session).await;
            None
        }
        _ => None,
    };
    let completes = seen == Some(Seen::NoDiff);
    let result = ask_board(session, &tool, seen).await?;
    if matches!(tool, Tool::StartSubagent(_) | Tool::ResumeSubagent(_)) {
        parent::expect(session, &result);
    }
    session.progress.update(|progress| progress.completed |= completes);
    take_note(session, role, &tool, completes || result["blocked"] == true);
    Ok(result)
}

fn context(session: &Session, role: Role) -> Value {
    let (config, workspace) = (&session.config, session.keeper.workspace().ok());
    let pin = workspace.as_ref().map(|workspace| &workspace.pin);
    json!({
        "context": "pod",
        "checkout": config.site.place,
        "taskId": config.task_id,
        "sessionId": config.session_id,
        "role": role,
        "childId": pack::in_hand(session).map(|child| child.id),
        "branch": pin.map(|pin| &pin.branch),
        "baseBranch": pin.map(|pin| &pin.base),
        "roles": workspace.as_ref().map(|workspace| workspace.roles()),
        "gates": pin.map(|pin| &pin.project.gates),
    })
}

/// Sends the call under one id however often the link drops, and waits for a result that is pending.
pub(super) async fn ask_board(session: &Session, tool: &Tool, seen: Option<Seen>) -> Reply {
    let request_id = process::unique();
    let (name, arguments) = (tool.name().as_str().to_owned(), tool.arguments());
    let (sender, pushed) = oneshot::channel();
    session.awaited.borrow_mut().retain(|_, waiter| !waiter.is_closed());
    session.awaited.borrow_mut().insert(request_id.clone(), sender);
    // So that chat shows things in the order in which they happened.
    session.outbox.flush(session.config.call_timeout).await;
    let result = session.connection.call(&CallTool { request_id, name, arguments, seen }).await?;
    if !calls::is_pending(&result) {
        return Ok(result);
    }
    // A child's landing takes as long as its CI does.
    if matches!(tool, Tool::UpdateTask(_)) {
        return pushed.await.map_err(Refusal::unreachable)?;
    }
    let Tool::AskUser(ask) = tool else { return await_result(session, pushed).await };
    session.set_status(Status::WaitingForPerson { question: ask.question.clone() });
    // With no one waiting for it, the answer comes as a message.
    tokio::select! {
        biased;
        answer = pushed => answer.map_err(Refusal::unreachable)?,
        () = session.interruption() => Err(Declined::Interrupted.into()),
    }
}

/// Time with the link down does not count, since the result is sent again.
async fn await_result(session: &Session, mut pushed: oneshot::Receiver<Reply>) -> Reply {
    let (step, mut waited) = (session.config.call_timeout, 0);
    while waited < PENDING_PATIENCE {
        match tokio::time::timeout(step, &mut pushed).await {
            Ok(result) => return result.map_err(Refusal::unreachable)?,
            Err(_) => waited += u32::from(session.connection.is_up()),
        }
    }
    let limit = humantime::format_duration(step * PENDING_PATIENCE);
    Err(Refusal::unreachable(format!(
        "the board took the call and gave no result in {limit}; check the card, and try again"
    )))
}

/// Keeps the session's own picture in step with what the board has accepted.
fn take_note(session: &Session, role: Role, tool: &Tool, concludes: bool) {
    let concludes = concludes
        || matches!(tool, Tool::FinishPlanning(_) | Tool::SubmitReview(_) | Tool::ReportBlocked(_));
    let answers = rights::speaks_for_card(role)
        && matches!(tool, Tool::PostToChat(_) | Tool::UploadAttachment(_));
    session.progress.update(|progress| {
        progress.concluded |= concludes;
        progress.answered |= answers;
    });
    match tool {
        Tool::FinishPlanning(_) => session.change_modes(|modes| modes.on_planning_finished()),
        Tool::UpdateTask(update) if is_own_card(session, update) => {
            let mut card = session.card();
            card.title = update.title.clone().unwrap_or(card.title);
            card.description = update.description.clone().unwrap_or(card.description);
            card.plan = update.plan.clone().or(card.plan);
            session.welcome.borrow_mut().card = Some(card);
        }
        _ => {}
    }
}

fn is_own_card(session: &Session, update: &UpdateTask) -> bool {
    let own = [session.config.task_id.clone(), session.card().slug];
    update.task_id.as_deref().is_none_or(|name| own.iter().any(|own| own == rules::card::key(name)))
}

async fn check_update(
    session: &Session,
    role: Role,
    update: &UpdateTask,
) -> Result<Option<Seen>, Refusal> {
    if let Some(branch) = &update.github_branch {
        rules::card::check_named("branch", branch, &session.keeper.workspace()?.pin.branch)?;
    }
    match update.status.filter(|_| is_own_card(session, update)) {
        Some(status) if Some(status) == session.card().status => Ok(None),
        Some(_) if !role.writes() => Err(Refusal::forbidden(rules::card::PLANNERS_SET_NO_STATUS)),
        Some(status) => check_status(session, status).await.map(Some),
        None => Ok(None),
    }
}

async fn check_status(session: &Session, status: CardStatus) -> Result<Seen, Refusal> {
    rules::card::check_status_request(status)?;
    let published = session.progress.get().published.clone();
    let work = session.keeper.workspace()?.work(published.as_deref()).await?;
    rules::card::check_complete(work != Work::None, session.progress.get().answered)?;
    Ok(Seen::NoDiff)
}

async fn check_guide(session: &Session, guide: &PublishReviewGuide) -> Result<Seen, Refusal> {
    let head = session.progress.get().published.clone();
    let head = head.ok_or_else(|| Refusal::conflict(rules::card::NOTHING_TO_GUIDE))?;
    let changed = session.keeper.workspace()?.changed_files(&head).await?;
    rules::card::check_guide(guide, &changed).map(|()| Seen::Commit { head })
}
