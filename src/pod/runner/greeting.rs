//! The board's answer to `connectAgent`. The first one starts the work.

use tokio::sync::mpsc;
use tokio::task::spawn_local;

use super::{Runner, Work};
use crate::pod::lifeline::Ask;
use crate::pod::shutdown::Reason;
use crate::pod::{conversation, keeper, shell};
use crate::protocol::calls::Welcome;
use crate::protocol::{Refusal, Role, RunnerMode, Status, vars};
use crate::rules::mode::ModeController;

impl Runner {
    pub(super) fn on_greeting(&mut self, welcome: Welcome) -> Option<Reason> {
        tracing::info!("connected");
        self.unlinked_since = None;
        if self.work.is_some() {
            self.catch_up(welcome);
        } else if self.session.config.runner == RunnerMode::Subagent && welcome.brief.is_none() {
            return Some(Reason::Hopeless("the board sent no task for this subagent".to_owned()));
        } else if welcome.card.is_some() || self.session.config.runner == RunnerMode::Shell {
            self.take_stock(welcome);
            self.work = Some(self.begin());
        } else {
            return Some(Reason::Hopeless("the board sent no card for this session".to_owned()));
        }
        None
    }

    pub(super) fn on_refusal(&self, refusal: &Refusal) -> Reason {
        Reason::Hopeless(match refusal.code {
            Refusal::UNAUTHORIZED => {
                format!("the board rejected this session's token ({refusal}); start a new session")
            }
            Refusal::CONFLICT if self.session.config.fan_out => {
                format!("{refusal}, or unset {}", vars::PACK_EXECUTION)
            }
            _ => format!("the board refused this session: {refusal}"),
        })
    }

    fn take_stock(&mut self, welcome: Welcome) {
        let (session, config) = (&self.session, &self.session.config);
        let card = welcome.card.clone().unwrap_or_default();
        self.greeted_mode = card.agent_mode;
        if let Some(brief) = &welcome.brief {
            session.modes.set(ModeController::subagent(brief.assignment.role));
        } else if !config.is_child() {
            let asked = config.fan_out.then_some(Role::Coordinator);
            let mut modes = match welcome.role.or(session.progress.get().role).or(asked) {
                Some(role) => ModeController::resume(config.runner, config.agent_mode, role),
                None => ModeController::new(config.runner, config.agent_mode, card.has_plan()),
            };
            modes.on_server_mode(card.agent_mode.or(config.agent_mode));
            session.modes.set(modes);
        }
        session.progress.update(|progress| {
            progress.answered |= welcome.answered;
            progress.published =
                card.pull_request.map(|pull| pull.head).or(progress.published.take());
        });
        session.welcome.replace(welcome);
    }

    fn begin(&self) -> Work {
        let session = self.session.clone();
        session.retime(|lifecycle, now| lifecycle.on_work(now));
        if let Some(parent) = session.main_process().cloned() {
            spawn_local(async move { parent.ask(Ask::Connected).await });
        }
        let (inputs, input_end) = mpsc::unbounded_channel();
        let task = spawn_local(async move {
            if session.role() == Role::Shell {
                return shell::run(session).await.map_err(|failure| failure.reason);
            }
            if session.role() == Role::Host {
                let prepared = keeper::prepare(&session, false).await;
                session.set_status(prepared.map_or_else(Status::Failed, |_| Status::Idle));
                session.closed().await;
                return Ok(());
            }
            conversation::run(session, input_end).await;
            Ok(())
        });
        Work { task, inputs }
    }

    fn catch_up(&mut self, mut welcome: Welcome) {
        let known = self.session.welcome.borrow_mut().card.take().unwrap_or_default();
        let card = welcome.card.get_or_insert_with(|| known.clone());
        card.plan = card.plan.take().or(known.plan);
        let mode = card.agent_mode;
        self.session.welcome.replace(welcome);
        if std::mem::replace(&mut self.greeted_mode, mode) != mode {
            self.on_mode(mode);
        }
    }
}
