//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{ArgGroup, Parser, Subcommand};

use super::limits::Limits;
use crate::protocol::{AgentKind, AgentMode, Until};

/// Takes a card to a pull request by running a coding agent.
#[derive(Parser)]
#[command(
    version,
    after_help = "\
Try it with no account:  conveyor-agent demo
In a git checkout:       conveyor-agent run \"add a --verbose flag\"

With no command it is a pod's daemon, and needs CONVEYOR_API_URL and CONVEYOR_TASK_TOKEN."
)]
pub struct Args {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// Print data as JSON on standard output
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Take one card to a pull request in this checkout
    Run(Box<Run>),
    /// Talk with a read-only agent about the repository
    Ask(super::run::ask::Question),
    /// Have a read-only agent look into something, and print its report
    Audit(super::run::ask::Question),
    /// Take a loose report to proven work, signed at the start and accepted at the end
    #[command(subcommand)]
    Factory(super::factory::Command),
    /// Make, read and steer cards
    #[command(subcommand)]
    Card(Card),
    /// Show a session's terminal in yours, and type into it
    Attach(super::attach::Args),
    /// Describe an area of the project for the agents that work on it
    #[command(subcommand)]
    Tag(Tag),
    /// List or clear away the worktrees that subagents have worked in
    #[command(subcommand)]
    Worktree(super::worktree::Command),
    /// Check git, the agent, its login, the forge and the sandbox
    Doctor(Agent),
    /// Run a card in a sample repository, with a script as the agent
    Demo,
    /// Serve the board to pods and people
    Serve(Serve),
    /// Call a tool from a shell: a session's inside one, and otherwise your own
    Tool {
        /// The tool's name, such as get_task
        name: String,
        /// A JSON object, or - to read it from standard input
        arguments: Option<String>,
    },
    /// Serve those tools over MCP on standard input and output
    Mcp,
    /// Teach your own agent to work the board
    #[command(subcommand)]
    Skills(super::skills::Command),
    /// Print the script that completes these commands in a shell
    Completions {
        /// The shell that is to read it
        shell: clap_complete::Shell,
    },
}

#[derive(Clone, Default, clap::Args)]
#[command(group(ArgGroup::new("task").required(true).args(["text", "file", "card", "issue", "queue"])))]
pub struct Run {
    /// What to do. The first line is the card's title
    pub text: Option<String>,
    /// Read the text from a file, or from standard input with -
    #[arg(long, value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// Run or resume a card, by id, slug or URL
    #[arg(long, value_name = "ID")]
    pub card: Option<String>,
    /// Make the card from an issue on the forge, with its labels
    #[arg(long, value_name = "URL")]
    pub issue: Option<String>,
    /// Work the open cards in dependency order, until none can be taken
    #[arg(long)]
    pub queue: bool,
    /// How far to take it: plan, pr, green or merged [default: pr]
    #[arg(long, value_name = "GOAL")]
    pub until: Option<Until>,
    /// auto, discovery, building, chat or ask [default: the card's, else auto]
    #[arg(long, value_parser = card_mode)]
    pub mode: Option<AgentMode>,
    /// The branch to start from and to open the pull request against
    #[arg(long, value_name = "BRANCH")]
    pub base: Option<String>,
    #[command(flatten)]
    pub agent: Agent,
    #[command(flatten)]
    pub limits: Limits,
    /// No person is asked anything, or given the next word.
    #[arg(skip)]
    pub alone: bool,
}

#[derive(Clone, Default, clap::Args)]
pub struct Agent {
    /// claude, claude-headless, acp or command [default: claude]
    #[arg(long = "agent", value_name = "KIND")]
    pub kind: Option<AgentKind>,
    /// A shell command to run as the agent for each turn or, with --agent acp, one that starts it
    #[arg(long = "agent-command", value_name = "CMD")]
    pub command: Option<String>,
    /// One of the named agents in conveyor.toml
    #[arg(long = "agent-name", value_name = "NAME")]
    pub name: Option<String>,
    /// The model for the agent to use
    #[arg(long)]
    pub model: Option<String>,
    /// Run the agent and the gates with all of your own rights
    #[arg(long)]
    pub no_sandbox: bool,
}

#[derive(Subcommand)]
pub enum Card {
    /// Make a card
    New(NewCard),
    /// List the project's cards
    List,
    /// Show a card with its plan and chat
    Show {
        /// The card's id, slug or URL
        card: String,
    },
    /// Give a card a new plan, or say anew what it comes after
    #[command(group(ArgGroup::new("change").required(true).multiple(true)))]
    Edit {
        /// The card's id, slug or URL
        card: String,
        /// The whole plan, in Markdown
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true, group = "change")]
        plan: Option<String>,
        /// All the cards that must land first. With none, it waits for nothing
        #[arg(long, value_name = "ID", num_args = 0.., group = "change")]
        after: Option<Vec<String>>,
    },
    /// Write one of a card's attachments to standard output
    File {
        /// The card's id, slug or URL
        card: String,
        /// The attachment's name, as `card show` lists it
        name: String,
    },
    /// Send a card's agent a message, or answer its question
    Say {
        /// The card's id, slug or URL
        card: String,
        /// The message, or - to read it from standard input
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Take back a queued message
    Withdraw {
        /// The card's id, slug or URL
        card: String,
        /// The message's id, as `card show` lists it
        message: String,
    },
    /// End the turn that is running
    Interrupt {
        /// The card's id, slug or URL
        card: String,
    },
    /// Launch a card's pod on a served board
    Start {
        /// The card's id, slug or URL
        card: String,
        /// Give each child of a pack a pod of its own
        #[arg(long)]
        fan_out: bool,
    },
    /// End a card's pod, with its work saved
    Stop {
        /// The card's id, slug or URL
        card: String,
    },
    /// Let a planned card be built
    Build {
        /// The card's id, slug or URL
        card: String,
    },
    /// Say that a card is done
    Complete {
        /// The card's id, slug or URL
        card: String,
    },
    /// Give a card up. Its work is kept
    Cancel {
        /// The card's id, slug or URL
        card: String,
    },
}

#[derive(clap::Args)]
pub struct NewCard {
    /// What to do. The first line is the card's title
    pub text: String,
    /// Make it a child of this card
    #[arg(long, value_name = "ID")]
    pub parent: Option<String>,
    /// A card that must land first
    #[arg(long, value_name = "ID")]
    pub after: Vec<String>,
    /// Its children are to be ordinary tasks into the base, and not a pack
    #[arg(long)]
    pub no_feature_branch: bool,
    /// Its plan, in Markdown
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub plan: Option<String>,
    /// auto, discovery, building, chat or ask [default: auto]
    #[arg(long, value_parser = card_mode)]
    pub mode: Option<AgentMode>,
    /// An area of the project that it is about, as `tag set` describes it
    #[arg(long = "tag", value_name = "TAG")]
    pub tags: Vec<String>,
    /// A label. One such as needs-review leaves the merge to a person
    #[arg(long = "label", value_name = "LABEL")]
    pub labels: Vec<String>,
    /// One of the named agents in conveyor.toml
    #[arg(long, value_name = "NAME")]
    pub agent_name: Option<String>,
}

#[derive(Subcommand)]
pub enum Tag {
    /// Make or change a tag
    Set {
        /// The tag's name
        name: String,
        /// What an agent should know about this area
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        overview: Option<String>,
        /// A file that belongs to it. Those given replace the old ones
        #[arg(long = "file", value_name = "PATH")]
        files: Vec<String>,
    },
    /// List the project's tags
    List,
}

#[derive(clap::Args)]
pub struct Serve {
    /// Where to listen
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7411")]
    pub listen: SocketAddr,
    /// The repository that pods clone [default: this checkout's remote]
    #[arg(long, value_name = "URL")]
    pub repo: Option<String>,
    /// Who starts pods
    #[arg(long, value_enum, default_value_t = Launcher::Local)]
    pub launcher: Launcher,
    /// How many pods may be at work at once. The rest wait in a queue
    #[arg(long, value_name = "N", default_value = "4")]
    pub max_pods: std::num::NonZeroUsize,
    #[command(flatten)]
    pub agent: Agent,
    #[command(flatten)]
    pub kubernetes: super::serve::Kubernetes,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Launcher {
    /// The board does, as processes on this machine
    Local,
    /// The board does, as a Kubernetes Job for each card
    Kubernetes,
    /// You do, from what `card start` prints
    None,
}

fn card_mode(text: &str) -> Result<AgentMode, String> {
    let mode = text.parse().ok().filter(|mode| *mode != AgentMode::Review);
    mode.ok_or_else(|| "use one of: auto, discovery, building, chat, ask".to_owned())
}
