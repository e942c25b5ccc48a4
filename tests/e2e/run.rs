//! `run` with a `command` agent: outcomes, the report, and the state of the checkout afterwards.

use serde_json::json;

use crate::rig::{World, assert_has};

#[test]
fn a_program_that_knows_no_tools_gets_its_pull_request() {
    let world = World::new();
    let script = "echo $CONVEYOR_ROLE >>$SHARED/roles; cp $CONVEYOR_PROMPT_FILE prompt.txt";

    let report = world
        .finish(&["run", "Do the thing\n\nAll of it.", "--json", "--agent-command", script])
        .json(0);

    let card = world.card("do-the-thing");
    let head = world.remote_git(&format!("rev-parse {}", World::BRANCH));
    let expected = json!({
        "outcome": "pr_open", "card": card["id"], "branch": World::BRANCH, "base": "main", "head": head,
        "pull_request": { "number": 1, "url": null }, "merge_commit": null, "reason": null,
        "stage": null, "job_url": null, "retryable": null, "cost_usd": null,
    });
    assert_eq!(report, expected);
    assert_eq!(card["status"], "ReviewPR");
    assert_eq!(world.shared_text("roles"), "planner\nbuilder\n");
    assert_has(world.remote_git(&format!("show {head}:prompt.txt")), "All of it.");
    assert_eq!(world.git("status --short --branch"), "## main");
    assert_eq!(world.git("for-each-ref refs/conveyor"), "");
    assert_eq!(world.processes(), []);
}
