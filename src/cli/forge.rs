//! Works out a project's forge, finds its token, and gives the board a watcher for it.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::OptionFuture;

use super::Error;
use super::client::Client;
use super::settings::Settings;
use crate::board::{Board, ForgeAddress, Rules, Watcher};
use crate::forge::{Forge, Hosted};
use crate::git::Git;
use crate::process::Context;
use crate::protocol::{ForgeKind, Secret};
use crate::workspace::{Checkout, Site, Survey};

const DEFAULT_ROUNDS: u32 = 4;

/// A project's forge, with the token for it.
pub struct Access {
    pub address: ForgeAddress,
    pub token: Option<Secret>,
    /// Set for a forge with an API, once it has taken the token.
    pub hosted: Option<Rc<dyn Forge>>,
}

impl Access {
    /// Refuses a missing or weak token, an unknown repository and a forge that can't be reached.
    pub async fn check(checkout: &Checkout, survey: &Survey, site: &Site) -> Result<Self, Error> {
        let url = checkout.clone_url();
        let address = match survey.forge {
            ForgeKind::Git => ForgeAddress::Plain { url },
            ForgeKind::Other => ForgeAddress::Unknown,
            kind => ForgeAddress::Hosted(Hosted::from_remote(
                kind,
                checkout.remote_url().unwrap_or(&url),
                survey.project.forge.url.as_deref(),
            )?),
        };
        let ForgeAddress::Hosted(hosted) = &address else {
            return Ok(Self { address, token: None, hosted: None });
        };
        let token = token(hosted, site).await?;
        let forge = hosted.connect(token.clone())?;
        forge.check_access().await?;
        Ok(Self { address, token: Some(token), hosted: Some(forge) })
    }

    pub fn describe(&self) -> String {
        match &self.address {
            ForgeAddress::Hosted(Hosted { kind, web_url, repository }) => {
                format!(
                    "{kind}: {repository} at {web_url}, and the token can push and open pull requests"
                )
            }
            ForgeAddress::Plain { .. } => "plain git; the board keeps the pull requests".to_owned(),
            ForgeAddress::Unknown => {
                "unknown, so a run only pushes; name it under [forge] in conveyor.toml".to_owned()
            }
        }
    }

    pub async fn watcher(
        &self,
        board: &Board,
        survey: &Survey,
        settings: &Settings,
        site: &Site,
    ) -> Result<Watcher, Error> {
        let project = &survey.project;
        let rules = Rules {
            default_branch: survey.default.clone(),
            has_gates: !project.gates.is_empty(),
            review: project.review.unwrap_or(true),
            rounds: project.rounds.unwrap_or(DEFAULT_ROUNDS),
            poll: settings.poll_interval,
            ci_patience: settings.ci_timeout,
        };
        board.remember_forge(&self.address, &rules)?;
        Ok(board.watcher(
            &self.address,
            rules,
            self.token.clone(),
            git_for(&self.address, site).await?,
        )?)
    }
}

/// Asks the forge what has become of pull requests since a run last looked.
pub async fn refresh(client: &Client, only: Option<&str>, site: &Site) -> Result<(), Error> {
    let Client::Embedded(board) = client else { return Ok(()) };
    if board.unwatched_cards(only).unwrap_or_default().is_empty() {
        return Ok(());
    }
    let Some(watcher) = known_watcher(client, site).await? else { return Ok(()) };
    let refreshed = tokio::time::timeout(site.git_timeout, watcher.refresh(only)).await;
    Ok(refreshed.map_err(|_| "it did not answer in time")??)
}

/// For an embedded board, a watcher of the forge that the last run found. A served one has its own.
pub async fn known_watcher(client: &Client, site: &Site) -> Result<Option<Watcher>, Error> {
    let Client::Embedded(board) = client else { return Ok(None) };
    let Some((address, rules)) = board.known_forge()? else { return Ok(None) };
    let token = match &address {
        ForgeAddress::Hosted(hosted) => Some(token(hosted, site).await?),
        _ => None,
    };
    Ok(Some(board.watcher(&address, rules, token, git_for(&address, site).await?)?))
}

/// Keeps the watcher at work until a request that needs it has its answer.
pub async fn beside<T>(watcher: Option<&Watcher>, request: impl Future<Output = T>) -> T {
    let watching = OptionFuture::from(watcher.map(|watcher| watcher.run(false)));
    tokio::select! {
        biased;
        answer = request => answer,
        Some(never) = watching => match never {},
    }
}

async fn git_for(address: &ForgeAddress, site: &Site) -> Result<Git, Error> {
    Ok(match address {
        ForgeAddress::Plain { url } if url.starts_with("http") => {
            site.git_for_remote(&site.dir, url).await?
        }
        _ => site.plain_git(&site.dir),
    })
}

async fn token(hosted: &Hosted, site: &Site) -> Result<Secret, Error> {
    let (names, fix): (&[&str], _) = match hosted.kind {
        ForgeKind::Gitea => (&["GITEA_TOKEN"], "set GITEA_TOKEN"),
        _ if hosted.web_url != "https://github.com" => (
            &["GH_ENTERPRISE_TOKEN", "GH_TOKEN", "GITHUB_TOKEN"],
            "set GH_TOKEN, or log in with `gh auth login`",
        ),
        _ => (&["GH_TOKEN", "GITHUB_TOKEN"], "set GH_TOKEN, or log in with `gh auth login`"),
    };
    let token = match names.iter().find_map(|name| site.env.get(name)) {
        Some(token) => Some(token.to_owned()),
        None if hosted.kind == ForgeKind::Github => ask_gh(hosted, site).await,
        None => None,
    };
    let token = token.filter(|token| !token.trim().is_empty());
    Ok(Secret::new(
        token.ok_or_else(|| format!("there is no token for {}; {fix}", hosted.web_url))?.trim(),
    ))
}

async fn ask_gh(hosted: &Hosted, site: &Site) -> Option<String> {
    let url = url::Url::parse(&hosted.web_url).ok()?;
    let context = Context { dir: "/".into(), env: site.env.clone(), confinement: None };
    let asked = context.command("gh").args(["auth", "token", "--hostname", url.host_str()?]);
    let output = asked
        .output(Duration::from_secs(10))
        .await
        .ok()
        .filter(|output| output.status.success())?;
    String::from_utf8(output.stdout).ok()
}
