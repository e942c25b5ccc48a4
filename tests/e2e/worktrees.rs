//! Subagents' worktrees, and the commands that list them and clear them away.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::rig::{World, assert_has, signal, wait_until};
use crate::subagents::{agent, delegate, heard, start_in, tool};

fn commit(file: &str, text: &str) -> String {
    format!("echo {text} >{file}; git add {file}; git commit -qm 'Write {file}'")
}

fn listed(world: &World, branch: &str) -> Value {
    let all = world.json(&["worktree", "list"]);
    all.as_array().unwrap().iter().find(|tree| tree["branch"] == branch).unwrap().clone()
}

fn path(world: &World, branch: &str) -> PathBuf {
    listed(world, branch)["path"].as_str().unwrap().into()
}

#[test]
fn three_subagents_write_at_once_and_each_tree_is_kept_however_it_ends() {
    let world = World::new();
    // None goes on until all three are at work.
    let meet = "touch $SHARED/$(git branch --show-current).here; until [ $(ls $SHARED/*.here | wc -l) = 3 ]; do sleep 0.02; done";
    let ping = tool("caller_ping", json!({ "message": "Which way?" }));
    let calls = [
        start_in("good", &format!("{}; {meet}; echo Built.", commit("one", "1"))),
        start_in("bad", &format!("date >two; {meet}; echo Broken.; exit 7")),
        start_in("lost", &format!("{}; date >more; {meet}; {ping}", commit("three", "3"))),
    ];
    let base = world.git("rev-parse HEAD");

    let heard = delegate(&world, &calls.join("; "));

    assert_eq!(heard.len(), 3, "{heard:?}");
    let (head, short) = (world.git("rev-parse good"), world.git("rev-parse --short good"));
    let facts = format!(
        "branch: good\npath: {}\nbase: {base}\nhead: {head}\ncommits: {short} Write one\n\
         changed files: one\nuncommitted files: none\nwould conflict: no",
        path(&world, "good").display()
    );
    assert_eq!(
        heard[0],
        format!("subagent-1 is done.\n\nIts worktree:\n{facts}\n\nIt says:\nBuilt.\n")
    );
    for part in ["subagent-2 failed.", "commits: none", "uncommitted files: two", "Broken."] {
        assert_has(&heard[1], part);
    }
    for part in ["subagent-3 asks for help", "changed files: three", "files: more", "Which way?"] {
        assert_has(&heard[2], part);
    }
    for (branch, file) in [("good", "one"), ("bad", "two"), ("lost", "more")] {
        assert!(path(&world, branch).join(file).exists());
    }
    assert_eq!(
        world.remote_git("branch --format='%(refname:short)'"),
        format!("{}\nmain", World::BRANCH)
    );
    assert_eq!(world.remote_git(&format!("diff --name-only main {}", World::BRANCH)), "done");
}

#[test]
fn a_worktree_starts_from_its_pinned_commit_with_listed_files_and_setup() {
    let config =
        "setup = 'cat .env >installed'\n[worktree]\ninclude = ['.env', 'keys/*.dev', 'absent']";
    let world = World::with_config(config);
    world.write(".gitignore", ".env\nkeys\ncache\n");
    world.commit_and_push("Ignore");
    [".env", "keys/a.dev", "keys/a.live", "cache"].iter().for_each(|file| world.write(file, "x"));
    let look = "echo $(find . -type f ! -name '.git*' | sort); cat README.md";
    let older =
        tool("subagent", json!({ "task": look, "worktree": { "branch": "old", "base": "main" } }));
    let first = format!(
        "{}; echo Loose. >README.md; date >loose; {}; {}; {older}",
        commit("committed", "1"),
        start_in("new", look),
        commit("later", "2")
    );

    let heard = delegate(&world, &first);

    assert_has(
        &heard[0],
        "./.env ./README.md ./committed ./conveyor.toml ./installed ./keys/a.dev\nA sample.",
    );
    assert_has(&heard[0], "uncommitted files: none");
    assert_has(&heard[1], "./README.md ./conveyor.toml");
}

#[test]
fn a_parent_can_read_and_merge_a_worktree_whose_subagent_can_write_nowhere_else() {
    let world = World::new();
    let task = format!("{}; touch {}/stray ../stray", commit("theirs", "1"), world.repo.display());
    let later = "cp $(sed -n 's/^path: //p' $SHARED/heard)/theirs copy; git merge -q side";

    world.build(&agent(&start_in("side", &task), later)).json(0);

    assert_eq!(heard(&world)[0].matches("Permission denied").count(), 2);
    assert_eq!(
        world.remote_git(&format!("diff --name-only main {}", World::BRANCH)),
        "copy\ntheirs"
    );
}

#[test]
fn a_link_in_place_of_a_worktrees_git_folder_opens_nothing_else() {
    let world = World::new();
    let swap = "d=$(git rev-parse --absolute-git-dir); mv $d $d.real; ln -s $HOME $d";
    let again = tool("subagent_resume", json!({ "id": "subagent-1", "message": "touch ~/stray" }));
    let later = format!("[ -e done ] || {again}; date >done");

    world.build(&agent(&start_in("side", swap), &later)).json(0);

    assert_has(&heard(&world)[1], "Permission denied");
    assert!(!world.home.join("stray").exists());
}

#[test]
fn a_conflict_is_foreseen_and_what_git_cannot_show_is_unknown() {
    let world = World::new();
    let wait = "until [ -e $SHARED/moved ]; do sleep 0.02; done";
    let first = [
        start_in("committed", &format!("{}; {wait}", commit("README.md", "theirs"))),
        start_in("loose", &format!("echo theirs >README.md; {wait}")),
        start_in("unlinked", "rm .git"),
        start_in("corrupt", "echo rubbish >$(git rev-parse --git-path index)"),
        format!("{}; touch $SHARED/moved", commit("README.md", "ours")),
    ];

    let heard = delegate(&world, &first.join("; "));

    heard[..2].iter().for_each(|result| assert_has(result, "would conflict: yes, in README.md"));
    assert_has(&heard[2], "head: unknown\ncommits: unknown\nchanged files: unknown\n");
    assert_has(
        &heard[3],
        "changed files: none\nuncommitted files: unknown\nwould conflict: unknown",
    );
    assert_eq!(listed(&world, "corrupt")["uncommitted"], "unknown");
    assert_eq!(world.json(&["worktree", "clean", "corrupt", "unlinked"])["removed"], json!([]));
}

#[test]
fn two_calls_for_one_branch_give_it_to_the_first() {
    let world = World::new();
    let [first, second] = ["side/one", "side"].map(|branch| start_in(branch, "true"));
    let calls = format!("{first}; ! {second} 2>$SHARED/refusal && ! {first}");
    assert_eq!(delegate(&world, &calls).len(), 1);
    assert_has(world.shared_text("refusal"), "the branch side is in use");
}

#[test]
fn a_failed_setup_is_the_result_and_resuming_tries_it_again_in_the_same_tree() {
    let world = World::with_config("setup = 'echo try >>tries; [ $(wc -l <tries) = 2 ]'");
    let again = tool("subagent_resume", json!({ "id": "subagent-1", "message": "echo Again." }));
    let later = format!("grep -q Again $SHARED/heard || {again}; date >done");

    world.build(&agent(&start_in("side", "echo Task."), &later)).json(0);

    let heard = heard(&world);
    assert_has(&heard[0], "The setup command");
    assert_has(&heard[1], "Task.\nAgain.");
}

#[test]
fn resuming_gives_up_nothing_that_clean_would_keep() {
    let world = World::with_config(
        r#"setup = '[ "$(git branch --show-current)" != notes ] || [ -e notes.tmp ]'"#,
    );
    world.write(".gitignore", "*.tmp\n");
    world.commit_and_push("Ignore");
    let resume = |id| tool("subagent_resume", json!({ "id": id, "message": "true" }));
    let later = format!(
        "[ $(grep -c '^From subagent' $SHARED/heard) != 2 ] || {{ {}; {}; {}; }}; date >done",
        World::pause("between"),
        resume("subagent-1"),
        resume("subagent-2")
    );
    let detach = format!("git switch -qd; {}", commit("one", "1"));
    let first = format!("{}; {}", start_in("notes", "true"), start_in("vanished", &detach));
    let run = world.start_build(&agent(&first, &later));

    world.wait_for_shared("between");
    world.write(path(&world, "notes").join("notes.tmp"), "A person's.");
    std::fs::remove_dir_all(path(&world, "vanished")).unwrap();
    world.release("between");

    run.finish().json(0);
    assert_has(&heard(&world)[1], "subagent-1 is done");
    assert_has(&heard(&world)[3], "its HEAD was on no branch");
    assert_has(world.git("log --all --oneline"), "Write one");
    assert_eq!(world.json(&["worktree", "clean"])["removed"], json!([]));
}

#[test]
fn a_half_made_worktree_is_made_again() {
    let world = World::new();
    world.write(".gitattributes", "README.md filter=slow\n");
    world.commit_and_push("Filter");
    let slow =
        format!("#!/bin/sh\n[ -e $SHARED/checkout ] || {{ {}; }}\ncat\n", World::pause("checkout"));
    world.write(world.root.join("bin/slow"), &slow);
    world.git("config filter.slow.smudge slow");
    let run = world.start_build(&agent(&start_in("side", "cat README.md"), "date >done"));

    world.wait_for_shared("checkout");
    assert_eq!(listed(&world, "side")["owner"], "subagent-1");
    let is_maker =
        |(_, environment): &(i32, String)| environment.contains("CONVEYOR_MODE=subagent\0");
    signal(world.processes().into_iter().find(is_maker).unwrap().0, libc::SIGKILL);

    run.finish().json(0);
    assert_has(
        &heard(&world)[0],
        "uncommitted files: none\nwould conflict: no\n\nIt says:\nA sample.",
    );
}

#[test]
fn clean_removes_only_what_nothing_would_miss_and_never_a_branch() {
    let world = World::with_config("setup = 'date >fetched.tmp; date >byproduct'");
    world.write(".gitignore", "*.tmp\n");
    world.commit_and_push("Ignore");
    let cases = [
        ("saved", commit("one", "1"), None),
        ("vanished", commit("one", "1"), None),
        ("loose", "date >new".to_owned(), Some("uncommitted files: new")),
        ("secret", "date >.env".to_owned(), Some("uncommitted files: .env")),
        ("notes", "date >notes.tmp".to_owned(), Some("after it was set up: notes.tmp")),
        // Other content, or within one second it would be the very commit that `saved` holds.
        ("detached", format!("git switch -qd; {}", commit("two", "2")), Some("no branch holds")),
        ("locked", "git worktree lock .".to_owned(), Some("it is locked")),
        (
            "hidden",
            "git update-index --assume-unchanged README.md; date >README.md".to_owned(),
            Some("overlook README.md"),
        ),
    ];
    let calls: Vec<_> = cases.iter().map(|(branch, task, _)| start_in(branch, task)).collect();
    delegate(&world, &calls.join("; "));
    std::fs::remove_dir_all(path(&world, "vanished")).unwrap();
    world.git("worktree add -q ../theirs -b theirs");
    let (branches, saved) = (world.git("for-each-ref refs/heads"), path(&world, "saved"));
    let elsewhere =
        world.command(&["worktree", "clean"]).current_dir(world.clone_as("other")).output();
    assert!(elsewhere.unwrap().status.success());
    assert_has(
        world.finish(&["worktree", "clean", "--dry-run"]).stdout,
        "Would remove the worktree of saved",
    );
    assert!(saved.exists());

    let cleaned = world.json(&["worktree", "clean"]);

    for (branch, _, why) in &cases {
        let list = cleaned[if why.is_some() { "kept" } else { "removed" }].as_array().unwrap();
        let fate =
            list.iter().find(|it| it["branch"] == *branch).unwrap_or_else(|| panic!("{cleaned}"));
        assert_eq!(PathBuf::from(fate["path"].as_str().unwrap()).exists(), why.is_some());
        assert_has(&fate["reason"], why.unwrap_or("null"));
    }
    assert_eq!(world.json(&["worktree", "clean", "--ignored"])["removed"][0]["branch"], "notes");
    assert_eq!(world.git("for-each-ref refs/heads"), branches);
    assert_eq!(world.git("worktree list").lines().count(), 7);
    assert_eq!(world.finish(&["worktree", "clean", "theirs"]).code, Some(2));
}

#[test]
fn clean_finds_work_where_git_status_does_not() {
    let world = World::new();
    let inner = format!(
        "git init -q lib; (cd lib; {}); git add lib; git commit -qm Lib",
        commit("one", "1")
    );
    let calls = [
        start_in("amended", &format!("{}; git commit -q --amend -m Better", commit("one", "1"))),
        start_in("inner", &inner),
        start_in("left", &format!("git switch -qd; {}; git switch -q left", commit("two", "2"))),
        start_in("strayed", &format!("git switch -qc other; {}", commit("three", "3"))),
    ];
    let heard = delegate(&world, &calls.join("; "));
    assert_has(&heard[3], "branch: strayed (but HEAD, with the work below, is on other)");

    let kept = world.json(&["worktree", "clean", "--ignored"])["kept"].take();

    assert_eq!(kept.as_array().unwrap().len(), 2, "{kept}");
    assert_eq!(kept[0]["reason"], "lib is a repository of its own");
    assert_has(&kept[1]["reason"], "no branch holds");
}

#[test]
fn clean_keeps_a_tree_that_is_in_use_and_a_resumed_subagent_gets_back_one_that_went() {
    let world = World::new();
    let resume = tool("subagent_resume", json!({ "id": "subagent-1", "message": "cat one" }));
    let later = format!("[ -e done ] || {{ {}; {resume}; date >done; }}", World::pause("between"));
    let task = format!("{}; cd /; {}", commit("one", "Kept."), World::pause("working"));
    let run = world.start_build(&agent(&start_in("side", &task), &later));
    let clean = || world.json(&["worktree", "clean"]);

    world.wait_for_shared("working");
    assert_eq!(clean()["kept"][0]["reason"], "a session is using it");
    let shell = crate::rig::Process::start(world.program("cat").current_dir(path(&world, "side")));
    world.release("working");
    wait_until("the person's program", || clean().to_string().contains("in use by cat"));
    drop(shell);
    assert_eq!(clean()["removed"][0]["branch"], "side");
    world.release("between");

    run.finish().json(0);
    assert_has(&heard(&world)[1], "It says:\nKept.");
}
