//! A local pack on a forge that has CI.

use super::*;
use crate::forges::github::Github;

#[test]
#[ignore = "needs real programs"]
fn a_child_waits_for_its_ci_and_is_mended_before_it_is_merged() {
    let world = World::new();
    let github = Github::start(&world);
    world.set("CONVEYOR_POLL_INTERVAL", "50ms");
    new_card(&world, "Feature", &[]);
    new_child(&world, "First", "Write its file.");
    before(&world, "first", "cp $CONVEYOR_PROMPT_FILE heard");
    let head = || world.remote_git("rev-parse conveyor/first");
    let run = run(&world);
    let pushed = |what| wait_until(what, || world.chat("first").contains(what));

    pushed("#1 opened");
    github.add_job(&head(), "unit", Some("failure"), "it broke");
    pushed("#1 updated");
    assert_eq!(statuses(&world), "ReviewPR");
    github.add_job(&head(), "unit", Some("success"), "");

    assert_eq!(run.finish().json(0)["pull_request"]["number"], 2);
    assert_has(world.remote_git(&format!("show {BRANCH}:heard")), "it broke");
    assert_eq!(statuses(&world), "ReviewDev");
}
