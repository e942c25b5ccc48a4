//! What the watcher writes: to the builder, and on the pull request.

use crate::protocol::PullRequest;
use crate::protocol::forge::RemarkKind;
use crate::rules::aftercare::Trouble;
use crate::rules::text;

/// Forges refuse a text of more than 65,536 characters.
const FORGE_BYTES: usize = 60_000;
const PART_BYTES: usize = 12 * 1024;
const WAKE_UP_BYTES: usize = 128 * 1024;

pub fn clip(words: &str) -> String {
    text::head(words, FORGE_BYTES)
}

pub fn wake_up(troubles: &[Trouble], logs: &[(String, String)]) -> String {
    format!(
        "Your pull request needs more work.\n\n{}\n\nFix the causes, and call create_pull_request again. \
         What you post to chat is your reply on the pull request: say what you changed, or why you did not.",
        account(troubles, logs)
    )
}

/// `logs` has the end of each red job's log, by check id.
pub fn account(troubles: &[Trouble], logs: &[(String, String)]) -> String {
    let part = |trouble: &Trouble| match trouble {
        Trouble::Red(check) => {
            let log = logs.iter().find(|(id, _)| *id == check.id).map_or("", |(_, log)| log);
            let (summary, log) = (text::head(&check.summary, 2048), text::tail(log, PART_BYTES));
            let url = check.url.as_deref().unwrap_or_default();
            format!("## The check {} is red\n\n{url}\n{summary}\n{log}", check.name)
        }
        Trouble::Conflict => "## The pull request conflicts with its base".to_owned(),
        Trouble::Review(body) => {
            format!("## The reviewer requests changes\n\n{}", text::head(body, 4 * PART_BYTES))
        }
        Trouble::Remark(remark) => {
            let verb = if remark.kind == RemarkKind::ChangesRequested {
                "requests changes"
            } else {
                "comments"
            };
            let place =
                remark.place.as_ref().map(|place| format!(" on {place}")).unwrap_or_default();
            format!(
                "## {} {verb}{place}\n\n{}",
                remark.author,
                text::head(&remark.text, PART_BYTES)
            )
        }
    };
    let parts: Vec<_> =
        troubles.iter().map(|trouble| text::printable(part(trouble).trim_end())).collect();
    text::head(&parts.join("\n\n"), WAKE_UP_BYTES)
}

pub fn reply(said: &[String], head: &str) -> String {
    format!("{}\n\nThe branch is at {head}.", said.join("\n\n")).trim_start().to_owned()
}

/// The builder's body, and then its review guide.
pub fn body(pull: &PullRequest) -> String {
    let Some(guide) = &pull.guide else { return clip(&pull.body) };
    let stale = if guide.stale {
        format!(" (stale: written for {:.12})", guide.head)
    } else {
        String::new()
    };
    let mut body = format!("{}\n\n## Review guide{stale}\n\n{}\n", pull.body, guide.overview);
    for (section, number) in guide.sections.iter().zip(1..) {
        let files: String = section.files.iter().map(|file| format!(" `{file}`")).collect();
        body += &format!("\n{number}. **{}**{files}\n   {}", section.title, section.explanation);
    }
    clip(body.trim())
}
