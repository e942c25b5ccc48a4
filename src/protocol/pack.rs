//! What a pack's session and the board tell each other about its children.

use serde::{Deserialize, Serialize};

use super::{Card, Skipped};

/// Asks for the child to build: the one that is in hand, else the first that is ready.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NextChild {
    /// The commit that a new child's work starts from.
    pub head: String,
    /// The checkout holds nothing of a child that has left the pack's hands.
    #[serde(default)]
    pub cleared: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "camelCase")]
pub enum PackStep {
    Build(Box<Job>),
    /// The last child was merged or taken away. Clear its work from the checkout, and ask again.
    Clear {
        child: Box<Card>,
        since: String,
    },
    Finish {
        skipped: Vec<Skipped>,
    },
    /// The card has no children to build.
    #[default]
    NoPack,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub child: Card,
    /// The commit that its work starts from.
    pub since: String,
    /// What people have said to it, oldest first.
    pub messages: Vec<String>,
    /// The branch that has what it comes after, if the pack's may not.
    pub needs: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PackNews {
    pub step: PackStep,
}

/// The pack's branch is on the remote, so its children's pods can start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FanOut {}

/// The result of moving a child to `ReviewDev`. With neither field, it has landed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Landing {
    /// What its builder must put right first.
    pub mend: Option<String>,
    /// Why only a person can take it further.
    pub held: Option<String>,
}
