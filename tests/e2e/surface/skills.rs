//! The skills' text, and `skills install`.

use std::fs;

use conveyor_agent::harness::skills;
use conveyor_agent::protocol::surface;
use conveyor_agent::protocol::tools::ToolName;

use super::*;
use crate::rig::model::{self, Model, Script, bash, say};

fn spans(text: &str) -> impl Iterator<Item = String> {
    let prose = text.split("```").step_by(2);
    prose.flat_map(|text| text.split('`').skip(1).step_by(2)).map(|span| span.replace('\n', " "))
}

#[test]
fn every_tool_argument_command_and_file_that_a_skill_names_exists() {
    let world = World::without_repository();
    for skill in skills::ALL {
        assert!(skill.files[0].1.starts_with(&format!("---\nname: {}\n", skill.name)));
        let all: String = skill.files.iter().map(|(_, text)| *text).collect();
        let is_call = |span: &String| {
            let name = span.split('(').next().unwrap();
            name.contains('_') && name.chars().all(|c| c == '_' || c.is_ascii_lowercase())
        };
        let calls: Vec<_> = spans(&all).filter(is_call).collect();
        assert!(calls.len() > 2, "{} names {calls:?}", skill.name);
        for call in calls {
            let (name, arguments) =
                call.trim_end_matches(')').split_once('(').unwrap_or((&call, ""));
            let tool =
                ToolName::find(name).unwrap_or_else(|| panic!("{} names {name}", skill.name));
            let is_own = surface::TOOLS.contains(&tool);
            assert!(is_own || skill.for_sessions, "{} names {name}", skill.name);
            let schema =
                if is_own && skill.personal { surface::schema(tool) } else { tool.schema() };
            for argument in arguments.split_terminator(", ") {
                assert!(
                    schema["properties"].get(argument).is_some(),
                    "{} names {call}",
                    skill.name
                );
            }
        }
        for command in spans(&all).filter(|span| span.starts_with("conveyor-agent ")) {
            let words: Vec<_> = command.split(' ').skip(1).chain(["--help"]).collect();
            assert_eq!(world.finish(&words).code, Some(0), "{} names {command}", skill.name);
        }
        for link in all.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()) {
            assert!(skill.files.iter().any(|(path, _)| path.ends_with(link)), "{link}");
        }
    }
}

#[test]
fn install_renews_its_own_files_and_keeps_a_persons() {
    let world = World::without_repository();
    let installed = world.home.join(".claude/skills/conveyor-build");
    let (task, receipt) =
        (installed.join("references/task.md"), installed.join(".conveyor-agent.json"));
    assert_has(
        &world.json(&["skills", "install"])[3]["detail"],
        "run: claude mcp add --scope user conveyor",
    );
    let ours = fs::read_to_string(&task).unwrap();
    let install = |args: &[&str]| {
        let finished = world.finish(&[&["skills", "install"], args].concat());
        (finished.code.unwrap(), fs::read_to_string(&task).unwrap())
    };

    fs::write(&task, "Mine.").unwrap();
    assert_eq!(install(&[]), (1, "Mine.".to_owned()));
    assert_eq!(install(&["--force"]), (0, ours.clone()));

    fs::write(&task, "An older version.").unwrap();
    let digest = conveyor_agent::rules::text::digest(b"An older version.");
    fs::write(receipt, json!({ "references/task.md": digest }).to_string()).unwrap();
    assert_eq!(install(&[]), (0, ours));

    world.json(&["skills", "install", "--dir", "elsewhere"]);
    assert!(world.repo.join("elsewhere/conveyor-local-loop/SKILL.md").exists());
}

#[test]
fn install_keeps_another_server_of_the_same_name() {
    let world = World::without_repository();
    world.write(world.root.join("bin/claude"), "#!/bin/sh\necho $2 >>$SHARED/asked");
    let register = |command: &str, args: &[&str]| {
        let server = json!({ "command": command, "args": ["mcp"] });
        world.write(
            world.home.join(".claude.json"),
            &json!({ "mcpServers": { "conveyor": server } }).to_string(),
        );
        world.write(world.shared.join("asked"), "");
        world.json(&[&["skills", "install"], args].concat());
        world.shared_text("asked")
    };
    assert_eq!(register("npx", &[]), "");
    assert_eq!(register("npx", &["--force"]), "remove\nadd-json\n");
    assert_eq!(register("/moved/conveyor-agent", &[]), "remove\nadd-json\n");
    assert_eq!(register("conveyor-agent", &[]), "");
}

#[test]
#[ignore = "needs real programs"]
fn conveyor_build_works_in_a_persons_own_claude_code_after_install() {
    let (world, _) = with_card(false);
    let reference = world.home.join(".claude/skills/conveyor-build/references/task.md");
    let builder = vec![
        model::tool("get_connection_context", json!({})),
        model::call("Read", json!({ "file_path": reference })),
        model::tool("start_task", about(json!({}))),
        bash(&format!(
            "git switch -c {}; touch file; git add file; git commit -m Add; git push origin HEAD",
            World::BRANCH
        )),
        model::tool("create_pull_request", about(json!({ "title": "Add it", "body": "" }))),
        say("Built."),
    ];
    let model = Model::for_world(&world, Script::builder(builder));
    world.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    world.set("CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL", "1");
    assert_eq!(world.json(&["skills", "install"])[3]["done"], true);

    let mut claude = world.program("claude");
    claude.args(["-p", "/conveyor-build do-the-thing", "--permission-mode", "dontAsk"]);
    let finished =
        Process::start(claude.args(["--allowedTools", "mcp__conveyor,Bash,Read"])).finish();

    assert_eq!((finished.code, &*finished.stdout), (Some(0), "Built."), "{}", finished.stderr);
    let heard = model.last_conversation();
    for part in ["# Build a card", "ARGUMENTS: do-the-thing", "# One task", "git switch --no-track"]
    {
        assert_has(&heard, part);
    }
    let card = world.card(CARD);
    assert_eq!((&card["status"], &card["pullRequest"]["number"]), (&json!("ReviewPR"), &json!(1)));
    assert_eq!(world.processes(), vec![]);
}
