//! Answers a person's requests, whether they come over HTTP or from the same process.

use std::time::Duration;

use serde_json::Value;

use super::store::Tx;
use super::{Board, cards, leases, mail};
use crate::protocol::api::{
    Build, Cancel, CardView, Claim, Complete, Follow, Lease, ListCards, ListTags, NewCard, News,
    Release, Request, Say, SetTag, ShowCard,
};
use crate::protocol::calls::Empty;
use crate::protocol::{self, Card, CardStatus, Push, Refusal};

const LONG_POLL: Duration = Duration::from_secs(20);
const FEED_PAGE: u32 = 500;
/// A list has the end of each card's chat, and `showCard` has all of it.
const CHAT_IN_LISTS: u32 = 20;

fn typed<R: Request>(
    body: Value,
    answer: impl FnOnce(R) -> Result<R::Reply, Refusal>,
) -> Result<Value, Refusal> {
    Ok(protocol::encode(&answer(protocol::decode(body).map_err(Refusal::invalid)?)?))
}

impl Board {
    pub async fn request(&self, name: &str, body: Value) -> Result<Value, Refusal> {
        match name {
            NewCard::NAME => typed(body, |new: NewCard| {
                self.write(|tx| cards::view(tx, cards::create(tx, new)?, 0))
            }),
            ListCards::NAME => typed(body, |ListCards {}| {
                self.read(|tx| {
                    tx.cards()?.into_iter().map(|c| cards::view(tx, c, CHAT_IN_LISTS)).collect()
                })
            }),
            ShowCard::NAME => typed(body, |ShowCard { card }| {
                self.read(|tx| cards::view(tx, tx.card(&card)?, u32::MAX))
            }),
            Say::NAME => {
                typed(body, |Say { card, text }| self.act(&card, |tx, c| mail::say(tx, c, &text)))
            }
            Build::NAME => typed(body, |Build { card }| self.act(&card, leases::press_build)),
            Complete::NAME => typed(body, |Complete { card }| {
                self.act(&card, |tx, card| close(tx, card, CardStatus::Complete))
            }),
            Cancel::NAME => typed(body, |Cancel { card }| {
                self.act(&card, |tx, card| close(tx, card, CardStatus::Cancelled))
            }),
            Claim::NAME => typed(body, |claim: Claim| self.claim(claim)),
            Release::NAME => typed(body, |Release { session, note }| {
                self.write(|tx| leases::release(tx, &tx.session(&session)?, note.as_deref()))?;
                Ok(Empty {})
            }),
            SetTag::NAME => {
                typed(body, |change: SetTag| self.write(|tx| cards::set_tag(tx, change)))
            }
            ListTags::NAME => typed(body, |ListTags {}| self.read(|tx| tx.tags())),
            Follow::NAME => {
                let follow = protocol::decode(body).map_err(Refusal::invalid)?;
                Ok(protocol::encode(&self.follow(follow).await?))
            }
            _ => Err(Refusal::not_found(format!("there is no request {name:?}"))),
        }
    }

    /// The address of another process's board that the card's pod is connected to. A push has to
    /// go through that one.
    pub fn other_host(&self, card: &str) -> Result<Option<String>, Refusal> {
        let lease = self.read(|tx| tx.lease_of(&tx.card(card)?.id))?;
        Ok(lease
            .and_then(|lease| lease.terms.board_url)
            .filter(|url| Some(url) != self.0.url.get()))
    }

    fn act(
        &self,
        card: &str,
        action: impl FnOnce(&Tx, Card) -> Result<(), Refusal>,
    ) -> Result<CardView, Refusal> {
        self.write(|tx| {
            action(tx, tx.card(card)?)?;
            cards::view(tx, tx.card(card)?, CHAT_IN_LISTS)
        })
    }

    fn claim(&self, claim: Claim) -> Result<Lease, Refusal> {
        self.write(|tx| {
            let cursor = tx.feed_end()?;
            let (card, session) = leases::claim(tx, claim, self.0.url.get().cloned())?;
            let token = self.0.signer.sign(&session)?;
            Ok(Lease { card, token, mode: session.mode, session_id: session.id, cursor })
        })
    }

    async fn follow(&self, Follow { session, after, wait }: Follow) -> Result<News, Refusal> {
        let mut changed = self.0.changed.subscribe();
        let deadline = tokio::time::Instant::now() + if wait { LONG_POLL } else { Duration::ZERO };
        loop {
            let news = self.read(|tx| {
                let entries = tx.feed(&tx.session(&session)?.card, after, FEED_PAGE)?;
                let sessions = cards::session_views(tx, tx.sessions_of_lease(&session)?)?;
                Ok(News { more: entries.len() == FEED_PAGE as usize, entries, sessions })
            })?;
            let quiet = wait && news.entries.is_empty();
            if !quiet || tokio::time::timeout_at(deadline, changed.changed()).await.is_err() {
                return Ok(news);
            }
        }
    }
}

/// A person ends the card, and its pod with it. No branch or snapshot is removed.
fn close(tx: &Tx, mut card: Card, status: CardStatus) -> Result<(), Refusal> {
    if card.status == Some(status) {
        return Ok(());
    }
    if status == CardStatus::Cancelled {
        crate::rules::card::check_unfinished(&card)?;
    }
    (card.status, card.question) = (Some(status), None);
    tx.save_card(&card)?;
    tx.post(&card.id, leases::SYSTEM, &format!("A person has marked this card {status}."))?;
    match tx.lease_of(&card.id)? {
        Some(lease) => tx.push(&card.id, Some(&lease.id), &Push::Stop {}),
        None => Ok(()),
    }
}
