//! Takes a pack's agent from one child to the next.

use serde_json::json;

use super::Conversation;
use crate::pod::pack::{self, Child, Next};
use crate::pod::progress::Prompt;
use crate::pod::{prompts, tools};
use crate::protocol::pack::Landing;
use crate::protocol::tools::ToolName;
use crate::protocol::{Failure, Role, Skipped, Stage};
use crate::rules::text;
use crate::rules::turn::Work;

impl Conversation {
    /// Before an agent starts. Says whether the daemon has the next step, and so needs no turn.
    pub(super) async fn take_up_pack(&mut self, role: Role) -> Result<bool, Failure> {
        let session = &self.session;
        if role == Role::Coordinator {
            pack::fan_out(session).await?;
        }
        if role != Role::Pack {
            return Ok(false);
        }
        let is_ours = match pack::take_next(session).await? {
            Next::Child => pack::work(session).await? == Work::Published,
            Next::Finish(_) => pack::work(session).await? != Work::Published,
            Next::NoPack => false,
        };
        let progress = session.progress.get().clone();
        let is_told = progress.child.as_ref().is_some_and(|child| child.reviewed);
        let is_free = self.queue.is_empty() && progress.turn.is_none() && !progress.concluded;
        if is_ours && is_free {
            session.progress.update(|progress| progress.owes_ending = true);
            pack::update(session, |child| drop(child.news.take_if(|_| !is_told)));
        }
        Ok(is_ours && is_free)
    }

    /// Adds what the agent has yet to hear about the child in hand.
    pub(super) fn add_pack_news(&self, prompt: &mut Prompt) {
        let news = pack::in_hand(&self.session).and_then(|child| child.news);
        if let Some(news) = news.filter(|news| !prompt.text.contains(news)) {
            prompt.text += &format!("\n\n{news}");
        }
    }

    /// Comes before the usual end of a turn, and says whether it has taken that one's place.
    pub(super) async fn steer_pack(&mut self) -> Result<bool, Failure> {
        let session = self.session.clone();
        if session.role() != Role::Pack || session.progress.get().concluded {
            return Ok(false);
        }
        // Even if a message is next, so that its turn can't end a pack that has children to build.
        let next = self.move_on().await?;
        if !self.queue.is_empty() || *session.interrupted.borrow() {
            return Ok(false);
        }
        match (next, pack::in_hand(&session)) {
            (Next::Finish(skipped), _) => self.finish_pack(&skipped).await,
            (_, Some(Child { news: Some(_), .. })) => {
                self.say(prompts::PACK_GOES_ON);
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    /// Keeps the child in hand if it is still to be built, and else takes what follows it.
    async fn move_on(&mut self) -> Result<Next, Failure> {
        let session = self.session.clone();
        let child_id = || pack::in_hand(&session).map(|child| child.id);
        let (before, next) = (child_id(), pack::take_next(&session).await?);
        if child_id() != before {
            // A command learns its child from its environment.
            if session.config.agent_is_program() {
                self.stop_agent().await;
            }
            self.reminders = 0;
            session.setbacks.take();
            self.save();
        }
        Ok(next)
    }

    /// With work on the branch, the usual end follows: the pull request.
    async fn finish_pack(&mut self, skipped: &[Skipped]) -> Result<bool, Failure> {
        if pack::work(&self.session).await? != Work::None {
            return Ok(false);
        }
        if !skipped.is_empty() {
            let reason = format!(
                "Nothing could be built: {}.",
                text::some_of(&skipped.iter().map(Skipped::to_string).collect::<Vec<_>>())
            );
            self.block(&reason, "Will you mend them and run the pack again, or cancel it?").await?;
            return Ok(true);
        }
        let message = "No child needed any code.";
        self.call(ToolName::PostToChat, json!({ "message": message })).await.map(|()| false)
    }

    /// The child's work is pushed: it is reviewed, landed, and followed by the next.
    pub(super) async fn go_on_from(&mut self, child: Child) -> Result<(), Failure> {
        let session = self.session.clone();
        let reviews = child.branch.is_some() && !session.config.agent_is_program();
        if reviews && !child.closed && !child.reviewed {
            let review = Some(prompts::review_child(&child.slug, &child.since));
            pack::update(&session, |child| (child.news, child.reviewed) = (review, true));
            self.say(prompts::PACK_GOES_ON);
            return Ok(());
        }
        let landing = match child.closed {
            true => Landing::default(),
            false => pack::land(&session, &child).await?,
        };
        if let Some(words) = landing.mend {
            let pack = session.keeper.workspace()?.pin.branch.clone();
            self.queue.push(Prompt::own(words), vec![pack]);
            return Ok(());
        }
        if let Some(reason) = landing.held {
            let reason = format!("The pull request of {} was not merged: {reason}.", child.slug);
            return self.block(&reason, "Will you merge it, mend it, or cancel that child?").await;
        }
        pack::update(&session, |child| child.closed = true);
        Box::pin(self.follow_up(None)).await
    }

    async fn block(&mut self, reason: &str, question: &str) -> Result<(), Failure> {
        let question = format!("{reason} {question}");
        let arguments = json!({ "reason": "The pack can't go on.", "question": question });
        self.call(ToolName::ReportBlocked, arguments).await?;
        self.go_dormant().await;
        Ok(())
    }

    /// Calls a tool in the agent's place.
    pub(super) async fn call(
        &self,
        tool: ToolName,
        arguments: serde_json::Value,
    ) -> Result<(), Failure> {
        let done = tools::call(&self.session, self.session.role(), tool.as_str(), arguments).await;
        done.map(drop).map_err(|refusal| Failure::permanent(Stage::Agent, refusal))
    }
}
