//! A tool's work on cards. The board trusts no pod to have checked the role or the rules.

use serde_json::{Value, json};

use super::store::{Session, Tx};
use super::subagents::{self, Caller};
use super::watcher::{Care, Wanted};
use super::{Board, cards, children, leases, packs};
use crate::protocol::api::NewCard;
use crate::protocol::calls::{self, CallTool, Seen};
use crate::protocol::tools::{CreatePullRequest, ReadTaskChat, Tool, ToolName, UpdateTask};
use crate::protocol::{self, Card, CardStatus, Guide, PullRequest, Refusal, Review, Role, limits};
use crate::rules::{self, rights, text};

const LISTED_CARDS: u32 = 200;
const NOTES_BYTES: usize = 16 * 1024;

pub(super) fn call(
    board: &Board,
    tx: &Tx,
    session: &mut Session,
    call: CallTool,
) -> Result<Value, Refusal> {
    let CallTool { request_id, name, arguments, seen } = call;
    if let Some(first) = tx.tool_result(&session.id, &request_id)? {
        return Ok(first);
    }
    let tool = rights::admit(session.role, session.listed_tools(), &name, arguments)?;
    let card = tx.card(&session.card)?;
    if let Some(result) = read(tx, session, &card, &tool)? {
        return Ok(result);
    }
    let result = Action { board, tx, session, card, seen, request_id: &request_id }.run(tool)?;
    tx.save_tool_result(&session.id, &request_id, &result)?;
    Ok(result)
}

/// A call that is made once, about `card`, by someone who has the tool.
pub(super) fn perform(
    board: &Board,
    tx: &Tx,
    session: &mut Session,
    card: Card,
    tool: Tool,
    seen: Option<Seen>,
    request_id: &str,
) -> Result<Value, Refusal> {
    let read = read(tx, session, &card, &tool)?;
    read.map_or_else(|| Action { board, tx, session, card, seen, request_id }.run(tool), Ok)
}

/// The result of a tool that only reads. `None` for any other.
fn read(tx: &Tx, session: &Session, own: &Card, tool: &Tool) -> Result<Option<Value>, Refusal> {
    let named =
        |name: &Option<String>| name.as_deref().map_or(Ok(own.clone()), |name| tx.card(name));
    Ok(Some(match tool {
        Tool::GetConnectionContext(_) => {
            json!({ "context": "pod", "taskId": own.id, "sessionId": session.id, "role": session.role })
        }
        Tool::GetTask(get) => protocol::encode(&named(&get.task_id)?),
        Tool::ListTasks(list) => {
            json!({ "tasks": tx.card_summaries(list.status.map(CardStatus::as_str), LISTED_CARDS)? })
        }
        Tool::ListSubtasks(list) => json!({ "tasks": named(&list.task_id)?.children }),
        Tool::ReadTaskChat(ReadTaskChat { task_id, limit, before }) => {
            let mut lines = tx.chat(&named(task_id)?.id, *before, limit.unwrap_or(50).min(500))?;
            let mut bytes = 0;
            let overflow = lines.iter().rposition(|line| {
                bytes += limits::json_size(line);
                bytes > limits::FRAME - 1000
            });
            lines.drain(..overflow.map_or(0, |at| at + 1));
            json!({ "messages": lines })
        }
        Tool::GetTag(get) => match tx.tag(&get.name)? {
            Some(tag) => protocol::encode(&tag),
            None => {
                let known: Vec<_> = tx.tags()?.into_iter().map(|tag| tag.name).collect();
                let (name, known) = (&get.name, text::some_of(&known));
                return Err(Refusal::not_found(format!(
                    "the tag {name:?} has no overview; these have: [{known}]"
                )));
            }
        },
        _ => return Ok(None),
    }))
}

/// Whether a session that builds has posted to the card's chat or attached a file.
pub(super) fn is_answered(tx: &Tx, session: &Session) -> Result<bool, Refusal> {
    Ok(session.answered || tx.sessions_of_card(&session.card)?.iter().any(|other| other.answered))
}

struct Action<'a> {
    board: &'a Board,
    tx: &'a Tx<'a>,
    session: &'a mut Session,
    card: Card,
    seen: Option<Seen>,
    request_id: &'a str,
}

impl Action<'_> {
    fn run(mut self, tool: Tool) -> Result<Value, Refusal> {
        limits::check_text("the call", &tool)?;
        let only_speaks = matches!(
            tool,
            Tool::PostToChat(_) | Tool::UploadAttachment(_) | Tool::CreateSuggestion(_)
        );
        let repeats_end = matches!(tool, Tool::ForceUpdateTaskStatus(_) | Tool::StopSubagent(_));
        if !(only_speaks || repeats_end) {
            rules::card::check_unfinished(&self.card)?;
        }
        match tool {
            Tool::PostToChat(post) => {
                let message = required("message", &post.message)?;
                self.post(&message)?;
                if rights::speaks_for_card(self.session.role) {
                    self.session.answered = true;
                    self.tx.save_card(&Card {
                        notes: Some(text::head(&message, NOTES_BYTES)),
                        ..self.card
                    })?;
                }
            }
            Tool::AskUser(ask) => return self.ask(&required("question", &ask.question)?),
            Tool::UploadAttachment(upload) => return self.attach(&upload.path),
            Tool::CreateSuggestion(idea) => {
                let detail = idea.description.unwrap_or_default();
                let text = format!("{}\n{detail}", required("title", &idea.title)?);
                self.tx.post(&self.card.id, "suggestion", text.trim_end())?;
            }
            Tool::UpdateTask(update) => return self.update(update),
            Tool::StartChildCloudBuild(child) => {
                packs::fan_out::start_child(self.tx, &self.card, &child.task_id)?;
            }
            Tool::StopChildBuild(child) => {
                packs::fan_out::stop_child(self.tx, &self.card, &child.task_id)?;
            }
            Tool::UpdateTaskProperties(properties) => {
                properties
                    .risk
                    .map_or(Ok(()), |risk| rules::card::check_risk(self.card.risk, risk))?;
                if properties.story_points == Some(0) {
                    return Err(Refusal::invalid("storyPoints starts at 1"));
                }
                self.card.story_points = properties.story_points.or(self.card.story_points);
                self.card.risk = properties.risk.or(self.card.risk);
                self.tx.save_card(&self.card)?;
            }
            Tool::FinishPlanning(_) => {
                rules::card::check_plan_is_whole(&self.card)?;
                let builds = children::hand_over(self.tx, self.session)?;
                let next =
                    if builds { "The build starts now." } else { "A person will start the build." };
                return Ok(json!({ "next": format!("{next} End your turn.") }));
            }
            Tool::CreateSubtask(sub) => {
                let text = format!(
                    "{}\n{}",
                    required("title", &sub.title)?,
                    sub.description.unwrap_or_default()
                );
                let new = NewCard {
                    text,
                    plan: sub.plan,
                    after: sub.after.unwrap_or_default(),
                    parent: Some(self.card.id),
                    ..NewCard::default()
                };
                let child = cards::create(self.tx, new)?;
                return Ok(json!({ "id": child.id, "slug": child.slug }));
            }
            Tool::CreatePullRequest(request) => return self.open_pull_request(request),
            Tool::PublishReviewGuide(guide) => self.on_pull_request(|pull, head| {
                let stale = head != pull.head;
                pull.guide =
                    Some(Guide { overview: guide.overview, sections: guide.sections, head, stale });
            })?,
            Tool::StartSubagent(_) => {
                let Some(Seen::Assigned { assignment }) = self.seen.take() else {
                    return Err(unseen("the role and the base"));
                };
                let started =
                    subagents::start(self.tx, Caller::Agent(self.session), None, *assignment);
                return Ok(subagents::started(&started?));
            }
            Tool::ResumeSubagent(call) => {
                let caller = Caller::Agent(self.session);
                let resumed = subagents::resume(self.tx, caller, &call.id, &call.message)?;
                return Ok(subagents::started(&resumed));
            }
            Tool::StopSubagent(call) => {
                let (caller, request) = (Caller::Agent(self.session), Some(self.request_id));
                return Ok(subagents::stop(self.tx, caller, &call.id, request)?.1);
            }
            Tool::CallerPing(_) | Tool::SubagentDone(_) | Tool::SubmitReview(_)
                if self.session.role.is_subagent() =>
            {
                return Err(unseen("the end of the turn"));
            }
            Tool::SubmitReview(review) => {
                let text = format!("Review: {}\n\n{}", review.verdict, review.body);
                self.post(&text)?;
                Care::update(self.tx, &self.card.id, |care| care.comments.push(text))?;
                self.on_pull_request(|pull, head| {
                    pull.review = Some(Review { verdict: review.verdict, body: review.body, head });
                })?;
            }
            Tool::ForceUpdateTaskStatus(update) => self.complete(update.status)?,
            Tool::ReportBlocked(blocked) => {
                return self.block(&blocked.reason, &required("question", &blocked.question)?);
            }
            reading => {
                return Err(Refusal::internal(format!("{} only reads", reading.name().as_str())));
            }
        }
        Ok(json!({}))
    }

    fn post(&self, text: &str) -> Result<(), Refusal> {
        self.tx.post(&self.card.id, self.session.role.as_str(), text)
    }

    fn ask(&mut self, question: &str) -> Result<Value, Refusal> {
        let run_by_code = self.session.subagent.as_ref().is_some_and(|it| it.parent.is_none());
        let alone = self.session.terms.unattended || run_by_code;
        if alone && rights::has_tool(self.session.role, ToolName::CallerPing) {
            return Err(Refusal::conflict("there is no person to ask; use caller_ping"));
        }
        if alone && rights::has_tool(self.session.role, ToolName::SubmitReview) {
            return Err(Refusal::conflict("there is no one to ask; put your doubt in the review"));
        }
        if self.session.terms.unattended {
            return self.block("There is no one to ask in this run.", question);
        }
        if self.session.asking.replace(self.request_id.to_owned()).is_some()
            && self.card.question.as_deref() != Some(question)
        {
            return Err(Refusal::conflict(
                "your last question has no answer yet; ask one at a time",
            ));
        }
        self.card.question = Some(text::head(question, 16 * 1024));
        self.tx.save_card(&self.card)?;
        self.post(question)?;
        Ok(calls::pending())
    }

    fn block(&mut self, reason: &str, question: &str) -> Result<Value, Refusal> {
        self.card.question = Some(text::head(question, 16 * 1024));
        (self.card.status, self.session.answered) = (Some(CardStatus::Open), false);
        self.tx.save_card(&self.card)?;
        self.post(&format!("Blocked. {reason}\n\n{question}"))?;
        Ok(json!({ "blocked": true, "next": "The card is back with a person. End your turn." }))
    }

    fn attach(&mut self, path: &str) -> Result<Value, Refusal> {
        let Some(Seen::Uploaded { file }) = &self.seen else { return Err(unseen("the file")) };
        let name = text::one_line(path.rsplit('/').next().unwrap_or(path), 200);
        let attachment = self.board.keep_upload(self.tx, self.session, file, name)?;
        self.session.answered |= rights::speaks_for_card(self.session.role);
        if let Some(subagent) = &mut self.session.subagent {
            subagent.attachments.push(attachment.clone());
        }
        self.post(&format!("Attached {} ({} bytes).", attachment.name, attachment.bytes))?;
        Ok(protocol::encode(&attachment))
    }

    fn update(&mut self, update: UpdateTask) -> Result<Value, Refusal> {
        let mut card =
            update.task_id.as_deref().map_or(Ok(self.card.clone()), |name| self.tx.card(name))?;
        let is_own = card.id == self.card.id;
        if !is_own && card.parent_task_id.as_ref() != Some(&self.card.id) {
            return Err(Refusal::forbidden(
                "a session edits only its own card and that card's children",
            ));
        }
        if update.github_branch.is_some() && update.github_branch != card.branch {
            return Err(Refusal::forbidden("a session can't move a card to another branch"));
        }
        card.title = update.title.map_or(card.title, |title| text::one_line(&title, usize::MAX));
        card.description = update.description.as_deref().map_or(card.description, text::normalize);
        card.plan = update.plan.as_deref().map(text::normalize).or(card.plan);
        rules::card::check_size(&card)?;
        self.tx.save_card(&card)?;
        if let Some(after) = &update.after {
            cards::order(self.tx, &mut card, after)?;
        }
        match update.status.filter(|status| Some(*status) != card.status) {
            Some(status) if !is_own && self.session.role == Role::Pack => {
                let caller = (&*self.session, self.request_id);
                packs::move_child(self.tx, caller, card, status, self.seen.as_ref())
            }
            Some(_) if !is_own => Err(Refusal::forbidden("a child's status follows its own work")),
            Some(_) if self.session.role == Role::Planner => {
                Err(Refusal::forbidden(rules::card::PLANNERS_SET_NO_STATUS))
            }
            Some(status) => self.complete(status).map(|()| json!({})),
            None => Ok(json!({})),
        }
    }

    fn complete(&mut self, status: CardStatus) -> Result<(), Refusal> {
        if self.card.status == Some(status) {
            return Ok(());
        }
        rules::card::check_status_request(status)?;
        let has_diff = self.seen != Some(Seen::NoDiff) || self.card.pull_request.is_some();
        rules::card::check_complete(has_diff, is_answered(self.tx, self.session)?)?;
        self.session.completed_card = true;
        leases::set_status(self.tx, &self.card.id, status)
    }

    /// The forge is slow, so the watcher opens it and the result follows as a push.
    fn open_pull_request(&mut self, request: CreatePullRequest) -> Result<Value, Refusal> {
        let Some(Seen::Pushed { head, keep_text }) = self.seen.take() else {
            return Err(unseen("the push"));
        };
        let CreatePullRequest { title, body, head: branch, base } = request;
        let child = packs::in_hand(self.tx, &self.card.id)?;
        if let Some(child) =
            child.filter(|it| self.session.role == Role::Pack && it.branch == branch)
        {
            self.card = child;
        }
        self.card.base_branch = self.card.base_branch.take().or(base.clone());
        if branch != self.card.branch || base != self.card.base_branch {
            return Err(Refusal::forbidden(
                "a pull request goes from the card's branch to the card's base",
            ));
        }
        self.tx.save_card(&self.card)?;
        let old = self.card.pull_request.take().filter(|_| keep_text);
        let (title, body) = old.map_or((title, body), |old| (old.title, old.body));
        let body = rules::pack::with_skipped(&body, &self.card);
        let caller = Some((self.session.id.clone(), self.request_id.to_owned()));
        Care::update(self.tx, &self.card.id, |care| {
            care.wanted = Some(Wanted { title, body, head, caller })
        })?;
        Ok(calls::pending())
    }

    fn on_pull_request(
        &mut self,
        change: impl FnOnce(&mut PullRequest, String),
    ) -> Result<(), Refusal> {
        let none = || Refusal::conflict("the card has no pull request yet");
        let pull = self.card.pull_request.as_mut().ok_or_else(none)?;
        let Some(Seen::Commit { head }) = self.seen.take() else {
            return Err(unseen("the commit"));
        };
        change(pull, head);
        self.tx.tend(&self.card.id);
        self.tx.save_card(&self.card)
    }
}

fn required(name: &str, value: &str) -> Result<String, Refusal> {
    let value = Some(text::normalize(value)).filter(|value| !value.is_empty());
    value.ok_or_else(|| Refusal::invalid(format!("`{name}` is empty")))
}

fn unseen(what: &str) -> Refusal {
    Refusal::conflict(format!("the pod has not seen {what}; call this tool through its daemon"))
}
