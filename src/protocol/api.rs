//! What a person's commands ask of the board: `POST /api/NAME`, or a direct call when embedded.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::calls::{Empty, Seen};
use super::subagents::{Assignment, SubagentView};
use super::surface::{Caller, Findings, Pending};
use super::{
    AgentMode, Attachment, Card, CardStatus, CardSummary, ChatLine, Event, Port, Role, RunnerMode,
    Secret, Service, Status, Tag, Timestamp, Tokens, Until,
};

/// Routes for what is too large for the socket. A session's own JWT opens them.
pub mod files {
    /// `PUT` stores an upload under the id that follows.
    pub const UPLOAD: &str = "/session/uploads";
    /// `GET` reads the transcript. `PUT ?conversation=ID&offset=N` replaces it from `N` on.
    pub const TRANSCRIPT: &str = "/session/transcript";
    /// `PUT` stores the scrollback.
    pub const TERMINAL: &str = "/session/terminal";
    /// `GET`, with a project token, reads the attachment whose id follows.
    pub const ATTACHMENT: &str = "/attachments";
    /// As `UPLOAD`, with a project token.
    pub const OWN_UPLOAD: &str = "/uploads";
}

pub trait Request: Serialize + DeserializeOwned {
    const NAME: &str;
    type Reply: Serialize + DeserializeOwned;
}

macro_rules! requests {
    ($($(#[$doc:meta])* $name:literal: $request:ident { $($fields:tt)* } -> $reply:ty,)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, Serialize, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $request { $($fields)* }

        impl Request for $request {
            const NAME: &str = $name;
            type Reply = $reply;
        }
    )+};
}

requests! {
    "newCard": NewCard {
        /// Its first line is the title.
        pub text: String,
        pub plan: Option<String>,
        pub mode: Option<AgentMode>,
        pub parent: Option<String>,
        pub after: Vec<String>,
        /// False if its children are to be ordinary tasks into the base.
        pub feature_branch: Option<bool>,
        pub tags: Vec<String>,
        pub labels: Vec<String>,
        /// One of the named agents in `conveyor.toml`.
        pub agent_name: Option<String>,
        /// Branches that exist, so that the card gets one of its own.
        pub taken_branches: Vec<String>,
    } -> CardView,
    /// Fields that are left out stay as they are.
    "editCard": EditCard {
        pub card: String,
        pub plan: Option<String>,
        pub after: Option<Vec<String>>,
    } -> CardView,
    /// What names the board's repository.
    "project": Project {} -> String,
    /// Oldest first.
    "listCards": ListCards {
        /// Only those with a live session.
        pub live: bool,
        /// Only the one that has had this session.
        pub session: Option<String>,
    } -> Vec<CardView>,
    /// Oldest first, and far less to read than `listCards`.
    "listSummaries": ListSummaries {} -> Vec<CardSummary>,
    "showCard": ShowCard { pub card: String } -> CardView,
    /// Answers the card's open question, or else queues a message for its agent.
    "say": Say { pub card: String, pub text: String } -> CardView,
    /// Takes back a message that no turn has begun on.
    "withdraw": Withdraw { pub card: String, pub message: String } -> CardView,
    /// Ends the turn that is running. The next queued message, if any, starts another.
    "interrupt": Interrupt { pub card: String } -> CardView,
    /// Claims the card and launches its pod. With `fanOut`, each child of a pack gets a pod.
    "start": Start { pub card: String, pub fan_out: bool } -> Started,
    /// Ends the card's pod, with its work saved. The card stays open.
    "stop": Stop { pub card: String } -> CardView,
    /// Starts an agent's TUI (`adhoc`) or a `shell` in the card's pod.
    "openTerminal": OpenTerminal { pub card: String, pub mode: Option<RunnerMode> } -> SessionView,
    /// Starts a subagent in the card's pod, unless the card has one with this id. Its result is
    /// in its session's view.
    "startSubagent": StartSubagent { pub card: String, pub id: String, pub assignment: Assignment } -> SessionView,
    /// Sends a subagent a message. With no text, it only starts again one that was cut short.
    "resumeSubagent": ResumeSubagent { pub card: String, pub id: String, pub text: String } -> SessionView,
    "stopSubagent": StopSubagent { pub card: String, pub id: String } -> SessionView,
    /// The cards that have changed since `after`, once there are any. With -1 it gives all, at once.
    "watchBoard": WatchBoard { pub after: i64 } -> BoardNews,
    /// The card, without its chat, once its `version` is above `after`.
    "watchCard": WatchCard { pub card: String, pub after: i64 } -> CardView,
    /// Chat lines, replies and tool calls, oldest first: those just `after` a cursor, or else the
    /// last ones `before` one. 200 at most.
    "timeline": Timeline { pub card: String, pub before: Option<i64>, pub after: Option<i64> } -> Vec<Entry>,
    /// The card's work against its base, from its last snapshot.
    "diff": Diff { pub card: String } -> Patch,
    /// The Build button.
    "build": Build { pub card: String } -> CardView,
    /// A person's word that the card is done.
    "complete": Complete { pub card: String } -> CardView,
    "cancel": Cancel { pub card: String } -> CardView,
    /// Takes the card's lease and makes the session of a pod's main process.
    "claim": Claim {
        pub card: String,
        pub mode: Option<AgentMode>,
        pub runner: Option<RunnerMode>,
        pub base: Option<String>,
        pub until: Option<Until>,
        /// Where it runs, for the chat.
        pub place: String,
        /// No one will answer a question.
        pub unattended: bool,
        pub holder: Option<ProcessId>,
        /// The status for which a queue chose the card. If it has moved on, the claim is refused.
        pub chosen_as: Option<CardStatus>,
    } -> Lease,
    /// Ends the lease's sessions, and reopens the card if its work is unfinished.
    "release": Release {
        pub session: String,
        pub note: Option<String>,
    } -> Empty,
    /// News of a lease. With `wait`, it waits for some, for 20 seconds at most.
    "follow": Follow { pub session: String, pub after: i64, pub wait: bool } -> News,
    /// The unfinished cards that a queue could take, or the children of `parent`, oldest first.
    "backlog": Backlog {
        /// The queue's own, as in its claims.
        pub place: String,
        pub parent: Option<String>,
        pub mode: Option<AgentMode>,
        pub until: Option<Until>,
    } -> Vec<Pending>,
    /// Looks at the card's pull request on the forge. With `take`, what is found counts as told.
    "inspect": Inspect { pub card: String, pub take: bool } -> Findings,
    /// A call by a person's own agent.
    "useTool": UseTool {
        pub caller: Caller,
        pub name: String,
        pub arguments: Value,
        pub seen: Option<Seen>,
    } -> Value,
    /// The card that such a call is about.
    "namedCard": NamedCard { pub caller: Caller, pub card: Option<String> } -> Card,
    /// Says that a person's own agent still lives, or is `leaving`.
    "attend": Attend { pub caller: Caller, pub leaving: bool } -> Empty,
    /// Shows a factory run on its card. `news` goes to the chat.
    "present": Present {
        pub card: String,
        pub base: String,
        pub plan: Option<String>,
        pub badge: Option<super::factory::Badge>,
        pub news: Option<String>,
    } -> Empty,
    /// Opens the pull request for a commit that a person has accepted and pushed.
    "propose": Propose { pub card: String, pub title: String, pub body: String, pub head: String } -> Card,
    "setTag": SetTag {
        pub name: String,
        pub overview: Option<String>,
        pub files: Option<Vec<String>>,
    } -> Tag,
    "listTags": ListTags {} -> Vec<Tag>,
}

/// One process for all time: a pid alone is reused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessId {
    /// The boot and the pid namespace in which `pid` means something.
    pub realm: String,
    pub pid: i32,
    pub started: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lease {
    pub card: Card,
    pub session_id: String,
    pub token: Secret,
    pub mode: RunnerMode,
    /// Where to start following.
    pub cursor: i64,
}

impl Lease {
    /// The environment of its pod, for a board at `url`.
    pub fn variables(&self, url: &str) -> [(&'static str, String); 5] {
        super::vars::of_pod(url, &self.card.id, &self.session_id, &self.token, self.mode)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CardView {
    #[serde(flatten)]
    pub card: Card,
    pub chat: Vec<ChatLine>,
    pub attachments: Vec<Attachment>,
    pub sessions: Vec<SessionView>,
    pub cost_usd: Option<f64>,
    pub tokens: Option<Tokens>,
    /// Messages that no turn has begun on, oldest first.
    pub queue: Vec<Queued>,
    pub needs_you: Option<String>,
    /// Rises whenever anything here, or in the timeline, changes.
    pub version: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Queued {
    pub id: String,
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Started {
    #[serde(flatten)]
    pub view: CardView,
    /// Set by a board that launches nothing, for whoever launches the pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<Lease>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BoardNews {
    pub project: String,
    /// Whether `start` launches a pod here.
    pub launches: bool,
    /// The `after` of the next request.
    pub cursor: i64,
    pub cards: Vec<Tile>,
}

/// A card at a glance.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tile {
    #[serde(flatten)]
    pub summary: CardSummary,
    pub version: i64,
    /// What a person must do before it can go on.
    pub needs_you: Option<String>,
    /// What its pod is at, if it has one.
    pub doing: Option<String>,
    pub parent_task_id: Option<String>,
    pub labels: Vec<String>,
    pub pull_number: Option<u64>,
    pub cost_usd: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Patch {
    /// A unified diff.
    pub text: String,
    /// Whether it was cut at 2 MB.
    pub cut: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionView {
    pub id: String,
    pub role: Role,
    pub live: bool,
    #[serde(rename = "state")]
    pub status: Status,
    pub cost_usd: Option<f64>,
    /// Whether a message or an order has yet to be taken.
    pub has_mail: bool,
    pub tokens: Option<Tokens>,
    pub services: Vec<Service>,
    pub ports: Vec<Port>,
    /// Why its pod has not started.
    pub pending: Option<String>,
    /// It is a person's own agent, so it has no pod and no terminal.
    pub own_agent: bool,
    pub last_seen: Timestamp,
    pub subagent: Option<SubagentView>,
}

impl SessionView {
    /// None if no agent has told its cost.
    pub fn total_cost(sessions: &[Self]) -> Option<f64> {
        sessions.iter().filter_map(|session| session.cost_usd).reduce(|sum, cost| sum + cost)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct News {
    pub entries: Vec<Entry>,
    /// Whether later entries were left for the next request.
    pub more: bool,
    /// The lease's sessions as they are now.
    pub sessions: Vec<SessionView>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub cursor: i64,
    pub at: Timestamp,
    pub author: String,
    pub event: Event,
}
