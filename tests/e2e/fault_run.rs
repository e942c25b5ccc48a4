//! Takes cards through seeded faults, and counts what went wrong from git and the database alone.
//!
//! `FAULT_CARDS=200 FAULT_SEED=1 cargo test --test e2e fault_run::no -- --nocapture` is the long run.

mod relay;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::{Duration, Instant};

use rusqlite::Connection;
use serde_json::Value;

use crate::rig::served::{Launch, Served, newest_worker};
use crate::rig::{PATIENCE, Process, World, signal, wait_for};
use relay::Relay;

const MESSAGES: usize = 3;
const FAULTS_PER_CARD: usize = 4;

/// Makes a file for each message in its prompt and one that only this turn could make, and notes
/// outside the pod what it was given and that it finished.
const AGENT: &str = r#"
    [ $CONVEYOR_ROLE = builder ] || exit 0
    grep -q 'Build this card' $CONVEYOR_PROMPT_FILE || cat $CONVEYOR_PROMPT_FILE >>$SHARED/$CONVEYOR_TASK_ID.given
    for work in card $(grep -o 'message-[0-9]*' $CONVEYOR_PROMPT_FILE); do
        sleep 0.05
        echo done >$work
    done
    echo done >turn-$$
    echo turn-$$ >>$SHARED/$CONVEYOR_TASK_ID.finished"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillAgent,
    KillChild,
    KillPod,
    /// Every process of the pod at once, and its disk with them.
    LosePod,
    KillBoard,
    CutLink,
    StallLink,
    RejectPush,
}

use Fault::*;
const FAULTS: [Fault; 8] =
    [KillAgent, KillChild, KillPod, LosePod, KillBoard, CutLink, StallLink, RejectPush];

#[derive(Debug, Default, PartialEq)]
struct Damage {
    turns_lost: usize,
    messages_lost: usize,
    messages_confirmed_twice: usize,
    duplicate_pull_requests: usize,
    false_successes: usize,
    processes_left: usize,
}

struct Trial {
    world: World,
    board: Option<Served>,
    relay: Relay,
    random: fastrand::Rng,
    struck: BTreeMap<Fault, usize>,
    /// The safeguard that the trial can turn off: without it a lost pod takes its snapshot along.
    keeps_snapshots: bool,
    /// How many of the current card's turns may run again: one for each kill, and those that only a
    /// lost pod knew of.
    reruns: usize,
    cards_taken: u64,
    /// What was done to the current card, and what its pods said.
    story: Vec<String>,
    /// The current card, as the board last showed it.
    view: Value,
    /// Turns that were on no disk but the lost one. That is the stated cost of losing a pod.
    unsaved: BTreeSet<String>,
}

struct Pod {
    launch: Launch,
    process: Option<Process>,
    disk: String,
}

impl Trial {
    fn new(seed: u64, keeps_snapshots: bool) -> Self {
        let world = World::with_config(r#"gates = ["sleep 0.2"]"#);
        world.set("CONVEYOR_SNAPSHOT_INTERVAL", "200ms");
        world.set("CONVEYOR_CALL_TIMEOUT", "2s");
        let once =
            "#!/bin/sh\nrm \"$(pwd)/reject\" 2>/dev/null || exit 0\necho not now >&2; exit 1";
        world.write(world.origin.join("hooks/pre-receive"), once);
        let board = Served::start(&world);
        let relay = Relay::to(board.address());
        Self {
            world,
            board: Some(board),
            relay,
            random: fastrand::Rng::with_seed(seed),
            struck: BTreeMap::new(),
            keeps_snapshots,
            reruns: 0,
            cards_taken: 0,
            story: Vec::new(),
            view: Value::Null,
            unsaved: BTreeSet::new(),
        }
    }

    fn database(&self) -> Connection {
        let database = Connection::open(self.world.root.join("board/board/board.db")).unwrap();
        database.busy_timeout(PATIENCE).unwrap();
        database
    }

    fn column(&self, query: &str, card: &str) -> Vec<String> {
        let database = self.database();
        let mut statement = database.prepare(query).unwrap();
        statement.query_map([card], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }

    fn messages(&self, card: &str, confirmed: bool) -> Vec<String> {
        let query = "SELECT doc ->> '$.data.text' FROM pushes WHERE card = ?1 AND is_message";
        self.column(&format!("{query} AND handled = {confirmed}"), card)
    }

    fn stored_card(&self, card: &str) -> Value {
        serde_json::from_str(&self.column("SELECT doc FROM cards WHERE id = ?1", card)[0]).unwrap()
    }

    /// As a supervisor would: a pod that has ended is started again.
    fn keep_running(&mut self, pod: &mut Pod) {
        if pod.process.as_mut().is_none_or(|process| !process.is_running()) {
            self.end_process(pod);
            let mut command = pod.launch.pod(&self.world, &pod.disk);
            command.env("CONVEYOR_AGENT_COMMAND", AGENT).env("CONVEYOR_API_URL", &self.relay.url);
            pod.process = Some(Process::start(&mut command));
        }
    }

    fn end_process(&mut self, pod: &mut Pod) {
        self.story.extend(pod.process.take().map(|process| process.stderr()));
    }

    fn take_card(&mut self) -> String {
        self.cards_taken += 1;
        let number = self.cards_taken;
        let card = self.world.json(&["card", "new", &format!("Card {number}")])["id"]
            .as_str()
            .unwrap()
            .to_owned();
        let launch = self.board.as_ref().unwrap().claim(&self.world, &card);
        let mut pod = Pod { launch, process: None, disk: format!("{card}/disk") };
        let mut steps: Vec<_> =
            (0..MESSAGES + FAULTS_PER_CARD).map(|step| step < MESSAGES).collect();
        self.random.shuffle(&mut steps);
        let mut said = 0;
        (self.reruns, self.story) = (0, Vec::new());
        for is_message in steps {
            self.keep_running(&mut pod);
            // The pause is the moment of the fault, and waits for nothing.
            std::thread::sleep(Duration::from_millis(self.random.u64(0..250)));
            if is_message {
                said += 1;
                self.story.push(format!("* message-{said}"));
                self.world.json(&["card", "say", &card, &format!("message-{said}")]);
            } else {
                let fault = if self.keeps_snapshots {
                    FAULTS[self.random.usize(..FAULTS.len())]
                } else {
                    LosePod
                };
                let landed = self.strike(fault, &mut pod);
                self.story.push(format!("* {fault:?}: {landed}"));
                self.reruns += usize::from(landed && fault <= LosePod);
                *self.struck.entry(fault).or_default() += usize::from(landed);
            }
        }
        self.settle(&mut pod);
        pod.process.as_ref().unwrap().signal(libc::SIGTERM);
        self.story.push(pod.process.take().unwrap().finish().stderr);
        fs::remove_dir_all(self.world.root.join(&card)).unwrap();
        card
    }

    /// Says whether there was anything to hit.
    fn strike(&mut self, fault: Fault, pod: &mut Pod) -> bool {
        let card = pod.launch.card.clone();
        let mark = format!("CONVEYOR_TASK_ID={card}\0");
        let of_pod = |world: &World| -> Vec<_> {
            world.processes().into_iter().filter(|(_, env)| env.contains(&mark)).collect()
        };
        let kill_first = |world: &World, sign: &str| {
            // An agent is brief, so it is worth a short watch.
            let deadline = Instant::now() + Duration::from_millis(300);
            let found = std::iter::repeat_with(|| {
                of_pod(world).into_iter().find(|(_, env)| env.contains(sign))
            });
            let victim = found.take_while(|_| Instant::now() < deadline).flatten().next();
            victim.map(|(pid, _)| signal(pid, libc::SIGKILL)).is_some()
        };
        match fault {
            KillAgent => return kill_first(&self.world, "CONVEYOR_ROLE="),
            KillChild => return kill_first(&self.world, "CONVEYOR_PARENT=session"),
            KillPod => self.end_process(pod),
            LosePod => {
                self.world.kill_all_but(self.board.as_ref().map(|board| board.process.pid()));
                self.note_loss(&card);
                self.end_process(pod);
                pod.disk += "+";
            }
            KillBoard => {
                self.board = None;
                self.board = Some(Served::start(&self.world));
            }
            CutLink => self.relay.cut(),
            StallLink => self.relay.stall(),
            RejectPush => self.world.write(self.world.origin.join("reject"), ""),
        }
        true
    }

    fn note_loss(&mut self, card: &str) {
        let branch = self.stored_card(card)["branch"].as_str().unwrap().to_owned();
        let saved = self.world.remote_git(&format!(
            "ls-tree {branch} || true; git ls-tree conveyor-wip/{branch} || true"
        ));
        let finished = self.world.shared_text(&format!("{card}.finished"));
        self.unsaved.extend(
            finished
                .lines()
                .filter(|turn| !saved.contains(turn))
                .map(|turn| format!("{card} {turn}")),
        );
        let given = self.world.shared_text(&format!("{card}.given"));
        let unconfirmed = self.messages(card, false);
        self.reruns += unconfirmed.iter().filter(|text| given.contains(*text)).count();
        if !self.keeps_snapshots {
            self.world.remote_git(&format!("update-ref -d refs/heads/conveyor-wip/{branch}"));
        }
    }

    /// Lets the card come to rest. A failure that is reported is no damage: it gets another try.
    fn settle(&mut self, pod: &mut Pod) {
        let card = pod.launch.card.clone();
        wait_for(&format!("card {card} at rest"), || {
            self.keep_running(pod);
            self.view = self.world.card(&card);
            let view = &self.view;
            let sessions = view["sessions"].as_array().unwrap();
            let builder = newest_worker(view);
            let resting = |session: &Value| {
                let status = session["state"]["status"].as_str().unwrap();
                session["live"] == false
                    || status == "failed"
                    || (matches!(status, "idle" | "dormant") && session["hasMail"] == false)
            };
            let last_word = view["chat"].as_array().unwrap().last().unwrap();
            if !sessions.iter().all(resting) {
                return None;
            }
            if builder["state"]["status"] == "failed" && last_word["author"] != "user" {
                self.world.json(&["card", "say", &card, "Try again."]);
            }
            (builder["state"]["status"] == "dormant").then_some(())
        });
    }

    fn inspect(&self, card: &str, damage: &mut Damage, numbers: &mut BTreeSet<u64>) {
        let stored = self.stored_card(card);
        let branch = stored["branch"].as_str().unwrap();
        let pushed = self.world.remote_git(&format!("rev-parse --verify --quiet {branch} || true"));
        let files = self.world.remote_git(&format!("ls-tree --name-only {branch} || true"));
        let is_pushed = |work: &str| files.lines().any(|file| file == work);

        let finished = self.world.shared_text(&format!("{card}.finished"));
        let is_lost =
            |turn: &&str| !is_pushed(turn) && !self.unsaved.contains(&format!("{card} {turn}"));
        damage.turns_lost += finished.lines().filter(is_lost).count();
        let given = self.world.shared_text(&format!("{card}.given"));
        let given: Vec<_> = given.lines().filter(|line| line.starts_with("message-")).collect();
        let repeats = given.len() - given.iter().collect::<BTreeSet<_>>().len();
        damage.messages_confirmed_twice += repeats.saturating_sub(self.reruns);
        let confirmed = self.messages(card, true);
        for message in (1..=MESSAGES).map(|number| format!("message-{number}")) {
            let times = confirmed.iter().filter(|text| **text == message).count();
            damage.messages_lost += usize::from(times == 0 || !is_pushed(&message));
            damage.messages_confirmed_twice += times.saturating_sub(1);
        }
        let opened = self.column(
            "SELECT text FROM chat WHERE card = ?1 AND text LIKE 'Pull request #% opened%'",
            card,
        );
        let number = stored["pullRequest"]["number"].as_u64();
        damage.duplicate_pull_requests += opened.len().saturating_sub(1)
            + usize::from(number.is_some_and(|n| !numbers.insert(n)));
        let is_true = stored["status"] == "ReviewPR"
            && stored["pullRequest"]["head"] == pushed
            && is_pushed("card");
        damage.false_successes += usize::from(!is_true);
    }

    /// Stops at the first card that is damaged.
    fn run(&mut self, cards: u64) -> Damage {
        let (mut damage, mut numbers) = (Damage::default(), BTreeSet::new());
        while self.cards_taken < cards && damage == Damage::default() {
            let card = self.take_card();
            self.inspect(&card, &mut damage, &mut numbers);
            self.story
                .push(format!("* given:\n{}", self.world.shared_text(&format!("{card}.given"))));
        }
        let board = self.board.take().unwrap().process;
        board.signal(libc::SIGTERM);
        board.finish();
        Damage { processes_left: self.world.processes().len(), ..damage }
    }
}

impl Drop for Trial {
    #[expect(clippy::print_stderr, reason = "the test harness shows it for a failing test")]
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- card {}:\n{}\n{:#}", self.cards_taken, self.story.join("\n"), self.view);
        }
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
#[expect(clippy::print_stdout, reason = "the long run reports what it struck")]
fn no_fault_loses_work_or_fakes_a_success() {
    let mut trial = Trial::new(setting("FAULT_SEED", 1), true);
    let damage = trial.run(setting("FAULT_CARDS", 6));
    let (cards, struck, unsaved) = (trial.cards_taken, &trial.struck, trial.unsaved.len());
    println!("{cards} cards; faults {struck:?}; {unsaved} turns unsaved on lost pods; {damage:?}");
    assert_eq!(damage, Damage::default());
}

#[test]
fn without_snapshots_the_same_count_finds_lost_turns() {
    assert_ne!(Trial::new(1, false).run(100).turns_lost, 0);
}
