//! Holds the manual's reference tables to the code.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use conveyor_agent::protocol::tools::ToolName;
use conveyor_agent::protocol::{CardStatus, Stage, calls, vars};

fn page(name: &str) -> String {
    fs::read_to_string(format!("docs/{name}.md")).unwrap()
}

fn quoted(text: &str) -> BTreeSet<&str> {
    text.split('`').skip(1).step_by(2).collect()
}

#[test]
fn each_tool_has_a_row_with_exactly_its_arguments() {
    let page = page("tools");
    let rows = page.lines().filter(|line| line.starts_with("| `"));
    let mut listed = BTreeSet::new();
    for cells in rows.map(|row| row.split('|').collect::<Vec<_>>()) {
        for name in quoted(cells[1]) {
            let schema = ToolName::find(name).expect(name).schema();
            let is_required = |key: &String| {
                schema
                    .get("required")
                    .is_some_and(|all| all.as_array().unwrap().contains(&key[..].into()))
            };
            let keys = schema["properties"].as_object().unwrap().keys();
            let spelled = |key| if is_required(key) { key.clone() } else { format!("{key}?") };
            let mut documented = quoted(cells[2]);
            // Outside a session every call names its card, and a session has only its own.
            documented.retain(|key| name != "start_task" || *key != "task_id");
            let arguments: BTreeSet<_> = keys.map(spelled).collect();
            assert_eq!(documented, arguments.iter().map(String::as_str).collect(), "{name}");
            listed.insert(name);
        }
    }
    assert_eq!(listed, ToolName::ALL.iter().map(|tool| tool.as_str()).collect());
}

#[test]
fn each_setting_call_status_and_stage_is_on_its_page() {
    let statuses: Vec<_> = CardStatus::ALL.iter().map(|word| word.as_str()).collect();
    let stages: Vec<_> = Stage::ALL.iter().map(|word| word.as_str()).collect();
    let mut missing = Vec::new();
    for (name, words) in [
        ("configuration", vars::SETTINGS),
        ("pods", calls::METHODS),
        ("forges", &statuses),
        ("running", &stages),
    ] {
        let page = page(name);
        let absent = words.iter().filter(|word| !page.contains(&format!("`{word}`")));
        missing.extend(absent.map(|word| format!("{name}: {word}")));
    }
    assert_eq!(missing, [""; 0]);
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() {
    let pages = fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path());
    for path in pages.filter(|path| path.extension().unwrap() == "md").chain(["README.md".into()]) {
        let text = fs::read_to_string(&path).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(target.exists() && has_heading(&target, heading), "{path:?}: {link}");
        }
    }
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let is_it = |line: &str| line.starts_with('#') && slug::slugify(line) == anchor;
    anchor.is_empty() || fs::read_to_string(page).unwrap().lines().any(is_it)
}
