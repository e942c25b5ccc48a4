//! How far a session has got, kept on disk so that a restarted process goes on from there.

use std::cell::{Ref, RefCell};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::disk;
use crate::protocol::{Port, Role, Secret, Tokens};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// The latest token, which outlives the one in the environment.
    pub token: Option<Secret>,
    pub role: Option<Role>,
    /// The role for which the agent has been given the card.
    pub briefed: Option<Role>,
    pub conversation: Option<Transcript>,
    /// The turn that has begun and not ended.
    pub turn: Option<Prompt>,
    /// A turn has ended, and what follows from it has not been done.
    pub owes_ending: bool,
    /// The plan is finished, the verdict given, or the card complete or blocked.
    pub concluded: bool,
    /// This session has set its card to `Complete`.
    pub completed: bool,
    pub answered: bool,
    /// The head of the card's pull request.
    pub published: Option<String>,
    /// Whether that head was pushed since the last message.
    pub just_published: bool,
    /// The child that a pack's session is building.
    pub child: Option<super::pack::Child>,
    pub cost_usd: Option<f64>,
    pub tokens: Option<Tokens>,
    /// As the board last heard them.
    pub ports: Vec<Port>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transcript {
    pub id: String,
    pub path: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prompt {
    pub text: String,
    /// The push that brought it.
    pub push: Option<String>,
    /// A subagent's result is news, and not a request for more work.
    pub is_result: bool,
}

impl Prompt {
    /// The daemon's own words.
    pub fn own(text: impl Into<String>) -> Self {
        Self { text: text.into(), push: None, is_result: false }
    }

    pub fn prefaced(self, preface: &str) -> Self {
        match preface {
            "" => self,
            _ => Self { text: format!("{preface}\n\n{}", self.text), ..self },
        }
    }
}

pub struct ProgressFile {
    path: PathBuf,
    current: RefCell<Progress>,
}

impl ProgressFile {
    pub fn open(path: PathBuf) -> Result<Self, disk::Error> {
        Ok(Self { current: RefCell::new(disk::load_json(&path)?.unwrap_or_default()), path })
    }

    pub fn get(&self) -> Ref<'_, Progress> {
        self.current.borrow()
    }

    /// A failed write is logged and the work goes on: only a restart would notice.
    pub fn update(&self, change: impl FnOnce(&mut Progress)) {
        let mut progress = self.current.borrow_mut();
        let before = progress.clone();
        change(&mut progress);
        if *progress != before
            && let Err(error) = disk::save_json(&self.path, &*progress)
        {
            tracing::error!("{error}");
        }
    }
}
