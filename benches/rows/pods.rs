//! How soon our own board has a session going.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, UNIX_EPOCH};

use crate::rig::served::{PROJECT_TOKEN, Served};
use crate::rig::{World, assert_has};
use crate::{fill, medians, medians_of, row, timed};

/// One request, as the page makes it. A command would add its own start.
fn press_build(board: &Served, card: &str) -> TcpStream {
    let (mut stream, body) =
        (TcpStream::connect(board.address()).unwrap(), format!(r#"{{"card": "{card}"}}"#));
    let request = format!(
        "POST /api/build HTTP/1.1\r\nauthorization: Bearer {PROJECT_TOKEN}\r\n\
         connection: close\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

/// Both times end at the line that a session logs once the board has greeted it.
pub fn build() {
    let world = World::with_config("review = false");
    let board = Served::start(&world);
    let [ours, theirs] = medians(|run| {
        let launch = board.new_card(&world, "discovery");
        let (started, pod) = timed(|| {
            let pod = launch.start_pod(&world, &format!("pod-{run}"), "echo hi >file || true");
            pod.wait_for_log(" connected ");
            pod
        });
        launch.wait_for_status(&world, "idle");
        let (built, mut answer) = timed(|| {
            let answer = press_build(&board, &launch.card);
            pod.wait_for_logs(" connected ", 2);
            answer
        });
        let mut reply = String::new();
        answer.read_to_string(&mut reply).unwrap();
        assert_has(reply, "200 OK");
        launch.wait_for_status(&world, "dormant");
        world.json(&["card", "cancel", &launch.card]);
        pod.finish();
        [built, started]
    });
    row("Build pressed to builder connected, ms", ours, ("the pod's own start", theirs), "3");
}

/// From `card start` to the first line of the agent, which has the files and its branch by then.
pub fn clone() {
    let world = World::with_config("review = false");
    fill(&world);
    world.git("push -q origin HEAD");
    let agent = "date +%s%N >$SHARED/$CONVEYOR_TASK_ID; exec sleep 1000";
    let args = ["--listen", "127.0.0.1:0", "--max-pods", "8", "--agent-command", agent];
    let _board = Served::with_args(&world, &args);
    let [ours, theirs] = medians_of(3, |run| {
        let card = world.json(&["card", "new", "Do it", "--mode", "building"]);
        let card = card["id"].as_str().unwrap();
        // So that neither waits for the disk to take the other's files.
        let settle = || world.sh_in(&world.root, "sync -f .");
        settle();
        let began = UNIX_EPOCH.elapsed().unwrap();
        world.json(&["card", "start", card]);
        let ours = Duration::from_nanos(world.wait_for_shared(card).parse().unwrap()) - began;
        settle();
        let clone = format!("clone -q file://{} clone-{run}", world.origin.display());
        [ours, timed(|| world.git_in(&world.root, &clone)).0]
    });
    row("A local pod's start on 50,000 files, ms", ours, ("git clone over file://", theirs), "1");
}
