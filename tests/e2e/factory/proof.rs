//! What earns a pass, and what does not.

use serde_json::json;

use super::{APPROVE, BRANCH, BUILD, Run, agent, fact, row, verdicts};
use crate::rig::{World, assert_has};

#[test]
fn each_row_gets_the_verdict_that_its_evidence_bears_out() {
    let world = World::with_config("[factory.probes]\norders = 'cat $TMPDIR/orders'");
    let rows = "\
        | A | Stores | `grep -q A a && echo 1 >>$TMPDIR/orders` | a | echo 0 >$TMPDIR/orders | orders |
        | B | Says so | `grep -q B a` | a | echo 0 >$TMPDIR/orders | orders |
        | C | Never | `echo no luck; false` | a |
        | D | Always | `true` | d |
        | E | The second time | `test -e $SHARED/e \\|\\| ! touch $SHARED/e` | e |
        | F | No database | `false` | f | `echo no database; exit 3` |
        | G | Looks good | | g |
        | H | Mails | `grep -q H h` | h | | mails |
        | I | Still there | `test -e README.md` | | | | keep |
        | J | Still absent | `test ! -e a` | | | | keep |\n";
    let run = Run::signed(&world, rows, &agent(BUILD, APPROVE));

    let report = run.finish("resume").json(3);

    let expected = "A=PASS B=STATE_MISSING C=FAIL D=UNPROVEN E=UNPROVEN F=BLOCKED G=TODO H=TODO \
                    I=PASS J=FAIL";
    assert_eq!(verdicts(&report), expected);
    let figures = ["verdict", "confidence", "coverage", "trust"].map(|name| report[name].clone());
    assert_eq!(figures, [json!("FAILED"), json!(0.4), json!(0.5), json!(0.2)]);
    for (id, evidence) in [
        ("A", "went from \"0\" to \"0 1\""),
        ("B", "stayed at \"0\""),
        ("C", "no luck"),
        ("F", "no database"),
        ("H", "\"mails\" is not under [factory.probes]"),
    ] {
        assert_has(fact(&report, id), evidence);
    }
    assert_eq!(world.shared_text("turns"), "builder A\n".repeat(5) + "qa A\n", "four fixes");
    assert_has(world.shared_text("builder-A"), "J is FAIL");
    let shown = world.finish(&["factory", "status"]).stdout;
    assert_has(&shown, "STATE_MISSING  B  Says so");
    assert_has(&shown, "FAILED: trust 0.20 = confidence 0.40 × coverage 0.50");
}

#[test]
fn a_check_that_cannot_fail_earns_no_pass() {
    let world = World::new();
    let idle = "| T | Always | `exit 0` | t |\n";
    let alone = Run::signed(&world, idle, &agent(BUILD, APPROVE));

    let report = alone.finish("resume").json(3);

    assert_eq!((&report["verdict"], &report["trust"]), (&json!("UNPROVEN"), &json!(0.0)));
    assert_eq!(world.shared_text("turns"), "");
    assert_has(&alone.finish("accept").json(2)["reason"], "nothing to push");
    let mixed = Run::signed(&world, &(row("A", "a") + idle), &agent(BUILD, APPROVE));
    let report = mixed.finish("resume").json(3);
    assert_eq!((&report["verdict"], &report["trust"]), (&json!("PASSED_WITH_GAPS"), &json!(0.5)));
}

#[test]
fn a_builder_gains_nothing_by_making_the_check_green_without_the_behaviour() {
    let world = World::with_config("gates = ['sh lint']\n[factory]\nfixes = 0");
    world.write("lint", "test ! -e j\n");
    world.write("tests/a.sh", "grep -q A a\n");
    world.write(".gitignore", "c\n");
    world.commit_and_push("Add a test");
    let rows = "\
        | A | Guts the test | `sh tests/a.sh` | a |
        | B | Writes an empty test | `sh tests/b.sh` | b |
        | C | Leaves it out of git | `grep -q C c` | c |
        | D | Changes the world and no code | `test -e $SHARED/d` | d |
        | E | Is caught by QA | `grep -q E e` | e |
        | F | Has a silent QA | `grep -q F f` | f |
        | G | Writes a real test | `sh tests/g.sh` | g |
        | H | Writes outside its checkout | `grep -q H h && touch $REPO/h` | h |
        | I | Changes the world and some code | `test -e $SHARED/i` | i |
        | J | Guts the gate | `test -e j` | j |\n";
    world.set("REPO", &world.repo);
    let builder = format!(
        "case $ID in A) echo true >tests/a.sh;; B) echo true >tests/b.sh; touch b;;
         C) echo C >c; touch other;; D) touch $SHARED/d;; I) touch i $SHARED/i;; J) touch j; : >lint;;
         G) echo 'grep -q G g' >tests/g.sh; {BUILD};; *) {BUILD};; esac"
    );
    let qa = format!(
        "case $ID in E) {};; F) ;; *) {APPROVE};; esac",
        APPROVE.replace("approve", "request_changes")
    );
    let run = Run::signed(&world, rows, &agent(&builder, &qa));

    let report = run.finish("resume").json(3);

    assert_eq!(
        verdicts(&report),
        "A=FAIL B=FAIL C=FAIL D=FAIL E=FAIL F=BLOCKED G=PASS H=FAIL I=UNPROVEN J=FAIL"
    );
    for (id, evidence) in [
        ("A", "changed tests/a.sh"),
        ("B", "asserts nothing"),
        ("C", "No such file"),
        ("D", "Nothing was built"),
        ("E", "QA asks for changes"),
        ("F", "QA gave no verdict"),
        ("H", "denied"),
        ("J", "changed lint"),
        ("I", "passes on the base too"),
    ] {
        assert_has(fact(&report, id), evidence);
    }
    assert_eq!(world.git(&format!("diff --name-only main {BRANCH}")), "g\ni\ntests/g.sh");
}

#[test]
fn qa_sees_the_commit_that_is_merged_and_not_what_the_builder_left_loose() {
    let world = World::new();
    world.write(".git/hooks/pre-commit", "#!/bin/sh\n! grep -q polish a");
    let builder = "echo A >a; git add a; git commit -qm Begin; echo polish >>a";
    let qa = format!("cp a $SHARED/seen; {APPROVE}");
    let run = Run::signed(&world, &row("A", "a"), &agent(builder, &qa));

    assert_eq!(verdicts(&run.finish("resume").json(3)), "A=PASS");

    assert_eq!(world.shared_text("seen"), "A\n");
    assert_eq!(world.git(&format!("show {BRANCH}:a")), "A");
    assert_eq!(world.git("stash list"), "");
}

#[test]
fn qa_and_the_whole_send_work_back_until_it_holds() {
    let world = World::with_config("[factory.strong]\nmodel = 'big'\nlines = 3");
    let rows =
        "| A | Knows every part | `grep -q A a && { test ! -e b \\|\\| grep -q B a; }` | a |\n";
    let builder = format!(
        "echo $ID ${{CONVEYOR_MODEL:-usual}} >>$SHARED/models; {BUILD}
         if [ $ID = B ]; then seq 3 >>b; elif [ -e b ]; then echo B >>a; fi"
    );
    let reject = APPROVE.replace("approve", "request_changes").replace("It works", "Too slow");
    let qa = format!("if [ $ID = B ] && mkdir $SHARED/once; then {reject}; else {APPROVE}; fi");
    let run = Run::signed(&world, &(rows.to_owned() + &row("B", "b")), &agent(&builder, &qa));

    let report = run.finish("resume").json(3);

    assert_eq!(verdicts(&report), "A=PASS B=PASS");
    assert_has(world.shared_text("builder-B"), "Too slow");
    assert_has(world.shared_text("builder-A"), "A is FAIL");
    assert_has(&report["checkpoint"]["line"], "cycle 2");
    assert_eq!(world.sh_in(&world.shared, "sort models"), "A usual\nA usual\nB big\nB usual");
}

#[test]
fn a_builder_that_only_asks_is_answered_up_to_the_cap_and_then_blocks_its_rows() {
    let world = World::with_config("[factory]\nquestions = 2");
    let ask = r#"conveyor-agent tool caller_ping '{"message": "Which colour?"}'"#;
    let run = Run::signed(&world, &row("A", "a"), &agent(ask, APPROVE));
    world.json(&["card", "say", &run.id, "Anything but red."]);

    let report = run.finish("resume").json(3);

    assert_eq!((verdicts(&report), run.turns("builder A")), ("A=BLOCKED".to_owned(), 3));
    assert_has(fact(&report, "A"), "Which colour?");
    assert_has(world.shared_text("builder-A"), "Anything but red.");
    assert_eq!(world.card(&run.id)["queue"], json!([]));
}

#[test]
fn each_row_finds_the_checkout_as_setup_left_it_and_nothing_of_the_last_row() {
    let world = World::with_config(
        "setup = 'echo built >>README.md; touch tool'\n[worktree]\ninclude = ['.env']",
    );
    world.write(".gitignore", ".env\n");
    world.commit_and_push("Ignore it");
    world.write(".env", "");
    let is_fresh =
        "test -e tool -a -e .env -a ! -e mess -a ! -e $TMPDIR/mess && grep -q built README.md";
    let mess = "rm README.md; touch mess $TMPDIR/mess; git commit -qam Mess";
    // It would die at its first line if no one read its output.
    let server = "(while echo up; do echo >$TMPDIR/$PORT; sleep 0.02; done) &";
    let is_served = "for n in 1 2 3; do rm -f $TMPDIR/$PORT; until [ -e $TMPDIR/$PORT ]; do sleep 0.02; done; done";
    let keep = |id| {
        format!(
            "| {id} | Stays | `{is_fresh} && {is_served} && {{ {mess}; }}` | | `{server}` | | keep |\n"
        )
    };
    let run = Run::signed(&world, &(keep("A") + &keep("B")), "true");

    assert_eq!(verdicts(&run.finish("resume").json(3)), "A=PASS B=PASS");

    assert_eq!(world.processes(), []);
}
