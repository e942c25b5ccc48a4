//! `run`: one card, in this checkout, by the same daemon and protocol as in a pod.

mod follow;
mod person;
mod pod;
mod preflight;
mod progress;
mod report;

use std::fs;

use super::client::Client;
use super::settings::Settings;
use super::{Error, args};
use crate::process::{Env, StopSignals};
use crate::protocol::api::{Lease, Release, SessionView, ShowCard};
use crate::protocol::{Card, Until};
use crate::rules::outcome::Outcome;
use crate::rules::text;
use crate::workspace::{Lock, Workspace};
use progress::Progress;

/// A claimed card in a pinned checkout.
struct Run {
    args: args::Run,
    settings: Settings,
    board: Client,
    board_url: String,
    lease: Lease,
    until: Until,
    workspace: Workspace,
    scratch: tempfile::TempDir,
    _only_run: Lock,
}

pub async fn command(args: args::Run, env: &Env, json: bool) -> u8 {
    match Settings::read(env) {
        Ok(settings) => with_settings(args, settings, json).await,
        Err(error) => refuse(error, json),
    }
}

pub async fn with_settings(mut args: args::Run, settings: Settings, json: bool) -> u8 {
    let settings = settings.with_flags(&args.agent);
    let asked = preflight::read_text(&mut args).and_then(|()| preflight::settle_sandbox(settings));
    let (settings, mut signals) =
        match asked.and_then(|settings| Ok((settings, StopSignals::catch()?))) {
            Ok(ready) => ready,
            Err(error) => return refuse(error, json),
        };
    let mut progress = Progress::new();
    let claimed = tokio::select! {
        claimed = preflight::claim(args, settings, &mut progress) => claimed,
        signal = signals.next() => return report::print(&Outcome::Interrupted { signal }, None, json),
    };
    let run = match claimed {
        Ok(run) => run,
        Err(error) => return refuse(error, json),
    };
    let ending = follow::to_the_end(&run, &mut progress, &mut signals).await;
    let facts = run.wind_up(&ending.outcome, ending.sessions, &mut progress).await;
    drop(progress);
    report::print(&ending.outcome, Some(facts), json)
}

fn refuse(error: Error, json: bool) -> u8 {
    report::print(&Outcome::Refused { reason: error.to_string() }, None, json)
}

impl Run {
    async fn card(&self) -> Card {
        let shown = self.board.ask(ShowCard { card: self.lease.card.id.clone() }).await;
        shown.map_or_else(|_| self.lease.card.clone(), |view| view.card)
    }

    /// Gives back the card and the checkout, once the pod has ended.
    async fn wind_up(
        &self,
        outcome: &Outcome,
        sessions: Vec<SessionView>,
        progress: &mut Progress,
    ) -> report::Facts {
        let complete = *outcome == Outcome::Completed;
        let release = Release {
            session: self.lease.session_id.clone(),
            note: report::chat_note(outcome),
            complete,
        };
        if let Err(refusal) = self.board.ask(release).await {
            progress.note(&format!("The card could not be given back: {refusal}"));
        }
        let card = self.card().await;
        let tampered = self.workspace.tampered().unwrap_or_default();
        if !tampered.is_empty() {
            progress.note(&text::tamper_warning(&tampered));
        }
        let published = card.pull_request.as_ref().map(|pull| pull.head.as_str());
        if let Err(why) = self.workspace.leave(published).await {
            progress.note(&format!("The checkout stays as it is, so that nothing is lost: {why}"));
        }
        for session in &sessions {
            let _ =
                fs::remove_dir_all(crate::pod::session_dir(&self.settings.state_dir, &session.id));
        }
        report::Facts {
            tip: self.workspace.tip().await,
            cost_usd: SessionView::total_cost(&sessions),
            log: self.log_path(),
            card,
        }
    }

    fn log_path(&self) -> std::path::PathBuf {
        self.settings.state_dir.join("logs").join(text::file_name(&self.lease.card.id) + ".log")
    }
}
