//! The session's tools as an MCP server on standard input and output.

use std::borrow::Cow;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ProtocolVersion, ServerCapabilities, ServerConfig,
    ServerRequest, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, Peer, RoleServer, ServerHandler, ServiceExt};

use super::{Error, inside};
use crate::process::Env;
use crate::protocol::local::{Address, Reply, Request};
use crate::protocol::tools::ToolName;
use crate::protocol::{Refusal, Role, vars};
use crate::rules::rights;

const PING_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn serve(env: &Env) -> Result<u8, Error> {
    let address = inside::address(env)?;
    let role = env.get(vars::ROLE).unwrap_or_default().parse();
    let role = role.map_err(|fix| format!("{} is not a role; {fix}", vars::ROLE))?;
    Server { address, role }.serve(rmcp::transport::stdio()).await?.waiting().await?;
    Ok(0)
}

#[derive(Clone)]
struct Server {
    address: Address,
    /// Only for the list. The daemon judges each call by the role that it knows.
    role: Role,
}

impl Server {
    async fn ask(&self, request: Request) -> Reply {
        let address = self.address.clone();
        let asked = tokio::task::spawn_blocking(move || inside::ask(&address, request));
        asked.await.map_err(Refusal::internal)?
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
        tokio::spawn(self.clone().announce(context.peer));
        let tools = rights::tools_of(self.role);
        let describe = |tool: ToolName| Tool::new(tool.as_str(), tool.description(), tool.schema());
        Ok(ListToolsResult::with_all_items(tools.map(describe).collect()))
    }

    /// A refusal is a result and not a protocol error, so that the model reads it.
    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = call.arguments.unwrap_or_default().into();
        let result = match self.ask(Request::CallTool { name: call.name.into(), arguments }).await {
            Ok(result) => CallToolResult::success(vec![ContentBlock::text(result.to_string())]),
            Err(refusal) => CallToolResult::error(vec![ContentBlock::text(refusal.error)]),
        };
        Ok(result.into())
    }
}
