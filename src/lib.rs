//! Takes a card to a pull request by running a coding agent. `docs/architecture.md` is the map.
//!
//! Only what tests reach into is public, so that the compiler finds dead code in the rest.

mod board;
pub mod cli;
pub mod connection;
mod disk;
pub mod factory;
pub mod forge;
pub mod git;
pub mod harness;
mod pod;
pub mod process;
pub mod protocol;
pub mod rules;
mod terminal;
pub mod workspace;
