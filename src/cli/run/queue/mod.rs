//! `run --queue`: one run after another, until no card can be taken.

mod picker;
mod tally;

use tokio::time::Instant;

use super::preflight::Declined;
use super::seat::Seat;
use crate::cli::limits::Limits;
use crate::cli::settings::Settings;
use crate::cli::{Error, args};
use crate::process::StopSignals;
use crate::protocol::api::Backlog;
use crate::protocol::{AgentMode, Failure, Place, Stage, Until};
use crate::rules::outcome::Outcome;
use crate::workspace::Checkout;
use picker::{Job, Picker};
use tally::Tally;

/// Returns the exit code.
pub async fn work(args: args::Run, settings: Settings, mut signals: StopSignals, json: bool) -> u8 {
    let mut tally = Tally::new(json);
    let stop = work_through(&args, &settings, &mut signals, &mut tally).await;
    tally.print(stop.unwrap_or_else(|error| Some(Outcome::Refused { reason: error.to_string() })))
}

/// Returns what stopped it short, if anything did.
async fn work_through(
    args: &args::Run,
    settings: &Settings,
    signals: &mut StopSignals,
    tally: &mut Tally,
) -> Result<Option<Outcome>, Error> {
    let (began, mode) = (Instant::now(), args.mode);
    if mode == Some(AgentMode::Chat) {
        return Err("a conversation needs a person, so --queue takes no --mode chat".into());
    }
    let until = super::preflight::goal(args, mode)?;
    let scratch = settings.scratch()?;
    let site = settings.site(Place::Local, scratch.path());
    let checkout = Checkout::open(site.clone()).await?;
    let seat = Seat::take(&checkout, settings, true).await?;
    // The checkout may still hold the work of a run that was killed, which no other card may touch.
    let first = checkout.record()?.map(|record| record.pin.card);
    let goal = Backlog { place: seat.place.clone(), mode, until: Some(until), parent: None };
    let mut picker = Picker::new(seat.board.clone(), site, goal, first);
    loop {
        let next = tokio::select! {
            biased;
            signal = signals.next() => return Ok(Some(Outcome::Interrupted { signal })),
            next = picker.next() => next,
        };
        let Job { card, until: this_far } = match next {
            Ok(Some(job)) => job,
            Ok(None) => break,
            Err(error) => {
                return Ok(Some(Outcome::Failed(Failure::transient(Stage::Board, error))));
            }
        };
        let timeout = args.limits.timeout.map(|limit| limit.saturating_sub(began.elapsed()));
        let max_cost = args.limits.max_cost.map(|limit| limit - tally.cost_usd().unwrap_or(0.0));
        if timeout.is_some_and(|left| left.is_zero()) {
            return Ok(Some(out_of(Stage::Timeout)));
        } else if max_cost.is_some_and(|left| left <= 0.0) {
            return Ok(Some(out_of(Stage::Cost)));
        }
        let (id, this_far) = (Some(card.id.clone()), Some(this_far));
        let limits = Limits { max_cost, timeout };
        let one = args::Run { card: id, until: this_far, limits, ..args.clone() };
        let seat = Some(Seat { chosen_as: card.status, ..seat.clone() });
        let (outcome, facts) = match super::once(one, settings.clone(), seat, signals).await {
            Ok(ended) => ended,
            Err(error) if error.is::<Declined>() => {
                tally.pass_over(&card, &format!("was refused: {error}"));
                continue;
            }
            Err(error) => return Err(error),
        };
        let (outcome, stops) = match outcome {
            // Its troubles are mended, and no more was asked for.
            Outcome::Green | Outcome::AwaitingMerge { .. } if until == Until::Pr => {
                (Outcome::PrOpen, false)
            }
            Outcome::Failed(Failure { stage: stage @ (Stage::Timeout | Stage::Cost), .. }) => {
                (out_of(stage), true)
            }
            Outcome::Interrupted { .. } => (outcome, true),
            other => (other, false),
        };
        tally.record(&outcome, facts);
        if stops {
            return Ok(Some(outcome));
        }
    }
    picker.left_over().for_each(|(card, reason)| tally.pass_over(card, reason));
    Ok(None)
}

fn out_of(stage: Stage) -> Outcome {
    Outcome::Failed(match stage {
        Stage::Cost => Failure::permanent(stage, "the queue has spent what --max-cost allows"),
        _ => Failure::transient(stage, "the queue has run for as long as --timeout allows"),
    })
}
