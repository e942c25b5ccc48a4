//! A forge under test, and a checkout that pushes to it.

use std::cell::RefCell;
use std::fmt::Debug;
use std::ops::Deref;
use std::process::Command;
use std::rc::Rc;
use std::time::{Duration, Instant};

use conveyor_agent::forge::{Forge, Ledger, Plain, Record, Result};
use conveyor_agent::git::Git;
use conveyor_agent::process::{Context, Env, adopt_orphans};
use conveyor_agent::protocol::forge::{CheckState, Checks, Merge, Pull, PullState};

use super::host::{Host, Who};
use crate::rig::{PATIENCE, Process, World, assert_has};

/// With the characters that an address must escape.
pub const BRANCH: &str = "conveyor/é#1%";

pub struct Bench<S> {
    pub forge: Rc<dyn Forge>,
    pub server: S,
    pub world: World,
}

/// What happens on a forge without us.
pub trait Server {
    fn report_ci(&self, pull: &Pull, passed: bool);
    fn merge_by_hand(&self, world: &World, pull: &Pull);
    fn close_by_hand(&self, world: &World, pull: &Pull);
    /// Makes a rule that refuses merges for want of an "approval".
    fn forbid_merges(&self, world: &World);
}

impl<H: Host> Server for H {
    fn report_ci(&self, pull: &Pull, passed: bool) {
        self.set_status(&pull.head, "gates", if passed { "success" } else { "failure" });
    }

    fn merge_by_hand(&self, _: &World, pull: &Pull) {
        self.merge(pull.number);
    }

    fn close_by_hand(&self, _: &World, pull: &Pull) {
        self.close(pull.number);
    }

    fn forbid_merges(&self, _: &World) {
        self.require_approval();
    }
}

pub struct PlainGit {
    pub plain: Rc<Plain>,
    first_commit: String,
}

impl Server for PlainGit {
    fn report_ci(&self, pull: &Pull, passed: bool) {
        let log = format!("passed: {passed}");
        self.plain.record_check(pull.number, &pull.head, &self.first_commit, passed, &log).unwrap();
    }

    fn merge_by_hand(&self, world: &World, pull: &Pull) {
        world.git(&format!("checkout -q main; git merge -q --no-ff -m Merge {}", pull.head));
        world.git("push -q origin main");
    }

    fn close_by_hand(&self, world: &World, pull: &Pull) {
        world.git(&format!("push -q origin ':{}'", pull.branch));
    }

    fn forbid_merges(&self, world: &World) {
        let hook = "#!/bin/sh\necho 'main needs an approval' >&2; exit 1\n";
        world.write(world.origin.join("hooks/pre-receive"), hook);
    }
}

#[derive(Default)]
struct Memory(RefCell<Vec<Record>>);

impl Ledger for Memory {
    fn find(&self, branch: &str, base: &str) -> Result<Option<Record>> {
        let fits = |r: &&Record| r.branch == branch && r.base == base && r.state == PullState::Open;
        Ok(self.0.borrow().iter().find(fits).cloned())
    }

    fn load(&self, number: u64) -> Result<Option<Record>> {
        Ok(self.0.borrow().iter().find(|record| record.number == number).cloned())
    }

    fn insert(&self, mut record: Record) -> Result<u64> {
        let number = self.0.borrow().len() as u64 + 1;
        record.number = number;
        self.0.borrow_mut().push(record);
        Ok(number)
    }

    fn save(&self, record: &Record) -> Result<()> {
        self.0.borrow_mut()[record.number as usize - 1] = record.clone();
        Ok(())
    }
}

/// Plain git at `url`, with a ledger of its own and the world's one mirror.
pub fn plain_at(world: &World, url: impl AsRef<std::path::Path>) -> Rc<Plain> {
    let mut env = Env::default();
    for (name, value) in world.program("git").get_envs() {
        env.set(name, value.unwrap());
    }
    let git = Git::new(Context { dir: world.repo.clone(), env, confinement: None }, PATIENCE);
    let (url, mirror) = (url.as_ref().display().to_string(), world.state.join("mirrors/one.git"));
    Rc::new(Plain::new(url, mirror, git, Rc::new(Memory::default())))
}

pub fn block_on(test: impl Future<Output = ()>) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build_local(Default::default()).unwrap().block_on(test);
}

pub fn on_host<H: Host>(start: fn(&World) -> H, test: impl AsyncFnOnce(&Bench<H>)) {
    let world = World::new();
    let server = start(&world);
    block_on(async { test(&Bench { forge: server.connect(Who::Bot), server, world }).await });
}

/// Runs the calling test again in a process of its own, since the library's reaper would take the
/// children of other tests.
pub fn on_plain_git(test: impl AsyncFnOnce(&Bench<PlainGit>)) {
    const ALONE: &str = "CONVEYOR_TEST_ALONE";
    if std::env::var_os(ALONE).is_none() {
        let name = std::thread::current().name().unwrap().to_owned();
        let mut again = Command::new(std::env::current_exe().unwrap());
        let finished = Process::start(again.args([&name, "--exact"]).env(ALONE, "1")).finish();
        return assert_has(finished.stdout + &finished.stderr, "ok. 1 passed");
    }
    block_on(async {
        adopt_orphans(None).unwrap();
        let world = World::new();
        let plain = plain_at(&world, &world.origin);
        let server = PlainGit { plain: plain.clone(), first_commit: world.git("rev-parse HEAD") };
        test(&Bench { forge: plain, server, world }).await;
    });
}

impl<S> Bench<S> {
    /// Commits a file on `branch`, which starts from `main` if it is new, and pushes it.
    pub fn push(&self, branch: &str, file: &str, text: &str) -> String {
        self.world.git(&format!("checkout -q '{branch}' || git checkout -qb '{branch}' main"));
        self.world.write(file, text);
        self.world.commit_and_push("Change a file");
        self.world.git("rev-parse HEAD")
    }

    /// A pull request from [`BRANCH`] that is known to have no conflict.
    pub async fn propose(&self) -> Pull {
        self.push(BRANCH, "new.txt", "One.\nTwo.\n");
        let number = self.open(BRANCH, "main", "Add a file", "Because.").await.unwrap().number;
        self.pull_once(number, |pull| pull.conflicts == Some(false)).await
    }

    pub async fn pull_once(&self, number: u64, holds: impl Fn(&Pull) -> bool) -> Pull {
        eventually(async || self.pull(number).await.unwrap(), holds).await
    }

    /// The first answer other than "not yet".
    pub async fn merge_settled(&self, pull: &Pull) -> Merge {
        let merge = async || self.merge(pull.number, &pull.head).await.unwrap();
        eventually(merge, |answer| *answer != Merge::NotYet).await
    }

    /// Where `main` is on the remote.
    pub fn main(&self) -> String {
        self.world.git("fetch -q origin; git rev-parse origin/main")
    }
}

impl<S> Deref for Bench<S> {
    type Target = dyn Forge;

    fn deref(&self) -> &Self::Target {
        &*self.forge
    }
}

pub async fn eventually<T: Debug>(look: impl AsyncFn() -> T, holds: impl Fn(&T) -> bool) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let seen = look().await;
        if holds(&seen) {
            return seen;
        }
        assert!(Instant::now() < deadline, "it stayed at {seen:?}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

pub fn named(checks: &Checks, state: CheckState) -> Vec<&str> {
    checks.runs.iter().filter(|run| run.state == state).map(|run| &*run.name).collect()
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T>, words: &str, transient: bool) {
    let error = result.unwrap_err();
    assert_has(&error, words);
    assert_eq!(error.transient, transient, "{error}");
}

#[track_caller]
pub fn assert_held(answer: Merge, words: &str) {
    assert!(matches!(&answer, Merge::Held(why) if why.contains(words)), "{answer:?}");
}
