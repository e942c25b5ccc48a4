//! Our own board as a server, for pods that a test launches.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::{Process, World, wait_for};

pub const PROJECT_TOKEN: &str = "project-token-for-tests";

pub struct Served {
    pub process: Process,
    pub url: String,
}

/// A claimed card, and what its pod is launched with.
pub struct Launch {
    pub card: String,
    pub env: Vec<(String, String)>,
}

impl Served {
    /// Serves the world's remote. From here on the world's commands use this board.
    /// After an earlier one, it is that board restarted.
    pub fn start(world: &World) -> Self {
        Self::launching(world, &["--launcher", "none"])
    }

    /// The same, with a launcher: the local one, unless `args` name another.
    pub fn launching(world: &World, args: &[&str]) -> Self {
        Self::with_args(world, &[&["--listen", &world.port.address()], args].concat())
    }

    pub fn with_args(world: &World, args: &[&str]) -> Self {
        world.set("CONVEYOR_PROJECT_TOKEN", PROJECT_TOKEN);
        let mut serve = world.command(&[&["serve", "--json"], args].concat());
        let process = Process::start(
            serve.env("CONVEYOR_STATE_DIR", world.root.join("board")).env("BOARD", &world.root),
        );
        let first =
            process.find_on_stdout("the URL", |line| serde_json::from_str::<Value>(line).ok());
        let url = first["url"].as_str().unwrap().to_owned();
        world.set("CONVEYOR_API_URL", &url);
        Self { process, url }
    }

    pub fn address(&self) -> &str {
        self.url.trim_start_matches("http://")
    }

    /// Makes the card "Do the thing", whose branch is [`World::BRANCH`], and claims it.
    pub fn new_card(&self, world: &World, mode: &str) -> Launch {
        let card = world.json(&["card", "new", "Do the thing", "--mode", mode]);
        self.claim(world, card["id"].as_str().unwrap())
    }

    pub fn claim(&self, world: &World, card: &str) -> Launch {
        let started = world.json(&["card", "start", card]);
        let pair =
            |(name, value): (&String, &Value)| (name.clone(), value.as_str().unwrap().to_owned());
        Launch {
            card: card.to_owned(),
            env: started["env"].as_object().unwrap().iter().map(pair).collect(),
        }
    }
}

impl Launch {
    /// A pod with `root/NAME` as its workspace, which it clones if it is empty, and a state folder
    /// to go with it. A new name is a new machine; an old one is a restart.
    pub fn pod(&self, world: &World, name: impl AsRef<Path>) -> Command {
        let (mut pod, workspace) = (world.command(&[]), world.root.join(name));
        pod.envs(self.env.clone()).env_remove("CONVEYOR_PROJECT_TOKEN");
        pod.env("CONVEYOR_STATE_DIR", workspace.with_extension("state"))
            .env("CONVEYOR_WORKSPACE", workspace);
        pod
    }

    pub fn start_pod(&self, world: &World, name: &str, script: &str) -> Process {
        Process::start(self.pod(world, name).env("CONVEYOR_AGENT_COMMAND", script))
    }

    /// Waits until the card, as `card show` gives it, is as the test wants it.
    #[track_caller]
    pub fn wait_for_card(
        &self,
        world: &World,
        what: &str,
        holds: impl Fn(&Value) -> bool,
    ) -> Value {
        wait_for(what, || Some(world.card(&self.card)).filter(&holds))
    }

    /// Waits until the newest session that is no reviewer has this status.
    #[track_caller]
    pub fn wait_for_status(&self, world: &World, status: &str) -> Value {
        self.wait_for_card(world, status, |card| newest_worker(card)["state"]["status"] == status)
    }
}

pub fn newest_worker(card: &Value) -> &Value {
    card["sessions"]
        .as_array()
        .unwrap()
        .iter()
        .rfind(|session| session["role"] != "review")
        .unwrap()
}
