//! `run`: one card, in this checkout, by the same daemon and protocol as in a pod.

pub mod ask;
mod follow;
mod person;
mod pod;
mod preflight;
mod progress;
mod queue;
mod report;
mod seat;

use std::fs;

use super::client::Client;
use super::settings::Settings;
use super::{Error, args};
use crate::board::Watcher;
use crate::process::{Env, StopSignals};
use crate::protocol::api::{CardView, Complete, Lease, Release, SessionView, ShowCard};
use crate::protocol::{AgentMode, Card, Refusal, Until};
use crate::rules::outcome::Outcome;
use crate::rules::text;
use crate::workspace::{Lock, Workspace};
pub use pod::{Berth, Pod};
use preflight::Start;
pub use preflight::{base, check_clean, read_text, settle_sandbox};
pub use progress::Progress;
pub use seat::Seat;

/// A claimed card in a pinned checkout.
struct Run {
    args: args::Run,
    settings: Settings,
    board: Client,
    board_url: String,
    /// Set when the board is embedded.
    watcher: Option<Watcher>,
    lease: Lease,
    until: Until,
    workspace: Workspace,
    scratch: tempfile::TempDir,
    _only_run: std::rc::Rc<Lock>,
}

pub async fn command(args: args::Run, env: &Env, json: bool) -> u8 {
    match Settings::read(env) {
        Ok(settings) => with_settings(args, settings, json).await,
        Err(error) => refuse(error, json),
    }
}

pub async fn with_settings(mut args: args::Run, settings: Settings, json: bool) -> u8 {
    let (settings, mut signals) = match prepare(&mut args, settings) {
        Ok(ready) => ready,
        Err(error) => return refuse(error, json),
    };
    if args.queue {
        return queue::work(args, settings, signals, json).await;
    }
    match once(args, settings, None, &mut signals).await {
        Ok((outcome, facts)) => report::print(&outcome, facts, json),
        Err(error) => refuse(error, json),
    }
}

/// Reads what may have to wait for a person, and only then takes over Ctrl-C.
fn prepare(args: &mut args::Run, settings: Settings) -> Result<(Settings, StopSignals), Error> {
    preflight::read_text(args)?;
    Ok((preflight::settle_sandbox(settings.with_flags(&args.agent))?, StopSignals::catch()?))
}

/// One card, from its claim until the checkout is given back. An error is a refusal.
async fn once(
    args: args::Run,
    settings: Settings,
    seat: Option<Seat>,
    signals: &mut StopSignals,
) -> Result<(Outcome, Option<report::Facts>), Error> {
    let mut progress = Progress::new();
    let claimed = tokio::select! {
        claimed = preflight::claim(args, settings, seat, &mut progress) => claimed?,
        signal = signals.next() => return Ok((Outcome::Interrupted { signal }, None)),
    };
    let run = match claimed {
        Start::Claimed(run) => run,
        Start::Merged(card, outcome) => {
            return Ok((outcome, Some(report::Facts { card: *card, ..Default::default() })));
        }
    };
    let ending = follow::to_the_end(&run, &mut progress, signals).await;
    let mut facts = run.wind_up(&ending.outcome, ending.sessions, &mut progress).await;
    if facts.card.agent_mode == Some(AgentMode::Ask) {
        facts.card.notes = ask::answer(&run).await;
    }
    Ok((ending.outcome, Some(facts)))
}

fn refuse(error: Error, json: bool) -> u8 {
    report::print(&Outcome::Refused { reason: error.to_string() }, None, json)
}

/// Returns the checkout to its person, with a word on anything that they should know.
async fn give_back(workspace: &Workspace, card: &Card, progress: &mut Progress) {
    let tampered = workspace.tampered().unwrap_or_default();
    if !tampered.is_empty() {
        progress.note(&text::tamper_warning(&tampered));
    }
    let published = card.pull_request.as_ref().map(|pull| pull.head.as_str());
    match workspace.leave(published).await {
        Ok(parked) if parked.is_empty() => {}
        Ok(parked) => progress.note(&format!(
            "Uncommitted changes to {} are out of the tree, and kept as {}.",
            text::some_of(&parked),
            workspace.wip_ref()
        )),
        Err(why) => {
            progress.note(&format!("The checkout stays as it is, so that nothing is lost: {why}"))
        }
    }
}

impl Run {
    async fn view(&self) -> Result<CardView, Refusal> {
        self.board.ask(ShowCard { card: self.lease.card.id.clone() }).await
    }

    /// The card as it is now or, with the board away, as it was claimed.
    async fn card(&self) -> Card {
        self.view().await.map_or_else(|_| self.lease.card.clone(), |view| view.card)
    }

    /// Gives back the card and the checkout, once the pod has ended.
    async fn wind_up(
        &self,
        outcome: &Outcome,
        sessions: Vec<SessionView>,
        progress: &mut Progress,
    ) -> report::Facts {
        let card = self.lease.card.id.clone();
        let release =
            Release { session: self.lease.session_id.clone(), note: report::chat_note(outcome) };
        let mut released = self.board.ask(release).await.map(drop);
        if *outcome == Outcome::Completed {
            released = released.and(self.board.ask(Complete { card }).await.map(drop));
        }
        if let Err(refusal) = released {
            progress.note(&format!("The card could not be given back: {refusal}"));
        }
        let card = self.card().await;
        if let Some(watcher) = &self.watcher {
            // The guide or a reply may have come in the run's last moment.
            let _ = tokio::time::timeout(self.settings.call_timeout, watcher.show(&card)).await;
        }
        give_back(&self.workspace, &card, progress).await;
        for session in &sessions {
            let _ =
                fs::remove_dir_all(crate::disk::session_dir(&self.settings.state_dir, &session.id));
        }
        let cost_usd = SessionView::total_cost(&sessions);
        let tip = match &card.pull_request {
            Some(pull) => Some(pull.head.clone()),
            None => self.workspace.tip().await,
        };
        report::Facts { tip, cost_usd, log: self.log_path(), card }
    }

    fn berth(&self) -> Berth<'_> {
        let Self { settings, lease, board_url, workspace, scratch, .. } = self;
        Berth { settings, lease, board_url, workspace, scratch: scratch.path() }
    }

    fn log_path(&self) -> std::path::PathBuf {
        crate::disk::log_file(&self.settings.state_dir, &self.lease.card.id)
    }
}
