//! What a subagent may be given, and how its result is put into words.

use super::text;
use crate::protocol::subagents::{Assignment, Ending, Known, Report, TreeReport};
use crate::protocol::{Refusal, Role, limits};

/// Names in one list of a result. A result has to fit a message.
const LISTED: usize = 100;

/// A subagent never has more rights than its parent.
pub fn role_under(parent: Role, read_only: bool) -> Role {
    if parent.writes() && !read_only { Role::Subagent } else { Role::Reader }
}

pub fn check_rights(parent: Role, assignment: &Assignment) -> Result<(), Refusal> {
    let read_only = !assignment.role.writes();
    if assignment.role != role_under(parent, read_only) {
        return Err(Refusal::forbidden(format!(
            "a {parent} session can't start a {} session",
            assignment.role
        )));
    }
    if assignment.worktree.is_some() && !parent.writes() {
        return Err(Refusal::forbidden(format!(
            "a {parent} session changes nothing, so it can't make a worktree; leave that out"
        )));
    }
    Ok(())
}

/// Git can't have both `a` and `a/b`.
pub fn branches_clash(a: &str, b: &str) -> bool {
    let is_under = |a: &str, b: &str| a.strip_prefix(b).is_some_and(|rest| rest.starts_with('/'));
    a == b || is_under(a, b) || is_under(b, a)
}

/// `live` are at work now, and `ever` counts every start and resume in this pod.
pub fn check_room(live: usize, ever: usize) -> Result<(), Refusal> {
    if ever >= limits::SUBAGENT_RUNS {
        return Err(Refusal::conflict(format!(
            "subagents have run {ever} times in this pod, which is the limit; do the rest yourself"
        )));
    }
    if live >= limits::LIVE_SUBAGENTS {
        return Err(Refusal::conflict(format!(
            "{live} subagents are at work, which is the limit; start this one once a result has \
             come, or stop one"
        )));
    }
    Ok(())
}

/// `size` is that of all that is sent with them.
pub fn check_words(name: &str, words: &str, size: usize) -> Result<(), Refusal> {
    if words.trim().is_empty() {
        return Err(Refusal::invalid(format!("`{name}` is empty")));
    }
    if size > limits::SUBAGENT_TEXT {
        return Err(Refusal::too_large(format!(
            "the {name} takes {size} bytes and the limit is {}; put the bulk in a file and name it",
            limits::SUBAGENT_TEXT
        )));
    }
    Ok(())
}

/// What the daemon saw comes first, so that the subagent's words can't pass for it.
pub fn describe(id: &str, report: &Report) -> String {
    let mut parts = vec![match report.ending {
        Ending::Done => format!("{id} is done."),
        Ending::Failed => format!("{id} failed."),
        Ending::NeedsHelp => format!("{id} asks for help. Answer it with subagent_resume."),
        Ending::Stopped => format!("{id} was stopped before it finished."),
    }];
    parts.extend(
        report.worktree.iter().map(|tree| format!("Its worktree:\n{}", describe_tree(tree))),
    );
    parts.extend(report.attachments.iter().map(|it| format!("Attached: {} ({})", it.name, it.url)));
    parts.extend(report.verdict.map(|verdict| format!("Verdict: {verdict}")));
    if !report.text.is_empty() {
        let label = if report.ending == Ending::Failed { "The cause" } else { "It says" };
        parts.push(format!("{label}:\n{}", report.text));
    }
    parts.join("\n\n")
}

pub fn describe_tree(report: &TreeReport) -> String {
    let list = |names: &Known<Vec<String>>, between: &str| match names {
        Known::Unknown => "unknown".to_owned(),
        Known::Is(names) if names.is_empty() => "none".to_owned(),
        Known::Is(names) => {
            let names = shortened(names);
            names.iter().map(|name| text::one_line(name, 300)).collect::<Vec<_>>().join(between)
        }
    };
    let head = match &report.head {
        Known::Is(head) => head,
        Known::Unknown => "unknown",
    };
    let strayed = report.strayed_to.as_ref();
    let strayed = strayed.map(|place| format!(" (but HEAD, with the work below, is on {place})"));
    let conflict = match &report.conflicts {
        Known::Unknown => "unknown".to_owned(),
        Known::Is(files) if files.is_empty() => "no".to_owned(),
        files => format!("yes, in {}", list(files, ", ")),
    };
    [
        format!("branch: {}{}", report.tree.branch, strayed.unwrap_or_default()),
        format!("path: {}", report.tree.path.display()),
        format!("base: {}", report.tree.base),
        format!("head: {head}"),
        format!("commits: {}", list(&report.commits, "; ")),
        format!("changed files: {}", list(&report.changed, ", ")),
        format!("uncommitted files: {}", list(&report.uncommitted, ", ")),
        format!("would conflict: {conflict}"),
    ]
    .join("\n")
}

/// The report with its lists cut to a size that can be sent.
pub fn abridged(mut report: TreeReport) -> TreeReport {
    let TreeReport { commits, changed, uncommitted, conflicts, .. } = &mut report;
    for list in [commits, changed, uncommitted, conflicts] {
        if let Known::Is(names) = list {
            *names = shortened(names).iter().map(|name| text::head(name, 300)).collect();
        }
    }
    report
}

fn shortened(names: &[String]) -> Vec<String> {
    if names.len() <= LISTED {
        return names.to_vec();
    }
    let (shown, rest) = names.split_at(LISTED - 1);
    shown.iter().cloned().chain([format!("and {} more", rest.len())]).collect()
}
