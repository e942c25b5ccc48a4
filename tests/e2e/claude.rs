//! The real Claude Code TUI, with only the model scripted.

mod login;
mod messages;
mod rights;

use serde_json::{Value, json};

use crate::rig::model::{
    Model, Script, bash, building, call, first_with, held, mending, offered, open_pull_request,
    planning, say, tool, tool_results,
};
use crate::rig::node::{MAIN, NodeBoard, card, jwt};
use crate::rig::{Process, World, assert_has, wait_for};

pub const BUILD: &[&str] = &["run", "Do the thing", "--json", "--mode", "building"];

/// A pod against the Node server, whose card has this mode.
pub fn start_pod(world: &World, runner: &str, mode: &str) -> (NodeBoard, Process) {
    let board = NodeBoard::start(card(Some(mode)));
    let pod = Process::start(&mut board.pod(world, runner));
    (board, pod)
}

/// Which of the tools that tell roles apart a request offers.
fn telling_tools(request: &Value) -> String {
    let telling = "Write Bash AskUserQuestion finish_planning create_pull_request submit_review";
    let has =
        |name: &&str| offered(request).iter().any(|tool| tool.rsplit("__").next() == Some(name));
    telling.split(' ').filter(has).collect::<Vec<_>>().join(" ")
}

#[test]
#[ignore = "needs real programs"]
fn a_card_goes_from_planner_to_builder_through_a_red_gate_to_a_pull_request() {
    let world = World::with_config(
        r#"gates = ["grep -q right flag.txt || { echo the flag is wrong; exit 1; }"]"#,
    );
    let builder = mending();
    let model =
        Model::for_world(&world, Script { planner: planning(), builder, ..Script::default() });

    let report = world.finish(&["run", "add a --verbose flag", "--json"]).json(0);

    assert_eq!(report["outcome"], "pr_open");
    assert_eq!(report["head"], world.remote_git("rev-parse conveyor/add-a-verbose-flag"));
    assert_eq!(world.remote_git("show conveyor/add-a-verbose-flag:flag.txt"), "right");
    assert!(report["cost_usd"].as_f64().unwrap() > 0.0);
    let requests = model.requests();
    let built = requests
        .iter()
        .rfind(|r| offered(r).contains(&"mcp__conveyor__create_pull_request"))
        .unwrap();
    assert_has(&built["messages"], "Write the file.");
    assert_has(&built["messages"], "the flag is wrong");
    assert_has(built, "conveyor:conveyor-build");
    assert!(
        !offered(&requests[0]).contains(&"Write"),
        "the planner has {:?}",
        offered(&requests[0])
    );
    assert!(!world.home.join(".claude.json").exists() && !world.home.join(".claude").exists());
    assert_eq!(world.processes(), []);
}

#[test]
#[ignore = "needs real programs"]
fn a_question_only_card_ends_completed_with_no_pull_request() {
    let world = World::new();
    let complete = || tool("force_update_task_status", json!({ "status": "Complete" }));
    let builder = vec![
        open_pull_request(),
        complete(),
        tool("post_to_chat", json!({ "message": "It is a sample." })),
        complete(),
        say("Answered."),
    ];
    let model =
        Model::for_world(&world, Script { planner: planning(), builder, ..Script::default() });

    let report = world.finish(&["run", "What is this repository?", "--json"]).json(0);

    assert_eq!((&report["outcome"], &report["pull_request"]), (&json!("completed"), &json!(null)));
    assert_eq!(world.card("what-is-this-repository")["status"], "Complete");
    assert_eq!(world.remote_git("branch --format='%(refname:short)'"), "main");
    assert_has(model.last_conversation(), "no pull request to open");
    assert_has(model.last_conversation(), "ends with an answer");
}

#[test]
#[ignore = "needs real programs"]
fn each_role_has_its_own_prompt_and_tools() {
    for (runner, mode, duty, ask, tools) in [
        (
            "plan",
            "discovery",
            "its planner",
            "Plan this card",
            "Bash AskUserQuestion finish_planning",
        ),
        (
            "plan",
            "chat",
            "in a conversation",
            "opens a conversation",
            "Write Bash AskUserQuestion create_pull_request",
        ),
        (
            "task",
            "building",
            "its builder",
            "Build this card",
            "Write Bash AskUserQuestion create_pull_request",
        ),
        (
            "review",
            "review",
            "You review",
            "Review this card",
            "Bash AskUserQuestion submit_review",
        ),
    ] {
        let world = World::new();
        world.git(&format!("push --quiet origin main:{}", World::BRANCH));
        let model = Model::for_world(&world, Script::default());

        let _running = start_pod(&world, runner, mode);

        let request = match runner {
            "review" => wait_for(ask, || first_with(&model.side_requests(), ask)),
            _ => model.wait_for_request(ask),
        };
        assert_has(&request["system"], duty);
        assert_has(&request["messages"], "All of it.");
        assert_eq!(telling_tools(&request), tools, "{runner} on {mode}");
    }
}

#[test]
#[ignore = "needs real programs"]
fn an_adhoc_terminal_takes_no_turn_until_it_is_asked_and_may_ask_back() {
    let world = World::new();
    let model = Model::for_world(&world, Script::default());
    let (board, _pod) = start_pod(&world, "plan", "discovery");
    let token = jwt("t1", "adhoc", 3600);
    let spawn = json!({ "id": "p1", "sessionId": "t1", "sessionJwt": token, "mode": "adhoc" });
    board.push(MAIN, "session:spawnTui", spawn);
    board.wait_for_status("t1", "idle", 1);

    board.message("t1", "m1", "Hello there");

    let request = model.wait_for_request("Hello there");
    assert_eq!(crate::rig::model::prompts(&request), ["Hello there"]);
    assert_has(&request["system"], "A person is at this terminal");
    assert_eq!(telling_tools(&request), "Write Bash AskUserQuestion create_pull_request");
}

#[test]
#[ignore = "needs real programs"]
fn each_role_can_load_its_skill() {
    let world = World::new();
    let load = |name: &str| vec![call("Skill", json!({ "skill": format!("conveyor:{name}") }))];
    let planner = [load("conveyor-plan"), planning()].concat();
    let builder = [load("conveyor-build"), building()].concat();
    let model = Model::for_world(&world, Script { planner, builder, ..Script::default() });

    world.finish(&["run", "Do the thing", "--json"]).json(0);

    let heard = Value::from(model.requests());
    for skill in [
        include_str!("../../skills/conveyor-plan/SKILL.md"),
        include_str!("../../skills/conveyor-build/SKILL.md"),
    ] {
        let last_line = json!(skill.trim().lines().last()).to_string();
        assert!(
            heard.to_string().contains(last_line.trim_matches('"')),
            "{last_line} was not sent"
        );
    }
}

#[test]
#[ignore = "needs real programs"]
fn a_slow_gate_is_waited_for_whatever_limits_claude_was_given() {
    let world = World::with_config(r#"gates = ["sleep 3"]"#);
    let limits = json!({ "env": {
        "MCP_TOOL_TIMEOUT": "1000",
        "CLAUDE_CODE_MCP_AUTO_BACKGROUND_MS": "500",
        "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT": "1000",
    }});
    world.write(".claude/settings.json", &limits.to_string());
    world.commit_and_push("Be impatient");
    let model = Model::for_world(&world, Script::builder(building()));

    let report = world.finish(BUILD).json(0);

    let results = tool_results(&model.requests()[2]);
    assert_has(&results[1], report["head"].as_str().unwrap());
}

#[test]
#[ignore = "needs real programs"]
fn max_cost_stops_a_run_in_mid_turn_with_its_work_saved() {
    let world = World::new();
    let steps = vec![bash("echo half >flag.txt"), bash("true"), held(say("Never said."))];
    let _model = Model::for_world(&world, Script::builder(steps));

    // The second answer passes the limit, and comes after the file is written.
    let report = world.finish(&[BUILD, &["--max-cost", "0.07"]].concat()).json(1);

    assert_eq!((&report["outcome"], &report["stage"]), (&json!("failed"), &json!("cost")));
    assert!(report["cost_usd"].as_f64().unwrap() >= 0.07, "{report}");
    assert_eq!(world.git(&format!("show refs/conveyor/wip/{}:flag.txt", World::BRANCH)), "half");
    assert_eq!(world.processes(), []);
}
