//! What keeps a run or a queue from starting, what stops it, and what does not.

use super::*;

#[test]
fn an_unknown_agent_name_is_refused_before_a_card_is_made_or_claimed() {
    let world = World::with_config("[agents.careful]");
    let run = |args: &[&str]| {
        world.finish(&[&["run", "--json", "--agent-command", "touch file"], args].concat()).json(2)
    };
    assert_has(&run(&["Do it", "--agent-name", "carful"])["reason"], "use one of: careful");
    assert_eq!(world.json(&["card", "list"]), json!([]));

    world.json(&["card", "new", "Do it", "--agent-name", "gone"]);
    assert_has(&run(&["--card", "do-it"])["reason"], "gone");
    assert_eq!(world.chat("do-it"), "");
}

#[test]
fn a_run_whose_turn_is_interrupted_waits_for_a_message() {
    let open =
        r#"echo one >file; conveyor-agent tool create_pull_request '{"title": "t", "body": ""}'"#;
    for first in ["echo one >file", open] {
        let (world, pause) = (World::new(), World::pause("turn"));
        let run = world.start_build(&format!(
            "if [ -e file ]; then cat $CONVEYOR_PROMPT_FILE >>file; else {first}; {pause}; fi"
        ));
        world.wait_for_shared("turn");

        world.interrupt("do-the-thing");
        run.wait_for_log("waiting for a message");
        world.json(&["card", "say", "do-the-thing", "two"]);

        assert_eq!(run.finish().json(0)["outcome"], "pr_open");
        assert_eq!(world.remote_git(&format!("show {}:file", World::BRANCH)), "one\ntwo");
    }
}

#[test]
fn what_would_refuse_every_card_refuses_the_queue() {
    let world = World::new();
    with_cards(&world, &["a", "b"]);
    let reason = |args: &[&str]| start(&world, args, "").finish().json(2)["reason"].take();
    assert_has(reason(&["--agent-name", "gone"]), "no agent named");
    assert_has(reason(&["--base", "gone"]), "does not exist");
    assert_has(reason(&["--mode", "chat"]), "needs a person");
    assert_has(reason(&["--card", "a"]), "cannot be used with");
    world.write("notes.txt", "mine");
    assert_has(reason(&[]), "uncommitted changes (notes.txt)");
    assert_eq!(world.chat("a") + &world.chat("b"), "");
}

#[test]
fn a_queue_that_is_stopped_or_killed_goes_on_with_the_work_that_it_had() {
    for signal in [libc::SIGTERM, libc::SIGKILL] {
        let world = World::new();
        with_cards(&world, &["asks", "b", "c"]);
        let pause = World::pause("b");
        let cases =
            format!("asks) [ -e $SHARED/b.go ] || {{ {BLOCK}; }};; b) echo half >>b; {pause};;");
        let queue = start(&world, &[], &cases);
        world.wait_for_shared("b");
        assert_has(&start(&world, &[], "").finish().json(2)["reason"], "another run is using");

        queue.signal(signal);
        let stopped = queue.finish();
        if signal == libc::SIGTERM {
            assert_eq!(
                each(&stopped.json(143)["cards"], "outcome"),
                json!(["blocked", "interrupted"])
            );
        }
        crate::rig::wait_until("the pod end", || world.processes().is_empty());
        world.release("b");
        world.json(&["card", "say", "asks", "The first."]);

        assert_eq!(
            start(&world, &[], &cases).finish().json(0)["cards"].as_array().unwrap().len(),
            3
        );
        assert_eq!(world.remote_git("show conveyor/b:b"), "half\nhalf\nline");
    }
}

#[test]
fn a_timeout_is_for_the_whole_queue() {
    let world = World::new();
    with_cards(&world, &["a", "b"]);
    let report = start(&world, &["--timeout", "1s"], "a) sleep 600;;").finish().json(1);
    assert_eq!((&report["stage"], world.chat("b")), (&json!("timeout"), String::new()));
}

#[test]
fn files_that_one_card_leaves_behind_stop_no_other_and_are_in_no_commit() {
    let world = World::new();
    with_cards(&world, &["a", "b", "c"]);
    let cases = "a) echo /built >.gitignore; mkdir built; touch built/it;;";

    let report = start(&world, &[], cases).finish().json(0);

    assert_eq!(each(&report["cards"], "outcome"), json!(["pr_open", "pr_open", "pr_open"]));
    for card in ["b", "c"] {
        assert_eq!(world.remote_git(&format!("diff --name-only main conveyor/{card}")), card);
    }
    assert_eq!(world.git("status --short"), "?? built/");
}
