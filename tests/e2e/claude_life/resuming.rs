//! A conversation goes on after a crash, a dormant spell, a restart and a move.

use serde_json::json;

use crate::claude::{BUILD, start_pod};
use crate::rig::model::{
    Model, Script, Step, bash, building, held, offered, open_pull_request, planning, say,
};
use crate::rig::node::MAIN;
use crate::rig::served::Served;
use crate::rig::{Process, World, assert_has, signal};

/// The world's Claude Code processes.
fn agents(world: &World) -> Vec<i32> {
    let is_agent = |pid: &i32| {
        std::fs::read_to_string(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|line| line.contains("--strict-mcp-config"))
    };
    world.processes().into_iter().map(|(pid, _)| pid).filter(is_agent).collect()
}

fn kill_agent(world: &World) {
    agents(world).into_iter().for_each(|pid| signal(pid, libc::SIGKILL));
}

/// A builder that writes half of its work, and is held. Then it finishes.
fn held_halfway(world: &World) -> Model {
    let halfway = bash("echo half >half.txt; echo remember-$((6*7))");
    Model::for_world(
        world,
        Script::builder([vec![halfway, held(say("Lost."))], building()].concat()),
    )
}

#[track_caller]
fn assert_went_on(world: &World, model: &Model) {
    assert_has(model.last_conversation(), "remember-42");
    let prompts = model.prompts();
    assert_eq!(prompts.len(), 2, "{prompts:?}");
    assert_has(&prompts[1], "has been resumed");
    assert_eq!(world.remote_git(&format!("show {}:half.txt", World::BRANCH)), "half");
}

#[test]
#[ignore = "needs real programs"]
fn a_killed_agent_resumes_its_own_transcript_and_its_command_is_ended() {
    let world = World::new();
    let first = bash("echo half >half.txt; echo remember-$((6*7))");
    let steps = [vec![first, bash(&World::pause("running"))], building()].concat();
    let model = Model::for_world(&world, Script::builder(steps));
    let run = world.start(BUILD);
    world.wait_for_shared("running");
    wait_for_transcript(&world.state, "remember-42");

    kill_agent(&world);

    assert_eq!(run.finish().json(0)["outcome"], "pr_open");
    assert_went_on(&world, &model);
    assert_eq!(world.processes(), []);
}

/// Claude Code writes its transcript a moment after the fact.
fn wait_for_transcript(state: &std::path::Path, text: &str) {
    let mut grep = std::process::Command::new("grep");
    grep.args(["-rq", "--include=*.jsonl", text]).arg(state);
    crate::rig::wait_until(text, || grep.status().unwrap().success());
}

#[test]
#[ignore = "needs real programs"]
fn an_agent_that_keeps_dying_is_given_up_on() {
    let world = World::new();
    let model = Model::for_world(&world, Script::builder(vec![held(say("Lost.")); 9]));
    let run = world.start(BUILD);

    for _ in 0..4 {
        model.wait_until_held();
        kill_agent(&world);
        model.release();
    }

    assert_has(&run.finish().json(1)["reason"], "crashed 4 times");
    assert_eq!(model.requests().len(), 4);
}

#[test]
fn a_killed_command_gets_its_prompt_again_a_bounded_number_of_times() {
    let dying = "head -1 $CONVEYOR_PROMPT_FILE >>$SHARED/turns; kill -9 $$";
    let world = World::new();
    assert_has(&world.build(dying).json(1)["reason"], "crashed 4 times");
    assert_eq!(world.shared_text("turns"), "Build this card.\n".repeat(4));

    let world = World::new();
    world.build(&format!("[ -e half.txt ] && exit; echo half >half.txt; {dying}")).json(0);
    assert_eq!(world.remote_git(&format!("show {}:half.txt", World::BRANCH)), "half");
}

#[test]
#[ignore = "needs real programs"]
fn a_dormant_agent_has_no_process_and_a_message_resumes_its_conversation() {
    let world = World::new();
    let more = vec![bash("echo off >flag.txt"), open_pull_request(), say("Changed.")];
    let model = Model::for_world(&world, Script::builder([building(), more].concat()));
    let (board, _pod) = start_pod(&world, "task", "building");
    let cost =
        || board.seen(MAIN, "stored").iter().rev().find_map(|e| e["costUsd"].as_f64()).unwrap();
    board.wait_for_status(MAIN, "dormant", 1);
    assert_eq!(agents(&world), [0; 0]);
    let first_cost = cost();

    board.message(MAIN, "m1", "Turn it off");

    board.wait_for_status(MAIN, "dormant", 2);
    assert_eq!(model.prompts()[1..], ["Turn it off"]);
    assert_has(model.last_conversation(), "Built.");
    assert_eq!(world.remote_git(&format!("show {}:flag.txt", World::BRANCH)), "off");
    // Both turns took three answers.
    assert!((cost() / first_cost - 2.0).abs() < 0.25, "{first_cost}, then {}", cost());
}

#[test]
#[ignore = "needs real programs"]
fn a_new_pod_on_another_path_resumes_from_the_boards_transcript() {
    let world = World::with_config("review = false");
    let model = held_halfway(&world);
    let board = Served::start(&world);
    let launch = board.new_card(&world, "building");
    let old = Process::start(&mut launch.pod(&world, "old"));
    model.wait_until_held();
    old.signal(libc::SIGTERM);
    old.finish();
    world.sh_in(&world.root, "rm -rf old old.state");

    let path = format!("névé 🚀/{}/new", "deep".repeat(50));
    let new = Process::start(&mut launch.pod(&world, path));

    launch.wait_for_status(&world, "dormant");
    assert_went_on(&world, &model);

    new.signal(libc::SIGTERM);
    new.finish();
    world.json(&["card", "say", &launch.card, "And again"]);
    let _third = Process::start(&mut launch.pod(&world, "third"));
    let request = model.wait_for_request("And again");
    assert_has(&request["messages"], "remember-42");
    assert_has(&request["messages"], "Built.");
    assert_eq!(model.prompts()[2..], ["And again"]);
}

#[test]
#[ignore = "needs real programs"]
fn run_card_resumes_the_conversation() {
    let world = World::new();
    let model = held_halfway(&world);
    let run = world.start(BUILD);
    model.wait_until_held();
    run.signal(libc::SIGINT);
    run.finish().json(130);

    world.finish(&["run", "--card", "do-the-thing", "--json"]).json(0);

    assert_went_on(&world, &model);
}

#[test]
#[ignore = "needs real programs"]
fn a_lost_transcript_is_told_of_and_the_message_follows_the_card() {
    let world = World::new();
    let model = Model::for_world(&world, Script::builder(vec![say("Forgotten.")]));
    let (board, old) = start_pod(&world, "plan", "chat");
    board.wait_for_status(MAIN, "idle", 1);
    old.signal(libc::SIGTERM);
    old.finish();
    world.sh_in(&world.state, "rm -r sessions/*/agent");
    board.message(MAIN, "m1", "Still there?");

    let _new = Process::start(&mut board.pod(&world, "plan"));

    board.wait_for_status(MAIN, "idle", 2);
    let prompts = model.prompts();
    assert_has(&prompts[0], "All of it.");
    assert_eq!(prompts[1..], ["Still there?"]);
    assert!(!model.last_conversation().contains("Forgotten."));
    let events = json!(board.seen(MAIN, "stored")).to_string();
    assert_eq!(events.matches("transcript is gone").count(), 1);
}

#[test]
#[ignore = "needs real programs"]
fn a_task_pod_on_an_auto_card_plans_read_only_and_restarts_its_agent_to_build() {
    let world = World::new();
    let planner = [vec![bash("touch early.txt")], planning()].concat();
    let script = Script { planner, builder: building(), ..Script::default() };
    let model = Model::for_world(&world, script);

    let (board, _pod) = start_pod(&world, "task", "auto");

    board.wait_for_status(MAIN, "dormant", 1);
    assert_eq!(world.remote_git(&format!("diff --name-only main {}", World::BRANCH)), "flag.txt");
    let (prompts, last) = (model.prompts(), model.requests().pop().unwrap());
    assert_has(&prompts[0], "Plan this card.");
    assert_has(&prompts[1], "Write the file.");
    assert_has(&last["system"], "its builder");
    assert!(!offered(&last).contains(&"mcp__conveyor__finish_planning"));
}

#[test]
fn a_builder_on_an_open_pull_request_takes_no_turn_until_a_message_comes() {
    let world = World::with_config("review = false");
    let script =
        "echo turn >>$SHARED/turns; cp $CONVEYOR_PROMPT_FILE $SHARED/prompt; echo on >flag.txt";
    let board = Served::start(&world);
    let launch = board.new_card(&world, "building");
    let old = launch.start_pod(&world, "old", script);
    launch.wait_for_status(&world, "dormant");
    old.signal(libc::SIGTERM);
    old.finish();

    let _new = launch.start_pod(&world, "new", script);

    launch.wait_for_status(&world, "dormant");
    assert_eq!(world.shared_text("turns"), "turn\n");
    world.json(&["card", "say", &launch.card, "Mind the gap"]);
    crate::rig::wait_until("the message", || {
        world.shared_text("prompt").ends_with("Mind the gap\n")
    });
    assert_has(world.shared_text("prompt"), "# Do the thing");
    assert_eq!(world.shared_text("turns"), "turn\nturn\n");
}

#[test]
#[ignore = "needs real programs"]
fn a_message_tries_again_after_a_failure() {
    let world = World::new();
    let steps = [vec![bash("echo remember-$((6*7))"), Step::Fail(500, vec![])], building()];
    let model = Model::for_world(&world, Script::builder(steps.concat()));
    let (board, _pod) = start_pod(&world, "task", "building");
    board.wait_for_status(MAIN, "failed", 1);

    board.message(MAIN, "m1", "Try again");

    board.wait_for_status(MAIN, "dormant", 1);
    assert_eq!(model.prompts()[1..], ["Try again"]);
    assert_has(model.last_conversation(), "remember-42");
}

#[test]
#[ignore = "needs real programs"]
fn a_transcript_that_was_torn_is_resumed_as_far_as_it_goes() {
    let world = World::new();
    let model =
        Model::for_world(&world, Script::builder([building(), vec![say("Here.")]].concat()));
    let (board, _pod) = start_pod(&world, "task", "building");
    board.wait_for_status(MAIN, "dormant", 1);
    let tear = r#"for f in sessions/*/agent/claude/projects/*/*.jsonl; do printf '{"type":"us' >>"$f"; done"#;
    world.sh_in(&world.state, tear);

    board.message(MAIN, "m1", "Still there?");
    board.wait_for_status(MAIN, "dormant", 2);
    board.message(MAIN, "m2", "And now?");

    board.wait_for_status(MAIN, "dormant", 3);
    assert_eq!(model.prompts()[1..], ["Still there?", "And now?"]);
}
