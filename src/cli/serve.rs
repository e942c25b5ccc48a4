//! `serve`: the board on its own, for pods and people elsewhere.

use serde_json::json;

use super::forge::Access;
use super::settings::Settings;
use super::{Error, args, log, print};
use crate::board::{self, Board};
use crate::process::StopSignals;
use crate::protocol::{Place, Secret, vars};
use crate::rules::text;
use crate::workspace::{self, Checkout, Site};
use crate::{disk, git::Head};

pub async fn run(args: args::Serve, settings: Settings, json: bool) -> Result<u8, Error> {
    let mut signals = StopSignals::catch()?;
    log::start(settings.log, String::new());
    let scratch = settings.scratch()?;
    let here = settings.site(Place::Local, scratch.path());
    let repo_url = match args.repo {
        Some(url) => workspace::absolute_url(&url, &settings.workspace),
        None => here.clone_url().await.map_err(|failure| format!("{failure}, or give --repo"))?,
    };
    // The board's own clone, from which it reads `conveyor.toml`. Nothing is checked out in it.
    let clone = settings.state_dir.join("clones").join(text::digest(repo_url.as_bytes()));
    let site = Site { dir: clone, ..here };
    disk::private_dir(&site.dir)?;
    site.init_if_empty(&repo_url).await?;
    let checkout = Checkout::open(site.clone()).await?;
    let survey = checkout.survey(None, &Head::default()).await?;
    let access = Access::check(&checkout, &survey, &site).await?;
    let names = url::Url::parse(&repo_url).map_or(&[][..], |url| workspace::token_variables(&url));
    let given = || names.iter().find_map(|name| settings.env.get(name)).map(Secret::new);
    let board = Board::open(board::Settings {
        state_dir: settings.state_dir.clone(),
        project: workspace::project_key(&repo_url),
        repo_url: Some(repo_url),
        project_token: settings.project_token.clone(),
        git_token: access.token.clone().or_else(given),
        durable: true,
        launches: false,
    })?;
    let watcher = access.watcher(&board, &survey, &settings, &site).await?;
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
        never = board.show_diffs_from(&checkout, &survey.default) => match never {},
        never = watcher.run(true) => match never {},
        _ = signals.next() => {}
    }
    // Only the board's own git is left to stop.
    crate::process::stop_descendants(std::time::Duration::from_secs(2)).await;
    Ok(0)
}
