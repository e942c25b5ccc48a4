//! Statuses, their logs, and the patterns of those that a branch requires.

use serde::Deserialize;
use url::Url;

use crate::forge::Result;
use crate::forge::http::{Reply, with_query};
use crate::forge::repository::Repository;
use crate::forge::wire::latest;
use crate::protocol::forge::{Check, CheckState, Checks, Pull};

#[derive(Deserialize)]
struct Status {
    id: u64,
    context: String,
    /// Written as `state`.
    status: String,
    target_url: String,
    description: String,
}

#[derive(Deserialize)]
struct Branch {
    enable_status_check: bool,
    status_check_contexts: Option<Vec<String>>,
}

/// The combined status is of no use: it sums up one page.
pub async fn read(repo: &Repository, pull: &Pull) -> Result<Checks> {
    // This order is oldest first, so a status that comes in meanwhile shifts no page.
    let url =
        with_query(repo.url(&["commits", &pull.head, "statuses"]), &[("sort", "highestindex")]);
    let statuses = latest(repo.api.list(url).await?, |s: &Status| s.id, |s| s.context.clone());
    let site = Url::parse(&repo.hosted.web_url).ok();
    let runs: Vec<_> =
        statuses.into_iter().map(|status| status.into_check(&pull.head, site.as_ref())).collect();
    let branch: Option<Branch> = repo.get(&["branches", &pull.base]).await?.json_if_shown()?;
    let required = branch.filter(|branch| branch.enable_status_check);
    let mut missing = required.and_then(|branch| branch.status_check_contexts).unwrap_or_default();
    missing.retain(|pattern| !runs.iter().any(|run| matches(pattern, &run.name)));
    Ok(Checks { runs, missing })
}

/// Only Gitea's own Actions have logs, and only its page ties a status to its job.
pub async fn log(repo: &Repository, check: &Check) -> Result<Option<String>> {
    let page = check.url.as_deref().and_then(actions_page);
    let Some((page, (_, head))) = page.zip(check.id.split_once('@')) else { return Ok(None) };
    let run_page = page.split("/jobs/").next().unwrap_or(page);
    let runs = with_query(repo.url(&["actions", "runs"]), &[("head_sha", head)]);
    let Some(run) = find_by_page(repo, runs, run_page).await? else { return Ok(None) };
    let jobs = repo.url(&["actions", "runs", &run, "jobs"]);
    let Some(job) = find_by_page(repo, jobs, page).await? else { return Ok(None) };
    repo.api.log(repo.url(&["actions", "jobs", &job, "logs"])).await
}

/// The id of the run or job in `list` whose page is `page`. Only a repository's owner may list
/// its runs, and older servers have no such list.
async fn find_by_page(repo: &Repository, list: Url, page: &str) -> Result<Option<String>> {
    #[derive(Default, Deserialize)]
    struct Listing {
        #[serde(alias = "workflow_runs")]
        jobs: Option<Vec<Entry>>,
    }
    #[derive(Deserialize)]
    struct Entry {
        id: u64,
        html_url: String,
    }
    let entries = |reply: Reply| {
        Ok(reply.json_if_shown::<Listing>()?.unwrap_or_default().jobs.unwrap_or_default())
    };
    let entries: Vec<Entry> = repo.api.pages(list, entries).await?;
    let found = entries.iter().find(|entry| actions_page(&entry.html_url) == Some(page));
    Ok(found.map(|entry| entry.id.to_string()))
}

fn actions_page(url: &str) -> Option<&str> {
    url.split_once("/actions/runs/").map(|(_, page)| page)
}

impl Status {
    fn into_check(self, head: &str, site: Option<&Url>) -> Check {
        let state = match &*self.status {
            "pending" => CheckState::Pending,
            "success" => CheckState::Passed,
            "skipped" | "warning" => CheckState::Skipped,
            _ => CheckState::Failed,
        };
        // Gitea's own Actions give a path.
        let url = Some(&self.target_url).filter(|url| !url.is_empty());
        let url = url.and_then(|url| site?.join(url).ok()).map(String::from);
        let id = format!("status-{}@{head}", self.id);
        Check { id, name: self.context, state, url, summary: self.description }
    }
}

/// A glob with `*`, `?`, `[a-z]`, `{a,b}` and `\`.
fn matches(pattern: &str, name: &str) -> bool {
    let (mut after, mut letters) = (pattern.chars(), name.chars());
    let (Some(first), letter) = (after.next(), letters.next()) else { return name.is_empty() };
    let (rest, others) = (after.as_str(), letters.as_str());
    match (first, rest.split_once('}'), rest.split_once(']')) {
        ('*', ..) => {
            (0..=name.len()).any(|at| name.get(at..).is_some_and(|end| matches(rest, end)))
        }
        ('{', Some((choices, rest)), _) => {
            choices.split(',').any(|choice| matches(&format!("{choice}{rest}"), name))
        }
        ('[', _, Some((set, rest))) => {
            letter.is_some_and(|letter| is_in(set, letter)) && matches(rest, others)
        }
        ('?', ..) => letter.is_some() && matches(rest, others),
        ('\\', ..) => after.next() == letter && matches(after.as_str(), others),
        _ => letter == Some(first) && matches(rest, others),
    }
}

fn is_in(set: &str, letter: char) -> bool {
    match set.chars().collect::<Vec<_>>()[..] {
        ['!', ..] => !is_in(&set[1..], letter),
        [low, '-', high] => (low..=high).contains(&letter),
        _ => set.contains(letter),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_required_check_is_a_glob() {
        let name = "ci / tést (push)";
        for pattern in [name, "*", "ci / *", "*t?st*", "ci / {lint,tést} (*)", "[a-d]i*", r"*\)"] {
            assert!(matches(pattern, name), "{pattern}");
        }
        for pattern in ["", "ci", "*lint*", "ci / tést (push)?", "[!c]i*", "{a,b}*", r"\*"] {
            assert!(!matches(pattern, name), "{pattern}");
        }
    }
}
