//! Applies the files' objects to a snapshot of the hub.

use std::sync::Arc;

use flotilla_api::{ClusterTaintPolicy, MetaExt, ObjectId, Work, WorkloadRebalancer};
use flotilla_control::typed;
use flotilla_interpreter::Definition;
use flotilla_planner::{Binding, Scope, Snapshot, Template, View};
use flotilla_policy::{Policy, is_template_kind, taints};
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::Timestamp,
};
use serde_json::Value;

use super::Input;
use crate::{Error, Result};

/// Above every resourceVersion that the hub has given out.
const LATEST_VERSION: u64 = u64::MAX / 2;
const TAINT_POLICY: (&str, &str) = ("policy.karmada.io", "ClusterTaintPolicy");

/// `taint_policies` are the hub's own.
pub fn all(
    inputs: &[Input],
    mut taint_policies: Vec<Arc<ClusterTaintPolicy>>,
    snapshot: &mut Snapshot,
    now: Timestamp,
) -> Result<()> {
    for (version, input) in (LATEST_VERSION..).zip(inputs.iter().filter(|input| input.is_edit)) {
        // A Lazy policy's effect depends on whether the policy or the template was written later.
        let mut object = input.object.clone();
        let metadata = &mut object["metadata"];
        metadata["resourceVersion"] = version.to_string().into();
        if metadata["uid"].is_null() {
            metadata["uid"] = version.to_string().into();
        }
        let staged = match ObjectId::of(&object).is_some_and(|id| id.group_kind() == TAINT_POLICY) {
            true => typed(object)
                .map(|policy| replace(&mut taint_policies, policy, |policy| &policy.metadata)),
            false => one(object, snapshot, Some(now)),
        };
        staged.map_err(|source| Error::Input { origin: input.origin.clone(), source })?;
    }
    let taint_policies = Vec::from_iter(taint_policies.iter().map(Arc::as_ref));
    for cluster in &mut snapshot.clusters {
        let mut decided = taints::decide(cluster, &taint_policies);
        if decided != cluster.spec.taints {
            decided.iter_mut().for_each(|taint| _ = taint.time_added.get_or_insert(Time(now)));
            Arc::make_mut(cluster).spec.taints = decided;
        }
    }
    Ok(())
}

/// Whether a plan shows the effect of an object.
pub fn can_simulate(id: &ObjectId) -> bool {
    const OWN_KINDS: [&str; 17] = [
        "Cluster",
        "ClusterOverridePolicy",
        "ClusterPropagationPolicy",
        "ClusterResourceBinding",
        "ClusterRolloutPolicy",
        "ClusterTaintPolicy",
        "FederatedResourceQuota",
        "MultiClusterService",
        "OverridePolicy",
        "PropagationPolicy",
        "ResourceBinding",
        "ResourceInterpreterCustomization",
        "ResourceInterpreterWebhookConfiguration",
        "RolloutPolicy",
        "Tenant",
        "Work",
        "WorkloadRebalancer",
    ];
    is_template_kind(&id.group, &id.kind) || OWN_KINDS.contains(&&*id.kind)
}

/// If no edit time is given, the time that the object records is kept.
pub fn one(
    object: Value,
    snapshot: &mut Snapshot,
    edited_at: Option<Timestamp>,
) -> serde_json::Result<()> {
    let id =
        ObjectId::of(&object).ok_or_else(|| serde::de::Error::custom("the object has no name"))?;
    match id.group_kind() {
        ("cluster.karmada.io", "Cluster") => {
            replace(&mut snapshot.clusters, typed(object)?, |cluster| &cluster.metadata);
            snapshot.clusters.sort_by(|a, b| a.metadata.name().cmp(b.metadata.name()));
        }
        ("policy.karmada.io", "PropagationPolicy" | "ClusterPropagationPolicy") => {
            let mut policy = Policy::decode(object)?;
            policy.edited_at = edited_at.or(policy.edited_at);
            replace_policy(snapshot, policy);
        }
        ("networking.karmada.io", "MultiClusterService") => {
            replace_policy(snapshot, Policy::decode_service(object)?);
        }
        ("policy.karmada.io", "OverridePolicy" | "ClusterOverridePolicy") => {
            replace(&mut snapshot.overrides, typed(object)?, |policy| &policy.metadata);
        }
        ("flotilla.io", "RolloutPolicy" | "ClusterRolloutPolicy") => {
            replace(&mut snapshot.rollouts, typed(object)?, |policy| &policy.metadata);
        }
        ("flotilla.io", "Tenant") => {
            replace(&mut snapshot.tenants, typed(object)?, |own| &own.metadata)
        }
        ("policy.karmada.io", "FederatedResourceQuota") => {
            replace(&mut snapshot.quotas, typed(object)?, |quota| &quota.metadata);
        }
        ("config.karmada.io", "ResourceInterpreterCustomization") => {
            replace(&mut snapshot.customizations, typed(object)?, |scripts| &scripts.metadata);
        }
        ("config.karmada.io", "ResourceInterpreterWebhookConfiguration") => {
            replace(&mut snapshot.webhooks, typed(object)?, |own| &own.metadata);
        }
        ("work.karmada.io", "Work") => snapshot.add_work(typed::<Work>(object)?),
        ("work.karmada.io", _) => snapshot.add_binding(typed::<Binding>(object)?),
        ("apps.karmada.io", "WorkloadRebalancer") => {
            let WorkloadRebalancer { metadata, mut spec, status } = typed(object)?;
            let done = status.unwrap_or_default().observed_workloads;
            spec.workloads.retain(|workload| done.iter().all(|old| old.workload != *workload));
            for workload in &spec.workloads {
                if let Some(mut binding) = snapshot.children(&workload.id()).binding().cloned() {
                    let stamp = &mut binding.spec.reschedule_triggered_at;
                    *stamp = stamp.take().max(metadata.creation_timestamp.clone());
                    snapshot.add_binding(binding);
                }
            }
        }
        _ => {
            if id.is_crd() {
                define(&object, snapshot)?;
            }
            let mut template = Template::decode(object)?;
            template.edited_at = edited_at.or(template.edited_at);
            snapshot.templates.insert(id, Arc::new(template));
        }
    }
    Ok(())
}

fn define(crd: &Value, snapshot: &mut Snapshot) -> serde_json::Result<()> {
    let definition = Definition::decode(crd.clone())?;
    let kind = (definition.group.clone(), definition.kind.clone());
    snapshot.definitions.retain(|old| (&old.group, &old.kind) != (&kind.0, &kind.1));
    snapshot.definitions.push(Arc::new(definition));
    // The hub has not accepted the CRD yet, so it has no objects of that kind.
    if crd["status"]["conditions"].is_null() {
        let is_namespaced = crd["spec"]["scope"] == "Namespaced";
        snapshot.kinds.insert(kind, if is_namespaced { Scope::Namespaced } else { Scope::Cluster });
    }
    Ok(())
}

/// A MultiClusterService and a policy may share a name.
fn replace_policy(snapshot: &mut Snapshot, new: Policy) {
    let key = |policy: &Policy| (policy.metadata.namespace.clone(), policy.to_string());
    snapshot.policies.retain(|old| key(old) != key(&new));
    snapshot.policies.push(Arc::new(new));
}

fn replace<T>(all: &mut Vec<Arc<T>>, new: T, metadata: fn(&T) -> &ObjectMeta) {
    let key = |object| (metadata(object).namespace(), metadata(object).name());
    match all.iter().position(|old| key(old) == key(&new)) {
        Some(index) => all[index] = Arc::new(new),
        None => all.push(Arc::new(new)),
    }
}
