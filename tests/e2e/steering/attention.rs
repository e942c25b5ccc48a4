//! What a served board tells a person about a pull request, whatever becomes of its pod.

use super::*;
use crate::rig::{signal, wait_for};

/// Starts "Do the thing" on a board that launches its own pods.
fn serve_and_start(world: &World, agent: &str) -> Served {
    world.set("CONVEYOR_AGENT_COMMAND", agent);
    let board = Served::launching(world, &[]);
    world.json(&["card", "new", "Do the thing"]);
    world.json(&["card", "start", "do-the-thing"]);
    board
}

#[track_caller]
fn wait_for_card(world: &World, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    wait_for(what, || Some(world.card("do-the-thing")).filter(&holds))
}

fn live_roles(card: &Value) -> Vec<&str> {
    let live = card["sessions"].as_array().unwrap().iter().filter(|one| one["live"] == true);
    live.map(|session| session["role"].as_str().unwrap()).collect()
}

fn stop(world: &World) -> Value {
    world.json(&["card", "stop", "do-the-thing"]);
    wait_for_card(world, "its pod gone", |card| live_roles(card).is_empty())
}

#[test]
fn a_card_that_is_yours_to_merge_still_is_once_its_pod_is_stopped() {
    let world = World::with_config("review = false");
    let _board = serve_and_start(&world, "[ $CONVEYOR_ROLE = planner ] || touch mine");
    let held = wait_for_card(&world, "a hold", |card| {
        card["needsYou"].as_str().is_some_and(|need| need.starts_with("Yours to merge"))
    });

    assert_eq!(stop(&world)["needsYou"], held["needsYou"]);
}

#[test]
fn a_pull_request_that_no_pod_looks_after_needs_a_person() {
    let world = World::new();
    let pause = World::pause("mending");
    let agent = format!(
        "if grep -q Mend $CONVEYOR_PROMPT_FILE; then {pause}; fi
         [ $CONVEYOR_ROLE != builder ] || touch mine"
    );
    let _board = serve_and_start(&world, &agent);
    wait_for_card(&world, "a hold", |card| card["pullRequest"]["standing"]["is"] == "held");
    world.json(&["card", "say", "do-the-thing", "Mend it."]);
    world.wait_for_shared("mending");

    assert_has(&stop(&world)["needsYou"], "Yours to review");
}

#[test]
fn a_branch_on_a_forge_that_we_do_not_speak_needs_a_person_to_open_its_pull_request() {
    let world = World::new();
    world.write("../ssh", "#!/bin/sh\nfor last; do :; done\nexec sh -c \"$last\"\n");
    world.git(&format!("config --global core.sshCommand {}/ssh", world.root.display()));
    world.git(&format!("remote set-url origin localhost:{}", world.origin.display()));

    assert_eq!(world.build("touch mine").json(3)["outcome"], "pushed");

    assert_has(&world.card("do-the-thing")["needsYou"], "open its pull request");
}

#[test]
fn a_reviewer_that_its_pod_cannot_run_gets_a_pod_of_its_own() {
    let world = World::with_config("gates = ['true']");
    let agent = r#"case $CONVEYOR_ROLE in
        builder) touch mine ;;
        review) echo $PPID >>$SHARED/reviewers
                [ $(wc -l <$SHARED/reviewers) -gt 4 ] || sleep 600
                conveyor-agent tool submit_review "{\"verdict\": \"approve\", \"body\": \"Saw $(ls mine)\"}" ;;
    esac"#;
    let _board = serve_and_start(&world, agent);

    for life in 0..4 {
        let daemon = || world.shared_text("reviewers").lines().nth(life)?.parse().ok();
        signal(wait_for("a reviewer", daemon), libc::SIGKILL);
    }

    let card = wait_for_card(&world, "green", |card| card["needsYou"] == "Ready to merge");
    assert_eq!(card["pullRequest"]["review"]["body"], "Saw mine");
    assert_has(world.chat("do-the-thing"), "The review session failed: it crashed 4 times");
    wait_for_card(&world, "no reviewer", |card| live_roles(card) == ["planner", "builder"]);
}
