//! The life of an agent: turns that go wrong, waits, crashes, and conversations that survive.

mod resuming;

use serde_json::json;

use crate::claude::{BUILD, start_pod};
use crate::rig::model::{Model, Script, Step, bash, building, call, open_pull_request, say};
use crate::rig::node::MAIN;
use crate::rig::{World, assert_has};

#[test]
#[ignore = "needs real programs"]
fn an_api_error_fails_the_run_with_the_real_reason() {
    for (status, retryable) in [(500, true), (401, false), (400, false)] {
        let world = World::new();
        let steps = [vec![bash("echo half >flag.txt")], vec![Step::Fail(status, vec![]); 9]];
        let _model = Model::for_world(&world, Script::builder(steps.concat()));

        let report = world.finish(BUILD).json(1);

        assert_has(&report["reason"], &format!("API Error: {status}"));
        assert_eq!(
            (&report["stage"], &report["retryable"]),
            (&json!("agent"), &json!(retryable)),
            "{report}"
        );
        assert_eq!(world.remote_git("branch"), "* main");
        assert_eq!(
            world.git(&format!("show refs/conveyor/wip/{}:flag.txt", World::BRANCH)),
            "half"
        );
    }
}

#[test]
#[ignore = "needs real programs"]
fn no_diff_and_no_answer_is_reminded_twice_and_then_fails() {
    let world = World::new();
    let model = Model::for_world(&world, Script::builder(vec![say("All done, and pushed!")]));

    let report = world.finish(BUILD).json(1);

    assert_has(&report["reason"], "no change and no answer");
    let reminded = |prompt: &String| prompt.contains("git shows no change");
    assert_eq!(model.prompts().iter().map(reminded).collect::<Vec<_>>(), [false, true, true]);
}

#[test]
#[ignore = "needs real programs"]
fn an_agent_that_only_says_it_pushed_is_not_believed() {
    let world = World::new();
    let commit =
        bash("echo on >flag.txt; git add .; git commit -m Flag; git rev-parse HEAD >$SHARED/head");
    let model = Model::for_world(&world, Script::builder(vec![commit, say("Pushed, and opened.")]));

    let report = world.finish(BUILD).json(0);

    assert_has(&model.prompts()[1], "changes that no pull request holds");
    assert_eq!(report["head"], world.wait_for_shared("head"));
    assert_eq!(report["head"], world.remote_git(&format!("rev-parse {}", World::BRANCH)));
}

#[test]
fn an_unknown_dialog_is_reported_and_not_typed_into_and_the_message_waits() {
    let world = World::new();
    let dialog = "#!/bin/sh\n[ $1 = --version ] && exit\nstty raw\necho 'Accept the new terms? [y/N]'\nexec cat >$SHARED/typed\n";
    world.write(world.root.join("bin/claude"), dialog);
    world.set("ANTHROPIC_AUTH_TOKEN", "dummy");
    world.set("CONVEYOR_START_TIMEOUT", "2s");
    world.json(&["card", "new", "Do the thing", "--mode", "building"]);
    world.json(&["card", "say", "do-the-thing", "And mind the gap"]);
    let resume = ["run", "--card", "do-the-thing", "--json"];

    let report = world.finish(&resume).json(1);

    assert_has(&report["reason"], "stuck");
    assert_has(&report["reason"], "Accept the new terms?");
    assert_eq!(std::fs::read(world.shared.join("typed")).unwrap(), b"");
    assert_eq!(world.processes(), []);
    let script = "cat $CONVEYOR_PROMPT_FILE >>$SHARED/heard; echo on >flag.txt";
    world.finish(&[&resume[..], &["--agent-command", script]].concat()).json(0);
    assert_eq!(world.shared_text("heard").matches("And mind the gap").count(), 1);
}

#[test]
#[ignore = "needs real programs"]
fn a_usage_limit_is_waited_out_and_the_turn_goes_on_once() {
    let world = World::new();
    let steps = [vec![Step::Limit { seconds: 5 }], building()].concat();
    let model = Model::for_world(&world, Script::builder(steps));
    world.unset("ANTHROPIC_AUTH_TOKEN");
    world.set("CLAUDE_CODE_OAUTH_TOKEN", "dummy");
    world.set("CONVEYOR_IDLE_TIMEOUT", "2s");

    let (board, _pod) = start_pod(&world, "task", "building");

    let waiting = board.wait_for_status(MAIN, "waiting_for_limit", 1);
    assert_eq!(waiting["until"], model.requests()[0]["resets_at"].as_u64().unwrap() * 1000);
    let usage = board.wait(MAIN, "stored", |event| event["limits"].is_array());
    assert_eq!(usage["limits"][0]["resetsAt"], waiting["until"]);
    board.wait_for_status(MAIN, "dormant", 1);
    let prompts = model.prompts();
    assert_eq!(prompts.len(), 2, "{prompts:?}");
    assert_has(&prompts[1], "go on");
    assert_eq!(world.remote_git(&format!("show {}:flag.txt", World::BRANCH)), "on");
}

#[test]
#[ignore = "needs real programs"]
fn a_background_task_outlasts_the_idle_timeout() {
    let world = World::new();
    world.set("CONVEYOR_IDLE_TIMEOUT", "1s");
    let command = format!("{}; sleep 2; echo on >flag.txt", World::pause("job"));
    let job = json!({ "command": command, "run_in_background": true });
    let steps = vec![call("Bash", job), say("Waiting for it."), open_pull_request(), say("Built.")];
    let model = Model::for_world(&world, Script::builder(steps));

    let (board, _pod) = start_pod(&world, "task", "building");
    board.wait(MAIN, "stored", |event| event["text"] == "Waiting for it.");
    world.release("job");

    board.wait_for_status(MAIN, "dormant", 1);
    assert_eq!(world.remote_git(&format!("show {}:flag.txt", World::BRANCH)), "on");
    assert_eq!(model.prompts().len(), 1, "it was reminded");
}

#[test]
#[ignore = "needs real programs"]
fn a_background_task_that_never_ends_is_ended_and_named() {
    let world = World::new();
    world.set("CONVEYOR_STALL_TIMEOUT", "5s");
    let job =
        json!({ "command": "sleep 600", "description": "The server", "run_in_background": true });
    let steps = [vec![call("Bash", job), say("It is up.")], building()].concat();
    let _model = Model::for_world(&world, Script::builder(steps));

    assert_eq!(world.finish(BUILD).json(0)["outcome"], "pr_open");

    assert_has(world.chat("do-the-thing"), "left running: The server");
    assert_eq!(world.processes(), []);
}

#[test]
#[ignore = "needs real programs"]
fn a_repositorys_hook_that_sends_the_agent_back_to_work_is_waited_for() {
    let world = World::new();
    let once = "[ -e flag.txt ] || { sleep 1; echo Write the flag >&2; exit 2; }";
    let hooks =
        json!({ "hooks": { "Stop": [{ "hooks": [{ "type": "command", "command": once }] }] } });
    world.write(".claude/settings.json", &hooks.to_string());
    world.commit_and_push("Add a hook");
    let model =
        Model::for_world(&world, Script::builder([vec![say("Done.")], building()].concat()));

    assert_eq!(world.finish(BUILD).json(0)["outcome"], "pr_open");

    assert_has(model.last_conversation(), "Write the flag");
}

#[test]
fn a_claude_that_dies_as_it_starts_fails_the_run_with_its_last_words() {
    let world = World::new();
    let broken = "#!/bin/sh\n[ $1 = --version ] && exit\necho 'unknown option'; exit 1\n";
    world.write(world.root.join("bin/claude"), broken);
    world.set("ANTHROPIC_AUTH_TOKEN", "dummy");

    assert_has(&world.finish(BUILD).json(1)["reason"], "unknown option");
}
