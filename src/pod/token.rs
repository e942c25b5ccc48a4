//! Keeps the session's JWT fresh.

use std::rc::Rc;
use std::time::Duration;

use super::session::Session;
use crate::process;
use crate::protocol::calls::RefreshToken;
use crate::protocol::{Claims, Secret, Timestamp};
use crate::rules::backoff::Backoff;

fn expiry(token: &Secret) -> Option<Timestamp> {
    Some(Claims::read(token).ok()?.exp?.saturating_mul(1000))
}

/// A token that an earlier process was given outlives the one in the environment.
pub fn longest_lived<'a>(given: &'a Secret, saved: Option<&'a Secret>) -> &'a Secret {
    saved.filter(|saved| expiry(saved) > expiry(given)).unwrap_or(given)
}

/// Refreshes the JWT halfway through each one's life.
pub async fn keep_fresh(session: Rc<Session>) {
    let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(60));
    while let Some(expires) = expiry(&session.connection.token()) {
        let now = process::now();
        let due = now.midpoint(expires.max(now));
        tokio::time::sleep(backoff.next(fastrand::f64())).await;
        // The monotonic clock stops while a laptop sleeps, so look at the wall clock now and then.
        while let left @ 1.. = due.saturating_sub(process::now()) {
            tokio::time::sleep(Duration::from_millis(left).min(Duration::from_secs(300))).await;
        }
        match session.connection.call(&RefreshToken {}).await.map(|reply| reply.token) {
            Ok(Some(token)) if Claims::read(&token).is_ok() => {
                if expiry(&token) > Some(expires) {
                    backoff.reset();
                }
                session.secrets.borrow_mut().add(token.expose());
                session.progress.update(|progress| progress.token = Some(token.clone()));
                session.connection.set_token(token);
            }
            Ok(_) => tracing::warn!("the board gave no new token"),
            Err(refusal) => tracing::warn!("the token was not refreshed: {refusal}"),
        }
    }
}
