//! The tools as a person's own agent has them. It is bound to no card, so each call names one.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::api::ProcessId;
use super::tools::{Tool, ToolName, UpdateTaskProperties};
use super::{CardSummary, Refusal};

const CARD: &str = "task_id";

/// It has no `ask_user`, since its person is there, and no `submit_review`, since the work is its own.
pub const TOOLS: &[ToolName] = {
    use ToolName::*;
    &[
        GetConnectionContext,
        GetTask,
        ListTasks,
        ListSubtasks,
        ReadTaskChat,
        GetTag,
        PostToChat,
        UploadAttachment,
        CreateSuggestion,
        UpdateTask,
        UpdateTaskProperties,
        FinishPlanning,
        CreateSubtask,
        StartTask,
        CreatePullRequest,
        PublishReviewGuide,
        ForceUpdateTaskStatus,
        ReportBlocked,
    ]
};

/// Who makes a call.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Caller {
    /// Names its machine and checkout.
    pub place: String,
    /// The MCP server, which lives as long as its agent. A call from a shell has none.
    pub holder: Option<ProcessId>,
}

/// A call whose arguments have been checked.
#[derive(Clone, Debug)]
pub struct Call {
    pub card: Option<String>,
    pub tool: Tool,
    /// The size and risk that came with an `update_task`.
    pub estimate: Option<UpdateTaskProperties>,
}

/// What is wrong with an open pull request, and has not been put to a builder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Findings {
    pub troubles: Vec<Finding>,
    /// The logs and comments in full.
    pub account: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    /// The same for as long as it is the same trouble.
    pub id: String,
    pub name: String,
}

/// An unfinished card, as a queue sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pending {
    #[serde(flatten)]
    pub card: CardSummary,
    /// Why it can't be taken now.
    pub obstacle: Option<String>,
    /// The cards that it comes after whose pull requests are open.
    pub awaits: Vec<String>,
    /// The ids of its queued messages.
    pub mail: Vec<String>,
    /// Whether it has ever been claimed from the place that asks.
    pub ours: bool,
}

pub fn is_about_a_card(tool: ToolName) -> bool {
    !matches!(tool, ToolName::GetConnectionContext | ToolName::ListTasks | ToolName::GetTag)
}

impl Call {
    pub fn parse(name: &str, mut arguments: Value) -> Result<Self, Refusal> {
        let tool = ToolName::find(name).filter(|tool| TOOLS.contains(tool)).ok_or_else(|| {
            let yours = TOOLS.iter().map(|tool| tool.as_str()).collect::<Vec<_>>().join(", ");
            Refusal::invalid(format!("a person's own agent has no tool {name:?}; it has {yours}"))
        })?;
        let mut take = |key: &str| arguments.as_object_mut()?.remove(key).filter(|v| !v.is_null());
        let card = is_about_a_card(tool).then(|| take(CARD)).flatten().map(super::decode);
        let card = card.transpose().map_err(|error| {
            Refusal::invalid(format!("bad arguments for {name}: {CARD}: {error}"))
        })?;
        let mut estimate = Map::new();
        if tool == ToolName::UpdateTask {
            let keys = estimate_schema().into_iter().map(|(key, _)| key);
            estimate.extend(keys.filter_map(|key| take(&key).map(|value| (key, value))));
        }
        let estimate = Some(estimate).filter(|given| !given.is_empty());
        let estimate = estimate.map(|given| super::decode(given.into())).transpose();
        let estimate = estimate
            .map_err(|error| Refusal::invalid(format!("bad arguments for {name}: {error}")))?;
        Ok(Self { card, estimate, tool: tool.with_arguments(arguments)? })
    }

    /// What [`Self::parse`] would make this call from.
    pub fn arguments(&self) -> Value {
        let mut arguments = self.tool.arguments();
        let estimate = self.estimate.clone().map(|it| Tool::UpdateTaskProperties(it).arguments());
        if let Some(fields) = arguments.as_object_mut() {
            fields.extend(estimate.iter().filter_map(Value::as_object).flat_map(Map::clone));
            fields.extend(self.card.clone().map(|card| (CARD.to_owned(), card.into())));
        }
        arguments
    }
}

fn estimate_schema() -> Map<String, Value> {
    ToolName::UpdateTaskProperties.schema()["properties"].as_object().cloned().unwrap_or_default()
}

pub fn schema(tool: ToolName) -> Map<String, Value> {
    let mut schema = tool.schema();
    let Some(Value::Object(fields)) = schema.get_mut("properties") else { return schema };
    if tool == ToolName::UpdateTask {
        fields.extend(estimate_schema());
    }
    if is_about_a_card(tool) {
        fields.insert(CARD.to_owned(), json!({ "type": "string" }));
    }
    for (name, field) in fields {
        let description = match name.as_str() {
            CARD => "The card's id, slug or URL.",
            "head" => "The pushed branch. Default: the card's.",
            "githubBranch" => "Gives the card another branch, until it has a pull request.",
            _ => continue,
        };
        field["description"] = description.into();
    }
    schema
}

/// A session's description, unless the tool does something else here.
pub fn description(tool: ToolName) -> &'static str {
    match tool {
        ToolName::GetConnectionContext => {
            "Says which project, board and checkout these tools serve."
        }
        ToolName::GetTask => {
            "Reads a card: title, description, plan, status, tags, and its pull request with any \
             troubles that it has."
        }
        ToolName::ListTasks => {
            "Lists the project's cards, newest first, 200 at most. For Open it also says which are \
             ready, in dependency order, and what the others wait for."
        }
        ToolName::ListSubtasks => {
            "Lists a card's children, says which are ready, and what the others wait for."
        }
        ToolName::UpdateTask => "Edits a card. Fields left out stay as they are.",
        ToolName::CreateSubtask => "Adds a child under a card.",
        ToolName::FinishPlanning => {
            "Ends planning, once the card has a title, a plan, a size and a risk."
        }
        ToolName::CreatePullRequest => {
            "Opens or updates a card's pull request, from a branch that you have already committed, \
             gated and pushed, and gives up your claim."
        }
        ToolName::ReportBlocked => {
            "Returns a card to Open with a question for a person, and gives up your claim."
        }
        other => other.description(),
    }
}
