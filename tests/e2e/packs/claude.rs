//! The three ways with the real Claude Code, each killed between two children.

use super::*;
use crate::rig::model::{Model, Script, Step, bash, held, offers, say, tool};

fn pull_request(title: &str) -> Step {
    tool("create_pull_request", json!({ "title": title, "body": "It is done." }))
}

/// The steps for all three children, with a stop before the second. `then` follows each child.
fn steps(then: &[Step]) -> Script {
    let mut builder = Vec::new();
    for title in ["First", "Second", "Join"] {
        let file = format!("{}.txt", title.to_lowercase());
        builder.extend((title == "Second").then(|| held(say("Never heard."))));
        let write = bash(&format!("found=$(ls *.txt 2>/dev/null); echo $found >{file}"));
        builder.extend([write, pull_request(title), say("Built.")]);
        builder.extend_from_slice(then);
    }
    builder.extend([pull_request("Feature"), say("Opened.")]);
    Script::builder(builder)
}

#[track_caller]
fn assert_told_in_order(model: &Model, texts: &[&str]) {
    let mut prompts = model.prompts().into_iter();
    for text in texts {
        assert!(prompts.any(|prompt| prompt.contains(text)), "{text}: {:#?}", model.prompts());
    }
}

#[test]
#[ignore = "needs real programs"]
fn in_one_pod() {
    let world = World::with_config("review = false");
    let model = Model::for_world(&world, steps(&[]));
    let board = Served::start(&world);
    let launch = board.claim(&world, &make_pack(&world));
    let _killed = Process::start(&mut launch.pod(&world, "pod"));
    model.wait_until_held();

    world.kill_all_but(Some(board.process.pid()));
    let _pod = Process::start(&mut launch.pod(&world, "pod"));

    wait_for_pull_request(&world);
    assert_built(&world, false);
    assert_told_in_order(&model, &["now: First", "now: Second", "now: Join", "No child is left"]);
    assert!(!offers(&model.requests()[0], "update_task_properties"));
}

#[test]
#[ignore = "needs real programs"]
fn in_a_checkout() {
    let world = World::with_config(r#"gates = ["true"]"#);
    let model = Model::for_world(&world, steps(&[say("It is right.")]));
    make_pack(&world);
    let _killed = world.start(&["run", "--card", PACK]);
    model.wait_until_held();

    world.kill_all_but(None);

    assert_eq!(world.json(&["run", "--card", PACK])["outcome"], "pr_open");
    assert_built(&world, true);
    let told =
        ["now: Second", "request of second", "now: Join", "request of join", "No child is left"];
    assert_told_in_order(&model, &told);
}

#[test]
#[ignore = "needs real programs"]
fn fanned_out() {
    let world = World::with_config("gates = [\"true\"]\nreview = false");
    let model = Model::for_world(&world, steps(&[]));
    // One at a time, since all builders read from one script.
    let board = fan_out::serve(&world, &["--max-pods", "1"]);
    make_pack(&world);
    world.json(&["card", "start", PACK, "--fan-out"]);
    model.wait_until_held();
    wait_until("the first landed", || world.card("first")["status"] == "ReviewDev");

    world.kill_all_but(Some(board.process.pid()));

    wait_for_pull_request(&world);
    assert_built(&world, true);
    let first = &model.requests()[0];
    assert!(offers(first, "stop_child_build") && !offers(first, "create_pull_request"));
}
