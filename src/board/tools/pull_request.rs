//! The tools that open a card's pull request, explain it and review it.

use serde_json::Value;

use super::{Action, unseen};
use crate::board::packs;
use crate::board::watcher::{Care, Wanted};
use crate::protocol::calls::{self, Seen};
use crate::protocol::tools::{CreatePullRequest, PublishReviewGuide, SubmitReview};
use crate::protocol::{Guide, PullRequest, Refusal, Review, Role};
use crate::rules;

impl Action<'_> {
    /// The forge is slow, so the watcher opens it and the result follows as a push.
    pub(super) fn open_pull_request(
        &mut self,
        request: CreatePullRequest,
    ) -> Result<Value, Refusal> {
        let Some(Seen::Pushed { head, keep_text }) = self.seen.take() else {
            return Err(unseen("the push"));
        };
        let CreatePullRequest { title, body, head: branch, base } = request;
        let child = packs::in_hand(self.tx, &self.card.id)?;
        if let Some(child) =
            child.filter(|it| self.session.role == Role::Pack && it.branch == branch)
        {
            self.card = child;
        }
        self.card.base_branch = self.card.base_branch.take().or(base.clone());
        if branch != self.card.branch || base != self.card.base_branch {
            return Err(Refusal::forbidden(
                "a pull request goes from the card's branch to the card's base",
            ));
        }
        self.tx.save_card(&self.card)?;
        let old = self.card.pull_request.take().filter(|_| keep_text);
        let (title, body) = old.map_or((title, body), |old| (old.title, old.body));
        let body = rules::pack::with_skipped(&body, &self.card);
        let caller = Some(self.waiter());
        Care::update(self.tx, &self.card.id, |care| {
            care.wanted = Some(Wanted { title, body, head, caller })
        })?;
        Ok(calls::pending())
    }

    pub(super) fn publish_guide(&mut self, guide: PublishReviewGuide) -> Result<(), Refusal> {
        let PublishReviewGuide { overview, sections } = guide;
        self.on_pull_request(|pull, head| {
            pull.guide = Some(Guide { overview, sections, stale: head != pull.head, head });
        })
    }

    pub(super) fn review(&mut self, review: SubmitReview) -> Result<(), Refusal> {
        let SubmitReview { verdict, body } = review;
        let text = format!("Review: {verdict}\n\n{body}");
        self.post(&text)?;
        Care::update(self.tx, &self.card.id, |care| care.comments.push(text))?;
        self.on_pull_request(|pull, head| pull.review = Some(Review { verdict, body, head }))
    }

    fn on_pull_request(
        &mut self,
        change: impl FnOnce(&mut PullRequest, String),
    ) -> Result<(), Refusal> {
        let none = || Refusal::conflict("the card has no pull request yet");
        let pull = self.card.pull_request.as_mut().ok_or_else(none)?;
        let Some(Seen::Commit { head }) = self.seen.take() else {
            return Err(unseen("the commit"));
        };
        change(pull, head);
        self.tx.tend(&self.card.id);
        self.tx.save_card(&self.card)
    }
}
