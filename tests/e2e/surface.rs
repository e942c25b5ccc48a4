//! A person's own agent: `mcp` and `tool` outside any session.

mod claims;
mod publishing;
mod skills;

use std::cell::Cell;
use std::path::Path;

use serde_json::{Value, json};

use crate::rig::served::Served;
use crate::rig::{Finished, Process, World, assert_has};

const CARD: &str = "do-the-thing";

/// A world with the card [`CARD`], on the embedded board or a served one.
fn with_card(served: bool) -> (World, Option<Served>) {
    let world = World::with_config(r#"gates = ["true"]"#);
    let board = served.then(|| Served::start(&world));
    world.json(&["card", "new", "Do the thing"]);
    (world, board)
}

/// `arguments`, about [`CARD`] unless they name another.
fn about(mut arguments: Value) -> Value {
    arguments.as_object_mut().unwrap().entry("task_id").or_insert(CARD.into());
    arguments
}

fn start_tool(world: &World, dir: &Path, name: &str, arguments: Value) -> Process {
    Process::start(world.command(&["tool", name, &arguments.to_string()]).current_dir(dir))
}

fn tool(world: &World, name: &str, arguments: Value) -> Finished {
    start_tool(world, &world.repo, name, about(arguments)).finish()
}

#[track_caller]
fn call(world: &World, name: &str, arguments: Value) -> Value {
    tool(world, name, arguments).json(0)
}

#[track_caller]
fn refused(world: &World, name: &str, arguments: Value, cause: &str) {
    let finished = tool(world, name, arguments);
    assert_eq!((finished.code, &*finished.stdout), (Some(1), ""), "{}", finished.stderr);
    assert_has(finished.stderr, cause);
}

/// Claims the card, and pushes `script`'s changes on its branch.
#[track_caller]
fn build(world: &World, card: &str, script: &str) -> Value {
    let started = call(world, "start_task", json!({ "task_id": card }));
    world.sh_in(&world.repo, &format!("{}; {script}", started["switch"].as_str().unwrap()));
    world.commit_and_push(card);
    started
}

struct Mcp {
    process: Process,
    calls: Cell<u64>,
}

impl Mcp {
    fn start(world: &World, dir: &Path) -> Self {
        let process = Process::start(world.command(&["mcp"]).current_dir(dir));
        let mcp = Self { process, calls: Cell::new(0) };
        let client = json!({ "name": "test", "version": "0" });
        let hello =
            json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
        assert_eq!(mcp.ask("initialize", hello)["serverInfo"]["name"], "conveyor");
        mcp.process.write_line(r#"{"jsonrpc": "2.0", "method": "notifications/initialized"}"#);
        mcp
    }

    fn ask(&self, method: &str, params: Value) -> Value {
        let id = self.calls.replace(self.calls.get() + 1);
        let request = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
        self.process.write_line(&request.to_string());
        let reply =
            |line: &str| serde_json::from_str(line).ok().filter(|it: &Value| it["id"] == id);
        self.process.find_on_stdout(method, reply)["result"].take()
    }

    fn call(&self, name: &str, arguments: Value) -> Result<Value, String> {
        let result = self.ask("tools/call", json!({ "name": name, "arguments": arguments }));
        let text = result["content"][0]["text"].as_str().unwrap();
        match result["isError"] == true {
            true => Err(text.to_owned()),
            false => Ok(serde_json::from_str(text).unwrap()),
        }
    }
}

#[test]
fn mcp_takes_a_card_to_its_pull_request_on_either_board() {
    for served in [false, true] {
        let (world, _board) = with_card(served);
        let mcp = Mcp::start(&world, &world.repo);
        assert_eq!(mcp.call("get_connection_context", json!({})).unwrap()["context"], "local");
        assert_has(mcp.call("get_task", json!({})).unwrap_err(), "give task_id");

        let started = mcp.call("start_task", about(json!({}))).unwrap();
        assert_eq!(
            (&started["status"], &started["gates"]),
            (&json!("InProgress"), &json!(["true"]))
        );
        world.sh_in(&world.repo, started["switch"].as_str().unwrap());
        world.write("file", "text");
        world.commit_and_push("Add it");
        mcp.call("upload_attachment", json!({ "path": "file" })).unwrap();
        let opened =
            mcp.call("create_pull_request", json!({ "title": "Add it", "body": "" })).unwrap();
        let guide = |file| {
            about(json!({ "overview": "Easy.", "sections": [{ "title": "All", "files": [file] }] }))
        };
        assert_has(
            mcp.call("publish_review_guide", guide("other")).unwrap_err(),
            "it changes file",
        );
        mcp.call("publish_review_guide", guide("file")).unwrap();
        mcp.call("post_to_chat", about(json!({ "message": "Handed over." }))).unwrap();

        assert_eq!(mcp.process.finish().code, Some(0));
        let card = world.card(CARD);
        assert_eq!((&card["status"], &card["notes"]), (&json!("ReviewPR"), &json!("Handed over.")));
        assert_eq!(
            (&opened["number"], &card["pullRequest"]["guide"]["stale"]),
            (&json!(1), &json!(false))
        );
        assert_eq!(card["pullRequest"]["head"], world.git("rev-parse HEAD"));
        assert_eq!(world.finish(&["card", "file", CARD, "file"]).stdout, "text");
        assert_has(world.chat(CARD), "by a person's own agent");
        assert!(card["sessions"].as_array().unwrap().iter().all(|it| it["live"] == false));
    }
}

#[test]
fn mcp_starts_in_any_folder_and_says_there_what_is_missing() {
    let world = World::without_repository();
    let mcp = Mcp::start(&world, &world.repo);
    let tools = mcp.ask("tools/list", json!({}))["tools"].take();
    let find = |name: &str| tools.as_array().unwrap().iter().find(|tool| tool["name"] == name);
    assert!(find("submit_review").is_none() && find("ask_user").is_none());
    let arguments = &find("update_task").unwrap()["inputSchema"]["properties"];
    assert!(arguments["risk"].is_object() && arguments["storyPoints"].is_object());
    assert_has(mcp.call("list_tasks", json!({})).unwrap_err(), "not in a git repository");
    assert!(!world.state.exists());

    world.git("init --quiet");
    assert_eq!(mcp.call("list_tasks", json!({})).unwrap()["tasks"], json!([]));
}

#[test]
fn a_served_board_needs_its_token_and_its_own_repository() {
    let (world, _board) = with_card(true);
    let read = |dir: &Path| start_tool(&world, dir, "get_task", about(json!({}))).finish();
    assert_eq!(read(&world.home).json(0)["slug"], CARD);
    world.git_in(&world.home, "init --quiet");
    assert_has(read(&world.home).stderr, "the board is for");
    world.set("CONVEYOR_PROJECT_TOKEN", "another");
    refused(&world, "get_task", json!({}), "does not know this token");
}

#[test]
fn any_card_is_planned_under_a_sessions_rules() {
    let (world, _) = with_card(false);
    refused(&world, "finish_planning", json!({}), "needs a plan");
    call(
        &world,
        "update_task",
        json!({ "plan": "The plan.", "storyPoints": 3, "risk": "critical" }),
    );
    call(&world, "finish_planning", json!({}));
    for (name, arguments, cause) in [
        ("update_task", json!({ "plan": "Lost.", "risk": "low" }), "only a person"),
        ("update_task", json!({ "storyPoints": 5, "status": "ReviewLive" }), "no session merges"),
        ("update_task", json!({ "status": "InProgress" }), "call start_task"),
        ("update_task", json!({ "risk": "spicy" }), "risk: unknown variant"),
        ("update_task", json!({ "points": 1 }), "unknown field `points`"),
        ("get_task", json!({ "task_id": 7 }), "task_id: invalid type"),
        ("get_task", json!({ "task_id": World::BRANCH }), "there is no card"),
        ("list_tasks", json!({}), "unknown field `task_id`"),
        ("submit_review", json!({ "verdict": "approve", "body": "" }), "has no tool"),
        ("upload_attachment", json!({ "path": "../home/.gitconfig" }), "outside the workspace"),
    ] {
        refused(&world, name, arguments, cause);
    }
    let card = world.card(CARD);
    assert_eq!(
        json!([card["status"], card["plan"], card["storyPoints"], card["risk"]]),
        json!(["Open", "The plan.", 3, "critical"])
    );
}

#[test]
fn a_card_is_complete_only_with_an_answer_and_no_change() {
    let (world, _) = with_card(false);
    let (complete, status) = ("force_update_task_status", || json!({ "status": "Complete" }));
    let switch = call(&world, "start_task", json!({}))["switch"].take();
    refused(&world, complete, status(), "ends with an answer");
    call(&world, "post_to_chat", json!({ "message": "It is 42." }));
    for change in [
        &format!("{}; touch file", switch.as_str().unwrap()),
        "git add -A; git commit -qm Add; git switch -q main",
    ] {
        world.sh_in(&world.repo, change);
        refused(&world, complete, status(), "has changes");
        refused(&world, "update_task", status(), "has changes");
    }
    world.git(&format!("branch -D {}", World::BRANCH));

    call(&world, complete, status());

    let card = world.card(CARD);
    assert_eq!(
        (&card["status"], &card["sessions"][0]["live"]),
        (&json!("Complete"), &json!(false))
    );
}
