//! The daemon as a pod's main process, against a real Node socket.io server.

use serde_json::{Value, json};

use crate::rig::node::{MAIN, NOTE_TURN, NodeBoard, card, jwt, turns};
use crate::rig::{Process, World, assert_has};

const SNAPSHOT: &str = "conveyor-wip/conveyor/do-the-thing";

fn roles(world: &World, count: usize) -> Vec<String> {
    turns(world, count).iter().map(|turn| turn.lines().next().unwrap().to_owned()).collect()
}

fn change_mode(board: &NodeBoard, mode: &str, id: &str) {
    board.push(MAIN, "session:modeChange", json!({ "id": id, "agentMode": mode }));
    board.wait_until_handled(MAIN, id);
}

#[test]
fn bad_configuration_exits_2_with_its_cause() {
    let world = World::new();
    let own = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for (name, value, cause) in [
        ("CONVEYOR_IDLE_TIMEOUT", "soon", "give a duration"),
        ("CONVEYOR_DORMANT_TIMEOUT", "30", "give a duration"),
        ("CONVEYOR_SNAPSHOT_INTERVAL", "-1s", "give a duration"),
        ("CONVEYOR_MODE", "boss", "use one of"),
        ("CONVEYOR_TASK_TOKEN", "not.a.jwt", "malformed"),
        ("CONVEYOR_TASK_TOKEN", "", "not set"),
        ("CONVEYOR_API_URL", "", "not set"),
        ("CONVEYOR_API_URL", "no address", "give an address"),
    ] {
        let mut pod = world.command(&[]);
        pod.env("CONVEYOR_API_URL", format!("http://{}", own.local_addr().unwrap()));
        pod.env("CONVEYOR_TASK_TOKEN", jwt(MAIN, "task", 3600)).env(name, value);
        let ended = Process::start(&mut pod).finish();
        assert_eq!(ended.code, Some(2), "{name}={value}");
        assert_has(&ended.stderr, name);
        assert_has(&ended.stderr, cause);
    }
}

#[test]
fn no_configuration_prints_the_help() {
    let ended = World::without_repository().finish(&[]);
    assert_eq!(ended.code, Some(2));
    assert_has(ended.stderr, "Usage:");
}

#[test]
#[ignore = "needs real programs"]
fn a_token_that_is_refused_at_boot_is_tried_once() {
    let (world, board) = (World::new(), NodeBoard::start(card(None)));
    board.revoke(MAIN);
    let ended = board.start_pod(&world, "task", "true").finish();
    assert_eq!(ended.code, Some(2));
    assert_has(ended.stderr, "rejected this session's token");
    assert_eq!(board.seen(MAIN, "refused").len(), 1);
}

#[test]
#[ignore = "needs real programs"]
fn a_revoked_or_stopped_pod_saves_its_work_and_ends() {
    for (revoked, code) in [(true, 2), (false, 0)] {
        let (world, board) = (World::new(), NodeBoard::start(card(None)));
        let pod =
            board.start_pod(&world, "task", &format!("echo hi >new; {}", World::pause("turn")));
        world.wait_for_shared("turn");
        if revoked {
            board.revoke(MAIN);
        } else {
            board.tell(MAIN, "session:stop", "stop");
            board.wait_until_handled(MAIN, "stop");
        }
        assert_eq!(pod.finish().code, Some(code));
        assert_eq!(world.remote_git(&format!("show {SNAPSHOT}:new")), "hi");
        assert_eq!(board.seen(MAIN, "refused").len(), usize::from(revoked));
    }
}

#[test]
#[ignore = "needs real programs"]
fn the_environment_picks_the_mode_and_never_widens_a_read_only_claim() {
    for (claim, mode, role) in [
        ("plan", "task", "planner"),
        ("review", "shell", "review"),
        ("task", "plan", "planner"),
        ("pack", "", "pack"),
    ] {
        let (world, board) = (World::new(), NodeBoard::start(card(None)));
        world.git(&format!("push -q origin HEAD:refs/heads/{}", World::BRANCH));
        world.set("CONVEYOR_AGENT_COMMAND", NOTE_TURN);
        let _pod = Process::start(board.pod(&world, claim).env("CONVEYOR_MODE", mode));
        assert_eq!(roles(&world, 1)[0], role, "{mode} on a claim of {claim}");
    }
}

#[test]
#[ignore = "needs real programs"]
fn only_chat_promotes_a_planner_and_nothing_demotes_it() {
    let (world, board) = (World::new(), NodeBoard::start(card(None)));
    let script = "(echo >>new && echo yes || echo no) >>$SHARED/wrote";
    let _pod = board.start_noting(&world, "plan", script);
    board.wait_for_status(MAIN, "idle", 1);
    for (turn, mode) in ["building", "auto", "chat", "building", "discovery"].iter().enumerate() {
        change_mode(&board, mode, &format!("mode{turn}"));
        board.message(MAIN, &format!("message{turn}"), "Go on.");
        board.wait_for_status(MAIN, "idle", turn + 2);
    }
    assert_eq!(roles(&world, 6), ["planner", "planner", "planner", "chat", "chat", "chat"]);
    assert_eq!(world.shared_text("wrote"), "no\nno\nno\nyes\nyes\nyes\n");
}

#[test]
#[ignore = "needs real programs"]
fn a_promotion_to_chat_outlasts_a_restart_before_its_first_turn() {
    let (world, board) = (World::new(), NodeBoard::start(card(Some("building"))));
    let first = board.start_noting(&world, "plan", "true");
    board.wait_for_status(MAIN, "idle", 1);
    change_mode(&board, "chat", "mode");
    drop(first);
    board.message(MAIN, "m1", "Go on.");
    let _second = board.start_noting(&world, "plan", "true");
    assert_eq!(roles(&world, 2), ["planner", "chat"]);
}

#[test]
#[ignore = "needs real programs"]
fn a_task_on_an_unplanned_auto_card_plans_then_builds_then_ends_dormant() {
    let (world, board) = (World::new(), NodeBoard::start(card(Some("auto"))));
    world.set("CONVEYOR_DORMANT_TIMEOUT", "100ms");
    let pod = board.start_noting(&world, "task", "echo $CONVEYOR_ROLE >>new");
    assert_eq!(pod.finish().code, Some(0));
    assert_eq!(roles(&world, 2), ["planner", "builder"]);
    assert_eq!(world.remote_git(&format!("show {}:new", World::BRANCH)), "builder");
    board.wait_for_status(MAIN, "dormant", 1);
}

#[test]
#[ignore = "needs real programs"]
fn an_idle_pod_ends_after_its_turn_even_if_the_board_has_no_use_for_its_events() {
    let (world, board) = (World::new(), NodeBoard::start(card(None)));
    board.answer("sync", json!({ "success": true, "data": {} }));
    world.set("CONVEYOR_IDLE_TIMEOUT", "1ms");
    assert_eq!(board.start_noting(&world, "plan", "true").finish().code, Some(0));
    assert_eq!(roles(&world, 1), ["planner"]);
}

#[test]
#[ignore = "needs real programs"]
fn a_pod_pulls_its_branch_and_reports_usage_when_asked() {
    let (world, board) = (World::new(), NodeBoard::start(card(None)));
    let _pod = board.start_pod(&world, "task", "echo hi >new");
    board.wait_for_status(MAIN, "dormant", 1);
    let (other, branch) = (world.clone_as("other"), World::BRANCH);
    let push = "echo theirs >more; git add more; git commit -qm More; git push -q";
    world.sh_in(&other, &format!("git switch -q {branch}; {push}"));

    board.push(MAIN, "session:pullBranch", json!({ "id": "pull", "branch": branch }));
    board.wait(MAIN, "stored", |event| event["name"] == "pull");
    assert_eq!(world.sh_in(&world.repo, "cat more"), "theirs");
    board.tell(MAIN, "session:probeUsage", "probe");
    board.wait(MAIN, "stored", |event| event["type"] == "usage");
}

#[test]
#[ignore = "needs real programs"]
fn malformed_pushes_are_logged_and_the_pod_lives_on() {
    let (world, board) = (World::new(), NodeBoard::start(card(None)));
    let pod = board.start_noting(&world, "plan", "true");
    board.wait_for_status(MAIN, "idle", 1);
    let malformed = [
        ("session:message", Value::Null),
        ("session:message", json!("text")),
        ("session:message", json!([1, 2])),
        ("session:message", json!({ "text": "no id" })),
        ("session:message", json!({ "id": 7, "text": "a number" })),
        ("session:message", json!({ "id": "x".repeat(995_000), "text": "a long id" })),
        ("session:message", json!({ "id": "a", "text": { "not": "text" } })),
        ("session:modeChange", json!({ "id": "b", "agentMode": "boss" })),
        ("session:spawnBuilder", json!({ "id": "c" })),
        ("session:toolResult", json!({ "id": "d" })),
        ("session:somethingNew", json!({ "id": "e" })),
        ("session:stop", json!({})),
        ("pty:input", json!({ "data": "not base64!" })),
        ("pty:resize", json!({ "cols": -1, "rows": 1e9 })),
        ("pty:watch", json!({ "offset": "start" })),
        ("elsewhere", json!({})),
        ("message", json!({})),
    ];
    malformed.iter().for_each(|(event, data)| board.emit(MAIN, event, data.clone()));
    board.push(MAIN, "session:message", json!({ "id": "m", "text": "Alive?", "unknown": 1 }));

    assert_eq!(turns(&world, 2)[1], "planner\nAlive?");
    board.tell(MAIN, "session:stop", "stop");
    assert_eq!(pod.finish().stderr.matches("malformed push").count(), malformed.len());
    assert_eq!(board.seen(MAIN, "handshake").len(), 1);
}

#[test]
#[ignore = "needs real programs"]
fn two_hundred_concurrent_tool_calls_each_get_their_own_reply() {
    let (world, board) = (World::new(), NodeBoard::start(card(None)));
    board.answer("post_to_chat", json!("echo"));
    let script = r#"for n in $(seq 200); do
        conveyor-agent tool post_to_chat "{\"message\":\"$n\"}" >$SHARED/$n &
    done; wait"#;
    let _pod = board.start_pod(&world, "plan", script);
    board.wait_for_status(MAIN, "idle", 1);
    for number in (1..=200).map(|number| number.to_string()) {
        let reply: Value = serde_json::from_str(&world.shared_text(&number)).unwrap();
        assert_eq!(reply["message"], number);
    }
}

#[test]
#[ignore = "needs real programs"]
fn a_pending_result_reaches_its_caller_after_a_reconnect() {
    let (world, board) = (World::new(), NodeBoard::start(card(None)));
    board.answer("get_task", json!({ "success": true, "data": { "pending": true } }));
    let script =
        "for n in 1 2; do conveyor-agent tool get_task; echo exit $?; done >$SHARED/out 2>&1";
    let _pod = board.start_pod(&world, "plan", script);
    let first = board.wait_for_nth(MAIN, "callTool", 1)["requestId"].take();
    board.cut(MAIN);
    board.push(
        MAIN,
        "session:toolResult",
        json!({ "id": "r1", "requestId": first, "result": "ripe" }),
    );
    let second =
        board.wait(MAIN, "callTool", |call| call["requestId"] != first)["requestId"].take();
    board.push(
        MAIN,
        "session:toolResult",
        json!({ "id": "r2", "requestId": second, "error": "rotten" }),
    );
    board.wait_for_status(MAIN, "idle", 1);
    assert_eq!(world.shared_text("out"), "\"ripe\"\nexit 0\nrotten\nexit 1\n");
}

#[test]
#[ignore = "needs real programs"]
fn a_pending_result_that_never_comes_is_given_up_on() {
    let (world, board) = (World::new(), NodeBoard::start(card(None)));
    world.set("CONVEYOR_CALL_TIMEOUT", "400ms");
    board.answer("get_task", json!({ "success": true, "data": { "pending": true } }));
    let _pod = board.start_pod(&world, "plan", "conveyor-agent tool get_task 2>$SHARED/out");
    assert_has(world.wait_for_shared("out"), "gave no result");
}
