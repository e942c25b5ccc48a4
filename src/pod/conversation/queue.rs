//! The prompts that wait for their turn.

use std::collections::VecDeque;

use crate::pod::progress::Prompt;
use crate::pod::prompts;
use crate::pod::session::Session;

#[derive(Default)]
pub(super) struct Queue {
    first: Option<First>,
    waiting: VecDeque<Waiting>,
}

/// What a new agent process hears first. It is made for that process, and never outlives it.
pub(super) enum First {
    Turn(Prompt),
    BeforeMessage(String),
}

struct Waiting {
    prompt: Prompt,
    /// Branches to merge just before its turn.
    pull: Vec<String>,
}

/// A prompt on its way to the agent.
#[derive(Debug, PartialEq)]
pub(super) struct Outgoing {
    pub prompt: Prompt,
    /// The part of it that waits again if its turn never starts.
    returnable: Option<Prompt>,
    /// The part of it that a new agent process must hear, whatever becomes of the turn.
    pub briefing: String,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Whether it holds more than subagents' results.
    pub fn has_request(&self) -> bool {
        self.waiting.iter().any(|waiting| !waiting.prompt.is_result)
    }

    pub fn push(&mut self, prompt: Prompt, pull: Vec<String>) {
        self.waiting.push_back(Waiting { prompt, pull });
    }

    pub fn push_front(&mut self, prompt: Prompt) {
        self.waiting.push_front(Waiting { prompt, pull: Vec::new() });
    }

    pub fn begin_with(&mut self, first: First) {
        self.first = Some(first);
    }

    pub fn take_back(&mut self, outgoing: Outgoing) {
        outgoing.returnable.into_iter().for_each(|prompt| self.push_front(prompt));
    }

    pub fn withdraw(&mut self, push: &str) {
        self.waiting.retain(|waiting| waiting.prompt.push.as_deref() != Some(push));
    }

    /// Keeps only the messages that the board sent.
    pub fn drop_own_prompts(&mut self) {
        self.first = None;
        self.waiting.retain(|waiting| waiting.prompt.push.is_some());
    }

    pub async fn next(&mut self, session: &Session) -> Option<Outgoing> {
        let preface = match self.first.take() {
            Some(First::Turn(prompt)) => {
                let briefing = if prompt.push.is_none() { &prompt.text } else { "" }.to_owned();
                return Some(Outgoing { prompt, returnable: None, briefing });
            }
            Some(First::BeforeMessage(preface)) => preface,
            None => String::new(),
        };
        let Some(Waiting { mut prompt, pull: branches }) = self.waiting.pop_front() else {
            self.begin_with(First::BeforeMessage(preface));
            return None;
        };
        session.in_hand.replace(prompt.push.clone());
        for branch in branches {
            if let Some(note) = pull(session, &branch).await {
                prompt.text += &format!("\n\n{note}");
            }
        }
        Some(Outgoing {
            prompt: prompt.clone().prefaced(&preface),
            returnable: Some(prompt),
            briefing: preface,
        })
    }
}

/// Merges a branch, and returns what the agent must be told if that did not go smoothly.
async fn pull(session: &Session, branch: &str) -> Option<String> {
    let _only = session.git_turn.lock().await;
    session.activity("pull", branch);
    let merge = async { session.keeper.workspace()?.pull(Some(branch)).await };
    let merged = session.keeper.custodian.beside_writer(merge).await;
    merged.unwrap_or_else(|failure| Some(prompts::not_pulled(branch, &failure)))
}
