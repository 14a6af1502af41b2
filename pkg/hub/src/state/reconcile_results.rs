//! How each template's last plan ended, on its way to the binding's status.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use flotilla_api::{MetaExt, ObjectId};
use flotilla_control::{Listeners, Shared};
use flotilla_planner::{Binding, MoveStatus, Plan, RenderError, Template};
use flotilla_policy::{Override, Policy};
use flotilla_scheduler::{Failure, FailureCause};
use parking_lot::Mutex;

use crate::{Config, Manager};

/// The outcome of one template's plan.
#[derive(Clone)]
pub struct ReconcileResult {
    /// The UID and generation of the binding that was stored.
    binding: Option<(String, Option<i64>)>,
    /// The affinity group in use, or why nothing fits. `None` if the scheduler was not asked.
    pub scheduled: Option<Result<Option<String>, Failure>>,
    pub errors: Vec<RenderError>,
    pub dispute: Option<String>,
    pub moving: Option<MoveStatus>,
    /// The [`fingerprint`] of the last plan whose Works were all stored.
    pub delivered: Option<u64>,
}

/// Changes whenever a template must be rendered anew for an edit to it, its policy or its overrides.
pub fn fingerprint(
    template: &Template,
    policy: Option<&Policy>,
    overrides: &[Arc<Override>],
) -> u64 {
    let mut hasher = DefaultHasher::new();
    let overrides =
        overrides.iter().filter(|policy| policy.selects(template.candidate()).is_some());
    let rules =
        overrides.map(|policy| &policy.metadata).chain(policy.map(|policy| &policy.metadata));
    for object in rules.chain([&template.metadata]) {
        (&object.uid, object.generation).hash(&mut hasher);
    }
    template.manifest.hash(&mut hasher);
    hasher.finish()
}

fn version(binding: &Binding) -> (String, Option<i64>) {
    (binding.metadata.uid().into(), binding.metadata.generation)
}

impl ReconcileResult {
    /// `None` if there is neither a binding nor an error.
    pub fn new(stored: Option<&Binding>, plan: &Plan) -> Option<Self> {
        let decision = plan.decision.as_ref();
        let scheduled = decision
            .map(|decision| decision.failure.clone().map_or(Ok(decision.group.clone()), Err));
        (stored.is_some() || !plan.errors.is_empty()).then(|| Self {
            binding: stored.map(version),
            scheduled,
            errors: plan.errors.clone(),
            dispute: plan.dispute.clone(),
            moving: plan.moving.clone(),
            delivered: None,
        })
    }

    pub fn failure_cause(&self) -> Option<FailureCause> {
        Some(self.scheduled.as_ref()?.as_ref().err()?.cause)
    }

    pub fn has_failed(&self) -> bool {
        self.failure_cause().is_some()
    }

    /// Whether it was made for this version of the binding.
    pub fn is_for(&self, binding: &Binding) -> bool {
        self.binding == Some(version(binding))
    }
}

#[derive(Default)]
pub struct ReconcileResults {
    results: Mutex<HashMap<ObjectId, ReconcileResult>>,
    /// The few templates that have errors, so that listing them needs no full scan.
    errors: Mutex<HashMap<ObjectId, Vec<RenderError>>>,
    /// Notified after each reconcile of a live template, whether or not it succeeded.
    pub reconciled: Listeners<ObjectId>,
    pub error_changes: Listeners<ObjectId>,
}

impl Shared<Config> for ReconcileResults {
    fn start(_: &mut Manager) -> Arc<Self> {
        Arc::default()
    }
}

impl ReconcileResults {
    pub fn get(&self, id: &ObjectId) -> Option<ReconcileResult> {
        self.results.lock().get(id).cloned()
    }

    /// Returns the result that it replaces.
    pub fn set(&self, id: &ObjectId, result: Option<ReconcileResult>) -> Option<ReconcileResult> {
        let errors = result.as_ref().map(|result| result.errors.clone()).unwrap_or_default();
        let old_errors = match errors.is_empty() {
            true => self.errors.lock().remove(id),
            false => self.errors.lock().insert(id.clone(), errors.clone()),
        };
        if old_errors.unwrap_or_default() != errors {
            self.error_changes.notify(id);
        }
        let mut results = self.results.lock();
        let Some(result) = result else { return results.remove(id) };
        let delivered = results.get(id).and_then(|earlier| earlier.delivered);
        results.insert(id.clone(), ReconcileResult { delivered, ..result })
    }

    pub fn set_delivered(&self, id: &ObjectId, fingerprint: u64) {
        if let Some(result) = self.results.lock().get_mut(id) {
            result.delivered = Some(fingerprint);
        }
    }

    pub fn has_error(&self, id: &ObjectId, test: impl Fn(&RenderError) -> bool) -> bool {
        self.errors.lock().get(id).into_iter().flatten().any(test)
    }

    /// The templates that have an error which passes `test`.
    pub fn with_errors(&self, test: impl Fn(&RenderError) -> bool) -> Vec<ObjectId> {
        let errors = self.errors.lock();
        errors.iter().filter(|(_, own)| own.iter().any(&test)).map(|(id, _)| id.clone()).collect()
    }

    /// The templates for which no cluster fits.
    pub fn unscheduled(&self) -> Vec<ObjectId> {
        let results = self.results.lock();
        results.iter().filter(|(_, result)| result.has_failed()).map(|(id, _)| id.clone()).collect()
    }
}
