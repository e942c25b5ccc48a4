//! Packs that people change while they run, between runs, and after they have ended.

use super::*;

fn files(world: &World, branch: &str) -> String {
    world.remote_git(&format!("ls-tree --name-only {branch} | grep txt | xargs"))
}

/// A pack of two, with nothing between them.
fn make_pair(world: &World, second_plan: &str) -> String {
    let pack = new_card(world, "Feature", &[]);
    new_child(world, "First", "Write its file.");
    new_child(world, "Second", second_plan);
    pack
}

fn merged(world: &World, what: &[&str]) -> Value {
    world.json(&[&["run", "--until", "merged", "--agent-command", AGENT], what].concat())
}

fn merging_world() -> World {
    World::with_config("gates = [\"true\"]\nreview = false")
}

#[test]
fn a_mended_child_hears_what_was_said_to_it_and_leaves_the_skipped_list() {
    let world = World::new();
    make_pair(&world, "TBD");
    run(&world).finish().json(0);
    assert_has(&world.card(PACK)["pullRequest"]["body"], "Second (second)");

    world.json(&["card", "say", "second", "Make it blue."]);
    world.json(&["card", "edit", "second", "--plan", "Write its file."]);
    before(&world, "second", "cp $CONVEYOR_PROMPT_FILE $SHARED/heard");
    run(&world).finish().json(0);

    assert_has(world.shared_text("heard"), "Make it blue.");
    let body = world.card(PACK)["pullRequest"]["body"].to_string();
    assert!(!body.contains("Skipped"), "{body}");
}

#[test]
fn a_child_that_a_merged_pack_left_out_is_a_card_into_the_base() {
    let world = merging_world();
    make_pair(&world, "TBD");
    let waiting = &merged(&world, &["--queue"])["waiting"];
    assert_has(&waiting[0]["reason"], "left out of feature, since it has too thin a plan");

    world.json(&["card", "edit", "second", "--plan", "Write its file."]);
    new_child(&world, "Late", "Write its file.");
    merged(&world, &["--queue"]);

    assert_eq!(files(&world, "main"), "first.txt late.txt second.txt");
    assert_eq!(statuses(&world), "ReviewLive ReviewLive ReviewLive");
}

#[test]
fn a_child_that_is_cancelled_in_its_turn_is_set_aside_and_the_pack_goes_on() {
    let world = World::new();
    let board = Served::start(&world);
    let launch = board.claim(&world, &make_pair(&world, "Write its file."));
    let open = r#"conveyor-agent tool create_pull_request '{"title": "First", "body": ""}'"#;
    let pause = World::pause("first");
    before(&world, "first", &format!("touch first.txt; {pause}; {open} 2>$SHARED/refusal"));
    let _pod = launch.start_pod(&world, "pod", AGENT);
    world.wait_for_shared("first");

    world.json(&["card", "cancel", "first"]);
    world.release("first");

    wait_for_pull_request(&world);
    assert_has(world.shared_text("refusal"), "End your turn");
    assert_eq!(files(&world, BRANCH), "second.txt");
    assert_has(world.chat(PACK), "What first left behind is kept as");
}

#[test]
fn a_failed_child_that_is_put_after_another_waits_for_it() {
    let world = World::new();
    make_pair(&world, "Write its file.");
    before(&world, "first", "touch half.txt; exit 3");
    run(&world).finish().json(1);

    before(&world, "first", "");
    world.json(&["card", "edit", "first", "--after", "second"]);
    run(&world).finish().json(0);

    assert_eq!(turns(&world), "first second first");
    assert_eq!(files(&world, BRANCH), "first.txt second.txt");
}

#[test]
fn a_child_is_built_on_the_outside_card_that_it_comes_after() {
    for fans_out in [false, true] {
        let world = merging_world();
        world.set("CONVEYOR_AGENT_COMMAND", AGENT);
        let _board = fans_out.then(|| fan_out::serve(&world, &[]));
        new_card(&world, "Feature", &[]);
        new_card(&world, "Other", &["--plan", "Write its file."]);
        new_card(&world, "First", &["--parent", PACK, "--plan", "Use other.", "--after", "other"]);
        world.git(&format!("push -q origin main:{BRANCH}"));
        merged(&world, &["--card", "other"]);

        let start: &[_] =
            if fans_out { &["card", "start", "--fan-out"] } else { &["run", "--card"] };
        world.json(&[start, &[PACK]].concat());

        wait_for_pull_request(&world);
        assert_eq!(world.remote_git(&format!("show {BRANCH}:first.txt")), "other.txt");
    }
}

#[test]
fn a_child_that_a_stopped_fan_out_left_in_review_is_landed_by_a_local_run() {
    let world = World::new();
    let agent = format!(
        r#"{AGENT}; conveyor-agent tool create_pull_request '{{"title": "First", "body": ""}}'; {}"#,
        World::pause("opened")
    );
    world.set("CONVEYOR_AGENT_COMMAND", &agent);
    let _board = fan_out::serve(&world, &[]);
    new_card(&world, "Feature", &[]);
    new_child(&world, "First", "Write its file.");
    world.json(&["card", "start", PACK, "--fan-out"]);
    world.wait_for_shared("opened");
    world.json(&["card", "stop", PACK]);
    let is_over =
        |card| world.card(card)["sessions"].to_string().matches("\"live\":true").count() == 0;
    wait_until("both pods end", || is_over(PACK) && is_over("first"));
    assert_eq!(statuses(&world), "ReviewPR");

    assert_eq!(run(&world).finish().json(0)["skipped"], json!([]));

    assert_eq!((&*turns(&world), &*files(&world, BRANCH)), ("first", "first.txt"));
}

#[test]
fn a_message_for_the_child_in_hand_reaches_a_run_in_another_process() {
    let world = World::new();
    world.git("remote remove origin");
    make_pair(&world, "TBD");
    before(&world, "first", &format!("cp $CONVEYOR_PROMPT_FILE heard; {}", World::pause("first")));
    let run = run(&world);
    world.wait_for_shared("first");

    world.json(&["card", "say", "first", "Make it blue."]);
    world.release("first");

    run.finish().json(0);
    assert_has(world.git(&format!("show {BRANCH}:heard")), "Make it blue.");
}
