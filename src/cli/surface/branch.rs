//! The tools whose rules rest on what git shows. They read the checkout and never change its files.

use serde_json::Value;

use super::Desk;
use crate::cli::client::Client;
use crate::cli::forge::{self, Access};
use crate::cli::{Error, run};
use crate::git::{Change, Head, Status};
use crate::protocol::calls::Seen;
use crate::protocol::surface::Call;
use crate::protocol::tools::{CreatePullRequest, PublishReviewGuide, StartTask, Tool};
use crate::protocol::{self, Card, limits};
use crate::rules::{self, text};
use crate::workspace::{Checkout, Site, Survey, Tips};

/// The checkout, and a card's branch and base in it.
struct Look {
    checkout: Checkout,
    site: Site,
    status: Status,
    survey: Survey,
    branch: String,
    tips: Tips,
    /// The parent's branch, if that is the card's base and has yet to be made.
    unmade_base: Option<String>,
    _scratch: tempfile::TempDir,
}

impl Look {
    fn is_on_branch(&self) -> bool {
        self.status.head.branch.as_ref() == Some(&self.branch)
    }

    fn loose_files(&self) -> Vec<String> {
        let changes = self.status.changes.iter().filter(|_| self.is_on_branch());
        changes.map(Change::name).collect()
    }

    async fn files_changed(&self, head: &str) -> Result<Vec<String>, Error> {
        Ok(self.checkout.files_changed(&self.survey.base_ref, head).await?)
    }

    /// The command that puts the checkout on the branch, with all that was pushed to it.
    fn switch(&self) -> String {
        let quote = |word: &str| shlex::try_quote(word).unwrap_or_default().into_owned();
        let (branch, Tips { local, pushed, .. }) = (quote(&self.branch), &self.tips);
        match (local, pushed) {
            (Some(_), Some(pushed)) if local.as_ref() != Some(pushed) => {
                format!("git switch {branch} && git merge --no-edit {pushed}")
            }
            (Some(_), _) => format!("git switch {branch}"),
            (None, _) => {
                let start = quote(pushed.as_ref().unwrap_or(&self.survey.base_ref));
                format!("git switch --no-track --create {branch} {start}")
            }
        }
    }
}

impl Desk {
    async fn look(
        &self,
        card: &Card,
        branch: Option<String>,
        base: Option<&str>,
    ) -> Result<Look, Error> {
        let branch = branch.or(card.branch.clone()).unwrap_or_default();
        if !text::is_branch_name(&branch) {
            return Err(format!("{branch:?} is not a branch name").into());
        }
        let scratch = self.settings.scratch()?;
        let site = Site { scratch: scratch.path().to_owned(), ..self.site.clone() };
        let checkout = Checkout::open(site.clone()).await?;
        let status = checkout.status().await?;
        let (base, unmade_base) = run::base(base, Some(card), &self.board, &checkout).await?;
        // With no remote the current branch stands in for the default, but never the card's own.
        let mut home: Head = status.head.clone();
        home.branch.take_if(|current| *current == branch);
        let survey = checkout.survey(base.as_deref(), &home).await?;
        if [&survey.base, &survey.default].contains(&&branch) {
            return Err(format!("{branch} can't be a card's branch; give it one of its own").into());
        }
        let tips = checkout.tips(&branch).await?;
        Ok(Look { checkout, site, status, survey, branch, tips, unmade_base, _scratch: scratch })
    }

    pub(super) async fn start(
        &self,
        card: Card,
        base: Option<String>,
        mut call: Call,
    ) -> Result<Value, Error> {
        let mut look = self.look(&card, None, base.as_deref()).await?;
        // A run that has this checkout would have its branch switched under it.
        drop(look.checkout.lock_for_run()?);
        if !look.is_on_branch() {
            run::check_clean(&look.checkout, &look.status, look.checkout.record()?.as_ref(), None)?;
        }
        let base = look.unmade_base.clone().unwrap_or(look.survey.base.clone());
        call.tool = Tool::StartTask(StartTask { base: Some(base) });
        let mut started = self.send(&call, None).await?;
        if let Some(parents) = look.unmade_base.take() {
            look.checkout.branch_off(&parents, &mut look.survey).await.map_err(|failure| {
                format!("the card is yours, but its base {parents} was not made: {failure}")
            })?;
        }
        started["switch"] = look.switch().into();
        started["gates"] = protocol::encode(&look.survey.project.gates);
        if let Some(snapshot) = &look.tips.snapshot {
            started["savedWork"] =
                format!("An earlier run left work in {snapshot}. Read it, and go on from it.")
                    .into();
        }
        if !started["pullRequest"].is_null() {
            started["troubles"] = match self.inspect(&card.id, true).await {
                Ok(findings) => findings.account.into(),
                Err(error) => format!("unknown, since the forge was not read: {error}").into(),
            };
        }
        Ok(started)
    }

    pub(super) async fn open_pull_request(
        &self,
        card: Card,
        request: CreatePullRequest,
        mut call: Call,
    ) -> Result<Value, Error> {
        let title = rules::card::pull_title(&request.title)?;
        limits::check_text("the pull request's body", &request.body)?;
        if let Some((given, own)) = request.base.as_ref().zip(card.base_branch.as_ref()) {
            rules::card::check_named("base", given, own)?;
        }
        let mut look = self.look(&card, request.head, request.base.as_deref()).await?;
        let branch = look.branch.clone();
        let head = match &look.tips {
            Tips { pushed: Some(head), ahead: false, .. } => head.clone(),
            Tips { pushed: Some(_), .. } => {
                return Err(format!("{branch} has commits that are not pushed; push them").into());
            }
            _ => {
                return Err(format!(
                    "the remote has no branch {branch}; push it, or give the pushed branch as `head`"
                )
                .into());
            }
        };
        if look.files_changed(&head).await?.is_empty() {
            return Err(rules::card::NO_DIFF.into());
        }
        if let Some(parents) = look.unmade_base.take() {
            look.checkout.branch_off(&parents, &mut look.survey).await?;
        }
        let watcher = match &self.board {
            Client::Embedded(board) => {
                let access = Access::check(&look.checkout, &look.survey, &look.site).await?;
                Some(access.watcher(board, &look.survey, &self.settings, &look.site).await?)
            }
            Client::Remote(_) => None,
        };
        call.tool = Tool::CreatePullRequest(CreatePullRequest {
            title,
            head: Some(branch),
            base: Some(look.survey.base.clone()),
            ..request
        });
        let seen = Seen::Pushed { head: head.clone(), keep_text: false };
        let mut opened = forge::beside(watcher.as_ref(), self.send(&call, Some(seen))).await?;
        let _ = self.show_on_forge(&card.id).await;
        opened["head"] = head.into();
        if !look.loose_files().is_empty() {
            opened["notCommitted"] = text::some_of(&look.loose_files()).into();
        }
        Ok(opened)
    }

    pub(super) async fn publish_guide(
        &self,
        card: &Card,
        guide: &PublishReviewGuide,
        call: &Call,
    ) -> Result<Value, Error> {
        let head = card.pull_request.as_ref().ok_or(rules::card::NOTHING_TO_GUIDE)?.head.clone();
        let changed = self.look(card, None, None).await?.files_changed(&head).await?;
        rules::card::check_guide(guide, &changed)?;
        let published = self.send(call, Some(Seen::Commit { head })).await?;
        let _ = self.show_on_forge(&card.id).await;
        Ok(published)
    }

    /// `None` if the card has changes, here or on the remote.
    pub(super) async fn see_no_diff(&self, card: &Card) -> Result<Option<Seen>, Error> {
        if rules::card::is_finished(card) {
            return Ok(None);
        }
        let look = self.look(card, None, None).await?;
        let mut changed = look.loose_files();
        for tip in [&look.tips.local, &look.tips.pushed, &look.tips.snapshot].into_iter().flatten()
        {
            changed.extend(look.files_changed(tip).await?);
        }
        Ok(changed.is_empty().then_some(Seen::NoDiff))
    }
}
