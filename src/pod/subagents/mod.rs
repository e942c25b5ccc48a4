//! A session's part as a parent of subagents, or as one itself.

pub mod own;
pub mod parent;

use crate::process::Env;
use crate::protocol::subagents::Profile;
use crate::protocol::{AgentKind, vars};

fn own_kind(env: &Env) -> AgentKind {
    let implied = env.get(vars::AGENT_COMMAND).map_or(AgentKind::Claude, |_| AgentKind::Command);
    env.get(vars::AGENT).and_then(|kind| kind.trim().parse().ok()).unwrap_or(implied)
}

/// Makes the pod's environment that of a subagent's daemon.
pub fn apply(profile: &Profile, env: &mut Env) {
    let own = own_kind(env);
    let is_claude = |kind| matches!(kind, AgentKind::Claude | AgentKind::ClaudeHeadless);
    if profile.agent.is_some_and(|kind| kind != own && !(is_claude(kind) && is_claude(own))) {
        // Another kind of agent knows other models.
        env.remove(&[vars::MODEL]);
    }
    let kind = profile.agent.map(|kind| kind.to_string());
    let settings = [
        (vars::AGENT, &kind),
        (vars::AGENT_COMMAND, &profile.command),
        (vars::MODEL, &profile.model),
    ];
    for (name, value) in settings {
        value.iter().for_each(|value| env.set(name, value));
    }
}
