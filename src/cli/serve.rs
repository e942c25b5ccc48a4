//! `serve`: the board on its own, for pods and people elsewhere.

use std::path::Path;

use serde_json::json;

use super::settings::Settings;
use super::{Error, args, log, print};
use crate::board::{self, Board};
use crate::process::StopSignals;
use crate::protocol::{Place, Secret, vars};
use crate::workspace;

pub async fn run(args: args::Serve, settings: Settings, json: bool) -> Result<u8, Error> {
    let mut signals = StopSignals::catch()?;
    log::start(settings.log, String::new());
    let here = settings.site(Place::Local, Path::new(""));
    let repo_url = match args.repo {
        Some(url) => workspace::absolute_url(&url, &settings.workspace),
        None => here.clone_url().await.map_err(|failure| format!("{failure}, or give --repo"))?,
    };
    let git_token =
        vars::FORGE_TOKENS.iter().find_map(|name| settings.env.get(name)).map(Secret::new);
    let board = Board::open(board::Settings {
        state_dir: settings.state_dir.clone(),
        project: workspace::project_key(&repo_url),
        repo_url: Some(repo_url),
        project_token: settings.project_token.clone(),
        git_token,
        durable: true,
    })?;
    let url = board.listen(args.listen).await.map_err(|error| {
        format!("cannot listen on {}: {error}; choose another address with --listen", args.listen)
    })?;
    let made = settings.project_token.is_none().then(|| board.project_token().expose());
    if json {
        print::json(&json!({ "url": url, "token": made }));
    } else {
        print::line(format!("{}={url}", vars::API_URL));
        made.iter().for_each(|token| print::line(format!("{}={token}", vars::PROJECT_TOKEN)));
    }
    tokio::select! {
        () = board.janitor(settings.janitor_timeout) => {}
        _ = signals.next() => {}
    }
    Ok(0)
}
