//! Merges a child's pull request into its pack's branch, for the pack's session that waits on it.

use std::time::Duration;

use super::crew::Crew;
use super::facts::note_checks;
use super::tracking::Tracked;
use super::{Care, Watcher, stand, words};
use crate::protocol::pack::Landing;
use crate::protocol::{self, Card, Refusal, Standing, Until};
use crate::rules::aftercare::{Ci, Policy, Step};
use crate::rules::card::is_finished;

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
            let result = Ok(protocol::encode(&landing));
            lander.map_or(Ok(()), |waiter| tx.answer(&card.id, waiter, result)).map(|()| None)
        })
    }

    async fn try_to_land(&self, card: &Card) -> Result<Option<Landing>, Refusal> {
        let (Tracked::Open(pull), Some(forge)) = (&self.track(card).await?, self.forge.as_deref())
        else {
            // If a person has merged or cancelled it, the pack goes on.
            let goes_on = is_finished(&self.board.read(|tx| tx.card(&card.id))?);
            let closed = || held("it was closed without being merged".to_owned());
            return Ok(if goes_on { Some(Landing::default()) } else { closed() });
        };
        let look = self.look(forge, pull).await?;
        // On plain git the pod has just run the gates on this very merge.
        let policy = self.policy(true);
        let policy =
            Policy { ci: if self.plain.is_some() { Ci::None } else { policy.ci }, ..policy };
        let step = self.board.write(|tx| {
            let card = note_checks(tx, &card.id, pull, &look.checks)?;
            // It may have been cancelled while the forge was read.
            if is_finished(&card) {
                return Ok(Step::Stand(Standing::default()));
            }
            let facts = look.facts(&card, pull, Some(Until::Merged), Crew::default(), tx.now);
            let step = Care::keep(tx, &card.id, |care| care.memory.decide(&facts, &policy))?;
            if let Step::Stand(standing) = &step {
                stand(tx, &card.id, standing.clone())?;
            }
            Ok(step)
        })?;
        Ok(match step {
            Step::Merge => self
                .ask_to_merge(forge, card, pull)
                .await?
                .map_or(Some(Landing::default()), unmerged),
            Step::Wake(troubles) => {
                Some(Landing { mend: Some(words::wake_up(&troubles, &look.logs)), held: None })
            }
            Step::Ask { question, .. } => held(question),
            Step::Stand(standing) => unmerged(standing),
            Step::RunChecks | Step::Review => None,
        })
    }
}

/// None for as long as it may yet be merged.
fn unmerged(standing: Standing) -> Option<Landing> {
    match standing {
        Standing::Held { reason } => held(reason),
        Standing::Failed { failure, .. } => held(failure.reason),
        _ => None,
    }
}

fn held(reason: String) -> Option<Landing> {
    Some(Landing { mend: None, held: Some(reason) })
}
