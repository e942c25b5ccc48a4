//! The forge adapters, against real git, a real Gitea and a double of GitHub.

mod bench;
mod conformance;
pub mod gitea;
pub mod github;
pub mod host;
mod on_gitea;
mod on_github;
mod on_plain_git;
