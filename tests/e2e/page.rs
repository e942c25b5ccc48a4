//! The web page, in real Chromium.

mod browser;
mod hostile;
mod large;
mod terminals;

use serde_json::json;

use crate::rig::model::{Model, Script, bash, held, open_pull_request, planning, say, tool};
use crate::rig::served::{PROJECT_TOKEN, Served};
use crate::rig::{World, assert_has, wait_until};
use browser::Browser;

fn new_card(world: &World, text: &str, mode: &str) -> String {
    world.json(&["card", "new", text, "--mode", mode])["id"].as_str().unwrap().to_owned()
}

#[test]
#[ignore = "needs real programs"]
fn a_person_takes_a_card_from_a_sentence_to_a_diff() {
    let world = World::new();
    let question = held(tool("ask_user", json!({ "question": "Short or long flag?" })));
    let planner = [vec![bash("cat README.md"), question], planning()].concat();
    let guide = json!({ "overview": "One new file.", "sections": [{ "title": "The flag", "files": ["flag.txt"] }] });
    let builder = vec![
        bash("echo verbose >flag.txt"),
        open_pull_request(),
        tool("publish_review_guide", guide),
        say("Built."),
    ];
    let model = Model::for_world(&world, Script { planner, builder, ..Script::default() });
    world.set("SHELL", "/bin/sh");
    let board = Served::launching(&world, &[]);
    let page = Browser::signed_in(&world, &board, "");

    page.push("Write the first card");
    page.type_text("Add a verbose flag\nIt should be **off** by default.");
    page.click("label", "Plan first");
    page.push("Create card");
    page.see(".column.Planning", "Add a verbose flag");
    page.tab("Planner");
    model.wait_until_held();
    page.see(".xterm-rows", "Claude Code");
    model.release();

    page.see(".column.needs", "Short or long flag?");
    assert_has(page.evaluate("document.title"), "(1)");
    page.tab("Chat");
    page.see(".calls", "Bash");
    page.see(".question", "Short or long flag?");
    assert_eq!(page.count(".message:has-text('Short or long')"), 0);
    page.say("The long one");
    page.see(".message.agent", "Short or long flag?");
    model.wait_for_request("The long one");
    page.see(".column.needs", "The plan is ready to build");
    page.tab("Plan");
    page.see(".reading", "Write the file.");
    page.see(".reading strong", "off");

    page.push("Build");
    page.push("New shell");
    page.see(".console", "Live");
    page.type_text("echo before-$((6*7))\n");
    page.see(".xterm-rows", "before-42");
    page.reload();
    page.see(".xterm-rows", "before-42");
    page.type_text("echo after-$((7*8))\n");
    page.see(".xterm-rows", "after-56");
    page.type_text("exit\n");
    page.see(".console", "This session has ended");
    page.reload();
    page.see(".xterm-rows", "after-56");
    let cast = page.command("download", json!(["text=Download asciicast"]));
    assert_has(&cast["text"], "after-56");

    page.tab("Review");
    page.click(".guide a", "flag.txt");
    page.see(".file ins", "verbose");
    page.command("back", json!([]));
    page.see(".reading", "One new file.");
    page.see("aside", "$0.");

    // Opening the tab resizes the terminal, and an agent that is just leaving does not paint again.
    page.see(".column.needs", "Yours to merge");
    page.tab("Builder");
    page.see(".console", "has handed its work over");
    page.see(".xterm-rows", "Built.");
    page.push("New agent TUI");
    page.see(".tabs [aria-current]", "Agent TUI");
    page.see(".xterm-rows", "Claude Code");

    page.push("Stop");
    page.see(".actions", "Start");
    page.tab("Planner");
    page.see(".console", "This session has ended");
    page.see(".xterm-rows", "Planned.");
    let planner = world.card("add-a-verbose-flag")["sessions"][0]["id"].clone();
    let read = world.finish(&["attach", planner.as_str().unwrap()]).stdout;
    assert_has(read.rsplit("\x1b[?1049").next().unwrap(), "Planned.");
    page.assert_no_problems();
}

#[test]
#[ignore = "needs real programs"]
fn only_a_good_token_is_kept_and_none_stays_in_the_address() {
    let world = World::new();
    let board = Served::start(&world);
    new_card(&world, "A private matter", "auto");
    let page = Browser::start(&world);

    assert_eq!(page.open(&board.url), 401);
    page.fill("#token", "wröng€");
    page.press("Enter");
    page.see(".sign-in", "does not know that token");
    page.type_text(&format!("{PROJECT_TOKEN}\n"));
    page.see(".tile", "A private matter");

    assert_eq!(page.open(&format!("{}/?token=stale", board.url)), 401);
    page.see(".tile", "A private matter");
    page.evaluate("localStorage.clear()");
    assert_eq!(page.open(&format!("{}/?token={PROJECT_TOKEN}", board.url)), 200);
    page.see(".tile", "A private matter");
    assert_eq!(page.evaluate("location.search + location.hash + document.cookie"), "");
    page.open(&format!("{}/#token={PROJECT_TOKEN}&card=no-such-card", board.url));
    page.see(".card", "This card can't be shown");
    assert_eq!(page.evaluate("location.hash"), "#card=no-such-card");
    page.assert_no_problems();
}

#[test]
#[ignore = "needs real programs"]
fn the_page_and_its_terminal_go_on_after_the_board_restarts() {
    let world = World::new();
    let board = Served::start(&world);
    let launch = board.new_card(&world, "chat");
    // It asks what the terminal is and where its cursor is. A viewer's answer would spoil a line.
    let script = r"printf '\033[c\033[6nready\n'; while read line; do echo got-$line; done";
    let _pod = launch.start_pod(&world, "pod", script);
    let page = Browser::signed_in(&world, &board, &launch.card);
    page.click(".tabs .session", "");
    page.see(".xterm-rows", "ready");
    page.type_text("one\n");
    page.see(".xterm-rows", "got-one");

    drop(board);
    page.see(".offline", "can't be reached");
    page.see(".console", "Connecting");
    let _board = Served::start(&world);
    new_card(&world, "Made afterwards", "auto");

    page.see(".tile", "Made afterwards");
    page.miss(".offline:not(:empty)");
    page.see(".console", "Live");
    page.type_text("two\n");
    page.see(".xterm-rows", "got-two");
    assert_eq!(page.count(".xterm-rows > div:has-text('got-one')"), 1);
    page.assert_no_problems();
}

#[test]
#[ignore = "needs real programs"]
fn a_card_is_steered_from_a_phone_sized_window_and_reached_by_keyboard() {
    let world = World::new();
    world.set("CONVEYOR_AGENT_COMMAND", World::pause("turn"));
    let board = Served::launching(&world, &[]);
    let page = Browser::signed_in(&world, &board, "");
    page.command("resize", json!([360, 700]));
    page.see(".empty", "No cards yet");

    page.press("n");
    page.type_text(&"Unbroken".repeat(12));
    ["Tab", "ArrowUp", "ArrowUp", "Control+Enter"].iter().for_each(|key| page.press(key));
    page.see(".activity", "is working");
    page.say("Second thoughts");
    page.see(".queued", "Second thoughts");
    page.push("Withdraw");
    page.miss(".queued");
    page.push("Interrupt");
    page.see(".card .need", "Waiting for your next message");
    let spills = "[...document.querySelectorAll('body, .card, .scroller')]
        .some((box) => box.scrollWidth > box.clientWidth)";
    assert_eq!(page.evaluate(spills), false);

    page.fill(".write textarea", "Half a thought");
    ["Escape", "Escape"].iter().for_each(|key| page.press(key));
    page.see(".tile:focus", "Unbroken");
    page.press("Enter");
    page.see(".message", "Second thoughts");
    assert_eq!(page.evaluate("document.querySelector('textarea').value"), "Half a thought");

    page.push("Stop");
    page.see(".actions", "Start");
    page.push("Complete");
    page.push("Mark complete");
    page.see(".heading .badge", "Complete");
    page.assert_no_problems();
}

#[test]
#[ignore = "needs real programs"]
fn a_hidden_tab_lets_go_of_its_connection_and_still_counts_who_needs_you() {
    let world = World::new();
    let board = Served::start(&world);
    let page = Browser::signed_in(&world, &board, "");
    page.see(".empty", "No cards yet");
    page.evaluate(
        "Object.defineProperty(document, 'hidden', { value: true });
        const send = fetch;
        window.fetch = (...all) => send(...all).catch((error) => {
            window.letGo = true;
            throw error;
        });
        null",
    );
    let launch = board.new_card(&world, "chat");
    wait_until("a poll that was let go", || page.evaluate("window.letGo") == true);
    assert_eq!(page.count(".offline:not(:empty)"), 0);

    let _pod = launch.start_pod(&world, "pod", "true");
    wait_until("the count", || page.evaluate("document.title.startsWith('(1)')") == true);
    page.assert_no_problems();
}

#[test]
#[ignore = "needs real programs"]
fn without_its_libraries_the_page_shows_plain_text_and_says_what_it_lacks() {
    let world = World::new();
    let board = Served::start(&world);
    let launch = board.claim(&world, &new_card(&world, "Bare\nSome **bold** words", "auto"));
    let page = Browser::signed_in(&world, &board, &launch.card);
    page.evaluate("marked = Terminal = FitAddon = io = undefined");

    page.tab("Plan");
    page.see(".reading", "Some **bold** words");
    page.tab("Planner");
    page.see(".empty", "built without xterm.js");
    page.assert_no_problems();
}

#[test]
#[ignore = "needs real programs"]
fn a_service_shows_its_log_and_its_port_has_a_preview_link() {
    let server = "require('http').createServer().listen(0, '127.0.0.1', function () {
        console.log('serving', this.address().port) })";
    let world = World::with_config(&format!("start = {:?}", format!("node -e \"{server}\"")));
    world.install("node", which::which("node").unwrap());
    let board = Served::start(&world);
    let launch = board.new_card(&world, "chat");
    let _pod = launch.start_pod(&world, "pod", "true");
    let page = Browser::signed_in(&world, &board, &launch.card);

    page.tab("Services");
    page.see(".log", "serving");
    let port = page.evaluate("document.querySelector('.log').innerText.match(/serving (\\d+)/)[1]");
    page.tab("Chat");
    page.see(&format!("aside a[href*=':{}']", port.as_str().unwrap()), "Preview");
    page.assert_no_problems();
}

#[test]
#[ignore = "needs real programs"]
fn a_parent_is_fanned_out_and_a_running_card_is_cancelled() {
    let world = World::new();
    world.set("CONVEYOR_AGENT_COMMAND", "echo I am the $CONVEYOR_ROLE");
    let board = Served::launching(&world, &[]);
    let table = format!("Parent\n| Row | Count |\n|---|--:|\n| {} | 7 |", "Unbroken".repeat(30));
    let parent = new_card(&world, &table, "auto");
    world.json(&["card", "new", "First", "--parent", &parent]);
    world.json(&["card", "new", "Second", "--parent", &parent, "--after", "first"]);
    let page = Browser::signed_in(&world, &board, &parent);

    page.see(".tile:has(.parent:text-is('Parent'))", "First");
    page.command("resize", json!([360, 700]));
    page.tab("Plan");
    page.see("td.right", "7");
    let spills = "[...document.querySelectorAll('.card, .reading')]
        .some((box) => box.scrollWidth > box.clientWidth)";
    assert_eq!(page.evaluate(spills), false);
    page.evaluate(
        "const send = fetch;
        window.fetch = (url, options) => url.endsWith('/start')
            ? (window.started = options.body, new Promise(() => {})) : send(url, options);
        null",
    );
    page.push("Fan out");
    assert_eq!(page.evaluate("JSON.parse(started)"), json!({ "card": parent, "fanOut": true }));
    page.command("resize", json!([1360, 800]));
    page.click("aside a", "Second");
    page.see("aside dd", "First");

    let card = new_card(&world, "Alone", "chat");
    page.click(".tile", "Alone");
    page.see(".heading", "Alone");
    page.reload();
    page.push("Start");
    assert_eq!(page.count("button:text-is('Fan out')"), 0);
    page.click(".tabs .session", "");
    page.see(".xterm-rows", "I am the");
    page.push("Cancel card");
    page.push("Keep it open");
    page.miss("dialog");
    assert_ne!(world.card(&card)["status"], "Cancelled");
    page.push("Cancel card");
    page.push("Cancel the card");
    page.see(".column.done", "Cancelled");
    page.see(".console", "This session has ended");
    page.assert_no_problems();
}
