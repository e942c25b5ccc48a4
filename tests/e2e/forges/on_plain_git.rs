//! Plain git, where a remote is all that there is.

use conveyor_agent::forge::Forge;
use conveyor_agent::protocol::forge::{Checks, Merge, PullState};

use super::bench::{BRANCH, Server, assert_fails, assert_held, on_plain_git, plain_at};
use crate::rig::World;

/// Puts a script before the real git, which it can call as `$git`.
fn wrap_git(world: &World, script: &str) {
    let (path, git) = (world.root.join("bin/git"), which::which("git").unwrap());
    std::fs::remove_file(&path).unwrap();
    world.write(path, &format!("#!/bin/sh\ngit={}\n{script}\nexec $git \"$@\"\n", git.display()));
}

#[test]
fn git_runs_only_for_commits_and_fetches_only_when_one_has_moved() {
    on_plain_git(async |bench| {
        bench.push(BRANCH, "new.txt", "One.\n");
        wrap_git(&bench.world, "echo \"$*\" >>$SHARED/calls");
        let number = bench.open(BRANCH, "main", "Title", "").await.unwrap().number;
        bench.edit(number, "Other", "").await.unwrap();
        bench.add_labels(number, &["delicate".into()]).await.unwrap();
        bench.comment(number, "Hello.").await.unwrap();
        assert_eq!(bench.world.shared_text("calls"), "");
        let pull = bench.pull(number).await.unwrap();
        bench.world.write(bench.world.shared.join("calls"), "");
        assert_eq!(bench.pull(number).await.unwrap(), pull);
        let calls = bench.world.shared_text("calls");
        assert!(calls.contains("ls-remote") && calls.lines().count() == 1, "{calls}");
    });
}

#[test]
fn a_check_counts_only_while_the_base_is_where_it_was() {
    on_plain_git(async |bench| {
        let pull = bench.propose().await;
        bench.server.report_ci(&pull, true);
        let run = bench.checks(&pull).await.unwrap().runs.remove(0);
        assert_eq!(bench.job_log(&run).await.unwrap().unwrap(), "passed: true");
        let base = bench.push("main", "other.txt", "Meanwhile.\n");
        assert_eq!(bench.checks(&pull).await.unwrap(), Checks::default());
        assert_eq!(bench.merge(pull.number, &pull.head).await.unwrap(), Merge::NotYet);
        bench.server.plain.record_check(pull.number, &pull.head, &base, true, "").unwrap();
        assert_eq!(bench.job_log(&run).await.unwrap(), None);
        // The mirror is only a cache.
        std::fs::remove_dir_all(bench.world.state.join("mirrors")).unwrap();
        assert_eq!(bench.merge_settled(&pull).await, Merge::Done { commit: bench.main() });
        assert_eq!(
            bench.world.remote_git("ls-tree --name-only main new.txt other.txt"),
            "new.txt\nother.txt"
        );
    });
}

#[test]
fn a_branch_or_a_base_that_moves_just_before_the_push_is_not_merged_over() {
    on_plain_git(async |bench| {
        let (world, pull) = (&bench.world, bench.propose().await);
        let race = "unset GIT_DIR; cd $SHARED/../origin.git; branch=$(cat $SHARED/race); \
            rm $SHARED/race; $git update-ref refs/heads/$branch \
            $($git commit-tree -m Race -p $branch $branch^{tree})";
        wrap_git(world, &format!("case $* in *--atomic*) ({race});; esac"));
        for (branch, answer) in [("main", Merge::NotYet), (BRANCH, Merge::HeadMoved)] {
            world.write(world.shared.join("race"), branch);
            assert_eq!(bench.merge(pull.number, &pull.head).await.unwrap(), answer);
            assert_eq!(world.remote_git("log -1 --format=%s main"), "Race");
        }
    });
}

#[test]
fn a_checkouts_hooks_and_settings_are_not_run_and_its_current_branch_is_left_alone() {
    on_plain_git(async |bench| {
        let (world, start) = (&bench.world, bench.main());
        let head = bench.push(BRANCH, "new.txt", "One.\n");
        world.git("checkout -q main");
        let script = "#!/bin/sh\necho $0 >>$SHARED/ran\n";
        for hook in ["pre-receive", "update", "post-receive", "reference-transaction", "other"] {
            world.write(format!(".git/hooks/{hook}"), script);
        }
        let objects = world.origin.join("objects");
        world.write(".git/objects/info/alternates", &format!("{}\n", objects.display()));
        for setting in ["core.alternateRefsCommand", "core.fsmonitor"] {
            world.git(&format!("config {setting} $PWD/.git/hooks/other"));
        }
        world.git("config receive.denyCurrentBranch updateInstead; git config core.bare true");

        for url in [format!("file://{}", world.repo.display()), ".".into(), ".git".into()] {
            let plain = plain_at(world, url);
            let number = plain.open(BRANCH, "main", "Title", "").await.unwrap().number;
            assert_held(plain.merge(number, &head).await.unwrap(), "main is checked out");
        }
        assert_eq!(world.git("rev-parse main"), start);

        world.write(".git/HEAD", &format!("ref: refs/heads/{BRANCH}\n"));
        let plain = plain_at(world, &world.repo);
        let number = plain.open(BRANCH, "main", "Title", "").await.unwrap().number;
        let merged = plain.merge(number, &head).await.unwrap();
        assert_eq!(merged, Merge::Done { commit: world.git("rev-parse main") });
        assert_eq!(world.shared_text("ran"), "");
    });
}

#[test]
fn a_merge_has_the_persons_identity_or_else_a_fallback_and_is_never_quietly_unsigned() {
    on_plain_git(async |bench| {
        let mut pulls = Vec::new();
        for branch in ["one", "two"] {
            bench.push(branch, branch, "Text.\n");
            let number = bench.open(branch, "main", "Title", "").await.unwrap().number;
            pulls.push(bench.pull(number).await.unwrap());
        }
        let config = bench.world.home.join(".gitconfig");
        bench.merge_settled(&pulls[0]).await;
        bench.world.write(&config, "[commit]\ngpgsign\n[gpg]\nprogram = false\n");
        assert_fails(bench.merge(pulls[1].number, &pulls[1].head).await, "sign", true);
        bench.world.write(&config, "");
        bench.merge_settled(&pulls[1]).await;
        let authors = bench.world.remote_git("log --first-parent --merges --format=%an main");
        assert_eq!(authors, "conveyor-agent\nTest");
    });
}

#[test]
fn a_fast_forward_is_a_merge_even_if_the_branch_is_gone_before_anyone_looked() {
    on_plain_git(async |bench| {
        let head = bench.push(BRANCH, "new.txt", "One.\n");
        let number = bench.open(BRANCH, "main", "Title", "").await.unwrap().number;
        bench.server.plain.record_head(number, &head).unwrap();
        bench.world.git(&format!("checkout -qB main; git push -q origin ':{BRANCH}'"));
        bench.push("main", "later.txt", "Later.\n");
        assert_eq!(bench.pull(number).await.unwrap().state, PullState::Merged { commit: head });
    });
}

#[test]
fn several_boards_can_make_and_fill_one_mirror_at_once() {
    on_plain_git(async |bench| {
        let head = bench.push(BRANCH, "new.txt", "One.\n");
        let look = async |_| {
            let plain = plain_at(&bench.world, &bench.world.origin);
            let number = plain.open(BRANCH, "main", "Title", "").await.unwrap().number;
            plain.pull(number).await.unwrap()
        };
        for pull in futures_util::future::join_all((0..6).map(look)).await {
            assert_eq!((&pull.head, pull.conflicts), (&head, Some(false)));
        }
    });
}

#[test]
fn a_shallow_checkout_and_one_with_sha256_ids_can_be_merged_in() {
    on_plain_git(async |bench| {
        let world = &bench.world;
        bench.push("main", "more.txt", "More.\n");
        for (name, make) in [
            ("shallow", "git clone -q --depth 1 file://$PWD/origin.git"),
            ("sha256", "git init -q -b main --object-format=sha256"),
        ] {
            let commit = "git commit -q --allow-empty -m";
            let work = format!("{commit} Base; git checkout -qb work; {commit} Work");
            let script =
                format!("rm -rf state; {make} {name}; cd {name}; {work}; git rev-parse HEAD");
            let (head, checkout) = (world.sh_in(&world.root, &script), world.root.join(name));
            let plain = plain_at(world, &checkout);
            let number = plain.open("work", "main", "Title", "").await.unwrap().number;
            let merged = plain.merge(number, &head).await.unwrap();
            assert_eq!(merged, Merge::Done { commit: world.git_in(&checkout, "rev-parse main") });
        }
    });
}

#[test]
fn what_plain_git_cannot_do_is_said() {
    on_plain_git(async |bench| {
        let world = &bench.world;
        assert_fails(bench.issue("issues/1").await, "plain git has no issues", false);
        assert_fails(bench.open("--all", "main", "Title", "").await, "two branches", false);
        assert_fails(plain_at(world, "nowhere").check_access().await, "nowhere", true);
        bench.push(BRANCH, "new.txt", "One.\n");
        let number = bench.open(BRANCH, "main", "Title", "").await.unwrap().number;
        wrap_git(
            world,
            "case $* in *version) echo git version 2.34.1; exit;; *merge-tree*) exit 129;; esac",
        );
        assert_fails(bench.check_access().await, "needs git 2.38", false);
        assert_fails(bench.pull(number).await, "needs git 2.38", false);
    });
}
