//! A pod's `setup` and `start`, and the ports that its processes listen on.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::rig::served::{Launch, Served};
use crate::rig::{Port, Process, World, assert_has, wait_until};
use crate::viewers::{api, block_on};

struct Pod {
    process: Process,
    launch: Launch,
    board: Served,
}

fn start(world: &World, mode: &str, script: &str) -> Pod {
    let board = Served::start(world);
    let launch = board.new_card(world, mode);
    Pod { process: launch.start_pod(world, "pod", script), launch, board }
}

fn service(card: &Value, name: &str) -> Value {
    let services = card["sessions"][0]["services"].as_array().unwrap();
    services.iter().find(|service| service["name"] == name).cloned().unwrap_or_default()
}

impl Pod {
    #[track_caller]
    fn wait_for_service(&self, world: &World, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        service(&self.launch.wait_for_card(world, name, |card| holds(&service(card, name))), name)
    }

    #[track_caller]
    fn wait_for_ports(&self, world: &World, holds: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        let ports = |card: &Value| card["sessions"][0]["ports"].as_array().unwrap().clone();
        ports(&self.launch.wait_for_card(world, "the ports", |card| holds(&ports(card))))
    }
}

fn logs(text: &str) -> impl Fn(&Value) -> bool {
    move |service| service["log"].to_string().contains(text)
}

#[test]
fn setup_runs_beside_the_planner_and_before_the_builder_and_its_files_are_no_ones_work() {
    let setup = format!(
        "touch installed; echo Fetching; {}; echo setup >>$SHARED/order",
        World::pause("setup")
    );
    let world = World::with_config(&format!(
        "review = false\nsetup = {setup:?}\nstart = 'echo Up; sleep 600'"
    ));
    let script = "until [ -e installed ]; do sleep 0.02; done; echo $CONVEYOR_ROLE >>$SHARED/order
                  [ $CONVEYOR_ROLE = planner ] || touch mine";
    let pod = start(&world, "discovery", script);

    let card = pod.launch.wait_for_status(&world, "idle");
    assert_eq!(service(&card, "start"), json!(null));
    assert_eq!(pod.wait_for_service(&world, "setup", logs("Fetching"))["state"], "running");
    assert_eq!(world.remote_git("branch -l 'conveyor-wip/*'"), "");
    world.json(&["card", "build", &pod.launch.card]);
    pod.launch.wait_for_card(&world, "a builder", |card| {
        card["sessions"][1]["state"]["status"] == "working"
    });
    world.release("setup");

    pod.launch.wait_for_card(&world, "ReviewPR", |card| card["status"] == "ReviewPR");
    assert_eq!(world.shared_text("order"), "planner\nsetup\nbuilder\n");
    assert_eq!(world.remote_git(&format!("diff --name-only main {}", World::BRANCH)), "mine");
    pod.wait_for_service(&world, "setup", |setup| setup["state"] == "done");
    pod.wait_for_service(&world, "start", logs("Up"));
}

#[test]
fn a_file_made_in_a_shell_while_setup_runs_is_saved() {
    let world = World::with_config(&format!("setup = {:?}", World::pause("setup")));
    let shell = world.shared.join("shell");
    world.write(&shell, &format!("#!/bin/sh\ntouch by-hand; {}", World::pause("typed")));
    world.set("SHELL", shell);
    let pod = start(&world, "discovery", "true");
    world.wait_for_shared("setup");
    let terminal = json!({ "card": pod.launch.card, "mode": "shell" });
    block_on(api(&pod.board, "openTerminal", terminal));
    world.wait_for_shared("typed");
    world.release("setup");
    pod.wait_for_service(&world, "setup", |setup| setup["state"] == "done");

    world.json(&["card", "stop", &pod.launch.card]);

    assert_eq!(pod.process.finish().code, Some(0));
    let saved = world.remote_git(&format!("diff --name-only main conveyor-wip/{}", World::BRANCH));
    assert_eq!(saved, "by-hand");
}

#[test]
fn what_a_killed_setup_wrote_is_not_taken_for_work_after_the_restart() {
    let setup = format!("touch installed; {}", World::pause("setup"));
    let world = World::with_config(&format!("setup = {setup:?}"));
    let pod = start(&world, "building", "touch mine");
    world.wait_for_shared("setup");
    pod.process.signal(libc::SIGKILL);
    world.release("setup");
    pod.process.finish();

    let _again = pod.launch.start_pod(&world, "pod", "touch mine");

    pod.launch.wait_for_status(&world, "dormant");
    assert_eq!(world.remote_git(&format!("diff --name-only main {}", World::BRANCH)), "mine");
}

#[test]
fn a_setup_that_fails_leaves_the_planner_alone_and_is_tried_again_for_the_builder() {
    let world = World::with_config("setup = 'echo No network; test -e $SHARED/network'");
    let pod = start(&world, "discovery", "[ $CONVEYOR_ROLE = planner ] || touch mine");

    let setup = pod.wait_for_service(&world, "setup", |setup| setup["state"] == "failed");
    assert_eq!(setup["log"], "No network\n");
    pod.launch.wait_for_status(&world, "idle");
    world.write(world.shared.join("network"), "");
    world.json(&["card", "build", &pod.launch.card]);

    pod.launch.wait_for_card(&world, "ReviewPR", |card| card["status"] == "ReviewPR");
}

#[test]
fn start_is_confined_and_restarted_without_what_its_last_run_left() {
    let script = "touch $HOME/escaped; setsid sleep 600 & echo $! >>$SHARED/jobs
                  [ $(wc -l <$SHARED/jobs) -lt 3 ] && exit 7; echo Up; wait";
    let world = World::with_config(&format!("start = {script:?}"));
    let pod = start(&world, "chat", "true");

    let shown = pod.wait_for_service(&world, "start", logs("Up"));

    assert_eq!((&shown["state"], &shown["restarts"]), (&json!("running"), &json!(2)));
    assert_has(&shown["log"], "exit status: 7");
    assert!(!world.home.join("escaped").exists());
    let live = |job: &str| world.processes().iter().any(|(pid, _)| pid.to_string() == job);
    assert_eq!(
        world.shared_text("jobs").lines().map(live).collect::<Vec<_>>(),
        [false, false, true]
    );
}

#[test]
fn a_flood_from_start_is_masked_and_cut_and_does_not_keep_an_idle_pod_alive() {
    let flood = r"setsid sleep 600 & yes $(printf '\033[31m')$ANTHROPIC_API_KEY";
    let world = World::with_config(&format!("start = {flood:?}"));
    world.set("ANTHROPIC_API_KEY", "a-dummy-secret");
    world.set("CONVEYOR_IDLE_TIMEOUT", "1s");
    let pod = start(&world, "chat", &World::pause("turn"));

    let shown = pod.wait_for_service(&world, "start", logs("****"));
    world.release("turn");

    let log = shown["log"].as_str().unwrap();
    assert!(
        log.len() < 9000 && log.matches("*\n*").count() > 100 && !log.contains("secret"),
        "{log}"
    );
    assert_eq!(pod.process.finish().code, Some(0));
    assert!(world.processes().iter().all(|(_, environment)| environment.contains("BOARD=")));
    assert!(!world.chat(&pod.launch.card).contains("left running"));
}

#[test]
fn a_persons_own_checkout_gets_no_service() {
    let world = World::with_config("start = 'touch $SHARED/started'");
    world.build("touch mine").json(0);
    assert!(!world.shared.join("started").exists());
}

/// Shell text that listens until `$SHARED/NAME.go` exists, with its port in `$SHARED/NAME`.
fn listen(name: &str, host: &str, port: u16) -> String {
    let program = format!(
        "const fs = require('fs'), file = process.env.SHARED + '/{name}';
         const server = require('net').createServer().listen({port}, '{host}', () =>
             fs.writeFileSync(file, server.address().port + require('os').EOL));
         setInterval(() => fs.existsSync(file + '.go') && process.exit(), 20)"
    );
    format!("node -e \"{program}\"")
}

fn with_node(config: &str) -> World {
    let world = World::with_config(config);
    world.install("node", which::which("node").unwrap());
    world
}

#[test]
#[ignore = "needs real programs"]
fn the_ports_of_services_and_of_a_builders_jobs_come_and_go_and_no_others_appear() {
    let _unrelated = TcpListener::bind("127.0.0.1:0").unwrap();
    // A machine may have no IPv6 at all.
    let host = if TcpListener::bind("[::1]:0").is_ok() { "::1" } else { "127.0.0.1" };
    let world = with_node(&format!("start = {:?}", listen("service", host, 0)));
    let script = format!(
        "[ $CONVEYOR_ROLE = planner ] && exit; touch mine; (setsid {} &); exec {}",
        listen("job", "127.0.0.1", 0),
        listen("agent", "127.0.0.1", 0),
    );
    let pod = start(&world, "auto", &script);
    let [service, job, _] = ["service", "job", "agent"].map(|name| world.wait_for_shared(name));
    let urls = |ports: &[Value]| {
        let mut urls: Vec<_> =
            ports.iter().map(|port| port["url"].as_str().unwrap().to_owned()).collect();
        urls.sort();
        urls
    };
    let mut both = [&service, &job].map(|port| format!("http://localhost:{port}"));
    both.sort();

    let ports = pod.wait_for_ports(&world, |ports| urls(ports) == both);

    assert!(ports.iter().all(|port| port["public"] == false && port["process"] != ""));
    world.release("agent");
    pod.wait_for_ports(&world, |ports| urls(ports) == [format!("http://localhost:{service}")]);
    pod.process.signal(libc::SIGTERM);
    pod.wait_for_ports(&world, <[Value]>::is_empty);
}

#[test]
#[ignore = "needs real programs"]
fn in_a_codespace_a_port_is_public_only_if_listed_and_once_gh_has_made_it_so() {
    for gh_works in [true, false] {
        let reserved = Port::any();
        let open = reserved.number();
        let both =
            format!("{} & {}", listen("open", "127.0.0.1", open), listen("shut", "127.0.0.1", 0));
        let world = with_node(&format!("start = {both:?}\n[ports]\npublic = [{open}]"));
        let gh = format!("#!/bin/sh\necho \"$@\" >>$SHARED/gh; echo No scope >&2; {gh_works}");
        world.write(world.root.join("bin/gh"), &gh);
        world.set("CODESPACE_NAME", "space");
        world.set("GITHUB_CODESPACES_PORT_FORWARDING_DOMAIN", "ports.invalid");
        let pod = start(&world, "chat", "true");
        let shut: u16 = world.wait_for_shared("shut").parse().unwrap();

        let ports = pod.wait_for_ports(&world, |ports| ports.len() == 2);

        for (number, visibility, public) in [(open, "public", gh_works), (shut, "private", false)] {
            let port = ports.iter().find(|port| port["port"] == number).unwrap();
            assert_eq!(port["url"], format!("https://space-{number}.ports.invalid"));
            assert_eq!(port["public"], public);
            let call =
                format!("codespace ports visibility {number}:{visibility} --codespace space");
            assert_has(world.shared_text("gh"), &call);
        }
        let complaint = format!("Port {open} could not be made public");
        wait_until("chat to match", || {
            world.chat(&pod.launch.card).contains(&complaint) != gh_works
        });
    }
}
