//! Gitea and Forgejo. They answer many of GitHub's calls with 200 and do something else.

mod checks;

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::json;

use super::hosted::web_address;
use super::http::{Api, Dialect, Method, with_query};
use super::repository::Repository;
use super::wire::{Comment, Permission, PullRequest, Review, User, names};
use super::{Error, Forge, Hosted, Result, foregone};
use crate::protocol::Secret;
use crate::protocol::forge::{Check, Checks, Issue, Merge, Pull, Remark, RemarkKind};

static DIALECT: Dialect = Dialect {
    name: "Gitea",
    token_variable: "GITEA_TOKEN",
    headers: &[("accept", "application/json")],
    page_size: ("limit", 50),
    between_writes: Duration::ZERO,
};

/// A draft is a pull request whose title starts with one of these.
const DRAFT_MARKS: [&str; 2] = ["WIP:", "[WIP]"];
/// `mergeable` is false both for a conflict and while Gitea looks for one. Only time tells which.
const CONFLICT_AFTER: Duration = Duration::from_secs(10);
const LABEL_COLOR: &str = "#ededed";

pub struct Gitea {
    repo: Repository,
    /// Since when each pull request has been unmergeable, and at which head and base.
    unmergeable: RefCell<HashMap<u64, ([String; 2], Instant)>>,
}

#[derive(Deserialize)]
struct Settings {
    default_branch: String,
    archived: bool,
    empty: bool,
    has_pull_requests: bool,
    permissions: Permissions,
    default_merge_style: String,
    allow_merge_commits: bool,
    allow_squash_merge: bool,
    allow_rebase: bool,
    allow_rebase_explicit: bool,
    #[serde(default)]
    allow_fast_forward_only_merge: bool,
}

#[derive(Deserialize)]
struct Permissions {
    push: bool,
}

#[derive(Deserialize)]
struct Label {
    id: u64,
    name: String,
}

impl Settings {
    fn merge_style(&self) -> Option<&'static str> {
        let styles = [
            ("merge", self.allow_merge_commits),
            ("squash", self.allow_squash_merge),
            ("rebase", self.allow_rebase),
            ("rebase-merge", self.allow_rebase_explicit),
            ("fast-forward-only", self.allow_fast_forward_only_merge),
        ];
        let allowed = styles.into_iter().filter_map(|(style, on)| on.then_some(style));
        allowed.min_by_key(|style| *style != self.default_merge_style)
    }
}

impl Gitea {
    pub fn new(hosted: &Hosted, token: Secret) -> Result<Self> {
        let api = Api::new(&DIALECT, web_address(&format!("{}/api/v1", hosted.web_url))?, &token)?;
        Ok(Self { repo: Repository::new(api, hosted), unmergeable: RefCell::default() })
    }

    fn interpret(&self, found: PullRequest) -> Pull {
        let base = found.base.sha.clone();
        let mut pull = found.into_pull();
        if pull.draft {
            pull.title = without_draft_mark(&pull.title).to_owned();
            // A draft is never mergeable.
            pull.conflicts = None;
        }
        let mut unmergeable = self.unmergeable.borrow_mut();
        let before = unmergeable.remove(&pull.number);
        if pull.conflicts == Some(true) {
            let commits = [pull.head.clone(), base];
            let before = before.filter(|(earlier, _)| *earlier == commits);
            let since = before.map_or_else(Instant::now, |(_, since)| since);
            unmergeable.insert(pull.number, (commits, since));
            pull.conflicts = (since.elapsed() >= CONFLICT_AFTER).then_some(true);
        }
        pull
    }

    /// Comments and a pull request's labels come whole, whatever page is asked for.
    async fn comments(&self, number: u64) -> Result<Vec<Comment>> {
        self.repo.api.get(self.repo.item("issues", number, &["comments"])).await?.json()
    }

    async fn may_write(&self, login: &str) -> Result<bool> {
        let reply = self.repo.get(&["collaborators", login, "permission"]).await?;
        match reply.status {
            404 => Ok(false),
            // Only an admin may ask about others. Anyone may ask who can be assigned work.
            403 => {
                let writers: Vec<User> = self.repo.get(&["assignees"]).await?.json()?;
                Ok(writers.iter().any(|writer| writer.login == login))
            }
            _ => Ok(reply.json::<Permission>()?.allows_writing()),
        }
    }
}

#[async_trait(?Send)]
impl Forge for Gitea {
    async fn check_access(&self) -> Result<String> {
        let settings: Settings = self.repo.settings().await?;
        if settings.archived {
            return Err(self.repo.unusable("is archived"));
        } else if !settings.has_pull_requests {
            return Err(self.repo.unusable("has pull requests turned off"));
        } else if !settings.permissions.push {
            return Err(self.repo.too_weak("push to", "its user has no write access"));
        }
        if !settings.empty {
            self.repo.probe_pull_requests(&settings.default_branch).await?;
        }
        // Labels and comments have a scope of their own.
        let nameless =
            self.repo.api.write(Method::POST, self.repo.url(&["labels"]), &json!({})).await?;
        self.repo.judge_probe("label or comment in", &nameless)?;
        Ok(settings.default_branch)
    }

    async fn open(&self, branch: &str, base: &str, title: &str, body: &str) -> Result<Pull> {
        // `?head=` is ignored, and `pulls/{base}/{head}` may give one that was closed long ago.
        let candidates = with_query(self.repo.url(&["pulls"]), &[("state", "open")]);
        Ok(self.interpret(self.repo.open([branch, base], title, body, candidates).await?))
    }

    async fn pull(&self, number: u64) -> Result<Pull> {
        Ok(self.interpret(self.repo.pull(number).await?))
    }

    async fn edit(&self, number: u64, title: &str, body: &str) -> Result<()> {
        let draft = self.pull(number).await?.draft;
        self.repo.edit(number, &titled(title, draft), Some(body)).await
    }

    async fn set_draft(&self, number: u64, draft: bool) -> Result<()> {
        let pull = self.pull(number).await?;
        if pull.draft == draft {
            return Ok(());
        }
        self.repo.edit(number, &titled(&pull.title, draft), None).await?;
        if self.pull(number).await?.draft != draft {
            return Err(Error::lasting(format!(
                "this Gitea does not mark drafts with WIP:; edit the title of #{number} by hand"
            )));
        }
        Ok(())
    }

    async fn labels(&self, number: u64) -> Result<Vec<String>> {
        self.repo.api.get(self.repo.item("issues", number, &["labels"])).await?.json().map(names)
    }

    /// By id, since a name that the repository lacks is dropped without a word.
    async fn add_labels(&self, number: u64, labels: &[String]) -> Result<()> {
        if labels.is_empty() {
            return Ok(());
        }
        let (api, url) = (&self.repo.api, self.repo.url(&["labels"]));
        let mut known: Vec<Label> = api.list(url.clone()).await?;
        for name in labels {
            if known.iter().all(|label| label.name != *name) {
                let label = json!({ "name": name, "color": LABEL_COLOR });
                known.push(api.write(Method::POST, url.clone(), &label).await?.json()?);
            }
        }
        let wanted = known.iter().filter(|label| labels.contains(&label.name));
        let ids = json!({ "labels": wanted.map(|label| label.id).collect::<Vec<_>>() });
        let url = self.repo.item("issues", number, &["labels"]);
        api.write(Method::POST, url, &ids).await?.success().map(drop)
    }

    async fn checks(&self, pull: &Pull) -> Result<Checks> {
        checks::read(&self.repo, pull).await
    }

    async fn job_log(&self, check: &Check) -> Result<Option<String>> {
        checks::log(&self.repo, check).await
    }

    async fn remarks(&self, number: u64) -> Result<Vec<Remark>> {
        let (api, mut remarks) = (&self.repo.api, Vec::new());
        for review in api.list::<Review>(self.repo.item("pulls", number, &["reviews"])).await? {
            let kind = match &*review.state {
                "APPROVED" => RemarkKind::Approval,
                "REQUEST_CHANGES" => RemarkKind::ChangesRequested,
                "COMMENT" => RemarkKind::Comment,
                _ => continue,
            };
            let under = ["reviews", &review.id.to_string(), "comments"];
            let notes: Vec<Comment> = match review.comments_count {
                0 => Vec::new(),
                _ => api.get(self.repo.item("pulls", number, &under)).await?.json()?,
            };
            if !review.dismissed {
                remarks.extend(review.into_remark(kind));
            }
            for note in notes {
                let line = note.position.max(note.original_position).filter(|line| *line > 0);
                remarks.push(note.into_remark(line));
            }
        }
        remarks.extend(self.comments(number).await?.into_iter().map(|c| c.into_remark(None)));
        self.repo.vetted(remarks, async |login| self.may_write(login).await).await
    }

    async fn comment(&self, number: u64, text: &str) -> Result<()> {
        self.repo.comment(number, text, &self.comments(number).await?).await
    }

    async fn merge(&self, number: u64, head: &str) -> Result<Merge> {
        if let Some(answer) = foregone(&self.pull(number).await?, head) {
            return Ok(answer);
        }
        let Some(style) = self.repo.settings::<Settings>().await?.merge_style() else {
            return Ok(Merge::Held("the repository allows no way to merge".to_owned()));
        };
        // GitHub's `sha` would be ignored, and a stale head merged.
        let request = json!({ "Do": style, "head_commit_id": head });
        let url = self.repo.item("pulls", number, &["merge"]);
        let reply = self.repo.api.write_once(Method::POST, url, &request).await?;
        // Neither a success nor a refusal says enough, so the pull request is asked.
        if let Some(answer) = foregone(&self.pull(number).await?, head) {
            return Ok(answer);
        }
        match reply.status {
            200 => Ok(Merge::NotYet),
            405 | 409 if reply.says("try again") || reply.says("out of date") => Ok(Merge::NotYet),
            403 | 405 | 409 | 422 | 423 => Ok(Merge::Held(reply.message())),
            _ => Err(reply.error()),
        }
    }

    async fn contains(&self, branch: &str, commit: &str) -> Result<bool> {
        #[derive(Deserialize)]
        struct Comparison {
            total_commits: u64,
        }
        let url = self.repo.url(&["compare", &format!("{branch}...{commit}")]);
        let lean = [("files", "false"), ("verification", "false")];
        let reply = self.repo.api.get(with_query(url, &lean)).await?;
        Ok(reply.status != 404 && reply.json::<Comparison>()?.total_commits == 0)
    }

    async fn issue(&self, url: &str) -> Result<Issue> {
        self.repo.issue(url).await
    }
}

fn without_draft_mark(title: &str) -> &str {
    let rest = |mark: &&str| {
        let (start, rest) = title.split_at_checked(mark.len())?;
        start.eq_ignore_ascii_case(mark).then(|| without_draft_mark(rest.trim_start()))
    };
    DRAFT_MARKS.iter().find_map(rest).unwrap_or(title)
}

fn titled(title: &str, draft: bool) -> String {
    let title = without_draft_mark(title);
    if draft { format!("{} {title}", DRAFT_MARKS[0]) } else { title.to_owned() }
}
