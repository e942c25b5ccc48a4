//! Check runs, statuses, and the rules that call for them.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;

use crate::forge::Result;
use crate::forge::http::{Reply, with_query};
use crate::forge::repository::Repository;
use crate::forge::wire::{Id, latest};
use crate::protocol::forge::{Check, CheckState, Checks, Pull};
use crate::rules::text;

/// Begins the id of a check that GitHub Actions ran, and so has a log.
const JOB: &str = "job-";
const SUMMARY_BYTES: usize = 4096;

#[derive(Deserialize)]
struct Run {
    id: u64,
    name: String,
    status: String,
    conclusion: Option<String>,
    html_url: Option<String>,
    output: Output,
    app: Option<App>,
    check_suite: Option<Id>,
}

#[derive(Deserialize)]
struct Output {
    title: Option<String>,
    summary: Option<String>,
    text: Option<String>,
}

#[derive(Deserialize)]
struct App {
    slug: Option<String>,
}

#[derive(Deserialize)]
struct Status {
    id: u64,
    context: String,
    state: String,
    target_url: Option<String>,
    description: Option<String>,
}

#[derive(Deserialize)]
pub struct Rule {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default)]
    pub parameters: Parameters,
}

#[derive(Default, Deserialize)]
pub struct Parameters {
    #[serde(default)]
    required_status_checks: Vec<Required>,
    pub allowed_merge_methods: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Required {
    context: String,
}

/// Two runs of one name are runs of one check only if they have the same source.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Suite(Option<u64>),
    Workflow { id: u64, event: String },
}

pub async fn read(repo: &Repository, pull: &Pull) -> Result<Checks> {
    let statuses = repo.api.list(repo.url(&["commits", &pull.head, "statuses"])).await?;
    let statuses = latest(statuses, |status: &Status| status.id, |status| status.context.clone());
    let runs = check_runs(repo, &pull.head).await?.into_iter().map(Run::into_check);
    let runs: Vec<_> = runs.chain(statuses.into_iter().map(Status::into_check)).collect();
    let required = required(repo, &pull.base).await?.into_iter();
    let missing = required.filter(|name| runs.iter().all(|run| run.name != *name)).collect();
    Ok(Checks { runs, missing })
}

pub async fn log(repo: &Repository, check: &Check) -> Result<Option<String>> {
    match check.id.strip_prefix(JOB) {
        Some(job) => repo.api.log(repo.url(&["actions", "jobs", job, "logs"])).await,
        None => Ok(None),
    }
}

/// The rules of every ruleset that covers `branch`. Some plans and servers have no rulesets.
pub async fn rules(repo: &Repository, branch: &str) -> Result<Vec<Rule>> {
    let url = repo.url(&["rules", "branches", branch]);
    repo.api.pages(url, |reply| Ok(reply.json_if_shown()?.unwrap_or_default())).await
}

async fn check_runs(repo: &Repository, head: &str) -> Result<Vec<Run>> {
    #[derive(Deserialize)]
    struct Page {
        check_runs: Vec<Run>,
    }
    // `latest` goes by the time of completion, which a rerun in progress does not have yet.
    let url = with_query(repo.url(&["commits", head, "check-runs"]), &[("filter", "all")]);
    let runs = repo.api.pages(url, |reply| Ok(reply.json::<Page>()?.check_runs)).await?;
    let runs = latest(runs, |run| run.id, |run| (run.name.clone(), run.suite()));
    if runs.windows(2).all(|pair| pair[0].name != pair[1].name) {
        return Ok(runs);
    }
    // A workflow that starts again gets a new suite, but so does another with a job of that name.
    let sources = workflows(repo, head).await?;
    let source =
        |run: &Run| sources.get(&run.suite()).cloned().unwrap_or(Source::Suite(run.suite()));
    Ok(latest(runs, |run| run.id, |run| (run.name.clone(), source(run))))
}

/// The workflow behind each suite, as far as the token may know.
async fn workflows(repo: &Repository, head: &str) -> Result<HashMap<Option<u64>, Source>> {
    #[derive(Default, Deserialize)]
    struct Page {
        workflow_runs: Vec<WorkflowRun>,
    }
    #[derive(Deserialize)]
    struct WorkflowRun {
        check_suite_id: Option<u64>,
        workflow_id: u64,
        event: String,
    }
    let url = with_query(repo.url(&["actions", "runs"]), &[("head_sha", head)]);
    let items = |reply: Reply| Ok(reply.json_if_shown::<Page>()?.unwrap_or_default().workflow_runs);
    let source = |run: WorkflowRun| {
        (run.check_suite_id, Source::Workflow { id: run.workflow_id, event: run.event })
    };
    Ok(repo.api.pages(url, items).await?.into_iter().map(source).collect())
}

async fn required(repo: &Repository, base: &str) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Branch {
        protection: Option<Protection>,
    }
    #[derive(Deserialize)]
    struct Protection {
        required_status_checks: Option<Demands>,
    }
    #[derive(Deserialize)]
    struct Demands {
        enforcement_level: Option<String>,
        contexts: Vec<String>,
    }
    // The branch shows its required checks to any reader; its `protection` is for admins.
    let branch: Option<Branch> = repo.get(&["branches", base]).await?.json_if_shown()?;
    let demands = branch.and_then(|branch| branch.protection?.required_status_checks);
    let demands = demands.filter(|demands| demands.enforcement_level.as_deref() != Some("off"));
    let rules = rules(repo, base).await?.into_iter();
    let ruled = rules.flat_map(|rule| rule.parameters.required_status_checks);
    let protected = demands.into_iter().flat_map(|demands| demands.contexts);
    Ok(ruled.map(|check| check.context).chain(protected).collect())
}

impl Run {
    fn suite(&self) -> Option<u64> {
        self.check_suite.as_ref().map(|suite| suite.id)
    }

    fn into_check(self) -> Check {
        let state = match self.conclusion.as_deref().filter(|_| self.status == "completed") {
            None => CheckState::Pending,
            Some("success") => CheckState::Passed,
            Some("skipped" | "neutral") => CheckState::Skipped,
            Some(_) => CheckState::Failed,
        };
        let is_job = self.app.and_then(|app| app.slug).is_some_and(|slug| slug == "github-actions");
        let Output { title, summary, text } = self.output;
        let said: Vec<_> = [title, summary, text].into_iter().flatten().collect();
        let summary = if said.is_empty() { self.conclusion } else { Some(said.join("\n")) };
        Check {
            id: format!("{}{}", if is_job { JOB } else { "run-" }, self.id),
            name: self.name,
            state,
            url: self.html_url,
            summary: text::head(&summary.unwrap_or_default(), SUMMARY_BYTES),
        }
    }
}

impl Status {
    fn into_check(self) -> Check {
        let state = match &*self.state {
            "pending" => CheckState::Pending,
            "success" => CheckState::Passed,
            _ => CheckState::Failed,
        };
        let (id, summary) = (format!("status-{}", self.id), self.description.unwrap_or_default());
        Check { id, name: self.context, state, url: self.target_url, summary }
    }
}
