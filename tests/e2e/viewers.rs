//! Terminals through our own board: its viewers, its recordings, and `attach`.

mod attach;
mod recordings;
mod sharing;

use std::rc::Rc;
use std::time::Duration;

use conveyor_agent::connection::{Endpoint, Http, Method, Viewer};
use conveyor_agent::process::Env;
use conveyor_agent::protocol::Secret;
use conveyor_agent::protocol::terminal::{Bytes, Command, Frame};
use serde_json::{Value, json};

use crate::rig::served::{Launch, PROJECT_TOKEN, Served};
use crate::rig::{PATIENCE, Process, World};

/// A served board, and a session in mode `shell` whose shell is a script.
struct Stage {
    session: String,
    launch: Launch,
    board: Served,
    world: World,
}

impl Stage {
    /// No pod runs yet.
    fn new(script: &str) -> Self {
        let world = World::new();
        let program = world.shared.join("shell");
        world.write(&program, &format!("#!/bin/sh\n{script}\n"));
        world.set("SHELL", program);
        world.set("CONVEYOR_SANDBOX", "container");
        let board = Served::start(&world);
        let card = world.json(&["card", "new", "Do the thing"])["id"].as_str().unwrap().to_owned();
        let lease = block_on(api(&board, "claim", json!({ "card": card, "runner": "shell" })));
        let text = |name: &str| lease[name].as_str().unwrap().to_owned();
        let env = [
            ("TASK_ID", card.clone()),
            ("SESSION_ID", text("sessionId")),
            ("TASK_TOKEN", text("token")),
        ];
        let env = env.map(|(name, value)| (format!("CONVEYOR_{name}"), value)).into();
        Self { session: text("sessionId"), launch: Launch { card, env }, board, world }
    }

    fn pod(&self) -> Process {
        Process::start(&mut self.launch.pod(&self.world, "pod"))
    }

    /// Kills the board, and starts it again once `meanwhile` has returned.
    fn restart_board(self, meanwhile: impl FnOnce(&World)) -> Self {
        drop(self.board);
        meanwhile(&self.world);
        Self { board: Served::start(&self.world), ..self }
    }

    async fn connect(&self) -> Viewer {
        Viewer::connect(&http(&self.board, PROJECT_TOKEN), &self.session, PATIENCE).await.unwrap()
    }

    async fn watch(&self, offset: u64) -> Watcher {
        let viewer = self.connect().await;
        viewer.send(Command::Watch { offset }).await;
        let screen = vt100::Parser::new(40.try_into().unwrap(), 120.try_into().unwrap(), 0);
        Watcher { viewer, offset, output: Vec::new(), gaps: 0, repaints: 0, screen, over: false }
    }

    /// As [`World::wait_for_shared`], while this thread's sockets go on being read.
    async fn shared(&self, name: &str) -> String {
        let written = async {
            while !self.world.shared_text(name).ends_with('\n') {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(PATIENCE, written).await.expect(name);
        self.world.wait_for_shared(name)
    }
}

pub fn block_on<T>(job: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build().unwrap().block_on(job)
}

fn http(board: &Served, token: &str) -> Http {
    let endpoint = Rc::new(Endpoint::new(&board.url, &Env::default()).unwrap());
    Http { endpoint, token: Secret::new(token) }
}

pub async fn api(board: &Served, name: &str, body: Value) -> Value {
    let (http, route) = (http(board, PROJECT_TOKEN), format!("/api/{name}"));
    let reply = http.send(Method::POST, &route, &[], body.to_string().into()).await;
    serde_json::from_slice(&reply.unwrap()).unwrap()
}

/// A viewer that confirms each frame as it reads it, and so is stalled whenever it is not reading.
struct Watcher {
    viewer: Viewer,
    offset: u64,
    output: Vec<u8>,
    gaps: usize,
    repaints: usize,
    /// From the last repaint on. A flood would take too long to draw.
    screen: vt100::Parser,
    over: bool,
}

impl Watcher {
    async fn until(&mut self, holds: impl Fn(&Self) -> bool) {
        while !holds(self) {
            let tail =
                String::from_utf8_lossy(&self.output[self.output.len().saturating_sub(200)..]);
            assert!(!self.over, "it ended after {tail:?}");
            let frame = tokio::time::timeout(PATIENCE, self.viewer.next()).await;
            match frame.unwrap_or_else(|_| panic!("nothing came after {tail:?}")).unwrap() {
                Frame::Output { offset, data } => {
                    assert!(offset >= self.offset, "{offset} came after {}", self.offset);
                    self.gaps += usize::from(offset > self.offset);
                    self.offset = offset + data.0.len() as u64;
                    self.viewer.send(Command::Seen { offset: self.offset }).await;
                    if self.repaints > 0 {
                        self.screen.process(&data.0[data.0.len().saturating_sub(1024)..]);
                    }
                    self.output.extend(data.0);
                }
                Frame::Screen { data, .. } => {
                    self.repaints += 1;
                    self.screen.process(&data.0);
                }
                Frame::End {} => self.over = true,
            }
        }
    }

    async fn until_text(&mut self, end: &str) -> String {
        self.until(|this| this.output.ends_with(end.as_bytes())).await;
        String::from_utf8_lossy(&self.output).into_owned()
    }

    async fn until_over(&mut self) -> String {
        self.until(|this| this.over).await;
        String::from_utf8_lossy(&self.output).into_owned()
    }

    async fn type_keys(&self, keys: &str) {
        self.viewer.send(Command::Input { data: Bytes(keys.into()) }).await;
    }
}

/// What `seq` prints on a terminal.
fn numbers(last: u32) -> String {
    (1..=last).map(|number| format!("{number}\r\n")).collect()
}
