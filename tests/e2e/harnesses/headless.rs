//! What Claude Code's stream of JSON tells in its own way.

use serde_json::json;

use super::bench::{Bench, Kind};
use crate::claude::{BUILD, start_pod};
use crate::rig::model::{Model, Script, Step, bash, building, call, held, say};
use crate::rig::node::MAIN;
use crate::rig::{World, assert_has, wait_until};

fn bench(steps: Vec<Step>) -> Bench {
    Bench::new(Kind::Headless, "", Script::builder(steps))
}

#[test]
#[ignore = "needs real programs"]
fn the_cost_limit_stops_a_turn_that_is_still_running() {
    let bench = bench(vec![bash(&World::pause("tool"))]);

    let report = bench.world.finish(&[BUILD, &["--max-cost", "0.001"]].concat()).json(1);

    assert_eq!(report["stage"], "cost");
}

#[test]
#[ignore = "needs real programs"]
fn a_usage_limit_is_waited_out() {
    let bench = bench([vec![Step::Limit { seconds: 2 }], building()].concat());
    bench.world.unset("ANTHROPIC_AUTH_TOKEN");
    bench.world.set("CLAUDE_CODE_OAUTH_TOKEN", "dummy");

    let (board, _pod) = start_pod(&bench.world, "task", "building");

    let until = board.wait_for_status(MAIN, "waiting_for_limit", 1)["until"].clone();
    assert_eq!(until, bench.model().requests()[0]["resets_at"].as_u64().unwrap() * 1000);
    board.wait_for_status(MAIN, "dormant", 1);
    assert_eq!(bench.world.remote_git(&format!("show {}:flag.txt", World::BRANCH)), "on");
}

#[test]
#[ignore = "needs real programs"]
fn a_message_is_heard_during_a_turn_that_a_background_task_began() {
    let job = json!({ "command": World::pause("job"), "run_in_background": true });
    let looking = Step::Prefaced("Looking.".into(), Box::new(bash("echo seen-$((6*7))")));
    let bench = bench(vec![call("Bash", job), say("Waiting."), held(looking), say("Job done.")]);
    let card = bench.open("chat");
    wait_until("the first reply", || card.replies().contains("Waiting."));

    bench.world.release("job");
    bench.model().wait_until_held();
    card.order("say", &["And then?"]);
    bench.model().release();

    bench.wait_for_prompt("And then?");
    card.settle("Job done.");
    let shown = card.wait_for_terminal("> And then?");
    ["Looking.", "* Bash echo seen-", "    seen-42"].iter().for_each(|it| assert_has(&shown, it));
}

#[test]
#[ignore = "needs real programs"]
fn an_interrupt_before_the_first_answer_keeps_the_card_in_the_conversation() {
    let bench = bench(vec![held(say("Never said."))]);
    let card = bench.open("chat");
    bench.model().wait_until_held();
    card.order("say", &["Try this instead"]);

    card.interrupt();

    let heard = bench.wait_for_prompt("Try this instead").concat();
    assert_eq!(heard.matches("# Do the thing").count(), 1, "{heard}");
}

#[test]
#[ignore = "needs real programs"]
fn a_prompt_that_the_repositorys_hook_blocks_fails_with_the_hooks_words() {
    let bench = bench(Vec::new());
    let hook = json!({ "type": "command", "command": "echo Not on Fridays >&2; exit 2" });
    let settings = json!({ "hooks": { "UserPromptSubmit": [{ "hooks": [hook] }] } });
    bench.world.write(".claude/settings.json", &settings.to_string());
    bench.world.commit_and_push("Block prompts");

    assert_has(&bench.world.finish(BUILD).json(1)["reason"], "Not on Fridays");
}

#[test]
#[ignore = "needs real programs"]
fn it_goes_on_with_the_tuis_conversation_and_an_acp_agent_starts_from_the_card() {
    let fail = || Step::Fail(500, vec![]);
    let bench = bench(vec![bash("echo remember-$((6*7)) | tee kept"), fail(), fail()]);
    let (world, again) = (&bench.world, ["run", "--card", "do-the-thing", "--json"]);
    world.finish(&[BUILD, &["--agent", "claude"]].concat()).json(1);

    world.finish(&again).json(1);

    assert_eq!(bench.model().requests().len(), 3);
    assert_has(bench.model().last_conversation(), "remember-42");

    let model = Model::for_opencode(world, Script::builder(building()));
    assert_eq!(world.finish(&again).json(0)["outcome"], "pr_open");
    assert_has(&model.prompts()[0], "# Do the thing");
    assert_eq!(world.remote_git(&format!("show {}:kept", World::BRANCH)), "remember-42");
}
