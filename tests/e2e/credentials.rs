//! Git tokens that expire, against `git http-backend` behind a password.

use serde_json::json;

use crate::rig::node::{MAIN, NodeBoard, card};
use crate::rig::{World, assert_has, wait_until};

const FIRST: &str = "token-the-first";
const SECOND: &str = "token-the-second";

fn guarded_remote() -> (World, NodeBoard) {
    let world = World::new();
    let options = json!({ "welcome": { "card": card(None) }, "repositories": world.root });
    let board = NodeBoard::with_options(options);
    world.git(&format!("remote set-url origin http://127.0.0.1:{}/origin.git", board.port));
    rotate(&board, FIRST);
    (world, board)
}

fn accept(board: &NodeBoard, token: &str) {
    board.command(json!({ "do": "gitToken", "token": token }));
}

fn rotate(board: &NodeBoard, token: &str) {
    accept(board, token);
    board.answer("refreshGitCredential", json!({ "success": true, "data": { "token": token } }));
}

#[test]
#[ignore = "needs real programs"]
fn after_a_token_expires_the_daemon_and_the_agent_push_with_a_fresh_one_that_is_kept_nowhere() {
    let (world, board) = guarded_remote();
    let trace = world.shared.join("trace");
    world.set("GIT_TRACE", &trace);
    let script =
        format!("{}; git push -q origin HEAD:refs/heads/own && echo hi >new", World::pause("turn"));
    let pod = board.start_pod(&world, "task", &script);
    world.wait_for_shared("turn");
    rotate(&board, SECOND);
    world.release("turn");

    board.wait_for_status(MAIN, "dormant", 1);
    assert_eq!(world.remote_git(&format!("show {}:new", World::BRANCH)), "hi");
    assert_eq!(world.remote_git("rev-parse own"), world.remote_git("rev-parse main"));
    assert_has(world.shared_text("trace"), "git-credential get");
    assert_eq!(world.sh_in(&world.root, "grep -rl token-the- . || true"), "");
    assert!(!pod.stderr().contains("token-the-"));
    assert!(board.seen(MAIN, "reportGitCredentialFailure").is_empty());
}

#[test]
#[ignore = "needs real programs"]
fn a_dead_token_is_reported_once_and_the_pod_stays_until_its_work_is_saved() {
    for (mode, builder) in [("task", MAIN), ("plan", "b1")] {
        let (world, board) = guarded_remote();
        world.set("CONVEYOR_IDLE_TIMEOUT", "100ms");
        if builder != MAIN {
            board.spawn(builder, "task");
        }
        let script = format!(
            "[ $CONVEYOR_ROLE = builder ] || exit 0; echo hi >new; {}",
            World::pause("turn")
        );
        let pod = board.start_pod(&world, mode, &script);
        world.wait_for_shared("turn");
        accept(&board, SECOND);
        world.release("turn");

        pod.wait_for_log("UnsavedWork card=c1 session=main");
        wait_until("further tries", || pod.stderr().matches("snapshot failed").count() >= 3);
        rotate(&board, SECOND);
        assert_eq!(pod.finish().code, Some(0));
        assert_eq!(world.remote_git(&format!("show conveyor-wip/{}:new", World::BRANCH)), "hi");
        assert_eq!(board.process.stdout().matches("reportGitCredentialFailure").count(), 1);
    }
}

#[test]
#[ignore = "needs real programs"]
fn a_password_that_the_clone_url_has_to_escape_reaches_the_remote_as_it_was_typed() {
    let world = World::new();
    let board = NodeBoard::with_options(json!({ "repositories": world.root }));
    let url = format!("http://me:p%40ss+w&rd%2F@127.0.0.1:{}/origin.git", board.port);
    let welcome = json!({ "card": card(None), "repoUrl": url });
    board.answer("connectAgent", json!({ "success": true, "data": welcome }));
    board.answer("refreshGitCredential", json!({ "success": true, "data": {} }));
    accept(&board, "p@ss+w&rd/");
    world.set("CONVEYOR_WORKSPACE", world.root.join("empty"));
    let _pod = board.start_pod(&world, "task", "echo hi >new");

    board.wait_for_status(MAIN, "dormant", 1);
    assert_eq!(world.remote_git(&format!("show {}:new", World::BRANCH)), "hi");
}

#[test]
#[ignore = "needs real programs"]
fn a_planner_gets_no_credential() {
    let (world, board) = guarded_remote();
    world.set("GH_TOKEN", FIRST);
    let script = r#"{
        env; GIT_TERMINAL_PROMPT=0 git ls-remote origin
        echo "url=$(git remote get-url origin)" |
            git -c credential.helper='!conveyor-agent git-credential' -c credential.interactive=false credential fill
    } </dev/null >$SHARED/got 2>&1; true"#;
    world.set("GIT_TERMINAL_PROMPT", "0");
    let _pod = board.start_pod(&world, "plan", script);
    board.wait_for_status(MAIN, "idle", 1);
    let got = world.shared_text("got");
    assert_eq!(got.matches("fatal: ").count(), 2, "{got}");
    assert!(!got.contains(FIRST));
}

#[test]
#[ignore = "needs real programs"]
fn a_token_in_the_clone_url_serves_a_child_too_when_the_board_gives_none() {
    for ack in [json!({ "success": true, "data": {} }), json!("silence")] {
        let world = World::new();
        let board = NodeBoard::with_options(json!({ "repositories": world.root }));
        let url = format!("http://me:{FIRST}@127.0.0.1:{}/origin.git", board.port);
        board.answer(
            "connectAgent",
            json!({ "success": true, "data": { "card": card(None), "repoUrl": url } }),
        );
        board.answer("refreshGitCredential", ack);
        accept(&board, FIRST);
        world.set("CONVEYOR_CALL_TIMEOUT", "1s");
        world.set("CONVEYOR_WORKSPACE", world.root.join("empty"));
        board.spawn("b1", "task");
        let _pod = board.start_pod(&world, "plan", "echo hi >new; true");

        board.wait_for_status("b1", "dormant", 1);
        assert_eq!(world.remote_git(&format!("show {}:new", World::BRANCH)), "hi");
        assert_eq!(world.sh_in(&world.root, "grep -rl token-the- . || true"), "");
    }
}
