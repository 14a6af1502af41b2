//! Installing or upgrading what the hub needs in its apiserver.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_api::{
    MetaExt, Work,
    keys::{annotation, label},
    names,
};
use flotilla_control::{Api, Client, Error, FIELD_MANAGER, discovery::Catalog};
use k8s_openapi::{
    api::{
        admissionregistration::v1::{
            MutatingWebhookConfiguration, ValidatingAdmissionPolicy,
            ValidatingAdmissionPolicyBinding,
        },
        core::v1::Namespace,
        rbac::v1::{ClusterRole, ClusterRoleBinding},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use semver::Version;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use crate::{
    admission::{authors, fields},
    helm_release,
};

const ROLES: &str = include_str!("../manifests/roles.yaml");
const BINDINGS: &str = include_str!("../manifests/bindings.yaml");
const ROLLOUT_ADMISSION: &str = include_str!("../manifests/rollouts.yaml");
const TENANCY_ADMISSION: &str = include_str!("../manifests/tenancy.yaml");
const AUTOSCALING_ADMISSION: &str = include_str!("../manifests/autoscaling.yaml");
const SERVICES_ADMISSION: &str = include_str!("../manifests/services.yaml");
const MULTICLUSTER_CRDS: &str = include_str!("../manifests/multicluster.yaml");
const ADMISSION: &str = include_str!("../manifests/admission.yaml");
/// An annotation with a hash of the manifest that an object was installed from.
const DIGEST: &str = "flotilla.io/installed";
/// An annotation with the release that installed it.
const RELEASE: &str = "flotilla.io/release";
const OWN_RELEASE: &str = env!("CARGO_PKG_VERSION");
pub(crate) const WEBHOOK_NAME: &str = "defaults.flotilla.io";
const EFFECT_TIMEOUT: Duration = Duration::from_secs(60);
const EFFECT_POLL: Duration = Duration::from_millis(100);

/// How the apiserver reaches [`admission::review`](crate::admission::review).
pub struct Webhook {
    pub url: String,
    /// Empty for the apiserver's system roots.
    pub ca_pem: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum InstallError {
    #[error("cannot install {what}: {cause}")]
    Refused { what: String, cause: Error },
    #[error("{0} did not take effect within {seconds}s", seconds = EFFECT_TIMEOUT.as_secs())]
    NoEffect(String),
    #[error("a built-in manifest is malformed: {0}")]
    Manifest(String),
}

/// Returns the hub's ID once the API is served and its access rules hold.
pub async fn install(client: &Client, webhook: Option<&Webhook>) -> Result<String, InstallError> {
    let crds = flotilla_api::crds();
    for crd in &crds {
        apply(client.of::<CustomResourceDefinition>(), &json!(crd)).await?;
    }
    for crd in documents(MULTICLUSTER_CRDS)? {
        create_if_absent(client.of::<CustomResourceDefinition>(), &crd).await?;
    }
    let id = install_namespaces(client).await?;
    for role in documents(ROLES)? {
        apply(client.of::<ClusterRole>(), &role).await?;
    }
    for binding in documents(BINDINGS)? {
        apply(client.of::<ClusterRoleBinding>(), &binding).await?;
    }
    install_webhook(client, webhook).await?;
    let catalog = Catalog::fetch(client).await.map_err(refused("the access rules"))?;
    let mut policies = fields::admission_policies(&crds);
    policies.push(authors::admission_policy(&catalog)?);
    policies.extend(documents(ROLLOUT_ADMISSION)?);
    policies.extend(documents(TENANCY_ADMISSION)?);
    policies.extend(documents(AUTOSCALING_ADMISSION)?);
    policies.extend(documents(SERVICES_ADMISSION)?);
    for policy in policies.into_iter().chain(documents(ADMISSION)?) {
        let name = &policy["metadata"]["name"];
        let only_warns = name.as_str().is_some_and(|name| name.contains(".warnings."));
        let action = if only_warns { "Warn" } else { "Deny" };
        let mut binding = json!({"metadata": {"name": name}, "spec": {"policyName": name, "validationActions": [action]}});
        if policy["spec"]["paramKind"].is_object() {
            binding["spec"]["paramRef"] =
                json!({"selector": {}, "parameterNotFoundAction": "Allow"});
        }
        apply(client.of::<ValidatingAdmissionPolicy>(), &policy).await?;
        apply(client.of::<ValidatingAdmissionPolicyBinding>(), &binding).await?;
    }

    for crd in &crds {
        let version = crd.spec.versions.first().map_or("", |version| &version.name);
        let resource = flotilla_control::Resource {
            api_version: format!("{}/{version}", crd.spec.group),
            kind: crd.spec.names.kind.clone(),
            plural: crd.spec.names.plural.clone(),
            is_namespaced: crd.spec.scope == "Namespaced",
        };
        // A list would have the apiserver read every object of the kind.
        let api = client.api(resource);
        let is_served =
            || async { api.get::<Value>(names::SYSTEM_NAMESPACE, "none").await.is_ok() };
        in_effect(crd.metadata.name(), is_served).await?;
    }
    let works = client.of::<Work>();
    let misplaced =
        json!({"metadata": {"namespace": names::SYSTEM_NAMESPACE, "name": "probe"}, "spec": {}});
    let is_refused = || async {
        works.try_create(&misplaced).await.is_err_and(|error| error.code() == Some(422))
    };
    in_effect("the access rules", is_refused).await?;
    Ok(id)
}

async fn install_namespaces(client: &Client) -> Result<String, InstallError> {
    // Replicas that start together must come to one ID, so the first to create the Namespace sets it.
    let proposed = json!({"name": names::SYSTEM_NAMESPACE, "annotations": {annotation::HUB: Uuid::new_v4().to_string()}});
    let id = loop {
        if let Some(id) = flotilla_sync::hub_id(client).await.map_err(refused("the hub's ID"))? {
            break id;
        }
        match client.of::<Namespace>().create(&json!({"metadata": proposed})).await {
            Err(error) if !error.is_conflict() => return Err(refused("the hub's ID")(error)),
            _ => {}
        }
    };
    for (name, annotations) in [
        (names::SYSTEM_NAMESPACE, json!({annotation::HUB: id})),
        (names::CLUSTER_NAMESPACE, json!({})),
    ] {
        let metadata =
            json!({"name": name, "labels": {label::SYSTEM: "true"}, "annotations": annotations});
        apply(client.of::<Namespace>(), &json!({"metadata": metadata})).await?;
    }
    Ok(id)
}

/// Without a webhook the configuration is emptied, so that no write waits for one that has gone.
async fn install_webhook(client: &Client, webhook: Option<&Webhook>) -> Result<(), InstallError> {
    let rule = |group: &str, resources: &[&str]| json!({"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": resources});
    let defaults = json!({
        "name": WEBHOOK_NAME,
        "rules": [
            rule("cluster.karmada.io", &["clusters"]),
            rule("policy.karmada.io", &["propagationpolicies", "clusterpropagationpolicies", "overridepolicies"]),
            rule("flotilla.io", &["rolloutpolicies", "clusterrolloutpolicies"]),
            rule("autoscaling.karmada.io", &["cronfederatedhpas"]),
            rule("networking.karmada.io", &["multiclusterservices"]),
            rule("config.karmada.io", &["resourceinterpretercustomizations"]),
        ],
    });
    let is_pending = json!({"key": "status", "operator": "In", "values": helm_release::PENDING.map(|(status, _)| status)});
    let releases = json!({
        "name": "helm-releases.flotilla.io",
        "rules": [rule("", &["secrets"])],
        "objectSelector": {"matchLabels": {"owner": "helm"}, "matchExpressions": [is_pending]},
    });
    let mut hooks = Vec::new();
    if let Some(webhook) = webhook {
        for mut hook in [defaults, releases] {
            hook["clientConfig"] =
                json!({"url": webhook.url, "caBundle": BASE64_STANDARD.encode(&webhook.ca_pem)});
            hook["admissionReviewVersions"] = json!(["v1"]);
            hook["sideEffects"] = "None".into();
            hook["failurePolicy"] = "Ignore".into();
            hook["timeoutSeconds"] = 3.into();
            hooks.push(hook);
        }
    }
    let configuration = json!({"metadata": {"name": WEBHOOK_NAME}, "webhooks": hooks});
    apply(client.of::<MutatingWebhookConfiguration>(), &configuration).await
}

pub(crate) fn documents(yaml: &str) -> Result<Vec<Value>, InstallError> {
    serde_saphyr::from_multiple(yaml).map_err(|error| InstallError::Manifest(error.to_string()))
}

/// Writes nothing if the object is as an earlier start left it, or if a newer release installed it.
/// An older replica that restarts during an upgrade would otherwise have new fields pruned.
pub(crate) async fn apply(api: Api, object: &Value) -> Result<(), InstallError> {
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    let what = format!("the {} {name}", api.resource().kind);
    // Comparing fields alone would miss one that this release no longer sets.
    let digest = Uuid::new_v5(&Uuid::NAMESPACE_OID, object.to_string().as_bytes());
    let mut object = object.clone();
    object["metadata"]["annotations"][DIGEST] = digest.simple().to_string().into();
    object["metadata"]["annotations"][RELEASE] = OWN_RELEASE.into();
    let stored = api.get::<Value>("", name).await.map_err(refused(&what))?;
    let is_current = |stored: &Value| has_all(stored, &object) && !is_edited(stored, &object);
    // The webhook holds this replica's address and authority, which must be current.
    let must_yield = |stored: &Value| name != WEBHOOK_NAME && is_from_newer_release(stored);
    if stored.is_some_and(|stored| must_yield(&stored) || is_current(&stored)) {
        return Ok(());
    }
    api.apply(&object).await.map(drop).map_err(refused(&what))
}

/// For an object that is the users' from then on, who may have their own version of it.
async fn create_if_absent(api: Api, object: &Value) -> Result<(), InstallError> {
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    if api.get::<Value>("", name).await.map_err(refused(name))?.is_some() {
        return Ok(());
    }
    match api.create(object).await {
        Err(error) if !error.is_conflict() => Err(refused(name)(error)),
        _ => Ok(()),
    }
}

fn is_from_newer_release(stored: &Value) -> bool {
    let release = stored["metadata"]["annotations"][RELEASE].as_str().unwrap_or_default();
    Version::parse(release).ok() > Version::parse(OWN_RELEASE).ok()
}

/// Whether `stored` is `wanted` as an apiserver keeps it: with defaults, without what is empty, and
/// with whole numbers for `1.0`.
fn has_all(stored: &Value, wanted: &Value) -> bool {
    match (stored, wanted) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(name, value)| has_all(&stored[name], value))
        }
        (Value::Array(stored), Value::Array(wanted)) => {
            stored.len() == wanted.len()
                && stored.iter().zip(wanted).all(|(item, wanted)| has_all(item, wanted))
        }
        (Value::Null, Value::Array(items)) => items.is_empty(),
        (Value::Null, Value::String(text)) => text.is_empty(),
        (Value::Number(stored), Value::Number(wanted)) => stored.as_f64() == wanted.as_f64(),
        _ => stored == wanted,
    }
}

/// Whether another manager owns a field in a part that we set. Nothing else reveals a key added to a rule.
fn is_edited(stored: &Value, wanted: &Value) -> bool {
    let owners = stored["metadata"]["managedFields"].as_array().into_iter().flatten();
    let others = owners.filter(|owner| owner["manager"] != FIELD_MANAGER);
    let mut parts =
        others.filter_map(|owner| owner["fieldsV1"].as_object()).flat_map(|set| set.keys());
    parts.any(|part| part != "f:metadata" && wanted.get(part.trim_start_matches("f:")).is_some())
}

fn refused(what: &str) -> impl FnOnce(Error) -> InstallError {
    move |cause| InstallError::Refused { what: what.into(), cause }
}

async fn in_effect<F: Future<Output = bool>>(
    what: &str,
    check: impl Fn() -> F,
) -> Result<(), InstallError> {
    let wait = async {
        while !check().await {
            sleep(EFFECT_POLL).await;
        }
    };
    timeout(EFFECT_TIMEOUT, wait).await.map_err(|_| InstallError::NoEffect(what.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_an_apiserver_does_to_an_object_leaves_it_as_installed() {
        let wanted = json!({"minimum": 1.0, "hooks": [], "status": {}, "verbs": ["get"]});
        for (stored, expected) in [
            (json!({"minimum": 1, "status": {}, "verbs": ["get"], "default": true}), true),
            (json!({"minimum": 2, "status": {}, "verbs": ["get"]}), false),
            (json!({"minimum": 1, "verbs": ["get"]}), false),
            (json!({"minimum": 1, "status": {}, "verbs": ["get", "delete"]}), false),
            (json!({"minimum": 1, "status": {}, "verbs": ["get"], "hooks": [{}]}), false),
        ] {
            assert_eq!(has_all(&stored, &wanted), expected, "{stored}");
        }
    }

    #[test]
    fn another_managers_write_counts_only_where_we_write_too() {
        let wanted = json!({"metadata": {}, "rules": []});
        for (manager, part, expected) in [
            ("kubectl", "f:rules", true),
            (FIELD_MANAGER, "f:rules", false),
            ("kubectl", "f:metadata", false),
            ("kube-apiserver", "f:status", false),
        ] {
            let stored = json!({"metadata": {"managedFields": [{"manager": manager, "fieldsV1": {part: {}}}]}});
            assert_eq!(is_edited(&stored, &wanted), expected, "{manager} {part}");
        }
    }
}
