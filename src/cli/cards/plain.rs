//! A card as plain text.

use std::time::{Duration, UNIX_EPOCH};

use crate::protocol::api::{CardView, Queued};
use crate::protocol::tools::GuideSection;
use crate::protocol::{CardStatus, CardSummary, ChatLine, PullRequest};
use crate::rules::text;

pub fn row(card: &CardSummary) -> String {
    let status = card.status.map_or("", CardStatus::as_str);
    format!("{}  {status:<10}  {}", card.id, text::one_line(&card.title, 80))
}

pub fn page(view: &CardView) -> String {
    let mut page = row(&view.card.summary()) + "\n";
    for (name, value) in facts(view) {
        page.extend(value.map(|value| format!("\n{name:<9} {value}")));
    }
    let card = &view.card;
    let queued = |it: &Queued| format!("{}  {}", it.id, text::one_line(&it.text, 100));
    page.extend([
        section("Question", card.question.clone()),
        section("Queued messages", joined(view.queue.iter().map(queued), "\n")),
        section("Skipped", joined(&card.skipped, "\n")),
        section("Description", Some(card.description.clone())),
        section("Plan", card.plan.clone()),
        card.pull_request.as_ref().map(pull_request).unwrap_or_default(),
        section("Chat", joined(view.chat.iter().map(chat_line), "\n")),
    ]);
    page
}

fn facts(view: &CardView) -> impl IntoIterator<Item = (&'static str, Option<String>)> {
    let card = &view.card;
    let ports = view.sessions.iter().flat_map(|session| &session.ports);
    [
        ("slug", Some(card.slug.clone())),
        ("needs you", view.needs_you.clone()),
        ("mode", card.agent_mode.map(|mode| mode.to_string())),
        ("branch", card.branch.clone()),
        ("base", card.base_branch.clone()),
        ("pull", card.pull_request.as_ref().and_then(|pull| pull.url.clone())),
        ("parent", card.parent_task_id.clone()),
        ("children", joined(card.children.iter().map(|child| &child.slug), ", ")),
        ("after", joined(&card.after, ", ")),
        ("size", card.story_points.map(|points| points.to_string())),
        ("risk", card.risk.map(|risk| risk.to_string())),
        ("tags", joined(&card.tags, ", ")),
        ("labels", joined(&card.labels, ", ")),
        ("cost", view.cost_usd.map(|cost| format!("${cost:.2}"))),
        ("ports", joined(ports.map(|port| &port.url), ", ")),
        ("files", joined(view.attachments.iter().map(|file| &file.name), ", ")),
    ]
}

fn pull_request(pull: &PullRequest) -> String {
    let number = pull.number.map(|number| format!(" #{number}")).unwrap_or_default();
    let body = format!("{} ({:.12})\n\n{}", pull.title, pull.head, pull.body);
    let own = section(&format!("Pull request{number}"), Some(body));
    let Some(guide) = &pull.guide else { return own };
    let part = |it: &GuideSection| {
        format!("\n- {} ({}): {}", it.title, it.files.join(", "), it.explanation)
    };
    let parts: String = guide.sections.iter().map(part).collect();
    let title = if guide.stale { "Review guide (stale)" } else { "Review guide" };
    own + &section(title, Some(format!("{}{parts}", guide.overview)))
}

fn chat_line(line: &ChatLine) -> String {
    // A later time could not be formatted.
    let at = UNIX_EPOCH + Duration::from_millis(line.at.min(1 << 47));
    let at = humantime::format_rfc3339_seconds(at);
    format!("{at}  {}: {}", line.author, line.text.replace('\n', "\n    "))
}

fn section(title: &str, body: Option<String>) -> String {
    let body = body.filter(|body| !body.is_empty());
    body.map(|body| format!("\n\n## {title}\n\n{body}")).unwrap_or_default()
}

/// None if there are no items.
fn joined(items: impl IntoIterator<Item: ToString>, between: &str) -> Option<String> {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    (!items.is_empty()).then(|| items.join(between))
}
