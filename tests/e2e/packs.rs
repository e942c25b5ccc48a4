//! Packs, in each of the three ways, with a command as the agent.

mod changes;
mod claude;
mod fan_out;
mod hosted;

use serde_json::{Value, json};

use crate::rig::node::{self, NodeBoard};
use crate::rig::served::Served;
use crate::rig::{Process, World, assert_has, signal, wait_for, wait_until};

const PACK: &str = "feature";
const BRANCH: &str = "conveyor/feature";
const BUILT: [&str; 3] = ["first", "second", "join"];

/// Notes its child, and makes a file named for it that lists the files that it found.
const AGENT: &str = r#"
    case $CONVEYOR_ROLE in pack | builder) ;; *) exit 0 ;; esac
    child=$(cat $SHARED/${CONVEYOR_CHILD_ID:-$CONVEYOR_TASK_ID}.name)
    echo $child >>$SHARED/turns
    if [ -e $SHARED/$child.sh ]; then . $SHARED/$child.sh; fi
    echo $(ls *.txt 2>/dev/null | grep -v $child) >$child.txt"#;

fn new_card(world: &World, title: &str, args: &[&str]) -> String {
    let card = world.json(&[&["card", "new", title], args].concat());
    let (id, slug) = (card["id"].as_str().unwrap(), card["slug"].as_str().unwrap());
    world.write(world.shared.join(format!("{id}.name")), slug);
    id.to_owned()
}

fn new_child(world: &World, title: &str, plan: &str) -> String {
    new_card(world, title, &["--parent", PACK, "--plan", plan])
}

/// Four children. The one that was made first comes after two others, and one has a thin plan.
fn make_pack(world: &World) -> String {
    let pack = new_card(world, "Feature", &[]);
    for title in ["Join", "First", "Thin", "Second"] {
        new_child(world, title, if title == "Thin" { "TBD" } else { "Write its file." });
    }
    world.json(&["card", "edit", "join", "--after", "first", "second"]);
    pack
}

/// Has [`AGENT`] run this before it makes the child's file.
fn before(world: &World, child: &str, script: &str) {
    world.write(world.shared.join(format!("{child}.sh")), script);
}

fn turns(world: &World) -> String {
    world.shared_text("turns").split_whitespace().collect::<Vec<_>>().join(" ")
}

fn statuses(world: &World) -> String {
    let children = world.card(PACK)["children"].as_array().unwrap().clone();
    children.iter().map(|child| child["status"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

fn wait_for_pull_request(world: &World) -> Value {
    wait_for("the pack in review", || {
        Some(world.card(PACK)).filter(|it| it["status"] == "ReviewPR")
    })
}

/// What every way of running [`make_pack`] ends in.
#[track_caller]
fn assert_built(world: &World, children_have_pulls: bool) {
    let pack = world.card(PACK);
    assert_eq!((&pack["status"], &pack["baseBranch"]), (&json!("ReviewPR"), &json!("main")));
    assert_eq!(pack["pullRequest"]["head"], world.remote_git(&format!("rev-parse {BRANCH}")));
    assert_has(&pack["pullRequest"]["body"], "Thin (thin) has too thin a plan");
    assert_eq!(statuses(world), "ReviewDev ReviewDev Open ReviewDev");
    assert_has(world.chat("thin"), "Skipped by its pack");
    assert_eq!(world.remote_git(&format!("show {BRANCH}:join.txt")), "first.txt second.txt");

    let commits = world.remote_git(&format!("log --no-merges --format=%s main..{BRANCH} | sort"));
    assert_eq!(commits, "First\nJoin\nSecond");
    for child in BUILT {
        let card = world.card(child);
        let head = world.remote_git(&format!("rev-parse -q --verify conveyor/{child} || true"));
        if children_have_pulls {
            assert_eq!(
                (&card["pullRequest"]["head"], &card["baseBranch"]),
                (&json!(head), &json!(BRANCH))
            );
            assert_eq!(card["pullRequest"]["standing"]["is"], "merged");
        } else {
            assert_eq!((&card["pullRequest"], &*head), (&Value::Null, ""));
        }
    }
    assert_eq!(pack["pullRequest"]["number"], if children_have_pulls { 4 } else { 1 });
}

fn run(world: &World) -> Process {
    world.start(&["run", "--card", PACK, "--json", "--agent-command", AGENT])
}

#[test]
fn one_pod_commits_each_child_and_goes_on_at_the_right_one_on_another_machine() {
    let world = World::new();
    let board = Served::start(&world);
    let launch = board.claim(&world, &make_pack(&world));
    before(&world, "second", &World::pause("second"));
    let _lost = launch.start_pod(&world, "old", AGENT);
    world.wait_for_shared("second");
    assert_eq!(statuses(&world), "Open ReviewDev Open InProgress");

    world.kill_all_but(Some(board.process.pid()));
    world.release("second");
    let _pod = launch.start_pod(&world, "new", AGENT);

    wait_for_pull_request(&world);
    assert_built(&world, false);
    assert_eq!(turns(&world), "first second second join");
}

#[test]
fn a_local_run_merges_a_gated_pull_request_for_each_child_and_resumes_after_a_kill() {
    let world = World::with_config(r#"gates = ["echo $(ls *.txt) >>$SHARED/gated"]"#);
    make_pack(&world);
    before(&world, "second", &format!("echo half >half; {}; rm half", World::pause("second")));
    let _killed = run(&world);
    world.wait_for_shared("second");
    assert_eq!(world.card(PACK)["status"], "Open");
    assert_has(
        world.finish(&["run", "--card", "join", "--json"]).json(2)["reason"].clone(),
        "another run",
    );

    world.kill_all_but(None);
    world.release("second");
    let report = run(&world).finish().json(0);

    assert_eq!(
        (&report["outcome"], &report["skipped"][0]["slug"]),
        (&json!("pr_open"), &json!("thin"))
    );
    assert_built(&world, true);
    assert_eq!(turns(&world), "first second second join");
    let gated = "first.txt\nfirst.txt second.txt\nfirst.txt join.txt second.txt\n";
    assert_eq!(world.shared_text("gated"), gated);
    assert_eq!(world.git("status --short --branch"), "## main");
}

#[test]
fn a_child_with_red_gates_never_lands_and_leaves_no_trace_once_it_is_cancelled() {
    let world = World::with_config(r#"gates = ["! test -e bad"]"#);
    make_pack(&world);
    before(&world, "second", "touch bad");

    assert_eq!(run(&world).finish().json(1)["stage"], "gates");
    assert_eq!(statuses(&world), "Open ReviewDev Open Open");

    world.json(&["card", "cancel", "second"]);
    let report = run(&world).finish().json(0);
    assert_eq!(world.remote_git(&format!("diff --name-only main {BRANCH}")), "first.txt");
    assert_eq!(report["skipped"][0]["reason"], "comes after second, which is skipped");
    let kept = world.git("for-each-ref --format='%(refname)' 'refs/conveyor/wip/*/feature.*'");
    assert_has(world.chat(PACK), &format!("kept as {kept}"));
    assert_eq!(world.git(&format!("diff --name-only {BRANCH} {kept}")), "bad\nsecond.txt");
}

#[test]
fn a_held_child_blocks_the_pack_until_a_person_has_merged_it() {
    let world = World::new();
    new_card(&world, "Feature", &[]);
    new_card(
        &world,
        "First",
        &["--parent", PACK, "--plan", "Write its file.", "--label", "delicate"],
    );
    new_child(&world, "Second", "Write its file.");

    assert_has(run(&world).finish().json(4)["reason"].clone(), "the label delicate");
    assert_eq!(statuses(&world), "ReviewPR Open");

    let squash = format!(
        "git switch -q {BRANCH}; git merge -q --squash origin/conveyor/first; git commit -qm Squashed; git push -q"
    );
    world.sh_in(&world.clone_as("person"), &squash);
    assert_eq!(run(&world).finish().json(0)["outcome"], "pr_open");
    assert_eq!(turns(&world), "first second");
    let commits = world.remote_git(&format!("log --no-merges --format=%s main..{BRANCH} | sort"));
    assert_eq!(commits, "Second\nSquashed");
}

#[test]
fn a_builder_can_hand_a_child_back_or_complete_it_but_moves_no_other() {
    let world = World::new();
    make_pack(&world);
    let tool = "conveyor-agent tool";
    let status = |status| format!(r#"{tool} force_update_task_status '{{"status":"{status}"}}'"#);
    let say = format!(r#"{tool} post_to_chat '{{"message":"Why."}}'"#);
    let other = format!(r#"{tool} update_task '{{"task_id":"join","status":"ReviewDev"}}'"#);
    let refused = format!("{{ {other}; {}; }} 2>$SHARED/refusals", status("Complete"));
    before(&world, "first", &format!("{refused}; {say}; exit"));
    before(&world, "second", &format!("{say}; {}; exit", status("Open")));

    let report = run(&world).finish().json(4);

    assert_has(&report["reason"], "Second (second) waits for a person's answer");
    assert_eq!(statuses(&world), "Open Complete Open Open");
    assert_has(world.shared_text("refusals"), "only first's status can move");
    assert_has(world.shared_text("refusals"), "reason posted to chat");

    before(&world, "second", "");
    world.json(&["card", "edit", "second", "--plan", "Write its file, properly."]);
    assert_eq!(run(&world).finish().json(0)["outcome"], "pr_open");
    assert_eq!(turns(&world), "first second second join");
}

#[test]
fn a_planner_splits_a_card_and_its_children_go_live_with_it() {
    let world = World::with_config("gates = [\"true\"]\nreview = false");
    let script = r#"
        call() { conveyor-agent tool "$@" >/dev/null || exit; }
        [ $CONVEYOR_ROLE = planner ] || { echo $CONVEYOR_ROLE >$CONVEYOR_CHILD_ID; exit; }
        call create_subtask '{"title": "Late", "plan": "Write its file."}'
        call create_subtask '{"title": "Early", "plan": "Write its file."}'
        call update_task '{"task_id": "late", "after": ["early"]}'"#;

    let args = ["run", "Feature", "--until", "merged", "--agent-command", script];
    assert_eq!(world.json(&args)["outcome"], "merged");

    assert_eq!(
        world.remote_git("log --no-merges --topo-order --format=%s main"),
        "Late\nEarly\nStart"
    );
    let early = world.card("early")["id"].as_str().unwrap().to_owned();
    assert_eq!(world.remote_git(&format!("show main:{early}")), "pack");
    assert_eq!(statuses(&world), "ReviewLive ReviewLive");
}

#[test]
fn with_no_remote_each_child_is_a_commit() {
    let world = World::new();
    world.git("remote remove origin");
    make_pack(&world);
    assert_eq!(run(&world).finish().json(0)["outcome"], "pr_open");
    assert_eq!(world.git(&format!("log --format=%s main..{BRANCH}")), "Join\nSecond\nFirst");
}

#[test]
fn a_cycle_is_refused_when_it_is_made() {
    let world = World::new();
    make_pack(&world);
    new_card(&world, "Later", &["--after", PACK]);
    new_card(&world, "Sooner", &["--after", "first"]);
    for (args, chain) in [
        (&["edit", "first", "--after", "join"][..], "first → join → first"),
        (&["edit", "first", "--after", "first"], "first → first"),
        (&["edit", PACK, "--after", "sooner"], "sooner → first"),
        (&["new", "More", "--parent", PACK, "--after", "later"], "more → later → feature → more"),
    ] {
        let refused = world.finish(&[&["card"], args].concat());
        assert_eq!(refused.code, Some(2));
        assert_has(&refused.stderr, chain);
    }
    assert_eq!(world.card("first")["after"], json!([]));
    assert_eq!(statuses(&world), "Open Open Open Open");
}

#[test]
fn without_a_feature_branch_each_child_goes_into_the_base_and_the_parent_is_left_alone() {
    let world = World::new();
    new_card(&world, "Feature", &["--no-feature-branch"]);
    new_child(&world, "First", "Write its file.");

    assert_has(run(&world).finish().json(2)["reason"].clone(), "only groups its children");
    assert_eq!(world.json(&["run", "--card", "first", "--agent-command", AGENT])["base"], "main");
    assert_eq!(world.card(PACK)["status"], "Open");
}

#[test]
#[ignore = "needs real programs"]
fn on_a_server_that_runs_no_packs_the_parent_is_built_as_one_card() {
    let mut pack = node::card(Some("building"));
    pack["children"] = json!([{ "id": "child" }]);
    let (world, board) = (World::new(), NodeBoard::start(pack));
    board.answer("nextChild", json!("silence"));

    let _pod = board.start_pod(&world, "pack", "echo $CONVEYOR_ROLE >role");

    board.wait_for_status(node::MAIN, "dormant", 1);
    assert_eq!(world.remote_git(&format!("show {}:role", World::BRANCH)), "pack");
    assert!(board.seen(node::MAIN, "nextChild").is_empty());
}
