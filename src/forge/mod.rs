//! Where pull requests live: GitHub, Gitea or Forgejo, or plain git.

mod gitea;
mod github;
mod hosted;
mod http;
mod plain;
mod repository;
mod wire;

use async_trait::async_trait;

use crate::protocol::forge::{Check, Checks, Issue, Merge, Pull, PullState, Remark};
pub use hosted::Hosted;
pub use plain::{Ledger, Plain, Record};

/// How much of a job's log is kept: the end, where the verdict is.
const LOG_BYTES: usize = 64 * 1024;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// The cause and the fix. It never holds a token.
    pub message: String,
    /// Whether the same request could succeed later.
    pub transient: bool,
}

impl Error {
    pub fn lasting(message: impl Into<String>) -> Self {
        Self { message: message.into(), transient: false }
    }

    pub fn transient(message: impl Into<String>) -> Self {
        Self { message: message.into(), transient: true }
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// Every method is safe to call again after its reply was lost.
#[async_trait(?Send)]
pub trait Forge {
    /// Finds out whether the repository is there and the token can do all that a run needs.
    /// Returns the default branch.
    async fn check_access(&self) -> Result<String>;

    /// Opens a pull request, or returns the one that is already open from `branch` to `base`.
    async fn open(&self, branch: &str, base: &str, title: &str, body: &str) -> Result<Pull>;

    async fn pull(&self, number: u64) -> Result<Pull>;

    /// Leaves a draft a draft.
    async fn edit(&self, number: u64, title: &str, body: &str) -> Result<()>;

    async fn set_draft(&self, number: u64, draft: bool) -> Result<()>;

    /// Always read afresh, since a merge hangs on them.
    async fn labels(&self, number: u64) -> Result<Vec<String>>;

    /// Makes the labels that the repository lacks.
    async fn add_labels(&self, number: u64, labels: &[String]) -> Result<()>;

    /// The checks of `pull.head`, from every page.
    async fn checks(&self, pull: &Pull) -> Result<Checks>;

    /// The end of a check's log, if the forge has one.
    async fn job_log(&self, check: &Check) -> Result<Option<String>>;

    /// Submitted reviews and all comments, oldest first. A dismissed review is left out.
    async fn remarks(&self, number: u64) -> Result<Vec<Remark>>;

    async fn comment(&self, number: u64, text: &str) -> Result<()>;

    /// Merges only if the head is still `head`. One that is already merged is `Done`.
    async fn merge(&self, number: u64, head: &str) -> Result<Merge>;

    /// Whether `branch` holds `commit`.
    async fn contains(&self, branch: &str, commit: &str) -> Result<bool>;

    /// An issue of this repository, by its web address.
    async fn issue(&self, url: &str) -> Result<Issue>;
}

/// The answer to a merge at `head`, where the pull request's own state settles it.
fn foregone(pull: &Pull, head: &str) -> Option<Merge> {
    let held = |why: &str| Merge::Held(format!("the pull request {why}"));
    Some(match &pull.state {
        PullState::Merged { commit } => Merge::Done { commit: commit.clone() },
        PullState::Closed => held("is closed"),
        PullState::Open if pull.head != head => Merge::HeadMoved,
        PullState::Open if pull.draft => held("is a draft"),
        PullState::Open if pull.conflicts == Some(true) => held("conflicts with its base"),
        PullState::Open => return None,
    })
}
