//! `skills install`: gives a person's own Claude Code the skills, and the server that they call.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Error, print};
use crate::disk;
use crate::harness::skills::{self, Skill};
use crate::process::{Context, Env};
use crate::rules::text;

const SERVER: &str = "conveyor";
/// The digest of each file as it was installed, which tells an old version from a person's edit.
const RECEIPT: &str = ".conveyor-agent.json";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add /conveyor-build, /conveyor-plan and /conveyor-local-loop to your own Claude Code
    Install {
        /// Only write the skills, into this folder, as for another agent
        #[arg(long, value_name = "DIR")]
        dir: Option<PathBuf>,
        /// Replace skills that you have edited, and another server named conveyor
        #[arg(long)]
        force: bool,
    },
}

#[derive(Serialize)]
struct Step {
    name: &'static str,
    done: bool,
    detail: String,
}

pub async fn run(
    Command::Install { dir, force }: Command,
    env: &Env,
    json: bool,
) -> Result<u8, Error> {
    let (home, moved) = (env.path("HOME"), env.path("CLAUDE_CONFIG_DIR"));
    let claudes = moved.clone().or(home.as_ref().map(|home| home.join(".claude")));
    let folder = dir.clone().or(claudes.map(|dir| dir.join("skills")));
    let folder = folder.ok_or("there is no HOME; say where the skills go with --dir")?;
    let mut steps = Vec::new();
    for skill in skills::ALL.iter().filter(|skill| skill.personal) {
        steps.push(install(skill, &folder.join(skill.name), force)?);
    }
    let whole = steps.iter().all(|step| step.done);
    if let Some(state) = moved.or(home).filter(|_| dir.is_none()) {
        let registered = register(env, &state.join(".claude.json"), force).await;
        let done = registered.is_ok();
        steps.push(Step {
            name: "mcp",
            done,
            detail: registered.unwrap_or_else(|why| why.to_string()),
        });
    }
    if json {
        print::json(&steps);
    } else {
        steps.iter().for_each(|step| print::line(format!("{:<20} {}", step.name, step.detail)));
    }
    if dir.is_none() {
        print::note("In a new Claude Code session, in a checkout: /conveyor-build CARD");
    }
    // Without the server the skills still work, through `tool`.
    Ok((!whole).into())
}

fn install(skill: &Skill, folder: &Path, force: bool) -> Result<Step, Error> {
    let receipt = folder.join(RECEIPT);
    let installed: BTreeMap<String, String> =
        disk::load_json(&receipt).ok().flatten().unwrap_or_default();
    for (path, ours) in skill.files {
        let Some(found) = disk::read(&folder.join(path))? else { continue };
        let is_ours =
            found == ours.as_bytes() || installed.get(*path) == Some(&text::digest(&found));
        if !(is_ours || force) {
            let path = folder.join(path);
            let detail = format!("kept, since {} is yours; --force replaces it", path.display());
            return Ok(Step { name: skill.name, done: false, detail });
        }
    }
    skill.write(folder)?;
    let digests = skill.files.iter().map(|(path, text)| (path, text::digest(text.as_bytes())));
    disk::save_json(&receipt, &digests.collect::<BTreeMap<_, _>>())?;
    Ok(Step { name: skill.name, done: true, detail: format!("installed in {}", folder.display()) })
}

/// Claude Code writes its own state, under its own lock. Here it is only read.
async fn register(env: &Env, state: &Path, force: bool) -> Result<String, Error> {
    let program = std::env::current_exe()?;
    // Without `alwaysLoad` the model is told only the tools' names.
    let wanted = json!({
        "type": "stdio", "command": program.to_string_lossy(), "args": ["mcp"], "alwaysLoad": true,
    });
    let state: Value = disk::load_json(state)?.unwrap_or_default();
    let known = &state["mcpServers"][SERVER];
    let command = Path::new(known["command"].as_str().unwrap_or_default());
    let is_ours = known["args"] == wanted["args"] && command.file_name() == program.file_name();
    let registered = format!("Claude Code has the server {SERVER}");
    if is_ours && (command == program || command.is_relative()) {
        return Ok(registered);
    }
    if !(known.is_null() || is_ours || force) {
        return Err(
            format!("kept, since another server is named {SERVER}; --force replaces it").into()
        );
    }
    // A person may have given the entry variables of their own.
    let mut entry = if is_ours { known.clone() } else { wanted.clone() };
    entry["command"] = wanted["command"].clone();
    let context = Context { dir: "/".into(), env: env.clone(), confinement: None };
    let claude = async |verb: &str, more: &[&str]| {
        let command = context.command("claude").args(["mcp", verb, "--scope", "user", SERVER]);
        let why = match command.args(more).output(Duration::from_secs(60)).await {
            Ok(output) if output.status.success() => return Ok(()),
            Ok(output) => text::one_line(&output.log, 300),
            Err(error) => error.to_string(),
        };
        let program = program.to_string_lossy();
        let program = shlex::try_quote(&program).unwrap_or_default();
        Err(format!(
            "not registered (claude: {why}); run: claude mcp add --scope user {SERVER} -- {program} mcp"
        ))
    };
    if !known.is_null() {
        claude("remove", &[]).await?;
    }
    claude("add-json", &[&entry.to_string()]).await?;
    Ok(registered)
}
