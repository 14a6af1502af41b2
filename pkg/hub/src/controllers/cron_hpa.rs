//! CronFederatedHPAs: makes each rule's change when it is due.

use std::{sync::Arc, time::Duration};

use flotilla_api::{CronFederatedHPA, MetaExt, ObjectId, autoscaling::cron::CronRule};
use flotilla_autoscaler::cron::{self, Run};
use flotilla_control::{Key, Reconciler, Requeue, Result, Store};
use flotilla_planner::{
    View,
    autoscaling::{scalable_replicas, why_held},
};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use crate::{
    Manager,
    state::{Caches, Recorder},
};

/// A timer stands still while a machine is suspended, so the clock is read again this often.
const MAX_SLEEP: Duration = Duration::from_secs(60);
/// How often a run looks whether a restore or a migration has released its workload.
const HELD_POLL: Duration = Duration::from_secs(5);

struct CronHpaController {
    autoscalers: Arc<Store<CronFederatedHPA>>,
    caches: Arc<Caches>,
    events: Arc<Recorder>,
}

pub fn register(manager: &mut Manager) {
    let autoscalers = manager.store::<CronFederatedHPA>();
    let controller = CronHpaController {
        autoscalers: autoscalers.clone(),
        caches: manager.shared(),
        events: manager.shared(),
    };
    manager.controller("cron_autoscalers", controller).reconciles(&autoscalers);
}

impl Reconciler for CronHpaController {
    type Key = Key;
    const CONCURRENCY: usize = 8;

    async fn reconcile(&self, key: Key) -> Result<Requeue> {
        let is_active = |own: &Arc<CronFederatedHPA>| {
            !own.metadata.is_deleting() && !own.metadata.is_migrating()
        };
        let Some(autoscaler) = self.autoscalers.get(&key).filter(is_active) else {
            return Ok(None);
        };
        let now = Timestamp::now();
        let (due, target) =
            (cron::due(&autoscaler, now), autoscaler.spec.scale_target_ref.id_in(&key.namespace));
        if !due.is_empty() && !cron::sets_bounds(&autoscaler) && self.is_held(&target).await {
            return Ok(Some(HELD_POLL));
        }
        // Of several changes that were missed, only the last is carried out, so nothing shrinks for a moment.
        let mut outcome = Ok(());
        if let Some(last) = due.last() {
            let attempt = match cron::sets_bounds(&autoscaler) {
                true => self.set_bounds(&(&target).into(), &due).await,
                false => self.set_replicas(&target, last.rule).await,
            };
            outcome = match attempt {
                // The run stays due, and is tried again.
                Err(error) if error.is_transient() || error.is_conflict() => return Err(error),
                attempt => attempt.unwrap_or_else(|error| Err(error.to_string())),
            };
            outcome
                .as_ref()
                .err()
                .iter()
                .for_each(|why| self.events.warn(&*autoscaler, "ScaleFailed", why));
        }
        let status = cron::status(&autoscaler, &due, &outcome, now);
        if autoscaler.status.as_ref() != Some(&status) {
            for why in
                autoscaler.spec.rules.iter().filter_map(|rule| cron::next_run(rule, now).err())
            {
                self.events.warn(&*autoscaler, "StartRuleFailed", &why);
            }
            // It has no precondition, so that an edit of the spec cannot make a run happen twice.
            self.autoscalers
                .patch_status(
                    &autoscaler.metadata,
                    json!({"executionHistories": status.execution_histories}),
                )
                .await?;
        }
        let next = status
            .execution_histories
            .iter()
            .filter_map(|own| own.next_execution_time.as_ref())
            .min();
        Ok(next.map(|time| {
            Duration::try_from(Timestamp::now().duration_until(time.0))
                .unwrap_or_default()
                .min(MAX_SLEEP)
        }))
    }
}

impl CronHpaController {
    async fn is_held(&self, target: &ObjectId) -> bool {
        let template = self.caches.templates.scale_target(target).await;
        matches!(template, Ok(Ok(own)) if why_held(&own, &self.caches.children(target)).is_some())
    }

    /// Here and below, the inner error says why the change cannot be made.
    async fn set_replicas(&self, target: &ObjectId, rule: &CronRule) -> Result<Result<(), String>> {
        let found = self.caches.templates.scale_target(target).await?.and_then(|template| {
            Ok((
                scalable_replicas(&*self.caches, &template, &self.caches.children(target))?,
                template,
            ))
        });
        match (found, rule.target_replicas) {
            (Err(failure), _) => Ok(Err(failure.message)),
            (Ok((current, template)), Some(wanted)) if wanted != current => {
                self.caches.templates.scale(&template, wanted).await.map(Ok)
            }
            (Ok(_), _) => Ok(Ok(())),
        }
    }

    async fn set_bounds(&self, target: &Key, due: &[Run<'_>]) -> Result<Result<(), String>> {
        let Some(autoscaler) = self.caches.autoscalers.get(target) else {
            return Ok(Err(format!("the FederatedHPA {target} does not exist")));
        };
        let old = (autoscaler.spec.min_replicas.unwrap_or(1), autoscaler.spec.max_replicas);
        let (min, max) = due.iter().fold(old, |(min, max), Run { rule, .. }| {
            (rule.target_min_replicas.unwrap_or(min), rule.target_max_replicas.unwrap_or(max))
        });
        if min > max {
            return Ok(Err(format!("minReplicas would be {min}, and maxReplicas only {max}")));
        }
        if (min, max) != old {
            let patch = json!({"spec": {"minReplicas": min, "maxReplicas": max}});
            self.caches.autoscalers.patch(&autoscaler.metadata, patch).await?;
        }
        Ok(Ok(()))
    }
}
