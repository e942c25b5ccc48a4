//! A card's work as a diff, read from refs alone.

use super::Checkout;
use super::snapshot::{wip_branch, wip_ref};
use crate::git;
use crate::protocol::api::Patch;
use crate::protocol::{Card, Standing};
use crate::rules::text;

const SHOWN_BYTES: usize = 2 * 1024 * 1024;

impl Checkout {
    /// From the base to the card's snapshot, or to its branch if all has landed there.
    pub async fn diff_of(&self, card: &Card, default_base: &str) -> Result<Patch, git::Error> {
        let (branch, base) = (
            card.branch.as_deref().unwrap_or_default(),
            card.base_branch.as_deref().unwrap_or(default_base),
        );
        if !(text::is_branch_name(branch) && text::is_branch_name(base)) {
            return Ok(Patch::default());
        }
        let [wip, pushed, remote_base] = self.fetched([&wip_branch(branch), branch, base]).await?;
        let local = [wip_ref(branch), format!("refs/heads/{branch}"), format!("refs/heads/{base}")];
        let [local_wip, local_branch, local_base] =
            self.sealed.git.resolve(local.each_ref().map(String::as_str)).await?;
        let range = match card.pull_request.as_ref().map(|pull| &pull.standing) {
            Some(Standing::Merged { commit }) => Some(format!("{commit}^..{commit}")),
            _ => {
                let tip = local_wip.or(wip).or(pushed).or(local_branch);
                remote_base.or(local_base).zip(tip).map(|(base, tip)| format!("{base}...{tip}"))
            }
        };
        let Some(range) = range else { return Ok(Patch::default()) };
        let plain = [
            "--no-ext-diff",
            "--no-textconv",
            "--src-prefix=a/",
            "--dst-prefix=b/",
            "--end-of-options",
        ];
        let git =
            self.sealed.git.with_settings(&["core.quotePath=false", "core.bigFileThreshold=2m"]);
        let whole = git.run(&[&["diff"][..], &plain, &[&range, "--"]].concat()).await?;
        Ok(Patch {
            cut: whole.len() > SHOWN_BYTES,
            text: whole[..whole.floor_char_boundary(SHOWN_BYTES)].to_owned(),
        })
    }

    async fn fetched<const N: usize>(
        &self,
        branches: [&str; N],
    ) -> Result<[Option<String>; N], git::Error> {
        let Some(remote) = self.remote() else { return Ok([const { None }; N]) };
        let mut heads = remote.sync(remote.name, &branches).await?;
        Ok(branches.map(|branch| heads.remove(branch)))
    }
}
