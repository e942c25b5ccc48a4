//! Runs the project's own commands: `setup` and the gates.

use std::time::Duration;

use super::Workspace;
use crate::process::{Context, Output, RunError, Tree};
use crate::protocol::{Failure, Stage};
use crate::rules::text;

const LIMIT: Duration = Duration::from_secs(60 * 60);
const SHOWN_BYTES: usize = 12 * 1024;
const GRACE: Duration = Duration::from_secs(1);

/// What scripts have left running. It is stopped even if their caller is cancelled.
#[derive(Default)]
struct Leftovers(Vec<Tree>);

impl Leftovers {
    async fn stop(mut self) {
        while let Some(tree) = self.0.last() {
            tree.stop(GRACE).await;
            self.0.pop();
        }
    }
}

impl Drop for Leftovers {
    fn drop(&mut self) {
        for tree in self.0.drain(..) {
            tokio::task::spawn_local(async move { tree.stop(GRACE).await });
        }
    }
}

impl Workspace {
    /// The `setup` command, if this workspace is fresh and has one.
    pub fn setup_due(&self) -> Result<Option<&str>, Failure> {
        let done = self.checkout.record()?.is_none_or(|record| record.setup_done);
        Ok(self.pin.project.setup.as_deref().filter(|_| !done))
    }

    /// What `setup` leaves running lives as long as the pod.
    pub async fn set_up(&self, setup: &str) -> Result<(), Failure> {
        let before = self.changes().await?;
        let ran = self.run_setup(&self.git.context, setup, &mut Vec::new()).await;
        self.remember_setup(&before).await?;
        ran.map_err(|log| Failure::transient(Stage::Setup, log))?;
        self.checkout.update_record(|record| record.setup_done = true)
    }

    /// For a checkout that is thrown away afterwards, so nothing is left running.
    pub(super) async fn set_up_and_gate(
        &self,
        at: &Context,
        announce: &impl Fn(&str, &str),
    ) -> Result<(), String> {
        let mut left = Leftovers::default();
        let verdict = async {
            if let Some(setup) = &self.pin.project.setup {
                announce("setup", setup);
                self.run_setup(at, setup, &mut left.0).await?;
            }
            self.run_gates(at, announce).await
        };
        let verdict = verdict.await;
        left.stop().await;
        verdict
    }

    /// `Err` tells of the first gate that failed, with the end of its output.
    pub(super) async fn run_gates(
        &self,
        at: &Context,
        announce: &impl Fn(&str, &str),
    ) -> Result<(), String> {
        for gate in &self.pin.project.gates {
            announce("gate", gate);
            let mut left = Leftovers::default();
            let verdict = self.run_script(at, gate, &mut left.0).await;
            left.stop().await;
            verdict.map_err(|log| format!("The gate {log}"))?;
        }
        Ok(())
    }

    async fn run_setup(
        &self,
        at: &Context,
        setup: &str,
        left: &mut Vec<Tree>,
    ) -> Result<(), String> {
        self.run_script(at, setup, left).await.map_err(|log| format!("The setup command {log}"))
    }

    /// `left` gets whatever the script leaves running.
    async fn run_script(
        &self,
        at: &Context,
        script: &str,
        left: &mut Vec<Tree>,
    ) -> Result<(), String> {
        let mut context = at.clone();
        // The project's commands see the person's language and editor, not the daemon's git's.
        context.env = self.agent_context(true, Default::default()).map_err(|e| e.reason)?.env;
        let (verdict, log) = match context.shell(script).logged(LIMIT).await {
            Ok((Output { status, log, .. }, tree)) => {
                left.push(tree);
                if status.success() {
                    return Ok(());
                }
                (format!("failed ({status})"), log)
            }
            Err(RunError::Start(error)) => {
                (format!("could not be started: {error}"), String::new())
            }
            Err(RunError::TimedOut(_, log)) => ("ran for an hour and was stopped".to_owned(), log),
        };
        let log = text::tail(text::printable(&log).trim(), SHOWN_BYTES);
        Err(format!("`{script}` {verdict}:\n{log}{}", self.denial_hint(&log)).trim_end().to_owned())
    }

    pub(super) fn denial_hint(&self, log: &str) -> &'static str {
        let denied = ["ermission denied", "EACCES"].iter().any(|sign| log.contains(sign));
        if denied && self.git.context.confinement.is_some() {
            "\n\nAn access was denied. This ran in the sandbox, which lets it write only to the \
             checkout, $TMPDIR and the package caches. A person can allow another path with \
             `write = [\"PATH\"]` under `[sandbox]` in conveyor.toml on the default branch."
        } else {
            ""
        }
    }
}
