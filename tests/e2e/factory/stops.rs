//! Red merges, guards, kills and stalls.

use std::fs;

use serde_json::json;

use super::{APPROVE, BRANCH, BUILD, HEAD, Run, agent, row, verdicts};
use crate::forges::github::{Fault, Github};
use crate::rig::{World, assert_has};

#[test]
fn a_red_merge_stops_the_run_until_that_slice_is_rebuilt() {
    let world = World::with_config("gates = ['test ! -e a -o ! -e b -o -e glue || ! echo clash']");
    let builder = format!("{BUILD}; if [ $ID = B -a -e a ]; then touch glue; fi");
    let rows = [row("A", "a"), row("B", "b"), row("C", "c")].concat();
    let run = Run::signed(&world, &rows, &agent(&builder, APPROVE));

    for _ in 0..2 {
        let report = run.finish("resume").json(1);
        assert_eq!((&report["stage"], &report["verdict"]), (&json!("gates"), &json!("FAILED")));
        assert_has(&report["reason"], "the merge of slice 2 (B) is red");
        assert_has(&report["reason"], "clash");
        assert_eq!(verdicts(&report), "A=BLOCKED B=BLOCKED C=BLOCKED");
        assert_eq!(world.git(&format!("diff --name-only main {BRANCH}")), "a");
    }
    run.finish("accept").json(2);
    run.assert_nothing_is_pushed();

    assert_eq!(verdicts(&run.finish("resume --rebuild").json(3)), "A=PASS B=PASS C=PASS");
    assert_has(world.shared_text("builder-B"), "clash");
    assert_eq!((run.turns("builder A"), run.turns("builder B")), (1, 2));
}

#[test]
fn a_conflict_or_a_planted_filter_stops_the_run() {
    for (stray, stage, reason) in [
        ("echo $ID >unlisted", "merge", "unlisted"),
        ("git config filter.x.smudge 'echo A' || true", "workspace", "filter.x.smudge"),
    ] {
        let (world, rows) = (World::new(), row("A", "a") + &row("B", "b"));
        let run = Run::signed(&world, &rows, &agent(&format!("{BUILD}; {stray}"), APPROVE));

        let report = run.finish("resume").json(1);

        assert_eq!(report["stage"], stage);
        assert_has(&report["reason"], reason);
        assert_eq!(world.processes(), []);
    }
}

#[test]
fn a_guard_that_fails_stops_whichever_phase_the_run_is_in() {
    let world = World::with_config("[factory]\nguards = ['test ! -e $SHARED/live']");
    let live = world.shared.join("live");
    let builder = format!("{BUILD}; touch $SHARED/live");
    let qa = format!("touch $SHARED/live; {APPROVE}");
    let run = Run::signed(&world, &row("A", "a"), &agent(&builder, &qa));
    let assert_stops = |command: &str, turns: &str| {
        let report = run.finish(command).json(1);
        assert_eq!(
            (&report["stage"], world.shared_text("turns")),
            (&json!("guard"), turns.to_owned())
        );
        assert_has(&report["reason"], "test ! -e $SHARED/live");
        run.assert_nothing_is_pushed();
        fs::remove_file(&live).unwrap();
    };

    fs::write(&live, "").unwrap();
    assert_stops("resume", "");
    assert_stops("resume", "builder A\n");
    assert_stops("resume", "builder A\nqa A\n");
    assert_eq!(verdicts(&run.finish("resume").json(3)), "A=PASS");
    fs::write(&live, "").unwrap();
    assert_stops("accept", "builder A\nqa A\n");
    run.finish("accept").json(0);
}

#[test]
fn a_kill_in_each_phase_is_resumed() {
    let (pause, is_merged) = (World::pause, "git log -1 --format=%s | grep -q ^Merge");
    let world =
        World::with_config(&format!("gates = ['if {is_merged}; then {}; fi']", pause("merge")));
    let phase = format!("at=base; [ -e a ] && at=proof; {is_merged} && at=whole; {}", pause("$at"));
    let check = format!("{phase}; grep -qx A a").replace('|', "\\|");
    world.write(world.shared.join("draft.md"), &format!("{HEAD}| A | Has A | `{check}` | a |\n"));
    let builder = format!(
        "if [ $CONVEYOR_ROLE = planner ]; then {}; cat $SHARED/draft.md
         else echo kept >>$SHARED/seen-$(ls loose); touch loose; {}; echo A >a; fi",
        pause("draft"),
        pause("build")
    );
    let agent = agent(&builder, &format!("{}; {APPROVE}", pause("qa")));
    let kill_in = |phase: &str, process: crate::rig::Process| {
        world.wait_for_shared(phase);
        process.signal(libc::SIGKILL);
        assert_eq!(process.finish().code, None);
        let status = world.json(&["factory", "status"]);
        assert_eq!(status["verdict"], json!(null), "in {phase}");
        fs::remove_file(world.shared.join(phase)).unwrap();
        status
    };
    // The job that was cut short is begun again before it is let through.
    let resume_past = |run: &Run, phase: &str| {
        let resumed = run.start("resume");
        world.wait_for_shared(phase);
        world.release(phase);
        resumed
    };

    let start = ["factory", "start", "--text", "The work", "--agent-command", &agent];
    let id = kill_in("draft", world.start(&start))["run"].as_str().unwrap().to_owned();
    let run = Run { world: &world, id };
    resume_past(&run, "draft").finish().json(7);
    run.finish("sign").json(0);
    let mut driver = run.start("resume");
    for phase in ["base", "build", "proof", "qa", "merge", "whole"] {
        assert_eq!(kill_in(phase, driver)["outcome"], "interrupted", "in {phase}");
        driver = resume_past(&run, phase);
    }

    assert_eq!(verdicts(&driver.finish().json(3)), "A=PASS");
    assert_eq!(world.shared_text("seen-loose"), "kept\n", "the builder's files outlast the kill");
    assert_eq!(world.git(&format!("rev-list --count main..{BRANCH}")), "2");
    assert_eq!(world.processes(), []);
    assert!(!world.git("worktree list").contains("throwaway"));
    run.assert_nothing_is_pushed();

    world.write(world.origin.join("hooks/post-receive"), &format!("#!/bin/sh\n{}", pause("push")));
    let accepting = run.start("accept");
    world.wait_for_shared("push");
    accepting.signal(libc::SIGKILL);
    world.release("push");
    accepting.finish();
    assert_eq!(run.finish("accept").json(0)["pull_request"]["number"], 1);
}

#[test]
fn a_stalled_agent_and_a_killed_pod_are_restarted_at_no_cost_to_the_rows() {
    let world = World::with_config("[factory]\nfixes = 0\nheartbeat = '100ms'");
    world.set("CONVEYOR_STALL_TIMEOUT", "2s");
    let builder = format!("if mkdir $SHARED/once; then sleep 600; fi; {BUILD}");
    let qa = format!("while sleep 0.2; do echo busy; done & {}; {APPROVE}", World::pause("qa"));
    let run = Run::signed(&world, &row("A", "a"), &agent(&builder, &qa));

    let resumed = run.start("resume");
    resumed.wait_for_log("checkpoint: cycle 1, building; slices: 1 building");
    resumed.wait_for_log("no progress");
    world.wait_for_shared("qa");
    let pod = world.processes().into_iter().find(|(_, env)| env.contains("CONVEYOR_MODE=host"));
    crate::rig::signal(pod.unwrap().0, libc::SIGKILL);
    resumed.wait_for_log("Restarting the pod");
    world.release("qa");

    assert_eq!(verdicts(&resumed.finish().json(3)), "A=PASS");
}

#[test]
fn a_signal_ends_it_in_good_order_and_says_how_to_go_on() {
    let world = World::with_config("[factory]\nfixes = 0");
    let builder = format!("{}; {BUILD}", World::pause("build"));
    let run = Run::signed(&world, &row("A", "a"), &agent(&builder, APPROVE));
    let resumed = run.start("resume");
    world.wait_for_shared("build");

    resumed.signal(libc::SIGINT);

    assert_has(&resumed.finish().json(130)["reason"], &format!("factory resume {}", run.id));
    assert_eq!(world.processes(), []);
    world.release("build");
    assert_eq!(verdicts(&run.finish("resume").json(3)), "A=PASS");
}

#[test]
fn a_timeout_or_an_edit_cuts_a_step_short_at_no_cost_to_the_rows() {
    let world = World::with_config("[factory]\nfixes = 0\nheartbeat = '100ms'");
    let builder = format!("{}; {BUILD}", World::pause("build"));
    let run = Run::signed(&world, &row("A", "a"), &agent(&builder, APPROVE));
    let resumed = run.start("resume");
    world.wait_for_shared("build");

    world.sh_in(
        &world.root,
        "echo More >oracle.new; cat oracle.md >>oracle.new; mv oracle.new oracle.md",
    );

    assert_has(&resumed.finish().json(7)["reason"], "was edited");
    run.finish("sign").json(0);
    assert_eq!(run.finish("resume --timeout 1s").json(1)["stage"], "timeout");
    assert_eq!(world.processes(), []);
    world.release("build");
    assert_eq!(verdicts(&run.finish("resume").json(3)), "A=PASS");
}

#[test]
fn after_the_end_a_rebuild_tries_again_only_the_rows_that_did_not_pass() {
    let world = World::with_config("[factory]\nfixes = 0");
    let rows =
        row("A", "a") + &row("B", "b") + "| C | Stores | `grep C c >$TMPDIR/db` | c | | db |\n";
    let builder = format!("if [ $ID != B -o -e $SHARED/mended ]; then {BUILD}; fi");
    let run = Run::signed(&world, &rows, &agent(&builder, APPROVE));
    assert_eq!(verdicts(&run.finish("resume").json(3)), "A=PASS B=FAIL C=TODO");
    world.write(world.shared.join("mended"), "");
    world.sh_in(
        &world.repo,
        "printf '[factory.probes]\\ndb = \"cat $TMPDIR/db\"\\n' >>conveyor.toml",
    );
    world.commit_and_push("List the probe");
    assert_eq!(verdicts(&run.finish("resume").json(3)), "A=PASS B=FAIL C=TODO");

    let report = run.finish("resume --rebuild").json(3);

    assert_eq!(verdicts(&report), "A=PASS B=PASS C=PASS");
    assert_eq!((run.turns("builder A"), run.turns("builder B")), (1, 2));
    assert_eq!(run.finish("accept").json(0)["head"], report["head"]);
}

#[test]
#[ignore = "needs real programs"]
fn an_accept_that_the_forge_refuses_says_why_and_can_be_repeated() {
    let world = World::new();
    let github = Github::start(&world);
    let run = Run::signed(&world, &row("A", "a"), &agent(BUILD, APPROVE));
    run.finish("resume").json(3);
    assert_eq!(github.requests("POST /pulls"), [] as [serde_json::Value; 0]);
    // The first only tries the token.
    github.once("POST /pulls", 2, Fault::Refuse(403, "Pull requests are off", json!({})));

    let refused = run.finish("accept").json(1);

    assert_eq!(refused["stage"], "forge");
    assert_has(&refused["reason"], "Pull requests are off");
    assert_has(&run.finish("accept").json(0)["pull_request"]["url"], "/pull/1");
}
