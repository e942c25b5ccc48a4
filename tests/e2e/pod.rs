//! The daemon as a pod's main process, against a real Node socket.io server.

use serde_json::json;

use crate::rig::node::{MAIN, NodeBoard, card, jwt};
use crate::rig::{World, assert_has};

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
