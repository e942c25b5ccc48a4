//! The tools for a person's own agent, on the project's board: `mcp` and `tool` outside a session.

mod branch;
mod reading;

use std::cell::OnceCell;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};

use super::client::Client;
use super::settings::Settings;
use super::{Error, forge};
use crate::process::{self, Env};
use crate::protocol::api::{Attend, NamedCard, ProcessId, UseTool};
use crate::protocol::calls::Seen;
use crate::protocol::local::Reply;
use crate::protocol::surface::{self, Call, Caller};
use crate::protocol::tools::{ForceUpdateTaskStatus, Tool, UpdateTask};
use crate::protocol::{Card, CardStatus, Place, Refusal, vars};
use crate::workspace::{self, Sandbox, Site};

/// Whether this process was started by a session, whose rights it must not outgrow.
pub fn is_in_session(env: &Env) -> bool {
    [vars::SESSION_SOCKET, vars::ROLE, vars::TASK_TOKEN].iter().any(|name| env.get(name).is_some())
}

/// An agent starts its servers in any folder, so nothing is opened until the first call.
pub struct Surface {
    env: Env,
    holder: Option<ProcessId>,
    desk: OnceCell<Desk>,
}

/// A checkout, and its project's board.
struct Desk {
    settings: Settings,
    board: Client,
    site: Site,
    root: PathBuf,
    project: String,
    caller: Caller,
}

impl Surface {
    /// The claims that it makes last as long as `holder`, or with none until they are given up.
    pub fn new(env: &Env, holder: Option<ProcessId>) -> Self {
        Self { env: env.clone(), holder, desk: OnceCell::new() }
    }

    pub async fn call(&self, name: &str, arguments: Value) -> Reply {
        let answer = async {
            let call = Call::parse(name, arguments)?;
            let desk = match self.desk.get() {
                Some(desk) => desk,
                None => {
                    let desk = Desk::open(&self.env, self.holder.clone()).await?;
                    self.desk.get_or_init(|| desk)
                }
            };
            desk.call(call).await
        };
        answer.await.map_err(Refusal::conflict)
    }

    /// A board on another machine can't see that the holder lives, so it is told.
    pub async fn attend(&self, leaving: bool) {
        if let Some(Desk { board, caller, settings, .. }) = self.desk.get()
            && (leaving || matches!(board, Client::Remote(_)))
        {
            let told = board.ask(Attend { caller: caller.clone(), leaving });
            let _ = tokio::time::timeout(settings.call_timeout, told).await;
        }
    }

    pub async fn keep_claims(&self) -> std::convert::Infallible {
        let patience = Settings::read(&self.env).map_or(Duration::MAX, |it| it.janitor_timeout);
        loop {
            tokio::time::sleep((patience / 4).min(Duration::from_secs(30))).await;
            self.attend(false).await;
        }
    }
}

impl Desk {
    async fn open(env: &Env, holder: Option<ProcessId>) -> Result<Self, Error> {
        let mut settings = Settings::read(env)?;
        if !process::can_confine() {
            // Only `git status` would be confined, and the person's agent runs that as it likes.
            settings.sandbox = Sandbox::Off;
        }
        let site = settings.site(Place::Local, &PathBuf::new());
        let (root, project) = match (site.find_root(), &settings.board) {
            (Err(_), Some(_)) => (site.dir.clone(), None),
            (root, _) => (root?, Some(site.project_key().await?)),
        };
        let (board, project) = Client::for_project(&settings, project).await?;
        let place =
            format!("on {} in {}, by a person's own agent", process::host_name(), root.display());
        Ok(Self { settings, board, site, root, project, caller: Caller { place, holder } })
    }

    async fn call(&self, mut call: Call) -> Result<Value, Error> {
        if !surface::is_about_a_card(call.tool.name()) {
            return match &call.tool {
                Tool::GetConnectionContext(_) => Ok(self.context()),
                Tool::ListTasks(list) => self.list_tasks(list.status, &call).await,
                _ => self.send(&call, None).await,
            };
        }
        let mut card = self.card(call.card.take()).await?;
        if card.pull_request.is_some()
            && matches!(call.tool, Tool::StartTask(_) | Tool::CreatePullRequest(_))
        {
            self.board.refresh(Some(&card.id), &self.site).await;
            card = self.card(Some(card.id)).await?;
        }
        call.card = Some(card.id.clone());
        match call.tool.clone() {
            Tool::GetTask(_) => self.get_task(&card, &call).await,
            Tool::ListSubtasks(_) => self.list_subtasks(&card, &call).await,
            Tool::StartTask(start) => self.start(card, start.base, call).await,
            Tool::CreatePullRequest(request) => self.open_pull_request(card, request, call).await,
            Tool::PublishReviewGuide(guide) => self.publish_guide(&card, &guide, &call).await,
            Tool::UploadAttachment(upload) => {
                self.send(&call, Some(self.upload(&upload.path).await?)).await
            }
            Tool::UpdateTask(UpdateTask { status: Some(CardStatus::Complete), .. })
            | Tool::ForceUpdateTaskStatus(ForceUpdateTaskStatus { status: CardStatus::Complete }) => {
                self.send(&call, self.see_no_diff(&card).await?).await
            }
            _ => self.send(&call, None).await,
        }
    }

    async fn card(&self, card: Option<String>) -> Result<Card, Refusal> {
        self.board.ask(NamedCard { caller: self.caller.clone(), card }).await
    }

    async fn send(&self, call: &Call, seen: Option<Seen>) -> Result<Value, Error> {
        let (name, mut arguments) = (call.tool.name().as_str().to_owned(), call.arguments());
        self.settings.secrets().mask_json(&mut arguments);
        Ok(self.board.ask(UseTool { caller: self.caller.clone(), name, arguments, seen }).await?)
    }

    fn context(&self) -> Value {
        let board = self.settings.board.as_ref().map(|endpoint| endpoint.url().to_string());
        json!({
            "context": Place::Local,
            "checkout": Place::Local,
            "project": self.project,
            "workspace": self.root,
            "board": board.as_deref().unwrap_or("embedded"),
        })
    }

    async fn upload(&self, path: &str) -> Result<Seen, Error> {
        let tmp = self.settings.env.path("TMPDIR").unwrap_or_else(|| "/tmp".into());
        let mut bytes = workspace::read_attachment(path, &self.root, &tmp)?;
        self.settings.secrets().mask_bytes(&mut bytes);
        Ok(Seen::Uploaded { file: self.board.upload(bytes).await? })
    }

    /// Has the forge told of what the board now holds for the card's pull request.
    async fn show_on_forge(&self, card: &str) -> Result<(), Error> {
        if let Some(watcher) = forge::known_watcher(&self.board, &self.site).await? {
            let card = self.card(Some(card.to_owned())).await?;
            let _ = tokio::time::timeout(self.settings.call_timeout, watcher.show(&card)).await;
        }
        Ok(())
    }
}
