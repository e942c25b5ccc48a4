//! `factory` with a `command` agent: from the signature to the accept.

mod claude;
mod intake;
mod proof;
mod stops;

use serde_json::{Value, json};

use crate::rig::{Finished, Process, World, assert_has};

/// Appends each of its rows' ids to each of that row's files.
const BUILD: &str = r#"grep '^| [A-Z]' $CONVEYOR_PROMPT_FILE | while IFS='|' read _ id _ _ files _; do
    for file in $(echo $files | tr -d '`,'); do echo $id >>$file; done; done"#;
const APPROVE: &str =
    r#"conveyor-agent tool submit_review '{"verdict": "approve", "body": "It works."}'"#;
const HEAD: &str = "| id | behaviour | check | files | setup | probe | kind |\n|-|-|-|-|-|-|-|\n";
const BRANCH: &str = "conveyor/the-work";

/// `$ID` is the first of its rows. Each turn adds `ROLE ID` to `$SHARED/turns`.
fn agent(builder: &str, qa: &str) -> String {
    format!(
        "ID=$(grep -m1 '^| [A-Z]' $CONVEYOR_PROMPT_FILE | cut -d' ' -f2)
         echo $CONVEYOR_ROLE $ID >>$SHARED/turns; cp $CONVEYOR_PROMPT_FILE $SHARED/$CONVEYOR_ROLE-$ID
         if [ $CONVEYOR_ROLE = qa ]; then {qa}\nelse {builder}\nfi"
    )
}

/// A row that [`BUILD`] makes pass.
fn row(id: &str, file: &str) -> String {
    format!("| {id} | Has {id} | `grep -qx {id} {file}` | {file} |\n")
}

struct Run<'a> {
    world: &'a World,
    id: String,
}

impl<'a> Run<'a> {
    #[track_caller]
    fn unsigned(world: &'a World, rows: &str, agent: &str) -> Self {
        let oracle =
            if world.root.join("oracle.md").exists() { "../other.md" } else { "../oracle.md" };
        world.write(oracle, &format!("# The work\n\n{HEAD}{rows}"));
        let start = ["factory", "start", "--json", "--oracle", oracle];
        let report = world.finish(&[&start[..], &["--agent-command", agent]].concat()).json(7);
        Self { world, id: report["run"].as_str().unwrap().to_owned() }
    }

    #[track_caller]
    fn signed(world: &'a World, rows: &str, agent: &str) -> Self {
        let run = Self::unsigned(world, rows, agent);
        assert_eq!(run.finish("sign").json(0)["outcome"], "signed");
        run
    }

    fn start(&self, words: &str) -> Process {
        let words: Vec<_> = words.split(' ').collect();
        self.world.start(&[&["factory"], &words[..], &[&self.id, "--json"]].concat())
    }

    #[track_caller]
    fn finish(&self, words: &str) -> Finished {
        self.start(words).finish()
    }

    fn turns(&self, line: &str) -> usize {
        self.world.shared_text("turns").lines().filter(|turn| *turn == line).count()
    }

    fn plan(&self) -> String {
        self.world.card(&self.id)["plan"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    fn assert_nothing_is_pushed(&self) {
        assert_eq!(self.world.remote_git("for-each-ref --format='%(refname)'"), "refs/heads/main");
    }
}

/// Such as `A=PASS B=TODO`.
fn verdicts(report: &Value) -> String {
    let word = |value: &Value| value.as_str().unwrap_or("?").to_owned();
    let each = |row: &Value| format!("{}={}", word(&row["id"]), word(&row["verdict"]));
    report["rows"].as_array().unwrap().iter().map(each).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn fact(report: &Value, id: &str) -> String {
    let row = report["rows"].as_array().unwrap().iter().find(|row| row["id"] == id);
    row.unwrap()["fact"].as_str().unwrap().to_owned()
}

#[test]
fn slices_are_built_apart_merged_in_turn_and_pushed_only_on_accept() {
    let world = World::with_config("gates = ['git log -1 --format=%s >>$SHARED/gated']");
    world.set("CONVEYOR_SNAPSHOT_INTERVAL", "50ms");
    world.write("README.md", "The person's own edit.\n");
    let rows =
        [row("A", "a"), row("B", "b"), row("C", "c"), row("D", "a").replace("| a |", "| a, d |")];
    let builder = format!(
        "{BUILD}; conveyor-agent tool post_to_chat '{{\"message\": \"trust me\"}}'
         cp a $SHARED/a-for-$ID; {}",
        World::pause("$ID")
    );
    let qa = format!(
        "touch stray && echo wrote >>$SHARED/leaks; conveyor-agent tool read_task_chat >>$SHARED/leaks
         echo seen >$TMPDIR/$ID.txt
         conveyor-agent tool upload_attachment \"{{\\\"path\\\": \\\"$TMPDIR/$ID.txt\\\"}}\"; {APPROVE}"
    );
    let run = Run::signed(&world, &rows.concat(), &agent(&builder, &qa));

    let resumed = run.start("resume");
    ["A", "B", "C"].iter().for_each(|id| drop(world.wait_for_shared(id)));
    assert_eq!(run.finish("status").json(0)["outcome"], "running");
    assert_has(run.finish("resume").json(2)["reason"].clone(), "another process");
    ["A", "B", "C", "D"].iter().for_each(|id| world.release(id));
    let report = resumed.finish().json(3);

    let head = world.git(&format!("rev-parse {BRANCH}"));
    let summary = ["outcome", "verdict", "trust", "head"].map(|name| report[name].clone());
    assert_eq!(summary, [json!("pending_review"), json!("PASSED"), json!(1.0), json!(head)]);
    assert_eq!(verdicts(&report), "A=PASS B=PASS C=PASS D=PASS");
    assert_has(
        fact(&report, "D"),
        &format!("failed on the base (exit 2) and passes at {head:.12}"),
    );
    assert_eq!(report["rows"][1]["attachments"][0]["name"], "B.txt");
    assert_eq!(world.shared_text("a-for-D"), "A\nD\n");
    assert!(!world.shared_text("builder-B").contains("Has A"), "a builder sees only its rows");
    assert!(!world.shared_text("qa-A").contains("trust me"));
    assert_eq!(world.shared_text("leaks"), "");
    let merges = world.git(&format!("log --reverse --first-parent --merges --format=%s {BRANCH}"));
    assert_eq!(
        merges,
        "Merge slice 1 (A)\nMerge slice 2 (B)\nMerge slice 3 (C)\nMerge slice 4 (D)"
    );
    assert!(world.shared_text("gated").trim_end().ends_with(&merges));
    let bundle = world.state.join(format!("factory/{}/v1-cycle-1.bundle", run.id));
    let pinned = world.git(&format!("bundle list-heads {}", bundle.display()));
    assert_has(pinned, report["slices"][3]["commit"].as_str().unwrap());
    assert_has(run.plan(), "| D | `PASS` | Has D |");
    assert_has(run.plan(), &rows[3][..rows[3].len() - 1]);
    assert_has(world.card(&run.id)["needsYou"].clone(), "factory accept");
    assert_eq!(world.git("status --short --branch"), "## main\n M README.md");
    assert_eq!(world.processes(), []);
    assert_eq!(run.finish("resume").json(3)["head"], head);
    run.assert_nothing_is_pushed();

    for _ in 0..2 {
        let accepted = run.finish("accept").json(0);
        assert_eq!(
            (&accepted["outcome"], &accepted["pull_request"]["number"]),
            (&json!("pr_open"), &json!(1))
        );
    }
    let pushed = world.remote_git(
        "for-each-ref --format='%(refname:short) %(objectname)' refs/heads/c*/* refs/conveyor",
    );
    assert_eq!(pushed, format!("{BRANCH} {head}"));
    let card = world.card(&run.id);
    assert_eq!(card["status"], "ReviewPR");
    assert_has(&card["pullRequest"]["body"], "PASSED: trust 1.00");
}

#[test]
fn an_unsigned_or_edited_oracle_builds_nothing_and_is_not_accepted() {
    let world = World::new();
    let builder = format!("{BUILD}; {}", World::pause("building"));
    let run = Run::unsigned(&world, &row("A", "a"), &agent(&builder, APPROVE));
    let edit = |script: &str| world.sh_in(&world.root, &format!("sed -i '{script}' oracle.md"));
    let assert_is_unsigned = |why: &str| {
        for command in ["resume", "accept"] {
            let report = run.finish(command).json(7);
            assert_eq!((&report["outcome"], &report["run"]), (&json!("unsigned"), &json!(run.id)));
            assert_has(
                std::fs::read_to_string(report["oracle"].as_str().unwrap()).unwrap(),
                "Has A",
            );
            assert_has(&report["reason"], why);
            assert_eq!(report["verdict"], json!(null));
        }
    };

    assert_is_unsigned("is not signed");
    run.finish("sign").json(0);
    edit("s/The work/Some work/");
    assert_is_unsigned("was edited");
    assert_has(run.plan(), "Oracle (not signed)\n\n# Some work");
    assert_eq!((world.shared_text("turns"), world.git("branch")), (String::new(), "* main".into()));

    run.finish("sign").json(0);
    let resumed = run.start("resume");
    world.wait_for_shared("building");
    edit("s/Some work/More work/");
    world.release("building");
    resumed.finish().json(7);
    assert_eq!(world.shared_text("turns"), "builder A\n");

    run.finish("sign").json(0);
    assert_eq!(verdicts(&run.finish("resume").json(3)), "A=PASS");
    assert_eq!(run.turns("builder A"), 1, "the same rows keep their work");
    edit("s/grep -qx A/grep -q A/");
    assert_is_unsigned("was edited");
    run.finish("sign").json(0);
    assert_has(&run.finish("accept").json(2)["reason"], "has not come to its end");
    assert_eq!(verdicts(&run.finish("resume").json(3)), "A=PASS");
    assert_eq!(run.turns("builder A"), 2, "other rows are built afresh");
    run.assert_nothing_is_pushed();
}

#[test]
fn no_session_signs_or_accepts_and_no_other_command_pushes_the_work() {
    let world = World::new();
    let run = Run::signed(&world, &row("A", "a"), &agent(BUILD, APPROVE));
    let proven = run.finish("resume").json(3)["head"].as_str().unwrap().to_owned();
    let other = Run::unsigned(&world, &row("B", "b"), "true");
    let script = format!(
        "for words in 'accept {}' 'sign {}'; do conveyor-agent factory $words
           env -i PATH=$PATH CONVEYOR_STATE_DIR={:?} conveyor-agent factory $words
         done >$SHARED/said 2>&1; false",
        run.id, other.id, world.state
    );

    world.build(&script).json(1);

    let said = world.shared_text("said");
    assert_eq!(
        (said.matches("only a person").count(), said.matches("denied").count()),
        (2, 2),
        "{said}"
    );
    other.finish("resume").json(7);
    let taken_over = world.finish(&["run", "--json", "--card", &run.id, "--agent-command", "true"]);
    assert_has(&taken_over.json(2)["reason"], "factory");
    world.git(&format!("switch --quiet {BRANCH}; echo more >a; git commit -qam Unproven"));
    assert_has(&run.finish("accept").json(1)["reason"], "no longer what was proven");
    run.assert_nothing_is_pushed();
    world.git(&format!("reset --quiet --hard {proven}"));
    assert_eq!(run.finish("accept").json(0)["head"], proven);
}
