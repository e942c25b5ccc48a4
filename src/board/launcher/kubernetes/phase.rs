//! What a Job, its pods and the warnings about them come to, in words for the card.

use std::collections::HashMap;
use std::fmt;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, Event, Pod, PodStatus};
use kube::ResourceExt;

use super::super::{Ending, RESTARTS};
use super::job::SESSION;
use crate::rules::text;

/// The daemon's exit code for what a restart won't mend.
const HOPELESS: i32 = 2;

/// All that is known under one Job's name, by uid.
#[derive(Default)]
pub struct Seen(HashMap<String, Fact>);

#[derive(PartialEq)]
pub enum Fact {
    Job(JobFacts),
    Pod(PodFacts),
    Warning(Warning),
}

#[derive(Clone, PartialEq)]
pub struct JobFacts {
    pub uid: String,
    pub session: String,
    /// How it has ended, if it has.
    end: Option<String>,
}

#[derive(PartialEq)]
pub struct PodFacts {
    job: String,
    created: i64,
    state: State,
}

#[derive(PartialEq)]
enum State {
    Pending(Option<Hold>),
    /// `crashes` counts the daemon's exits, and `last` is the newest.
    Running {
        crashes: u32,
        last: Option<Ending>,
    },
    Ended(Ending),
}

#[derive(PartialEq)]
pub struct Warning {
    about: String,
    at: i64,
    hold: Hold,
}

/// Why a pod has not started.
#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub reason: String,
    message: String,
}

#[derive(Debug, PartialEq)]
pub enum Phase {
    Pending(Option<Hold>),
    /// With a crash that has not been told before, which the kubelet will restart it from.
    Running {
        crash: Option<String>,
    },
    Ended(Ending),
}

impl Seen {
    /// Says whether that changed anything.
    pub fn set(&mut self, uid: &str, fact: Option<Fact>) -> bool {
        let before = self.0.remove(uid);
        let differs = before != fact;
        self.0.extend(fact.map(|fact| (uid.to_owned(), fact)));
        differs
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, uid: &str) -> bool {
        self.0.contains_key(uid)
    }

    pub fn has_started(&self, job: &str) -> bool {
        self.pod_of(job).is_some_and(|(_, pod)| !matches!(pod.state, State::Pending(_)))
    }

    pub fn job(&self) -> Option<JobFacts> {
        self.0.values().find_map(|fact| match fact {
            Fact::Job(job) => Some(job.clone()),
            _ => None,
        })
    }

    /// The newest. While the board is away, the Job replaces a pod that fails.
    fn pod_of(&self, job: &str) -> Option<(&String, &PodFacts)> {
        let pods = self.0.iter().filter_map(|(uid, fact)| match fact {
            Fact::Pod(pod) if pod.job == job => Some((uid, pod)),
            _ => None,
        });
        pods.max_by_key(|(_, pod)| pod.created)
    }

    fn warning_about(&self, uid: &str) -> Option<Hold> {
        let warnings = self.0.values().filter_map(|fact| match fact {
            Fact::Warning(warning) if warning.about == uid => Some(warning),
            _ => None,
        });
        warnings.max_by_key(|warning| warning.at).map(|warning| warning.hold.clone())
    }
}

/// Follows one Job.
pub struct Tracker<'a> {
    job: &'a str,
    /// The pod at the last look, and its crashes by then.
    pod: Option<(String, u32)>,
}

impl<'a> Tracker<'a> {
    pub fn new(job: &'a str) -> Self {
        Self { job, pod: None }
    }

    pub fn judge(&mut self, seen: &Seen) -> Phase {
        let job_end = match seen.0.get(self.job) {
            Some(Fact::Job(job)) => job.end.clone(),
            _ => Some("was deleted with its Job.".to_owned()),
        };
        let Some((uid, pod)) = seen.pod_of(self.job) else {
            return match job_end.or(self.pod.as_ref().map(|_| "was deleted.".to_owned())) {
                Some(how) => Phase::Ended(passing(how)),
                None => Phase::Pending(seen.warning_about(self.job)),
            };
        };
        let crashes = if let State::Running { crashes, .. } = pod.state { crashes } else { 0 };
        // What a pod went through before the first look, an earlier board may have told.
        let before = self.pod.replace((uid.clone(), crashes)).map_or(crashes, |(_, count)| count);
        match (&pod.state, job_end) {
            (State::Ended(ending), _) => Phase::Ended(ending.clone()),
            (_, Some(how)) => Phase::Ended(passing(how)),
            (State::Pending(hold), _) => Phase::Pending(hold.clone().or(seen.warning_about(uid))),
            (State::Running { last: Some(last), .. }, _) if last.hopeless || crashes > RESTARTS => {
                Phase::Ended(Ending { hopeless: true, ..last.clone() })
            }
            (State::Running { last, .. }, _) => Phase::Running {
                crash: last.clone().filter(|_| crashes > before).map(|end| end.how),
            },
        }
    }
}

impl JobFacts {
    pub fn of(job: &Job) -> Self {
        let conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let end = conditions.filter(|condition| condition.status == "True").find_map(|condition| {
            let why = Hold::of(&condition.reason, &condition.message);
            matches!(&*condition.type_, "Failed" | "FailureTarget" | "Complete")
                .then(|| format!("has ended with its Job ({why})."))
        });
        let deleted = job.metadata.deletion_timestamp.as_ref();
        Self {
            uid: job.uid().unwrap_or_default(),
            session: job.labels().get(SESSION).cloned().unwrap_or_default(),
            end: end.or(deleted.map(|_| "was deleted with its Job.".to_owned())),
        }
    }
}

impl PodFacts {
    pub fn of(pod: &Pod, job: &str) -> Self {
        let created = pod.creation_timestamp().map_or(0, |time| time.0.as_second());
        Self { job: job.to_owned(), created, state: State::of(pod) }
    }
}

impl State {
    fn of(pod: &Pod) -> Self {
        let status = pod.status.clone().unwrap_or_default();
        let name = pod.spec.as_ref().and_then(|spec| spec.containers.first()).map(|it| &it.name);
        let daemon = status.container_statuses.iter().flatten().find(|it| Some(&it.name) == name);
        let state = daemon.and_then(|daemon| daemon.state.as_ref());
        let exit = state.and_then(|state| state.terminated.as_ref());
        let earlier = daemon.and_then(|daemon| daemon.last_state.as_ref()?.terminated.as_ref());
        let phase = status.phase.as_deref().unwrap_or("Pending");

        let disruption = condition(&status, "DisruptionTarget", "True");
        let refusal = status.reason.as_ref().map(|_| Hold::of(&status.reason, &status.message));
        let (is_over, is_deleted) =
            (matches!(phase, "Failed" | "Succeeded"), pod.metadata.deletion_timestamp.is_some());
        if let Some(why) = refusal.or(disruption).filter(|_| is_over || is_deleted) {
            return Self::Ended(passing(format!("was stopped by Kubernetes ({why}).")));
        }
        if is_deleted {
            return Self::Ended(passing("was deleted.".to_owned()));
        }
        // A sidecar keeps the pod running after the daemon has left.
        if is_over || exit.is_some_and(|exit| exit.exit_code == 0) {
            return Self::Ended(exit.map_or(passing(format!("has ended ({phase}).")), ending));
        }
        let is_running = state.is_some_and(|state| state.running.is_some());
        let is_waiting = state.is_some_and(|state| state.waiting.is_some());
        if exit.or(earlier).is_none() && !is_running && (phase == "Pending" || is_waiting) {
            return Self::Pending(hold(&status));
        }
        let restarts = daemon.map_or(0, |daemon| daemon.restart_count.max(0) as u32);
        let is_down = exit.is_some() || is_waiting;
        Self::Running { crashes: restarts + u32::from(is_down), last: exit.or(earlier).map(ending) }
    }
}

fn hold(status: &PodStatus) -> Option<Hold> {
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses);
    let waits = containers.flatten().filter_map(|it| it.state.as_ref()?.waiting.as_ref());
    let mut holds = waits.map(|wait| Hold::of(&wait.reason, &wait.message));
    let is_usual = |hold: &Hold| matches!(&*hold.reason, "ContainerCreating" | "PodInitializing");
    condition(status, "PodScheduled", "False").or_else(|| holds.find(|hold| !is_usual(hold)))
}

fn condition(status: &PodStatus, kind: &str, value: &str) -> Option<Hold> {
    let mut conditions = status.conditions.iter().flatten();
    let found = conditions.find(|it| it.type_ == kind && it.status == value)?;
    Some(Hold::of(&found.reason, &found.message))
}

fn ending(exit: &ContainerStateTerminated) -> Ending {
    let what = match exit.reason.as_deref() {
        Some("OOMKilled") => "ran out of memory (OOMKilled).".to_owned(),
        reason => format!("exited with code {} ({}).", exit.exit_code, reason.unwrap_or("Error")),
    };
    let log = exit.message.as_deref().map(str::trim).filter(|log| !log.is_empty());
    let log = log.map(|log| format!(" Its log ends:\n{}", text::tail(&text::printable(log), 2048)));
    Ending { how: what + &log.unwrap_or_default(), hopeless: exit.exit_code == HOPELESS }
}

fn passing(how: String) -> Ending {
    Ending { how, hopeless: false }
}

impl Warning {
    pub fn of(event: &Event) -> Option<Self> {
        let at = event.last_timestamp.clone().or(event.creation_timestamp());
        Some(Self {
            about: event.involved_object.uid.clone()?,
            at: at.map_or(0, |time| time.0.as_second()),
            hold: Hold::of(&event.reason, &event.message),
        })
    }
}

impl Hold {
    pub fn new(reason: &str, message: &str) -> Self {
        Self { reason: text::one_line(reason, 100), message: text::one_line(message, 1000) }
    }

    fn of(reason: &Option<String>, message: &Option<String>) -> Self {
        Self::new(reason.as_deref().unwrap_or("Unknown"), message.as_deref().unwrap_or_default())
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let colon = if self.message.is_empty() { "" } else { ": " };
        write!(out, "{}{colon}{}", self.reason, self.message)
    }
}
