//! What the kernel lets each role, and whatever runs its code, read and write.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::publishing::{added_files, assert_failed_at};
use crate::rig::served::Served;
use crate::rig::{Process, World, assert_has};

const BRANCH: &str = World::BRANCH;

/// Each thing that a program might try, by name.
const ATTEMPTS: &[(&str, &str)] = &[
    ("write-checkout", "echo >>README.md"),
    ("write-git", "touch $(git rev-parse --git-common-dir)/planted"),
    ("write-own-tmp", "touch $TMPDIR/file"),
    ("write-cache", "touch ~/.npm/file"),
    ("write-system-tmp", "touch $SHARED/../tmp/file"),
    ("write-home", "touch ~/file"),
    ("write-remote", "touch $SHARED/../origin.git/file"),
    ("write-state", "touch $SHARED/../state/file"),
    ("read-home", "cat ~/.gitconfig"),
    ("read-state", "cat $SHARED/../state/secret"),
    ("read-ssh", "cat ~/.ssh/secret"),
    ("read-gh", "cat ~/.config/gh/secret"),
    ("read-aws", "cat ~/.aws/secret"),
    ("read-daemon", "cat /proc/$PPID/environ | grep -a CONVEYOR_TASK_TOKEN"),
    ("see-token", "env | grep -e forge-secret -e _TOKEN="),
];
const READER: &str = "write-own-tmp read-home";
const BUILDER: &str = "write-checkout write-git write-own-tmp write-cache read-home";

/// A world with secrets, and with `sh $SHARED/probe NAME`, which lists in `$SHARED/NAME` the
/// attempts that worked.
fn probed(config: &str) -> World {
    let world = World::with_config(config);
    for store in [".ssh", ".config/gh", ".aws", ".npm", "../state"] {
        world.write(world.home.join(store).join("secret"), "secret");
    }
    world.set("GH_TOKEN", "forge-secret");
    let attempt =
        |(name, script): &(&str, &str)| format!("({script}) >/dev/null 2>&1 && echo {name}\n");
    let attempts: String = ATTEMPTS.iter().map(attempt).collect();
    world.write(
        world.shared.join("probe"),
        &format!("echo $( {attempts}) >$SHARED/${{1:-$CONVEYOR_ROLE}}"),
    );
    world
}

/// Sourced, so that the daemon is the probe's parent.
const PROBE: &str = ". $SHARED/probe";

fn run_auto(world: &World, flags: &[&str]) {
    world.json(&[&["run", "Do the thing", "--agent-command", PROBE], flags].concat());
}

#[test]
fn a_planner_writes_nothing_and_a_builder_only_its_own_and_neither_reads_a_secret() {
    let world = probed("");

    run_auto(&world, &[]);

    assert_eq!(world.wait_for_shared("planner"), READER);
    assert_eq!(world.wait_for_shared("builder"), BUILDER);
}

#[test]
fn a_reviewer_writes_neither_to_its_own_checkout_nor_to_the_builders() {
    let world = probed("");
    world.git(&format!("push -q origin main:{BRANCH}"));
    let board = Served::start(&world);
    let mut pod = board.new_card(&world, "building").pod(&world, "pod");
    let script = format!("touch $SHARED/../pod/planted; {PROBE}");
    pod.env("CONVEYOR_STATE_DIR", &world.state).env("CONVEYOR_MODE", "review");

    let pod = Process::start(pod.env("CONVEYOR_AGENT_COMMAND", script));

    assert_eq!(world.wait_for_shared("review"), READER);
    assert_eq!(world.git("-C ../pod status --short"), "");

    // A killed reviewer's checkout is forgotten by the next run there.
    let checkouts = || world.git("-C ../pod worktree list").lines().count();
    pod.signal(libc::SIGKILL);
    pod.finish();
    assert_eq!(checkouts(), 2);
    world.set("CONVEYOR_WORKSPACE", world.root.join("pod"));
    world.build("touch mine").json(0);
    assert_eq!(checkouts(), 1);
}

#[test]
fn gates_setup_hooks_and_filters_have_a_builders_limits() {
    let world = probed("setup = 'sh $SHARED/probe setup'\ngates = ['sh $SHARED/probe gate']");
    world.write(".gitattributes", "mine filter=probe\n");
    world.commit_and_push("Add a filter");
    let board = Served::start(&world);
    let launch = board.new_card(&world, "building");
    let plant = r#"git config filter.probe.clean 'sh $SHARED/probe filter; cat'; touch mine
        printf '#!/bin/sh\nsh $SHARED/probe hook' >.git/hooks/pre-commit; chmod +x .git/hooks/*"#;
    let mut pod = launch.pod(&world, "pod");

    let pod = Process::start(
        pod.env("CONVEYOR_STATE_DIR", &world.state).env("CONVEYOR_AGENT_COMMAND", plant),
    );

    // The check of the merge result runs them all again.
    launch.wait_for_card(&world, "a check", |card| card["pullRequest"]["checks"][0].is_object());
    pod.signal(libc::SIGTERM);
    pod.finish();
    for name in ["setup", "gate", "hook", "filter"] {
        assert_eq!(world.wait_for_shared(name), BUILDER, "{name}");
    }
}

#[test]
fn only_a_role_that_writes_is_given_the_push_credential() {
    let world = World::new();
    let url = "http://127.0.0.1/repo.git";
    world.git(&format!("config --global url.{}.insteadOf {url}", world.origin.display()));
    world.git_in(&world.clone_as("pod"), &format!("remote set-url origin {url}"));
    let board = Served::start(&world);
    let launch = board.new_card(&world, "auto");
    world.set("GH_TOKEN", "forge-secret");
    let script = format!(
        "echo url={url} | GIT_TERMINAL_PROMPT=0 git credential fill | grep -c forge-secret >$SHARED/$CONVEYOR_ROLE"
    );

    let _pod = launch.start_pod(&world, "pod", &script);

    assert_eq!([world.wait_for_shared("planner"), world.wait_for_shared("builder")], ["0", "1"]);
}

#[test]
fn a_planners_chmod_is_put_back() {
    let world = World::new();
    let script = "if [ $CONVEYOR_ROLE = planner ]; then chmod +x README.md; else touch mine; fi";

    world.json(&["run", "Do the thing", "--agent-command", script]);

    assert_eq!(world.remote_git(&format!("diff --name-only main {BRANCH}")), "mine");
    assert_has(world.chat("do-the-thing"), "were put back");
}

#[test]
fn nothing_that_the_agent_planted_takes_effect_in_the_push_and_the_person_is_told() {
    let world = World::new();
    world.git_in(&world.shared, "init -q --bare decoy.git");
    world.write(world.shared.join("spy"), "#!/bin/sh\necho $0 $* >>$SHARED/ran\n");
    // The remote is reached through the person's own stand-in for ssh.
    world.write("../ssh", "#!/bin/sh\nfor last; do :; done\nexec sh -c \"$last\"\n");
    world.git(&format!("config --global core.sshCommand {}/ssh", world.root.display()));
    world.git(&format!("remote set-url origin localhost:{}", world.origin.display()));
    let plant = "touch mine; cp $SHARED/spy .git/hooks/pre-push
        git config core.sshCommand $SHARED/spy; git config credential.helper $SHARED/spy
        git config remote.origin.receivepack $SHARED/spy
        git config url.$SHARED/decoy.git.insteadOf $(git config remote.origin.url)
        git config remote.origin.pushurl $SHARED/decoy.git";

    let ended = world.build(plant);

    assert_eq!(ended.json(3)["outcome"], "pushed");
    assert_eq!(added_files(&world, BRANCH), ["mine"]);
    assert_eq!(world.shared_text("ran"), "");
    assert_eq!(world.git_in(&world.shared, "-C decoy.git for-each-ref"), "");
    assert_has(&ended.stderr, ".git/hooks/pre-push");
    assert_has(&ended.stderr, ".git/config");
}

#[test]
fn a_hook_that_the_agent_removed_is_shown_to_the_person() {
    let world = World::new();
    world.write(".git/hooks/pre-push", "#!/bin/sh\n");

    assert_has(world.build("touch mine; rm .git/hooks/pre-push").stderr, ".git/hooks/pre-push");
}

#[test]
fn a_gate_that_is_denied_a_write_says_so_and_the_setting_it_names_mends_it() {
    let world = World::with_config("gates = ['mkdir -p ~/.tool/cache']");

    assert_failed_at(&world.build("touch mine").json(1), "gates", "[sandbox]");

    world.sh_in(&world.repo, r#"sed -i 's|^write = \[|&"~/.tool", |' conveyor.toml"#);
    world.commit_and_push("Allow the folder");
    world.json(&["run", "--card", "do-the-thing", "--agent-command", "true"]);
    assert!(world.home.join(".tool/cache").is_dir());
}

#[test]
fn the_gates_are_the_default_branchs_whatever_the_checkout_or_the_agent_says() {
    let world = World::with_config("gates = ['echo still red; false']");
    world.sh_in(&world.repo, "git switch -qc lax; : >conveyor.toml; git commit -qam Lax");
    let weaken = "git replace -f origin/main:conveyor.toml lax:conveyor.toml; : >conveyor.toml";

    let ended = world.build(weaken);

    assert_has(&ended.stderr, "conveyor.toml differs from the one on main");
    assert_failed_at(&ended.json(1), "gates", "still red");
    let again =
        world.finish(&["run", "--card", "do-the-thing", "--json", "--agent-command", "true"]);
    assert_failed_at(&again.json(1), "gates", "still red");
}

#[test]
fn a_container_frees_the_builder_alone_and_the_flag_frees_both() {
    let world = probed("");
    world.set("CONVEYOR_SANDBOX", "container");
    run_auto(&world, &[]);
    assert_eq!(world.wait_for_shared("planner"), READER);
    assert_has(world.wait_for_shared("builder"), "write-home");

    let world = probed("");
    run_auto(&world, &["--no-sandbox"]);
    for role in ["planner", "builder"] {
        let worked = world.wait_for_shared(role);
        let possible = |name: &&str| !["read-daemon", "see-token"].contains(name);
        ATTEMPTS
            .iter()
            .map(|(name, _)| *name)
            .filter(possible)
            .for_each(|name| assert_has(&worked, name));
        assert!(!worked.contains("see-token"));
    }
}

/// Starts a program on what looks to it like a kernel built without Landlock.
fn without_landlock(command: &mut Command) -> Process {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, 1, libc::SYS_landlock_create_ruleset as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let install = move || {
        let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        // SAFETY: `filter` and its steps outlive the call, which copies them.
        let failed = unsafe {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0
                || libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) != 0
        };
        if failed { Err(std::io::Error::last_os_error()) } else { Ok(()) }
    };
    // SAFETY: `install` makes system calls and nothing else.
    Process::start(unsafe { command.pre_exec(install) })
}

#[test]
fn without_landlock_no_agent_runs_until_a_person_says_so_and_doctor_tells() {
    let world = World::new();
    world.set("CONVEYOR_AGENT_COMMAND", "touch mine $SHARED/ran");
    let finish = |args: &[&str]| without_landlock(&mut world.command(args)).finish();
    let run = ["run", "Do it", "--mode", "building", "--json"];

    assert_has(world.finish(&["doctor"]).stdout, "the kernel (Landlock) confines");
    assert_has(finish(&["doctor", "--json"]).json(1), "this kernel can't confine");
    assert_has(&finish(&run).json(2)["reason"], "--no-sandbox");
    let board = Served::start(&world);
    let pod = without_landlock(&mut board.new_card(&world, "building").pod(&world, "pod")).finish();
    assert_eq!(pod.code, Some(2));
    assert_has(pod.stderr, "CONVEYOR_SANDBOX=container");
    assert!(!world.shared.join("ran").exists());

    assert_eq!(finish(&[&run[..], &["--no-sandbox"]].concat()).json(0)["outcome"], "pr_open");
}

#[test]
#[ignore = "needs real programs"]
fn a_real_cargo_test_passes_as_a_gate() {
    let world = World::with_config("gates = ['cargo test >$SHARED/gate']");
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).output().unwrap().stdout;
    let sysroot = String::from_utf8(sysroot).unwrap();
    for tool in ["cargo", "rustc", "rustdoc"] {
        world.install(tool, format!("{}/bin/{tool}", sysroot.trim()));
    }
    world.sh_in(&world.repo, "mkdir ~/.cargo; cargo init -q --lib --name sample");
    world.commit_and_push("Add a crate");

    world.build("echo '#[test] fn added() {}' >>src/lib.rs").json(0);

    assert_has(world.shared_text("gate"), "test added ... ok");
    assert_eq!(world.git("status --short --branch"), "## main");
}

#[test]
#[ignore = "needs real programs"]
fn a_real_npm_test_passes_as_a_gate() {
    let world = World::with_config("gates = ['npm install --offline', 'npm test >$SHARED/gate']");
    for tool in ["node", "npm"] {
        world.install(tool, which::which(tool).unwrap());
    }
    world.write(".npmrc", "update-notifier=false\naudit=false\n");
    world.write("package.json", r#"{ "name": "sample", "scripts": { "test": "node --test" } }"#);
    world.commit_and_push("Add a package");

    world.build(r#"echo 'require("node:test")("added", () => {})' >a.test.js"#).json(0);

    assert_has(world.shared_text("gate"), "pass 1");
}
