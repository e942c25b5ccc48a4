//! Makes cards and tags.

use super::store::Tx;
use crate::process;
use crate::protocol::api::{NewCard, SetTag};
use crate::protocol::{AgentMode, Card, CardStatus, Refusal, Tag, limits};
use crate::rules::{self, text};

pub(super) fn create(tx: &Tx, new: NewCard) -> Result<Card, Refusal> {
    let (title, description) = text::split_card(&new.text);
    let parent = new.parent.as_deref().map(|name| tx.card(name)).transpose()?;
    if parent.as_ref().is_some_and(|parent| parent.children.len() >= limits::CARD_CHILDREN) {
        let most = limits::CARD_CHILDREN;
        return Err(Refusal::too_large(format!(
            "a card has {most} children at most; split the parent"
        )));
    }
    let after = new.after.iter().map(|name| tx.card(name).map(|card| card.id));
    let slug = free_slug(tx, &text::slug(&title), &new.taken_branches)?;
    let card = Card {
        id: process::unique()[..10].to_owned(),
        branch: Some(rules::card::branch(&slug)),
        plan: new.plan.as_deref().map(text::normalize).filter(|plan| !plan.is_empty()),
        status: Some(CardStatus::Open),
        agent_mode: new.mode.or(Some(AgentMode::Auto)),
        base_branch: parent.as_ref().and_then(|parent| parent.branch.clone()),
        parent_task_id: parent.map(|parent| parent.id),
        after: after.collect::<Result<_, _>>()?,
        tags: names(&new.tags),
        labels: names(&new.labels),
        agent_name: new.agent_name,
        slug,
        title,
        description,
        ..Card::default()
    };
    rules::card::check_size(&card)?;
    tx.save_card(&card)?;
    Ok(card)
}

fn names(given: &[String]) -> Vec<String> {
    given.iter().map(|name| text::one_line(name, 100)).filter(|name| !name.is_empty()).collect()
}

fn free_slug(tx: &Tx, stem: &str, branches: &[String]) -> Result<String, Refusal> {
    let branches = branches.iter().filter_map(|branch| branch.strip_prefix("conveyor/"));
    let stems = branches.filter_map(|slug| slug.split('/').next()).map(str::to_owned);
    let taken: std::collections::HashSet<_> =
        tx.slugs_from(stem)?.into_iter().chain(stems).collect();
    let mut candidates =
        [stem.to_owned()].into_iter().chain((2u64..).map(|n| format!("{stem}-{n}")));
    Ok(candidates.find(|slug| !taken.contains(slug)).unwrap_or_default())
}

pub(super) fn set_tag(tx: &Tx, change: SetTag) -> Result<Tag, Refusal> {
    let name = text::one_line(&change.name, 100);
    if name.is_empty() {
        return Err(Refusal::invalid("a tag needs a name"));
    }
    let old = tx.tag(&name)?.unwrap_or(Tag { name, ..Tag::default() });
    let tag = Tag {
        name: old.name,
        overview: change.overview.as_deref().map_or(old.overview, text::normalize),
        files: change.files.unwrap_or(old.files),
    };
    limits::check_text("the tag", &tag)?;
    tx.save_tag(&tag)?;
    Ok(tag)
}
