//! The `factory` command's flags.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Subcommand};

use crate::cli::args;
use crate::cli::limits::Limits;

#[derive(Subcommand)]
pub enum Command {
    /// Draft an oracle from a report or an idea, or bring your own
    Start(Box<Start>),
    /// Sign the oracle as it is now, so that it can be built
    Sign {
        /// The run's id, or its card's slug or URL
        run: String,
    },
    /// Build and prove the signed rows, or go on after a stop
    Resume(Box<Resume>),
    /// Show where a run stands [default: this checkout's latest]
    Status {
        /// The run's id, or its card's slug or URL
        run: Option<String>,
    },
    /// Push the proven work and open its pull request
    Accept {
        /// The run's id, or its card's slug or URL
        run: String,
        /// Run the guards with all of your own rights
        #[arg(long)]
        no_sandbox: bool,
    },
}

#[derive(Args)]
#[command(group(ArgGroup::new("words").args(["text", "file", "transcript"])))]
#[command(group(ArgGroup::new("input").required(true).multiple(true).args(["text", "file", "transcript", "oracle"])))]
pub struct Start {
    /// What you want, in your own words
    #[arg(long, allow_hyphen_values = true)]
    pub text: Option<String>,
    /// Read those words from a file, or from standard input with -
    #[arg(long, value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// Take what you said in a Claude Code session, from its .jsonl file
    #[arg(long, value_name = "FILE")]
    pub transcript: Option<PathBuf>,
    /// Your own table, with the columns id, behaviour, check and files
    #[arg(long, value_name = "FILE")]
    pub oracle: Option<PathBuf>,
    /// The branch to start from and to open the pull request against
    #[arg(long, value_name = "BRANCH")]
    pub base: Option<String>,
    #[command(flatten)]
    pub agent: args::Agent,
    #[command(flatten)]
    pub limits: Limits,
}

#[derive(Args)]
pub struct Resume {
    /// The run's id, or its card's slug or URL
    pub run: String,
    /// Build again, on top of the rest, the slice that was red or the rows that did not pass
    #[arg(long)]
    pub rebuild: bool,
    #[command(flatten)]
    pub agent: args::Agent,
    #[command(flatten)]
    pub limits: Limits,
}
