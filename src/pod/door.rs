//! The private socket through which an agent's `tool`, `mcp`, hooks and git reach the daemon.
//!
//! The agent holds no token of the board's. It holds a key, good for one agent process and its role.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc::UnboundedSender;

use super::session::Session;
use super::subagents::own;
use super::{credentials, tools};
use crate::harness::Order;
use crate::process;
use crate::protocol::local::{Address, Knock, Reply, Request};
use crate::protocol::tools::ToolName;
use crate::protocol::{self, Refusal, Role, Secret, limits};
use crate::rules::rights;

pub struct Door {
    name: String,
    /// For the daemon's own git, and the gates. It gives a git credential and nothing else.
    git_key: Secret,
    guest: RefCell<Option<Guest>>,
}

#[derive(Clone)]
struct Guest {
    key: Secret,
    role: Role,
    orders: Option<UnboundedSender<Order>>,
}

impl Door {
    pub fn open() -> io::Result<(Self, UnixListener)> {
        let name = format!("conveyor-{}", process::unique());
        let listener = process::socket::listen(&name)?;
        let git_key = Secret::new(process::unique());
        Ok((Self { name, git_key, guest: RefCell::default() }, listener))
    }

    pub fn git_address(&self) -> String {
        Address { name: self.name.clone(), key: self.git_key.clone() }.render()
    }

    /// The address for a new agent process. The last one's key stops working.
    pub fn invite(&self, role: Role) -> String {
        let key = Secret::new(process::unique());
        self.guest.replace(Some(Guest { key: key.clone(), role, orders: None }));
        Address { name: self.name.clone(), key }.render()
    }

    /// Sends the invited agent's hooks to its harness.
    pub fn connect_hooks(&self, orders: UnboundedSender<Order>) {
        if let Some(guest) = self.guest.borrow_mut().as_mut() {
            guest.orders = Some(orders);
        }
    }
}

/// Serves until the process ends, since the last snapshot's push still needs its credential.
pub async fn serve(session: Rc<Session>, listener: UnixListener) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::task::spawn_local(answer(session.clone(), stream))),
            Err(error) => {
                tracing::warn!("cannot take a caller: {error}");
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            }
        }
    }
}

async fn answer(session: Rc<Session>, mut stream: UnixStream) -> io::Result<()> {
    let mut line = Vec::new();
    BufReader::new((&mut stream).take(limits::KNOCK as u64)).read_until(b'\n', &mut line).await?;
    let mut reply = match serde_json::from_slice(&line) {
        Ok(knock) => dispatch(&session, knock).await,
        Err(error) => {
            Err(Refusal::invalid(format!("the request is malformed or too large: {error}")))
        }
    };
    if let Err(refusal) = &mut reply {
        refusal.error = session.clean(&refusal.error);
    }
    stream.write_all(format!("{}\n", protocol::encode(&reply)).as_bytes()).await
}

async fn dispatch(session: &Rc<Session>, Knock { key, request }: Knock) -> Reply {
    let door = &session.door;
    let guest = door.guest.borrow().clone().filter(|guest| guest.key.matches(key.expose()));
    let may_push =
        door.git_key.matches(key.expose()) || guest.as_ref().is_some_and(|g| g.role.writes());
    let tell = |guest: &Guest, order| guest.orders.as_ref().map(|orders| orders.send(order).ok());
    match (request, guest) {
        (Request::GitCredential { origin }, _) if may_push => {
            Ok(protocol::encode(&credentials::git_token_for(session, &origin).await))
        }
        (Request::GitCredentialRejected { origin }, _) if may_push => {
            credentials::report_rejection(session, &origin);
            Ok(Value::Null)
        }
        (Request::NameTools, Some(guest)) => {
            let listed = own::listed_tools(session);
            Ok(rights::tools_left(guest.role, listed.as_deref())
                .map(|tool| tool.as_str())
                .collect())
        }
        (Request::ListTools, Some(guest)) => {
            tell(&guest, Order::ToolsListed);
            Ok(Value::Null)
        }
        (Request::CallTool { name, arguments }, Some(guest)) => tokio::select! {
            reply = tools::call(session, guest.role, &name, arguments) => reply,
            () = session.closed() => Err(Refusal::unreachable("the session is ending")),
        },
        (Request::Hook(hook), Some(guest)) => {
            tell(&guest, Order::Hook(hook.clone()));
            let ask = |question| ask_user(session, guest.role, question).boxed_local();
            let answer = session.config.harness.answer_hook(guest.role, &hook, &ask);
            answer.await.map_err(Refusal::forbidden)
        }
        _ => {
            Err(Refusal::forbidden("this process is not the session's agent, or lacks that right"))
        }
    }
}

/// For an agent's own way of asking.
async fn ask_user(session: &Rc<Session>, role: Role, question: String) -> Result<String, String> {
    let call =
        tools::call(session, role, ToolName::AskUser.as_str(), json!({ "question": question }));
    let result = call.await.map_err(|refusal| refusal.error)?;
    let next = result["next"].as_str().unwrap_or("End your turn.");
    let answer = result["answer"].as_str().map(str::to_owned);
    answer.ok_or_else(|| format!("No one is here to answer. {next}"))
}
