//! Our own board: what it checks on every call and route, and what it does about a silent pod.

use std::rc::Rc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use conveyor_agent::connection::{self, Connection, Endpoint, Http, Incoming, Method};
use conveyor_agent::process::Env;
use conveyor_agent::protocol::calls::{CallTool, Sync};
use conveyor_agent::protocol::tools::ToolName;
use conveyor_agent::protocol::{Event, Refusal, Secret, Sequenced};
use serde_json::{Value, json};

use crate::rig::served::{PROJECT_TOKEN, Served};
use crate::rig::{PATIENCE, Process, World, assert_has};

/// A client that skips the daemon, and so all the checks that a pod would make.
struct Caller(Rc<Endpoint>);

fn with_board(test: impl AsyncFnOnce(&World, Caller)) {
    let world = World::new();
    let board = Served::start(&world);
    runtime().block_on(test(&world, Caller::of(&board.url)));
}

fn runtime() -> tokio::runtime::LocalRuntime {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build_local(Default::default()).unwrap()
}

impl Caller {
    fn of(url: &str) -> Self {
        Self(Rc::new(Endpoint::new(url, &Env::default()).unwrap()))
    }

    async fn http(
        &self,
        token: &str,
        method: Method,
        route: &str,
        body: Vec<u8>,
    ) -> Result<Vec<u8>, Refusal> {
        Http { endpoint: self.0.clone(), token: Secret::new(token) }
            .send(method, route, &[], body)
            .await
    }

    async fn api(&self, name: &str, body: Value) -> Result<Value, Refusal> {
        let reply = self
            .http(PROJECT_TOKEN, Method::POST, &format!("/api/{name}"), body.to_string().into())
            .await;
        reply.map(|reply| serde_json::from_slice(&reply).unwrap())
    }

    async fn lease(&self, mode: &str, runner: &str) -> Value {
        let card = self.api("newCard", json!({ "text": "A card", "mode": mode })).await.unwrap();
        self.api("claim", json!({ "card": card["id"], "runner": runner })).await.unwrap()
    }

    /// `Err` is the board's reason for turning the connection away.
    async fn connect(&self, session: &Value, token: &Value) -> Result<Connection, String> {
        let (connection, mut incoming) = Connection::open(connection::Settings {
            endpoint: self.0.clone(),
            fan_out: false,
            session_id: session.as_str().unwrap().to_owned(),
            token: Secret::new(token.as_str().unwrap()),
            timeout: PATIENCE,
        });
        match tokio::time::timeout(PATIENCE, incoming.recv()).await.unwrap().unwrap() {
            Incoming::Refused(refusal) => Err(refusal.error),
            _ => Ok(connection),
        }
    }

    async fn session(&self, mode: &str, runner: &str) -> (Value, Connection) {
        let lease = self.lease(mode, runner).await;
        let connection = self.connect(&lease["sessionId"], &lease["token"]).await.unwrap();
        (lease, connection)
    }
}

async fn call(
    connection: &Connection,
    id: &str,
    name: &str,
    arguments: Value,
) -> Result<Value, Refusal> {
    connection
        .call(&CallTool { request_id: id.to_owned(), name: name.to_owned(), arguments, seen: None })
        .await
}

#[test]
fn every_role_has_exactly_its_tools() {
    const ANYONE: &str = "get_connection_context get_task list_tasks list_subtasks read_task_chat get_tag \
                          post_to_chat ask_user upload_attachment create_suggestion";
    const PARENT: &str = "update_task subagent subagent_resume subagent_stop";
    let pack = format!(
        "{PARENT} create_pull_request publish_review_guide force_update_task_status report_blocked"
    );
    let builder = format!("{pack} update_task_properties");
    let planner = format!("{PARENT} update_task_properties finish_planning create_subtask");
    let roles = [
        ("discovery", "plan", &*planner),
        ("auto", "task", &planner),
        ("chat", "plan", &builder),
        ("building", "task", &builder),
        ("building", "adhoc", &builder),
        ("building", "pack", &pack),
        ("building", "review", "submit_review"),
        ("building", "shell", ""),
    ];
    with_board(async |_, caller| {
        for (mode, runner, own) in roles {
            let (_, connection) = caller.session(mode, runner).await;
            for name in ToolName::ALL.iter().map(|tool| tool.as_str()) {
                // The role is checked first, and then this argument, so no call has an effect.
                let refusal =
                    call(&connection, name, name, json!({ "probe": 1 })).await.unwrap_err();
                let has = ANYONE.split(' ').chain(own.split(' ')).any(|tool| tool == name);
                assert_eq!(
                    refusal.code,
                    if has { 400 } else { 403 },
                    "{mode} {runner} {name}: {refusal}"
                );
            }
        }
    });
}

#[test]
fn a_token_must_be_signed_unexpired_its_sessions_own_and_live() {
    with_board(async |world, caller| {
        let (lease, other) =
            (caller.lease("building", "task").await, caller.lease("discovery", "plan").await);
        let (session, token) = (&lease["sessionId"], lease["token"].as_str().unwrap());
        let parts: Vec<_> = token.split('.').collect();
        let database = rusqlite::Connection::open(world.root.join("board/board/board.db")).unwrap();
        let key: String = database
            .query_row("SELECT value FROM settings WHERE name = 'signing_key'", [], |row| {
                row.get(0)
            })
            .unwrap();
        let signed = |algorithm, exp: u64| {
            let claims = json!({ "sessionId": session, "exp": exp });
            let key = jsonwebtoken::EncodingKey::from_secret(key.as_bytes()).unwrap();
            jsonwebtoken::encode(&jsonwebtoken::Header::new(algorithm), &claims, &key).unwrap()
        };
        let others_signature = other["token"].as_str().unwrap().rsplit('.').next().unwrap();
        let bad = [
            "nonsense".to_owned(),
            format!("{}.{}.{others_signature}", parts[0], parts[1]),
            format!("{}.{}.", BASE64_URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#), parts[1]),
            signed(jsonwebtoken::Algorithm::HS512, u32::MAX.into()),
            signed(jsonwebtoken::Algorithm::HS256, 1),
            PROJECT_TOKEN.to_owned(),
        ];
        for token in bad {
            assert_has(caller.connect(session, &token.into()).await.err().unwrap(), "401");
        }
        assert!(
            caller
                .connect(session, &signed(jsonwebtoken::Algorithm::HS256, u32::MAX.into()).into())
                .await
                .is_ok()
        );
        assert_has(
            caller.connect(session, &other["token"]).await.err().unwrap(),
            "not the session of this token",
        );

        let connection = caller.connect(session, &lease["token"]).await.unwrap();
        caller.api("release", json!({ "session": session })).await.unwrap();
        assert_eq!(call(&connection, "1", "get_task", json!({})).await.unwrap_err().code, 401);
    });
}

#[test]
fn no_route_but_health_answers_without_its_token() {
    with_board(async |_, caller| {
        let session_token =
            caller.lease("building", "task").await["token"].as_str().unwrap().to_owned();
        assert_eq!(caller.http("", Method::GET, "/healthz", Vec::new()).await.unwrap(), b"ok");
        let routes = [
            (Method::POST, "/api/listCards", &*session_token),
            (Method::GET, "/api/listCards", &session_token),
            (Method::GET, "/attachments/x", &session_token),
            (Method::GET, "/nowhere", &session_token),
            (Method::GET, "/session/transcript", PROJECT_TOKEN),
            (Method::PUT, "/session/terminal", PROJECT_TOKEN),
            (Method::PUT, "/session/uploads/x", PROJECT_TOKEN),
        ];
        for (method, route, wrong_kind) in routes {
            for token in ["", "guess", wrong_kind] {
                let refusal =
                    caller.http(token, method.clone(), route, b"{}".into()).await.unwrap_err();
                assert_eq!(refusal.code, 401, "{method} {route}");
            }
        }
    });
}

#[test]
fn the_board_holds_the_rules_that_a_pod_could_skip() {
    with_board(async |_, caller| {
        let (_, builder) = caller.session("building", "task").await;
        let refusal =
            async |name, arguments| call(&builder, name, name, arguments).await.unwrap_err().error;
        call(&builder, "0", "post_to_chat", json!({ "message": "Done." })).await.unwrap();
        assert_has(
            refusal("create_pull_request", json!({ "title": "t", "body": "" })).await,
            "has not seen the push",
        );
        assert_has(
            refusal("force_update_task_status", json!({ "status": "Complete" })).await,
            "can't end as Complete",
        );
        assert_has(
            refusal("update_task", json!({ "status": "ReviewLive" })).await,
            "no session merges",
        );
        assert_has(
            refusal("upload_attachment", json!({ "path": "/etc/passwd" })).await,
            "has not seen the file",
        );
    });
}

#[test]
fn a_repeated_call_or_event_has_one_effect() {
    with_board(async |world, caller| {
        let (lease, connection) = caller.session("discovery", "plan").await;
        let subtask = async || {
            call(&connection, "same", "create_subtask", json!({ "title": "A part" })).await.unwrap()
        };
        assert_eq!(subtask().await, subtask().await);
        let sync = async |numbers: &[u64]| {
            let event =
                |&seq: &u64| Sequenced { seq, event: Event::Chat { text: format!("line {seq}") } };
            let batch = Sync {
                stream: "s".to_owned(),
                events: numbers.iter().map(event).collect(),
                handled: vec![],
            };
            connection.call(&batch).await.unwrap().acked_seq
        };
        assert_eq!(
            [sync(&[1, 2]).await, sync(&[1, 2, 3]).await, sync(&[2]).await],
            [Some(2), Some(3), Some(3)]
        );

        let id = lease["card"]["id"].as_str().unwrap();
        assert_eq!(world.card(id)["children"].as_array().unwrap().len(), 1);
        assert!(world.chat(id).ends_with(".\nline 1\nline 2\nline 3"), "{}", world.chat(id));
    });
}

#[test]
fn past_a_limit_the_board_refuses() {
    with_board(async |_, caller| {
        let (lease, planner) = caller.session("discovery", "plan").await;
        let (card, token) = (&lease["card"]["id"], lease["token"].as_str().unwrap());
        let huge = "x".repeat(950_000);
        assert_eq!(
            caller.api("say", json!({ "card": card, "text": huge })).await.unwrap_err().code,
            413
        );
        assert_eq!(
            caller.api("newCard", json!({ "text": "A", "plan": huge })).await.unwrap_err().code,
            413
        );
        assert_eq!(
            call(&planner, "p", "update_task", json!({ "plan": huge })).await.unwrap_err().code,
            413
        );
        let upload = async |bytes| {
            caller.http(token, Method::PUT, "/session/uploads/f", vec![0; bytes]).await
        };
        assert!(
            upload(25 * 1024 * 1024).await.is_ok() && upload(25 * 1024 * 1024 + 1).await.is_err()
        );

        let mut children = 0;
        while call(&planner, &children.to_string(), "create_subtask", json!({ "title": "Part" }))
            .await
            .is_ok()
        {
            children += 1;
        }
        assert_eq!(children, 200);
        // On many connections, since one call at a time might not reach the limit within its minute.
        let mut connections = Vec::new();
        for _ in 0..50 {
            connections.push(caller.connect(&lease["sessionId"], &lease["token"]).await.unwrap());
        }
        let flood = async |connection| {
            while call(connection, "f", "merge", json!({})).await.unwrap_err().code != 429 {}
        };
        let floods = futures_util::future::join_all(connections.iter().map(flood));
        tokio::time::timeout(2 * PATIENCE, floods).await.unwrap();
    });
}

#[test]
fn of_many_claims_at_once_exactly_one_wins() {
    let world = World::new();
    let clones: Vec<_> = (0..4).map(|number| world.clone_as(&format!("clone{number}"))).collect();
    world.json(&["card", "new", "Do the thing", "--mode", "building"]);
    let script = format!("echo hi >file; {}", World::pause("won"));
    let run = |clone| {
        let mut run = world.command(&["run", "--card", "do-the-thing", "--agent-command", &script]);
        Process::start(run.current_dir(clone))
    };
    let mut runs: Vec<_> = clones.iter().map(run).collect();

    crate::rig::wait_until("three losers", || {
        runs.iter_mut().map(Process::is_running).filter(|on| *on).count() == 1
    });
    world.release("won");

    let mut codes: Vec<_> = runs.into_iter().map(|run| run.finish().code).collect();
    codes.sort();
    assert_eq!(codes, [0, 2, 2, 2].map(Some));
}

#[test]
fn on_a_discovery_card_build_spawns_the_builder_in_the_planners_pod() {
    let world = World::with_config("review = false");
    let board = Served::start(&world);
    let launch = board.new_card(&world, "discovery");
    let mut pod = launch.start_pod(
        &world,
        "pod",
        "echo $CONVEYOR_ROLE >>$SHARED/roles; echo hi >file || true",
    );
    assert_eq!(launch.wait_for_status(&world, "idle")["status"], "Planning");

    world.json(&["card", "build", &launch.card]);

    assert_eq!(launch.wait_for_status(&world, "dormant")["status"], "ReviewPR");
    assert_eq!(world.shared_text("roles"), "planner\nbuilder\n");
    assert!(pod.is_running());
    world.json(&["card", "cancel", &launch.card]);
    assert_eq!(pod.finish().code, Some(0));
}

#[test]
fn the_janitor_parks_a_silent_pod_and_the_next_one_goes_on_from_its_snapshot() {
    let world = World::new();
    world.set("CONVEYOR_JANITOR_TIMEOUT", "3s");
    world.set("CONVEYOR_SNAPSHOT_INTERVAL", "50ms");
    let board = Served::start(&world);
    let launch = board.new_card(&world, "building");
    let pod =
        launch.start_pod(&world, "first", &format!("echo one >file; {}", World::pause("working")));
    let saved = format!("show conveyor-wip/{}:file || true", World::BRANCH);
    crate::rig::wait_until("a snapshot", || world.remote_git(&saved) == "one");
    pod.signal(libc::SIGSTOP);

    launch.wait_for_card(&world, "the card reopened", |card| card["status"] == "Open");

    assert_has(world.chat(&launch.card), "workspace is parked");
    pod.signal(libc::SIGCONT);
    world.release("working");
    assert_eq!(pod.finish().code, Some(2));
    // A pod that is at work may be silent for longer than that.
    drop(board);
    world.unset("CONVEYOR_JANITOR_TIMEOUT");
    let board = Served::start(&world);
    let next = board.claim(&world, &launch.card);
    let _pod = next.start_pod(&world, "second", "echo two >>file");
    next.wait_for_card(&world, "the pull request", |card| card["status"] == "ReviewPR");
    assert_eq!(world.remote_git(&format!("show {}:file", World::BRANCH)), "one\ntwo");
}

#[test]
fn run_uses_a_served_board_and_outlasts_its_restart() {
    let world = World::new();
    let board = Served::start(&world);
    let run = world.start_build(&format!("{}; echo hi >file", World::pause("working")));
    world.wait_for_shared("working");

    drop(board);
    world.release("working");
    run.wait_for_log("The work goes on");

    let _board = Served::start(&world);

    assert_eq!(run.finish().json(0)["outcome"], "pr_open");
    assert!(!world.state.join("board").exists());
}

#[test]
fn state_is_private_to_its_owner_and_a_newer_database_is_left_alone() {
    let world = World::new();
    let run = world.start_build(&World::pause("working"));
    world.wait_for_shared("working");
    assert_eq!(world.sh_in(&world.state, "find . ! -type l -perm /077"), "");
    drop(run);

    let database = rusqlite::Connection::open(world.state.join("board/board.db")).unwrap();
    database.pragma_update(None, "user_version", 999).unwrap();
    let refused = world.finish(&["card", "list"]);
    assert_eq!(refused.code, Some(2));
    assert_has(refused.stderr, "upgrade this one");
}

#[test]
fn a_card_whose_pod_has_died_can_be_stopped_and_started_again() {
    let world = World::new();
    let board = Served::start(&world);
    let launch = board.new_card(&world, "building");
    assert_has(world.finish(&["card", "start", &launch.card]).stderr, "card stop");
    assert_eq!(world.json(&["card", "stop", &launch.card])["status"], "Open");
    board.claim(&world, &launch.card);
}

#[test]
fn a_checkout_of_another_repository_than_the_boards_is_refused() {
    let world = World::new();
    let _board = Served::start(&world);
    world.git("remote remove origin");
    assert_has(&world.build("echo hi >file").json(2)["reason"], "the board is for");
}
