//! The main process's care of the workspace: it prepares it once, and takes every snapshot.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::lifeline::Answer;
use super::services::{self, Services};
use super::session::Session;
use super::{Parent, credentials};
use crate::protocol::{Failure, Role, Stage};
use crate::rules::backoff::Backoff;
use crate::rules::text;
use crate::workspace::{Checkout, Workspace};

const TRIES: u32 = 3;
const SNAPSHOTS_TO_A_PACK: u64 = 50;

#[derive(Default)]
pub struct Custodian {
    entering: Mutex<()>,
    pub services: Services,
    /// How many snapshots have been stored.
    saving: Mutex<u64>,
    entered: Cell<bool>,
    /// For the next agent that can act on them.
    pub notes: RefCell<Vec<String>>,
    published: RefCell<Option<String>>,
    /// Set while the last snapshot has failed and another try is on its way.
    unsaved: Cell<bool>,
    /// How many children and `setup` runs have begun, and how many of them have ended.
    writers: Cell<(u64, u64)>,
}

impl Custodian {
    pub fn has_unsaved_work(&self) -> bool {
        self.unsaved.get()
    }

    /// A number that stays the same for as long as nothing else can be changing the files.
    pub fn quiet_spell(&self) -> Option<u64> {
        let (begun, ended) = self.writers.get();
        (begun == ended).then_some(begun)
    }

    /// Whether all that can have changed since the last snapshot is `setup`'s, and half done.
    fn is_only_setting_up(&self) -> bool {
        let (begun, ended) = self.writers.get();
        self.services.is_setting_up() && begun == ended + 1
    }

    pub async fn beside_writer<T>(&self, writer: impl Future<Output = T>) -> T {
        self.writers.update(|(begun, ended)| (begun + 1, ended));
        let result = writer.await;
        self.writers.update(|(begun, ended)| (begun, ended + 1));
        result
    }
}

/// `branch` is one that the board named for a builder, in place of the card's.
pub async fn prepare(session: &Rc<Session>, branch: Option<&str>, with_setup: bool) -> Answer {
    let custodian = &session.keeper.custodian;
    let workspace = {
        let _only = custodian.entering.lock().await;
        let current = session.keeper.workspace().ok().filter(|_| custodian.entered.get());
        match current {
            Some(workspace) if branch.is_none_or(|name| name == workspace.pin.branch) => workspace,
            _ => {
                custodian.services.setup_ended().await;
                enter_with_retries(session, branch).await?
            }
        }
    };
    if !with_setup {
        services::begin(session, workspace);
        return Ok(Vec::new());
    }
    services::set_up(session, &workspace).await?;
    Ok(custodian.notes.borrow().clone())
}

async fn enter_with_retries(
    session: &Rc<Session>,
    branch: Option<&str>,
) -> Result<Rc<Workspace>, Failure> {
    let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(5));
    loop {
        match enter(session, branch).await {
            Err(failure) if failure.retryable && backoff.tries() + 1 < TRIES => {
                tracing::warn!("the workspace is not ready: {failure}");
                tokio::time::sleep(backoff.next(fastrand::f64())).await;
            }
            result => return result,
        }
    }
}

async fn enter(session: &Rc<Session>, branch: Option<&str>) -> Result<Rc<Workspace>, Failure> {
    let (config, custodian) = (&session.config, &session.keeper.custodian);
    let _no_snapshots = custodian.saving.lock().await;
    let repo_url = session.welcome.borrow().repo_url.clone();
    if let Some(url) = repo_url {
        config.site.init_if_empty(&credentials::take_password(session, &url)).await?;
    }
    let mut checkout = Checkout::open(config.site.clone()).await?;
    if session.keeper.workspace().is_err() {
        checkout.evict().await?;
    }
    credentials::install(session, &mut checkout).await;

    let mut card = session.card();
    card.id = config.task_id.clone();
    card.branch = branch.map(str::to_owned).or(card.branch);
    let pinned = checkout.record()?.map(|record| record.pin).filter(|pin| {
        pin.session == config.session_id && branch.is_none_or(|name| name == pin.branch)
    });
    let pin = match pinned {
        Some(pin) => pin,
        None if config.parent == Some(Parent::Run) => {
            return Err(Failure::permanent(Stage::Workspace, "the run has given up the checkout"));
        }
        None => {
            let head = checkout.status().await?.head;
            let survey = checkout.survey(card.base_branch.as_deref(), &head).await?;
            checkout.pin(
                &card,
                &config.session_id,
                survey,
                head,
                &config.harness.settings_files(),
            )?
        }
    };
    checkout.set_tenant(true)?;
    let workspace = session.keeper.hold(Workspace::new(checkout, pin)?)?;
    report_tampering(session, &workspace)?;
    // A host's subagents have worktrees, so the checkout stays as its person left it.
    let notes = if session.role() == Role::Host { Vec::new() } else { workspace.enter().await? };
    // The card's branch has its own versions of the watched files that are tracked.
    workspace.trust_as_it_stands()?;
    notes.iter().for_each(|note| session.chat(note));
    custodian.notes.replace(notes);
    custodian.entered.set(true);
    Ok(workspace)
}

/// If it fails, it is tried again in the background until it works.
pub async fn save(session: &Rc<Session>, published: Option<String>) -> Result<(), Failure> {
    let custodian = &session.keeper.custodian;
    let is_new =
        |head: &String| custodian.published.replace(Some(head.clone())).as_ref() != Some(head);
    let newly_published = published.filter(is_new);
    let result = snapshot(session).await;
    if let Some((head, workspace)) = newly_published.zip(session.keeper.workspace().ok())
        && let Err(failure) = workspace.drop_landed_snapshots(&head).await
    {
        tracing::warn!("the snapshots of worktrees stay: {failure}");
    }
    if let Err(failure) = &result
        && !custodian.unsaved.replace(true)
    {
        session
            .chat(&format!("The work could not be saved, and this will be tried again. {failure}"));
        session.spawn(async |session| {
            let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(60));
            while session.keeper.custodian.unsaved.get() {
                tokio::time::sleep(backoff.next(fastrand::f64())).await;
                let _ = snapshot(&session).await;
            }
        });
    }
    result
}

async fn snapshot(session: &Rc<Session>) -> Result<(), Failure> {
    let custodian = &session.keeper.custodian;
    let mut count = custodian.saving.lock().await;
    let Ok(workspace) = session.keeper.workspace() else { return Ok(()) };
    if custodian.is_only_setting_up() && !custodian.unsaved.get() && !workspace.has_had_shell() {
        return Ok(());
    }
    let published = custodian.published.borrow().clone();
    report_tampering(session, &workspace)?;
    let saved = workspace.save(published.as_deref()).await;
    let saved = saved.inspect_err(|failure| tracing::error!("snapshot failed: {failure}"))?;
    if let Some(commit) = &saved.stored {
        tracing::info!(commit, "snapshot saved");
        session.credentials.proved_good();
        *count += 1;
        if count.is_multiple_of(SNAPSHOTS_TO_A_PACK) {
            // Large files take long to pack, and no snapshot may wait for that.
            session.spawn(async move |_| {
                if let Err(error) = workspace.pack_loose_objects().await {
                    tracing::warn!("old snapshots were not packed: {error}");
                }
            });
        }
    }
    session.mention_withheld(&saved.withheld);
    if let Some(branch) =
        saved.diverted_to.filter(|b| session.mentioned.borrow_mut().insert(b.clone()))
    {
        session
            .chat(&format!("A later pod has this card, so this one's work is saved as {branch}."));
    }
    if custodian.unsaved.replace(false) {
        session.chat("The work is saved again.");
    }
    Ok(())
}

fn report_tampering(session: &Session, workspace: &Workspace) -> Result<(), Failure> {
    let changed = workspace.tampered()?;
    if !changed.is_empty() {
        session.chat(&text::tamper_warning(&changed));
    }
    Ok(())
}
