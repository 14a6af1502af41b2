//! An in-memory copy of the hub, on which to simulate the hub's decisions.

mod indexed_map;
mod rollouts;

use std::{collections::BTreeMap, sync::Arc};

use flotilla_api::{
    Cluster, FederatedHPA, FederatedResourceQuota, MetaExt, ObjectId, RawObject,
    ResourceInterpreterCustomization, ResourceInterpreterWebhookConfiguration, RolloutRevision,
    Tenant, Work,
    cluster::{ApiEnablement, ApiResource},
    condition::{APPLIED, Condition, HOLDS_DATA, WITHDRAWN},
    group_of,
    keys::annotation,
    names,
    rollout::SnapshotReference,
    work::{Health, ManifestStatus},
};
use flotilla_interpreter::{Definition, Interpreter, webhook::NoCaller};
use flotilla_policy::{Override, Policy, tenants};
use flotilla_rollout::Rollout;
use flotilla_scheduler::Reservations;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use parking_lot::Mutex;
use serde_json::Value;

use self::indexed_map::{IndexedMap, name_of};
use crate::{
    Binding, Children, Claim, EvictionPermit, MovePhase, NotLoaded, Plan, Scope, Template, View,
    plan, render, rollouts::Frozen, scheduling_state::SchedulingState,
};

/// Each round carries a change one step: to a dependency, a peer or the end of an eviction.
const MAX_ROUNDS: usize = 40;
/// Two probes at the default rate.
const MAX_UNREPORTED: SignedDuration = SignedDuration::from_secs(20);

#[derive(Clone, Default)]
pub struct Snapshot {
    /// Sorted by name.
    pub clusters: Vec<Arc<Cluster>>,
    pub policies: Vec<Arc<Policy>>,
    pub overrides: Vec<Arc<Override>>,
    pub rollouts: Vec<Arc<Rollout>>,
    pub tenants: Vec<Arc<Tenant>>,
    pub quotas: Vec<Arc<FederatedResourceQuota>>,
    pub autoscalers: Vec<Arc<FederatedHPA>>,
    /// By name.
    revisions: BTreeMap<String, Arc<RolloutRevision>>,
    frozen: BTreeMap<String, Arc<Frozen>>,
    pub customizations: Vec<Arc<ResourceInterpreterCustomization>>,
    pub webhooks: Vec<Arc<ResourceInterpreterWebhookConfiguration>>,
    pub definitions: Vec<Arc<Definition>>,
    /// The kinds whose objects are all in `templates`, by group and kind.
    pub kinds: BTreeMap<(String, String), Scope>,
    pub templates: BTreeMap<ObjectId, Arc<Template>>,
    /// When each cluster last wrote its status, and so its capacity.
    pub reported_at: BTreeMap<String, Timestamp>,
    bindings: IndexedMap<Binding>,
    works: IndexedMap<Work>,
}

impl Snapshot {
    pub fn add_binding(&mut self, binding: impl Into<Arc<Binding>>) {
        let binding = binding.into();
        let mentions = [vec![binding.subject()], binding.affected()].concat();
        self.bindings.put(name_of(&binding.metadata), mentions, binding);
    }

    #[cfg(test)]
    pub(crate) fn remove_binding(&mut self, binding: &Binding) {
        self.bindings.objects.remove(&name_of(&binding.metadata));
    }

    pub fn add_work(&mut self, work: impl Into<Arc<Work>>) {
        let work = work.into();
        let mentions = [work.subjects(), work.needs()].concat();
        self.works.put(name_of(&work.metadata), mentions, work);
    }

    pub(crate) fn remove_work(&mut self, work: &Work) {
        self.works.objects.remove(&name_of(&work.metadata));
    }

    /// Does to a withdrawn Work what its member would.
    pub(crate) fn withdraw(&mut self, work: &Work) {
        let is_preserved = work.spec.preserve_resources_on_deletion == Some(true);
        match work.holds_data() && !work.is_purged() && !is_preserved {
            true => self.add_work(as_retained(work.clone())),
            false => self.remove_work(work),
        }
    }

    pub fn works(&self) -> impl Iterator<Item = &Arc<Work>> {
        self.works.objects.values()
    }

    pub fn bindings(&self) -> impl Iterator<Item = &Arc<Binding>> {
        self.bindings.objects.values()
    }

    /// The templates whose bindings say that they go with this workload.
    pub fn followers(&self, workload: &ObjectId) -> Vec<ObjectId> {
        let follows =
            |binding: &&Arc<Binding>| binding.workloads().is_some_and(|ids| ids.contains(workload));
        self.bindings().filter(follows).map(|binding| binding.subject()).collect()
    }

    /// What the hub would decide about one template now.
    pub fn decide(&self, template: &Template, now: Timestamp) -> Result<Plan, NotLoaded> {
        Ok(self.claim_and_plan(template, &self.reservations(now), now)?.1)
    }

    /// Stores the hub's decisions until they stop changing, as if every member applied its Works.
    /// Returns the last plan of each template.
    pub fn settle(&mut self, now: Timestamp) -> Result<BTreeMap<ObjectId, Plan>, NotLoaded> {
        self.load_selected()?;
        let (reservations, mut plans) = (self.reservations(now), BTreeMap::new());
        let mut ids: Vec<_> = self.templates.keys().cloned().collect();
        ids.retain(|id| {
            flotilla_policy::is_within_reach(id) && !self.templates[id].metadata.is_deleting()
        });
        for _ in 0..MAX_ROUNDS {
            let mut has_changed = false;
            for id in &ids {
                let (template, plan) =
                    self.claim_and_plan(&self.templates[id], &reservations, now)?;
                self.templates.insert(id.clone(), Arc::new(template));
                has_changed |= self.store(id, &plan);
                plans.insert(id.clone(), plan);
            }
            if !has_changed {
                break;
            }
        }
        Ok(plans)
    }

    fn load_selected(&self) -> Result<(), NotLoaded> {
        let selected = self.policies.iter().flat_map(|policy| policy.kinds());
        let bound = self.bindings.mentions.keys().map(ObjectId::group_kind);
        let mut kinds = selected.chain(bound).chain([("", "Namespace")]);
        kinds.try_for_each(|(group, kind)| self.load(group, kind).map(drop))
    }

    fn reservations(&self, now: Timestamp) -> Mutex<Reservations> {
        let mut reservations = Reservations::default();
        let bindings = self.bindings.objects.values();
        for binding in bindings.filter(|binding| !binding.metadata.is_deleting()) {
            let children = self.children(&binding.subject());
            let placed = binding.status.last_scheduled_time.as_ref().map_or(now, |time| time.0);
            // The hub goes on counting started replicas until their cluster's capacity shows them.
            let is_unreported = |cluster: &str| {
                now.duration_since(placed) < MAX_UNREPORTED
                    && self.reported_at.get(cluster).is_some_and(|at| *at <= placed)
            };
            let started =
                |cluster: &str| if is_unreported(cluster) { 0 } else { children.started(cluster) };
            reservations.record(&children.id, Some(&binding.spec), started);
        }
        Mutex::new(reservations)
    }

    fn claim_and_plan(
        &self,
        template: &Template,
        reservations: &Mutex<Reservations>,
        now: Timestamp,
    ) -> Result<(Template, Plan), NotLoaded> {
        let children = self.children(&template.id());
        let Claim { policy, metadata } = Claim::decide(self, template, &children, now);
        let template = match metadata == template.metadata {
            true => template.clone(),
            false => template.with_metadata(metadata),
        };
        let (policy, permit) = (policy.as_deref(), &EvictionPermit::Go);
        let plan = plan(self, &template, policy, &children, reservations, permit, now)?;
        Ok((template, plan))
    }

    /// Returns whether anything changed.
    fn store(&mut self, id: &ObjectId, plan: &Plan) -> bool {
        let mut binding = plan.binding.clone();
        let is_stuck = !plan.errors.is_empty()
            || plan.decision.iter().any(|decision| decision.failure.is_some())
            || plan.moving.iter().any(|moving| moving.phase == MovePhase::Stranded);
        if let Some(binding) = binding.as_mut().filter(|_| !is_stuck) {
            // Assume that the new copies become healthy and the old ones are removed.
            let tasks = &mut binding.spec.graceful_eviction_tasks;
            tasks.retain(|task| task.suppress_deletion == Some(true));
            SchedulingState::edit(binding, |state| state.old_shares.clear());
        }
        let binding = binding.filter(|new| self.children(id).binding() != Some(new));
        let (writes, withdrawals) = (&plan.works.writes, &plan.works.withdrawals);
        let has_changed = binding.is_some() || !writes.is_empty() || !withdrawals.is_empty();
        binding.into_iter().for_each(|binding| self.add_binding(binding));
        for (old, work) in writes {
            if id.is_crd() {
                self.serve_kind_of(work);
            }
            self.add_work(as_applied(work.clone(), old.as_deref()));
        }
        withdrawals.iter().for_each(|work| self.withdraw(work));
        has_changed
    }

    /// A member that is sent a CRD goes on to serve its kind.
    fn serve_kind_of(&mut self, work: &Work) {
        let crd = work.spec.workload.manifests.first().map(RawObject::to_value).unwrap_or_default();
        let spec = &crd["spec"];
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let name = render::cluster_of(work);
        let cluster = self.clusters.iter_mut().find(|cluster| cluster.metadata.name() == name);
        let status = cluster.and_then(|cluster| Arc::make_mut(cluster).status.as_mut());
        let Some(apis) = status.map(|status| &mut status.api_enablements) else { return };
        let versions = spec["versions"].as_array().into_iter().flatten();
        for version in versions.filter(|version| version["served"] == true) {
            let group_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
            let [name, kind] = ["plural", "kind"].map(|field| text(&spec["names"][field]));
            let resource = ApiResource { name, kind };
            match apis.iter_mut().find(|api| api.group_version == group_version) {
                Some(served) => served.resources.push(resource),
                None => apis.push(ApiEnablement { group_version, resources: vec![resource] }),
            }
        }
    }
}

/// A Work with the status that it has once its member has applied it and found it healthy.
fn as_applied(mut work: Work, old: Option<&Work>) -> Work {
    let mut status = old.and_then(|old| old.status.clone()).unwrap_or_default();
    if work.is_suspended() {
        status.conditions.clear();
    } else {
        let mut applied = Condition::new(APPLIED, true, "AppliedSuccessful", "");
        applied.observed_generation = work.metadata.generation;
        status.conditions.retain(|condition| condition.type_ == HOLDS_DATA);
        status.conditions.push(applied);
        // The member reports no more started replicas than before.
        let fresh = ManifestStatus { status: Some((&Value::Null).into()), ..Default::default() };
        let entry = status.manifest_statuses.pop().unwrap_or(fresh);
        status.manifest_statuses = vec![ManifestStatus {
            health: Some(Health::Healthy),
            retained_replicas: None,
            unschedulable_replicas: None,
            ..entry
        }];
    }
    work.status = Some(status);
    work
}

/// A withdrawn Work once its member has declined to delete data.
fn as_retained(mut work: Work) -> Work {
    work.metadata.set_annotation(annotation::WITHDRAW, Some("the cluster is no longer chosen"));
    work.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
    let retained = Condition::new(WITHDRAWN, false, HOLDS_DATA, "");
    work.status.get_or_insert_default().conditions.push(retained);
    work
}

impl View for Snapshot {
    fn clusters(&self) -> Vec<Arc<Cluster>> {
        self.clusters.clone()
    }

    /// The planner's tests decide as the hub does. Elsewhere a snapshot must explain every cluster.
    #[cfg(test)]
    fn prefilter(
        &self,
        placement: &flotilla_api::placement::Placement,
    ) -> Option<std::collections::BTreeSet<String>> {
        let is_in =
            |own: &&Arc<Cluster>| flotilla_policy::affinity::is_in_any_group(placement, own);
        Some(self.clusters.iter().filter(is_in).map(|own| own.metadata.name().into()).collect())
    }

    fn policies_over(&self, namespace: &str) -> Vec<Arc<Policy>> {
        let is_over =
            |policy: &&Arc<Policy>| ["", namespace].contains(&policy.metadata.namespace());
        self.policies.iter().filter(is_over).cloned().collect()
    }

    fn overrides_over(&self, namespace: &str) -> Vec<Arc<Override>> {
        let is_over =
            |policy: &&Arc<Override>| ["", namespace].contains(&policy.metadata.namespace());
        self.overrides.iter().filter(is_over).cloned().collect()
    }

    fn rollouts_over(&self, namespace: &str) -> Vec<Arc<Rollout>> {
        let is_over = |own: &&Arc<Rollout>| ["", namespace].contains(&own.metadata.namespace());
        self.rollouts.iter().filter(is_over).cloned().collect()
    }

    fn revision(&self, rollout: &Rollout, number: u32) -> Option<Arc<RolloutRevision>> {
        self.revisions.get(&rollout.revision_name(number)).cloned()
    }

    fn frozen(&self, snapshot: &SnapshotReference) -> Option<Arc<Frozen>> {
        self.frozen.get(&snapshot.name).cloned()
    }

    fn tenant_of(&self, namespace: &str) -> Option<Arc<Tenant>> {
        tenants::holder(&self.tenants, namespace)
    }

    fn quotas_in(&self, namespace: &str) -> Vec<Arc<FederatedResourceQuota>> {
        self.quotas.iter().filter(|own| own.metadata.namespace() == namespace).cloned().collect()
    }

    fn autoscalers_of(&self, id: &ObjectId) -> Vec<Arc<FederatedHPA>> {
        self.autoscalers.iter().filter(|own| own.target() == *id).cloned().collect()
    }

    fn interpreter(&self, api_version: &str, kind: &str) -> Interpreter {
        let defines =
            |crd: &&Arc<Definition>| crd.group == group_of(api_version) && crd.kind == kind;
        let definition = self.definitions.iter().find(defines).cloned();
        Interpreter::new(api_version, kind, self.customizations.clone(), definition)
            .with_webhooks(&self.webhooks, Arc::new(NoCaller))
    }

    fn load(&self, group: &str, kind: &str) -> Result<Scope, NotLoaded> {
        let scope = self.kinds.get(&(group.into(), kind.into()));
        scope.copied().ok_or_else(|| NotLoaded { group: group.into(), kind: kind.into() })
    }

    fn template(&self, id: &ObjectId) -> Option<Arc<Template>> {
        self.templates.get(id).cloned()
    }

    fn templates_like(&self, id: &ObjectId) -> Vec<Arc<Template>> {
        let unnamed = |id: &ObjectId| ObjectId { name: String::new(), ..id.clone() };
        let from_first = self.templates.range(unnamed(id)..);
        let alike = from_first.take_while(|(other, _)| unnamed(other) == unnamed(id));
        alike.map(|(_, template)| template.clone()).collect()
    }

    fn templates_of(&self, group: &str, kind: &str) -> Vec<Arc<Template>> {
        let alike = self.templates.iter().filter(|(id, _)| id.group_kind() == (group, kind));
        alike.map(|(_, template)| template.clone()).collect()
    }

    fn children(&self, id: &ObjectId) -> Children {
        let bindings = self.bindings.find(id, |binding| vec![binding.subject()]);
        Children::new(id, bindings, self.works.find(id, Work::subjects))
    }

    fn bindings_in(&self, namespace: &str) -> Vec<Arc<Binding>> {
        self.bindings().filter(|own| own.metadata.namespace() == namespace).cloned().collect()
    }

    fn namespaced_bindings(&self) -> Vec<Arc<Binding>> {
        self.bindings().filter(|own| own.is_namespaced()).cloned().collect()
    }

    fn bindings_needing(&self, id: &ObjectId) -> Vec<Arc<Binding>> {
        self.bindings.find(id, Binding::affected)
    }

    fn works_needing(&self, id: &ObjectId) -> Vec<Arc<Work>> {
        self.works.find(id, Work::needs)
    }

    fn works_in(&self, cluster: &str, namespace: &str) -> Vec<Arc<Work>> {
        let is_inside = |id: &ObjectId| id.namespace.as_deref() == Some(namespace);
        let space = names::execution_namespace(cluster);
        let from_first = self.works.objects.range((space.clone(), String::new())..);
        let works = from_first.take_while(|((own, _), _)| *own == space).map(|(_, work)| work);
        works.filter(|work| work.subjects().iter().any(is_inside)).cloned().collect()
    }

    fn has_binding(&self, namespace: &str, name: &str) -> bool {
        self.bindings.objects.contains_key(&(namespace.into(), name.into()))
    }

    fn has_work(&self, namespace: &str, name: &str) -> bool {
        self.works.objects.contains_key(&(namespace.into(), name.into()))
    }
}
