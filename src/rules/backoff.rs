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
}
