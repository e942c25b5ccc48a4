//! Gives the forge what the board has for it: the pull request, its guide, labels and comments.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Care, Wanted, Watcher, words};
use crate::board::store::Tx;
use crate::forge::{self, Forge};
use crate::protocol::forge::{Pull, PullState};
use crate::protocol::{Card, CardStatus, PullRequest, Refusal, Standing};
use crate::rules::aftercare::{self, SIGNATURE};
use crate::rules::backoff::Backoff;

/// The agent is waiting, so a forge that is down is not waited for long.
const TRIES: u32 = 4;

impl Watcher {
    pub(super) async fn open_if_wanted(&self, id: &str) -> Result<(), Refusal> {
        let (card, care) = self.board.read(|tx| Ok((tx.card(id)?, tx.care::<Care>(id)?)))?;
        let Some(wanted) = care.wanted else { return Ok(()) };
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(5));
        let opened = loop {
            let Some(forge) = &self.forge else { break Ok(None) };
            match self.open(&**forge, &card, &wanted).await {
                Err(error) if error.transient && backoff.tries() + 1 < TRIES => {
                    tokio::time::sleep(backoff.next(fastrand::f64())).await;
                }
                result => break result.map(Some),
            }
        };
        self.board.write(|tx| {
            let taken =
                Care::keep(tx, id, |care| care.wanted.take_if(|now| now.head == wanted.head))?;
            let reply = match opened {
                Ok(opened) => Ok(record(tx, id, wanted, opened)?),
                Err(error) => Err(error.message),
            };
            match (taken.and_then(|wanted| wanted.caller), reply) {
                (Some(waiter), reply) => tx.answer(id, waiter, reply),
                (None, Err(error)) => {
                    tx.note(id, &format!("The pull request was not opened: {error}"))
                }
                (None, Ok(_)) => Ok(()),
            }
        })
    }

    /// The pull request, and what can be said of its CI.
    async fn open(
        &self,
        forge: &dyn Forge,
        card: &Card,
        wanted: &Wanted,
    ) -> forge::Result<(Pull, &'static str)> {
        let (branch, base) = (
            card.branch.as_deref().unwrap_or_default(),
            card.base_branch.as_deref().unwrap_or_default(),
        );
        let known = card
            .pull_request
            .as_ref()
            .and_then(|pull| pull.number)
            .filter(|_| self.plain.is_none());
        let still_open = match known {
            Some(number) => {
                Some(forge.pull(number).await?).filter(|pull| pull.state == PullState::Open)
            }
            None => None,
        };
        let pull = match still_open {
            Some(pull) => pull,
            None => forge.open(branch, base, &wanted.title, &words::clip(&wanted.body)).await?,
        };
        let holds: Vec<_> = aftercare::hold_labels(&card.labels).cloned().collect();
        if !holds.is_empty() {
            forge.add_labels(pull.number, &holds).await?;
        }
        if let Some(plain) = &self.plain {
            plain.record_head(pull.number, &wanted.head)?;
            return Ok((pull, "not started: on plain git the gates are the CI"));
        }
        let checks = forge.checks(&Pull { head: wanted.head.clone(), ..pull.clone() }).await;
        let ci = checks.map_or("unknown", |checks| {
            if checks.runs.is_empty() { "not started" } else { "started" }
        });
        Ok((pull, ci))
    }

    /// Keeps the pull request's text in step with the card. A failure here never blocks.
    pub async fn show(&self, card: &Card) {
        let shown = async {
            let record = card.pull_request.as_ref();
            let (Some(forge), Some(record), Some(number)) =
                (&self.forge, record, record.and_then(|pull| pull.number))
            else {
                return Ok(());
            };
            let care: Care = self.board.read(|tx| tx.care(&card.id))?;
            for comment in &care.comments {
                let posted = forge
                    .comment(number, &format!("{}\n\n{SIGNATURE}", words::clip(comment)))
                    .await;
                if posted.as_ref().is_err_and(|error| error.transient) {
                    break;
                }
                self.board.write(|tx| {
                    Care::keep(tx, &card.id, |care| care.comments.retain(|other| other != comment))
                })?;
            }
            let text = (record.title.clone(), words::body(record));
            if care.shown.as_ref() != Some(&text) {
                forge.edit(number, &text.0, &text.1).await?;
                self.board.write(|tx| Care::keep(tx, &card.id, |care| care.shown = Some(text)))?;
            }
            Ok::<_, Refusal>(())
        };
        if let Err(refusal) = shown.await {
            tracing::warn!(card = card.id, "the pull request's text is not up to date: {refusal}");
        }
    }
}

/// Stores the pull request, and returns the tool's result.
fn record(
    tx: &Tx,
    id: &str,
    wanted: Wanted,
    opened: Option<(Pull, &str)>,
) -> Result<Value, Refusal> {
    let (Wanted { title, body, head, .. }, mut card) = (wanted, tx.card(id)?);
    let (pull, ci) = opened.unzip();
    let (number, url) =
        (pull.as_ref().map(|pull| pull.number), pull.as_ref().and_then(|pull| pull.url.clone()));
    let old = card.pull_request.take().filter(|old| old.number == number);
    let is_news = old.as_ref().is_none_or(|old| old.head != head);
    let news = match (number, &old) {
        (Some(number), None) => format!(
            "Pull request #{number} opened at {head:.12}: {title} {}",
            url.as_deref().unwrap_or_default()
        ),
        (Some(number), Some(_)) => format!("Pull request #{number} updated to {head:.12}."),
        (None, _) => {
            format!("Pushed {head:.12}. This forge's pull request must be opened by hand: {title}")
        }
    };
    Care::keep(tx, id, |care| {
        care.memory.on_push(&head, tx.now);
        care.shown = care
            .shown
            .take()
            .filter(|_| old.is_some())
            .or(pull.map(|pull| (pull.title, pull.body)));
    })?;
    let PullRequest { mut guide, review, .. } = old.unwrap_or_default();
    guide.iter_mut().for_each(|guide| guide.stale = guide.head != head);
    let standing = Standing::default();
    card.pull_request = Some(PullRequest {
        number,
        url: url.clone(),
        title,
        body,
        head,
        guide,
        review,
        standing,
        checks: Vec::new(),
    });
    if !crate::rules::card::is_finished(&card) {
        (card.status, card.question) = (Some(CardStatus::ReviewPr), None);
    }
    tx.save_card(&card)?;
    if is_news {
        tx.note(id, news.trim_end())?;
    }
    Ok(
        json!({ "number": number, "url": url, "ci": ci.unwrap_or("unknown"), "next": "Don't wait for CI." }),
    )
}
