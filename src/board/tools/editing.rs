//! The tools that change a card, or add a child to it.

use serde_json::{Value, json};

use super::{Action, is_answered, titled};
use crate::board::{cards, children, leases, packs};
use crate::protocol::api::NewCard;
use crate::protocol::calls::Seen;
use crate::protocol::tools::{CreateSubtask, UpdateTask, UpdateTaskProperties};
use crate::protocol::{CardStatus, Refusal, Role};
use crate::rules::{self, text};

impl Action<'_> {
    pub(super) fn update(&mut self, update: UpdateTask) -> Result<Value, Refusal> {
        let mut card =
            update.task_id.as_deref().map_or(Ok(self.card.clone()), |name| self.tx.card(name))?;
        let is_own = card.id == self.card.id;
        if !is_own && card.parent_task_id.as_ref() != Some(&self.card.id) {
            return Err(Refusal::forbidden(
                "a session edits only its own card and that card's children",
            ));
        }
        if update.github_branch.is_some() && update.github_branch != card.branch {
            return Err(Refusal::forbidden("a session can't move a card to another branch"));
        }
        card.title = update.title.map_or(card.title, |title| text::one_line(&title, usize::MAX));
        card.description = update.description.as_deref().map_or(card.description, text::normalize);
        card.plan = update.plan.as_deref().map(text::normalize).or(card.plan);
        rules::card::check_size(&card)?;
        self.tx.save_card(&card)?;
        if let Some(after) = &update.after {
            cards::order(self.tx, &mut card, after)?;
        }
        match update.status.filter(|status| Some(*status) != card.status) {
            Some(status) if !is_own && self.session.role == Role::Pack => packs::move_child(
                self.tx,
                self.card.clone(),
                self.waiter(),
                card,
                status,
                self.seen.as_ref(),
            ),
            Some(_) if !is_own => Err(Refusal::forbidden("a child's status follows its own work")),
            Some(_) if self.session.role == Role::Planner => {
                Err(Refusal::forbidden(rules::card::PLANNERS_SET_NO_STATUS))
            }
            Some(status) => self.complete(status).map(|()| json!({})),
            None => Ok(json!({})),
        }
    }

    pub(super) fn complete(&mut self, status: CardStatus) -> Result<(), Refusal> {
        if self.card.status == Some(status) {
            return Ok(());
        }
        rules::card::check_status_request(status)?;
        let has_diff = self.seen != Some(Seen::NoDiff) || self.card.pull_request.is_some();
        rules::card::check_complete(has_diff, is_answered(self.tx, self.session)?)?;
        self.session.completed_card = true;
        leases::set_status(self.tx, &self.card.id, status)
    }

    pub(super) fn estimate(&mut self, given: UpdateTaskProperties) -> Result<(), Refusal> {
        if let Some(risk) = given.risk {
            rules::card::check_risk(self.card.risk, risk)?;
        }
        if given.story_points == Some(0) {
            return Err(Refusal::invalid("storyPoints starts at 1"));
        }
        self.card.story_points = given.story_points.or(self.card.story_points);
        self.card.risk = given.risk.or(self.card.risk);
        self.tx.save_card(&self.card)
    }

    pub(super) fn finish_planning(&mut self) -> Result<Value, Refusal> {
        rules::card::check_plan_is_whole(&self.card)?;
        let builds = children::hand_over(self.tx, self.session)?;
        let next = if builds { "The build starts now." } else { "A person will start the build." };
        Ok(json!({ "next": format!("{next} End your turn.") }))
    }

    pub(super) fn add_child(&self, subtask: CreateSubtask) -> Result<Value, Refusal> {
        let new = NewCard {
            text: titled(&subtask.title, subtask.description)?,
            plan: subtask.plan,
            after: subtask.after.unwrap_or_default(),
            parent: Some(self.card.id.clone()),
            ..NewCard::default()
        };
        let child = cards::create(self.tx, new)?;
        Ok(json!({ "id": child.id, "slug": child.slug }))
    }
}
