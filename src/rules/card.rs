//! When a card may be claimed, and how a session may change it.

use super::text;
use crate::protocol::tools::PublishReviewGuide;
use crate::protocol::{AgentMode, Card, CardStatus, Refusal, Risk, RunnerMode, Until, limits};

/// The pod that a card needs next.
pub fn route(card: &Card, until: Option<Until>) -> RunnerMode {
    match card.agent_mode {
        Some(AgentMode::Discovery | AgentMode::Chat | AgentMode::Ask) => RunnerMode::Plan,
        _ if until == Some(Until::Plan) => RunnerMode::Plan,
        _ if super::pack::is_pack(card) => RunnerMode::Pack,
        Some(AgentMode::Auto) if !card.has_plan() && card.pull_request.is_none() => {
            RunnerMode::Plan
        }
        _ => RunnerMode::Task,
    }
}

/// The status that a claim moves the card to.
pub fn claimed_status(card: &Card, until: Option<Until>) -> CardStatus {
    if card.agent_mode == Some(AgentMode::Discovery) || until == Some(Until::Plan) {
        CardStatus::Planning
    } else {
        CardStatus::InProgress
    }
}

/// `holder` is where the card's live lease runs; `parent` comes with whether it is leased.
pub fn check_claim(
    card: &Card,
    holder: Option<&str>,
    parent: Option<(&Card, bool)>,
) -> Result<(), Refusal> {
    let slug = &card.slug;
    if let Some(place) = holder {
        return Err(taken(card, place));
    }
    check_unfinished(card)?;
    if card.feature_branch == Some(false) && !card.children.is_empty() {
        return Err(Refusal::conflict(format!(
            "{slug} only groups its children; run each of them, or all with `run --queue`"
        )));
    }
    match parent {
        Some((parent, leased))
            if leased
                || matches!(parent.status, Some(CardStatus::InProgress | CardStatus::ReviewPr)) =>
        {
            Err(Refusal::conflict(format!(
                "{slug} belongs to {}, which is being worked on; let its parent finish",
                parent.slug
            )))
        }
        _ => Ok(()),
    }
}

pub fn taken(card: &Card, place: &str) -> Refusal {
    Refusal::conflict(format!(
        "{} is already running {place}; wait for that run, or end it with `card stop`",
        card.slug
    ))
}

/// Any other session on the card could push what no one has accepted.
pub fn check_not_factorys(card: &Card) -> Result<(), Refusal> {
    match card.factory {
        Some(_) => Err(Refusal::conflict(format!(
            "{} is a factory run until it is accepted; see `factory status {}`",
            card.slug, card.id
        ))),
        None => Ok(()),
    }
}

/// It has landed or was cancelled, so no more work is done on it.
pub fn is_finished(card: &Card) -> bool {
    super::pack::is_landed(card.status) || card.status == Some(CardStatus::Cancelled)
}

pub fn check_unfinished(card: &Card) -> Result<(), Refusal> {
    let Some(status) = card.status.filter(|_| is_finished(card)) else { return Ok(()) };
    Err(Refusal::conflict(format!(
        "{} is already {status}; further work needs a new card",
        card.slug
    )))
}

pub fn check_plan_is_whole(card: &Card) -> Result<(), Refusal> {
    let gaps = [
        (card.title.trim().is_empty(), "a title (update_task)"),
        (!card.has_plan(), "a plan (update_task)"),
        (card.story_points.is_none(), "a size (update_task_properties: storyPoints)"),
        (card.risk.is_none(), "a risk (update_task_properties: risk)"),
    ];
    let missing: Vec<_> = gaps.iter().filter(|(gap, _)| *gap).map(|(_, what)| *what).collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(Refusal::conflict(format!("planning can't end yet: the card needs {}", missing.join(", "))))
}

pub fn check_risk(current: Option<Risk>, wanted: Risk) -> Result<(), Refusal> {
    if current == Some(Risk::Critical) && wanted != Risk::Critical {
        return Err(Refusal::forbidden(
            "only a person can lower a critical risk; say in chat why you would",
        ));
    }
    Ok(())
}

pub const PLANNERS_SET_NO_STATUS: &str = "a planner sets no status; call finish_planning";

/// A session names no status but `Complete`. Every other follows from what it does.
pub fn check_status_request(wanted: CardStatus) -> Result<(), Refusal> {
    let instead = match wanted {
        CardStatus::Complete => return Ok(()),
        CardStatus::ReviewPr => "call create_pull_request",
        CardStatus::Open | CardStatus::Planning => "call report_blocked to hand the card back",
        CardStatus::InProgress => "the claim has done that already",
        CardStatus::ReviewDev | CardStatus::ReviewLive => {
            "it follows a merge, and no session merges"
        }
        CardStatus::Cancelled => "only a person cancels; say why with report_blocked",
    };
    Err(Refusal::forbidden(format!("a session can't move a card to {wanted}: {instead}")))
}

pub fn check_complete(has_diff: bool, answered: bool) -> Result<(), Refusal> {
    if has_diff {
        return Err(Refusal::conflict(
            "this card has changes, so it can't end as Complete; \
             call create_pull_request, or revert them",
        ));
    }
    if !answered {
        return Err(Refusal::conflict(
            "a card without code ends with an answer; call post_to_chat or upload_attachment first",
        ));
    }
    Ok(())
}

pub const NO_DIFF: &str = "there is no change against the base, so there is no pull request to open. \
    If the card needs no code, post the answer and call force_update_task_status with Complete";

pub fn check_named(what: &str, given: &str, own: &str) -> Result<(), Refusal> {
    if given == own {
        return Ok(());
    }
    Err(Refusal::forbidden(format!("this card's {what} is {own}, not {given:?}; leave it out")))
}

pub fn pull_title(given: &str) -> Result<String, Refusal> {
    let title = Some(text::one_line(given, limits::TITLE_CHARS)).filter(|title| !title.is_empty());
    title.ok_or_else(|| Refusal::invalid("a pull request needs a title"))
}

pub const NOTHING_TO_GUIDE: &str =
    "there is no pull request to guide a reader through; open it first";

pub fn check_guide(guide: &PublishReviewGuide, changed: &[String]) -> Result<(), Refusal> {
    let named = guide.sections.iter().flat_map(|section| &section.files);
    let strangers: Vec<_> = named.filter(|file| !changed.contains(file)).collect();
    if strangers.is_empty() {
        return Ok(());
    }
    Err(Refusal::invalid(format!(
        "the pull request does not change {}; it changes {}",
        text::some_of(&strangers),
        text::some_of(changed)
    )))
}

pub fn check_size(card: &Card) -> Result<(), Refusal> {
    match card.title.chars().count() {
        0 => Err(Refusal::invalid("a card needs a title; say in a line what should be done")),
        chars if chars > limits::TITLE_CHARS => Err(Refusal::too_large(format!(
            "a title holds {} characters at most; put the rest in the description",
            limits::TITLE_CHARS
        ))),
        _ => limits::check_text("the card", card),
    }
}

/// The id or slug in a card's name, which may be the page's link or a URL that ends in one.
pub fn key(name: &str) -> &str {
    let mut fragment = name.trim().split(['#', '&']).skip(1);
    if let Some(card) = fragment.find_map(|part| part.strip_prefix("card=")) {
        return card;
    }
    let path = name.trim().split(['?', '#']).next().unwrap_or_default();
    if path.contains("://") {
        path.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
    } else {
        path
    }
}

pub fn branch(slug: &str) -> String {
    format!("conveyor/{slug}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_is_named_by_id_slug_or_url() {
        for name in ["fix-it", " fix-it\n", "https://board.example/cards/fix-it/?tab=chat#end"] {
            assert_eq!(key(name), "fix-it");
        }
        assert_eq!(key("http://board/#token=secret&card=c1"), "c1");
        assert_eq!(key("conveyor/fix-it"), "conveyor/fix-it", "a branch is not a name");
    }

    #[test]
    fn a_child_is_not_claimed_under_an_active_parent() {
        let with = |status| Card { status: Some(status), ..Card::default() };
        let child = with(CardStatus::Open);
        assert!(check_claim(&child, None, Some((&with(CardStatus::Open), false))).is_ok());
        assert!(check_claim(&child, None, Some((&with(CardStatus::Open), true))).is_err());
        for active in [CardStatus::InProgress, CardStatus::ReviewPr] {
            assert!(check_claim(&child, None, Some((&with(active), false))).is_err());
        }
    }
}
