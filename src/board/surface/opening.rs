//! A pull request from a branch that a person's own agent has pushed.

use std::time::Duration;

use serde_json::Value;

use super::claims;
use crate::board::store::{Terms, Tx};
use crate::board::{Board, leases, tools};
use crate::process;
use crate::protocol::calls::Seen;
use crate::protocol::surface::Caller;
use crate::protocol::tools::{CreatePullRequest, Tool};
use crate::protocol::{Card, Push, Refusal, Role, RunnerMode, Standing};
use crate::rules::{self, text};

/// Less than a client waits for an answer.
const PATIENCE: Duration = Duration::from_secs(100);

impl Board {
    /// It holds the card's lease until the forge has answered, so no run begins meanwhile.
    pub(super) async fn open_for(
        &self,
        caller: &Caller,
        card: Option<&str>,
        request: CreatePullRequest,
        seen: Option<Seen>,
    ) -> Result<Value, Refusal> {
        let call = process::unique();
        let (lease, borrowed) = self.write(|tx| {
            let id = claims::named_card(tx, caller, card)?.id;
            leases::clear_abandoned(tx, &id)?;
            let mut card = tx.card(&id)?;
            card.forget_closed_pull();
            if let Some(branch) = &request.head {
                move_to_branch(tx, caller, &mut card, branch)?;
            }
            let own = claims::own_lease(tx, caller, &card)?;
            let (borrowed, holder) = (own.is_none(), process::this_process());
            let terms = Terms { holder, ..claims::terms(caller) };
            let borrow = || leases::open(tx, &id, None, RunnerMode::Task, Role::Builder, terms);
            let mut lease = own.map_or_else(borrow, Ok)?;
            let tool = Tool::CreatePullRequest(request);
            tools::perform(self, tx, &mut lease, card, tool, seen, &call)?;
            Ok((lease, borrowed))
        })?;
        // On a task of its own, so that the lease ends even if the caller hangs up.
        let board = self.clone();
        let finish = tokio::spawn(async move {
            let result = board.result_of(&lease.id, &call).await;
            if result.is_ok() || borrowed {
                board.write(|tx| leases::release(tx, &lease, None))?;
            }
            result
        });
        finish.await.map_err(Refusal::internal)?
    }

    async fn result_of(&self, session: &str, call: &str) -> Result<Value, Refusal> {
        let answer = |(_, push)| match push {
            Push::ToolResult { request_id, result, error } if request_id == call => {
                Some(result.ok_or_else(|| Refusal::conflict(error.unwrap_or_default())))
            }
            _ => None,
        };
        let look = |tx: &Tx| {
            let result = tx.unhandled(session, 0, u32::MAX)?.into_iter().find_map(answer);
            let is_over = result.is_some() || !tx.session(session)?.live;
            Ok((result, is_over))
        };
        let silent = "the forge has given no answer to this call; read the card, and try again";
        self.wait_for(PATIENCE, look).await?.unwrap_or_else(|| Err(Refusal::unreachable(silent)))
    }
}

/// People name their own branches, so the card follows.
pub(super) fn move_to_branch(
    tx: &Tx,
    caller: &Caller,
    card: &mut Card,
    branch: &str,
) -> Result<(), Refusal> {
    if card.branch.as_deref() == Some(branch) {
        return Ok(());
    }
    claims::own_lease(tx, caller, card)?;
    if !text::is_branch_name(branch) {
        return Err(Refusal::invalid(format!("{branch:?} is not a branch name")));
    }
    let is_it = |name: &Option<String>| name.as_deref() == Some(branch);
    let cards = tx.cards()?;
    let is_unfinished = |card: &&Card| !rules::card::is_finished(card);
    let why_not = if card.pull_request.as_ref().is_some_and(|it| it.standing != Standing::Closed) {
        "its pull request is from that one".to_owned()
    } else if !card.children.is_empty() {
        "its children are based on that one".to_owned()
    } else if let Some(other) = cards.iter().filter(is_unfinished).find(|it| is_it(&it.branch)) {
        format!("{branch} belongs to {}", other.slug)
    } else if cards.iter().any(|other| is_it(&other.base_branch)) {
        format!("{branch} is a base")
    } else {
        card.branch = Some(branch.to_owned());
        return tx.save_card(card);
    };
    let (slug, own) = (&card.slug, card.branch.as_deref().unwrap_or_default());
    Err(Refusal::conflict(format!("{slug} stays on the branch {own}, since {why_not}")))
}
