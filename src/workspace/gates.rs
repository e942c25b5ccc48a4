//! Runs the project's own commands: `setup` and the gates.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Workspace;
use super::changes::Changes;
use crate::disk;
use crate::process::{Context, Output, RunError, Tree};
use crate::protocol::{Failure, Stage};
use crate::rules::text;

const LIMIT: Duration = Duration::from_secs(60 * 60);
const SHOWN_BYTES: usize = 12 * 1024;
const TIMED_OUT: &str = "ran for an hour and was stopped";
/// The files that had changed before `setup` began. It is there until `setup` has ended.
const BEFORE_SETUP: &str = "before-setup.json";
/// Names the pod in which a person has opened a shell.
const HAD_SHELL: &str = "had-shell";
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
    pub async fn set_up(&self, setup: &str, print: impl FnMut(&[u8])) -> Result<(), Failure> {
        let before = self.changes_before_setup().await?;
        let ran = self.relay_setup(setup, print).await;
        if !self.has_had_shell() {
            self.remember_setup(&before).await?;
        }
        let _ = std::fs::remove_file(self.checkout.state.join(BEFORE_SETUP));
        ran.map_err(|log| Failure::transient(Stage::Setup, format!("The setup command {log}")))?;
        self.checkout.update_record(|record| record.setup_done = true)
    }

    /// From here on a new file may be a person's, so none is put down to `setup` and left unsaved.
    pub fn note_shell(&self) -> Result<(), Failure> {
        Ok(disk::replace(&self.checkout.state.join(HAD_SHELL), &self.pin.session)?)
    }

    pub fn has_had_shell(&self) -> bool {
        let pod = std::fs::read_to_string(self.checkout.state.join(HAD_SHELL));
        pod.is_ok_and(|pod| pod == self.pin.session)
    }

    /// Without what an earlier run wrote before it was cut short.
    async fn changes_before_setup(&self) -> Result<Changes, Failure> {
        let (mut changes, file) = (self.changes().await?, self.checkout.state.join(BEFORE_SETUP));
        if let Some(known) = disk::load_json::<BTreeSet<String>>(&file)? {
            changes.kept.retain(|change| known.contains(&change.name()));
        }
        let names: Vec<_> = changes.kept.iter().map(|change| change.name()).collect();
        disk::save_json(&file, &names)?;
        Ok(changes)
    }

    async fn relay_setup(&self, setup: &str, mut print: impl FnMut(&[u8])) -> Result<(), String> {
        let not_started = |error| format!("`{setup}` could not be started: {error}");
        let (mut script, mut log) = (self.launch(setup).map_err(not_started)?, Vec::new());
        let ended = script.until_exit(|bytes| {
            print(bytes);
            log.extend(bytes);
            log.drain(..log.len().saturating_sub(2 * SHOWN_BYTES));
        });
        let verdict = match tokio::time::timeout(LIMIT, ended).await {
            Ok(status) if status.success() => {
                // A server that it started would die of a closed pipe.
                tokio::task::spawn_local(async move { script.until_gone(|_| {}).await });
                return Ok(());
            }
            Ok(status) => format!("failed ({status})"),
            Err(_) => TIMED_OUT.to_owned(),
        };
        script.child.tree.stop(GRACE).await;
        Err(self.complaint(setup, &verdict, &String::from_utf8_lossy(&log)))
    }

    /// Call it once gates have been cut short, so that their files are not taken for the agent's.
    pub async fn abandon_gates(&self) -> Result<(), Failure> {
        self.remember_gates(None).await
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
                let ran = self.run_script(at, setup, &mut left.0).await;
                ran.map_err(|log| format!("The setup command {log}"))?;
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

    /// `left` gets whatever the script leaves running.
    pub(super) async fn run_script(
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
            Err(RunError::TimedOut(_, log)) => (TIMED_OUT.to_owned(), log),
        };
        Err(self.complaint(script, &verdict, &log))
    }

    fn complaint(&self, script: &str, verdict: &str, log: &str) -> String {
        let log = text::tail(text::printable(log).trim(), SHOWN_BYTES);
        format!("`{script}` {verdict}:\n{log}{}", self.denial_hint(&log)).trim_end().to_owned()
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
