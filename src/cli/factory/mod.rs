//! `factory`: a person's five commands. Each ends by printing where the run stands.

mod accept;
mod args;
mod drive;
mod place;
mod report;
mod start;

pub use args::Command;

use super::client::Client;
use super::settings::Settings;
use super::{Error, print};
use crate::factory::rules::run::{Run, Standing};
use crate::factory::{self, Folder, intake};
use crate::process::{self, Env};
use crate::protocol::api::Request;
use crate::protocol::{Place, Refusal};
use crate::rules::outcome::Outcome;
use crate::rules::{self, text};
use report::Ending;

impl factory::Board for Client {
    async fn ask<R: Request>(&self, request: R) -> Result<R::Reply, Refusal> {
        Client::ask(self, request).await
    }
}

pub async fn command(command: Command, env: &Env, json: bool) -> u8 {
    // These two only tell, so they succeed wherever the run stands.
    let only_tells = matches!(command, Command::Status { .. } | Command::Sign { .. });
    let ending = async {
        let settings = Settings::read(env)?;
        match command {
            Command::Start(args) => start::start(*args, settings).await,
            Command::Sign { run } => sign(&run, settings).await,
            Command::Resume(args) => drive::resume(*args, settings).await,
            Command::Status { run } => status(run.as_deref(), settings).await,
            Command::Accept { run, no_sandbox } => accept::accept(&run, no_sandbox, settings).await,
        }
    };
    match ending.await {
        Ok(ending) if only_tells => {
            ending.print(json);
            0
        }
        Ok(ending) => ending.print(json),
        Err(error) => report::refuse(Outcome::Refused { reason: error.to_string() }, json),
    }
}

/// A run that this process alone may change.
struct Held {
    run: Run,
    folder: Folder,
    _lock: std::fs::File,
}

/// By its id, or its card's slug or link.
fn find(name: &str, settings: &Settings) -> Result<Run, Error> {
    let name = rules::card::key(name);
    if let Some(run) = Folder::of(&settings.state_dir, name).load()? {
        return Ok(run);
    }
    let runs = runs_here(settings);
    let known: Vec<_> = runs.iter().rev().map(|run| format!("{} ({})", run.id, run.slug)).collect();
    runs.into_iter().rfind(|run| run.slug == name).ok_or_else(|| match &known[..] {
        [] => format!("there is no run {name:?}; begin one with `factory start`").into(),
        _ => {
            format!("there is no run {name:?}; this checkout has {}", text::some_of(&known)).into()
        }
    })
}

fn runs_here(settings: &Settings) -> Vec<Run> {
    let root = settings.site(Place::Local, &settings.state_dir).find_root().ok();
    let mut runs = Folder::runs(&settings.state_dir);
    runs.retain(|run| Some(&run.checkout) == root.as_ref());
    runs
}

/// Also points `settings` at the run's checkout.
fn hold(name: &str, settings: &mut Settings) -> Result<Held, Error> {
    let id = find(name, settings)?.id;
    let folder = Folder::of(&settings.state_dir, &id);
    let (_lock, run) = (folder.lock()?, find(&id, settings)?);
    settings.workspace.clone_from(&run.checkout);
    Ok(Held { run, folder, _lock })
}

/// The sandbox is what keeps a session from the run's files. This tells it why.
fn check_is_person(verb: &str, env: &Env) -> Result<(), Error> {
    match super::surface::is_in_session(env) {
        true => Err(format!("only a person can {verb}, and this is an agent's session").into()),
        false => Ok(()),
    }
}

async fn board_of(run: &Run, settings: &Settings) -> Result<Client, Error> {
    Client::for_checkout(settings).await?.0.for_card(&run.id, settings)
}

async fn sign(name: &str, mut settings: Settings) -> Result<Ending, Error> {
    check_is_person("sign", &settings.env)?;
    let Held { mut run, folder, _lock } = hold(name, &mut settings)?;
    if run.accepted {
        return Err("this run is accepted; further work needs a new one".into());
    }
    let (bytes, rows) = intake::oracle(&run.oracle)?;
    let (board, had_work) = (board_of(&run, &settings).await?, run.work.is_some());
    run.sign(&bytes, process::now()).map_err(intake::flawed(&run.oracle))?;
    crate::disk::replace(&folder.path(&format!("v{}-signed.md", run.edition)), &bytes)?;
    folder.save(&run)?;
    if had_work && run.work.is_none() {
        print::note("The rows have changed, so they are built afresh. The old branches are kept.");
    }
    let news = format!("Signed: {} rows, SHA-256 {:.12}.", rows.len(), text::digest(&bytes));
    print::note(&news);
    let _ = factory::show(&board, &run, Some(news)).await;
    Ok(Ending::of(run, &board).await)
}

async fn status(name: Option<&str>, mut settings: Settings) -> Result<Ending, Error> {
    let none = "this checkout has no run; begin one with `factory start`";
    let run = match name {
        Some(name) => find(name, &settings)?,
        None => runs_here(&settings).pop().ok_or(none)?,
    };
    settings.workspace.clone_from(&run.checkout);
    let Ok(board) = board_of(&run, &settings).await else { return Ok(Ending::bare(run)) };
    // The oracle may have been edited, or the driver killed, since the card last heard.
    if !run.is_driven() && run.standing_now() != Standing::Accepted {
        let _ = factory::show(&board, &run, None).await;
    }
    Ok(Ending::of(run, &board).await)
}
