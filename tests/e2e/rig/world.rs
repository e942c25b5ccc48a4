//! A scratch home, a checkout and its remote, with an environment that has nothing of the machine's.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::served::newest_worker;
use super::{Finished, Port, Process, signal, wait_for, wait_until};

pub struct World {
    pub root: PathBuf,
    pub home: PathBuf,
    pub state: PathBuf,
    /// The person's checkout, on `main`.
    pub repo: PathBuf,
    /// Its bare remote.
    pub origin: PathBuf,
    /// `$SHARED`: a folder that every agent may write to, to talk to the test.
    pub shared: PathBuf,
    /// Where its board listens, through any restart.
    pub port: Port,
    env: RefCell<BTreeMap<String, OsString>>,
    _folder: tempfile::TempDir,
}

impl World {
    pub fn new() -> Self {
        Self::with_config("")
    }

    /// `config` is the start of the default branch's `conveyor.toml`.
    pub fn with_config(config: &str) -> Self {
        let world = Self::without_repository();
        world.git_in(&world.root, "init --quiet --bare --initial-branch=main origin.git");
        world.git("init --quiet --initial-branch=main");
        world.git(&format!("remote add origin {}", world.origin.display()));
        let sandbox = format!("[sandbox]\nwrite = [{:?}]", world.shared);
        world.write("conveyor.toml", &format!("{config}\n{sandbox}\n"));
        world.write("README.md", "A sample.\n");
        world.commit_and_push("Start");
        world
    }

    pub fn without_repository() -> Self {
        let folder = tempfile::Builder::new().prefix("conveyor-test-").tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let [home, repo, shared, tmp] =
            ["home", "repo", "shared", "tmp"].map(|name| root.join(name));
        [&home, &repo, &shared, &tmp].iter().for_each(|dir| fs::create_dir(dir).unwrap());
        fs::write(home.join(".gitconfig"), "[user]\nname = Test\nemail = test@example.invalid\n")
            .unwrap();
        let (state, origin) = (root.join("state"), root.join("origin.git"));
        // Only the folder of the machine's git, so that no coding agent of the machine's is found.
        let bin = root.join("bin");
        fs::create_dir(&bin).unwrap();
        std::os::unix::fs::symlink(which::which("git").unwrap(), bin.join("git")).unwrap();
        let world = Self {
            root,
            home,
            state,
            repo,
            origin,
            shared,
            port: Port::any(),
            env: RefCell::default(),
            _folder: folder,
        };
        world.set("PATH", format!("{}:/usr/bin:/bin", bin.display()));
        world.set("HOME", &world.home);
        world.set("TMPDIR", tmp);
        world.set("SHARED", &world.shared);
        world.set("CONVEYOR_STATE_DIR", &world.state);
        world.set("GIT_CONFIG_NOSYSTEM", "1");
        world.set("LANG", "C.UTF-8");
        world
    }

    /// Sets a variable for every program started from here on.
    pub fn set(&self, name: &str, value: impl AsRef<OsStr>) {
        self.env.borrow_mut().insert(name.to_owned(), value.as_ref().to_owned());
    }

    pub fn unset(&self, name: &str) {
        self.env.borrow_mut().remove(name);
    }

    /// Puts a program on the world's `PATH`.
    pub fn install(&self, name: &str, program: impl AsRef<Path>) {
        std::os::unix::fs::symlink(program, self.root.join("bin").join(name)).unwrap();
    }

    /// Any program, in the checkout.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.env.borrow().iter()).current_dir(&self.repo);
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let built = || env!("CARGO_BIN_EXE_conveyor-agent").into();
        let mut command =
            self.program(std::env::var_os("CONVEYOR_TEST_BINARY").unwrap_or_else(built));
        command.args(args);
        command
    }

    pub fn start(&self, args: &[&str]) -> Process {
        Process::start(&mut self.command(args))
    }

    #[track_caller]
    pub fn finish(&self, args: &[&str]) -> Finished {
        self.start(args).finish()
    }

    /// Runs a command that must succeed, with `--json`.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        self.finish(&[args, &["--json"]].concat()).json(0)
    }

    /// Starts `run` on a new card that is built, with no planning, by `script`.
    pub fn start_build(&self, script: &str) -> Process {
        self.start(&[
            "run",
            "Do the thing",
            "--json",
            "--mode",
            "building",
            "--agent-command",
            script,
        ])
    }

    #[track_caller]
    pub fn build(&self, script: &str) -> Finished {
        self.start_build(script).finish()
    }

    /// The branch of the first card that [`Self::build`] makes.
    pub const BRANCH: &str = "conveyor/do-the-thing";

    #[track_caller]
    pub fn card(&self, name: &str) -> Value {
        self.json(&["card", "show", name])
    }

    /// A card's chat, a line for each message.
    #[track_caller]
    pub fn chat(&self, name: &str) -> String {
        let lines = self.card(name)["chat"].as_array().unwrap().clone();
        lines.iter().map(|line| line["text"].as_str().unwrap()).collect::<Vec<_>>().join("\n")
    }

    /// Waits until the board has heard of a turn, which may be after its agent has begun.
    #[track_caller]
    pub fn interrupt(&self, name: &str) {
        wait_until("a turn", || newest_worker(&self.card(name))["state"]["status"] == "working");
        self.json(&["card", "interrupt", name]);
    }

    /// Runs a shell script that must succeed, and returns its trimmed output.
    #[track_caller]
    pub fn sh_in(&self, dir: &Path, script: &str) -> String {
        let output = self.program("sh").args(["-ec", script]).current_dir(dir).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
    }

    #[track_caller]
    pub fn git_in(&self, dir: &Path, args: &str) -> String {
        self.sh_in(dir, &format!("git {args}"))
    }

    #[track_caller]
    pub fn git(&self, args: &str) -> String {
        self.git_in(&self.repo, args)
    }

    #[track_caller]
    pub fn remote_git(&self, args: &str) -> String {
        self.git_in(&self.origin, args)
    }

    pub fn commit_and_push(&self, message: &str) {
        self.sh_in(
            &self.repo,
            &format!("git add -A; git commit -qm '{message}'; git push -q origin HEAD"),
        );
    }

    /// Another clone of the remote, under `root`.
    pub fn clone_as(&self, name: &str) -> PathBuf {
        self.git_in(&self.root, &format!("clone --quiet origin.git {name}"));
        self.root.join(name)
    }

    /// `path` is absolute, or relative to the checkout. A text that starts with `#!` is executable.
    pub fn write(&self, path: impl AsRef<Path>, text: &str) {
        let path = self.repo.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        if text.starts_with("#!") {
            fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        }
    }

    /// A file in `$SHARED`, or nothing if there is none.
    pub fn shared_text(&self, name: &str) -> String {
        fs::read_to_string(self.shared.join(name)).unwrap_or_default()
    }

    /// Waits until a file in `$SHARED` has a whole line, and returns it trimmed.
    #[track_caller]
    pub fn wait_for_shared(&self, name: &str) -> String {
        let whole = || Some(self.shared_text(name)).filter(|text| text.ends_with('\n'));
        wait_for(&format!("$SHARED/{name}"), whole).trim_end().to_owned()
    }

    /// Shell text that writes its pid to `$SHARED/NAME` and waits for [`Self::release`].
    pub fn pause(name: &str) -> String {
        format!("echo $$ >$SHARED/{name}; until [ -e $SHARED/{name}.go ]; do sleep 0.02; done")
    }

    pub fn release(&self, name: &str) {
        fs::write(self.shared.join(format!("{name}.go")), "").unwrap();
    }

    /// Ends the world's processes as a lost machine does: none has time to notice another's end.
    /// The remote and this board are other machines, so a git of theirs leaves no lock behind.
    pub fn kill_all_but(&self, board: Option<i32>) {
        let boards_git = format!("GIT_DIR={}/", self.root.join("board").display());
        let others = || {
            let is_other =
                |(pid, env): &(i32, String)| Some(*pid) != board && !env.contains(&boards_git);
            self.processes().into_iter().filter(is_other).map(|(pid, _)| pid)
        };
        let mut stopped = BTreeSet::new();
        while let new @ [_, ..] =
            &others().filter(|pid| stopped.insert(*pid)).collect::<Vec<_>>()[..]
        {
            new.iter().for_each(|pid| signal(*pid, libc::SIGSTOP));
        }
        let is_remotes = |pid: &i32| {
            fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|dir| dir.starts_with(&self.origin))
        };
        let (remotes, doomed): (Vec<_>, Vec<_>) = stopped.iter().copied().partition(is_remotes);
        remotes.iter().for_each(|pid| signal(*pid, libc::SIGCONT));
        doomed.iter().for_each(|pid| signal(*pid, libc::SIGKILL));
        // A push that was under way has then landed or not, for good.
        wait_until("every process end", || !others().any(|pid| stopped.contains(&pid)));
    }

    /// The pid and environment of every live process that was started in this world.
    pub fn processes(&self) -> Vec<(i32, String)> {
        let mark = format!("SHARED={}\0", self.shared.display());
        let of_this_world = |entry: fs::DirEntry| {
            let environment =
                String::from_utf8_lossy(&fs::read(entry.path().join("environ")).ok()?).into_owned();
            Some((entry.file_name().to_str()?.parse().ok()?, environment))
                .filter(|(_, e)| e.contains(&mark))
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(of_this_world).collect()
    }
}

impl Drop for World {
    #[expect(clippy::print_stderr, reason = "the test harness shows it for a failing test")]
    fn drop(&mut self) {
        self.processes().iter().for_each(|(pid, _)| signal(*pid, libc::SIGKILL));
        if std::thread::panicking() {
            for log in fs::read_dir(self.state.join("logs")).into_iter().flatten().flatten() {
                eprintln!(
                    "--- {:?}:\n{}",
                    log.path(),
                    fs::read_to_string(log.path()).unwrap_or_default()
                );
            }
        }
    }
}
