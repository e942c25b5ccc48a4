//! A session's timers. The caller sleeps until [`Lifecycle::next_deadline`] and does what is due.

use std::time::{Duration, Instant};

use super::deferral::Hold;

const HEARTBEAT: Duration = Duration::from_secs(30);
const RECHECK: Duration = Duration::from_secs(60);
/// Usage is reported as it changes, and no more often than this.
const USAGE_GAP: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timeouts {
    pub idle: Duration,
    pub dormant: Duration,
    pub git_flush: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Working,
    /// Waiting for the next instruction.
    Idle,
    /// The work is handed over.
    Dormant,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Due {
    Heartbeat,
    GitFlush,
    Usage,
    Deferred(Hold),
    Shutdown(Phase),
}

#[derive(Debug)]
pub struct Lifecycle {
    timeouts: Timeouts,
    phase: Phase,
    shutdown_at: Option<Instant>,
    heartbeat_at: Instant,
    git_flush_at: Option<Instant>,
    usage_at: Option<Instant>,
    usage_allowed_at: Instant,
}

impl Lifecycle {
    /// Starts idle, so that a pod that never gets any work still ends.
    pub fn new(timeouts: Timeouts, now: Instant) -> Self {
        Self {
            timeouts,
            phase: Phase::Idle,
            shutdown_at: Some(now + timeouts.idle),
            heartbeat_at: now + HEARTBEAT,
            git_flush_at: None,
            usage_at: None,
            usage_allowed_at: now,
        }
    }

    pub fn on_work(&mut self, now: Instant) {
        self.phase = Phase::Working;
        self.shutdown_at = None;
        self.on_files_may_change(now);
    }

    pub fn start_idle(&mut self, now: Instant, delay: Option<Duration>) {
        self.phase = Phase::Idle;
        self.shutdown_at = Some(now + delay.unwrap_or(self.timeouts.idle));
    }

    pub fn start_dormant(&mut self, now: Instant, delay: Option<Duration>) {
        self.phase = Phase::Dormant;
        self.shutdown_at = Some(now + delay.unwrap_or(self.timeouts.dormant));
    }

    /// A key, or a shell's output: someone is there, and may be editing.
    pub fn on_terminal_activity(&mut self, now: Instant) {
        if self.phase == Phase::Idle {
            self.start_idle(now, None);
        }
        self.on_files_may_change(now);
    }

    /// A snapshot is being taken, and only another session or a key can change a file after it.
    pub fn on_files_settled(&mut self) {
        self.git_flush_at = None;
    }

    pub fn on_usage_changed(&mut self, now: Instant) {
        self.usage_at.get_or_insert(now.max(self.usage_allowed_at));
    }

    fn on_files_may_change(&mut self, now: Instant) {
        self.git_flush_at.get_or_insert(now + self.timeouts.git_flush);
    }

    pub fn next_deadline(&self) -> Instant {
        let optional = [self.shutdown_at, self.git_flush_at, self.usage_at];
        optional.into_iter().flatten().fold(self.heartbeat_at, Instant::min)
    }

    /// One thing that is due at `now`. `probe` is asked only when the pod would otherwise end.
    pub fn on_time(&mut self, now: Instant, probe: impl FnOnce() -> Option<Hold>) -> Option<Due> {
        if self.usage_at.take_if(|at| *at <= now).is_some() {
            self.usage_allowed_at = now + USAGE_GAP;
            return Some(Due::Usage);
        }
        if self.git_flush_at.take_if(|at| *at <= now).is_some() {
            if self.phase == Phase::Working {
                self.on_files_may_change(now);
            }
            return Some(Due::GitFlush);
        }
        if self.heartbeat_at <= now {
            self.heartbeat_at = now + HEARTBEAT;
            return Some(Due::Heartbeat);
        }
        self.shutdown_at.take_if(|at| *at <= now)?;
        let Some(hold) = probe() else { return Some(Due::Shutdown(self.phase)) };
        self.recheck_soon(now);
        Some(Due::Deferred(hold))
    }

    /// Re-arms the timer that fired with a short delay, so the pod ends soon after its last hold.
    pub fn recheck_soon(&mut self, now: Instant) {
        match self.phase {
            Phase::Working => {}
            Phase::Idle => self.start_idle(now, Some(RECHECK.min(self.timeouts.idle))),
            Phase::Dormant => self.start_dormant(now, Some(RECHECK.min(self.timeouts.dormant))),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[derive(Clone, Debug)]
    enum Step {
        Work,
        Idle(Option<u64>),
        Dormant(Option<u64>),
        Key,
        Usage,
        Child(bool),
        Wait(u64),
    }

    fn steps() -> impl Strategy<Value = Vec<Step>> {
        let delay = || prop::option::of(0..300u64);
        let step = prop_oneof![
            Just(Step::Work),
            delay().prop_map(Step::Idle),
            delay().prop_map(Step::Dormant),
            Just(Step::Key),
            Just(Step::Usage),
            any::<bool>().prop_map(Step::Child),
            (0..600u64).prop_map(Step::Wait),
        ];
        prop::collection::vec(step, 0..40)
    }

    struct Pod {
        life: Lifecycle,
        now: Instant,
        child: bool,
        working: bool,
        ended: bool,
    }

    impl Pod {
        fn new(idle: u64, dormant: u64) -> Self {
            let [idle, dormant, git_flush] = [idle, dormant, 30].map(Duration::from_secs);
            let now = Instant::now();
            let life = Lifecycle::new(Timeouts { idle, dormant, git_flush }, now);
            Self { life, now, child: false, working: false, ended: false }
        }

        fn take(&mut self, step: Step) {
            self.working = match step {
                Step::Work => true,
                Step::Idle(_) | Step::Dormant(_) => false,
                _ => self.working,
            };
            match step {
                Step::Work => self.life.on_work(self.now),
                Step::Idle(s) => self.life.start_idle(self.now, s.map(Duration::from_secs)),
                Step::Dormant(s) => self.life.start_dormant(self.now, s.map(Duration::from_secs)),
                Step::Key => self.life.on_terminal_activity(self.now),
                Step::Usage => self.life.on_usage_changed(self.now),
                Step::Child(live) => self.child = live,
                Step::Wait(seconds) => drop(self.wait(seconds)),
            }
        }

        fn wait(&mut self, seconds: u64) -> Vec<Due> {
            let (until, mut fired) = (self.now + Duration::from_secs(seconds), Vec::new());
            while !self.ended && self.life.next_deadline() <= until {
                self.now = self.now.max(self.life.next_deadline());
                let hold = self.child.then(|| Hold::Child { kind: "builder", id: "b".into() });
                let due = self.life.on_time(self.now, || hold).expect("a deadline has work due");
                self.ended = matches!(due, Due::Shutdown(_));
                fired.push(due);
            }
            self.now = until;
            fired
        }
    }

    proptest! {
        #![proptest_config(crate::rules::seeded())]

        #[test]
        fn no_sequence_shuts_down_over_a_live_child_or_a_turn(
            idle in 1..200u64, dormant in 1..200u64, steps in steps(),
        ) {
            let mut pod = Pod::new(idle, dormant);
            for step in steps {
                pod.take(step);
                if pod.ended {
                    prop_assert!(!pod.child && !pod.working);
                    break;
                }
            }
        }

        #[test]
        fn a_pod_with_no_work_always_ends(idle in 1..200u64, dormant in 1..200u64, steps in steps()) {
            let mut pod = Pod::new(idle, dormant);
            steps.into_iter().for_each(|step| pod.take(step));
            if pod.working {
                pod.take(Step::Idle(None));
            }
            pod.take(Step::Child(false));
            pod.wait(300);
            prop_assert!(pod.ended);
        }
    }

    #[test]
    fn a_deferred_pod_ends_within_a_minute_of_its_last_child() {
        let mut pod = Pod::new(1800, 3600);
        pod.child = true;
        assert!(matches!(pod.wait(1800).last(), Some(Due::Deferred(_))));
        pod.child = false;
        assert_eq!(pod.wait(60).last(), Some(&Due::Shutdown(Phase::Idle)));
    }

    #[test]
    fn git_is_flushed_while_work_goes_on_and_once_more_after_it() {
        let mut pod = Pod::new(1800, 3600);
        let flushes = |fired: Vec<Due>| fired.iter().filter(|due| **due == Due::GitFlush).count();
        pod.take(Step::Work);
        assert_eq!(flushes(pod.wait(100)), 3);
        pod.take(Step::Idle(None));
        assert_eq!(flushes(pod.wait(1000)), 1);
    }
}
