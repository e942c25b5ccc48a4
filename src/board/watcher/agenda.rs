//! The order in which the watcher looks at cards.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use tokio::time::Instant;

use crate::rules::backoff::Backoff;

/// Someone waits on a card that has stirred, so it does not queue behind every poll that is overdue.
/// The two take turns.
pub struct Agenda {
    poll: Duration,
    stirred: BTreeSet<(Instant, String)>,
    polled: BTreeSet<(Instant, String)>,
    /// Each card's time in whichever of the two has it.
    entries: HashMap<String, (Instant, Backoff)>,
    is_polls_turn: bool,
}

impl Agenda {
    pub fn new(poll: Duration) -> Self {
        let (stirred, polled, entries) = Default::default();
        Self { poll, stirred, polled, entries, is_polls_turn: false }
    }

    pub fn backoff(&self) -> Backoff {
        Backoff::new(self.poll, self.poll * 100)
    }

    /// A card that has stirred before keeps its place.
    pub fn stir(&mut self, card: String, now: Instant) {
        let known = self.entries.get(&card).map(|(at, _)| (*at, card.clone()));
        if known.is_none_or(|entry| self.polled.remove(&entry)) {
            self.entries.insert(card.clone(), (now, self.backoff()));
            self.stirred.insert((now, card));
        }
    }

    /// For a card that is not on it.
    pub fn poll(&mut self, card: String, at: Instant, backoff: Backoff) {
        self.entries.insert(card.clone(), (at, backoff));
        self.polled.insert((at, card));
    }

    pub fn next_at(&self) -> Option<Instant> {
        self.stirred.first().or(self.polled.first()).map(|(at, _)| *at)
    }

    /// Takes off a card that is due.
    pub fn take(&mut self, now: Instant) -> Option<(String, Backoff)> {
        let is_due = self.polled.first().is_some_and(|(at, _)| *at <= now);
        let polls = is_due && (self.is_polls_turn || self.stirred.is_empty());
        self.is_polls_turn = !polls;
        let (_, card) = if polls { self.polled.pop_first() } else { self.stirred.pop_first() }?;
        self.entries.remove(&card).map(|(_, backoff)| (card, backoff))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stirred_cards_take_turns_with_overdue_polls_and_each_comes_once() {
        let (mut agenda, start) = (Agenda::new(Duration::from_secs(1)), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        for (card, due) in [("a", 0), ("b", 1), ("c", 2), ("x", 50), ("z", 60)] {
            agenda.poll(card.to_owned(), at(due), agenda.backoff());
        }
        for (card, now) in [("y", 10), ("x", 11), ("y", 12)] {
            agenda.stir(card.to_owned(), at(now));
        }

        let order = std::iter::from_fn(|| agenda.take(at(20))).map(|(card, _)| card);

        assert_eq!(order.collect::<String>(), "yaxbc");
        assert_eq!(agenda.next_at(), Some(at(60)));
    }
}
