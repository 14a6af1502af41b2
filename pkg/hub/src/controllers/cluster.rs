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
    state::{Agents, Rbac, Recorder, TemplateCaches, Workers, rbac::Grant},
};

struct ClusterController {
    client: Client,
    hub_id: Arc<str>,
    clusters: Arc<Store<Cluster>>,
    taint_policies: Arc<Store<ClusterTaintPolicy>>,
    templates: Arc<TemplateCaches>,
    rbac: Arc<Rbac>,
    agents: Arc<Agents>,
    workers: Arc<Workers>,
    events: Arc<Recorder>,
    impersonation: Impersonation,
    removal: Removal,
}

pub fn register(manager: &mut Manager) {
    let (clusters, works) = (manager.store::<Cluster>(), manager.store::<Work>());
    let (taint_policies, rbac) = (manager.store::<ClusterTaintPolicy>(), manager.shared::<Rbac>());
    let (templates, agents) = (manager.shared::<TemplateCaches>(), manager.shared::<Agents>());
    let controller = ClusterController {
        client: manager.client.clone(),
        hub_id: manager.config.hub_id.clone(),
        clusters: clusters.clone(),
        taint_policies: taint_policies.clone(),
        templates: templates.clone(),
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
        .watches(&clusters, |_, change, queue| queue.add_for(change, change.key.name.clone()))
        .watches(&agents.leases.store, |_, change, queue| {
            queue.add_for(change, change.key.name.clone())
        })
        .watches(&taint_policies, |this, _, queue| this.enqueue_all(queue))
        .watches(&templates.changes, ClusterController::template_changed)
        .watches(&works, ClusterController::work_changed)
        .watches(&rbac, ClusterController::grant_changed);
}

impl Reconciler for ClusterController {
    type Key = String;
    const CONCURRENCY: usize = 8;

    async fn reconcile(&self, name: String) -> Result<Requeue> {
        self.agents.release_deleted(&name).await?;
        let Some(mut cluster) = self.clusters.get(&Key::new("", &name)) else {
            self.workers.stop(&name);
            self.agents.leases.forget(&name);
            return Ok(None);
        };
        if !cluster.is_leaving() {
            cluster = self.complete(cluster).await?;
            ensure_execution_namespace(&self.client, &self.templates, &self.events, &cluster)
                .await?;
        }
        let mut requeue = None;
        if cluster.is_pull() {
            self.workers.stop(&name);
            requeue = self.agents.reconcile(&cluster).await?;
        } else {
            self.workers.ensure(&cluster).await?;
            self.agents.dismiss(&cluster).await?;
        }
        if cluster.is_leaving() {
            self.removal.advance(&cluster).await?;
        } else if self.templates.is_terminating(&names::execution_namespace(&name)) {
            // A retained Work would block the namespace's deletion, and so every delivery to the cluster.
            self.removal.leave_data(&cluster).await?;
        } else {
            self.impersonation.ensure(&cluster).await?;
        }
        Ok(requeue)
    }
}

impl ClusterController {
    /// Gives a Cluster its defaults, and the taints that its conditions call for.
    async fn complete(&self, cluster: Arc<Cluster>) -> Result<Arc<Cluster>> {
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
        let stored = self.clusters.update(&complete).await?;
        let [old, new] = [&cluster, &stored]
            .map(|cluster| Vec::from_iter(cluster.spec.taints.iter().map(taints::name)));
        if old != new {
            self.events.note(&*stored, "TaintClusterSucceed", || {
                format!("its taints are now [{}]", new.join(", "))
            });
        }
        Ok(stored)
    }

    fn enqueue_all(&self, queue: &Queue<String>) {
        for cluster in self.clusters.all() {
            queue.add_background(cluster.metadata.name().into());
        }
    }

    fn template_changed(&self, change: &Change<Template>, queue: &Queue<String>) {
        let is_namespace =
            || change.old.iter().chain(&change.new).any(|template| template.id().is_namespace());
        if let Some(cluster) = names::cluster_of(&change.key.name).filter(|_| is_namespace()) {
            queue.add_for(change, cluster.into());
        }
    }

    fn work_changed(&self, change: &Change<Work>, queue: &Queue<String>) {
        let Some(name) = names::cluster_of(&change.key.namespace) else { return };
        let cluster = self.clusters.get(&Key::new("", name));
        // After a restart, workers that have a new Work are started first.
        if change.old.is_none()
            && cluster.iter().any(|cluster| !cluster.is_pull())
            && !self.workers.has(name)
        {
            queue.add_for(change, name.into());
        }
        if cluster.is_some_and(|cluster| cluster.is_leaving())
            || self.templates.is_terminating(&change.key.namespace)
            || change.old.iter().any(|work| work.is_plumbing())
        {
            queue.add(name.into());
        }
    }

    fn grant_changed(&self, change: &Change<Grant>, queue: &Queue<String>) {
        for grant in change.old.iter().chain(&change.new) {
            if let Some(cluster) = grant.metadata.label(label::CLUSTER) {
                queue.add_for(change, cluster.into());
            }
            if self.rbac.bears_on_proxies(grant) {
                self.enqueue_all(queue);
            }
        }
    }
}
