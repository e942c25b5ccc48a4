//! Signs the commits that are about to be pushed, where git is set to sign.
//!
//! An agent and its hooks can't reach the key, so their commits are made unsigned and are then
//! remade here with the same tree, author and message.

use std::collections::HashMap;

use super::Workspace;
use crate::git;
use crate::protocol::{Failure, Stage};

impl Workspace {
    /// Returns the commit that takes the place of `head`.
    pub(super) async fn sign_unpushed(&self, head: String) -> Result<String, Failure> {
        if !self.checkout.config.is_on("commit.gpgsign") {
            return Ok(head);
        }
        self.resign(head).await.map_err(|error| {
            let reason = format!(
                "commits must be signed here (commit.gpgsign) and signing failed, so nothing was \
                 pushed: {error}. Unlock the key, or turn signing off for this repository"
            );
            Failure::transient(Stage::Commit, reason)
        })
    }

    async fn resign(&self, head: String) -> Result<String, git::Error> {
        let sealed = &self.checkout.sealed.git;
        let order = ["rev-list", "--reverse", "--topo-order", &head];
        // A commit that only a snapshot holds has not been published.
        let published = ["--not", "--exclude=*/conveyor-wip/*", "--remotes", &self.pin.base_ref];
        let unpushed = sealed.run(&[&order[..], &published, &["--"]].concat()).await?;
        let mut remade = HashMap::<&str, String>::new();
        for commit in unpushed.lines() {
            let raw = sealed.run(&["cat-file", "commit", commit]).await?;
            let (header, message) = raw.split_once("\n\n").unwrap_or((&raw, ""));
            let field = |name| header.lines().filter_map(move |line| line.strip_prefix(name));
            let signed = field("gpgsig").next().is_some();
            if signed && field("parent ").all(|parent| !remade.contains_key(parent)) {
                continue;
            }
            let mut args = vec!["commit-tree", "--gpg-sign"];
            args.extend(field("tree "));
            for parent in field("parent ") {
                args.extend(["-p", remade.get(parent).map_or(parent, String::as_str)]);
            }
            let mut git = sealed.clone();
            for (line, role) in [("author ", "AUTHOR"), ("committer ", "COMMITTER")] {
                let parts = field(line).next().unwrap_or_default().splitn(3, ['<', '>']);
                for (part, value) in ["NAME", "EMAIL", "DATE"].into_iter().zip(parts) {
                    git = git.with_env(&format!("GIT_{role}_{part}"), value.trim());
                }
            }
            let signed = git.call(&args).input(format!("{message}\n")).quick().text().await?;
            remade.insert(commit, signed);
        }
        let Some(signed) = remade.get(head.as_str()) else { return Ok(head.clone()) };
        self.git.run(&["update-ref", "-m", "sign", &self.branch_ref(), signed, &head]).await?;
        Ok(signed.clone())
    }
}
