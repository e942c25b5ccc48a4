//! Timers, signals, and processes that stray, crash or are orphaned.

use serde_json::json;

use crate::rig::node::{MAIN, NodeBoard, card};
use crate::rig::{Process, World, assert_has, signal, wait_for, wait_until};

/// A planner with a builder child that has written `new` and is in mid-turn.
fn building(prelude: &str) -> (World, NodeBoard, Process) {
    let (world, board) = (World::new(), NodeBoard::start(card(None)));
    board.spawn("b1", "task");
    let script = format!(
        "{prelude}; [ $CONVEYOR_ROLE = builder ] && echo hi >new && echo >$SHARED/wrote; {}",
        World::pause("$CONVEYOR_ROLE")
    );
    let pod = board.start_pod(&world, "plan", &script);
    world.wait_for_shared("planner");
    world.wait_for_shared("wrote");
    (world, board, pod)
}

fn saved(world: &World) -> String {
    world.remote_git(&format!("show conveyor-wip/{}:new", World::BRANCH))
}

/// A job that outlives the turn that starts it.
fn background_job() -> String {
    format!(
        "setsid sh -c '{}' & until [ -s $SHARED/job ]; do sleep 0.02; done",
        World::pause("job")
    )
}

#[test]
#[ignore = "needs real programs"]
fn a_silent_turn_outlasts_the_idle_timeout_and_is_ended_at_the_cap() {
    let (world, board) = (World::new(), NodeBoard::start(card(None)));
    world.set("CONVEYOR_IDLE_TIMEOUT", "10ms");
    world.set("CONVEYOR_STALL_TIMEOUT", "1s");
    let pod = board.start_pod(&world, "task", "sleep 1000");
    assert_has(board.wait_for_status(MAIN, "failed", 1), "no progress for 1s");
    board.wait_for_chat(MAIN, "sleep");
    assert_eq!(pod.finish().code, Some(0));
}

#[test]
#[ignore = "needs real programs"]
fn a_background_job_holds_the_pod_until_it_ends() {
    let (world, board) = (World::new(), NodeBoard::start(card(None)));
    world.set("CONVEYOR_IDLE_TIMEOUT", "50ms");
    let mut pod = board.start_pod(&world, "plan", &background_job());
    assert_has(pod.wait_for_log("shutdown deferred"), "BackgroundJob");
    assert!(pod.is_running());
    world.release("job");
    assert_eq!(pod.finish().code, Some(0));
}

#[test]
#[ignore = "needs real programs"]
fn a_background_job_is_ended_and_named_at_the_cap() {
    let (world, board) = (World::new(), NodeBoard::start(card(None)));
    world.set("CONVEYOR_IDLE_TIMEOUT", "50ms");
    world.set("CONVEYOR_STALL_TIMEOUT", "3s");
    assert_eq!(board.start_pod(&world, "plan", &background_job()).finish().code, Some(0));
    assert_has(board.wait_for_chat(MAIN, "left running"), "sh");
    assert_eq!(world.processes(), []);
}

#[test]
#[ignore = "needs real programs"]
fn a_stop_ends_every_descendant_and_nothing_else() {
    let (world, board) = (World::new(), NodeBoard::start(card(None)));
    let stray = format!("trap \"\" TERM HUP; {}", World::pause("stray"));
    let script = format!("(env -i SHARED=$SHARED setsid sh -c '{stray}' &); sleep 1000");
    let pod = board.start_pod(&world, "task", &script);
    world.wait_for_shared("stray");
    let bystander = Process::start(world.program("sleep").arg("1000"));
    board.tell(MAIN, "session:stop", "stop");
    assert_eq!(pod.finish().code, Some(0));
    let left: Vec<_> = world.processes().iter().map(|(pid, _)| *pid).collect();
    assert_eq!(left, [bystander.pid()]);
}

#[test]
#[ignore = "needs real programs"]
fn as_pid_1_it_reaps_orphans_keeps_exit_codes_and_heeds_sigterm() {
    let (world, board) = (World::new(), NodeBoard::start(card(None)));
    let script = "echo $PPID >$SHARED/parent; for n in $(seq 200); do (false &); done; exit 7";
    let daemon = board.pod(&world, "task");
    let mut unshare = world.program("unshare");
    unshare.args(["--map-root-user", "--pid", "--fork", "--mount-proc"]).arg(daemon.get_program());
    unshare.envs(daemon.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let pod = Process::start(unshare.env("CONVEYOR_AGENT_COMMAND", script));
    pod.wait_for_log("connected");

    assert_has(board.wait_for_status(MAIN, "failed", 1), "exit status: 7");
    assert_eq!(world.shared_text("parent"), "1\n");
    let children =
        |pid: &str| std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    let init = children(&pod.pid().to_string());
    wait_until("the last zombie go", || children(init.trim()).is_empty());
    signal(init.trim().parse().unwrap(), libc::SIGTERM);
    assert_eq!(pod.finish().code, Some(0));
}

#[test]
#[ignore = "needs real programs"]
fn children_of_a_killed_main_process_save_and_end() {
    let (world, board, pod) = building("true");
    pod.signal(libc::SIGKILL);
    pod.finish();
    assert_eq!(saved(&world), "hi");
    board.wait_for_status("b1", "interrupted", 1);
    wait_until("every process end", || world.processes().is_empty());
}

#[test]
#[ignore = "needs real programs"]
fn sigterm_stops_even_deaf_agents_and_flushes_work_and_events() {
    let (world, board, pod) = building("trap '' TERM HUP INT");
    pod.signal(libc::SIGTERM);
    assert_eq!(pod.finish().code, Some(0));
    assert_eq!(saved(&world), "hi");
    for session in [MAIN, "b1"] {
        assert_eq!(board.seen(session, "stored").last().unwrap()["status"], json!("interrupted"));
    }
    assert_eq!(world.processes(), []);
}

#[test]
#[ignore = "needs real programs"]
fn a_child_that_keeps_crashing_is_restarted_three_times_and_then_reported() {
    let (world, board) = (World::new(), NodeBoard::start(card(None)));
    board.spawn("b1", "task");
    let script = "[ $CONVEYOR_ROLE = builder ] || exit 0; echo $PPID >>$SHARED/daemons; sleep 1000";
    let pod = board.start_pod(&world, "plan", script);
    for life in 0..4 {
        let daemon =
            wait_for("a restart", || world.shared_text("daemons").lines().nth(life)?.parse().ok());
        signal(daemon, libc::SIGKILL);
    }
    assert_has(board.wait_for_nth(MAIN, "reportBuilderSpawnFailure", 1), "crashed 4 times");
    wait_until("its agents end", || world.processes().iter().all(|(pid, _)| *pid == pod.pid()));
}
