//! On a double of GitHub, where checks turn red and people comment.

use super::*;
use crate::forges::github::Github;
use crate::forges::host::{Host, Who};

#[test]
#[ignore = "needs real programs"]
fn a_red_check_and_a_comment_are_dealt_with_before_the_next_card() {
    let world = World::with_config("review = false");
    world.set("CONVEYOR_CI_TIMEOUT", "200ms");
    let github = Github::start(&world);
    with_cards(&world, &["a", "b", "c"]);
    let cases =
        format!("a) cat $CONVEYOR_PROMPT_FILE >>$SHARED/heard;; b) {};;", World::pause("b"));
    let queue = start(&world, &[], &cases);
    world.wait_for_shared("b");

    github.add_job(&world.remote_git("rev-parse conveyor/a"), "unit", Some("failure"), "it broke");
    github.comment(1, Who::Maintainer, "Mind the name.");
    world.release("b");

    assert_eq!(queue.finish().json(0)["outcome"], "completed");
    let turns = turns(&world);
    assert!(turns.starts_with("a b a") && turns.ends_with("a c"), "{turns}");
    assert_has(world.shared_text("heard"), "it broke");
    assert_has(world.shared_text("heard"), "Mind the name.");
}
