//! Putting the files' objects into the copy of the hub.

use std::sync::Arc;

use flotilla_api::{
    Cluster, ClusterTaintPolicy, MetaExt, ObjectId, ResourceInterpreterCustomization,
    WorkloadRebalancer,
};
use flotilla_control::typed;
use flotilla_interpreter::Definition;
use flotilla_planner::{Scope, Snapshot, Template, View};
use flotilla_policy::{Override, Policy, is_template_kind, taints};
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
    copy: &mut Snapshot,
    now: Timestamp,
) -> Result<()> {
    for (version, input) in (LATEST_VERSION..).zip(inputs.iter().filter(|input| input.is_edit)) {
        // A Lazy policy acts on which of it and a template was written later.
        let mut object = input.object.clone();
        let metadata = &mut object["metadata"];
        metadata["resourceVersion"] = version.to_string().into();
        if metadata["uid"].is_null() {
            metadata["uid"] = version.to_string().into();
        }
        let staged = match ObjectId::of(&object).is_some_and(|id| id.group_kind() == TAINT_POLICY) {
            true => typed(object)
                .map(|policy| replace(&mut taint_policies, policy, |policy| &policy.metadata)),
            false => one(object, copy, Some(now)),
        };
        staged.map_err(|source| Error::Input { origin: input.origin.clone(), source })?;
    }
    let taint_policies = Vec::from_iter(taint_policies.iter().map(Arc::as_ref));
    for cluster in &mut copy.clusters {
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
    const OWN_KINDS: [&str; 11] = [
        "Cluster",
        "ClusterOverridePolicy",
        "ClusterPropagationPolicy",
        "ClusterResourceBinding",
        "ClusterTaintPolicy",
        "OverridePolicy",
        "PropagationPolicy",
        "ResourceBinding",
        "ResourceInterpreterCustomization",
        "Work",
        "WorkloadRebalancer",
    ];
    is_template_kind(&id.group, &id.kind) || OWN_KINDS.contains(&&*id.kind)
}

/// Without a time of the edit, the object's own record of that stands.
pub fn one(
    object: Value,
    copy: &mut Snapshot,
    edited_at: Option<Timestamp>,
) -> serde_json::Result<()> {
    let id =
        ObjectId::of(&object).ok_or_else(|| serde::de::Error::custom("the object has no name"))?;
    match id.group_kind() {
        ("cluster.karmada.io", "Cluster") => {
            replace(&mut copy.clusters, typed::<Cluster>(object)?, |it| &it.metadata);
            copy.clusters.sort_by(|a, b| a.metadata.name().cmp(b.metadata.name()));
        }
        ("policy.karmada.io", "PropagationPolicy" | "ClusterPropagationPolicy") => {
            let mut policy = Policy::decode(object)?;
            policy.edited_at = edited_at.or(policy.edited_at);
            replace(&mut copy.policies, policy, |it| &it.metadata);
        }
        ("policy.karmada.io", "OverridePolicy" | "ClusterOverridePolicy") => {
            replace(&mut copy.overrides, typed::<Override>(object)?, |it| &it.metadata);
        }
        ("config.karmada.io", "ResourceInterpreterCustomization") => {
            replace(
                &mut copy.customizations,
                typed::<ResourceInterpreterCustomization>(object)?,
                |it| &it.metadata,
            );
        }
        ("work.karmada.io", "Work") => copy.add_work(typed(object)?),
        ("work.karmada.io", _) => copy.add_binding(typed(object)?),
        ("apps.karmada.io", "WorkloadRebalancer") => {
            let WorkloadRebalancer { metadata, spec, status } = typed(object)?;
            let done = status.unwrap_or_default().observed_workloads;
            for workload in
                spec.workloads.iter().filter(|it| done.iter().all(|old| old.workload != **it))
            {
                if let Some(mut binding) = copy.children(&workload.id()).binding().cloned() {
                    let stamp = &mut binding.spec.reschedule_triggered_at;
                    *stamp = stamp.take().max(metadata.creation_timestamp.clone());
                    copy.add_binding(binding);
                }
            }
        }
        _ => {
            if id.is_crd() {
                define(&object, copy)?;
            }
            let mut template = Template::decode(object)?;
            template.edited_at = edited_at.or(template.edited_at);
            copy.templates.insert(id, Arc::new(template));
        }
    }
    Ok(())
}

fn define(crd: &Value, copy: &mut Snapshot) -> serde_json::Result<()> {
    let definition = Definition::decode(crd.clone())?;
    let kind = (definition.group.clone(), definition.kind.clone());
    copy.definitions.retain(|old| (&old.group, &old.kind) != (&kind.0, &kind.1));
    copy.definitions.push(Arc::new(definition));
    // The hub has yet to accept it, so it has no objects of that kind.
    if crd["status"]["conditions"].is_null() {
        let is_namespaced = crd["spec"]["scope"] == "Namespaced";
        copy.kinds.insert(kind, if is_namespaced { Scope::Namespaced } else { Scope::Cluster });
    }
    Ok(())
}

fn replace<T>(all: &mut Vec<Arc<T>>, new: T, metadata: fn(&T) -> &ObjectMeta) {
    let key = |object| (metadata(object).namespace(), metadata(object).name());
    let position = all.iter().position(|old| key(old) == key(&new));
    match position {
        Some(index) => all[index] = Arc::new(new),
        None => all.push(Arc::new(new)),
    }
}
