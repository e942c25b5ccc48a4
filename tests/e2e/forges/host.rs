//! What people and CI do on a forge's server.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::rc::Rc;

use conveyor_agent::forge::{Forge, Hosted};
use conveyor_agent::protocol::{ForgeKind, Secret};
use serde_json::{Value, json};

use crate::rig::{PATIENCE, World};

pub const REPOSITORY: &str = "maintainer/sample";

#[derive(Clone, Copy, Debug)]
pub enum Who {
    /// Has write access, and is no admin.
    Bot,
    /// Owns the repository.
    Maintainer,
    Stranger,
}

#[derive(Clone, Copy)]
pub enum Verdict {
    Approve,
    RequestChanges,
    Comment,
}

impl Who {
    pub fn login(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// Whatever takes no `Who` is done by the maintainer.
pub trait Host {
    fn kind(&self) -> ForgeKind;

    fn port(&self) -> u16;

    fn token(&self, who: Who) -> String;

    /// Where the bot can clone and push.
    fn remote_url(&self) -> String;

    /// Returns the review's id. `notes` are a path, a line and a text each.
    fn review(&self, number: u64, who: Who, verdict: Verdict, text: &str, notes: &[Note]) -> u64;

    fn dismiss(&self, number: u64, review: u64);

    fn label(&self, number: u64, name: &str);

    fn merge(&self, number: u64);

    /// Makes `main` call for these checks.
    fn require_checks(&self, names: &[&str]);

    /// Makes `main` call for an approval on the forge.
    fn require_approval(&self);

    fn allow_only_squash(&self);

    fn web_url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port())
    }

    fn hosted(&self) -> Hosted {
        Hosted::from_remote(self.kind(), &self.remote_url(), Some(&self.web_url())).unwrap()
    }

    fn connect(&self, who: Who) -> Rc<dyn Forge> {
        self.hosted().connect(Secret::new(self.token(who))).unwrap()
    }

    /// Makes this the world's forge: its remote, its `conveyor.toml` and the bot's token.
    fn adopt(&self, world: &World) {
        let config = std::fs::read_to_string(world.repo.join("conveyor.toml")).unwrap();
        let forge = format!("[forge]\nkind = \"{}\"\nurl = \"{}\"\n", self.kind(), self.web_url());
        world.write("conveyor.toml", &(config + &forge));
        world.git(&format!("remote set-url origin {}", self.remote_url()));
        world.commit_and_push("Name the forge");
        let variable = if self.kind() == ForgeKind::Github { "GH_TOKEN" } else { "GITEA_TOKEN" };
        world.set(variable, self.token(Who::Bot));
    }

    /// A request to `path` under the repository.
    fn try_call(&self, who: Who, method: &str, path: &str, body: Value) -> (u16, Value) {
        let version = if self.kind() == ForgeKind::Github { "v3" } else { "v1" };
        let path = format!("/api/{version}/repos/{REPOSITORY}{path}");
        request(self.port(), &self.token(who), method, &path, body)
    }

    #[track_caller]
    fn call(&self, who: Who, method: &str, path: &str, body: Value) -> Value {
        let (status, reply) = self.try_call(who, method, path, body);
        assert!(status < 300, "{method} {path}: {status} {reply}");
        reply
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        self.call(Who::Maintainer, "GET", path, Value::Null)
    }

    /// `state` is `pending`, `success`, `failure` or `error`.
    fn set_status(&self, commit: &str, name: &str, state: &str) {
        let status = json!({
            "context": name, "state": state, "description": format!("{name}: {state}"),
            "target_url": format!("{}/ci/{state}", self.web_url()),
        });
        self.call(Who::Maintainer, "POST", &format!("/statuses/{commit}"), status);
    }

    fn comment(&self, number: u64, who: Who, text: &str) {
        self.call(who, "POST", &format!("/issues/{number}/comments"), json!({ "body": text }));
    }

    fn close(&self, number: u64) {
        let path = format!("/pulls/{number}");
        self.call(Who::Maintainer, "PATCH", &path, json!({ "state": "closed" }));
    }

    /// Returns the new issue's web address.
    fn issue(&self, title: &str, body: &str, labels: &[&str]) -> String {
        let issue = json!({ "title": title, "body": body });
        let issue = self.call(Who::Maintainer, "POST", "/issues", issue);
        labels.iter().for_each(|label| self.label(issue["number"].as_u64().unwrap(), label));
        issue["html_url"].as_str().unwrap().to_owned()
    }
}

pub type Note<'a> = (&'a str, u64, &'a str);

pub fn request(port: u16, token: &str, method: &str, path: &str, body: Value) -> (u16, Value) {
    send(port, &format!("Authorization: Bearer {token}"), method, path, body)
}

/// HTTP/1.0 on loopback, so that a reply is whatever comes until the end.
pub fn send(port: u16, headers: &str, method: &str, path: &str, body: Value) -> (u16, Value) {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let request = format!(
        "{method} {path} HTTP/1.0\r\nHost: 127.0.0.1:{port}\r\nUser-Agent: test\r\n\
         {headers}\r\nContent-Type: application/json\r\n\
         Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let (mut stream, mut reply) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut reply).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap_or_default())
}
