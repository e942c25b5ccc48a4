//! Keeps a card's status in line with what has become of its pull request.

use super::Watcher;
use crate::board::store::Tx;
use crate::board::{Board, packs};
use crate::protocol::forge::{Pull, PullState};
use crate::protocol::{Card, CardStatus, Event, Refusal, SYSTEM, Standing};
use crate::rules::text;

impl Watcher {
    /// Moves the card to where the forge says that it is.
    pub(super) async fn track(&self, card: &Card) -> Result<Tracked, Refusal> {
        let record = card.pull_request.as_ref().filter(|_| is_tracked(card));
        let (Some(forge), Some(number)) = (&self.forge, record.and_then(|record| record.number))
        else {
            return Ok(Tracked::Settled);
        };
        let pull = forge.pull(number).await?;
        let was_closed = record.is_some_and(|record| record.standing == Standing::Closed);
        match &pull.state {
            PullState::Open if was_closed => {
                let news = format!("Pull request #{number} is open again.");
                self.board.write(|tx| {
                    settle(tx, &card.id, CardStatus::ReviewPr, Standing::default(), &news)
                })?;
                Ok(Tracked::Open(pull))
            }
            PullState::Open => Ok(Tracked::Open(pull)),
            PullState::Closed if was_closed => Ok(Tracked::Elsewhere),
            PullState::Closed => {
                let news = format!("Pull request #{number} was closed without being merged.");
                self.board
                    .write(|tx| settle(tx, &card.id, CardStatus::Open, Standing::Closed, &news))?;
                Ok(Tracked::Elsewhere)
            }
            PullState::Merged { commit } => self.note_merge(card, &pull, commit).await,
        }
    }

    pub(super) async fn note_merge(
        &self,
        card: &Card,
        pull: &Pull,
        commit: &str,
    ) -> Result<Tracked, Refusal> {
        let default = &self.rules.default_branch;
        let is_live = match &self.forge {
            Some(forge) if pull.base != *default => forge.contains(default, commit).await?,
            _ => true,
        };
        let (status, branch) = if is_live {
            (CardStatus::ReviewLive, default)
        } else {
            (CardStatus::ReviewDev, &pull.base)
        };
        let news = format!(
            "Pull request #{} is merged, and {branch} has it as {commit:.12}.",
            pull.number
        );
        let standing = Standing::Merged { commit: commit.to_owned() };
        self.board.write(|tx| settle(tx, &card.id, status, standing, &news))?;
        Ok(if is_live { Tracked::Settled } else { Tracked::Elsewhere })
    }
}

impl Board {
    /// The cards whose pull request may have moved with no board watching.
    pub fn unwatched_cards(&self, only: Option<&str>) -> Result<Vec<Card>, Refusal> {
        self.read(|tx| {
            let names = match only.map(|name| tx.card(name)).transpose()? {
                Some(Card { id, children, .. }) => {
                    children.into_iter().map(|child| child.id).chain([id]).collect()
                }
                None => tx.cards_with_pull_requests()?,
            };
            let mut cards = Vec::new();
            for name in names {
                let card = tx.card(&name)?;
                if is_tracked(&card) && tx.lease_of(&card.id)?.is_none() {
                    cards.push(card);
                }
            }
            Ok(cards)
        })
    }
}

pub(super) enum Tracked {
    Open(Pull),
    /// Closed, or merged and not yet in the default branch. Either can still change.
    Elsewhere,
    Settled,
}

fn is_tracked(card: &Card) -> bool {
    use CardStatus::*;
    let has_pull = card.pull_request.as_ref().is_some_and(|pull| pull.number.is_some());
    has_pull && !matches!(card.status, Some(ReviewLive | Complete | Cancelled))
}

fn settle(
    tx: &Tx,
    id: &str,
    status: CardStatus,
    standing: Standing,
    news: &str,
) -> Result<(), Refusal> {
    let mut card = tx.card(id)?;
    let is_news =
        is_tracked(&card) && (card.status != Some(status) || standing == Standing::Closed);
    let Some(pull) = card.pull_request.as_mut().filter(|_| is_news) else { return Ok(()) };
    pull.standing = standing;
    (card.status, card.question) = (Some(status), None);
    tx.save_card(&card)?;
    packs::on_status(tx, &card)?;
    tx.note(id, news)
}

/// Records where an open pull request stands, and says so if that is news.
pub(super) fn stand(tx: &Tx, id: &str, standing: Standing) -> Result<(), Refusal> {
    let mut card = tx.card(id)?;
    let is_open =
        |standing: &Standing| !matches!(standing, Standing::Merged { .. } | Standing::Closed);
    let Some(pull) = card
        .pull_request
        .as_mut()
        .filter(|pull| pull.standing != standing && is_open(&pull.standing))
    else {
        return Ok(());
    };
    pull.standing = standing.clone();
    tx.save_card(&card)?;
    let news = match standing {
        Standing::Waiting { on } => {
            let detail = text::one_line(&on, 200);
            return tx.announce(
                id,
                SYSTEM,
                &Event::Activity { name: "waiting for".to_owned(), detail },
            );
        }
        Standing::Green => "The pull request is green.".to_owned(),
        Standing::Held { reason } => format!("The merge is a person's to make: {reason}."),
        Standing::Failed { failure, .. } => {
            format!("The pull request has failed at {}: {failure}", failure.stage)
        }
        Standing::Merged { .. } | Standing::Closed => return Ok(()),
    };
    tx.note(id, &news)
}
