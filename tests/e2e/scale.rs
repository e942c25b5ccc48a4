//! What must not grow with the number of pull requests or of turns.

use crate::rig::served::Served;
use crate::rig::{World, wait_until};

#[test]
fn a_list_asks_a_plain_remote_for_its_branches_once_and_sees_each_change() {
    let world = World::new();
    for name in ["merged", "dropped", "open"] {
        let script = format!("touch {name}");
        world.json(&["run", name, "--mode", "building", "--agent-command", &script]);
    }
    world.git("merge -q conveyor/merged; git push -q origin HEAD :conveyor/dropped");
    world.set("GIT_TRACE", world.shared.join("trace"));

    let cards = world.json(&["card", "list"]);

    let statuses: Vec<_> = cards.as_array().unwrap().iter().map(|card| &card["status"]).collect();
    assert_eq!(statuses, ["ReviewLive", "Open", "ReviewPR"]);
    assert_eq!(world.shared_text("trace").matches("built-in: git ls-remote").count(), 1);
}

#[test]
fn a_pod_packs_its_old_snapshots_and_drops_none() {
    let world = World::new();
    let board = Served::start(&world);
    let launch = board.new_card(&world, "chat");
    let pod = launch.start_pod(&world, "pod", "echo more >>notes");
    let first = pod.wait_for_log("snapshot saved");

    for turn in 2..=51 {
        world.json(&["card", "say", &launch.card, "Again."]);
        pod.wait_for_logs("snapshot saved", turn);
    }

    let git = |args: &str| world.git_in(&world.root.join("pod"), args);
    let loose = || git("count-objects | cut -d' ' -f1").parse::<u32>().unwrap();
    wait_until("only the last snapshot's objects to be loose", || loose() <= 3);
    let first = first.split(['"', '=', ' ']).find(|word| word.len() == 40).unwrap();
    assert_eq!(git(&format!("show {first}:notes")), "more");
    let saved = world.remote_git(&format!("show conveyor-wip/{}:notes", World::BRANCH));
    assert_eq!(saved.lines().count(), 51);
}
