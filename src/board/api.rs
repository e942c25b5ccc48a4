//! Answers a person's requests, whether they come over HTTP or from the same process.

use serde_json::Value;

use super::store::Tx;
use super::subagents::{self, Caller};
use super::{Board, Settings, backlog, cards, children, leases, mail, packs, surface, views};
use crate::protocol::api::*;
use crate::protocol::calls::Empty;
use crate::protocol::{self, Card, CardStatus, Refusal};
use crate::rules::card::{check_not_factorys, check_unfinished};

const TIMELINE_PAGE: u32 = 200;
/// A list has the end of each card's chat, and `showCard` has all of it.
const CHAT_IN_LISTS: u32 = 20;

/// Decodes the body as the request that `name` names, and encodes that request's reply.
macro_rules! answer {
    ($name:expr, $body:expr, { $($request:ident $fields:tt $(as $whole:ident)? => $reply:expr,)+ }) => {
        match $name {
            $($request::NAME => {
                let $($whole @)? $request $fields = protocol::decode($body).map_err(Refusal::invalid)?;
                let reply: Result<<$request as Request>::Reply, Refusal> = $reply;
                Ok(protocol::encode(&reply?))
            })+
            other => Err(Refusal::not_found(format!("there is no request {other:?}"))),
        }
    };
}

impl Board {
    pub async fn request(&self, name: &str, mut body: Value) -> Result<Value, Refusal> {
        self.0.settings.secrets.mask_json(&mut body);
        let launches = self.0.settings.launches;
        answer!(name, body, {
            Project {} => Ok(self.0.settings.project.clone()),
            ListCards { .. } as wanted => self.read(|tx| list(tx, &wanted)),
            ListSummaries {} => self.read(|tx| {
                Ok(tx.card_summaries(None, u32::MAX)?.into_iter().rev().collect())
            }),
            ShowCard { card } => self.read(|tx| views::card(tx, tx.card(&card)?, u32::MAX)),
            ListTags {} => self.read(|tx| tx.tags()),
            Timeline { card, before, after } => self.read(|tx| {
                tx.timeline(&tx.card(&card)?.id, before, after, TIMELINE_PAGE)
            }),
            Diff { card } => self.diff(&card).await,
            WatchBoard { after } => self.watch_board(after).await,
            WatchCard { card, after } => self.watch_card(&card, after).await,
            Backlog { .. } as request => self.write(|tx| backlog::read(tx, &request)),
            Inspect { .. } as request => self.0.inspections.ask(request).await,
            NamedCard { caller, card } => self.read(|tx| {
                surface::named_card(tx, &caller, card.as_deref())
            }),
            UseTool { .. } as call => self.use_tool(call).await,
            Attend { caller, leaving } => self.write(|tx| {
                surface::attend(tx, &caller, leaving).map(|()| Empty {})
            }),
            Follow { session, after, wait } => self.follow(&session, after, wait).await,

            NewCard { .. } as new => self.write(|tx| views::card(tx, cards::create(tx, new)?, 0)),
            SetTag { .. } as change => self.write(|tx| cards::set_tag(tx, change)),
            Present { .. } as shown => self.write(|tx| super::factory::present(tx, shown)),
            Propose { .. } as proposal => self.propose(proposal).await,
            Claim { .. } as claim => self.claim(claim),
            Say { card, text } => self.act(&card, |tx, card| mail::say(tx, card, &text, launches)),
            Withdraw { card, message } => self.act(&card, |tx, card| {
                mail::withdraw(tx, &card, &message)
            }),
            Interrupt { card } => self.act(&card, mail::interrupt),
            Start { card, fan_out } => self.start(card, fan_out),
            EditCard { card, plan, after } => self.act(&card, |tx, card| {
                cards::edit(tx, card, plan, after)
            }),
            Build { card } => self.act(&card, |tx, card| build(tx, card, launches)),
            Stop { card } => self.stop(&card),
            Complete { card } => self.act(&card, |tx, card| close(tx, card, CardStatus::Complete)),
            Cancel { card } => self.act(&card, |tx, card| close(tx, card, CardStatus::Cancelled)),
            OpenTerminal { card, mode } => self.write(|tx| {
                views::session(tx, children::terminal(tx, &tx.card(&card)?, mode)?)
            }),
            StartSubagent { card, id, assignment } => self.write(|tx| {
                let id = Some(id).filter(|id| !id.is_empty());
                views::session(tx, subagents::start(tx, Caller::Code { card: &card }, id, assignment)?)
            }),
            ResumeSubagent { card, id, text } => self.write(|tx| {
                views::session(tx, subagents::resume(tx, Caller::Code { card: &card }, &id, &text)?)
            }),
            StopSubagent { card, id } => self.write(|tx| {
                views::session(tx, subagents::stop(tx, Caller::Code { card: &card }, &id, None)?.0)
            }),
            Release { session, note } => self.write(|tx| {
                leases::release(tx, &tx.session(&session)?, note.as_deref()).map(|()| Empty {})
            }),
        })
    }

    /// The address of another process's board that the card's pod is connected to. A push has to
    /// go through that one.
    pub fn other_host(&self, card: &str) -> Result<Option<String>, Refusal> {
        let lease = self.read(|tx| {
            let card = tx.card(card)?;
            Ok(tx.lease_of(&card.id)?.or(packs::builder_of(tx, &card)?))
        })?;
        let url = lease.and_then(|lease| lease.terms.board_url);
        Ok(url.filter(|url| Some(url) != self.0.url.get()))
    }

    fn act(
        &self,
        card: &str,
        action: impl FnOnce(&Tx, Card) -> Result<(), Refusal>,
    ) -> Result<CardView, Refusal> {
        self.write(|tx| action(tx, tx.card(card)?))?;
        self.view(card)
    }

    fn view(&self, card: &str) -> Result<CardView, Refusal> {
        self.read(|tx| views::card(tx, tx.card(card)?, CHAT_IN_LISTS))
    }

    fn claim(&self, claim: Claim) -> Result<Lease, Refusal> {
        self.write(|tx| {
            let cursor = tx.feed_end()?;
            let (card, session) = leases::claim(tx, claim, self.0.url.get().cloned())?;
            let token = self.0.signer.sign(&session)?;
            Ok(Lease { card, token, mode: session.mode, session_id: session.id, cursor })
        })
    }

    fn stop(&self, card: &str) -> Result<CardView, Refusal> {
        if self.write(|tx| surface::take_back(tx, &tx.card(card)?))? {
            return self.view(card);
        }
        let lease = self.read(|tx| leases::running(tx, &tx.card(card)?))?;
        // No one would hear the order, and nothing of ours will start that pod again.
        let is_gone = lease.pod.is_none()
            && lease.terms.holder.is_none()
            && !super::lock(&self.0.links).contains_key(&lease.id);
        self.act(card, |tx, _| match is_gone {
            true => leases::release(tx, &lease, Some("Stopped while its pod was away.")),
            false => leases::stop(tx, &lease),
        })
    }

    fn start(&self, card: String, fan_out: bool) -> Result<Started, Refusal> {
        let Settings { launches, repo_url, .. } = &self.0.settings;
        let lease = match (launches, repo_url) {
            _ if fan_out => self
                .write(|tx| {
                    packs::fan_out::appoint(tx, &mut leases::enqueue(tx, &card)?, *launches)
                })
                .map(|()| None)?,
            (true, _) => self.write(|tx| leases::enqueue(tx, &card)).map(|_| None)?,
            (false, Some(_)) => Some(self.claim(Claim {
                card: card.clone(),
                place: "in a pod".to_owned(),
                ..Claim::default()
            })?),
            (false, None) => {
                self.read(|tx| check_not_factorys(&tx.card(&card)?))?;
                return Err(Refusal::conflict(format!(
                    "the embedded board starts no pods; use `run --card {card}`, or `serve`"
                )));
            }
        };
        Ok(Started { view: self.view(&card)?, lease })
    }
}

fn build(tx: &Tx, card: Card, launches: bool) -> Result<(), Refusal> {
    let id = card.id.clone();
    children::press_build(tx, card)?;
    if launches && tx.lease_of(&id)?.is_none() {
        leases::enqueue(tx, &id)?;
    }
    Ok(())
}

/// A person ends the card, and its pod with it. No branch or snapshot is removed.
fn close(tx: &Tx, mut card: Card, status: CardStatus) -> Result<(), Refusal> {
    if card.status == Some(status) {
        return Ok(());
    }
    if status == CardStatus::Cancelled {
        check_unfinished(&card)?;
    }
    (card.status, card.question) = (Some(status), None);
    tx.save_card(&card)?;
    packs::on_status(tx, &card)?;
    tx.note(&card.id, &format!("A person has marked this card {status}."))?;
    tx.lease_of(&card.id)?.map_or(Ok(()), |lease| leases::stop(tx, &lease))
}

fn list(tx: &Tx, ListCards { live, session }: &ListCards) -> Result<Vec<CardView>, Refusal> {
    let cards = match (live, session) {
        (false, None) => tx.cards()?,
        _ => tx.cards_with_session(*live, session.as_deref())?,
    };
    cards.into_iter().map(|card| views::card(tx, card, CHAT_IN_LISTS)).collect()
}
