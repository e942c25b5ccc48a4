//! Cards as the forge has them now, and which of them can be taken.

use serde_json::{Value, json};

use super::Desk;
use crate::cli::{Error, forge};
use crate::protocol::api::{Backlog, Inspect};
use crate::protocol::surface::{Call, Findings, Pending};
use crate::protocol::{Card, CardStatus};

const LISTED: usize = 200;

impl Desk {
    pub(super) async fn inspect(&self, card: &str, take: bool) -> Result<Findings, Error> {
        let watcher = forge::known_watcher(&self.board, &self.site).await?;
        let request = self.board.ask(Inspect { card: card.to_owned(), take });
        Ok(forge::beside(watcher.as_ref(), request).await?)
    }

    pub(super) async fn get_task(&self, card: &Card, call: &Call) -> Result<Value, Error> {
        if card.pull_request.is_none() {
            return self.send(call, None).await;
        }
        let findings = self.inspect(&card.id, false).await;
        let mut task = self.send(call, None).await?;
        task["troubles"] = match findings {
            Ok(found) => found.troubles.into_iter().map(|trouble| trouble.name).collect(),
            Err(error) => format!("unknown, since the forge was not read: {error}").into(),
        };
        Ok(task)
    }

    pub(super) async fn list_tasks(
        &self,
        status: Option<CardStatus>,
        call: &Call,
    ) -> Result<Value, Error> {
        if status != Some(CardStatus::Open) {
            self.board.refresh(None, &self.site).await;
            return self.send(call, None).await;
        }
        let pending = self.board.ask(Backlog::default()).await?;
        let mut awaited: Vec<_> = pending.iter().flat_map(|card| &card.awaits).collect();
        awaited.sort();
        awaited.dedup();
        self.list_with_order(awaited, None, call).await
    }

    pub(super) async fn list_subtasks(&self, card: &Card, call: &Call) -> Result<Value, Error> {
        let in_review = card.children.iter().filter(|it| it.status == Some(CardStatus::ReviewPr));
        let awaited = in_review.map(|child| &child.id).collect();
        self.list_with_order(awaited, Some(card.id.clone()), call).await
    }

    /// `awaited` may have been merged a moment ago. One that can't be read has not landed.
    async fn list_with_order(
        &self,
        awaited: Vec<&String>,
        parent: Option<String>,
        call: &Call,
    ) -> Result<Value, Error> {
        for card in awaited {
            let _ = self.inspect(card, false).await;
        }
        let pending = self.board.ask(Backlog { parent, ..Backlog::default() }).await?;
        let open = pending.iter().filter(|it| it.card.status == Some(CardStatus::Open));
        let (ready, waiting): (Vec<_>, Vec<_>) = open.partition(|it| it.obstacle.is_none());
        let reason = |it: &&Pending| json!({ "card": it.card.slug, "reason": it.obstacle });
        let mut list = self.send(call, None).await?;
        list["ready"] = ready.iter().take(LISTED).map(|it| it.card.slug.as_str()).collect();
        list["waiting"] = waiting.iter().take(LISTED).map(reason).collect();
        Ok(list)
    }
}
