//! The Job and the Secret of one pod.

use std::collections::BTreeMap;

use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::{
    EnvVar, EnvVarSource, PodTemplateSpec, Secret, SecretKeySelector,
};
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};

use super::super::RESTARTS;
use super::template;
use crate::board::store::Session;
use crate::process::{self, Env};
use crate::protocol::vars;

pub const PREFIX: &str = "conveyor-";
pub const SESSION: &str = "conveyor-agent/session";
const CARD: &str = "conveyor-agent/card";
const BOARD: &str = "conveyor-agent/board";
const SECRET: &str = "conveyor-agent/secret";
/// For the Jobs of a board that never comes back.
const KEEP_SECONDS: i32 = 24 * 60 * 60;

/// The board's settings that are about itself or its machine, and so are no pod's.
const OWN: &[&str] = &[
    vars::API_URL,
    vars::TASK_ID,
    vars::SESSION_ID,
    vars::TASK_TOKEN,
    vars::PROJECT_TOKEN,
    vars::MODE,
    vars::AGENT_MODE,
    vars::WORKSPACE,
    vars::STATE_DIR,
];

/// A review pod works beside its card's own.
pub fn name(session: &Session) -> String {
    format!("{PREFIX}{}", if session.is_main() { &session.card } else { &session.id })
}

pub struct Blueprint {
    board: String,
    template: PodTemplateSpec,
    /// These travel in the Secret too: a command may hold a key, and Kubernetes expands `$(…)`
    /// in a value that is given in the open.
    inherited: BTreeMap<String, String>,
}

impl Blueprint {
    pub fn new(board: &str, mut template: PodTemplateSpec, env: &Env) -> Self {
        let set = template::daemon(&mut template).env.clone().unwrap_or_default();
        let inherited = (vars::SETTINGS.iter().chain(vars::MODEL_TOKENS))
            .chain(&["ANTHROPIC_BASE_URL"])
            .filter(|name| !OWN.contains(name) && set.iter().all(|set| set.name != **name))
            .filter_map(|name| Some((name.to_string(), env.get(name)?.to_owned())));
        Self { board: board.to_owned(), inherited: inherited.collect(), template }
    }

    /// Finds this board's Jobs and their pods.
    pub fn selector(&self) -> String {
        format!("{BOARD}={}", self.board)
    }

    pub fn job(&self, session: &Session, variables: &[(&str, String)]) -> Job {
        self.assemble(name(session), &session.card, &session.id, variables)
    }

    /// One for the API server to judge.
    pub fn sample(&self) -> Job {
        self.assemble(format!("{PREFIX}sample"), "sample", "sample", &[])
    }

    fn assemble(&self, name: String, card: &str, id: &str, variables: &[(&str, String)]) -> Job {
        // The last Job's Secret may not have been collected yet.
        let secret = format!("{name}-{}", &process::unique()[..8]);
        let labels = [
            ("app.kubernetes.io/managed-by", env!("CARGO_PKG_NAME")),
            (BOARD, &self.board),
            (CARD, card),
            (SESSION, id),
        ];
        let labels = BTreeMap::from(labels.map(|(key, value)| (key.to_owned(), value.to_owned())));
        let hidden = |name: &str| {
            let (key, name) = (name.to_owned(), secret.clone());
            let secret_key_ref = Some(SecretKeySelector { key: key.clone(), name, optional: None });
            let value_from = Some(EnvVarSource { secret_key_ref, ..Default::default() });
            EnvVar { name: key, value: None, value_from }
        };
        let bound = |(name, value): &(&str, String)| match *name {
            vars::TASK_TOKEN => hidden(name),
            _ => EnvVar { name: name.to_string(), value: Some(value.clone()), value_from: None },
        };

        let mut template = self.template.clone();
        template
            .metadata
            .get_or_insert_default()
            .labels
            .get_or_insert_default()
            .extend(labels.clone());
        let env = template::daemon(&mut template).env.get_or_insert_default();
        env.retain(|set| variables.iter().all(|(name, _)| set.name != *name));
        env.extend(variables.iter().map(bound));
        env.extend(self.inherited.keys().map(|name| hidden(name)));
        Job {
            metadata: ObjectMeta {
                name: Some(name),
                labels: Some(labels),
                annotations: Some([(SECRET.to_owned(), secret)].into()),
                ..Default::default()
            },
            spec: Some(JobSpec {
                template,
                // The launcher gives up sooner. This is for when the board is away.
                backoff_limit: Some(2 * RESTARTS as i32),
                // Never beside a pod that is still saving its work.
                pod_replacement_policy: Some("Failed".to_owned()),
                ttl_seconds_after_finished: Some(KEEP_SECONDS),
                ..Default::default()
            }),
            status: None,
        }
    }

    /// `job` is as the API server has it, with its uid.
    pub fn secret(&self, job: &Job, variables: &[(&str, String)]) -> Secret {
        let token = variables.iter().filter(|(name, _)| *name == vars::TASK_TOKEN);
        let token = token.map(|(name, value)| (name.to_string(), value.clone()));
        Secret {
            metadata: ObjectMeta {
                name: job.annotations().get(SECRET).cloned(),
                labels: job.metadata.labels.clone(),
                owner_references: job.owner_ref(&()).map(|owner| vec![owner]),
                ..Default::default()
            },
            immutable: Some(true),
            string_data: Some(self.inherited.clone().into_iter().chain(token).collect()),
            ..Default::default()
        }
    }
}
