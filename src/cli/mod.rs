//! The entry: reads flags and the environment once, wires the parts together, and prints.

mod args;
mod attach;
mod cards;
mod client;
mod daemon;
mod demo;
mod doctor;
mod factory;
mod forge;
mod inside;
mod log;
mod mcp;
mod print;
mod run;
mod serve;
mod settings;
mod skills;
mod surface;
mod worktree;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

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
            finish(in_runtime(&env, daemon::run(&env)))
        }
        Some(Some("hook")) => inside::hook(&env),
        Some(Some("git-credential")) => inside::git_credential(&env, words.get(1)),
        _ => match Args::try_parse() {
            Ok(Args { command: Some(command), json }) => dispatch(command, json, &env),
            Ok(Args { command: None, .. }) => {
                print::note(parser().render_help());
                REFUSED
            }
            Err(usage) => {
                let has = |word: &str| words.iter().any(|given| given == word);
                if usage.use_stderr()
                    && ["run", "ask", "audit", "factory"].into_iter().any(has)
                    && has("--json")
                {
                    let reason = usage.to_string().trim_start_matches("error: ").to_owned();
                    print::json(&Outcome::Refused { reason }.report(None));
                }
                let _ = usage.print();
                usage.exit_code() as u8
            }
        },
    };
    ExitCode::from(code)
}

pub fn parser() -> clap::Command {
    Args::command()
}

fn dispatch(command: Command, json: bool, env: &Env) -> u8 {
    let settings = || Settings::read(env);
    let ask = |question, alone| {
        finish(in_runtime(env, async { Ok(run::ask::command(question, alone, env, json).await) }))
    };
    match command {
        Command::Tool { name, arguments } => inside::tool(env, &name, arguments.as_deref()),
        Command::Completions { shell } => {
            // The generator panics on a failed write, so it gets no pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut parser(), env!("CARGO_PKG_NAME"), &mut script);
            print::bytes(&script);
            0
        }
        Command::Mcp => finish(in_runtime(env, mcp::serve(env))),
        Command::Skills(command) => finish(in_runtime(env, skills::run(command, env, json))),
        Command::Run(args) => {
            finish(in_runtime(env, async { Ok(run::command(*args, env, json).await) }))
        }
        Command::Ask(question) => ask(question, false),
        Command::Audit(question) => ask(question, true),
        Command::Factory(command) => {
            finish(in_runtime(env, async { Ok(factory::command(command, env, json).await) }))
        }
        Command::Demo => finish(in_runtime(env, async { demo::run(settings()?, json).await })),
        Command::Doctor(agent) => finish(in_runtime(env, doctor::run(env, agent, json))),
        Command::Serve(args) => {
            finish(in_runtime(env, async { serve::run(args, settings()?, json).await }))
        }
        Command::Attach(args) => {
            finish(in_runtime(env, async { attach::run(args, settings()?).await }))
        }
        Command::Card(command) => {
            finish(in_runtime(env, async { cards::card(command, settings()?, json).await }))
        }
        Command::Worktree(command) => {
            finish(in_runtime(env, async { worktree::run(command, settings()?, json).await }))
        }
        Command::Tag(command) => {
            finish(in_runtime(env, async { cards::tag(command, settings()?, json).await }))
        }
    }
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

fn finish(result: Result<u8, Error>) -> u8 {
    result.unwrap_or_else(|error| {
        print::note(format!("conveyor-agent: {error}"));
        REFUSED
    })
}
