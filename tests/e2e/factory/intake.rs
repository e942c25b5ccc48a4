//! From a person's words to a drafted oracle.

use serde_json::json;

use super::{HEAD, Run, row};
use crate::rig::{Finished, World, assert_has};

fn start(world: &World, input: &[&str], drafter: &str) -> Finished {
    let script = format!("cp $CONVEYOR_PROMPT_FILE $SHARED/prompt; {drafter}");
    world.finish(&[&["factory", "start", "--json", "--agent-command", &script], input].concat())
}

#[test]
fn the_drafter_gets_what_the_person_said_with_no_secret_and_no_noise() {
    let world = World::with_config("[factory.probes]\norders = 'cat orders'");
    let key = format!("sk_live_{}", "4eC39Hq1".repeat(3));
    let user = |content| json!({ "type": "user", "message": { "content": content } });
    let queued = json!({ "type": "queued_command", "prompt": "And refunds too." });
    let lines = [
        user(json!(format!("Paying fails with {key}."))),
        user(json!([{ "type": "tool_result", "content": "noise ".repeat(1 << 20) }])),
        json!({ "type": "attachment", "attachment": queued }),
    ];
    let file = lines.map(|line| format!("{line}\r\n")).concat() + r#"{"type":"assistant","mess"#;
    world.write("../chat.jsonl", &file);
    let draft = format!("{HEAD}{}| B | Refunds | false | b | | ledger |\n", row("A", "a"));
    world.write(world.shared.join("draft.md"), &draft);

    let started =
        start(&world, &["--transcript", "../chat.jsonl"], "touch a; cat $SHARED/draft.md");

    let (report, prompt) = (started.json(7), world.shared_text("prompt"));
    assert_has(&prompt, "Paying fails with [masked].\n\nAnd refunds too.");
    assert_has(&prompt, "orders (`cat orders`)");
    assert!(!prompt.contains("noise"));
    assert_has(&started.stderr, "breaks off at line 4");
    assert_has(&started.stderr, "B will be a to-do");
    assert_has(std::fs::read_to_string(report["oracle"].as_str().unwrap()).unwrap(), &draft);
    assert_has(
        world.card(report["card"].as_str().unwrap())["plan"].as_str().unwrap(),
        draft.trim(),
    );
    assert_eq!(
        world.sh_in(
            &world.state,
            &format!("grep -rl {key} .; find . -name a").replace("grep", "! grep")
        ),
        ""
    );
}

#[test]
fn a_drafter_may_ask_the_person_and_is_told_what_is_wrong_with_its_draft() {
    let world = World::new();
    world.write(world.shared.join("draft.md"), &format!("{HEAD}{}", row("A", "a")));
    let drafter = r#"
        if grep -q 'line 3' $SHARED/prompt; then cat $SHARED/draft.md
        elif grep -q 'As CSV' $SHARED/prompt; then sed 's/| A /| /; s/| Has/| | Has/' $SHARED/draft.md
        else conveyor-agent tool caller_ping '{"message": "In which format?"}'; fi"#;

    let asked = start(&world, &["--text", "Export notes"], drafter).json(4);

    assert_eq!(asked["reason"], "In which format?");
    let run = Run { world: &world, id: asked["run"].as_str().unwrap().to_owned() };
    let said = world.finish(&["card", "say", &run.id, "As CSV"]);
    assert_has(&said.stderr, "factory resume export-notes");
    assert_eq!(run.finish("resume").json(7)["rows"][0]["id"], "A");
}

#[test]
fn with_no_draft_the_person_can_write_the_oracle() {
    let world = World::new();

    let failed = start(&world, &["--text", "Export notes"], "echo Done!").json(1);

    assert_eq!(failed["stage"], "plan");
    let run = Run { world: &world, id: "export-notes".to_owned() };
    run.finish("sign").json(2);
    world.write(failed["oracle"].as_str().unwrap(), &format!("{HEAD}{}", row("A", "a")));
    run.finish("resume").json(7);
    assert_eq!(run.finish("sign").json(0)["outcome"], "signed");
}

#[test]
fn bad_input_is_refused_with_its_line_before_a_card_exists() {
    let world = World::new();
    world.write("../bad.md", &format!("Title\r\n\r\n{HEAD}| A | b | c |\r\n"));
    world.write("../bad.jsonl", "{}\n{\"type\":\"user\",\"message\":{\"content\":\"Fix");
    for (input, reason) in [
        (&["--oracle", "../bad.md"][..], "bad.md, line 5"),
        (&["--transcript", "../bad.jsonl"], "bad.jsonl, line 2: it is cut off"),
        (&["--transcript", "/dev/zero"], "line 1: it is over 64 MB"),
        (&["--file", "../missing"], "cannot read ../missing"),
        (&["--text", " "], "needs a title"),
        (&["--text", "Fix it", "--base", "nowhere"], "does not exist"),
        (&[], "--oracle"),
    ] {
        assert_has(&start(&world, input, "true").json(2)["reason"], reason);
    }
    assert_eq!(world.json(&["card", "list"]), json!([]));
    assert_has(&world.finish(&["factory", "resume", "x", "--json"]).json(2)["reason"], "no run");
}

#[test]
fn starting_a_runs_card_points_to_the_factory() {
    let world = World::new();
    let run = Run::unsigned(&world, &row("A", "a"), "true");

    let refused = world.finish(&["card", "start", &run.id]);

    assert_has(refused.stderr, &format!("factory status {}", run.id));
}
