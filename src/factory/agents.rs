//! Hands work to the board's subagents. Each try has an id of its own, so asking twice starts one.

use super::rules::briefs;
use super::rules::machine::{Event, Review, Turn, Work};
use super::{Board, Line};
use crate::protocol::api::{ResumeSubagent, SessionView, ShowCard, StartSubagent};
use crate::protocol::subagents::{Assignment, Ending, Profile, Report, Tree};
use crate::protocol::{Failure, Role, Stage, USER, Verdict};
use crate::rules::text;
use crate::workspace::Worktree;

/// Without the tools that read the card, whose chat has the builder's words.
const QA_TOOLS: &[&str] = &["Bash", "Read", "Grep", "Glob", "upload_attachment"];
/// Of an agent's words, this much is kept in the run.
const WORDS_BYTES: usize = 16 * 1024;
const SAID_BYTES: usize = 32 * 1024;

impl<B: Board> Line<'_, B> {
    pub(super) async fn build(&self, work: &Work, slice: usize) -> Result<Event, Failure> {
        let (tree, worktree) = self.worktree_of(work, slice).await?;
        let model = self.strong_model.clone().filter(|_| work.needs_strong(slice));
        let on = model.as_ref().map(|model| format!(" on {model}")).unwrap_or_default();
        let again = if work.slices[slice].agents > 0 { " again" } else { "" };
        self.tell_of(work, slice, &format!("building{again}{on}"));
        let assignment = Assignment {
            role: Role::Subagent,
            known_as: Some(Role::Builder),
            task: briefs::builder(work, slice, &self.said().await?),
            worktree: Some(tree),
            profile: Profile { model, ..Profile::default() },
        };
        let report = self.hire(self.agent_id(work, slice, "builder"), assignment).await?;
        let words = text::head(&report.text, WORDS_BYTES);
        if self.broke_down(&report) {
            return Ok(self.restart(work, slice, words));
        }
        let pinned = worktree.workspace.pin_work(&message(work, slice)).await?;
        let turn = match (report.ending, pinned.setback) {
            (Ending::NeedsHelp, _) => Turn::Asked(words),
            (_, Some(setback)) => Turn::Failed(format!("The work was not committed: {setback}")),
            (Ending::Done, None) => Turn::Done,
            (Ending::Failed | Ending::Stopped, None) => Turn::Failed(words),
        };
        Ok(Event::Built(slice, pinned.commit, turn))
    }

    pub(super) async fn review(&self, work: &Work, slice: usize) -> Result<Event, Failure> {
        let (tree, worktree) = self.worktree_of(work, slice).await?;
        let commit = work.slices[slice].commit().unwrap_or(&work.base);
        worktree.workspace.show_only(commit).await?;
        self.tell_of(work, slice, "in QA");
        let assignment = Assignment {
            role: Role::Qa,
            known_as: None,
            task: briefs::qa(work, slice, &self.said().await?),
            worktree: Some(tree),
            profile: Profile {
                model: self.strong_model.clone().filter(|_| work.needs_strong(slice)),
                tools: Some(QA_TOOLS.iter().map(|tool| (*tool).to_owned()).collect()),
                ..Profile::default()
            },
        };
        let report = self.hire(self.agent_id(work, slice, "qa"), assignment).await?;
        let words = text::head(&report.text, WORDS_BYTES);
        let (said, review) = match report.verdict {
            Some(Verdict::Approve) => ("approves", Review::Approved(words, report.attachments)),
            Some(Verdict::RequestChanges) => ("asks for changes", Review::Rejected(words)),
            None if self.broke_down(&report) => return Ok(self.restart(work, slice, words)),
            None => ("gave no verdict", Review::NoVerdict(words)),
        };
        self.tell_of(work, slice, &format!("QA {said}"));
        Ok(Event::Reviewed(slice, review))
    }

    /// An outage of the model must not use up the rows' fixes.
    fn broke_down(&self, report: &Report) -> bool {
        match report.ending {
            Ending::Stopped => true,
            Ending::Failed => report.retryable || !self.is_program,
            Ending::Done | Ending::NeedsHelp => false,
        }
    }

    fn restart(&self, work: &Work, slice: usize, why: String) -> Event {
        self.tell_of(work, slice, &format!("its agent broke down: {}", text::one_line(&why, 200)));
        Event::Broke(slice, why)
    }

    fn agent_id(&self, work: &Work, slice: usize, job: &str) -> String {
        format!("{}-{job}-{}", self.run.borrow().slice_name(slice), work.slices[slice].agents + 1)
    }

    async fn worktree_of(&self, work: &Work, slice: usize) -> Result<(Tree, Worktree), Failure> {
        let name = self.run.borrow().slice_name(slice);
        self.worktree(&name, work.slices[slice].start.as_deref().unwrap_or(&work.base)).await
    }

    pub(super) async fn worktree(
        &self,
        name: &str,
        base: &str,
    ) -> Result<(Tree, Worktree), Failure> {
        let branch = self.run.borrow().branch_for(name);
        let mut tree = Tree { branch, base: base.to_owned(), path: Default::default() };
        let worktree = self.workspace.worktree(&tree, "the factory").await?;
        tree.path = worktree.workspace.root().to_owned();
        Ok((tree, worktree))
    }

    /// What the person has lately written on the card.
    pub(super) async fn said(&self) -> Result<String, Failure> {
        let view = self.board.ask(ShowCard { card: self.lease.card.id.clone() }).await;
        let lines =
            view.map_err(Failure::of_board)?.chat.into_iter().filter(|line| line.author == USER);
        Ok(text::tail(&lines.map(|line| line.text).collect::<Vec<_>>().join("\n\n"), SAID_BYTES))
    }

    /// Starts the subagent, or takes up one that a kill cut short, and waits for its report.
    pub(super) async fn hire(&self, id: String, assignment: Assignment) -> Result<Report, Failure> {
        let report_of = |session: &SessionView| session.subagent.as_ref()?.report.clone();
        let card = self.lease.card.id.clone();
        let start = StartSubagent { card: card.clone(), id: id.clone(), assignment };
        let mut session = self.board.ask(start).await.map_err(Failure::of_board)?;
        if !session.live && report_of(&session).is_none() {
            let resume = ResumeSubagent { card, id, text: String::new() };
            session = self.board.ask(resume).await.map_err(Failure::of_board)?;
        }
        // Once it has ended, nothing of its own is still writing to the worktree.
        let ended = |sessions: &[SessionView]| {
            sessions.iter().find(|other| other.id == session.id && !other.live).cloned()
        };
        let mut news = self.signals.sessions.subscribe();
        let last = match session.live {
            true => {
                news.wait_for(|all| ended(all).is_some()).await.ok().and_then(|all| ended(&all))
            }
            false => Some(session.clone()),
        };
        let stopped = || Failure::transient(Stage::Pod, "the pod was stopped");
        last.as_ref().and_then(report_of).ok_or_else(stopped)
    }
}

/// For the commit of what the builder has left loose.
fn message(work: &Work, slice: usize) -> String {
    let rows = work.rows_in(slice);
    let subject = text::one_line(rows.first().map_or("", |row| &row.behaviour), 72);
    let body: String = rows.iter().map(|row| format!("\n{}: {}", row.id, row.behaviour)).collect();
    format!("{subject}\n{body}\n")
}
