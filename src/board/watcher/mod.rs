//! Looks after pull requests: opens them, follows them on the forge, and carries out aftercare.

mod aftercare;
mod agenda;
mod care;
mod crew;
mod facts;
mod inspection;
mod landing;
mod ledger;
mod opening;
mod tracking;
mod words;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use super::{Board, lock, packs};
use crate::forge::{self, Forge, Hosted, Plain};
use crate::git::Git;
use crate::protocol::{Refusal, Secret};
use crate::rules::aftercare::{Ci, Policy};
use agenda::Agenda;
pub(super) use care::{Care, Wanted};
use tracking::{Tracked, stand};

/// Which forge a project is on. It is stored, so that any later command can ask after its cards.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ForgeAddress {
    Hosted(Hosted),
    Plain {
        url: String,
    },
    /// One whose API we do not speak.
    Unknown,
}

/// What the project's `conveyor.toml` and the environment say about aftercare.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rules {
    pub default_branch: String,
    pub has_gates: bool,
    pub review: bool,
    pub rounds: u32,
    pub poll: Duration,
    pub ci_patience: Duration,
}

pub struct Watcher {
    board: Board,
    forge: Option<Rc<dyn Forge>>,
    /// The same forge, if it is plain git and so takes its checks from us.
    plain: Option<Rc<Plain>>,
    rules: Rules,
    /// The logs of recent red jobs, so that each is fetched once.
    logs: RefCell<VecDeque<(String, String)>>,
}

impl From<forge::Error> for Refusal {
    fn from(error: forge::Error) -> Self {
        if error.transient { Self::unreachable(error) } else { Self::conflict(error) }
    }
}

impl Board {
    /// The forge and rules that the last run or server left for this project.
    pub fn known_forge(&self) -> Result<Option<(ForgeAddress, Rules)>, Refusal> {
        self.read(|tx| tx.project_doc())
    }

    pub fn remember_forge(&self, address: &ForgeAddress, rules: &Rules) -> Result<(), Refusal> {
        self.write(|tx| tx.save_project_doc(&(address, rules)))
    }

    /// A hosted forge needs `token`. Plain git runs `git` in a mirror among the board's files.
    pub fn watcher(
        &self,
        address: &ForgeAddress,
        rules: Rules,
        token: Option<Secret>,
        git: Git,
    ) -> Result<Watcher, Refusal> {
        let (forge, plain): (Option<Rc<dyn Forge>>, _) = match address {
            ForgeAddress::Hosted(hosted) => {
                let token =
                    token.ok_or_else(|| Refusal::unauthorized("the forge needs a token"))?;
                (Some(hosted.connect(token)?), None)
            }
            ForgeAddress::Plain { url } => {
                let ledger = Rc::new(ledger::InDatabase(self.clone()));
                let plain = Rc::new(Plain::new(url.clone(), self.mirror()?, git, ledger));
                (Some(plain.clone()), Some(plain))
            }
            ForgeAddress::Unknown => (None, None),
        };
        Ok(Watcher { board: self.clone(), forge, plain, rules, logs: RefCell::default() })
    }

    fn mirror(&self) -> Result<PathBuf, Refusal> {
        let number = self.write(|tx| tx.project_number())?;
        Ok(super::folder(&self.0.settings.state_dir).join(format!("mirrors/{number}.git")))
    }
}

impl Watcher {
    /// Tends the cards whose sessions are on this board and, with `everything`, all in review.
    pub async fn run(&self, everything: bool) -> std::convert::Infallible {
        tokio::select! {
            never = self.tend_when_due(everything) => never,
            never = self.inspect_on_request() => never,
        }
    }

    async fn tend_when_due(&self, everything: bool) -> std::convert::Infallible {
        let inner = &self.board.0;
        let mut agenda = Agenda::new(self.rules.poll);
        if everything {
            for card in self.board.read(|tx| tx.cards_with_pull_requests()).unwrap_or_default() {
                agenda.poll(card, Instant::now(), agenda.backoff());
            }
        }
        loop {
            for card in std::mem::take(&mut *lock(&inner.to_tend)) {
                agenda.stir(card, Instant::now());
            }
            let Some(at) = agenda.next_at() else {
                inner.tend.notified().await;
                continue;
            };
            tokio::select! {
                () = inner.tend.notified() => continue,
                () = sleep_until(at) => {}
            }
            let Some((card, mut backoff)) = agenda.take(Instant::now()) else { continue };
            let delay = match self.tend(&card, everything).await {
                Ok(delay) => delay.inspect(|_| backoff.reset()),
                Err(refusal) => {
                    tracing::warn!(card, "the forge was not read: {refusal}");
                    let _ = self
                        .board
                        .write(|tx| care::note_outage(tx, &card, &refusal, backoff.tries()));
                    Some(backoff.next(fastrand::f64()))
                }
            };
            if let Some(delay) = delay {
                agenda.poll(card, Instant::now() + delay, backoff);
            }
        }
    }

    /// Brings the status of cards that no one is running in line with the forge.
    pub async fn refresh(self, only: Option<&str>) -> Result<(), Refusal> {
        let cards = self.board.unwatched_cards(only)?;
        if let Some(plain) = self.plain.as_ref().filter(|_| cards.len() > 1) {
            plain.freeze();
        }
        for card in cards {
            self.track(&card).await?;
        }
        Ok(())
    }

    /// Returns when to look again, if at all.
    async fn tend(&self, id: &str, everything: bool) -> Result<Option<Duration>, Refusal> {
        self.open_if_wanted(id).await?;
        let (card, lease) = self.board.read(|tx| Ok((tx.card(id)?, tx.lease_of(id)?)))?;
        self.show(&card).await;
        if self.board.read(|tx| tx.care::<Care>(id))?.lander.is_some() {
            return self.land(&card).await;
        }
        let pack = card.parent_task_id.iter().map(String::as_str).chain([id]);
        for pack in pack.filter(|_| self.board.0.settings.launches) {
            if self.board.read(|tx| packs::fan_out::is_running(tx, pack))? {
                self.board.write(|tx| packs::fan_out::advance(tx, pack))?;
            }
        }
        let cared_for = lease.is_some_and(|lease| lease.terms.wants_aftercare());
        if !(cared_for || everything) {
            return Ok(None);
        }
        Ok(match self.track(&card).await? {
            Tracked::Open(pull) if cared_for => Some(self.care_for(&card, &pull).await?),
            Tracked::Open(pull) if self.board.0.settings.launches => {
                self.revive_if_needed(&card, &pull).await.map(|()| Some(self.rules.poll * 10))?
            }
            Tracked::Open(_) => Some(self.rules.poll * 10),
            Tracked::Elsewhere => Some(self.rules.poll * 20),
            Tracked::Settled => None,
        })
    }

    /// A pack is reviewed as a whole, so a child on its way into one gets no reviewer.
    fn policy(&self, into_pack: bool) -> Policy {
        let Rules { has_gates, review, rounds, poll, ci_patience, .. } = self.rules;
        let (ci, quiet) = match (&self.plain, has_gates) {
            (None, _) => (Ci::Hosted, poll.as_millis() as u64),
            (Some(_), true) => (Ci::Pod, 0),
            (Some(_), false) => (Ci::None, 0),
        };
        let (review, needs_ci) = (review && !into_pack, !into_pack);
        Policy { ci, review, needs_ci, rounds, patience: ci_patience.as_millis() as u64, quiet }
    }
}
