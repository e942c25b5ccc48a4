//! Lends a forge token from the environment to the daemon's git, where git has no login of its own.

use url::Url;

use crate::git::{Config, Git, set_by_env};

/// The variables whose token may be shown to this remote. GitHub's is not for any other host.
pub fn token_variables(remote: &Url) -> &'static [&'static str] {
    match remote.host_str() {
        Some("github.com") => &["GH_TOKEN", "GITHUB_TOKEN"],
        Some("127.0.0.1" | "localhost") => crate::protocol::vars::FORGE_TOKENS,
        _ => &["GITEA_TOKEN", "GH_ENTERPRISE_TOKEN"],
    }
}

/// The helper names the variable, so the token is in no argument and no file.
pub(super) fn lend(mut git: Git, remote: &str, config: &Config) -> Git {
    let is_anonymous = |url: &Url| url.username().is_empty() && url.password().is_none();
    let url = Url::parse(remote).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let Some(url) = url.filter(is_anonymous).filter(|_| !config.has_credential_helper()) else {
        return git;
    };
    let names = token_variables(&url);
    let env = &mut git.context.env;
    if let Some(name) = names.iter().find(|name| env.get(name).is_some()) {
        let key = format!("credential.{}.helper", url.origin().ascii_serialization());
        let answer = format!(r#"printf 'username=x-access-token\npassword=%s\n' "${name}""#);
        set_by_env(env, &key, &format!(r#"!f() {{ test "$1" != get || {answer}; }}; f"#));
    }
    git
}
