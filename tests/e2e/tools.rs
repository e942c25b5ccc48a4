//! The tools of one task and the rules that they hold, called as an agent calls them.

use std::cell::Cell;

use serde_json::{Value, json};

use crate::rig::{Process, World, assert_has};

/// A run whose agent does what the test tells it, one shell command at a time.
struct Puppet {
    world: World,
    run: Option<Process>,
    steps: Cell<u32>,
}

impl Puppet {
    fn start(world: World, args: &[&str]) -> Self {
        let script = r#"
            n=0
            while n=$((n + 1)); do
                until [ -e $SHARED/$n.sh ]; do sleep 0.01; done
                [ -s $SHARED/$n.sh ] || exit 0
                sh $SHARED/$n.sh >$SHARED/$n.out 2>&1
                echo $? >$SHARED/$n.code
            done"#;
        let run =
            Some(world.start(&[&["run", "--json", "--agent-command", script], args].concat()));
        Self { world, run, steps: Cell::new(0) }
    }

    fn in_mode(mode: &str) -> Self {
        Self::start(World::new(), &["Do the thing", "--mode", mode])
    }

    fn give(&self, script: &str) -> u32 {
        self.steps.update(|step| step + 1);
        let (step, shared) = (self.steps.get(), &self.world.shared);
        self.world.write(shared.join("next"), script);
        std::fs::rename(shared.join("next"), shared.join(format!("{step}.sh"))).unwrap();
        step
    }

    fn sh(&self, script: &str) -> Result<String, String> {
        let step = self.give(script);
        let code = self.world.wait_for_shared(&format!("{step}.code"));
        let output = self.world.shared_text(&format!("{step}.out"));
        if code == "0" { Ok(output) } else { Err(format!("exit {code}: {output}")) }
    }

    fn call(&self, name: &str, arguments: Value) -> Result<Value, String> {
        let script = format!("conveyor-agent tool {name} - <<'END'\n{arguments}\nEND");
        self.sh(&script).map(|output| serde_json::from_str(&output).unwrap())
    }

    #[track_caller]
    fn refused(&self, name: &str, arguments: Value, cause: &str) {
        let refusal = self.call(name, arguments).unwrap_err();
        assert!(refusal.starts_with("exit 1: "), "{refusal}");
        assert_has(refusal, cause);
    }

    fn finish(&mut self, code: i32) -> Value {
        self.give("");
        self.run.take().unwrap().finish().json(code)
    }
}

#[test]
fn planning_ends_only_with_a_plan_a_size_and_a_risk() {
    let mut planner = Puppet::in_mode("discovery");
    planner.refused("finish_planning", json!({}), "a plan (update_task), a size");
    planner.call("update_task", json!({ "title": "A better title", "plan": "The plan." })).unwrap();
    planner.call("update_task_properties", json!({ "storyPoints": 3 })).unwrap();
    planner.refused("finish_planning", json!({}), "needs a risk");
    planner.call("update_task_properties", json!({ "risk": "critical" })).unwrap();
    planner.refused("update_task_properties", json!({ "risk": "low" }), "only a person");
    planner.refused("update_task", json!({ "status": "Complete" }), "sets no status");
    planner.refused(
        "create_pull_request",
        json!({ "title": "t", "body": "" }),
        "a planner session does not have",
    );
    planner.call("finish_planning", json!({})).unwrap();

    assert_eq!(planner.finish(0)["outcome"], "planned");
    let card = planner.world.card("do-the-thing");
    assert_eq!(
        (&card["title"], &card["storyPoints"], &card["risk"]),
        (&json!("A better title"), &json!(3), &json!("critical"))
    );
}

#[test]
fn a_wrong_call_is_refused_by_name() {
    let builder = Puppet::in_mode("building");
    builder.refused(
        "post_to_chat",
        json!({ "message": "hi", "urgent": true }),
        "unknown field `urgent`",
    );
    builder.refused("post_to_chat", json!({}), "missing field `message`");
    builder.refused("post_to_chat", json!({ "message": " " }), "`message` is empty");
    builder.refused(
        "post_to_chat",
        json!({ "message": "x".repeat(1_000_000) }),
        "send the bulk as an attachment",
    );
    builder.refused(
        "update_task_properties",
        json!({ "risk": "spicy" }),
        "risk: unknown variant `spicy`",
    );
    builder.refused("merge", json!({}), "there is no tool \"merge\"");
    assert_has(builder.sh("conveyor-agent tool get_task '{oops'").unwrap_err(), "not JSON");
    builder.refused("start_task", json!({}), "does not have start_task");
    let adrift = builder.sh("CONVEYOR_SESSION_SOCKET= conveyor-agent tool list_tasks");
    assert_has(adrift.unwrap_err(), "only inside a session");
}

#[test]
fn a_session_reads_any_card_and_edits_only_its_own_and_its_children() {
    let world = World::new();
    let other = world.json(&["card", "new", "Another card"]);
    world.json(&["tag", "set", "Storage", "--overview", "Mind the locks.", "--file", "src/db.rs"]);
    world.json(&["card", "new", "Do the thing", "--tag", "storage", "--mode", "discovery"]);
    let planner = Puppet::start(world, &["--card", "https://board.example/cards/do-the-thing"]);

    assert_eq!(planner.call("get_connection_context", json!({})).unwrap()["role"], "planner");
    assert_eq!(planner.call("get_task", json!({})).unwrap()["tags"], json!(["storage"]));
    assert_eq!(
        planner.call("get_tag", json!({ "name": "storage" })).unwrap()["overview"],
        "Mind the locks."
    );
    assert_eq!(
        planner.call("get_task", json!({ "task_id": "another-card" })).unwrap()["id"],
        other["id"]
    );
    assert_eq!(
        planner.call("list_tasks", json!({ "status": "Open" })).unwrap()["tasks"][0]["id"],
        other["id"]
    );
    planner.refused(
        "update_task",
        json!({ "task_id": other["id"], "plan": "Mine." }),
        "only its own card",
    );

    let child = planner.call("create_subtask", json!({ "title": "A part" })).unwrap();
    planner.call("update_task", json!({ "task_id": child["id"], "plan": "Its plan." })).unwrap();
    assert_eq!(planner.call("list_subtasks", json!({})).unwrap()["tasks"][0]["slug"], "a-part");
    assert_eq!(planner.world.card("a-part")["plan"], "Its plan.");

    planner.call("create_suggestion", json!({ "title": "Shorten the skill" })).unwrap();
    let chat = planner.call("read_task_chat", json!({ "limit": 1 })).unwrap();
    assert_eq!(chat["messages"][0]["text"], "Shorten the skill");
    assert_eq!(planner.world.json(&["tag", "list"])[0]["files"], json!(["src/db.rs"]));
}

#[test]
fn a_pull_request_needs_a_diff_and_goes_only_from_the_cards_branch_to_its_base() {
    let mut builder = Puppet::in_mode("building");
    let open =
        |extra: (&str, &str)| json!({ "title": "Add it", "body": "Here.", extra.0: extra.1 });
    builder.refused("create_pull_request", open(("base", "main")), "no pull request to open");
    builder.sh("echo hi >file").unwrap();
    builder.call("post_to_chat", json!({ "message": "Done." })).unwrap();
    builder.refused("force_update_task_status", json!({ "status": "Complete" }), "has changes");
    builder.refused("update_task", json!({ "status": "Complete" }), "has changes");
    builder.refused(
        "force_update_task_status",
        json!({ "status": "ReviewLive" }),
        "no session merges",
    );
    builder.refused(
        "submit_review",
        json!({ "verdict": "approve", "body": "" }),
        "does not have submit_review",
    );
    builder.refused("create_pull_request", open(("baseBranch", "release")), "base is main");
    builder.refused(
        "create_pull_request",
        open(("branch", "main")),
        "branch is conveyor/do-the-thing",
    );
    builder.refused(
        "update_task",
        json!({ "githubBranch": "main" }),
        "branch is conveyor/do-the-thing",
    );

    let opened = builder.call("create_pull_request", open(("head", World::BRANCH))).unwrap();

    assert_eq!(opened["number"], 1);
    assert_has(&opened["ci"], "not started");
    assert_eq!(builder.call("create_pull_request", open(("base", "main"))).unwrap()["number"], 1);
    assert_eq!(builder.finish(0)["head"], opened["head"]);
}

#[test]
fn a_review_guide_names_only_changed_files_and_turns_stale_on_the_next_push() {
    let builder = Puppet::in_mode("building");
    let guide = |file| json!({ "overview": "Start here.", "sections": [{ "title": "Core", "files": [file] }] });
    let push = |text: &str| {
        builder.sh(&format!("echo {text} >file")).unwrap();
        builder.call("create_pull_request", json!({ "title": "Add it", "body": "" })).unwrap();
    };
    let is_stale = || builder.world.card("do-the-thing")["pullRequest"]["guide"]["stale"].clone();
    builder.refused("publish_review_guide", guide("file"), "no pull request");
    push("one");
    builder.refused(
        "publish_review_guide",
        guide("README.md"),
        "does not change README.md; it changes file",
    );
    builder.call("publish_review_guide", guide("file")).unwrap();
    assert_eq!(is_stale(), false);
    push("two");
    assert_eq!(is_stale(), true);
}

#[test]
fn an_attachment_comes_only_from_the_workspace_or_the_sessions_temporary_folder() {
    let mut builder = Puppet::in_mode("building");
    let secret = builder.world.home.join(".ssh/id_key");
    builder.world.write(&secret, "private");
    let files =
        "ln -s ~/.ssh/id_key link; mkfifo pipe; truncate -s 26M big; printf answer >report.txt";
    let tmp = builder.sh(&format!("cd $TMPDIR; {files}; pwd")).unwrap();
    let upload = |name: &str| json!({ "path": format!("{}/{name}", tmp.trim()) });
    builder.refused("upload_attachment", json!({ "path": secret }), "outside the workspace");
    builder.refused(
        "upload_attachment",
        json!({ "path": "../home/.ssh/id_key" }),
        "outside the workspace",
    );
    builder.refused("upload_attachment", upload("link"), "outside the workspace");
    builder.refused("upload_attachment", upload("pipe"), "not a file");
    builder.refused("upload_attachment", upload("big"), "over 25 MB");
    builder.refused(
        "force_update_task_status",
        json!({ "status": "Complete" }),
        "ends with an answer",
    );

    builder.call("upload_attachment", upload("report.txt")).unwrap();

    assert_eq!(builder.finish(0)["outcome"], "completed");
    let attached = &builder.world.card("do-the-thing")["attachments"];
    assert_eq!(
        (&attached[0]["name"], &attached[0]["bytes"], &attached[1]),
        (&json!("report.txt"), &json!(6), &json!(null))
    );
    let saved = builder.world.finish(&["card", "file", "do-the-thing", "report.txt"]);
    assert_eq!(saved.stdout, "answer");
}

#[test]
fn mcp_lists_the_roles_tools_and_passes_on_a_refusal() {
    let planner = Puppet::in_mode("discovery");
    let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "t", "version": "0" } });
    let requests = [
        json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello }),
        json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }),
        json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/list" }),
        json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": { "name": "finish_planning" } }),
    ];
    let lines = requests.map(|request| request.to_string()).join("\n");

    let output = planner.sh(&format!("conveyor-agent mcp <<'END'\n{lines}\nEND")).unwrap();

    let mut replies: Vec<Value> =
        output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    replies.sort_by_key(|reply| reply["id"].as_u64());
    assert_eq!(replies[0]["result"]["serverInfo"]["name"], "conveyor");
    let names: Vec<_> = replies[1]["result"]["tools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| &tool["name"])
        .collect();
    assert!(
        names.contains(&&json!("finish_planning"))
            && !names.contains(&&json!("create_pull_request"))
    );
    assert_eq!(replies[2]["result"]["isError"], true);
    assert_has(&replies[2], "planning can't end yet");
}
