//! Pods as Kubernetes Jobs.
//!
//! A Job is named after its card, so the API server itself refuses a second. The kubelet restarts a
//! daemon that crashes, on the same disk. A pod that has gone is replaced along with its Job, because
//! the Job's token may be too old by then, and a daemon that is evicted exits 0, which completes it.

mod job;
mod phase;
mod template;
mod view;

use std::collections::HashSet;
use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod, Secret};
use kube::api::{DeleteParams, ListParams, PostParams, Preconditions};
use kube::config::KubeConfigOptions;
use kube::{Api, Client, Config, ResourceExt};
use tokio::time::{sleep, timeout};

use super::{Charge, Ending, Runner};
use crate::board::Board;
use crate::process::Env;
use crate::protocol::Refusal;
use crate::rules::backoff::Backoff;
use crate::rules::text;
use job::Blueprint;
use phase::{Hold, JobFacts, Phase};
use view::View;

/// For the API server to answer a request, and for a watch to show what one has done.
const PATIENCE: Duration = Duration::from_secs(30);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));

pub struct ClusterSettings {
    /// Default: that of the kubeconfig's context, or of the board's own pod.
    pub namespace: Option<String>,
    /// Outranks the template's.
    pub image: Option<String>,
    pub template: Option<PathBuf>,
    /// The board, as pods reach it. Default: where it listens.
    pub board_url: Option<String>,
    /// The board's own, of which pods get the agent's settings and login.
    pub env: Env,
}

pub struct Cluster {
    board: Board,
    board_url: Option<String>,
    blueprint: Blueprint,
    jobs: Api<Job>,
    secrets: Api<Secret>,
    pods: Api<Pod>,
    events: Api<Event>,
    view: View,
}

impl Cluster {
    /// Refuses a bad template, a cluster that can't be reached, and an account that lacks a right.
    pub async fn connect(board: Board, settings: ClusterSettings) -> Result<Self, Refusal> {
        let seed = board.write(|tx| tx.secret("board_id"))?;
        let id = text::digest(format!("{}{}", seed.expose(), board.0.settings.project).as_bytes());
        let template = template::load(settings.template.as_deref(), settings.image)?;
        let client = client(&settings.env, settings.namespace).await?;
        let cluster = Self {
            board,
            board_url: settings.board_url,
            blueprint: Blueprint::new(&id[..16], template, &settings.env),
            jobs: Api::default_namespaced(client.clone()),
            secrets: Api::default_namespaced(client.clone()),
            pods: Api::default_namespaced(client.clone()),
            events: Api::default_namespaced(client),
            view: View::default(),
        };
        cluster.rehearse().await.map(|()| cluster)
    }

    async fn rehearse(&self) -> Result<(), Refusal> {
        let (one, dry) =
            (ListParams::default().limit(1), PostParams { dry_run: true, ..Default::default() });
        let trial = async {
            answer(self.jobs.list_metadata(&one)).await?;
            answer(self.pods.list_metadata(&one)).await?;
            let job = answer(self.jobs.create(&dry, &self.blueprint.sample())).await?;
            answer(self.secrets.create(&dry, &self.blueprint.secret(&job, &[]))).await
        };
        trial.await.map(drop).map_err(|refusal| {
            let fix = match refusal.code {
                401 | 403 => "give the board's account the Role in deploy/rbac.yaml",
                400 | 422 => "mend the pod template",
                404 => "make the namespace, or choose another with --namespace",
                _ => "check KUBECONFIG",
            };
            let namespace = self.jobs.namespace().unwrap_or_default();
            Refusal::conflict(format!("cannot run Jobs in {namespace:?}: {refusal}; {fix}"))
        })
    }

    pub async fn launch(&self, slots: usize) -> Infallible {
        let ours = self.blueprint.selector();
        let launch = async {
            self.view.filled().await;
            tokio::join!(super::launch(&self.board, self, slots), self.remove_strays()).0
        };
        tokio::select! {
            never = self.view.follow(&self.jobs, &self.pods, &self.events, &ours) => never,
            never = launch => never,
        }
    }

    /// The Jobs of sessions that an earlier board ended, or that a restored database does not know.
    async fn remove_strays(&self) {
        for (name, job) in self.view.jobs() {
            let session = self.board.read(|tx| tx.live_session(&job.session));
            if session.is_err_and(|refusal| refusal.code == Refusal::UNAUTHORIZED) {
                self.delete(&name, &job.uid).await;
            }
        }
    }

    /// The Job stays, and keeps its name taken, until its pods have saved their work and ended.
    async fn delete(&self, name: &str, uid: &str) {
        let this_one = Preconditions { uid: Some(uid.to_owned()), resource_version: None };
        let (params, mut backoff) = (DeleteParams::foreground().preconditions(this_one), BACKOFF);
        while let Err(refusal) = answer(self.jobs.delete(name, &params)).await
            && !matches!(refusal.code, 404 | 409)
        {
            tracing::warn!(job = name, "the Job was not deleted: {refusal}");
            sleep(backoff.next(fastrand::f64())).await;
        }
    }

    async fn replace_job(&self, holds: &mut Holds<'_>) -> Result<JobFacts, Refusal> {
        let (charge, mut backoff) = (holds.charge, BACKOFF);
        let name = job::name(&charge.session);
        loop {
            let mut seen = self.view.of(&name);
            if let Some(old) = seen.job() {
                self.delete(&name, &old.uid).await;
                if timeout(2 * PATIENCE, seen.until(|seen| !seen.has(&old.uid))).await.is_err() {
                    let text = "the card's last pod has not ended; if its node is lost, remove it \
                                with `kubectl delete pod --force`";
                    holds.show(Some(Hold::new("Terminating", text)))?;
                    continue;
                }
            }
            let job = self.blueprint.job(&charge.session, &charge.variables(self.board_url())?);
            match answer(self.jobs.create(&PostParams::default(), &job)).await {
                Ok(job) => {
                    let (card, session) = (&charge.session.card, &charge.session.id);
                    tracing::info!(card, session, job = name, "pod started");
                    self.give_secret(holds, &job).await?;
                    return Ok(JobFacts::of(&job));
                }
                // The watch has yet to show the Job that has the name.
                Err(refusal) if refusal.code == 409 && backoff.tries() < 5 => {}
                Err(refusal) => holds.show(Some(Hold::new("JobRefused", &refusal.error)))?,
            }
            sleep(backoff.next(fastrand::f64())).await;
        }
    }

    /// It comes second because it names its owner. The kubelet waits for it.
    async fn give_secret(&self, holds: &mut Holds<'_>, job: &Job) -> Result<(), Refusal> {
        let secret = self.blueprint.secret(job, &holds.charge.variables(self.board_url())?);
        let mut backoff = BACKOFF;
        while let Err(refusal) = answer(self.secrets.create(&PostParams::default(), &secret)).await
            && refusal.code != 409
        {
            holds.show(Some(Hold::new("SecretRefused", &refusal.error)))?;
            sleep(backoff.next(fastrand::f64())).await;
        }
        Ok(())
    }

    /// Tells the card what becomes of the Job's pod, until that has ended.
    async fn follow(&self, holds: &mut Holds<'_>, uid: &str) -> Result<Ending, Refusal> {
        let name = job::name(&holds.charge.session);
        let mut seen = self.view.of(&name);
        // A Job that is deleted at once may never show.
        while timeout(PATIENCE, seen.until(|seen| seen.has(uid))).await.is_err() {
            let found = answer(self.jobs.get_metadata_opt(&name)).await;
            if found.is_ok_and(|job| job.and_then(|job| job.uid()).as_deref() != Some(uid)) {
                break;
            }
        }
        let mut tracker = phase::Tracker::new(uid);
        loop {
            match seen.look(|seen| tracker.judge(seen)) {
                Phase::Pending(None) => {}
                Phase::Pending(hold) => holds.show(hold)?,
                Phase::Running { crash } => {
                    holds.show(None)?;
                    crash.map_or(Ok(()), |how| holds.charge.note_restart(&how))?;
                }
                Phase::Ended(ending) => return Ok(ending),
            }
            seen.changed().await;
        }
    }

    fn board_url(&self) -> &str {
        self.board_url.as_deref().unwrap_or(self.board.url())
    }
}

impl Runner for Cluster {
    async fn rejoin(&self, charge: &Charge) -> Result<Option<Ending>, Refusal> {
        let (name, mut holds) = (job::name(&charge.session), Holds::new(charge));
        let mut seen = self.view.of(&name);
        let Some(job) = seen.job().filter(|job| job.session == charge.session.id) else {
            return Ok(None);
        };
        let life = async {
            // The last board may have stopped between the Job and its Secret.
            if !seen.look(|seen| seen.has_started(&job.uid)) {
                match answer(self.jobs.get(&name)).await {
                    Ok(whole) => self.give_secret(&mut holds, &whole).await?,
                    Err(_) => return Ok(None),
                }
            }
            self.follow(&mut holds, &job.uid).await.map(Some)
        };
        while_live(charge, life).await.unwrap_or(Ok(None))
    }

    async fn run(&self, charge: &Charge) -> Result<Ending, Refusal> {
        let mut holds = Holds::new(charge);
        let life = async {
            let job = self.replace_job(&mut holds).await?;
            self.follow(&mut holds, &job.uid).await
        };
        let unwanted = || Ok(Ending { how: "is no longer wanted".to_owned(), hopeless: true });
        while_live(charge, life).await.unwrap_or_else(unwanted)
    }

    async fn clear(&self, charge: &Charge) {
        // The watch may not show it yet. If the API server is away, the watch is all there is.
        let name = job::name(&charge.session);
        let found = answer(self.jobs.get_opt(&name)).await;
        let job = found.map_or(self.view.of(&name).job(), |job| job.as_ref().map(JobFacts::of));
        if let Some(job) = job.filter(|job| job.session == charge.session.id) {
            self.delete(&name, &job.uid).await;
        }
    }
}

/// Shows on a card why its pod is pending. Each kind of reason is said in the chat once.
struct Holds<'a> {
    charge: &'a Charge,
    said: HashSet<String>,
}

impl<'a> Holds<'a> {
    fn new(charge: &'a Charge) -> Self {
        Self { charge, said: HashSet::new() }
    }

    fn show(&mut self, hold: Option<Hold>) -> Result<(), Refusal> {
        let is_news = hold.as_ref().is_some_and(|hold| self.said.insert(hold.reason.clone()));
        self.charge.note_pending(hold.map(|hold| hold.to_string()).as_deref(), is_news)
    }
}

async fn while_live<T>(charge: &Charge, life: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        result = life => Some(result),
        () = charge.ended() => None,
    }
}

async fn client(env: &Env, namespace: Option<String>) -> Result<Client, Refusal> {
    let unusable = |error: &dyn std::error::Error| {
        Refusal::conflict(format!("no cluster to launch pods in: {error}; check KUBECONFIG"))
    };
    // A kubeconfig that is named and broken must not fall back on another cluster.
    let mut config = match env.path("KUBECONFIG") {
        Some(_) => Config::from_kubeconfig(&KubeConfigOptions::default())
            .await
            .map_err(|error| unusable(&error))?,
        None => Config::infer().await.map_err(|error| unusable(&error))?,
    };
    config.default_namespace = namespace.unwrap_or(config.default_namespace);
    Client::try_from(config).map_err(|error| unusable(&error))
}

/// A refusal has the API server's own status and words.
async fn answer<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Refusal> {
    match timeout(PATIENCE, request).await {
        Ok(Ok(reply)) => Ok(reply),
        Ok(Err(kube::Error::Api(status))) => {
            Err(Refusal { code: status.code, error: status.message })
        }
        Ok(Err(error)) => {
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
                error.source()
            });
            let cause = causes.last().map(ToString::to_string).unwrap_or_default();
            Err(Refusal::unreachable(format!("the API server can't be reached ({cause})")))
        }
        Err(_) => Err(Refusal::unreachable("the API server does not answer")),
    }
}
