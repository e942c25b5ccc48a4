//! What the daemon says to an agent. The rules are held by the tools; this only tells of them.

use crate::protocol::{Card, Failure, Role, USER};
use crate::rules::turn::Owed;
use crate::workspace::Pin;

pub const GO_ON: &str = "Your session was interrupted and has been resumed. Your files are as you \
    left them, but a command that was running has stopped. Read the card and its chat again, check \
    where you were, and go on.";

pub fn instructions(role: Role) -> String {
    let duty = match role {
        Role::Planner => {
            "You are its planner, and can't change files. Follow the conveyor-plan skill, \
             and end with finish_planning."
        }
        Role::Builder => {
            "You are its builder. Follow the conveyor-build skill, and end with create_pull_request, \
             force_update_task_status or report_blocked."
        }
        Role::Pack => {
            "It is a pack, and you are given its children one at a time. Follow the conveyor-build \
             skill. End each child with create_pull_request, and then end your turn: the daemon lands \
             it and names the next. Once none is left, open the pack's own pull request the same way."
        }
        Role::Coordinator => {
            "You coordinate its children, and can't change files. Each is built in a pod of its own, \
             which starts by itself once the child is ready, so end your turn and never poll. You are \
             told when one is held up: have it try again with start_child_cloud_build, go on without \
             it with stop_child_build, or call report_blocked."
        }
        Role::Review => {
            "You review its pull request, in a read-only checkout of your own. Read the diff against \
             the base, judge it by the card and the repository's conventions, and end with \
             submit_review. Request changes only for what you can point to."
        }
        Role::Advisor => {
            "It asks about the repository, and no pull request follows. You can't change files. \
             Answer from what you read and run, with the file and line for each finding, and say \
             what you did not check. The last message of a turn is kept as your answer."
        }
        Role::Chat => {
            "You are in a conversation about it. You may change files, hand them over with \
             upload_attachment, and open a pull request if you are asked to."
        }
        Role::Subagent | Role::Reader => {
            "You are a subagent with one task. End with subagent_done, whose summary is all of your \
             words that whoever asked will read. If you can't go on, end with caller_ping."
        }
        Role::Qa => {
            "You try out work that another has done, and can't change files. Attach what you saw \
             with upload_attachment, and end with submit_review."
        }
        Role::Adhoc | Role::Shell | Role::Host => {
            "A person is at this terminal. Other sessions may be using the same checkout, so stay \
             on its branch."
        }
    };
    format!(
        "You are working on a Conveyor card: a task with a plan and a chat, which the `conveyor` \
         tools read and change. {duty}"
    )
}

/// The first prompt. `asides` are notes on the workspace and earlier messages.
pub fn brief(role: Role, card: &Card, pin: &Pin, asides: &[String]) -> String {
    let ask = match role {
        Role::Planner => "Plan this card.",
        Role::Builder | Role::Pack => "Build this card.",
        Role::Coordinator => "This card's children are being built.",
        Role::Review => "Review this card's pull request.",
        Role::Subagent | Role::Reader | Role::Qa | Role::Host => "This is the card.",
        Role::Advisor => "Answer this card.",
        Role::Chat | Role::Adhoc | Role::Shell => "This card opens a conversation.",
    };
    let mut parts = vec![ask.to_owned(), format!("# {}", card.title), card.description.clone()];
    parts.extend(
        card.plan.iter().filter(|_| card.has_plan()).map(|plan| format!("## Plan\n\n{plan}")),
    );
    if !card.children.is_empty() {
        let titles: Vec<_> =
            card.children.iter().map(|c| format!("- {} ({})", c.title, c.slug)).collect();
        parts.push(format!("## Subtasks\n\n{}", titles.join("\n")));
    }
    if !card.tags.is_empty() {
        parts.push(format!("Tags: {}", card.tags.join(", ")));
    }
    parts.push(format!("Branch: {}. Base: {}, at {}.", pin.branch, pin.base, pin.base_ref));
    parts.extend_from_slice(asides);
    parts.retain(|part| !part.trim().is_empty());
    parts.join("\n\n")
}

pub fn in_worktree(pin: &Pin, role: Role) -> String {
    let duty =
        if role.writes() { " Commit your work there. Nothing pushes or merges it." } else { "" };
    format!(
        "You are in a worktree of your own, on the branch {}, from {}.{duty}",
        pin.branch, pin.base_ref
    )
}

pub fn still_at_work(subagents: &[String]) -> String {
    format!(
        "These subagents of yours are still at work, and each result will come as a message: {}.",
        subagents.join(", ")
    )
}

pub const PACK_GOES_ON: &str = "The pack goes on.";

pub fn child(card: &Card, has_own_pull: bool) -> String {
    let (title, slug, id) = (&card.title, &card.slug, &card.id);
    let landing = match has_own_pull {
        true => "opens the child's pull request into the pack's branch",
        false => "commits it to the pack's branch, and opens nothing",
    };
    let parts = [
        &format!("Build only this child now: {title} ({slug}, id {id})."),
        &card.description,
        &format!("## The child's plan\n\n{}", card.plan.as_deref().unwrap_or_default()),
        &format!(
            "Stay on this branch. End with create_pull_request, which {landing}. If it needs no \
             code, or its plan is not enough, say why in chat and call force_update_task_status with \
             Complete or Open."
        ),
    ];
    parts.into_iter().filter(|part| !part.is_empty()).cloned().collect::<Vec<_>>().join("\n\n")
}

pub fn review_child(slug: &str, since: &str) -> String {
    format!(
        "Review the pull request of {slug} before it is merged into the pack's branch. Read \
         `git diff {since}` as if another had written it, against the child's plan. If it is right, \
         end your turn. If not, fix it and call create_pull_request again."
    )
}

pub fn earlier_message(text: &str) -> String {
    format!("An earlier message on this card:\n{text}")
}

pub fn message(text: &str, source: Option<&str>) -> String {
    match source.filter(|source| *source != USER) {
        Some(source) => format!("From {source}:\n{text}"),
        None => text.to_owned(),
    }
}

pub fn not_pulled(branch: &str, failure: &Failure) -> String {
    format!("The remote's {branch} was to be merged first, and could not be: {failure}")
}

/// The result of a tool call that an earlier process made.
pub fn late_result(reply: &crate::protocol::local::Reply) -> String {
    match reply {
        Ok(result) => format!("The answer to your earlier question or call:\n{result}"),
        Err(refusal) => format!("Your earlier call failed: {refusal}"),
    }
}

pub fn reminder(owed: Owed) -> &'static str {
    match owed {
        Owed::Plan => {
            "Planning is not finished, and no one reads this terminal. Save the plan with update_task, \
             set the size and risk with update_task_properties, and call finish_planning. \
             If you need a person, call ask_user."
        }
        Owed::PullRequest => {
            "The workspace has changes that no pull request holds. If the work is done, call \
             create_pull_request. If you can't go on, call report_blocked."
        }
        Owed::PackPullRequest => {
            "No child is left to build. Check the whole against the card, and open the pack's own \
             pull request with create_pull_request."
        }
        Owed::ChangeOrAnswer => {
            "The card is not finished: git shows no change. Make the change and call \
             create_pull_request. If it needs no code, post the answer with post_to_chat and call \
             force_update_task_status with Complete. If you can't go on, call report_blocked."
        }
        Owed::Verdict => "The review has no verdict yet. Give one with submit_review.",
    }
}
