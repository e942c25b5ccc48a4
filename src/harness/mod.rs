//! Drives a coding agent. Each kind turns its own signs of life into the same few events.

mod acp;
mod claude;
mod command;
mod narrator;
mod piped;
pub mod skills;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use serde_json::{Map, Value};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use crate::process::{Context, Env, Paths};
use crate::protocol::{AgentKind, Failure, Role, Stage, Timestamp, Tokens, UsageLimit, vars};
use crate::rules::mask::Secrets;
use crate::rules::permission::{self, Act};
use crate::terminal::Terminal;
use acp::Acp;
use claude::{Claude, Face};
use command::CommandAgent;

/// How long an agent has between being asked to stop and being killed.
const GRACE: Duration = Duration::from_secs(3);
/// What a shell exits with when its last command was killed outright.
const KILLED: i32 = 128 + libc::SIGKILL;
/// With this before a prompt, a leading `!` or `/` can't run one of the agent's own commands.
const PREFIX: &str = "Message: ";

/// The harness for a kind of agent, with the command and the model that `env` names.
pub fn choose(kind: Option<AgentKind>, env: &Env) -> Result<Rc<dyn Harness>, String> {
    let script = env.get(vars::AGENT_COMMAND).filter(|script| !script.trim().is_empty());
    let model = env.get(vars::MODEL).map(str::to_owned);
    Ok(match (kind, script.map(str::to_owned)) {
        (None, None) => Rc::new(Claude::new(env, model, Face::ByRole)),
        (Some(AgentKind::Claude), _) => Rc::new(Claude::new(env, model, Face::Tui)),
        (Some(AgentKind::ClaudeHeadless), _) => Rc::new(Claude::new(env, model, Face::Headless)),
        (Some(AgentKind::Acp), Some(script)) => Rc::new(Acp::new(env, script, model)),
        (Some(AgentKind::Command) | None, Some(script)) => Rc::new(CommandAgent { script }),
        (Some(kind), None) => {
            let example = if kind == AgentKind::Acp { ", such as \"opencode acp\"" } else { "" };
            return Err(format!(
                "the {kind} agent needs a command{example}; give --agent-command or {}",
                vars::AGENT_COMMAND
            ));
        }
    })
}

/// Puts a question to the card's people. `Err` is what the agent is told in place of an answer.
pub type Ask<'a> = &'a dyn Fn(String) -> LocalBoxFuture<'a, Result<String, String>>;

pub trait Harness {
    fn kind(&self) -> AgentKind;

    /// Finds out, without spending anything, whether it could start. `Ok` describes it.
    fn check<'a>(&'a self, context: &'a Context) -> LocalBoxFuture<'a, Result<String, String>>;

    /// Makes the folders that it needs under `home`, and says what it must be able to reach.
    fn prepare(&self, _home: &Path) -> Result<Paths, Failure> {
        Ok(Paths::default())
    }

    /// Its own settings, which a person's later sessions would run. Relative to the checkout.
    fn settings_files(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Where to put a transcript from elsewhere so that the agent can resume it.
    fn transcript_path(&self, _home: &Path, _dir: &Path, _conversation: &str) -> Option<PathBuf> {
        None
    }

    /// Whether `path` is where it would keep a transcript.
    fn owns_transcript(&self, _home: &Path, _path: &Path) -> bool {
        false
    }

    /// What to print for one of the agent's hooks. `Err` blocks the call.
    fn answer_hook<'a>(
        &self,
        _role: Role,
        _hook: &'a Value,
        _ask: Ask<'a>,
    ) -> LocalBoxFuture<'a, Result<Value, String>> {
        async { Ok(Value::Null) }.boxed_local()
    }

    /// Runs the agent until it exits or is told to stop, and leaves no process behind.
    fn drive(self: Rc<Self>, launch: Launch, wires: Wires) -> LocalBoxFuture<'static, ()>;
}

pub struct Launch {
    pub role: Role,
    pub context: Context,
    pub terminal: Rc<Terminal>,
    pub secrets: Rc<RefCell<Secrets>>,
    /// The role's standing instructions.
    pub instructions: String,
    /// A named agent's model. One that a person gave comes first.
    pub model: Option<String>,
    /// A named agent's settings, in the agent's own format.
    pub settings: Map<String, Value>,
    /// The only tools of its own that the agent is to have, where its harness can hold it to that.
    pub tools: Option<Vec<String>>,
    /// The conversation to resume, and its transcript.
    pub resume: Option<(String, PathBuf)>,
    /// A folder for the agent that outlives this process.
    pub home: PathBuf,
    /// A folder that the agent can read and not write.
    pub scratch: PathBuf,
    /// This binary.
    pub program: PathBuf,
    /// How long it has to come up, and to take a message.
    pub patience: Duration,
}

impl Launch {
    /// Whether the agent may run what could write: its role does, or the kernel would stop it.
    fn may_run_anything(&self) -> bool {
        permission::allows(Act::Unknown, self.role.writes(), self.context.confinement.is_some())
    }

    /// Writes the skills where the agent can read them, and returns their folder.
    fn write_skills(&self) -> Result<PathBuf, crate::disk::Error> {
        let folder = self.scratch.join("plugin/skills");
        skills::write_into(&folder).map(|()| folder)
    }

    /// The argument that says most about a tool call, with the checkout left out of its paths.
    fn detail(&self, input: &Value) -> String {
        let telling = "command file_path filePath pattern url query skill description title";
        let detail = telling.split(' ').find_map(|key| input[key].as_str()).unwrap_or_default();
        detail.replace(&format!("{}/", self.context.dir.display()), "")
    }
}

#[derive(Debug)]
pub enum Order {
    /// Start a turn. Given only between turns.
    Prompt(String),
    /// End the turn, and stay up for the next.
    Interrupt,
    /// Tell what has been used since it was last told.
    SampleUsage,
    Hook(Value),
    /// The agent has fetched the list of our tools.
    ToolsListed,
    Stop,
}

#[derive(Debug)]
pub enum Event {
    /// `prompted` is false for a turn that a person or a background task began.
    TurnStarted {
        prompted: bool,
    },
    Conversation {
        id: String,
        transcript: PathBuf,
    },
    Tool {
        name: String,
        detail: String,
    },
    /// Money spent since the last such event.
    Cost(f64),
    /// Tokens used since the last such event.
    Tokens(Tokens),
    Limits(Vec<UsageLimit>),
    /// What it said on its way to a tool call.
    Remark(String),
    TurnEnded(TurnEnd),
    /// Names of the processes that outlive a turn. Empty once they have ended.
    Lingering(Vec<String>),
    /// Names of the processes that were ended along with the agent.
    Stopped(Vec<String>),
    Stuck {
        screen: String,
    },
    /// It died, and starting it again could help.
    Crashed(String),
}

#[derive(Debug)]
pub enum TurnEnd {
    /// `background` names tasks that will start another turn when they finish.
    Done {
        reply: String,
        background: Vec<String>,
    },
    /// By a person. `forgotten` says that the prompt may have left the conversation with it.
    Interrupted {
        forgotten: bool,
    },
    Limited {
        until: Timestamp,
        reason: String,
    },
    Failed(Failure),
}

/// The harness's ends of an agent's channels.
pub struct Wires {
    orders: UnboundedReceiver<Order>,
    events: UnboundedSender<Event>,
}

impl Wires {
    fn emit(&self, event: Event) {
        let _ = self.events.send(event);
    }

    /// For an agent that could not be started, and would fare no better another time.
    fn give_up(&self, reason: impl std::fmt::Display) {
        self.emit(Event::TurnEnded(TurnEnd::Failed(Failure::permanent(Stage::Agent, reason))));
    }
}

/// A running agent.
pub struct Agent {
    pub orders: UnboundedSender<Order>,
    pub events: UnboundedReceiver<Event>,
}

impl Agent {
    pub fn start(harness: Rc<dyn Harness>, launch: Launch) -> Self {
        let ((orders, order_end), (event_end, events)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let wires = Wires { orders: order_end, events: event_end };
        if launch.role == Role::Adhoc && !harness.kind().is_claude() {
            launch.terminal.print("This agent has no TUI. Use the chat, or open a shell.\n");
        }
        tokio::task::spawn_local(harness.drive(launch, wires));
        Self { orders, events }
    }

    /// Stops it with all its processes, and returns its last events.
    pub async fn stop(&mut self) -> Vec<Event> {
        let _ = self.orders.send(Order::Stop);
        let mut last = Vec::new();
        while self.events.recv_many(&mut last, 64).await > 0 {}
        last
    }
}
