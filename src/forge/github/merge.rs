//! Merges at an expected head, in a way that the repository allows.

use serde::Deserialize;
use serde_json::json;

use super::Settings;
use super::checks::{self, Rule};
use crate::forge::http::Method;
use crate::forge::repository::Repository;
use crate::forge::{Result, foregone};
use crate::protocol::forge::Merge;

#[derive(Deserialize)]
struct Merged {
    sha: String,
}

pub async fn merge(repo: &Repository, number: u64, head: &str) -> Result<Merge> {
    let pull = repo.pull(number).await?.into_pull();
    if let Some(answer) = foregone(&pull, head) {
        return Ok(answer);
    }
    let mut refusal = "the repository allows no way to merge".to_owned();
    for method in methods(&repo.settings().await?, &checks::rules(repo, &pull.base).await?) {
        let url = repo.item("pulls", number, &["merge"]);
        let request = json!({ "sha": head, "merge_method": method });
        let reply = repo.api.write_once(Method::PUT, url, &request).await?;
        if !matches!(reply.status, 403 | 405 | 409 | 422) {
            return Ok(Merge::Done { commit: reply.json::<Merged>()?.sha });
        }
        let pull = repo.pull(number).await?.into_pull();
        if let Some(answer) = foregone(&pull, head) {
            return Ok(answer);
        } else if reply.status == 409 {
            return Ok(Merge::HeadMoved);
        } else if pull.conflicts.is_none()
            || reply.says("was modified")
            || reply.says("in progress")
        {
            return Ok(Merge::NotYet);
        }
        refusal = reply.message();
        // Branch protection can call for a linear history without letting the token see that.
        if !(reply.says("merge commits") || reply.says("merges are not allowed")) {
            break;
        }
    }
    Ok(Merge::Held(refusal))
}

/// A true merge comes first, since it keeps the commit that was checked.
fn methods(settings: &Settings, rules: &[Rule]) -> Vec<&'static str> {
    let allows = |rule: &Rule, method: &str| {
        let listed = rule.parameters.allowed_merge_methods.as_ref();
        listed.is_none_or(|listed| listed.iter().any(|allowed| allowed == method))
            && (method, &*rule.kind) != ("merge", "required_linear_history")
    };
    let all = [
        ("merge", settings.allow_merge_commit),
        ("squash", settings.allow_squash_merge),
        ("rebase", settings.allow_rebase_merge),
    ];
    let enabled = all.into_iter().filter(|(_, on)| *on != Some(false)).map(|(method, _)| method);
    enabled.filter(|method| rules.iter().all(|rule| allows(rule, method))).collect()
}
