//! FederatedHPAs: samples each workload's load in its clusters, and scales its template.
//!
//! The queue is keyed by namespace, so that all its autoscalers share one request to each member.

mod sampling;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use flotilla_api::{
    FederatedHPA, MetaExt,
    autoscaling::{FederatedHpaStatus, is_problem},
    condition::{self, Condition},
    quantity::ResourceList,
};
use flotilla_autoscaler::{
    ClusterSamples, Failure, Settings, decide, is_worth_storing, note_failure, note_rescale,
};
use flotilla_control::{Change, Key, Queue, Reconciler, Requeue, Result};
use flotilla_interpreter::merge_patch;
use flotilla_planner::{Template, View, autoscaling, quota};
use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tokio::sync::Semaphore;
use tracing::debug;

use crate::{
    ClusterClients, Manager,
    state::{Caches, Recorder},
};

/// Edits that come this close together share one round.
const EDIT_DELAY: Duration = Duration::from_secs(1);
/// A template's status changes often, so a write may meet a newer version.
const MAX_CONFLICTS: usize = 3;
const PARALLEL_DECISIONS: usize = 16;

struct FederatedHpaController {
    caches: Arc<Caches>,
    clients: Arc<ClusterClients>,
    events: Arc<Recorder>,
    settings: Settings,
    turns: Semaphore,
}

pub fn register(manager: &mut Manager) {
    let caches = manager.shared::<Caches>();
    let controller = FederatedHpaController {
        caches: caches.clone(),
        clients: manager.config.cluster_clients.clone(),
        events: manager.shared(),
        settings: manager.config.settings.autoscaling,
        turns: Semaphore::new(PARALLEL_DECISIONS),
    };
    manager
        .controller("autoscalers", controller)
        .watches(&caches.autoscalers, FederatedHpaController::enqueue);
}

impl Reconciler for FederatedHpaController {
    type Key = String;
    /// A round mostly waits, and one that waits for a silent member must not hold up the others.
    const CONCURRENCY: usize = 4096;

    async fn reconcile(&self, namespace: String) -> Result<Requeue> {
        let (began, mut autoscalers) =
            (Instant::now(), self.caches.autoscalers.in_namespace(&namespace));
        if autoscalers.is_empty() {
            return Ok(None);
        }
        autoscalers.retain(|own| !own.metadata.is_deleting() && !own.metadata.is_migrating());
        let mut targets = Vec::new();
        for autoscaler in &autoscalers {
            targets.push(self.target(autoscaler).await);
        }
        let has_quota = !self.caches.quotas_in(&namespace).is_empty();
        let bindings = if has_quota { self.caches.bindings_in(&namespace) } else { Vec::new() };
        let used = &quota::used(&bindings, &BTreeMap::new());
        let samples = sampling::start(
            &self.caches,
            &self.clients,
            self.settings.readiness,
            &autoscalers,
            &targets,
        );
        let rounds = autoscalers.iter().zip(samples).map(|(autoscaler, samples)| async move {
            let samples = samples.await;
            let _turn = self.turns.acquire().await;
            // The next period is the retry.
            if let Err(error) = self.act(autoscaler, samples.as_deref(), used).await {
                debug!(%error, name = autoscaler.metadata.name(), "the status was not stored");
            }
        });
        join_all(rounds).await;
        Ok(Some(self.settings.period.saturating_sub(began.elapsed())))
    }
}

impl FederatedHpaController {
    fn enqueue(&self, change: &Change<FederatedHPA>, queue: &Queue<String>) {
        let version = |own: &FederatedHPA| (own.metadata.uid.clone(), own.metadata.generation);
        if change.update().is_none_or(|(old, new)| version(old) != version(new)) {
            // After a start, the links get time to open, and the namespaces spread over the period.
            let phase =
                f64::from(flotilla_api::names::fnv1a(&change.key.namespace)) / f64::from(u32::MAX);
            let delay = if change.is_replay {
                self.settings.period.mul_f64(0.5 + phase)
            } else {
                EDIT_DELAY
            };
            queue.add_after(change.key.namespace.clone(), delay);
        }
    }

    async fn target(&self, autoscaler: &FederatedHPA) -> Result<Arc<Template>, Failure> {
        let id = autoscaler.target();
        let is_rival = |other: &&Arc<FederatedHPA>| other.metadata.name != autoscaler.metadata.name;
        if let Some(rival) = self.caches.autoscalers_of(&id).iter().find(is_rival) {
            let message = format!(
                "the FederatedHPA {} also scales {id}; delete one of them",
                rival.metadata.name()
            );
            return Err(Failure::inactive("AmbiguousSelector", message));
        }
        let unknown =
            |error: flotilla_control::Error| Failure::unable("FailedGetScale", error.to_string());
        self.caches.templates.scale_target(&id).await.map_err(unknown)?
    }

    async fn act(
        &self,
        sampled: &FederatedHPA,
        samples: Result<&[ClusterSamples], &Failure>,
        used: &ResourceList,
    ) -> Result<()> {
        let is_same = |own: &Arc<FederatedHPA>| {
            own.metadata.uid == sampled.metadata.uid && own.spec == sampled.spec
        };
        let Some(autoscaler) =
            self.caches.autoscalers.get(&Key::of(&sampled.metadata)).filter(is_same)
        else {
            return Ok(());
        };
        let old = autoscaler.status.clone().unwrap_or_default();
        let new = self.scale(&autoscaler, samples, used).await.unwrap_or_else(|failure| {
            let observed_generation = autoscaler.metadata.generation;
            let mut status = FederatedHpaStatus {
                observed_generation,
                last_decision: None,
                current_metrics: Vec::new(),
                ..old.clone()
            };
            status.conditions.retain(|own| own.type_ == failure.condition);
            note_failure(&mut status, &failure);
            status
        });
        if !is_worth_storing(&old, &new) {
            return Ok(());
        }
        self.record_warnings(&autoscaler, &old, &new);
        // It has no precondition, so that an edit of the spec cannot lose the history.
        let patch = merge_patch(&json!(autoscaler.status), &json!(new)).unwrap_or_default();
        self.caches.autoscalers.patch_status(&autoscaler.metadata, patch).await
    }

    /// Decides for the template as it is now, and scales it.
    async fn scale(
        &self,
        autoscaler: &FederatedHPA,
        samples: Result<&[ClusterSamples], &Failure>,
        used: &ResourceList,
    ) -> Result<FederatedHpaStatus, Failure> {
        let mut conflicts = 0;
        loop {
            let (template, now) = (self.target(autoscaler).await?, Timestamp::now());
            let workload = autoscaling::workload(&*self.caches, &template, used)?;
            let mut status =
                decide(autoscaler, &workload, samples.map_err(Failure::clone), &self.settings, now);
            if status.desired_replicas == workload.replicas {
                return Ok(status);
            }
            match self.caches.templates.scale(&template, status.desired_replicas).await {
                Ok(()) => {
                    note_rescale(&mut status, &autoscaler.spec, &self.settings, now);
                    self.events.confirm(autoscaler, "SuccessfulRescale", &rescale_message(&status));
                }
                Err(error) if error.is_conflict() && conflicts < MAX_CONFLICTS => {
                    conflicts += 1;
                    continue;
                }
                Err(error) => {
                    status.desired_replicas = workload.replicas;
                    note_failure(
                        &mut status,
                        &Failure::unable("FailedUpdateScale", error.to_string()),
                    );
                }
            }
            return Ok(status);
        }
    }

    /// Only for what is new, so that a lasting problem costs no write.
    fn record_warnings(
        &self,
        autoscaler: &FederatedHPA,
        old: &FederatedHpaStatus,
        new: &FederatedHpaStatus,
    ) {
        let is_new = |own: &&Condition| {
            condition::find(&old.conditions, &own.type_).is_none_or(|was| was.reason != own.reason)
        };
        for problem in new.conditions.iter().filter(|own| is_problem(own)).filter(is_new) {
            // Karmada's events have other reasons than these conditions.
            let reason = match problem.reason.as_str() {
                "FailedUpdateScale" => "FailedRescale",
                "FailedGetBinding" => "FailedGetBindings",
                "InvalidSelector" => "SelectorRequired",
                other => other,
            };
            self.events.warn(autoscaler, reason, &problem.message);
        }
    }
}

fn rescale_message(status: &FederatedHpaStatus) -> String {
    let decision = status.last_decision.as_ref();
    let largest = decision
        .iter()
        .flat_map(|own| &own.proposals)
        .filter(|own| own.replicas.is_some())
        .max_by_key(|own| own.replicas);
    let why = largest.map(|own| format!("{}: {}", own.metric, own.calculation));
    let reasons = Vec::from_iter(why.into_iter().chain(decision.and_then(|own| own.limit.clone())));
    format!("New size: {}; reason: {}", status.desired_replicas, reasons.join("; "))
}
