//! The person's checkout and its board, checked before a run changes anything. The checkout may be
//! dirty and on any branch, since the factory never moves it.

use std::rc::Rc;

use crate::cli::Error;
use crate::cli::client::Client;
use crate::cli::run::Seat;
use crate::cli::settings::Settings;
use crate::factory::rules::run::Run;
use crate::git::Head;
use crate::protocol::{self, Card};
use crate::workspace::{Checkout, Lock, Site, Survey, Workspace};

pub struct Place {
    pub site: Site,
    pub checkout: Checkout,
    pub survey: Survey,
    pub board: Client,
    /// For the chat.
    pub name: String,
    head: Head,
    keep: Keep,
}

/// What must outlive the workspace.
pub struct Keep {
    pub scratch: tempfile::TempDir,
    _only_run: Rc<Lock>,
}

impl Place {
    pub async fn open(settings: &Settings, base: Option<&str>) -> Result<Self, Error> {
        let scratch = settings.scratch()?;
        let site = settings.site(protocol::Place::Local, scratch.path());
        let checkout = Checkout::open(site.clone()).await?;
        let Seat { board, place: name, only_run, .. } =
            Seat::take(&checkout, settings, false).await?;
        let keep = Keep { scratch, _only_run: only_run };
        checkout.evict().await?;
        let status = checkout.status().await?;
        if let Some(record) = checkout.record()?.filter(|record| record.holds_work(&status)) {
            let card = record.pin.card;
            return Err(format!(
                "this checkout holds card {card}'s work; finish it with `run --card {card}`"
            )
            .into());
        }
        let survey = checkout.survey(base, &status.head).await?;
        Ok(Self { site, checkout, survey, board, name, head: status.head, keep })
    }

    /// Also clears up after a driver of `run` that was killed.
    pub async fn pin(
        mut self,
        run: &Run,
        card: &Card,
        session: &str,
    ) -> Result<(Workspace, Client, Keep), Error> {
        let pin = self.checkout.pin(card, session, self.survey, self.head, &[])?;
        let workspace = Workspace::new(self.checkout, pin)?;
        if let Some(killed) = &run.driver {
            workspace.clear_up_after(&killed.marker, &killed.scratch).await;
        }
        Ok((workspace, self.board, self.keep))
    }
}
