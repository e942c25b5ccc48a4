//! Gathers the facts that `rules::opening` decides on, and puts its decision into words.

use super::Conversation;
use super::queue::First;
use crate::pod::progress::{Prompt, Transcript};
use crate::pod::prompts;
use crate::pod::subagents::{own, parent};
use crate::pod::transcript::unheard;
use crate::protocol::{Failure, Role};
use crate::rules::opening::{self, Body, CutShort, Memory, Opening, Preface, Start};

impl Conversation {
    /// The first turn of a new agent process, if it has one. `notes` are about the workspace.
    pub(super) async fn opening(
        &self,
        role: Role,
        resumed: Option<&Transcript>,
        notes: Vec<String>,
    ) -> Result<Option<First>, Failure> {
        let (session, progress) = (&self.session, self.session.progress.get().clone());
        let memory = match resumed {
            // Each session of a subagent has its own first prompt, whatever it remembers.
            Some(_) if role.is_subagent() && progress.briefed.is_none() => Memory::Blank,
            Some(_) => Memory::Resumed,
            None if progress.conversation.is_some() && progress.briefed.is_some() => Memory::Lost,
            None => Memory::Blank,
        };
        let mut missed = unheard(resumed, session.welcome.borrow().earlier_messages.clone());
        let is_heard = |turn: &Prompt| unheard(resumed, vec![turn.text.clone()]).is_empty();
        let unfinished = session.welcome.borrow().unfinished
            && matches!(role, Role::Builder | Role::Pack)
            && !progress.owes_ending;
        let cut_short = match &progress.turn {
            Some(turn) if is_heard(turn) => Some(CutShort::Resumable),
            Some(turn) if turn.push.is_some() => Some(CutShort::UnheardMessage),
            Some(_) => Some(CutShort::UnheardPrompt),
            // Another pod took a message, and ended before it could store the turn.
            None if resumed.is_some() && progress.briefed.is_none() && !missed.is_empty() => {
                Some(CutShort::Resumable)
            }
            None if unfinished && self.queue.is_empty() => Some(CutShort::Resumable),
            None => None,
        };
        let Some(Opening { preface, body }) = opening::decide(Start {
            role,
            briefed: progress.briefed,
            memory,
            cut_short,
            handed_over: !unfinished && self.is_handed_over().await,
            has_mail: !self.queue.is_empty(),
        }) else {
            return Ok(None);
        };
        if memory == Memory::Lost {
            session.chat("The agent's transcript is gone, so it starts afresh from the card.");
            session.progress.update(|progress| progress.briefed = None);
        }

        let again = progress.turn.filter(|_| body == Body::Again);
        missed.retain(|text| again.as_ref().is_none_or(|turn| !turn.text.contains(text)));
        let mut news = notes;
        news.extend(missed.iter().map(|text| prompts::earlier_message(text)));
        news.extend(parent::take_stock(session).await?);
        let preface = match preface {
            Preface::None => String::new(),
            Preface::News => news.join("\n\n"),
            Preface::Card => match own::first_prompt(session, resumed.is_some(), &news) {
                Some(task) => task,
                None => {
                    prompts::brief(role, &session.card(), &session.keeper.workspace()?.pin, &news)
                }
            },
        };
        Ok(Some(match (body, again) {
            (Body::NextMessage, _) => First::BeforeMessage(preface),
            (Body::GoOn, _) => First::Turn(Prompt::own(prompts::GO_ON).prefaced(&preface)),
            (_, Some(turn)) => First::Turn(turn.prefaced(&preface)),
            (_, None) => First::Turn(Prompt::own(preface)),
        }))
    }
}
