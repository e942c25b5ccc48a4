//! One runner for a card, whether that is `run` or a person's own agent.

use super::*;

fn start(world: &World, card: &str) -> Finished {
    tool(world, "start_task", json!({ "task_id": card }))
}

#[test]
fn of_runners_that_claim_one_card_at_once_exactly_one_wins() {
    for (served, kinds) in
        [(false, "run run run"), (false, "tool tool tool"), (true, "run tool run tool")]
    {
        let (world, _board) = with_card(served);
        let script = format!("echo >>$SHARED/turns; {}; touch file", World::pause("turn"));
        let run = ["run", "--card", CARD, "--mode", "building", "--agent-command", &script];
        let clones =
            kinds.split(' ').zip(0..).map(|(kind, n)| (kind, world.clone_as(&format!("c{n}"))));
        let race = |(kind, clone): (&str, std::path::PathBuf)| match kind {
            "run" => Process::start(world.command(&run).current_dir(clone)),
            _ => start_tool(&world, &clone, "start_task", about(json!({}))),
        };
        let mut runners: Vec<_> = clones.collect::<Vec<_>>().into_iter().map(race).collect();

        let is_refused = |runner: &Process| runner.stderr().contains("is already running");
        let losers = |runners: &[Process]| runners.iter().filter(|it| is_refused(it)).count();
        crate::rig::wait_until("all but one refused", || losers(&runners) == runners.len() - 1);
        world.release("turn");

        runners.retain(|runner| !is_refused(runner));
        assert_eq!(runners.remove(0).finish().code, Some(0));
        assert_eq!(world.chat(CARD).matches("Claimed").count(), 1, "{kinds}");
    }
}

#[test]
fn a_child_of_an_active_parent_is_declined() {
    let (world, _) = with_card(false);
    world.json(&["card", "new", "A part", "--parent", CARD, "--plan", "Write the part."]);
    let assert_declined = || {
        assert_has(start(&world, "a-part").stderr, "let its parent finish");
        let run =
            world.finish(&["run", "--card", "a-part", "--json", "--agent-command", "touch x"]);
        assert_has(&run.json(2)["reason"], "let its parent finish");
        assert_eq!(
            (&world.card("a-part")["status"], world.chat("a-part")),
            (&json!("Open"), String::new())
        );
    };
    start(&world, CARD).json(0);
    assert_declined();
    assert_eq!(world.remote_git("branch"), "* main");

    world.json(&["card", "stop", CARD]);
    build(&world, CARD, "touch file");
    call(&world, "create_pull_request", json!({ "title": "All", "body": "" }));
    assert_declined();
}

#[test]
fn a_claim_lasts_as_long_as_its_server_and_the_card_is_then_free_to_resume() {
    for (served, signal) in [(false, libc::SIGKILL), (true, libc::SIGKILL), (true, libc::SIGTERM)] {
        let (world, _board) = with_card(served);
        let mcp = Mcp::start(&world, &world.repo);
        mcp.call("start_task", about(json!({}))).unwrap();
        assert_has(
            mcp.call("start_task", about(json!({}))).unwrap_err(),
            "claimed do-the-thing already",
        );
        assert_has(start(&world, CARD).stderr, "by a person's own agent");
        assert_has(world.finish(&["card", "interrupt", CARD]).stderr, "has no pod");
        if served {
            assert_has(world.finish(&["attach", CARD]).stderr, "has no terminal");
        }

        mcp.process.signal(signal);
        mcp.process.finish();

        assert_eq!(world.card(CARD)["status"], "InProgress");
        let queue = world.json(&["run", "--queue", "--agent-command", "false"]);
        assert_has(&queue["waiting"][0]["reason"], "was left InProgress");
        assert_eq!(
            world.json(&["run", "--card", CARD, "--agent-command", "touch file"])["outcome"],
            "pr_open"
        );
    }
}

#[test]
fn a_claim_from_a_shell_lasts_until_it_is_given_up() {
    let (world, _) = with_card(false);
    let blocked = json!({ "reason": "Two ways.", "question": "Which?" }).to_string();
    let ends: [(&[&str], _); 3] = [
        (&["card", "stop", CARD], "Open"),
        (&["tool", "report_blocked", &blocked], "Open"),
        (&["card", "cancel", CARD], "Cancelled"),
    ];
    for (end, status) in ends {
        start(&world, CARD).json(0);
        assert_has(start(&world, CARD).stderr, "is already running");
        world.json(end);
        let card = world.card(CARD);
        assert_eq!(card["status"], status);
        assert!(card["sessions"].as_array().unwrap().iter().all(|it| it["live"] == false));
    }
    assert_has(start(&world, CARD).stderr, "already Cancelled");
}

#[test]
fn a_dirty_tree_is_refused_unless_it_is_the_cards_own_work() {
    let (world, _) = with_card(false);
    world.write("notes.txt", "mine");
    refused(&world, "start_task", json!({}), "uncommitted changes (notes.txt)");
    assert_eq!(world.chat(CARD), "");
    world.git(&format!("switch --quiet --create {}", World::BRANCH));
    assert_eq!(start(&world, CARD).json(0)["switch"], format!("git switch {}", World::BRANCH));
}

#[test]
fn a_card_that_a_run_has_can_be_read_and_not_ended_and_its_saved_work_is_named() {
    let world = World::new();
    let run = world.start_build(&format!("touch file; {}", World::pause("turn")));
    world.wait_for_shared("turn");
    world.json(&["card", "new", "Another"]);

    assert_has(start(&world, "another").stderr, "another run is using");
    call(&world, "post_to_chat", json!({ "message": "Looking on." }));
    refused(&world, "report_blocked", json!({ "reason": "", "question": "?" }), "already running");
    refused(&world, "update_task", json!({ "githubBranch": "mine" }), "already running");

    run.signal(libc::SIGINT);
    run.finish().json(130);
    assert_has(
        &start(&world, CARD).json(0)["savedWork"],
        "refs/conveyor/wip/conveyor/do-the-thing",
    );
}

#[test]
fn an_answer_that_has_waited_comes_with_the_claim() {
    let (world, _) = with_card(false);
    call(&world, "report_blocked", json!({ "reason": "Two ways.", "question": "Which?" }));
    world.json(&["card", "say", CARD, "The first."]);
    assert_eq!(start(&world, CARD).json(0)["messages"], json!(["The first."]));
    assert_eq!(world.card(CARD)["queue"], json!([]));
}

#[test]
fn the_janitor_ends_a_silent_servers_claim_from_another_machine_and_never_a_shells() {
    let world = World::new();
    world.set("CONVEYOR_JANITOR_TIMEOUT", "200ms");
    let board = Served::start(&world);
    world.json(&["card", "new", "Do the thing"]);
    world.json(&["card", "new", "Far"]);
    start(&world, CARD).json(0);
    let caller =
        json!({ "place": "far away", "holder": { "realm": "far", "pid": 7, "started": 7 } });
    let claim =
        json!({ "caller": caller, "name": "start_task", "arguments": { "task_id": "far" } });
    let port = board.url.rsplit(':').next().unwrap().parse().unwrap();
    assert_eq!(
        crate::forges::host::request(
            port,
            crate::rig::served::PROJECT_TOKEN,
            "POST",
            "/api/useTool",
            claim
        )
        .0,
        200
    );

    crate::rig::wait_until("the janitor", || world.chat("far").contains("has gone silent"));

    start(&world, "far").json(0);
    assert_has(start(&world, CARD).stderr, "is already running");
}

#[test]
fn the_children_of_a_pack_that_is_running_are_its_own() {
    let (world, _) = with_card(false);
    world.json(&["card", "new", "A part", "--parent", CARD, "--plan", "Write the part."]);
    world.json(&["card", "new", "The rest", "--parent", CARD, "--plan", "Write the rest."]);
    let _run = world.start(&["run", "--card", CARD, "--agent-command", &World::pause("turn")]);
    world.wait_for_shared("turn");
    let other = world.clone_as("other");
    let try_it = |name, arguments| start_tool(&world, &other, name, arguments).finish().stderr;
    assert_has(try_it("start_task", json!({ "task_id": "the-rest" })), "let its parent finish");
    let blocked = json!({ "task_id": "a-part", "reason": "", "question": "?" });
    assert_has(try_it("report_blocked", blocked), "do-the-thing is already running");
}
