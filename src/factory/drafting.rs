//! Has an agent draft the oracle from what the person said.

use super::rules::{briefs, oracle};
use super::{Board, Line};
use crate::disk;
use crate::protocol::subagents::{Assignment, Ending};
use crate::protocol::{Failure, Role};
use crate::rules::text;

impl<B: Board> Line<'_, B> {
    /// Until there is an oracle, or a question for the person.
    pub(super) async fn draft(&self, base: &str) -> Result<(), Failure> {
        let (tree, _in_use) = self.worktree("draft", base).await?;
        let card = &self.lease.card;
        let request = match card.description.starts_with(card.title.trim_end_matches('…')) {
            true => card.description.clone(),
            false => format!("{}\n\n{}", card.title, card.description),
        };
        loop {
            let Some(mut draft) = self.run.borrow().draft.clone().filter(|it| !it.is_asking) else {
                return Ok(());
            };
            (self.tell)(&match &draft.flaw {
                Some(flaw) => format!("Drafting again: {}", text::one_line(flaw, 300)),
                None => "Drafting the oracle.".to_owned(),
            });
            let assignment = Assignment {
                role: Role::Reader,
                known_as: Some(Role::Planner),
                task: briefs::drafter(&request, &self.said().await?, &draft, self.settings()),
                worktree: Some(tree.clone()),
                ..Assignment::default()
            };
            let report = self.hire(format!("drafter-{}", draft.agents + 1), assignment).await?;
            let words = text::normalize(&report.text) + "\n";
            let (draft, may_go_on) = match (report.ending, oracle::parse(words.as_bytes())) {
                (Ending::Done, Ok(_)) => {
                    disk::replace(&self.run.borrow().oracle, &words)?;
                    (None, Ok(()))
                }
                (Ending::NeedsHelp, _) if draft.may_ask(self.settings()) => {
                    draft.on_question(text::head(words.trim(), 16 * 1024));
                    (Some(draft), Ok(()))
                }
                (ending, parsed) => {
                    let flaw = parsed.err().filter(|_| ending == Ending::Done);
                    let flaw = flaw.map(|flaw| format!("{flaw}\n\n")).unwrap_or_default();
                    let may_go_on = draft.on_flaw(flaw + &text::head(words.trim(), 16 * 1024));
                    (Some(draft), may_go_on)
                }
            };
            self.run.borrow_mut().draft = draft;
            self.checkpoint().and(may_go_on)?;
        }
    }
}
