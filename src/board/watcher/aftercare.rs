//! Does what `rules::aftercare` decides.

use std::time::Duration;

use super::crew::{Crew, dismiss_spent_reviewers};
use super::facts::{Look, note_checks, read_labels};
use super::{Care, Watcher, stand, words};
use crate::board::children;
use crate::board::store::{Session, Tx};
use crate::board::{leases, packs};
use crate::forge::Forge;
use crate::protocol::forge::{Merge, Pull};
use crate::protocol::{Card, CardStatus, Failure, Push, Refusal, Stage, Standing};
use crate::rules::aftercare::{self, Step, Trouble};
use crate::rules::card::is_finished;
use crate::rules::{rights, text};

impl Watcher {
    /// Returns when to look again.
    pub(super) async fn care_for(&self, card: &Card, pull: &Pull) -> Result<Duration, Refusal> {
        let Some(forge) = self.forge.as_deref() else { return Ok(self.rules.poll) };
        self.pass_on_report(&card.id, pull.number).await?;
        let look = self.look(forge, pull).await?;
        if self.board.write(|tx| self.act(tx, &card.id, pull, &look))? {
            self.merge(forge, &card.id, pull, look).await?;
        }
        Ok(self.rules.poll)
    }

    /// For a pull request whose pod has ended: starts another if there is news for its builder.
    pub(super) async fn revive_if_needed(&self, card: &Card, pull: &Pull) -> Result<(), Refusal> {
        let Some(forge) = self.forge.as_deref() else { return Ok(()) };
        let look = self.look(forge, pull).await?;
        self.board.write(|tx| {
            let card = note_checks(tx, &card.id, pull, &look.checks)?;
            let Care { memory, revived_for, .. } = tx.care(&card.id)?;
            let facts = look.facts(&card, pull, None, Crew::default(), tx.now);
            let is_free = card.status == Some(CardStatus::ReviewPr)
                && tx.lease_of(&card.id)?.is_none()
                && !packs::is_in_active(tx, &card)?;
            // A pod that can't start must not be launched again and again for the same news.
            let news = memory.news(&facts).filter(|_| is_free);
            if news.is_some() && news != revived_for {
                leases::enqueue(tx, &card.id)?;
                // No person has stepped in, so the rounds go on from where they were.
                Care::keep(tx, &card.id, |care| (care.memory, care.revived_for) = (memory, news))?;
            }
            Ok(())
        })
    }

    async fn pass_on_report(&self, id: &str, number: u64) -> Result<(), Refusal> {
        let report = self.board.read(|tx| tx.care::<Care>(id))?.report;
        let Some((plain, report)) = self.plain.as_ref().zip(report) else { return Ok(()) };
        plain.record_check(number, &report.head, &report.base, report.passed, &report.log)?;
        self.board
            .write(|tx| Care::keep(tx, id, |care| drop(care.report.take_if(|now| *now == report))))
    }

    /// Decides on the board as it is now, and says whether to merge.
    fn act(&self, tx: &Tx, id: &str, pull: &Pull, look: &Look) -> Result<bool, Refusal> {
        let (card, care) = (note_checks(tx, id, pull, &look.checks)?, tx.care::<Care>(id)?);
        // A person may have ended the card while the forge was read.
        let is_ours = !is_finished(&card) && card.question.is_none() && care.wanted.is_none();
        let Some(lease) = tx.lease_of(id)?.filter(|_| is_ours) else { return Ok(false) };
        dismiss_spent_reviewers(tx, &lease, &pull.head)?;
        let crew = Crew::of(tx, &lease, &pull.head)?;
        if !crew.builder_is_busy {
            reply_if_owed(tx, &card, &care)?;
        }
        let facts = look.facts(&card, pull, lease.terms.until, crew, tx.now);
        let policy = self.policy(packs::is_in_active(tx, &card)?);
        let (step, round) =
            Care::keep(tx, id, |care| (care.memory.decide(&facts, &policy), care.memory.rounds()))?;
        let waiting = |on: &str| stand(tx, id, Standing::Waiting { on: on.to_owned() });
        match step {
            Step::Merge => return Ok(true),
            Step::Stand(standing) => stand(tx, id, standing)?,
            Step::RunChecks => {
                let asked = tx
                    .unhandled(&lease.id, 0, u32::MAX)?
                    .iter()
                    .any(|(_, push)| matches!(push, Push::RunChecks { .. }));
                if !asked && care.report.is_none() {
                    tx.push(id, Some(&lease.id), &Push::RunChecks { head: pull.head.clone() })?;
                }
                waiting("the gates on the merge result")?;
            }
            Step::Review => {
                children::reviewer(tx, &lease, &pull.head)?;
                waiting("the reviewer")?;
            }
            Step::Wake(troubles) => {
                self.wake(tx, &card, &lease, &troubles, look, round)?;
                waiting("the builder")?;
            }
            Step::Ask { question, job_url } => ask_a_person(tx, card.clone(), &question, job_url)?,
        }
        Ok(false)
    }

    fn wake(
        &self,
        tx: &Tx,
        card: &Card,
        lease: &Session,
        troubles: &[Trouble],
        look: &Look,
        round: u32,
    ) -> Result<(), Refusal> {
        let names = text::some_of(&troubles.iter().map(Trouble::name).collect::<Vec<_>>());
        tx.note(
            &card.id,
            &format!("Waking the builder, round {round} of {}: {names}.", self.rules.rounds),
        )?;
        let is_red = troubles.iter().any(|trouble| matches!(trouble, Trouble::Red(_)));
        if troubles.iter().any(|trouble| matches!(trouble, Trouble::Remark(_) | Trouble::Review(_)))
        {
            let last_line = tx.chat(&card.id, None, 1)?.pop().map_or(0, |line| line.id);
            Care::keep(tx, &card.id, |care| care.reply_after = Some(last_line))?;
        }
        // What failed on the merge result can be seen only with the base merged in.
        let needs_base = troubles.contains(&Trouble::Conflict) || (is_red && self.plain.is_some());
        let message = Push::Message {
            text: words::wake_up(troubles, &look.logs),
            source: Some(if is_red || needs_base { "ci" } else { "review" }.to_owned()),
            pull: card.base_branch.clone().filter(|_| needs_base).into_iter().collect(),
        };
        tx.push(&card.id, Some(&children::builder(tx, lease)?.id), &message)
    }

    /// The labels are read once more, last of all, and the forge itself refuses a head that moved.
    async fn merge(
        &self,
        forge: &dyn Forge,
        id: &str,
        pull: &Pull,
        look: Look,
    ) -> Result<(), Refusal> {
        let look = Look { labels: read_labels(forge, pull.number).await, ..look };
        let (card, objection) = self.board.read(|tx| {
            let (card, lease) = (tx.card(id)?, tx.lease_of(id)?);
            let gone = Standing::default();
            let Some(lease) = lease.filter(|_| card.status == Some(CardStatus::ReviewPr)) else {
                return Ok((card, Some(gone)));
            };
            let crew = Crew::of(tx, &lease, &pull.head)?;
            let hold = aftercare::reason_to_hold(&look.facts(
                &card,
                pull,
                lease.terms.until,
                crew,
                tx.now,
            ));
            let objection = hold
                .map(|reason| Standing::Held { reason })
                .or(crew.builder_is_busy.then_some(gone));
            Ok((card, objection))
        })?;
        let unmerged = match objection {
            None => self.ask_to_merge(forge, &card, pull).await?,
            objection => objection,
        };
        unmerged.map_or(Ok(()), |standing| self.board.write(|tx| stand(tx, id, standing)))
    }

    /// Returns where the pull request stands, if the forge has not merged it.
    pub(super) async fn ask_to_merge(
        &self,
        forge: &dyn Forge,
        card: &Card,
        pull: &Pull,
    ) -> Result<Option<Standing>, Refusal> {
        Ok(Some(match forge.merge(pull.number, &pull.head).await? {
            Merge::Done { commit } => {
                return self.note_merge(card, pull, &commit).await.map(|_| None);
            }
            Merge::Held(words) => {
                Standing::Held { reason: format!("the forge's rules hold it: {words}") }
            }
            Merge::HeadMoved | Merge::NotYet => Standing::Waiting { on: "the forge".to_owned() },
        }))
    }
}

fn ask_a_person(
    tx: &Tx,
    mut card: Card,
    question: &str,
    job_url: Option<String>,
) -> Result<(), Refusal> {
    let question = job_url.as_ref().map_or(question.to_owned(), |url| format!("{question} {url}"));
    tx.note(&card.id, &question)?;
    if let Some(pull) = card.pull_request.as_mut().filter(|_| job_url.is_some()) {
        let failure = Failure::permanent(Stage::Ci, &question);
        pull.standing = Standing::Failed { failure, job_url };
    }
    tx.save_card(&Card { status: Some(CardStatus::Open), question: Some(question), ..card })
}

/// What the builder said after a review woke it goes on the pull request.
fn reply_if_owed(tx: &Tx, card: &Card, care: &Care) -> Result<(), Refusal> {
    let Some((after, pull)) = care.reply_after.zip(card.pull_request.as_ref()) else {
        return Ok(());
    };
    let lines = tx.chat(&card.id, None, 100)?.into_iter();
    let by_builder = |author: &str| author.parse().is_ok_and(rights::speaks_for_card);
    let said: Vec<_> = lines
        .filter(|line| line.id > after && by_builder(&line.author))
        .map(|line| line.text)
        .collect();
    let reply = words::reply(&said, &pull.head);
    Care::update(tx, &card.id, |care| {
        care.reply_after = None;
        care.comments.push(reply);
    })
}
