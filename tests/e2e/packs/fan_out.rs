//! A pod for each child, on the local launcher.

use super::*;

pub fn serve(world: &World, args: &[&str]) -> Served {
    world.set("CONVEYOR_POLL_INTERVAL", "50ms");
    Served::launching(world, args)
}

fn world_with(agent: &str) -> World {
    let world = World::with_config(r#"gates = ["true"]"#);
    world.set("CONVEYOR_AGENT_COMMAND", agent);
    world
}

#[test]
fn children_are_built_side_by_side_and_one_whose_pod_gave_up_gets_another() {
    let world = world_with(AGENT);
    world.set("CONVEYOR_PACK_EXECUTION", "fan-out");
    world.set("CONVEYOR_DORMANT_TIMEOUT", "2s");
    let _board = serve(&world, &[]);
    let log = world.root.join(format!("board/logs/{}.log", make_pack(&world)));
    before(&world, "first", &World::pause("first"));
    before(&world, "second", &format!("echo $PPID >$SHARED/pod; {}", World::pause("second")));

    world.json(&["card", "start", PACK]);

    world.wait_for_shared("first");
    world.wait_for_shared("second");
    assert_eq!(world.card(PACK)["sessions"][0]["role"], "coordinator");
    assert_has(world.finish(&["card", "start", "join"]).stderr, "let its parent finish");
    // The launcher takes a clean exit for the pod's last word.
    signal(world.wait_for_shared("pod").parse().unwrap(), libc::SIGTERM);
    wait_until("another pod", || turns(&world).matches("second").count() == 2);
    wait_until("the coordinator stay", || {
        std::fs::read_to_string(&log).unwrap().contains("FanOut")
    });
    world.release("first");
    world.release("second");
    wait_for_pull_request(&world);
    assert_built(&world, true);
    assert_has(world.chat(PACK), "Starting another pod for Second.");
    assert_eq!(turns(&world).split(' ').count(), 4);
}

#[test]
fn a_coordinator_hears_of_a_failure_and_can_retry_a_child_or_go_on_without_it() {
    let coordinator = r#"
        if [ $CONVEYOR_ROLE = coordinator ]; then
            touch written && echo written >>$SHARED/turns
            grep -q 'First.*held up' $CONVEYOR_PROMPT_FILE && rm $SHARED/first.sh &&
                conveyor-agent tool start_child_cloud_build '{"task_id": "first"}'
            grep -q 'Second.*held up' $CONVEYOR_PROMPT_FILE &&
                conveyor-agent tool stop_child_build '{"task_id": "second"}'
        fi"#;
    let world = world_with(&format!("{coordinator}\n{AGENT}"));
    let _board = serve(&world, &["--max-pods", "1"]);
    make_pack(&world);
    before(&world, "first", "exit 3");
    before(&world, "second", "exit 3");

    world.json(&["card", "start", PACK, "--fan-out"]);

    let pack = wait_for_pull_request(&world);
    assert_has(&pack["pullRequest"]["body"], "Second (second) was stopped");
    assert_eq!(world.remote_git(&format!("diff --name-only main {BRANCH}")), "first.txt");
    assert!(!turns(&world).contains("written"));
}

#[test]
fn stopping_the_pack_stops_its_children_and_starts_no_more() {
    let world = world_with(AGENT);
    let _board = serve(&world, &[]);
    make_pack(&world);
    BUILT.iter().for_each(|child| before(&world, child, &World::pause(child)));
    world.json(&["card", "start", PACK, "--fan-out"]);
    world.wait_for_shared("first");
    world.wait_for_shared("second");

    world.json(&["card", "stop", PACK]);

    wait_until("the board alone", || world.processes().len() == 1);
    assert_eq!(statuses(&world), "Open Open Open Open");
    assert_eq!(world.card(PACK)["status"], "Open");
}

#[test]
fn a_fan_out_needs_children_and_a_launcher() {
    let world = World::new();
    let _board = Served::start(&world);
    new_card(&world, "Alone", &[]);
    make_pack(&world);
    for (card, cause) in [("alone", "no children"), (PACK, "starts no pods")] {
        assert_has(world.finish(&["card", "start", card, "--fan-out"]).stderr, cause);
        assert_eq!(world.card(card)["sessions"], json!([]));
    }
}

#[test]
fn a_new_coordinator_waits_for_the_children_that_outlived_the_last_one() {
    let world = world_with(&format!("echo $PPID >$SHARED/$CONVEYOR_ROLE\n{AGENT}"));
    let _board = serve(&world, &[]);
    new_card(&world, "Feature", &[]);
    new_child(&world, "First", "Write its file.");
    before(&world, "first", &World::pause("first"));
    world.json(&["card", "start", PACK, "--fan-out"]);
    world.wait_for_shared("first");
    signal(world.wait_for_shared("coordinator").parse().unwrap(), libc::SIGTERM);
    wait_until("the pack at rest", || world.card(PACK)["status"] == "Open");
    std::fs::remove_file(world.shared.join("coordinator")).unwrap();

    world.json(&["card", "start", PACK, "--fan-out"]);
    world.wait_for_shared("coordinator");
    assert_eq!(world.card(PACK)["skipped"], json!([]));
    world.release("first");

    wait_for_pull_request(&world);
    assert_eq!((&*statuses(&world), &*turns(&world)), ("ReviewDev", "first"));
}

#[test]
fn a_pod_that_is_to_fan_out_on_a_board_with_no_launcher_names_the_setting() {
    let world = world_with(AGENT);
    let board = Served::start(&world);
    let launch = board.claim(&world, &make_pack(&world));
    world.set("CONVEYOR_PACK_EXECUTION", "fan-out");

    let ended = launch.start_pod(&world, "pod", AGENT).finish();

    assert_eq!(ended.code, Some(2));
    assert_has(&ended.stderr, "`serve` it with a launcher, or unset CONVEYOR_PACK_EXECUTION");
    assert!(!ended.stderr.contains("token"), "{}", ended.stderr);
}
