//! A folder that may be a repository, and what can be learnt of it without running anything in it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Sandbox, sandbox, token, unfit};
use crate::disk;
use crate::git::{Commits, Config, Git};
use crate::process::{Context, Env};
use crate::protocol::{Failure, Place, vars};

pub(super) const BRANCHES: [&str; 2] = ["refs/heads/", "refs/remotes/"];

/// What is known before any repository is found.
#[derive(Clone)]
pub struct Site {
    pub dir: PathBuf,
    pub state_dir: PathBuf,
    /// This process's own temporary folder.
    pub scratch: PathBuf,
    pub place: Place,
    pub sandbox: Sandbox,
    /// The environment without our own variables. It still has the person's forge tokens.
    pub env: Env,
    pub git_timeout: Duration,
    /// Set when git gets its token from the daemon.
    pub credentials: Option<CredentialHelper>,
}

#[derive(Clone)]
pub struct CredentialHelper {
    /// A shell command.
    pub command: String,
    /// The address of the daemon's socket, with a key that opens nothing else.
    pub socket: String,
}

impl Site {
    /// The work tree that `dir` is in.
    pub fn find_root(&self) -> Result<PathBuf, Failure> {
        let dir = fs::canonicalize(&self.dir).map_err(|error| {
            unfit(format!(
                "cannot enter {}: {error}; check {}",
                self.dir.display(),
                vars::WORKSPACE
            ))
        })?;
        let root = dir.ancestors().find(|folder| folder.join(".git").exists());
        root.map(Path::to_owned).ok_or_else(|| {
            unfit(format!("{} is not in a git repository; start inside a checkout", dir.display()))
        })
    }

    /// Git with all of the person's rights. Only for commands that run nothing from a repository.
    pub fn plain_git(&self, dir: &Path) -> Git {
        let mut env = self.env.clone();
        sandbox::add_credentials(&mut env, self);
        Git::new(Context { dir: dir.to_owned(), env, confinement: None }, self.git_timeout)
    }

    /// [`Self::plain_git`] that can also log in to `url` with a forge token from the environment.
    pub async fn git_for_remote(&self, dir: &Path, url: &str) -> Result<Git, Failure> {
        let git = self.plain_git(dir);
        let config = Config::read(&git).await?;
        Ok(token::lend(git, url, &config))
    }

    /// Makes an empty folder a repository of `url`. The survey fetches, so a kill here is harmless.
    pub async fn init_if_empty(&self, url: &str) -> Result<(), Failure> {
        fs::create_dir_all(&self.dir).map_err(disk::at(&self.dir))?;
        let mut entries = fs::read_dir(&self.dir).map_err(disk::at(&self.dir))?.flatten();
        if entries.all(|entry| matches!(entry.file_name().to_str(), Some(".git" | "lost+found"))) {
            let git = self.plain_git(&self.dir);
            git.run(&["init", "--quiet"]).await?;
            if Config::read(&git).await?.remote().is_none() {
                git.run(&["remote", "add", "--", "origin", url]).await?;
            }
        }
        Ok(())
    }

    pub async fn project_key(&self) -> Result<String, Failure> {
        Ok(project_key(&self.clone_url().await?))
    }

    /// The repository's remote, else its own path.
    pub async fn clone_url(&self) -> Result<String, Failure> {
        let root = self.find_root()?;
        let git = self.plain_git(&root);
        Ok(clone_url(&Config::read(&git).await?, &root, &git_dirs(&git, &root).await?[1]))
    }

    /// The local and remote branches that this repository knows of.
    pub async fn branch_names(&self) -> Result<Vec<String>, Failure> {
        let git = self.plain_git(&self.find_root()?);
        Ok(card_branches(&git.refs(&BRANCHES).await?).collect())
    }
}

/// Those among `refs` that a card could have made.
pub(super) fn card_branches(refs: &Commits) -> impl Iterator<Item = String> {
    refs.keys().filter_map(|name| Some(name[name.rfind("conveyor/")?..].to_owned()))
}

pub(super) async fn git_dirs(git: &Git, root: &Path) -> Result<[PathBuf; 2], Failure> {
    let asked = ["--path-format=absolute", "--git-dir", "--git-common-dir"];
    let found = git.run(&[&["rev-parse"][..], &asked].concat()).await?;
    match found.lines().collect::<Vec<_>>()[..] {
        [git_dir, common_dir] if Path::new(git_dir).is_dir() => {
            Ok([git_dir.into(), common_dir.into()])
        }
        _ => Err(unfit(format!("move {root:?} to a UTF-8 path with no line break in it"))),
    }
}

pub(super) fn clone_url(config: &Config, root: &Path, common_dir: &Path) -> String {
    let url = config.remote_url();
    url.map_or_else(|| common_dir.display().to_string(), |url| absolute_url(url, root))
}

/// A remote as it can be named from any folder.
pub fn absolute_url(url: &str, relative_to: &Path) -> String {
    let path = url.strip_prefix("file://").unwrap_or(url);
    fs::canonicalize(relative_to.join(path))
        .map_or(url.to_owned(), |path| path.display().to_string())
}

/// What names a repository's project on a board. Its HTTP and SSH addresses give the same name.
pub fn project_key(clone_url: &str) -> String {
    let scp_like = clone_url
        .split_once(':')
        .filter(|(host, path)| !host.contains('/') && !path.starts_with("//"));
    let as_url = scp_like.map_or(clone_url.to_owned(), |(host, path)| {
        format!("ssh://{host}/{}", path.trim_start_matches('/'))
    });
    let Some(url) = url::Url::parse(&as_url).ok().filter(url::Url::has_host) else {
        return clone_url.to_owned();
    };
    let path = url.path().trim_end_matches('/').trim_end_matches(".git");
    format!("{}{path}", url.host_str().unwrap_or_default().to_lowercase())
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_address_of_a_repository_names_one_project() {
        for url in [
            "https://me:pw@Git.example/a/b.git",
            "git@git.example:a/b.git",
            "ssh://git@git.example:2222/a/b/",
        ] {
            assert_eq!(super::project_key(url), "git.example/a/b");
        }
        assert_eq!(super::project_key("/srv/a:b.git"), "/srv/a:b.git");
    }
}
