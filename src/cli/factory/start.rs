//! `factory start`: makes the card and the run, and stops at the oracle.

use std::path::Path;

use super::args::Start;
use super::place::Place;
use super::report::Ending;
use super::{Held, drive};
use crate::cli::run::{read_text, settle_sandbox};
use crate::cli::settings::Settings;
use crate::cli::{Error, args, print};
use crate::factory::rules::oracle::{self, Row};
use crate::factory::rules::run::{self, Draft, Run};
use crate::factory::rules::{proof, redact, transcript};
use crate::factory::{self, Folder, intake};
use crate::protocol::api::NewCard;
use crate::rules::text;
use crate::{disk, process};

pub async fn start(args: Start, settings: Settings) -> Result<Ending, Error> {
    let settings = settle_sandbox(settings.with_flags(&args.agent))?;
    let own = args.oracle.as_deref().map(intake::oracle).transpose()?;
    let words = match (words(&args)?, &own) {
        (Some(words), _) => words,
        (None, Some((bytes, rows))) => title_of(bytes, rows),
        (None, None) => String::new(),
    };
    let place = Place::open(&settings, args.base.as_deref()).await?;
    if own.is_none() {
        drive::check_agent(&settings, &place).await?;
    }
    if place.survey.local_config_differs {
        let default = &place.survey.default;
        print::note(format!(
            "Your conveyor.toml differs from the one on {default}, and that one is used."
        ));
    }
    let new = NewCard {
        text: redact::secrets(&settings.secrets().mask(&words)),
        taken_branches: place.survey.taken_branches.clone(),
        ..NewCard::default()
    };
    let card = place.board.ask(new).await?.card;

    let folder = Folder::of(&settings.state_dir, &card.id);
    let _lock = folder.lock()?;
    // A person's own file stays the oracle, so that their edits count. A pipe's is copied.
    let in_place = args.oracle.as_deref().filter(|path| is_lasting(path));
    let run = Run {
        version: run::VERSION,
        id: card.id,
        slug: card.slug,
        started: process::now(),
        checkout: place.checkout.root.clone(),
        base: place.survey.base.clone(),
        oracle: in_place.map_or(Ok(folder.path("oracle.md")), std::fs::canonicalize)?,
        agent: drive::choice_of_agent(&settings.env),
        draft: own.is_none().then(Draft::default),
        ..Run::default()
    };
    if let (Some((bytes, _)), None) = (&own, in_place) {
        disk::replace(&run.oracle, bytes)?;
    }
    folder.save(&run)?;
    factory::show(&place.board, &run, None).await?;
    let project = place.survey.project.factory.clone();
    let ending = match own {
        Some(_) => Ending::of(run, &place.board).await,
        None => drive::drive(Held { run, folder, _lock }, place, &settings, args.limits).await?,
    };
    let rows = ending.run.read_oracle().and_then(|bytes| oracle::parse(&bytes).ok());
    for row in rows.unwrap_or_default().iter().filter(|row| row.check.is_some()) {
        if let Some(finding) = proof::left_to_a_person(row, &project) {
            print::note(format!("{} will be a to-do. {}", row.id, finding.fact));
        }
    }
    Ok(ending)
}

fn is_lasting(path: &Path) -> bool {
    path.as_os_str() != "-"
        && path.is_file()
        && !path.starts_with("/dev")
        && !path.starts_with("/proc")
}

fn words(args: &Start) -> Result<Option<String>, Error> {
    if let Some(path) = &args.transcript {
        let said = intake::transcript(path)?;
        if let Some(line) = said.cut_at {
            let path = path.display();
            print::note(format!("{path} breaks off at line {line}. What came before it is used."));
        }
        return Ok(Some(said.messages.join("\n\n")));
    }
    let mut given =
        args::Run { text: args.text.clone(), file: args.file.clone(), ..Default::default() };
    read_text(&mut given)?;
    if given.text.as_ref().is_some_and(|text| text.len() > transcript::MOST_SAID) {
        let most = transcript::MOST_SAID;
        return Err(format!("the text is over {most} bytes; shorten it, or split the work").into());
    }
    Ok(given.text)
}

/// The oracle's first heading, or else its first behaviour.
fn title_of(oracle: &[u8], rows: &[Row]) -> String {
    let text = oracle::decode(oracle).unwrap_or_default();
    let heading = text.lines().find_map(|line| Some(line.strip_prefix("# ")?.trim()));
    let first = rows.first().map_or("", |row| &row.behaviour);
    text::one_line(heading.filter(|heading| !heading.is_empty()).unwrap_or(first), 100)
}
