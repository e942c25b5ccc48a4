//! The session's tools as an MCP server on standard input and output.

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};

use super::{Error, inside};
use crate::process::Env;
use crate::protocol::Refusal;
use crate::protocol::local::{Address, Reply, Request};
use crate::protocol::tools::ToolName;

pub async fn serve(env: &Env) -> Result<u8, Error> {
    Server(inside::address(env)?).serve(rmcp::transport::stdio()).await?.waiting().await?;
    Ok(0)
}

struct Server(Address);

impl Server {
    async fn ask(&self, request: Request) -> Reply {
        let address = self.0.clone();
        let asked = tokio::task::spawn_blocking(move || inside::ask(&address, request));
        asked.await.map_err(Refusal::internal)?
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("conveyor", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let names = self.ask(Request::ListTools).await;
        let names = names.map_err(|refusal| ErrorData::internal_error(refusal.error, None))?;
        let tools = names
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|name| ToolName::find(name.as_str()?));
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
