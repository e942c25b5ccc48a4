//! Follows a card on the board until its sessions are at rest, or a limit or a signal stops it.

use std::process::ExitStatus;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};

use super::pod::Pod;
use super::progress::Progress;
use super::{Run, person};
use crate::cli::client::Client;
use crate::pod::Exit;
use crate::process::StopSignals;
use crate::protocol::api::{Follow, News, Say, SessionView};
use crate::protocol::{AgentMode, Event, Failure, INTERRUPTED, Role, Stage, Status, Until};
use crate::rules::attention;
use crate::rules::backoff::{Backoff, Restarts};
use crate::rules::outcome::{self, Outcome};
use crate::rules::turn::Work;

const RESTARTS: u32 = 3;
const REDRAW: Duration = Duration::from_millis(200);

pub struct Ending {
    pub outcome: Outcome,
    pub sessions: Vec<SessionView>,
}

struct Follower<'a> {
    run: &'a Run,
    progress: &'a mut Progress,
    cursor: i64,
    sessions: Vec<SessionView>,
    restarts: Restarts,
    /// Whether the agent of a chat has said anything.
    agent_spoke: bool,
    /// Whether a person has cut the last turn short, and so has the next word.
    interrupted: bool,
    /// The line that the person is typing.
    typing: Option<oneshot::Receiver<Option<String>>>,
}

pub async fn to_the_end(run: &Run, progress: &mut Progress, signals: &mut StopSignals) -> Ending {
    let restarts = Restarts::new(RESTARTS, Duration::from_secs(5));
    let mut follower = Follower {
        run,
        progress,
        cursor: run.lease.cursor,
        sessions: Vec::new(),
        restarts,
        typing: None,
        agent_spoke: false,
        interrupted: false,
    };
    let mut pod = None;

    let watching = OptionFuture::from(run.watcher.as_ref().map(|watcher| watcher.run(false)));
    let diffs = OptionFuture::from(match &run.board {
        Client::Embedded(board) => {
            Some(board.show_diffs_from(run.workspace.checkout(), &run.workspace.pin.base))
        }
        Client::Remote(_) => None,
    });
    let outcome = tokio::select! {
        Some(never) = diffs => match never {},
        Some(never) = watching => match never {},
        outcome = follower.follow(&mut pod) => outcome,
        signal = signals.next() => Outcome::Interrupted { signal },
        failure = run.args.limits.time_is_up() => Outcome::Failed(failure),
    };
    if matches!(outcome, Outcome::Interrupted { .. }) {
        follower.progress.note("Stopping, and saving the work.");
    }
    if let Some(pod) = pod {
        pod.stop(&run.workspace).await;
    }
    follower.catch_up().await;
    Ending { outcome, sessions: follower.sessions }
}

impl Follower<'_> {
    async fn follow(&mut self, slot: &mut Option<Pod>) -> Outcome {
        loop {
            let pod = match Pod::start(&self.run.berth()) {
                Ok(pod) => slot.insert(pod),
                Err(error) => return failed(Stage::Pod, format!("cannot start the pod: {error}")),
            };
            let began = Instant::now();
            let status = tokio::select! {
                outcome = self.until_decided() => return outcome,
                status = pod.child.wait() => status,
            };
            if let Some(outcome) = self.on_pod_exit(status, began.elapsed()).await {
                return outcome;
            }
        }
    }

    async fn on_pod_exit(&mut self, status: ExitStatus, lasted: Duration) -> Option<Outcome> {
        let for_good =
            [Exit::Done, Exit::Hopeless].iter().any(|exit| status.code() == Some(*exit as i32));
        if !for_good && let Some(delay) = self.restarts.after(lasted, fastrand::f64()) {
            self.progress.note(&format!("The pod ended ({status}), and is being restarted."));
            sleep(delay).await;
            return None;
        }
        self.catch_up().await;
        let card = self.run.card().await;
        let unanswered = card.question.clone().map(|question| Outcome::Blocked { question });
        // Whatever the card says, a pod that broke off may hold work that the card does not.
        let judged = outcome::judge(&card, &self.sessions, self.run.until).or(unanswered);
        Some(judged.filter(is_certain).unwrap_or_else(|| {
            failed(
                Stage::Pod,
                if status.success() {
                    "its pod was stopped".to_owned()
                } else {
                    format!("the pod ended early ({status})")
                },
            )
        }))
    }

    async fn until_decided(&mut self) -> Outcome {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
        loop {
            let (run, after) = (self.run, self.cursor);
            let mut news = std::pin::pin!(run.board.ask(Follow {
                session: run.lease.session_id.clone(),
                after,
                wait: true
            }));
            let news = loop {
                let typed = async { self.typing.as_mut()?.await.ok() };
                tokio::select! {
                    news = &mut news => break news,
                    Some(line) = typed => if let Some(outcome) = self.on_typed(line).await {
                        return outcome;
                    },
                    () = sleep_until(Instant::now() + REDRAW), if self.progress.is_live() => self.progress.redraw(),
                }
            };
            match news {
                Ok(news) => {
                    backoff.reset();
                    if !self.take(news)
                        && let Some(outcome) = self.decide().await
                    {
                        return outcome;
                    }
                }
                Err(refusal) if refusal.is_transient() => {
                    if backoff.tries() == 0 {
                        self.progress.note(&format!("The work goes on, but {refusal}"));
                    }
                    sleep(backoff.next(fastrand::f64())).await;
                }
                Err(refusal) => return failed(Stage::Board, refusal.error),
            }
        }
    }

    /// Says whether there is more to read.
    fn take(&mut self, news: News) -> bool {
        for entry in &news.entries {
            self.progress.show(entry);
            self.cursor = entry.cursor;
            self.agent_spoke |= matches!(
                (entry.author.parse(), &entry.event),
                (Ok(Role::Chat | Role::Advisor), Event::Chat { .. })
                    | (Ok(Role::Chat), Event::Reply { .. })
            );
            match &entry.event {
                _ if !entry.author.parse().is_ok_and(attention::is_worker) => {}
                Event::Activity { name, .. } if name == INTERRUPTED => self.interrupted = true,
                Event::Status(Status::Working { .. }) => self.interrupted = false,
                _ => {}
            }
        }
        self.sessions = news.sessions;
        self.progress.cost_usd = SessionView::total_cost(&self.sessions);
        news.more
    }

    async fn catch_up(&mut self) {
        let follow =
            |after| Follow { session: self.run.lease.session_id.clone(), after, wait: false };
        let mut request = follow(self.cursor);
        while self.run.board.ask(request.clone()).await.is_ok_and(|news| self.take(news)) {
            request.after = self.cursor;
        }
    }

    async fn decide(&mut self) -> Option<Outcome> {
        let run = self.run;
        let at_rest = outcome::at_rest(&self.sessions);
        // With the board away nothing is known, so nothing is decided.
        let card =
            if at_rest || run.until > Until::Pr { Some(run.view().await.ok()?.card) } else { None };
        let judged = card.as_ref().and_then(|card| match at_rest {
            true => outcome::judge(card, &self.sessions, run.until),
            false => outcome::settled(card),
        });
        if at_rest && run.args.alone && judged.is_none() {
            return self.on_typed(None).await;
        }
        let overspent = run.args.limits.overspent(self.progress.cost_usd);
        if let Some(failure) = overspent.filter(|_| judged.is_none()) {
            return Some(Outcome::Failed(failure));
        }
        let chats = run.lease.card.agent_mode.is_some_and(AgentMode::converses);
        let asks = self
            .sessions
            .iter()
            .any(|s| s.live && !s.has_mail && matches!(s.status, Status::WaitingForPerson { .. }));
        let chat_goes_on =
            at_rest && chats && matches!(judged, None | Some(Outcome::PrOpen | Outcome::Pushed));
        if asks || chat_goes_on {
            self.typing.get_or_insert_with(person::next_message);
            self.progress.prompt();
            return None;
        }
        if at_rest && self.interrupted && !judged.as_ref().is_some_and(is_certain) {
            self.progress.await_message(&run.lease.card.id);
            if person::is_present() && !run.args.queue {
                self.typing.get_or_insert_with(person::next_message);
                self.progress.prompt();
            }
            return None;
        }
        let nothing_follows =
            at_rest && !card.is_some_and(|card| outcome::is_watched(&card, run.until));
        judged.or(nothing_follows
            .then(|| failed(Stage::Agent, "the agent stopped without a result".to_owned())))
    }

    async fn on_typed(&mut self, line: Option<String>) -> Option<Outcome> {
        self.typing = None;
        self.progress.prompt_answered();
        let card = self.run.card().await;
        if let Some(text) = line {
            let said = self.run.board.ask(Say { card: card.id, text }).await;
            return said.err().map(|refusal| failed(Stage::Board, refusal.error));
        }
        // The person has left.
        let published = card.pull_request.as_ref().map(|pull| pull.head.as_str());
        Some(match (card.question.clone(), self.run.workspace.work(published).await) {
            (Some(question), _) => Outcome::Blocked { question },
            (None, Err(failure)) => Outcome::Failed(failure),
            (None, Ok(Work::None)) if self.agent_spoke => Outcome::Completed,
            (None, Ok(Work::None)) => failed(Stage::Agent, "the conversation ended with no change and no answer".to_owned()),
            (None, Ok(Work::Published)) => outcome::in_review(card.pull_request.as_ref()?, Until::Pr)?,
            (None, Ok(Work::Unpublished)) => Outcome::Blocked {
                question: "The conversation left changes that no pull request holds. Should one be opened?".to_owned(),
            },
        })
    }
}

/// Whether the outcome stands even if the checkout holds work that the card does not.
fn is_certain(outcome: &Outcome) -> bool {
    !matches!(outcome, Outcome::Planned | Outcome::PrOpen | Outcome::Pushed | Outcome::Green)
}

fn failed(stage: Stage, reason: String) -> Outcome {
    Outcome::Failed(Failure::transient(stage, reason))
}
