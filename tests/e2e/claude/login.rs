//! Whose account Claude Code runs on.

use std::fs;

use serde_json::{Value, json};

use super::BUILD;
use crate::rig::model::{Model, Script, building};
use crate::rig::{Process, World, assert_has};

fn logged_out(world: &World) -> Model {
    let model = Model::for_world(world, Script::builder(building()));
    world.unset("ANTHROPIC_AUTH_TOKEN");
    model
}

#[test]
#[ignore = "needs real programs"]
fn a_token_in_the_environment_shows_no_dialog_and_leaves_home_alone() {
    for (variable, token) in
        [("ANTHROPIC_API_KEY", "sk-ant-REDACTED"), ("CLAUDE_CODE_OAUTH_TOKEN", "sk-ant-REDACTED")]
    {
        let world = World::new();
        let model = logged_out(&world);
        world.set(variable, token);

        assert_eq!(world.finish(BUILD).json(0)["outcome"], "pr_open");

        assert_has(&model.requests()[0]["credential"], token);
        assert_eq!(world.sh_in(&world.home, "ls -A"), ".gitconfig");
    }
}

#[test]
#[ignore = "needs real programs"]
fn a_persons_own_login_gains_only_the_record_that_the_checkout_is_trusted() {
    let world = World::new();
    let model = logged_out(&world);
    let login = json!({ "claudeAiOauth": {
        "accessToken": "made-up-access-token", "refreshToken": "made-up-refresh-token",
        "expiresAt": 1u64 << 43, "scopes": ["user:inference"], "subscriptionType": "max",
    }});
    let state = json!({
        "hasCompletedOnboarding": true, "numStartups": 7,
        "projects": { "/elsewhere": { "hasTrustDialogAccepted": false } },
    });
    let theirs = [
        (".claude/.credentials.json", login),
        (".claude/settings.json", json!({ "env": { "ANTHROPIC_BASE_URL": model.url } })),
    ];
    world.unset("ANTHROPIC_BASE_URL");
    for (file, value) in theirs.iter().chain([&(".claude.json", state.clone())]) {
        world.write(world.home.join(file), &value.to_string());
    }
    let read = |file| -> Value {
        serde_json::from_slice(&fs::read(world.home.join(file)).unwrap()).unwrap()
    };
    // Claude Code adds records of its own when it is first run.
    world.sh_in(&world.home, "claude auth status");
    let mut state = read(".claude.json");

    assert_eq!(world.finish(BUILD).json(0)["outcome"], "pr_open");

    assert_has(&model.requests()[0]["credential"], "made-up-access-token");
    state["projects"][world.repo.to_str().unwrap()] = json!({ "hasTrustDialogAccepted": true });
    assert_eq!(read(".claude.json"), state);
    theirs.iter().for_each(|(file, value)| assert_eq!(&read(file), value));
    assert_eq!(world.sh_in(&world.home, "ls -A"), ".claude\n.claude.json\n.gitconfig");
}

#[test]
#[ignore = "needs real programs"]
fn no_login_is_refused_before_anything_changes() {
    let world = World::new();
    let _model = logged_out(&world);

    assert_has(&world.finish(BUILD).json(2)["reason"], "not logged in");

    assert_eq!(world.json(&["card", "list"]), json!([]));
    assert_eq!(world.git("branch"), "* main");
}

#[test]
fn a_missing_claude_is_refused_before_anything_changes() {
    let world = World::new();
    world.set("PATH", world.root.join("bin"));

    assert_has(&world.finish(BUILD).json(2)["reason"], "`claude` is not on PATH");

    assert_eq!(world.json(&["card", "list"]), json!([]));
}

#[test]
#[ignore = "needs real programs"]
fn a_linked_worktree_whose_notes_import_from_outside_shows_no_dialog() {
    let world = World::new();
    world.write(world.shared.join("style.md"), "Only in the import.\n");
    world.write(
        "CLAUDE.md",
        &format!("Mind the house rules.\n@{}/style.md\n", world.shared.display()),
    );
    world.commit_and_push("Add notes");
    world.git("worktree add --quiet -b aside ../linked");
    let model = Model::for_world(&world, Script::builder(building()));

    Process::start(world.command(BUILD).current_dir(world.root.join("linked"))).finish().json(0);

    assert_has(model.last_conversation(), "Mind the house rules.");
    assert!(!model.last_conversation().contains("Only in the import."));
}
