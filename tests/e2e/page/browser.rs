//! Real Chromium, through `tests/real/page.mjs`. Selectors are Playwright's.

use std::cell::Cell;

use serde_json::{Value, json};

use crate::rig::served::{PROJECT_TOKEN, Served};
use crate::rig::{Process, World, real_programs};

pub struct Browser {
    driver: Process,
    commands: Cell<u64>,
}

impl Browser {
    pub fn start(world: &World) -> Self {
        let find = |name| which::which(name).unwrap_or_else(|_| panic!("{name} is not on PATH"));
        let mut node = world.program(find("node"));
        node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/real/page.mjs")).arg(find("chromium"));
        node.env("CONVEYOR_TEST_PROGRAMS", real_programs()).env_remove("HTTPS_PROXY");
        Self { driver: Process::start(&mut node), commands: Cell::new(0) }
    }

    /// On the board's page, at `card` if that is not empty.
    pub fn signed_in(world: &World, board: &Served, card: &str) -> Self {
        let browser = Self::start(world);
        browser.open(&format!("{}/#token={PROJECT_TOKEN}&card={card}", board.url));
        browser
    }

    #[track_caller]
    pub fn command(&self, name: &str, args: Value) -> Value {
        let id = self.commands.replace(self.commands.get() + 1);
        self.driver.write_line(&json!({ "id": id, "name": name, "args": args }).to_string());
        let is_reply =
            |line: &str| serde_json::from_str(line).ok().filter(|r: &Value| r["id"] == id);
        let mut reply = self.driver.find_on_stdout(name, is_reply);
        if let Some(error) = reply["error"].as_str() {
            panic!("{name} {args}: {error}");
        }
        reply["value"].take()
    }

    #[track_caller]
    pub fn open(&self, url: &str) -> Value {
        self.command("open", json!([url]))
    }

    #[track_caller]
    pub fn reload(&self) {
        self.command("reload", json!([]));
    }

    /// Waits until `place` shows `text`.
    #[track_caller]
    pub fn see(&self, place: &str, text: &str) {
        self.command("see", json!([with_text(place, text)]));
    }

    /// Waits until nothing matches.
    #[track_caller]
    pub fn miss(&self, selector: &str) {
        self.command("miss", json!([selector]));
    }

    #[track_caller]
    pub fn click(&self, place: &str, text: &str) {
        self.command("click", json!([with_text(place, text)]));
    }

    #[track_caller]
    pub fn push(&self, button: &str) {
        self.command("click", json!([format!("button:visible:text-is({button:?})")]));
    }

    #[track_caller]
    pub fn tab(&self, name: &str) {
        self.command("click", json!([format!(".tabs a:text-is({name:?})")]));
    }

    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.command("fill", json!([selector, text]));
    }

    #[track_caller]
    pub fn press(&self, key: &str) {
        self.command("press", json!([key]));
    }

    /// Types into whatever has the focus. A newline is Enter.
    #[track_caller]
    pub fn type_text(&self, text: &str) {
        self.command("type", json!([text]));
    }

    #[track_caller]
    pub fn say(&self, text: &str) {
        self.fill(".write textarea", text);
        self.press("Enter");
        self.see(".message.user", text);
    }

    #[track_caller]
    pub fn count(&self, selector: &str) -> u64 {
        self.command("count", json!([selector])).as_u64().unwrap()
    }

    #[track_caller]
    pub fn evaluate(&self, code: &str) -> Value {
        self.command("evaluate", json!([code]))
    }

    /// No uncaught error, policy violation, alert or request to another host.
    #[track_caller]
    pub fn assert_no_problems(&self) {
        assert_eq!(self.command("problems", json!([])), json!([]));
    }
}

fn with_text(place: &str, text: &str) -> String {
    format!("{place}:visible:has-text({text:?})")
}
