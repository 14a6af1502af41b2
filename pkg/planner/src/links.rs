//! The graph of an application: which workloads a route, an autoscaler or a disruption budget is for.
//!
//! ```text
//! Ingress, HTTPRoute… ──backend──▶ Service ──selector──▶ ┐
//! PodDisruptionBudget ──selector──────────────────────▶ ├ workload        Job ──owner──▶ CronJob
//! HorizontalPodAutoscaler ──scaleTargetRef────────────▶ ┘
//! ```
//!
//! The objects on the left are *followers*. A link holds only within one namespace.

use std::{collections::BTreeMap, sync::Arc};

use flotilla_api::{MetaExt, ObjectId, selector::LabelSelector};
use flotilla_interpreter::links::{
    AUTOSCALER, DISRUPTION_BUDGET, Link, ROUTE_KINDS, may_be_workload,
};
use flotilla_policy::{Policy, labels};

use crate::{NotLoaded, Template, View};

/// The workloads of one follower.
#[derive(Default)]
pub struct Workloads {
    /// One list for each of a route's backends. Any workload of a list can serve that backend.
    pub backends: Vec<Vec<ObjectId>>,
    /// Whether it also refers to something that its policy does not place. It then follows nothing.
    pub has_others: bool,
}

impl Workloads {
    /// Sorted.
    pub fn all(&self) -> Vec<ObjectId> {
        let mut all = self.backends.concat();
        all.sort();
        all.dedup();
        all
    }
}

/// The workloads that `follower` is for, and that its `policy` governs too.
pub fn workloads_of(
    view: &dyn View,
    follower: &Template,
    policy: &Policy,
) -> Result<Workloads, NotLoaded> {
    let (namespace, mut workloads) = (follower.metadata.namespace(), Workloads::default());
    let selected = |selector: &LabelSelector| {
        let mut found = Vec::new();
        for kind in policy.kinds().into_iter().map(|kind| any_of(kind, namespace)) {
            if may_be_workload(&kind) {
                view.load(&kind.group, &kind.kind)?;
                let all = view.templates_like(&kind).into_iter();
                found.extend(all.filter(|workload| selects(selector, workload)));
            }
        }
        Ok(found)
    };
    let mut backends = Vec::new();
    match follower.link.as_deref() {
        Some(Link::DisruptionBudget(selector)) => backends.push(selected(selector)?),
        Some(Link::Autoscaler { target, .. }) if policy.kinds().contains(&target.group_kind()) => {
            view.load(&target.group, &target.kind)?;
            backends.push(view.template(target).into_iter().collect());
        }
        Some(Link::Route(services)) => {
            for id in services {
                view.load(&id.group, &id.kind)?;
                match view.template(id).as_ref().map(|service| service.link.as_deref()) {
                    Some(Some(Link::Service(selector))) => backends.push(selected(selector)?),
                    Some(_) => workloads.has_others = true,
                    None => {}
                }
            }
        }
        _ => workloads.has_others = true,
    }
    for mut backend in backends {
        backend.retain(|workload| !workload.metadata.is_deleting());
        if !backend.iter().all(|workload| governs(view, policy, workload)) {
            workloads.has_others = true;
        } else if !backend.is_empty() {
            workloads.backends.push(backend.iter().map(|workload| workload.id()).collect());
        }
    }
    // Leaving a cluster for one backend's sake would cut the requests to the others there.
    if workloads.has_others {
        workloads.backends.clear();
    }
    Ok(workloads)
}

/// The objects that lead to `template`, whichever policies govern them. It sees only loaded kinds.
pub fn followers_of(view: &dyn View, template: &Template) -> Vec<ObjectId> {
    let id = template.id();
    let among = |kinds: &[(&str, &str)], test: &dyn Fn(&Link) -> bool| {
        let all = kinds.iter().map(|kind| any_of(*kind, template.metadata.namespace()));
        let mut all = Vec::from_iter(all.flat_map(|kind| view.templates_like(&kind)));
        all.retain(|other| other.link.as_deref().is_some_and(test));
        Vec::from_iter(all.iter().map(|other| other.id()))
    };
    let is_for_it = |link: &Link| match link {
        Link::Service(selector) | Link::DisruptionBudget(selector) => selects(selector, template),
        Link::Autoscaler { target, .. } | Link::ManualJob(target) => *target == id,
        Link::Route(services) => services.contains(&id),
        Link::Workload(_) => false,
    };
    match id.group_kind() {
        ("", "Service") => among(&ROUTE_KINDS, &is_for_it),
        ("batch", "CronJob") => among(&[("batch", "Job")], &is_for_it),
        _ if may_be_workload(&id) => {
            let services = among(&[("", "Service")], &is_for_it);
            let is_routed = |link: &Link| matches!(link, Link::Route(backends) if backends.iter().any(|backend| services.contains(backend)));
            let routes =
                if services.is_empty() { Vec::new() } else { among(&ROUTE_KINDS, &is_routed) };
            [among(&[AUTOSCALER, DISRUPTION_BUDGET], &is_for_it), routes].concat()
        }
        _ => Vec::new(),
    }
}

/// The autoscalers of a workload that its `policy` governs too, each with its minimum of replicas.
pub(crate) fn autoscalers_of(
    view: &dyn View,
    workload: &ObjectId,
    policy: &Policy,
) -> Result<BTreeMap<ObjectId, i32>, NotLoaded> {
    if !policy.kinds().contains(&AUTOSCALER) {
        return Ok(BTreeMap::new());
    }
    view.load(AUTOSCALER.0, AUTOSCALER.1)?;
    let minimum = |autoscaler: Arc<Template>| match autoscaler.link.as_deref()? {
        Link::Autoscaler { target, min_replicas } if target == workload => {
            let is_live = !autoscaler.metadata.is_deleting() && !autoscaler.is_migrating();
            (is_live && governs(view, policy, &autoscaler))
                .then(|| (autoscaler.id(), *min_replicas))
        }
        _ => None,
    };
    let kind = any_of(AUTOSCALER, workload.namespace.as_deref().unwrap_or_default());
    Ok(view.templates_like(&kind).into_iter().filter_map(minimum).collect())
}

/// The groups and kinds that must be loaded to place what a policy selects.
pub fn kinds_needed_by(policy: &Policy) -> Vec<(&str, &str)> {
    let mut kinds = policy.kinds();
    if kinds.contains(&("batch", "CronJob")) {
        kinds.insert(("batch", "Job"));
    }
    if ROUTE_KINDS.iter().any(|route| kinds.contains(route)) {
        kinds.insert(("", "Service"));
    }
    kinds.into_iter().collect()
}

fn any_of((group, kind): (&str, &str), namespace: &str) -> ObjectId {
    let namespace = (!namespace.is_empty()).then(|| namespace.into());
    ObjectId { group: group.into(), kind: kind.into(), namespace, name: String::new() }
}

fn selects(selector: &LabelSelector, workload: &Template) -> bool {
    matches!(workload.link.as_deref(), Some(Link::Workload(pod)) if labels::match_map(selector, Some(pod)))
}

fn governs(view: &dyn View, policy: &Policy, template: &Template) -> bool {
    let policies = view.policies_for(template.candidate());
    let winner = flotilla_policy::choose(template.candidate(), policies.iter().map(Arc::as_ref));
    winner.is_some_and(|winner| winner.metadata.uid == policy.metadata.uid)
}
