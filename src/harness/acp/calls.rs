//! An agent's tool calls, which come in pieces, and the answer when it asks to make one.

use agent_client_protocol::v1::schema::{
    ContentBlock, PermissionOption, PermissionOptionKind, RequestPermissionOutcome,
    SelectedPermissionOutcome, ToolCall, ToolCallContent, ToolKind,
};

use crate::harness::Launch;
use crate::protocol::tools::ToolName;
use crate::rules::permission::Act;

/// How the agents wrap the name of a tool of our server's.
const SPELLINGS: &[(&str, &str)] = &[
    ("mcp__conveyor__", ""),
    ("conveyor_", ""),
    ("mcp_conveyor_", ""),
    ("mcp.conveyor.", ""),
    ("Tool: conveyor/", ""),
    ("", " (conveyor MCP Server)"),
];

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

    /// The model words the title of a command or an edit, so only another kind can be ours.
    fn our_tool(&self) -> Option<ToolName> {
        let spelled = |(before, after): &(&str, &str)| {
            ToolName::find(self.name.strip_prefix(before)?.strip_suffix(after)?)
        };
        SPELLINGS.iter().find_map(spelled).filter(|_| self.known.kind == ToolKind::Other)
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
