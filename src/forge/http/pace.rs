//! When the next request may go.

use std::time::Duration;

use tokio::time::Instant;

use super::Reply;
use crate::rules::backoff::Backoff;

/// A longer wait is the caller's, who has other things to do.
const PATIENCE: Duration = Duration::from_secs(10);
const HOUR: Duration = Duration::from_secs(3600);

pub struct Pace {
    between_writes: Duration,
    next_write: Instant,
    limited_until: Instant,
    /// For a limit that names no end.
    backoff: Backoff,
}

impl Pace {
    pub fn new(between_writes: Duration) -> Self {
        let (now, backoff) = (Instant::now(), Backoff::new(Duration::from_secs(60), HOUR));
        Self { between_writes, next_write: now, limited_until: now, backoff }
    }

    /// Fails with the time left, if that is too long to wait.
    pub async fn wait_for_turn(&self, is_write: bool) -> Result<(), Duration> {
        let turn = if is_write { self.next_write } else { self.limited_until };
        match turn.max(self.limited_until).saturating_duration_since(Instant::now()) {
            left if left > PATIENCE => return Err(left),
            Duration::ZERO => {}
            left => tokio::time::sleep(left).await,
        }
        Ok(())
    }

    /// Returns how long a rate limit lasts, if the request met one.
    pub fn note(&mut self, was_write: bool, reply: Option<&Reply>) -> Option<Duration> {
        if was_write {
            self.next_write = Instant::now() + self.between_writes;
        }
        let reply = reply?;
        let retry_after = reply.number("retry-after");
        let is_spent = reply.number("x-ratelimit-remaining") == Some(0);
        let is_limited = match reply.status {
            403 => retry_after.is_some() || is_spent || reply.says("rate limit"),
            503 => retry_after.is_some() && !was_write,
            status => status == 429,
        };
        if !is_limited {
            self.backoff.reset();
            return None;
        }
        let reset = reply.number("x-ratelimit-reset").filter(|_| is_spent);
        let until_reset = reset.map(|at| at.saturating_sub(crate::process::now() / 1000).max(1));
        let named = retry_after.or(until_reset).map(Duration::from_secs);
        let wait = named.unwrap_or_else(|| self.backoff.next(1.0)).min(HOUR);
        self.limited_until = Instant::now() + wait;
        Some(wait)
    }
}
