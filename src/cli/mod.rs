//! The entry: reads flags and the environment once, wires the parts together, and prints.

mod args;
mod attach;
mod cards;
mod client;
mod daemon;
mod demo;
mod doctor;
mod examples;
mod factory;
mod forge;
mod inside;
mod limits;
mod log;
mod mcp;
mod print;
mod run;
mod serve;
mod settings;
mod skills;
mod surface;
mod tags;
mod worktree;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};

use crate::process::{self, Env};
use crate::protocol::vars;
use crate::rules::outcome::Outcome;
use args::{Args, Command};
pub use settings::Settings;

/// Why a command did not do its job, in words for the person who gave it.
type Error = Box<dyn std::error::Error>;

/// The exit code for bad usage or an unmet precondition.
const REFUSED: u8 = 2;

pub fn main() -> ExitCode {
    let env = Env::of_this_process();
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    let code = match words.first().map(|word| word.to_str()) {
        // These start often or must start small, so they build no parser and no more than they need.
        None if env.get(vars::API_URL).is_some() || env.get(vars::TASK_TOKEN).is_some() => {
            finish(&env, daemon::run(&env))
        }
        Some(Some("hook")) => inside::hook(&env),
        Some(Some("git-credential")) => inside::git_credential(&env, words.get(1)),
        _ => match parser().try_get_matches().and_then(|given| Args::from_arg_matches(&given)) {
            Ok(Args { command: Some(command), json }) => dispatch(command, json, &env),
            Ok(Args { command: None, .. }) => {
                print::note(parser().render_help());
                REFUSED
            }
            Err(usage) => explain_usage(&usage, &words),
        },
    };
    ExitCode::from(code)
}

pub fn parser() -> clap::Command {
    examples::add_to(Args::command())
}

fn dispatch(command: Command, json: bool, env: &Env) -> u8 {
    let settings = || Settings::read(env);
    match command {
        Command::Tool { name, arguments } => inside::tool(env, &name, arguments.as_deref()),
        Command::Completions { shell } => completions(shell),
        Command::Run(args) => finish(env, async { Ok(run::command(*args, env, json).await) }),
        Command::Ask(it) => {
            finish(env, async { Ok(run::ask::command(it, false, env, json).await) })
        }
        Command::Audit(it) => {
            finish(env, async { Ok(run::ask::command(it, true, env, json).await) })
        }
        Command::Factory(it) => finish(env, async { Ok(factory::command(it, env, json).await) }),
        Command::Card(it) => finish(env, async { cards::run(it, settings()?, json).await }),
        Command::Attach(args) => finish(env, async { attach::run(args, settings()?).await }),
        Command::Tag(it) => finish(env, async { tags::run(it, settings()?, json).await }),
        Command::Worktree(it) => finish(env, async { worktree::run(it, settings()?, json).await }),
        Command::Doctor(agent) => finish(env, doctor::run(env, agent, json)),
        Command::Demo => finish(env, async { demo::run(settings()?, json).await }),
        Command::Serve(args) => finish(env, async { serve::run(args, settings()?, json).await }),
        Command::Mcp => finish(env, mcp::serve(env)),
        Command::Skills(it) => finish(env, skills::run(it, env, json)),
    }
}

fn completions(shell: clap_complete::Shell) -> u8 {
    // The generator panics on a failed write, so it gets no pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut parser(), env!("CARGO_PKG_NAME"), &mut script);
    print::bytes(&script);
    0
}

/// Whoever asked for an outcome as JSON gets one, even for bad flags.
fn explain_usage(usage: &clap::Error, words: &[OsString]) -> u8 {
    let has = |word: &str| words.iter().any(|given| given == word);
    let has_outcome = ["run", "ask", "audit", "factory"].into_iter().any(has);
    if usage.use_stderr() && has_outcome && has("--json") {
        let reason = usage.to_string().trim_start_matches("error: ").to_owned();
        print::json(&Outcome::Refused { reason }.report(None));
    }
    let _ = usage.print();
    usage.exit_code() as u8
}

fn in_runtime<T>(env: &Env, job: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build_local(Default::default())?;
    // A marker that was not meant for us belongs to an agent that happens to run this program.
    let marker = env.get(vars::PARENT).and(env.get(vars::TREE)).map(str::to_owned);
    let result = runtime.block_on(async {
        process::adopt_orphans(marker)?;
        job.await
    });
    // A name lookup or a read of standard input may still be blocking a thread.
    runtime.shutdown_background();
    result
}

/// Runs a command to its exit code.
fn finish(env: &Env, command: impl Future<Output = Result<u8, Error>>) -> u8 {
    in_runtime(env, command).unwrap_or_else(|error| {
        print::note(format!("conveyor-agent: {error}"));
        REFUSED
    })
}
