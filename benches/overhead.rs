//! What the daemon costs, each figure beside a baseline from the same run. Start it with `benches/run`.

#![expect(clippy::print_stdout, reason = "the table is the product")]

#[path = "rows/pods.rs"]
mod pods;
#[path = "../tests/e2e/rig/mod.rs"]
#[expect(dead_code, reason = "the rig serves the tests too")]
mod rig;
#[path = "rows/subagents.rs"]
mod subagents;

use std::time::{Duration, Instant, UNIX_EPOCH};

use rig::node::{MAIN, NodeBoard, card};
use rig::{Process, World};

const RUNS: usize = 9;

fn main() {
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let measures: [(&str, fn()); 8] = [
        ("snapshot", snapshot),
        ("build", pods::build),
        ("tool", || inside("A `tool` call", "conveyor-agent tool get_task")),
        ("hook", || inside("A hook", "conveyor-agent hook <$SHARED/hook")),
        ("run", run),
        ("result", subagents::result),
        ("waiting", subagents::waiting),
        ("clone", pods::clone),
    ];
    println!("| Measure | conveyor-agent | Baseline | Ratio | Target |\n|---|---|---|---|---|");
    for (name, measure) in measures {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            measure();
        }
    }
}

fn row(measure: &str, ours: f64, (baseline, theirs): (&str, f64), target: &str) {
    let ratio = ours / theirs;
    let missed = if ratio > target.parse().unwrap() { " **missed**" } else { "" };
    println!("| {measure} | {ours:.2} | {baseline}: {theirs:.2} | {ratio:.2}{missed} | {target} |");
}

/// The medians, in milliseconds, of two subjects that take turns.
fn medians(pair: impl FnMut(usize) -> [Duration; 2]) -> [f64; 2] {
    medians_of(RUNS, pair)
}

/// One more run comes first, to warm the caches.
fn medians_of(runs: usize, mut pair: impl FnMut(usize) -> [Duration; 2]) -> [f64; 2] {
    pair(runs);
    let samples: Vec<[Duration; 2]> = (0..runs).map(pair).collect();
    [0, 1].map(|side| {
        let mut times: Vec<Duration> = samples.iter().map(|sample| sample[side]).collect();
        times.sort();
        times[runs / 2].as_secs_f64() * 1000.0
    })
}

fn timed<T>(job: impl FnOnce() -> T) -> (Duration, T) {
    let began = Instant::now();
    let result = job();
    (began.elapsed(), result)
}

/// Commits 50,000 files, and leaves git nothing to tidy or to look at twice.
fn fill(world: &World) {
    for number in 0..50_000 {
        world.write(format!("d{}/f{number}", number % 500), &format!("file {number}\n"));
    }
    world.git("add -A; git -c gc.auto=0 commit -qm Files; git gc -q; sleep 1; git status");
}

/// From the agent's exit to the stored snapshot, with no remote, since the baseline pushes nothing.
fn snapshot() {
    let world = World::new();
    world.git("remote remove origin");
    fill(&world);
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

/// A command that an agent runs inside its session.
fn inside(what: &str, command: &str) {
    const CALLS: u32 = 100;
    let world = World::new();
    let hook = r#"{"hook_event_name": "PreToolUse", "tool_name": "Read", "tool_input": {}}"#;
    world.write(world.shared.join("hook"), hook);
    let time = |command: &str| {
        format!(
            "a=$(date +%s%N); for n in $(seq {CALLS}); do {command} >/dev/null || exit; done; echo $(($(date +%s%N) - a))"
        )
    };
    let script =
        format!("({}; {}) >$SHARED/times; echo hi >file", time(command), time("git --version"));
    let [ours, theirs] = medians(|_| {
        world.build(&script).json(0);
        let times = world.shared_text("times");
        let mut times =
            times.lines().map(|nanos| Duration::from_nanos(nanos.parse().unwrap()) / CALLS);
        [(); 2].map(|()| times.next().unwrap())
    });
    row(&format!("{what}, whole process, ms"), ours, ("git --version", theirs), "3");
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
