//! `serve` with the local launcher, and what it offers operators.

use std::io::{Read, Write};

use serde_json::{Value, json};

use crate::rig::served::{PROJECT_TOKEN, Served, newest_worker};
use crate::rig::{Port, World, assert_has, signal, wait_for, wait_until};

/// Each card's builder notes its daemon's pid and waits to be released by the card's id.
const AGENT: &str = r#"
    [ $CONVEYOR_ROLE = builder ] || exit 0
    echo $PPID >>$SHARED/$CONVEYOR_TASK_ID
    tail -n 1 $CONVEYOR_PROMPT_FILE >>file
    until [ -e $SHARED/$CONVEYOR_TASK_ID.go ]; do sleep 0.02; done"#;

fn serve(world: &World, args: &[&str]) -> Served {
    world.set("CONVEYOR_AGENT_COMMAND", AGENT);
    world.set("CONVEYOR_POLL_INTERVAL", "50ms");
    Served::with_args(world, &[&["--listen", "127.0.0.1:0"], args].concat())
}

fn start(world: &World, title: &str) -> String {
    let card = world.json(&["card", "new", title, "--mode", "building"]);
    world.json(&["card", "start", card["id"].as_str().unwrap()])["id"].as_str().unwrap().to_owned()
}

fn wait_for_card(world: &World, card: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    wait_for(what, || Some(world.card(card)).filter(&holds))
}

fn wait_for_state(world: &World, card: &str, status: &str) -> Value {
    wait_for_card(world, card, status, |card| newest_worker(card)["state"]["status"] == status)
}

fn daemons(world: &World, card: &str, count: usize) -> Vec<i32> {
    wait_until("a turn begin", || world.shared_text(card).lines().count() >= count);
    world.shared_text(card).lines().map(|pid| pid.parse().unwrap()).collect()
}

fn http(board: &Served, request: &str, token: &str, body: &Value) -> String {
    let (mut stream, mut reply) =
        (std::net::TcpStream::connect(board.address()).unwrap(), String::new());
    let (body, headers) =
        (body.to_string(), format!("authorization: Bearer {token}\r\nconnection: close"));
    write!(
        stream,
        "{request} HTTP/1.1\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

fn api(board: &Served, name: &str, body: Value) -> Value {
    let reply = http(board, &format!("POST /api/{name}"), PROJECT_TOKEN, &body);
    serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap()
}

#[test]
fn cards_over_the_limit_wait_in_order_and_a_dormant_pod_holds_no_slot() {
    let world = World::with_config("review = false");
    let _board = serve(&world, &["--max-pods", "1"]);
    let [first, second, third] = ["First", "Second", "Third"].map(|title| start(&world, title));
    daemons(&world, &first, 1);
    assert_eq!(newest_worker(&world.card(&second))["state"]["status"], "queued");

    world.release(&first);

    daemons(&world, &second, 1);
    assert_eq!(wait_for_state(&world, &first, "dormant")["status"], "ReviewPR");
    assert_eq!(newest_worker(&world.card(&third))["state"]["status"], "queued");
    assert_eq!(world.json(&["card", "stop", &third])["status"], "Open");
    assert_eq!(world.shared_text(&third), "");
}

#[test]
fn a_pod_has_a_clone_of_its_own_and_reaches_neither_the_board_nor_another_pod() {
    let world = World::with_config("review = false");
    let probe = r#"
        echo mine >secret
        for file in ../../board/board.db ../*/secret ../../clones/*/.git/config; do cat $file; done >$SHARED/read 2>/dev/null
        find .git/objects -type f -links +1 >>$SHARED/read
        git remote get-url origin >>$SHARED/read
        echo done >$SHARED/probed"#;
    let _board = serve(
        &world,
        &[
            "--agent-command",
            &format!(
                "grep -q Probe $CONVEYOR_PROMPT_FILE && {{ {probe}\n}}; echo theirs >secret; {AGENT}"
            ),
        ],
    );
    daemons(&world, &start(&world, "Neighbour"), 1);

    start(&world, "Probe");

    world.wait_for_shared("probed");
    assert_eq!(world.shared_text("read"), format!("mine\n{}\n", world.origin.display()));
}

#[test]
fn a_killed_pod_is_restarted_and_one_that_keeps_dying_is_reported() {
    let world = World::with_config("review = false");
    let _board = serve(&world, &[]);
    let card = start(&world, "Do the thing");

    for life in 1..=6 {
        signal(daemons(&world, &card, life)[life - 1], libc::SIGKILL);
    }

    let failed = wait_for_card(&world, &card, "the card reopened", |card| card["status"] == "Open");
    assert_has(&failed["needsYou"], "Failed at pod");
    assert_eq!(world.shared_text(&card).lines().count(), 6);
    let of_card = format!("CONVEYOR_TASK_ID={card}");
    assert!(world.processes().iter().all(|(_, env)| !env.contains(&of_card)));
}

#[test]
fn pods_outlive_the_board_and_the_next_one_supervises_them() {
    let world = World::with_config("review = false");
    let board = serve(&world, &[]);
    let [kept, killed] = ["Kept", "Killed"].map(|title| start(&world, title));
    let pids = [&kept, &killed].map(|card| daemons(&world, card, 1)[0]);
    board.process.signal(libc::SIGTERM);
    assert_eq!(board.process.finish().code, Some(0));
    let _free = Port::at(board.url.trim_start_matches("http://"));

    let _board = serve(&world, &[]);
    signal(pids[1], libc::SIGKILL);
    daemons(&world, &killed, 2);
    [&kept, &killed].iter().for_each(|card| world.release(card));

    for card in [&kept, &killed] {
        assert_eq!(wait_for_state(&world, card, "dormant")["status"], "ReviewPR");
    }
    assert_eq!(daemons(&world, &kept, 1), [pids[0]]);
}

#[test]
fn a_stopped_pods_clone_is_removed_and_a_message_launches_another_from_its_snapshot() {
    let world = World::with_config("review = false");
    let board = serve(&world, &[]);
    let card = start(&world, "Do the thing");
    daemons(&world, &card, 1);
    let pods = || std::fs::read_dir(world.root.join("board/pods")).unwrap().count();
    wait_until("the edit", || {
        world.sh_in(&world.root, "cat board/pods/*/file 2>/dev/null || true").contains("Branch")
    });

    world.json(&["card", "stop", &card]);

    wait_until("the clone removed", || pods() == 0);
    assert_eq!(world.card(&card)["status"], "Open");
    assert_has(
        &api(&board, "diff", json!({ "card": card }))["text"],
        "+Branch: conveyor/do-the-thing",
    );
    world.release(&card);
    world.json(&["card", "say", &card, "Go on."]);
    wait_for_state(&world, &card, "dormant");
    let file = world.remote_git(&format!("show {}:file", World::BRANCH));
    assert!(
        file.starts_with("Branch") && file.ends_with("Go on.") && file.lines().count() == 3,
        "{file}"
    );
}

#[test]
fn a_conflict_launches_a_pod_for_a_pull_request_whose_own_has_ended() {
    let world = World::with_config("review = false");
    world.set("CONVEYOR_DORMANT_TIMEOUT", "200ms");
    let agent = ["--agent-command", "echo ours >file"];
    let board = serve(&world, &agent);
    let card = start(&world, "Do the thing");
    let first = wait_for_state(&world, &card, "ended")["pullRequest"]["head"].clone();
    // The next pod must outlast the board's look at the conflict.
    drop(board);
    world.unset("CONVEYOR_DORMANT_TIMEOUT");
    let _board = serve(&world, &agent);

    world.write("file", "theirs\n");
    world.commit_and_push("Meanwhile");

    wait_for_card(&world, &card, "a new head", |card| card["pullRequest"]["head"] != first);
    world.remote_git(&format!("merge-base --is-ancestor main {}", World::BRANCH));
}

#[test]
fn the_board_tells_what_has_changed_and_who_is_needed() {
    let world = World::new();
    let ask = r#"conveyor-agent tool ask_user '{"question": "Tabs?"}' >file"#;
    let board = serve(&world, &["--agent-command", ask]);
    world.json(&["card", "new", "Untouched"]);
    let all = api(&board, "watchBoard", json!({ "after": -1 }));
    assert_eq!((&all["launches"], &all["cards"][0]["title"]), (&json!(true), &json!("Untouched")));

    let card = start(&world, "Do the thing");
    wait_for_state(&world, &card, "waiting_for_person");

    let changed = api(&board, "watchBoard", json!({ "after": all["cursor"] }));
    assert_eq!(
        (&changed["cards"][0]["needsYou"], &changed["cards"][1]),
        (&json!("Asks: Tabs?"), &json!(null))
    );
    let version = changed["cards"][0]["version"].clone();
    let next = std::thread::scope(|scope| {
        let waiting =
            scope.spawn(|| api(&board, "watchCard", json!({ "card": card, "after": version })));
        api(&board, "say", json!({ "card": card, "text": "Spaces." }));
        waiting.join().unwrap()
    });
    assert_eq!(next["question"], json!(null));
    let timeline = api(&board, "timeline", json!({ "card": card }));
    assert_eq!(
        (&timeline[1]["event"]["text"], &timeline[2]["author"]),
        (&json!("Tabs?"), &json!("user"))
    );
}

#[test]
fn operators_get_json_logs_readiness_and_metrics() {
    let world = World::with_config("review = false");
    world.set("CONVEYOR_LOG_FORMAT", "json");
    let board = serve(&world, &[]);
    let card = start(&world, "Do the thing");
    let session = newest_worker(&wait_for_state(&world, &card, "working"))["id"].clone();

    assert_has(http(&board, "GET /readyz", "", &json!({})), "200 OK");
    assert_has(http(&board, "GET /metrics", "", &json!({})), "401");
    let metrics = http(&board, "GET /metrics", PROJECT_TOKEN, &json!({}));
    for sample in [
        "conveyor_cards{status=\"InProgress\"} 1\n",
        "conveyor_sessions{role=\"builder\",status=\"working\"} 1\n",
        "conveyor_calls_total{method=\"connectAgent\",code=\"200\"} 1\n",
    ] {
        assert_has(&metrics, sample);
    }
    let pod_log =
        std::fs::read_to_string(world.root.join(format!("board/logs/{card}.log"))).unwrap();
    for line in [pod_log.lines().next().unwrap(), &board.process.wait_for_log("pod started")] {
        let line: Value = serde_json::from_str(line).unwrap();
        assert_eq!(
            (&line["card"], &line["session"], &line["level"]),
            (&json!(card), &session, &json!("INFO"))
        );
    }
}
