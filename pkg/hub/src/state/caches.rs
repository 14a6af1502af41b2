//! The stores that the planner reads.

use std::{collections::BTreeSet, fmt::Display, hash::Hash, sync::Arc};

use flotilla_api::{
    Cluster, FederatedHPA, FederatedResourceQuota, MetaExt, MultiClusterService, ObjectId,
    ResourceInterpreterCustomization, RolloutRevision, Tenant, Work, group_of, names,
    placement::Placement, rollout::SnapshotReference,
};
use flotilla_control::{Key, Query, Queue, Shared, Store};
use flotilla_interpreter::{Definition, Interpreter};
use flotilla_planner::{Binding, Children, NotLoaded, Scope, Template, View, rollouts::Frozen};
use flotilla_policy::{Candidate, Override, Policy, index, tenants};
use flotilla_rollout::Rollout;
use flotilla_sync::{Decided, Webhooks};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use tokio::{
    runtime::{Handle, RuntimeFlavor},
    task::block_in_place,
};

use super::{RolloutCaches, ScopedStores, TemplateCaches, lost_works::LostWorks};
use crate::{Config, Manager};

/// The hub's [`View`].
pub struct Caches {
    pub clusters: Arc<Store<Cluster>>,
    pub templates: Arc<TemplateCaches>,
    pub policies: Arc<ScopedStores<Policy>>,
    /// The MultiClusterServices, each as the policy that it implies.
    pub services: Arc<Store<Policy>>,
    pub overrides: Arc<ScopedStores<Override>>,
    pub rollouts: Arc<RolloutCaches>,
    /// Indexed by the Namespaces that they claim.
    pub tenants: Arc<Store<Tenant>>,
    pub quotas: Arc<Store<FederatedResourceQuota>>,
    /// Indexed by their workloads.
    pub autoscalers: Arc<Store<FederatedHPA>>,
    pub bindings: Arc<ScopedStores<Binding>>,
    pub works: Arc<Store<Work>>,
    pub lost_works: LostWorks,
    pub customizations: Arc<Store<ResourceInterpreterCustomization>>,
    pub webhooks: Arc<Webhooks>,
    /// Indexed by [`Definition::key`].
    pub definitions: Arc<Store<Definition>>,
}

impl Shared<Config> for Caches {
    fn start(manager: &mut Manager) -> Arc<Self> {
        let crds = manager.client.of::<CustomResourceDefinition>();
        let definitions = Store::new(crds, Query::default(), Definition::decode)
            .indexed_by(|crd| vec![Definition::key(&crd.group, &crd.kind)]);
        let tenants = Store::whole(manager.client.of::<Tenant>(), Query::default()).indexed_by(
            |own: &Tenant| {
                own.spec.namespaces.iter().map(|name| ObjectId::of_namespace(name)).collect()
            },
        );
        let autoscalers = Store::whole(manager.client.of::<FederatedHPA>(), Query::default())
            .indexed_by(|own: &FederatedHPA| vec![own.target()]);
        let services = manager.client.of::<MultiClusterService>();
        Arc::new(Self {
            services: manager.watch(Store::new(services, Query::default(), Policy::decode_service)),
            clusters: manager.store(),
            templates: manager.shared(),
            policies: manager.shared(),
            overrides: manager.shared(),
            rollouts: manager.shared(),
            tenants: manager.watch(tenants),
            quotas: manager.store(),
            autoscalers: manager.watch(autoscalers),
            bindings: manager.shared(),
            works: manager.store(),
            lost_works: LostWorks::default(),
            customizations: manager.store(),
            webhooks: manager.shared(),
            definitions: manager.watch(definitions),
        })
    }
}

impl Caches {
    pub fn tenants_claiming(&self, namespace: &str) -> Vec<Arc<Tenant>> {
        self.tenants.about(&ObjectId::of_namespace(namespace))
    }

    pub fn cluster_of(&self, work: &Work) -> Option<Arc<Cluster>> {
        self.clusters.get(&Key::new("", names::cluster_of(work.metadata.namespace())?))
    }

    /// The templates that have a binding or a Work.
    pub fn propagated(&self) -> BTreeSet<ObjectId> {
        let ScopedStores { namespaced, cluster_wide } = &*self.bindings;
        let subjects = [namespaced.subjects(), cluster_wide.subjects(), self.works.subjects()];
        subjects.into_iter().flatten().collect()
    }

    /// Runs a decision that may call scripts, without holding up the tasks that share its thread.
    /// `None` while a webhook has yet to respond. `key` is queued again then, and after a failure.
    pub fn interpret<K, T>(
        &self,
        queue: &Queue<K>,
        key: &K,
        decide: impl FnOnce() -> T,
    ) -> Option<Decided<T>>
    where
        K: Clone + Display + Hash + Ord + Send + Sync + 'static,
    {
        let (queue, key) = (queue.clone(), key.clone());
        let decide = || Webhooks::decide(move |delay| queue.add_after(key, delay), decide);
        let can_hand_over = Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread;
        if can_hand_over && !self.customizations.all().is_empty() {
            block_in_place(decide)
        } else {
            decide()
        }
    }
}

impl View for Caches {
    fn clusters(&self) -> Vec<Arc<Cluster>> {
        self.clusters.all()
    }

    fn prefilter(&self, placement: &Placement) -> Option<BTreeSet<String>> {
        let clusters = self.clusters.about_any(&index::placement_keys(placement)?);
        Some(clusters.iter().map(|cluster| cluster.metadata.name().into()).collect())
    }

    fn policies_over(&self, namespace: &str) -> Vec<Arc<Policy>> {
        [self.policies.over(namespace), self.services.in_namespace(namespace)].concat()
    }

    fn policies_for(&self, template: Candidate) -> Vec<Arc<Policy>> {
        let services = self.services.in_namespace(template.metadata.namespace());
        [self.policies.selecting(template), services].concat()
    }

    fn overrides_over(&self, namespace: &str) -> Vec<Arc<Override>> {
        self.overrides.over(namespace)
    }

    fn rollouts_over(&self, namespace: &str) -> Vec<Arc<Rollout>> {
        self.rollouts.policies.over(namespace)
    }

    fn revision(&self, rollout: &Rollout, number: u32) -> Option<Arc<RolloutRevision>> {
        self.rollouts.revisions.get(&Key::new(rollout.home(), &rollout.revision_name(number)))
    }

    fn frozen(&self, snapshot: &SnapshotReference) -> Option<Arc<Frozen>> {
        self.rollouts.snapshots.get(&Key::new(&snapshot.namespace, &snapshot.name))
    }

    fn tenant_of(&self, namespace: &str) -> Option<Arc<Tenant>> {
        tenants::holder(&self.tenants_claiming(namespace), namespace)
    }

    fn quotas_in(&self, namespace: &str) -> Vec<Arc<FederatedResourceQuota>> {
        self.quotas.in_namespace(namespace)
    }

    fn autoscalers_of(&self, id: &ObjectId) -> Vec<Arc<FederatedHPA>> {
        self.autoscalers.about(id)
    }

    fn interpreter(&self, api_version: &str, kind: &str) -> Interpreter {
        let definition =
            self.definitions.about(&Definition::key(group_of(api_version), kind)).pop();
        self.webhooks.extend(Interpreter::new(
            api_version,
            kind,
            self.customizations.all(),
            definition,
        ))
    }

    fn load(&self, group: &str, kind: &str) -> Result<Scope, NotLoaded> {
        let is_settled = || {
            let catalog = self.templates.discovery.current();
            catalog.is_some_and(|catalog| {
                catalog.lacks(group, kind) || catalog.preferred(group, kind).is_some()
            })
        };
        match self.templates.watch(group, kind) {
            Some(store) if store.is_synced() => Ok(match store.api().resource().is_namespaced {
                true => Scope::Namespaced,
                false => Scope::Cluster,
            }),
            None if is_settled() => Ok(Scope::Unserved),
            _ => Err(NotLoaded { group: group.into(), kind: kind.into() }),
        }
    }

    fn template(&self, id: &ObjectId) -> Option<Arc<Template>> {
        self.templates.get(id)
    }

    fn templates_like(&self, id: &ObjectId) -> Vec<Arc<Template>> {
        self.templates.like(id)
    }

    fn templates_of(&self, group: &str, kind: &str) -> Vec<Arc<Template>> {
        self.templates.watched(group, kind).map(|store| store.all()).unwrap_or_default()
    }

    fn children(&self, id: &ObjectId) -> Children {
        let mut works = self.works.about(id);
        let lost = self.lost_works.about(id).into_iter();
        works.extend(lost.filter(|lost| self.works.get(&Key::of(&lost.metadata)).is_none()));
        Children::new(id, self.bindings.about(id), works)
    }

    fn bindings_in(&self, namespace: &str) -> Vec<Arc<Binding>> {
        self.bindings.namespaced.in_namespace(namespace)
    }

    fn namespaced_bindings(&self) -> Vec<Arc<Binding>> {
        self.bindings.namespaced.all()
    }

    fn bindings_needing(&self, id: &ObjectId) -> Vec<Arc<Binding>> {
        self.bindings.needing(id)
    }

    fn works_needing(&self, id: &ObjectId) -> Vec<Arc<Work>> {
        [self.works.needing(id), self.lost_works.needing(id)].concat()
    }

    fn works_in(&self, cluster: &str, namespace: &str) -> Vec<Arc<Work>> {
        let mut subjects = self.works.subjects_in(&names::execution_namespace(cluster));
        subjects.retain(|(_, id)| id.namespace.as_deref() == Some(namespace));
        subjects.iter().filter_map(|(key, _)| self.works.get(key)).collect()
    }

    fn has_binding(&self, namespace: &str, name: &str) -> bool {
        self.bindings.get(&Key::new(namespace, name)).is_some()
    }

    fn has_work(&self, namespace: &str, name: &str) -> bool {
        self.works.get(&Key::new(namespace, name)).is_some()
    }
}
