//! Carries out what `rules::turn` decides at the end of a turn, and deals with a crash.

use serde_json::json;
use tokio::time::Instant;

use super::{Conversation, Turn};
use crate::pod::subagents::parent;
use crate::pod::tools::{self, Declined};
use crate::pod::{pack, prompts};
use crate::protocol::subagents::{Ending, Report};
use crate::protocol::tools::{CreatePullRequest, ToolName};
use crate::protocol::{
    AgentMode, CardStatus, Event, Failure, Place, Role, RunnerMode, Stage, Status,
};
use crate::rules::text;
use crate::rules::turn::{self, Next, Standing, Work};

const RESTARTS: u32 = 3;

impl Conversation {
    pub(super) async fn conclude_turn(&mut self, error: Option<Failure>) {
        // A subagent's result is its record of this, and waits for no other.
        if error.is_none() && !self.session.role().is_subagent() {
            self.session
                .progress
                .update(|progress| (progress.turn, progress.owes_ending) = (None, true));
        }
        if let Err(failure) = self.follow_up(error).await {
            self.fail(failure).await;
        }
        self.turn = Turn::None;
    }

    /// For a process that starts with nothing to tell its agent.
    pub(super) async fn pick_up(&mut self) {
        let progress = self.session.progress.get().clone();
        if progress.owes_ending {
            self.conclude_turn(None).await;
        } else if self.agent.is_none()
            && (progress.concluded
                || progress.published.is_some()
                || self.session.role() == Role::Coordinator)
        {
            self.rest(Status::Dormant);
        } else {
            self.rest(Status::Idle);
        }
    }

    pub(super) async fn follow_up(&mut self, error: Option<Failure>) -> Result<(), Failure> {
        let session = self.session.clone();
        // A pull request that the agent asked for and did not wait for is still under way.
        drop(session.git_turn.lock().await);
        if let Some(failure) = session.doomed.send_replace(None) {
            return Err(failure);
        }
        self.check_completion().await?;
        let awaits_results = parent::awaits_results(&session).await?;
        if error.is_none() && !awaits_results && self.steer_pack().await? {
            return Ok(());
        }
        let standing = Standing { awaits_results, ..self.standing(error.clone()).await? };
        let mut next = turn::after_turn(&standing);
        if next == Next::SkipPlanning {
            session.outbox.send(Event::PlanningSkipped);
            session.change_modes(|modes| modes.on_planning_finished());
            next = Next::Idle;
        }
        self.take_inputs().await;
        self.must_open |= self.has_new_duty();
        let goes_on = match next {
            Next::Fail(_) if error.is_some() => self.queue.has_request(),
            _ => awaits_results || !self.queue.is_empty(),
        };
        if self.must_open || goes_on {
            if let Some(failure) = error {
                session
                    .chat(&format!("A turn failed, and the next one goes on from it: {failure}"));
            }
            next = Next::Idle;
        }
        if awaits_results && session.lingering_until.get().is_none() {
            session.retime(|lifecycle, _| lifecycle.on_files_settled());
        }
        match next {
            Next::Idle | Next::SkipPlanning => self.rest(Status::Idle),
            Next::Report => self.settle(Report::new(Ending::Done, &self.last_words)),
            Next::Dormant => self.hand_over().await?,
            Next::Remind(owed) => {
                self.reminders += 1;
                self.say(prompts::reminder(owed));
                self.save();
            }
            Next::Publish => self.publish().await?,
            Next::Complete => {
                let status = json!({ "status": CardStatus::Complete });
                self.call(ToolName::ForceUpdateTaskStatus, status).await?;
                self.hand_over().await?;
            }
            Next::Fail(failure) => return Err(failure),
        }
        Ok(())
    }

    /// A card is complete only while git shows no change, and its agent may have made one since.
    pub(super) async fn check_completion(&self) -> Result<(), Failure> {
        let (session, progress) = (&self.session, self.session.progress.get().clone());
        if progress.completed
            && session.keeper.workspace()?.work(progress.published.as_deref()).await? != Work::None
        {
            session.outbox.send(Event::CompletionWithdrawn);
            session.progress.update(|it| (it.completed, it.concluded) = (false, false));
        }
        Ok(())
    }

    async fn standing(&self, error: Option<Failure>) -> Result<Standing, Failure> {
        let (session, config) = (&self.session, &self.session.config);
        let progress = session.progress.get().clone();
        let role = progress.role.unwrap_or(session.role());
        let work = match role {
            Role::Builder | Role::Pack if !progress.concluded => pack::work(session).await?,
            _ => Work::None,
        };
        let auto = session.modes.get().card_mode() == Some(AgentMode::Auto);
        let stops_at_plan = session.card().status == Some(CardStatus::Planning)
            && config.runner == RunnerMode::Plan
            && config.site.place == Place::Local;
        Ok(Standing {
            role,
            has_tools: !config.agent_is_program(),
            auto: auto && !stops_at_plan,
            attended: config.site.place == Place::Pod,
            concluded: progress.concluded,
            work,
            ends_pack: role == Role::Pack
                && progress.child.is_none()
                && progress.published.is_none(),
            just_published: progress.just_published,
            answered: progress.answered,
            reminders: self.reminders,
            interrupted: *session.interrupted.borrow(),
            awaits_results: false,
            error,
        })
    }

    /// Whether the role's work is done, so that only a message can ask for more.
    pub(super) async fn is_handed_over(&self) -> bool {
        let progress = self.session.progress.get().clone();
        if progress.published.is_none() && progress.child.is_none() {
            return progress.concluded;
        }
        let standing = self.standing(None).await;
        standing.is_ok_and(|standing| standing.concluded || standing.work == Work::Published)
    }

    async fn publish(&mut self) -> Result<(), Failure> {
        // Gates can take an hour, and the turn's work should not wait that long to be safe.
        self.save();
        let mut card = self.session.card();
        if let Some(child) = pack::in_hand(&self.session) {
            (card.description, card.title) = (format!("Part of {}.", card.title), child.title);
        }
        let description = text::head(&card.description, 16 * 1024);
        let body =
            format!("{description}\n\nOpened by conveyor-agent when the agent's turn ended.");
        let title = Some(text::one_line(&card.title, 100)).filter(|title| !title.is_empty());
        let request = CreatePullRequest {
            title: self.session.clean(&title.unwrap_or(card.slug + " (untitled)")),
            body: self.session.clean(body.trim_start()),
            head: None,
            base: None,
        };
        match tools::open_pull_request(&self.session, request, true).await {
            Ok(_) => self.hand_over().await?,
            Err(Declined::Interrupted) => self.on_interrupted(false).await,
            Err(Declined::Setback(reason)) => self.say(reason),
            Err(Declined::Failed(failure)) => return Err(failure),
            Err(Declined::Refused(refusal)) => {
                return Err(Failure::permanent(Stage::Agent, refusal));
            }
            Err(Declined::NoDiff) => {
                let reason = "the agent's changes come to nothing against the base";
                return Err(Failure::transient(Stage::Agent, reason));
            }
        }
        Ok(())
    }

    /// The work is pushed or concluded. A pack goes on to its next child.
    async fn hand_over(&mut self) -> Result<(), Failure> {
        let concluded = self.session.progress.get().concluded;
        match pack::in_hand(&self.session).filter(|_| !concluded) {
            Some(_) if *self.session.interrupted.borrow() => self.rest(Status::Idle),
            Some(child) => self.go_on_from(child).await?,
            None => self.go_dormant().await,
        }
        Ok(())
    }

    pub(super) async fn go_dormant(&mut self) {
        self.stop_agent().await;
        self.session.report_usage_if_any();
        self.rest(Status::Dormant);
    }

    /// The turn has failed, and is not run again.
    pub(super) async fn fail(&mut self, failure: Failure) {
        self.halt(failure).await;
        self.close_turn();
    }

    /// The session stays up, so that a message can try again. A turn that was cut short is still owed.
    pub(super) async fn halt(&mut self, failure: Failure) {
        self.session.doomed.send_replace(None);
        self.abandon_turn().await;
        let _ = self.check_completion().await;
        self.session.report_usage_if_any();
        self.queue.drop_own_prompts();
        (self.halted, self.must_open, self.reminders) = (true, false, 0);
        self.crashes.reset();
        self.settle(Report::from(&failure));
        self.resting = Some((Status::Failed(failure), self.save()));
    }

    pub(super) async fn on_crash(&mut self, reason: String) {
        tracing::warn!("{}", self.session.clean(&reason));
        let was_busy = self.turn != Turn::None;
        self.abandon_turn().await;
        if self.session.role() == Role::Adhoc {
            return self.session.finished.notify_one();
        }
        if !was_busy {
            return;
        }
        if *self.session.interrupted.borrow() {
            return self.force_interrupt().await;
        }
        if self.crashes.tries() >= RESTARTS {
            let reason =
                format!("the agent crashed {} times; the last time, {reason}", RESTARTS + 1);
            return self.fail(Failure::transient(Stage::Agent, reason)).await;
        }
        self.session.activity("restart", reason.lines().next().unwrap_or_default());
        self.turn = Turn::Paused(Instant::now() + self.crashes.next(fastrand::f64()));
        self.save();
    }
}
