//! Holds the manual to the code: a table lists all that there is, and nothing else.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use conveyor_agent::cli::{self, Settings};
use conveyor_agent::factory::rules::{oracle, report};
use conveyor_agent::harness::skills;
use conveyor_agent::process::Env;
use conveyor_agent::protocol::tools::ToolName;
use conveyor_agent::protocol::{
    self, AgentMode, CardStatus, Failure, Role, RunnerMode, Stage, calls, limits, vars,
};
use conveyor_agent::rules::outcome::{Outcome, Report};
use conveyor_agent::rules::{aftercare, rights, roles};
use conveyor_agent::workspace::Project;
use serde_json::Value;

use crate::rig::served::{PROJECT_TOKEN, Served};
use crate::rig::{World, assert_has};

type Names = BTreeSet<String>;

fn names(all: impl IntoIterator<Item = impl ToString>) -> Names {
    all.into_iter().map(|name| name.to_string()).collect()
}

fn files(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(path) } else { vec![path] }).collect()
}

fn all_pages() -> impl Iterator<Item = (PathBuf, String)> {
    let paths = [files("docs"), files("skills"), vec!["README.md".into()]].concat();
    let pages = paths.into_iter().filter(|path| path.extension().unwrap() == "md");
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

fn page(name: &str) -> String {
    fs::read_to_string(format!("docs/{name}.md")).unwrap()
}

/// The rows of the table on a page whose header begins so.
#[track_caller]
fn table(name: &str, header: &str) -> Vec<Vec<String>> {
    let (page, start) = (page(name), format!("| {header} |"));
    let lines = page.lines().skip_while(|line| !line.starts_with(&start)).skip(2);
    let cells = |line: &str| line.split('|').skip(1).map(|cell| cell.trim().to_owned()).collect();
    let rows: Vec<_> = lines.take_while(|line| line.starts_with('|')).map(cells).collect();
    assert!(!rows.is_empty(), "{name} has no table {header:?}");
    rows
}

fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// What a table's first column names.
#[track_caller]
fn listed(name: &str, header: &str) -> Names {
    names(table(name, header).iter().flat_map(|row| quoted(&row[0])))
}

/// What the second cell names, in the row that is about `key`.
#[track_caller]
fn listed_for(key: &str, name: &str, header: &str) -> Names {
    let rows = table(name, header);
    names(quoted(&rows.iter().find(|row| row[0] == format!("`{key}`")).unwrap()[1]))
}

fn blocks<'a>(text: &'a str, language: &str) -> impl Iterator<Item = &'a str> {
    text.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language))
}

fn example(name: &str, language: &str) -> String {
    blocks(&page(name), language).next().unwrap().trim_start().to_owned()
}

fn source(folder: &str) -> String {
    let code = files(folder).into_iter().filter(|path| path.extension().unwrap() == "rs");
    code.map(|path| fs::read_to_string(path).unwrap()).collect()
}

/// An enum's variants, from its source: one that carries data can't list itself.
fn variants(folder: &str, name: &str) -> Names {
    let source = source(folder);
    let body = source.split_once(&format!("pub enum {name} {{")).expect(name).1;
    let lines = body.lines().take_while(|line| *line != "}");
    let words = lines.filter_map(|line| line.strip_prefix("    ")?.split([' ', '(', ',']).next());
    spelled_alike(words.filter(|word| word.starts_with(char::is_uppercase)))
}

fn spelled_alike(all: impl IntoIterator<Item = impl AsRef<str>>) -> Names {
    names(all.into_iter().map(|name| name.as_ref().replace('_', "").to_lowercase()))
}

fn keys(value: &impl serde::Serialize) -> Names {
    names(protocol::encode(value).as_object().unwrap().keys())
}

#[test]
fn each_tool_has_a_row_with_its_arguments_and_roles() {
    let mut listed = Names::new();
    for row in table("tools-and-skills", "Tool | Arguments") {
        for name in quoted(&row[0]) {
            let tool = ToolName::find(name).expect(name);
            let schema = tool.schema();
            let required = schema.get("required").and_then(Value::as_array);
            let is_required = |key: &str| required.is_some_and(|all| all.contains(&key.into()));
            let keys = schema["properties"].as_object().unwrap().keys();
            let mut arguments =
                names(keys.map(|key| format!("{key}{}", if is_required(key) { "" } else { "?" })));
            if tool == ToolName::StartTask {
                // Outside a session every call names its card.
                arguments.insert("task_id".to_owned());
            }
            assert_eq!(names(quoted(&row[1])), arguments, "{name}");

            for role in Role::ALL.iter().filter(|role| !matches!(role, Role::Shell | Role::Host)) {
                let like = match role {
                    Role::Pack if tool == ToolName::UpdateTaskProperties => Role::Pack,
                    Role::Chat | Role::Adhoc | Role::Pack => Role::Builder,
                    Role::Reader => Role::Subagent,
                    other => *other,
                };
                let said = row[2].split(", ").any(|word| word == "all" || word == like.as_str());
                assert_eq!(said, rights::has_tool(*role, tool), "{role}, {name}");
            }
            listed.insert(name.to_owned());
        }
    }
    assert_eq!(listed, names(ToolName::ALL.iter().map(|tool| tool.as_str())));
}

#[test]
fn the_skills_are_those_in_the_binary() {
    assert_eq!(listed("tools-and-skills", "Skill"), names(skills::ALL.iter().map(|it| it.name)));
}

#[test]
fn each_variable_has_a_row_and_each_timer_its_default() {
    assert_eq!(listed("configuration", "Variable"), names(vars::SETTINGS));
    assert_eq!(listed("agents", "Variable"), names(vars::FOR_AGENTS));
    let page = page("configuration");
    vars::FORGE_TOKENS.iter().for_each(|name| assert_has(&page, &format!("`{name}`")));

    let mut env = Env::default();
    env.set("HOME", "/home/someone");
    let it = Settings::read(&env).unwrap();
    let defaults = [
        (vars::IDLE_TIMEOUT, it.timeouts.idle),
        (vars::DORMANT_TIMEOUT, it.timeouts.dormant),
        (vars::SNAPSHOT_INTERVAL, it.timeouts.git_flush),
        (vars::START_TIMEOUT, it.start_timeout),
        (vars::STALL_TIMEOUT, it.stall_timeout),
        (vars::CALL_TIMEOUT, it.call_timeout),
        (vars::GIT_TIMEOUT, it.git_timeout),
        (vars::JANITOR_TIMEOUT, it.janitor_timeout),
        (vars::POLL_INTERVAL, it.poll_interval),
        (vars::CI_TIMEOUT, it.ci_timeout),
    ];
    let rows = table("configuration", "Variable");
    let timers = rows.iter().filter_map(|row| {
        Some((row[0].trim_matches('`'), humantime::parse_duration(&row[1]).ok()?))
    });
    assert_eq!(timers.collect::<Vec<_>>(), defaults);
}

#[test]
fn the_sample_settings_have_every_key_and_the_factorys_defaults() {
    fn assert_all_keys(read: &Value, written: &Value, path: &str) {
        let Some(table) = read.as_object() else { return };
        assert_eq!(keys(read), keys(written), "{path}");
        table.iter().for_each(|(key, value)| assert_all_keys(value, &written[key], key));
    }
    let text = example("configuration", "toml") + &example("factory", "toml");
    let project = Project::parse(text.as_bytes()).unwrap();
    assert_all_keys(&protocol::encode(&project), &toml::from_str(&text).unwrap(), "");

    let (mut factory, default) = (project.factory, Project::default().factory);
    (factory.guards, factory.hot, factory.probes) = Default::default();
    (factory.strong.model, factory.strong.risky) = Default::default();
    assert_eq!(factory, default);
}

#[test]
fn the_limits_are_those_that_are_held() {
    let number = |row: &Vec<String>| row[1].split(' ').next().unwrap().replace(',', "").parse();
    let stated: Result<Vec<usize>, _> = table("configuration", "What").iter().map(number).collect();
    let held = [
        limits::TEXT,
        limits::TITLE_CHARS,
        limits::ATTACHMENT as usize >> 20,
        limits::CARD_CHILDREN,
        limits::SESSION_CHILDREN,
        limits::LIVE_SUBAGENTS,
        limits::SUBAGENT_RUNS,
        limits::SUBAGENT_TEXT,
        limits::CALLS_PER_MINUTE as usize,
    ];
    assert_eq!(stated.unwrap(), held);
}

#[test]
fn each_outcome_has_its_exit_code_and_each_field_of_the_report_a_row() {
    let outcomes = [
        Outcome::Planned,
        Outcome::PrOpen,
        Outcome::Green,
        Outcome::Merged { commit: String::new() },
        Outcome::Completed,
        Outcome::Failed(Failure::permanent(Stage::Agent, "")),
        Outcome::Refused { reason: String::new() },
        Outcome::AwaitingMerge { reason: String::new() },
        Outcome::Pushed,
        Outcome::Blocked { question: String::new() },
        Outcome::Interrupted { signal: 0 },
    ];
    let outcomes = outcomes.each_ref().map(Outcome::name_and_exit_code);
    assert_eq!(spelled_alike(outcomes.map(|(name, _)| name)), variants("src/rules", "Outcome"));
    let rows = table("getting-started", "Exit");
    let stated = rows.iter().flat_map(|row| {
        let code: u8 = row[0].trim_end_matches(" + signal").parse().unwrap();
        quoted(&row[1]).map(move |name| (name, code))
    });
    assert_eq!(stated.collect::<Vec<_>>(), outcomes);

    assert_eq!(listed("getting-started", "Field"), keys(&Report::default()));
    assert_eq!(listed_for("stage", "getting-started", "Field"), names(Stage::ALL));
}

#[test]
fn each_mode_status_and_hold_label_is_listed() {
    let modes = AgentMode::ALL.iter().filter(|mode| **mode != AgentMode::Review);
    assert_eq!(listed("getting-started", "`--mode`"), names(modes));
    assert_eq!(listed("protocol", "`CONVEYOR_MODE`"), names(RunnerMode::ALL));
    assert_eq!(listed("cards", "Status"), names(CardStatus::ALL));
    let page = page("cards");
    let labels = page.lines().find(|line| line.starts_with("The hold labels")).unwrap();
    assert_eq!(names(quoted(labels)), names(aftercare::HOLD_LABELS));
}

#[test]
fn each_call_event_push_and_request_is_listed() {
    let of = |name| variants("src/protocol", name);
    // A pod sends none of these.
    let boards_own = names(["changed", "unknown", "queued"]);
    assert_eq!(listed("protocol", "Call"), names(calls::METHODS));
    for (field, name) in [("type", "Event"), ("status", "Status")] {
        assert_eq!(spelled_alike(listed_for(field, "protocol", "Field")), &of(name) - &boards_own);
    }
    let bare = |header, prefix| {
        let all = listed("protocol", header);
        spelled_alike(
            all.iter().map(|it| it.strip_prefix(prefix)?.split(' ').next()).map(Option::unwrap),
        )
    };
    assert_eq!(bare("Push", "session:"), of("Push"));
    assert_eq!(bare("Event", "pty:"), &of("Command") | &of("Frame"));

    let source = source("src/protocol");
    let requests = source.split_once("\nrequests! {").unwrap().1;
    let lines = requests.lines().take_while(|line| *line != "}");
    let requests = lines.filter_map(|line| line.strip_prefix("    \"")?.split('"').next());
    assert_eq!(listed("protocol", "Name"), names(requests));
}

#[test]
fn each_route_is_listed_and_takes_the_token_that_it_says() {
    let world = World::new();
    let board = Served::start(&world);
    let pod = board.new_card(&world, "building").env;
    let session = &pod.iter().find(|(name, _)| name == vars::TASK_TOKEN).unwrap().1;
    let ask = |route: &str, token: &str| {
        let (mut stream, mut reply) =
            (std::net::TcpStream::connect(board.address()).unwrap(), Vec::new());
        let headers = format!("authorization: Bearer {token}\r\nconnection: close");
        stream.write_all(format!("{route} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_end(&mut reply).unwrap();
        String::from_utf8_lossy(&reply).into_owned()
    };
    let rows = table("protocol", "Route");
    for (route, row) in rows.iter().flat_map(|row| quoted(&row[0]).map(move |route| (route, row))) {
        for (kind, token) in [("none", ""), ("project", PROJECT_TOKEN), ("session", session)] {
            let reply = ask(route, token);
            let is_open = row[1] == "none" || row[1] == kind;
            assert_eq!(!reply.starts_with("HTTP/1.1 401"), is_open, "{route}, {kind}: {reply}");
            assert!(
                !reply.starts_with("HTTP/1.1 405") && !reply.contains("no such route"),
                "{route}"
            );
        }
    }
    let source = source("src/board");
    let routes = source.lines().flat_map(|line| line.split(".route(").skip(1));
    let served = routes.map(|route| ["get(", "put(", "post("].map(|it| route.matches(it).count()));
    assert_eq!(listed("protocol", "Route").len(), served.flatten().sum::<usize>());

    let metrics = ask("GET /metrics", PROJECT_TOKEN);
    let families = metrics.lines().filter_map(|it| it.strip_prefix("# TYPE ")?.split(' ').next());
    let row = rows.iter().find(|row| row[0] == "`GET /metrics`").unwrap();
    assert_eq!(names(quoted(&row[2])), names(families));
}

#[test]
fn the_sample_role_and_oracle_parse_and_their_tables_have_every_key() {
    let known = |error: String, after: &str| {
        let list = error.split_once(after).expect(&error).1.split(" at line").next().unwrap();
        names(list.split(',').map(|name| name.trim_matches([' ', '`'])))
    };
    let role = example("agents", "markdown");
    assert!(roles::parse("scout", role.as_bytes()).unwrap().read_only);
    let error = roles::parse("scout", role.replace("model", "wrong").as_bytes()).unwrap_err();
    let aliases = names(["read_only", "readonly"]);
    assert_eq!(listed("agents", "Key"), &known(error, "one of") - &aliases);

    let sample = example("factory", "markdown");
    assert_eq!(oracle::parse(sample.as_bytes()).unwrap().len(), 4);
    let error = oracle::parse(sample.replace("probe", "wrong").as_bytes()).unwrap_err();
    assert_eq!(listed("factory", "Column"), known(error.problem, "one of:"));
    assert_eq!(spelled_alike(listed("factory", "Row")), variants("src/factory", "Verdict"));
    let page = page("factory");
    keys(&report::Report::default()).iter().for_each(|key| assert_has(&page, &format!("`{key}`")));
}

#[test]
fn each_command_is_listed_and_each_example_parses() {
    let parser = cli::parser();
    let under = |command: &clap::Command| names(command.get_subcommands().map(|it| it.get_name()));
    assert_eq!(listed("getting-started", "Command"), under(&parser));
    assert_eq!(listed("cards", "`card …`"), under(parser.find_subcommand("card").unwrap()));
    for (path, text) in all_pages() {
        let lines = blocks(&text, "sh").flat_map(str::lines).map(str::trim);
        for line in lines.filter(|line| line.starts_with("conveyor-agent ")) {
            let words = shlex::split(line.split(" >").next().unwrap()).unwrap();
            let parsed = parser.clone().try_get_matches_from(words);
            assert!(parsed.is_ok(), "{path:?}: {line}");
        }
    }
}

#[test]
fn each_invariant_names_modules_that_exist() {
    for row in table("architecture", "Invariant") {
        for module in quoted(&row[1]) {
            let path = Path::new("src").join(module.replace("::", "/"));
            assert!(path.is_dir() || path.with_extension("rs").exists(), "{module}");
        }
    }
}

#[test]
fn each_link_leads_to_a_file_and_a_heading_and_the_readme_to_every_page() {
    let readme = fs::read_to_string("README.md").unwrap();
    for (path, text) in all_pages() {
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(target.exists() && has_heading(&target, heading), "{path:?}: {link}");
        }
        if path.starts_with("docs") {
            assert_has(&readme, &format!("]({}) |", path.display()));
        }
    }
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let is_it = |line: &str| line.starts_with('#') && slug::slugify(line) == anchor;
    anchor.is_empty() || fs::read_to_string(page).unwrap().lines().any(is_it)
}
