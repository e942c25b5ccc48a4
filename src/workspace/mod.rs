//! A card's checkout: getting onto its branch, saving its work, and publishing it.

mod attachment;
mod bench;
mod by_hand;
mod changes;
mod checkout;
mod ci;
mod converge;
mod diff;
mod enter;
mod file_modes;
mod gates;
mod leave;
mod lock;
mod mirror;
mod objects;
mod pack;
mod passed;
mod project;
mod publish;
mod record;
mod remote;
mod restore;
mod review;
mod roles;
mod sandbox;
mod script;
mod sign;
mod site;
mod snapshot;
mod submodules;
mod survey;
mod tamper;
mod throwaway;
mod token;
mod worktree;

use std::cell::RefCell;
use std::path::Path;

use crate::disk;
use crate::git::{self, Git};
use crate::process::{Context, Paths};
use crate::protocol::{Failure, Stage};
pub use attachment::read_attachment;
pub use bench::{Bench, Printed, Sitting};
pub use by_hand::Tips;
pub use checkout::Checkout;
pub use ci::MergeCheck;
pub use file_modes::FileModes;
pub use lock::Lock;
pub use project::{NamedAgent, Project};
pub use publish::{Publication, PublishError, Route};
pub use record::{Pin, Record};
pub use review::ReviewCheckout;
pub use sandbox::Sandbox;
pub use script::Script;
pub use site::{CredentialHelper, Site, absolute_url, project_key};
pub use snapshot::Saved;
pub use survey::Survey;
pub use token::token_variables;
pub use worktree::{Stored, Worktree};

/// A checkout that is pinned to a card.
pub struct Workspace {
    checkout: Checkout,
    pub pin: Pin,
    /// Runs hooks and filters, so it has a builder's limits.
    git: Git,
    snapshots: RefCell<snapshot::Memory>,
}

impl Workspace {
    pub fn new(checkout: Checkout, pin: Pin) -> Result<Self, Failure> {
        let git = checkout.confined_git(&pin.project.sandbox)?;
        Ok(Self { checkout, pin, git, snapshots: RefCell::default() })
    }

    pub fn root(&self) -> &Path {
        &self.checkout.root
    }

    pub fn checkout(&self) -> &Checkout {
        &self.checkout
    }

    /// Where and how an agent runs. `needs` are the paths that its harness asks for.
    pub fn agent_context(&self, writes: bool, needs: Paths) -> Result<Context, Failure> {
        sandbox::context(&self.checkout, writes, &self.pin.project.sandbox, needs)
    }

    fn branch_ref(&self) -> String {
        format!("refs/heads/{}", self.pin.branch)
    }
}

impl From<git::Error> for Failure {
    fn from(error: git::Error) -> Self {
        Self::permanent(Stage::Workspace, error)
    }
}

impl From<disk::Error> for Failure {
    fn from(error: disk::Error) -> Self {
        Self::transient(Stage::Workspace, error)
    }
}

/// A precondition that does not hold, and will not until a person acts.
fn unfit(reason: impl ToString) -> Failure {
    Failure::permanent(Stage::Workspace, reason)
}
