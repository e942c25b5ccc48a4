//! Which role has which tool. The pod lists from this table and the board enforces it.

use serde_json::Value;

use crate::protocol::tools::{Tool, ToolName};
use crate::protocol::{Refusal, Role};

pub fn has_tool(role: Role, tool: ToolName) -> bool {
    use ToolName::*;
    let builds = matches!(role, Role::Builder | Role::Chat | Role::Adhoc | Role::Pack);
    match tool {
        GetConnectionContext | GetTask | ListTasks | ListSubtasks | ReadTaskChat | GetTag
        | PostToChat | AskUser | UploadAttachment | CreateSuggestion => true,
        UpdateTask => builds || role == Role::Planner,
        UpdateTaskProperties => (builds && role != Role::Pack) || role == Role::Planner,
        FinishPlanning | CreateSubtask => role == Role::Planner,
        CreatePullRequest | PublishReviewGuide | ForceUpdateTaskStatus | ReportBlocked => builds,
        // Only a person's own agent has it.
        StartTask => false,
        SubmitReview => role == Role::Review,
    }
}

pub fn tools_of(role: Role) -> impl Iterator<Item = ToolName> {
    ToolName::ALL.iter().copied().filter(move |tool| has_tool(role, *tool))
}

/// Checks that the role has the tool, and then the arguments.
pub fn admit(role: Role, name: &str, arguments: Value) -> Result<Tool, Refusal> {
    let yours = || tools_of(role).map(ToolName::as_str).collect::<Vec<_>>().join(", ");
    match ToolName::find(name) {
        Some(tool) if has_tool(role, tool) => tool.with_arguments(arguments),
        Some(_) => Err(Refusal::forbidden(format!(
            "a {role} session does not have {name}; its tools are {}",
            yours()
        ))),
        None => Err(Refusal::invalid(format!("there is no tool {name:?}; yours are {}", yours()))),
    }
}
