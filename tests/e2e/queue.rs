//! `run --queue`, and what it shares with every local run.

mod hosted;
mod stops;

use serde_json::{Value, json};

use crate::rig::served::Served;
use crate::rig::{Process, World, assert_has};

const MERGING: &str = "gates = [\"true\"]\nreview = false";

/// Makes a card for each row: its title, and then its flags.
fn with_cards(world: &World, rows: &[&str]) {
    for row in rows {
        let words: Vec<_> = row.split(' ').collect();
        world.json(&[&["card", "new"], &words[..], &["--plan", "Write the file."]].concat());
    }
}

/// A builder notes its turn and writes a file named for its card, after that card's arm of `cases`.
fn start(world: &World, args: &[&str], cases: &str) -> Process {
    world.set("CONVEYOR_POLL_INTERVAL", "50ms");
    let script = format!(
        r#"[ $CONVEYOR_ROLE = review ] && exit
        card=$(git branch --show-current | cut -d/ -f2); echo $card >>$SHARED/turns
        case $card in {cases} esac; echo line >>$card"#
    );
    world.start(&[&["run", "--queue", "--json", "--agent-command", &script], args].concat())
}

fn turns(world: &World) -> String {
    world.shared_text("turns").trim().replace('\n', " ")
}

fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

const BLOCK: &str =
    r#"conveyor-agent tool report_blocked '{"reason": "Unclear.", "question": "Which?"}'; exit"#;

#[test]
fn cards_are_taken_in_dependency_order_past_those_that_block_or_fail() {
    for served in [false, true] {
        let world = World::with_config(MERGING);
        world.set("CONVEYOR_POLL_INTERVAL", "50ms");
        let _board = served.then(|| Served::start(&world));
        with_cards(
            &world,
            &[
                "asks",
                "behind --after asks",
                "fails",
                "a",
                "b --after a",
                "talk --mode chat",
                "odd --agent-name gone",
                "c",
            ],
        );
        let cases = format!("asks) touch half; {BLOCK};; fails) exit 1;; b) cat a;;");

        let report = start(&world, &["--until", "merged"], &cases).finish().json(1);

        assert_eq!(turns(&world), "asks fails a b c");
        assert_eq!(
            each(&report["cards"], "outcome"),
            json!(["blocked", "failed", "merged", "merged", "merged"])
        );
        assert_eq!(
            (&report["outcome"], &report["card"]),
            (&json!("failed"), &world.card("fails")["id"])
        );
        assert_eq!(each(&report["waiting"], "slug"), json!(["odd", "behind", "talk"]));
        assert_eq!(report["waiting"][1]["reason"], "comes after asks (Open)");
        assert_eq!(
            world.remote_git("ls-tree --name-only main | xargs"),
            "README.md a b c conveyor.toml"
        );
        assert_eq!(world.git("status --short --branch"), "## main");
    }
}

#[test]
fn a_card_waits_for_a_merge_and_the_next_queue_goes_on_from_it() {
    let world = World::new();
    with_cards(&world, &["a", "b --after a", "c"]);
    let first = start(&world, &[], "").finish().json(0);
    assert_eq!((turns(&world), &first["outcome"]), ("a c".to_owned(), &json!("completed")));
    assert_eq!(first["waiting"][0]["reason"], "comes after a (ReviewPR)");
    assert_eq!(start(&world, &[], "").finish().json(0)["cards"], json!([]));

    world.git("push --quiet origin conveyor/a:main");

    assert_eq!(
        each(&start(&world, &[], "").finish().json(0)["cards"], "branch"),
        json!(["conveyor/b"])
    );
    assert_eq!(world.remote_git("show conveyor/b:a"), "line");
}

#[test]
fn its_pull_requests_are_looked_after_before_new_work() {
    for served in [false, true] {
        let world = World::with_config(MERGING);
        world.set("CONVEYOR_POLL_INTERVAL", "50ms");
        let _board = served.then(|| Served::start(&world));
        with_cards(&world, &["theirs", "a", "b", "c", "d"]);
        world.json(&["run", "--card", "theirs", "--agent-command", "echo theirs >a"]);
        let cases = format!("a) rm -f a;; c) {};;", World::pause("c"));
        let queue = start(&world, &[], &cases);
        world.wait_for_shared("c");

        let other = world.clone_as("other");
        world.sh_in(&other, "echo other >a; git add a; git commit -qm Meanwhile; git push -q");
        world.json(&["card", "say", "b", "Once more."]);
        world.release("c");

        let report = queue.finish().json(0);
        assert_eq!(turns(&world), "a b c a b d");
        assert_eq!(
            each(&report["cards"], "outcome"),
            json!(["pr_open", "pr_open", "pr_open", "pr_open"])
        );
        world.remote_git("merge-base --is-ancestor main conveyor/a");
        assert_eq!(world.remote_git("show conveyor/b:b"), "line\nline");
    }
}

#[test]
fn a_trouble_that_is_not_mended_is_tried_once() {
    let world = World::with_config(MERGING);
    with_cards(&world, &["a"]);
    start(&world, &[], "").finish().json(0);
    world.write("a", "other");
    world.commit_and_push("Meanwhile");
    with_cards(&world, &["b"]);

    let report = start(&world, &[], "a) git merge --abort; exit;;").finish().json(1);

    assert_eq!(each(&report["cards"], "outcome"), json!(["failed", "pr_open"]));
    assert!(turns(&world).ends_with("a b"), "{}", turns(&world));
}

#[test]
fn an_answer_brings_a_blocked_card_back_and_a_new_card_is_taken_too() {
    let world = World::new();
    with_cards(&world, &["asks", "b"]);
    let cases = format!("asks) [ -e $SHARED/b.go ] || {{ {BLOCK}; }};; b) {};;", World::pause("b"));
    let queue = start(&world, &[], &cases);
    world.wait_for_shared("b");
    world.json(&["card", "say", "asks", "The first."]);
    with_cards(&world, &["late"]);
    world.release("b");

    assert_eq!(
        each(&queue.finish().json(0)["cards"], "outcome"),
        json!(["pr_open", "pr_open", "pr_open"])
    );
}

#[test]
fn two_queues_share_a_board_and_build_no_card_twice() {
    let world = World::new();
    with_cards(&world, &["a", "b", "c", "d"]);
    let first = start(&world, &[], "");
    world.set("CONVEYOR_WORKSPACE", world.clone_as("other"));
    let second = start(&world, &[], "");

    let built =
        [first, second].map(|queue| queue.finish().json(0)["cards"].as_array().unwrap().len());

    assert_eq!((built[0] + built[1], turns(&world).len()), (4, "a b c d".len()));
}

#[test]
fn until_plan_plans_each_card_once_whatever_it_comes_after() {
    let world = World::new();
    world.json(&["card", "new", "a"]);
    world.json(&["card", "new", "b", "--after", "a"]);
    let plan = r#"t="conveyor-agent tool"; $t update_task '{"plan": "Write it."}'
        $t update_task_properties '{"storyPoints": 1, "risk": "low"}'; $t finish_planning"#;
    let run = || world.json(&["run", "--queue", "--until", "plan", "--agent-command", plan]);
    assert_eq!(each(&run()["cards"], "outcome"), json!(["planned", "planned"]));
    assert_has(&run()["waiting"][1]["reason"], "is planned");
}

#[test]
fn a_pack_is_one_item_and_the_children_of_a_mere_group_are_each_one() {
    let world = World::with_config(MERGING);
    let pack = ["pack", "two --parent pack", "one --parent pack", "last --after one"];
    let group = ["group --no-feature-branch", "b --parent group", "a --parent group"];
    with_cards(&world, &[&pack[..], &group].concat());
    for (card, after) in [("two", "one"), ("one", "b"), ("b", "a")] {
        world.json(&["card", "edit", card, "--after", after]);
    }

    let report =
        start(&world, &["--until", "merged"], "pack) card=$CONVEYOR_CHILD_ID;;").finish().json(0);

    assert_eq!(turns(&world), "a b pack pack last");
    assert_eq!(each(&report["cards"], "outcome"), json!(["merged", "merged", "merged", "merged"]));
    assert_eq!((&report["waiting"], &world.card("group")["status"]), (&json!([]), &json!("Open")));
}

#[test]
fn a_card_that_another_runner_has_dealt_with_since_it_was_chosen_is_left_alone() {
    let world = World::new();
    with_cards(&world, &["a"]);
    let (other, slow) = (world.clone_as("other"), world.root.join("slow-remote"));
    world.write(
        &slow,
        &format!("#!/bin/sh\n{}; exec git upload-pack \"$@\"", World::pause("asking")),
    );
    world.git(&format!("config remote.origin.uploadpack {}", slow.display()));
    let queue = start(&world, &[], "");
    world.wait_for_shared("asking");

    let mut run = world.command(&["run", "--card", "a", "--json", "--agent-command", BLOCK]);
    Process::start(run.current_dir(other)).finish().json(4);
    world.release("asking");

    assert_has(
        &queue.finish().json(0)["waiting"][0]["reason"],
        "someone else has just worked on a",
    );
    assert_eq!((turns(&world), &world.card("a")["question"]), (String::new(), &json!("Which?")));
}
