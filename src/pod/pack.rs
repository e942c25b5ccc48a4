//! The child that a pack's session is building: taking it, measuring its work, and landing it.

use std::rc::Rc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::session::Session;
use super::{prompts, tools};
use crate::protocol::calls::Seen;
use crate::protocol::local::Reply;
use crate::protocol::pack::{FanOut, Job, Landing, NextChild, PackStep};
use crate::protocol::tools::{CreatePullRequest, Tool, ToolName, UpdateTask};
use crate::protocol::{self, Card, CardStatus, Failure, Refusal, Skipped};
use crate::rules;
use crate::rules::turn::Work;
use crate::workspace::{Route, Workspace};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Child {
    pub id: String,
    pub slug: String,
    pub title: String,
    /// Set if it has a pull request of its own.
    pub branch: Option<String>,
    /// The commit that its work starts from.
    pub since: String,
    pub published: Option<String>,
    /// What the agent has yet to hear about it. It goes with the next prompt.
    pub news: Option<String>,
    pub reviewed: bool,
    /// It has landed, needed no code, or was handed back.
    pub closed: bool,
}

impl Child {
    pub fn route(&self, workspace: &Workspace) -> Route {
        workspace.child_route(&self.since, self.branch.as_deref())
    }
}

pub enum Next {
    Child,
    Finish(Vec<Skipped>),
    NoPack,
}

pub fn in_hand(session: &Session) -> Option<Child> {
    session.progress.get().child.clone()
}

pub fn update(session: &Session, change: impl FnOnce(&mut Child)) {
    session.progress.update(|progress| progress.child.as_mut().map_or((), change));
}

/// What git shows of the child in hand or, with none, of the card.
pub async fn work(session: &Session) -> Result<Work, Failure> {
    let (workspace, published) =
        (session.keeper.workspace()?, session.progress.get().published.clone());
    match in_hand(session) {
        None => workspace.work(published.as_deref()).await,
        Some(child) if child.closed => Ok(Work::Published),
        Some(child) => {
            workspace.work_along(&child.route(&workspace), child.published.as_deref()).await
        }
    }
}

/// Takes the child that the board names, which after any crash is the one that was in hand.
pub async fn take_next(session: &Session) -> Result<Next, Failure> {
    if !session.welcome.borrow().runs_packs {
        return Ok(Next::NoPack);
    }
    let (_only, workspace) = (session.git_turn.lock().await, session.keeper.workspace()?);
    let mut cleared = false;
    loop {
        let head = workspace.tip().await.unwrap_or_default();
        session.outbox.flush(session.config.call_timeout).await;
        let news = session
            .connection
            .call(&NextChild { head, cleared })
            .await
            .map_err(Failure::of_board)?;
        let next = match news.step {
            PackStep::Clear { child, since } if !cleared => {
                let published = child.pull_request.map(|pull| pull.head);
                if let Some(name) = workspace.clear_child(&since, published.as_deref()).await? {
                    session.chat(&format!("What {} left behind is kept as {name}.", child.slug));
                }
                let pushed = in_hand(session).and_then(|child| child.published);
                if child.status == Some(CardStatus::Cancelled)
                    && let Some(head) = pushed
                    && workspace.tip().await.as_ref() == Some(&head)
                {
                    let slug = child.slug;
                    session
                        .chat(&format!("{slug} was cancelled too late: {head:.12} has its work."));
                }
                session.progress.update(|progress| progress.child = None);
                cleared = true;
                continue;
            }
            PackStep::Build(job) => {
                return take(session, &workspace, *job).await.map(|()| Next::Child);
            }
            PackStep::Finish { skipped } => {
                workspace.take_in_landed().await?.iter().for_each(|note| session.chat(note));
                Next::Finish(skipped)
            }
            PackStep::NoPack | PackStep::Clear { .. } => Next::NoPack,
        };
        session.progress.update(|progress| progress.child = None);
        return Ok(next);
    }
}

async fn take(session: &Session, workspace: &Workspace, job: Job) -> Result<(), Failure> {
    let Job { child: card, since, messages, needs } = job;
    let branch = card.branch.clone().filter(|_| workspace.children_have_pulls());
    let mut brief = vec![prompts::child(&card, branch.is_some())];
    brief.extend(messages.iter().map(|text| prompts::earlier_message(text)));
    if in_hand(session).is_some_and(|known| known.id == card.id && !known.closed) {
        // A new agent process may know nothing of it.
        if !session.progress.get().owes_ending {
            update(session, |child| child.news = child.news.take().or(Some(brief.join("\n\n"))));
        }
        return Ok(());
    }
    if branch.is_some() {
        workspace.share_branch().await?;
    }
    let mut since = workspace.start_of_child(&since).await?;
    if let Some(needed) = needs {
        let is_fresh = workspace.tip().await.as_ref() == Some(&since);
        brief.extend(workspace.take_in(&needed).await?);
        since = workspace.tip().await.filter(|_| is_fresh).unwrap_or(since);
    }
    if let Some(own) = card.branch.as_ref().filter(|_| card.pull_request.is_some()) {
        brief.extend(workspace.take_in_child(own).await?);
    }
    let Card { id, slug, title, pull_request, .. } = card;
    let published = pull_request.map(|pull| pull.head).filter(|_| branch.is_some());
    let (news, reviewed, closed) = (Some(brief.join("\n\n")), false, false);
    let mut child = Child { id, slug, title, branch, since, published, news, reviewed, closed };
    let work = workspace.work_along(&child.route(workspace), child.published.as_deref()).await?;
    child.news.take_if(|_| work == Work::Published);
    session.progress.update(|progress| {
        (progress.child, progress.answered, progress.just_published) = (Some(child), false, false);
    });
    Ok(())
}

/// Nothing is pushed for a child that a person has ended meanwhile.
pub async fn check_wanted(session: &Session, child: &Child) -> Result<(), Refusal> {
    let tool = ToolName::GetTask.with_arguments(json!({ "task_id": child.id }))?;
    let card = protocol::decode(tools::ask_board(session, &tool, None).await?);
    match rules::card::check_unfinished(&card.map_err(Refusal::internal)?) {
        Ok(()) if !child.closed => Ok(()),
        _ => Err(Refusal::conflict(CLOSED)),
    }
}

/// Has the board move the child to `ReviewDev`. One with a pull request is merged first.
pub async fn land(session: &Session, child: &Child) -> Result<Landing, Failure> {
    let head = child.published.clone().unwrap_or_default();
    let seen = match child.branch {
        Some(_) => Seen::Commit { head },
        None => Seen::Pushed { head, keep_text: false },
    };
    session.activity("land", &child.slug);
    let result = set_status(session, child, CardStatus::ReviewDev, seen).await;
    result.and_then(|it| protocol::decode(it).map_err(Refusal::internal)).map_err(Failure::of_board)
}

async fn set_status(session: &Session, child: &Child, status: CardStatus, seen: Seen) -> Reply {
    let arguments = json!({ "task_id": child.id, "status": status });
    let tool = ToolName::UpdateTask.with_arguments(arguments)?;
    tools::ask_board(session, &tool, Some(seen)).await
}

/// While a child is in hand, the status that an agent asks for is that child's.
pub async fn intercept(session: &Rc<Session>, tool: &Tool) -> Option<Reply> {
    let child = in_hand(session)?;
    let status = match tool {
        Tool::ForceUpdateTaskStatus(update) => update.status,
        Tool::UpdateTask(update @ UpdateTask { status: Some(status), task_id, .. }) => {
            let name = task_id.as_deref().map(rules::card::key);
            if name.is_some_and(|name| name != child.id && name != child.slug) {
                let slug = child.slug;
                return Some(Err(Refusal::forbidden(format!("only {slug}'s status can move now"))));
            }
            let rest = Tool::UpdateTask(UpdateTask { status: None, ..update.clone() });
            if let Err(refusal) = tools::ask_board(session, &rest, None).await {
                return Some(Err(refusal));
            }
            *status
        }
        _ => return None,
    };
    Some(move_child(session, &child, status).await)
}

async fn move_child(session: &Rc<Session>, child: &Child, status: CardStatus) -> Reply {
    use CardStatus::*;
    match status {
        _ if child.closed => Err(Refusal::conflict(CLOSED)),
        InProgress => Ok(json!({})),
        ReviewDev | ReviewPr => {
            let (title, body) = (child.title.clone(), String::new());
            let request = CreatePullRequest { title, body, head: None, base: None };
            Ok(tools::open_pull_request(session, request, true).await?)
        }
        Complete | Open => {
            let has_diff = work(session).await? != Work::None;
            if has_diff || !session.progress.get().answered {
                return Err(Refusal::conflict(format!(
                    "a child goes to {status} only with no change in the files, and with the \
                     reason posted to chat; else end it with create_pull_request"
                )));
            }
            set_status(session, child, status, Seen::NoDiff).await?;
            update(session, |child| child.closed = true);
            Ok(json!({ "next": CLOSED }))
        }
        Planning | ReviewLive | Cancelled => Err(Refusal::forbidden(format!(
            "a pack can't move a child to {status}; to hand it back for a better plan, use Open"
        ))),
    }
}

const CLOSED: &str = "This child is dealt with. End your turn, and you will be given the next.";

/// From here on the board starts a pod for each child that is ready.
pub async fn fan_out(session: &Session) -> Result<(), Failure> {
    session.keeper.workspace()?.share_branch().await?;
    if !session.welcome.borrow().runs_packs {
        return Ok(());
    }
    session.connection.call(&FanOut {}).await.map(drop).map_err(Failure::of_board)
}
