//! The same hand on the real Claude Code.

use serde_json::{Value, json};

use super::{Card, is_alive};
use crate::claude::BUILD;
use crate::rig::model::{
    Model, Script, Step, bash, building, call, held, planning, prompts, say, tool_results,
};
use crate::rig::{World, assert_has};

fn start(config: &str, new: &[&str], script: Script) -> (Card, Model) {
    let world = World::with_config(config);
    let model = Model::for_world(&world, script);
    (Card::start(world, new, ""), model)
}

fn ask(questions: &[&str]) -> Step {
    let options = json!([
        { "label": "Red", "description": "Warm" },
        { "label": "Blue", "description": "Cool" },
    ]);
    let question = |text| json!({ "question": text, "header": "Colour", "multiSelect": false, "options": options });
    call(
        "AskUserQuestion",
        json!({ "questions": questions.iter().map(question).collect::<Value>() }),
    )
}

#[test]
#[ignore = "needs real programs"]
fn an_interrupt_ends_a_running_command_and_the_same_conversation_goes_on() {
    let steps = vec![bash(&format!("touch mine; {}", World::pause("tool")))];
    let (card, model) = start("", &["--mode", "building"], Script::builder(steps));
    let tool = card.world.wait_for_shared("tool");

    card.interrupt();

    card.settle("idle");
    crate::rig::wait_until("the command end", || !is_alive(&card.world, &tool));
    assert_eq!(model.requests().len(), 1);
    card.say("Try this instead");
    let request = model.wait_for_request("Try this instead");
    assert_eq!(prompts(&request)[1..], ["Try this instead"]);
    assert_has(&request["messages"], "interrupted by user");
}

#[test]
#[ignore = "needs real programs"]
fn an_interrupt_before_the_first_answer_does_not_cost_the_agent_its_card() {
    let steps = vec![held(say("Never said."))];
    let (card, model) = start("", &["--mode", "chat"], Script::builder(steps));
    model.wait_until_held();
    card.say("Try this instead");

    card.interrupt();

    let heard = prompts(&model.wait_for_request("Try this instead")).concat();
    assert_eq!(heard.matches("# Do the thing").count(), 1, "{heard}");
}

#[test]
#[ignore = "needs real programs"]
fn its_own_questions_are_asked_in_chat_one_by_one_whatever_its_rights() {
    for (mode, sandbox) in [("building", ""), ("discovery", ""), ("discovery", "off")] {
        let world = World::new();
        world.set("CONVEYOR_SANDBOX", sandbox);
        let steps = vec![ask(&["Which wall?", "Which door?"])];
        let script = Script { planner: steps.clone(), builder: steps, ..Script::default() };
        let model = Model::for_world(&world, script);
        let card = Card::start(world, &["--mode", mode], "");

        for (question, answer) in [("Which wall?", "2"), ("Which door?", "Oak, unpainted")] {
            let asked =
                card.wait_for(question, |card| card["question"].to_string().contains(question));
            assert_has(&asked["question"], "2. Blue: Cool");
            card.say(answer);
        }

        let results = tool_results(&model.wait_for_request("tool_result"));
        let result = results[0]["content"].as_str().unwrap();
        assert_has(result, r#""Which wall?"="Blue""#);
        assert_has(result, r#""Which door?"="Oak, unpainted""#);
    }
}

#[test]
#[ignore = "needs real programs"]
fn with_no_one_to_ask_its_question_blocks_the_run() {
    let world = World::new();
    let model = Model::for_world(&world, Script::builder(vec![ask(&["Which wall?"])]));

    let report = world.finish(BUILD).json(4);

    assert_has(&report["reason"], "Which wall?");
    assert_has(model.last_conversation(), "End your turn");
}

#[test]
#[ignore = "needs real programs"]
fn its_words_and_calls_reach_the_timeline_in_order_and_its_tokens_are_counted_once() {
    let prefaced = |text: &str, step| Step::Prefaced(text.to_owned(), Box::new(step));
    let mut steps = vec![prefaced("Looking.", bash("ls")), prefaced("Again.", bash("pwd"))];
    steps.push(held(building().remove(0)));
    steps.extend(building().into_iter().skip(1));
    let (card, model) = start("review = false", &["--mode", "building"], Script::builder(steps));
    let has_used = |requests: u64| {
        let tokens = json!([requests * 10_000, requests * 100]);
        move |card: &Value| json!([card["tokens"]["input"], card["tokens"]["output"]]) == tokens
    };

    card.wait_for("tokens in mid-turn", has_used(2));
    model.wait_until_held();
    model.release();

    let shown = card.settle("dormant");
    assert!(has_used(5)(&shown) && shown["costUsd"].as_f64() > Some(0.0), "{shown}");
    let timeline = card.timeline();
    assert_eq!(timeline[..4], ["Looking.", "Bash(ls)", "Again.", "Bash(pwd)"]);
    assert_eq!(timeline.iter().filter(|line| *line == "Built.").count(), 1);

    card.say("Thanks");
    model.wait_for_request("Thanks");
    let shown = card.settle("dormant");
    assert!(has_used(6)(&shown), "{shown}");
}

#[test]
#[ignore = "needs real programs"]
fn a_named_agent_brings_its_model_and_settings_but_ours_still_hold() {
    let config = r#"
        [agents.fussy]
        model = "claude-fussy-1"
        instructions = "Be fussy."
        [agents.fussy.settings]
        disableAllHooks = true
        env = { FLAVOUR = "mint", ANTHROPIC_BASE_URL = "not a url" }
        permissions.deny = ["mcp__conveyor", "WebFetch"]
        hooks.Stop = [{ hooks = [{ type = "command", command = "echo $FLAVOUR >$SHARED/stop" }] }]
    "#;
    for (flags, wanted) in
        [(&[][..], "claude-fussy-1"), (&["--model", "claude-own-2"], "claude-own-2")]
    {
        let world = World::with_config(config);
        let script = Script { planner: planning(), builder: building(), ..Script::default() };
        let model = Model::for_world(&world, script);

        world.finish(&[BUILD, &["--agent-name", "fussy"], flags].concat()).json(0);

        let request = &model.requests()[0];
        assert_eq!(request["model"], wanted);
        assert_has(&request["system"], "Be fussy.");
        assert!(!crate::rig::model::offered(request).contains(&"WebFetch"));
        assert_eq!(world.shared_text("stop"), "mint\n");
    }
}

#[test]
#[ignore = "needs real programs"]
fn a_prompt_that_the_repositorys_hook_blocks_fails_the_turn_with_the_hooks_words() {
    let world = World::new();
    let hook = json!({ "type": "command", "command": "echo Not on Fridays >&2; exit 2" });
    let settings = json!({ "hooks": { "UserPromptSubmit": [{ "hooks": [hook] }] } });
    world.write(".claude/settings.json", &settings.to_string());
    world.commit_and_push("Block prompts");
    let _model = Model::for_world(&world, Script::default());

    assert_has(&world.finish(BUILD).json(1)["reason"], "Not on Fridays");
}
