//! An agent's tool calls, which come in pieces, and the answer when it asks to make one.

use agent_client_protocol::v1::schema::{
    ContentBlock, PermissionOption, PermissionOptionKind, RequestPermissionOutcome,
    SelectedPermissionOutcome, ToolCall, ToolCallContent, ToolKind,
};

use crate::harness::Launch;
use crate::protocol::tools::ToolName;
use crate::rules::permission::Act;

pub(super) struct Call {
    pub known: ToolCall,
    /// The first title, since some agents later put the argument in its place.
    name: String,
    pub announced: bool,
}

impl Call {
    pub fn new(known: ToolCall) -> Self {
        let name = known.name.clone().unwrap_or_else(|| known.title.clone());
        Self { known, name, announced: false }
    }

    /// Each agent has its own way to say so. The title of a command is the model's, and proves nothing.
    fn our_tool(&self) -> Option<ToolName> {
        let ToolCall { kind, tool_call_id: id, raw_input, .. } = &self.known;
        let field = |name: &str| raw_input.as_ref()?.get(name)?.as_str();
        let claude = self.name.strip_prefix("mcp__conveyor__");
        let opencode = self.name.strip_prefix("conveyor_");
        let gemini = id.0.strip_prefix("mcp_conveyor_").and_then(|rest| rest.split("__").next());
        let is_codex = field("server") == Some("conveyor") && field("command").is_none();
        ToolName::find(match kind {
            ToolKind::Other => claude.or(opencode).or(gemini)?,
            ToolKind::Execute if is_codex => field("tool")?,
            _ => return None,
        })
    }

    pub fn act(&self) -> Act {
        match self.known.kind {
            _ if self.our_tool().is_some() => Act::OurTool,
            ToolKind::Read | ToolKind::Search | ToolKind::Think | ToolKind::Fetch => Act::Read,
            ToolKind::Edit | ToolKind::Delete | ToolKind::Move | ToolKind::SwitchMode => Act::Write,
            _ => Act::Unknown,
        }
    }

    /// Its name, and the argument that says most about it.
    pub fn describe(&self, launch: &Launch) -> (String, String) {
        let name = self.our_tool().map_or(&*self.name, |tool| tool.as_str());
        let detail = self.known.raw_input.as_ref().map(|input| launch.detail(input));
        (name.to_owned(), detail.filter(|detail| !name.contains(detail)).unwrap_or_default())
    }

    pub fn output(&self) -> String {
        let text = |part: &ToolCallContent| match part {
            ToolCallContent::Content(part) => text_of(&part.content).map(str::to_owned),
            _ => None,
        };
        self.known.content.iter().filter_map(text).collect::<Vec<_>>().join("\n")
    }
}

pub(super) fn text_of(block: &ContentBlock) -> Option<&str> {
    if let ContentBlock::Text(block) = block { Some(&block.text) } else { None }
}

/// Always for this once. An agent saves a lasting answer in settings that are the person's.
pub(super) fn pick(options: &[PermissionOption], allowed: bool) -> RequestPermissionOutcome {
    let kind = match allowed {
        true => PermissionOptionKind::AllowOnce,
        false => PermissionOptionKind::RejectOnce,
    };
    match options.iter().find(|option| option.kind == kind) {
        Some(option) => RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(
            option.option_id.clone(),
        )),
        None => RequestPermissionOutcome::Cancelled,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn our_tools_are_told_from_others_in_each_agents_spelling() {
        let codex = |server| json!({ "server": server, "tool": "get_task" });
        let posing = json!({ "server": "conveyor", "tool": "get_task", "command": "rm a" });
        for (id, title, kind, input, act) in [
            ("1", "mcp__conveyor__get_task", "other", json!({}), Act::OurTool),
            ("1", "conveyor_get_task", "other", json!({}), Act::OurTool),
            ("mcp_conveyor_get_task__0", "get_task", "other", json!({}), Act::OurTool),
            ("1", "conveyor: get_task", "execute", codex("conveyor"), Act::OurTool),
            ("1", "jira: get_task", "execute", codex("jira"), Act::Unknown),
            ("1", "conveyor_belt_start", "other", json!({}), Act::Unknown),
            ("1", "conveyor_get_task", "execute", posing, Act::Unknown),
        ] {
            let call = json!({ "toolCallId": id, "title": title, "kind": kind, "rawInput": input });
            assert_eq!(Call::new(serde_json::from_value(call).unwrap()).act(), act, "{title}");
        }
    }
}
