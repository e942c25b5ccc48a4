//! What an agent, and any code that it could have written, may read, write and inherit.

use std::fs;
use std::path::{Path, PathBuf};

use super::project::ExtraPaths;
use super::worktree::Shelf;
use super::{Checkout, Site};
use crate::git::set_by_env;
use crate::process::{self, Confinement, Context, Env, Paths};
use crate::protocol::Failure;
use crate::{disk, protocol::vars};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sandbox {
    /// The kernel holds every role to its rights.
    Kernel,
    /// The pod is the boundary. Roles that don't write are still confined where the kernel can.
    Container,
    /// A person has turned confinement off.
    Off,
}

impl Sandbox {
    pub fn confines(self, writes: bool) -> bool {
        match self {
            Self::Kernel => true,
            Self::Container => !writes && process::can_confine(),
            Self::Off => false,
        }
    }
}

const DEVICES: &[&str] = &["/dev/null", "/dev/zero", "/dev/full", "/dev/tty"];
/// For Python's `multiprocessing`, and for tests that open a terminal.
const BUILDER_DEVICES: &[&str] = &["/dev/shm", "/dev/ptmx", "/dev/pts"];

const HIDDEN: &[&str] = &[
    "~/.ssh",
    "~/.gnupg",
    "~/.netrc",
    "~/.git-credentials",
    "~/.config/git/credentials",
    "~/.config/gh",
    "~/.config/glab-cli",
    "~/.config/hub",
    "~/.config/tea",
    "~/.aws",
    "~/.azure",
    "~/.config/gcloud",
    "~/.kube",
    "~/.docker/config.json",
    "~/.terraform.d/credentials.tfrc.json",
    "~/.vault-token",
    "~/.password-store",
    "~/.local/share/keyrings",
    "~/.cargo/credentials",
    "~/.cargo/credentials.toml",
    "~/.pypirc",
    "~/.claude/.credentials.json",
    "~/.codex/auth.json",
    "~/.gemini/oauth_creds.json",
    "~/.local/share/opencode/auth.json",
    "~/.local/state/conveyor-agent",
    "/var/run/secrets",
];
/// Variables that move one of those stores.
const HIDDEN_BY_VARIABLE: &[&str] = &[
    "GH_CONFIG_DIR",
    "GNUPGHOME",
    "KUBECONFIG",
    "AWS_SHARED_CREDENTIALS_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
];
/// Ways to a forge that are the daemon's and not the agent's.
const FORGE_ACCESS: &[&str] =
    &["SSH_AUTH_SOCK", "GIT_ASKPASS", "SSH_ASKPASS", "GITHUB_ENTERPRISE_TOKEN"];

/// Each package cache: the variable that moves it, and where it is by default.
const CACHES: &[(&str, &str)] = &[
    ("npm_config_cache", "~/.npm"),
    ("npm_config_devdir", "~/.cache/node-gyp"),
    ("YARN_CACHE_FOLDER", "~/.cache/yarn"),
    ("YARN_GLOBAL_FOLDER", "~/.yarn/berry"),
    ("COREPACK_HOME", "~/.cache/node/corepack"),
    ("BUN_INSTALL_CACHE_DIR", "~/.bun/install/cache"),
    ("DENO_DIR", "~/.cache/deno"),
    ("PIP_CACHE_DIR", "~/.cache/pip"),
    ("UV_CACHE_DIR", "~/.cache/uv"),
    ("POETRY_CACHE_DIR", "~/.cache/pypoetry"),
    ("PRE_COMMIT_HOME", "~/.cache/pre-commit"),
    ("GOCACHE", "~/.cache/go-build"),
    ("GOMODCACHE", "~/go/pkg/mod"),
    ("CCACHE_DIR", "~/.cache/ccache"),
    ("SCCACHE_DIR", "~/.cache/sccache"),
    ("NUGET_PACKAGES", "~/.nuget/packages"),
    ("COMPOSER_CACHE_DIR", "~/.cache/composer"),
];
/// Caches that are allowed where they exist, and can't be moved.
const FIXED_CACHES: &[&str] = &[
    "~/.local/share/pnpm/store",
    "~/.cache/pnpm",
    "~/go/pkg/sumdb",
    "~/.m2/repository",
    "~/.gradle/caches",
    "~/.gradle/daemon",
    "~/.gradle/native",
    "~/.gradle/wrapper",
    "~/.gradle/.tmp",
];

pub(super) fn context(
    checkout: &Checkout,
    writes: bool,
    extra: &ExtraPaths,
    mut paths: Paths,
) -> Result<Context, Failure> {
    let Checkout { site, root, .. } = checkout;
    let mut env = site.agent_env()?;
    if writes {
        add_credentials(&mut env, site);
        add_git_defaults(&mut env, checkout);
    }
    if !site.sandbox.confines(writes) {
        return Ok(Context { dir: root.clone(), env, confinement: None });
    }
    let expand = |path: &str| root.join(in_home(&site.env, path));
    let repository = [root, &checkout.git_dir, &checkout.common_dir];
    let clear_of_repository = |path: &PathBuf| {
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.clone());
        !repository.iter().any(|part| part.starts_with(&path) || path.starts_with(part))
    };
    let added = extra.write.iter().map(|path| expand(path));
    for path in added.filter(|path| writes || clear_of_repository(path)) {
        // A rule needs its path to exist. This fails harmlessly on a file.
        let _ = fs::create_dir_all(&path);
        paths.writable.push(path);
    }
    // A parent reads its subagents' worktrees, and they can't read each other's.
    let shelf = Shelf::of(checkout)?;
    if !shelf.holds(checkout) {
        disk::private_dir(&shelf.trees)?;
        paths.readable.push(shelf.trees);
    }
    paths.writable.extend(DEVICES.iter().map(PathBuf::from).chain([site.tmp()]));
    if writes {
        paths.writable.extend(repository.map(PathBuf::clone));
        paths.writable.extend(BUILDER_DEVICES.iter().chain(FIXED_CACHES).map(|path| expand(path)));
        paths.writable.extend(caches(&mut env, &site.state_dir.join("caches"))?);
    }
    paths.readable.extend(extra.read.iter().map(|path| expand(path)));
    paths.readable.extend(repository.into_iter().chain([&site.scratch]).cloned());
    paths.hidden.extend(HIDDEN.iter().map(|path| expand(path)));
    paths.hidden.extend(HIDDEN_BY_VARIABLE.iter().filter_map(|name| site.env.path(name)));
    paths.hidden.push(site.state_dir.clone());
    let confinement = Confinement::new(paths, repository.map(PathBuf::clone).into());
    Ok(Context { dir: root.clone(), env, confinement: Some(confinement) })
}

impl Site {
    /// The private `TMPDIR` of this session's programs.
    pub fn tmp(&self) -> PathBuf {
        self.scratch.join("tmp")
    }

    /// The environment without any token of the daemon's.
    pub fn agent_env(&self) -> Result<Env, disk::Error> {
        disk::private_dir(&self.tmp())?;
        let mut env = self.env.clone();
        env.remove(vars::FORGE_TOKENS);
        env.remove(FORGE_ACCESS);
        env.set("TMPDIR", self.tmp());
        Ok(env)
    }
}

pub(super) fn add_credentials(env: &mut Env, site: &Site) {
    if let Some(helper) = &site.credentials {
        // The empty value drops other helpers, which would store the token or offer a stale one.
        set_by_env(env, "credential.helper", "");
        set_by_env(env, "credential.helper", &format!("!{}", helper.command));
        env.set(vars::SESSION_SOCKET, &helper.socket);
    }
}

fn add_git_defaults(env: &mut Env, checkout: &Checkout) {
    if checkout.config.get("user.name").is_none() {
        set_by_env(env, "user.name", "conveyor-agent");
    }
    if checkout.config.get("user.email").is_none() && env.get("EMAIL").is_none() {
        set_by_env(env, "user.email", "conveyor-agent@localhost");
    }
    // The key is out of an agent's reach, so the daemon signs what is to be pushed.
    if checkout.config.is_on("commit.gpgsign") {
        set_by_env(env, "commit.gpgsign", "false");
    }
}

fn in_home(env: &Env, path: &str) -> PathBuf {
    let xdg = [("~/.config/", "XDG_CONFIG_HOME"), ("~/.cache/", "XDG_CACHE_HOME"), ("~/", "HOME")];
    let under =
        |(prefix, name): (&str, &str)| Some(env.path(name)?.join(path.strip_prefix(prefix)?));
    xdg.into_iter().find_map(under).unwrap_or_else(|| path.into())
}

/// The caches that exist. A rule needs its path, so a missing cache is moved under `spare`.
fn caches(env: &mut Env, spare: &Path) -> Result<Vec<PathBuf>, disk::Error> {
    disk::private_dir(spare)?;
    let mut writable = vec![spare.to_owned()];
    for (name, default) in CACHES {
        match env.path(name).unwrap_or_else(|| in_home(env, default)) {
            cache if cache.is_dir() => writable.push(cache),
            _ => env.set(name, spare.join(name.to_lowercase())),
        }
    }
    writable.extend(env.path("CARGO_TARGET_DIR").filter(|path| fs::create_dir_all(path).is_ok()));
    // Not all of Cargo's home: its `bin` and `config.toml` would later run unconfined.
    let cargo = env.path("CARGO_HOME").unwrap_or_else(|| in_home(env, "~/.cargo"));
    if !cargo.is_dir() {
        env.set("CARGO_HOME", spare.join("cargo"));
        return Ok(writable);
    }
    for folder in ["registry", "git"].map(|name| cargo.join(name)) {
        let _ = fs::create_dir(&folder);
        writable.push(folder);
    }
    for lock in [".package-cache", ".package-cache-mutate"].map(|name| cargo.join(name)) {
        let _ = fs::File::create_new(&lock);
        writable.push(lock);
    }
    Ok(writable)
}
