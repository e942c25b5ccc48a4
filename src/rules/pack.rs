//! The order in which a pack's children are built, and which of them are left out.

use std::collections::{HashMap, HashSet};

use super::queue::Cards;
use crate::protocol::{Card, CardStatus, Skipped};

/// A plan with fewer letters and digits than this says nothing that a builder could follow.
const THIN: usize = 8;
const PLACEHOLDERS: &[&str] = &["todo", "tbd", "tba", "wip", "plan"];
const SKIPPED: &str = "\n\n## Skipped by the pack\n";

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Landed,
    Ready,
    Underway,
    /// For a child that is ready, under way, or waiting in its turn.
    Waiting,
    /// The reason goes on from the child's name.
    Skipped(String),
}

/// Whether the card's children share its branch.
pub fn is_pack(card: &Card) -> bool {
    !card.children.is_empty() && card.feature_branch != Some(false)
}

pub fn is_landed(status: Option<CardStatus>) -> bool {
    matches!(status, Some(CardStatus::ReviewDev | CardStatus::ReviewLive | CardStatus::Complete))
}

fn is_thin(plan: &str) -> bool {
    let words = plan.split(|c: char| !c.is_alphanumeric());
    let telling = words.filter(|word| !PLACEHOLDERS.iter().any(|it| it.eq_ignore_ascii_case(word)));
    telling.flat_map(str::chars).nth(THIN - 1).is_none()
}

/// Where each child stands. `others` are the outside cards that its children come after, with their
/// parents and children. `known` is what the caller knows of a child that its card does not show.
pub fn survey(
    children: &[Card],
    others: &[Card],
    known: impl Fn(&Card) -> Option<State>,
) -> Vec<State> {
    let own = |child: &Card| match child.status {
        status if is_landed(status) => Some(State::Landed),
        Some(CardStatus::Cancelled) => Some(State::Skipped("was cancelled".to_owned())),
        _ => known(child).or_else(|| obstacle(child).map(|why| State::Skipped(why.to_owned()))),
    };
    let index: HashMap<_, _> = children.iter().zip(0..).map(|(it, at)| (&it.id, at)).collect();
    let others = Cards::new(others);
    let mut states: Vec<_> = children.iter().map(own).collect();
    // Each pass settles the children whose predecessors are settled.
    loop {
        let by_order = |child: &Card| {
            let mut state = State::Ready;
            for id in &child.after {
                let (earlier, why) = match index.get(id) {
                    Some(&at) => match states[at].as_ref()? {
                        State::Landed => continue,
                        State::Skipped(_) => (&children[at], "is skipped"),
                        _ => {
                            state = State::Waiting;
                            continue;
                        }
                    },
                    None => match others.lacking(child, others.get(id)?).first() {
                        Some(earlier) => (*earlier, "has not landed"),
                        None => continue,
                    },
                };
                return Some(State::Skipped(format!("comes after {}, which {why}", earlier.slug)));
            }
            Some(state)
        };
        let open = (0..children.len()).filter(|at| states[*at].is_none());
        let settled: Vec<_> = open.filter_map(|at| Some((at, by_order(&children[at])?))).collect();
        if settled.is_empty() {
            let stuck = || State::Skipped("comes after a card that can never land".to_owned());
            return states.into_iter().map(|state| state.unwrap_or_else(stuck)).collect();
        }
        settled.into_iter().for_each(|(at, state)| states[at] = Some(state));
    }
}

fn obstacle(child: &Card) -> Option<&'static str> {
    Some(match child.status {
        _ if child.question.is_some() => "waits for a person's answer",
        Some(CardStatus::Open) if child.children.is_empty() => return plan_fault(child),
        Some(CardStatus::Open) => "has children of its own, and is run by itself",
        _ => "is being worked on apart from the pack",
    })
}

/// Why no child is built from this plan. The words go on from its name.
pub fn plan_fault(child: &Card) -> Option<&'static str> {
    match child.plan.as_deref().filter(|_| child.has_plan()) {
        None => Some("has no plan"),
        Some(plan) => is_thin(plan).then_some("has too thin a plan"),
    }
}

/// A reviewer of the pack's pull request must know what it lacks. An older list is replaced.
pub fn with_skipped(body: &str, pack: &Card) -> String {
    let own = body.rsplit_once(SKIPPED).map_or(body, |(own, _)| own);
    let has_landed = |id| pack.children.iter().any(|it| it.id == id && is_landed(it.status));
    let lacking = pack.skipped.iter().filter(|child| !has_landed(child.card.as_str()));
    let list: String = lacking.map(|child| format!("\n- {child}")).collect();
    if list.is_empty() { own.to_owned() } else { format!("{own}{SKIPPED}{list}") }
}

pub fn skipped(children: &[Card], states: &[State]) -> Vec<Skipped> {
    let entry = |(child, state): (&Card, &State)| match state {
        State::Skipped(reason) => Some(Skipped {
            card: child.id.clone(),
            slug: child.slug.clone(),
            title: child.title.clone(),
            reason: reason.clone(),
        }),
        _ => None,
    };
    children.iter().zip(states).filter_map(entry).collect()
}

/// A chain of cards from `start` back to itself, each of which waits for the next.
pub fn find_cycle<E>(
    start: &str,
    mut waits_for: impl FnMut(&str) -> Result<Vec<String>, E>,
) -> Result<Option<Vec<String>>, E> {
    let (mut seen, mut path) = (HashSet::new(), vec![(start.to_owned(), waits_for(start)?)]);
    while let Some((_, untried)) = path.last_mut() {
        match untried.pop() {
            None => drop(path.pop()),
            Some(next) if next == start => {
                return Ok(Some(path.into_iter().map(|(id, _)| id).chain([next]).collect()));
            }
            Some(next) if seen.insert(next.clone()) => {
                let theirs = waits_for(&next)?;
                path.push((next, theirs));
            }
            Some(_) => {}
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Children that come after others of a lower number, in any order, and whether each is thin.
    fn pack() -> impl Strategy<Value = Vec<Card>> {
        let child = |(number, (mask, thin)): (usize, (u16, bool))| Card {
            id: number.to_string(),
            status: Some(CardStatus::Open),
            plan: Some(if thin { "TBD" } else { "Write the file." }.to_owned()),
            after: (0..number).filter(|at| mask >> at & 1 == 1).map(|at| at.to_string()).collect(),
            ..Card::default()
        };
        let shapes = prop::collection::vec((any::<u16>(), prop::bool::weighted(0.2)), 0..12);
        shapes
            .prop_map(move |shapes| shapes.into_iter().enumerate().map(child).collect::<Vec<_>>())
            .prop_shuffle()
    }

    proptest! {
        #![proptest_config(crate::rules::seeded())]

        #[test]
        fn all_is_built_in_order_but_the_thin_and_what_follows_them(mut children in pack()) {
            let mut built = Vec::new();
            let at_first = skipped(&children, &survey(&children, &[], |_| None));
            let ready = |children: &[Card]| {
                survey(children, &[], |_| None).iter().position(|state| *state == State::Ready)
            };
            while let Some(at) = ready(&children) {
                prop_assert!(children[at].after.iter().all(|id| built.contains(id)));
                children[at].status = Some(CardStatus::ReviewDev);
                built.push(children[at].id.clone());
            }
            for child in &children {
                let could = child.plan.as_deref() != Some("TBD")
                    && child.after.iter().all(|id| built.contains(id));
                prop_assert_eq!(built.contains(&child.id), could);
                prop_assert_eq!(at_first.iter().any(|it| it.card == child.id), !could);
            }
        }
    }

    #[test]
    fn a_plan_is_thin_by_what_it_says_and_not_by_its_markup() {
        for plan in ["tbd", "## Plan\n\n- [ ] TODO\n- [ ] TODO", "fix it", "..."] {
            assert!(is_thin(plan), "{plan}");
        }
        for plan in ["Write a.txt", "設定ファイルを追加する"] {
            assert!(!is_thin(plan), "{plan}");
        }
    }

    #[test]
    fn a_cycle_is_named_and_a_diamond_is_none() {
        let cycle = |edges: &[(&str, &str)]| {
            let from = |id: &str| edges.iter().filter(|e| e.0 == id).map(|e| e.1.into()).collect();
            find_cycle("a", |id| Ok::<_, ()>(from(id))).unwrap().map(|chain| chain.concat())
        };
        let diamond = [("a", "b"), ("a", "c"), ("b", "d"), ("c", "d")];
        assert_eq!(cycle(&diamond), None);
        assert_eq!(cycle(&[&diamond[..], &[("d", "a")]].concat()).unwrap(), "acda");
        assert_eq!(cycle(&[("a", "a")]).unwrap(), "aa");
    }
}
