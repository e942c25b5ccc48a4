//! Subagents: their one result, their rights, and the parent that waits for them.

mod claude;
mod restarts;
mod roles;

use serde_json::{Value, json};

use crate::rig::served::Served;
use crate::rig::{Process, World, assert_has, wait_for, wait_until};

/// The agent of every session. A subagent runs its prompt as a script. A parent runs `first` once,
/// and keeps each result in `$SHARED/heard` before it runs `later`.
pub fn agent(first: &str, later: &str) -> String {
    format!(
        r#"if [ $CONVEYOR_ROLE = subagent ]; then sed '/^From parent:/d' "$CONVEYOR_PROMPT_FILE" >$TMPDIR/task; exec sh $TMPDIR/task; fi
        if grep -q '^From subagent:' "$CONVEYOR_PROMPT_FILE"; then cat "$CONVEYOR_PROMPT_FILE" >>$SHARED/heard; {later}
        elif mkdir $SHARED/began 2>/dev/null; then {first}
        fi"#
    )
}

/// Shell text that calls a tool.
pub fn tool(name: &str, arguments: Value) -> String {
    format!("conveyor-agent tool {name} {}", shlex::try_quote(&arguments.to_string()).unwrap())
}

pub fn start(task: &str) -> String {
    tool("subagent", json!({ "task": task }))
}

pub fn start_in(branch: &str, task: &str) -> String {
    tool("subagent", json!({ "task": task, "worktree": { "branch": branch } }))
}

/// The messages that the parent has had, in the order of their subagents.
pub fn heard(world: &World) -> Vec<String> {
    let all = world.shared_text("heard");
    let mut messages: Vec<_> = all.split("From subagent:\n").skip(1).map(str::to_owned).collect();
    messages.sort_by_key(|message| message.split(' ').next().map(str::to_owned));
    messages
}

/// Runs a card whose builder does `first`, and changes a file at each result.
pub fn delegate(world: &World, first: &str) -> Vec<String> {
    assert_eq!(world.build(&agent(first, "date >>done")).json(0)["outcome"], "pr_open");
    heard(world)
}

/// What each call is told. None may start a subagent.
pub fn refusals(world: &World, calls: &[Value]) -> Vec<String> {
    let refused = |(n, call): (usize, &Value)| {
        format!("! {} 2>$SHARED/refusal{n} || exit 9\n", tool("subagent", call.clone()))
    };
    let script: String = calls.iter().enumerate().map(refused).collect();
    world.build(&format!("{script}date >done")).json(0);
    assert_eq!(sessions(world).len(), 1);
    (0..calls.len()).map(|n| world.shared_text(&format!("refusal{n}"))).collect()
}

pub fn sessions(world: &World) -> Vec<Value> {
    world.card("do-the-thing")["sessions"].as_array().unwrap().clone()
}

pub fn wait_until_parent_is_idle(world: &World) {
    wait_until("an idle parent", || {
        sessions(world).iter().any(|it| it["subagent"].is_null() && it["state"]["status"] == "idle")
    });
}

#[test]
fn nothing_is_published_until_the_result_has_come_and_been_acted_on() {
    let world = World::new();
    let task = format!("{}; echo hi >theirs; echo All is well.", World::pause("working"));
    let mut run =
        world.start_build(&agent(&format!("echo hi >ours; {}", start(&task)), "echo hi >later"));

    world.wait_for_shared("working");
    wait_until_parent_is_idle(&world);
    assert!(run.is_running() && world.card("do-the-thing")["pullRequest"].is_null());
    world.release("working");

    assert_eq!(run.finish().json(0)["outcome"], "pr_open");
    assert_eq!(heard(&world), ["subagent-1 is done.\n\nIt says:\nAll is well.\n"]);
    let files = world.remote_git(&format!("diff --name-only main {}", World::BRANCH));
    assert_eq!(files, "later\nours\ntheirs");
}

#[test]
fn run_outlasts_a_subagent_even_with_its_pull_request_open() {
    let world = World::new();
    let open = tool("create_pull_request", json!({ "title": "Early", "body": "" }));
    let first = format!("{}; date >ours; {open}", start(&World::pause("working")));
    let mut run = world.start_build(&agent(&first, ":"));

    world.wait_for_shared("working");
    wait_until_parent_is_idle(&world);
    assert!(run.is_running());
    world.release("working");
    assert_eq!(run.finish().json(0)["outcome"], "pr_open");
    assert_eq!(heard(&world).len(), 1);
}

#[test]
fn a_result_does_not_undo_its_parents_failure() {
    let world = World::new();
    let report =
        world.build(&agent(&format!("{}; date >half; exit 5", start("true")), ":")).json(1);
    assert_has(&report["reason"], "exit status: 5");
    assert_has(world.chat("do-the-thing"), "subagent-1 is done");
}

#[test]
fn a_result_does_not_take_back_its_parents_question() {
    let world = World::new();
    let block = tool("report_blocked", json!({ "reason": "Unsure.", "question": "Which?" }));
    let first = format!("date >half-done; {}; {block}", start("true"));
    assert_eq!(world.build(&agent(&first, ":")).json(4)["pull_request"], Value::Null);
    assert_eq!(heard(&world).len(), 1);
}

#[test]
fn a_call_for_help_is_answered_by_resuming_and_each_session_has_one_result() {
    let world = World::new();
    let ping = tool("caller_ping", json!({ "message": "Which colour?" }));
    let done = tool("subagent_done", json!({ "summary": "Painted." }));
    let answer = tool("subagent_resume", json!({ "id": "subagent-1", "message": done }));
    let later = format!("grep -q Painted $SHARED/heard || {answer}; date >done");
    let task = format!("{ping}; {done} 2>$SHARED/second; exit 3");

    world.build(&agent(&start(&task), &later)).json(0);

    let heard = heard(&world);
    assert_eq!(heard.len(), 2, "{heard:?}");
    assert_has(
        &heard[0],
        "asks for help. Answer it with subagent_resume.\n\nIt says:\nWhich colour?",
    );
    assert_has(&heard[1], "subagent-1 is done.\n\nIt says:\nPainted.");
    assert_has(world.shared_text("second"), "given your result already");
}

#[test]
fn a_message_to_a_subagent_at_work_is_its_next_turn_whether_or_not_it_has_ended() {
    for ending in ["", "conveyor-agent tool subagent_done", "exit 1"] {
        let world = World::new();
        let more =
            tool("subagent_resume", json!({ "id": "subagent-1", "message": "echo Second." }));
        let task = start(&format!("echo First.; {}; {ending}", World::pause("working")));
        let heard = delegate(&world, &format!("{task}; {more}; touch $SHARED/working.go"));
        // In one result or in two, by whether the message came before the turn's end.
        let all = heard.concat();
        assert_eq!(all.matches("Second.").count(), 1, "{all}");
        assert!(all.contains("First.") || ending == "exit 1", "{all}");
        assert_has(heard.last().unwrap(), "Second.");
    }
}

#[test]
fn a_subagent_that_goes_on_after_its_result_is_ended() {
    let ping = tool("caller_ping", json!({ "message": "Well?" }));
    let heard = delegate(&World::new(), &start(&format!("{ping}; exec sleep 1000")));
    assert_has(&heard[0], "asks for help");
}

#[test]
fn a_stopped_subagent_is_gone_when_the_call_returns_and_sends_no_message() {
    let world = World::new();
    let stop = tool("subagent_stop", json!({ "id": "subagent-1" }));
    let first = format!(
        "{}; until [ -s $SHARED/working ]; do sleep 0.02; done; {stop} >$SHARED/stopped
        ! kill -0 $(cat $SHARED/working) && {stop} >$SHARED/again && date >done",
        start_in("side", &format!("date >loose; {}", World::pause("working")))
    );

    assert_eq!(delegate(&world, &first), [""; 0]);

    let result = &serde_json::from_str::<Value>(&world.shared_text("stopped")).unwrap()["result"];
    assert_eq!(result["ending"], "stopped");
    assert_eq!(result["worktree"]["uncommitted"], json!(["loose"]));
    assert_has(world.shared_text("again"), "already ended");
    assert!(!world.shared_text("again").contains("loose"));
}

#[test]
fn a_planners_subagent_is_read_only_and_the_build_waits_for_it() {
    let world = World::new();
    let look = start("touch mine 2>/dev/null || echo Read-only.; chmod +x README.md");
    let script = format!(
        "[ $CONVEYOR_ROLE != builder ] || {{ cp $SHARED/heard findings; exit; }}\n{}",
        agent(&format!("{} 2>$SHARED/refusal; {look}", start_in("side", "true")), ":")
    );

    world.finish(&["run", "Do the thing", "--json", "--agent-command", &script]).json(0);

    assert_has(world.remote_git(&format!("show {}:findings", World::BRANCH)), "Read-only.");
    assert_eq!(world.remote_git(&format!("diff --name-only main {}", World::BRANCH)), "findings");
    assert_has(world.shared_text("refusal"), "can't make a worktree");
}

#[test]
fn a_subagent_can_neither_delegate_nor_move_or_answer_the_card() {
    let world = World::new();
    let calls = [
        start("true"),
        tool("create_pull_request", json!({ "title": "Mine", "body": "" })),
        tool("report_blocked", json!({ "reason": "a", "question": "b" })),
        tool("ask_user", json!({ "question": "Well?" })),
        tool("post_to_chat", json!({ "message": "The answer is 42." })),
    ];

    let report = world.build(&agent(&start(&calls.join("\n")), ":")).json(1);

    assert_has(&report["reason"], "no change and no answer");
    let heard = &heard(&world)[0];
    for cause in
        ["depth of one", "not have create_pull", "not have report_blocked", "use caller_ping"]
    {
        assert_has(heard, cause);
    }
}

#[test]
fn a_subagent_is_resumed_and_stopped_only_by_name_and_with_words() {
    let world = World::new();
    let calls = [
        tool("subagent_resume", json!({ "id": "subagent-7", "message": "true" })),
        tool("subagent_stop", json!({ "id": "" })),
        tool("subagent_resume", json!({ "id": "subagent-1", "message": "" })),
        r#"printf '{"task": "%0300001d"}' 0 | conveyor-agent tool subagent -"#.to_owned(),
    ];
    let first = format!("{}; ({}) 2>$SHARED/refusals; :", start("true"), calls.join("; "));
    assert_eq!(delegate(&world, &first).len(), 1);
    for cause in [
        "\"subagent-7\"; yours are [subagent-1]",
        "no subagent \"\"",
        "is empty",
        "limit is 300000",
    ] {
        assert_has(world.shared_text("refusals"), cause);
    }
}

#[test]
fn the_ninth_subagent_at_work_is_refused() {
    let world = World::new();
    let one = start("until [ -e $SHARED/go ]; do sleep 0.1; done");
    let first =
        format!("for n in 1 2 3 4 5 6 7 8 9; do {one} 2>>$SHARED/refusal; done; touch $SHARED/go");
    assert_eq!(delegate(&world, &first).len(), 8);
    assert_has(world.shared_text("refusal"), "8 subagents are at work");
}

#[test]
fn a_subagent_that_keeps_crashing_comes_back_as_one_failure() {
    let world = World::new();
    let heard = delegate(&world, &start_in("side", "kill -9 $PPID"));
    assert_eq!(heard.len(), 1);
    assert_has(&heard[0], "subagent-1 failed.");
    assert_has(&heard[0], "head: unknown\ncommits: unknown");
    assert_has(&heard[0], "crashed 4 times");
}

#[test]
fn a_subagent_has_its_own_terminal_and_holds_off_the_end_of_its_pod_and_of_its_parent() {
    let world = World::new();
    world.set("CONVEYOR_IDLE_TIMEOUT", "200ms");
    world.set("CONVEYOR_DORMANT_TIMEOUT", "200ms");
    let board = Served::start(&world);
    let launch = board.new_card(&world, "auto");
    let task = start(&format!("echo On its own screen.; {}", World::pause("working")));
    let script = format!("[ $CONVEYOR_ROLE != planner ] || exit 0\n{}", agent(&task, "date >done"));
    let pod = launch.start_pod(&world, "pod", &script);

    world.wait_for_shared("working");
    pod.wait_for_logs("shutdown deferred kind=subagent id=subagent-1", 2);
    let own = wait_for("its session", || {
        sessions(&world).into_iter().find(|it| it["role"] == "subagent")
    });
    let viewer = Process::start(&mut world.command(&["attach", own["id"].as_str().unwrap()]));
    viewer.find_on_stdout("its screen", |line| line.find("On its own screen."));
    world.release("working");

    assert_eq!(pod.finish().code, Some(0));
    assert_eq!(world.card(&launch.card)["status"], "ReviewPR");
}
