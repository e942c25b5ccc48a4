//! The `worktree` commands.

use std::path::Path;

use serde::Serialize;

use super::settings::Settings;
use super::{Error, print};
use crate::process;
use crate::protocol::Place;
use crate::protocol::subagents::TreeReport;
use crate::rules::subagents;
use crate::workspace::{Checkout, Sandbox, Stored};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List this repository's worktrees, with the work that each holds
    List,
    /// Remove those that are unused and hold nothing unsaved. Their branches stay
    Clean {
        /// Only the worktrees of these branches [default: all]
        #[arg(value_name = "BRANCH")]
        branches: Vec<String>,
        /// Don't keep one for the sake of files that git ignores, such as a build's output
        #[arg(long)]
        ignored: bool,
        /// Say what would happen, and remove nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Serialize)]
struct Listed<'a> {
    card: &'a str,
    owner: &'a str,
    #[serde(flatten)]
    report: TreeReport,
}

#[derive(Default, Serialize)]
struct Cleaned<'a> {
    removed: Vec<Fate<'a>>,
    kept: Vec<Fate<'a>>,
}

#[derive(Serialize)]
struct Fate<'a> {
    branch: &'a str,
    path: &'a Path,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

pub async fn run(command: Command, mut settings: Settings, json: bool) -> Result<u8, Error> {
    if !process::can_confine() {
        // Then whatever made them ran with the person's own rights too.
        settings.sandbox = Sandbox::Off;
    }
    let scratch = settings.scratch()?;
    let checkout = Checkout::open(settings.site(Place::Local, scratch.path())).await?;
    let readable = |found: Result<_, _>| {
        found.map_err(|error| print::note(format!("A worktree is left alone: {error}"))).ok()
    };
    let mut stored: Vec<Stored> = checkout.worktrees()?.into_iter().filter_map(readable).collect();
    if stored.is_empty() && !json {
        print::note("This repository has no worktrees of ours. A subagent can be given one.");
    }
    match command {
        Command::List => list(&checkout, &stored, json).await?,
        Command::Clean { branches, ignored, dry_run } => {
            let is_known = |branch: &&String| stored.iter().any(|tree| tree.branch() == *branch);
            if let Some(branch) = branches.iter().find(|branch| !is_known(branch)) {
                return Err(format!("{branch} has no worktree of ours; see `worktree list`").into());
            }
            stored
                .retain(|tree| branches.is_empty() || branches.iter().any(|b| b == tree.branch()));
            clean(&stored, ignored, dry_run, json).await;
        }
    }
    Ok(0)
}

async fn list(checkout: &Checkout, stored: &[Stored<'_>], json: bool) -> Result<(), Error> {
    let head = checkout.status().await?.head.commit.unwrap_or_default();
    let mut listed = Vec::new();
    for tree in stored {
        let (card, owner, report) = (tree.card(), tree.owner(), tree.inspect(&head).await);
        if !json {
            let facts = subagents::describe_tree(&report);
            print::line(format!("{facts}\nowner: {owner}, of the card {card}\n"));
        }
        listed.push(Listed { card, owner, report });
    }
    if json {
        print::json(&listed);
    }
    Ok(())
}

async fn clean(stored: &[Stored<'_>], ignored: bool, dry_run: bool, json: bool) {
    let mut cleaned = Cleaned::default();
    for tree in stored {
        let (branch, path) = (tree.branch(), tree.path());
        let reason = tree.remove(ignored, dry_run).await.err();
        match &reason {
            _ if json => {}
            Some(why) => print::line(format!("Kept {branch} at {}: {why}", path.display())),
            None if dry_run => print::line(format!("Would remove the worktree of {branch}.")),
            None => print::line(format!("Removed the worktree of {branch}. The branch stays.")),
        }
        let list = if reason.is_some() { &mut cleaned.kept } else { &mut cleaned.removed };
        list.push(Fate { branch, path, reason });
    }
    if json {
        print::json(&cleaned);
    }
}
