//! A person's way to the board: the one at `CONVEYOR_API_URL`, or else the embedded one.

use std::path::Path;
use std::rc::Rc;

use super::Error;
use super::settings::Settings;
use crate::board::{self, Board};
use crate::connection::{Endpoint, Http, Method};
use crate::protocol::api::{Project, Request, files};
use crate::protocol::{self, Place, Refusal, vars};
use crate::workspace::Site;

#[derive(Clone)]
pub enum Client {
    Embedded(Board),
    Remote(Http),
}

impl Client {
    /// `project` is asked only for an embedded board.
    pub async fn open(
        settings: &Settings,
        project: impl AsyncFnOnce() -> Result<String, protocol::Failure>,
    ) -> Result<Self, Error> {
        if let Some(endpoint) = settings.board.clone() {
            let missing =
                format!("{} is set, so {} must be too", vars::API_URL, vars::PROJECT_TOKEN);
            return Ok(Self::Remote(Http {
                endpoint,
                token: settings.project_token.clone().ok_or(missing)?,
            }));
        }
        Ok(Self::Embedded(Board::open(board::Settings {
            state_dir: settings.state_dir.clone(),
            project: project().await?,
            repo_url: None,
            project_token: None,
            git_token: None,
            secrets: settings.secrets(),
            durable: false,
            launches: false,
        })?))
    }

    /// For a command that runs no program, and so needs no scratch folder.
    pub async fn for_checkout(settings: &Settings) -> Result<(Self, Site), Error> {
        let site = settings.site(Place::Local, Path::new(""));
        Ok((Self::open(settings, async || site.project_key().await).await?, site))
    }

    /// Also gives the board's project, which must be `ours` if there is a checkout to have one.
    pub async fn for_project(
        settings: &Settings,
        ours: Option<String>,
    ) -> Result<(Self, String), Error> {
        let board = Self::open(settings, async || Ok(ours.clone().unwrap_or_default())).await?;
        let theirs = board.ask(Project {}).await?;
        match ours.filter(|ours| *ours != theirs) {
            Some(ours) => Err(format!(
                "the board is for {theirs}, and this is {ours}; unset {}",
                vars::API_URL
            )
            .into()),
            None => Ok((board, theirs)),
        }
    }

    /// A running card's pod listens to the board in its own `run`, so an order must go there.
    pub fn for_card(self, card: &str, settings: &Settings) -> Result<Self, Error> {
        let Self::Embedded(board) = &self else { return Ok(self) };
        let Some(url) = board.other_host(card)? else { return Ok(self) };
        let endpoint = Rc::new(Endpoint::new(&url, &settings.env)?);
        Ok(Self::Remote(Http { endpoint, token: board.project_token().clone() }))
    }

    /// An embedded board has not been watching, so it catches up with the forge before it is read.
    pub async fn refresh(&self, only: Option<&str>, site: &Site) {
        if let Err(error) = super::forge::refresh(self, only, site).await {
            super::print::note(format!(
                "Statuses may be out of date, since the forge was not read: {error}"
            ));
        }
    }

    /// The address for a pod. An embedded board starts to listen, on loopback.
    pub async fn url(&self) -> Result<String, Error> {
        match self {
            Self::Embedded(board) if !board.url().is_empty() => Ok(board.url().to_owned()),
            Self::Embedded(board) => Ok(board.listen(([127, 0, 0, 1], 0).into()).await?),
            Self::Remote(http) => Ok(http.endpoint.url().to_string()),
        }
    }

    /// Returns the id under which the board keeps it, until a tool call attaches it.
    pub async fn upload(&self, bytes: Vec<u8>) -> Result<String, Refusal> {
        let file = crate::process::unique();
        match self {
            Self::Embedded(board) => board.store_own_upload(&file, &bytes)?,
            Self::Remote(http) => {
                let route = format!("{}/{file}", files::OWN_UPLOAD);
                http.send(Method::PUT, &route, &[], bytes).await?;
            }
        }
        Ok(file)
    }

    pub async fn download(&self, file: &protocol::Attachment) -> Result<Vec<u8>, Refusal> {
        match self {
            Self::Embedded(board) => {
                board.attachment(file.url.rsplit('/').next().unwrap_or_default())
            }
            Self::Remote(http) => http.send(Method::GET, &file.url, &[], Vec::new()).await,
        }
    }

    pub async fn ask<R: Request>(&self, request: R) -> Result<R::Reply, Refusal> {
        let body = protocol::encode(&request);
        let reply = match self {
            Self::Embedded(board) => board.request(R::NAME, body).await?,
            Self::Remote(http) => {
                let route = format!("/api/{}", R::NAME);
                let reply =
                    http.send(Method::POST, &route, &[], body.to_string().into_bytes()).await?;
                serde_json::from_slice(&reply).unwrap_or_default()
            }
        };
        let strange =
            |error| Refusal::invalid(format!("that is not a Conveyor board's answer: {error}"));
        protocol::decode(reply).map_err(strange)
    }
}
