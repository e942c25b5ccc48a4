//! Everything that can refuse a run. Until the claim, no card, branch or file has changed.

use std::io::Read;

use super::progress::Progress;
use super::seat::Seat;
use super::{Run, person};
use crate::cli::client::Client;
use crate::cli::forge::Access;
use crate::cli::settings::Settings;
use crate::cli::{Error, args, inside};
use crate::git::{Change, Status};
use crate::process::{self, Context};
use crate::protocol::api::{Claim, NewCard, ShowCard};
use crate::protocol::{AgentMode, Card, Failure, Place, Refusal, RunnerMode, Until, limits, vars};
use crate::rules::outcome::{self, Outcome};
use crate::rules::{self, text};
use crate::workspace::{Checkout, Record, Sandbox, Workspace};

pub enum Start {
    Claimed(Box<Run>),
    /// An earlier run, or a person, has merged it. Asking again is no error.
    Merged(Box<Card>, Outcome),
}

/// A refusal that is about one card, so that a queue can go on to the next.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Declined(String);

/// Trouble that would pass is no fault of the card's.
fn decline(error: impl Into<Error>) -> Error {
    let error: Error = error.into();
    let passes = error.downcast_ref().is_some_and(|failure: &Failure| failure.retryable)
        || error.downcast_ref().is_some_and(Refusal::is_transient);
    if passes { error } else { Declined(error.to_string()).into() }
}

/// Turns `--file` into text.
pub fn read_text(args: &mut args::Run) -> Result<(), Error> {
    let Some(path) = &args.file else { return Ok(()) };
    if path.as_os_str() == "-" {
        args.text = Some(inside::read_stdin()?);
        return Ok(());
    }
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(limits::KNOCK as u64).read_to_end(&mut bytes));
    read.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    limits::check_text("the card", &text)?;
    if malformed {
        return Err(format!("{} is not UTF-8 text; save it as UTF-8", path.display()).into());
    }
    args.text = Some(text.into_owned());
    Ok(())
}

/// An agent that skips its permission prompts is never let loose without a person's word.
pub fn settle_sandbox(mut settings: Settings) -> Result<Settings, Error> {
    if settings.sandbox == Sandbox::Kernel && !process::can_confine() {
        let cause =
            "This kernel can't confine the agent (that needs Landlock, on Linux 6.2 or later)";
        if !person::agrees(&format!(
            "{cause}.\nRun it with all of your rights, and no permission prompts?"
        )) {
            return Err(
                format!("{cause}. To run it with all of your rights, pass --no-sandbox").into()
            );
        }
        settings.turn_sandbox_off();
    }
    Ok(settings)
}

pub async fn claim(
    args: args::Run,
    settings: Settings,
    seat: Option<Seat>,
    progress: &mut Progress,
) -> Result<Start, Error> {
    let (harness, scratch) = (settings.harness()?, settings.scratch()?);
    let site = settings.site(Place::Local, scratch.path());
    let mut checkout = Checkout::open(site.clone()).await?;
    let Seat { board, place, chosen_as, only_run } = match seat {
        Some(seat) => seat,
        None => Seat::take(&checkout, &settings, false).await?,
    };
    let known = match &args.card {
        Some(card) => {
            board.refresh(Some(card), &site).await;
            Some(board.ask(ShowCard { card: card.clone() }).await?)
        }
        None => None,
    };
    let merged = known.as_ref().and_then(|view| outcome::settled(&view.card));
    if let (Some(view), Some(merged @ Outcome::Merged { .. })) = (&known, merged) {
        checkout.evict().await?;
        if let Some(record) = checkout.record()?.filter(|record| record.pin.card == view.card.id) {
            super::give_back(&Workspace::new(checkout, record.pin)?, &view.card, progress).await;
        }
        return Ok(Start::Merged(Box::new(view.card.clone()), merged));
    }
    let known = known.map(|view| view.card);
    let mode =
        args.mode.or(known.as_ref().and_then(|card| card.agent_mode)).or(settings.agent_mode);
    let until = goal(&args, mode).map_err(decline)?;

    checkout.evict().await?;
    let context = Context { dir: checkout.root.clone(), env: site.env.clone(), confinement: None };
    let (status, agent) = tokio::join!(checkout.status(), harness.check(&context));
    let (mut status, record) = (status?, checkout.record()?);
    // What a queue's last card left behind stops no other card, and gets into none of their commits.
    let strays = match &record {
        Some(record) if args.queue && record.left_only_strays(&status) => {
            std::mem::take(&mut status.changes)
        }
        _ => Vec::new(),
    };
    check_clean(&checkout, &status, record.as_ref(), known.as_ref())?;
    agent?;

    let home =
        record.as_ref().and_then(|record| record.home_from(&status.head)).unwrap_or(&status.head);
    let (base, unmade_parent) =
        base(args.base.as_deref(), known.as_ref(), &board, &checkout).await.map_err(decline)?;
    let survey = checkout.survey(base.as_deref(), home).await;
    let mut survey = if base == args.base { survey? } else { survey.map_err(decline)? };
    survey.ignored.extend(strays.into_iter().map(|change| change.path));
    if survey.local_config_differs {
        let default = &survey.default;
        progress.note(&format!(
            "Your conveyor.toml differs from the one on {default}, and that one is used."
        ));
    }

    if let Some(name) = settings.env.get(vars::AGENT_NAME) {
        survey.project.agent(name.trim())?;
    } else if let Some(name) = known.as_ref().and_then(|card| card.agent_name.as_ref()) {
        survey.project.agent(name).map_err(decline)?;
    }

    // A served board has its own token, and ours is needed only to read an issue.
    let access = match (&board, &args.issue) {
        (Client::Remote(_), None) => None,
        _ => Some(Access::check(&checkout, &survey, &site).await?),
    };
    let watcher = match (&board, &access) {
        (Client::Embedded(board), Some(access)) => {
            Some(access.watcher(board, &survey, &settings, &site).await?)
        }
        _ => None,
    };

    let card = match known {
        Some(card) => card.id,
        None => {
            let taken_branches = std::mem::take(&mut survey.taken_branches);
            board
                .ask(NewCard { mode, taken_branches, ..new_card(&args, access.as_ref()).await? })
                .await?
                .card
                .id
        }
    };
    let board_url = board.url().await?;
    let lease = board.ask(Claim {
        card,
        mode: args.mode,
        runner: settings.runner.filter(|runner| {
            matches!(runner, RunnerMode::Task | RunnerMode::Pack) && until != Until::Plan
        }),
        base: Some(unmade_parent.clone().unwrap_or(survey.base.clone())),
        until: Some(until),
        place,
        unattended: args.queue
            || args.alone
            || (!mode.is_some_and(AgentMode::converses) && !person::is_present()),
        holder: process::this_process(),
        chosen_as,
    });
    let lease = lease.await.map_err(decline)?;
    if let Some(branch) = unmade_parent {
        checkout.branch_off(&branch, &mut survey).await?;
    }
    let pin = checkout.pin(
        &lease.card,
        &lease.session_id,
        survey,
        status.head,
        &harness.settings_files(),
    )?;
    progress.note(&format!(
        "Card {}: {} ({} from {})",
        lease.card.id, lease.card.title, pin.branch, pin.base
    ));
    if let Client::Embedded(board) = &board
        && let Some(link) = board.page_link(&lease.card.id)
    {
        progress.note(&format!("Watch and steer: {link}"));
    }
    let workspace = Workspace::new(checkout, pin)?;
    let run = Run {
        args,
        settings,
        board,
        board_url,
        watcher,
        lease,
        until,
        workspace,
        scratch,
        _only_run: only_run,
    };
    Ok(Start::Claimed(Box::new(run)))
}

async fn new_card(args: &args::Run, access: Option<&Access>) -> Result<NewCard, Error> {
    let Some(url) = &args.issue else {
        return Ok(NewCard { text: args.text.clone().unwrap_or_default(), ..NewCard::default() });
    };
    let forge = access.and_then(|access| access.hosted.as_ref());
    let issue = forge
        .ok_or("--issue needs GitHub or Gitea; name the forge under [forge] in conveyor.toml")?
        .issue(url)
        .await?;
    let text = format!("{}\n\n{}\n\nFrom {url}", issue.title, issue.body);
    Ok(NewCard { text, labels: issue.labels, ..NewCard::default() })
}

pub fn goal(args: &args::Run, mode: Option<AgentMode>) -> Result<Until, Error> {
    match (args.until, mode) {
        (
            Some(Until::Plan),
            Some(mode @ (AgentMode::Chat | AgentMode::Ask | AgentMode::Building)),
        ) if args.mode.is_some() || mode.converses() => Err(format!(
            "--until plan needs a planner, and mode {mode} has none; use --mode discovery"
        )
        .into()),
        (_, Some(AgentMode::Discovery)) => Ok(Until::Plan),
        (until, _) => Ok(until.unwrap_or(Until::Pr)),
    }
}

/// A dirty tree is refused, unless it is this card's interrupted work.
pub fn check_clean(
    checkout: &Checkout,
    status: &Status,
    record: Option<&Record>,
    card: Option<&Card>,
) -> Result<(), Error> {
    let interrupted =
        record.filter(|record| record.holds_work(status)).map(|record| &record.pin.card);
    if interrupted.is_some() && interrupted == card.map(|card| &card.id) {
        return Ok(());
    }
    if status.head.commit.is_none() {
        return Err("this repository has no commit yet; make a first one".into());
    }
    let fix = match interrupted {
        Some(other) => format!("they are card {other}'s, which `run --card {other}` resumes"),
        None => "commit or stash them first".to_owned(),
    };
    let files: Vec<_> = status.changes.iter().map(Change::name).collect();
    match checkout.operation_in_progress() {
        Some(operation) if interrupted.is_none() => {
            Err(format!("a {operation} is half done here; finish or abort it").into())
        }
        _ if !files.is_empty() => {
            Err(format!("the checkout has uncommitted changes ({}); {fix}", text::some_of(&files))
                .into())
        }
        _ => Ok(()),
    }
}

/// The base to survey. A child's is its parent's branch, and the second value names that branch if
/// it has yet to be made, from the first.
pub async fn base(
    given: Option<&str>,
    card: Option<&Card>,
    board: &Client,
    checkout: &Checkout,
) -> Result<(Option<String>, Option<String>), Error> {
    let Some(card) = card else { return Ok((given.map(str::to_owned), None)) };
    rules::card::check_unfinished(card)?;
    let is_fixed = card.parent_task_id.is_some() || card.pull_request.is_some();
    if let Some((own, given)) = card.base_branch.as_ref().zip(given)
        && is_fixed
        && own != given
    {
        return Err(
            format!("{}'s base is {own}, and can't be changed; name no other", card.slug).into()
        );
    }
    match (&card.parent_task_id, &card.base_branch) {
        (Some(parent), Some(branch)) if !checkout.has_branch(branch).await? => {
            let parent = board.ask(ShowCard { card: parent.clone() }).await?.card;
            Ok((parent.base_branch, Some(branch.clone())))
        }
        _ => Ok((given.map(str::to_owned).or(card.base_branch.clone()), None)),
    }
}
