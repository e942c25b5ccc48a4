//! Stands in for a scheduler and a kubelet: runs each pod's command as a process, with only the
//! environment that the pod names and a folder of its own for a disk.

use std::collections::HashMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::cluster::{Admin, CORE, Cluster};
use crate::rig::{World, signal};

pub struct Kubelet {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    is_full: AtomicBool,
    stops: AtomicBool,
    /// The card of each pod that was started, and whether another of that card was running.
    started: Mutex<Vec<(String, bool)>>,
}

struct Node {
    admin: Admin,
    shared: Arc<Shared>,
    folder: PathBuf,
    /// What an image would set.
    env: [(&'static str, PathBuf); 2],
    containers: HashMap<String, Container>,
}

struct Container {
    card: String,
    command: Command,
    process: Option<Child>,
    restarts: u32,
    was_told_to_stop: bool,
}

impl Kubelet {
    pub fn start(world: &World, cluster: &Cluster) -> Self {
        world.install("conveyor-agent", world.command(&[]).get_program());
        let (shared, path) = (Arc::<Shared>::default(), world.sh_in(&world.root, "echo $PATH"));
        let mut node = Node {
            admin: cluster.admin(),
            shared: shared.clone(),
            folder: cluster.folder.join("node"),
            env: [("PATH", path.into()), ("SHARED", world.shared.clone())],
            containers: HashMap::new(),
        };
        let thread = std::thread::spawn(move || {
            while !node.shared.stops.load(Relaxed) {
                node.look();
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        Self { shared, thread: Some(thread) }
    }

    /// While it is, no pod is scheduled.
    pub fn set_full(&self, is_full: bool) {
        self.shared.is_full.store(is_full, Relaxed);
    }

    /// How many pods the card has had. No two may have run at once.
    #[track_caller]
    pub fn pods_of(&self, card: &str) -> usize {
        let started = self.shared.started.lock().unwrap();
        assert!(started.iter().all(|(_, beside_another)| !beside_another), "{started:?}");
        started.iter().filter(|(other, _)| other == card).count()
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.shared.stops.store(true, Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

impl Node {
    /// A pod may go at any moment, so a request about one may fail.
    fn look(&mut self) {
        for pod in self.admin.list(&format!("{CORE}/pods")) {
            let name = text(&pod["metadata"]["name"]);
            let path = format!("{CORE}/pods/{name}");
            let is_deleted = !pod["metadata"]["deletionTimestamp"].is_null();
            let status = if pod["spec"]["nodeName"].is_null() {
                self.schedule(name, &path, &pod)
            } else if self.containers.contains_key(name) {
                self.tend(name, &pod, is_deleted)
            } else if is_deleted {
                Some(json!({ "phase": "Failed" }))
            } else {
                self.start(name, &pod)
            };
            if let Some(status) = status {
                let _ = self.admin.send(
                    "PATCH",
                    &format!("{path}/status"),
                    json!({ "status": status }),
                );
            }
            if is_deleted && self.containers.get(name).is_none_or(|it| it.process.is_none()) {
                let _ = self.admin.send("DELETE", &path, json!({ "gracePeriodSeconds": 0 }));
            }
        }
    }

    fn schedule(&self, name: &str, path: &str, pod: &Value) -> Option<Value> {
        if !self.shared.is_full.load(Relaxed) {
            let binding = json!({ "metadata": { "name": name }, "target": { "name": "node" } });
            let _ = self.admin.send("POST", &format!("{path}/binding"), binding);
            return None;
        }
        pod["status"]["conditions"].is_null().then(|| {
            json!({ "conditions": [{
                "type": "PodScheduled", "status": "False", "reason": "Unschedulable",
                "message": "0/1 nodes are available: 1 Insufficient memory.",
            }]})
        })
    }

    /// Does nothing while the pod's Secret is missing.
    fn start(&mut self, name: &str, pod: &Value) -> Option<Value> {
        let (spec, disk) = (&pod["spec"]["containers"][0], self.folder.join(name));
        let dir = disk.join(text(&spec["workingDir"]).trim_start_matches('/'));
        let mut command = Command::new(text(&spec["command"][0]));
        command
            .env_clear()
            .envs(self.env.clone())
            .env("HOME", &disk)
            .env("TMPDIR", disk.join("tmp"));
        for variable in spec["env"].as_array().unwrap() {
            command.env(text(&variable["name"]), self.value_of(variable)?);
        }
        [&dir, &disk.join("tmp")].iter().for_each(|dir| fs::create_dir_all(dir).unwrap());
        let log = fs::File::create(disk.join("log")).unwrap();
        command.env("POD", &disk).current_dir(dir).stdin(Stdio::null()).stderr(log);

        let card = text(&pod["metadata"]["labels"]["conveyor-agent/card"]).to_owned();
        let is_second = self.containers.values().any(|it| it.card == card && it.process.is_some());
        self.shared.started.lock().unwrap().push((card.clone(), is_second));
        let process = Some(command.spawn().unwrap());
        let container = Container { card, command, process, restarts: 0, was_told_to_stop: false };
        self.containers.insert(name.to_owned(), container);
        Some(status(pod, "Running", 0, json!({ "running": {} }), json!({})))
    }

    fn value_of(&self, variable: &Value) -> Option<String> {
        let source = &variable["valueFrom"]["secretKeyRef"];
        if source.is_null() {
            return Some(text(&variable["value"]).to_owned());
        }
        let secret = self.admin.get(&format!("{CORE}/secrets/{}", text(&source["name"])))?;
        let bytes = BASE64_STANDARD.decode(text(&secret["data"][text(&source["key"])]));
        String::from_utf8(bytes.unwrap()).ok()
    }

    fn tend(&mut self, name: &str, pod: &Value, is_deleted: bool) -> Option<Value> {
        let (container, disk) = (self.containers.get_mut(name)?, self.folder.join(name));
        let process = container.process.as_mut()?;
        let Some(exit) = process.try_wait().unwrap() else {
            if is_deleted && !std::mem::replace(&mut container.was_told_to_stop, true) {
                signal(process.id() as i32, libc::SIGTERM);
            }
            return None;
        };
        end_processes_of(&disk);
        let ended = terminated(exit, &fs::read_to_string(disk.join("log")).unwrap());
        if exit.success() || is_deleted || pod["spec"]["restartPolicy"] == "Never" {
            container.process = None;
            let phase = if exit.success() { "Succeeded" } else { "Failed" };
            return Some(status(pod, phase, container.restarts, ended, json!({})));
        }
        container.process = Some(container.command.spawn().unwrap());
        container.restarts += 1;
        Some(status(pod, "Running", container.restarts, json!({ "running": {} }), ended))
    }
}

impl Drop for Node {
    #[expect(clippy::print_stderr, reason = "the test harness shows it for a failing test")]
    fn drop(&mut self) {
        for (name, container) in &mut self.containers {
            let disk = self.folder.join(name);
            end_processes_of(&disk);
            let _ = container.process.as_mut().map(Child::wait);
            eprintln!("--- {name}:\n{}", fs::read_to_string(disk.join("log")).unwrap_or_default());
        }
    }
}

/// A container's other processes end with its first.
fn end_processes_of(disk: &std::path::Path) {
    let mark = format!("POD={}\0", disk.display());
    for entry in fs::read_dir("/proc").unwrap().flatten() {
        let environment = fs::read(entry.path().join("environ")).unwrap_or_default();
        if let Ok(pid) = entry.file_name().to_string_lossy().parse()
            && String::from_utf8_lossy(&environment).contains(&mark)
        {
            signal(pid, libc::SIGKILL);
        }
    }
}

/// A test's SIGKILL stands for the kernel's.
fn terminated(exit: ExitStatus, log: &str) -> Value {
    let reason = match exit.code() {
        Some(0) => "Completed",
        Some(_) => "Error",
        None => "OOMKilled",
    };
    let code = exit.code().or(exit.signal().map(|number| 128 + number));
    let message = log.lines().last().filter(|_| !exit.success());
    json!({ "terminated": { "exitCode": code, "reason": reason, "message": message } })
}

fn status(pod: &Value, phase: &str, restarts: u32, state: Value, last: Value) -> Value {
    let spec = &pod["spec"]["containers"][0];
    json!({ "phase": phase, "containerStatuses": [{
        "name": spec["name"], "image": spec["image"], "imageID": "", "ready": phase == "Running",
        "restartCount": restarts, "state": state, "lastState": last,
    }]})
}
