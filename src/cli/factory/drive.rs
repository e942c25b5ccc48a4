//! `factory resume`: claims the card, keeps a pod for the agents, and drives the run.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;

use super::args::Resume;
use super::place::Place;
use super::report::Ending;
use super::{Held, board_of, hold};
use crate::cli::Error;
use crate::cli::client::Client;
use crate::cli::limits::Limits;
use crate::cli::run::{Berth, Pod, Progress, settle_sandbox};
use crate::cli::settings::Settings;
use crate::factory::rules::run::{Driver, Standing};
use crate::factory::{self, Line};
use crate::pod::Exit;
use crate::process::{self, Context, Env, StopSignals};
use crate::protocol::api::{Claim, Release, SessionView};
use crate::protocol::{Failure, RunnerMode, Stage, Until, vars};
use crate::rules::backoff::Restarts;
use crate::rules::outcome::Outcome;

const RESTARTS: u32 = 3;
const CLAUDES_STRONGER_MODEL: &str = "opus";

pub fn choice_of_agent(env: &Env) -> BTreeMap<String, String> {
    let names = [vars::AGENT, vars::AGENT_COMMAND, vars::AGENT_NAME, vars::MODEL];
    names.iter().filter_map(|name| Some(((*name).to_owned(), env.get(name)?.to_owned()))).collect()
}

pub async fn resume(args: Resume, settings: Settings) -> Result<Ending, Error> {
    let mut settings = settings.with_flags(&args.agent);
    let mut held = hold(&args.run, &mut settings)?;
    let run = &mut held.run;
    let waits_for_a_person = match run.standing_now() {
        Standing::Unsigned(_) | Standing::Accepted => true,
        Standing::PendingReview => !args.rebuild,
        Standing::Due | Standing::Asking(_) | Standing::Failed(_) => false,
    };
    if waits_for_a_person {
        let board = board_of(run, &settings).await?;
        let _ = factory::show(&board, run, None).await;
        return Ok(Ending::of(held.run, &board).await);
    }
    let mut env = settings.env.clone();
    if env.get(vars::AGENT).is_none() && env.get(vars::AGENT_COMMAND).is_none() {
        let unset = run.agent.iter().filter(|(name, _)| settings.env.get(name).is_none());
        unset.for_each(|(name, value)| env.set(name, value));
    }
    let settings = Settings { workspace: run.checkout.clone(), ..Settings::read(&env)? };
    let settings = settle_sandbox(settings)?;
    let place = Place::open(&settings, Some(&run.base)).await?;
    check_agent(&settings, &place).await?;
    run.agent = choice_of_agent(&env);
    run.resume(args.rebuild, &place.survey.project.factory);
    drive(held, place, &settings, args.limits).await
}

pub async fn check_agent(settings: &Settings, place: &Place) -> Result<(), Error> {
    let (dir, env) = (place.checkout.root.clone(), place.site.env.clone());
    settings.harness()?.check(&Context { dir, env, confinement: None }).await?;
    if let Some(name) = settings.env.get(vars::AGENT_NAME) {
        place.survey.project.agent(name.trim())?;
    }
    Ok(())
}

pub async fn drive(
    held: Held,
    place: Place,
    settings: &Settings,
    limits: Limits,
) -> Result<Ending, Error> {
    let Held { mut run, folder, _lock } = held;
    let (mut signals, progress) = (StopSignals::catch()?, RefCell::new(Progress::new()));
    let tell = |line: &str| progress.borrow_mut().note(line);
    let board_url = place.board.url().await?;
    let claim = Claim {
        card: run.id.clone(),
        runner: Some(RunnerMode::Host),
        base: Some(run.base.clone()),
        until: Some(Until::Pr),
        place: place.name.clone(),
        unattended: true,
        holder: process::this_process(),
        ..Claim::default()
    };
    let lease = place.board.ask(claim).await?;
    let (workspace, board, keep) = place.pin(&run, &lease.card, &lease.session_id).await?;
    let scratch = keep.scratch.path();
    let (process, marker) = (process::this_process(), process::own_marker());
    run.driver = Some(Driver { process, marker, scratch: scratch.to_owned() });
    folder.save(&run)?;
    tell(&format!(
        "Run {}: {} ({} from {})",
        run.id, lease.card.title, workspace.pin.branch, run.base
    ));
    let mut diffs = None;
    if let Client::Embedded(board) = &board {
        board.page_link(&run.id).inspect(|link| tell(&format!("Watch: {link}")));
        diffs = Some(board.show_diffs_from(workspace.checkout(), &workspace.pin.base));
    }

    let agent = settings.harness()?.kind();
    let line = Line {
        board: &board,
        lease: &lease,
        workspace: &workspace,
        folder: &folder,
        run: RefCell::new(run),
        secrets: settings.secrets(),
        strong_model: (workspace.pin.project.factory.strong.model.clone())
            .or(agent.is_claude().then(|| CLAUDES_STRONGER_MODEL.to_owned())),
        is_program: agent.is_program(),
        tell: &tell,
        signals: Default::default(),
    };
    let berth =
        Berth { settings, lease: &lease, board_url: &board_url, workspace: &workspace, scratch };
    let (mut pod, mut interrupted) = (None, None);
    let failure = tokio::select! {
        Some(never) = OptionFuture::from(diffs) => match never {},
        result = line.drive() => result.err(),
        failure = keep_pod(&berth, &mut pod, &line) => Some(failure),
        failure = limits.time_is_up() => Some(failure),
        failure = money_is_spent(limits, &line) => Some(failure),
        signal = signals.next() => {
            tell("Stopping, and saving the work.");
            interrupted = Some(Outcome::Interrupted { signal });
            None
        }
    };
    match pod {
        Some(pod) => pod.stop(&workspace).await,
        None => drop(process::stop_descendants(Duration::from_secs(2)).await),
    }
    let _ = board.ask(Release { session: lease.session_id.clone(), note: None }).await;
    for session in line.signals.sessions.borrow().iter() {
        let _ = std::fs::remove_dir_all(crate::disk::session_dir(&settings.state_dir, &session.id));
    }
    let tampered = workspace.tampered().unwrap_or_default();
    workspace.let_go();

    let mut run = line.run.into_inner();
    run.tampered.extend(tampered);
    if let Some(failure) = failure {
        run.fail(Failure { reason: line.secrets.mask(&failure.reason), ..failure });
    }
    run.driver = None;
    run.note_checkpoint(process::now());
    folder.save(&run)?;
    let _ = factory::show(&board, &run, super::report::news(&run)).await;
    Ok(Ending { cause: interrupted, ..Ending::of(run, &board).await })
}

/// Starts the pod again if it crashes or freezes. Its agents go on where they were.
async fn keep_pod(berth: &Berth<'_>, slot: &mut Option<Pod>, line: &Line<'_, Client>) -> Failure {
    let mut restarts = Restarts::new(RESTARTS, Duration::from_secs(5));
    loop {
        let pod = match Pod::start(berth) {
            Ok(pod) => slot.insert(pod),
            Err(error) => {
                return Failure::transient(Stage::Pod, format!("cannot start the pod: {error}"));
            }
        };
        let began = Instant::now();
        let why = tokio::select! {
            status = pod.child.wait() => match status.code() {
                Some(code) if code == Exit::Done as i32 => return Failure::transient(Stage::Pod, "its pod was stopped"),
                _ => format!("the pod ended early ({status})"),
            },
            () = line.signals.frozen.notified() => "a session has gone silent".to_owned(),
        };
        let Some(delay) = restarts.after(began.elapsed(), fastrand::f64()) else {
            return Failure::transient(Stage::Pod, why);
        };
        (line.tell)(&format!("Restarting the pod: {why}."));
        pod.child.tree.stop(Duration::from_secs(15)).await;
        tokio::time::sleep(delay).await;
    }
}

async fn money_is_spent(limits: Limits, line: &Line<'_, Client>) -> Failure {
    let mut sessions = line.signals.sessions.subscribe();
    loop {
        if let Some(failure) = limits.overspent(SessionView::total_cost(&sessions.borrow())) {
            return failure;
        }
        // The line holds the sender, so this can't fail.
        let _ = sessions.changed().await;
    }
}
