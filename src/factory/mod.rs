//! The factory: from a person's loose words to proven work. `rules` decides, and the rest carries
//! that out with the board's subagents, their worktrees, and clean checkouts of its own.

mod agents;
mod drafting;
mod folder;
pub mod intake;
mod jobs;
mod line;
pub mod rules;
mod showing;
mod trials;

pub use folder::Folder;
pub use line::Line;
pub use showing::{next_step, show};

use crate::protocol::Refusal;
use crate::protocol::api::Request;

/// A person's way to the board.
pub trait Board {
    fn ask<R: Request>(&self, request: R) -> impl Future<Output = Result<R::Reply, Refusal>>;
}
