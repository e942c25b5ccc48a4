//! Which repository on which server.

use std::rc::Rc;

use serde::{Deserialize, Serialize};
use url::Url;

use super::gitea::Gitea;
use super::github::Github;
use super::{Error, Forge, Result};
use crate::protocol::{ForgeKind, Secret};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hosted {
    /// GitHub or Gitea.
    pub kind: ForgeKind,
    /// The forge's front page, with no slash at the end.
    pub web_url: String,
    /// `owner/name`.
    pub repository: String,
}

const SET_URL: &str =
    "set `url` under [forge] in conveyor.toml to its web address, such as https://git.example.com";

impl Hosted {
    /// No error quotes either address, since one may hold a password.
    pub fn from_remote(
        kind: ForgeKind,
        remote_url: &str,
        configured_url: Option<&str>,
    ) -> Result<Self> {
        let (site, path) = split_remote(remote_url);
        let path = path.trim_end_matches('/').trim_end_matches("/.git").trim_end_matches(".git");
        let is_name = |part: &&str| !matches!(*part, "" | "." | "..");
        let mut parts = path.rsplit('/').take_while(is_name);
        let (Some(name), Some(owner)) = (parts.next(), parts.next()) else {
            return Err(Error::lasting(
                "the remote's URL does not end in OWNER/NAME; correct it with `git remote set-url`",
            ));
        };
        let repository = format!("{owner}/{name}");
        let site = configured_url.or(site.as_deref()).ok_or_else(|| {
            Error::lasting(format!("the remote is a path, which names no forge; {SET_URL}"))
        })?;
        let site = web_address(site)?;
        let site = site.as_str().trim_end_matches('/');
        let site = site.trim_end_matches("/.git");
        let page = site.strip_suffix(".git").unwrap_or(site);
        let web_url = page.strip_suffix(&format!("/{repository}")).unwrap_or(site).to_owned();
        Ok(Self { kind, web_url, repository })
    }

    /// Sends nothing yet.
    pub fn connect(&self, token: Secret) -> Result<Rc<dyn Forge>> {
        match self.kind {
            ForgeKind::Github => Ok(Rc::new(Github::new(self, token)?)),
            ForgeKind::Gitea => Ok(Rc::new(Gitea::new(self, token)?)),
            ForgeKind::Git | ForgeKind::Other => Err(Error::lasting(
                "this forge has no API; set `kind` under [forge] in conveyor.toml to github or gitea",
            )),
        }
    }

    /// The number in the web address of one of this repository's issues.
    pub(super) fn issue_number(&self, url: &str) -> Result<u64> {
        let prefix = format!("{}/{}/issues/", self.web_url, self.repository);
        let number = || {
            let url = web_address(url).ok()?.as_str().to_lowercase();
            url.strip_prefix(&prefix.to_lowercase())?.trim_end_matches('/').parse().ok()
        };
        number().ok_or_else(|| {
            Error::lasting(format!("that is no issue of this repository; give one like {prefix}1"))
        })
    }
}

/// An HTTP address without its credentials, query and fragment.
pub(super) fn web_address(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url
        .ok_or_else(|| Error::lasting(format!("the forge's address is no HTTP URL; {SET_URL}")))?;
    // These fail only for a URL with no host.
    let _ = (url.set_username(""), url.set_password(None));
    url.set_query(None);
    url.set_fragment(None);
    Ok(url)
}

/// A web address on the remote's server, if it has one, and the remote's path.
fn split_remote(remote: &str) -> (Option<String>, String) {
    let site = |host: &str| match &*host.to_lowercase() {
        "ssh.github.com" | "www.github.com" | "github.com" => "https://github.com".to_owned(),
        host => format!("https://{host}"),
    };
    if let Some(url) = Url::parse(remote).ok().filter(|_| remote.contains("://")) {
        let site = match (url.scheme(), url.host_str()) {
            ("http" | "https", Some(host)) if !host.ends_with(".github.com") => Some(remote.into()),
            // An SSH port says nothing of the web's.
            (_, host) => host.map(site),
        };
        return (site, url.path().to_owned());
    }
    match remote.split_once(':').filter(|(authority, _)| !authority.contains('/')) {
        Some((authority, path)) => (authority.rsplit('@').next().map(site), path.to_owned()),
        None => (None, remote.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(remote: &str, configured: Option<&str>) -> Result<Hosted> {
        Hosted::from_remote(ForgeKind::Gitea, remote, configured)
    }

    #[test]
    fn every_form_of_remote_gives_the_site_and_the_repository() {
        for (remote, configured, site) in [
            ("https://github.com/o/n", None, "https://github.com"),
            ("https://me:password@GitHub.com/o/n.git/", None, "https://github.com"),
            ("git@github.com:o/n.git", None, "https://github.com"),
            ("ssh://git@ssh.github.com:443/o/n.git", None, "https://github.com"),
            ("ssh://git@a.example:2222/o/n.git", None, "https://a.example"),
            ("http://a.example:3000/git/o/n.git", None, "http://a.example:3000/git"),
            ("work:o/n", Some("https://a.example/git/"), "https://a.example/git"),
            ("work:o/n", Some("https://a.example/o/n"), "https://a.example"),
            ("/srv/o/n.git", Some("http://a.example"), "http://a.example"),
            ("file:///srv/o/n/.git", Some("http://a.example"), "http://a.example"),
        ] {
            let hosted = read(remote, configured).unwrap();
            assert_eq!((&*hosted.web_url, &*hosted.repository), (site, "o/n"), "{remote}");
        }
    }

    #[test]
    fn an_address_that_will_not_do_is_refused_and_not_quoted() {
        for (remote, configured, why) in [
            ("https://me:password@a.example/n.git", None, "OWNER/NAME"),
            ("../n.git", Some("https://a.example"), "OWNER/NAME"),
            ("/srv/o/n.git", None, "is a path"),
            ("work:o/n", Some("me:password@a.example"), "no HTTP URL"),
        ] {
            let message = read(remote, configured).unwrap_err().message;
            assert!(message.contains(why) && !message.contains("password"), "{message}");
        }
    }
}
