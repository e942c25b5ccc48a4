//! Any agent that speaks the Agent Client Protocol, started by `sh -c CMD`.

mod calls;
mod driver;
mod journal;
mod known;
mod link;
mod opening;

use std::path::{Path, PathBuf};
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::{Harness, Launch, Wires, command};
use crate::process::{Context, Env, Paths};
use crate::protocol::{AgentKind, Failure};
use crate::rules::text;
use known::Known;

pub struct Acp {
    script: String,
    model: Option<String>,
    known: Known,
}

impl Acp {
    pub fn new(env: &Env, script: String, model: Option<String>) -> Self {
        Self { known: Known::recognize(&script, env), script, model }
    }

    /// For a message.
    fn name(&self) -> String {
        format!("the ACP agent `{}`", text::one_line(&self.script, 60))
    }
}

impl Harness for Acp {
    fn kind(&self) -> AgentKind {
        AgentKind::Acp
    }

    fn check<'a>(&'a self, context: &'a Context) -> LocalBoxFuture<'a, Result<String, String>> {
        async move { command::find(&self.script, context).await.map(|()| self.name()) }
            .boxed_local()
    }

    fn prepare(&self, home: &Path) -> Result<Paths, Failure> {
        self.known.prepare(home)
    }

    fn settings_files(&self) -> Vec<PathBuf> {
        self.known.settings_files()
    }

    fn transcript_path(&self, home: &Path, _dir: &Path, conversation: &str) -> Option<PathBuf> {
        journal::path(home, conversation)
    }

    fn owns_transcript(&self, home: &Path, path: &Path) -> bool {
        let id = path.file_stem().and_then(|stem| stem.to_str());
        id.and_then(|id| journal::path(home, id)).is_some_and(|ours| ours == path)
    }

    fn drive(self: Rc<Self>, launch: Launch, wires: Wires) -> LocalBoxFuture<'static, ()> {
        async move { driver::drive(&self, &launch, wires).await }.boxed_local()
    }
}
