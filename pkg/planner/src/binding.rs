use std::{collections::BTreeSet, sync::Arc};

use flotilla_api::{
    Cluster, MetaExt, ObjectId,
    binding::{BindingSpec, BindingStatus, Dependency, TargetCluster},
    keys::{annotation, finalizer, label},
    placement::Placement,
};
use flotilla_policy::affinity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::{Template, preemption::Preemption, schedule, scheduling_state::SchedulingState};

/// A ResourceBinding or, if it has no namespace, a ClusterResourceBinding.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub metadata: ObjectMeta,
    pub spec: BindingSpec,
    #[serde(default, skip_serializing)]
    pub status: BindingStatus,
}

impl Binding {
    pub fn is_namespaced(&self) -> bool {
        !self.metadata.namespace().is_empty()
    }

    /// The template's ID. Its namespace is always the binding's, whatever the spec says.
    pub fn subject(&self) -> ObjectId {
        ObjectId { namespace: self.metadata.namespace.clone(), ..self.spec.resource.id() }
    }

    pub fn id_label(&self) -> &'static str {
        if self.is_namespaced() { label::BINDING_ID } else { label::CLUSTER_BINDING_ID }
    }

    pub fn finalizer(&self) -> &'static str {
        if self.is_namespaced() { finalizer::BINDING } else { finalizer::CLUSTER_BINDING }
    }

    pub fn is_for(&self, template: &Template) -> bool {
        self.spec.resource.uid == template.metadata.uid
    }

    /// Whether it has no template for an owner, as after `kubectl delete --cascade=orphan`.
    pub fn is_orphan(&self) -> bool {
        let mut owners = self.metadata.owner_references.iter().flatten();
        !owners.any(|owner| Some(&owner.uid) == self.spec.resource.uid.as_ref())
    }

    /// Whether a policy ever governed the binding. If none did, the template is only a dependency.
    pub fn has_placement(&self) -> bool {
        self.spec.placement.is_some()
    }

    /// Whether its policy divides replicas, whether or not it has any.
    pub(crate) fn has_division(&self) -> bool {
        self.spec.placement.iter().any(|placement| placement.division().is_some())
    }

    /// Whether its policy divides replicas, and it has some.
    pub(crate) fn divides(&self) -> bool {
        self.spec.replicas.is_some() && self.has_division()
    }

    pub(crate) fn divides_by_capacity(&self) -> bool {
        self.spec.replicas.is_some()
            && self.spec.placement.as_ref().is_some_and(flotilla_scheduler::divides_by_capacity)
    }

    /// The sum of its shares.
    pub(crate) fn placed_replicas(&self) -> i32 {
        self.spec.clusters.iter().filter_map(|target| target.replicas).fold(0, i32::saturating_add)
    }

    pub(crate) fn set_share(&mut self, cluster: &str, replicas: i32) {
        let clusters = &mut self.spec.clusters;
        clusters.retain(|target| target.name != cluster);
        clusters.push(TargetCluster { name: cluster.into(), replicas: Some(replicas) });
        clusters.sort_by(|a, b| a.name.cmp(&b.name));
    }

    /// Whether its present clusters came from a placement that divides replicas.
    pub(crate) fn was_divided(&self) -> bool {
        schedule::applied(self).map_or(self.divides(), |placement| placement.division().is_some())
    }

    /// The binding with the shares that its clusters still run, if a move keeps some of them larger.
    pub(crate) fn with_old_shares(&self) -> Option<Self> {
        let old_shares = SchedulingState::of(self).old_shares;
        (!old_shares.is_empty()).then(|| {
            let mut running = self.clone();
            for target in &mut running.spec.clusters {
                target.replicas = old_shares.get(&target.name).copied().or(target.replicas);
            }
            running
        })
    }

    /// Whether the policy divides replicas, but the template was placed before it was known to have any.
    pub(crate) fn has_whole_copies_to_divide(&self) -> bool {
        let has_whole_copies = self.spec.clusters.iter().any(|target| target.replicas.is_none());
        self.has_division() && self.spec.replicas.is_none() && has_whole_copies
    }

    /// The objects that go wherever the template does, whether or not they exist yet.
    pub fn dependencies(&self) -> Vec<Dependency> {
        let listed = self.metadata.annotation(annotation::DEPENDENCIES);
        listed.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    /// The IDs of the [`dependencies`](Self::dependencies).
    pub fn needs(&self) -> Vec<ObjectId> {
        self.dependencies().iter().map(Dependency::id).collect()
    }

    /// The templates whose plans depend on this binding: its [`needs`](Self::needs), and a [key](crate::victim_of) for each that it preempts.
    pub fn affected(&self) -> Vec<ObjectId> {
        let victims = Preemption::of(self).into_iter().flat_map(|preemption| preemption.victims);
        self.needs().into_iter().chain(victims.map(|victim| victim.key())).collect()
    }

    /// Its policy's minimum for each cluster, if it has one that applies.
    pub(crate) fn min_replicas(&self) -> Option<i32> {
        let minimum = self.metadata.annotation(annotation::MIN_REPLICAS)?.parse().ok();
        minimum.filter(|minimum| *minimum > 0 && self.divides())
    }

    /// Whether a member's autoscaler has scaled its copy to zero, and may scale it up again.
    pub(crate) fn is_idle_in(&self, cluster: &str) -> bool {
        self.target(cluster).is_some_and(|target| target.replicas == Some(0))
            && SchedulingState::of(self).adopted.is_some()
    }

    /// The workloads that a follower goes with. `None` if it is placed without regard to any.
    pub fn workloads(&self) -> Option<Vec<ObjectId>> {
        serde_json::from_str(self.metadata.annotation(annotation::FOLLOWS)?).ok()
    }

    /// The clusters that it was evicted from, and has not returned to.
    pub fn displaced_from(&self) -> Vec<String> {
        SchedulingState::of(self).displaced_from
    }

    /// Whether each cluster that its placement matches gets a whole copy.
    pub fn goes_to_every_match(&self) -> bool {
        let chooses = |rules: &Placement| {
            !rules.spread_constraints.is_empty() || !rules.cluster_affinities.is_empty()
        };
        !self.divides() && !self.spec.placement.iter().any(chooses)
    }

    /// The chosen clusters that have a share of the replicas or are idle, or all of them if none has.
    pub(crate) fn serving(&self) -> impl Iterator<Item = &String> {
        let is_stopped = self.is_stopped();
        let serving =
            self.spec.clusters.iter().filter(move |to| {
                is_stopped || to.replicas != Some(0) || self.is_idle_in(&to.name)
            });
        serving.map(|target| &target.name)
    }

    pub(crate) fn serves_in(&self, cluster: &str) -> bool {
        self.target(cluster).is_some_and(|target| {
            target.replicas != Some(0) || self.is_stopped() || self.is_idle_in(cluster)
        })
    }

    fn is_stopped(&self) -> bool {
        self.spec.clusters.iter().all(|target| target.replicas == Some(0))
    }

    /// Whether a change in its copies' health can move it, or end a move.
    pub fn follows_health(&self) -> bool {
        self.is_moving()
            || self.metadata.annotation(annotation::FOLLOWS).is_some()
            || self.spec.failover.iter().any(|failover| failover.application.is_some())
    }

    /// Whether an old copy or an old share is waiting for its replacement.
    pub(crate) fn is_moving(&self) -> bool {
        !self.spec.graceful_eviction_tasks.is_empty()
            || !SchedulingState::of(self).old_shares.is_empty()
    }

    /// Whether the cluster was chosen for the template itself, not only for a dependent.
    pub fn is_placed_in(&self, cluster: &str) -> bool {
        self.target(cluster).is_some()
    }

    pub(crate) fn target(&self, cluster: &str) -> Option<&TargetCluster> {
        self.spec.clusters.iter().find(|target| target.name == cluster)
    }

    /// The names of the clusters that were chosen for the template itself.
    pub(crate) fn chosen(&self) -> impl Iterator<Item = &String> {
        self.spec.clusters.iter().map(|target| &target.name)
    }

    /// Whether `new` is a further cluster, or a larger share than its cluster has.
    pub(crate) fn would_gain(&self, new: &TargetCluster) -> bool {
        self.target(&new.name).is_none_or(|old| old.replicas < new.replicas)
    }

    /// Whether the cluster is one of the [`occupied`](Self::occupied).
    pub(crate) fn occupies(&self, cluster: &str) -> bool {
        let mut tasks = self.spec.graceful_eviction_tasks.iter();
        self.is_placed_in(cluster) || tasks.any(|task| task.from_cluster == cluster)
    }

    /// The clusters that hold the template other than as a dependency, including those it is leaving.
    pub fn occupied(&self) -> Vec<TargetCluster> {
        let tasks = self.spec.graceful_eviction_tasks.iter();
        let leaving = tasks
            .filter(|task| !self.is_placed_in(&task.from_cluster))
            .map(|task| TargetCluster { name: task.from_cluster.clone(), replicas: task.replicas });
        self.spec.clusters.iter().cloned().chain(leaving).collect()
    }

    /// Whether the scheduler's annotation is damaged, so that its timers and history start afresh.
    pub fn has_unreadable_schedule(&self) -> bool {
        SchedulingState::is_unreadable(self)
    }

    /// Whether any of these Cluster versions can affect the placement or the dependencies.
    pub fn may_involve(&self, clusters: &[Arc<Cluster>]) -> bool {
        let (spec, homes) = (&self.spec, SchedulingState::of(self).displaced_from);
        let mut named = self.targets();
        named.extend(spec.graceful_eviction_tasks.iter().map(|task| task.from_cluster.as_str()));
        named.extend(homes.iter().map(String::as_str));
        // A cluster's credentials may not leave the hub, as a template or as a dependency.
        let may_be_secret = spec.propagate_deps || spec.resource.kind == "Secret";
        let is_in_sight = |namespace: &str| ["", namespace].contains(&self.metadata.namespace());
        clusters.iter().any(|cluster| {
            named.contains(cluster.metadata.name())
                || spec.placement.iter().any(|rules| affinity::is_in_any_group(rules, cluster))
                || (may_be_secret && cluster.secrets().any(|secret| is_in_sight(&secret.namespace)))
        })
    }

    /// The clusters that should have the object: the chosen ones, and those of whatever needs it.
    pub fn targets(&self) -> BTreeSet<&str> {
        let required = self.spec.required_by.iter().flat_map(|parent| &parent.clusters);
        self.spec.clusters.iter().chain(required).map(|target| target.name.as_str()).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_cluster_is_involved_if_it_is_named_or_could_be_chosen() {
        let secret = json!({"namespace": "shop", "name": "token"});
        let edge = json!({"metadata": {"name": "edge"}, "spec": {"syncMode": "Push", "secretRef": secret}});
        let edge = [Arc::new(from_value(edge).unwrap())];
        let [here, there] =
            ["edge", "core"].map(|name| json!({"clusterAffinity": {"clusterNames": [name]}}));
        let overflowing = json!({"affinityName": "a", "clusterNames": ["core"], "overflowAffinities": [{"affinityName": "b", "clusterNames": ["edge"]}]});
        for (mut spec, expected) in [
            (json!({}), false),
            (json!({"placement": there}), false),
            (json!({"placement": here}), true),
            (json!({"placement": {}}), true),
            (json!({"placement": {"clusterAffinities": [overflowing]}}), true),
            (json!({"placement": there, "clusters": [{"name": "edge"}]}), true),
            (json!({"requiredBy": [{"name": "web", "clusters": [{"name": "edge"}]}]}), true),
            (json!({"propagateDeps": true}), true),
        ] {
            spec["resource"] = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "web"});
            let binding: Binding =
                from_value(json!({"metadata": {"namespace": "shop"}, "spec": spec})).unwrap();
            assert_eq!(binding.may_involve(&edge), expected, "{spec}");
        }
    }
}
