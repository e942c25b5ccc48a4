//! A board and a git remote behind a proxy, with a certificate from a private authority.

use serde_json::json;

use super::relay::Relay;
use crate::rig::node::{MAIN, NodeBoard, card};
use crate::rig::{Process, World, assert_has};

fn secure_board(world: &World) -> NodeBoard {
    let new = "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";
    let server = "-CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";
    world.sh_in(&world.root, &format!("{new} -subj /CN=authority -keyout ca.key -out ca.pem"));
    world.sh_in(
        &world.root,
        &format!("{new} -subj /CN=localhost -keyout key.pem -out cert.pem {server}"),
    );
    NodeBoard::with_options(json!({
        "welcome": { "card": card(None), "storesFiles": true },
        "tls": { "key": world.root.join("key.pem"), "cert": world.root.join("cert.pem") },
        "repositories": world.root,
    }))
}

/// Has the socket, HTTP, the daemon's git and the agent's all reach the board by `port`.
fn build_through(world: &World, board: &NodeBoard, port: u16) {
    let url = format!("https://localhost:{port}");
    world.git(&format!("remote set-url origin {url}/origin.git"));
    world.set("SSL_CERT_FILE", world.root.join("ca.pem"));
    let script = r#"echo hi >new; conveyor-agent tool upload_attachment '{"path":"new"}'
        git ls-remote origin main >$SHARED/remote 2>&1; true"#;
    world.set("CONVEYOR_AGENT_COMMAND", script);
    let _pod = Process::start(board.pod(world, "task").env("CONVEYOR_API_URL", url));
    board.wait_for_status(MAIN, "dormant", 1);
    assert_eq!(world.remote_git(&format!("show {}:new", World::BRANCH)), "hi");
    assert!(!board.seen("", "http").is_empty());
    assert_has(world.shared_text("remote"), "refs/heads/main");
}

#[test]
#[ignore = "needs real programs"]
fn the_socket_http_and_git_all_go_through_the_proxy() {
    let world = World::new();
    let board = secure_board(&world);
    let (proxy, direct) = (Relay::proxy_to(board.port), Relay::to(board.port));
    world.set("HTTPS_PROXY", format!("http://127.0.0.1:{}", proxy.port));
    build_through(&world, &board, direct.port);
    assert_eq!(direct.callers(), 0);
}

#[test]
#[ignore = "needs real programs"]
fn the_socket_http_and_git_all_honour_no_proxy() {
    let world = World::new();
    let board = secure_board(&world);
    let proxy = Relay::proxy_to(board.port);
    world.set("HTTPS_PROXY", format!("http://127.0.0.1:{}", proxy.port));
    world.set("NO_PROXY", "example.invalid,localhost");
    build_through(&world, &board, board.port);
    assert_eq!(proxy.callers(), 0);
}

#[test]
#[ignore = "needs real programs"]
fn a_board_of_an_unknown_authority_never_gets_the_token() {
    let world = World::new();
    let board = secure_board(&world);
    world.set("CONVEYOR_AGENT_COMMAND", "true");
    let url = format!("https://localhost:{}", board.port);
    let pod = Process::start(board.pod(&world, "task").env("CONVEYOR_API_URL", url));
    assert_has(pod.wait_for_log("no link to the board"), "certificate");
    assert!(board.seen(MAIN, "handshake").is_empty());
}
