//! What the daemon costs, each figure beside a baseline from the same run. Start it with `benches/run`.

#![expect(clippy::print_stdout, reason = "the table is the product")]

#[path = "../tests/e2e/rig/mod.rs"]
#[expect(dead_code, reason = "the rig serves the tests too")]
mod rig;
#[path = "rows/subagents.rs"]
mod subagents;

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant, UNIX_EPOCH};

use rig::node::{MAIN, NodeBoard, card};
use rig::{Process, World, real_programs};

const RUNS: usize = 9;

fn main() {
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let measures: [(&str, fn()); 7] = [
        ("start", start),
        ("idle", idle),
        ("snapshot", snapshot),
        ("tool", tool),
        ("run", run),
        ("result", subagents::result),
        ("waiting", subagents::waiting),
    ];
    println!("| Measure | conveyor-agent | Baseline | Ratio | Target |\n|---|---|---|---|---|");
    for (name, measure) in measures {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            measure();
        }
    }
}

fn row(measure: &str, ours: f64, (baseline, theirs): (&str, f64), target: &str) {
    println!(
        "| {measure} | {ours:.2} | {baseline}: {theirs:.2} | {:.2} | {target} |",
        ours / theirs
    );
}

/// The medians, in milliseconds, of two subjects that take turns.
fn medians(mut pair: impl FnMut(usize) -> [Duration; 2]) -> [f64; 2] {
    pair(RUNS);
    let samples: Vec<[Duration; 2]> = (0..RUNS).map(pair).collect();
    [0, 1].map(|side| {
        let mut times: Vec<Duration> = samples.iter().map(|sample| sample[side]).collect();
        times.sort();
        times[RUNS / 2].as_secs_f64() * 1000.0
    })
}

fn timed<T>(job: impl FnOnce() -> T) -> (Duration, T) {
    let began = Instant::now();
    let result = job();
    (began.elapsed(), result)
}

/// A pod with one shell, and the time until the server had accepted its handshake.
fn shell_pod(world: &World, board: &NodeBoard, earlier_pods: usize) -> (Duration, Process) {
    let (mut command, mut handshakes) = (board.pod(world, "shell"), 0);
    timed(|| {
        let pod = Process::start(&mut command);
        board.wait(MAIN, "handshake", |_| {
            handshakes += 1;
            handshakes > earlier_pods
        });
        pod
    })
}

fn http(port: u16, request: &str, body: &str) -> std::io::Result<String> {
    let (mut stream, mut reply) = (TcpStream::connect(("127.0.0.1", port))?, String::new());
    let headers = format!(
        "host: peer\r\nconnection: close\r\ncontent-type: application/json\r\ncontent-length: {}",
        body.len()
    );
    stream.write_all(format!("{request} HTTP/1.1\r\n{headers}\r\n\r\n{body}").as_bytes())?;
    stream.read_to_string(&mut reply).map(|_| reply)
}

/// The peer with one shell, and the time until its first HTTP answer.
fn peer(world: &World) -> (Duration, Process) {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut command = world.program(
        real_programs().join("node_modules/@sandbox-agent/cli-linux-x64/bin/sandbox-agent"),
    );
    command.args(["server", "--no-token", "--no-telemetry", "--port", &port.to_string()]);
    let started = timed(|| {
        let peer = Process::start(&mut command);
        while http(port, "GET /v1/health", "").is_err() {
            std::thread::sleep(Duration::from_micros(100));
        }
        peer
    });
    let opened =
        http(port, "POST /v1/processes", r#"{"command": "sh", "tty": true, "interactive": true}"#);
    rig::assert_has(opened.unwrap(), "200 OK");
    started
}

fn start() {
    let (world, board, mut pods) = (World::without_repository(), NodeBoard::start(card(None)), 0..);
    // Node compiles its own hot paths over the first connections, and that is not the pod's time.
    pods.by_ref().take(20).for_each(|earlier| drop(shell_pod(&world, &board, earlier)));
    let [ours, theirs] = medians(|_| {
        let ours = shell_pod(&world, &board, pods.next().unwrap()).0;
        [ours, peer(&world).0]
    });
    row("Start to connected, ms", ours, ("sandbox-agent", theirs), "0.5");
}

fn idle() {
    let (world, board) = (World::without_repository(), NodeBoard::start(card(None)));
    let subjects = [shell_pod(&world, &board, 0).1, peer(&world).1];
    std::thread::sleep(Duration::from_secs(100));
    let [ours, theirs] = subjects.each_ref().map(|subject| {
        let shells =
            world.sh_in(&world.root, &format!("cat /proc/{}/task/*/children", subject.pid()));
        assert!(!shells.is_empty(), "its shell has ended");
        let kib = world.sh_in(
            &world.root,
            &format!("awk '/VmRSS/ {{print $2}}' /proc/{}/status", subject.pid()),
        );
        kib.parse::<f64>().unwrap() / 1024.0
    });
    row("Idle RSS with one terminal, MiB", ours, ("sandbox-agent", theirs), "0.5");
}

/// From the agent's exit to the stored snapshot, with no remote, since the baseline pushes nothing.
fn snapshot() {
    let world = World::new();
    for number in 0..50_000 {
        world.write(format!("d{}/f{number}", number % 500), &format!("file {number}\n"));
    }
    world.git("remote remove origin; git add -A; git -c gc.auto=0 commit -qm Files; git gc -q; sleep 1; git status");
    let board = NodeBoard::start(card(Some("chat")));
    let agent =
        "for n in 0 1 2 3 4 5 6 7 8 9; do echo $$ >>d$n/f$n; done; date +%s%N >$SHARED/ended";
    let pod = Process::start(
        board
            .pod(&world, "plan")
            .env("CONVEYOR_AGENT_COMMAND", agent)
            .env("CONVEYOR_SNAPSHOT_INTERVAL", "1h"),
    );
    let mut turns = 1;
    board.wait_for_status(MAIN, "idle", turns);
    let baseline = "cp .git/index $TMPDIR/index; export GIT_INDEX_FILE=$TMPDIR/index; git add -A; git commit-tree -p HEAD -m wip $(git write-tree)";
    let [ours, theirs] = medians(|run| {
        turns += 1;
        board.message(MAIN, &run.to_string(), "again");
        pod.wait_for_logs("snapshot saved", turns);
        let ours = UNIX_EPOCH.elapsed().unwrap()
            - Duration::from_nanos(world.wait_for_shared("ended").parse().unwrap());
        board.wait_for_status(MAIN, "idle", turns);
        world.sh_in(&world.repo, agent);
        [ours, timed(|| world.sh_in(&world.repo, baseline)).0]
    });
    row(
        "Snapshot of 10 changed files in 50,000, ms",
        ours,
        ("git add, write-tree, commit-tree", theirs),
        "1.2",
    );
}

fn tool() {
    const CALLS: u32 = 100;
    let world = World::new();
    let time = |command: &str| {
        format!(
            "a=$(date +%s%N); for n in $(seq {CALLS}); do {command} >/dev/null; done; echo $(($(date +%s%N) - a))"
        )
    };
    let script = format!(
        "({}; {}) >$SHARED/times; echo hi >file",
        time("conveyor-agent tool get_task"),
        time("git --version")
    );
    let [ours, theirs] = medians(|_| {
        world.build(&script).json(0);
        let times = world.shared_text("times");
        let mut times =
            times.lines().map(|nanos| Duration::from_nanos(nanos.parse().unwrap()) / CALLS);
        [(); 2].map(|()| times.next().unwrap())
    });
    row("A `tool` call, whole process, ms", ours, ("git --version", theirs), "3");
}

fn run() {
    let world = World::with_config(r#"gates = ["true"]"#);
    let [ours, theirs] = medians(|run| {
        let mut command = world.command(&[
            "run",
            "Do it",
            "--mode",
            "building",
            "--agent-command",
            "echo hi >file",
        ]);
        let (ours, output) = timed(|| command.output().unwrap());
        assert!(output.status.success());
        let by_hand = format!(
            "git status --porcelain; git fetch -q; git switch -qc hand-{run} origin/main; sh -c 'echo hi >file'; \
             git add -A; git commit -qm Do; git fetch -q; git merge -q origin/main; sh -c true; \
             git push -q origin HEAD; git ls-remote origin hand-{run}; git switch -q main"
        );
        [ours, timed(|| world.sh_in(&world.repo, &by_hand)).0]
    });
    row(
        "`run` with an instant agent, to `pr_open`, ms",
        ours,
        ("the git steps in a shell script", theirs),
        "2",
    );
}
