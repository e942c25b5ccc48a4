//! Finds role files: the project's, then the user's, then those of installed packs.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::Workspace;
use crate::protocol::AgentKind;
use crate::rules::roles::{self, RoleFile};
use crate::rules::text;
use crate::{disk, process};

const IN_PROJECT: &str = ".conveyor/roles";
const FILE_BYTES: u64 = 100_000;

impl Workspace {
    /// Only the file that counts is read, so a broken role stops no other.
    pub async fn role(&self, name: &str) -> Result<RoleFile, String> {
        let files = self.role_files();
        if let Some(found) = files.get(&name.trim().to_lowercase()) {
            let role = self.read_role(name.trim(), found)?;
            return self.check_agent(name.trim(), &found[0], &role).await.map(|()| role);
        }
        let fix = match files.keys().collect::<Vec<_>>() {
            known if known.is_empty() => {
                format!("there are none, so leave it out, or add {IN_PROJECT}/NAME.md")
            }
            known => format!("use one of: {}", text::some_of(&known)),
        };
        Err(format!("there is no role {name:?}; {fix}"))
    }

    /// An agent's kind opens its login store, and a parent can write the project's roles.
    async fn check_agent(&self, name: &str, file: &Path, role: &RoleFile) -> Result<(), String> {
        let opens_store = role.profile.agent.is_some_and(|kind| kind != AgentKind::Command);
        if !(opens_store && file.starts_with(self.root().join(IN_PROJECT))) {
            return Ok(());
        }
        let path = file.strip_prefix(self.root()).unwrap_or(file).to_string_lossy();
        let trusted = self.checkout.file_at(&self.pin.default_commit, &path).await;
        let trusted = trusted.map_err(|error| error.to_string())?;
        let trusted = trusted.and_then(|bytes| roles::parse(name, &bytes).ok());
        let choice = |role: &RoleFile| (role.profile.agent, role.profile.command.clone());
        if trusted.as_ref().map(choice) == Some(choice(role)) {
            return Ok(());
        }
        Err(format!(
            "{path} chooses an `agent` or a `command` that the default branch's copy does not; \
             a person must merge that first, or put the role in their own folder"
        ))
    }

    /// Each role's name, with its description or with what is wrong with it.
    pub fn roles(&self) -> BTreeMap<String, String> {
        let describe = |(name, files): (String, Vec<PathBuf>)| {
            let role = self.read_role(&name, &files);
            (name, role.map_or_else(|why| why, |role| role.description.unwrap_or_default()))
        };
        self.role_files().into_iter().map(describe).collect()
    }

    /// Each name's files in the first source that has any.
    fn role_files(&self) -> BTreeMap<String, Vec<PathBuf>> {
        let env = &self.checkout.site.env;
        let config =
            env.path("XDG_CONFIG_HOME").or_else(|| Some(env.path("HOME")?.join(".config")));
        let own = config.map(|config| config.join(env!("CARGO_PKG_NAME")));
        let packs = own.iter().flat_map(|own| entries(&own.join("role-packs")));
        let sources = [
            vec![self.root().join(IN_PROJECT)],
            own.iter().map(|own| own.join("roles")).collect(),
            packs.map(|pack| pack.join("roles")).collect(),
        ];
        let mut found = BTreeMap::new();
        for folders in sources.iter().rev() {
            let mut here = BTreeMap::<_, Vec<_>>::new();
            for file in folders.iter().flat_map(|folder| entries(folder)) {
                let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
                if let Some(name) = name.strip_suffix(".md").filter(|name| !name.starts_with('.')) {
                    here.entry(name.to_owned()).or_default().push(file);
                }
            }
            found.append(&mut here);
        }
        found
    }

    fn read_role(&self, name: &str, files: &[PathBuf]) -> Result<RoleFile, String> {
        let [file] = files else {
            let all: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
            return Err(format!(
                "the role {name} is defined by {}; remove all but one, or put your own in {IN_PROJECT}",
                all.join(" and by ")
            ));
        };
        let bytes = self.read_role_file(file).map_err(|error| error.to_string());
        let role = bytes.and_then(|bytes| roles::parse(name, &bytes));
        role.map_err(|why| format!("the role file {} can't be used: {why}", file.display()))
    }

    fn read_role_file(&self, path: &Path) -> io::Result<Vec<u8>> {
        let (file, mut bytes) = (disk::open_plain(path)?, Vec::new());
        // An agent can make a link here, and the daemon can read more than an agent can.
        let is_projects = path.starts_with(self.root().join(IN_PROJECT));
        if is_projects && !process::socket::path_of(&file)?.starts_with(self.root()) {
            return Err(io::Error::other("it links out of the checkout; copy the file in"));
        }
        if file.take(FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > FILE_BYTES {
            return Err(io::Error::other("it is over 100 kB; have it name the files to read"));
        }
        Ok(bytes)
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
