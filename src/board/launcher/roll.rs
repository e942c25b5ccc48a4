//! The queue, and which pods hold a slot. Only the cards that have stirred are read again, so a
//! fleet costs no more for each event than one pod does.

use std::collections::{BTreeSet, HashMap};

use tokio::sync::watch;

use super::Charge;
use crate::board::store::{Session, Tx};
use crate::board::{Board, views};
use crate::protocol::{Event, Refusal, SYSTEM, Status};
use crate::rules::attention;

struct Waiting {
    session: String,
    /// A review pod works under its card's slot.
    needs_slot: bool,
}

struct Seat {
    card: String,
    holds_slot: bool,
    live: watch::Sender<bool>,
}

pub struct Roll {
    slots: usize,
    /// Oldest first.
    queue: Vec<Waiting>,
    /// By session.
    seats: HashMap<String, Seat>,
}

impl Roll {
    pub fn new(slots: usize) -> Self {
        Self { slots, queue: Vec::new(), seats: HashMap::new() }
    }

    /// The pods to take charge of: those of an earlier board, and the oldest in the queue that fit.
    /// After an error, the next call must be for every card.
    pub fn update(
        &mut self,
        board: &Board,
        stirred: Option<&BTreeSet<String>>,
    ) -> Result<Vec<Charge>, Refusal> {
        let admitted = board.write(|tx| {
            let is_stirred = |card: &String| stirred.is_none_or(|cards| cards.contains(card));
            self.review(tx, |seat| is_stirred(&seat.card))?;
            let mut admitted = Vec::new();
            for session in tx.live_sessions_of(stirred)? {
                if session.pod.is_none() || self.knows(&session.id) {
                    continue;
                } else if session.status == Status::Queued {
                    self.queue.push(Waiting { needs_slot: session.is_main(), session: session.id });
                } else {
                    admitted.push((holds_slot(tx, &session)?, session));
                }
            }
            self.admit(tx, &mut admitted).map(|()| admitted)
        });
        let admitted = admitted.inspect_err(|_| self.queue.clear())?;
        let seat = |(holds_slot, session): (bool, Session)| {
            let (live, is_live) = watch::channel(true);
            let seat = Seat { card: session.card.clone(), holds_slot, live };
            self.seats.insert(session.id.clone(), seat);
            Charge::new(board.clone(), session, is_live)
        };
        Ok(admitted.into_iter().map(seat).collect())
    }

    pub fn strike(&mut self, session: &str) {
        self.seats.remove(session);
    }

    fn knows(&self, session: &str) -> bool {
        self.seats.contains_key(session) || self.queue.iter().any(|next| next.session == session)
    }

    fn review(&mut self, tx: &Tx, chosen: impl Fn(&Seat) -> bool) -> Result<(), Refusal> {
        for (id, seat) in self.seats.iter_mut().filter(|(_, seat)| chosen(seat)) {
            let session = tx.session(id)?;
            seat.holds_slot = holds_slot(tx, &session)?;
            if !session.live {
                seat.live.send_replace(false);
            }
        }
        Ok(())
    }

    /// Adds to `admitted`, in which each session comes with whether it holds a slot.
    fn admit(&mut self, tx: &Tx, admitted: &mut Vec<(bool, Session)>) -> Result<(), Refusal> {
        let slots = self.slots.saturating_sub(admitted.iter().filter(|(holds, _)| *holds).count());
        let free = |seats: &HashMap<_, Seat>| {
            slots.saturating_sub(seats.values().filter(|seat| seat.holds_slot).count())
        };
        if !self.queue.is_empty() && free(&self.seats) > 0 {
            // A pod that wakes takes its slot back, and stirs nothing.
            self.review(tx, |seat| !seat.holds_slot)?;
        }
        let mut free = free(&self.seats);
        for next in std::mem::take(&mut self.queue) {
            if next.needs_slot && free == 0 {
                self.queue.push(next);
            } else if let Some(session) = Some(tx.session(&next.session)?).filter(|s| s.live) {
                free -= usize::from(next.needs_slot);
                let session = Session { status: Status::Starting, last_seen: tx.now, ..session };
                tx.save_session(&session)?;
                tx.announce(&session.card, SYSTEM, &Event::Changed)?;
                admitted.push((next.needs_slot, session));
            }
        }
        Ok(())
    }
}

fn holds_slot(tx: &Tx, session: &Session) -> Result<bool, Refusal> {
    Ok(session.live
        && session.is_main()
        && attention::holds_slot(&views::sessions(tx, tx.sessions_of_lease(&session.id)?)?))
}
