//! Makes cards and tags.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet};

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
    let slug = free_slug(tx, &text::slug(&title), &new.taken_branches)?;
    let mut card = Card {
        id: process::unique()[..10].to_owned(),
        branch: Some(rules::card::branch(&slug)),
        plan: new.plan.as_deref().map(text::normalize).filter(|plan| !plan.is_empty()),
        status: Some(CardStatus::Open),
        agent_mode: new.mode.or(Some(AgentMode::Auto)),
        base_branch: parent.as_ref().and_then(|parent| match parent.feature_branch {
            Some(false) => parent.base_branch.clone(),
            _ if rules::pack::is_landed(parent.status) => parent.base_branch.clone(),
            _ => parent.branch.clone(),
        }),
        feature_branch: new.feature_branch,
        parent_task_id: parent.map(|parent| parent.id),
        tags: names(&new.tags),
        labels: names(&new.labels),
        agent_name: new.agent_name,
        slug,
        title,
        description,
        ..Card::default()
    };
    rules::card::check_size(&card)?;
    if card.parent_task_id.is_some() {
        return order(tx, &mut card, &new.after).map(|()| card);
    }
    // Nothing waits for it yet, so it is in no cycle.
    card.after = ids(tx, &new.after)?;
    tx.save_card(&card).map(|()| card)
}

/// A new plan is the answer to a builder that found the old one too thin.
pub(super) fn edit(
    tx: &Tx,
    mut card: Card,
    plan: Option<String>,
    after: Option<Vec<String>>,
) -> Result<(), Refusal> {
    rules::card::check_unfinished(&card)?;
    if let Some(plan) = plan {
        let is_idle = tx.lease_of(&card.id)?.is_none();
        card.question.take_if(|_| is_idle);
        card.plan = Some(text::normalize(&plan));
    }
    rules::card::check_size(&card)?;
    after.map_or_else(|| Ok(()), |after| order(tx, &mut card, &after))?;
    tx.save_card(&card)
}

/// Saves the card as coming after these, unless it would then wait for itself.
pub(super) fn order(tx: &Tx, card: &mut Card, after: &[String]) -> Result<(), Refusal> {
    card.after = ids(tx, after)?;
    tx.save_card(card)?;
    // The searches from a pack's children cover the same ground, so each card is read once.
    let mut known: HashMap<String, Vec<String>> = HashMap::new();
    let mut waits_for = |id: &str| match known.entry(id.to_owned()) {
        Entry::Occupied(entry) => Ok(entry.get().clone()),
        Entry::Vacant(entry) => awaited(tx, id).map(|ids| entry.insert(ids).clone()),
    };
    let starts = [&card.id].into_iter().chain(card.children.iter().map(|child| &child.id));
    let cycle =
        starts.map(|id| rules::pack::find_cycle(id, &mut waits_for)).find_map(Result::transpose);
    let Some(cycle) = cycle.transpose()? else { return Ok(()) };
    let slugs = cycle.iter().map(|id| tx.card(id).map(|card| card.slug));
    Err(Refusal::conflict(format!(
        "that would make a cycle, in which each card waits for the next: {}; leave one link out",
        slugs.collect::<Result<Vec<_>, _>>()?.join(" → ")
    )))
}

fn ids(tx: &Tx, names: &[String]) -> Result<Vec<String>, Refusal> {
    let ids = names.iter().map(|name| tx.card_alone(name).map(|card| card.id));
    Ok(ids.collect::<Result<BTreeSet<_>, _>>()?.into_iter().collect())
}

/// A parent waits for its children, and a child for whatever its parent comes after.
fn awaited(tx: &Tx, id: &str) -> Result<Vec<String>, Refusal> {
    let Card { after, children, parent_task_id, .. } = tx.card(id)?;
    let parent = parent_task_id.map(|id| tx.card_alone(&id)).transpose()?;
    let inherited = parent.into_iter().flat_map(|parent| parent.after);
    Ok(after.into_iter().chain(inherited).chain(children.into_iter().map(|it| it.id)).collect())
}

fn names(given: &[String]) -> Vec<String> {
    given.iter().map(|name| text::one_line(name, 100)).filter(|name| !name.is_empty()).collect()
}

fn free_slug(tx: &Tx, stem: &str, branches: &[String]) -> Result<String, Refusal> {
    let branches = branches.iter().filter_map(|branch| branch.strip_prefix("conveyor/"));
    let stems = branches.filter_map(|slug| slug.split('/').next()).map(str::to_owned);
    let taken: HashSet<_> = tx.slugs_from(stem)?.into_iter().chain(stems).collect();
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
