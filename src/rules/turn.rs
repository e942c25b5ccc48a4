//! What the daemon does once a turn has ended and no message is waiting.

use std::collections::BTreeMap;

use crate::protocol::{Failure, Role, Stage};

const REMINDERS: u32 = 2;
const SETBACKS: u32 = 3;

/// What git shows, against the base and against what has been pushed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    None,
    Unpublished,
    Published,
}

#[derive(Clone, Debug)]
pub struct Standing {
    pub role: Role,
    /// Whether the agent is known to have our tools. Any program can be a `command` agent.
    pub has_tools: bool,
    /// Whether the card goes from plan to build with no person between.
    pub auto: bool,
    /// Whether a person may speak next.
    pub attended: bool,
    /// The plan is finished, the verdict given, or the card complete or blocked.
    pub concluded: bool,
    pub work: Work,
    /// The work is a pack's whole, and no child is left.
    pub ends_pack: bool,
    /// Whether the pull request was opened or updated since the last message.
    pub just_published: bool,
    pub answered: bool,
    pub reminders: u32,
    /// A person has asked for the turn to end.
    pub interrupted: bool,
    /// A subagent's result is still to come, and will start another turn.
    pub awaits_results: bool,
    pub error: Option<Failure>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    Idle,
    Dormant,
    Remind(Owed),
    /// Commit, gate, push and open the pull request for the agent.
    Publish,
    Complete,
    SkipPlanning,
    /// A subagent ends, with its last words as its result if it gave none.
    Report,
    Fail(Failure),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owed {
    Plan,
    PullRequest,
    PackPullRequest,
    ChangeOrAnswer,
    Verdict,
}

pub fn after_turn(standing: &Standing) -> Next {
    match with_no_result_to_come(standing) {
        // A result is news, and no second try.
        failed @ Next::Fail(_) if standing.error.is_some() => failed,
        _ if standing.awaits_results => Next::Idle,
        next => next,
    }
}

fn with_no_result_to_come(standing: &Standing) -> Next {
    let &Standing { role, has_tools, auto, attended, concluded, work, answered, .. } = standing;
    let may_remind = has_tools && standing.reminders < REMINDERS;
    let remind_or = |owed, otherwise| if may_remind { Next::Remind(owed) } else { otherwise };
    let fail = |stage, reason| Next::Fail(Failure::transient(stage, reason));

    match (role, &standing.error) {
        _ if concluded && role.is_subagent() => Next::Report,
        (Role::Planner, _) if concluded && !auto => Next::Idle,
        _ if concluded => Next::Dormant,
        // The pull request is a fact, whatever became of the agent after it. But one from before
        // the message that failed does not answer that message.
        (Role::Builder | Role::Pack, error)
            if work == Work::Published && (error.is_none() || standing.just_published) =>
        {
            Next::Dormant
        }
        _ if standing.interrupted => Next::Idle,
        (Role::Planner, _) if auto && !has_tools => Next::SkipPlanning,
        (Role::Coordinator, error) if error.is_none() || !has_tools => Next::Dormant,
        (_, Some(error)) => Next::Fail(error.clone()),
        (Role::Chat | Role::Advisor | Role::Adhoc | Role::Shell, _) => Next::Idle,
        (Role::Planner, _) if attended && !auto => Next::Idle,
        (Role::Planner, _) => {
            remind_or(Owed::Plan, fail(Stage::Plan, "the planner stopped without finishing a plan"))
        }
        (Role::Subagent | Role::Reader, _) => Next::Report,
        (Role::Qa, _) => remind_or(Owed::Verdict, Next::Report),
        (Role::Review, _) => remind_or(Owed::Verdict, Next::Idle),
        _ if work == Work::Unpublished && standing.ends_pack => {
            remind_or(Owed::PackPullRequest, Next::Publish)
        }
        _ if work == Work::Unpublished => remind_or(Owed::PullRequest, Next::Publish),
        _ if answered => remind_or(Owed::ChangeOrAnswer, Next::Complete),
        _ => remind_or(
            Owed::ChangeOrAnswer,
            fail(Stage::Agent, "the agent stopped with no change and no answer"),
        ),
    }
}

/// Counts the conflicts, failed hooks and red gates that have gone back to the agent.
#[derive(Debug, Default)]
pub struct Setbacks(BTreeMap<Stage, u32>);

impl Setbacks {
    /// Records one, and says how many more tries this stage has.
    pub fn record(&mut self, stage: Stage) -> u32 {
        let count = self.0.entry(stage).or_default();
        *count += 1;
        SETBACKS.saturating_sub(*count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn builder() -> Standing {
        Standing {
            role: Role::Builder,
            has_tools: true,
            auto: true,
            attended: false,
            concluded: false,
            work: Work::None,
            ends_pack: false,
            just_published: false,
            answered: false,
            reminders: 0,
            interrupted: false,
            awaits_results: false,
            error: None,
        }
    }

    #[test]
    fn an_agent_with_nothing_to_show_is_reminded_twice_and_then_fails() {
        let after = |reminders| after_turn(&Standing { reminders, ..builder() });
        assert_eq!([after(0), after(1)], [const { Next::Remind(Owed::ChangeOrAnswer) }; 2]);
        assert!(matches!(after(2), Next::Fail(Failure { stage: Stage::Agent, .. })));
    }

    #[test]
    fn the_daemon_finishes_for_a_command_but_not_for_one_that_failed() {
        let command = Standing { has_tools: false, work: Work::Unpublished, ..builder() };
        assert_eq!(after_turn(&command), Next::Publish);
        let error = Failure::permanent(Stage::Agent, "exit 3");
        let failed = Standing { error: Some(error.clone()), ..command };
        assert_eq!(after_turn(&failed), Next::Fail(error));
        assert_eq!(after_turn(&Standing { role: Role::Planner, ..failed }), Next::SkipPlanning);
    }

    #[test]
    fn nothing_follows_from_a_turn_that_ended_as_it_was_interrupted() {
        let error = Some(Failure::permanent(Stage::Agent, "exit 3"));
        let cut = Standing { interrupted: true, work: Work::Unpublished, ..builder() };
        for standing in [
            Standing { has_tools: false, ..cut.clone() },
            Standing { has_tools: false, role: Role::Planner, ..cut.clone() },
            Standing { error, ..cut.clone() },
            cut,
        ] {
            assert_eq!(after_turn(&standing), Next::Idle);
        }
    }

    #[test]
    fn each_stage_has_three_tries() {
        let mut setbacks = Setbacks::default();
        let left = [Stage::Gates, Stage::Merge, Stage::Gates, Stage::Gates];
        assert_eq!(left.map(|stage| setbacks.record(stage)), [2, 2, 1, 0]);
    }
}
