//! A session's terminal on the page.

use super::*;

#[test]
#[ignore = "needs real programs"]
fn a_gap_is_marked_and_a_finished_session_keeps_the_size_that_it_had() {
    let world = World::new();
    let shell = world.shared.join("shell");
    let script = r"#!/bin/sh
        stty -echo; yes $(seq -s . 35) | head -c 1200000; echo flooded; echo >$SHARED/flooded
        read _; printf '\033[?1049h\033[999;999H\033[7DCorner'";
    world.write(&shell, script);
    world.set("SHELL", shell);
    let board = Served::start(&world);
    let launch = board.new_card(&world, "chat");
    let _pod = launch.start_pod(&world, "pod", "true");
    let terminal = json!({ "card": launch.card, "mode": "shell" });
    crate::viewers::block_on(crate::viewers::api(&board, "openTerminal", terminal));
    world.wait_for_shared("flooded");
    let page = Browser::signed_in(&world, &board, &launch.card);

    page.tab("Shell");
    page.see(".xterm-rows", "flooded");
    page.see(".console footer", "Some output was skipped");
    page.press("Enter");
    page.see(".console", "This session has ended");
    let corner = "[...document.querySelectorAll('.xterm-rows > div')]
        .flatMap((row, y) => row.textContent.includes('Corner') ? [row.textContent.length, y] : [])";
    page.see(".xterm-rows", "Corner");
    let live = page.evaluate(corner);

    page.command("resize", json!([360, 500]));
    page.reload();
    page.see(".console", "This session has ended");
    page.command("evaluate", json!(["document.querySelector('.screen').scrollTo(9999, 9999)"]));
    page.see(".xterm-rows", "Corner");
    assert_eq!(page.evaluate(corner), live);
    page.assert_no_problems();
}
