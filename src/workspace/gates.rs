//! Runs the project's own commands: `setup` and the gates.

use std::time::Duration;

use super::Workspace;
use crate::process::{Output, RunError};
use crate::protocol::{Failure, Stage};
use crate::rules::text;

const LIMIT: Duration = Duration::from_secs(60 * 60);
const SHOWN_BYTES: usize = 12 * 1024;

impl Workspace {
    /// The `setup` command, if this workspace is fresh and has one.
    pub fn setup_due(&self) -> Result<Option<&str>, Failure> {
        let done = self.checkout.record()?.is_none_or(|record| record.setup_done);
        Ok(self.pin.project.setup.as_deref().filter(|_| !done))
    }

    /// What `setup` leaves running lives as long as the pod.
    pub async fn set_up(&self, setup: &str) -> Result<(), Failure> {
        let before = self.changes().await?;
        let ran = self.run_script(setup, false).await;
        self.remember_setup(&before).await?;
        ran.map_err(|log| Failure::transient(Stage::Setup, format!("The setup command {log}")))?;
        self.checkout.update_record(|record| record.setup_done = true)
    }

    /// `Err` tells of the first gate that failed, with the end of its output.
    pub(super) async fn run_gates(&self, announce: &impl Fn(&str, &str)) -> Result<(), String> {
        for gate in &self.pin.project.gates {
            announce("gate", gate);
            self.run_script(gate, true).await.map_err(|log| format!("The gate {log}"))?;
        }
        Ok(())
    }

    async fn run_script(&self, script: &str, tidy: bool) -> Result<(), String> {
        let mut context = self.git.context.clone();
        // The project's commands see the person's language and editor, not the daemon's git's.
        context.env = self.agent_context(true, Default::default()).map_err(|e| e.reason)?.env;
        let (verdict, log) = match context.shell(script).logged(LIMIT).await {
            Ok((Output { status, log, .. }, tree)) => {
                if tidy {
                    tree.stop(Duration::from_secs(1)).await;
                }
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
