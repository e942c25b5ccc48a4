//! Role files: where they come from, and what they set.

use std::path::PathBuf;

use super::*;

fn own(world: &World, path: &str) -> PathBuf {
    world.home.join(".config/conveyor-agent").join(path)
}

fn as_role(role: &str, task: &str) -> String {
    tool("subagent", json!({ "task": task, "role": role }))
}

#[test]
fn the_first_source_that_has_a_role_wins() {
    let world = World::new();
    let saying =
        |source: &str| format!("---\ndescription: By {source}\n---\necho From {source}.\n");
    world.write(".conveyor/roles/a.md", &saying("the project"));
    world.commit_and_push("Add a role");
    for (path, source) in [
        ("roles/a.md", "the user"),
        ("roles/b.md", "the user"),
        ("role-packs/one/roles/b.md", "one"),
        ("role-packs/two/roles/b.md", "two"),
        ("role-packs/two/roles/C.md", "two"),
    ] {
        world.write(own(&world, path), &saying(source));
    }
    let calls = ["a", "b", "c"].map(|role| as_role(role, "true")).join("; ");

    let heard = delegate(
        &world,
        &format!("conveyor-agent tool get_connection_context >$SHARED/context; {calls}"),
    );

    let last_lines: Vec<_> = heard.iter().map(|message| message.lines().last().unwrap()).collect();
    assert_eq!(last_lines, ["From the project.", "From the user.", "From two."]);
    let roles = &serde_json::from_str::<Value>(&world.shared_text("context")).unwrap()["roles"];
    assert_eq!(roles, &json!({ "a": "By the project", "b": "By the user", "c": "By two" }));
}

#[test]
fn a_role_sets_the_agent_the_model_the_rights_and_the_tools() {
    let world = World::new();
    let command = r#"echo $CONVEYOR_ROLE on $CONVEYOR_MODEL; touch mine; conveyor-agent tool read_task_chat; :"#;
    let role =
        format!("---\ncommand: '{command}'\nmodel: small\nread-only: true\ntools: get_task\n---\n");
    world.write(own(&world, "roles/scout.md"), &role);

    let heard = &delegate(&world, &as_role("scout", "Look around."))[0];

    assert_has(heard, "subagent on small");
    assert_has(heard, "Permission denied");
    assert_has(heard, "its tools are get_task, caller_ping, subagent_done");
}

#[test]
fn bad_input_is_refused_before_any_process_or_folder_exists() {
    let world = World::new();
    world.write(world.home.join("secret"), "---\n---\nA secret.");
    world.sh_in(&world.repo, "mkdir -p .conveyor/roles; ln -s ~/secret .conveyor/roles/link.md");
    world.commit_and_push("Add a link");
    world.git("branch taken");
    for pack in ["one", "two"] {
        world.write(own(&world, &format!("role-packs/{pack}/roles/twice.md")), "---\n---\n");
    }
    world.write(own(&world, "roles/typo.md"), "---\nread-onyl: true\n---\n");
    world.write(own(&world, "roles/bare.md"), "---\nagent: acp\n---\n");
    let role = |name| json!({ "task": "true", "role": name, "worktree": { "branch": "side" } });
    let tree = |tree| json!({ "task": "true", "worktree": tree });
    let (calls, causes): (Vec<_>, Vec<_>) = [
        (role("nobody"), "use one of: bare, link, twice, typo"),
        (role("../../../secret"), "there is no role"),
        (role("twice"), "one/roles/twice.md and by"),
        (role("twice"), "two/roles/twice.md"),
        (role("typo"), "typo.md can't be used"),
        (role("link"), "links out of the checkout"),
        (role("bare"), "give the role a `command`"),
        (tree(json!({ "branch": "side", "base": "nowhere" })), "\"nowhere\" is no commit"),
        (tree(json!({ "branch": "side", "base": "HEAD:README.md" })), "is no commit"),
        (tree(json!({ "branch": "taken" })), "the branch taken is in use"),
        (tree(json!({ "branch": "taken/more" })), "the name taken is taken"),
        (tree(json!({ "branch": World::BRANCH })), "is in use"),
        (tree(json!({ "branch": "--force" })), "can't be a branch's name"),
        (tree(json!({ "branch": "side", "from": "main" })), "unknown field `from`"),
        (json!({ "task": " ", "worktree": { "branch": "side" } }), "`task` is empty"),
    ]
    .into_iter()
    .unzip();

    refusals(&world, &calls).iter().zip(causes).for_each(|(said, cause)| assert_has(said, cause));

    assert_eq!(world.sh_in(&world.root, "find state repo -name 'side*' -o -name manifests"), "");
}

#[test]
fn only_the_default_branch_chooses_the_agent_of_a_projects_role() {
    let world = World::new();
    world.write(".conveyor/roles/other.md", "---\nagent: acp\ncommand: 'false'\n---\n");
    world.commit_and_push("Add a role");
    let call = as_role("other", "Look.");
    let first = format!(
        "{call}; sed -i s/false/true/ .conveyor/roles/other.md; ! {call} 2>$SHARED/refusal"
    );
    assert_eq!(delegate(&world, &first).len(), 1);
    assert_has(world.shared_text("refusal"), "the default branch's copy does not");
}
