//! The binary with no command: a session's daemon, configured by its environment.

use super::settings::Settings;
use super::{Error, log};
use crate::git;
use crate::pod::{self, ChildSessionSource, Exit, Parent, Supervisor};
use crate::process::{self, Env};
use crate::protocol::{Claims, PackExecution, Place, RunnerMode, Secret, vars};
use crate::rules::mode;
use crate::workspace::Sandbox;

pub async fn run(env: &Env) -> Result<u8, Error> {
    let settings = Settings::read(env)?;
    let scratch = settings.scratch()?;
    let config = configure(&settings, scratch.path())?;
    let secrets =
        log::start(&settings, &[("card", &config.task_id), ("session", &config.session_id)]);
    let sources: Vec<Box<dyn ChildSessionSource>> = match config.parent {
        Some(Parent::Session) => Vec::new(),
        _ => vec![
            Box::new(Supervisor::builder()),
            Box::new(Supervisor::review()),
            Box::new(Supervisor::tui()),
            Box::new(Supervisor::subagent()),
        ],
    };
    // The runtime polls the kernel once more before it serves its main future, but not for a task.
    let pod = tokio::task::spawn_local(pod::run(config, sources, secrets));
    let exit = pod.await?.unwrap_or_else(|error| {
        tracing::error!("{error}");
        Exit::Hopeless
    });
    Ok(exit as u8)
}

fn configure(settings: &Settings, scratch: &std::path::Path) -> Result<pod::Config, Error> {
    let env = &settings.env;
    let missing =
        |name: &str| format!("{name} is not set; a pod needs it from whoever launches it");
    let endpoint = settings.board.clone().ok_or_else(|| missing(vars::API_URL))?;
    let token =
        Secret::new(env.get(vars::TASK_TOKEN).ok_or_else(|| missing(vars::TASK_TOKEN))?.trim());
    let claims = Claims::read(&token).map_err(|error| {
        format!("{} is malformed ({error}); it must be the JWT of the session", vars::TASK_TOKEN)
    })?;
    let named = |name, claimed: Option<String>| {
        env.get(name).map(str::to_owned).or(claimed).ok_or_else(|| missing(name))
    };
    if settings.sandbox == Sandbox::Kernel && !process::can_confine() {
        return Err(format!(
            "this kernel can't confine an agent (that needs Landlock, on Linux 6.2 or later); \
             if the pod is a container of its own, set {}=container",
            vars::SANDBOX
        )
        .into());
    }
    let place = env.get(vars::PLACE).and_then(|place| place.parse().ok()).unwrap_or(Place::Pod);
    let mut site = settings.site(place, scratch);
    git::share_trust(&mut site.env);
    let runner = mode::runner_mode(settings.runner, claims.mode);
    let parent =
        env.get(vars::PARENT).map(|who| if who == "run" { Parent::Run } else { Parent::Session });
    let asked = settings.pack_execution == Some(PackExecution::FanOut);
    Ok(pod::Config {
        endpoint,
        task_id: named(vars::TASK_ID, claims.task_id)?,
        session_id: named(vars::SESSION_ID, claims.session_id)?,
        token,
        runner,
        fan_out: asked && runner == RunnerMode::Pack && parent.is_none(),
        agent_mode: settings.agent_mode,
        agent_name: env.get(vars::AGENT_NAME).map(|name| name.trim().to_owned()),
        harness: settings.harness()?,
        site,
        parent,
        checkout_ref: env.get(vars::CHECKOUT_REF).map(str::to_owned),
        program: std::env::current_exe()?,
        own_env: env.clone(),
        timeouts: settings.timeouts,
        start_timeout: settings.start_timeout,
        stall_timeout: settings.stall_timeout,
        call_timeout: settings.call_timeout,
    })
}
