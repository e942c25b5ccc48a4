//! A GitHub Codespace forwards each port to an address of its own, which is private or public.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::pod::session::Session;
use crate::process::Context;
use crate::protocol::Port;
use crate::rules::text;
use crate::workspace::Site;

const LIMIT: Duration = Duration::from_secs(20);
/// The Codespace takes a moment to notice a new port, and until then `gh` fails.
const TRIES: u32 = 3;

pub struct Codespace {
    name: String,
    domain: String,
    /// It has the daemon's token, so it runs outside the checkout.
    gh: Context,
    visibility: BTreeMap<u16, Visibility>,
}

#[derive(Clone, Copy, PartialEq)]
enum Visibility {
    Set,
    Unset { tries: u32 },
}

impl Codespace {
    pub fn find(site: &Site) -> Option<Self> {
        Some(Self {
            name: site.env.get("CODESPACE_NAME")?.to_owned(),
            domain: site.env.get("GITHUB_CODESPACES_PORT_FORWARDING_DOMAIN")?.to_owned(),
            gh: Context { dir: site.scratch.clone(), env: site.env.clone(), confinement: None },
            visibility: BTreeMap::new(),
        })
    }

    /// Gives each port its forwarded address. It stays `public` only if it has been made so.
    pub async fn forward(&mut self, session: &Session, ports: &mut [Port]) {
        let mut known = std::mem::take(&mut self.visibility);
        for port in ports {
            let visibility =
                match known.remove(&port.port).unwrap_or(Visibility::Unset { tries: 0 }) {
                    Visibility::Unset { tries } if tries < TRIES => {
                        self.try_to_set(session, port, tries + 1).await
                    }
                    settled => settled,
                };
            self.visibility.insert(port.port, visibility);
            port.url = format!("https://{}-{}.{}", self.name, port.port, self.domain);
            port.public &= visibility == Visibility::Set;
        }
    }

    async fn try_to_set(&self, session: &Session, port: &Port, tries: u32) -> Visibility {
        let (number, wanted) = (port.port, if port.public { "public" } else { "private" });
        let setting = format!("{number}:{wanted}");
        let args = ["codespace", "ports", "visibility", &setting, "--codespace", &self.name];
        let why = match self.gh.command("gh").args(args).output(LIMIT).await {
            Ok(output) if output.status.success() => return Visibility::Set,
            Ok(output) => format!("failed: {}", text::one_line(&session.clean(&output.log), 300)),
            Err(error) => error.to_string(),
        };
        let line = format!(
            "Port {number} could not be made {wanted}; set it in the Codespace's Ports panel. `gh` {why}"
        );
        if tries == TRIES && session.mentioned.borrow_mut().insert(line.clone()) {
            session.chat(&line);
        }
        Visibility::Unset { tries }
    }
}
