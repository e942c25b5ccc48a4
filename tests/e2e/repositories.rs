//! Repositories as people have them: each one works, or is refused up front with the cause.

use std::path::Path;

use axum::http::{HeaderMap, StatusCode, header};

use crate::publishing::{added_files, assert_failed_at, teammate_pushes};
use crate::rig::served::Served;
use crate::rig::{self, Process, World, assert_has, real_programs, wait_until};

const BRANCH: &str = World::BRANCH;
const WORK: &str = "echo mine >mine; echo more >>README.md";

/// In `dir`, with a base that moves: a run is interrupted, resumed and published, and the checkout
/// ends as it began.
#[track_caller]
fn assert_works_in(world: &World, dir: &Path) {
    let start = |what: &[&str], script: &str| {
        let args = [&["run", "--json", "--agent-command", script], what].concat();
        Process::start(world.command(&args).current_dir(dir))
    };
    let describe = "git rev-parse HEAD; git branch --show-current; git status --porcelain -uall";
    let before = world.sh_in(dir, describe);

    let script = format!("{WORK}; {}", World::pause("paused"));
    let mut run = start(&["Do the thing", "--mode", "building"], &script);
    wait_until("the agent's pause", || world.shared.join("paused").exists() || !run.is_running());
    run.signal(libc::SIGINT);
    run.finish().json(130);
    teammate_pushes(world, "main", "echo theirs >theirs");
    let ended = start(&["--card", "do-the-thing"], "test -e mine").finish();

    assert_eq!(ended.json(0)["outcome"], "pr_open");
    assert!(!ended.stderr.contains(".git/"), "a false alarm: {}", ended.stderr);
    assert_eq!(world.remote_git(&format!("diff --name-only main {BRANCH}")), "README.md\nmine");
    assert_eq!(world.sh_in(dir, describe), before);
}

/// A test for each way to prepare a checkout. The script runs in the world's own, and ends in the
/// folder to work in.
macro_rules! works {
    ($($(#[$attribute:meta])* $name:ident: $script:expr;)+) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            let world = World::new();
            let dir = world.sh_in(&world.repo, &format!("{{ {}\n}} >&2; pwd", $script));
            assert_works_in(&world, Path::new(&dir));
        }
    )+};
}

works! {
    a_linked_worktree_works: "git worktree add ../linked; cd ../linked";
    a_sparse_checkout_works: "mkdir in out; touch in/a out/b; git add -A; git commit -m Two
        git push origin main; git sparse-checkout set --sparse-index in";
    #[ignore = "needs real programs"]
    a_reftable_repository_works:
        "cd ..; git clone --ref-format=reftable origin.git table; cd table";
    a_sha256_repository_works: "rm -rf .git ../origin.git
        git init --object-format=sha256 -b main; git init --object-format=sha256 -b main --bare ../origin.git
        git remote add origin ../origin.git; git add -A; git commit -m Start; git push origin main";
    a_path_with_spaces_quotes_and_accents_works:
        r#"cd ..; git clone origin.git "it's a \"café\" \$x"; cd it*"#;
    a_subfolder_reached_through_a_link_works:
        "mkdir sub; touch sub/a; git add -A; git commit -m Sub; git push origin main
        ln -s repo/sub ../link; cd ../link";
    a_subfolder_that_the_base_lacks_works:
        "git switch -c topic; mkdir sub; touch sub/a; git add -A; git commit -m Sub; cd sub";
    a_checkout_whose_git_folder_is_elsewhere_works:
        "cd ..; git clone --separate-git-dir=elsewhere origin.git apart; cd apart";
    a_single_branch_clone_of_another_branch_works: "git push origin main:other; cd ..
        git clone --depth=1 --branch=other file://$PWD/origin.git single; cd single";
    a_local_base_with_commits_of_its_own_works: "touch local; git add -A; git commit -m Local";
    a_hook_that_fails_after_a_switch_does_no_harm:
        "ln -s /bin/false .git/hooks/post-checkout; ln -s /bin/false .git/hooks/post-merge";
    a_detached_head_works: "git switch --detach";
    a_remote_not_called_origin_works: "git remote rename origin upstream";
    packed_refs_and_a_split_index_work:
        "git pack-refs --all; git config core.splitIndex true; git update-index --split-index";
    a_tag_with_the_name_of_a_branch_works: "git tag main; git tag conveyor/do-the-thing";
    settings_that_change_what_git_prints_work: "git config status.showUntrackedFiles no
        git config color.ui always; git config color.diff always; git config diff.external false
        git config status.relativePaths true; git config log.showSignature true";
    settings_that_change_what_git_does_work: "git config merge.ff only; git config core.fileMode false
        git config push.default nothing; git config core.autocrlf true; git config core.safecrlf true
        git config fetch.prune true; git config user.useConfigOnly true
        git config branch.conveyor/do-the-thing.mergeOptions --no-commit";
}

#[test]
fn a_shallow_clone_is_deepened_and_a_full_one_stays_full() {
    for depth in ["--depth=1", ""] {
        let world = World::new();
        teammate_pushes(&world, "main", "touch second");
        world.sh_in(&world.root, &format!("git clone -q {depth} file://$PWD/origin.git clone"));
        teammate_pushes(&world, "main", "touch third");

        assert_works_in(&world, &world.root.join("clone"));

        assert_eq!(world.git("-C ../clone rev-parse --is-shallow-repository"), "false");
    }
}

#[test]
fn a_partial_clone_works_though_the_agent_cannot_read_the_key_that_fetches_its_files() {
    let world = World::with_config("[forge]\nkind = 'git'");
    world.write(world.home.join(".ssh/key"), "");
    world.write(
        "../ssh",
        "#!/bin/sh\ncat ~/.ssh/key && for last; do :; done && exec sh -c \"$last\"\n",
    );
    let clone = "git -C origin.git config uploadpack.allowFilter true
        git config --global core.sshCommand $PWD/ssh
        git clone -q --filter=blob:none localhost:$PWD/origin.git partial";
    world.sh_in(&world.root, clone);
    teammate_pushes(&world, "main", "echo newer >README.md");

    assert_works_in(&world, &world.root.join("partial"));
}

#[test]
fn files_with_odd_names_are_committed_under_those_names() {
    let world = World::new();
    let script = r#"touch -- -rf '*' ':(glob)x' 'a "b" c' 'é' "$(printf 'line\nbreak')" "$(printf 'z\377')"
        rm README.md; mkdir README.md; touch README.md/inside"#;

    world.build(script).json(0);

    let names =
        ["*", "-rf", ":(glob)x", "README.md/inside", "a \"b\" c", "line\nbreak", "z\u{fffd}", "é"];
    assert_eq!(added_files(&world, BRANCH), names);
    assert_eq!(world.git("status --short --branch"), "## main");
}

#[test]
fn a_missing_identity_gets_a_fallback_and_a_configured_one_is_kept() {
    for (identity, author) in [
        ("", "conveyor-agent <conveyor-agent@localhost>"),
        ("[user]\nname = Ada\nemail = ada@example.invalid\n", "Ada <ada@example.invalid>"),
    ] {
        let world = World::new();
        world.write(world.home.join(".gitconfig"), identity);
        let settings = world.git("config --list");

        world.build("touch a; git add a; git commit -qm Agent; touch b").json(0);

        let authors = world.remote_git(&format!("log --format='%an <%ae>' main..{BRANCH}"));
        assert_eq!(authors, [author; 2].join("\n"));
        assert_eq!(world.git("config --list"), settings);
    }
}

#[test]
fn a_signer_that_hangs_is_timed_out_and_nothing_unsigned_is_pushed() {
    let world = World::new();
    world.set("CONVEYOR_GIT_TIMEOUT", "3s");
    world.write("../signer", "#!/bin/sh\nexec sleep 1000\n");
    world.sh_in(&world.repo, "git config commit.gpgsign true; git config gpg.program ../signer");

    assert_failed_at(&world.build(WORK).json(1), "commit", "did not finish in 3s");

    assert_eq!(world.remote_git("branch --format='%(refname:short)'"), "main");
    assert_eq!(world.git(&format!("show refs/conveyor/wip/{BRANCH}:mine")), "mine");
    assert_eq!(world.processes(), []);
}

#[test]
#[ignore = "needs real programs"]
fn every_pushed_commit_is_signed_with_a_key_that_the_agent_cannot_read() {
    let world = World::new();
    let configure = "mkdir .ssh; ssh-keygen -qt ed25519 -N '' -f .ssh/key
        echo test@example.invalid $(cat .ssh/key.pub) >signers
        git config --global gpg.format ssh; git config --global user.signingKey ~/.ssh/key
        git config --global gpg.ssh.allowedSignersFile ~/signers
        git config --global commit.gpgsign true";
    world.sh_in(&world.home, configure);
    world.set("CONVEYOR_SNAPSHOT_INTERVAL", "100ms");
    let board = Served::start(&world);
    let launch = board.new_card(&world, "building");
    let commit = "cp ~/.ssh/key stolen; touch a; git add a; git commit -qm Agent; touch b";

    // The snapshot puts the agent's unsigned commit on the remote first.
    let _pod = launch.start_pod(&world, "pod", &format!("{commit}; {}", World::pause("paused")));
    wait_until("a snapshot", || world.remote_git("log --all --format=%s").contains("Agent"));
    teammate_pushes(&world, "main", "touch theirs");
    world.release("paused");

    launch.wait_for_card(&world, "ReviewPR", |card| card["status"] == "ReviewPR");
    assert_eq!(world.remote_git(&format!("log --format=%G? main..{BRANCH}")), "G\nG\nG");
    assert_eq!(added_files(&world, BRANCH), ["a", "b", "theirs"]);
}

#[test]
fn a_remote_that_asks_for_a_password_is_refused_and_never_waited_for() {
    let challenge = async || (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Basic")]);
    let (address, _server) = rig::serve(axum::Router::new().fallback(challenge));
    let world = World::new();
    world.git(&format!("remote set-url origin http://{address}/repo.git"));

    assert_has(&world.build(WORK).json(2)["reason"], "credential helper");

    world.write("../askpass", "#!/bin/sh\nexec sleep 1000\n");
    world.set("GIT_ASKPASS", world.root.join("askpass"));
    world.set("CONVEYOR_GIT_TIMEOUT", "1s");
    assert_has(&world.build(WORK).json(2)["reason"], "did not finish in 1s");
    assert_eq!(world.processes(), []);
}

#[test]
fn a_forge_token_is_offered_to_the_remote_only_where_git_has_no_login_of_its_own() {
    let (sender, offers) = std::sync::mpsc::channel();
    let challenge = async move |headers: HeaderMap| {
        headers.get(header::AUTHORIZATION).map(|offer| sender.send(offer.clone()));
        (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Basic")])
    };
    let (address, _server) = rig::serve(axum::Router::new().fallback(challenge));
    let world = World::new();
    world.git(&format!("remote set-url origin http://{address}/repo.git"));
    world.set("GITEA_TOKEN", "lent");

    for login in ["x-access-token:lent", "ada:own"] {
        world.build(WORK).json(2);

        let expected =
            format!("Basic {}", world.sh_in(&world.root, &format!("printf {login} | base64")));
        let offered: Vec<_> = offers.try_iter().collect();
        assert!(
            !offered.is_empty() && offered.iter().all(|offer| offer == &expected),
            "{offered:?}"
        );
        world.git("config credential.helper '!echo username=ada; echo password=own; :'");
    }
}

#[test]
fn with_no_remote_the_pull_request_is_a_local_branch() {
    let world = World::new();
    world.git("remote remove origin");

    let report = world.build(WORK).json(0);

    assert_eq!(report["outcome"], "pr_open");
    assert_eq!(report["head"], world.git(&format!("rev-parse {BRANCH}")));
    assert_eq!(world.git(&format!("diff --name-only main {BRANCH}")), "README.md\nmine");
    assert_eq!(world.git("status --short --branch"), "## main");
}

#[test]
fn a_repository_with_no_commit_is_refused() {
    let world = World::without_repository();
    world.git("init --quiet");

    assert_has(&world.build(WORK).json(2)["reason"], "no commit yet");
}

/// A world whose `lib` is a submodule with the file `version`.
fn with_submodule(config: &str) -> World {
    let world = World::with_config(config);
    let add = "git config --global protocol.file.allow always
        git init -q ../lib; cd ../lib; echo 1 >version; git add -A; git commit -qm One
        cd ../repo; git submodule -q add ../lib";
    world.sh_in(&world.repo, add);
    world.commit_and_push("Add a submodule");
    world
}

fn bump_submodule(world: &World, version: u32) {
    world.sh_in(&world.root, &format!("cd lib; echo {version} >version; git commit -qam Next"));
    teammate_pushes(world, "main", "git submodule -q update --init --remote");
}

#[test]
fn a_submodule_follows_the_base_and_the_pull_request_does_not_turn_it_back() {
    let world = with_submodule("gates = ['cat lib/version >>$SHARED/seen']");
    bump_submodule(&world, 2);
    let script = format!("cat lib/version >>$SHARED/seen; {WORK}; {}", World::pause("paused"));
    let run = world.start_build(&script);
    world.wait_for_shared("paused");
    bump_submodule(&world, 3);
    world.release("paused");

    run.finish().json(0);

    assert_eq!(world.shared_text("seen"), "2\n3\n");
    assert_eq!(world.remote_git(&format!("diff --name-only main {BRANCH}")), "README.md\nmine");
    assert_eq!(world.git("status --short --branch"), "## main");
}

#[test]
fn a_submodule_that_cannot_follow_the_base_is_named_and_not_turned_back() {
    let world = with_submodule("");
    bump_submodule(&world, 2);
    world.sh_in(&world.root, "mv lib gone");

    world.build(WORK).json(0);

    assert_eq!(world.remote_git(&format!("diff --name-only main {BRANCH}")), "README.md\nmine");
    assert_has(world.chat("do-the-thing"), "lib (a submodule that needs");
}

#[test]
fn a_submodule_that_the_agent_moves_forward_is_committed() {
    let world = with_submodule("");
    world.sh_in(&world.root, "cd lib; git commit -q --allow-empty -m Next");

    world.build("git submodule update --remote").json(0);

    assert_eq!(world.remote_git(&format!("diff --name-only main {BRANCH}")), "lib");
    assert_eq!(world.git("status --short --branch"), "## main");
}

#[test]
fn edits_inside_a_submodule_are_named_and_left_where_they_are() {
    let world = with_submodule("");

    let ended = world.build(&format!("{WORK}; echo edited >lib/version"));

    ended.json(0);
    assert_has(world.chat("do-the-thing"), "lib (edits inside a submodule)");
    assert_has(ended.stderr, "The checkout stays as it is");
    assert_eq!(world.sh_in(&world.repo, "cat lib/version"), "edited");
}

/// Has a pod with an empty workspace take a card to its pull request.
fn build_in_pod(world: &World, script: &str) -> Served {
    let board = Served::start(world);
    let launch = board.new_card(world, "building");
    let pod = launch.start_pod(world, "pod", script);
    let status = wait_for_rest(&pod);
    assert_eq!(world.card(&launch.card)["status"], "ReviewPR", "{status}");
    board
}

fn wait_for_rest(pod: &Process) -> String {
    rig::wait_for("the pod at rest", || {
        let at_rest = |line: &&str| line.contains("Dormant") || line.contains("Failed");
        pod.stderr().lines().find(at_rest).map(str::to_owned)
    })
}

#[test]
fn a_pod_clones_an_empty_workspace_with_its_submodules() {
    let world = with_submodule("");

    build_in_pod(&world, "cp lib/version mine");

    assert_eq!(world.remote_git(&format!("show {BRANCH}:mine")), "1");
}

#[test]
fn a_pod_clones_a_sha256_repository() {
    let world = World::without_repository();
    let make = "git init -q --object-format=sha256 -b main; git remote add origin ../origin.git
        git init -q --object-format=sha256 -b main --bare ../origin.git; touch README.md";
    world.sh_in(&world.repo, make);
    world.commit_and_push("Start");

    build_in_pod(&world, "touch mine");

    assert_eq!(added_files(&world, BRANCH), ["mine"]);
}

#[test]
fn lfs_that_is_not_set_up_is_refused() {
    let world = World::new();
    world.write(".gitattributes", "*.bin filter=lfs diff=lfs merge=lfs -text\n");
    world.commit_and_push("Use LFS");

    assert_has(&world.build(WORK).json(2)["reason"], "git lfs install");
}

#[test]
#[ignore = "needs real programs"]
fn lfs_files_are_fetched_and_pushed_locally_and_in_a_pod() {
    for in_pod in [false, true] {
        let world = World::new();
        world.install("git-lfs", real_programs().join("conda/bin/git-lfs"));
        let track = "git remote set-url origin file://$(dirname $PWD)/origin.git
            git lfs install; git lfs track '*.bin'; echo old >old.bin";
        world.sh_in(&world.repo, track);
        world.commit_and_push("Use LFS");
        let script = "cat old.bin old.bin >new.bin";

        let board = in_pod.then(|| build_in_pod(&world, script));
        if board.is_none() {
            world.build(script).json(0);
        }

        assert_has(world.remote_git(&format!("show {BRANCH}:new.bin")), "oid sha256:");
        let read =
            format!("git clone -qb {BRANCH} file://$PWD/origin.git check; cat check/new.bin");
        assert_eq!(world.sh_in(&world.root, &read), "old\nold");
        let chat = world.chat("do-the-thing");
        assert!(!chat.contains("hooks"), "a false alarm: {chat}");
    }
}
