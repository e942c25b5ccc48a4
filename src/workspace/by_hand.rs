//! What git shows of a branch that a person, or their own agent, drives.

use super::Checkout;
use super::snapshot::{wip_branch, wip_ref};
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
        let wip = wip_ref(branch);
        let [local, saved] = git.resolve([&format!("refs/heads/{branch}"), &wip]).await?;
        let mut tips = Tips { snapshot: saved.map(|_| wip), local, ..Tips::default() };
        let Some(remote) = self.remote() else {
            return Ok(Tips { pushed: tips.local.clone(), ..tips });
        };
        let wip = wip_branch(branch);
        let mut heads = remote.sync(remote.own, &[branch, &wip]).await?;
        tips.pushed = heads.remove(branch);
        tips.snapshot = tips.snapshot.or(heads.contains_key(&wip).then(|| remote.tracking(&wip)));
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
