//! The requests that wait until there is something to tell.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::store::Tx;
use super::{Board, Settings, views};
use crate::protocol::Refusal;
use crate::protocol::api::{BoardNews, CardView, News};

const LONG_POLL: Duration = Duration::from_secs(20);
const FEED_PAGE: u32 = 500;

impl Board {
    /// Looks until there is news, for `limit` at most, and returns the last look.
    pub(super) async fn wait_for<T>(
        &self,
        limit: Duration,
        look: impl Fn(&Tx) -> Result<(T, bool), Refusal>,
    ) -> Result<T, Refusal> {
        let (mut changed, deadline) = (self.0.changed.subscribe(), Instant::now() + limit);
        loop {
            let (seen, is_news) = self.read(&look)?;
            if is_news || timeout_at(deadline, changed.changed()).await.is_err() {
                return Ok(seen);
            }
        }
    }

    pub(super) async fn watch_board(&self, after: i64) -> Result<BoardNews, Refusal> {
        let Settings { project, launches, .. } = &self.0.settings;
        let look = |tx: &Tx| {
            let changed = tx.cards_changed_since(after)?;
            let cursor = changed.last().map_or(after, |(version, _)| *version);
            let cards = changed.into_iter().map(|(version, card)| views::tile(tx, version, card));
            let news = BoardNews {
                project: project.clone(),
                launches: *launches,
                cursor,
                cards: cards.collect::<Result<_, _>>()?,
            };
            Ok((news, cursor > after || after < 0))
        };
        self.wait_for(LONG_POLL, look).await
    }

    pub(super) async fn watch_card(&self, card: &str, after: i64) -> Result<CardView, Refusal> {
        let id = self.read(|tx| tx.card(card))?.id;
        self.wait_for(LONG_POLL, |tx| Ok(((), tx.version(&id)? > after))).await?;
        self.read(|tx| views::card(tx, tx.card(&id)?, 0))
    }

    pub(super) async fn follow(
        &self,
        lease: &str,
        after: i64,
        wait: bool,
    ) -> Result<News, Refusal> {
        let look = |tx: &Tx| {
            let entries = tx.feed(&tx.session(lease)?.card, after, FEED_PAGE)?;
            let sessions = views::sessions(tx, tx.sessions_of_lease(lease)?)?;
            let (more, is_news) =
                (entries.len() == FEED_PAGE as usize, !wait || !entries.is_empty());
            Ok((News { more, entries, sessions }, is_news))
        };
        self.wait_for(LONG_POLL, look).await
    }
}
