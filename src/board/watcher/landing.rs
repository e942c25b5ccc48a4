//! Merges a child's pull request into its pack's branch, for the pack's session that waits on it.

use std::time::Duration;

use super::facts::{Crew, note_checks};
use super::tracking::Tracked;
use super::{Care, Watcher, stand, words};
use crate::protocol::forge::Merge;
use crate::protocol::pack::Landing;
use crate::protocol::{self, Card, Push, Refusal, Standing, Until};
use crate::rules::aftercare::{Ci, Policy, Step};
use crate::rules::card::check_unfinished;

impl Watcher {
    /// Returns when to look again, if the session is still waiting.
    pub(super) async fn land(&self, card: &Card) -> Result<Option<Duration>, Refusal> {
        let landing = match self.try_to_land(card).await {
            // Another try would get the same answer, and the session would wait for ever.
            Err(refusal) if !refusal.is_transient() => held(refusal.error),
            tried => tried?,
        };
        let Some(landing) = landing else { return Ok(Some(self.rules.poll)) };
        self.board.write(|tx| {
            let lander = Care::keep(tx, &card.id, |care| care.lander.take())?;
            let Some((session, request_id)) = lander else { return Ok(None) };
            let result = Some(protocol::encode(&landing));
            let answer = Push::ToolResult { request_id, result, error: None };
            tx.push(&card.id, Some(&session), &answer).map(|()| None)
        })
    }

    async fn try_to_land(&self, card: &Card) -> Result<Option<Landing>, Refusal> {
        let (Tracked::Open(pull), Some(forge)) = (&self.track(card).await?, self.forge.as_deref())
        else {
            // If a person has merged or cancelled it, the pack goes on.
            return Ok(match check_unfinished(&self.board.read(|tx| tx.card(&card.id))?) {
                Ok(()) => held("it was closed without being merged".to_owned()),
                Err(_) => Some(Landing::default()),
            });
        };
        let look = self.look(forge, pull).await?;
        // On plain git the pod has just run the gates on this very merge.
        let policy = self.policy(true);
        let policy =
            Policy { ci: if self.plain.is_some() { Ci::None } else { policy.ci }, ..policy };
        let step = self.board.write(|tx| {
            let card = note_checks(tx, &card.id, pull, &look.checks)?;
            // It may have been cancelled while the forge was read.
            if check_unfinished(&card).is_err() {
                return Ok(Step::Stand(Standing::default()));
            }
            let facts = look.facts(&card, pull, Some(Until::Merged), &Crew::default(), tx.now);
            let step = Care::keep(tx, &card.id, |care| care.memory.decide(&facts, &policy))?;
            if let Step::Stand(standing) = &step {
                stand(tx, &card.id, standing.clone())?;
            }
            Ok(step)
        })?;
        Ok(match step {
            Step::Merge => match forge.merge(pull.number, &pull.head).await? {
                Merge::Done { commit } => {
                    self.note_merge(card, pull, &commit).await?;
                    Some(Landing::default())
                }
                Merge::Held(words) => held(format!("the forge's rules hold it: {words}")),
                Merge::HeadMoved | Merge::NotYet => None,
            },
            Step::Wake(troubles) => {
                Some(Landing { mend: Some(words::wake_up(&troubles, &look.logs)), held: None })
            }
            Step::Stand(Standing::Held { reason }) | Step::Ask { question: reason, .. } => {
                held(reason)
            }
            Step::Stand(Standing::Failed { failure, .. }) => held(failure.reason),
            Step::Stand(_) | Step::RunChecks | Step::Review => None,
        })
    }
}

fn held(reason: String) -> Option<Landing> {
    Some(Landing { mend: None, held: Some(reason) })
}
