//! Carries out one of the machine's jobs. Each can be cut short at any point and done again.

use super::rules::machine::{Event, Job, Proof, Size, Work};
use super::rules::proof::Trial;
use super::{Board, Line};
use crate::protocol::{Failure, Stage};
use crate::rules::text;
use crate::workspace::Bench;

impl<B: Board> Line<'_, B> {
    pub(super) async fn carry_out(&self, work: &Work, job: Job) -> Result<Event, Failure> {
        match job {
            Job::Baseline => {
                (self.tell)(&format!("Trying the rows on the base, {:.12}.", work.base));
                Ok(Event::Measured(self.measure(work).await?))
            }
            Job::Branch(slice) => Ok(Event::Branched(slice, self.found(work, slice).await?)),
            Job::Build(slice) => self.build(work, slice).await,
            Job::Prove(slice) => Ok(Event::Proved(slice, self.prove(work, slice).await?)),
            Job::Review(slice) => self.review(work, slice).await,
            Job::Backup => self.back_up(work).await,
            Job::Merge(slice) => self.merge(work, slice).await,
            Job::Whole => self.check_whole(work).await,
        }
    }

    pub(super) fn tell_of(&self, work: &Work, slice: usize, news: &str) {
        (self.tell)(&format!("{}: {news}", name(work, slice)));
    }

    /// One commit that holds all that the slice builds on.
    async fn found(&self, work: &Work, slice: usize) -> Result<String, Failure> {
        let mut commits = work.foundation_of(slice);
        let mut start = commits.pop().unwrap_or(&work.head).to_owned();
        if !commits.is_empty() {
            let bench = self.workspace.bench(&start).await?;
            let message = format!("Merge what {} builds on", name(work, slice));
            for commit in commits.into_iter().rev() {
                start = bench.merge(commit, &message).await?;
            }
        }
        Ok(start)
    }

    async fn prove(&self, work: &Work, slice: usize) -> Result<Proof, Failure> {
        let commit = work.slices[slice].commit().unwrap_or(&work.base);
        let start = work.slices[slice].start.as_deref().unwrap_or(&work.base);
        let difference = self.workspace.difference(&work.base, commit).await?;
        let lines = self.workspace.changed_lines(start, commit).await?;
        let edited = [difference.changed, difference.removed].concat();
        let tried = self.on_bench(commit, async |bench| {
            let trials = self.try_rows(bench, work, Job::Prove(slice)).await?;
            Ok((trials, bench.gate().await.err()))
        });
        let (mut trials, red) = match tried.await {
            // It worked on the base, so it is the builder's to mend.
            Err(failure) if failure.stage == Stage::Setup => (Vec::new(), Some(failure)),
            tried => tried?,
        };
        self.try_tests(work, commit, &mut trials).await?;
        let gates = if red.is_some() { ", and a gate is red" } else { "" };
        self.tell_of(work, slice, &format!("{} at {commit:.12}{gates}", tally(&trials)));
        Ok(Proof {
            trials,
            red: red.map(|failure| self.secrets.mask(&failure.reason)),
            differs: !(edited.is_empty() && difference.added.is_empty()),
            edited,
            size: Size { files: lines.len(), lines: lines.iter().sum() },
        })
    }

    async fn back_up(&self, work: &Work) -> Result<Event, Failure> {
        let run = self.run.borrow().clone();
        let pinned = work.slices.iter().enumerate().filter_map(|(index, slice)| {
            Some((run.slice_name(index), slice.commit().filter(|commit| *commit != work.base)?))
        });
        let file = self.folder.path(&format!("v{}-cycle-{}.bundle", run.edition, work.cycle));
        let refs = format!("refs/conveyor/factory/{}", run.id);
        self.workspace.bundle(&work.base, &refs, &pinned.collect::<Vec<_>>(), &file).await?;
        (self.tell)(&format!("The slices are pinned, and backed up in {}.", file.display()));
        Ok(Event::BackedUp(file))
    }

    async fn merge(&self, work: &Work, slice: usize) -> Result<Event, Failure> {
        let (name, commit) = (name(work, slice), work.slices[slice].commit().unwrap_or(&work.head));
        let merged = async {
            let bench = self.workspace.bench(&work.head).await?;
            let merged = bench.merge(commit, &format!("Merge {name}")).await?;
            self.guarded(bench, async |bench| bench.gate().await).await.map(|()| merged)
        };
        let merged = merged.await.map_err(|failure: Failure| Failure {
            reason: format!("the merge of {name} is red. {failure}"),
            ..failure
        })?;
        self.workspace.move_branch_to(&merged).await?;
        self.tell_of(work, slice, &format!("merged as {merged:.12}"));
        Ok(Event::Merged(slice, merged))
    }

    async fn check_whole(&self, work: &Work) -> Result<Event, Failure> {
        let tried = async |bench: &Bench<'_>| self.try_rows(bench, work, Job::Whole).await;
        let mut trials = self.on_bench(&work.head, tried).await?;
        if work.head != work.base {
            self.try_base_again(work, &mut trials).await?;
            self.try_tests(work, &work.head, &mut trials).await?;
            self.workspace.move_branch_to(&work.head).await?;
        }
        (self.tell)(&format!("On the whole: {}.", tally(&trials)));
        Ok(Event::Checked(trials))
    }
}

fn name(work: &Work, slice: usize) -> String {
    let ids: Vec<_> = work.rows_in(slice).iter().map(|row| &row.id).collect();
    format!("slice {} ({})", slice + 1, text::some_of(&ids))
}

fn tally(trials: &[(usize, Trial)]) -> String {
    let passed = trials.iter().filter(|(_, trial)| trial.has_passed()).count();
    format!("{passed} of {} checks pass", trials.len())
}
