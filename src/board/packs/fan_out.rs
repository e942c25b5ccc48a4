//! Gives each ready child a pod of its own, for as long as the pack's coordinator lives.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{memory, merging_lease, survey};
use crate::board::leases;
use crate::board::store::{Session, Tx};
use crate::board::watcher::Care;
use crate::board::{children, mail, views};
use crate::protocol::api::SessionView;
use crate::protocol::{Card, CardStatus, Refusal, Role, Standing, Status};
use crate::rules::attention;
use crate::rules::pack::{self, State};

/// How many pods a child gets before someone is asked.
const STARTS: u32 = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Fan {
    coordinator: String,
    starts: BTreeMap<String, u32>,
    /// The children that the coordinator or a person has taken out.
    stopped: BTreeSet<String>,
    /// Each child's trouble, as the coordinator last heard it.
    told: BTreeMap<String, String>,
}

/// Makes the main session of a pack's pod its coordinator, before that has begun any work.
pub(in crate::board) fn appoint(
    tx: &Tx,
    lease: &mut Session,
    launches: bool,
) -> Result<(), Refusal> {
    let pack = tx.card(&lease.card)?;
    match (pack::is_pack(&pack), launches) {
        (true, true) if lease.role == Role::Pack => {
            lease.role = Role::Coordinator;
            tx.save_session(lease)
        }
        (true, true) => Err(Refusal::conflict(format!(
            "{} is in a mode that does not build; make it with mode auto or building",
            pack.slug
        ))),
        (false, _) => Err(Refusal::conflict(format!(
            "{} has no children to fan out; add some with `card new --parent`",
            pack.slug
        ))),
        (_, false) => Err(Refusal::conflict(
            "this board starts no pods, so it can't fan out; `serve` it with a launcher",
        )),
    }
}

pub(in crate::board) fn begin(tx: &Tx, session: &Session) -> Result<(), Refusal> {
    if session.role != Role::Coordinator {
        return Err(Refusal::forbidden("only a coordinator fans out"));
    }
    let mut fresh = Fan { coordinator: session.id.clone(), ..Fan::default() };
    // Pods can outlive the coordinator that they were started under.
    for child in super::children(tx, &tx.card(&session.card)?)? {
        if merging_lease(tx, &child)?.is_some_and(|lease| lease.live) {
            fresh.starts.insert(child.id, 1);
        }
    }
    Care::update(tx, &session.card, |care| {
        care.pack.fan.take_if(|fan| fan.coordinator != session.id);
        care.pack.fan.get_or_insert(fresh);
    })
}

/// The pack's fan and its coordinator, until the work is handed to a builder.
fn current(tx: &Tx, pack: &str) -> Result<Option<(Fan, Session)>, Refusal> {
    let Some(fan) = memory(tx, pack)?.fan else { return Ok(None) };
    let sessions = tx.sessions_of_lease(&fan.coordinator)?;
    let handed_over = sessions.iter().any(|session| session.role == Role::Pack);
    let coordinator = sessions.into_iter().find(|session| session.is_main() && session.live);
    Ok(coordinator.filter(|_| !handed_over).map(|coordinator| (fan, coordinator)))
}

pub(in crate::board) fn is_running(tx: &Tx, pack: &str) -> Result<bool, Refusal> {
    Ok(current(tx, pack)?.is_some())
}

/// Starts what is ready, ends what has landed, and hands over once nothing is left.
pub(in crate::board) fn advance(tx: &Tx, pack: &str) -> Result<(), Refusal> {
    let Some((mut fan, coordinator)) = current(tx, pack)? else { return Ok(()) };
    let mut pack = tx.card(pack)?;
    let known = |child: &Card| {
        let is_started = fan.starts.contains_key(&child.id);
        fan.left_out(&coordinator.id, child).or(is_started.then_some(State::Underway))
    };
    let mut is_over = pack.question.is_none();
    for (child, state) in survey(tx, &mut pack, known)? {
        let lease = tx.lease_of(&child.id)?;
        match (state, lease) {
            (State::Landed, Some(lease)) if !tx.has_mail(&lease.id)? => leases::stop(tx, &lease)?,
            (State::Landed | State::Skipped(_), _) => {}
            (State::Waiting, _) => is_over = false,
            (State::Ready | State::Underway, lease) => {
                is_over = false;
                let may_start = lease.is_none() && pack.question.is_none();
                let trouble = fan.keep_going(tx, &pack, &child, may_start)?;
                fan.tell(tx, &coordinator, &child, trouble)?;
            }
        }
    }
    let is_deciding = matches!(coordinator.status, Status::Working { .. });
    if is_over && !is_deciding {
        children::builder(tx, &coordinator)?;
    }
    Care::keep(tx, &pack.id, |care| care.pack.fan = Some(fan))
}

impl Fan {
    /// What a session under this lease must leave out.
    pub(super) fn left_out(&self, lease: &str, child: &Card) -> Option<State> {
        let is_stopped = self.coordinator == lease && self.stopped.contains(&child.id);
        is_stopped.then(|| State::Skipped("was stopped".to_owned()))
    }

    /// Returns why the child can't go on by itself, if it can't.
    fn keep_going(
        &mut self,
        tx: &Tx,
        pack: &Card,
        child: &Card,
        may_start: bool,
    ) -> Result<Option<String>, Refusal> {
        let sessions = views::sessions(tx, tx.sessions_of_card(&child.id)?)?;
        let starts = self.starts.get(&child.id).copied().unwrap_or(0);
        let has_failed = |last: &SessionView| matches!(last.status, Status::Failed(_));
        let in_review = child.status == Some(CardStatus::ReviewPr)
            && !attention::workers(&sessions).next_back().is_some_and(has_failed);
        match child.pull_request.as_ref().filter(|_| in_review).map(|pull| &pull.standing) {
            _ if !may_start || child.question.is_some() => {}
            // Its pod went to rest before CI was done, which is no fault of the child's.
            Some(Standing::Waiting { .. }) => {
                self.starts.insert(child.id.clone(), starts);
                return leases::enqueue_child(tx, child).map(|_| None);
            }
            _ if starts >= STARTS => {}
            _ => {
                self.starts.insert(child.id.clone(), starts + 1);
                let verb = if starts == 0 { "Starting a pod" } else { "Starting another pod" };
                tx.note(&pack.id, &format!("{verb} for {}.", child.title))?;
                return leases::enqueue_child(tx, child).map(|_| None);
            }
        }
        let spent = (may_start && starts >= STARTS).then(|| format!("{STARTS} pods have ended"));
        Ok(attention::needs_you(child, &sessions).or(spent))
    }

    fn tell(
        &mut self,
        tx: &Tx,
        coordinator: &Session,
        child: &Card,
        trouble: Option<String>,
    ) -> Result<(), Refusal> {
        let Some(trouble) = trouble else {
            self.told.remove(&child.id);
            return Ok(());
        };
        if self.told.insert(child.id.clone(), trouble.clone()).as_ref() == Some(&trouble) {
            return Ok(());
        }
        let text = format!("The child {} ({}) is held up. {trouble}", child.title, child.slug);
        tx.note(&coordinator.card, &text)?;
        mail::send(tx, coordinator, "the board", &text)
    }
}

/// Gives a child its pods anew. False if its pack is not fanning out.
pub(in crate::board) fn renew(tx: &Tx, child: &Card) -> Result<bool, Refusal> {
    change(tx, child, |fan| {
        fan.stopped.remove(&child.id);
        fan.starts.entry(child.id.clone()).and_modify(|starts| *starts = 0);
    })
}

/// A child that is stopped stays so, and a pack that is stopped takes its children along.
pub(in crate::board) fn on_stop(tx: &Tx, card: &Card) -> Result<(), Refusal> {
    if !pack::is_landed(card.status) {
        change(tx, card, |fan| fan.stopped.extend([card.id.clone()]))?;
    }
    let Some((fan, _)) = current(tx, &card.id)? else { return Ok(()) };
    Care::keep(tx, &card.id, |care| care.pack.fan = None)?;
    for child in fan.starts.keys() {
        tx.lease_of(child)?.map_or(Ok(()), |lease| leases::stop(tx, &lease))?;
    }
    Ok(())
}

fn change(tx: &Tx, child: &Card, edit: impl FnOnce(&mut Fan)) -> Result<bool, Refusal> {
    let Some(pack) = &child.parent_task_id else { return Ok(false) };
    let Some((mut fan, _)) = current(tx, pack)? else { return Ok(false) };
    edit(&mut fan);
    Care::update(tx, pack, |care| care.pack.fan = Some(fan)).map(|()| true)
}

fn child_of(tx: &Tx, pack: &Card, name: &str) -> Result<Card, Refusal> {
    let child = tx.card(name)?;
    if child.parent_task_id.as_ref() != Some(&pack.id) || !is_running(tx, &pack.id)? {
        let slug = child.slug;
        return Err(Refusal::forbidden(format!("{slug} is not a child that you are fanning out")));
    }
    crate::rules::card::check_unfinished(&child).map(|()| child)
}

/// `start_child_cloud_build`. A child that is at work or queued is left as it is.
pub(in crate::board) fn start_child(tx: &Tx, pack: &Card, name: &str) -> Result<(), Refusal> {
    let child = child_of(tx, pack, name)?;
    if let Some(question) = &child.question {
        return Err(Refusal::conflict(format!(
            "only a person can answer its question: {question}"
        )));
    }
    renew(tx, &child)?;
    advance(tx, &pack.id)?;
    let Some(lease) = tx.lease_of(&child.id)? else {
        let skipped = tx.card(&pack.id)?.skipped.into_iter().find(|it| it.card == child.id);
        let why = skipped.map_or("waits for others, and starts after them".into(), |it| it.reason);
        return Err(Refusal::conflict(format!("{} {why}", child.slug)));
    };
    let has_failed =
        |session: &Session| session.live && matches!(session.status, Status::Failed(_));
    if tx.sessions_of_lease(&lease.id)?.iter().any(has_failed) {
        mail::send(tx, &lease, "its pack", "Try again.")?;
    }
    Ok(())
}

/// `stop_child_build`. The pack goes on without it.
pub(in crate::board) fn stop_child(tx: &Tx, pack: &Card, name: &str) -> Result<(), Refusal> {
    let child = child_of(tx, pack, name)?;
    match tx.lease_of(&child.id)? {
        Some(lease) => leases::stop(tx, &lease),
        None => on_stop(tx, &child),
    }
}
