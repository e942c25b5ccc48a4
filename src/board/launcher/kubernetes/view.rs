//! What the watches have shown, kept by the name of the Job that it is about.

use std::cell::RefCell;
use std::collections::HashMap;
use std::convert::Infallible;
use std::fmt::Debug;

use futures_util::StreamExt;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::job::PREFIX;
use super::phase::{Fact, JobFacts, PodFacts, Seen, Warning};

#[derive(Default)]
pub struct View {
    by_job: RefCell<HashMap<String, watch::Sender<Seen>>>,
    /// Whether the Jobs and the pods have been listed.
    listed: [watch::Sender<bool>; 2],
}

/// One name's part of the view.
pub struct Window(watch::Receiver<Seen>);

impl View {
    pub async fn follow(
        &self,
        jobs: &Api<Job>,
        pods: &Api<Pod>,
        events: &Api<Event>,
        selector: &str,
    ) -> Infallible {
        let ours = watcher::Config::default().labels(selector);
        let warnings = watcher::Config::default().fields("type=Warning");
        let job = |job: &Job| Some((job.name_any(), Fact::Job(JobFacts::of(job))));
        let pod = |pod: &Pod| {
            let job = pod.owner_references().iter().find(|owner| owner.kind == "Job")?;
            Some((job.name.clone(), Fact::Pod(PodFacts::of(pod, &job.uid))))
        };
        tokio::select! {
            never = self.watch(jobs, ours.clone(), self.listed.first(), job) => never,
            never = self.watch(pods, ours, self.listed.last(), pod) => never,
            never = self.watch(events, warnings, None, warning) => never,
        }
    }

    /// Returns once all that exists is known.
    pub async fn filled(&self) {
        for listed in &self.listed {
            let _ = listed.subscribe().wait_for(|listed| *listed).await;
        }
    }

    pub fn of(&self, job: &str) -> Window {
        Window(self.by_job.borrow_mut().entry(job.to_owned()).or_default().subscribe())
    }

    pub fn jobs(&self) -> Vec<(String, JobFacts)> {
        let by_job = self.by_job.borrow();
        by_job
            .iter()
            .filter_map(|(name, seen)| Some((name.clone(), seen.borrow().job()?)))
            .collect()
    }

    async fn watch<K>(
        &self,
        api: &Api<K>,
        config: watcher::Config,
        listed: Option<&watch::Sender<bool>>,
        read: impl Fn(&K) -> Option<(String, Fact)>,
    ) -> Infallible
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let mut events = std::pin::pin!(watcher(api.clone(), config).default_backoff());
        // The Job that each uid is kept under. What a new list leaves out went while the watch was down.
        let (mut known, mut unconfirmed) = (HashMap::new(), HashMap::new());
        loop {
            match events.next().await {
                Some(Ok(watcher::Event::Init)) => unconfirmed.extend(known.drain()),
                Some(Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object))) => {
                    if let Some((uid, (job, fact))) = object.uid().zip(read(&object)) {
                        unconfirmed.remove(&uid);
                        self.record(&job, &uid, Some(fact));
                        known.insert(uid, job);
                    }
                }
                Some(Ok(watcher::Event::Delete(object))) => {
                    if let Some((uid, job)) = object.uid().and_then(|uid| known.remove_entry(&uid))
                    {
                        self.record(&job, &uid, None);
                    }
                }
                Some(Ok(watcher::Event::InitDone)) => {
                    unconfirmed.drain().for_each(|(uid, job)| self.record(&job, &uid, None));
                    listed.inspect(|listed| _ = listed.send_replace(true));
                }
                Some(Err(error)) => {
                    tracing::warn!("the watch on {} failed: {error}", K::plural(&()))
                }
                None => std::future::pending().await,
            }
        }
    }

    fn record(&self, job: &str, uid: &str, fact: Option<Fact>) {
        let mut by_job = self.by_job.borrow_mut();
        let is_gone = fact.is_none();
        by_job.entry(job.to_owned()).or_default().send_if_modified(|seen| seen.set(uid, fact));
        if is_gone {
            by_job.retain(|_, seen| !(seen.is_closed() && seen.borrow().is_empty()));
        }
    }
}

fn warning(event: &Event) -> Option<(String, Fact)> {
    let about = &event.involved_object;
    let name = about.name.as_deref().filter(|name| name.starts_with(PREFIX))?;
    let job = match about.kind.as_deref()? {
        "Job" => name,
        "Pod" => name.rsplit_once('-')?.0,
        _ => return None,
    };
    Some((job.to_owned(), Fact::Warning(Warning::of(event)?)))
}

impl Window {
    pub fn job(&self) -> Option<JobFacts> {
        self.0.borrow().job()
    }

    pub fn look<T>(&mut self, look: impl FnOnce(&Seen) -> T) -> T {
        look(&self.0.borrow_and_update())
    }

    /// Returns once there is more than the last look saw.
    pub async fn changed(&mut self) {
        let _ = self.0.changed().await;
    }

    pub async fn until(&mut self, holds: impl FnMut(&Seen) -> bool) {
        let _ = self.0.wait_for(holds).await;
    }
}
