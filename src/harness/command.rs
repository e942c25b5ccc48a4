//! Any program as the agent: `sh -c CMD`, once for each turn.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::{Event, GRACE, Harness, KILLED, Launch, Order, TurnEnd, Wires};
use crate::disk;
use crate::process::Context;
use crate::protocol::{AgentKind, Failure, Stage, vars};
use crate::rules::{output, text};
use crate::terminal::Program;

const REPLY_BYTES: usize = 16 * 1024;

pub struct CommandAgent {
    pub script: String,
}

impl Harness for CommandAgent {
    fn kind(&self) -> AgentKind {
        AgentKind::Command
    }

    fn check<'a>(&'a self, context: &'a Context) -> LocalBoxFuture<'a, Result<String, String>> {
        async move {
            find(&self.script, context).await?;
            Ok(format!("the command `{}`", text::one_line(&self.script, 60)))
        }
        .boxed_local()
    }

    fn drive(self: Rc<Self>, launch: Launch, mut wires: Wires) -> LocalBoxFuture<'static, ()> {
        async move {
            let mut programs = Vec::new();
            while let Some(prompt) = next_prompt(&mut wires, &mut programs).await {
                // In a conversation, what it prints is its reply.
                let replies = launch.role.converses() || launch.role.is_subagent();
                let reply_from = replies.then(|| launch.terminal.recording().end());
                match self.begin_turn(&launch, &prompt) {
                    Ok(program) => programs.push(program),
                    Err(error) => {
                        let failure = Failure::transient(Stage::Agent, error);
                        wires.emit(Event::TurnEnded(TurnEnd::Failed(failure)));
                        continue;
                    }
                }
                wires.emit(Event::TurnStarted { prompted: true });
                let Some(program) = programs.last_mut() else { continue };
                let status = tokio::select! {
                    status = program.child.wait() => Some(status),
                    order = told_to_end(&mut wires) => match order {
                        Order::Interrupt => None,
                        _ => break,
                    },
                };
                if status.is_none() {
                    program.child.tree.stop(GRACE).await;
                }
                program.drain().await;
                let interrupted = Event::TurnEnded(TurnEnd::Interrupted { forgotten: false });
                let end = status.map_or(interrupted, |status| ending(status, &launch, reply_from));
                if matches!(end, Event::Crashed(_)) {
                    wires.emit(end);
                    break;
                }
                programs.retain(|program| !program.child.tree.members().is_empty());
                wires.emit(lingering(&programs));
                wires.emit(end);
            }
            for program in &programs {
                let names = program.child.tree.stop(GRACE).await;
                wires.emit(Event::Stopped(names));
            }
        }
        .boxed_local()
    }
}

impl CommandAgent {
    fn begin_turn(&self, launch: &Launch, prompt: &str) -> Result<Program, String> {
        let file = launch.scratch.join("prompt.md");
        disk::replace(&file, format!("{prompt}\n")).map_err(|error| error.to_string())?;
        let command = launch.context.shell(&self.script).env(vars::PROMPT_FILE, file);
        launch.terminal.start(command).map_err(|error| format!("cannot start the agent: {error}"))
    }
}

/// Refuses a script whose program is missing.
pub(super) async fn find(script: &str, context: &Context) -> Result<(), String> {
    // Only a plain first word can be looked up without running anything.
    let first = script.split_whitespace().next().unwrap_or_default();
    let plain = |c: char| c.is_alphanumeric() || "/._-".contains(c);
    let found = which::which_in(first, context.env.path("PATH"), &context.dir).is_ok();
    let defines = script.trim_start()[first.len()..].trim_start().starts_with('(');
    if first.chars().all(plain) && !found && !defines && first != env!("CARGO_PKG_NAME") {
        let known = context.shell("command -v -- \"$0\"").args([first]).output(GRACE).await;
        if !known.is_ok_and(|known| known.status.success()) {
            return Err(format!(
                "the agent command `{first}` was not found; install it, or give its path"
            ));
        }
    }
    Ok(())
}

/// Waits for a prompt, and meanwhile tells when what earlier turns left running has ended.
async fn next_prompt(wires: &mut Wires, programs: &mut Vec<Program>) -> Option<String> {
    loop {
        let emptied = async {
            match programs.last() {
                Some(program) => program.child.tree.emptied().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            order = wires.orders.recv() => match order? {
                Order::Prompt(prompt) => return Some(prompt),
                Order::Stop => return None,
                _ => {}
            },
            () = emptied => {
                programs.pop();
                wires.emit(lingering(programs));
            }
        }
    }
}

async fn told_to_end(wires: &mut Wires) -> Order {
    loop {
        let order = wires.orders.recv().await.unwrap_or(Order::Stop);
        if matches!(order, Order::Stop | Order::Interrupt) {
            return order;
        }
    }
}

fn lingering(programs: &[Program]) -> Event {
    Event::Lingering(programs.iter().flat_map(|program| program.child.tree.members()).collect())
}

fn printed_since(launch: &Launch, offset: u64) -> String {
    let recording = launch.terminal.recording();
    let printed = recording.data.0.get(offset.saturating_sub(recording.start) as usize..);
    text::tail(output::plain(printed.unwrap_or_default()).trim(), REPLY_BYTES)
}

fn ending(status: ExitStatus, launch: &Launch, reply_from: Option<u64>) -> Event {
    if status.success() {
        let reply = reply_from.map(|offset| printed_since(launch, offset)).unwrap_or_default();
        return Event::TurnEnded(TurnEnd::Done { reply, background: Vec::new() });
    }
    if status.signal().is_some() || status.code() == Some(KILLED) {
        return Event::Crashed(format!("the agent command was killed ({status})"));
    }
    let screen = text::tail(&launch.terminal.screen_text(), 2000);
    let reason = format!("the agent command failed ({status})\n{screen}");
    Event::TurnEnded(TurnEnd::Failed(Failure::permanent(Stage::Agent, reason.trim_end())))
}
