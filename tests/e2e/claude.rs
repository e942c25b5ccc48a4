//! The real Claude Code TUI, with only the model scripted.

use serde_json::json;

use crate::rig::model::{Model, Script, bash, offered, planning, say, tool};
use crate::rig::{World, assert_has};

fn open_pull_request() -> crate::rig::model::Step {
    tool("create_pull_request", json!({ "title": "Add a flag", "body": "It adds one." }))
}

#[test]
#[ignore = "needs real programs"]
fn a_card_goes_from_planner_to_builder_through_a_red_gate_to_a_pull_request() {
    let world = World::with_config(
        r#"gates = ["grep -q right flag.txt || { echo the flag is wrong; exit 1; }"]"#,
    );
    let builder = vec![
        bash("echo wrong >flag.txt"),
        open_pull_request(),
        bash("echo right >flag.txt"),
        open_pull_request(),
        say("Done."),
    ];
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
