//! The part of a repository's API in which GitHub and Gitea truly agree.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use url::Url;

use super::http::{Api, Method, Reply};
use super::wire::{Comment, Label, PullRequest, Time, names};
use super::{Error, Hosted, Result};
use crate::protocol::forge::{Issue, Remark};
use crate::rules::text;

/// How long an answer about someone's access is believed.
const TRUST_FOR: Duration = Duration::from_secs(60);
const TITLE_CHARS: usize = 240;
const BODY_BYTES: usize = 65_000;

pub struct Repository {
    pub api: Api,
    pub hosted: Hosted,
    writers: RefCell<HashMap<String, (Instant, bool)>>,
}

#[derive(Serialize)]
struct Fields<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    head: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    base: Option<&'a str>,
}

impl Fields<'_> {
    /// Cut to what a forge accepts.
    fn new(title: Option<&str>, body: Option<&str>) -> Self {
        let title = title.map(|title| text::one_line(title, TITLE_CHARS));
        Self { title, body: body.map(|body| text::head(body, BODY_BYTES)), head: None, base: None }
    }
}

impl Repository {
    pub fn new(api: Api, hosted: &Hosted) -> Self {
        Self { api, hosted: hosted.clone(), writers: RefCell::default() }
    }

    pub fn url(&self, parts: &[&str]) -> Url {
        let repository = self.hosted.repository.split('/');
        self.api.url(["repos"].into_iter().chain(repository).chain(parts.iter().copied()))
    }

    /// The address of a pull request or an issue, or of something under it.
    pub fn item(&self, kind: &str, number: u64, under: &[&str]) -> Url {
        self.url(&[&[kind, &number.to_string()], under].concat())
    }

    pub async fn get(&self, parts: &[&str]) -> Result<Reply> {
        self.api.get(self.url(parts)).await
    }

    pub async fn settings<T: DeserializeOwned>(&self) -> Result<T> {
        let (Hosted { web_url, repository, .. }, reply) = (&self.hosted, self.get(&[]).await?);
        match reply.status {
            403 => Err(self.too_weak("read", &reply.message())),
            404 => Err(Error::lasting(format!(
                "{web_url} has no repository {repository} that the token can see; check the \
                 remote's URL and {}",
                self.api.dialect.token_variable
            ))),
            _ => reply.json(),
        }
    }

    pub fn too_weak(&self, act: &str, why: &str) -> Error {
        Error::lasting(format!(
            "the token may not {act} {} ({why}); put one in {} that may write to its contents, \
             pull requests and issues",
            self.hosted.repository, self.api.dialect.token_variable
        ))
    }

    pub fn unusable(&self, why: &str) -> Error {
        Error::lasting(format!("{} {why}; change that in its settings", self.hosted.repository))
    }

    /// No call lists a token's rights. But they are checked before a request's content is, so the
    /// refusal of a write that can't succeed tells whether a proper one would be allowed.
    pub fn judge_probe(&self, act: &str, reply: &Reply) -> Result<()> {
        match reply.status {
            403 | 404 => Err(self.too_weak(act, &reply.message())),
            401 | 500.. => Err(reply.error()),
            _ => Ok(()),
        }
    }

    pub async fn probe_pull_requests(&self, branch: &str) -> Result<()> {
        let into_itself = self.create_pull(branch, branch, "Access check", "").await?;
        self.judge_probe("open pull requests in", &into_itself)
    }

    async fn create_pull(
        &self,
        branch: &str,
        base: &str,
        title: &str,
        body: &str,
    ) -> Result<Reply> {
        let (head, base) = (Some(branch), Some(base));
        let fields = Fields { head, base, ..Fields::new(Some(title), Some(body)) };
        self.api.write(Method::POST, self.url(&["pulls"]), &fields).await
    }

    /// `candidates` lists open pull requests, among them any that is there already.
    pub async fn open(
        &self,
        [branch, base]: [&str; 2],
        title: &str,
        body: &str,
        candidates: Url,
    ) -> Result<PullRequest> {
        let error = match self.create_pull(branch, base, title, body).await.and_then(Reply::json) {
            Ok(made) => return Ok(made),
            Err(error) => error,
        };
        let open = match self.api.list::<PullRequest>(candidates).await {
            Ok(open) => open,
            Err(later) => return Err(if later.transient { later } else { error }),
        };
        open.into_iter().find(|pull| pull.joins(branch, base)).ok_or(error)
    }

    pub async fn pull(&self, number: u64) -> Result<PullRequest> {
        self.api.get(self.item("pulls", number, &[])).await?.json()
    }

    pub async fn edit(&self, number: u64, title: &str, body: Option<&str>) -> Result<()> {
        let (url, fields) = (self.item("pulls", number, &[]), Fields::new(Some(title), body));
        self.api.write(Method::PATCH, url, &fields).await?.success().map(drop)
    }

    /// Does nothing if the last of the `earlier` comments is this one, whose reply was lost.
    pub async fn comment(&self, number: u64, text: &str, earlier: &[Comment]) -> Result<()> {
        let fields = Fields::new(None, Some(text));
        let last = earlier.last().and_then(|comment| comment.body.as_deref());
        if last.map(str::trim) == fields.body.as_deref().map(str::trim) {
            return Ok(());
        }
        let url = self.item("issues", number, &["comments"]);
        self.api.write(Method::POST, url, &fields).await?.success().map(drop)
    }

    /// Puts remarks in order, and marks those whose author `may_write`.
    pub async fn vetted(
        &self,
        mut remarks: Vec<(Time, Remark)>,
        may_write: impl AsyncFn(&str) -> Result<bool>,
    ) -> Result<Vec<Remark>> {
        remarks.sort_by_key(|(at, _)| *at);
        self.writers.borrow_mut().retain(|_, (asked, _)| asked.elapsed() < TRUST_FOR);
        for (_, remark) in remarks.iter_mut().filter(|(_, remark)| !remark.author.is_empty()) {
            let known = self.writers.borrow().get(&remark.author).map(|(_, trusted)| *trusted);
            remark.trusted = match known {
                Some(trusted) => trusted,
                None => may_write(&remark.author).await?,
            };
            let answer = (Instant::now(), remark.trusted);
            self.writers.borrow_mut().entry(remark.author.clone()).or_insert(answer);
        }
        Ok(remarks.into_iter().map(|(_, remark)| remark).collect())
    }

    pub async fn issue(&self, url: &str) -> Result<Issue> {
        #[derive(Deserialize)]
        struct Found {
            title: String,
            body: Option<String>,
            labels: Option<Vec<Label>>,
            pull_request: Option<IgnoredAny>,
        }
        let number = self.hosted.issue_number(url)?;
        let found: Found = self.api.get(self.item("issues", number, &[])).await?.json()?;
        if found.pull_request.is_some() {
            return Err(Error::lasting(format!("#{number} is a pull request; give an issue")));
        }
        let labels = names(found.labels.unwrap_or_default());
        Ok(Issue { title: found.title, body: found.body.unwrap_or_default(), labels })
    }
}
