//! Messages and events over a link that drops, stalls and outlives its process.

mod proxy;
mod relay;

use std::fs;
use std::io::Write;

use serde_json::{Value, json};

use crate::rig::node::{MAIN, NOTE_TURN, NodeBoard, card, jwt, turns};
use crate::rig::{Process, World, assert_has, wait_until};
use relay::{Relay, Weather};

fn idle_planner() -> (World, NodeBoard, Process) {
    let (world, board) = (World::new(), NodeBoard::start(card(None)));
    let pod = board.start_noting(&world, "plan", "true");
    board.wait_for_status(MAIN, "idle", 1);
    (world, board, pod)
}

fn outbox(world: &World) -> std::path::PathBuf {
    let session = fs::read_dir(world.state.join("sessions")).unwrap().next().unwrap().unwrap();
    session.path().join("outbox.jsonl")
}

/// Has the pod make one usage event for each id.
fn probe(board: &NodeBoard, ids: std::ops::Range<u32>) {
    ids.for_each(|id| board.tell(MAIN, "session:probeUsage", &format!("probe{id}")));
}

/// What the board has stored, which must have no number missing.
#[track_caller]
fn stored(board: &NodeBoard) -> Vec<Value> {
    let events = board.seen(MAIN, "stored");
    assert!(events.iter().zip(1..).all(|(event, seq)| event["seq"] == seq), "{events:?}");
    events
}

fn usage_events(board: &NodeBoard) -> usize {
    stored(board).iter().filter(|event| event["type"] == "usage").count()
}

#[test]
#[ignore = "needs real programs"]
fn messages_from_before_the_pod_and_before_its_agent_arrive_once_and_in_order() {
    let world = World::with_config(&format!("setup = {:?}", World::pause("setup")));
    let board = NodeBoard::start(card(Some("chat")));
    board.message(MAIN, "m1", "first");
    let _pod = board.start_noting(&world, "plan", "true");
    world.wait_for_shared("setup");
    board.message(MAIN, "m2", "second");
    board.cut(MAIN);
    board.wait_for_nth(MAIN, "connectAgent", 2);
    world.release("setup");
    board.message(MAIN, "m3", "third");
    assert_eq!(turns(&world, 4)[1..], ["chat\nfirst", "chat\nsecond", "chat\nthird"]);
}

#[test]
#[ignore = "needs real programs"]
fn a_push_that_comes_again_is_one_turn_and_its_text_under_a_new_id_is_another() {
    let (world, board, _pod) = idle_planner();
    board.answer("sync", json!("silence"));
    board.message(MAIN, "m1", "again");
    turns(&world, 2);
    board.answer("sync", Value::Null);
    board.cut(MAIN);
    board.wait_for_nth(MAIN, "connectAgent", 2);
    board.message(MAIN, "m2", "again");
    board.message(MAIN, "m3", "last");
    assert_eq!(turns(&world, 4)[1..], ["planner\nagain", "planner\nagain", "planner\nlast"]);
}

#[test]
#[ignore = "needs real programs"]
fn any_text_reaches_the_agent_whole() {
    let (world, board, _pod) = idle_planner();
    let texts = [
        "one\n\ntwo\r\nthree",
        "!touch x",
        "/exit",
        "\x1b[201~\x03\x1e é😀",
        &"long ".repeat(100_000),
    ];
    for (number, text) in texts.iter().map(|text| text.trim_end()).enumerate() {
        board.message(MAIN, &format!("m{number}"), text);
        assert!(turns(&world, number + 2)[number + 1] == format!("planner\n{text}"), "{text:.40}");
    }
}

#[test]
#[ignore = "needs real programs"]
fn the_agent_works_through_an_outage_and_every_event_follows_in_order() {
    for weather in [Weather::Away, Weather::Silent] {
        let (world, board) = (World::new(), NodeBoard::start(card(None)));
        let relay = Relay::to(board.port);
        world.set("CONVEYOR_CALL_TIMEOUT", "1s");
        world.set("CONVEYOR_AGENT_COMMAND", format!("{NOTE_TURN}; {}", World::pause("turn")));
        board.message(MAIN, "m1", "more");
        let url = format!("http://127.0.0.1:{}", relay.port);
        let pod = Process::start(board.pod(&world, "plan").env("CONVEYOR_API_URL", url));
        world.wait_for_shared("turn");

        relay.set(weather);
        if weather == Weather::Away {
            board.cut(MAIN);
        }
        world.release("turn");
        pod.wait_for_log("status=Idle");
        wait_until("a try at a new link", || relay.callers() > 1);
        relay.set(Weather::Clear);

        board.wait_until_handled(MAIN, "m1");
        board.wait_for_status(MAIN, "idle", 1);
        let statuses: Vec<_> = stored(&board).iter().map(|event| event["status"].clone()).collect();
        assert_eq!(statuses, ["working", "idle"]);
        assert_eq!(turns(&world, 2).len(), 2);
    }
}

#[test]
#[ignore = "needs real programs"]
fn a_token_is_refreshed_ahead_of_expiry_and_a_restart_uses_the_new_one() {
    let (world, board) = (World::new(), NodeBoard::start(card(None)));
    let fresh = jwt(MAIN, "plan", 3600);
    board.answer("refreshToken", json!({ "success": true, "data": { "token": fresh } }));
    world.set("CONVEYOR_AGENT_COMMAND", "true");
    let mut command = board.pod(&world, "plan");
    let first = Process::start(command.env("CONVEYOR_TASK_TOKEN", jwt(MAIN, "plan", 8)));
    board.wait_for_nth(MAIN, "refreshToken", 1);
    board.cut(MAIN);
    assert_eq!(board.wait_for_nth(MAIN, "handshake", 2)["token"], fresh);
    drop(first);
    let _second = Process::start(&mut command);
    assert_eq!(board.wait_for_nth(MAIN, "handshake", 3)["token"], fresh);
}

#[test]
#[ignore = "needs real programs"]
fn events_outlast_a_kill_and_a_torn_last_record() {
    let (world, board, pod) = idle_planner();
    board.answer("sync", json!("silence"));
    probe(&board, 0..5);
    board.message(MAIN, "m1", "after the probes");
    turns(&world, 2);
    drop(pod);
    let mut file = fs::File::options().append(true).open(outbox(&world)).unwrap();
    file.write_all(br#"{"event":{"seq":99,"ty"#).unwrap();

    board.answer("sync", Value::Null);
    let pod = board.start_noting(&world, "plan", "true");
    pod.wait_for_log("torn record");
    board.wait_for_status(MAIN, "idle", 2);
    probe(&board, 5..6);
    board.wait_until_handled(MAIN, "probe5");
    assert_eq!(usage_events(&board), 6);
}

#[test]
#[ignore = "needs real programs"]
fn a_full_disk_is_named_and_loses_no_event() {
    let (world, board, pod) = idle_planner();
    let limit = libc::rlimit { rlim_cur: 10, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the first pointer is to a live value, and the second may be null.
    assert_eq!(0, unsafe {
        libc::prlimit(pod.pid(), libc::RLIMIT_FSIZE, &limit, std::ptr::null_mut())
    });
    probe(&board, 0..3);
    assert_has(pod.wait_for_log("kept in memory"), "outbox.jsonl");
    board.wait_until_handled(MAIN, "probe2");
    drop(pod);

    let _pod = board.start_noting(&world, "plan", "true");
    probe(&board, 3..4);
    board.wait_until_handled(MAIN, "probe3");
    assert_eq!(usage_events(&board), 4);
}

#[test]
#[ignore = "needs real programs"]
fn a_tool_call_keeps_its_id_across_a_cut_and_its_reply_may_hold_half_an_emoji() {
    let (world, board) = (World::new(), NodeBoard::start(card(None)));
    board.answer("get_task", json!("silence"));
    let _pod = board.start_pod(&world, "plan", "conveyor-agent tool get_task >$SHARED/reply");
    let first = board.wait_for_nth(MAIN, "callTool", 1);
    let ack = r#"{"success":true,"data":"whole 😀 half \ud83d"}"#;
    board.command(json!({ "do": "answerJson", "name": "get_task", "json": ack }));
    board.cut(MAIN);
    assert_eq!(board.wait_for_nth(MAIN, "callTool", 2), first);
    assert_eq!(world.wait_for_shared("reply"), "\"whole 😀 half \u{fffd}\"");
}

#[test]
#[ignore = "needs real programs"]
fn a_call_that_is_never_answered_fails_and_holds_up_no_other() {
    let (world, board) = (World::new(), NodeBoard::start(card(None)));
    board.answer("get_task", json!("silence"));
    world.set("CONVEYOR_CALL_TIMEOUT", "1s");
    let _pod =
        board.start_pod(&world, "plan", "conveyor-agent tool get_task 2>$SHARED/error; true");
    board.wait_for_status(MAIN, "idle", 1);
    assert_has(world.shared_text("error"), "does not answer callTool");
}

#[test]
#[ignore = "needs real programs"]
fn fifty_reconnects_leave_no_descriptor_behind() {
    let (_world, board, pod) = idle_planner();
    let open = || fs::read_dir(format!("/proc/{}/fd", pod.pid())).unwrap().count();
    let before = open();
    for round in 0..50 {
        board.cut(MAIN);
        board.wait_for_nth(MAIN, "connectAgent", round as usize + 2);
        probe(&board, round..round + 1);
        board.wait_until_handled(MAIN, &format!("probe{round}"));
        // The confirmation of this one shows that the pod has had an answer on this link.
        probe(&board, 100 + round..101 + round);
        board.wait_until_handled(MAIN, &format!("probe{}", 100 + round));
    }
    wait_until("the descriptors close", || open() <= before);
    assert_eq!(usage_events(&board), 100);
}

#[test]
#[ignore = "needs real programs"]
fn a_call_that_the_board_hangs_up_on_fails_and_holds_up_no_other() {
    let world = World::new();
    let server = json!({ "maxHttpBufferSize": 10_000 });
    let board =
        NodeBoard::with_options(json!({ "welcome": { "card": card(None) }, "server": server }));
    let script = r#"conveyor-agent tool post_to_chat "{\"message\":\"$(seq -s, 9000)\"}" 2>$SHARED/error; true"#;
    let _pod = board.start_pod(&world, "plan", script);
    board.wait_for_status(MAIN, "idle", 1);
    assert_has(world.shared_text("error"), "hangs up on callTool");
}

#[test]
#[ignore = "needs real programs"]
fn a_pod_comes_back_after_a_dismissal_and_a_greeting_that_fails() {
    let (world, board, _pod) = idle_planner();
    board.answer("connectAgent", json!({ "success": false, "error": "busy", "code": 500 }));
    board.command(json!({ "do": "dismiss", "session": MAIN }));
    board.wait_for_nth(MAIN, "connectAgent", 3);
    board.message(MAIN, "m1", "Still there?");
    board.answer("connectAgent", json!({ "success": true, "data": {} }));
    assert_eq!(turns(&world, 2)[1], "planner\nStill there?");
}
