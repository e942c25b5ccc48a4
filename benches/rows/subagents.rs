//! What a parent pays for a subagent: the delivery of its result, and the wait for it.

use std::fs;
use std::time::{Duration, SystemTime};

use crate::rig::{Process, World, wait_for, wait_until};
use crate::{RUNS, medians, row};

/// As published for pi-herdr-agents, and not measured here.
const PUBLISHED: &str = "pi-herdr-agents, as published";

/// Each of its turns starts a read-only subagent, which ends when the pipe is closed.
fn parent(world: &World, subagents: usize) -> Process {
    world.write(".conveyor/roles/reader.md", "---\nread-only: true\n---\n");
    world.commit_and_push("Add a role");
    world.sh_in(&world.shared, "mkfifo pipe");
    world.start_build(&format!(
        r#"[ $CONVEYOR_ROLE = builder ] || exec cat $SHARED/pipe
        echo >>$SHARED/turns; [ $(wc -l <$SHARED/turns) -le {subagents} ] || exec touch done
        conveyor-agent tool subagent '{{"task": "Wait.", "role": "reader"}}'"#
    ))
}

/// The times of the log's lines that have `text`.
fn logged(world: &World, text: &str) -> Vec<SystemTime> {
    let logs = fs::read_dir(world.state.join("logs")).into_iter().flatten().flatten();
    let log: String = logs.map(|log| fs::read_to_string(log.path()).unwrap()).collect();
    let time = |line: &str| {
        let at = line.split(' ').next()?.trim_start_matches(|c: char| c != '2');
        humantime::parse_rfc3339(&at[..=at.find('Z')?]).ok()
    };
    log.lines().filter(|line| line.contains(text)).filter_map(time).collect()
}

/// Returns the pipe once the subagent reads it and the parent has come to rest.
fn until_waiting(world: &World, turns: usize) -> fs::File {
    wait_until("an idle parent", || logged(world, "status=Idle").len() == turns);
    let pipe = fs::File::options().write(true).open(world.shared.join("pipe")).unwrap();
    std::thread::sleep(Duration::from_millis(200));
    pipe
}

/// From the end of the subagent's input, on which its program exits, to the parent's queue.
pub fn result() {
    let (world, mut turns) = (World::new(), 0);
    let run = parent(&world, RUNS + 1);
    let [ours, _] = medians(|_| {
        turns += 1;
        let pipe = until_waiting(&world, turns);
        let ended = SystemTime::now();
        drop(pipe);
        // Looking at the log would take one of the cores.
        std::thread::sleep(Duration::from_millis(50));
        let queued =
            wait_for("the result", || logged(&world, "result queued").get(turns - 1).copied());
        [queued.duration_since(ended).unwrap(); 2]
    });
    run.finish().json(0);
    row("A subagent's end to its parent's queue, ms", ours, (PUBLISHED, 3.2), "0.5");
}

/// Counts the runs of `git` and `sh`, through which the daemon starts all but its agents.
pub fn waiting() {
    // Longer than any of the daemon's periods.
    const SPAN: Duration = Duration::from_secs(60);
    let world = World::new();
    for program in ["git", "sh"] {
        let (real, shim) = (which::which(program).unwrap(), world.root.join("bin").join(program));
        let _ = fs::remove_file(&shim);
        world.write(shim, &format!("#!/bin/sh\necho >>$SHARED/launches; exec {real:?} \"$@\"\n"));
    }
    let run = parent(&world, 1);
    let pipe = until_waiting(&world, 1);
    let launches = || world.shared_text("launches").lines().count();
    let before = launches();
    std::thread::sleep(SPAN);
    let rate = (launches() - before) as f64 / SPAN.as_secs_f64();
    drop(pipe);
    run.finish().json(0);
    assert!(launches() > before, "the count does not see the daemon's git");
    row("Processes started while a parent waits, a second", rate, (PUBLISHED, 2.2), "0");
}
