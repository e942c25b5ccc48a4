//! Takes a card to a pull request by running a coding agent. `docs/architecture.md` is the map.

pub mod board;
pub mod cli;
pub mod connection;
pub mod disk;
pub mod factory;
pub mod forge;
pub mod git;
pub mod harness;
pub mod pod;
pub mod process;
pub mod protocol;
pub mod rules;
pub mod terminal;
pub mod workspace;
