//! Opening a pull request: commit, merge the fresh base, run the gates once, push.

use serde_json::Value;

use crate::rig::served::Served;
use crate::rig::{Finished, World, assert_has, wait_until};

const BRANCH: &str = World::BRANCH;
const OPEN: &str = r#"conveyor-agent tool create_pull_request '{"title": "Do it", "body": ""}'"#;

/// Runs `script` in a fresh clone of `branch`, and pushes what it changed.
pub fn teammate_pushes(world: &World, branch: &str, script: &str) {
    let clone = format!("rm -rf teammate; git clone -q -b {branch} origin.git teammate");
    let push = "git add -A; git commit -qm Theirs; git push -q";
    world.sh_in(&world.root, &format!("{clone}; cd teammate; {script}; {push}"));
}

/// The names in a commit on the remote, but for the two that every world starts with.
pub fn added_files(world: &World, commit: &str) -> Vec<String> {
    let names = world.remote_git(&format!("ls-tree -rz --name-only {commit}"));
    let added = |name: &&str| !["README.md", "conveyor.toml"].contains(name);
    names.split_terminator('\0').filter(added).map(str::to_owned).collect()
}

#[track_caller]
pub fn assert_failed_at(report: &Value, stage: &str, reason: &str) {
    assert_eq!([&report["outcome"], &report["stage"]], ["failed", stage], "{report}");
    assert_has(report["reason"].as_str().unwrap(), reason);
}

/// An agent that runs `first` in its first turn and `later` in the others, and keeps those prompts.
fn turns(first: &str, later: &str) -> String {
    format!(
        "echo turn >>$SHARED/turns
        if mkdir $SHARED/begun 2>/dev/null; then {first}
        else cat $CONVEYOR_PROMPT_FILE >>$SHARED/told; {later}; fi"
    )
}

/// Builds with `script`, and has `theirs` pushed to the base while it is at its pause.
fn build_while_base_moves(world: &World, script: &str, theirs: &str) -> Finished {
    let run = world.start_build(script);
    world.wait_for_shared("paused");
    teammate_pushes(world, "main", theirs);
    world.release("paused");
    run.finish()
}

#[test]
fn hooks_run_then_the_fresh_base_is_merged_then_the_gates_run_once_then_it_is_pushed() {
    let world = World::with_config("gates = ['echo gate $(ls mine theirs) >>$SHARED/order']");
    let note = |step: &str| format!("#!/bin/sh\necho {step} >>$SHARED/order\n");
    world.write(".git/hooks/pre-commit", &note("commit"));
    world.write(".git/hooks/post-merge", &note("merge"));
    world.write(world.origin.join("hooks/post-receive"), &note("push $(cut -d/ -f3-)"));

    let script = format!("touch mine; {}", World::pause("paused"));
    build_while_base_moves(&world, &script, "touch theirs").json(0);

    let order = format!("push main\ncommit\nmerge\ngate mine theirs\npush {BRANCH}\n");
    assert_eq!(world.shared_text("order"), order);
    assert_eq!(world.remote_git(&format!("diff --name-only main {BRANCH}")), "mine");
}

#[test]
fn a_tree_that_has_passed_is_not_gated_again_though_the_base_has_moved() {
    let world = World::with_config("gates = ['echo ran >>$SHARED/gate']");
    let script = format!("set -e; touch mine; {OPEN}; {}; {OPEN}", World::pause("paused"));

    build_while_base_moves(&world, &script, "touch theirs").json(0);

    assert_eq!(world.shared_text("gate"), "ran\n");
    assert_eq!(added_files(&world, BRANCH), ["mine"]);
}

#[test]
fn a_change_after_the_pull_request_is_gated_and_pushed_too() {
    let world = World::with_config("gates = ['echo ran >>$SHARED/gate']");

    let report = world.build(&format!("touch first; {OPEN}; touch second")).json(0);

    assert_eq!(world.shared_text("gate"), "ran\nran\n");
    assert_eq!(added_files(&world, report["head"].as_str().unwrap()), ["first", "second"]);
}

#[test]
fn a_card_may_rewrite_what_it_pushed_though_it_was_interrupted_in_between() {
    let world = World::new();
    let amend = "echo final >mine; git commit -qam Final --amend";
    let run = world
        .start_build(&format!("echo draft >mine; {OPEN}; {amend}; {}", World::pause("paused")));
    world.wait_for_shared("paused");
    run.signal(libc::SIGINT);
    run.finish().json(130);
    world.json(&["card", "say", "do-the-thing", "Go on."]);

    world.json(&["run", "--card", "do-the-thing", "--agent-command", "true"]);

    assert_eq!(world.remote_git(&format!("log --format=%s main..{BRANCH}")), "Final");
}

/// A world in which the first turn's work meets a setback at `stage`, and how that run ended.
fn meet_setback(stage: &str, later: &str) -> (World, Finished) {
    let check = "test -e mended || { echo README.md is not mended; exit 1; }";
    let gates = if stage == "gates" { format!("gates = [{check:?}]") } else { String::new() };
    let world = World::with_config(&gates);
    if stage == "commit" {
        world.write(".git/hooks/pre-commit", &format!("#!/bin/sh\n{check}\n"));
    }
    let first = format!("echo mine >README.md; {}", World::pause("paused"));
    let theirs = if stage == "merge" { "echo theirs >README.md" } else { "touch theirs" };
    let ended = build_while_base_moves(&world, &turns(&first, later), theirs);
    (world, ended)
}

const SETBACKS: [(&str, &str); 3] = [
    ("commit", "README.md is not mended"),
    ("merge", "conflicts in README.md"),
    ("gates", "README.md is not mended"),
];

#[test]
fn a_failed_hook_a_conflict_and_a_red_gate_go_back_to_the_agent_to_be_mended() {
    for (stage, output) in SETBACKS {
        let (world, ended) = meet_setback(stage, "touch mended; echo both >README.md");

        assert_eq!(ended.json(0)["outcome"], "pr_open");
        assert_has(world.shared_text("told"), output);
        assert_eq!(world.remote_git(&format!("show {BRANCH}:README.md")), "both");
        world.remote_git(&format!("merge-base --is-ancestor main {BRANCH}"));
    }
}

#[test]
fn the_third_setback_fails_the_run_at_its_stage_with_nothing_pushed_and_the_work_kept() {
    for (stage, _) in SETBACKS {
        let (world, ended) = meet_setback(stage, "true");

        assert_failed_at(&ended.json(1), stage, "README.md");
        assert_eq!(world.shared_text("turns").lines().count(), 3);
        assert_eq!(world.remote_git("branch --format='%(refname:short)'"), "main");
        assert_has(world.git(&format!("show refs/conveyor/wip/{BRANCH}:README.md")), "mine");
        assert_eq!(world.git("status --short --branch"), "## main");

        let mend = "touch mended; echo both >README.md";
        world.json(&["run", "--card", "do-the-thing", "--agent-command", mend]);
        assert_eq!(world.remote_git(&format!("show {BRANCH}:README.md")), "both");
    }
}

#[test]
fn resolving_a_conflict_keeps_a_file_of_the_base_that_looks_like_a_secret() {
    let world = World::new();
    let first = format!("echo mine >README.md; {}", World::pause("paused"));
    let script = turns(&first, "echo both >README.md; touch mine.env");

    build_while_base_moves(&world, &script, "echo theirs >README.md; echo A=1 >test.env").json(0);

    assert_eq!(added_files(&world, BRANCH), ["test.env"]);
}

#[test]
fn what_a_gate_writes_stays_out_of_the_pull_request_whether_it_was_red_or_green() {
    let world = World::with_config("gates = ['echo $$ >coverage.out; test -e mended']");
    let later = format!("touch mended; {OPEN}; touch last");

    world.build(&turns("touch mine", &later)).json(0);

    assert_eq!(added_files(&world, BRANCH), ["last", "mended", "mine"]);
    assert_eq!(world.git("status --short --branch"), "## main");
}

#[test]
fn a_gate_that_edits_a_tracked_file_runs_once_and_what_it_checked_is_pushed() {
    let world = World::with_config("gates = ['echo ran | tee -a README.md >>$SHARED/gate']");

    world.build("touch mine").json(0);

    assert_eq!(world.shared_text("gate"), "ran\n");
    assert_eq!(world.remote_git(&format!("diff --name-only main {BRANCH}")), "mine");
    assert_eq!(world.git("status --short --branch"), "## main");
}

#[test]
fn what_a_commit_hook_reformats_is_pushed() {
    let world = World::new();
    world.write(".git/hooks/pre-commit", "#!/bin/sh\necho tidy >mine\n");

    world.build("echo messy >mine").json(0);

    assert_eq!(world.remote_git(&format!("show {BRANCH}:mine")), "tidy");
}

#[test]
fn a_rejected_push_fails_with_the_remotes_words_and_is_resumed_without_a_second_gate() {
    let world = World::with_config("gates = ['echo ran >>$SHARED/gate']");
    let hook = world.origin.join("hooks/pre-receive");
    world.write(&hook, "#!/bin/sh\necho closed for the weekend; exit 1\n");

    let report = world.build("touch mine").json(1);

    assert_failed_at(&report, "push", "closed for the weekend");
    assert_eq!(report["pull_request"], Value::Null);
    let kept = world.git(&format!("rev-parse {BRANCH}"));
    assert_eq!(report["head"], kept);

    std::fs::remove_file(hook).unwrap();
    world.json(&["run", "--card", "do-the-thing", "--agent-command", "true"]);
    assert_eq!(world.remote_git(&format!("rev-parse {BRANCH}")), kept);
    assert_eq!(world.shared_text("gate"), "ran\n");
}

#[test]
fn a_remote_that_takes_the_push_and_drops_it_is_no_success() {
    let world = World::new();
    let drop_it = format!("#!/bin/sh\ngit update-ref -d refs/heads/{BRANCH}\n");
    world.write(world.origin.join("hooks/post-receive"), &drop_it);

    assert_failed_at(&world.build("touch mine").json(1), "push", "does not hold");
}

#[test]
fn an_agent_that_commits_and_only_says_it_pushed_has_its_commit_pushed() {
    let world = World::new();
    let script = r#"touch mine; git add mine; git commit -qm Mine; git rev-parse HEAD >$SHARED/head
        conveyor-agent tool post_to_chat '{"message": "Pushed, and all done."}'"#;

    let report = world.build(script).json(0);

    assert_eq!(report["outcome"], "pr_open");
    assert_eq!(world.remote_git(&format!("rev-parse {BRANCH}")), world.wait_for_shared("head"));
}

#[test]
fn work_left_on_another_branch_is_handed_back_and_never_pushed_as_the_cards() {
    let world = World::new();
    let stray = "git switch -qc elsewhere; touch mine; git add mine; git commit -qm Mine";

    world.build(&turns(stray, &format!("git switch -q {BRANCH}; git merge -q elsewhere"))).json(0);

    assert_has(world.shared_text("told"), "HEAD is on elsewhere");
    assert_eq!(added_files(&world, BRANCH), ["mine"]);
}

#[test]
fn what_setup_and_gates_write_in_a_pod_is_not_committed_and_keeps_no_snapshot_alive() {
    let world = World::with_config("setup = 'touch installed'\ngates = ['touch coverage']");
    world.set("CONVEYOR_SNAPSHOT_INTERVAL", "100ms");
    let board = Served::start(&world);
    let launch = board.new_card(&world, "building");
    let has_snapshot = || !world.remote_git("branch -l 'conveyor-wip/*'").is_empty();

    let _pod = launch.start_pod(&world, "pod", &format!("touch mine; {}", World::pause("paused")));

    world.wait_for_shared("paused");
    wait_until("a snapshot", has_snapshot);
    world.release("paused");
    launch.wait_for_card(&world, "ReviewPR", |card| card["status"] == "ReviewPR");
    assert_eq!(added_files(&world, BRANCH), ["mine"]);
    wait_until("the snapshot go", || !has_snapshot());
}

#[test]
fn setup_runs_once_in_a_pod_across_a_restart_and_never_locally() {
    let world = World::with_config("setup = 'echo setup >>$SHARED/order'");
    let board = Served::start(&world);
    let launch = board.new_card(&world, "building");
    let script = |name| format!("echo agent >>$SHARED/order; touch mine; {}", World::pause(name));

    for name in ["first", "second"] {
        let pod = launch.start_pod(&world, "pod", &script(name));
        world.wait_for_shared(name);
        pod.signal(libc::SIGTERM);
        assert_eq!(pod.finish().code, Some(0));
    }
    world.build("echo local >>$SHARED/order; touch mine").json(0);

    assert_eq!(world.shared_text("order"), "setup\nagent\nagent\nlocal\n");
}
