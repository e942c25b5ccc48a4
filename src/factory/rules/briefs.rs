//! What the factory's agents are told. Each gets all that it needs, and nothing of another's.

use super::machine::Work;
use super::oracle::{self, Row, table};
use super::proof::Finding;
use super::run::Draft;
use crate::protocol::factory::Settings;
use crate::rules::text;

const NOTE_BYTES: usize = 48 * 1024;
const QUESTIONS_BYTES: usize = 16 * 1024;

const DRAFTER: &str = "\
Draft an oracle: a Markdown table of the behaviour that the person below expects. Read the \
repository first. Build nothing. The person will edit and sign the table, and others will build it.

| id | behaviour | check | files | setup | probe | kind |
|---|---|---|---|---|---|---|

- Give one row to each behaviour that they ask for. A later message outranks an earlier one.
- `check` is one shell command, between backticks, run at the root of a clean checkout. It tries the \
behaviour as a user would, and exits 0 only if it holds. Write a pipe as \\|. Where only a person \
can judge, leave it empty.
- `files` are the paths that the work will change. Rows with the same files are built together.
- `setup` prepares the state that the row needs. It may leave a server running, on the free $PORT.
- `kind` is `new` if the check fails today, or `keep` for what works today and must not break.
- You may add the columns `lines` (how many will change) and `risk` (`yes` for money, access or \
stored data).";

const BUILDER: &str = "\
Build the signed rows below, in this worktree. You can't change them.

When you have ended, your changes are committed, and each row's setup and check are run on a clean \
checkout of that commit, with a free port in $PORT. A probe must print something else after the \
check than before it, and the gates that get_connection_context lists must pass. Then QA tries the \
behaviour and reads your tests. So make the behaviour real, write tests that fail without it, and \
leave alone the scripts that judge it. Others are working on other files, so stay in yours where you \
can. Stay on this branch, and push nothing.

End with subagent_done. If the rows leave you no way to go on, ask with caller_ping.";

const QA: &str = "\
You are QA for the signed rows below. Someone else has built them, and this read-only checkout holds \
the result.

1. Try each behaviour live, as its user would, and not only through its check. If the program \
must write beside its files, copy them to $TMPDIR.
2. Save what you saw under $TMPDIR and attach it with upload_attachment: a screenshot for a page, \
the output for anything else.
3. Read the change. Look for tests that assert nothing or can't fail, tests that were weakened or \
removed, and code that answers the check without having the behaviour.
4. End with submit_review. Request changes only for what you can point to.";

const UNANSWERED: &str = "The run is unattended. The signed rows are the authority: where they and \
    the person's words leave a choice, take the simplest, say which you took, and go on.";

/// `said` is what the person has written on the card.
pub fn drafter(request: &str, said: &str, draft: &Draft, settings: &Settings) -> String {
    let probe = |(name, command): (&String, &String)| format!("{name} ({})", table::code(command));
    let probes = match settings.probes.iter().map(probe).collect::<Vec<_>>() {
        known if known.is_empty() => "- Leave `probe` empty: this project lists none.".to_owned(),
        known => format!(
            "- `probe` names a command that prints state which the check must change. Use only \
             these, or none: {}.",
            known.join(", ")
        ),
    };
    let ask = match draft.may_ask(settings) {
        true => "If only the person can settle something, ask with caller_ping.",
        false => "Ask no more questions: make a row with no check of what is still open.",
    };
    join([
        format!("{DRAFTER}\n{probes}"),
        format!(
            "End with subagent_done, with a `# title` and the whole table as the summary. {ask}"
        ),
        section("What the person said", request),
        section("You have asked", &listed(&draft.questions)),
        section("The person has added", said),
        section("Your last draft could not be read", draft.flaw.as_deref().unwrap_or_default()),
    ])
}

pub fn builder(work: &Work, index: usize, said: &str) -> String {
    let slice = &work.slices[index];
    let note = text::head(slice.note.as_deref().unwrap_or_default(), NOTE_BYTES);
    join([
        BUILDER.to_owned(),
        rows(work, index),
        section("What was wrong with the last try", &note),
        section("How the last try ended", slice.mishap.as_deref().unwrap_or_default()),
        questions(&slice.questions),
        section("The person has added", said),
    ])
}

pub fn qa(work: &Work, index: usize, said: &str) -> String {
    let slice = &work.slices[index];
    let (start, commit) = (slice.start.as_deref().unwrap_or(&work.base), slice.commit());
    let findings = slice.rows.iter().map(|row| &work.entries[*row]);
    let lost = findings.filter(|entry| !entry.passes()).map(|entry| &*entry.row.id);
    join([
        QA.to_owned(),
        format!("The change is `git diff {start} {}`.", commit.unwrap_or("HEAD")),
        rows(work, index),
        section(
            "Their checks fail here, which is known and no reason to ask for changes",
            &lost.collect::<Vec<_>>().join(", "),
        ),
        section("The person has added", said),
    ])
}

pub fn failure(row: &Row, finding: &Finding) -> String {
    let check = table::code(row.check.as_deref().unwrap_or_default());
    let (id, verdict) = (&row.id, finding.verdict.as_str());
    format!("{id} is {verdict}: {} ({check})\n{}", row.behaviour, finding.fact)
}

pub fn rejection(body: &str) -> String {
    format!("QA asks for changes:\n{body}")
}

fn rows(work: &Work, slice: usize) -> String {
    let rows = work.rows_in(slice);
    let is_used =
        |(name, _): &(&String, _)| rows.iter().any(|row| row.probe.as_ref() == Some(name));
    let probes = work.settings.probes.iter().filter(is_used);
    let probes = probes.map(|(name, it)| format!("\nThe probe {name} is {}.", table::code(it)));
    section("Rows", &(oracle::render(rows.iter().copied()) + &probes.collect::<String>()))
}

fn questions(asked: &[String]) -> String {
    match asked {
        [] => String::new(),
        _ => section("You have asked", &format!("{}\n\n{UNANSWERED}", listed(asked))),
    }
}

fn listed(questions: &[String]) -> String {
    text::tail(&questions.join("\n\n"), QUESTIONS_BYTES)
}

fn section(title: &str, body: &str) -> String {
    if body.trim().is_empty() { String::new() } else { format!("## {title}\n\n{}", body.trim()) }
}

fn join(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}
