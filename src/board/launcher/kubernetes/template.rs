//! The operator's pod template, over defaults that pass the "restricted" pod security level.

use std::path::Path;

use k8s_openapi::DeepMerge;
use k8s_openapi::api::core::v1::{Container, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde_json::{Value, json};

use crate::disk;
use crate::protocol::{self, Refusal, vars};
use crate::rules::text;

const IMAGE: &str = concat!(env!("CARGO_PKG_NAME"), ":", env!("CARGO_PKG_VERSION"));
const REQUESTS: [(&str, &str); 2] = [("cpu", "500m"), ("memory", "1Gi")];
/// The daemon needs up to 30 seconds to save its work.
const LEAST_GRACE: i64 = 30;

/// Its first container is the daemon's.
pub fn load(file: Option<&Path>, image: Option<String>) -> Result<PodTemplateSpec, Refusal> {
    let Some(file) = file else { return build("", image).map_err(Refusal::internal) };
    let text = std::fs::read_to_string(file).map_err(disk::at(file))?;
    build(&text, image).map_err(|why| Refusal::invalid(format!("{}: {why}", file.display())))
}

pub fn daemon(template: &mut PodTemplateSpec) -> &mut Container {
    let containers = &mut template.spec.get_or_insert_default().containers;
    if containers.is_empty() {
        containers.push(Container::default());
    }
    &mut containers[0]
}

fn build(text: &str, image: Option<String>) -> Result<PodTemplateSpec, String> {
    let mut given = parse(text)?;
    let container = daemon(&mut given);
    if container.name.is_empty() {
        container.name = "agent".to_owned();
    }
    container.image = image.or(container.image.take());
    let resources = container.resources.get_or_insert_default();
    for (name, amount) in REQUESTS {
        // Kubernetes takes a limit for the request, which ours might exceed.
        if !resources.limits.as_ref().is_some_and(|limits| limits.contains_key(name)) {
            let requests = resources.requests.get_or_insert_default();
            requests.entry(name.to_owned()).or_insert_with(|| Quantity(amount.to_owned()));
        }
    }
    let mut template = defaults(&container.name)?;
    // A volume or a variable has one source, so the operator's takes the place of ours.
    let (env, spec) = (container.env.clone().unwrap_or_default(), given.spec.clone());
    let volumes = spec.and_then(|spec| spec.volumes).unwrap_or_default();
    let ours = daemon(&mut template).env.get_or_insert_default();
    ours.retain(|ours| env.iter().all(|theirs| theirs.name != ours.name));
    let ours = template.spec.get_or_insert_default().volumes.get_or_insert_default();
    ours.retain(|ours| volumes.iter().all(|theirs| theirs.name != ours.name));
    template.merge_from(given);

    let grace = template.spec.as_ref().and_then(|spec| spec.termination_grace_period_seconds);
    if grace.is_some_and(|seconds| seconds < LEAST_GRACE) {
        return Err(format!(
            "terminationGracePeriodSeconds must be {LEAST_GRACE} or more, for a pod to save its work"
        ));
    }
    Ok(template)
}

fn defaults(container: &str) -> Result<PodTemplateSpec, String> {
    protocol::decode(json!({ "spec": {
        "restartPolicy": "OnFailure",
        "terminationGracePeriodSeconds": 2 * LEAST_GRACE,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "securityContext": { "runAsNonRoot": true, "seccompProfile": { "type": "RuntimeDefault" } },
        "volumes": [{ "name": "work", "emptyDir": {} }],
        "containers": [{
            "name": container,
            "image": IMAGE,
            "command": [env!("CARGO_PKG_NAME")],
            "workingDir": "/work",
            "volumeMounts": [{ "name": "work", "mountPath": "/work" }],
            "env": [
                { "name": vars::WORKSPACE, "value": "checkout" },
                { "name": vars::STATE_DIR, "value": "state" },
                { "name": vars::SANDBOX, "value": "container" },
            ],
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "capabilities": { "drop": ["ALL"] },
            },
        }],
    }}))
    .map_err(|error| error.to_string())
}

/// `metadata` and `spec`, by themselves or in a Pod or a PodTemplate.
fn parse(text: &str) -> Result<PodTemplateSpec, String> {
    let text = text.trim_start_matches('\u{feff}');
    let read: Option<Value> = serde_saphyr::from_str(text).map_err(|error| error.to_string())?;
    let mut fields = match read.unwrap_or_default() {
        Value::Null => Default::default(),
        Value::Object(fields) => fields,
        _ => return Err("give a pod's `metadata` and `spec`, as YAML or JSON".to_owned()),
    };
    fields.remove("apiVersion");
    let given = match fields.remove("kind").as_ref().and_then(Value::as_str) {
        Some("PodTemplate") => fields.remove("template").unwrap_or(json!({})),
        Some("Pod") | None => Value::Object(fields),
        Some(kind) => return Err(format!("this is a {kind}; give a pod's `metadata` and `spec`")),
    };
    let mut template: PodTemplateSpec =
        protocol::decode(given.clone()).map_err(|error| error.to_string())?;
    let dropped = dropped_fields("", &given, &protocol::encode(&template));
    if !dropped.is_empty() {
        return Err(format!("a pod has no such field: {}", text::some_of(&dropped)));
    }
    if let Some(metadata) = &mut template.metadata {
        (metadata.name, metadata.namespace) = (None, None);
    }
    Ok(template)
}

/// The typed structs pass over a misspelt field, which could be a limit or a security setting.
fn dropped_fields(path: &str, given: &Value, kept: &Value) -> Vec<String> {
    match given {
        Value::Object(fields) => {
            let set = fields.iter().filter(|(_, value)| !value.is_null());
            set.flat_map(|(name, value)| match kept.get(name) {
                Some(kept) => dropped_fields(&format!("{path}{name}."), value, kept),
                None => vec![format!("{path}{name}")],
            })
            .collect()
        }
        Value::Array(items) => (items.iter().enumerate())
            .flat_map(|(at, item)| dropped_fields(&format!("{path}{at}."), item, &kept[at]))
            .collect(),
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operators_settings_take_the_place_of_ours_and_the_rest_of_ours_stay() {
        let text = "\u{feff}kind: Pod\r\nspec:\r\n  volumes: [{name: work, ephemeral: {}}]\r\n  \
                    containers:\r\n  - {image: theirs, resources: {limits: {cpu: 0.25}}}\r\n";
        let spec = &protocol::encode(&build(text, None).unwrap())["spec"];
        let container = &spec["containers"][0];

        assert_eq!(spec["volumes"], json!([{ "name": "work", "ephemeral": {} }]));
        assert_eq!(
            container["resources"],
            json!({ "limits": { "cpu": "0.25" }, "requests": { "memory": "1Gi" } })
        );
        assert_eq!(container["image"], "theirs");
        assert_eq!(container["securityContext"]["allowPrivilegeEscalation"], false);
    }

    #[test]
    fn a_template_that_would_not_do_what_it_says_is_refused() {
        for (text, complaint) in [
            ("spec: {containers: [{resource: {}}]}", "spec.containers.0.resource"),
            ("spec: {terminationGracePeriodSeconds: 5}", "30 or more"),
            ("spec: {nodeSelector: [a]}", "spec.nodeSelector"),
            ("kind: Job", "this is a Job"),
            ("just words", "give a pod's"),
        ] {
            let refusal = build(text, None).unwrap_err();
            assert!(refusal.contains(complaint), "{text}: {refusal}");
        }
    }
}
