//! The whole way in a small web app, with the real Claude Code as every agent.

use serde_json::json;

use super::{Run, fact, verdicts};
use crate::rig::model::{Model, Script, Step, bash, first_with, offers, say, tool};
use crate::rig::{Process, World, assert_has, wait_for};

const SERVER: &str = r#"
const http = require("node:http");
http.createServer((request, response) => {
  const url = new URL(request.url, "http://localhost");
  try { response.end(require(`./pages${url.pathname}.js`)(url.searchParams)); }
  catch { response.writeHead(404).end(); }
}).listen(process.env.PORT, "127.0.0.1");
"#;
const SERVE: &str = r#"node server.js &
until node get.js home 2>/dev/null; do sleep 0.05; done
"#;
const GET: &str = r#"
fetch(`http://127.0.0.1:${process.env.PORT}/${process.argv[2]}`).then((it) => it.text()).then(console.log);
"#;
const ORACLE: &str = r"# Notes

| id | behaviour | check | files | setup | probe | kind |
|---|---|---|---|---|---|---|
| add | A note is stored | `node get.js add?text=milk \| grep Saved` | pages/add.js, pages/home.js | `sh serve.sh` | notes | |
| about | There is an about page | `node get.js about \| grep About` | pages/about.js, pages/home.js | `sh serve.sh` | | |
| health | It tells its health | `node get.js health \| grep ok` | pages/health.js | `sh serve.sh` | | |
| count | It counts the notes | `node get.js count \| grep -x 2` | pages/count.js | `seq 2 >$TMPDIR/notes; sh serve.sh` | | |
| home | The home page stays | `node get.js home \| grep Notes` | | `sh serve.sh` | | keep |";
const FOLLOW_UP: &str = "And it should count them.";

fn app() -> World {
    let world = World::with_config(
        "gates = ['for page in pages/*; do node --check $page || exit; done']\n\
         [factory.probes]\nnotes = 'cat $TMPDIR/notes'",
    );
    world.install("node", which::which("node").unwrap());
    let home = "module.exports = () => '<h1>Notes</h1>' + links;\nlet links = '';\n";
    let files =
        [("server.js", SERVER), ("serve.sh", SERVE), ("get.js", GET), ("pages/home.js", home)];
    files.iter().for_each(|(name, text)| world.write(name, text));
    world.commit_and_push("Add the app");
    world
}

/// The steps of one slice's builder and of its QA.
fn slice(id: &str, page: &str) -> [(Vec<String>, Vec<Step>); 2] {
    let link = format!("echo \"links += '<a href={id}>{id}</a>';\" >>pages/home.js");
    let link = if matches!(id, "add" | "about") { &link } else { "true" };
    let write = bash(&format!("cat >pages/{id}.js <<'END'\nmodule.exports = {page};\nEND\n{link}"));
    let port = "node -e 's = net.createServer().listen(0, () => s.close(console.log(`${s.address().port}`)))'";
    let try_it = format!(
        "export PORT=$({port}); sh serve.sh >/dev/null 2>&1; touch $TMPDIR/notes; node get.js {id}?text=tea | tee $TMPDIR/{id}.html"
    );
    let attach =
        format!(r#"conveyor-agent tool upload_attachment "{{\"path\": \"$TMPDIR/{id}.html\"}}""#);
    let review = tool("submit_review", json!({ "verdict": "approve", "body": "Seen live." }));
    let of = |role: &str| vec![role.to_owned(), format!("| {id} |")];
    [
        (
            of("Build the signed rows"),
            vec![write, tool("subagent_done", json!({ "summary": "My secret recipe." }))],
        ),
        (of("You are QA"), vec![bash(&format!("{try_it}; {attach}")), review]),
    ]
}

/// Has Claude Code write a transcript in which a message arrives during a tool call.
fn chat(world: &World) -> String {
    let stream = ["--input-format", "stream-json", "--output-format", "stream-json", "--verbose"];
    let mut claude = world.program("claude");
    claude
        .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
        .env("CLAUDE_CONFIG_DIR", world.root.join("own"));
    let claude = Process::start(claude.args(["-p", "--allowedTools", "Bash"]).args(stream));
    let tell = |text: &str| {
        claude.write_line(
            &json!({ "type": "user", "message": { "role": "user", "content": text } }).to_string(),
        );
    };
    let holding = |text: &str| {
        let found =
            world.sh_in(&world.root, &format!("grep -rlF '{text}' $PWD/own/projects || true"));
        Some(found).filter(|path| !path.is_empty())
    };
    tell("Our notes app can't store a note. Login with password=tr0ub4dor to see.");
    world.wait_for_shared("looking");
    tell(FOLLOW_UP);
    wait_for("the message in the queue", || holding(FOLLOW_UP));
    world.release("looking");
    claude.find_on_stdout("the result", |line| line.contains(r#""type":"result""#).then_some(()));
    claude.finish();
    holding("queued_command").expect("the message did not join the running turn")
}

#[test]
#[ignore = "needs real programs"]
fn a_real_transcript_becomes_four_proven_slices_and_one_pull_request() {
    let world = app();
    world.write("../look.sh", &format!("{}; echo tool-noise", World::pause("looking")));
    let (fs, notes) = ("require('node:fs')", "process.env.TMPDIR + '/notes'");
    let mut tasks = vec![
        (
            vec!["Draft an oracle".to_owned()],
            vec![tool("subagent_done", json!({ "summary": ORACLE }))],
        ),
        (vec!["tr0ub4dor".to_owned()], vec![bash("sh ../look.sh"), say("An agent's guess.")]),
    ];
    tasks.extend(slice(
        "add",
        &format!("(query) => {fs}.appendFileSync({notes}, query.get('text')) ?? 'Saved'"),
    ));
    tasks.extend(slice("about", "() => '<h1>About</h1>'"));
    tasks.extend(slice("health", "() => 'ok'"));
    tasks.extend(slice(
        "count",
        &format!("() => `${{{fs}.readFileSync({notes}, 'utf8').split('\\n').length - 1}}`"),
    ));
    let model = Model::for_world(&world, Script { tasks, ..Script::default() });
    let transcript = chat(&world);

    let started =
        world.finish(&["factory", "start", "--json", "--transcript", &transcript]).json(7);
    let run = Run { world: &world, id: started["run"].as_str().unwrap().to_owned() };
    run.finish("sign").json(0);
    let resumed = run.start("resume");
    // Each step has its own patience.
    (1..=4).for_each(|count| drop(resumed.wait_for_logs("QA approves", count)));
    let report = resumed.finish().json(3);

    let requests = model.side_requests();
    let drafted_from = first_with(&requests, "Draft an oracle").unwrap()["messages"].to_string();
    assert_has(&drafted_from, &format!("password=[masked] to see.\\n\\n{FOLLOW_UP}"));
    assert!(
        !["tr0ub4dor", "tool-noise", "agent's guess"].iter().any(|it| drafted_from.contains(it))
    );
    assert_eq!(verdicts(&report), "add=PASS about=PASS health=PASS count=PASS home=PASS");
    assert_has(fact(&report, "add"), "went from nothing to \"milk\"");
    let after: Vec<_> =
        report["slices"].as_array().unwrap().iter().map(|it| it["after"].clone()).collect();
    assert_eq!(after, [json!([]), json!([1]), json!([]), json!([])]);
    assert_eq!(world.finish(&["card", "file", &run.id, "about.html"]).stdout, "<h1>About</h1>");
    let by_qa: Vec<_> = requests.iter().filter(|it| offers(it, "submit_review")).collect();
    assert!(by_qa.len() >= 4);
    for request in by_qa {
        assert!(
            !request.to_string().contains("secret recipe") && !offers(request, "read_task_chat")
        );
    }
    assert_eq!(world.processes(), []);
    run.assert_nothing_is_pushed();

    let accepted = run.finish("accept").json(0);

    let home =
        world.remote_git(&format!("show {}:pages/home.js", accepted["branch"].as_str().unwrap()));
    assert_eq!((home.matches("<a href").count(), &accepted["verdict"]), (2, &json!("PASSED")));
}
