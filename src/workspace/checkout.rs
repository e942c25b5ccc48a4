//! Finds the repository, and keeps its record.

use std::cell::OnceCell;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::project::ExtraPaths;
use super::record::{self, Pin, Record};
use super::remote::{Remote, Sealed};
use super::{Site, Survey, sandbox, site, tamper, token, unfit};
use crate::git::{self, Config, Git, Head};
use crate::process::{self, Paths};
use crate::protocol::{Card, Failure, Place};
use crate::rules::{self, text};
use crate::{disk, protocol::vars};

pub struct Checkout {
    pub root: PathBuf,
    pub(super) site: Site,
    pub(super) git_dir: PathBuf,
    pub(super) common_dir: PathBuf,
    /// This checkout's folder among the daemon's state.
    pub(super) state: PathBuf,
    /// Git's settings from before any agent ran.
    pub(super) config: Config,
    pub(super) sealed: Sealed,
    /// Confined git with no extra paths. Its rules take as long to make as git takes to run.
    usual_git: OnceCell<Git>,
}

impl Checkout {
    pub async fn open(site: Site) -> Result<Self, Failure> {
        let root = site.find_root()?;
        if resolved(&site.state_dir).starts_with(&root) {
            return Err(unfit(format!(
                "the state folder {} is inside the work tree; set {} to one outside it",
                site.state_dir.display(),
                vars::STATE_DIR
            )));
        }
        let state = site.state_dir.join("checkouts").join(identity(&root.join(".git"))?);
        let plain = site.plain_git(&root);
        let record = load(&state)?.filter(|record| !record.released);
        // While a card has the checkout, its settings are the agent's to write and not ours to trust.
        let ([git_dir, common_dir], sealed, config) = match record {
            Some(Record { git_dir, common_dir, .. }) if git_dir.is_dir() => {
                let sealed = Sealed::at(state.join("sealed"), &plain);
                let config = Config::read(&sealed.git).await?;
                ([git_dir, common_dir], sealed, config)
            }
            _ => {
                let (dirs, config) =
                    tokio::join!(site::git_dirs(&plain, &root), Config::read(&plain));
                let (dirs, config) = (dirs?, config?);
                let sealed = Sealed::at(site.scratch.join("sealed"), &plain);
                sealed.fill(&config, &dirs[1])?;
                (dirs, sealed, config)
            }
        };
        let usual_git = OnceCell::new();
        let mut checkout =
            Self { root, site, git_dir, common_dir, state, config, sealed, usual_git };
        checkout.reseal();
        Ok(checkout)
    }

    /// Another work tree of this repository, which trusts the same settings.
    pub(super) fn linked(&self, root: &Path, git_dir: &Path, state: &Path) -> Self {
        Self {
            root: root.to_owned(),
            site: self.site.clone(),
            git_dir: git_dir.to_owned(),
            common_dir: self.common_dir.clone(),
            state: state.to_owned(),
            config: self.config.clone(),
            sealed: Sealed { dir: self.sealed.dir.clone(), git: self.sealed.git.clone() },
            usual_git: OnceCell::new(),
        }
    }

    pub fn project_key(&self) -> String {
        site::project_key(&self.clone_url())
    }

    /// The repository's remote, else its own path.
    pub fn clone_url(&self) -> String {
        site::clone_url(&self.config, &self.root, &self.common_dir)
    }

    pub fn remote_url(&self) -> Option<&str> {
        self.config.remote_url()
    }

    /// From here on, git gets its token from `helper`.
    pub fn use_credentials(&mut self, helper: super::CredentialHelper) {
        self.site.credentials = Some(helper);
        self.usual_git.take();
        self.reseal();
    }

    /// Git with the person's rights, and with whatever credential the daemon has for the remote.
    pub(super) fn plain_git(&self) -> Git {
        let git = self.site.plain_git(&self.root);
        match self.remote_url().filter(|_| self.site.credentials.is_none()) {
            Some(url) => token::lend(git, url, &self.config),
            None => git,
        }
    }

    fn reseal(&mut self) {
        self.sealed = Sealed::at(self.sealed.dir.clone(), &self.plain_git());
    }

    pub(super) fn remote(&self) -> Option<Remote<'_>> {
        let name = self.config.remote()?;
        let own = self.config.get(&format!("remote.{name}.pushurl")).unwrap_or(name);
        Some(Remote { name, own, git: &self.sealed.git })
    }

    pub(super) fn confined_git(&self, extra: &ExtraPaths) -> Result<Git, Failure> {
        let is_usual = *extra == ExtraPaths::default();
        if let Some(git) = self.usual_git.get().filter(|_| is_usual) {
            return Ok(git.clone());
        }
        let context = sandbox::context(self, true, extra, Paths::default())?;
        let git = Git::new(context, self.site.git_timeout);
        Ok(if is_usual { self.usual_git.get_or_init(|| git).clone() } else { git })
    }

    pub async fn status(&self) -> Result<git::Status, Failure> {
        Ok(git::Status::read(&self.confined_git(&ExtraPaths::default())?).await?)
    }

    /// The merge, rebase or the like that is half done, if any.
    pub fn operation_in_progress(&self) -> Option<&'static str> {
        let marks = [
            ("rebase-merge", "rebase"),
            ("rebase-apply", "rebase"),
            ("MERGE_HEAD", "merge"),
            ("CHERRY_PICK_HEAD", "cherry-pick"),
            ("REVERT_HEAD", "revert"),
        ];
        marks.into_iter().find(|(mark, _)| self.git_dir.join(mark).exists()).map(|(_, name)| name)
    }

    pub fn record(&self) -> Result<Option<Record>, Failure> {
        load(&self.state)
    }

    pub(super) fn update_record(&self, change: impl FnOnce(&mut Record)) -> Result<(), Failure> {
        let Some(mut record) = self.record()? else { return Ok(()) };
        change(&mut record);
        Ok(disk::save_json(&self.state.join(record::FILE), &record)?)
    }

    /// Binds the checkout to a claim. `agent_files` are watched along with git's hooks and settings.
    pub fn pin(
        &mut self,
        card: &Card,
        session: &str,
        survey: Survey,
        head: Head,
        agent_files: &[PathBuf],
    ) -> Result<Pin, Failure> {
        let slug = text::slug(if card.slug.is_empty() { &card.id } else { &card.slug });
        let branch = card.branch.clone().unwrap_or_else(|| rules::card::branch(&slug));
        if !text::is_branch_name(&branch) || [&survey.base, &survey.default].contains(&&branch) {
            return Err(unfit(format!("{branch:?} can't be the card's branch; give it its own")));
        }
        let Survey { base, base_ref, default_commit, project, uses_lfs, mut ignored, .. } = survey;
        let earlier = self.record()?;
        if let Some(resumed) = earlier.as_ref().filter(|record| record.pin.card == card.id) {
            ignored = resumed.pin.ignored.clone();
        }
        let (card, session) = (card.id.clone(), session.to_owned());
        let pin = Pin {
            card,
            session,
            branch,
            base,
            base_ref,
            default_commit,
            project,
            uses_lfs,
            ignored,
        };

        let sealed = Sealed::at(self.state.join("sealed"), &self.plain_git());
        if sealed.dir != self.sealed.dir {
            sealed.fill(&self.config, &self.common_dir)?;
            self.sealed = sealed;
        }
        self.sealed.point_head_at(&pin.base_ref)?;
        let home =
            earlier.as_ref().and_then(|record| record.home_from(&head)).unwrap_or(&head).clone();
        let fresh = || Record {
            version: record::VERSION,
            pin: pin.clone(),
            git_dir: self.git_dir.clone(),
            common_dir: self.common_dir.clone(),
            home: home.clone(),
            entered: false,
            restored: None,
            released: false,
            left_behind: Default::default(),
            setup_done: self.site.place == Place::Local,
            epoch: process::now(),
            tenant: None,
            fingerprints: tamper::Fingerprints::take(self, agent_files),
        };
        let record = match earlier.filter(|record| record.pin.card == pin.card) {
            Some(old) if old.pin.branch == pin.branch && !old.released => {
                Record { pin: pin.clone(), home, ..old }
            }
            Some(Record { pin: old, entered, restored, epoch, .. }) if old.branch == pin.branch => {
                Record { entered, restored, epoch, ..fresh() }
            }
            _ => fresh(),
        };
        disk::save_json(&self.state.join(record::FILE), &record)?;
        Ok(pin)
    }

    /// Ends the card's hold on the checkout.
    pub(super) fn unpin(&self) {
        let _ = fs::remove_file(self.state.join(record::FILE));
        let _ = fs::remove_dir_all(self.state.join("sealed"));
    }
}

fn load(state: &Path) -> Result<Option<Record>, Failure> {
    let record: Option<Record> = disk::load_json(&state.join(record::FILE))?;
    if record.as_ref().is_some_and(|record| record.version > record::VERSION) {
        return Err(unfit("a newer conveyor-agent has a run in this checkout; upgrade this one"));
    }
    Ok(record)
}

/// Tells a new clone from an old one at the same path, and follows a checkout that is moved.
pub(super) fn identity(dot_git: &Path) -> Result<String, disk::Error> {
    let entry = fs::symlink_metadata(dot_git).map_err(disk::at(dot_git))?;
    let born = entry.created().ok().and_then(|at| at.duration_since(std::time::UNIX_EPOCH).ok());
    Ok(format!("{:x}-{:x}", entry.ino(), born.map_or(entry.dev().into(), |at| at.as_nanos())))
}

/// `path` with its links resolved, as far as it exists.
pub(super) fn resolved(path: &Path) -> PathBuf {
    let rest = |part: &Path| Some(fs::canonicalize(part).ok()?.join(path.strip_prefix(part).ok()?));
    path.ancestors().find_map(rest).unwrap_or_else(|| path.to_owned())
}
