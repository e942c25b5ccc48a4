//! Chooses a queue's next run: a pull request of its own that needs work, or else a new card.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use crate::cli::client::Client;
use crate::cli::{Error, forge, print};
use crate::protocol::api::{Backlog, Inspect};
use crate::protocol::surface::Pending;
use crate::protocol::{CardStatus, CardSummary, Refusal, Until};
use crate::rules::backoff::Backoff;
use crate::workspace::Site;

/// Quick cards would have the forge asked about every pull request over and over. So of those that
/// were looked at within `FRESH`, only the `EAGER` newest are looked at again.
const FRESH: Duration = Duration::from_secs(30);
const EAGER: usize = 4;
/// A board that is restarting is back within this many tries.
const TRIES: u32 = 10;

pub struct Job {
    pub card: CardSummary,
    pub until: Until,
}

pub struct Picker {
    board: Client,
    site: Site,
    goal: Backlog,
    until: Until,
    first: Option<String>,
    backlog: Vec<Pending>,
    /// For each card that has had a run, the messages and troubles that it had one for.
    tried: HashMap<String, HashSet<String>>,
    looked: HashMap<String, Instant>,
}

impl Picker {
    pub fn new(board: Client, site: Site, goal: Backlog, first: Option<String>) -> Self {
        let (until, (backlog, tried, looked)) =
            (goal.until.unwrap_or(Until::Pr), Default::default());
        Self { board, site, goal, until, first, backlog, tried, looked }
    }

    pub async fn next(&mut self) -> Result<Option<Job>, Error> {
        self.read().await?;
        let first = self.first.take();
        let is_first = |it: &&Pending| Some(&it.card.id) == first.as_ref() && it.obstacle.is_none();
        if let Some(first) = self.backlog.iter().find(is_first).filter(|it| it.ours || is_open(it))
        {
            return Ok(self.job_for(&first.clone(), Vec::new(), true));
        }
        for thorough in [false, true] {
            if let Some(job) = self.tend(thorough).await? {
                return Ok(Some(job));
            }
            let ready = self.backlog.iter().filter(|it| is_open(it) && it.obstacle.is_none());
            let ready: Vec<_> = ready.cloned().collect();
            if let Some(job) = ready.iter().find_map(|it| self.job_for(it, Vec::new(), true)) {
                return Ok(Some(job));
            }
        }
        Ok(None)
    }

    /// The cards that could not be taken, each with the reason.
    pub fn left_over(&self) -> impl Iterator<Item = (&CardSummary, &str)> {
        let untried = self.backlog.iter().filter(|it| !self.tried.contains_key(&it.card.id));
        let unbuilt = untried.filter(|it| it.card.status != Some(CardStatus::ReviewPr));
        unbuilt.filter_map(|it| Some((&it.card, it.obstacle.as_deref()?)))
    }

    async fn read(&mut self) -> Result<(), Refusal> {
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));
        self.backlog = loop {
            match self.board.ask(self.goal.clone()).await {
                Err(refusal) if refusal.is_transient() && backoff.tries() < TRIES => {
                    tokio::time::sleep(backoff.next(fastrand::f64())).await;
                }
                read => break read?,
            }
        };
        Ok(())
    }

    /// Asks the forge about the queue's own pull requests, and about those that cards wait for.
    async fn tend(&mut self, thorough: bool) -> Result<Option<Job>, Error> {
        let is_ours = |it: &&Pending| it.ours && !is_open(it) && it.obstacle.is_none();
        let ours: Vec<_> = self.backlog.iter().filter(is_ours).cloned().collect();
        let awaited = self.backlog.iter().flat_map(|it| it.awaits.clone());
        let awaited: HashSet<_> =
            awaited.filter(|id| ours.iter().all(|it| it.card.id != *id)).collect();
        let watched: Vec<_> = awaited.iter().chain(ours.iter().map(|it| &it.card.id)).collect();
        if watched.is_empty() {
            return Ok(None);
        }
        let watcher = forge::known_watcher(&self.board, &self.site).await?;
        let mut troubles = HashMap::new();
        for (card, age) in watched.into_iter().rev().zip(0..) {
            let is_fresh = self.looked.get(card).is_some_and(|at| at.elapsed() < FRESH);
            if is_fresh && age >= EAGER && !thorough {
                continue;
            }
            let request = self.board.ask(Inspect { card: card.clone(), take: false });
            match forge::beside(watcher.as_ref(), request).await {
                Ok(found) if found.troubles.is_empty() => {
                    self.looked.insert(card.clone(), Instant::now());
                }
                Ok(found) => drop(troubles.insert(card.clone(), found.troubles)),
                Err(refusal) => {
                    print::note(format!("Card {card}'s pull request was not read: {refusal}"))
                }
            }
        }
        // What was merged meanwhile needs no care, and frees the cards that come after it.
        self.read().await?;
        let ours: Vec<_> = self.backlog.iter().filter(is_ours).cloned().collect();
        Ok(ours.iter().find_map(|pending| {
            let found = troubles.remove(&pending.card.id).unwrap_or_default();
            self.job_for(
                pending,
                found.into_iter().map(|it| it.id).collect(),
                self.until > Until::Pr,
            )
        }))
    }

    /// A card gets one run if it is `due`, and another only for news.
    fn job_for(&mut self, pending: &Pending, troubles: Vec<String>, due: bool) -> Option<Job> {
        // Only a run that goes on to green wakes a builder for them.
        let until = if troubles.is_empty() { self.until } else { self.until.max(Until::Green) };
        let news = [troubles, pending.mail.clone()].concat();
        let wanted = match self.tried.get(&pending.card.id) {
            Some(known) => news.iter().any(|item| !known.contains(item)),
            None => due || !news.is_empty(),
        };
        wanted.then(|| {
            self.tried.entry(pending.card.id.clone()).or_default().extend(news);
            Job { card: pending.card.clone(), until }
        })
    }
}

fn is_open(pending: &Pending) -> bool {
    pending.card.status == Some(CardStatus::Open)
}
