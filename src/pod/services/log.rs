//! A service's state and the end of its output, told to the board at a pace that it can bear.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::pod::session::Session;
use crate::protocol::{Event, Service, ServiceState};
use crate::rules::backoff::Backoff;
use crate::rules::mask::StreamMask;
use crate::rules::{output, text};

const SHOWN_BYTES: usize = 8 * 1024;
/// The gap between reports grows from the first to the second while output keeps coming.
const GAPS: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(10));
const AWAIT_BOARD: Duration = Duration::from_secs(1);

pub struct Log<'a> {
    session: &'a Session,
    name: &'static str,
    state: Cell<ServiceState>,
    restarts: Cell<u32>,
    mask: RefCell<StreamMask>,
    tail: RefCell<Vec<u8>>,
    changed: Notify,
    /// Rung for a change of state, which does not wait for its gap.
    urgent: Notify,
}

impl<'a> Log<'a> {
    pub fn new(session: &'a Session, name: &'static str) -> Self {
        Self {
            session,
            name,
            state: Cell::new(ServiceState::Running),
            restarts: Cell::new(0),
            mask: RefCell::default(),
            tail: RefCell::default(),
            changed: Notify::new(),
            urgent: Notify::new(),
        }
    }

    pub fn print(&self, bytes: &[u8]) {
        let masked = self.mask.borrow_mut().push(&self.session.secrets.borrow(), bytes);
        self.append(&masked);
    }

    pub fn ended(&self, how: &str) {
        self.enter(ServiceState::Restarting);
        let gap = if self.tail.borrow().last().is_none_or(|end| *end == b'\n') { "" } else { "\n" };
        self.append(format!("{gap}[{} {how}]\n", self.name).as_bytes());
    }

    pub fn restarted(&self) {
        self.restarts.update(|count| count.saturating_add(1));
        self.enter(ServiceState::Running);
    }

    pub fn conclude(self, state: ServiceState) {
        self.enter(state);
        self.report();
    }

    /// Keeps the board up to date for as long as `work` runs.
    pub async fn reporting<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            biased;
            never = self.keep_reporting() => match never {},
            result = work => result,
        }
    }

    async fn keep_reporting(&self) -> Infallible {
        let Session { outbox, connection, .. } = self.session;
        let mut gaps = Backoff::new(GAPS.0, GAPS.1);
        loop {
            // Only the latest matters, so nothing piles up while the board is slow or away.
            while !(connection.is_up() && outbox.flush(AWAIT_BOARD).await) {
                sleep(AWAIT_BOARD).await;
            }
            self.report();
            let _ = timeout(gaps.next(1.0), self.urgent.notified()).await;
            let quiet_since = Instant::now();
            self.changed.notified().await;
            if quiet_since.elapsed() > GAPS.1 {
                gaps.reset();
            }
        }
    }

    fn enter(&self, state: ServiceState) {
        self.state.set(state);
        self.append(&self.mask.borrow_mut().finish());
        self.urgent.notify_one();
    }

    fn append(&self, bytes: &[u8]) {
        let mut tail = self.tail.borrow_mut();
        tail.extend(bytes);
        let excess = tail.len().saturating_sub(2 * SHOWN_BYTES);
        tail.drain(..excess);
        self.changed.notify_one();
        self.session.ports_may_change.notify_one();
    }

    fn report(&self) {
        let plain = output::plain(&self.tail.borrow());
        self.session.outbox.send(Event::Service(Service {
            name: self.name.to_owned(),
            state: self.state.get(),
            restarts: self.restarts.get(),
            log: text::tail(&self.session.clean(&plain), SHOWN_BYTES),
        }));
    }
}
