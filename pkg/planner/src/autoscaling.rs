//! What an autoscaler needs to know of its workload.

use flotilla_api::{
    MetaExt, quantity::ResourceList, quota::counted_resource, selector::LabelSelector,
};
use flotilla_autoscaler::{Failure, QuotaLimit, Workload};
use flotilla_policy::{affinity, claim};
use flotilla_scheduler::authorize;
use serde_json::Value;

use crate::{Binding, Children, Template, View, children::reflected, moves::tasks};

/// One cluster's part of a workload.
pub struct Share {
    pub cluster: String,
    pub replicas: i32,
    /// An override may have changed it.
    pub selector: Option<LabelSelector>,
}

/// Why a restore or a migration keeps the hub from scaling a template for now, if one does.
pub fn why_held(template: &Template, children: &Children) -> Option<String> {
    let id = &children.id;
    if template.is_migrating() {
        return Some(format!("`flotilla migrate` holds {id}"));
    }
    children.is_unverified().then(|| format!(
        "{id} came from a backup, and scaling it would replace a copy that may be newer; see `flotilla drift`"
    ))
}

/// The replicas of a template that the hub may scale now. The error says why it may not.
pub fn scalable_replicas(
    view: &dyn View,
    template: &Template,
    children: &Children,
) -> Result<i32, Failure> {
    let id = &children.id;
    if let Some(why) = why_held(template, children) {
        return Err(Failure::unable("Held", why));
    }
    let replicas = view
        .interpreter(&template.api_version, &template.kind)
        .scale_replicas(&template.manifest.to_value());
    replicas
        .ok_or_else(|| Failure::unable("FailedGetScale", format!("{id} has no scale subresource")))
}

/// `used` is what the namespace uses of its quotas.
pub fn workload(
    view: &dyn View,
    template: &Template,
    used: &ResourceList,
) -> Result<Workload, Failure> {
    let children = view.children(&template.id());
    let replicas = scalable_replicas(view, template, &children)?;
    if let Some(cluster) = children.scaled_by_member() {
        let message = format!(
            "{cluster} keeps its own count of {}; remove its HorizontalPodAutoscaler, or the label retain-replicas",
            children.id
        );
        return Err(Failure::inactive("AmbiguousSelector", message));
    }
    let binding = children.binding();
    let moving = binding.filter(|own| tasks::is_under_way(&own.spec));
    Ok(Workload {
        replicas,
        is_divided: binding.is_some_and(Binding::divides),
        leaving: moving
            .and_then(|own| Some(own.spec.graceful_eviction_tasks.first()?.from_cluster.clone())),
        quota: binding.and_then(|own| quota_limit(view, own, used)),
    })
}

/// The clusters that should run some of its Pods.
pub fn shares(view: &dyn View, template: &Template) -> Result<Vec<Share>, Failure> {
    let children = view.children(&template.id());
    let unclaimed =
        || Failure::unable("FailedGetBinding", format!("no policy places {}", children.id));
    let binding =
        children.binding().filter(|own| claim::is_claimed(&own.metadata)).ok_or_else(unclaimed)?;
    let (running, interpreter) =
        (binding.with_old_shares(), view.interpreter(&template.api_version, &template.kind));
    let selector = |cluster: &str| {
        let work = children.work_in(cluster);
        let manifest = work.and_then(|work| work.spec.workload.manifests.first());
        let mut copy = manifest.unwrap_or(&template.manifest).to_value();
        copy["status"] =
            work.and_then(|work| reflected(work)).map_or(Value::Null, |status| status.to_value());
        interpreter.pod_selector(&copy)
    };
    let targets = running
        .as_ref()
        .unwrap_or(binding)
        .spec
        .clusters
        .iter()
        .filter(|target| target.replicas != Some(0));
    let shares = Vec::from_iter(targets.map(|target| Share {
        cluster: target.name.clone(),
        replicas: target.replicas.unwrap_or(1),
        selector: selector(&target.name),
    }));
    let nowhere = || {
        Failure::unable(
            "FailedGetTargetClusters",
            format!("no cluster has replicas of {}", children.id),
        )
    };
    Some(shares).filter(|all| !all.is_empty()).ok_or_else(nowhere)
}

/// The other clusters that a divided workload could run in. One of them may be the only one that has
/// an external metric.
pub fn unused_clusters(view: &dyn View, template: &Template, shares: &[Share]) -> Vec<Share> {
    let children = view.children(&template.id());
    let placement =
        children.binding().filter(|own| own.divides()).and_then(|own| own.spec.placement.as_ref());
    let Some(placement) = placement else { return Vec::new() };
    let tenant = view.tenant_of(template.metadata.namespace());
    let mut clusters = view.clusters();
    clusters.retain(|cluster| {
        affinity::is_in_any_group(placement, cluster)
            && authorize(&children.id, tenant.as_deref(), cluster).is_ok()
            && shares.iter().all(|share| share.cluster != cluster.metadata.name())
    });
    clusters.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
    clusters
        .iter()
        .map(|own| Share { cluster: own.metadata.name().into(), replicas: 0, selector: None })
        .collect()
}

/// Each further replica is taken to cost what those do that were admitted.
fn quota_limit(view: &dyn View, binding: &Binding, used: &ResourceList) -> Option<QuotaLimit> {
    let quotas = view.quotas_in(binding.metadata.namespace());
    let admitted =
        if binding.divides() { binding.placed_replicas() } else { binding.spec.replicas? };
    let own = Some(binding).filter(|_| !quotas.is_empty() && admitted > 0)?.quota_usage();
    let limits =
        quotas.iter().flat_map(|quota| quota.spec.overall.iter().map(move |limit| (quota, limit)));
    let each = limits.filter_map(|(quota, (key, limit))| {
        let resource = counted_resource(key)?;
        let left = *limit - used.get(resource).copied().unwrap_or_default();
        let more = left
            .millis()
            .max(0)
            .saturating_mul(admitted.into())
            .checked_div(own.get(resource)?.millis())?;
        let replicas = admitted.saturating_add(more.try_into().unwrap_or(i32::MAX));
        Some(QuotaLimit {
            replicas,
            cause: format!("{key} in the FederatedResourceQuota {}", quota.metadata.name()),
        })
    });
    each.min_by_key(|limit| limit.replicas)
}
