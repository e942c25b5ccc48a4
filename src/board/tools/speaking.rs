//! The tools through which an agent speaks to the card's people.

use serde_json::{Value, json};

use super::{Action, titled, unseen};
use crate::protocol::calls::{self, Seen};
use crate::protocol::tools::{CreateSuggestion, ToolName};
use crate::protocol::{self, CardStatus, Refusal};
use crate::rules::{rights, text};

/// How much of a handover or a question is kept on the card itself. The chat has all of it.
const KEPT_BYTES: usize = 16 * 1024;

impl Action<'_> {
    pub(super) fn say(&mut self, message: &str) -> Result<(), Refusal> {
        self.post(message)?;
        if rights::speaks_for_card(self.session.role) {
            self.session.answered = true;
            self.card.notes = Some(text::head(message, KEPT_BYTES));
            self.tx.save_card(&self.card)?;
        }
        Ok(())
    }

    pub(super) fn suggest(&self, idea: CreateSuggestion) -> Result<(), Refusal> {
        let text = titled(&idea.title, idea.description)?;
        self.tx.post(&self.card.id, "suggestion", text.trim_end())
    }

    pub(super) fn ask(&mut self, question: &str) -> Result<Value, Refusal> {
        let run_by_code = self.session.subagent.as_ref().is_some_and(|it| it.parent.is_none());
        let alone = self.session.terms.unattended || run_by_code;
        if alone && rights::has_tool(self.session.role, ToolName::CallerPing) {
            return Err(Refusal::conflict("there is no person to ask; use caller_ping"));
        }
        if alone && rights::has_tool(self.session.role, ToolName::SubmitReview) {
            return Err(Refusal::conflict("there is no one to ask; put your doubt in the review"));
        }
        if self.session.terms.unattended {
            return self.block("There is no one to ask in this run.", question);
        }
        if self.session.asking.replace(self.request_id.to_owned()).is_some()
            && self.card.question.as_deref() != Some(question)
        {
            return Err(Refusal::conflict(
                "your last question has no answer yet; ask one at a time",
            ));
        }
        self.card.question = Some(text::head(question, KEPT_BYTES));
        self.tx.save_card(&self.card)?;
        self.post(question)?;
        Ok(calls::pending())
    }

    pub(super) fn block(&mut self, reason: &str, question: &str) -> Result<Value, Refusal> {
        self.card.question = Some(text::head(question, KEPT_BYTES));
        (self.card.status, self.session.answered) = (Some(CardStatus::Open), false);
        self.tx.save_card(&self.card)?;
        self.post(&format!("Blocked. {reason}\n\n{question}"))?;
        Ok(json!({ "blocked": true, "next": "The card is back with a person. End your turn." }))
    }

    pub(super) fn attach(&mut self, path: &str) -> Result<Value, Refusal> {
        let Some(Seen::Uploaded { file }) = &self.seen else { return Err(unseen("the file")) };
        let name = text::one_line(path.rsplit('/').next().unwrap_or(path), 200);
        let attachment = self.board.keep_upload(self.tx, self.session, file, name)?;
        self.session.answered |= rights::speaks_for_card(self.session.role);
        if let Some(subagent) = &mut self.session.subagent {
            subagent.attachments.push(attachment.clone());
        }
        self.post(&format!("Attached {} ({} bytes).", attachment.name, attachment.bytes))?;
        Ok(protocol::encode(&attachment))
    }
}
