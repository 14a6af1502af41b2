//! A Cluster's life: its defaults and taints, its execution namespace, its worker or agent, and its removal.

mod impersonation;
mod removal;

use std::sync::Arc;

use flotilla_api::{
    Cluster, ClusterTaintPolicy, MetaExt, Work,
    keys::{annotation, label},
    names,
};
use flotilla_control::{Change, Client, Key, Queue, Reconciler, Requeue, Result, Store};
use flotilla_planner::Template;
use flotilla_scheduler::taints;

use self::{impersonation::Impersonation, removal::Removal};
use crate::{
    Manager,
    clusters::ensure_execution_namespace,
    defaults,
    state::{Agents, Caches, Rbac, Recorder, Workers, rbac::Grant},
};

struct ClusterController {
    client: Client,
    hub_id: Arc<str>,
    caches: Arc<Caches>,
    taint_policies: Arc<Store<ClusterTaintPolicy>>,
    rbac: Arc<Rbac>,
    agents: Arc<Agents>,
    workers: Arc<Workers>,
    events: Arc<Recorder>,
    impersonation: Impersonation,
    removal: Removal,
}

pub fn register(manager: &mut Manager) {
    let (caches, agents) = (manager.shared::<Caches>(), manager.shared::<Agents>());
    let (taint_policies, rbac) = (manager.store::<ClusterTaintPolicy>(), manager.shared::<Rbac>());
    let controller = ClusterController {
        client: manager.client.clone(),
        hub_id: manager.config.hub_id.clone(),
        caches: caches.clone(),
        taint_policies: taint_policies.clone(),
        rbac: rbac.clone(),
        agents: agents.clone(),
        workers: manager.shared(),
        events: manager.shared(),
        impersonation: Impersonation::new(manager),
        removal: Removal::new(manager),
    };
    let queue = Queue::default();
    manager.config.cluster_clients.follow(queue.clone());
    manager
        .controller_with_queue("clusters", queue, controller)
        .watches(&caches.clusters, |_, change, queue| {
            queue.add_for(change, change.key.name.clone())
        })
        .watches(&agents.leases.store, |_, change, queue| {
            queue.add_for(change, change.key.name.clone())
        })
        .watches(&taint_policies, |this, _, queue| this.enqueue_all(queue))
        .watches(&caches.templates.changes, ClusterController::template_changed)
        .watches(&caches.works, ClusterController::work_changed)
        .watches(&rbac, ClusterController::grant_changed);
}

impl Reconciler for ClusterController {
    type Key = String;
    const CONCURRENCY: usize = 8;

    async fn reconcile(&self, name: String) -> Result<Requeue> {
        let Caches { clusters, templates, works, .. } = &*self.caches;
        self.agents.release_deleted(&name).await?;
        let Some(mut cluster) = clusters.get(&Key::new("", &name)) else {
            self.workers.stop(&name);
            self.agents.leases.forget(&name);
            return Ok(None);
        };
        if !cluster.is_leaving() {
            cluster = self.apply_defaults(cluster).await?;
            ensure_execution_namespace(&self.client, templates, &self.events, &cluster).await?;
        }
        let mut requeue = None;
        if cluster.is_pull() {
            self.workers.stop(&name);
            requeue = self.agents.reconcile(&cluster).await?;
        } else {
            self.workers.ensure(&cluster).await?;
            self.agents.revoke(&cluster).await?;
        }
        let namespace = names::execution_namespace(&name);
        if cluster.is_leaving() {
            self.removal.advance(&cluster).await?;
        } else if templates.is_terminating(&namespace) {
            // A retained Work would block the namespace's deletion, and so every delivery to the cluster.
            self.removal.leave_data(&cluster, &works.in_namespace(&namespace)).await?;
        } else {
            self.impersonation.ensure(&cluster).await?;
        }
        Ok(requeue)
    }
}

impl ClusterController {
    /// Gives a Cluster its defaults, and the taints that its conditions call for.
    async fn apply_defaults(&self, cluster: Arc<Cluster>) -> Result<Arc<Cluster>> {
        let (mut complete, policies) = (Cluster::clone(&cluster), self.taint_policies.all());
        let policies = Vec::from_iter(policies.iter().map(Arc::as_ref));
        complete.spec.taints = flotilla_policy::taints::decide(&cluster, &policies);
        complete.spec.taints = taints::effective(&complete);
        defaults::cluster(&mut complete);
        if cluster.is_pull() {
            // The agent annotates objects with the hub's ID, and can read it nowhere else.
            complete.metadata.set_annotation(annotation::HUB, Some(&self.hub_id));
        }
        if complete == *cluster {
            return Ok(cluster);
        }
        let stored = self.caches.clusters.update(&complete).await?;
        let [old, new] = [&cluster, &stored]
            .map(|cluster| Vec::from_iter(cluster.spec.taints.iter().map(taints::name)));
        if old != new {
            let message = || format!("its taints are now [{}]", new.join(", "));
            self.events.note(&*stored, "TaintClusterSucceed", message);
        }
        Ok(stored)
    }

    fn enqueue_all(&self, queue: &Queue<String>) {
        for cluster in self.caches.clusters.all() {
            queue.add_background(cluster.metadata.name().into());
        }
    }

    fn template_changed(&self, change: &Change<Template>, queue: &Queue<String>) {
        let is_namespace = || change.versions().any(|template| template.id().is_namespace());
        if let Some(cluster) = names::cluster_of(&change.key.name).filter(|_| is_namespace()) {
            queue.add_for(change, cluster.into());
        }
    }

    fn work_changed(&self, change: &Change<Work>, queue: &Queue<String>) {
        let Some(name) = names::cluster_of(&change.key.namespace) else { return };
        let cluster = self.caches.clusters.get(&Key::new("", name));
        // After a restart, workers that have a new Work are started first.
        let is_push = cluster.as_ref().is_some_and(|cluster| !cluster.is_pull());
        if change.old.is_none() && is_push && !self.workers.has(name) {
            queue.add_for(change, name.into());
        }
        if cluster.is_some_and(|cluster| cluster.is_leaving())
            || self.caches.templates.is_terminating(&change.key.namespace)
            || change.old.iter().any(|work| work.is_plumbing())
        {
            queue.add(name.into());
        }
    }

    fn grant_changed(&self, change: &Change<Grant>, queue: &Queue<String>) {
        for grant in change.versions() {
            if let Some(cluster) = grant.metadata.label(label::CLUSTER) {
                queue.add_for(change, cluster.into());
            }
            if self.rbac.bears_on_proxies(grant) {
                self.enqueue_all(queue);
            }
        }
    }
}
