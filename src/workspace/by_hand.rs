//! What git shows of a branch that a person, or their own agent, drives.

use super::Checkout;
use crate::protocol::Failure;

#[derive(Default)]
pub struct Tips {
    pub local: Option<String>,
    /// With no remote, a local commit is as published as it can be.
    pub pushed: Option<String>,
    /// The ref in which an earlier run left work.
    pub snapshot: Option<String>,
    /// Whether `local` has commits that `pushed` lacks.
    pub ahead: bool,
}

impl Checkout {
    pub async fn tips(&self, branch: &str) -> Result<Tips, Failure> {
        let git = &self.sealed.git;
        let wip = format!("refs/conveyor/wip/{branch}");
        let [local, saved] = git.resolve([&format!("refs/heads/{branch}"), &wip]).await?;
        let mut tips = Tips { snapshot: saved.map(|_| wip), local, ..Tips::default() };
        let Some(remote) = self.remote() else {
            return Ok(Tips { pushed: tips.local.clone(), ..tips });
        };
        let names = [branch, &format!("conveyor-wip/{branch}")];
        for (name, commit) in remote.heads(remote.own, &names).await?.commits {
            if name == branch {
                remote.fetch(remote.own, &name, &commit).await?;
                tips.pushed = Some(commit);
            } else if name == names[1] && tips.snapshot.is_none() {
                tips.snapshot = Some(remote.fetch(remote.own, &name, &commit).await?);
            }
        }
        tips.ahead = match (&tips.local, &tips.pushed) {
            (Some(local), Some(pushed)) => !git.is_ancestor(local, pushed).await?,
            (local, _) => local.is_some(),
        };
        Ok(tips)
    }

    /// The files that `head` has changed since it parted from `base`.
    pub async fn files_changed(&self, base: &str, head: &str) -> Result<Vec<String>, Failure> {
        let list = ["diff", "--name-only", "--no-renames", "--ignore-submodules=none", "-z"];
        let range = ["--end-of-options", &format!("{base}...{head}"), "--"];
        let names = self.sealed.git.run(&[&list[..], &range].concat()).await?;
        Ok(names.split_terminator('\0').map(str::to_owned).collect())
    }
}
