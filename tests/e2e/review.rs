//! From an open pull request to the merge: checks, the reviewer, aftercare and holds.

mod hosted;
mod plain;

use serde_json::Value;

use crate::rig::{Process, World};

const APPROVE: &str =
    r#"conveyor-agent tool submit_review '{"verdict": "approve", "body": "Fine."}'"#;
/// Adds a line to `file`, and keeps each prompt as `$SHARED/prompt.N`.
const BUILDER: &str = r#"
    echo turn >>$SHARED/turns
    cp $CONVEYOR_PROMPT_FILE $SHARED/prompt.$(wc -l <$SHARED/turns)
    echo line >>file"#;

fn roles(builder: &str, reviewer: &str) -> String {
    format!("case $CONVEYOR_ROLE in\nbuilder) {builder}\n;;\nreview) {reviewer}\n;;\nesac")
}

fn start(world: &World, args: &[&str], until: &str, script: &str) -> Process {
    world.set("CONVEYOR_POLL_INTERVAL", "50ms");
    world.start(&[&["run", "--json", "--until", until, "--agent-command", script], args].concat())
}

const NEW_CARD: &[&str] = &["Do the thing", "--mode", "building"];
const SAME_CARD: &[&str] = &["--card", "do-the-thing"];

fn turns(world: &World) -> usize {
    world.shared_text("turns").lines().count()
}

#[track_caller]
fn assert_held(report: &Value, reason: &str) {
    assert_eq!(
        (&report["outcome"], &report["merge_commit"]),
        (&"awaiting_merge".into(), &Value::Null)
    );
    assert!(report["pull_request"]["number"].is_u64());
    crate::rig::assert_has(&report["reason"], reason);
}
