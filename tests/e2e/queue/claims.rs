//! Who gets a card, and what keeps a run from taking one or from giving it up.

use crate::rig::{World, assert_has};

#[test]
fn an_unknown_agent_name_is_refused_before_a_card_is_made_or_claimed() {
    let world = World::with_config("[agents.careful]");
    let run = |args: &[&str]| {
        world.finish(&[&["run", "--json", "--agent-command", "touch file"], args].concat()).json(2)
    };
    assert_has(&run(&["Do it", "--agent-name", "carful"])["reason"], "use one of: careful");
    assert_eq!(world.json(&["card", "list"]), serde_json::json!([]));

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

        world.json(&["card", "interrupt", "do-the-thing"]);
        run.wait_for_log("waiting for a message");
        world.json(&["card", "say", "do-the-thing", "two"]);

        assert_eq!(run.finish().json(0)["outcome"], "pr_open");
        assert_eq!(world.remote_git(&format!("show {}:file", World::BRANCH)), "one\ntwo");
    }
}
