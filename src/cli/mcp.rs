//! The tools as an MCP server on standard input and output: a session's, or a person's own.

use std::borrow::Cow;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ProtocolVersion,
    ServerCapabilities, ServerConfig, ServerRequest, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, Peer, RoleServer, ServerHandler, ServiceExt};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::surface::{self, Surface};
use super::{Error, inside};
use crate::process::{self, Env, StopSignals};
use crate::protocol::local::{Address, Reply, Request};
use crate::protocol::tools::ToolName;
use crate::protocol::{self, Refusal};

const PING_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn serve(env: &Env) -> Result<u8, Error> {
    if !surface::is_in_session(env) {
        return serve_person(env).await;
    }
    Server::Session(inside::address(env)?).until_closed().await
}

/// Calls are answered here, one at a time, since the board and git belong to the main task.
async fn serve_person(env: &Env) -> Result<u8, Error> {
    let (mut signals, (sender, mut calls)) = (StopSignals::catch()?, mpsc::channel::<Asked>(64));
    let surface = Surface::new(env, process::this_process());
    let answering = async {
        while let Some((name, arguments, reply)) = calls.recv().await {
            let _ = reply.send(surface.call(&name, arguments).await);
        }
    };
    let served = tokio::select! {
        // What was asked before the input closed is still carried out.
        (served, ()) = async { tokio::join!(Server::Person(sender).until_closed(), answering) } => served,
        never = surface.keep_claims() => match never {},
        _ = signals.next() => Ok(0),
    };
    surface.attend(true).await;
    served
}

/// A tool's name and arguments, and where its reply goes.
type Asked = (String, Value, oneshot::Sender<Reply>);

#[derive(Clone)]
enum Server {
    Session(Address),
    Person(mpsc::Sender<Asked>),
}

impl Server {
    async fn until_closed(self) -> Result<u8, Error> {
        self.serve(rmcp::transport::stdio()).await?.waiting().await?;
        Ok(0)
    }

    async fn ask(&self, request: Request) -> Reply {
        match (self.clone(), request) {
            (Self::Session(address), request) => {
                let asked = tokio::task::spawn_blocking(move || inside::ask(&address, request));
                asked.await.map_err(Refusal::internal)?
            }
            (Self::Person(calls), Request::CallTool { name, arguments }) => {
                let (reply, answer) = oneshot::channel();
                let _ = calls.send((name, arguments, reply)).await;
                answer.await.map_err(Refusal::internal)?
            }
            (Self::Person(_), _) => Ok(Value::Null),
        }
    }

    /// Tells the daemon once the agent has taken in the list. Claude Code would start a turn
    /// without it, so it is pinged: the first ping may overtake the list, and the second can't.
    async fn announce(self, agent: Peer<RoleServer>) {
        let hasty = agent.peer_info().is_some_and(|info| info.client_info.name == "claude-code");
        for _ in 0..if hasty { 2 } else { 0 } {
            let ping = agent.send_request(ServerRequest::PingRequest(Default::default()));
            let _ = tokio::time::timeout(PING_TIMEOUT, ping).await;
        }
        let _ = self.ask(Request::ListTools).await;
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("conveyor", env!("CARGO_PKG_VERSION")))
    }

    /// Later versions have no ping from the server, which `announce` needs.
    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        ProtocolVersion::known_up_to(&ProtocolVersion::V_2025_11_25).into()
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = match self {
            Self::Session(_) => {
                let names = self.ask(Request::NameTools).await;
                let names = names.and_then(|it| protocol::decode(it).map_err(Refusal::internal));
                let names: Vec<String> =
                    names.map_err(|refusal| ErrorData::internal_error(refusal.error, None))?;
                tokio::spawn(self.clone().announce(context.peer));
                let describe = |it: ToolName| Tool::new(it.as_str(), it.description(), it.schema());
                names.iter().filter_map(|name| ToolName::find(name)).map(describe).collect()
            }
            Self::Person(_) => {
                use protocol::surface::{TOOLS, description, schema};
                TOOLS
                    .iter()
                    .map(|&it| Tool::new(it.as_str(), description(it), schema(it)))
                    .collect()
            }
        };
        Ok(ListToolsResult::with_all_items(tools))
    }

    /// A refusal is a result and not a protocol error, so that the model reads it.
    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = call.arguments.unwrap_or_default().into();
        let reply = tokio::select! {
            reply = self.ask(Request::CallTool { name: call.name.into(), arguments }) => reply,
            never = keep_alive(&context) => match never {},
        };
        let result = match reply {
            Ok(result) => CallToolResult::success(vec![ContentBlock::text(result.to_string())]),
            Err(refusal) => CallToolResult::error(vec![ContentBlock::text(refusal.error)]),
        };
        Ok(result.into())
    }
}

/// Some agents give up on a call that is silent for a minute, and gates and people take longer.
async fn keep_alive(context: &RequestContext<RoleServer>) -> std::convert::Infallible {
    let Some(token) = context.meta.get_progress_token() else {
        return std::future::pending().await;
    };
    let began = tokio::time::Instant::now();
    loop {
        tokio::time::sleep(Duration::from_secs(2)).await;
        let waited = ProgressNotificationParam::new(token.clone(), began.elapsed().as_secs_f64());
        let _ = context.peer.notify_progress(waited).await;
    }
}
