//! `demo`: a whole run in a sample repository. Only the agent is make-believe.

use std::time::Duration;

use super::settings::Settings;
use super::{Error, args, print, run};
use crate::process::{self, Context};
use crate::protocol::{Place, vars};

pub async fn run(mut settings: Settings, json: bool) -> Result<u8, Error> {
    let folder = settings.scratch()?.keep();
    let env = settings.site(Place::Local, &folder).env;
    let context = Context { dir: folder.clone(), env, confinement: None };
    let (made, _) =
        context.shell(include_str!("sample.sh")).logged(Duration::from_secs(60)).await?;
    if !made.status.success() {
        return Err(format!("cannot make the sample repository: {}", made.log).into());
    }
    let script = folder.join("agent.sh");
    crate::disk::replace(&script, include_str!("agent.sh"))?;

    (settings.workspace, settings.state_dir) = (folder.join("greeter"), folder.join("state"));
    (settings.board, settings.runner) = (None, None);
    settings.env.remove(&[vars::AGENT]);
    print::note(
        "This demo's agent is a script, not a model. The rest is real: git, the gates and the board.\n",
    );
    let command = Some(format!("sh {}", shlex::try_quote(&script.to_string_lossy())?));
    let agent = args::Agent { command, no_sandbox: !process::can_confine(), ..Default::default() };
    let text = Some("Add a --shout flag to greet.sh".to_owned());
    let work_tree = settings.workspace.clone();
    let code =
        run::with_settings(args::Run { text, agent, ..Default::default() }, settings, json).await;
    print::note(format!(
        "\nTo look around:\n  cd {}\n  git log --patch main..origin/conveyor/add-a-shout-flag-to-greet-sh\n  \
         {}=../state conveyor-agent card show add-a-shout-flag-to-greet-sh",
        work_tree.display(),
        vars::STATE_DIR
    ));
    Ok(code)
}
