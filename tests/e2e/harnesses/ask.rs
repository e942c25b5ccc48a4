//! Audits and project chat: answers about the repository, bound to no pull request.

use serde_json::json;

use super::bench::{Bench, Kind};
use crate::rig::model::{Script, bash, offered, offers, say};
use crate::rig::{World, assert_has};

/// All that git shows of the checkout, the repository and its remote.
fn looks(world: &World) -> [String; 4] {
    let [status, trees, refs] =
        ["status --branch --short", "worktree list", "for-each-ref"].map(|args| world.git(args));
    [status, trees, refs, world.remote_git("for-each-ref")]
}

#[test]
fn an_audit_reads_the_base_beside_a_dirty_checkout_and_leaves_only_its_report() {
    for has_remote in [true, false] {
        let world = World::new();
        if !has_remote {
            world.git("remote remove origin");
        }
        world.write("README.md", "Mine, and not saved.\n");
        let before = looks(&world);
        let agent = r#"exec 2>/dev/null; cat README.md; touch new || echo No write.
            conveyor-agent tool create_pull_request '{"title":"T","body":""}' || echo No pull request."#;

        let audit = world.start(&["audit", "Check the README", "--agent-command", agent]);
        audit.write_line("Not for an audit");
        let audit = audit.finish();

        assert_eq!(audit.code, Some(0), "{}", audit.stderr);
        assert_eq!(audit.stdout, "A sample.\nNo write.\nNo pull request.");
        assert_eq!(looks(&world), before);
        assert_eq!(world.card("check-the-readme")["status"], "Complete");
        let chat = world.chat("check-the-readme");
        assert!(chat.contains("No write.") && !chat.contains("Not for an audit"), "{chat}");
    }
}

#[test]
fn a_question_can_be_asked_while_a_run_has_the_checkout() {
    let world = World::new();
    let build = world.start_build(&format!("touch mine; {}", World::pause("build")));
    world.wait_for_shared("build");

    let report = world.json(&["ask", "What is here?", "--agent-command", "ls -1; seq 2000"]);

    assert_has(report["notes"].as_str().unwrap(), "README.md\nconveyor.toml\n1\n2\n");
    world.release("build");
    assert_eq!(build.finish().json(0)["outcome"], "pr_open");
}

#[test]
fn an_audit_that_says_nothing_fails_and_one_that_was_killed_resumes() {
    let world = World::new();
    let silent = world.finish(&["audit", "Say nothing", "--json", "--agent-command", "true"]);
    assert_has(&silent.json(1)["reason"], "no answer");

    let killed = world.start(&["audit", "Take long", "--agent-command", &World::pause("slow")]);
    world.wait_for_shared("slow");
    killed.signal(libc::SIGKILL);
    killed.finish();
    crate::rig::wait_until("its pod end", || world.processes().is_empty());

    let report = world.json(&["run", "--card", "take-long", "--agent-command", "echo Found."]);
    assert_eq!((&report["outcome"], &report["notes"]), (&json!("completed"), &json!("Found.")));
    assert_eq!(world.git("worktree list").lines().count(), 1);
}

#[test]
#[ignore = "needs real programs"]
fn project_chat_is_one_conversation_with_a_headless_claude_that_cannot_write() {
    let steps = vec![bash("cat README.md"), say("It is a sample."), say("Nobody wrote it.")];
    let script = Script { tasks: vec![(Vec::new(), steps)], ..Script::default() };
    let bench = Bench::new(Kind::Claude, "", script);
    let chat = bench.world.start(&["ask", "What is this?", "--json"]);
    chat.wait_for_log("It is a sample.");

    chat.write_line("Who wrote it?");

    let report = chat.finish().json(0);
    assert_eq!((&report["outcome"], &report["pull_request"]), (&json!("completed"), &json!(null)));
    assert_eq!(report["notes"], "Nobody wrote it.");
    assert_eq!(bench.prompts()[1..], ["Who wrote it?"]);
    let request = &bench.model().requests()[0];
    assert!(!offered(request).contains(&"Write") && !offers(request, "create_pull_request"));
    let terminal = bench.world.finish(&["attach", "what-is-this"]).stdout;
    assert_has(terminal, "* Bash cat README.md");
}
