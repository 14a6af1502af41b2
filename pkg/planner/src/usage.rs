//! Which copies in a cluster rely on an object, so that it must not leave before them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use flotilla_api::{MetaExt, ObjectId, RawObject, Work};
use flotilla_interpreter::{
    Interpreter, data,
    links::{is_follower, may_be_workload},
    selection::{Target, pod_labels},
};
use flotilla_policy::{claim, labels};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use crate::{Binding, Children, Template, View, jobs, render::cluster_of};

/// The list must fit in a Work's annotations.
const MAX_REFERENCES: usize = 500;

/// The objects that a manifest names, whether or not its policy sends them along. A namespaced
/// object has no say over another namespace.
pub(crate) fn references(interpreter: &Interpreter, manifest: &Value) -> Vec<ObjectId> {
    let namespace = manifest["metadata"]["namespace"].as_str();
    let named = interpreter.known_dependencies(manifest).into_iter();
    let named = named.map(|reference| reference.id()).filter(|id| !id.name.is_empty());
    let service = manifest["spec"]["serviceName"].as_str().filter(|name| !name.is_empty());
    let service = service.map(|name| ObjectId::new("v1", "Service", None, name));
    let own = ObjectId::of(manifest);
    (named.chain(service))
        .map(|id| ObjectId { namespace: id.namespace.or(namespace.map(Into::into)), ..id })
        .filter(|id| namespace.is_none() || id.namespace.as_deref() == namespace)
        .filter(|id| Some(id) != own.as_ref())
        .take(MAX_REFERENCES)
        .collect()
}

/// For each cluster that has the object and is no target of `binding`, one copy there that uses it
/// or that it selects.
pub(crate) fn users(
    view: &dyn View,
    template: &Template,
    children: &Children,
    binding: Option<&Binding>,
) -> BTreeMap<String, ObjectId> {
    let targets = binding.map(Binding::targets).unwrap_or_default();
    let mut unchosen = Vec::from_iter(&children.works);
    unchosen.retain(|work| !work.is_withdrawn() && !targets.contains(cluster_of(work)));
    if unchosen.is_empty() {
        return BTreeMap::new();
    }
    let is_running = |work: &Arc<Work>| !jobs::has_finished(work);
    // The member's worker removes a follower before its workload, even if it hears of both at once.
    let is_idle_follower = |work: &Arc<Work>| {
        let is_departing = work.is_withdrawn() && work.metadata.is_deleting();
        may_be_workload(&children.id)
            && work
                .subjects()
                .iter()
                .any(|id| is_follower(id) && (is_departing || !is_governed(view, id)))
    };
    let needing = view.works_needing(&children.id).into_iter().filter(is_running);
    let needing = needing.filter(|work| !is_idle_follower(work));
    let needing = BTreeMap::from_iter(needing.map(|work| (cluster_of(&work).to_owned(), work)));
    let is_following = binding.and_then(Binding::workloads).is_some_and(|ids| !ids.is_empty());
    let target = Target::of(&template.manifest.to_value()).filter(|_| !is_following);
    let policy = binding.and_then(|binding| claim::policy_id(&binding.metadata));
    let selected = |cluster: &str| {
        let target = target.as_ref()?;
        let neighbours = view.works_in(cluster, template.metadata.namespace());
        neighbours.into_iter().filter(is_running).find(|work| selects(target, policy, work))
    };
    let user = |work: &Arc<Work>| {
        let cluster = cluster_of(work);
        let user = needing.get(cluster).cloned().or_else(|| selected(cluster))?;
        Some((cluster.to_owned(), user.subjects().pop()?))
    };
    unchosen.into_iter().filter_map(user).collect()
}

/// The clusters where a workload has no share any more, and one of its followers still has a copy.
pub(crate) fn followed_without_share(
    view: &dyn View,
    children: &Children,
    binding: &Binding,
) -> BTreeSet<String> {
    let is_idle = |name: &str| binding.is_placed_in(name) && !binding.serves_in(name);
    if binding.spec.clusters.iter().all(|target| target.replicas != Some(0)) {
        return BTreeSet::new();
    }
    let mut followers = view.works_needing(&children.id);
    followers.retain(|work| {
        is_idle(cluster_of(work))
            && work.subjects().iter().any(|id| is_follower(id) && is_governed(view, id))
    });
    followers.iter().map(|work| cluster_of(work).into()).collect()
}

/// A follower without a policy never leaves, so its workload must not wait for it.
fn is_governed(view: &dyn View, follower: &ObjectId) -> bool {
    view.children(follower).binding().is_some_and(|binding| claim::is_claimed(&binding.metadata))
}

/// `policy` is the ID of the one that claims the selecting object.
fn selects(target: &Target, policy: Option<&str>, work: &Work) -> bool {
    let selector = match target {
        Target::Workload(id) => return work.subjects().contains(id),
        Target::Pods(selector) => selector,
    };
    let has_selected_pods = |manifest: Value| match pod_labels(&manifest) {
        Some(labels) => {
            labels::matches(selector, &ObjectMeta { labels: Some(labels), ..ObjectMeta::default() })
        }
        // Only its operator knows a custom resource's Pods, so a shared policy stands in for labels.
        None => {
            let copy = ObjectMeta::deserialize(&manifest["metadata"]).unwrap_or_default();
            ObjectId::of(&manifest).is_some_and(|id| data::is_custom(&id.group))
                && policy.is_some_and(|policy| claim::policy_id(&copy) == Some(policy))
        }
    };
    work.spec.workload.manifests.iter().map(RawObject::to_value).any(has_selected_pods)
}
