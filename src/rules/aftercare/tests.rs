use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::protocol::forge::PullState;
use crate::protocol::{PullRequest, Review, Risk};

const POLICY: Policy =
    Policy { ci: Ci::Hosted, review: true, needs_ci: true, rounds: 4, patience: 60, quiet: 0 };

#[derive(Clone, Debug)]
struct Scene {
    head: &'static str,
    checks: Vec<CheckState>,
    required_is_missing: bool,
    verdict: Option<(Verdict, &'static str)>,
    /// The kind, whether its author may write, and its commit.
    remarks: Vec<(RemarkKind, bool, &'static str)>,
    label: Result<&'static str, ()>,
    risk: Risk,
    conflicts: bool,
}

impl Scene {
    fn mergeable() -> Self {
        Self {
            head: "new",
            checks: vec![CheckState::Passed],
            required_is_missing: false,
            verdict: Some((Verdict::Approve, "new")),
            remarks: Vec::new(),
            label: Ok("docs"),
            risk: Risk::Low,
            conflicts: false,
        }
    }

    fn decide(&self, memory: &mut Memory, now: Timestamp) -> Step {
        let review = self.verdict.map(|(verdict, head)| Review {
            verdict,
            body: String::new(),
            head: head.into(),
        });
        let card = Card {
            risk: Some(self.risk),
            base_branch: Some("main".into()),
            pull_request: Some(PullRequest { review, ..PullRequest::default() }),
            ..Card::default()
        };
        let pull = Pull {
            number: 1,
            url: None,
            title: String::new(),
            body: String::new(),
            state: PullState::Open,
            draft: false,
            branch: "card".into(),
            base: "main".into(),
            head: self.head.into(),
            conflicts: Some(self.conflicts),
        };
        let check = |(at, state): (usize, &CheckState)| {
            let name = at.to_string();
            Check { id: name.clone(), name, state: *state, url: None, summary: String::new() }
        };
        let missing = self.required_is_missing.then(|| "build".to_owned()).into_iter().collect();
        let checks = Checks { runs: self.checks.iter().enumerate().map(check).collect(), missing };
        let remark = |(at, &(kind, trusted, commit)): (usize, &(RemarkKind, bool, &str))| Remark {
            id: at.to_string(),
            author: at.to_string(),
            trusted,
            kind,
            commit: Some(commit.into()),
            place: None,
            text: "words".into(),
        };
        let remarks: Vec<_> = self.remarks.iter().enumerate().map(remark).collect();
        let labels = [self.label.unwrap_or_default().to_owned()];
        let facts = Facts {
            card: &card,
            pull: &pull,
            checks: &checks,
            remarks: &remarks,
            labels: self.label.map(|_| &labels[..]).map_err(|()| "down"),
            until: Some(Until::Merged),
            builder_is_busy: false,
            reviewer_is_busy: false,
            now,
        };
        memory.decide(&facts, &POLICY)
    }
}

fn pushed() -> Memory {
    let mut memory = Memory::default();
    memory.on_push("old", 0);
    memory.on_push("new", 0);
    memory
}

/// A scene that differs from a mergeable one in a few ways, so that both results are common.
fn scene() -> impl Strategy<Value = Scene> {
    use {CheckState::*, RemarkKind::*};
    let commit = || select(&["new", "old"][..]);
    let changes = (
        prop::collection::vec(0..9u8, 0..3),
        prop::collection::vec(select(&[Pending, Passed, Skipped, Failed][..]), 0..3),
        prop::option::of((select(Verdict::ALL), commit())),
        prop::collection::vec(
            (select(&[Approval, ChangesRequested, Comment][..]), any::<bool>(), commit()),
            0..3,
        ),
        select(HOLD_LABELS),
    );
    changes.prop_map(|(which, checks, verdict, remarks, label)| {
        let mut scene = Scene::mergeable();
        for change in which {
            match change {
                0 => scene.head = "old",
                1 => scene.checks = checks.clone(),
                2 => scene.required_is_missing = true,
                3 => scene.verdict = verdict,
                4 => scene.remarks = remarks.clone(),
                5 => scene.label = Ok(label),
                6 => scene.label = Err(()),
                7 => scene.risk = Risk::Critical,
                _ => scene.conflicts = true,
            }
        }
        scene
    })
}

proptest! {
    #![proptest_config(crate::rules::seeded())]

    #[test]
    fn nothing_is_merged_unless_it_is_green_approved_and_unheld_on_the_pushed_head(
        scenes in prop::collection::vec((scene(), 0..5000u64), 1..12),
    ) {
        let (mut memory, mut now, mut wakes) = (pushed(), 0, 0);
        for (scene, later) in scenes {
            now += later;
            let step = scene.decide(&mut memory, now);
            wakes += u32::from(matches!(step, Step::Wake(_)));
            if step == Step::Merge {
                let all_clear = scene.checks.iter().all(|state| matches!(state, CheckState::Passed | CheckState::Skipped));
                prop_assert!(all_clear && scene.checks.contains(&CheckState::Passed) && !scene.required_is_missing);
                prop_assert!(scene.verdict == Some((Verdict::Approve, "new")) || scene.remarks.contains(&(RemarkKind::Approval, true, "new")));
                prop_assert!(!scene.remarks.iter().any(|(kind, trusted, _)| *trusted && *kind == RemarkKind::ChangesRequested));
                prop_assert_eq!((scene.head, scene.label, scene.risk, scene.conflicts), ("new", Ok("docs"), Risk::Low, false));
            }
        }
        prop_assert!(wakes <= POLICY.rounds);
    }
}

#[test]
fn a_green_and_approved_head_is_merged() {
    assert_eq!(Scene::mergeable().decide(&mut pushed(), 0), Step::Merge);
}

#[test]
fn troubles_that_come_together_make_one_wake_up() {
    let mut memory = pushed();
    let mut scene =
        Scene { checks: vec![CheckState::Failed, CheckState::Pending], ..Scene::mergeable() };
    assert_eq!(scene.decide(&mut memory, 1), wait("the remaining checks"));
    scene.checks[1] = CheckState::Failed;
    scene.remarks.push((RemarkKind::Comment, true, "new"));
    assert!(matches!(scene.decide(&mut memory, 2), Step::Wake(troubles) if troubles.len() == 3));
    assert!(matches!(scene.decide(&mut memory, 3), Step::Stand(Standing::Failed { .. })));
}

#[test]
fn checks_that_were_all_skipped_are_no_ci() {
    let (mut memory, scene) =
        (pushed(), Scene { checks: vec![CheckState::Skipped], ..Scene::mergeable() });
    assert_eq!(scene.decide(&mut memory, 59), wait("CI to start"));
    assert_eq!(scene.decide(&mut memory, 60), hold("no CI: no check ran on its head"));
}
