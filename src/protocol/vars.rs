//! The names of environment variables.

macro_rules! vars {
    ($($list:ident { $($(#[$doc:meta])* $name:ident),+ $(,)? })+) => {$(
        $($(#[$doc])* pub const $name: &str = concat!("CONVEYOR_", stringify!($name));)+
        pub const $list: &[&str] = &[$($name),+];
    )+};
}

vars! {
    SETTINGS {
        API_URL,
        TASK_ID,
        SESSION_ID,
        TASK_TOKEN,
        PROJECT_TOKEN,
        MODE,
        AGENT_MODE,
        PACK_EXECUTION,
        AGENT,
        AGENT_COMMAND,
        AGENT_NAME,
        MODEL,
        WORKSPACE,
        STATE_DIR,
        SANDBOX,
        IDLE_TIMEOUT,
        DORMANT_TIMEOUT,
        SNAPSHOT_INTERVAL,
        START_TIMEOUT,
        STALL_TIMEOUT,
        CALL_TIMEOUT,
        GIT_TIMEOUT,
        JANITOR_TIMEOUT,
        POLL_INTERVAL,
        CI_TIMEOUT,
        LOG,
        LOG_FORMAT,
    }

    FOR_AGENTS { ROLE, PROMPT_FILE, CHILD_ID }

    INTERNAL {
        /// `run` or `session`: who holds the other end of standard input.
        PARENT,
        PLACE,
        /// What a reviewer checks out.
        CHECKOUT_REF,
        SESSION_SOCKET,
        /// Marks a process as part of a tree, wherever it moves.
        TREE,
    }
}

pub const FORGE_TOKENS: &[&str] =
    &["GH_TOKEN", "GITHUB_TOKEN", "GITEA_TOKEN", "GH_ENTERPRISE_TOKEN"];
pub const MODEL_TOKENS: &[&str] =
    &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"];

/// What binds a daemon to its session.
pub fn of_pod(
    url: &str,
    card: &str,
    session: &str,
    token: &super::Secret,
    mode: super::RunnerMode,
) -> [(&'static str, String); 5] {
    let values = [
        (API_URL, url),
        (TASK_ID, card),
        (SESSION_ID, session),
        (TASK_TOKEN, token.expose()),
        (MODE, mode.as_str()),
    ];
    values.map(|(name, value)| (name, value.to_owned()))
}
