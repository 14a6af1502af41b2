//! Takes each change to a rollout policy's templates through its stages.
//!
//! It stores revisions, runs checks, and writes the policy's status. The propagation controller reads
//! each cluster's revision from that status, and remains the only writer of the templates' Works.

mod checks;
mod revisions;
mod triggers;

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use flotilla_api::{
    MetaExt,
    rollout::{RevisionResult, RolloutStatus},
};
use flotilla_control::{Queue, Reconciler, Requeue, Result};
use flotilla_insight::{checks::Rules, diagnosis};
use flotilla_metrics::METRICS;
use flotilla_planner::{
    NotLoaded, View,
    rollouts::{Draft, reports, unplaced},
};
use flotilla_rollout::{Content, Health, Inputs, Reason, Report, Rollout, Step, step};
use flotilla_sync::Decided;
use k8s_openapi::jiff::Timestamp;

use self::{
    checks::Checks,
    revisions::{Revisions, Stored},
};
use crate::{
    ClusterClients, Manager,
    state::{Caches, PolicyWarnings, ReconcileResults, Recorder},
};

/// How often to look whether a kind has been listed.
const KIND_POLL: Duration = Duration::from_millis(500);
/// A timer counts the time that passes, while a window follows the clock, which may be set.
const MAX_SLEEP: Duration = Duration::from_secs(60);

struct RolloutController {
    queue: Queue<String>,
    caches: Arc<Caches>,
    results: Arc<ReconcileResults>,
    members: Arc<ClusterClients>,
    warnings: Arc<PolicyWarnings>,
    events: Arc<Recorder>,
    revisions: Revisions,
    checks: Checks,
    leading_since: OnceLock<Timestamp>,
}

pub fn register(manager: &mut Manager) {
    let controller = RolloutController {
        caches: manager.shared(),
        results: manager.shared(),
        members: manager.config.cluster_clients.clone(),
        warnings: manager.shared(),
        events: manager.shared(),
        revisions: Revisions::new(manager),
        checks: Checks::new(manager),
        leading_since: OnceLock::new(),
        queue: Queue::default(),
    };
    triggers::register(manager, controller);
}

impl Reconciler for RolloutController {
    /// The policy's UID, which its revisions bear after it has gone.
    type Key = String;
    const CONCURRENCY: usize = 4;

    async fn reconcile(&self, uid: String) -> Result<Requeue> {
        let stored = self.caches.rollouts.with_uid(&uid);
        let Some(rollout) = stored.filter(|rollout| !rollout.metadata.is_deleting()) else {
            if !self.caches.rollouts.is_hidden(&uid) {
                self.checks.prune(&uid, None).await?;
                self.revisions.prune(&uid, None).await?;
            }
            return Ok(None);
        };
        let caches = &*self.caches;
        let drafted = caches.interpret(&self.queue, &uid, || {
            let draft = Draft::of(caches, &rollout)?;
            let is_new = !draft.is_latest(caches, &rollout);
            let new = is_new.then(|| draft.describe(caches, &rollout)).transpose()?;
            Ok::<_, NotLoaded>((draft, new))
        });
        let Some(Decided { outcome: drafted, failure }) = drafted else { return Ok(None) };
        let Ok((draft, new)) = drafted else { return Ok(Some(KIND_POLL)) };
        let stored = match failure {
            // A draft without a webhook's word is a guess. A bad release can still be taken back.
            Some(error) => {
                Stored { content: Content::Changing, refusal: Some(error.to_string()), again: None }
            }
            None => self.revisions.store(&rollout, &draft, new).await?,
        };
        let invalid = stored.refusal.or(self.checks.error_in(&rollout).await?);
        let obstacle = invalid.map(|why| (Reason::Invalid, why));
        let obstacle = obstacle.or_else(|| unplaced(caches, &rollout, &draft.objects));
        let errors_of = |id: &_| self.results.get(id).map(|own| own.errors).unwrap_or_default();
        let drafted = draft.objects.iter().map(|entry| &entry.object);
        let reports =
            caches.interpret(&self.queue, &uid, || reports(caches, &rollout, drafted, &errors_of));
        let Some(Decided { outcome: mut reports, failure }) = reports else { return Ok(None) };
        let obstacle = failure.map(|error| (Reason::Invalid, error.to_string())).or(obstacle);
        self.checks.run(&rollout, &mut reports).await?;

        let (clusters, now) = (&caches.clusters(), Timestamp::now());
        let take_step = |reports: &BTreeMap<_, _>| {
            let (content, obstacle) = (stored.content.clone(), obstacle.clone());
            let (rollout, leading_since) = (&*rollout, *self.leading_since.get_or_init(|| now));
            step(&Inputs { rollout, content, clusters, reports, obstacle, leading_since, now })
        };
        let mut next = take_step(&reports);
        if self.add_cause(&next, &mut reports).await {
            next = take_step(&reports);
        }
        let again_at = next.again_at.map(|at| now.duration_until(at).unsigned_abs().min(MAX_SLEEP));
        let rollout = self.write(&rollout, &draft, next).await?;
        self.checks.prune(&uid, Some(&rollout)).await?;
        self.revisions.prune(&uid, Some((&rollout, &draft))).await?;
        Ok(again_at.into_iter().chain(stored.again).min())
    }
}

impl RolloutController {
    /// Asks a Push member why it has just failed, since a rollback removes the Pods that could tell.
    /// Returns whether it added the answer to the report.
    async fn add_cause(&self, next: &Step, reports: &mut BTreeMap<String, Report>) -> bool {
        let cause = async {
            let name = next.failed.first()?;
            let Report { health: Health::Unhealthy(why), object: Some(id), .. } =
                reports.get_mut(name)?
            else {
                return None;
            };
            let member = self.members.get(name)?.connection.ok()?;
            let resource =
                self.caches.templates.watched(&id.group, &id.kind)?.api().resource().clone();
            let cause = diagnosis::cause_in(&member.client, resource, id).await?;
            *why = format!("{why} ({cause})");
            Some(())
        };
        cause.await.is_some()
    }

    /// Returns the policy with its new status.
    async fn write(&self, rollout: &Rollout, draft: &Draft, next: Step) -> Result<Rollout> {
        let Step { mut status, events, .. } = next;
        status.warnings.extend(self.warnings.of(&Rules::from(rollout)).await);
        for (other, id) in &draft.overlaps {
            let overlap = format!("{other} stages {id} already, so this policy does not");
            if !rollout.status.warnings.contains(&overlap) {
                self.events.warn(rollout, "PolicyOverlap", &overlap);
            }
            status.warnings.push(overlap);
        }
        if status != rollout.status {
            let store = self.caches.rollouts.policies.of(rollout.metadata.namespace());
            store.replace_status(&rollout.metadata, &status).await?;
        }
        for event in events {
            match event.is_warning {
                true => self.events.warn(rollout, event.reason, &event.message),
                false => self.events.confirm(rollout, event.reason, &event.message),
            }
        }
        let result =
            |status: &RolloutStatus| status.history.last().map(|own| (own.revision, own.result));
        if let Some((_, ended)) =
            result(&status).filter(|new| Some(*new) != result(&rollout.status))
            && ended != RevisionResult::Progressing
        {
            METRICS.rollouts.with_label_values(&[format!("{ended:?}")]).inc();
        }
        Ok(Rollout { status, metadata: rollout.metadata.clone(), spec: rollout.spec.clone() })
    }
}
