//! WorkloadRebalancers: sets `rescheduleTriggeredAt` on each listed workload's binding.

use std::{collections::BTreeMap, sync::Arc};

use flotilla_api::{
    MetaExt, WorkloadRebalancer,
    rebalancer::{ObservedWorkload, RebalanceResult, RebalancerStatus, WorkloadReference},
};
use flotilla_control::{Key, Reconciler, Requeue, Result, Store};
use flotilla_planner::Binding;
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::{SignedDuration, Timestamp},
};
use serde_json::json;

use crate::{Manager, state::ScopedStores};

struct RebalancerController {
    rebalancers: Arc<Store<WorkloadRebalancer>>,
    bindings: Arc<ScopedStores<Binding>>,
}

pub fn register(manager: &mut Manager) {
    let rebalancers = manager.store::<WorkloadRebalancer>();
    let controller =
        RebalancerController { rebalancers: rebalancers.clone(), bindings: manager.shared() };
    manager.controller("rebalancers", controller).reconciles(&rebalancers);
}

impl Reconciler for RebalancerController {
    type Key = Key;

    async fn reconcile(&self, key: Key) -> Result<Requeue> {
        let Some(rebalancer) = self.rebalancers.get(&key) else { return Ok(None) };
        let WorkloadRebalancer { metadata, spec, status } = &*rebalancer;
        let old = status.clone().unwrap_or_default();
        if old.observed_generation != metadata.generation {
            let is_kept = |observed: &ObservedWorkload| {
                observed.result == Some(RebalanceResult::Successful)
                    || spec.workloads.contains(&observed.workload)
            };
            let kept = old.observed_workloads.iter().filter(|observed| is_kept(observed));
            let mut results: BTreeMap<_, _> =
                kept.map(|observed| (observed.workload.clone(), observed.clone())).collect();
            for workload in &spec.workloads {
                if !results.contains_key(workload) {
                    let result = self.reschedule(workload, &metadata.creation_timestamp).await?;
                    results.insert(workload.clone(), result);
                }
            }
            let observed_workloads: Vec<_> = results.into_values().collect();
            let finished = old.finish_time.filter(|_| observed_workloads == old.observed_workloads);
            let status = RebalancerStatus {
                observed_workloads,
                observed_generation: metadata.generation,
                finish_time: finished.or_else(|| Some(Time(Timestamp::now()))),
            };
            return self.rebalancers.replace_status(metadata, &status).await.map(|()| None);
        }
        let Some((finished, ttl)) = old.finish_time.zip(spec.ttl_seconds_after_finished) else {
            return Ok(None);
        };
        let left =
            SignedDuration::from_secs(ttl.into()) - Timestamp::now().duration_since(finished.0);
        if left.is_positive() || metadata.is_deleting() {
            return Ok(left.try_into().ok());
        }
        self.rebalancers.delete(metadata).await.map(|()| None)
    }
}

impl RebalancerController {
    async fn reschedule(
        &self,
        workload: &WorkloadReference,
        time: &Option<Time>,
    ) -> Result<ObservedWorkload> {
        let observed = |result, reason| ObservedWorkload {
            workload: workload.clone(),
            result: Some(result),
            reason,
        };
        let bindings = self.bindings.about(&workload.id());
        let Some(binding) = bindings.iter().find(|binding| !binding.metadata.is_deleting()) else {
            return Ok(observed(RebalanceResult::Failed, Some("ReferencedBindingNotFound".into())));
        };
        if binding.spec.reschedule_triggered_at < *time {
            let patch = json!({"spec": {"rescheduleTriggeredAt": time}});
            self.bindings.of(binding.metadata.namespace()).patch(&binding.metadata, patch).await?;
        }
        Ok(observed(RebalanceResult::Successful, None))
    }
}
