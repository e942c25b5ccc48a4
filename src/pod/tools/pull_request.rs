//! `create_pull_request`, for the agent that calls it and for the daemon that finishes for one.

use std::cell::Cell;
use std::rc::Rc;

use serde_json::{Value, json};

use crate::pod::pack;
use crate::pod::session::Session;
use crate::protocol::calls::Seen;
use crate::protocol::tools::{CreatePullRequest, Tool};
use crate::protocol::{Failure, Refusal, limits};
use crate::rules::turn::Setbacks;
use crate::rules::{self, card::check_named};
use crate::workspace::PublishError;

pub enum Declined {
    /// The call itself was wrong, and nothing was done.
    Refused(Refusal),
    NoDiff,
    Interrupted,
    /// What to mend before the next try.
    Setback(String),
    Failed(Failure),
}

impl From<Declined> for Refusal {
    fn from(declined: Declined) -> Self {
        match declined {
            Declined::Refused(refusal) => refusal,
            Declined::NoDiff => Self::conflict(rules::card::NO_DIFF),
            Declined::Interrupted => Self::conflict("a person has interrupted this turn"),
            Declined::Setback(reason) => {
                Self::conflict(format!("{reason}\nThen call create_pull_request again."))
            }
            Declined::Failed(Failure { stage, reason, .. }) => Self::conflict(format!(
                "{reason}\n\nThe run has failed at {stage}, and its work is saved. End your turn."
            )),
        }
    }
}

/// With `keep_text`, a pull request that exists keeps its title and body.
pub async fn open(
    session: &Rc<Session>,
    request: CreatePullRequest,
    keep_text: bool,
) -> Result<Value, Declined> {
    let _only = session.git_turn.lock().await;
    if let Some(failure) = session.doomed.borrow().clone() {
        return Err(Declined::Failed(failure));
    }
    let result = publish_and_record(session, request, keep_text).await;
    if let Err(Declined::Failed(failure)) = &result {
        session.doomed.send_replace(Some(failure.clone()));
    }
    result
}

async fn publish_and_record(
    session: &Session,
    request: CreatePullRequest,
    keep_text: bool,
) -> Result<Value, Declined> {
    let workspace = session.keeper.workspace().map_err(Declined::Failed)?;
    let (pin, child) = (&workspace.pin, pack::in_hand(session));
    let (route, base, published) = match &child {
        None => (workspace.route(), &pin.base, session.progress.get().published.clone()),
        Some(child) => {
            pack::check_wanted(session, child).await.map_err(Declined::Refused)?;
            (child.route(&workspace), &pin.branch, child.published.clone())
        }
    };
    let request = complete(request, &route.branch, base).map_err(Declined::Refused)?;
    let gating = Cell::new(false);
    let announce = |name: &str, detail: &str| {
        gating.set(name == "gate");
        session.activity(name, detail);
    };
    let finished = tokio::select! {
        biased;
        () = session.interruption() => None,
        result = workspace.publish(&route, &request.title, published.as_deref(), announce) => Some(result),
    };
    let Some(result) = finished else {
        if gating.get()
            && let Err(failure) = workspace.abandon_gates().await
        {
            tracing::warn!("what the gates wrote was not noted: {failure}");
        }
        return Err(Declined::Interrupted);
    };
    let publication = match result {
        Ok(publication) => publication,
        Err(PublishError::NoDiff) => return Err(Declined::NoDiff),
        Err(PublishError::Fatal(failure)) => return Err(Declined::Failed(failure)),
        Err(PublishError::Setback(stage, reason)) => {
            let left = session.setbacks.borrow_mut().record(stage);
            session.activity("setback", reason.lines().next().unwrap_or_default());
            return Err(match left {
                0 => Declined::Failed(Failure::permanent(stage, reason)),
                _ => Declined::Setback(format!("{reason}\n\nFix the cause. Tries left: {left}.")),
            });
        }
    };
    session.setbacks.replace(Setbacks::default());
    session.credentials.proved_good();
    session.mention_withheld(&publication.withheld);

    let seen = Seen::Pushed { head: publication.head.clone(), keep_text };
    let recorded = match child {
        Some(child) if child.branch.is_none() => {
            Ok(json!({ "next": "It is on the pack's branch. End your turn." }))
        }
        _ => super::ask_board(session, &Tool::CreatePullRequest(request), Some(seen)).await,
    };
    let mut result = recorded.map_err(|refusal| {
        let reason =
            format!("the branch is pushed, but the pull request was not opened: {refusal}");
        Declined::Failed(Failure { reason, ..Failure::of_board(refusal) })
    })?;
    session.progress.update(|progress| {
        let published =
            progress.child.as_mut().map_or(&mut progress.published, |it| &mut it.published);
        (*published, progress.just_published) = (Some(publication.head.clone()), true);
        // It has gone back to work, whatever it said before.
        progress.concluded = false;
    });
    if let Some(fields) = result.as_object_mut() {
        fields.insert("head".to_owned(), publication.head.into());
        fields.entry("ci").or_insert("unknown".into());
        if !publication.withheld.is_empty() {
            fields.insert("notCommitted".to_owned(), publication.withheld.into());
        }
    }
    Ok(result)
}

/// Checks the request, and fills in the only head and base that it may have.
fn complete(
    request: CreatePullRequest,
    branch: &str,
    base: &str,
) -> Result<CreatePullRequest, Refusal> {
    check_named("branch", request.head.as_deref().unwrap_or(branch), branch)?;
    check_named("base", request.base.as_deref().unwrap_or(base), base)?;
    limits::check_text("the pull request's body", &request.body)?;
    let title = rules::card::pull_title(&request.title)?;
    Ok(CreatePullRequest { title, head: Some(branch.into()), base: Some(base.into()), ..request })
}
