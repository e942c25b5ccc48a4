//! What a card holds is only ever shown, and another site can do nothing with the board.

use axum::response::Html;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{Browser, new_card};
use crate::rig::served::Served;
use crate::rig::{World, assert_has, serve};

const TAG: &str = "<img src=x onerror=alert(1)>";
const MARKDOWN: &str = "<script>alert(1)</script>

[script](javascript:alert(1)) [mixed](JaVaScRiPt:alert(1)) [data](data:text/html,x) [own](/api/stop)
<javascript:alert(1)> ![pixel](http://127.0.0.1:1/pixel.png) <a href=x onclick=alert(1)>raw</a>

<style>body { display: none }</style>

| <svg onload=alert(1)> |
|---|
| `<iframe src=x>` the end |";
const SVG: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" onload="alert(1)"/>"#;
/// Anything in the page that text has become, and should not have.
const INTRUDERS: &str = "main :is(script, img, svg, iframe, style, [onerror], [onclick]), \
    main a:not([href^='#'], [href^='http://'][rel=noreferrer])";

#[test]
#[ignore = "needs real programs"]
fn hostile_text_and_uploads_run_nothing() {
    let world = World::with_config("review = false");
    world.write(format!("{TAG}.html"), "<script>alert(1)</script>\n");
    world.write("drawing.svg", SVG);
    world.write("disguised.png", SVG);
    let pixel = BASE64_STANDARD.decode("R0lGODlhAQABAAAAACwAAAAAAQABAAACAkQBADs=").unwrap();
    std::fs::write(world.repo.join("pixel.gif"), pixel).unwrap();
    world.commit_and_push("Add files");
    let board = Served::start(&world);
    let text = format!("{TAG}\n{MARKDOWN}");
    let card = world.json(&["card", "new", &text, "--mode", "building", "--label", TAG]);
    let launch = board.claim(&world, card["id"].as_str().unwrap());
    let pull = json!({ "title": TAG, "body": MARKDOWN });
    world.write(world.shared.join("pull"), &pull.to_string());
    let guide = json!({ "overview": MARKDOWN, "sections": [{ "title": TAG }] });
    world.write(world.shared.join("guide"), &guide.to_string());
    let script = r#"
        [ -e later.txt ] && exit
        for file in *.html *.svg *.png *.gif; do
            conveyor-agent tool upload_attachment "{\"path\": \"$file\"}"
        done
        for file in *.html; do cp "$file" "new \"$file"; cat "$file"; done
        printf '\033]0;stolen title\007\033[38;2;1;200;3mtrue colour\033[0m\n'
        conveyor-agent tool create_pull_request "$(cat $SHARED/pull)"
        conveyor-agent tool publish_review_guide "$(cat $SHARED/guide)"
        echo more >later.txt
    "#;
    let _pod = launch.start_pod(&world, "pod", script);
    let page = Browser::signed_in(&world, &board, &launch.card);

    page.see(".tile", TAG);
    page.see(".heading", TAG);
    page.tab("Review");
    page.see(".badge", "Stale");
    world.json(&["card", "say", &launch.card, MARKDOWN]);
    let name = format!("new \"{TAG}.html");
    for (tab, shown) in [("Chat", "the end"), ("Plan", "the end"), ("Review", TAG), ("Diff", &name)]
    {
        page.tab(tab);
        page.see(".stage", shown);
        page.see(".stage", "<script>alert(1)</script>");
        assert_eq!(page.count(INTRUDERS), 0, "in {tab}");
    }
    page.tab("Builder");
    page.see(".xterm-rows", "true colour");
    assert_has(page.evaluate("document.title"), "Conveyor");

    page.tab("Chat");
    let download =
        |name| page.command("download", json!([format!("aside button:has-text('{name}')")]));
    assert_eq!(download(".html")["text"], "<script>alert(1)</script>\n");
    assert_eq!(download(".svg"), json!({ "name": "drawing.svg", "text": SVG }));
    page.push("disguised.png");
    page.see("dialog", "not the image that its name says");
    page.push("Close");
    page.miss("dialog");
    page.push("pixel.gif");
    page.see("dialog", "pixel.gif");
    let width = "(async (image) => (await image.decode(), image.naturalWidth))(document.images[0])";
    assert_eq!(page.evaluate(width), 1);
    page.assert_no_problems();

    // The second line of defence, should markup ever get through.
    let inject = "try { document.body.innerHTML = '<p>'; 'allowed' } catch { 'refused' }";
    assert_eq!(page.evaluate(inject), "refused");
    assert_ne!(page.command("problems", json!([])), json!([]), "a violation would go unseen");
}

#[test]
#[ignore = "needs real programs"]
fn another_site_cannot_drive_the_board_through_a_signed_in_browser() {
    let world = World::new();
    let board = Served::start(&world);
    let card = new_card(&world, "Mine", "auto");
    let page = Browser::signed_in(&world, &board, &card);
    page.see(".heading", "Mine");
    let (other, _stop) = serve(axum::Router::new().fallback(async || Html("<body>Elsewhere")));
    page.open(&format!("http://{other}"));

    let tries = r#"(async () => {
        const post = (options) => fetch("BOARD/api/newCard", {
            method: "POST", credentials: "include", body: '{"text": "Theirs"}', ...options,
        }).then((reply) => reply.type, () => "refused");
        const frame = (set) => new Promise((onload) => {
            const node = document.body.appendChild(document.createElement("iframe"));
            node.onload = onload;
            set(node);
        });
        await frame((node) => { node.src = "BOARD/"; });
        await frame((node) => {
            node.contentDocument.body.innerHTML = `<form method=post enctype=text/plain
                action="BOARD/api/newCard"><input name='{"text": "Theirs' value='"}'></form>`;
            node.contentDocument.forms[0].submit();
        });
        return [
            await post({ mode: "no-cors" }),
            await post({ headers: { authorization: "Bearer guess" } }),
            localStorage.length,
        ];
    })()"#;

    assert_eq!(page.evaluate(&tries.replace("BOARD", &board.url)), json!(["opaque", "refused", 0]));
    assert_has(page.command("problems", json!([])), "frame-ancestors 'none'");
    assert_eq!(world.json(&["card", "list"]).as_array().unwrap().len(), 1);
}
