//! `serve --launcher kubernetes` against a real control plane, with the rights that `deploy/` gives.

mod cluster;
mod kubelet;

use serde_json::{Value, json};

use crate::rig::node::{NodeBoard, card};
use crate::rig::served::{Served, newest_worker};
use crate::rig::{World, assert_has, signal, wait_for, wait_until};
use cluster::{Admin, CORE, Cluster, DEPLOY, JOBS};
use kubelet::Kubelet;

const GIT_TOKEN: &str = "the-boards-git-token";
const MODEL_TOKEN: &str = "the-boards-model-token";
/// A builder adds a line to a file that is named after its branch, notes its daemon's pid, and
/// waits to be released by the card's id.
const AGENT: &str = r#"
    [ $CONVEYOR_ROLE = builder ] || exit 0
    echo ${#ANTHROPIC_API_KEY} >>$(basename $(git branch --show-current))
    echo $PPID >>$SHARED/$CONVEYOR_TASK_ID
    until [ -e $SHARED/$CONVEYOR_TASK_ID.go ]; do sleep 0.02; done"#;

/// A remote that wants a token which only the board has, and a cluster with one node.
struct Team {
    kubelet: Kubelet,
    admin: Admin,
    cluster: Cluster,
    _remote: NodeBoard,
    world: World,
}

impl Team {
    fn new() -> Self {
        let world = World::with_config("review = false\n[forge]\nkind = \"git\"");
        let options = json!({ "welcome": { "card": card(None) }, "repositories": world.root });
        let remote = NodeBoard::with_options(options);
        remote.command(json!({ "do": "gitToken", "token": GIT_TOKEN }));
        world.git(&format!("remote set-url origin http://127.0.0.1:{}/origin.git", remote.port));
        world.set("GITEA_TOKEN", GIT_TOKEN);
        world.set("ANTHROPIC_API_KEY", MODEL_TOKEN);
        world.set("CONVEYOR_AGENT_COMMAND", AGENT);
        world.set("CONVEYOR_POLL_INTERVAL", "100ms");
        let cluster = Cluster::start(&world);
        let (kubelet, admin) = (Kubelet::start(&world, &cluster), cluster.admin());
        Self { kubelet, admin, cluster, _remote: remote, world }
    }

    fn serve(&self, template: &str) -> Served {
        let args =
            ["--launcher=kubernetes", "--namespace=conveyor-pods", "--pod-template", template];
        Served::launching(&self.world, &args)
    }

    fn serve_as_shipped(&self) -> Served {
        self.serve(&format!("{DEPLOY}/pod.yaml"))
    }

    fn new_card(&self, args: &[&str]) -> String {
        self.world.json(&[&["card", "new"], args].concat())["id"].as_str().unwrap().to_owned()
    }

    fn start(&self, title: &str) -> String {
        let card = self.new_card(&[title, "--mode", "building"]);
        self.world.json(&["card", "start", &card]);
        card
    }

    /// Waits for the card's `count`th turn, and returns the pid of its daemon.
    #[track_caller]
    fn turn(&self, card: &str, count: usize) -> i32 {
        wait_for(&format!("turn {count}"), || {
            self.world.shared_text(card).lines().nth(count - 1)?.parse().ok()
        })
    }

    #[track_caller]
    fn wait_for_chat(&self, card: &str, text: &str) {
        wait_until(text, || self.world.chat(card).contains(text));
    }

    #[track_caller]
    fn wait_for_status(&self, card: &str, status: &str) -> Value {
        wait_for(status, || Some(self.world.card(card)).filter(|card| card["status"] == status))
    }
}

#[test]
#[ignore = "needs real programs"]
fn a_fan_out_pack_finishes_through_deleted_pods_and_a_board_restart() {
    let team = Team::new();
    let Team { world, admin, kubelet, .. } = &team;
    let board = team.serve_as_shipped();
    let pack = team.new_card(&["Feature"]);
    let child = |title, more: &[&str]| {
        team.new_card(&[&[title, "--parent", &pack, "--plan", "Write its file."], more].concat())
    };
    let [first, second] = ["First", "Second"].map(|title| child(title, &[]));
    let join = child("Join", &["--after", &first, "--after", &second]);
    world.json(&["card", "start", &pack, "--fan-out"]);
    let untouched = team.turn(&second, 1);

    team.turn(&first, 1);
    admin.call("DELETE", &admin.pod_of(&first), Value::Null);
    team.turn(&first, 2);
    team.wait_for_chat(&first, "The pod is being restarted. It was deleted.");

    drop(board);
    admin.call("DELETE", &admin.pod_of(&pack), Value::Null);
    let _board = team.serve_as_shipped();
    [&first, &second, &join].into_iter().for_each(|card| world.release(card));

    let done = team.wait_for_status(&pack, "ReviewPR");
    let statuses = done["children"].as_array().unwrap().iter().map(|child| &child["status"]);
    assert_eq!(statuses.collect::<Vec<_>>(), ["ReviewDev"; 3]);
    assert_eq!(done["pullRequest"]["head"], world.remote_git("rev-parse conveyor/feature"));
    let turns = |file| world.remote_git(&format!("show conveyor/feature:{file}")).lines().count();
    assert_eq!(["first", "second", "join"].map(turns), [2, 1, 1]);
    assert_eq!(world.shared_text(&second), format!("{untouched}\n"));
    assert_eq!([&pack, &first, &second, &join].map(|card| kubelet.pods_of(card)), [2, 2, 1, 1]);
    world.json(&["card", "stop", &pack]);
    admin.wait_until_empty();
}

#[test]
#[ignore = "needs real programs"]
fn a_card_says_why_its_pod_is_pending_or_was_killed_and_keeps_its_work_through_it_all() {
    let team = Team::new();
    let Team { world, admin, kubelet, .. } = &team;
    refuses_to_start_without_its_rights(&team);
    kubelet.set_full(true);
    let board = team.serve_as_shipped();
    let [card, unwanted] = ["Work", "Unwanted"].map(|title| team.start(title));

    team.wait_for_chat(&card, "The pod is pending: Unschedulable: 0/1 nodes are available");
    assert_has(&newest_worker(&world.card(&card))["pending"], "Insufficient memory");
    team.wait_for_chat(&unwanted, "Unschedulable");
    assert_eq!(world.json(&["card", "stop", &unwanted])["status"], "Open");
    // This time the stop comes before the reason is known.
    ["start", "stop"].iter().for_each(|verb| drop(world.json(&["card", verb, &unwanted])));
    team.wait_for_status(&unwanted, "Open");
    wait_until("its Job go", || admin.list(JOBS).len() == 1);
    wait_until("its Secret go", || admin.list(&format!("{CORE}/secrets")).len() == 1);
    let (job, secret) = (&admin.list(JOBS)[0], &admin.list(&format!("{CORE}/secrets"))[0]);
    assert_eq!(secret["metadata"]["ownerReferences"][0]["uid"], job["metadata"]["uid"]);
    assert!(["eyJ", "the-boards-"].iter().all(|token| !job.to_string().contains(token)), "{job}");
    let keys: Vec<_> = secret["data"].as_object().unwrap().keys().collect();
    let wanted =
        "ANTHROPIC_API_KEY CONVEYOR_AGENT_COMMAND CONVEYOR_POLL_INTERVAL CONVEYOR_TASK_TOKEN";
    assert_eq!(keys, wanted.split(' ').collect::<Vec<_>>());

    kubelet.set_full(false);
    signal(team.turn(&card, 1), libc::SIGKILL);
    team.turn(&card, 2);
    team.wait_for_chat(&card, "The pod is being restarted. It ran out of memory");
    assert_eq!(newest_worker(&world.card(&card))["pending"], json!(null));
    assert_eq!(kubelet.pods_of(&card), 1);

    let pod = admin.pod_of(&card);
    let name = pod.rsplit('/').next();
    let eviction =
        json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": name } });
    admin.call("POST", &format!("{pod}/eviction"), eviction);
    team.turn(&card, 3);
    team.wait_for_chat(&card, "It was stopped by Kubernetes (EvictionByEvictionAPI");

    drop(board);
    let path = format!("{JOBS}/conveyor-{card}?propagationPolicy=Foreground");
    admin.call("DELETE", &path, Value::Null);
    let board = team.serve_as_shipped();
    team.turn(&card, 4);
    world.release(&card);
    team.wait_for_status(&card, "ReviewPR");
    let line = format!("{}\n", MODEL_TOKEN.len());
    assert_eq!(world.remote_git("show conveyor/work:work"), line.repeat(4).trim_end());
    assert_eq!(kubelet.pods_of(&card), 3);

    // The embedded board shares the database, and ends the lease behind the launcher's back.
    kubelet.set_full(true);
    let stray = team.start("Stray");
    team.wait_for_chat(&stray, "Unschedulable");
    world.json(&["card", "stop", &card]);
    wait_until("the first card's Job go", || admin.list(JOBS).len() == 1);
    drop(board);
    let mut stop = world.command(&["card", "stop", &stray]);
    stop.env_remove("CONVEYOR_API_URL").env("CONVEYOR_STATE_DIR", world.root.join("board"));
    assert!(stop.output().unwrap().status.success());
    says_what_is_wrong_with_a_template(&team);
}

fn refuses_to_start_without_its_rights(Team { world, cluster, .. }: &Team) {
    let mut serve = world.command(&["serve", "--launcher=kubernetes", "--namespace=conveyor-pods"]);
    let refused = serve.env("KUBECONFIG", cluster.account("default")).output().unwrap();
    assert_eq!(refused.status.code(), Some(2));
    assert_has(String::from_utf8_lossy(&refused.stderr), "the Role in deploy/rbac.yaml");
}

fn says_what_is_wrong_with_a_template(team: &Team) {
    let (world, file) = (&team.world, team.world.root.join("pod.yaml"));
    world.write(&file, "spec: {hostPID: true}");
    let board = team.serve(file.to_str().unwrap());
    let card = team.start("Too bold");
    team.wait_for_chat(&card, "The pod is pending: FailedCreate");
    assert_has(world.chat(&card), "violates PodSecurity");
    world.json(&["card", "cancel", &card]);
    team.admin.wait_until_empty();
    drop(board);

    team.kubelet.set_full(false);
    world.write(&file, "spec: {containers: [{env: [{name: CONVEYOR_IDLE_TIMEOUT, value: soon}]}]}");
    let _board = team.serve(file.to_str().unwrap());
    let card = team.start("Hopeless");
    assert_has(&team.wait_for_status(&card, "Open")["needsYou"], "exited with code 2");
    assert_has(world.chat(&card), "CONVEYOR_IDLE_TIMEOUT is \"soon\"");
    assert_eq!(team.kubelet.pods_of(&card), 1);
    team.admin.wait_until_empty();
}

#[test]
fn a_board_that_could_start_no_job_says_why_and_does_not_start() {
    let world = World::new();
    world.set("KUBECONFIG", world.root.join("missing"));
    world.write("pod.yaml", "spec:\n  nodeSelecter: {pool: agents}\n");
    for (args, complaint) in [
        ("--launcher=kubernetes", "check KUBECONFIG"),
        ("--launcher=kubernetes --pod-template=pod.yaml", "no such field: spec.nodeSelecter"),
        ("--launcher=kubernetes --pod-template=none.yaml", "none.yaml"),
        ("--launcher=kubernetes --board-url=board:7411", "--board-url is"),
        ("--image=mine", "need --launcher kubernetes"),
    ] {
        let args: Vec<_> =
            ["serve", "--listen=127.0.0.1:0"].into_iter().chain(args.split(' ')).collect();
        let refused = world.finish(&args);
        assert_eq!((refused.code, &*refused.stdout), (Some(2), ""), "{refused:?}");
        assert_has(refused.stderr, complaint);
    }
}
