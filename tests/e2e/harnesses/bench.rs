//! A world in which any kind of agent plays the same script.

use serde_json::json;

use crate::rig::model::{self, Model, Script, Step};
use crate::rig::served::{Launch, Served, newest_worker};
use crate::rig::{Process, World, wait_for, wait_until};
use crate::viewers::{api, block_on};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Claude,
    Headless,
    OpenCode,
    Command,
}

/// Plays the files under `$SHARED/ROLE` in order, until one of them ends the turn.
const PLAYER: &str = r#"
    { cat $CONVEYOR_PROMPT_FILE; printf '\0'; } >>$SHARED/prompts
    steps=$SHARED/builder; [ $CONVEYOR_ROLE = planner ] && steps=$SHARED/planner
    for step in $(ls $steps); do
        mv $steps/$step $SHARED/step; . $SHARED/step
    done"#;

pub struct Bench {
    pub world: World,
    model: Option<Model>,
}

impl Bench {
    pub fn new(kind: Kind, config: &str, script: Script) -> Self {
        let world = World::with_config(&format!("review = false\n{config}"));
        let model = match kind {
            Kind::Claude | Kind::Headless => Some(Model::for_world(&world, script)),
            Kind::OpenCode => Some(Model::for_opencode(&world, script)),
            Kind::Command => {
                write_steps(&world, "planner", script.planner);
                write_steps(&world, "builder", script.builder);
                world.set("CONVEYOR_AGENT_COMMAND", PLAYER);
                None
            }
        };
        if kind == Kind::Headless {
            world.set("CONVEYOR_AGENT", "claude-headless");
        }
        Self { world, model }
    }

    pub fn model(&self) -> &Model {
        self.model.as_ref().unwrap()
    }

    /// The prompts in the agent's conversation. A command has none, so all that it was given.
    pub fn prompts(&self) -> Vec<String> {
        let Some(model) = &self.model else {
            let given = self.world.shared_text("prompts");
            return given.split_terminator('\0').map(|prompt| prompt.trim().to_owned()).collect();
        };
        model.requests().last().map(model::prompts).unwrap_or_default()
    }

    /// Waits for a prompt that has `text` in it, and returns them all.
    #[track_caller]
    pub fn wait_for_prompt(&self, text: &str) -> Vec<String> {
        wait_for(text, || Some(self.prompts()).filter(|all| all.iter().any(|it| it.contains(text))))
    }

    /// Starts a pod for a new card on a served board.
    pub fn open(&self, mode: &str) -> Card<'_> {
        let board = Served::start(&self.world);
        let launch = board.new_card(&self.world, mode);
        let pod = Process::start(&mut launch.pod(&self.world, "pod"));
        Card { pod, launch, board, world: &self.world }
    }
}

fn write_steps(world: &World, role: &str, steps: Vec<Step>) {
    let quote = |text: &str| shlex::try_quote(text).unwrap().into_owned();
    for (number, step) in steps.into_iter().enumerate() {
        let text = match step {
            Step::Say(words) => format!("echo {}; exit", quote(&words)),
            Step::Fail(..) => "echo scripted; exit 1".to_owned(),
            Step::Call(name, input) => {
                let field = |name: &str| quote(input[name].as_str().unwrap());
                match name.strip_prefix("mcp__conveyor__") {
                    Some(tool) => format!(
                        "conveyor-agent tool {tool} {} >/dev/null",
                        quote(&input.to_string())
                    ),
                    None if name == "Write" => {
                        format!("echo {} >{}", field("content"), field("file_path"))
                    }
                    None => format!("sh -c {}", field("command")),
                }
            }
            _ => panic!("a command can't play this step"),
        };
        world.write(world.shared.join(format!("{role}/{number:03}")), &text);
    }
}

pub struct Card<'a> {
    pub pod: Process,
    launch: Launch,
    board: Served,
    world: &'a World,
}

impl Card<'_> {
    #[track_caller]
    pub fn order(&self, verb: &str, more: &[&str]) {
        self.world.json(&[&["card", verb, &self.launch.card], more].concat());
    }

    #[track_caller]
    pub fn interrupt(&self) {
        self.world.interrupt(&self.launch.card);
    }

    /// All that its agent has said, a line for each reply.
    pub fn replies(&self) -> String {
        let request = json!({ "card": self.launch.card });
        let timeline = block_on(api(&self.board, "timeline", request));
        let events = timeline.as_array().unwrap().iter().map(|entry| &entry["event"]);
        let replies = events.filter(|event| event["type"] == "reply");
        replies.map(|reply| format!("{}\n", reply["text"].as_str().unwrap())).collect()
    }

    /// Waits until its agent has said `words` and is idle, and returns its replies.
    #[track_caller]
    pub fn settle(&self, words: &str) -> String {
        wait_until(words, || self.replies().contains(words));
        self.launch.wait_for_card(self.world, "an idle agent", |card| {
            let worker = newest_worker(card);
            worker["state"]["status"] == "idle" && worker["hasMail"] == false
        });
        self.replies()
    }

    /// Waits until its terminal has shown `text`, and returns all that it has shown.
    #[track_caller]
    pub fn wait_for_terminal(&self, text: &str) -> String {
        let shown = || {
            let cast = self.world.finish(&["attach", &self.launch.card, "--cast"]).stdout;
            let output = |line| serde_json::from_str::<(f64, char, String)>(line).unwrap().2;
            cast.lines().skip(1).map(output).collect::<String>()
        };
        wait_for(text, || Some(shown()).filter(|shown| shown.contains(text)))
    }

    /// Ends the pod, and goes on in one with another disk.
    pub fn move_house(self) -> Self {
        let Self { pod, launch, board, world } = self;
        pod.signal(libc::SIGTERM);
        pod.finish();
        let home = world.root.join("other-home");
        std::fs::create_dir(&home).unwrap();
        let pod = Process::start(launch.pod(world, "other").env("HOME", home));
        Self { pod, launch, board, world }
    }
}
