//! A result comes once, whatever is killed on its way.

use super::*;
use crate::rig::signal;

/// The pid of the daemon with this runner mode.
fn daemon(world: &World, mode: &str) -> i32 {
    let mark = format!("CONVEYOR_MODE={mode}\0");
    world.processes().into_iter().find(|(_, environment)| environment.contains(&mark)).unwrap().0
}

fn paused_in_a_worktree() -> String {
    let task = format!("echo once >>log; {}; echo Finished.", World::pause("working"));
    agent(&start_in("side", &task), "date >done")
}

#[track_caller]
fn assert_one_result(world: &World) {
    let heard = heard(world);
    assert_eq!(heard.len(), 1, "{heard:?}");
    assert_has(&heard[0], "uncommitted files: log\n");
    assert_has(&heard[0], "Finished.");
}

#[test]
fn the_result_comes_once_after_a_kill_of_either_daemon() {
    for victim in ["subagent", "task"] {
        let world = World::new();
        let run = world.start_build(&paused_in_a_worktree());
        let first = world.wait_for_shared("working");
        wait_until_parent_is_idle(&world);

        signal(daemon(&world, victim), libc::SIGKILL);
        wait_until("its second start", || world.wait_for_shared("working") != first);
        world.release("working");

        assert_eq!(run.finish().json(0)["outcome"], "pr_open");
        assert_one_result(&world);
    }
}

#[test]
fn a_resumed_run_takes_up_its_subagents_in_their_worktrees() {
    for stop in [libc::SIGINT, libc::SIGKILL] {
        let (world, script) = (World::new(), paused_in_a_worktree());
        let run = world.start_build(&script);
        world.wait_for_shared("working");
        wait_until_parent_is_idle(&world);
        run.signal(stop);
        run.finish();
        wait_until("the pod's end", || world.processes().is_empty());

        world.release("working");
        world.json(&["run", "--card", "do-the-thing", "--agent-command", &script]);

        assert_one_result(&world);
        let tree = &world.json(&["worktree", "list"])[0];
        assert_eq!(world.sh_in(tree["path"].as_str().unwrap().as_ref(), "cat log"), "once\nonce");
    }
}

#[test]
fn a_result_that_its_parent_never_took_waits_for_the_next_run() {
    let world = World::new();
    let first = format!("{}; {}", start("echo Finished."), World::pause("busy"));
    let script = agent(&first, "date >done");
    let run = world.start_build(&script);
    world.wait_for_shared("busy");
    wait_until("the result", || world.chat("do-the-thing").contains("Finished."));
    run.signal(libc::SIGINT);
    run.finish();

    world.json(&["run", "--card", "do-the-thing", "--agent-command", &script]);

    assert_eq!(heard(&world), ["subagent-1 is done.\n\nIt says:\nFinished.\n"]);
}

#[test]
fn a_result_given_while_the_board_is_away_comes_once_it_is_back() {
    let world = World::new();
    let board = Served::start(&world);
    let launch = board.new_card(&world, "building");
    let _pod = launch.start_pod(&world, "pod", &paused_in_a_worktree());
    world.wait_for_shared("working");

    drop(board);

    world.release("working");
    wait_until("its snapshot", || world.remote_git("branch").contains("conveyor-wip/side"));
    let _board = Served::start(&world);

    launch.wait_for_card(&world, "a pull request", |card| card["status"] == "ReviewPR");
    assert_one_result(&world);
}

#[test]
fn a_worktree_comes_back_from_its_snapshot_in_another_pod() {
    let world = World::with_config("setup = 'date >installed'");
    world.set("CONVEYOR_SNAPSHOT_INTERVAL", "100ms");
    let board = Served::start(&world);
    let launch = board.new_card(&world, "building");
    let task = format!(
        "[ -e loose ] && exec ls; date >kept; git add kept; git commit -qm Kept; date >loose; {}",
        World::pause("working")
    );
    let script = agent(&start_in("side", &task), "date >done");
    let _lost = launch.start_pod(&world, "first", &script);
    world.wait_for_shared("working");
    let saved = || world.sh_in(&world.origin, "git ls-tree --name-only conveyor-wip/side || :");
    wait_until("its snapshot", || saved().contains("loose"));
    assert!(!saved().contains("installed"));
    world.kill_all_but(Some(board.process.pid()));

    let _pod = launch.start_pod(&world, "second", &script);

    launch.wait_for_card(&world, "a pull request", |card| card["status"] == "ReviewPR");
    let heard = heard(&world);
    assert_eq!(heard.len(), 1, "{heard:?}");
    assert_has(&heard[0], " Kept\nchanged files: kept\nuncommitted files: loose\n");
    assert_has(&heard[0], "installed");
    assert!(!world.remote_git("branch").contains(" side"));
}

#[test]
fn a_parent_in_another_pod_finds_finished_work_and_its_snapshot_goes_once_it_is_pushed() {
    let world = World::new();
    let board = Served::start(&world);
    let launch = board.new_card(&world, "building");
    let task = start_in("side", "date >kept; git add kept; git commit -qm Kept");
    let script = agent(&format!("{task}; {}", World::pause("busy")), ":");
    let _lost = launch.start_pod(&world, "first", &script);
    wait_until("the result", || world.chat(&launch.card).contains("subagent-1 is done"));
    assert_has(world.remote_git("branch"), "conveyor-wip/side");
    world.kill_all_but(Some(board.process.pid()));

    let merge = r#"cat "$CONVEYOR_PROMPT_FILE" >>$SHARED/told; git merge -q side"#;
    let _pod = launch.start_pod(&world, "second", merge);

    launch.wait_for_card(&world, "a pull request", |card| card["status"] == "ReviewPR");
    assert_has(world.shared_text("told"), "on the branch side, is now at");
    assert_eq!(world.remote_git(&format!("diff --name-only main {}", World::BRANCH)), "kept");
    wait_until("the snapshot's removal", || !world.remote_git("branch").contains("side"));
}

#[test]
fn a_subagent_that_is_killed_after_giving_its_result_does_no_more_work() {
    let world = World::new();
    let done = tool("subagent_done", json!({ "summary": "Finished." }));
    let task = format!("date >log; echo ran >>$SHARED/runs; {done}; kill -9 $PPID");
    delegate(&world, &start_in("side", &task));
    assert_one_result(&world);
    assert_eq!(world.shared_text("runs"), "ran\n");
}
