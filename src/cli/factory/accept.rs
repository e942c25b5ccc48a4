//! `factory accept`: the only step that pushes.

use super::place::Place;
use super::report::Ending;
use super::{Held, board_of, check_is_person, hold};
use crate::cli::client::Client;
use crate::cli::forge::Access;
use crate::cli::run::settle_sandbox;
use crate::cli::settings::Settings;
use crate::cli::{Error, forge};
use crate::factory;
use crate::factory::rules::oracle;
use crate::factory::rules::report::Report;
use crate::factory::rules::run::Standing;
use crate::protocol::api::{Propose, ShowCard};
use crate::protocol::{Failure, Stage};
use crate::rules::outcome::Outcome;

pub async fn accept(name: &str, no_sandbox: bool, mut settings: Settings) -> Result<Ending, Error> {
    check_is_person("accept", &settings.env)?;
    let Held { mut run, folder, _lock } = hold(name, &mut settings)?;
    let work = match (run.standing_now(), run.work.clone()) {
        (Standing::PendingReview, Some(work)) if work.head != work.base => work,
        (Standing::PendingReview, _) => {
            return Err("no work was proven, so there is nothing to push; edit the oracle".into());
        }
        (Standing::Unsigned(_) | Standing::Accepted, _) => {
            let board = board_of(&run, &settings).await?;
            return Ok(Ending::of(run, &board).await);
        }
        _ => {
            let resume = format!("`factory resume {}`", run.id);
            return Err(format!("this run has not come to its end; go on with {resume}").into());
        }
    };
    if no_sandbox {
        settings.turn_sandbox_off();
    }
    let settings = settle_sandbox(settings)?;
    let place = Place::open(&settings, Some(&run.base)).await?;
    let card = place.board.ask(ShowCard { card: run.id.clone() }).await?.card;
    crate::rules::card::check_unfinished(&card)?;
    let mut watcher = None;
    if let Client::Embedded(board) = &place.board {
        let access = Access::check(&place.checkout, &place.survey, &place.site).await?;
        watcher = Some(access.watcher(board, &place.survey, &settings, &place.site).await?);
    }
    let (workspace, board, _keep) = place.pin(&run, &card, "accept").await?;

    let rows = oracle::render(work.entries.iter().map(|entry| &entry.row));
    let body = format!("{}\n\n## The signed oracle\n\n{rows}", Report::of(&work).markdown());
    let proposed = async {
        workspace.guard_at(&work.head).await?;
        let head = workspace.push_proven(&work.head).await?;
        let proposal = Propose { card: card.id, title: card.title, body, head };
        board.ask(proposal).await.map_err(|refusal| Failure {
            stage: Stage::Forge,
            retryable: refusal.is_transient(),
            reason: format!("the branch is pushed, but its pull request is not open: {refusal}"),
        })
    };
    let proposed = forge::beside(watcher.as_ref(), proposed).await;
    workspace.let_go();
    run.accepted = proposed.is_ok();
    folder.save(&run)?;
    let _ = factory::show(&board, &run, None).await;
    Ok(Ending { cause: proposed.err().map(Outcome::Failed), ..Ending::of(run, &board).await })
}
