//! Derives a session's effective mode from what it was launched for and what its card says.

use crate::protocol::{AgentMode, Role, RunnerMode};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ModeController {
    runner: RunnerMode,
    role: Role,
    /// Whether a `task` session has a plan to build from.
    planned: bool,
    /// The board spawned it to build, whatever the card's mode still says.
    spawned: bool,
    card_mode: Option<AgentMode>,
}

impl ModeController {
    /// For a pod's main process.
    pub fn new(runner: RunnerMode, card_mode: Option<AgentMode>, has_plan: bool) -> Self {
        let mut this =
            Self { runner, role: Role::Planner, planned: has_plan, spawned: false, card_mode };
        this.derive();
        this
    }

    pub fn child(runner: RunnerMode) -> Self {
        let mut this = Self { spawned: true, ..Self::new(runner, None, true) };
        this.derive();
        this
    }

    /// A subagent has the role that it was given.
    pub fn subagent(role: Role) -> Self {
        let mut this = Self { role, ..Self::child(RunnerMode::Subagent) };
        this.derive();
        this
    }

    /// Goes on from the role that the session last held.
    pub fn resume(runner: RunnerMode, card_mode: Option<AgentMode>, role: Role) -> Self {
        let mut this = Self::new(runner, card_mode, role != Role::Planner);
        if matches!(
            (runner, role),
            (RunnerMode::Plan, Role::Chat | Role::Advisor) | (RunnerMode::Pack, Role::Coordinator)
        ) {
            this.role = role;
        }
        this
    }

    pub fn role(&self) -> Role {
        self.role
    }

    pub fn card_mode(&self) -> Option<AgentMode> {
        self.card_mode
    }

    pub fn on_server_mode(&mut self, card_mode: Option<AgentMode>) {
        self.card_mode = card_mode;
        self.derive();
    }

    pub fn on_planning_finished(&mut self) {
        self.planned = true;
        self.derive();
    }

    fn derive(&mut self) {
        self.role = match (self.runner, self.card_mode) {
            // The latch: pressing Build rewrites the card's mode, and must not strip a conversation.
            (RunnerMode::Plan, Some(AgentMode::Chat)) => Role::Chat,
            (RunnerMode::Plan, Some(AgentMode::Ask)) if self.role != Role::Chat => Role::Advisor,
            (RunnerMode::Plan, _) => self.role,
            (RunnerMode::Review, _) => Role::Review,
            (RunnerMode::Adhoc, _) => Role::Adhoc,
            (RunnerMode::Shell, _) => Role::Shell,
            (RunnerMode::Host, _) => Role::Host,
            (RunnerMode::Subagent, _) if self.role.is_subagent() => self.role,
            (RunnerMode::Subagent, _) => Role::Reader,
            (RunnerMode::Pack, _) if self.role == Role::Coordinator => self.role,
            (RunnerMode::Pack, _) => Role::Pack,
            (RunnerMode::Task, _) if self.spawned => Role::Builder,
            (RunnerMode::Task, Some(AgentMode::Discovery)) => Role::Planner,
            (RunnerMode::Task, Some(AgentMode::Auto)) if !self.planned => Role::Planner,
            (RunnerMode::Task, Some(AgentMode::Chat)) => Role::Chat,
            (RunnerMode::Task, Some(AgentMode::Ask)) => Role::Advisor,
            (RunnerMode::Task, Some(AgentMode::Review)) => Role::Review,
            (RunnerMode::Task, _) => Role::Builder,
        };
    }
}

/// The environment picks the runner mode, but never widens a read-only claim.
pub fn runner_mode(from_env: Option<RunnerMode>, claimed: Option<RunnerMode>) -> RunnerMode {
    match claimed {
        Some(narrow @ (RunnerMode::Plan | RunnerMode::Review | RunnerMode::Subagent)) => narrow,
        _ => from_env.or(claimed).unwrap_or(RunnerMode::Task),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn card_mode() -> impl Strategy<Value = Option<AgentMode>> {
        prop::option::of(prop::sample::select(AgentMode::ALL))
    }

    proptest! {
        #![proptest_config(crate::rules::seeded())]

        #[test]
        fn a_planner_is_chat_exactly_when_it_was_ever_told_so_and_never_builds(
            at_boot in card_mode(),
            has_plan: bool,
            steps in prop::collection::vec((card_mode(), any::<bool>(), any::<bool>()), 0..30),
        ) {
            let mut modes = ModeController::new(RunnerMode::Plan, at_boot, has_plan);
            let mut told_chat = at_boot == Some(AgentMode::Chat);
            let mut told_ask = at_boot == Some(AgentMode::Ask);
            for (mode, finishes, restarts) in steps {
                told_ask |= mode == Some(AgentMode::Ask);
                modes.on_server_mode(mode);
                told_chat |= mode == Some(AgentMode::Chat);
                if finishes {
                    modes.on_planning_finished();
                }
                if restarts {
                    modes = ModeController::resume(RunnerMode::Plan, mode, modes.role());
                }
                let reading = if told_ask { Role::Advisor } else { Role::Planner };
                prop_assert_eq!(modes.role(), if told_chat { Role::Chat } else { reading });
            }
        }

        #[test]
        fn no_server_mode_changes_a_child(
            runner in prop::sample::select(&RunnerMode::ALL[1..]),
            steps in prop::collection::vec(card_mode(), 0..10),
        ) {
            let mut modes = ModeController::child(runner);
            let role = modes.role();
            for mode in steps {
                modes.on_server_mode(mode);
                prop_assert_eq!(modes.role(), role);
            }
        }
    }

    #[test]
    fn a_task_on_an_unplanned_auto_card_plans_and_then_builds() {
        let mut modes = ModeController::new(RunnerMode::Task, Some(AgentMode::Auto), false);
        assert_eq!(modes.role(), Role::Planner);
        modes.on_planning_finished();
        assert_eq!(modes.role(), Role::Builder);
    }

    #[test]
    fn an_unset_card_mode_builds() {
        assert_eq!(ModeController::new(RunnerMode::Task, None, false).role(), Role::Builder);
    }

    #[test]
    fn the_environment_never_widens_a_read_only_claim() {
        use RunnerMode::*;
        assert_eq!(runner_mode(Some(Task), Some(Plan)), Plan);
        assert_eq!(runner_mode(Some(Shell), Some(Review)), Review);
        assert_eq!(runner_mode(Some(Plan), Some(Task)), Plan);
        assert_eq!(runner_mode(None, Some(Pack)), Pack);
        assert_eq!(runner_mode(None, None), Task);
    }
}
