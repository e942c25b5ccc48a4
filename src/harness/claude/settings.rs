//! Claude Code's command line. All goes by flag, which outranks a repository's own settings.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::{Claude, hooks};
use crate::disk;
use crate::harness::Launch;
use crate::process::{Command, Context};
use crate::protocol::{Role, vars};

/// A repository's settings could use these to redirect the model's traffic or to silence hooks.
const PINNED: &[&str] = &[
    vars::ROLE,
    vars::SESSION_SOCKET,
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_BEDROCK_BASE_URL",
    "ANTHROPIC_FOUNDRY_BASE_URL",
    "ANTHROPIC_VERTEX_BASE_URL",
    "ANTHROPIC_UNIX_SOCKET",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_VERTEX",
    "CLAUDE_CODE_SAFE_MODE",
    "CLAUDE_CODE_SHELL_PREFIX",
    "CLAUDE_CODE_SIMPLE",
    "ALL_PROXY",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "all_proxy",
    "https_proxy",
    "http_proxy",
    "NODE_EXTRA_CA_CERTS",
    "NODE_TLS_REJECT_UNAUTHORIZED",
];

const FIXED: &[(&str, &str)] = &[
    // Or `@path` in a card would send that file to the model.
    ("CLAUDE_CODE_DISABLE_FILE_MENTIONS", "1"),
    // A title costs a request, and no one would see it.
    ("CLAUDE_CODE_DISABLE_TERMINAL_TITLE", "1"),
    ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
    ("CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL", "1"),
    // Or root could not skip permission prompts.
    ("IS_SANDBOX", "1"),
    // A day: gates take long, and so do people.
    ("MCP_TOOL_TIMEOUT", "86400000"),
    ("CLAUDE_CODE_MCP_AUTO_BACKGROUND_MS", "86400000"),
    ("CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT", "86400000"),
];

/// Set when we are started from inside another Claude Code, which would make this one its helper.
const INHERITED: &[&str] = &[
    "CLAUDECODE",
    "CLAUDE_CODE_ENTRYPOINT",
    "CLAUDE_CODE_SESSION_ID",
    "CLAUDE_CODE_CHILD_SESSION",
];

const READING_TOOLS: &str = "Read,Grep,Glob,Skill,WebFetch,WebSearch,AskUserQuestion";
/// These wait on a dialog or leave the card's checkout.
const UNATTENDED_BANS: &str = "EnterPlanMode,ExitPlanMode,EnterWorktree";

/// The hook that carries a question waits for a person.
const GUARD_SECONDS: u32 = 24 * 60 * 60;

/// The settings hold the agent's key to its daemon, so they go where no other agent can read.
pub(super) fn folder(home: &Path) -> PathBuf {
    home.join("settings")
}

/// The login and the environment that Claude Code needs, whatever starts it.
pub(super) fn furnish(
    claude: &Claude,
    home: &Path,
    context: &mut Context,
) -> Result<(), disk::Error> {
    context.env.remove(INHERITED);
    FIXED.iter().for_each(|(name, value)| context.env.set(name, value));
    claude.login.seed(home, &context.dir, &mut context.env)
}

pub(super) fn command(
    claude: &Claude,
    program: &Path,
    launch: &Launch,
) -> Result<Command, disk::Error> {
    let mut context = launch.context.clone();
    furnish(claude, &launch.home, &mut context)?;

    let (settings, mut plugin) =
        (folder(&launch.home).join("settings.json"), launch.write_skills()?);
    plugin.pop();
    disk::save_json(&settings, &over_named(settings_for(claude, launch), &launch.settings))?;
    disk::save_json(&plugin.join(".claude-plugin/plugin.json"), &json!({ "name": "conveyor" }))?;
    let ours = launch.program.to_string_lossy();
    let server = json!({ "type": "stdio", "command": ours, "args": ["mcp"], "alwaysLoad": true });
    let servers = json!({ "mcpServers": { "conveyor": server } }).to_string();

    let mut command = context.command(program);
    command = command.args(["--mcp-config", &servers, "--strict-mcp-config"]);
    command =
        command.args([Path::new("--settings"), &settings, Path::new("--plugin-dir"), &plugin]);
    command = command.args(["--append-system-prompt", &launch.instructions]);
    let model = claude.model.as_ref().or(launch.model.as_ref());
    command = command.args(model.map(|model| format!("--model={model}")));
    command = match &launch.resume {
        // The role may have changed, and the instructions with it.
        Some((id, _)) => command.args(["--resume", id, "--system-prompt-snapshot", "off"]),
        None => command.args(["--session-id", &uuid::Uuid::new_v4().to_string()]),
    };
    Ok(command.args(permissions(launch)))
}

/// Plan mode is only a request, so a role that doesn't write has no tool that could. It gets a
/// shell only where the kernel holds it.
fn permissions(launch: &Launch) -> Vec<String> {
    let (skip, chosen) = ("--dangerously-skip-permissions".to_owned(), launch.tools.as_ref());
    let only = |most: &str| {
        let is_chosen = |tool: &&str| chosen.is_none_or(|all| all.iter().any(|it| it == tool));
        format!("--tools={}", most.split(',').filter(is_chosen).collect::<Vec<_>>().join(","))
    };
    match launch.role {
        Role::Adhoc => vec![skip],
        role if role.writes() => {
            let only = chosen.map(|tools| format!("--tools={}", tools.join(",")));
            [skip, format!("--disallowedTools={UNATTENDED_BANS}")].into_iter().chain(only).collect()
        }
        _ if launch.context.confinement.is_some() => {
            vec![skip, only(&format!("{READING_TOOLS},Bash"))]
        }
        _ => vec![
            "--permission-mode=dontAsk".to_owned(),
            // The repository's own hooks would be a way to write.
            "--setting-sources=user".to_owned(),
            only(READING_TOOLS),
            format!("--allowedTools={READING_TOOLS},mcp__conveyor"),
        ],
    }
}

fn settings_for(claude: &Claude, launch: &Launch) -> Value {
    let hook =
        format!("{} hook", shlex::try_quote(&launch.program.to_string_lossy()).unwrap_or_default());
    let entry = |event: &&str| {
        let mut handler = json!({ "type": "command", "command": hook });
        if *event == hooks::GUARD {
            handler["onFailure"] = "block".into();
            handler["timeout"] = GUARD_SECONDS.into();
        }
        (event.to_string(), json!([{ "hooks": [handler] }]))
    };
    let own = claude.login.own_variables();
    let pin = |name: &&str| {
        let value = own[name].as_str().or(launch.context.env.get(name)).unwrap_or_default();
        (name.to_string(), Value::from(value))
    };
    let fixed = FIXED.iter().map(|(name, value)| (name.to_string(), Value::from(*value)));
    json!({
        "skipDangerousModePermissionPrompt": true,
        "disableAllHooks": false,
        "disableDeepLinkRegistration": "disable",
        "promptSuggestionEnabled": false,
        "env": PINNED.iter().map(pin).chain(fixed).collect::<Map<_, _>>(),
        "statusLine": { "type": "command", "command": hook },
        "hooks": hooks::EVENTS.iter().map(entry).collect::<Map<_, _>>(),
    })
}

/// Our settings on top of a named agent's, which may not take our tools away either.
fn over_named(ours: Value, named: &Map<String, Value>) -> Value {
    let mut settings = Value::from(named.clone());
    for list in ["/permissions/deny", "/permissions/ask"] {
        if let Some(Value::Array(rules)) = settings.pointer_mut(list) {
            rules.retain(|rule| !rule.as_str().is_some_and(|it| it.starts_with("mcp__conveyor")));
        }
    }
    merge(&mut settings, ours);
    settings
}

fn merge(under: &mut Value, over: Value) {
    match (under, over) {
        (Value::Object(under), Value::Object(over)) => {
            for (key, value) in over {
                merge(under.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(under), Value::Array(over)) => under.extend(over),
        (under, over) => *under = over,
    }
}
