//! Snapshots, and what comes back after a pod or a local run is cut short.

use crate::publishing::{added_files, teammate_pushes};
use crate::rig::served::{Launch, Served};
use crate::rig::{Process, World, assert_has, wait_until};

const BRANCH: &str = World::BRANCH;
const WIP: &str = "conveyor-wip/conveyor/do-the-thing";

/// One of each kind of unfinished work.
const WORK: &str = "echo a >committed; echo b >doomed; git add -A; git commit -qm Unpushed
    echo edited >README.md; rm doomed; mkdir -p deep/er; echo new >deep/er/new
    echo true >tool; chmod +x tool; ln -s README.md link";
/// Prints all that [`WORK`] changes.
const DESCRIBE: &str = "git rev-parse HEAD; git branch --show-current; git status --short
    cat README.md deep/er/new; readlink link; test -x tool && echo executable";

/// A claimed card whose pods take a snapshot ten times a second.
struct Pods {
    launch: Launch,
    board: Served,
    world: World,
}

impl Pods {
    fn new() -> Self {
        // A reviewer would run the builder's script too.
        let world = World::with_config("review = false");
        world.set("CONVEYOR_SNAPSHOT_INTERVAL", "100ms");
        let board = Served::start(&world);
        Self { launch: board.new_card(&world, "building"), board, world }
    }

    /// Starts a pod, and waits until its agent has run `script` and paused under the pod's name.
    fn start(&self, name: &str, script: &str) -> Process {
        let script =
            format!("cp $CONVEYOR_PROMPT_FILE $SHARED/prompt; {script}\n{}", World::pause(name));
        let pod = self.launch.start_pod(&self.world, name, &script);
        self.world.wait_for_shared(name);
        pod
    }

    fn snapshot_has(&self, file: &str) -> bool {
        self.world.remote_git(&format!("ls-tree --name-only {WIP} -- {file} || true")) == file
    }

    /// Waits for a snapshot of the named pod that was begun after this call.
    fn wait_for_snapshot(&self, name: &str) {
        let marker = self.world.root.join(name).join("marker");
        self.world.write(&marker, "");
        wait_until("a snapshot", || self.snapshot_has("marker"));
        std::fs::remove_file(marker).unwrap();
        wait_until("the next snapshot", || !self.snapshot_has("marker"));
    }

    /// Has a pod run `script` and take a snapshot, and then ends it as a lost machine does.
    fn lose_after(&self, script: &str) {
        let pod = self.start("old", script);
        self.wait_for_snapshot("old");
        self.world.kill_all_but(Some(self.board.process.pid()));
        pod.finish();
    }

    fn wait_for_pull_request(&self) {
        self.launch.wait_for_card(&self.world, "ReviewPR", |card| card["status"] == "ReviewPR");
    }

    fn wait_for_chat(&self, text: &str) {
        wait_until(text, || self.world.chat(&self.launch.card).contains(text));
    }
}

fn stop(pod: Process) {
    pod.signal(libc::SIGTERM);
    assert_eq!(pod.finish().code, Some(0));
}

#[test]
fn a_fresh_clone_gets_back_commits_as_commits_and_edits_as_edits() {
    let pods = Pods::new();
    pods.lose_after(&format!("{WORK}; ({DESCRIBE}) >$SHARED/before"));

    let _new = pods.start("new", &format!("({DESCRIBE}) >$SHARED/after"));

    assert_has(pods.world.shared_text("before"), " M README.md\n D doomed\n?? deep/");
    assert_eq!(pods.world.shared_text("after"), pods.world.shared_text("before"));
    pods.world.release("new");
    pods.wait_for_pull_request();
    assert_eq!(added_files(&pods.world, BRANCH), ["committed", "deep/er/new", "link", "tool"]);
    wait_until("the snapshot go", || pods.world.remote_git(&format!("branch -l {WIP}")).is_empty());
}

#[test]
fn a_branch_that_moved_after_the_snapshot_is_merged_and_a_conflict_goes_to_the_agent() {
    for mine in ["echo mine >README.md; git commit -qam Mine", "echo mine >README.md"] {
        let pods = Pods::new();
        pods.lose_after(mine);
        pods.world.remote_git(&format!("branch {BRANCH} main"));
        teammate_pushes(&pods.world, BRANCH, "echo theirs >README.md; touch theirs");
        let theirs = pods.world.remote_git(&format!("rev-parse {BRANCH}"));

        let resolve = "sed -i '/^[<=>]/d' README.md";
        let _new = pods.start("new", resolve);

        assert_has(pods.world.shared_text("prompt"), &format!("has new commits ({theirs})"));
        pods.world.release("new");
        pods.wait_for_pull_request();
        assert_eq!(pods.world.remote_git(&format!("show {BRANCH}:README.md")), "mine\ntheirs");
        assert_eq!(added_files(&pods.world, BRANCH), ["theirs"]);
        pods.world.remote_git(&format!("merge-base --is-ancestor {theirs} {BRANCH}"));
    }
}

#[test]
fn a_stale_snapshot_never_overwrites_what_the_card_published_after_it() {
    let pods = Pods::new();
    pods.lose_after("echo draft >README.md");
    let stale = pods.world.remote_git(&format!("rev-parse {WIP}"));
    let second = pods.start("second", "echo final >README.md; touch published");
    pods.world.release("second");
    pods.wait_for_pull_request();
    stop(second);
    pods.world.remote_git(&format!("branch -f {WIP} {stale}"));
    pods.world.json(&["card", "say", &pods.launch.card, "One more thing."]);

    let _third = pods.start("third", "sed -i '/^[<=>]/d' README.md; touch more");
    pods.world.release("third");

    wait_until("the push", || added_files(&pods.world, BRANCH).contains(&"more".to_owned()));
    assert_eq!(added_files(&pods.world, BRANCH), ["more", "published"]);
}

#[test]
fn an_old_pod_that_wakes_up_saves_beside_its_replacement_whichever_saves_first() {
    for old_saves_first in [false, true] {
        let pods = Pods::new();
        let old = pods.start("old", "touch shared");
        pods.wait_for_snapshot("old");
        old.signal(libc::SIGSTOP);
        pods.world.write("../old/stale", "");
        // With no timed snapshot, the replacement saves when it is stopped and no sooner.
        pods.world.set("CONVEYOR_SNAPSHOT_INTERVAL", "1h");
        let new = pods.start("new", "touch fresh");
        new.signal(libc::SIGSTOP);

        for pod in if old_saves_first { [old, new] } else { [new, old] } {
            pod.signal(libc::SIGTERM);
            pod.signal(libc::SIGCONT);
            pod.finish();
        }

        assert_eq!(added_files(&pods.world, WIP), ["fresh", "shared"]);
        let beside = pods.world.remote_git(&format!("branch -l --format='%(refname)' '{WIP}.*'"));
        assert_eq!(added_files(&pods.world, &beside), ["shared", "stale"]);
    }
}

#[test]
fn a_snapshot_disturbs_no_merge_rebase_or_commit_and_runs_no_hook_or_signer() {
    let diverge = "git switch -qc side; echo side >README.md; git commit -qam Side; git switch -q -
        echo mine >README.md; git commit -qam Mine";
    let editing = format!("GIT_EDITOR='{}; :' git commit -a", World::pause("pod"));
    for (operation, mark) in [
        ("git merge side", "MERGE_HEAD"),
        ("git rebase side", "rebase-merge"),
        (&format!("echo more >>README.md; {editing}"), "index.lock"),
    ] {
        let pods = Pods::new();
        let (world, checkout) = (&pods.world, pods.world.root.join("pod"));
        let spy = world.shared.join("spy");
        world.write(&spy, "#!/bin/sh\necho $0 $* >>$SHARED/ran\n");
        world.git(&format!("config --global gpg.program {}", spy.display()));
        world.git("config --global commit.gpgsign true");
        let _pod = pods.start("pod", &format!("{diverge}; {operation}"));
        let hooks = "pre-commit post-commit pre-push post-index-change reference-transaction";
        world.sh_in(
            &checkout,
            &format!("for h in {hooks}; do ln -s $SHARED/spy .git/hooks/$h; done"),
        );
        let state =
            format!("ls -d .git/{mark}; cksum .git/index .git/HEAD README.md; git rev-parse HEAD");
        let before = world.sh_in(&checkout, &state);

        pods.wait_for_snapshot("pod");

        assert_eq!(world.sh_in(&checkout, &state), before);
        assert_eq!(world.shared_text("ran"), "");
        assert_has(world.remote_git(&format!("log --format=%s {WIP}")), "Mine");
    }
}

#[test]
fn work_that_was_lost_in_the_middle_of_a_rebase_is_kept_and_named_to_the_next_agent() {
    let pods = Pods::new();
    let rebase = "git switch -qc side; echo side >README.md; git commit -qam Side; git switch -q -
        echo mine >README.md; git commit -qam Mine; git rebase side; touch last";
    pods.lose_after(rebase);

    let _new = pods.start("new", "true");

    assert_eq!(pods.world.git("-C ../new log -1 --format=%s"), "Mine");
    let beside = pods.world.remote_git(&format!("branch -l --format='%(refname:short)' '{WIP}.*'"));
    assert_has(pods.world.shared_text("prompt"), &format!("It is kept as {beside},"));
    assert_eq!(added_files(&pods.world, &beside), ["last"]);
}

#[test]
fn huge_and_secret_files_stay_out_of_every_push_and_are_named_in_chat() {
    let pods = Pods::new();
    let script = r#"echo A=1 >.env; echo A=2 >staged.env; git add staged.env; truncate -s 51M $TMPDIR/huge
        printf -- '-----%s RSA PRIVATE KEY-----\n' BEGIN >$TMPDIR/deploy; mv $TMPDIR/huge $TMPDIR/deploy .
        printf '#!/bin/sh\ngit add -A\n' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
        touch .env.example rest"#;

    let _pod = pods.start("pod", script);

    pods.wait_for_snapshot("pod");
    assert_eq!(added_files(&pods.world, WIP), [".env.example", "rest"]);
    pods.world.release("pod");
    pods.wait_for_pull_request();
    let ever_pushed = pods.world.remote_git(&format!("log --format= --name-only main..{BRANCH}"));
    assert_eq!(ever_pushed, ".env.example\nrest");
    for name in [" .env (looks", "staged.env (looks", "deploy (looks", "huge (over 50 MB)"] {
        pods.wait_for_chat(name);
    }
    assert_eq!(pods.world.sh_in(&pods.world.root, "cat pod/.env pod/staged.env"), "A=1\nA=2");
}

#[test]
fn an_unchanged_tree_pushes_nothing_not_even_after_a_restart() {
    let pods = Pods::new();
    let count = "#!/bin/sh\ncut -d' ' -f3 >>$SHARED/pushes\n";
    pods.world.write(pods.world.origin.join("hooks/pre-receive"), count);

    // Commits made within one second would be the same commit, and hide a second push.
    pods.world.set("GIT_COMMITTER_DATE", "2020-01-01T00:00:00Z");
    let first = pods.start("pod", "touch mine");
    wait_until("a snapshot", || pods.snapshot_has("mine"));
    stop(first);
    pods.world.unset("GIT_COMMITTER_DATE");
    std::fs::remove_file(pods.world.shared.join("pod")).unwrap();
    stop(pods.start("pod", "true"));

    assert_eq!(pods.world.shared_text("pushes"), format!("refs/heads/{WIP}\n"));
}

#[test]
fn a_snapshot_that_is_rejected_is_reported_and_tried_until_it_is_taken() {
    let pods = Pods::new();
    let hook = pods.world.origin.join("hooks/pre-receive");
    pods.world.write(&hook, "#!/bin/sh\necho closed for the weekend; exit 1\n");

    let _pod = pods.start("pod", "touch mine");

    pods.wait_for_chat("closed for the weekend");
    std::fs::remove_file(hook).unwrap();
    pods.wait_for_chat("The work is saved again.");
    assert_eq!(added_files(&pods.world, WIP), ["mine"]);
}

/// Starts a local run, and waits until its agent has run `script`.
fn run_until_paused(world: &World, script: &str) -> Process {
    let run = world.start_build(&format!("{script}\n{}", World::pause("paused")));
    world.wait_for_shared("paused");
    run
}

fn resume(world: &World, script: &str) {
    let report = world.json(&["run", "--card", "do-the-thing", "--agent-command", script]);
    assert_eq!(report["outcome"], "pr_open");
}

#[test]
fn a_local_run_resumes_with_its_edits_however_it_was_cut_short() {
    let interrupt = |world: &World, run: Process| {
        run.signal(libc::SIGINT);
        assert_has(&run.finish().json(130)["reason"], "run --card");
        assert_eq!(world.git("status --short --branch"), "## mine");
        assert_eq!(world.remote_git("branch --format='%(refname:short)'"), "main");
    };
    let kill_run = |world: &World, run: Process| {
        run.signal(libc::SIGKILL);
        run.finish();
        wait_until("the pod end by itself", || world.processes().is_empty());
    };
    let kill_everything = |world: &World, run: Process| {
        world.kill_all_but(None);
        run.finish();
        world.write(".git/index.lock", "");
    };
    for cut_short in [interrupt, kill_run, kill_everything] {
        let world = World::new();
        world.git("switch -qc mine");
        cut_short(
            &world,
            run_until_paused(&world, &format!("{WORK}; ({DESCRIBE}) >$SHARED/before")),
        );

        resume(&world, &format!("({DESCRIBE}) >$SHARED/after"));

        assert_eq!(world.shared_text("after"), world.shared_text("before"));
        assert_eq!(world.git("status --short --branch"), "## mine");
        assert_eq!(world.git("for-each-ref refs/conveyor"), "");
    }
}

#[test]
fn a_resumed_run_keeps_a_persons_commit_on_the_branch_and_a_file_that_was_added_by_force() {
    for person_commits in [false, true] {
        let world = World::new();
        world.write(".git/info/exclude", "forced\n");
        let run = run_until_paused(
            &world,
            "touch a forced; git add a; git commit -qm A; git add -f forced",
        );
        run.signal(libc::SIGINT);
        run.finish().json(130);
        let mut expected = vec!["a", "forced"];
        if person_commits {
            let commit = "touch theirs; git add theirs; git commit -qm Theirs; git switch -q -";
            world.git(&format!("switch -q {BRANCH}; {commit}"));
            expected.push("theirs");
        }

        resume(&world, "true");

        assert_eq!(added_files(&world, BRANCH), expected);
    }
}

#[test]
fn the_checkout_stays_put_and_says_so_when_the_person_has_moved_head() {
    let world = World::new();
    let run = run_until_paused(&world, "touch mine");
    world.git("switch -qc experiment");
    world.write("theirs", "");

    run.signal(libc::SIGINT);

    assert_has(run.finish().stderr, "HEAD has been moved");
    assert_eq!(world.git("status --short --branch"), "## experiment\n?? mine\n?? theirs");
}

#[test]
fn an_ignored_file_of_the_persons_is_never_overwritten_on_the_way_to_the_cards_branch() {
    let world = World::new();
    teammate_pushes(&world, "main", "echo theirs >notes");
    world.write(".git/info/exclude", "notes\n");
    world.write("notes", "precious");

    let ended = world.build("touch mine");

    assert_has(&ended.json(1)["reason"], "notes");
    assert_eq!(world.sh_in(&world.repo, "cat notes; git status -sb"), "precious## main");
}

#[test]
fn files_that_no_snapshot_holds_stay_in_place_and_do_not_stand_in_the_way_of_resuming() {
    let world = World::new();
    let run = run_until_paused(&world, "echo built >.gitignore; touch built .env mine");
    run.signal(libc::SIGINT);
    run.finish().json(130);
    assert_eq!(world.git("status --short --branch"), "## main\n?? .env\n?? built");
    assert_has(&world.build("true").json(2)["reason"], ".env");

    resume(&world, "test -e built -a -e .env");

    assert_eq!(added_files(&world, BRANCH), [".gitignore", "mine"]);
}

/// An agent that keeps its prompts, and pauses in the turn of the message "second".
fn pauses_on_a_message() -> String {
    let pause = World::pause("turn");
    format!(
        "cat $CONVEYOR_PROMPT_FILE >>$SHARED/heard; echo $$ >>work
        if grep -q second $CONVEYOR_PROMPT_FILE; then {pause}; fi"
    )
}

#[test]
fn a_message_that_was_cut_short_outlasts_a_restart_that_fails() {
    let Pods { launch, world, board: _board } = Pods::new();
    let pod = launch.start_pod(&world, "pod", &pauses_on_a_message());
    launch.wait_for_status(&world, "dormant");
    world.json(&["card", "say", &launch.card, "second"]);
    world.wait_for_shared("turn");
    launch.wait_for_card(&world, "the message taken", |card| card["queue"][0].is_null());
    pod.signal(libc::SIGTERM);
    pod.finish();
    world.release("turn");

    world.sh_in(&world.root, "mv origin.git away.git; : >shared/heard");
    let _pod = launch.start_pod(&world, "pod", &pauses_on_a_message());
    launch.wait_for_status(&world, "failed");
    world.sh_in(&world.root, "mv away.git origin.git");
    world.json(&["card", "say", &launch.card, "third"]);
    launch.wait_for_status(&world, "dormant");
    assert_eq!(world.shared_text("heard"), "second\nthird\n");
}

#[test]
fn a_session_has_one_process_on_a_disk_and_the_next_goes_on_from_its_last_turn() {
    let Pods { launch, world, board: _board } = Pods::new();
    let old = launch.start_pod(&world, "pod", &pauses_on_a_message());
    launch.wait_for_status(&world, "dormant");
    let new = launch.start_pod(&world, "pod", "cp $CONVEYOR_PROMPT_FILE $SHARED/again");
    new.wait_for_log("waiting for an earlier process");
    world.json(&["card", "say", &launch.card, "second"]);
    world.wait_for_shared("turn");
    old.signal(libc::SIGTERM);
    assert_eq!(world.wait_for_shared("again"), "second");
}

#[test]
fn a_lost_pod_that_says_a_last_hello_does_not_cut_its_successor_off() {
    let Pods { launch, world, board: _board } = Pods::new();
    let _pod = launch.start_pod(&world, "new", &pauses_on_a_message());
    launch.wait_for_status(&world, "dormant");
    let lost = launch.start_pod(&world, "lost", "true");
    lost.wait_for_log("connected");
    lost.signal(libc::SIGSTOP);
    world.json(&["card", "say", &launch.card, "second"]);
    lost.signal(libc::SIGKILL);
    world.wait_for_shared("turn");
    assert!(world.shared_text("heard").ends_with("second\n"));
}
