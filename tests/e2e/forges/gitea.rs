//! A real Gitea on loopback, with one repository.

use std::fs;
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use conveyor_agent::protocol::ForgeKind;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::host::{Host, Note, REPOSITORY, Verdict, Who, request, send};
use crate::rig::{Port, Process, World, real_programs, wait_for, wait_until};

const NOBODY: u32 = 65534;
const SETTINGS: &str = "
HTTP_ADDR = 127.0.0.1
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[cron.update_checker]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
[log]
LEVEL = Warn
";

pub struct Gitea {
    port: u16,
    tokens: [String; 3],
    _process: Process,
    folder: TempDir,
}

impl Gitea {
    /// Also makes it the world's forge, so `world.origin` is no longer the remote.
    pub fn start(world: &World) -> Self {
        let folder = install();
        let home = folder.path();
        let reserved = Port::any();
        let port = reserved.number();
        configure(home, port);
        run(home, "migrate");
        let tokens = [Who::Bot, Who::Maintainer, Who::Stranger].map(|who| {
            let name = who.login();
            let user = format!("--username {name} --email {name}@example.invalid");
            let secrets = "--password dummy-pass-1 --must-change-password=false --access-token";
            let said = run(home, &format!("admin user create {user} {secrets}"));
            let is_token = |word: &&str| word.len() == 40;
            said.split_whitespace().find(is_token).expect(&said).to_owned()
        });
        let mut process = Process::start(&mut command(home, "web"));
        wait_until("Gitea listen", || {
            assert!(process.is_running(), "Gitea did not start");
            TcpStream::connect(reserved.address()).is_ok()
        });
        let gitea = Self { port, tokens, _process: process, folder };
        let repository = json!({ "name": "sample", "default_branch": "main" });
        let token = gitea.token(Who::Maintainer);
        assert_eq!(request(port, &token, "POST", "/api/v1/user/repos", repository).0, 201);
        gitea.call(Who::Maintainer, "PUT", "/collaborators/bot", json!({ "permission": "write" }));
        gitea.adopt(world);
        wait_until("Gitea take in the push", || gitea.get("")["empty"] == false);
        gitea
    }

    /// Another token for the bot, with scopes such as `read:repository,write:issue`.
    pub fn token_with(&self, scopes: &str) -> String {
        let command = format!("admin user generate-access-token --raw -u bot -t {scopes}");
        run(self.folder.path(), &format!("{command} --scopes {scopes}")).trim().to_owned()
    }

    /// Stands in for a runner of Gitea Actions: takes the next job that has `runs-on: test`, and
    /// ends it with the result and the line of log that `outcome` gives for the job's name.
    pub fn run_job(&self, outcome: impl Fn(&str) -> (bool, String)) {
        let call = |headers: &str, method: &str, body| {
            let path = format!("/api/actions/runner.v1.RunnerService/{method}");
            let (status, reply) = send(self.port, headers, "POST", &path, body);
            assert_eq!(status, 200, "{method}: {reply}");
            reply
        };
        let path = "/actions/runners/registration-token";
        let token = &self.call(Who::Maintainer, "POST", path, Value::Null)["token"];
        let runner = json!({ "name": "test", "token": token, "labels": ["test"] });
        let runner = &call("Accept: */*", "Register", runner)["runner"];
        let [uuid, token] = ["uuid", "token"].map(|field| runner[field].as_str().unwrap());
        let login = format!("X-Runner-Uuid: {uuid}\r\nX-Runner-Token: {token}");
        let task = wait_for("a job", || call(&login, "FetchTask", json!({})).get("task").cloned());
        let (passed, line) = outcome(task["context"]["job"].as_str().unwrap());
        let rows = json!([{ "time": "2020-01-01T00:00:00Z", "content": line }]);
        call(&login, "UpdateLog", json!({ "taskId": task["id"], "rows": rows, "noMore": true }));
        let result = if passed { "RESULT_SUCCESS" } else { "RESULT_FAILURE" };
        call(&login, "UpdateTask", json!({ "state": { "id": task["id"], "result": result } }));
    }

    fn protect(&self, mut rule: Value) {
        rule["rule_name"] = "main".into();
        rule["enable_push"] = true.into();
        self.call(Who::Maintainer, "POST", "/branch_protections", rule);
    }
}

/// A folder with the program in it, since `nobody` may not be able to reach the installed one.
fn install() -> TempDir {
    let folder = tempfile::Builder::new().prefix("conveyor-gitea-").tempdir().unwrap();
    let (from, to) = (real_programs().join("conda/bin/gitea"), folder.path().join("gitea"));
    if fs::hard_link(&from, &to).is_err() {
        // Not in this process: a fork by another test would hold the copy open, and so busy.
        assert!(Command::new("cp").args([from, to]).status().unwrap().success());
    }
    fs::write(folder.path().join("app.ini"), "").unwrap();
    if is_root() {
        for path in [folder.path(), &folder.path().join("app.ini")] {
            std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }
    folder
}

fn configure(home: &Path, port: u16) {
    let address = format!("HTTP_PORT = {port}\nROOT_URL = http://127.0.0.1:{port}/");
    fs::write(home.join("app.ini"), format!("[server]\n{address}{SETTINGS}")).unwrap();
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn command(home: &Path, args: &str) -> Command {
    let mut command = Command::new(home.join("gitea"));
    command.arg("--config").arg(home.join("app.ini")).args(args.split(' ')).current_dir(home);
    let git = which::which("git").unwrap();
    command.env_clear().env("PATH", format!("{}:/usr/bin:/bin", git.parent().unwrap().display()));
    command.env("HOME", home).env("GITEA_WORK_DIR", home).env("USER", "gitea");
    // Gitea refuses to run as root.
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn run(home: &Path, args: &str) -> String {
    let finished = Process::start(&mut command(home, args)).finish();
    assert_eq!(finished.code, Some(0), "{finished:?}");
    finished.stdout
}

impl Host for Gitea {
    fn kind(&self) -> ForgeKind {
        ForgeKind::Gitea
    }

    fn port(&self) -> u16 {
        self.port
    }

    fn token(&self, who: Who) -> String {
        self.tokens[who as usize].clone()
    }

    fn remote_url(&self) -> String {
        format!("http://bot:{}@127.0.0.1:{}/{REPOSITORY}.git", self.token(Who::Bot), self.port)
    }

    fn review(&self, number: u64, who: Who, verdict: Verdict, text: &str, notes: &[Note]) -> u64 {
        let event = ["APPROVED", "REQUEST_CHANGES", "COMMENT"][verdict as usize];
        let note =
            |(path, line, text): &Note| json!({ "path": path, "new_position": line, "body": text });
        let notes: Vec<_> = notes.iter().map(note).collect();
        // Left to itself, Gitea takes a head that lags behind a push.
        let head = &self.get(&format!("/pulls/{number}"))["head"]["sha"];
        let review = json!({ "event": event, "body": text, "comments": notes, "commit_id": head });
        self.call(who, "POST", &format!("/pulls/{number}/reviews"), review)["id"].as_u64().unwrap()
    }

    fn dismiss(&self, number: u64, review: u64) {
        let path = format!("/pulls/{number}/reviews/{review}/dismissals");
        self.call(Who::Maintainer, "POST", &path, json!({ "message": "Outdated." }));
    }

    fn label(&self, number: u64, name: &str) {
        if self.get("/labels").as_array().unwrap().iter().all(|label| label["name"] != name) {
            self.call(
                Who::Maintainer,
                "POST",
                "/labels",
                json!({ "name": name, "color": "#ff0000" }),
            );
        }
        let path = format!("/issues/{number}/labels");
        self.call(Who::Maintainer, "POST", &path, json!({ "labels": [name] }));
    }

    fn merge(&self, number: u64) {
        let path = format!("/pulls/{number}/merge");
        wait_until("Gitea allow the merge", || {
            let (status, reply) =
                self.try_call(Who::Maintainer, "POST", &path, json!({ "Do": "merge" }));
            assert!(status == 200 || reply.to_string().contains("try again"), "{reply}");
            status == 200
        });
    }

    fn require_checks(&self, names: &[&str]) {
        self.protect(json!({ "enable_status_check": true, "status_check_contexts": names }));
    }

    fn require_approval(&self) {
        self.protect(json!({ "required_approvals": 1 }));
    }

    fn allow_only_squash(&self) {
        let settings = json!({
            "has_pull_requests": true, "allow_squash_merge": true, "allow_merge_commits": false,
            "allow_rebase": false, "allow_rebase_explicit": false,
            "allow_fast_forward_only_merge": false,
        });
        self.call(Who::Maintainer, "PATCH", "", settings);
    }
}
