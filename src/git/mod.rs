//! Runs the `git` program. It never prompts, and every call has a deadline.

mod config;
mod status;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::time::Duration;

use crate::process::{Command, Context, Output, RunError};
use crate::rules::text;
pub use config::{Config, set_by_env, share_trust};
pub use status::{Change, Head, Kind, Status};

/// Transfers and hooks get this many times the deadline of a quick exchange.
const LONG: u32 = 40;
/// No background work, no object standing in for another, no hints that lead an agent astray, and
/// a large checkout written in parallel.
const SETTINGS: [&str; 8] = [
    "core.useReplaceRefs=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "core.fsmonitor=false",
    "core.safecrlf=false",
    "color.ui=false",
    "advice.detachedHead=false",
    "checkout.workers=4",
];

/// Commits, by the name of a ref or a branch.
pub type Commits = BTreeMap<String, String>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("git {command} failed: {message}{}", hint(message))]
    Failed { command: String, message: String, code: Option<i32> },
    #[error("git {command} {source}")]
    Run { command: String, source: RunError },
}

fn hint(message: &str) -> &'static str {
    if message.contains("terminal prompts disabled") {
        "; there is no one to type a password, so give git a credential helper, or a pod a token"
    } else {
        ""
    }
}

#[derive(Clone)]
pub struct Git {
    pub context: Context,
    quick: Duration,
    settings: Vec<&'static str>,
}

/// One invocation, ready to run.
pub struct Call {
    name: String,
    command: Command,
    limit: Duration,
    quick: Duration,
}

impl Git {
    /// `quick` is the deadline for a short exchange with a remote or a signer.
    pub fn new(mut context: Context, quick: Duration) -> Self {
        let fixed = [("GIT_TERMINAL_PROMPT", "0"), ("GIT_EDITOR", "true"), ("LANGUAGE", "en")];
        fixed.into_iter().for_each(|(name, value)| context.env.set(name, value));
        Self { context, quick, settings: SETTINGS.to_vec() }
    }

    pub fn with_settings(&self, settings: &[&'static str]) -> Self {
        Self { settings: [&self.settings, settings].concat(), ..self.clone() }
    }

    pub fn with_env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.context.env.set(name, value.as_ref());
        self
    }

    pub fn without_hooks(&self) -> Self {
        self.with_settings(&["core.hooksPath=/dev/null"])
    }

    pub fn call<S: AsRef<OsStr>>(&self, args: &[S]) -> Call {
        let name = args.first().map(|name| name.as_ref().to_string_lossy().into_owned());
        let settings = self.settings.iter().flat_map(|setting| ["-c", setting]);
        let command = self.context.command("git").args(settings).args(args);
        Call {
            name: name.unwrap_or_default(),
            command,
            limit: self.quick * LONG,
            quick: self.quick,
        }
    }

    pub async fn run(&self, args: &[&str]) -> Result<String, Error> {
        self.call(args).text().await
    }

    /// For the commands that answer a question with exit 0 or 1.
    pub async fn test(&self, args: &[&str]) -> Result<bool, Error> {
        match self.run(args).await {
            Err(Error::Failed { code: Some(1), .. }) => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// The object that each name stands for, if any, in one call.
    pub async fn resolve<const N: usize>(
        &self,
        names: [&str; N],
    ) -> Result<[Option<String>; N], Error> {
        let call = self.call(&["cat-file", "--batch-check=%(objectname)"]);
        let found = call.input(names.join("\n") + "\n").text().await?;
        let mut lines = found.lines();
        Ok(names.map(|_| lines.next().filter(|line| !line.contains(' ')).map(str::to_owned)))
    }

    /// The refs that match `patterns`, by their full names.
    pub async fn refs(&self, patterns: &[impl AsRef<str>]) -> Result<Commits, Error> {
        let mut args = vec!["for-each-ref", "--format=%(refname) %(objectname)"];
        args.extend(patterns.iter().map(AsRef::as_ref));
        let listing = self.run(&args).await?;
        let refs = listing.lines().filter_map(|line| line.split_once(' '));
        Ok(refs.map(|(name, commit)| (name.to_owned(), commit.to_owned())).collect())
    }

    pub async fn is_ancestor(&self, ancestor: &str, of: &str) -> Result<bool, Error> {
        Ok(ancestor == of || self.test(&["merge-base", "--is-ancestor", ancestor, of]).await?)
    }
}

impl Call {
    pub fn input(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { command: self.command.input(bytes), ..self }
    }

    pub fn quick(self) -> Self {
        Self { limit: self.quick, ..self }
    }

    pub async fn bytes(self) -> Result<Vec<u8>, Error> {
        let Self { name: command, command: process, limit, .. } = self;
        match process.output(limit).await {
            Ok(Output { status, stdout, .. }) if status.success() => Ok(stdout),
            Ok(Output { status, stdout, log }) => {
                let said = format!("{}\n{log}", String::from_utf8_lossy(&stdout));
                let message = text::tail(text::printable(&said).trim(), 16 * 1024);
                let message = if message.is_empty() { status.to_string() } else { message };
                Err(Error::Failed { command, message, code: status.code() })
            }
            Err(source) => Err(Error::Run { command, source }),
        }
    }

    /// Standard output without its last line end.
    pub async fn text(self) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(&self.bytes().await?).trim_end_matches('\n').to_owned())
    }
}
