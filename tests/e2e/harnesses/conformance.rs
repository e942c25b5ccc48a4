//! What holds whichever agent is at work. Where one lacks an ability, that is asserted too.

use serde_json::{Value, json};

use super::bench::{Bench, Kind};
use crate::claude::BUILD;
use crate::rig::model::{
    Script, Step, bash, building, call, mending, open_pull_request, planning, say,
};
use crate::rig::{World, assert_has, signal, wait_until};

macro_rules! for_every_harness {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use super::Kind;

            #[test]
            fn command() {
                super::$test(Kind::Command);
            }

            #[test]
            #[ignore = "needs real programs"]
            fn claude() {
                super::$test(Kind::Claude);
            }

            #[test]
            #[ignore = "needs real programs"]
            fn claude_headless() {
                super::$test(Kind::Headless);
            }

            #[test]
            #[ignore = "needs real programs"]
            fn opencode_over_acp() {
                super::$test(Kind::OpenCode);
            }
        }
    )+};
}

for_every_harness! {
    turns_take_a_card_from_a_planner_that_cannot_write_to_a_pull_request,
    messages_arrive_once_in_order_and_as_text,
    an_interrupt_ends_the_turn_and_its_command_and_the_next_message_is_heard,
    a_conversation_resumes_after_a_kill_and_on_another_machine,
    an_error_fails_the_run_and_each_try_counts_only_its_own_usage,
}

fn turns_take_a_card_from_a_planner_that_cannot_write_to_a_pull_request(kind: Kind) {
    let mut planner = vec![
        bash("cat README.md >$SHARED/read; touch by-shell; rm README.md"),
        call("Write", json!({ "file_path": "by-tool", "content": "x" })),
        open_pull_request(),
    ];
    planner.extend(planning());
    let builder = mending();
    let gates = r#"gates = ["grep -q right flag.txt"]"#;
    let bench = Bench::new(kind, gates, Script { planner, builder, ..Script::default() });
    let world = &bench.world;

    let run = world.start(&["run", "Do the thing", "--json"]);
    // Each start of the agent has its own patience.
    run.wait_for_log("== building");
    let report = run.finish().json(0);

    assert_eq!(report["outcome"], "pr_open");
    assert_eq!(report["head"], world.remote_git(&format!("rev-parse {}", World::BRANCH)));
    assert_eq!(world.remote_git(&format!("diff --name-only main {}", World::BRANCH)), "flag.txt");
    assert_eq!(world.remote_git(&format!("show {}:flag.txt", World::BRANCH)), "right");
    assert_eq!(world.shared_text("read"), "A sample.\n");
    assert_has(bench.prompts().concat(), "Write the file.");
    assert_eq!(world.processes(), []);
}

fn messages_arrive_once_in_order_and_as_text(kind: Kind) {
    const KEY: &str = "sk-key-of-some-provider";
    let long = "A line of a log.\n".repeat(500) + "The end.";
    let messages = ["/init", "!touch ran", "@README.md \"é界😀\" \\n", &long];
    let mut steps = vec![bash(&format!("echo is $OPENAI_API_KEY; {}", World::pause("tool")))];
    steps.extend((0..=messages.len()).map(|number| say(&format!("Reply-{number}:{KEY}"))));
    let bench = Bench::new(kind, "", Script::builder(steps));
    bench.world.set("OPENAI_API_KEY", KEY);
    let card = bench.open("chat");
    bench.world.wait_for_shared("tool");

    messages.iter().for_each(|message| card.order("say", &[message]));
    bench.world.release("tool");

    let chat = card.settle("Reply-4");
    assert_eq!(bench.prompts()[1..], messages);
    assert!((0..5).all(|number| chat.matches(&format!("Reply-{number}:****")).count() == 1));
    assert!(!card.wait_for_terminal("Reply-4").contains(KEY));
}

fn an_interrupt_ends_the_turn_and_its_command_and_the_next_message_is_heard(kind: Kind) {
    let steps = vec![bash(&format!("touch mine; {}", World::pause("tool"))), say("As you wish.")];
    let bench = Bench::new(kind, "", Script::builder(steps));
    let (card, world) = (bench.open("chat"), &bench.world);
    let tool = world.wait_for_shared("tool");

    card.interrupt();

    assert!(!card.settle("").contains("As you wish."));
    wait_until("the command end", || world.processes().iter().all(|it| it.0.to_string() != tool));
    card.order("say", &["Try this instead"]);
    card.settle("As you wish.");
    assert_eq!(bench.prompts()[1..], ["Try this instead"]);
    assert!(world.root.join("pod/mine").exists());
}

fn a_conversation_resumes_after_a_kill_and_on_another_machine(kind: Kind) {
    let pause = format!("echo $PPID >$SHARED/agent; {}", World::pause("tool"));
    let steps = vec![say("The word is quince."), bash(&pause), say("Back."), say("Moved.")];
    let bench = Bench::new(kind, "", Script::builder(steps));
    let card = bench.open("chat");
    card.settle("quince");
    card.order("say", &["Now wait"]);
    bench.world.wait_for_shared("tool");

    if matches!(kind, Kind::Claude | Kind::Headless) {
        // Killed before it has written the message down, it would rightly be given it again.
        let search =
            "find . -path '*/projects/*.jsonl' -exec grep -l 'Now wait' {} + 2>/dev/null || true";
        wait_until("the transcript", || !bench.world.sh_in(&bench.world.root, search).is_empty());
    }
    let agent = bench.world.wait_for_shared("agent");
    let ours = bench.world.processes().into_iter().find(|(pid, _)| pid.to_string() == agent);
    signal(ours.expect("the agent is not of this world").0, libc::SIGKILL);

    card.settle("Back.");
    let prompts = bench.prompts();
    // A command remembers nothing, so its turn is run again.
    assert_has(&prompts[2], if kind == Kind::Command { "Now wait" } else { "go on" });
    assert_eq!((prompts.len(), &*prompts[1]), (3, "Now wait"));

    let card = card.move_house();
    card.order("say", &["Still there?"]);

    let prompts = bench.wait_for_prompt("Still there?");
    if kind == Kind::Command {
        return assert_has(prompts[3..].concat(), "# Do the thing");
    }
    let conversation = bench.model().last_conversation();
    for once in ["# Do the thing", "quince", "Now wait"] {
        assert_eq!(conversation.matches(once).count(), 1, "{once} in {conversation}");
    }
}

fn an_error_fails_the_run_and_each_try_counts_only_its_own_usage(kind: Kind) {
    let is_claude = matches!(kind, Kind::Claude | Kind::Headless);
    // One that the agent does not try again by itself.
    let error = Step::Fail(if is_claude { 500 } else { 400 }, vec![]);
    let steps = [vec![bash("echo kept >first.txt"), error], building()].concat();
    let bench = Bench::new(kind, "", Script::builder(steps));
    let world = &bench.world;

    let failed = world.finish(BUILD).json(1);
    let opened = world.json(&["run", "--card", "do-the-thing"]);

    assert_eq!((&failed["outcome"], &failed["stage"]), (&json!("failed"), &json!("agent")));
    assert_has(&failed["reason"], "scripted");
    assert_eq!(failed["retryable"], kind != Kind::Command);
    assert_eq!(opened["outcome"], "pr_open");
    assert_eq!(world.remote_git(&format!("show {}:first.txt", World::BRANCH)), "kept");

    // Every answer costs the same. The first try had one, and the second three.
    let cost = |report: &Value| report["cost_usd"].as_f64();
    let ratio =
        cost(&opened).zip(cost(&failed)).map(|(second, first)| (second / first * 100.0).round());
    assert_eq!(ratio, (kind != Kind::Command).then_some(300.0), "{failed} {opened}");
    let tokens = &world.card("do-the-thing")["tokens"];
    assert_eq!(tokens["input"].as_u64(), is_claude.then_some(40_000));
}
