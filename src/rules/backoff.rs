//! Growing delays between tries.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    most: Duration,
    tries: u32,
}

impl Backoff {
    pub const fn new(first: Duration, most: Duration) -> Self {
        Self { first, most, tries: 0 }
    }

    /// The next delay. `jitter`, from 0 to 1, spreads it over the upper half of its range, so
    /// that a fleet does not come back all at once.
    pub fn next(&mut self, jitter: f64) -> Duration {
        let ceiling = self.first.saturating_mul(1 << self.tries.min(20)).min(self.most);
        self.tries = self.tries.saturating_add(1);
        ceiling.mul_f64(0.5 + jitter / 2.0)
    }

    /// How many delays have been handed out since the last reset.
    pub fn tries(&self) -> u32 {
        self.tries
    }

    pub fn reset(&mut self) {
        self.tries = 0;
    }
}

/// How often, and how soon, a daemon that keeps crashing is started again.
#[derive(Debug)]
pub struct Restarts {
    most: u32,
    delays: Backoff,
}

impl Restarts {
    /// A process that lasted this long was not in a crash loop.
    const STEADY: Duration = Duration::from_secs(600);

    pub const fn new(most: u32, longest_delay: Duration) -> Self {
        Self { most, delays: Backoff::new(Duration::from_millis(250), longest_delay) }
    }

    /// The delay before the next start, or None if there have been too many in a row.
    pub fn after(&mut self, lasted: Duration, jitter: f64) -> Option<Duration> {
        if lasted > Self::STEADY {
            self.delays.reset();
        }
        (self.delays.tries() < self.most).then(|| self.delays.next(jitter))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_cap_and_jitter_halves_them_at_most() {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
        let delays: Vec<_> = (0..40).map(|_| backoff.next(1.0).as_secs()).collect();
        assert_eq!((&delays[..4], delays[39]), (&[1, 2, 4, 5][..], 5));
        backoff.reset();
        assert_eq!(backoff.next(0.0), Duration::from_millis(500));
    }

    #[test]
    fn only_crashes_that_come_close_together_use_up_the_restarts() {
        let (soon, hours_later) = (Duration::from_secs(1), Duration::from_secs(7200));
        let mut restarts = Restarts::new(2, soon);
        let lives = [soon, soon, hours_later, soon, soon];
        let restarted = lives.map(|lasted| restarts.after(lasted, 0.0).is_some());
        assert_eq!(restarted, [true, true, true, true, false]);
    }
}
