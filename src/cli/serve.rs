//! `serve`: the board on its own, for pods and people elsewhere.

use std::time::Duration;

use serde_json::json;

use super::forge::Access;
use super::settings::Settings;
use super::{Error, args, log, print};
use crate::board::{self, Board, Launcher};
use crate::process::{self, Context, StopSignals};
use crate::protocol::{Failure, Place, Secret, vars};
use crate::rules::text;
use crate::workspace::{self, Checkout, Sandbox, Site, Survey};
use crate::{disk, git::Head};

pub async fn run(args: args::Serve, settings: Settings, json: bool) -> Result<u8, Error> {
    let mut signals = StopSignals::catch()?;
    let (settings, launches) =
        (settings.with_flags(&args.agent), args.launcher == args::Launcher::Local);
    let secrets = log::start(&settings, &[]);
    if launches {
        check_pods_can_run(&settings).await?;
    }
    let scratch = settings.scratch()?;
    let here = settings.site(Place::Pod, scratch.path());
    let repo_url = match args.repo {
        Some(url) => workspace::absolute_url(&url, &settings.workspace),
        None => here.clone_url().await.map_err(|failure| format!("{failure}, or give --repo"))?,
    };
    // The board's own clone, from which it reads `conveyor.toml`. Nothing is checked out in it.
    let clone = settings.state_dir.join("clones").join(text::digest(repo_url.as_bytes()));
    let site = Site { dir: clone, ..here };
    disk::private_dir(&site.dir)?;
    site.init_if_empty(&repo_url).await?;
    let (checkout, survey) = match look_at(&site).await {
        Err(failure) if failure.retryable => look_at(&site).await?,
        first => first?,
    };
    let access = Access::check(&checkout, &survey, &site).await?;
    let names = url::Url::parse(&repo_url).map_or(&[][..], |url| workspace::token_variables(&url));
    let given = || names.iter().find_map(|name| settings.env.get(name)).map(Secret::new);
    let board = Board::open(board::Settings {
        state_dir: settings.state_dir.clone(),
        project: workspace::project_key(&repo_url),
        repo_url: Some(repo_url),
        project_token: settings.project_token.clone(),
        git_token: access.token.clone().or_else(given),
        secrets: settings.secrets(),
        durable: true,
        launches,
    })?;
    let watcher = access.watcher(&board, &survey, &settings, &site).await?;
    let url = board.listen_again(args.listen).await?;
    secrets.borrow_mut().add(board.project_token().expose());
    let made = settings.project_token.is_none().then(|| board.project_token().expose());
    if json {
        print::json(&json!({ "url": url, "token": made }));
    } else {
        print::line(format!("{}={url}", vars::API_URL));
        made.iter().for_each(|token| print::line(format!("{}={token}", vars::PROJECT_TOKEN)));
        print::note(format!(
            "The page: {url}/{}",
            made.map(|token| format!("#token={token}")).unwrap_or_default()
        ));
    }
    let launcher = Launcher {
        board: board.clone(),
        mirror: &checkout,
        program: std::env::current_exe()?,
        env: settings.env.clone(),
        slots: args.max_pods.get(),
    };
    tokio::select! {
        never = launcher.run(), if launches => match never {},
        () = board.janitor(settings.janitor_timeout) => {}
        never = board.show_diffs_from(&checkout, &survey.default) => match never {},
        never = watcher.run(true) => match never {},
        _ = signals.next() => {}
    }
    // Pods outlive the board. Without any, all that is left is its own git.
    if !launches {
        process::stop_descendants(Duration::from_secs(2)).await;
    }
    Ok(0)
}

async fn look_at(site: &Site) -> Result<(Checkout, Survey), Failure> {
    let checkout = Checkout::open(site.clone()).await?;
    let survey = checkout.survey(None, &Head::default()).await?;
    Ok((checkout, survey))
}

/// A board without its agent still shows cards, so only a missing sandbox stops it.
async fn check_pods_can_run(settings: &Settings) -> Result<(), Error> {
    if settings.sandbox == Sandbox::Kernel && !process::can_confine() {
        return Err(
            "this kernel can't confine agents (that needs Landlock, on Linux 6.2 or later); \
                    to give them all of your rights, pass --no-sandbox"
                .into(),
        );
    }
    let context =
        Context { dir: settings.workspace.clone(), env: settings.env.clone(), confinement: None };
    if let Err(problem) = settings.harness()?.check(&context).await {
        tracing::warn!("pods will fail: {problem}");
    }
    Ok(())
}
