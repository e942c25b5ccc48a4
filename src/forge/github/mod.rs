//! GitHub and GitHub Enterprise Server.

mod checks;
mod merge;

use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use url::Url;

use super::hosted::web_address;
use super::http::{Api, Dialect, Method, with_query};
use super::repository::Repository;
use super::wire::{Comment, Permission, Review, names};
use super::{Error, Forge, Hosted, Result};
use crate::protocol::Secret;
use crate::protocol::forge::{Check, Checks, Issue, Merge, Pull, Remark, RemarkKind};

static DIALECT: Dialect = Dialect {
    name: "GitHub",
    token_variable: "GH_TOKEN",
    headers: &[("accept", "application/vnd.github+json"), ("x-github-api-version", "2022-11-28")],
    page_size: ("per_page", 100),
    between_writes: Duration::from_secs(1),
};

pub struct Github {
    repo: Repository,
    graphql: Url,
}

/// A token that may not push is not told which merges are allowed.
#[derive(Deserialize)]
struct Settings {
    default_branch: String,
    archived: bool,
    allow_merge_commit: Option<bool>,
    allow_squash_merge: Option<bool>,
    allow_rebase_merge: Option<bool>,
}

/// The roots of the REST and GraphQL APIs.
fn roots(web_url: &str) -> [String; 2] {
    match web_url {
        "https://github.com" => ["", "graphql"].map(|end| format!("https://api.github.com/{end}")),
        _ => ["v3", "graphql"].map(|end| format!("{web_url}/api/{end}")),
    }
}

impl Github {
    pub fn new(hosted: &Hosted, token: Secret) -> Result<Self> {
        let [rest, graphql] = roots(&hosted.web_url).map(|root| web_address(&root));
        let api = Api::new(&DIALECT, rest?, &token)?;
        Ok(Self { repo: Repository::new(api, hosted), graphql: graphql? })
    }

    async fn comments(&self, kind: &str, number: u64) -> Result<Vec<Comment>> {
        self.repo.api.list(self.repo.item(kind, number, &["comments"])).await
    }

    async fn may_write(&self, login: &str) -> Result<bool> {
        let reply = self.repo.get(&["collaborators", login, "permission"]).await?;
        // An app, or an account that is gone, is not found.
        Ok(reply.status != 404 && reply.json::<Permission>()?.allows_writing())
    }
}

#[async_trait(?Send)]
impl Forge for Github {
    async fn check_access(&self) -> Result<String> {
        let Settings { default_branch, archived, .. } = self.repo.settings().await?;
        if archived {
            return Err(self.repo.unusable("is archived"));
        }
        // The repository's `permissions` are the user's, whatever the token is limited to.
        let nowhere =
            json!({ "ref": format!("refs/heads/{default_branch}"), "sha": "0".repeat(40) });
        let url = self.repo.url(&["git", "refs"]);
        self.repo
            .judge_probe("push to", &self.repo.api.write(Method::POST, url, &nowhere).await?)?;
        self.repo.probe_pull_requests(&default_branch).await?;
        Ok(default_branch)
    }

    async fn open(&self, branch: &str, base: &str, title: &str, body: &str) -> Result<Pull> {
        let owner = self.repo.hosted.repository.split('/').next().unwrap_or_default();
        let query = [("state", "open"), ("head", &*format!("{owner}:{branch}")), ("base", base)];
        let candidates = with_query(self.repo.url(&["pulls"]), &query);
        Ok(self.repo.open([branch, base], title, body, candidates).await?.into_pull())
    }

    async fn pull(&self, number: u64) -> Result<Pull> {
        Ok(self.repo.pull(number).await?.into_pull())
    }

    async fn edit(&self, number: u64, title: &str, body: &str) -> Result<()> {
        self.repo.edit(number, title, Some(body)).await
    }

    /// REST has no call for this.
    async fn set_draft(&self, number: u64, draft: bool) -> Result<()> {
        #[derive(Deserialize)]
        struct Outcome {
            errors: Option<IgnoredAny>,
        }
        let mut found = self.repo.pull(number).await?;
        let id = found.node_id.take();
        if found.into_pull().draft == draft {
            return Ok(());
        }
        let act = if draft { "convertPullRequestToDraft" } else { "markPullRequestReadyForReview" };
        let query = format!(
            "mutation($id: ID!) {{ {act}(input: {{pullRequestId: $id}}) {{ clientMutationId }} }}"
        );
        let request = json!({ "query": query, "variables": { "id": id } });
        let reply = self.repo.api.write(Method::POST, self.graphql.clone(), &request).await?;
        match reply.clone().json::<Outcome>()?.errors {
            None => Ok(()),
            Some(_) => Err(Error {
                message: format!("GitHub refused {act}: {}", reply.message()),
                transient: reply.says("rate limit"),
            }),
        }
    }

    async fn labels(&self, number: u64) -> Result<Vec<String>> {
        self.repo.api.list(self.repo.item("issues", number, &["labels"])).await.map(names)
    }

    async fn add_labels(&self, number: u64, labels: &[String]) -> Result<()> {
        if !labels.is_empty() {
            let url = self.repo.item("issues", number, &["labels"]);
            self.repo
                .api
                .write(Method::POST, url, &json!({ "labels": labels }))
                .await?
                .success()?;
        }
        Ok(())
    }

    async fn checks(&self, pull: &Pull) -> Result<Checks> {
        checks::read(&self.repo, pull).await
    }

    async fn job_log(&self, check: &Check) -> Result<Option<String>> {
        checks::log(&self.repo, check).await
    }

    async fn remarks(&self, number: u64) -> Result<Vec<Remark>> {
        let reviews = self.repo.api.list(self.repo.item("pulls", number, &["reviews"])).await?;
        let submitted = |review: Review| match &*review.state {
            "APPROVED" => review.into_remark(RemarkKind::Approval),
            "CHANGES_REQUESTED" => review.into_remark(RemarkKind::ChangesRequested),
            "COMMENTED" => review.into_remark(RemarkKind::Comment),
            _ => None,
        };
        let mut remarks: Vec<_> = reviews.into_iter().filter_map(submitted).collect();
        for kind in ["pulls", "issues"] {
            for comment in self.comments(kind, number).await? {
                let line = comment.line.or(comment.original_line);
                remarks.push(comment.into_remark(line));
            }
        }
        self.repo.vetted(remarks, async |login| self.may_write(login).await).await
    }

    async fn comment(&self, number: u64, text: &str) -> Result<()> {
        self.repo.comment(number, text, &self.comments("issues", number).await?).await
    }

    async fn merge(&self, number: u64, head: &str) -> Result<Merge> {
        merge::merge(&self.repo, number, head).await
    }

    async fn contains(&self, branch: &str, commit: &str) -> Result<bool> {
        #[derive(Deserialize)]
        struct Comparison {
            ahead_by: u64,
        }
        let url = self.repo.url(&["compare", &format!("{branch}...{commit}")]);
        let reply = self.repo.api.get(with_query(url, &[("per_page", "1")])).await?;
        Ok(reply.status != 404 && reply.json::<Comparison>()?.ahead_by == 0)
    }

    async fn issue(&self, url: &str) -> Result<Issue> {
        self.repo.issue(url).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_github_com_has_its_api_on_another_host() {
        let public = ["https://api.github.com/", "https://api.github.com/graphql"];
        assert_eq!(roots("https://github.com"), public);
        let own = ["https://a.example/api/v3", "https://a.example/api/graphql"];
        assert_eq!(roots("https://a.example"), own);
    }
}
