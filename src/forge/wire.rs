//! The replies that GitHub and Gitea shape alike.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Deserializer};

use crate::protocol::forge::{Pull, PullState, Remark, RemarkKind};

#[derive(Deserialize)]
pub struct User {
    pub login: String,
}

#[derive(Deserialize)]
pub struct Label {
    pub name: String,
}

#[derive(Deserialize)]
pub struct Id {
    pub id: u64,
}

#[derive(Deserialize)]
pub struct PullRequest {
    number: u64,
    /// GitHub's GraphQL knows it by this.
    pub node_id: Option<String>,
    html_url: String,
    title: String,
    body: Option<String>,
    state: String,
    #[serde(default)]
    draft: bool,
    merged_at: Option<String>,
    merge_commit_sha: Option<String>,
    mergeable: Option<bool>,
    head: Side,
    pub base: Side,
}

#[derive(Deserialize)]
pub struct Side {
    #[serde(rename = "ref")]
    branch: String,
    pub sha: String,
    repo: Option<Id>,
}

#[derive(Deserialize)]
pub struct Comment {
    pub id: u64,
    user: Option<User>,
    pub body: Option<String>,
    created_at: Time,
    pub path: Option<String>,
    /// Where on the diff: GitHub gives lines, and Gitea calls its lines positions.
    pub line: Option<u64>,
    pub original_line: Option<u64>,
    pub position: Option<u64>,
    pub original_position: Option<u64>,
}

#[derive(Deserialize)]
pub struct Review {
    pub id: u64,
    user: Option<User>,
    body: Option<String>,
    pub state: String,
    commit_id: Option<String>,
    submitted_at: Option<Time>,
    #[serde(default)]
    pub dismissed: bool,
    #[serde(default)]
    pub comments_count: u64,
}

#[derive(Deserialize)]
pub struct Permission {
    permission: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(SystemTime);

impl PullRequest {
    /// A fork may have a branch of the same name.
    pub fn joins(&self, branch: &str, base: &str) -> bool {
        let repository = |side: &Side| side.repo.as_ref().map(|repository| repository.id);
        (&*self.head.branch, &*self.base.branch) == (branch, base)
            && repository(&self.head) == repository(&self.base)
    }

    pub fn into_pull(self) -> Pull {
        // Until the merge, GitHub's `merge_commit_sha` is that of a trial.
        let state = match (self.merged_at, &*self.state) {
            (Some(_), _) => {
                let commit = self.merge_commit_sha.unwrap_or_else(|| self.head.sha.clone());
                PullState::Merged { commit }
            }
            (None, "open") => PullState::Open,
            (None, _) => PullState::Closed,
        };
        Pull {
            number: self.number,
            url: Some(self.html_url),
            title: self.title,
            body: self.body.unwrap_or_default(),
            conflicts: self.mergeable.filter(|_| state == PullState::Open).map(|clean| !clean),
            state,
            draft: self.draft,
            branch: self.head.branch,
            base: self.base.branch,
            head: self.head.sha,
        }
    }
}

impl Comment {
    pub fn into_remark(self, line: Option<u64>) -> (Time, Remark) {
        let kind = if self.path.is_some() { "note" } else { "comment" };
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        let place = self.path.map(|path| path + &line);
        let remark = remark(format!("{kind}-{}", self.id), self.user, self.body);
        (self.created_at, Remark { place, ..remark })
    }
}

impl Review {
    /// Nothing for a review that only holds comments on the diff.
    pub fn into_remark(self, kind: RemarkKind) -> Option<(Time, Remark)> {
        let remark = remark(format!("review-{}", self.id), self.user, self.body);
        let commit = self.commit_id.filter(|commit| !commit.is_empty());
        let says_something = kind != RemarkKind::Comment || !remark.text.trim().is_empty();
        Some((self.submitted_at?, Remark { kind, commit, ..remark })).filter(|_| says_something)
    }
}

impl Permission {
    pub fn allows_writing(&self) -> bool {
        matches!(&*self.permission, "write" | "maintain" | "admin" | "owner")
    }
}

impl<'de> Deserialize<'de> for Time {
    /// RFC 3339. Gitea gives times in its server's zone.
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        let text = String::deserialize(from)?;
        let parse = || {
            let clock = humantime::parse_rfc3339_weak(text.get(..19)?).ok()?;
            let Some((_, zone)) = text.get(19..)?.split_once(['+', '-']) else {
                return Some(clock);
            };
            let (hours, minutes) = zone.split_once(':')?;
            let minutes =
                u64::from(hours.parse::<u8>().ok()?) * 60 + u64::from(minutes.parse::<u8>().ok()?);
            let offset = Duration::from_secs(minutes * 60);
            if text.contains('+') { clock.checked_sub(offset) } else { clock.checked_add(offset) }
        };
        // Only the order of remarks hangs on it.
        Ok(Self(parse().unwrap_or(SystemTime::UNIX_EPOCH)))
    }
}

fn remark(id: String, user: Option<User>, text: Option<String>) -> Remark {
    let (author, text) =
        (user.map(|user| user.login).unwrap_or_default(), text.unwrap_or_default());
    Remark {
        id,
        author,
        trusted: false,
        kind: RemarkKind::Comment,
        commit: None,
        place: None,
        text,
    }
}

pub fn names(labels: Vec<Label>) -> Vec<String> {
    labels.into_iter().map(|label| label.name).collect()
}

/// Of the runs that share a key, the one with the highest id.
pub fn latest<T, K: Ord>(mut runs: Vec<T>, id: fn(&T) -> u64, key: impl Fn(&T) -> K) -> Vec<T> {
    runs.sort_by_key(id);
    runs.into_iter().map(|run| (key(&run), run)).collect::<BTreeMap<_, _>>().into_values().collect()
}
