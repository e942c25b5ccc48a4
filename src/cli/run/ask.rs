//! `ask` and `audit`: a read-only agent's answer about the repository, with no pull request.
//!
//! It is a `run` in a checkout of its own, so the person's may be dirty or in another run's use.

use std::io::{IsTerminal, stdout};
use std::path::PathBuf;

use super::{Run, once, prepare, refuse, report};
use crate::cli::limits::Limits;
use crate::cli::settings::Settings;
use crate::cli::{Error, args, print};
use crate::process::Env;
use crate::protocol::{AgentMode, Place, Role};
use crate::rules::outcome::Outcome;
use crate::rules::text;
use crate::workspace::Checkout;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("question").required(true).args(["text", "file"])))]
pub struct Question {
    /// What to find out. The first line is the card's title
    text: Option<String>,
    /// Read the text from a file, or from standard input with -
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// The branch to read [default: the one that cards start from]
    #[arg(long, value_name = "BRANCH")]
    base: Option<String>,
    #[command(flatten)]
    agent: args::Agent,
    #[command(flatten)]
    limits: Limits,
}

/// An audit is `alone`: it takes no further message, and ends with its first answer.
pub async fn command(question: Question, alone: bool, env: &Env, json: bool) -> u8 {
    let (outcome, facts) = match converse(question, alone, env).await {
        Ok(ended) => ended,
        Err(error) => return refuse(error, json),
    };
    if json {
        return report::print(&outcome, facts, json);
    }
    let answer = report::tell(&outcome, facts, true).notes;
    // A terminal has shown it already.
    if let Some(answer) =
        answer.filter(|_| outcome == Outcome::Completed && !stdout().is_terminal())
    {
        print::line(text::printable(&answer));
    }
    outcome.name_and_exit_code().1
}

async fn converse(
    Question { text, file, base, agent, limits }: Question,
    alone: bool,
    env: &Env,
) -> Result<(Outcome, Option<report::Facts>), Error> {
    let mode = Some(AgentMode::Ask);
    let mut args = args::Run { text, file, base, agent, limits, mode, alone, ..Default::default() };
    let (mut settings, mut signals) = prepare(&mut args, Settings::read(env)?)?;
    let scratch = settings.scratch()?;
    let theirs = Checkout::open(settings.site(Place::Local, scratch.path())).await?;
    let survey = theirs.survey(args.base.as_deref(), &theirs.status().await?.head).await?;
    let ours = theirs.aside(&survey).await?;
    (settings.workspace, settings.runner) = (ours.dir().to_owned(), None);
    args.base = Some(survey.base);
    once(args, settings, None, &mut signals).await
}

/// The advisor's last line in chat, whole.
pub(super) async fn answer(run: &Run) -> Option<String> {
    let mut chat = run.view().await.ok()?.chat.into_iter();
    chat.rfind(|line| line.author == Role::Advisor.as_str()).map(|line| line.text)
}
