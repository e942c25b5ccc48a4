//! The real Claude Code as a parent and as a subagent.

use super::*;
use crate::claude::BUILD;
use crate::rig::model::{Model, Script, bash, offered, open_pull_request, say, tool};

#[test]
#[ignore = "needs real programs"]
fn claude_delegates_answers_a_call_for_help_and_merges_the_work() {
    let world = World::new();
    let role = "---\nmodel: small-model\ntools: Bash, get_task\n---\nYou paint things.\n";
    world.write(world.home.join(".config/conveyor-agent/roles/painter.md"), role);
    let task =
        json!({ "task": "Paint the shed.", "role": "painter", "worktree": { "branch": "side" } });
    let builder = vec![
        tool("subagent", task),
        say("Waiting."),
        tool("subagent_resume", json!({ "id": "subagent-1", "message": "Make it green." })),
        say("Waiting again."),
        bash("git merge -q side"),
        open_pull_request(),
        say("Done."),
    ];
    let painter = vec![
        tool("caller_ping", json!({ "message": "Which colour?" })),
        say("Asked."),
        bash("echo green >shed; git add shed; git commit -qm Paint"),
        say("It is green."),
    ];
    let tasks = vec![(vec!["in a worktree of your own".to_owned()], painter)];
    let model = Model::for_world(&world, Script { builder, tasks, ..Script::default() });

    assert_eq!(world.finish(BUILD).json(0)["outcome"], "pr_open");

    assert_eq!(world.remote_git(&format!("show {}:shed", World::BRANCH)), "green");
    let (told, painter) = (model.last_conversation(), &model.side_requests().pop().unwrap());
    assert_eq!(
        [told.matches("Which colour?").count(), told.matches("It is green.").count()],
        [1, 1]
    );
    assert!(!told.contains("The card is not finished"), "{told}");
    let ours =
        ["caller_ping", "get_task", "subagent_done"].map(|it| format!("mcp__conveyor__{it}"));
    let mut tools = offered(painter);
    tools.retain(|name| !name.ends_with("Placeholder"));
    tools.sort();
    assert_eq!(tools, ["Bash", &ours[0], &ours[1], &ours[2]]);
    assert_eq!(painter["model"], "small-model");
    assert_has(&painter["system"], "You paint things.");
    assert_eq!(painter["messages"].to_string().matches("Paint the shed.").count(), 1);
    ["Asked.", "Make it green."].iter().for_each(|said| assert_has(&painter["messages"], said));
}
