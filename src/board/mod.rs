//! The Conveyor server: cards, chat, leases and tokens. `run` embeds it and `serve` shares it.

mod api;
mod backlog;
mod calls;
mod cards;
mod children;
mod desk;
mod diffs;
mod errands;
mod factory;
mod files;
mod http;
mod launcher;
mod leases;
mod links;
mod mail;
mod news;
mod operations;
mod packs;
mod page;
mod sockets;
mod store;
mod subagents;
mod surface;
mod sync;
mod terminals;
mod tokens;
mod tools;
mod views;
mod watcher;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, watch};

use crate::process;
use crate::protocol::api::{Inspect, Patch};
use crate::protocol::surface::Findings;
use crate::protocol::{Card, Refusal, Secret, Timestamp};
use crate::rules::mask::Secrets;
use errands::Errands;
pub use launcher::{Cluster, ClusterSettings, Local};
use store::{Store, Tx};
use tokens::Signer;
pub use watcher::{ForgeAddress, Rules, Watcher};

pub struct Settings {
    pub state_dir: PathBuf,
    /// The repository whose cards this board shows.
    pub project: String,
    /// What an empty pod clones.
    pub repo_url: Option<String>,
    /// Default: one that is made with the database and kept in it.
    pub project_token: Option<Secret>,
    /// What pods are given for pushing.
    pub git_token: Option<Secret>,
    /// Masked in all that people and sessions send, along with the board's own tokens.
    pub secrets: Secrets,
    /// Whether a confirmation waits for the disk, and so survives a power cut.
    pub durable: bool,
    /// Whether a launcher starts the pods of the cards that are started.
    pub launches: bool,
}

#[derive(Clone)]
pub struct Board(Arc<Inner>);

struct Inner {
    settings: Settings,
    project_token: Secret,
    signer: Signer,
    store: Mutex<Store>,
    links: Mutex<HashMap<String, links::Link>>,
    /// Where this board listens, once it does.
    url: OnceLock<String>,
    started: Timestamp,
    changed: watch::Sender<()>,
    /// Cards for the watcher to look at, and its bell.
    to_tend: Mutex<BTreeSet<String>>,
    tend: Notify,
    /// The same for the launcher.
    to_launch: Mutex<BTreeSet<String>>,
    launch: Notify,
    /// How many calls have had each method and result.
    calls: Mutex<BTreeMap<(&'static str, u16), u64>>,
    diffs: Errands<Card, Patch>,
    inspections: Errands<Inspect, Findings>,
    /// Opens this process's board alone, so that a link with it is safe to print.
    page_token: Secret,
    terminals: terminals::Terminals,
}

/// Where a board keeps its database and files.
fn folder(state_dir: &Path) -> PathBuf {
    state_dir.join("board")
}

impl Board {
    pub fn open(mut settings: Settings) -> Result<Self, Refusal> {
        let mut store = Store::open(&folder(&settings.state_dir), settings.durable)?;
        let (signing_key, own_token) = store
            .write(&settings.project, |tx| {
                Ok((tx.secret("signing_key")?, tx.secret("project_token")?))
            })?
            .0;
        let project_token = settings.project_token.clone().unwrap_or(own_token);
        settings
            .git_token
            .iter()
            .chain([&project_token])
            .for_each(|token| settings.secrets.add(token.expose()));
        let board = Self(Arc::new(Inner {
            project_token,
            signer: Signer::new(&signing_key)?,
            store: Mutex::new(store),
            links: Mutex::default(),
            url: OnceLock::new(),
            started: process::now(),
            changed: watch::Sender::new(()),
            to_tend: Mutex::default(),
            tend: Notify::new(),
            to_launch: Mutex::default(),
            launch: Notify::new(),
            calls: Mutex::default(),
            diffs: Errands::default(),
            inspections: Errands::default(),
            page_token: Secret::new(process::unique()),
            terminals: Default::default(),
            settings,
        }));
        board.write(|tx| leases::sweep(tx, None))?;
        Ok(board)
    }

    pub fn project_token(&self) -> &Secret {
        &self.0.project_token
    }

    /// Where this board listens. Empty until it does.
    pub fn url(&self) -> &str {
        self.0.url.get().map_or("", String::as_str)
    }

    fn admits_person(&self, token: &str) -> bool {
        self.0.project_token.matches(token) | self.0.page_token.matches(token)
    }

    /// A link to the page, or to one card on it, that is good for as long as this process lives.
    pub fn page_link(&self, card: &str) -> Option<String> {
        Some(format!("{}/#token={}&card={card}", self.0.url.get()?, self.0.page_token.expose()))
    }

    /// Listens where the last board did if any port will do, so that its pods find this one.
    pub async fn listen_again(&self, address: SocketAddr) -> Result<String, Refusal> {
        let name = format!("address of {}", self.0.settings.project);
        let last =
            self.read(|tx| tx.setting(&name))?.and_then(|url| url.rsplit(':').next()?.parse().ok());
        let again = match last.filter(|_| address.port() == 0) {
            Some(port) => self.listen(SocketAddr::new(address.ip(), port)).await.ok(),
            None => None,
        };
        let url = match again {
            Some(url) => url,
            None => self.listen(address).await.map_err(|error| {
                Refusal::conflict(format!(
                    "cannot listen on {address}: {error}; choose another address with --listen"
                ))
            })?,
        };
        self.write(|tx| tx.save_setting(&name, &url)).map(|()| url)
    }

    /// Parks the pods that have been silent for `patience`, and those whose runner has died.
    pub async fn janitor(&self, patience: Duration) {
        loop {
            tokio::time::sleep((patience / 4).min(Duration::from_secs(60))).await;
            // A pod could not speak while the board was away.
            let cutoff = process::now().saturating_sub(patience.as_millis() as u64);
            let cutoff = Some(cutoff).filter(|cutoff| *cutoff > self.0.started);
            if let Err(refusal) = self.write(|tx| leases::sweep(tx, cutoff)) {
                tracing::error!("the janitor failed: {refusal}");
            }
        }
    }

    fn read<T>(&self, look: impl FnOnce(&Tx) -> Result<T, Refusal>) -> Result<T, Refusal> {
        lock(&self.0.store).read(&self.0.settings.project, look)
    }

    /// One transaction. Sessions hear of it only once it is stored.
    fn write<T>(&self, change: impl FnOnce(&Tx) -> Result<T, Refusal>) -> Result<T, Refusal> {
        let (result, aftermath) = lock(&self.0.store).write(&self.0.settings.project, change)?;
        aftermath.addressees.iter().for_each(|session| self.deliver(session));
        if !aftermath.to_tend.is_empty() {
            lock(&self.0.to_tend).extend(aftermath.to_tend);
            self.0.tend.notify_one();
        }
        if aftermath.stirs_launcher && self.0.settings.launches {
            lock(&self.0.to_launch).extend(aftermath.changed.iter().cloned());
            self.0.launch.notify_one();
        }
        if !aftermath.changed.is_empty() {
            self.0.changed.send_replace(());
        }
        Ok(result)
    }
}

/// A transaction that panicked was rolled back, so what the lock guards is still sound.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
