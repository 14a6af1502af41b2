//! Changing a manifest for one cluster.

mod fields;
mod image;
mod patch;
#[cfg(test)]
mod tests;
mod variables;

use std::{collections::BTreeMap, fmt};

use flotilla_api::{
    Cluster, MetaExt, ObjectId, group_of,
    keys::annotation,
    overrides::{OverrideSpec, OverrideStatus, Overriders},
    placement::ClusterAffinity,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::variables::Variables;
use crate::{Candidate, Specificity, affinity, helm, select};

/// What no override may change, since it says which object this is.
const IDENTITY: [&str; 4] = ["/apiVersion", "/kind", "/metadata/namespace", "/metadata/name"];

/// An OverridePolicy or, if it has no namespace, a ClusterOverridePolicy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Override {
    pub metadata: ObjectMeta,
    pub spec: OverrideSpec,
    #[serde(default, skip_serializing)]
    pub status: Option<OverrideStatus>,
}

/// The `data` of the Secrets that overrides take values from.
pub type Secrets = BTreeMap<ObjectId, Value>;

/// One rule that was applied, as a Work's annotation lists it. It has no value from a Secret.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Applied {
    pub policy_name: String,
    pub overriders: Overriders,
    #[serde(skip)]
    pub is_namespaced: bool,
}

/// An override's failure. It never quotes the manifest, which may be a Secret.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{policy}: {cause}")]
pub struct Error {
    /// The policy's kind and name.
    pub policy: String,
    pub cause: String,
}

impl Override {
    pub fn is_namespaced(&self) -> bool {
        !self.metadata.namespace().is_empty()
    }

    pub fn has_variables(&self) -> bool {
        self.metadata.annotation(annotation::VARIABLES) == Some("true") || self.secret().is_some()
    }

    /// The Secret that it takes values from.
    pub fn secret(&self) -> Option<ObjectId> {
        let named = self.metadata.annotation(annotation::SECRET)?;
        let (namespace, name) = match self.is_namespaced() {
            true => (self.metadata.namespace(), named),
            false => named.split_once('/')?,
        };
        Some(ObjectId::new("v1", "Secret", Some(namespace), name))
    }

    /// How specifically this policy selects an object, if it does.
    pub fn selects(&self, object: Candidate) -> Option<Specificity> {
        let selectors = &self.spec.resource_selectors;
        if !select::is_in_scope(&self.metadata, object) {
            None
        } else if selectors.is_empty() {
            (!grants_or_limits(object)).then_some(Specificity::Kind)
        } else {
            selectors.iter().filter_map(|selector| select::matches(selector, object)).max()
        }
    }

    /// Whether some rule is for this cluster.
    pub fn targets(&self, cluster: &Cluster) -> bool {
        self.rules()
            .any(|(target, _)| target.iter().all(|own| affinity::check(own, cluster).is_ok()))
    }

    pub fn rules(&self) -> impl Iterator<Item = (&Option<ClusterAffinity>, &Overriders)> {
        let OverrideSpec { override_rules, target_cluster, overriders, .. } = &self.spec;
        let older = overriders.iter().map(move |overriders| (target_cluster, overriders));
        let rules = override_rules.iter().map(|rule| (&rule.target_cluster, &rule.overriders));
        rules.chain(older).filter(|(_, overriders)| **overriders != Overriders::default())
    }
}

/// Whether an object says what a namespace's users may do. Only a selector for its kind, which
/// admission checks against the author's rights, lets an override change one.
pub fn grants_or_limits(object: Candidate) -> bool {
    matches!(
        (group_of(object.api_version), object.kind),
        ("rbac.authorization.k8s.io", _) | ("", "ResourceQuota" | "LimitRange")
    )
}

impl fmt::Display for Override {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let scope = if self.is_namespaced() { "" } else { "Cluster" };
        write!(f, "{scope}OverridePolicy {}", self.metadata.name())
    }
}

/// Applies the cluster-wide policies and then the namespaced ones, each from the least to the most
/// specific and then by name. `containers` points to the manifest's list of them, if it has one.
pub fn apply(
    manifest: &mut Value,
    containers: Option<&str>,
    cluster: &Cluster,
    policies: &[&Override],
    secrets: &Secrets,
) -> Result<Vec<Applied>, Error> {
    let mut applied = Vec::new();
    for is_namespaced in [false, true] {
        let of_scope = policies.iter().filter(|policy| policy.is_namespaced() == is_namespaced);
        for policy in in_order(manifest, of_scope.copied()) {
            for (target, overriders) in policy.rules() {
                if target.iter().any(|target| affinity::check(target, cluster).is_err()) {
                    continue;
                }
                let overriders = fill_in(policy, overriders, cluster, secrets)
                    .and_then(|(rule, record)| {
                        // Only a Secret may hold secret values: members' errors, drift reports and `plan` quote other kinds.
                        if rule != record && !is_secret(manifest) {
                            return Err("a value from a Secret can go only into a Secret".into());
                        }
                        apply_rule(manifest, containers, &rule).map(|()| record)
                    })
                    .map_err(|cause| Error { policy: policy.to_string(), cause })?;
                let policy_name = policy.metadata.name().into();
                applied.push(Applied { policy_name, overriders, is_namespaced });
            }
        }
    }
    Ok(applied)
}

fn is_secret(manifest: &Value) -> bool {
    manifest["apiVersion"] == "v1" && manifest["kind"] == "Secret"
}

fn in_order<'a>(
    manifest: &Value,
    policies: impl Iterator<Item = &'a Override>,
) -> Vec<&'a Override> {
    let mut policies = policies.filter(|policy| !policy.metadata.is_deleting()).peekable();
    if policies.peek().is_none() {
        return Vec::new();
    }
    let metadata = ObjectMeta::deserialize(&manifest["metadata"]).unwrap_or_default();
    let [api_version, kind] =
        ["apiVersion", "kind"].map(|field| manifest[field].as_str().unwrap_or_default());
    let object = Candidate { api_version, kind, metadata: &metadata };
    let mut ranked: Vec<_> =
        policies.filter_map(|policy| Some((policy.selects(object)?, policy))).collect();
    let names = Vec::from_iter(ranked.iter().map(|(_, policy)| policy.metadata.name()));
    // Both would add the same thing twice.
    ranked.retain(|(_, policy)| {
        helm::original(&policy.metadata).is_none_or(|name| !names.contains(&name))
    });
    ranked.sort_by_key(|(specificity, policy)| (*specificity, policy.metadata.name()));
    ranked.into_iter().map(|(_, policy)| policy).collect()
}

/// The rule to apply, and the one to record.
fn fill_in(
    policy: &Override,
    rule: &Overriders,
    cluster: &Cluster,
    secrets: &Secrets,
) -> Result<(Overriders, Overriders), String> {
    let record = match policy.has_variables() {
        true => Variables { cluster, secret: None }.fill_in(rule)?,
        false => rule.clone(),
    };
    let Some(id) = policy.secret() else { return Ok((record.clone(), record)) };
    let data =
        secrets.get(&id).ok_or_else(|| format!("{id} does not exist, or never leaves the hub"))?;
    Ok((Variables { cluster, secret: Some((&id, data)) }.fill_in(rule)?, record))
}

fn apply_rule(
    manifest: &mut Value,
    containers: Option<&str>,
    rule: &Overriders,
) -> Result<(), String> {
    let identity = IDENTITY.map(|path| manifest.pointer(path).cloned());
    for overrider in &rule.image_overrider {
        image::apply(manifest, containers, overrider)?;
    }
    for (field, edits) in [("command", &rule.command_overrider), ("args", &rule.args_overrider)] {
        edits.iter().for_each(|edit| fields::edit_words(manifest, containers, field, edit));
    }
    let maps = [("labels", &rule.labels_overrider), ("annotations", &rule.annotations_overrider)];
    for (field, edits) in maps {
        edits.iter().for_each(|edit| fields::edit_map(manifest, field, edit));
    }
    for overrider in &rule.field_overrider {
        fields::edit_document(manifest, overrider)?;
    }
    for overrider in &rule.plaintext {
        patch::apply(manifest, &overrider.path, overrider.operator, overrider.value.as_ref())?;
    }
    let mut before = IDENTITY.iter().zip(&identity);
    if let Some((path, _)) = before.find(|(path, old)| manifest.pointer(path) != old.as_ref()) {
        return Err(format!("an override cannot change {path}"));
    }
    let malformed =
        |_| "it leaves malformed metadata: labels and annotations must be strings".into();
    ObjectMeta::deserialize(&manifest["metadata"]).map(drop).map_err(malformed)
}
