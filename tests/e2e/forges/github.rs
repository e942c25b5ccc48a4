//! A double of GitHub (`tests/real/github.mjs`) over the world's own bare remote. The test fails
//! if a request or a reply breaks GitHub's published description.

use std::path::PathBuf;

use conveyor_agent::protocol::ForgeKind;
use serde_json::{Value, json};

use super::host::{Host, Note, REPOSITORY, Verdict, Who, request};
use crate::rig::{Process, World, real_programs};

pub struct Github {
    port: u16,
    remote: PathBuf,
    _process: Process,
}

/// What happens at a request.
pub enum Fault<'a> {
    /// It is answered with this status, message and headers, and has no effect.
    Refuse(u16, &'a str, Value),
    /// It takes effect, and the connection is cut.
    LoseReply,
    /// A shell script runs first, in the world's checkout.
    Run(&'a str),
    /// Its pull request gets this label first.
    Label(&'a str),
}

impl Github {
    /// Also makes it the world's forge.
    pub fn start(world: &World) -> Self {
        let remote = world.root.join(format!("{REPOSITORY}.git"));
        std::fs::create_dir(remote.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(&world.origin, &remote).unwrap();
        let mut node = world.program(which::which("node").expect("Node is not on PATH"));
        node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/real/github.mjs")).arg(&world.origin);
        // Without `SHARED`, it is not one of the world's processes.
        node.env("CONVEYOR_TEST_PROGRAMS", real_programs()).env_remove("SHARED");
        let process = Process::start(&mut node);
        let port = process.find_on_stdout("the port", |line| line.parse().ok());
        let github = Self { port, remote, _process: process };
        github.adopt(world);
        github
    }

    /// A job of GitHub Actions. With no conclusion it is in progress.
    pub fn add_job(&self, commit: &str, name: &str, conclusion: Option<&str>, log: &str) {
        let job = json!({ "commit": commit, "name": name, "conclusion": conclusion, "log": log });
        self.add_runs(vec![job]);
    }

    /// Each has `commit`, `name` and `conclusion`, and may have `log`, `suite` and `workflow`.
    /// They are listed newest first.
    pub fn add_runs(&self, runs: Vec<Value>) {
        self.control("runs", runs.into());
    }

    /// Sets `methods`, `rules`, `protected` (required checks), `hold` (why no merge is allowed)
    /// or `undecided` (`mergeable` is null).
    pub fn set(&self, fields: Value) {
        self.control("set", fields);
    }

    /// For the `nth` request from now (1 is the next) like `"PUT /merge"`: a method and a path's end.
    pub fn once(&self, request: &str, nth: u32, fault: Fault) {
        self.inject(None, request, nth, 1, fault);
    }

    /// The same, counted from the first request like `first`.
    pub fn once_after(&self, first: &str, request: &str, nth: u32, fault: Fault) {
        self.inject(Some(first), request, nth, 1, fault);
    }

    /// For every such request, until [`Self::heal`].
    pub fn always(&self, request: &str, fault: Fault) {
        self.inject(None, request, 1, u32::MAX, fault);
    }

    pub fn heal(&self) {
        self.control("heal", Value::Null);
    }

    /// The `path`, `query`, `body`, `authorization` and `status` of every such request so far.
    pub fn requests(&self, like: &str) -> Vec<Value> {
        let (method, end) = like.split_once(' ').unwrap();
        let mut all: Vec<Value> =
            serde_json::from_value(self.control("requests", Value::Null)).unwrap();
        all.retain(|one| one["method"] == method && one["path"].as_str().unwrap().ends_with(end));
        all
    }

    fn inject(&self, after: Option<&str>, request: &str, nth: u32, times: u32, fault: Fault) {
        let (effect, value) = match fault {
            Fault::Refuse(status, message, headers) => {
                let body = json!({ "message": message });
                ("reply", json!({ "status": status, "headers": headers, "body": body }))
            }
            Fault::LoseReply => ("lose", true.into()),
            Fault::Run(script) => ("script", script.into()),
            Fault::Label(name) => ("label", name.into()),
        };
        let fault = json!({ "after": after, "request": request, "nth": nth, "times": times, effect: value });
        self.control("fault", fault);
    }

    fn control(&self, name: &str, body: Value) -> Value {
        request(self.port, "", "POST", &format!("/control/{name}"), body).1
    }
}

impl Host for Github {
    fn kind(&self) -> ForgeKind {
        ForgeKind::Github
    }

    fn port(&self) -> u16 {
        self.port
    }

    fn token(&self, who: Who) -> String {
        format!("dummy-token-of-{}", who.login())
    }

    fn remote_url(&self) -> String {
        self.remote.display().to_string()
    }

    fn review(&self, number: u64, who: Who, verdict: Verdict, text: &str, notes: &[Note]) -> u64 {
        let event = ["APPROVE", "REQUEST_CHANGES", "COMMENT"][verdict as usize];
        let note = |(path, line, text): &Note| json!({ "path": path, "line": line, "body": text });
        let notes: Vec<_> = notes.iter().map(note).collect();
        let review = json!({ "event": event, "body": text, "comments": notes });
        self.call(who, "POST", &format!("/pulls/{number}/reviews"), review)["id"].as_u64().unwrap()
    }

    fn dismiss(&self, number: u64, review: u64) {
        let path = format!("/pulls/{number}/reviews/{review}/dismissals");
        self.call(Who::Maintainer, "PUT", &path, json!({ "message": "Outdated." }));
    }

    fn label(&self, number: u64, name: &str) {
        let path = format!("/issues/{number}/labels");
        self.call(Who::Maintainer, "POST", &path, json!({ "labels": [name] }));
    }

    fn merge(&self, number: u64) {
        self.call(Who::Maintainer, "PUT", &format!("/pulls/{number}/merge"), json!({}));
    }

    fn require_checks(&self, names: &[&str]) {
        let checks: Vec<_> = names.iter().map(|name| json!({ "context": name })).collect();
        let parameters = json!({ "required_status_checks": checks, "strict_required_status_checks_policy": false });
        self.set(
            json!({ "rules": [{ "type": "required_status_checks", "parameters": parameters }] }),
        );
    }

    fn require_approval(&self) {
        self.set(json!({ "hold": "Waiting on 1 approval from a reviewer with write access." }));
    }

    fn allow_only_squash(&self) {
        self.set(json!({ "methods": ["squash"] }));
    }
}

impl Drop for Github {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.control("violations", Value::Null), json!([]));
        }
    }
}
