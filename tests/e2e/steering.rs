//! A person's hand on a card under way: withdrawing, interrupting, answering and choosing an agent.

mod attention;
mod claude;

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::rig::served::{Launch, PROJECT_TOKEN, Served, newest_worker};
use crate::rig::{Process, World, assert_has, wait_until};

/// Shell text that adds the turn's prompt to `$SHARED/heard`.
const HEAR: &str = "cat $CONVEYOR_PROMPT_FILE >>$SHARED/heard";

/// A card on our own board, with its pod running.
struct Card {
    _pod: Process,
    launch: Launch,
    board: Served,
    world: World,
}

impl Card {
    /// With no script, the agent is Claude Code.
    fn start(world: World, new: &[&str], script: &str) -> Self {
        let board = Served::start(&world);
        let card = world.json(&[&["card", "new", "Do the thing"], new].concat());
        let launch = board.claim(&world, card["id"].as_str().unwrap());
        Self { _pod: launch.start_pod(&world, "pod", script), launch, board, world }
    }

    #[track_caller]
    fn order(&self, verb: &str, more: &[&str]) -> Value {
        self.world.json(&[&["card", verb, &self.launch.card], more].concat())
    }

    #[track_caller]
    fn interrupt(&self) {
        self.world.interrupt(&self.launch.card);
    }

    /// Returns the id that the message has in the queue.
    #[track_caller]
    fn say(&self, text: &str) -> String {
        let queue = self.order("say", &[text])["queue"].clone();
        let last = queue.as_array().unwrap().last();
        last.and_then(|message| message["id"].as_str()).unwrap_or_default().to_owned()
    }

    #[track_caller]
    fn wait_for(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        self.launch.wait_for_card(&self.world, what, holds)
    }

    /// Until it has this status, with nothing left to take.
    #[track_caller]
    fn settle(&self, status: &str) -> Value {
        self.wait_for(status, |card| {
            let worker = newest_worker(card);
            worker["state"]["status"] == status && worker["hasMail"] == false
        })
    }

    /// The agent's replies and tool calls, a line for each.
    fn timeline(&self) -> Vec<String> {
        let body = json!({ "card": self.launch.card }).to_string();
        let mut stream = std::net::TcpStream::connect(self.board.address()).unwrap();
        let (address, length) = (self.board.address(), body.len());
        let request = format!(
            "POST /api/timeline HTTP/1.1\r\nhost: {address}\r\nconnection: close\r\n\
             authorization: Bearer {PROJECT_TOKEN}\r\ncontent-type: application/json\r\n\
             content-length: {length}\r\n\r\n{body}"
        );
        stream.write_all(request.as_bytes()).unwrap();
        let reply = std::io::read_to_string(stream).unwrap();
        let entries: Vec<Value> =
            serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap();
        let line = |entry: &Value| {
            let field = |name: &str| entry["event"][name].as_str().unwrap();
            match field("type") {
                "reply" => Some(field("text").to_owned()),
                "activity" => Some(format!("{}({})", field("name"), field("detail"))),
                _ => None,
            }
        };
        entries.iter().filter_map(line).collect()
    }
}

fn is_alive(world: &World, pid: &str) -> bool {
    world.processes().iter().any(|(live, _)| live.to_string() == pid)
}

#[test]
fn a_withdrawn_message_is_never_heard_and_the_others_keep_their_order() {
    let script = format!("{HEAR}; {}", World::pause("turn"));
    let card = Card::start(World::new(), &["--mode", "chat"], &script);
    card.world.wait_for_shared("turn");
    let ids = ["one", "two", "three"].map(|text| card.say(text));

    card.order("withdraw", &[&ids[1]]);

    card.wait_for("a shorter queue", |card| card["queue"].as_array().unwrap().len() == 2);
    card.world.release("turn");
    card.settle("idle");
    assert!(card.world.shared_text("heard").ends_with("\none\nthree\n"));
    assert_has(card.world.chat(&card.launch.card), "withdrawn");
    assert_ne!(card.world.finish(&["card", "withdraw", &card.launch.card, &ids[0]]).code, Some(0));
}

#[test]
fn a_message_is_withdrawn_at_once_while_the_daemon_waits_for_setup_or_a_gate() {
    let pause = World::pause("slow");
    for config in [format!("setup = {pause:?}"), format!("gates = [{pause:?}]")] {
        let script = format!("{HEAR}; touch mine");
        let card = Card::start(World::with_config(&config), &["--mode", "building"], &script);
        card.world.wait_for_shared("slow");

        card.order("withdraw", &[&card.say("Never mind")]);

        card.wait_for("an empty queue", |card| card["queue"] == json!([]));
        card.world.release("slow");
        assert_eq!(card.settle("dormant")["status"], "ReviewPR");
        assert!(!card.world.shared_text("heard").contains("Never mind"));
    }
}

#[test]
fn an_interrupt_ends_the_turn_with_all_its_processes_and_nothing_follows() {
    for mode in ["building", "auto"] {
        let script = "touch mine; setsid sleep 600 & echo $! >$SHARED/job; sleep 600";
        let card = Card::start(World::new(), &["--mode", mode], script);
        let job = card.world.wait_for_shared("job");

        card.interrupt();

        let shown = card.settle("idle");
        assert!(!is_alive(&card.world, &job));
        assert_eq!(shown["sessions"].as_array().unwrap().len(), 1, "{shown}");
        assert_eq!(card.world.remote_git(&format!("branch -l {}", World::BRANCH)), "");
        assert_eq!(card.timeline(), ["interrupted()"]);
    }
}

#[test]
fn after_an_interrupt_the_queued_message_has_a_whole_turn() {
    let script = format!(
        "if grep -q Instead $CONVEYOR_PROMPT_FILE; then touch second; else {}; fi",
        World::pause("turn")
    );
    let card = Card::start(World::new(), &["--mode", "building"], &script);
    card.world.wait_for_shared("turn");
    card.say("Instead, do this");

    card.interrupt();

    assert_eq!(card.settle("dormant")["status"], "ReviewPR");
    card.world.remote_git(&format!("show {}:second", World::BRANCH));
}

#[test]
fn an_interrupt_ends_the_gates_whoever_asked_for_the_pull_request() {
    let asks = r#"conveyor-agent tool create_pull_request '{"title":"T","body":"B"}'"#;
    for ending in ["true", asks] {
        let gate = format!("touch coverage; {}", World::pause("gate"));
        let world = World::with_config(&format!("gates = [{gate:?}]"));
        let card = Card::start(world, &["--mode", "building"], &format!("touch mine; {ending}"));
        let gate = card.world.wait_for_shared("gate");

        card.interrupt();

        assert_eq!(card.settle("idle")["status"], "InProgress");
        wait_until("the gate end", || !is_alive(&card.world, &gate));
        card.world.release("gate");
        card.say("Go on");
        card.settle("dormant");
        let added = format!("diff --name-only main {}", World::BRANCH);
        assert_eq!(card.world.remote_git(&added), "mine");
    }
}

#[test]
fn a_chat_card_holds_a_conversation_and_hands_over_a_file() {
    let script = r#"
        tail -1 $CONVEYOR_PROMPT_FILE >>$TMPDIR/notes.txt
        printf '\033[1mNote %s\033[m\n' $(wc -l <$TMPDIR/notes.txt)
        if grep -q 'Send it' $CONVEYOR_PROMPT_FILE; then
            conveyor-agent tool upload_attachment "{\"path\":\"$TMPDIR/notes.txt\"}" >/dev/null
        fi"#;
    let card = Card::start(World::new(), &["--mode", "chat"], script);
    for text in ["Note this", "Send it"] {
        assert_eq!(card.settle("idle")["needsYou"], "Waiting for your next message");
        card.say(text);
    }

    let shown = card.settle("idle");

    assert_eq!(card.timeline(), ["Note 1", "Note 2", "Note 3"]);
    assert_eq!(shown["attachments"][0]["name"], "notes.txt");
    assert_eq!((&shown["status"], &shown["pullRequest"]), (&json!("InProgress"), &json!(null)));
}

#[test]
fn a_question_reaches_the_terminal_of_a_run_and_its_answer_goes_back() {
    let world = World::new();
    let script = r#"conveyor-agent tool ask_user '{"question":"Which colour?"}' >answer"#;
    let run =
        world.command(&["run", "Do the thing", "--mode", "building", "--agent-command", script]);
    let mut command = portable_pty::CommandBuilder::new(run.get_program());
    command.args(run.get_args());
    command.cwd(&world.repo);
    command.env_clear();
    run.get_envs().for_each(|(name, value)| command.env(name, value.unwrap()));
    let pty = portable_pty::native_pty_system().openpty(Default::default()).unwrap();
    let mut child = pty.slave.spawn_command(command).unwrap();
    let (output, screen) =
        (pty.master.try_clone_reader().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let filled = screen.clone();
    std::thread::spawn(move || {
        let bytes = std::io::BufReader::new(output).bytes().map_while(Result::ok);
        bytes.for_each(|byte| filled.lock().unwrap().push(byte));
    });
    wait_until("the question and a prompt", || {
        let screen = String::from_utf8_lossy(&screen.lock().unwrap()).into_owned();
        screen.contains("Which colour?") && screen.ends_with("> ")
    });

    let mut keys = pty.master.take_writer().unwrap();
    keys.write_all(b"Teal\r").unwrap();

    assert!(crate::rig::wait_for("the run end", || child.try_wait().unwrap()).success());
    assert_has(world.remote_git(&format!("show {}:answer", World::BRANCH)), "Teal");
}

const AGENTS: &str = "[agents.terse]\ninstructions = 'Be terse.'\n\
                      [agents.fussy]\ninstructions = 'Be fussy.'";

#[test]
fn a_named_agents_instructions_reach_the_planner_and_its_builder() {
    for (variable, heard) in [("", ["terse", "terse"]), ("fussy", ["fussy", "terse"])] {
        let world = World::with_config(&format!("review = false\n{AGENTS}"));
        world.set("CONVEYOR_AGENT_NAME", variable);
        let script = "grep ^Be $CONVEYOR_PROMPT_FILE >>$SHARED/heard; touch mine";

        let card = Card::start(world, &["--agent-name", "terse"], script);

        card.wait_for("ReviewPR", |card| card["status"] == "ReviewPR");
        assert_eq!(card.world.shared_text("heard"), heard.map(|it| format!("Be {it}.\n")).concat());
    }
}

#[test]
fn an_unknown_agent_fails_before_it_starts_and_the_known_ones_are_named() {
    let card = Card::start(World::with_config(AGENTS), &["--agent-name", "tense"], HEAR);

    let shown = card.settle("failed");

    assert_has(&shown["needsYou"], "use one of: fussy, terse");
    assert_eq!(card.world.shared_text("heard"), "");
}

#[test]
fn a_message_whose_turn_failed_holds_the_merge_and_is_acted_on_by_the_next_run() {
    let world = World::new();
    world.build("touch first").json(0);
    world.json(&["card", "say", "do-the-thing", "Add a second"]);
    let resume = |until, script| {
        world.finish(&[
            "run",
            "--card",
            "do-the-thing",
            "--json",
            "--until",
            until,
            "--agent-command",
            script,
        ])
    };

    assert_eq!(resume("merged", "exit 1").json(1)["stage"], "agent");
    assert_eq!(world.remote_git("ls-tree --name-only main first"), "");

    resume("pr", "grep -q 'Add a second' $CONVEYOR_PROMPT_FILE && touch second").json(0);
    world.remote_git(&format!("show {}:second", World::BRANCH));
}

#[test]
fn a_change_made_after_completing_the_card_still_gets_its_pull_request() {
    let world = World::new();
    let script = r#"conveyor-agent tool post_to_chat '{"message":"No code is needed."}' &&
        conveyor-agent tool force_update_task_status '{"status":"Complete"}' && touch late"#;

    assert_eq!(world.build(script).json(0)["outcome"], "pr_open");

    world.remote_git(&format!("show {}:late", World::BRANCH));
}

#[test]
fn an_edit_after_a_block_and_a_pull_request_is_published_under_the_agents_own_words() {
    let world = World::new();
    let script = r#"conveyor-agent tool report_blocked '{"reason":"Unsure.","question":"Which?"}' &&
        touch first && conveyor-agent tool create_pull_request '{"title":"Mine","body":"My words."}' &&
        touch late"#;

    assert_eq!(world.build(script).json(0)["outcome"], "pr_open");

    world.remote_git(&format!("show {}:late", World::BRANCH));
    let pull = &world.card("do-the-thing")["pullRequest"];
    assert_eq!((&pull["title"], &pull["body"]), (&json!("Mine"), &json!("My words.")));
}

#[test]
fn colours_in_a_pasted_title_reach_neither_the_title_nor_the_slug() {
    let card = World::new().json(&["card", "new", "\x1b[1;31merror\x1b[0m: no \x1b]0;x\x07main"]);
    assert_eq!(
        (&card["title"], &card["slug"]),
        (&json!("error: no main"), &json!("error-no-main"))
    );
}
