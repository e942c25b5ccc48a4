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
        CreatePullRequest | PublishReviewGuide | ForceUpdateTaskStatus => builds,
        ReportBlocked => builds || role == Role::Coordinator,
        StartChildCloudBuild | StopChildBuild => role == Role::Coordinator,
        // Only a person's own agent has it.
        StartTask => false,
        SubmitReview => matches!(role, Role::Review | Role::Qa),
        StartSubagent | ResumeSubagent | StopSubagent => {
            builds || matches!(role, Role::Planner | Role::Advisor)
        }
        CallerPing | SubagentDone => matches!(role, Role::Subagent | Role::Reader),
    }
}

/// Whether what it posts or attaches can be the card's answer. A subagent answers its parent.
pub fn speaks_for_card(role: Role) -> bool {
    role.writes() && !role.is_subagent()
}

/// The tool that a role file's name stands for, unless it is one of the agent's own.
pub fn ours(name: &str) -> Option<ToolName> {
    ToolName::find(name.strip_prefix("mcp__conveyor__").unwrap_or(name))
}

/// `listed` is a role file's `tools`. It can't take away those that a subagent ends with.
pub fn tools_left(role: Role, listed: Option<&[String]>) -> impl Iterator<Item = ToolName> {
    let is_left = move |tool| {
        matches!(tool, ToolName::CallerPing | ToolName::SubagentDone | ToolName::SubmitReview)
            || listed.is_none_or(|names| names.iter().any(|name| ours(name) == Some(tool)))
    };
    ToolName::ALL.iter().copied().filter(move |tool| has_tool(role, *tool) && is_left(*tool))
}

/// Checks that the role has the tool, and then the arguments.
pub fn admit(
    role: Role,
    listed: Option<&[String]>,
    name: &str,
    arguments: Value,
) -> Result<Tool, Refusal> {
    let yours = || tools_left(role, listed).map(ToolName::as_str).collect::<Vec<_>>().join(", ");
    match ToolName::find(name) {
        Some(tool) if tools_left(role, listed).any(|own| own == tool) => {
            tool.with_arguments(arguments)
        }
        Some(ToolName::StartSubagent) if role.is_subagent() => Err(Refusal::forbidden(
            "subagents are limited to a depth of one, so you can start none; do the work yourself",
        )),
        Some(_) => Err(Refusal::forbidden(format!(
            "a {role} session does not have {name}; its tools are {}",
            yours()
        ))),
        None => Err(Refusal::invalid(format!("there is no tool {name:?}; yours are {}", yours()))),
    }
}
