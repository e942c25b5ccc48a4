//! Puts a run on its card: the report, the oracle, and what it needs of a person.

use super::Board;
use super::rules::oracle;
use super::rules::report::{Overall, Report};
use super::rules::run::{Run, Standing};
use crate::protocol::Refusal;
use crate::protocol::api::Present;
use crate::protocol::factory::Badge;
use crate::rules::text;

/// What a person must do next, if anything, as they would type it.
pub fn next_step(run: &Run, standing: &Standing) -> Option<String> {
    let command = |verb: &str| format!("`conveyor-agent factory {verb} {}`", run.id);
    let (resume, oracle) = (command("resume"), run.oracle.display());
    let rebuild = command("resume --rebuild");
    let stop = run.work.as_ref().and_then(|work| work.stop.as_ref());
    let verdict = || Report::of(run.work.as_ref()?).verdict;
    Some(match standing {
        Standing::Due if run.is_driven() => return None,
        Standing::Accepted => return None,
        Standing::Due => format!("To go on: {resume}"),
        Standing::Unsigned(_) => {
            format!("Read and edit the oracle, then sign: {}", command("sign"))
        }
        Standing::Asking(_) => {
            format!("Answer with `conveyor-agent card say {} TEXT`, then: {resume}", run.id)
        }
        Standing::Failed(_) if run.draft.is_some() => {
            format!("To try again: {resume}. Or write {oracle} yourself, and sign it.")
        }
        Standing::Failed(_) if stop.is_some_and(|stop| stop.slice.is_some()) => format!(
            "To try again: {resume}. Add --rebuild to have that slice built anew on top of the rest."
        ),
        Standing::Failed(_) => format!("To try again: {resume}"),
        Standing::PendingReview if run.work.as_ref().is_some_and(|work| work.head == work.base) => {
            format!("No work was proven. Edit the oracle and sign it, or try again: {rebuild}")
        }
        Standing::PendingReview if verdict() == Some(Overall::Failed) => {
            format!(
                "Rows have failed. Try them again with {rebuild}, or take it as it is: {}",
                command("accept")
            )
        }
        Standing::PendingReview => format!("Read the report, then accept: {}", command("accept")),
    })
}

/// `news` goes to the card's chat.
pub async fn show(board: &impl Board, run: &Run, news: Option<String>) -> Result<(), Refusal> {
    let now = run.read_oracle();
    let standing = run.standing(now.as_deref());
    let needs_you = next_step(run, &standing);
    let mut parts = Vec::from_iter(run.warning().into_iter().chain(needs_you.clone()));
    match &standing {
        Standing::Failed(failure) => parts.insert(0, oracle::table::block(&failure.reason)),
        Standing::Asking(question) => parts.insert(0, question.clone()),
        _ => {}
    }
    let is_signed = run.is_signed(&standing);
    if let Some(work) = run.work.as_ref().filter(|_| is_signed) {
        parts.push(format!("## Report\n\n{}", Report::of(work).markdown()));
    }
    if let Some(text) = now.and_then(|bytes| oracle::decode(&bytes).ok()) {
        let state = if is_signed { "signed" } else { "not signed" };
        parts.push(format!("## Oracle ({state})\n\n{}", text.trim()));
    }
    let present = Present {
        card: run.id.clone(),
        base: run.base.clone(),
        plan: Some(text::head(&parts.join("\n\n"), 2 * oracle::MOST_BYTES)),
        badge: (!run.accepted)
            .then(|| Badge { needs_you: needs_you.map(|it| it.replace('`', "")) }),
        news,
    };
    board.ask(present).await.map(drop)
}
