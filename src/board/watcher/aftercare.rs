//! Gathers the facts about an open pull request, and does what `rules::aftercare` decides.

use std::time::Duration;

use super::{Care, Watcher, stand, words};
use crate::board::leases;
use crate::board::store::{Session, Tx};
use crate::forge::Forge;
use crate::protocol::forge::{Check, CheckState, Checks, Merge, Pull, Remark};
use crate::protocol::{
    Card, CardStatus, Failure, Push, Refusal, Role, Stage, Standing, Status, Until,
};
use crate::rules::aftercare::{self, Ci, Facts, Step, Trouble};
use crate::rules::text;

/// A wake-up holds the logs of this many red jobs, and names the rest.
const LOGS: usize = 5;

const SHOWN_CHECKS: usize = 200;

/// One look at the forge.
struct Look {
    checks: Checks,
    remarks: Vec<Remark>,
    labels: Result<Vec<String>, String>,
    /// The ends of the red jobs' logs, by check id.
    logs: Vec<(String, String)>,
}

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
            let memory = tx.care::<Care>(&card.id)?.memory;
            let facts = look.facts(&card, pull, None, &Crew::default(), tx.now);
            let is_free =
                card.status == Some(CardStatus::ReviewPr) && tx.lease_of(&card.id)?.is_none();
            // A pod that can't start must not be launched again and again for the same news.
            let news = memory.news(&facts).filter(|_| is_free);
            if news.is_some()
                && Care::keep(tx, &card.id, |care| {
                    std::mem::replace(&mut care.revived_for, news.clone())
                })? != news
            {
                leases::enqueue(tx, &card.id)?;
                // No person has stepped in, so the rounds go on from where they were.
                Care::keep(tx, &card.id, |care| care.memory = memory)?;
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

    async fn look(&self, forge: &dyn Forge, pull: &Pull) -> Result<Look, Refusal> {
        let checks = forge.checks(pull).await?;
        let remarks = forge.remarks(pull.number).await?;
        let labels = read_labels(forge, pull.number).await;
        let mut logs = Vec::new();
        for check in checks.runs.iter().filter(|check| check.state == CheckState::Failed).take(LOGS)
        {
            let key = format!("{} {}", pull.head, check.id);
            let known = self
                .logs
                .borrow()
                .iter()
                .find(|(known, _)| *known == key)
                .map(|(_, log)| log.clone());
            let log = match known {
                Some(log) => log,
                None => {
                    let log = forge.job_log(check).await.ok().flatten().unwrap_or_default();
                    let mut kept = self.logs.borrow_mut();
                    kept.truncate(10 * LOGS);
                    kept.push_front((key, log.clone()));
                    log
                }
            };
            logs.push((check.id.clone(), log));
        }
        Ok(Look { checks, remarks, labels, logs })
    }

    /// Decides on the board as it is now, and says whether to merge.
    fn act(&self, tx: &Tx, id: &str, pull: &Pull, look: &Look) -> Result<bool, Refusal> {
        let (card, care) = (note_checks(tx, id, pull, &look.checks)?, tx.care::<Care>(id)?);
        let lease = tx.lease_of(id)?.filter(|_| card.question.is_none() && care.wanted.is_none());
        let Some(lease) = lease else { return Ok(false) };
        let crew = Crew::of(tx, &lease, &pull.head)?;
        if !crew.builder_is_busy {
            reply_if_owed(tx, &card, &care)?;
        }
        let facts = look.facts(&card, pull, lease.terms.until, &crew, tx.now);
        let (step, round) = Care::keep(tx, id, |care| {
            (care.memory.decide(&facts, &self.policy()), care.memory.rounds())
        })?;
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
                leases::reviewer(tx, &lease, &pull.head)?;
                waiting("the reviewer")?;
            }
            Step::Wake(troubles) => {
                self.wake(tx, &card, &lease, &troubles, look, round)?;
                waiting("the builder")?;
            }
            Step::Ask { question, job_url } => {
                let question = format!("{question} {}", job_url.as_deref().unwrap_or_default())
                    .trim_end()
                    .to_owned();
                tx.post(id, leases::SYSTEM, &question)?;
                let mut card = card.clone();
                if let Some(pull) = card.pull_request.as_mut().filter(|_| job_url.is_some()) {
                    pull.standing = Standing::Failed {
                        failure: Failure::permanent(Stage::Ci, &question),
                        job_url,
                    };
                }
                tx.save_card(&Card {
                    status: Some(CardStatus::Open),
                    question: Some(question),
                    ..card
                })?;
            }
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
        tx.post(
            &card.id,
            leases::SYSTEM,
            &format!("Waking the builder, round {round} of {}: {names}.", self.rules.rounds),
        )?;
        let is_red = troubles.iter().any(|trouble| matches!(trouble, Trouble::Red(_)));
        if troubles.iter().any(|trouble| matches!(trouble, Trouble::Remark(_) | Trouble::Review(_)))
        {
            let last_line = tx.chat(&card.id, None, 1)?.pop().map_or(0, |line| line.id);
            Care::keep(tx, &card.id, |care| care.reply_after = Some(last_line))?;
        }
        // What failed on the merge result can be seen only with the base merged in.
        let needs_base =
            troubles.contains(&Trouble::Conflict) || (is_red && self.policy().ci == Ci::Pod);
        let message = Push::Message {
            text: words::wake_up(troubles, &look.logs),
            source: Some(if is_red || needs_base { "ci" } else { "review" }.to_owned()),
            pull: card.base_branch.clone().filter(|_| needs_base).into_iter().collect(),
        };
        tx.push(&card.id, Some(&leases::builder(tx, lease)?.id), &message)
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
                &crew,
                tx.now,
            ));
            let objection = hold
                .map(|reason| Standing::Held { reason })
                .or(crew.builder_is_busy.then_some(gone));
            Ok((card, objection))
        })?;
        let standing = match objection {
            Some(standing) => standing,
            None => match forge.merge(pull.number, &pull.head).await? {
                Merge::Done { commit } => {
                    return self.note_merge(&card, pull, &commit).await.map(drop);
                }
                Merge::Held(words) => {
                    Standing::Held { reason: format!("the forge's rules hold it: {words}") }
                }
                Merge::HeadMoved | Merge::NotYet => {
                    Standing::Waiting { on: "the forge".to_owned() }
                }
            },
        };
        self.board.write(|tx| stand(tx, id, standing))
    }
}

/// Returns the card, with the checks that it should show.
fn note_checks(tx: &Tx, id: &str, pull: &Pull, checks: &Checks) -> Result<Card, Refusal> {
    let mut card = tx.card(id)?;
    let brief =
        |check: &Check| Check { summary: text::one_line(&check.summary, 200), ..check.clone() };
    let runs: Vec<_> = checks.runs.iter().take(SHOWN_CHECKS).map(brief).collect();
    if let Some(record) = card
        .pull_request
        .as_mut()
        .filter(|record| record.head == pull.head && record.checks != runs)
    {
        record.checks = runs;
        tx.save_card(&card)?;
    }
    Ok(card)
}

async fn read_labels(forge: &dyn Forge, number: u64) -> Result<Vec<String>, String> {
    forge.labels(number).await.map_err(|error| error.message)
}

impl Look {
    fn facts<'a>(
        &'a self,
        card: &'a Card,
        pull: &'a Pull,
        until: Option<Until>,
        crew: &Crew,
        now: u64,
    ) -> Facts<'a> {
        Facts {
            card,
            pull,
            checks: &self.checks,
            remarks: &self.remarks,
            labels: self.labels.as_deref().map_err(String::as_str),
            until,
            builder_is_busy: crew.builder_is_busy,
            reviewer_is_busy: crew.reviewer_is_busy,
            now,
        }
    }
}

#[derive(Default)]
struct Crew {
    builder_is_busy: bool,
    reviewer_is_busy: bool,
}

impl Crew {
    /// Also dismisses the reviewers that have finished, or whose commit is no longer the head.
    fn of(tx: &Tx, lease: &Session, head: &str) -> Result<Self, Refusal> {
        let mut crew = Self::default();
        for session in tx.sessions_of_lease(&lease.id)?.into_iter().filter(|session| session.live) {
            let has_mail = tx
                .unhandled(&session.id, 0, u32::MAX)?
                .iter()
                .any(|(_, push)| !matches!(push, Push::RunChecks { .. }));
            let rests = matches!(session.status, Status::Idle | Status::Dormant);
            if session.role != Role::Review {
                // One that has failed holds work that is not pushed, so it is not done either.
                crew.builder_is_busy |= session.role.writes()
                    && matches!(session.lane(), "build" | "plan")
                    && (has_mail || !rests);
            } else if rests
                || matches!(session.status, Status::Failed(_) | Status::Stuck { .. })
                || session.reviews.as_deref() != Some(head)
            {
                if session.status == Status::Queued {
                    tx.save_session(&Session { live: false, status: Status::Ended, ..session })?;
                } else if !has_mail {
                    tx.push(&session.card, Some(&session.id), &Push::Stop {})?;
                }
            } else {
                crew.reviewer_is_busy = true;
            }
        }
        Ok(crew)
    }
}

/// What the builder said after a review woke it goes on the pull request.
fn reply_if_owed(tx: &Tx, card: &Card, care: &Care) -> Result<(), Refusal> {
    let Some((after, pull)) = care.reply_after.zip(card.pull_request.as_ref()) else {
        return Ok(());
    };
    let lines = tx.chat(&card.id, None, 100)?.into_iter();
    let by_builder = |author: &str| author.parse().is_ok_and(Role::writes);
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
