//! Follows a turn through the events of its agent.

use std::time::Duration;

use tokio::time::Instant;

use super::{Conversation, Turn, check_file_modes};
use crate::harness::{Event, TurnEnd};
use crate::pod::progress::Transcript;
use crate::protocol::{self, Failure, Role, Stage, Status};
use crate::rules::text;

impl Conversation {
    pub(super) async fn on_event(&mut self, event: Event) {
        self.last_sign = Instant::now();
        if let Event::Remark(text) = &event {
            self.last_remark.clone_from(text);
        }
        match event {
            Event::TurnStarted { prompted } => self.on_turn_started(prompted),
            Event::TurnEnded(end) => self.on_turn_ended(end).await,
            Event::Crashed(reason) => self.on_crash(reason).await,
            // No one is watching a subagent's terminal, and its parent is waiting.
            Event::Stuck { screen } if self.session.role().is_subagent() => {
                let reason = format!("the agent is stuck on this screen:\n{screen}");
                self.fail(Failure::permanent(Stage::Agent, reason)).await;
            }
            Event::Stuck { screen } => self.session.set_status(Status::Stuck { screen }),
            other => self.record(other),
        }
    }

    /// The events that only need passing on, even from an agent that is being stopped.
    pub(super) fn record(&self, event: Event) {
        let session = &self.session;
        match event {
            Event::Conversation { id, transcript: path } => {
                // A resumed conversation goes on in the file where it was found, whatever is named.
                session.progress.update(|progress| {
                    progress.conversation.take_if(|known| known.id != id);
                    progress.conversation.get_or_insert(Transcript { id, path });
                });
            }
            Event::Tool { name, detail } => {
                let was_stuck = matches!(*session.status.borrow(), Status::Stuck { .. });
                if was_stuck {
                    session.set_working();
                }
                session.activity(&name, &detail);
                session.ports_may_change.notify_one();
            }
            Event::Remark(text) => session.reply(&text),
            Event::Tokens(used) => {
                session.progress.update(|progress| {
                    progress.tokens = Some(progress.tokens.unwrap_or_default() + used);
                });
                session.retime(|lifecycle, now| lifecycle.on_usage_changed(now));
            }
            Event::Limits(limits) if *session.limits.borrow() != limits => {
                session.limits.replace(limits);
                session.retime(|lifecycle, now| lifecycle.on_usage_changed(now));
            }
            Event::Cost(spent) => {
                session.progress.update(|progress| *progress.cost_usd.get_or_insert(0.0) += spent);
                session.retime(|lifecycle, now| lifecycle.on_usage_changed(now));
            }
            Event::Lingering(names) => {
                let until = std::time::Instant::now() + session.config.stall_timeout;
                session.lingering_until.set((!names.is_empty()).then_some(until));
            }
            Event::Stopped(names) if !names.is_empty() => {
                session.chat(&format!(
                    "Ended what the agent left running: {}.",
                    text::some_of(&names)
                ));
            }
            _ => {}
        }
    }

    fn on_turn_started(&mut self, prompted: bool) {
        self.resting = None;
        self.session.set_working();
        let (prompt, role) = match std::mem::replace(&mut self.turn, Turn::Running) {
            Turn::Sent(sent) if prompted => (sent.prompt, self.agent_role()),
            // Ours is still to be confirmed.
            sent @ Turn::Sent(_) => return self.turn = sent,
            _ => return,
        };
        let push = prompt.push.clone();
        self.session.progress.update(|progress| {
            (progress.turn, progress.briefed, progress.owes_ending) = (Some(prompt), role, false);
            progress.child.iter_mut().for_each(|child| child.news = None);
        });
        if let Some(push) = push {
            self.session.outbox.confirm(&push);
        }
    }

    async fn on_turn_ended(&mut self, end: TurnEnd) {
        let session = self.session.clone();
        let last_remark = std::mem::take(&mut self.last_remark);
        check_file_modes(&session);
        session.ports_may_change.notify_one();
        match end {
            // It never began, so the message stays with the board.
            TurnEnd::Failed(failure) if matches!(self.turn, Turn::Sent(_) | Turn::None) => {
                self.fail(failure).await;
            }
            _ if matches!(self.turn, Turn::Sent(_)) => {}
            TurnEnd::Done { reply, background } => {
                self.crashes.reset();
                // An agent may give its answer, and then end on one last call.
                let owes_answer = session.role().is_subagent() || session.role() == Role::Advisor;
                let reply = if owes_answer && reply.is_empty() { last_remark } else { reply };
                match session.role() {
                    role if role.is_subagent() => self.last_words += &format!("\n\n{reply}"),
                    Role::Advisor if !reply.is_empty() => {
                        session
                            .outbox
                            .send(protocol::Event::Answer { text: session.clean(&reply) });
                    }
                    _ => session.reply(&reply),
                }
                let waits = !background.is_empty();
                self.turn = Turn::Background(background);
                if waits && self.stop_at.is_none() && !self.is_handed_over().await {
                    return drop(self.save());
                }
                self.conclude_turn(None).await;
            }
            TurnEnd::Interrupted { forgotten } => self.on_interrupted(forgotten).await,
            TurnEnd::Limited { until, reason } => {
                session.activity("limit", &reason);
                self.abandon_turn().await;
                // A second more, since the limit's end is rounded.
                let wait =
                    Duration::from_millis(until.saturating_sub(crate::process::now()) + 1000);
                self.turn = Turn::Paused(Instant::now() + wait.min(Duration::from_secs(8 * 86400)));
                session.set_status(Status::WaitingForLimit { until });
                self.save();
            }
            TurnEnd::Failed(failure) => self.conclude_turn(Some(failure)).await,
        }
    }
}
