//! The corners of the Agent Client Protocol, with a script as the agent.

use serde_json::{Value, json};

use super::bench::{Bench, Kind};
use crate::claude::BUILD;
use crate::rig::model::{Script, building, offered, planning};
use crate::rig::{World, assert_has};

const CHAT: &[&str] = &["run", "Do the thing", "--json", "--mode", "chat"];

/// Each answer is a method, and the shell text that deals with it.
fn bench(answers: &[(&str, &str)]) -> Bench {
    let bench = Bench::new(Kind::Command, "", Script::default());
    let world = &bench.world;
    for (method, script) in [("agent", include_str!("acp.sh"))].iter().chain(answers) {
        world.write(world.shared.join(format!("{method}.sh")), script);
    }
    world.set("CONVEYOR_AGENT", "acp");
    world.set("CONVEYOR_AGENT_COMMAND", "sh $SHARED/agent.sh");
    bench
}

/// The parameters of each request of this method that the agent got.
fn heard(world: &World, method: &str) -> Vec<Value> {
    let all = world.shared_text("heard");
    let requests = all.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    requests.filter(|it| it["method"] == method).map(|it| it["params"].clone()).collect()
}

/// Runs a conversation that no one adds to.
fn chat(world: &World, more: &[&str]) -> crate::rig::Finished {
    world.finish(&[CHAT, more].concat())
}

#[test]
fn a_request_for_permission_is_answered_by_the_role_and_only_for_once() {
    let asks = "ask read a; ask other conveyor_get_task; ask execute conveyor_get_task; \
        ask other jira_edit; ask edit a; ask switch_mode a; result '{\"stopReason\":\"refusal\"}'";
    let modes = ["auto", "default", "read-only"].map(|id| json!({ "id": id, "name": id }));
    let session =
        json!({ "sessionId": "s1", "modes": { "currentModeId": "auto", "availableModes": modes } });
    for (mode, sandbox, allowed) in
        [("building", "", 6), ("discovery", "", 4), ("discovery", "off", 2)]
    {
        let bench = bench(&[("prompt", asks), ("new", &format!("result '{session}'"))]);
        let world = &bench.world;
        world.set("CONVEYOR_SANDBOX", sandbox);

        let report = world.finish(&["run", "Do the thing", "--json", "--mode", mode]).json(1);

        assert_has(&report["reason"], "refused to go on");
        let picked = "allow_once ".repeat(allowed) + &"reject_once ".repeat(6 - allowed);
        assert_eq!(world.shared_text("picked"), picked, "{mode} {sandbox}");
        let chosen = if sandbox == "off" { "read-only" } else { "default" };
        assert_eq!(heard(world, "session/set_mode")[0]["modeId"], chosen);
    }
}

#[test]
fn an_agent_that_cannot_start_is_named_once_with_its_own_words() {
    for (method, script, words, retryable) in [
        ("initialize", "echo usage: agent --acp >&2; exit 2", "usage: agent --acp", false),
        ("initialize", "echo Welcome", "its ACP mode\\nWelcome", true),
        ("initialize", r#"result '{"protocolVersion":9}'"#, "version 9", false),
        ("new", "error -32000 'No key'", "log in with its own command: No key", false),
    ] {
        let bench = bench(&[(method, script)]);
        bench.world.set("CONVEYOR_START_TIMEOUT", if retryable { "3s" } else { "60s" });

        let report = bench.world.finish(BUILD).json(1);

        assert_has(&report["reason"], words);
        assert_eq!(report["retryable"], retryable);
        assert_eq!(heard(&bench.world, "initialize").len(), 1);
        assert_eq!(bench.world.processes(), []);
    }
}

#[test]
fn a_missing_command_is_refused_before_any_card_exists() {
    let world = World::new();
    for (flags, words) in [
        (&["--agent", "acp"][..], "opencode acp"),
        (
            &["--agent", "acp", "--agent-command", "no-such-agent acp"],
            "`no-such-agent` was not found",
        ),
    ] {
        assert_has(&world.finish(&[BUILD, flags].concat()).json(2)["reason"], words);
    }
    assert_eq!(world.json(&["card", "list"]), json!([]));
}

#[test]
fn pieces_are_joined_and_masked_and_what_is_not_protocol_is_only_shown() {
    let turn = r#"
        printf 'A banner \377\n{ torn\n'; echo "a log with $GEMINI_API_KEY" >&2
        update '{"sessionUpdate":"from_the_future"}'; send '"method":"_vendor/news","params":{}'
        send '"id":7,"method":"_vendor/ask","params":{"sessionId":"s1"}'; hear
        say 'The key is secret-'; say 'of-gemini\u001b[2J.\nBye'; done_"#;
    let bench = bench(&[("prompt", turn)]);
    bench.world.set("GEMINI_API_KEY", "secret-of-gemini");

    let card = bench.open("chat");

    assert_has(card.settle("Bye"), "The key is ****************");
    card.wait_for_terminal("a log with ****");
    let shown = card.wait_for_terminal("Bye");
    assert_has(&shown, "A banner");
    assert!(!shown.contains("secret-") && !shown.contains("\x1b[2J"), "{shown:?}");
}

#[test]
fn a_loaded_session_is_not_played_into_chat_and_a_forgotten_one_is_retold() {
    let cost = r#"update '{"sessionUpdate":"usage_update","used":1,"size":9,"cost":{"amount":'$total',"currency":"USD"}}'"#;
    let turn = format!(
        "echo >>$SHARED/turns; total=$(wc -l <$SHARED/turns); say Turn-$total; {cost}; \
         [ $total = 3 ] && done_ || kill -9 $$"
    );
    let load = "if [ $(wc -l <$SHARED/turns) = 1 ]; then say Replayed; result {}; \
        else error -32002 Gone; fi";
    let bench = bench(&[("prompt", &turn), ("load", load)]);

    let finished = chat(&bench.world, &[]);

    assert!(finished.stderr.contains("Turn-3") && !finished.stderr.contains("Replayed"));
    // One session cost 2 in the end, and the next 3.
    assert_eq!(finished.json(0)["cost_usd"], 5.0);
    let prompts = heard(&bench.world, "session/prompt");
    let has = |text| prompts.iter().map(|it| it.to_string().contains(text)).collect::<Vec<_>>();
    assert_eq!(has("You are in a conversation"), [true, false, true]);
    assert_eq!(has("# Do the thing"), [true, false, true]);
    assert_eq!(has("Turn-2"), [false, false, true]);
}

#[test]
fn a_prompt_that_a_killed_agent_never_answered_is_sent_again() {
    let turn = "echo >>$SHARED/turns; [ $(wc -l <$SHARED/turns) = 2 ] && kill -9 $$; say Heard-$(wc -l <$SHARED/turns); done_";
    let bench = bench(&[("prompt", turn)]);
    let card = bench.open("chat");
    card.settle("Heard-1");

    card.order("say", &["Mind this"]);

    card.settle("Heard-3");
    assert_has(&heard(&bench.world, "session/prompt")[2], "Mind this");
}

#[test]
fn an_agent_that_exits_with_its_answer_has_still_ended_its_turn() {
    let bench = bench(&[("prompt", "for n in $(seq 300); do say $n,; done; done_; exit")]);

    let report = chat(&bench.world, &[]);

    assert_eq!(report.code, Some(0), "{}", report.stderr);
    assert_has(&report.stderr, "299,300,");
    assert_eq!(heard(&bench.world, "session/prompt").len(), 1);
}

#[test]
fn an_answer_that_the_agent_cut_short_is_a_failure() {
    for limit in ["max_tokens", "max_turn_requests", "cancelled"] {
        let bench =
            bench(&[("prompt", &format!(r#"say Half; result '{{"stopReason":"{limit}"}}'"#))]);

        let report = bench.world.finish(&["audit", "Look", "--json"]).json(1);

        assert_has(&report["reason"], limit);
    }
}

#[test]
fn an_agent_that_goes_mute_is_restarted_and_its_answer_may_come_before_a_last_call() {
    let turn = "[ -e $SHARED/once ] || { touch $SHARED/once; exec sleep 600 >&-; }
        say Found.; ask think todo; done_";
    let bench = bench(&[("prompt", turn)]);

    let report =
        bench.world.json(&["audit", "Look", "--agent-command", "exec sh $SHARED/agent.sh"]);

    assert_eq!(report["notes"], "Found.");
    assert_eq!(bench.world.processes(), []);
}

#[test]
fn a_cancel_is_repeated_until_it_is_heeded_and_nothing_is_allowed_meanwhile() {
    let turn = r#"echo >$SHARED/up; hear; hear; ask read a; result '{"stopReason":"cancelled"}'"#;
    let bench = bench(&[("prompt", turn)]);
    let card = bench.open("chat");
    bench.world.wait_for_shared("up");

    card.interrupt();

    card.wait_for_terminal("Interrupted.");
    assert!(heard(&bench.world, "session/cancel").len() >= 2);
    assert!(!bench.world.shared_text("picked").contains("allow"));
}

#[test]
fn a_model_is_chosen_from_those_that_the_agent_offers() {
    let models = ["a/small", "a/big", "b/big"].map(|id| json!({ "value": id, "name": id }));
    let option = json!({
        "id": "m", "name": "Model", "category": "model", "type": "select",
        "currentValue": "a/big", "options": models,
    });
    let new = format!("result '{}'", json!({ "sessionId": "s1", "configOptions": [option] }));
    let (offering, silent) = (bench(&[("new", &new)]), bench(&[]));

    chat(&offering.world, &["--model", "Small"]).json(0);

    assert_eq!(heard(&offering.world, "session/set_config_option")[0]["value"], "a/small");
    assert_has(&chat(&offering.world, &["--model", "big"]).json(1)["reason"], "a/big, b/big");
    assert_has(&chat(&silent.world, &["--model", "big"]).json(1)["reason"], "no choice of model");
}

#[test]
#[ignore = "needs real programs"]
fn opencode_outwaits_a_slow_gate_and_its_unconfined_planner_has_no_way_to_write() {
    let script = Script { planner: planning(), builder: building(), ..Script::default() };
    let bench = Bench::new(Kind::OpenCode, r#"gates = ["sleep 7"]"#, script);
    let world = &bench.world;
    // It gives up on a silent call after a minute, and here sooner.
    world.write("opencode.json", r#"{"experimental":{"mcp_timeout":6000},"permission":"ask"}"#);
    world.commit_and_push("Ask about everything");

    let run = world.start(&[
        "run",
        "Do the thing",
        "--json",
        "--no-sandbox",
        "--model",
        "claude-fable-5",
    ]);
    // OpenCode is slow to start, so each step has its own patience.
    ["== building", "create_pull_request"].iter().for_each(|step| drop(run.wait_for_log(step)));
    let report = run.finish().json(0);

    assert_eq!(report["outcome"], "pr_open");
    let requests = bench.model().requests();
    assert_eq!(requests[0]["model"], "claude-fable-5");
    assert_has(&requests[0]["messages"], "# Plan a card");
    assert!(!offered(&requests[0]).iter().any(|tool| ["bash", "edit", "write"].contains(tool)));
    assert!(!bench.model().last_conversation().contains("timed out"));
}
