//! Starting the watches, and then the controllers.

mod encryption;

use std::{convert::Infallible, sync::Arc};

use flotilla_control::Tasks;

use crate::Hub;

/// Templates in flight. More would only queue up in the apiserver.
const CONCURRENT_TEMPLATES: usize = 32;
/// Fewer than that, so that in a burst delivery outruns reporting.
const CONCURRENT_REPORTS: usize = 8;
const CONCURRENT_OTHERS: usize = 8;

impl Hub {
    /// Runs every controller until dropped.
    pub(crate) async fn run(self: Arc<Self>) -> Infallible {
        let mut tasks = Tasks::of(&self);
        tasks.spawn(|hub| async move { hub.discovery.run().await });
        tasks.spawn(|hub| async move { hub.view.clusters.run().await });
        tasks.spawn(|hub| async move { hub.view.works.run().await });
        tasks.spawn(|hub| async move { hub.bindings.run().await });
        tasks.spawn(|hub| async move { hub.leases.store.run().await });
        tasks.spawn(|hub| async move { hub.events.run(&hub.client).await });
        tasks.spawn(|hub| async move { hub.watch_rules().await });
        tasks.spawn(Self::reconcile);
        // Here, so that a term's gauges are taken back before the next term sets them.
        tokio::select! {
            never = tasks.run() => never,
            never = self.observe() => never,
        }
    }

    /// The kinds that seldom change.
    async fn watch_rules(&self) -> Infallible {
        tokio::select! {
            never = self.view.customizations.run() => never,
            never = self.definitions.run() => never,
            never = self.rebalancers.run() => never,
            never = self.taint_policies.run() => never,
            never = self.overrides.run() => never,
            never = self.policies.run() => never,
            never = self.rbac.run() => never,
            never = self.requests.run() => never,
        }
    }

    /// An object that has not been listed yet would pass for one that was deleted.
    async fn synced(self: &Arc<Self>) {
        self.namespaces_synced().await;
        self.policies.synced().await;
        // The templates are listed meanwhile, since the Works take longest.
        for policy in self.policies.all() {
            self.watch_kinds_of(&policy);
        }
        self.view.clusters.synced().await;
        self.view.works.synced().await;
        self.view.customizations.synced().await;
        self.definitions.synced().await;
        self.overrides.synced().await;
        self.taint_policies.synced().await;
        self.bindings.synced().await;
        self.leases.store.synced().await;
        for store in self.rbac.stores() {
            store.synced().await;
        }
    }

    async fn reconcile(self: Arc<Self>) -> Infallible {
        self.synced().await;
        self.open_ledger();
        let mut tasks = Tasks::of(&self);
        tasks.spawn(|hub| async move {
            hub.queues.propagate.run(CONCURRENT_TEMPLATES, |id| hub.clone().propagate(id)).await
        });
        tasks.spawn(|hub| async move {
            hub.queues.report.run(CONCURRENT_REPORTS, |id| hub.clone().report(id)).await
        });
        tasks.spawn(|hub| async move {
            hub.queues.works.run(CONCURRENT_OTHERS, |key| hub.clone().tend_work(key)).await
        });
        tasks.spawn(|hub| async move {
            hub.queues.clusters.run(CONCURRENT_OTHERS, |name| hub.clone().tend_cluster(name)).await
        });
        let queues = &self.queues;
        tokio::select! {
            never = tasks.run() => never,
            never = self.follow_catalog() => never,
            never = self.reconcile_plurals() => never,
            never = self.encrypt_overrides() => never,
            never = self.keep_addons_inert() => never,
            never = self.place_helm_hooks() => never,
            never = self.follow_fleet() => never,
            never = self.pace_evictions() => never,
            never = queues.policies.run(CONCURRENT_OTHERS, |key| self.clone().tend_policy(key)) => never,
            never = queues.rebalancers.run(1, |key| self.clone().rebalance(key)) => never,
            never = queues.policy_counts.run(1, |key| self.clone().count_policy(key)) => never,
            never = queues.override_counts.run(1, |key| self.clone().count_override(key)) => never,
            never = queues.settled.run(1, |name| self.clone().settle(name)) => never,
            never = queues.requests.run(1, |key| self.clone().answer_request(key)) => never,
        }
    }
}
