//! Pull requests from branches that a person's own agent has pushed.

use super::*;
use crate::forges::github::{Fault, Github};
use crate::forges::host::{Host, Who};

fn pull(mut extra: Value) -> Value {
    (extra["title"], extra["body"]) = ("Add it".into(), "Here.".into());
    extra
}

fn list(world: &World, name: &str, arguments: Value) -> Value {
    let listed = start_tool(world, &world.repo, name, arguments).finish().json(0);
    json!([listed["ready"], listed["waiting"]])
}

#[test]
fn a_pull_request_needs_a_pushed_branch_with_a_diff_and_no_claim() {
    let (world, _) = with_card(false);
    world.json(&["card", "new", "Another"]);
    let open = "create_pull_request";
    let from = |head: &str| pull(json!({ "head": head }));
    world.git("switch --quiet --create me/mine");
    refused(&world, open, from("me/mine"), "has no branch me/mine");
    world.git("push --quiet origin HEAD");
    refused(&world, open, from("me/mine"), "no change against the base");
    world.sh_in(&world.repo, "touch file; git add file; git commit -qm Add");
    refused(&world, open, from("me/mine"), "commits that are not pushed");
    world.git("push --quiet origin HEAD HEAD:conveyor/another HEAD:me/second");
    refused(&world, open, pull(json!({})), "has no branch conveyor/do-the-thing");
    refused(&world, open, from("main"), "can't be a card's branch");
    refused(&world, open, from("--upload-pack=x"), "not a branch name");
    refused(&world, open, from("conveyor/another"), "belongs to another");
    assert_eq!(world.card(CARD)["sessions"], json!([]));
    world.write("loose", "");

    let opened = call(&world, open, pull(json!({ "branch": "me/mine", "baseBranch": "main" })));

    assert_eq!((&opened["number"], &opened["notCommitted"]), (&json!(1), &json!("loose")));
    let card = world.card(CARD);
    assert_eq!((&card["status"], &card["branch"]), (&json!("ReviewPR"), &json!("me/mine")));
    refused(&world, open, from("me/second"), "its pull request is from that one");
    refused(&world, open, pull(json!({ "base": "me/second" })), "base is main");
    world.commit_and_push("More");
    assert_eq!(call(&world, open, pull(json!({})))["number"], 1);
    assert_eq!(world.card(CARD)["pullRequest"]["head"], world.git("rev-parse HEAD"));

    world.git("switch --quiet main");
    let approve = r#"conveyor-agent tool submit_review '{"verdict": "approve", "body": ""}'"#;
    let merged =
        world.json(&["run", "--card", CARD, "--until", "merged", "--agent-command", approve]);
    assert_eq!((&merged["outcome"], &merged["branch"]), (&json!("merged"), &json!("me/mine")));
}

#[test]
fn with_no_remote_a_commit_is_enough() {
    let world = World::new();
    world.git("remote remove origin");
    world.json(&["card", "new", "Do the thing"]);
    let switch = call(&world, "start_task", json!({}))["switch"].take();
    world.sh_in(
        &world.repo,
        &format!("{}; touch file; git add file; git commit -qm Add", switch.as_str().unwrap()),
    );
    call(&world, "create_pull_request", pull(json!({})));
    world.sh_in(&world.repo, &format!("git switch -q main; git merge -q {}", World::BRANCH));
    assert_eq!(call(&world, "get_task", json!({}))["status"], "ReviewLive");
}

#[test]
fn the_loop_sees_troubles_and_then_the_card_that_a_merge_has_freed() {
    for served in [false, true] {
        let (world, _board) = with_card(served);
        world.json(&["card", "new", "Next", "--after", CARD]);
        let open = || list(&world, "list_tasks", json!({ "status": "Open" }));
        build(&world, CARD, "echo ours >file");
        call(&world, "create_pull_request", pull(json!({})));
        assert_eq!(
            open(),
            json!([[], [{ "card": "next", "reason": "comes after do-the-thing (ReviewPR)" }]])
        );
        assert_eq!(call(&world, "get_task", json!({}))["troubles"], json!([]));

        world.sh_in(&world.repo, "git switch -q main; echo theirs >file");
        world.commit_and_push("Meanwhile");
        assert_eq!(
            call(&world, "get_task", json!({}))["troubles"],
            json!(["a conflict with the base"])
        );
        assert_has(
            &build(&world, CARD, "git merge -q -X ours main; touch more")["troubles"],
            "conflicts with its base",
        );
        call(&world, "create_pull_request", pull(json!({})));
        assert_eq!(call(&world, "get_task", json!({}))["troubles"], json!([]));

        world.git("push --quiet origin HEAD:main");
        assert_eq!(open(), json!([["next"], []]));
    }
}

#[test]
fn a_pack_is_worked_by_hand_as_the_skill_says() {
    let (world, _) = with_card(false);
    for (title, after) in [("One", &[][..]), ("Two", &["--after", "one"])] {
        world.json(
            &[&["card", "new", title, "--parent", CARD, "--plan", "Write the file."], after]
                .concat(),
        );
    }
    for child in ["one", "two"] {
        assert_eq!(list(&world, "list_subtasks", about(json!({})))[0], json!([child]));
        assert_eq!(build(&world, child, &format!("touch {child}"))["baseBranch"], World::BRANCH);
        call(&world, "create_pull_request", pull(json!({ "task_id": child })));
        let merge = format!(
            "git switch -q {}; git merge -q --no-ff --no-edit conveyor/{child}",
            World::BRANCH
        );
        world.sh_in(&world.repo, &format!("{merge}; git push -q origin HEAD"));
    }
    assert_eq!(list(&world, "list_subtasks", about(json!({}))), json!([[], []]));

    assert_eq!(call(&world, "start_task", json!({}))["baseBranch"], "main");
    assert_eq!(call(&world, "create_pull_request", pull(json!({})))["number"], 3);

    let card = world.card(CARD);
    let statuses =
        json!([card["status"], card["children"][0]["status"], card["children"][1]["status"]]);
    assert_eq!(statuses, json!(["ReviewPR", "ReviewDev", "ReviewDev"]));
    assert_eq!(world.remote_git(&format!("diff --name-only main {}", World::BRANCH)), "one\ntwo");
}

#[test]
#[ignore = "needs real programs"]
fn on_github_a_refusal_keeps_the_claim_and_a_comment_is_given_once() {
    let world = World::new();
    let github = Github::start(&world);
    world.json(&["card", "new", "Do the thing"]);
    build(&world, CARD, "touch file");
    github.once("POST /pulls", 1, Fault::Refuse(403, "Not today.", json!({})));
    refused(&world, "create_pull_request", pull(json!({})), "Not today.");
    refused(&world, "start_task", json!({}), "already running");

    assert_has(&call(&world, "create_pull_request", pull(json!({})))["url"], "/pull/1");
    call(&world, "publish_review_guide", json!({ "overview": "Start anywhere.", "sections": [] }));
    assert_has(&github.get("/pulls/1")["body"], "Start anywhere.");

    github.comment(1, Who::Maintainer, "Mind the name.");
    assert_has(&call(&world, "get_task", json!({}))["troubles"], "a comment by");
    assert_has(&build(&world, CARD, "touch more")["troubles"], "Mind the name.");
    call(&world, "create_pull_request", pull(json!({})));
    assert_eq!(call(&world, "get_task", json!({}))["troubles"], json!([]));
}
