//! Keeps each Tenant's status, and its groups' rights in the hub and in its clusters.
//! The planner confines its objects.

mod grants;

use std::{fmt, sync::Arc};

use flotilla_api::{
    Cluster, MetaExt, Tenant,
    condition::{self, Condition, READY},
    keys::label,
    names,
    tenant::{TenantCluster, TenantRole, TenantStatus},
};
use flotilla_control::{Key, Query, Queue, Reconciler, Requeue, Result, Store};
use flotilla_planner::View;
use flotilla_policy::tenants::has_cluster;
use k8s_openapi::api::rbac::v1::RoleBinding;

use crate::{
    Manager,
    state::{
        Caches, Rbac, StandaloneWorks,
        rbac::Grant,
        standalone_works::{alters_membership, new_namespace},
    },
};

/// A namespace has a key of its own, since it may pass from one Tenant to another.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Target {
    Tenant(String),
    Namespace(String),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tenant(name) => write!(f, "Tenant {name}"),
            Self::Namespace(name) => write!(f, "Namespace {name}"),
        }
    }
}

struct TenantController {
    caches: Arc<Caches>,
    works: Arc<StandaloneWorks>,
    rbac: Arc<Rbac>,
    bindings: Arc<Store<Grant>>,
}

pub fn register(manager: &mut Manager) {
    let (caches, rbac) = (manager.shared::<Caches>(), manager.shared::<Rbac>());
    let query = Query { labels: label::TENANT.into(), ..Query::default() };
    let bindings = manager.watch(Store::whole(manager.client.of::<RoleBinding>(), query));
    let controller = TenantController {
        caches: caches.clone(),
        works: manager.shared(),
        rbac: rbac.clone(),
        bindings: bindings.clone(),
    };
    manager
        .controller("tenants", controller)
        .watches(&caches.tenants, |this, change, queue| {
            queue.add(Target::Tenant(change.key.name.clone()));
            change.versions().for_each(|tenant| this.enqueue(tenant, queue));
        })
        .watches(&caches.clusters, |this, change, queue| {
            for cluster in change.versions().filter(|_| alters_membership(change)) {
                this.enqueue_users_of(cluster, queue);
            }
        })
        .watches(&caches.templates.changes, |this, change, queue| {
            let Some(name) = new_namespace(change) else { return };
            match names::cluster_of(name)
                .and_then(|own| this.caches.clusters.get(&Key::new("", own)))
            {
                Some(cluster) => this.enqueue_users_of(&cluster, queue),
                None if this.caches.tenant_of(name).is_some() => {
                    queue.add(Target::Namespace(name.into()))
                }
                None => {}
            }
        })
        .watches(&caches.works, |_, change, queue| {
            if change.versions().any(|work| work.metadata.label(label::TENANT).is_some()) {
                let namespaces = change.subjects.iter().filter_map(|id| id.namespace.clone());
                namespaces.for_each(|name| queue.add(Target::Namespace(name)));
            }
        })
        .watches(&rbac.cluster_roles, |_, change, queue| enqueue_owner(&change.key, queue))
        .watches(&rbac.cluster_bindings, |_, change, queue| enqueue_owner(&change.key, queue))
        .watches(&bindings, |_, change, queue| {
            queue.add(Target::Namespace(change.key.namespace.clone()))
        });
}

fn enqueue_owner(grant: &Key, queue: &Queue<Target>) {
    if let Some(name) = grant.name.strip_prefix(grants::PREFIX) {
        queue.add(Target::Tenant(name.into()));
    }
}

impl Reconciler for TenantController {
    type Key = Target;
    const CONCURRENCY: usize = 4;

    async fn reconcile(&self, target: Target) -> Result<Requeue> {
        match target {
            Target::Tenant(name) => self.sync_tenant(&name).await?,
            Target::Namespace(name) => self.sync_namespace(&name).await?,
        }
        Ok(None)
    }
}

impl TenantController {
    /// Enqueues a Tenant's namespaces, and every Tenant that claims one of them.
    fn enqueue(&self, tenant: &Tenant, queue: &Queue<Target>) {
        for namespace in &tenant.spec.namespaces {
            queue.add(Target::Namespace(namespace.clone()));
            for claimant in self.caches.tenants_claiming(namespace) {
                queue.add(Target::Tenant(claimant.metadata.name().into()));
            }
        }
    }

    fn enqueue_users_of(&self, cluster: &Cluster, queue: &Queue<Target>) {
        let tenants = self.caches.tenants.all();
        tenants
            .iter()
            .filter(|own| has_cluster(own, cluster))
            .for_each(|own| self.enqueue(own, queue));
    }

    async fn sync_tenant(&self, name: &str) -> Result<()> {
        let tenant = self.caches.tenants.get(&Key::new("", name));
        let status = tenant.as_deref().map(|tenant| status(&*self.caches, tenant));
        let current = tenant.as_deref().zip(status.as_ref());
        let (role, binding) =
            current.map(|(tenant, status)| grants::cluster_wide(tenant, status)).unzip();
        let key = Key::new("", &format!("{}{name}", grants::PREFIX));
        sync_grant(&self.rbac.cluster_roles, &key, role).await?;
        sync_grant(&self.rbac.cluster_bindings, &key, binding).await?;
        match current.filter(|(tenant, status)| tenant.status.as_ref() != Some(status)) {
            Some((tenant, status)) => {
                self.caches.tenants.replace_status(&tenant.metadata, status).await
            }
            None => Ok(()),
        }
    }

    async fn sync_namespace(&self, name: &str) -> Result<()> {
        let exists =
            self.caches.templates.namespace(name).is_some_and(|own| !own.metadata.is_deleting());
        let tenant = self.caches.tenant_of(name).filter(|_| exists);
        let tenant = tenant.as_deref();
        for role in TenantRole::ALL {
            let binding = tenant.and_then(|tenant| grants::in_hub(tenant, name, role));
            sync_grant(&self.bindings, &Key::new(name, &grants::name_for(role)), binding).await?;
        }
        let manifests = |cluster: &Cluster| {
            let tenant = tenant.filter(|tenant| has_cluster(tenant, cluster));
            tenant.map(|tenant| grants::in_member(tenant, name)).unwrap_or_default()
        };
        let labels = [(label::TENANT, tenant.map_or("", |tenant| tenant.metadata.name()))];
        self.works.sync(&grants::first_in_member(name), &labels, manifests).await.map(drop)
    }
}

async fn sync_grant(store: &Store<Grant>, key: &Key, wanted: Option<Grant>) -> Result<()> {
    match (store.get(key).filter(|old| old.metadata.label(label::TENANT).is_some()), wanted) {
        (None, None) => Ok(()),
        // A binding's role cannot be changed. Its deletion enqueues it again.
        (Some(old), new) if new.as_ref().is_none_or(|new| new.role_ref != old.role_ref) => {
            store.delete(&old.metadata).await
        }
        (Some(old), Some(new))
            if old.is_same_as(&new)
                && old.metadata.label(label::TENANT) == new.metadata.label(label::TENANT) =>
        {
            Ok(())
        }
        (_, new) => store.accept(store.api().apply(&new).await?).map(drop),
    }
}

fn status(view: &dyn View, tenant: &Tenant) -> TenantStatus {
    let (name, generation) = (tenant.metadata.name(), tenant.metadata.generation);
    let rival =
        |namespace: &String| view.tenant_of(namespace).filter(|own| own.metadata.name() != name);
    let (namespaces, lost): (Vec<_>, Vec<_>) =
        tenant.spec.namespaces.iter().cloned().partition(|namespace| rival(namespace).is_none());
    let mut clusters = view.clusters();
    clusters.retain(|cluster| !cluster.is_leaving() && has_cluster(tenant, cluster));
    // The team may read this, so it does not name the other Tenant.
    let mut ready = match lost.first() {
        Some(namespace) => {
            let message = format!("the namespace {namespace} belongs to another Tenant");
            Condition::new(READY, false, "NamespaceTaken", message)
        }
        None if clusters.is_empty() => {
            Condition::new(READY, false, "NoCluster", "spec.clusters matches no cluster")
        }
        None => {
            Condition::new(READY, true, "Confined", "its namespaces are confined to its clusters")
        }
    };
    ready.observed_generation = generation;
    let mut conditions = tenant.status.clone().unwrap_or_default().conditions;
    condition::set(&mut conditions, ready);
    let summary = |cluster: &Arc<Cluster>| TenantCluster {
        name: cluster.metadata.name().into(),
        labels: cluster.metadata.labels.clone().unwrap_or_default(),
    };
    let clusters = clusters.iter().map(summary).collect();
    TenantStatus { observed_generation: generation, namespaces, clusters, conditions }
}
