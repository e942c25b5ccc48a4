//! Tries rows on a clean checkout. It only looks: `rules::proof` says what that proves.

use super::rules::machine::{Job, Work};
use super::rules::oracle::{Kind, Row};
use super::rules::proof::{Ran, Readings, Trial};
use super::rules::yardstick;
use super::{Board, Line};
use crate::protocol::Failure;
use crate::workspace::{Bench, Printed, Sitting};

impl<B: Board> Line<'_, B> {
    /// Does `job` on a checkout of `commit` that is set up, between two rounds of the guards.
    pub(super) async fn on_bench<T>(
        &self,
        commit: &str,
        job: impl AsyncFnOnce(&Bench) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.guarded(self.workspace.bench(commit).await?, job).await
    }

    pub(super) async fn guarded<T>(
        &self,
        mut bench: Bench<'_>,
        job: impl AsyncFnOnce(&Bench) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let result = async {
            bench.set_up().await?;
            bench.guard().await?;
            let result = job(&bench).await?;
            bench.guard().await.map(|()| result)
        };
        let result = result.await;
        bench.close().await;
        result
    }

    /// A new row's check is run twice, since one that fails only the first time would pass any build.
    pub(super) async fn measure(&self, work: &Work) -> Result<Vec<(usize, Trial)>, Failure> {
        self.on_bench(&work.base, async |bench| {
            let mut trials = Vec::new();
            for index in work.rows_of(Job::Baseline) {
                trials.push((index, self.try_check(bench, &work.entries[index].row).await?));
            }
            for (row, trial) in of_new_rows(work, &mut trials, Trial::has_failed) {
                *trial = self.try_check(bench, row).await?;
            }
            Ok(trials)
        })
        .await
    }

    pub(super) async fn try_rows(
        &self,
        bench: &Bench<'_>,
        work: &Work,
        job: Job,
    ) -> Result<Vec<(usize, Trial)>, Failure> {
        let mut trials = Vec::new();
        for index in work.rows_of(job) {
            trials.push((index, self.try_row(bench, &work.entries[index].row).await?));
        }
        Ok(trials)
    }

    /// Tries each new row that passes by a builder's own test on the base, with that test alone.
    pub(super) async fn try_tests(
        &self,
        work: &Work,
        commit: &str,
        trials: &mut [(usize, Trial)],
    ) -> Result<(), Failure> {
        let difference = self.workspace.difference(&work.base, commit).await?;
        let written = [difference.added, difference.changed].concat();
        for (row, trial) in of_new_rows(work, trials, Trial::has_passed) {
            let tests = yardstick::written_for(row, &written);
            if tests.is_empty() {
                continue;
            }
            let bench = self.workspace.bench(&work.base).await?;
            bench.bring(commit, &tests).await?;
            let alone = self.guarded(bench, async |bench| self.try_check(bench, row).await).await?;
            if alone.has_passed() {
                *trial = Trial::Toothless(tests);
            }
        }
        Ok(())
    }

    /// Tries each new row that passes on the base once more, in case the world has changed and not
    /// the code: a service that is back, or a row that a builder put in a database.
    pub(super) async fn try_base_again(
        &self,
        work: &Work,
        trials: &mut [(usize, Trial)],
    ) -> Result<(), Failure> {
        self.on_bench(&work.base, async |bench| {
            for (row, trial) in of_new_rows(work, trials, Trial::has_passed) {
                if self.try_check(bench, row).await?.has_passed() {
                    *trial = Trial::Overtaken;
                }
            }
            Ok(())
        })
        .await
    }

    /// Without its probe.
    async fn try_check(&self, bench: &Bench<'_>, row: &Row) -> Result<Trial, Failure> {
        self.try_row(bench, &Row { probe: None, ..row.clone() }).await
    }

    async fn try_row(&self, bench: &Bench<'_>, row: &Row) -> Result<Trial, Failure> {
        let sitting = bench.sitting()?;
        let trial = self.sit(&sitting, row).await;
        sitting.end().await.and(trial)
    }

    async fn sit(&self, sitting: &Sitting<'_>, row: &Row) -> Result<Trial, Failure> {
        let limit = self.settings().check_timeout;
        let run = async |command: &str| {
            let Printed { status, log } = sitting.run(command, limit).await?;
            Ok::<_, Failure>(Ran {
                passed: status.is_some_and(|status| status.success()),
                status: match status.map(|status| (status.code(), status)) {
                    Some((Some(code), _)) => format!("exit {code}"),
                    Some((None, killed)) => killed.to_string(),
                    None => format!("stopped after {}", humantime::format_duration(limit)),
                },
                log: self.secrets.mask(&log),
            })
        };
        if let Some(setup) = &row.setup {
            let setup = run(setup).await?;
            if !setup.passed {
                return Ok(Trial::NotSetUp(setup));
            }
        }
        let check = row.check.as_deref().unwrap_or("false");
        let Some(probe) = row.probe.as_ref().and_then(|name| self.settings().probes.get(name))
        else {
            return Ok(Trial::Checked(run(check).await?, None));
        };
        // Its state is what it prints. A warning may hold a pid or a time.
        let state = format!("exec 2>/dev/null\n{probe}");
        let before = [run(&state).await?, run(&state).await?];
        let (check, mut after) = (run(check).await?, run(&state).await?);
        if !after.passed {
            after.log = run(probe).await?.log;
        }
        Ok(Trial::Checked(check, Some(Readings { before, after })))
    }
}

fn of_new_rows<'a>(
    work: &'a Work,
    trials: &'a mut [(usize, Trial)],
    wanted: fn(&Trial) -> bool,
) -> impl Iterator<Item = (&'a Row, &'a mut Trial)> {
    let trials = trials.iter_mut().map(|(index, trial)| (&work.entries[*index].row, trial));
    trials.filter(move |(row, trial)| row.kind == Kind::New && wanted(trial))
}
