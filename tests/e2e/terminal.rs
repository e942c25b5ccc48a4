//! The terminal relay, as a viewer on the board sees it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::rig::node::{MAIN, NodeBoard, card};
use crate::rig::{Process, World, assert_has};

struct Shell {
    pod: Process,
    board: NodeBoard,
    world: World,
}

impl Shell {
    /// A pod in mode `shell`, whose shell is `script`.
    fn running(script: &str) -> Self {
        let (world, board) = (World::without_repository(), NodeBoard::start(card(None)));
        let program = world.shared.join("shell");
        world.write(&program, &format!("#!/bin/sh\n{script}\n"));
        world.set("SHELL", program);
        world.set("CONVEYOR_SANDBOX", "container");
        let pod = Process::start(&mut board.pod(&world, "shell"));
        board.wait_for_nth(MAIN, "connectAgent", 1);
        Self { pod, board, world }
    }
}

fn watch(board: &NodeBoard, offset: u64) {
    board.command(json!({ "do": "keepUp", "session": MAIN }));
    board.emit(MAIN, "pty:watch", json!({ "offset": offset }));
}

fn bytes(frame: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(frame["data"].as_str().unwrap()).unwrap()
}

/// The offset of the first frame, and the gapless text from there through `end`.
#[track_caller]
fn read_until(board: &NodeBoard, from: u64, end: &str) -> (u64, String) {
    let (mut start, mut text) = (None, Vec::new());
    board.wait(MAIN, "pty:output", |frame| {
        let (offset, known) = (frame["offset"].as_u64().unwrap(), text.len());
        if offset >= from && *start.get_or_insert(offset) + known as u64 == offset {
            text.extend(bytes(frame));
        }
        String::from_utf8_lossy(&text[known.saturating_sub(end.len())..]).contains(end)
    });
    (start.unwrap(), String::from_utf8(text).unwrap())
}

/// Returns once the pod has acted on all that was sent to it, and the board has all that it sent.
fn settle(board: &NodeBoard, id: &str) {
    board.tell(MAIN, "session:probeUsage", id);
    board.wait_until_handled(MAIN, id);
}

#[test]
#[ignore = "needs real programs"]
fn output_crosses_the_wire_only_while_watched_and_from_the_offset_asked_for() {
    let script =
        format!("printf 0123456789; {}; printf more; {}", World::pause("a"), World::pause("b"));
    let Shell { board, world, pod: _pod } = Shell::running(&script);
    world.wait_for_shared("a");
    settle(&board, "unwatched");
    assert!(board.seen(MAIN, "pty:output").is_empty());

    watch(&board, 4);
    assert_eq!(read_until(&board, 0, "9"), (4, "456789".to_owned()));
    board.emit(MAIN, "pty:unwatch", Value::Null);
    settle(&board, "left");
    world.release("a");
    world.wait_for_shared("b");
    settle(&board, "unwatched again");
    assert_eq!(board.seen(MAIN, "pty:output").len(), 1);
    watch(&board, 10);
    assert_eq!(read_until(&board, 10, "more"), (10, "more".to_owned()));
}

#[test]
#[ignore = "needs real programs"]
fn keys_and_a_size_from_before_the_program_is_up_reach_it_with_no_viewer() {
    let world = World::with_config(&format!("setup = {:?}", World::pause("setup")));
    let board = NodeBoard::start(card(None));
    let script = "for n in 1 2; do read keys; echo $keys $(stty size) >$SHARED/$n; done";
    let _pod = board.start_pod(&world, "task", script);
    world.wait_for_shared("setup");
    board.emit(MAIN, "pty:resize", json!({ "cols": 91, "rows": 17 }));
    board.type_keys(MAIN, "early\n");
    settle(&board, "typed");
    world.release("setup");
    assert_eq!(world.wait_for_shared("1"), "early 17 91");
    board.emit(MAIN, "pty:resize", json!({ "cols": 50, "rows": 9 }));
    board.type_keys(MAIN, "late\n");
    assert_eq!(world.wait_for_shared("2"), "late 9 50");
}

#[test]
#[ignore = "needs real programs"]
fn keys_go_to_the_current_turn_and_not_to_an_earlier_ones_job() {
    let (world, board) = (World::new(), NodeBoard::start(card(None)));
    let script =
        "if [ -e $SHARED/first ]; then echo >$SHARED/second; read keys; echo $keys >$SHARED/keys
        else touch $SHARED/first; trap '' HUP; sleep 1000 & fi";
    board.message(MAIN, "m1", "Go on.");
    let _pod = board.start_pod(&world, "plan", script);
    world.wait_for_shared("second");
    board.type_keys(MAIN, "mine\n");
    assert_eq!(world.wait_for_shared("keys"), "mine");
}

#[test]
#[ignore = "needs real programs"]
fn characters_that_come_a_byte_at_a_time_are_exact_live_and_in_replay() {
    let text = "é界😀";
    let octal: Vec<_> = text.bytes().map(|byte| format!("{byte:o}")).collect();
    let script =
        format!(r#"stty -echo; for b in {}; do printf "\\$b"; read _; done"#, octal.join(" "));
    let Shell { board, pod: _pod, world: _world } = Shell::running(&script);
    watch(&board, 0);
    for count in 1..text.len() {
        board.wait_for_nth(MAIN, "pty:output", count);
        board.type_keys(MAIN, "\n");
    }
    assert_eq!(read_until(&board, 0, text).1, text);
    watch(&board, 0);
    assert_eq!(bytes(&board.wait_for_nth(MAIN, "pty:output", text.len() + 1)), text.as_bytes());
}

#[test]
#[ignore = "needs real programs"]
fn a_viewer_that_keeps_up_gets_every_byte_to_the_shells_last_and_the_pod_ends_with_it() {
    // In bursts that fit the window, so that the viewer keeps up however loaded the machine is.
    let Shell { board, pod, world: _world } = Shell::running(
        "stty -echo; for n in 1 2 3 4; do printf $n.; read _; seq 100000; done; printf end; exit 3",
    );
    watch(&board, 0);
    let numbers: String = (1..=100_000).map(|number| format!("{number}\r\n")).collect();
    let mut expected = String::new();
    for burst in 1..=4 {
        read_until(&board, 0, &format!("{burst}."));
        board.type_keys(MAIN, "\n");
        expected += &format!("{burst}.{numbers}");
    }
    assert_eq!(pod.finish().code, Some(0));
    assert!(read_until(&board, 0, "end") == (0, expected + "end"));
}

#[test]
#[ignore = "needs real programs"]
fn a_stalled_viewer_blocks_nothing_and_gets_a_gap() {
    let script = format!(
        "trap 'printf interrupted; read _' INT; {}; head -c 200000000 /dev/zero; (echo >$SHARED/flooded; exec yes)",
        World::pause("start")
    );
    let Shell { board, pod, world } = Shell::running(&script);
    let peak_kib = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", pod.pid())).unwrap();
        status
            .split("VmHWM:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    board.emit(MAIN, "pty:watch", json!({ "offset": 0 }));
    settle(&board, "watching");
    let before = peak_kib();
    world.release("start");
    world.wait_for_shared("flooded");
    board.type_keys(MAIN, "\x03");
    settle(&board, "interrupted");
    assert!(peak_kib() - before < 32 * 1024);
    let sent: usize = board.seen(MAIN, "pty:output").iter().map(|frame| bytes(frame).len()).sum();
    assert!(sent <= 1024 * 1024);

    board.command(json!({ "do": "keepUp", "session": MAIN }));
    board.emit(MAIN, "pty:seen", json!({ "offset": sent }));
    let after =
        board.wait(MAIN, "pty:output", |frame| frame["offset"].as_u64() >= Some(sent as u64));
    assert!(after["offset"].as_u64() > Some(190_000_000));
    board.wait(MAIN, "pty:output", |frame| bytes(frame).ends_with(b"interrupted"));
    board.wait_for_nth(MAIN, "pty:screen", 1);
}

#[test]
#[ignore = "needs real programs"]
fn a_late_viewer_of_the_alternate_screen_gets_its_modes_and_what_was_drawn_long_ago() {
    let draw = r#"printf '\033[?1049h\033[?2004h\033[?25l\033[HHeader'
        printf '\033[3;1H%d' $(seq 200000)"#;
    let script = format!("{draw}; {}", World::pause("drawn"));
    let Shell { board, world, pod: _pod } = Shell::running(&script);
    world.wait_for_shared("drawn");
    watch(&board, 0);
    let repaint = board.wait_for_nth(MAIN, "pty:screen", 1);
    let (start, output) = read_until(&board, 0, "200000");

    let mut viewer = vt100::Parser::new(40.try_into().unwrap(), 120.try_into().unwrap(), 0);
    viewer.process(&bytes(&repaint));
    viewer.process(&output.as_bytes()[(repaint["offset"].as_u64().unwrap() - start) as usize..]);
    let screen = viewer.screen();
    assert!(screen.alternate_screen() && screen.bracketed_paste() && screen.hide_cursor());
    assert_eq!(screen.contents().trim_end(), "Header\n\n200000");
}

#[test]
#[ignore = "needs real programs"]
fn offsets_never_go_back_across_a_restart() {
    let Shell { board, world, pod } = Shell::running("printf 'life %s.' $$; read _");
    watch(&board, 0);
    let (_, first) = read_until(&board, 0, ".");
    drop(pod);
    let _pod = Process::start(&mut board.pod(&world, "shell"));
    board.wait_for_nth(MAIN, "connectAgent", 2);
    watch(&board, 0);
    let second = board.wait(MAIN, "pty:output", |frame| !first.as_bytes().ends_with(&bytes(frame)));
    assert!(second["offset"].as_u64() >= Some(first.len() as u64));
}

#[test]
#[ignore = "needs real programs"]
fn a_token_printed_across_two_writes_is_in_no_stream_event_or_log() {
    let (world, board) = (World::new(), NodeBoard::start(card(None)));
    world.set("GH_TOKEN", "ghp_firsthalfsecondhalf");
    let script = format!(
        r#"printf 'it is ghp_firsthalf'; {}; echo secondhalf.
        conveyor-agent tool post_to_chat '{{"message":"ghp_firsthalfsecondhalf"}}'; exit 1"#,
        World::pause("half")
    );
    let pod = board.start_pod(&world, "task", &script);
    board.wait_for_nth(MAIN, "connectAgent", 1);
    watch(&board, 0);
    read_until(&board, 0, "it is ");
    world.release("half");
    assert_has(read_until(&board, 0, ".").1, "it is ***********************.");
    assert_has(board.wait_for_status(MAIN, "failed", 1), "it is ***");
    assert_has(board.wait_for_nth(MAIN, "callTool", 1), "***");
    assert!(!(board.process.stdout() + &pod.stderr()).contains("secondhalf"));
}

#[test]
#[ignore = "needs real programs"]
fn a_shell_that_cannot_start_is_bad_configuration() {
    let (world, board) = (World::new(), NodeBoard::start(card(None)));
    let ended = Process::start(board.pod(&world, "shell").env("SHELL", "/no/such/shell")).finish();
    assert_eq!(ended.code, Some(2));
    assert_has(ended.stderr, "cannot start /no/such/shell");
}
