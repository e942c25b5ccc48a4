//! One look at a pull request that no pod is looking after, for whoever may take it up.

use std::convert::Infallible;

use super::crew::Crew;
use super::facts::note_checks;
use super::{Care, Tracked, Watcher, words};
use crate::protocol::Refusal;
use crate::protocol::api::Inspect;
use crate::protocol::surface::{Finding, Findings};
use crate::rules::aftercare::Trouble;

impl Watcher {
    pub(super) async fn inspect_on_request(&self) -> Infallible {
        self.board.0.inspections.serve(async |request| self.inspect(request).await).await
    }

    async fn inspect(&self, Inspect { card, take }: Inspect) -> Result<Findings, Refusal> {
        let card = self.board.read(|tx| tx.card(&card))?;
        let (Tracked::Open(pull), Some(forge)) = (self.track(&card).await?, self.forge.as_deref())
        else {
            return Ok(Findings::default());
        };
        let look = self.look(forge, &pull).await?;
        let troubles = self.board.write(|tx| {
            let card = note_checks(tx, &card.id, &pull, &look.checks)?;
            let facts = look.facts(&card, &pull, None, Crew::default(), tx.now);
            Care::keep(tx, &card.id, |care| {
                let troubles = care.memory.untold(&facts);
                if take {
                    care.memory.tell(&troubles);
                }
                troubles
            })
        })?;
        let finding = |trouble: &Trouble| Finding {
            id: format!("{} {}", pull.head, trouble.id()),
            name: trouble.name(),
        };
        Ok(Findings {
            account: words::account(&troubles, &look.logs),
            troubles: troubles.iter().map(finding).collect(),
        })
    }
}
