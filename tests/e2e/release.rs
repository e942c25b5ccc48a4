//! What a release is made with, and what comes with it.

use std::process::Command;

use crate::rig::{Process, World, assert_has, real_programs};

#[test]
#[ignore = "needs real programs"]
fn the_workflows_pass_actionlint() {
    let workflows = std::fs::read_dir(".github/workflows").unwrap().map(|it| it.unwrap().path());
    let mut lint = Command::new(real_programs().join("lint/bin/actionlint"));
    let linted = Process::start(lint.args(workflows)).finish();
    assert_eq!((linted.code, &*linted.stdout), (Some(0), ""));
}

#[test]
fn each_shell_gets_completions_and_a_closed_pipe_is_no_panic() {
    let world = World::without_repository();
    for shell in ["bash", "zsh", "fish"] {
        assert_has(world.finish(&["completions", shell]).stdout, "fan-out");
    }
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert!(world.command(&["completions", "bash"]).stdout(writer).status().unwrap().success());
}

#[test]
fn every_example_in_the_help_is_a_command_that_parses() {
    let world = World::without_repository();
    let top = world.finish(&["--help"]).stdout;
    let listed = top.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    for command in listed.lines().filter_map(|line| line.split_whitespace().next()) {
        if command == "help" {
            continue;
        }
        let help = world.finish(&[command, "--help"]).stdout;
        let examples: Vec<_> =
            help.lines().filter_map(|line| line.strip_prefix("  conveyor-agent ")).collect();
        assert!(!examples.is_empty(), "{command} has no example");
        for example in examples {
            let words = shlex::split(example.split(" >").next().unwrap()).unwrap();
            let words = ["conveyor-agent".to_owned()].into_iter().chain(words);
            conveyor_agent::cli::parser().try_get_matches_from(words).expect(example);
        }
    }
}

#[test]
fn at_every_depth_a_command_has_an_example_and_explains_each_argument() {
    let program = conveyor_agent::cli::parser();
    let mut commands: Vec<_> = program.get_subcommands().collect();
    while let Some(command) = commands.pop() {
        let examples = command.get_after_help().unwrap().to_string();
        assert_has(examples, &format!(" {}", command.get_name()));
        let unexplained = command.get_arguments().find(|it| it.get_help().is_none());
        assert_eq!(unexplained.map(|it| it.get_id()), None, "in {}", command.get_name());
        commands.extend(command.get_subcommands());
    }
}
