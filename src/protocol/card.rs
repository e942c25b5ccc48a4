//! A card and what hangs on it.

use serde::{Deserialize, Serialize};

use super::{AgentMode, CardStatus, Failure, Risk, Verdict, or_default};

/// Milliseconds since the Unix epoch.
pub type Timestamp = u64;

/// The author of the board's and the daemon's own words.
pub const SYSTEM: &str = "system";
/// The author of a person's chat line, and the `source` of their message.
pub const USER: &str = "user";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Card {
    #[serde(deserialize_with = "or_default")]
    pub id: String,
    #[serde(deserialize_with = "or_default")]
    pub slug: String,
    #[serde(deserialize_with = "or_default")]
    pub title: String,
    #[serde(deserialize_with = "or_default")]
    pub description: String,
    pub plan: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub status: Option<CardStatus>,
    #[serde(deserialize_with = "or_default")]
    pub agent_mode: Option<AgentMode>,
    pub branch: Option<String>,
    pub base_branch: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub parent_task_id: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub children: Vec<CardSummary>,
    /// False if each child is an ordinary task into the base, and this card only groups them.
    #[serde(deserialize_with = "or_default")]
    pub feature_branch: Option<bool>,
    /// The children that the pack has left out.
    #[serde(deserialize_with = "or_default")]
    pub skipped: Vec<Skipped>,
    /// Ids of the cards that must land before this one.
    #[serde(deserialize_with = "or_default")]
    pub after: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub story_points: Option<u32>,
    #[serde(deserialize_with = "or_default")]
    pub risk: Option<Risk>,
    #[serde(deserialize_with = "or_default")]
    pub tags: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub labels: Vec<String>,
    /// One of the named agents in `conveyor.toml`.
    #[serde(deserialize_with = "or_default")]
    pub agent_name: Option<String>,
    /// What a builder last posted to chat, which is its handover.
    #[serde(deserialize_with = "or_default")]
    pub notes: Option<String>,
    /// What a person must answer before the work can go on.
    #[serde(deserialize_with = "or_default")]
    pub question: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub pull_request: Option<PullRequest>,
    /// Set while a factory run has the card, which is until a person accepts its work.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Option::is_none")]
    pub factory: Option<super::factory::Badge>,
}

impl Card {
    pub fn summary(&self) -> CardSummary {
        let Self { id, slug, title, status, .. } = self;
        CardSummary { id: id.clone(), slug: slug.clone(), title: title.clone(), status: *status }
    }

    /// Further work gets a new pull request, if the last was closed unmerged.
    pub fn forget_closed_pull(&mut self) {
        self.pull_request.take_if(|pull| pull.standing == Standing::Closed);
    }

    pub fn has_plan(&self) -> bool {
        self.plan.as_deref().is_some_and(|plan| !plan.trim().is_empty())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CardSummary {
    pub id: String,
    pub slug: String,
    pub title: String,
    pub status: Option<CardStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skipped {
    pub card: String,
    pub slug: String,
    pub title: String,
    /// It goes on from the child's name.
    pub reason: String,
}

impl std::fmt::Display for Skipped {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({}) {}", self.title, self.slug, self.reason)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PullRequest {
    /// None when the branch was pushed to a forge that we do not speak.
    pub number: Option<u64>,
    pub url: Option<String>,
    pub title: String,
    pub body: String,
    /// The commit that the remote was seen to hold.
    pub head: String,
    pub guide: Option<Guide>,
    pub review: Option<Review>,
    #[serde(default)]
    pub standing: Standing,
    /// The checks of `head`, as last seen.
    #[serde(default)]
    pub checks: Vec<super::forge::Check>,
}

/// Where a pull request stands, as the board last saw it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Standing {
    Waiting {
        on: String,
    },
    /// Its checks have passed, and it is approved where a review is asked for.
    Green,
    /// Only a person can take it further.
    Held {
        reason: String,
    },
    Failed {
        failure: Failure,
        job_url: Option<String>,
    },
    Merged {
        commit: String,
    },
    Closed,
}

impl Default for Standing {
    fn default() -> Self {
        Self::Waiting { on: "a first look".to_owned() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Guide {
    pub overview: String,
    pub sections: Vec<super::tools::GuideSection>,
    /// The commit that it was written for. It is stale while the head is another.
    pub head: String,
    pub stale: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Review {
    pub verdict: Verdict,
    pub body: String,
    /// The commit that the reviewer had checked out.
    pub head: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChatLine {
    pub id: i64,
    pub at: Timestamp,
    /// [`USER`], [`SYSTEM`], or the role of the session that wrote it.
    pub author: String,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    pub name: String,
    pub bytes: u64,
    /// The route on the board that serves it.
    pub url: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tag {
    pub name: String,
    pub overview: String,
    pub files: Vec<String>,
}
