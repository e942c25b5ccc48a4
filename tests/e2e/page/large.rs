//! However much the board holds, the page holds little of it.

use std::time::Instant;

use super::{Browser, new_card};
use crate::rig::World;
use crate::rig::served::Served;

const MOST_ELEMENTS: u64 = 6000;

/// Copies of the board's one card, and a long chat on it. Through the API this takes minutes.
const FILL: &str = "
    CREATE TEMP TABLE n AS
        WITH RECURSIVE up(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM up WHERE i < 10000)
        SELECT i FROM up;
    INSERT INTO feed (card, at, author, doc)
        SELECT id, 0, 'user', json_object('type', 'chat', 'text', 'Line **' || i || '** of many.')
        FROM cards, n ORDER BY i;
    INSERT INTO cards (id, project, slug, doc)
        SELECT 'c' || i, project, 'c' || i, json_set(doc,
            '$.id', 'c' || i, '$.slug', 'c' || i, '$.title', 'Copy ' || i || ' of it', '$.status',
            json_array('Open', 'Planning', 'InProgress', 'ReviewPR', 'Complete') ->> (i % 5))
        FROM cards, n WHERE i <= 5000;
    INSERT OR IGNORE INTO changes (card) SELECT id FROM cards ORDER BY number;
";

#[test]
#[ignore = "needs real programs"]
#[expect(clippy::print_stderr, reason = "--nocapture shows the times, which are not asserted")]
fn five_thousand_cards_and_ten_thousand_lines_keep_the_page_small() {
    let world = World::new();
    let board = Served::start(&world);
    let card = new_card(&world, "The long talk", "chat");
    let database = rusqlite::Connection::open(world.root.join("board/board/board.db")).unwrap();
    database.execute_batch(FILL).unwrap();
    let page = Browser::signed_in(&world, &board, "");
    page.see(".column.Open .count", "1,001");
    let step = |what: &str, act: &dyn Fn()| {
        let began = Instant::now();
        act();
        let (took, elements) = (began.elapsed(), page.count("*"));
        eprintln!("{what}: {took:.0?}, {elements} elements");
        assert!(elements < MOST_ELEMENTS, "{what} left {elements} elements");
    };

    step("load", &|| {
        page.reload();
        page.see(".tile", "Copy 5000 of it");
    });
    step("turn a page", &|| {
        page.click(".column.Open button", "Next");
        page.see(".column.Open .pager", "31–60 of 1,001");
    });
    step("filter", &|| {
        page.fill("[type=search]", "long talk");
        page.see(".tile", "The long talk");
    });
    step("open the chat", &|| {
        page.click(".tile", "The long talk");
        page.see(".message", "Line 10000 of");
    });
    page.fill("[type=search]", "");
    step("say a line", &|| page.say("One more"));
    for first in (8001..=9601).rev().step_by(200) {
        step("go back", &|| {
            page.push("Earlier messages");
            page.see(".message", &format!("Line {first} of"));
        });
    }
    assert_eq!(page.count(".message"), 600);

    world.json(&["card", "say", &card, "While you were reading"]);
    page.push("Later messages");
    page.see(".message", "Line 8800 of");
    page.push("Jump to the latest");
    page.see(".message", "While you were reading");
    let below =
        "(({ scrollHeight, scrollTop, clientHeight }) => scrollHeight - scrollTop - clientHeight)
        (document.querySelector('.scroller'))";
    assert!(page.evaluate(below).as_f64().unwrap() < 2.0);
    page.assert_no_problems();
}

#[test]
#[ignore = "needs real programs"]
fn a_huge_diff_is_read_a_page_at_a_time() {
    let world = World::with_config("review = false");
    let board = Served::start(&world);
    let launch = board.new_card(&world, "building");
    let script = "seq 50000 >big.txt; git mv README.md 'a new näme.md'; printf '\\0' >blob
        echo '++ b/not a header' >'b b.txt'; for n in $(seq 300); do echo $n >small-$n; done";
    let _pod = launch.start_pod(&world, "pod", script);
    let page = Browser::signed_in(&world, &board, &launch.card);

    page.tab("Diff");
    page.see(".diff header", "304 files");
    page.see("[data-path='a new näme.md']", "was README.md");
    page.see("[data-path='b b.txt'] ins", "++ b/not a header");
    page.see("[data-path=blob]", "new binary");
    page.click(".file > button", "big.txt");
    page.click(".file .pager button", "Next");
    page.see("[data-path='big.txt'] [data-now='1999']", "1999");
    assert!(page.count("*") < MOST_ELEMENTS);
    page.click(".diff > .pager button", "Next");
    page.see(".diff > .pager", "101–200 of 304");
    page.assert_no_problems();
}
