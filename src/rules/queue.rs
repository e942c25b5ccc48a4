//! Which cards a queue may take, and what the others wait for.

use std::collections::HashMap;

use super::{pack, text};
use crate::protocol::api::Backlog;
use crate::protocol::{AgentMode, Card, CardStatus, Standing, Until};

/// Cards by id.
pub struct Cards<'a>(HashMap<&'a str, &'a Card>);

/// What a card does not itself show.
pub struct Facts<'a> {
    /// Where its live lease runs.
    pub holder: Option<&'a str>,
    pub has_mail: bool,
    /// The pack that it is a child of.
    pub pack: Option<&'a Card>,
}

impl<'a> Cards<'a> {
    pub fn new(cards: &'a [Card]) -> Self {
        Self(cards.iter().map(|card| (card.id.as_str(), card)).collect())
    }

    pub fn get(&self, id: &str) -> Option<&'a Card> {
        self.0.get(id).copied()
    }

    fn parent(&self, card: &Card) -> Option<&'a Card> {
        self.get(card.parent_task_id.as_ref()?)
    }

    fn children(&self, card: &'a Card) -> impl Iterator<Item = &'a Card> {
        card.children.iter().filter_map(|child| self.get(&child.id))
    }

    pub fn pack_of(&self, card: &Card) -> Option<&'a Card> {
        self.parent(card).filter(|parent| pack::is_pack(parent))
    }

    /// A pack is one item until it ends, and a parent that is no pack is none.
    pub fn is_item(&self, card: &Card) -> bool {
        !is_folder(card) && !self.pack_of(card).is_some_and(is_to_come)
    }

    /// Of the cards that `earlier` stands for, those that `card` can't build on yet.
    pub fn lacking(&self, card: &Card, earlier: &'a Card) -> Vec<&'a Card> {
        let mut cards = match is_folder(earlier) && is_to_come(earlier) {
            true => self.children(earlier).filter(|child| !is_cancelled(child)).collect(),
            false => vec![earlier],
        };
        let is_on_another_branch = |earlier: &Card| {
            earlier.status == Some(CardStatus::ReviewDev)
                && earlier.parent_task_id != card.parent_task_id
                && self.pack_of(earlier).is_some_and(|pack| !pack::is_landed(pack.status))
        };
        cards.retain(|earlier| !pack::is_landed(earlier.status) || is_on_another_branch(earlier));
        cards
    }

    /// The cards that must land before this one, and have not.
    pub fn awaited(&self, card: &'a Card) -> Vec<&'a Card> {
        let named = |card: &'a Card| card.after.iter().filter_map(|id| self.get(id));
        let inherited = self.parent(card).into_iter().flat_map(named);
        // A pack would leave such a child out, so it waits, unless that would be for ever.
        let of_children =
            self.children(card).filter(|it| is_to_come(it)).flat_map(named).filter(|earlier| {
                earlier.parent_task_id.as_ref() != Some(&card.id) && !is_cancelled(earlier)
            });
        let mut awaited: Vec<&Card> = Vec::new();
        for earlier in named(card).chain(inherited).chain(of_children) {
            for earlier in self.lacking(card, earlier) {
                if awaited.iter().all(|known| known.id != earlier.id) {
                    awaited.push(earlier);
                }
            }
        }
        awaited
    }
}

/// Its children are ordinary tasks, and it is itself never built.
fn is_folder(card: &Card) -> bool {
    !card.children.is_empty() && !pack::is_pack(card)
}

fn is_cancelled(card: &Card) -> bool {
    card.status == Some(CardStatus::Cancelled)
}

fn is_to_come(card: &Card) -> bool {
    !super::card::is_finished(card)
}

/// Why an unfinished card can't be taken now. The words go on from its name.
pub fn obstacle(card: &Card, awaited: &[&Card], facts: Facts, goal: &Backlog) -> Option<String> {
    let mode = goal.mode.or(card.agent_mode);
    let only_plans = goal.until == Some(Until::Plan) || mode == Some(AgentMode::Discovery);
    let pull = card.pull_request.as_ref();
    let state = |earlier: &&Card| format!("{} ({})", earlier.slug, status(earlier));
    let fault = pack::plan_fault(card).filter(|_| !only_plans && !pack::is_pack(card));
    let pack = facts.pack.filter(|_| pull.is_none());
    Some(match (facts.holder, &card.question) {
        (Some(place), _) => format!("is running {place}"),
        _ if card.factory.is_some() => "is a factory run".to_owned(),
        (_, Some(question)) => format!("waits for an answer: {}", text::one_line(question, 200)),
        _ if !matches!(card.status, Some(CardStatus::Open | CardStatus::ReviewPr)) => {
            format!("was left {}; `run --card` goes on with it", status(card))
        }
        _ if let Some(pack) = pack.filter(|pack| is_cancelled(pack)) => {
            format!("belongs to {}, which was cancelled", pack.slug)
        }
        _ if let Some((pack, fault)) = pack.zip(fault) => {
            format!("is left out of {}, since it {fault}; use `card edit --plan`", pack.slug)
        }
        _ if mode.is_some_and(AgentMode::converses) => {
            "is a conversation, and needs a person".to_owned()
        }
        _ if only_plans && (card.has_plan() || pull.is_some()) => {
            "is planned, and waits for `card build`".to_owned()
        }
        _ if pull.is_some_and(|pull| pull.standing == Standing::Closed) && !facts.has_mail => {
            "had its pull request closed; `card say` has it tried again".to_owned()
        }
        _ if only_plans || awaited.is_empty() || card.status == Some(CardStatus::ReviewPr) => {
            return None;
        }
        _ => {
            format!("comes after {}", text::some_of(&awaited.iter().map(state).collect::<Vec<_>>()))
        }
    })
}

fn status(card: &Card) -> &'static str {
    card.status.map_or("", CardStatus::as_str)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::CardStatus::*;
    use crate::protocol::CardSummary;

    /// Each row is an id, a status, a parent and what it comes after. `F` is no pack.
    fn board(rows: &[(char, CardStatus, &str, &str)]) -> Vec<Card> {
        let card = |&(id, status, parent, after): &(char, CardStatus, &str, &str)| {
            let children = rows.iter().filter(|row| row.2 == id.to_string());
            let summary = |id: char| CardSummary { id: id.into(), ..CardSummary::default() };
            Card {
                id: id.into(),
                status: Some(status),
                parent_task_id: Some(parent.to_owned()).filter(|parent| !parent.is_empty()),
                base_branch: Some(parent.replace('F', "")),
                after: after.chars().map(String::from).collect(),
                children: children.map(|row| summary(row.0)).collect(),
                feature_branch: Some(id != 'F'),
                ..Card::default()
            }
        };
        rows.iter().map(card).collect()
    }

    /// What the last row waits for.
    fn awaited(rows: &[(char, CardStatus, &str, &str)]) -> String {
        let all = board(rows);
        let cards = Cards::new(&all);
        cards.awaited(all.last().unwrap()).iter().map(|card| card.id.as_str()).collect()
    }

    #[test]
    fn a_pack_is_one_item_and_a_parent_that_is_no_pack_is_none() {
        let all = board(&[
            ('P', Open, "", ""),
            ('a', Open, "P", ""),
            ('F', Open, "", ""),
            ('b', Open, "F", ""),
        ]);
        let cards = Cards::new(&all);
        let items: String = all.iter().filter(|it| cards.is_item(it)).map(|it| &*it.id).collect();
        assert_eq!(items, "Pb");
    }

    #[test]
    fn a_pack_waits_for_what_its_children_need_from_outside() {
        let outside = [('x', ReviewPr, "", ""), ('y', Cancelled, "", "")];
        let pack = [('a', Open, "P", "xy"), ('b', Open, "P", "ax"), ('P', Open, "", "")];
        assert_eq!(awaited(&[&outside[..], &pack].concat()), "x");
    }

    #[test]
    fn a_child_has_landed_for_outsiders_only_once_its_pack_has() {
        let with = |pack| [('P', pack, "", ""), ('a', ReviewDev, "P", ""), ('z', Open, "", "a")];
        assert_eq!((awaited(&with(ReviewPr)), awaited(&with(ReviewDev))), ("a".into(), "".into()));
    }

    #[test]
    fn a_parent_that_is_no_pack_stands_for_its_children() {
        let folder = [
            ('x', Open, "", ""),
            ('F', Open, "", "x"),
            ('a', ReviewLive, "F", ""),
            ('b', Open, "F", ""),
        ];
        assert_eq!(awaited(&folder), "x");
        assert_eq!(awaited(&[&folder[..], &[('z', Open, "", "F")]].concat()), "b");
    }
}
