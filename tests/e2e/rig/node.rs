//! A real Node socket.io server (`tests/real/board.mjs`) for pods to talk to.

use std::cell::Cell;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use super::{Process, World, real_programs, wait_for};

/// The session of the pod's main process.
pub const MAIN: &str = "main";

pub const NOTE_TURN: &str =
    r#"{ echo $CONVEYOR_ROLE; cat "$CONVEYOR_PROMPT_FILE"; printf '\0'; } >>$SHARED/turns"#;

/// Waits for `count` noted turns, and returns all that there are as `ROLE\nPROMPT`.
#[track_caller]
pub fn turns(world: &World, count: usize) -> Vec<String> {
    wait_for(&format!("turn {count}"), || {
        let noted = world.shared_text("turns");
        let (whole, _) = noted.rsplit_once('\0')?;
        let turns: Vec<_> = whole.split('\0').map(|turn| turn.trim_end().to_owned()).collect();
        (turns.len() >= count).then_some(turns)
    })
}

pub struct NodeBoard {
    pub process: Process,
    pub port: u16,
    commands: Cell<u64>,
}

pub fn card(agent_mode: Option<&str>) -> Value {
    json!({
        "id": "c1", "slug": "do-the-thing", "title": "Do the thing", "description": "All of it.",
        "plan": null, "status": "InProgress", "agentMode": agent_mode, "branch": null, "baseBranch": null,
    })
}

/// A JWT as a pod sees it. This server checks no signature.
pub fn jwt(session: &str, mode: &str, seconds: u64) -> String {
    let exp = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + seconds;
    let claims = json!({ "sessionId": session, "taskId": "c1", "mode": mode, "exp": exp });
    let parts =
        [r#"{"alg":"HS256","typ":"JWT"}"#.to_owned(), claims.to_string(), "signature".to_owned()];
    parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".")
}

impl NodeBoard {
    pub fn start(card: Value) -> Self {
        Self::with_options(json!({ "welcome": { "card": card } }))
    }

    /// `welcome` answers `connectAgent`; `server` has socket.io's options; `tls` has `key` and `cert`;
    /// `repositories` is a folder to serve to git.
    pub fn with_options(options: Value) -> Self {
        let mut node = Command::new(which::which("node").expect("Node is not on PATH"));
        node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/real/board.mjs"))
            .arg(options.to_string());
        let process = Process::start(node.env("CONVEYOR_TEST_PROGRAMS", real_programs()));
        let mut board = Self { process, port: 0, commands: Cell::new(0) };
        board.port = board.wait("", "listening", |_| true)["port"].as_u64().unwrap() as u16;
        board
    }

    /// The daemon as the main process of a pod in the world's checkout, ready to start.
    pub fn pod(&self, world: &World, mode: &str) -> Command {
        let mut pod = world.command(&[]);
        pod.env("CONVEYOR_API_URL", format!("http://127.0.0.1:{}", self.port));
        pod.env("CONVEYOR_TASK_ID", "c1").env("CONVEYOR_SESSION_ID", MAIN);
        pod.env("CONVEYOR_TASK_TOKEN", jwt(MAIN, mode, 3600)).env("CONVEYOR_MODE", mode);
        pod
    }

    pub fn start_pod(&self, world: &World, mode: &str, script: &str) -> Process {
        Process::start(self.pod(world, mode).env("CONVEYOR_AGENT_COMMAND", script))
    }

    /// A pod whose agent notes each turn, for [`turns`], and then runs `script`.
    pub fn start_noting(&self, world: &World, mode: &str, script: &str) -> Process {
        self.start_pod(world, mode, &format!("{NOTE_TURN}; {script}"))
    }

    /// Closes the session's transport, as a server does every hour.
    pub fn cut(&self, session: &str) {
        self.command(json!({ "do": "cut", "session": session }));
    }

    /// Cuts the session, and refuses its token from then on.
    pub fn revoke(&self, session: &str) {
        self.command(json!({ "do": "revoke", "session": session }));
    }

    /// A push with no fields of its own.
    pub fn tell(&self, session: &str, event: &str, id: &str) {
        self.push(session, event, json!({ "id": id }));
    }

    /// Asks the main process for a child with the session id `id`.
    pub fn spawn(&self, id: &str, mode: &str) {
        let event = match mode {
            "review" => "session:spawnReview",
            "shell" | "adhoc" => "session:spawnTui",
            _ => "session:spawnBuilder",
        };
        let (push, token) = (format!("spawn-{id}"), jwt(id, mode, 3600));
        self.push(
            MAIN,
            event,
            json!({ "id": push, "sessionId": id, "sessionJwt": token, "mode": mode }),
        );
    }

    pub fn type_keys(&self, session: &str, keys: &str) {
        self.emit(session, "pty:input", json!({ "data": BASE64_STANDARD.encode(keys) }));
    }

    /// Has the server do something, and waits until it has.
    pub fn command(&self, mut command: Value) {
        self.commands.update(|count| count + 1);
        command["number"] = self.commands.get().into();
        self.process.write_line(&command.to_string());
        self.wait("", "done", |data| data["number"] == command["number"]);
    }

    /// Sent now if the session is connected, and on each connection until it is confirmed.
    pub fn push(&self, session: &str, event: &str, data: Value) {
        self.command(json!({ "do": "push", "session": session, "event": event, "data": data }));
    }

    /// Sent once, if the session is connected.
    pub fn emit(&self, session: &str, event: &str, data: Value) {
        self.command(json!({ "do": "emit", "session": session, "event": event, "data": data }));
    }

    pub fn message(&self, session: &str, id: &str, text: &str) {
        self.push(session, "session:message", json!({ "id": id, "text": text, "source": "user" }));
    }

    /// Sets the ack for a method or a tool: JSON, `"echo"`, `"silence"`, or null for the usual one.
    pub fn answer(&self, name: &str, ack: Value) {
        self.command(json!({ "do": "answer", "name": name, "ack": ack }));
    }

    /// The first payload, past or future, of a call (by its method), a terminal event, or the
    /// server's own `handshake`, `refused`, `disconnect` or `stored`.
    #[track_caller]
    pub fn wait(&self, session: &str, event: &str, mut fits: impl FnMut(&Value) -> bool) -> Value {
        self.process.find_on_stdout(&format!("{event} of {session:?}"), |line| {
            payload(line, session, event).filter(&mut fits)
        })
    }

    #[track_caller]
    pub fn wait_for_nth(&self, session: &str, event: &str, mut count: usize) -> Value {
        self.wait(session, event, |_| {
            count -= 1;
            count == 0
        })
    }

    /// Every such payload so far.
    pub fn seen(&self, session: &str, event: &str) -> Vec<Value> {
        // All that the server printed before this command has been read once it is done.
        self.answer("", Value::Null);
        self.process.stdout().lines().filter_map(|line| payload(line, session, event)).collect()
    }

    /// Waits for the session's `count`th report of a status.
    #[track_caller]
    pub fn wait_for_status(&self, session: &str, status: &str, mut count: usize) -> Value {
        self.wait(session, "stored", |event| {
            count -= usize::from(event["status"] == status);
            count == 0
        })
    }

    #[track_caller]
    pub fn wait_until_handled(&self, session: &str, push: &str) {
        self.wait(session, "sync", |sync| {
            sync["handled"].as_array().unwrap().contains(&push.into())
        });
    }

    #[track_caller]
    pub fn wait_for_chat(&self, session: &str, part: &str) -> Value {
        self.wait(session, "stored", |event| {
            event["type"] == "chat" && event["text"].as_str().unwrap().contains(part)
        })
    }
}

fn payload(line: &str, session: &str, event: &str) -> Option<Value> {
    // Terminal output makes for megabytes of lines, which are slow to parse.
    if !line.starts_with(&format!(r#"{{"event":"{event}""#)) {
        return None;
    }
    let mut line: Value = serde_json::from_str(line).unwrap();
    (line["session"] == session && line["event"] == event).then(|| line["data"].take())
}
