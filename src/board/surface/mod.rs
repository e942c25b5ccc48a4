//! The board's side of a person's own agent: a session's tools and rules, for any card, with no pod.

mod claims;
mod opening;

use serde_json::{Value, json};

use super::store::{Session, Tx};
use super::{Board, leases, tools};
use crate::protocol::api::UseTool;
use crate::protocol::calls::Seen;
use crate::protocol::surface::{self, Call, Caller};
use crate::protocol::tools::{ForceUpdateTaskStatus, Tool, UpdateTask};
use crate::protocol::{Card, CardStatus, Refusal, Role, RunnerMode, USER};
use crate::rules;
pub(super) use claims::{attend, named_card, take_back};

/// Stands where a session's id would, for a call that has no session.
const NO_SESSION: &str = "person";

impl Board {
    pub(super) async fn use_tool(&self, request: UseTool) -> Result<Value, Refusal> {
        let UseTool { caller, name, arguments, seen } = request;
        let call = Call::parse(&name, arguments)?;
        if let Tool::CreatePullRequest(request) = call.tool {
            return self.open_for(&caller, call.card.as_deref(), request, seen).await;
        }
        self.write(|tx| {
            let card = match surface::is_about_a_card(call.tool.name()) {
                true => named_card(tx, &caller, call.card.as_deref())?,
                false => Card::default(),
            };
            match call.tool {
                Tool::StartTask(start) => claims::start(tx, &caller, card, start.base),
                Tool::FinishPlanning(_) => {
                    rules::card::check_unfinished(&card)?;
                    rules::card::check_plan_is_whole(&card)?;
                    Ok(json!({ "next": "The card is ready to be built." }))
                }
                _ => self.as_a_session_would(tx, &caller, card, call, seen),
            }
        })
    }

    pub fn store_own_upload(&self, file: &str, bytes: &[u8]) -> Result<(), Refusal> {
        self.store_upload(NO_SESSION, file, bytes)
    }

    fn as_a_session_would(
        &self,
        tx: &Tx,
        caller: &Caller,
        mut card: Card,
        Call { tool, estimate, .. }: Call,
        seen: Option<Seen>,
    ) -> Result<Value, Refusal> {
        let status = match &tool {
            Tool::UpdateTask(UpdateTask { status, .. }) => *status,
            Tool::ForceUpdateTaskStatus(ForceUpdateTaskStatus { status }) => Some(*status),
            _ => None,
        };
        let status = status.filter(|status| Some(*status) != card.status);
        if status == Some(CardStatus::InProgress) {
            return Err(Refusal::forbidden(
                "a card moves to InProgress with a claim; call start_task",
            ));
        }
        let ends_work = status.is_some() || matches!(tool, Tool::ReportBlocked(_));
        let own = claims::own_lease(tx, caller, &card);
        let mut session = stand_in(tx, caller, &card, own.is_ok())?;
        let own = if ends_work { own? } else { None };
        if let Tool::UpdateTask(UpdateTask { github_branch: Some(branch), .. }) = &tool {
            opening::move_to_branch(tx, caller, &mut card, branch)?;
        }
        if let Some(estimate) = estimate {
            let estimate = Tool::UpdateTaskProperties(estimate);
            tools::perform(self, tx, &mut session, card.clone(), estimate, None, "")?;
            card = tx.card(&card.id)?;
        }
        let result = tools::perform(self, tx, &mut session, card, tool, seen, "")?;
        own.map_or(Ok(()), |lease| leases::release(tx, &lease, None))?;
        Ok(result)
    }
}

/// A session for one call, never stored. It is the card's builder unless someone else is.
fn stand_in(tx: &Tx, caller: &Caller, card: &Card, builds: bool) -> Result<Session, Refusal> {
    let role = if builds { Role::Builder } else { Role::Adhoc };
    let chat = tx.chat(&card.id, None, 20)?;
    let last_word = chat.iter().rfind(|line| line.author == USER || line.author == role.as_str());
    Ok(Session {
        id: NO_SESSION.to_owned(),
        answered: card.question.is_none() && last_word.is_some_and(|line| line.author != USER),
        ..leases::unsaved(tx, &card.id, None, RunnerMode::Task, role, claims::terms(caller))
    })
}
