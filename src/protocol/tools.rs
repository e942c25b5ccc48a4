//! The tools that an agent can call. Doc comments here are what the model reads.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{CardStatus, Refusal, Risk, Verdict};

macro_rules! tools {
    ($($(#[doc = $doc:literal])+ $name:literal => $tool:ident { $($fields:tt)* })+) => {
        $(
            $(#[doc = $doc])+
            #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
            #[serde(deny_unknown_fields)]
            pub struct $tool { $($fields)* }
        )+

        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum ToolName { $($tool),+ }

        /// A call whose arguments have been checked.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        pub enum Tool { $($tool($tool)),+ }

        impl ToolName {
            pub const ALL: &[Self] = &[$(Self::$tool),+];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$tool => $name),+ }
            }

            pub fn description(self) -> &'static str {
                match self { $(Self::$tool => concat!($($doc),+).trim_start()),+ }
            }

            fn full_schema(self) -> schemars::Schema {
                match self { $(Self::$tool => schemars::schema_for!($tool)),+ }
            }

            pub fn with_arguments(self, arguments: Value) -> Result<Tool, Refusal> {
                let arguments = if arguments.is_null() { json!({}) } else { arguments };
                let tool = match self { $(Self::$tool => super::decode(arguments).map(Tool::$tool)),+ };
                tool.map_err(|error| {
                    Refusal::invalid(format!("bad arguments for {}: {error}", self.as_str()))
                })
            }
        }

        impl Tool {
            pub fn name(&self) -> ToolName {
                match self { $(Self::$tool(_) => ToolName::$tool),+ }
            }
        }
    };
}

tools! {
    /// Says which card, role and branch this session is bound to, and whether it runs in a pod
    /// or in a person's own checkout.
    "get_connection_context" => GetConnectionContext {}

    /// Reads a card: title, description, plan, status, tags and pull request.
    "get_task" => GetTask {
        /// A card's id, slug or URL. Default: this session's card.
        pub task_id: Option<String>,
    }

    /// Lists the project's cards, newest first, 200 at most.
    "list_tasks" => ListTasks {
        pub status: Option<CardStatus>,
    }

    /// Lists a card's children.
    "list_subtasks" => ListSubtasks {
        /// Default: this session's card.
        pub task_id: Option<String>,
    }

    /// Reads the newest lines of a card's chat, oldest first.
    "read_task_chat" => ReadTaskChat {
        /// Default: this session's card.
        pub task_id: Option<String>,
        /// How many lines. Default: 50.
        pub limit: Option<u32>,
        /// Only lines older than the one with this id.
        pub before: Option<i64>,
    }

    /// Reads a tag: its overview of one area of the project, and the files linked to it.
    "get_tag" => GetTag {
        pub name: String,
    }

    /// Posts a message to the card's chat, which the team reads.
    "post_to_chat" => PostToChat {
        pub message: String,
    }

    /// Asks a person one question and returns the answer. With no one to ask, the card is
    /// blocked on the question.
    "ask_user" => AskUser {
        pub question: String,
    }

    /// Attaches a file of up to 25 MB to the card and returns its URL.
    "upload_attachment" => UploadAttachment {
        /// A file in the workspace or in $TMPDIR.
        pub path: String,
    }

    /// Records an idea for the team, such as friction in a skill or work outside this card.
    "create_suggestion" => CreateSuggestion {
        pub title: String,
        pub description: Option<String>,
    }

    /// Edits this session's card or one of its children. Fields left out stay as they are.
    "update_task" => UpdateTask {
        /// Default: this session's card.
        pub task_id: Option<String>,
        pub title: Option<String>,
        pub description: Option<String>,
        /// The whole plan, in Markdown.
        pub plan: Option<String>,
        /// Under the same rules as force_update_task_status.
        pub status: Option<CardStatus>,
        /// Must be the card's branch: a session can't move to another.
        #[serde(rename = "githubBranch")]
        pub github_branch: Option<String>,
        /// All the cards that must land before this one, by id or slug.
        pub after: Option<Vec<String>>,
    }

    /// Sets the card's size and risk. A critical risk can't be lowered.
    "update_task_properties" => UpdateTaskProperties {
        /// 1 is a small edit; 8 is days of work.
        #[serde(rename = "storyPoints")]
        pub story_points: Option<u32>,
        pub risk: Option<Risk>,
    }

    /// Ends planning, once the card has a title, a plan, a size and a risk. End your turn after it.
    "finish_planning" => FinishPlanning {}

    /// Adds a child card under this session's card, which makes that a pack. A child without a
    /// plan is skipped.
    "create_subtask" => CreateSubtask {
        pub title: String,
        pub description: Option<String>,
        pub plan: Option<String>,
        /// The cards that must land first, by id or slug.
        pub after: Option<Vec<String>>,
    }

    /// Starts a child's pod again, or has one that failed try again. Children that are ready
    /// start by themselves.
    "start_child_cloud_build" => StartChildCloudBuild {
        #[serde(alias = "childTaskId")]
        pub task_id: String,
    }

    /// Stops a child's pod, with its work saved. The pack goes on without that child.
    "stop_child_build" => StopChildBuild {
        #[serde(alias = "childTaskId")]
        pub task_id: String,
    }

    /// Claims a card and moves it to InProgress. Gives the card, the command that switches to its
    /// branch, and the gates that must pass before its pull request.
    "start_task" => StartTask {
        /// The branch to start from. Default: the card's base, else the project's.
        pub base: Option<String>,
    }

    /// Commits your changes, merges the fresh base, runs the gates, pushes, and opens or updates
    /// the card's pull request. A conflict, a failed hook or a red gate comes back with its output.
    "create_pull_request" => CreatePullRequest {
        pub title: String,
        pub body: String,
        /// If given, it must be the card's branch.
        #[serde(alias = "branch")]
        pub head: Option<String>,
        /// If given, it must be the card's base.
        #[serde(alias = "baseBranch")]
        pub base: Option<String>,
    }

    /// Tells a reviewer of the open pull request where to begin and what matters least.
    /// It turns stale on the next push.
    "publish_review_guide" => PublishReviewGuide {
        pub overview: String,
        /// In reading order.
        pub sections: Vec<GuideSection>,
    }

    /// Gives your verdict on the pull request.
    "submit_review" => SubmitReview {
        pub verdict: Verdict,
        pub body: String,
    }

    /// Ends a card that needed no code, with the status Complete. The answer must be in chat or
    /// attached, and the workspace must hold no change.
    "force_update_task_status" => ForceUpdateTaskStatus {
        pub status: CardStatus,
    }

    /// Saves the work and returns the card to Open with a question for a person. End your turn
    /// after it.
    "report_blocked" => ReportBlocked {
        /// What you tried, and why you can't go on.
        pub reason: String,
        /// One question that a person can answer.
        pub question: String,
    }

    /// Starts another agent on a task, and returns at once. Its result, failure or question comes
    /// to you as a message, so go on with other work or end your turn.
    "subagent" => StartSubagent {
        /// All that it needs to know. It sees nothing of your conversation.
        pub task: String,
        /// One of the roles that get_connection_context lists.
        pub role: Option<String>,
        /// Gives it a checkout of its own. Without this, it works in yours.
        pub worktree: Option<NewWorktree>,
    }

    /// Sends one of your subagents a message. One that has ended goes on where it stopped.
    "subagent_resume" => ResumeSubagent {
        pub id: String,
        #[serde(alias = "task")]
        pub message: String,
    }

    /// Ends one of your subagents, and returns the state of its worktree, which is kept.
    "subagent_stop" => StopSubagent {
        pub id: String,
    }

    /// Asks whoever gave you the task for help. End your turn after it: the answer resumes you.
    "caller_ping" => CallerPing {
        #[serde(alias = "question")]
        pub message: String,
    }

    /// Gives your result to whoever gave you the task. End your turn after it.
    "subagent_done" => SubagentDone {
        /// Default: your last words.
        #[serde(alias = "result", alias = "message")]
        pub summary: Option<String>,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub struct NewWorktree {
    /// A new branch.
    pub branch: String,
    /// The branch, tag or commit to start from. Default: your last commit, without loose edits.
    pub base: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub struct GuideSection {
    pub title: String,
    #[serde(default)]
    pub explanation: String,
    /// Paths that the pull request changes.
    #[serde(default)]
    pub files: Vec<String>,
}

impl ToolName {
    pub fn find(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|tool| tool.as_str() == name)
    }

    /// The JSON Schema of the arguments, without the parts that only cost the model tokens.
    pub fn schema(self) -> Map<String, Value> {
        let mut schema = self.full_schema().as_object().cloned().unwrap_or_default();
        schema.retain(|key, _| !matches!(key.as_str(), "$schema" | "title" | "description"));
        schema.entry("properties").or_insert_with(|| json!({}));
        schema
    }
}

impl Tool {
    /// The arguments for the wire, where one that was left out is absent and not null.
    pub fn arguments(&self) -> Value {
        let mut arguments = super::encode(self);
        if let Some(fields) = arguments.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        arguments
    }
}
