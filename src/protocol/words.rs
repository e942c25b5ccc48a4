//! The closed vocabularies, each spelled once for the wire, the environment and the command line.

macro_rules! words {
    ($($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $variant:ident = $word:literal),+ $(,)? })+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[schemars(inline)]
        pub enum $name { $($(#[$note])* #[serde(rename = $word)] $variant),+ }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let found = Self::ALL.iter().find(|word| word.as_str().eq_ignore_ascii_case(text));
                found.copied().ok_or_else(|| format!("use one of: {}", [$($word),+].join(", ")))
            }
        }
    )+};
}

words! {
    /// What a session is for.
    RunnerMode {
        Plan = "plan",
        Task = "task",
        Pack = "pack",
        Review = "review",
        Adhoc = "adhoc",
        Shell = "shell",
        Subagent = "subagent",
        /// A main process that runs no agent, for code that hands out the work itself.
        Host = "host",
    }

    /// How a card is to be worked.
    AgentMode {
        Discovery = "discovery",
        Auto = "auto",
        Building = "building",
        Chat = "chat",
        /// A question about the repository, which no pull request follows from.
        Ask = "ask",
        Review = "review",
    }

    /// A session's effective mode. Its prompt, tools and permissions follow from this alone.
    Role {
        Planner = "planner",
        Chat = "chat",
        Advisor = "advisor",
        Builder = "builder",
        Pack = "pack",
        Coordinator = "coordinator",
        Review = "review",
        Adhoc = "adhoc",
        Shell = "shell",
        Subagent = "subagent",
        Reader = "read-only subagent",
        Qa = "qa",
        Host = "host",
    }

    CardStatus {
        Planning = "Planning",
        Open = "Open",
        InProgress = "InProgress",
        ReviewPr = "ReviewPR",
        ReviewDev = "ReviewDev",
        ReviewLive = "ReviewLive",
        Complete = "Complete",
        Cancelled = "Cancelled",
    }

    Risk { Low = "low", Medium = "medium", High = "high", Critical = "critical" }

    Verdict { Approve = "approve", RequestChanges = "request_changes" }

    /// Where a run was when it failed.
    Stage {
        Workspace = "workspace",
        Setup = "setup",
        Plan = "plan",
        Agent = "agent",
        Commit = "commit",
        Merge = "merge",
        Gates = "gates",
        Guard = "guard",
        Push = "push",
        Forge = "forge",
        Ci = "ci",
        Board = "board",
        Pod = "pod",
        Timeout = "timeout",
        Cost = "cost",
    }

    /// How far `run` takes a card.
    Until { Plan = "plan", Pr = "pr", Green = "green", Merged = "merged" }

    /// Where pull requests live. `Other` is a host whose API we do not speak.
    ForgeKind { Git = "git", Github = "github", Gitea = "gitea", Other = "other" }

    AgentKind {
        Claude = "claude",
        ClaudeHeadless = "claude-headless",
        Acp = "acp",
        Command = "command",
    }

    PackExecution { SinglePod = "single-pod", FanOut = "fan-out" }

    /// Whose checkout a session works in.
    Place { Pod = "pod", Local = "local" }
}

impl AgentMode {
    /// Whether its agent talks with a person, and owes nothing else.
    pub fn converses(self) -> bool {
        matches!(self, Self::Chat | Self::Ask)
    }
}

impl AgentKind {
    pub fn is_claude(self) -> bool {
        matches!(self, Self::Claude | Self::ClaudeHeadless)
    }

    /// Whether it is any program at all. That takes no instructions but its prompts, may know
    /// nothing of our tools, and shows that it is getting on only by printing.
    pub fn is_program(self) -> bool {
        self == Self::Command
    }
}

impl Role {
    /// Whether it talks with a person, and owes nothing else.
    pub fn converses(self) -> bool {
        matches!(self, Self::Chat | Self::Advisor)
    }

    /// Whether it works on a task that it was handed, and ends with one result.
    pub fn is_subagent(self) -> bool {
        matches!(self, Self::Subagent | Self::Reader | Self::Qa)
    }

    /// Whether the role may change files in the workspace.
    pub fn writes(self) -> bool {
        !matches!(
            self,
            Self::Planner
                | Self::Advisor
                | Self::Coordinator
                | Self::Review
                | Self::Reader
                | Self::Qa
                | Self::Host
        )
    }
}
