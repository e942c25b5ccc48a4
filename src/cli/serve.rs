//! `serve`: the board on its own, for pods and people elsewhere.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;

use super::args::Launcher;
use super::forge::Access;
use super::settings::Settings;
use super::{Error, args, log, print};
use crate::board::{self, Board, Cluster, ClusterSettings, Local};
use crate::connection::Endpoint;
use crate::process::{self, Context, StopSignals};
use crate::protocol::{Failure, Place, Secret, vars};
use crate::rules::text;
use crate::workspace::{self, Checkout, Sandbox, Site, Survey};
use crate::{disk, git::Head};

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "With --launcher kubernetes")]
pub struct Kubernetes {
    /// Where Jobs are made [default: the kubeconfig's, or the board's own]
    #[arg(long, value_name = "NAME")]
    namespace: Option<String>,
    /// The pods' image [default: the template's, else conveyor-agent:VERSION]
    #[arg(long, value_name = "IMAGE")]
    image: Option<String>,
    /// A pod's `metadata` and `spec` as YAML, laid over the defaults
    #[arg(long, value_name = "FILE")]
    pod_template: Option<PathBuf>,
    /// The board as pods reach it [default: where it listens]
    #[arg(long, value_name = "URL")]
    board_url: Option<String>,
}

pub async fn run(args: args::Serve, settings: Settings, json: bool) -> Result<u8, Error> {
    let mut signals = StopSignals::catch()?;
    let settings = settings.with_flags(&args.agent);
    let secrets = log::start(&settings, &[]);
    match args.launcher {
        Launcher::Kubernetes => drop(settings.harness()?),
        _ if args.kubernetes != Kubernetes::default() => {
            return Err("--namespace, --image, --pod-template and --board-url need \
                        --launcher kubernetes"
                .into());
        }
        Launcher::Local => check_pods_can_run(&settings).await?,
        Launcher::None => {}
    }
    process::allow_many_files();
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
        repo_url: Some(repo_url.clone()),
        project_token: settings.project_token.clone(),
        git_token: access.token.clone().or_else(given),
        secrets: settings.secrets(),
        durable: true,
        launches: args.launcher != Launcher::None,
    })?;
    let cluster = match args.launcher {
        Launcher::Kubernetes => Some(args.kubernetes.connect(&board, &settings, &repo_url).await?),
        Launcher::Local | Launcher::None => None,
    };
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
    let (program, slots) = (std::env::current_exe()?, args.max_pods.get());
    let local = Local::new(board.clone(), &checkout, program, settings.env.clone());
    let launch = async {
        match (&cluster, args.launcher) {
            (Some(cluster), _) => cluster.launch(slots).await,
            (None, Launcher::Local) => local.launch(slots).await,
            (None, _) => std::future::pending::<Infallible>().await,
        }
    };
    tokio::select! {
        never = launch => match never {},
        () = board.janitor(settings.janitor_timeout) => {}
        never = board.show_diffs_from(&checkout, &survey.default) => match never {},
        never = watcher.run(true) => match never {},
        _ = signals.next() => {}
    }
    // Local pods outlive the board. Without any, all that is left is its own git.
    if args.launcher != Launcher::Local {
        process::stop_descendants(Duration::from_secs(2)).await;
    }
    Ok(0)
}

impl Kubernetes {
    async fn connect(self, board: &Board, own: &Settings, repo: &str) -> Result<Cluster, Error> {
        let Self { namespace, image, pod_template: template, board_url } = self;
        match &board_url {
            Some(url) => drop(
                Endpoint::new(url, &own.env)
                    .map_err(|fix| format!("--board-url is {url:?}: {fix}"))?,
            ),
            None => tracing::warn!("with no --board-url, pods must reach the address of --listen"),
        }
        if repo.starts_with('/') {
            tracing::warn!(
                "pods can clone {repo} only if their template mounts it; give --repo URL"
            );
        }
        let env = own.env.clone();
        let settings = ClusterSettings { namespace, image, template, board_url, env };
        Ok(Cluster::connect(board.clone(), settings).await?)
    }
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
