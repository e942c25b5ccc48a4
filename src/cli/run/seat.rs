//! A checkout and its board, held for one run or for a whole queue.

use std::rc::Rc;

use crate::cli::Error;
use crate::cli::client::Client;
use crate::cli::settings::Settings;
use crate::process;
use crate::protocol::CardStatus;
use crate::workspace::{Checkout, Lock};

#[derive(Clone)]
pub struct Seat {
    pub board: Client,
    /// Where its claims run. A queue knows its own cards again by this.
    pub place: String,
    /// The status for which a queue chose the card that is to be claimed.
    pub chosen_as: Option<CardStatus>,
    pub only_run: Rc<Lock>,
}

impl Seat {
    pub async fn take(
        checkout: &Checkout,
        settings: &Settings,
        queue: bool,
    ) -> Result<Self, Error> {
        let only_run = Rc::new(checkout.lock_for_run()?);
        let (board, _) = Client::for_project(settings, Some(checkout.project_key())).await?;
        let (host, root) = (process::host_name(), checkout.root.display());
        let place = format!("{}on {host} in {root}", if queue { "from the queue " } else { "" });
        Ok(Self { board, place, chosen_as: None, only_run })
    }
}
