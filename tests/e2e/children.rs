//! The builder, review and terminal sessions that a pod's main process spawns.

use serde_json::json;

use crate::rig::node::{MAIN, NodeBoard, card, jwt};
use crate::rig::served::Served;
use crate::rig::{World, assert_has};
use crate::viewers::{api, block_on};

/// An agent that does nothing as the planner.
fn for_children(script: &str) -> String {
    format!("[ $CONVEYOR_ROLE != planner ] || exit 0; {script}")
}

fn push_the_cards_branch(world: &World) -> String {
    let push = format!("git push -q origin HEAD:refs/heads/{}", World::BRANCH);
    let commit = "echo pushed >new; git add new; git commit -qm New; git rev-parse HEAD";
    world.sh_in(&world.clone_as("other"), &format!("{commit}; {push}"))
}

#[test]
#[ignore = "needs real programs"]
fn a_build_pushed_during_boot_outlives_the_idle_timeout_and_the_pod_ends_after_it() {
    let world = World::new();
    world.set("CONVEYOR_IDLE_TIMEOUT", "300ms");
    world.set("CONVEYOR_DORMANT_TIMEOUT", "300ms");
    let board = NodeBoard::start(card(Some("discovery")));
    let spawn = json!({ "id": "p1", "sessionId": "b1", "sessionJwt": jwt("b1", "task", 3600) });
    board.push(MAIN, "session:spawnBuilder", spawn);
    let script = format!(
        "[ $CONVEYOR_ROLE = builder ] || exit 0; {}; echo hi >new",
        World::pause("building")
    );

    let mut pod = board.start_pod(&world, "plan", &script);

    world.wait_for_shared("building");
    assert_has(pod.wait_for_log("shutdown deferred"), "kind=builder id=b1");
    assert!(pod.is_running());
    world.release("building");
    assert_eq!(pod.finish().code, Some(0));
    assert_eq!(world.remote_git(&format!("show {}:new", World::BRANCH)), "hi");
    board.wait("b1", "callTool", |call| call["name"] == "create_pull_request");
    board.wait_until_handled(MAIN, "p1");
}

#[test]
#[ignore = "needs real programs"]
fn each_kind_of_child_has_only_its_own_token_and_defers_the_shutdown() {
    for (mode, kind) in
        [("pack", "builder"), ("review", "review"), ("shell", "tui"), ("adhoc", "tui")]
    {
        let (world, board) = (World::new(), NodeBoard::start(card(None)));
        push_the_cards_branch(&world);
        world.set("CONVEYOR_IDLE_TIMEOUT", "1s");
        board.spawn("child", mode);
        let pod = board.start_pod(&world, "plan", &for_children("sleep 1000"));

        let own = board.wait_for_nth("child", "handshake", 1)["token"].take();
        let parents = board.wait_for_nth(MAIN, "handshake", 1)["token"].take();
        let has = |environment: &str, token: &serde_json::Value| {
            environment.contains(token.as_str().unwrap())
        };
        let all = world.processes();
        let (_, child) = all.iter().find(|(_, environment)| has(environment, &own)).unwrap();
        assert_has(child, &format!("CONVEYOR_MODE={mode}\0"));
        assert_has(child, "CONVEYOR_TASK_ID=c1\0");
        assert!(!has(child, &parents));

        // A terminal that no one types into would end by itself.
        crate::rig::wait_until("the deferral", || {
            board.type_keys("child", " ");
            pod.stderr().contains(&format!("shutdown deferred kind={kind} id=child"))
        });
        board.tell("child", "session:stop", "stop");
        assert_eq!(pod.finish().code, Some(0), "{mode}");
        board.wait_until_handled("child", "stop");
    }
}

#[test]
#[ignore = "needs real programs"]
fn a_reviewer_has_a_read_only_checkout_of_the_pushed_head() {
    let (world, board) = (World::new(), NodeBoard::start(card(None)));
    let head = push_the_cards_branch(&world);
    let look = "echo $(git rev-parse HEAD; cat new; touch mine 2>/dev/null || echo read-only) >$SHARED/saw";
    let _pod = board.start_pod(&world, "plan", &for_children(look));
    board.wait_for_status(MAIN, "idle", 1);
    world.write("new", "the builder's unpushed edit");
    let spawn = json!({
        "id": "p1", "sessionId": "r1", "sessionJwt": jwt("r1", "review", 3600),
        "prNumber": 7, "checkoutRef": World::BRANCH,
    });
    board.push(MAIN, "session:spawnReview", spawn);
    assert_eq!(world.wait_for_shared("saw"), format!("{head} pushed read-only"));
}

#[test]
#[ignore = "needs real programs"]
fn a_repeated_push_spawns_nothing_twice() {
    let (world, board) = (World::new(), NodeBoard::start(card(None)));
    for id in ["p1", "p1", "p2"] {
        let spawn = json!({ "id": id, "sessionId": "b1", "sessionJwt": jwt("b1", "task", 3600) });
        board.push(MAIN, "session:spawnBuilder", spawn);
    }
    let pod = board.start_pod(&world, "plan", &for_children("echo hi >>new"));
    board.wait_for_status("b1", "dormant", 1);
    board.tell(MAIN, "session:stop", "stop");
    assert_eq!(pod.finish().stderr.matches("spawning a child").count(), 1);
    assert_eq!(board.seen("b1", "handshake").len(), 1);
}

#[test]
#[ignore = "needs real programs"]
fn a_failed_spawn_is_reported_under_the_parents_session() {
    let (world, board) = (World::new(), NodeBoard::start(card(None)));
    let mut pod = board.start_pod(&world, "plan", "true");
    board.revoke("revoked");
    for (event, method, field) in [
        ("session:spawnBuilder", "reportBuilderSpawnFailure", "buildSessionId"),
        ("session:spawnReview", "reportReviewSpawnFailure", "reviewSessionId"),
    ] {
        for (id, token, cause) in [
            ("malformed", "no token".to_owned(), "token is malformed"),
            ("revoked", jwt("revoked", "task", 3600), "before it connected"),
            (MAIN, jwt(MAIN, "task", 3600), "the pod's own session"),
        ] {
            board.push(
                MAIN,
                event,
                json!({ "id": format!("{event} {id}"), "sessionId": id, "sessionJwt": token }),
            );
            let report = board.wait(MAIN, method, |report| report[field] == id);
            assert_eq!(report["sessionId"], MAIN);
            assert_has(&report["error"], cause);
        }
    }
    assert!(pod.is_running());
}

#[test]
fn a_child_that_ends_while_the_board_is_away_says_so_once_it_is_back() {
    let (world, pause) = (World::new(), World::pause("shell"));
    world.write("../shell", &format!("#!/bin/sh\n{pause}"));
    world.set("SHELL", world.root.join("shell"));
    let board = Served::start(&world);
    let launch = board.new_card(&world, "chat");
    let pod = launch.start_pod(&world, "pod", "true");
    block_on(api(&board, "openTerminal", json!({ "card": launch.card, "mode": "shell" })));
    world.wait_for_shared("shell");

    drop(board);
    world.release("shell");
    pod.wait_for_log("waiting to tell the board");
    let _board = Served::start(&world);

    let card = launch.wait_for_card(&world, "its end", |card| card["sessions"][1]["live"] == false);
    assert_eq!(card["sessions"][1]["state"]["status"], "ended");
    let is_child = |(_, environment): &(i32, String)| environment.contains("CONVEYOR_MODE=shell");
    crate::rig::wait_until("the child end", || !world.processes().iter().any(is_child));
}
