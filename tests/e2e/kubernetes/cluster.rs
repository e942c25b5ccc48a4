//! A real etcd, API server and controller manager on loopback, with `deploy/` applied.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::rig::{Port, Process, World, real_programs, wait_for, wait_until};

pub const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");
pub const CORE: &str = "/api/v1/namespaces/conveyor-pods";
pub const JOBS: &str = "/apis/batch/v1/namespaces/conveyor-pods/jobs";
const ADMIN: &str = "dummy-admin";

pub struct Cluster {
    pub folder: PathBuf,
    url: String,
    _processes: [Process; 3],
}

/// The API as its administrator.
pub struct Admin {
    url: String,
    client: reqwest::Client,
    runtime: tokio::runtime::Runtime,
}

impl Cluster {
    /// From here on the world's `KUBECONFIG` is the account that `deploy/` gives the board.
    pub fn start(world: &World) -> Self {
        let folder = world.root.join("cluster");
        world.write(folder.join("tokens.csv"), &format!("{ADMIN},admin,1,system:masters\n"));
        world.sh_in(&folder, "openssl genrsa -out accounts.key 2048");
        let run = |words: &str| {
            let (program, args) = words.split_once(' ').unwrap();
            let mut command = world.program(real_programs().join("kubernetes/bin").join(program));
            Process::start(command.args(args.split_whitespace()).current_dir(&folder))
        };
        let ports = [(); 3].map(|()| Port::any());
        let [store, peers, port] = ports.each_ref().map(Port::number);
        let (store, url) =
            (format!("http://127.0.0.1:{store}"), format!("https://127.0.0.1:{port}"));

        let etcd = run(&format!(
            "etcd --data-dir etcd --listen-client-urls {store} --advertise-client-urls {store}
             --listen-peer-urls http://127.0.0.1:{peers}"
        ));
        let server = run(&format!(
            "kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --secure-port={port}
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=certs
             --token-auth-file=tokens.csv --authorization-mode=RBAC
             --enable-admission-plugins=OwnerReferencesPermissionEnforcement
             --service-cluster-ip-range=10.96.0.0/24 --service-account-issuer={url}
             --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key"
        ));
        server.wait_for_log("Serving securely");
        let admin = Admin::new(&url, &folder);
        wait_until("the API server ready", || admin.send("GET", "/readyz", Value::Null).is_ok());
        kubeconfig(&folder, &url, "admin", ADMIN);
        let controllers =
            run("kube-controller-manager --kubeconfig=admin --leader-elect=false --secure-port=0
             --controllers=job,garbagecollector,serviceaccount");
        // A workload that breaks its namespace's security level is only a warning.
        let applied =
            run(&format!("kubectl --kubeconfig=admin apply --warnings-as-errors -k {DEPLOY}"));
        let applied = applied.finish();
        assert_eq!(applied.code, Some(0), "{applied:?}");
        for namespace in [CORE, "/api/v1/namespaces/conveyor"] {
            wait_for("its account", || admin.get(&format!("{namespace}/serviceaccounts/default")));
        }

        let cluster = Self { folder, url, _processes: [controllers, server, etcd] };
        world.set("KUBECONFIG", cluster.account("board"));
        cluster
    }

    pub fn admin(&self) -> Admin {
        Admin::new(&self.url, &self.folder)
    }

    /// A kubeconfig for a service account of the board's namespace.
    pub fn account(&self, name: &str) -> PathBuf {
        let path = format!("/api/v1/namespaces/conveyor/serviceaccounts/{name}/token");
        let granted = self.admin().call("POST", &path, json!({ "spec": {} }));
        kubeconfig(&self.folder, &self.url, name, granted["status"]["token"].as_str().unwrap())
    }
}

fn kubeconfig(folder: &Path, url: &str, name: &str, token: &str) -> PathBuf {
    let cluster =
        json!({ "server": url, "certificate-authority": folder.join("certs/apiserver.crt") });
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{ "name": "test", "cluster": cluster }],
        "users": [{ "name": "test", "user": { "token": token } }],
        "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
    });
    std::fs::write(folder.join(name), config.to_string()).unwrap();
    folder.join(name)
}

impl Admin {
    fn new(url: &str, folder: &Path) -> Self {
        let pem = std::fs::read(folder.join("certs/apiserver.crt")).unwrap();
        let roots = reqwest::Certificate::from_pem_bundle(&pem).unwrap().into_iter();
        let client =
            roots.fold(reqwest::Client::builder(), |it, root| it.add_root_certificate(root));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { url: url.to_owned(), client: client.no_proxy().build().unwrap(), runtime }
    }

    pub fn send(&self, method: &str, path: &str, body: Value) -> Result<Value, String> {
        let kind =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = self.client.request(method.parse().unwrap(), format!("{}{path}", self.url));
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let request = request.bearer_auth(ADMIN).header("content-type", kind).body(body);
        self.runtime.block_on(async {
            let reply = request.send().await.map_err(|error| error.to_string())?;
            let (is_ok, text) =
                (reply.status().is_success(), reply.text().await.unwrap_or_default());
            if is_ok { Ok(serde_json::from_str(&text).unwrap_or_default()) } else { Err(text) }
        })
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        self.send(method, path, body).unwrap()
    }

    pub fn get(&self, path: &str) -> Option<Value> {
        self.send("GET", path, Value::Null).ok()
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        self.call("GET", path, Value::Null)["items"].as_array().cloned().unwrap_or_default()
    }

    /// Waits for the card's pod, and returns its path.
    #[track_caller]
    pub fn pod_of(&self, card: &str) -> String {
        let path = format!("{CORE}/pods?labelSelector=conveyor-agent/card={card}");
        let pod = wait_for("the card's pod", || self.list(&path).pop());
        format!("{CORE}/pods/{}", pod["metadata"]["name"].as_str().unwrap())
    }

    #[track_caller]
    pub fn wait_until_empty(&self) {
        for path in [JOBS.to_owned(), format!("{CORE}/pods"), format!("{CORE}/secrets")] {
            wait_until(&format!("the last of {path} go"), || self.list(&path).is_empty());
        }
    }
}
