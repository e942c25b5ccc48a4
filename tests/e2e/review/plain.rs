//! On plain git, where the gates on the merge result are the CI.

use serde_json::json;

use super::*;
use crate::rig::served::Served;
use crate::rig::{assert_has, wait_until};

const GATED: &str = r#"gates = ["test ! -e broken"]"#;

fn merged(world: &World, script: &str, code: i32) -> Value {
    start(world, NEW_CARD, "merged", script).finish().json(code)
}

/// Someone else's commit on the base.
fn push_to_main(world: &World, script: &str) {
    let other = world.clone_as("other");
    world.sh_in(&other, &format!("{script}; git add -A; git commit -qm Meanwhile; git push -q"));
}

#[test]
fn a_green_and_approved_pull_request_is_merged_by_the_runner() {
    let world = World::with_config(&format!("setup = \"echo setup $PWD >>$SHARED/ran\"\n{GATED}"));
    let handover = r#"conveyor-agent tool post_to_chat '{"message": "Mind the cache."}'"#;
    let reviewer =
        format!("echo $PWD $(git rev-parse HEAD) >$SHARED/reviewed; ! touch new && {APPROVE}");

    let report = merged(&world, &roles(&format!("{BUILDER}; {handover}"), &reviewer), 0);

    assert_eq!(
        (&report["outcome"], &report["notes"]),
        (&json!("merged"), &json!("Mind the cache."))
    );
    assert_eq!(report["merge_commit"], world.remote_git("rev-parse main"));
    assert_eq!(report["head"], world.remote_git("rev-parse main^2"));
    assert_eq!(world.card("do-the-thing")["status"], "ReviewLive");
    let own = world.repo.display().to_string();
    for elsewhere in [world.shared_text("reviewed"), world.shared_text("ran")] {
        assert!(elsewhere.lines().count() == 1 && !elsewhere.contains(&own), "{elsewhere}");
    }
    assert_has(world.shared_text("reviewed"), report["head"].as_str().unwrap());
    assert_eq!((world.git("worktree list | wc -l"), world.processes()), ("1".to_owned(), vec![]));
    let again = start(&world, SAME_CARD, "merged", "false").finish().json(0);
    assert_eq!(again["merge_commit"], report["merge_commit"]);
}

#[test]
fn with_no_remote_the_merge_lands_on_the_persons_own_base() {
    let world = World::with_config(GATED);
    world.git("remote remove origin");
    let report = merged(&world, &roles(BUILDER, APPROVE), 0);
    assert_eq!(report["merge_commit"], world.git("rev-parse HEAD"));
    assert_eq!(world.git("status --short --branch; cat file"), "## main\nline");
}

#[test]
fn until_green_stops_before_the_merge() {
    let world = World::with_config(GATED);
    let report = start(&world, NEW_CARD, "green", &roles(BUILDER, APPROVE)).finish().json(0);
    assert_eq!(
        (&report["outcome"], world.remote_git("rev-list --count main")),
        (&json!("green"), "1".into())
    );
}

#[test]
fn each_reason_to_hold_leaves_the_merge_to_a_person() {
    let critical = format!(
        r#"{BUILDER}; conveyor-agent tool update_task_properties '{{"risk": "critical"}}'"#
    );
    let cases = [
        ("", BUILDER, APPROVE, "", "no CI"),
        (GATED, BUILDER, "true", "", "no verdict"),
        (GATED, BUILDER, "exit 1", "", "no verdict"),
        (
            GATED,
            BUILDER,
            r#"conveyor-agent tool ask_user '{"question": "Is it?"}'"#,
            "",
            "no verdict",
        ),
        (GATED, &critical, APPROVE, "", "risk is critical"),
        (GATED, BUILDER, APPROVE, "Needs-Review", "label Needs-Review"),
    ];
    for (config, builder, reviewer, label, reason) in cases {
        let world = World::with_config(config);
        world.json(&["card", "new", "Do the thing", "--mode", "building", "--label", label]);
        assert_held(
            &start(&world, SAME_CARD, "merged", &roles(builder, reviewer)).finish().json(3),
            reason,
        );
        assert_eq!(world.remote_git("rev-list --count main"), "1");
        assert_eq!(world.card("do-the-thing")["status"], "ReviewPR");
    }
}

#[test]
fn a_remote_that_protects_its_base_holds_the_merge() {
    let world = World::with_config(&format!("review = false\n{GATED}"));
    world.write(
        world.origin.join("hooks/update"),
        "#!/bin/sh\n[ $1 != refs/heads/main ] || { echo ask first; exit 1; }",
    );
    assert_held(&merged(&world, &roles(BUILDER, "touch $SHARED/reviewed"), 3), "ask first");
    assert!(!world.shared.join("reviewed").exists());
}

#[test]
fn requested_changes_wake_the_builder_and_the_new_head_is_reviewed_afresh() {
    let world = World::with_config(GATED);
    let picky = format!(
        r#"cat $CONVEYOR_PROMPT_FILE >>$SHARED/briefs
        [ $(wc -l <file) = 2 ] && {APPROVE} && exit
        conveyor-agent tool submit_review '{{"verdict": "request_changes", "body": "One more line."}}'"#
    );

    assert_eq!(merged(&world, &roles(BUILDER, &picky), 0)["outcome"], "merged");

    assert_has(world.shared_text("prompt.2"), "One more line.");
    assert_eq!((turns(&world), world.remote_git("show main:file")), (2, "line\nline".to_owned()));
    let briefs = world.shared_text("briefs");
    assert_eq!(
        (briefs.matches("Review this card").count(), briefs.contains("One more")),
        (2, false)
    );
}

#[test]
fn rounds_are_bounded_and_then_a_person_is_asked() {
    let world = World::with_config(&format!("rounds = 2\n{GATED}"));
    let never =
        r#"conveyor-agent tool submit_review '{"verdict": "request_changes", "body": "No."}'"#;
    assert_has(&merged(&world, &roles(BUILDER, never), 4)["reason"], "After 2 rounds");
    assert_eq!((turns(&world), &world.card("do-the-thing")["status"]), (3, &json!("Open")));
}

#[test]
fn a_base_that_breaks_the_merge_result_or_conflicts_wakes_the_builder_with_it_merged() {
    let cases = [
        ("touch broken", "git rm -q broken", "is red"),
        ("echo theirs >file", "echo both >file", "conflicts in file"),
    ];
    for (meanwhile, fix, told) in cases {
        let world = World::with_config(GATED);
        let builder = format!(
            "if [ -e $SHARED/turns ]; then cp $CONVEYOR_PROMPT_FILE $SHARED/woken; {fix}; exit; fi; {BUILDER}"
        );
        let reviewer = format!("{}; {APPROVE}", World::pause("reviewing"));
        let run = start(&world, NEW_CARD, "merged", &roles(&builder, &reviewer));
        world.wait_for_shared("reviewing");

        push_to_main(&world, meanwhile);
        world.release("reviewing");

        assert_eq!(run.finish().json(0)["outcome"], "merged");
        assert_has(world.shared_text("woken"), told);
        assert_eq!(world.remote_git("ls-tree --name-only main"), "README.md\nconveyor.toml\nfile");
    }
}

#[test]
fn a_run_that_is_killed_while_it_waits_merges_once_when_resumed() {
    let world = World::with_config(GATED);
    let script = roles(BUILDER, &format!("{}; {APPROVE}", World::pause("reviewing")));
    let run = start(&world, NEW_CARD, "merged", &script);
    world.wait_for_shared("reviewing");
    run.signal(libc::SIGKILL);
    run.finish();
    let resumed = start(&world, SAME_CARD, "merged", &script);
    world.release("reviewing");

    assert_eq!(resumed.finish().json(0)["pull_request"]["number"], 1);

    assert_eq!(
        (turns(&world), world.remote_git("rev-list --count --merges main")),
        (1, "1".to_owned())
    );
    assert_eq!(world.git("status --short --branch"), "## main");
}

#[test]
fn status_follows_what_a_person_does_on_the_forge() {
    let world = World::new();
    world.remote_git("branch dev main");
    let status = |card| world.card(card)["status"].clone();
    for title in ["One", "Two"] {
        start(&world, &[title, "--mode", "building", "--base", "dev"], "pr", "echo hi >file")
            .finish()
            .json(0);
    }
    assert_eq!(status("one"), "ReviewPR");

    world.remote_git("branch -D conveyor/two; git branch -f dev conveyor/one");
    assert_eq!([status("one"), status("two")], ["ReviewDev", "Open"]);
    world.remote_git("update-ref refs/heads/main dev");
    assert_eq!(world.json(&["card", "list"])[0]["status"], "ReviewLive");
    assert_eq!(world.json(&["card", "complete", "one"])["status"], "Complete");

    let reopened = start(&world, &["--card", "two"], "pr", "echo more >other").finish().json(0);
    assert_eq!(reopened["pull_request"]["number"], 3);
}

#[test]
fn a_served_board_reviews_and_leaves_the_merge_to_a_person() {
    let world = World::with_config(GATED);
    world.set("CONVEYOR_POLL_INTERVAL", "50ms");
    let board = Served::start(&world);
    let launch = board.new_card(&world, "building");
    let _pod = launch.start_pod(&world, "pod", &roles(BUILDER, APPROVE));

    let card = launch
        .wait_for_card(&world, "green", |card| card["pullRequest"]["standing"]["is"] == "green");

    assert_eq!(card["pullRequest"]["review"]["verdict"], "approve");
    assert_eq!(world.remote_git("rev-list --count main"), "1");
    world.remote_git(&format!("update-ref refs/heads/main {}", World::BRANCH));
    launch.wait_for_card(&world, "the merge", |card| card["status"] == "ReviewLive");
}

#[test]
fn a_squash_by_hand_is_a_merge() {
    let world = World::with_config(GATED);
    start(&world, NEW_CARD, "pr", BUILDER).finish().json(0);
    world.git(&format!("merge -q --squash {}", World::BRANCH));
    world.commit_and_push("Squashed");

    let report = start(&world, SAME_CARD, "merged", "false").finish().json(0);

    assert_eq!(report["merge_commit"], world.git("rev-parse main"));
    assert_eq!(world.remote_git("rev-parse main"), world.git("rev-parse main"));
}

#[test]
fn nothing_is_merged_over_a_builder_whose_turn_was_interrupted() {
    let world = World::with_config(GATED);
    let builder = format!("{BUILDER}; [ $(wc -l <file) != 2 ] || {{ {}; }}", World::pause("turn"));
    let reviewer = format!("{}; {APPROVE}", World::pause("review"));
    let run = start(&world, NEW_CARD, "merged", &roles(&builder, &reviewer));
    world.wait_for_shared("review");
    world.json(&["card", "say", "do-the-thing", "One more line."]);
    world.wait_for_shared("turn");
    world.interrupt("do-the-thing");
    run.wait_for_log("interrupted");

    world.release("review");
    // The look that dismisses the reviewer is the one that would have merged.
    wait_until("the reviewer dismissed", || {
        world.card("do-the-thing")["sessions"][1]["live"] == false
    });
    assert_eq!(world.card("do-the-thing")["pullRequest"]["standing"]["on"], "the builder");

    world.json(&["card", "say", "do-the-thing", "Go on."]);
    assert_eq!(run.finish().json(0)["outcome"], "merged");
    assert_eq!(world.remote_git("show main:file"), "line\nline\nline");
}

#[test]
fn a_card_that_a_person_completes_in_review_is_not_said_to_have_needed_no_code() {
    let world = World::with_config(GATED);
    let run = start(&world, NEW_CARD, "merged", &roles(BUILDER, &World::pause("reviewing")));
    world.wait_for_shared("reviewing");

    world.json(&["card", "complete", "do-the-thing"]);

    assert_has(run.finish().stderr, "completed: by a person's word");
}
