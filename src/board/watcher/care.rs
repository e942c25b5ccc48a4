//! What the board keeps about a card's pull request between two looks at the forge.

use serde::{Deserialize, Serialize};

use crate::board::store::{Tx, Waiter};
use crate::protocol::{CheckReport, Failure, Refusal, Stage, Standing};
use crate::rules::aftercare::Memory;

/// A forge that refuses this often in a row will not come round by itself.
const REFUSALS: u32 = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Care {
    pub memory: Memory,
    /// A `create_pull_request` that the forge has yet to hear of.
    pub wanted: Option<Wanted>,
    /// The pod's run of the gates, which the forge has yet to hear of.
    pub report: Option<CheckReport>,
    /// The title and body that the forge was last given.
    pub shown: Option<(String, String)>,
    /// Comments that the forge has yet to be given.
    pub comments: Vec<String>,
    /// People's comments woke the builder, and its chat lines after this one are the reply.
    pub reply_after: Option<i64>,
    /// The news for which a pod was last launched.
    pub revived_for: Option<String>,
    /// The pack's call that waits for this child to be merged.
    pub lander: Option<Waiter>,
    pub pack: crate::board::packs::Memory,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wanted {
    pub title: String,
    pub body: String,
    pub head: String,
    /// None once the process that made the call has gone.
    pub caller: Option<Waiter>,
}

impl Care {
    /// Changes a card's record, and has the watcher look at the card.
    pub fn update<T>(
        tx: &Tx,
        card: &str,
        change: impl FnOnce(&mut Self) -> T,
    ) -> Result<T, Refusal> {
        tx.tend(card);
        Self::keep(tx, card, change)
    }

    /// The process that made them has gone.
    pub fn forget_calls_of(&mut self, session: &str) {
        let callers = self.wanted.iter_mut().map(|wanted| &mut wanted.caller);
        for caller in callers.chain([&mut self.lander]) {
            caller.take_if(|waiter| waiter.session == session);
        }
    }

    /// For what gives the watcher nothing to do, as its own changes don't.
    pub fn keep<T>(tx: &Tx, card: &str, change: impl FnOnce(&mut Self) -> T) -> Result<T, Refusal> {
        let before: Self = tx.care(card)?;
        let mut care = before.clone();
        let result = change(&mut care);
        if care != before {
            tx.save_care(card, &care)?;
        }
        Ok(result)
    }
}

/// What could not be read is never green: the run waits, or fails if the forge keeps refusing.
pub(super) fn note_outage(
    tx: &Tx,
    card: &str,
    refusal: &Refusal,
    tries: u32,
) -> Result<(), Refusal> {
    let standing = if refusal.is_transient() || tries < REFUSALS {
        Standing::Waiting { on: format!("the forge: {refusal}") }
    } else {
        Standing::Failed { failure: Failure::permanent(Stage::Forge, refusal), job_url: None }
    };
    super::stand(tx, card, standing)
}
