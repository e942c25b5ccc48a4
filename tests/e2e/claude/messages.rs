//! What people write reaches the model whole, as text, and once.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::start_pod;
use crate::rig::model::{Model, Script, held, prompts, say};
use crate::rig::node::MAIN;
use crate::rig::{World, assert_has};

#[test]
#[ignore = "needs real programs"]
fn awkward_messages_arrive_as_text_once_and_in_order() {
    let world = World::new();
    world.write("note.txt", "Only in the note.\n");
    world.write("a.png", "Not an image.\n");
    world.commit_and_push("Add things to mention");
    let model = Model::for_world(&world, Script::default());
    let image = format!("Look at\n{}", world.repo.join("a.png").display());
    let long_line = "A long line. ".repeat(200) + "Its end.";
    let as_they_are = [
        "One\n\nTwo\n  indented\n!touch ran\n/clear",
        "!touch ran",
        "/clear",
        "Read @note.txt",
        "Ask @note",
        &image,
        "It ends in \\",
        &long_line,
        "Ünï 日本語 👩‍💻 ❤️ :smile",
        "yes",
        "yes",
    ];
    let cleaned = [
        ("Red \x1b[31mtext\x1b[201~\r!touch ran\x03\x04", "Red [31mtext[201~\n!touch ran"),
        ("Dos\r\nlines", "Dos\nlines"),
        ("Hid\u{200b}den \u{202e}marks\u{2028}here\u{3164}\u{34f}", "Hidden marks\nhere"),
    ];
    let cases: Vec<_> = as_they_are.map(|text| (text, text)).into_iter().chain(cleaned).collect();
    let (board, _pod) = start_pod(&world, "plan", "chat");

    for (id, (text, _)) in cases.iter().enumerate() {
        board.message(MAIN, &id.to_string(), text);
    }
    board.message(MAIN, "last", "That is all.");

    let request = model.wait_for_request("That is all.");
    board.wait_until_handled(MAIN, "last");
    let expected: Vec<_> = cases.iter().map(|case| case.1).chain(["That is all."]).collect();
    assert_eq!(model.prompts()[1..], expected);
    assert!(!request.to_string().contains("Only in the note."));
    assert!(!world.repo.join("ran").exists());
}

#[test]
#[ignore = "needs real programs"]
fn half_a_megabyte_arrives_whole() {
    let world = World::new();
    let model = Model::for_world(&world, Script::default());
    let line = |n| match n % 1000 {
        0 => format!("line {n:05} of a log, which saved /tmp/{n}.png"),
        _ => format!("line {n:05} of a log, with /tmp/{n}.png in it"),
    };
    let lines: Vec<_> = (0..12_000).map(line).collect();
    let (board, _pod) = start_pod(&world, "plan", "chat");

    board.message(MAIN, "m1", &format!("Why?\n{}\nTell me.", lines.join("\n")));

    model.wait_for_request("Tell me.");
    // Claude Code marks off large pastes, and on a slow machine takes one for several.
    let is_mark = |line: &&str| line.starts_with('<') && line.contains("pasted_content");
    let heard: String = model.prompts()[1].lines().filter(|line| !is_mark(line)).collect();
    let mut rest = heard.as_str();
    for line in &lines {
        rest = rest.split_once(line).unwrap_or_else(|| panic!("{line:?} is not in {rest:.600}")).1;
    }
    assert_eq!(heard.matches(" of a log").count(), lines.len());
    board.wait_until_handled(MAIN, "m1");
}

#[test]
#[ignore = "needs real programs"]
fn a_message_sent_in_mid_turn_is_confirmed_when_its_own_turn_starts() {
    let world = World::new();
    let steps = vec![held(say("First.")), held(say("Second."))];
    let model = Model::for_world(&world, Script::builder(steps));
    let (board, _pod) = start_pod(&world, "plan", "chat");
    model.wait_until_held();

    board.message(MAIN, "m1", "One more thing");
    board.push(MAIN, "session:probeUsage", json!({ "id": "after" }));

    board.wait_until_handled(MAIN, "after");
    assert!(
        board.seen(MAIN, "sync").iter().all(|sync| !sync["handled"].to_string().contains("m1"))
    );
    model.release();
    model.wait_until_held();
    board.wait_until_handled(MAIN, "m1");
    assert_eq!(model.prompts()[1..], ["One more thing"]);
    assert_has(model.last_conversation(), "First.");
}

#[test]
#[ignore = "needs real programs"]
fn a_message_is_not_mixed_with_what_a_person_left_in_the_input_box() {
    let world = World::new();
    let model = Model::for_world(&world, Script::builder(vec![held(say("Never said."))]));
    let (board, _pod) = start_pod(&world, "plan", "chat");
    let press =
        |keys: &str| board.emit(MAIN, "pty:input", json!({ "data": BASE64_STANDARD.encode(keys) }));
    model.wait_until_held();

    // Escape puts the interrupted prompt back in the box.
    press("\x1b");
    board.wait_for_status(MAIN, "idle", 1);
    board.message(MAIN, "m1", "Try this instead");
    board.wait_for_status(MAIN, "idle", 2);
    // The card went with that prompt, so it is given again.
    let card_again = format!("{}\n\nTry this instead", prompts(&model.requests()[0])[0]);
    assert_eq!(model.prompts().last(), Some(&card_again));

    press("!");
    press("\x1b[200~touch ran\ntouch ran #\x1b[201~");
    board.message(MAIN, "m2", "And this");
    board.wait_for_status(MAIN, "idle", 3);
    assert_eq!(model.prompts().last().unwrap(), "And this");
    assert!(!world.repo.join("ran").exists());
}
