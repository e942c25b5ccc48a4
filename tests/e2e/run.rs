//! `run` with a `command` agent: outcomes, the report, and the state of the checkout afterwards.

use serde_json::{Value, json};

use crate::rig::{Finished, Process, World, assert_has};

#[test]
fn a_program_that_knows_no_tools_gets_its_pull_request() {
    let world = World::new();
    let script = "echo $CONVEYOR_ROLE >>$SHARED/roles; cp $CONVEYOR_PROMPT_FILE prompt.txt";

    let report = world
        .finish(&["run", "Do the thing\n\nAll of it.", "--json", "--agent-command", script])
        .json(0);

    let card = world.card("do-the-thing");
    let head = world.remote_git(&format!("rev-parse {}", World::BRANCH));
    let expected = json!({
        "outcome": "pr_open", "card": card["id"], "branch": World::BRANCH, "base": "main", "head": head,
        "pull_request": { "number": 1, "url": null }, "merge_commit": null, "reason": null,
        "stage": null, "job_url": null, "retryable": null, "cost_usd": null, "notes": null,
        "skipped": null,
    });
    assert_eq!(report, expected);
    assert_eq!(card["status"], "ReviewPR");
    assert_eq!(world.shared_text("roles"), "planner\nbuilder\n");
    assert_has(world.remote_git(&format!("show {head}:prompt.txt")), "All of it.");
    assert_eq!(world.git("status --short --branch"), "## main");
    assert_eq!(world.git("for-each-ref refs/conveyor"), "");
    assert_eq!(world.processes(), []);
}

fn run(world: &World, args: &[&str], script: &str) -> Finished {
    world.finish(&[&["run", "--json", "--agent-command", script], args].concat())
}

const PLANNER: &str = r#"
    conveyor-agent tool update_task '{"plan": "Write the file."}'
    conveyor-agent tool update_task_properties '{"storyPoints": 1, "risk": "low"}'
    conveyor-agent tool finish_planning"#;

fn plan_then(builder: &str) -> String {
    format!("if [ $CONVEYOR_ROLE = planner ]; then {PLANNER}\nelse {builder}\nfi")
}

#[test]
fn a_discovery_card_stops_at_its_plan_until_build_is_pressed() {
    let world = World::new();
    let script = plan_then("cp $CONVEYOR_PROMPT_FILE prompt.txt");

    let planned = run(&world, &["Do the thing", "--mode", "discovery"], &script).json(0);

    assert_eq!((&planned["outcome"], &planned["head"]), (&json!("planned"), &json!(null)));
    let card = world.card("do-the-thing");
    assert_eq!((&card["status"], &card["plan"]), (&json!("Open"), &json!("Write the file.")));
    assert_eq!(world.git("branch --format='%(refname:short)'"), "main");
    assert_eq!(run(&world, &["--card", "do-the-thing"], &script).json(0)["outcome"], "planned");

    world.json(&["card", "build", "do-the-thing"]);
    assert_eq!(run(&world, &["--card", "do-the-thing"], &script).json(0)["outcome"], "pr_open");
    assert_has(world.remote_git(&format!("show {}:prompt.txt", World::BRANCH)), "Write the file.");
}

#[test]
fn until_plan_starts_no_builder_and_a_planner_without_a_plan_fails() {
    let world = World::new();
    let script = plan_then("echo built >$SHARED/built");
    assert_eq!(run(&world, &["One", "--until", "plan"], &script).json(0)["outcome"], "planned");
    assert_eq!(world.shared_text("built"), "");

    let report = run(&world, &["Two", "--until", "plan"], "true").json(1);
    assert_eq!(report["stage"], "plan");
}

#[test]
fn an_agent_that_fails_or_does_nothing_is_no_success() {
    let world = World::new();
    let crashed = world.build("echo half >file; echo it broke; exit 3").json(1);
    assert_eq!((&crashed["stage"], &crashed["pull_request"]), (&json!("agent"), &json!(null)));
    assert_has(&crashed["reason"], "it broke");
    assert_eq!(world.git(&format!("show refs/conveyor/wip/{}:file", World::BRANCH)), "half");
    assert_eq!(world.card("do-the-thing")["status"], "Open");

    assert_has(&world.build("echo I have pushed it").json(1)["reason"], "no change and no answer");
    assert_eq!(world.remote_git("branch --format='%(refname:short)'"), "main");
}

#[test]
fn an_answer_in_chat_with_no_diff_completes_the_card() {
    let world = World::new();
    let report =
        world.build(r#"conveyor-agent tool post_to_chat '{"message": "Forty-two."}'"#).json(0);
    assert_eq!((&report["outcome"], &report["pull_request"]), (&json!("completed"), &json!(null)));
    assert_eq!(world.card("do-the-thing")["status"], "Complete");
    assert_has(
        &run(&world, &["--card", "do-the-thing"], "true").json(2)["reason"],
        "already Complete",
    );
}

#[test]
fn a_blocked_card_is_open_again_and_goes_on_with_the_answer() {
    let world = World::new();
    let script = r#"
        if grep -q Blue $CONVEYOR_PROMPT_FILE; then echo blue >>file; exit; fi
        [ -e file ] && exit
        echo started >file
        conveyor-agent tool report_blocked '{"reason": "Two would do.", "question": "Which colour?"}'"#;

    let blocked = world.build(script).json(4);

    assert_eq!(
        (&blocked["outcome"], &blocked["reason"]),
        (&json!("blocked"), &json!("Which colour?"))
    );
    assert_eq!(world.card("do-the-thing")["status"], "Open");
    world.json(&["card", "say", "do-the-thing", "Blue"]);
    assert_eq!(run(&world, &["--card", "do-the-thing"], script).json(0)["outcome"], "pr_open");
    assert_eq!(world.remote_git(&format!("show {}:file", World::BRANCH)), "started\nblue");
}

#[test]
fn a_question_with_no_one_to_ask_blocks_the_run() {
    let report =
        World::new().build(r#"conveyor-agent tool ask_user '{"question": "Tabs?"}'"#).json(4);
    assert_eq!(report["reason"], "Tabs?");
}

#[test]
fn a_chat_takes_the_persons_lines_and_answers_until_they_leave() {
    let world = World::new();
    let script = r#"
        tail -n 1 $CONVEYOR_PROMPT_FILE >>$SHARED/heard
        grep -q ask $CONVEYOR_PROMPT_FILE && conveyor-agent tool ask_user '{"question": "Sure?"}' >>$SHARED/heard
        conveyor-agent tool post_to_chat "{\"message\": \"I am $CONVEYOR_ROLE.\"}""#;
    let chat =
        world.start(&["run", "Hello", "--json", "--mode", "chat", "--agent-command", script]);
    chat.write_line("please ask\n\nquite");

    let finished = chat.finish();

    assert_eq!(finished.json(0)["outcome"], "completed");
    assert_has(&finished.stderr, "chat: I am chat.");
    assert_has(world.shared_text("heard"), "please ask\n{\"answer\":\"quite\"}\n");
}

#[test]
fn a_message_and_a_cancel_reach_a_card_that_another_process_runs() {
    let world = World::new();
    let script = format!(
        "if grep -qx more $CONVEYOR_PROMPT_FILE; then {}; else echo one >file; {}; fi",
        World::pause("second"),
        World::pause("first")
    );
    let running = world.start_build(&script);
    world.wait_for_shared("first");
    world.json(&["card", "say", "do-the-thing", "more"]);
    world.release("first");
    world.wait_for_shared("second");

    world.json(&["card", "cancel", "do-the-thing"]);

    assert_has(&running.finish().json(1)["reason"], "cancelled");
    assert_eq!(world.card("do-the-thing")["status"], "Cancelled");
    assert_eq!(world.git(&format!("show refs/conveyor/wip/{}:file", World::BRANCH)), "one");
    assert_eq!(world.processes(), []);
}

#[test]
fn a_timeout_and_a_signal_stop_the_run_with_its_work_saved() {
    let world = World::new();
    let script = format!("echo begun >file; {}", World::pause("working"));
    let running = world.start_build(&script);
    world.wait_for_shared("working");
    running.signal(libc::SIGTERM);
    let report = running.finish().json(128 + libc::SIGTERM);
    assert_eq!(report["outcome"], "interrupted");
    assert_has(&report["reason"], &format!("run --card {}", report["card"].as_str().unwrap()));

    let report = run(&world, &["--card", "do-the-thing", "--timeout", "1s"], &script).json(1);

    assert_eq!((&report["stage"], &report["retryable"]), (&json!("timeout"), &json!(true)));
    assert_eq!(world.git(&format!("show refs/conveyor/wip/{}:file", World::BRANCH)), "begun");
    assert_eq!(world.git("status --short --branch"), "## main");
    assert_eq!(world.processes(), []);
}

#[test]
fn while_its_holder_lives_a_card_and_its_checkout_are_refused_to_others() {
    let world = World::new();
    let other = world.clone_as("other");
    let from_other = |args: &[&str]| {
        let args = [&["run", "--json", "--agent-command", "echo two >file"], args].concat();
        Process::start(world.command(&args).current_dir(&other)).finish()
    };
    let holder = world.start_build(&World::pause("holding"));
    world.wait_for_shared("holding");
    world.json(&["card", "new", "A child", "--parent", "do-the-thing", "--plan", "Add a file."]);

    assert_eq!(world.card("do-the-thing")["status"], "InProgress");
    assert_has(world.chat("do-the-thing"), &world.repo.display().to_string());
    assert_has(&world.build("true").json(2)["reason"], "another run is using");
    assert_has(&from_other(&["--card", "do-the-thing"]).json(2)["reason"], "already running");
    assert_has(&from_other(&["--card", "a-child"]).json(2)["reason"], "being worked on");
    assert_eq!(world.remote_git("branch --format='%(refname:short)'"), "main");

    holder.signal(libc::SIGKILL);
    holder.finish();
    assert_eq!(from_other(&["--card", "do-the-thing"]).json(0)["outcome"], "pr_open");
}

#[test]
fn a_childs_base_is_its_parents_branch() {
    let world = World::new();
    world.json(&["card", "new", "The parent"]);
    world.json(&["card", "new", "The child", "--parent", "the-parent", "--plan", "Add a file."]);
    assert_has(
        &run(&world, &["--card", "the-child", "--base", "main"], "true").json(2)["reason"],
        "can't be changed",
    );

    let report = run(&world, &["--card", "the-child"], "echo hi >file").json(0);

    assert_eq!(report["base"], "conveyor/the-parent");
    assert_eq!(world.remote_git("diff --name-only conveyor/the-parent conveyor/the-child"), "file");
}

#[test]
fn a_card_never_takes_a_branch_that_exists() {
    let world = World::new();
    world.remote_git(&format!("branch {} main", World::BRANCH));
    assert_eq!(world.build("echo hi >file").json(0)["branch"], format!("{}-2", World::BRANCH));
}

#[test]
fn bad_input_is_refused_with_its_cause_before_anything_changes() {
    type Spoil = fn(&World);
    let cases: [(Spoil, &[&str], &str); 12] = [
        (|w| w.write("loose.txt", "mine"), &["Do it"], "loose.txt"),
        (|_| {}, &["Do it", "--base", "nope"], "\"nope\" does not exist"),
        (|_| {}, &["Do it", "--base=--upload-pack=x"], "not a branch name"),
        (|_| {}, &["Do it", "--agent", "claude"], "`claude` is not on PATH"),
        (
            |_| {},
            &["Do it", "--agent-command", "no-such-agent --go"],
            "`no-such-agent` was not found",
        ),
        (|_| {}, &["Do it", "--timeout", "soon"], "give a duration"),
        (|w| w.set("CONVEYOR_IDLE_TIMEOUT", "10"), &["Do it"], "CONVEYOR_IDLE_TIMEOUT is \"10\""),
        (|w| w.set("CONVEYOR_STATE_DIR", w.repo.join("state")), &["Do it"], "inside the work tree"),
        (|_| {}, &[" \n "], "needs a title"),
        (|_| {}, &["--card", "nope"], "no card \"nope\""),
        (|_| {}, &["--file", "/no/such/file"], "cannot read /no/such/file"),
        (
            |w| {
                w.write("conveyor.toml", "gates = [\n");
                w.commit_and_push("Break it");
            },
            &["Do it"],
            "conveyor.toml on main is broken",
        ),
    ];
    for (spoil, args, cause) in cases {
        let world = World::new();
        world.set("CONVEYOR_AGENT_COMMAND", "echo ran >$SHARED/ran");
        spoil(&world);
        let state = || world.git("status --short --branch; git for-each-ref; git ls-remote origin");
        let before = state();

        let report = world.finish(&[&["run", "--json"], args].concat()).json(2);

        assert_eq!((&report["outcome"], &report["card"]), (&json!("refused"), &json!(null)));
        assert_has(report["reason"].as_str().unwrap(), cause);
        assert_eq!((state(), world.shared_text("ran")), (before, String::new()), "{cause}");
        world.unset("CONVEYOR_IDLE_TIMEOUT");
        world.set("CONVEYOR_STATE_DIR", &world.state);
        assert_eq!(world.json(&["card", "list"]), json!([]), "{cause}");
    }
    let nowhere = World::without_repository().build("true").json(2);
    assert_has(&nowhere["reason"], "not in a git repository");
}

#[test]
fn a_title_is_only_ever_text() {
    let world = World::new();
    let title = "--force $(touch $SHARED/ran) `id` ../x.lock \u{1b}]0;owned\u{7} \u{9b}2J";
    let mut command = world.command(&[
        "run",
        "--mode",
        "building",
        "--agent-command",
        "echo hi >file",
        "--",
        title,
    ]);

    let finished = Process::start(&mut command).finish();

    assert_eq!(finished.code, Some(0), "{finished:?}");
    let branch = world.json(&["card", "list"])[0]["branch"].as_str().unwrap().to_owned();
    assert_has(
        world.remote_git(&format!("log -1 --format=%s {branch}")),
        "--force $(touch $SHARED/ran)",
    );
    assert!(!world.shared.join("ran").exists());
    let shown = world.finish(&["card", "show", branch.trim_start_matches("conveyor/")]).stdout;
    for output in [finished.stdout, finished.stderr, shown] {
        assert!(!output.contains(['\u{1b}', '\u{7}', '\u{9b}']), "{output:?}");
    }
}

#[test]
fn half_a_megabyte_of_log_reaches_the_agent_and_far_more_is_refused() {
    let world = World::new();
    let log = |lines| {
        format!(
            "\u{feff}# Fix the crash\r\n\r\n{}the end\r\n",
            "a \"line\" of the log é\r\n".repeat(lines)
        )
    };
    let file = world.shared.join("card.md");
    let args = ["--file", file.to_str().unwrap(), "--mode", "building"];
    world.write(&file, &log(25_000));

    let report = run(&world, &args, "cp $CONVEYOR_PROMPT_FILE prompt.txt").json(0);

    assert_eq!(report["branch"], "conveyor/fix-the-crash");
    let prompt = world.remote_git("show conveyor/fix-the-crash:prompt.txt");
    assert_eq!(
        (prompt.matches("of the log é\n").count(), prompt.contains("the end\n")),
        (25_000, true)
    );
    world.write(&file, &log(100_000));
    assert_has(&run(&world, &args, "true").json(2)["reason"], "the limit is 900000");
}

#[test]
fn the_demo_needs_no_account_and_says_that_its_agent_is_a_script() {
    let world = World::without_repository();
    std::fs::remove_file(world.home.join(".gitconfig")).unwrap();
    let finished = world.finish(&["demo", "--json"]);
    assert_eq!(finished.json(0)["outcome"], "pr_open");
    assert_has(&finished.stderr, "agent is a script");
    assert_has(&finished.stderr, "setback The gate");
}

#[test]
fn doctor_names_what_would_stop_a_run() {
    let world = World::new();
    let failing = |report: Value| -> Vec<Value> {
        let checks = report["checks"].as_array().unwrap().iter();
        checks.filter(|check| check["ok"] == false).map(|check| check["name"].clone()).collect()
    };
    assert_eq!(failing(world.finish(&["doctor", "--json"]).json(1)), ["agent"]);
    assert_eq!(world.json(&["doctor", "--agent-command", "true"])["ok"], true);
    world.git("remote set-url origin /no/such/remote");
    let report = world.finish(&["doctor", "--json", "--agent-command", "true"]).json(1);
    assert_eq!(failing(report), ["repository", "forge"]);
}

#[test]
fn what_a_failed_run_posted_is_no_answer_for_the_next() {
    let world = World::new();
    world.build(r#"conveyor-agent tool post_to_chat '{"message": "Starting."}'; exit 1"#).json(1);
    assert_has(&run(&world, &["--card", "do-the-thing"], "true").json(1)["reason"], "no answer");
}

#[test]
fn a_chat_in_which_the_agent_said_nothing_is_not_complete() {
    let world = World::new();
    assert_has(&run(&world, &["Hello", "--mode", "chat"], "true").json(1)["reason"], "no answer");
    assert_eq!(world.card("hello")["status"], "Open");
}

#[test]
fn a_file_that_the_person_had_ignored_stays_theirs_when_the_agent_rewrites_gitignore() {
    let world = World::new();
    world.write(".gitignore", "local.cfg\n");
    world.commit_and_push("Ignore it");
    world.write("local.cfg", "mine");

    world.build("echo other >.gitignore").json(0);

    assert_eq!(world.remote_git(&format!("diff --name-only main {}", World::BRANCH)), ".gitignore");
    assert_eq!(world.git("status --short; cat local.cfg"), "mine");
}

#[test]
fn edits_that_leave_the_tree_with_the_card_are_named() {
    let finished = World::new().build("echo half >notes.txt; exit 1");
    assert_has(finished.stderr, "notes.txt are out of the tree, and kept as refs/conveyor/wip/");
}

#[test]
fn a_token_in_a_card_reaches_neither_the_board_nor_a_branch_name() {
    let world = World::new();
    world.set("GH_TOKEN", "ghp0123456789abcdef");
    let report =
        run(&world, &["Rotate ghp0123456789abcdef", "--mode", "building"], "echo hi >file").json(0);
    assert_eq!(report["branch"], "conveyor/rotate");
    assert_eq!(world.sh_in(&world.state, "grep -rl ghp0123456789abcdef . || true"), "");
}
