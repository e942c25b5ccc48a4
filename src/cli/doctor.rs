//! `doctor`: finds what would stop a run, before one is started.

use std::time::Duration;

use serde::Serialize;
use serde_json::json;

use super::client::Client;
use super::forge::Access;
use super::settings::Settings;
use super::{Error, args, print};
use crate::process::{self, Context, Env};
use crate::protocol::Place;
use crate::protocol::api::ListTags;
use crate::workspace::{Checkout, Sandbox, Site};

const OLDEST_GIT: (u32, u32) = (2, 34);

#[derive(Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    detail: String,
}

fn check(name: &'static str, result: Result<String, impl ToString>) -> Check {
    Check { name, ok: result.is_ok(), detail: result.unwrap_or_else(|error| error.to_string()) }
}

pub async fn run(env: &Env, flags: args::Agent, json: bool) -> Result<u8, Error> {
    let settings = Settings::read(env)?.with_flags(&flags);
    let scratch = settings.scratch()?;
    let mut site = settings.site(Place::Local, scratch.path());
    let context = Context { dir: site.dir.clone(), env: site.env.clone(), confinement: None };
    let agent = async { Ok::<_, Error>(settings.harness()?.check(&context).await?) };
    let sandbox = check("sandbox", sandbox(settings.sandbox));
    if !sandbox.ok {
        site.sandbox = Sandbox::Off;
    }
    let (repository, forge) = match repository(site.clone()).await {
        Ok((repository, forge)) => (Ok(repository), forge),
        Err(error) => {
            (Err(error), Err("unknown, since the repository could not be checked".into()))
        }
    };
    let checks = [
        check("git", git(&context).await),
        check("repository", repository),
        check("forge", forge),
        check("agent", agent.await),
        sandbox,
        check("board", board(&settings, &site).await),
    ];
    let ok = checks.iter().all(|check| check.ok);
    if json {
        print::json(&json!({ "ok": ok, "checks": checks }));
    } else {
        for Check { name, ok, detail } in checks {
            print::line(format!("{}  {name:<10}  {detail}", if ok { "ok  " } else { "FAIL" }));
        }
    }
    Ok((!ok).into())
}

async fn git(context: &Context) -> Result<String, String> {
    let asked = context.command("git").args(["--version"]).output(Duration::from_secs(30)).await;
    let said = asked.map_err(|error| format!("git {error}; install it"))?.stdout;
    let said = String::from_utf8_lossy(&said).trim().to_owned();
    let mut numbers = said.split([' ', '.']).filter_map(|part| part.parse().ok());
    if numbers.next().zip(numbers.next()).is_none_or(|version| version < OLDEST_GIT) {
        return Err(format!(
            "{said} is too old; install {}.{} or later",
            OLDEST_GIT.0, OLDEST_GIT.1
        ));
    }
    Ok(said)
}

/// The repository, and then its forge.
async fn repository(site: Site) -> Result<(String, Result<String, Error>), Error> {
    let checkout = Checkout::open(site.clone()).await?;
    let status = checkout.status().await?;
    let survey = checkout.survey(None, &status.head).await?;
    let (root, gates) = (checkout.root.display(), survey.project.gates.len());
    let dirt =
        if status.changes.is_empty() { "" } else { "; commit or stash its changes before a run" };
    let forge = Access::check(&checkout, &survey, &site).await.map(|access| access.describe());
    Ok((format!("{root}, base {}, gates: {gates}{dirt}", survey.base), forge))
}

fn sandbox(sandbox: Sandbox) -> Result<String, &'static str> {
    Ok(match (sandbox, process::can_confine()) {
        (Sandbox::Kernel, true) => "the kernel (Landlock) confines every agent and gate",
        (Sandbox::Kernel, false) => {
            return Err("this kernel can't confine (that needs Landlock, on Linux 6.2 or later); \
                        a run asks first, or takes --no-sandbox");
        }
        (Sandbox::Container, true) => {
            "the container holds builders, and the kernel holds read-only roles"
        }
        (Sandbox::Container, false) => {
            "the container holds builders; read-only roles get no tool that writes"
        }
        (Sandbox::Off, _) => "off: agents and gates have all of your rights",
    }
    .to_owned())
}

async fn board(settings: &Settings, site: &Site) -> Result<String, Error> {
    let board =
        Client::open(settings, async || Ok(site.project_key().await.unwrap_or_default())).await?;
    board.ask(ListTags {}).await?;
    Ok(match &settings.board {
        Some(endpoint) => format!("{}, and it takes the token", endpoint.url()),
        None => format!("embedded, in {}", settings.state_dir.display()),
    })
}
