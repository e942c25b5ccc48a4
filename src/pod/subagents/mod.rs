//! A session's part as a parent of subagents, or as one itself.

pub mod own;
pub mod parent;
pub mod result;

use crate::process::Env;
use crate::protocol::subagents::Profile;
use crate::protocol::{AgentKind, vars};

/// Makes the pod's environment that of a subagent's daemon. `own` is the pod's kind of agent.
pub fn apply(profile: &Profile, own: AgentKind, env: &mut Env) {
    if profile.agent.is_some_and(|kind| kind != own && !(kind.is_claude() && own.is_claude())) {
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
