//! Plays whole runs against a world that answers at random, and that kills the driver now and then.

use std::collections::HashMap;

use proptest::prelude::*;

use super::*;
use crate::factory::rules::proof::tests::ran;
use crate::factory::rules::proof::{Readings, Trial, Verdict};
use crate::factory::rules::report::{Overall, Report};
use crate::protocol::Stage;

/// What the world has really shown, kept apart from what the machine believes.
#[derive(Default)]
struct World {
    dice: fastrand::Rng,
    /// How often in ten things go wrong.
    spite: u8,
    commits: u32,
    passed_on_base: HashMap<usize, bool>,
    /// The rows that held at each commit that was tried whole.
    held: HashMap<String, Vec<usize>>,
    approved: Vec<String>,
    merged: Vec<usize>,
    backed_up: Vec<String>,
}

impl World {
    fn is_kind(&mut self) -> bool {
        self.dice.u8(..10) >= self.spite
    }

    fn commit(&mut self) -> String {
        self.commits += 1;
        format!("commit{}", self.commits)
    }

    /// Also says whether the row held.
    fn trial(&mut self, row: &Row) -> (Trial, bool) {
        let (is_set_up, passed, moved) = (self.is_kind(), self.is_kind(), self.is_kind());
        let (before, after) = (ran(true, "0"), ran(true, if moved { "1" } else { "0" }));
        let readings = Readings { before: [before.clone(), before], after };
        match is_set_up || self.is_kind() {
            true => (
                Trial::Checked(ran(passed, ""), Some(readings)),
                passed && (moved || row.probe.is_none()),
            ),
            false => (Trial::NotSetUp(ran(false, "")), false),
        }
    }

    fn answer(&mut self, work: &Work, job: Job) -> Event {
        let rows = work.rows_of(job);
        let tried: Vec<_> = rows.iter().map(|row| self.trial(&work.entries[*row].row)).collect();
        let trials = rows.iter().zip(&tried).map(|(row, it)| (*row, it.0.clone())).collect();
        let (is_kind, roll) = (self.is_kind(), self.dice.u8(..4));
        match job {
            Job::Baseline => {
                let on_base = |row: usize| {
                    let passed = (work.entries[row].row.kind == Kind::Keep) == self.is_kind();
                    self.passed_on_base.insert(row, passed);
                    (row, Trial::Checked(ran(passed, ""), None))
                };
                Event::Measured(rows.into_iter().map(on_base).collect())
            }
            Job::Branch(slice) => Event::Branched(slice, self.commit()),
            Job::Build(slice) | Job::Review(slice) if !is_kind && roll == 0 => {
                Event::Broke(slice, String::new())
            }
            Job::Build(slice) => {
                for row in &work.slices[slice].rows {
                    let is_new = work.entries[*row].row.kind == Kind::New;
                    assert_eq!(self.passed_on_base[row], !is_new, "row {row} must not be built");
                }
                let turn = match roll {
                    _ if is_kind => Turn::Done,
                    1 => Turn::Failed(String::new()),
                    _ => Turn::Asked(String::new()),
                };
                Event::Built(slice, self.commit(), turn)
            }
            Job::Prove(slice) => {
                let red = (!is_kind && roll == 0).then(String::new);
                Event::Proved(slice, Proof { trials, red, differs: true, ..Proof::default() })
            }
            Job::Review(slice) if is_kind => {
                self.approved.extend(work.slices[slice].commit().map(str::to_owned));
                Event::Reviewed(slice, Review::Approved(String::new(), Vec::new()))
            }
            Job::Review(slice) => {
                let review = if roll == 1 { Review::NoVerdict } else { Review::Rejected };
                Event::Reviewed(slice, review(String::new()))
            }
            Job::Backup => {
                self.backed_up.extend(work.slices.iter().filter_map(Slice::pinned).map(Into::into));
                Event::BackedUp(PathBuf::new())
            }
            Job::Merge(slice) if !is_kind && roll == 0 => {
                let failure = Failure::permanent(Stage::Gates, "red");
                Event::Stopped(Stop { failure, slice: Some(slice) })
            }
            Job::Merge(slice) => {
                let commit = work.slices[slice].pinned().unwrap().to_owned();
                assert!(self.approved.contains(&commit) && self.backed_up.contains(&commit));
                assert!(work.slices[..slice].iter().all(|earlier| !earlier.is_ready()));
                self.merged.extend(&work.slices[slice].rows);
                Event::Merged(slice, self.commit())
            }
            Job::Whole => {
                let held = rows.iter().zip(&tried).filter(|(_, it)| it.1).map(|(row, _)| *row);
                self.held.insert(work.head.clone(), held.collect());
                Event::Checked(trials)
            }
        }
    }
}

fn rows() -> impl Strategy<Value = Vec<Row>> {
    let probe = prop::sample::select(&[None, None, Some("listed"), Some("unlisted")][..]);
    let files = prop::sample::subsequence(&["a", "b", "c", "d", "e", "hot"][..], 0..3);
    let row = (files, prop::bool::weighted(0.9), prop::bool::weighted(0.2), probe);
    let row = row.prop_map(|(files, has_check, keeps, probe)| Row {
        files: files.into_iter().map(str::to_owned).collect(),
        check: has_check.then(|| "check".to_owned()),
        kind: if keeps { Kind::Keep } else { Kind::New },
        probe: probe.map(str::to_owned),
        ..Row::default()
    });
    prop::collection::vec(row, 1..9)
}

fn assert_may_run_together(work: &Work, running: &[Job]) {
    assert!(running.iter().filter(|job| job.is_agents()).count() <= 3);
    assert!(running.iter().filter(|job| matches!(job, Job::Prove(_))).count() <= 1);
    let begun = work.slices.iter().filter(|it| !it.is_settled() && it.step != Step::Waiting);
    let begun: Vec<_> = begun.collect();
    let files: Vec<_> = begun.iter().flat_map(|slice| &slice.files).collect();
    assert!(files.iter().enumerate().all(|(at, file)| !files[..at].contains(file)));
    let is_alone = |slice: &&Slice| slice.files.is_empty() || slice.files.contains(&"hot".into());
    assert!(begun.len() == 1 || !begun.iter().any(is_alone));
}

/// Resumes whenever it stops, so that every run comes to its end.
fn play(rows: Vec<Row>, world: &mut World) -> Work {
    let probes = [("listed".to_owned(), "probe".to_owned())].into();
    let settings = Settings { probes, hot: vec!["hot".to_owned()], ..Settings::default() };
    let (mut work, mut running) = (Work::new(rows, "base".to_owned(), settings), Vec::new());
    for _ in 0..5000 {
        while let Some(job) = work.due(&running) {
            running.push(job);
        }
        assert_may_run_together(&work, &running);
        let report = Report::of(&work);
        if work.phase == Phase::Done {
            return work;
        }
        assert!(report.rows.iter().all(|row| row.verdict != Some(Verdict::Pass)));
        if work.stop.is_some() {
            assert_eq!((work.due(&[]), report.verdict), (None, Some(Overall::Failed)));
            work.resume(world.dice.bool());
            running.clear();
        } else if world.dice.u8(..20) == 0 {
            work = serde_json::from_str(&serde_json::to_string(&work).unwrap()).unwrap();
            running.clear();
        } else {
            assert!(!running.is_empty(), "nothing is due in {work:#?}");
            let job = running.swap_remove(world.dice.usize(..running.len()));
            work.apply(world.answer(&work, job));
        }
    }
    panic!("it never ended: {work:#?}");
}

proptest! {
    #![proptest_config(crate::rules::seeded())]

    #[test]
    fn every_run_ends_within_its_caps_and_passes_only_what_was_shown(
        rows in rows(),
        seed: u64,
        spite in 0..8u8,
    ) {
        let mut world = World { dice: fastrand::Rng::with_seed(seed), spite, ..World::default() };

        let work = play(rows.clone(), &mut world);

        let report = Report::of(&work);
        prop_assert!(work.cycle <= 3);
        for (index, (row, shown)) in rows.iter().zip(&report.rows).enumerate() {
            let is_todo = row.check.is_none() || row.probe.as_deref() == Some("unlisted");
            let is_earned = !is_todo
                && world.held[&work.head].contains(&index)
                && (row.kind == Kind::Keep
                    || (!world.passed_on_base[&index] && world.merged.contains(&index)));
            prop_assert!(shown.verdict.is_some() && shown.fixes <= 4);
            prop_assert_eq!(shown.verdict == Some(Verdict::Todo), is_todo);
            prop_assert_eq!(shown.verdict == Some(Verdict::Pass), is_earned);
            prop_assert!(spite > 0 || is_earned || is_todo);
        }
        let all_pass = report.rows.iter().all(|row| row.verdict == Some(Verdict::Pass));
        prop_assert_eq!(report.verdict == Some(Overall::Passed), all_pass);
        let product = report.confidence.unwrap() * report.coverage.unwrap();
        prop_assert!((report.trust.unwrap() - product).abs() < 1e-9);
    }
}
