//! The Jobs that a stage runs in its clusters. Each is a Work of its own, with no template.

use flotilla_api::{
    Cluster, MetaExt, RawObject, Work,
    condition::RETRYING,
    keys::{finalizer, label},
    names,
    rollout::Stage,
    work::{WorkSpec, Workload},
};
use flotilla_interpreter::json::{condition, holds, text};
use flotilla_rollout::{CheckResult, Rollout};
use serde_json::{Value, json};

use crate::{NotLoaded, Template, View, children::reflected, render, source::Source};

/// Leaves room in a Job's 63 characters for the rest of its name.
const MAX_PREFIX_CHARS: usize = 35;

/// The name of the latest revision's Jobs, and of their Works. It is new with each try.
pub fn name(rollout: &Rollout) -> String {
    let prefix = String::from_iter(rollout.metadata.name().chars().take(MAX_PREFIX_CHARS));
    let retries = rollout.latest().map_or(0, |latest| latest.retries);
    let hash = names::fnv1a(&format!("{}/{retries}", rollout.metadata.uid()));
    format!("{}-check-{}-{hash:x}", prefix.trim_end_matches(['-', '.']), rollout.status.revision)
}

/// A stage's Job. That of a cluster-wide policy is in the namespace of the release's first object that has one.
pub fn job(view: &dyn View, rollout: &Rollout, stage: &Stage) -> Option<Value> {
    let (spec, latest) = (stage.check.as_ref()?, view.revision(rollout, rollout.status.revision));
    let objects = latest.iter().flat_map(|latest| &latest.spec.objects);
    let mut namespaces = objects.filter_map(|entry| entry.object.namespace.as_deref());
    let namespace =
        rollout.metadata.namespace.as_deref().or(namespaces.next()).unwrap_or("default");
    let metadata = json!({"namespace": namespace, "name": name(rollout)});
    Some(json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}))
}

/// The Work that runs a Job in one cluster, with that cluster's overrides, or why there can be none.
pub fn work(
    view: &dyn View,
    rollout: &Rollout,
    job: Value,
    cluster: &Cluster,
) -> Result<Result<Work, String>, NotLoaded> {
    let interpreter = view.interpreter("batch/v1", "Job");
    let job = match Template::decode(job) {
        Ok(job) => job,
        Err(error) => return Ok(Err(error.to_string())),
    };
    let rendered =
        Source::live(view, &job, &interpreter)?.renderer(&interpreter).manifest(None, cluster);
    Ok(rendered.map_err(|error| error.to_string()).map(|(manifest, _)| {
        let mut metadata = render::fresh_metadata(cluster.metadata.name(), name(rollout));
        metadata.set_label(label::ROLLOUT_POLICY, Some(rollout.metadata.uid()));
        metadata.add_finalizer(finalizer::WORK);
        render::require_pod_security(view, job.metadata.namespace(), &mut metadata);
        let workload = Workload { manifests: vec![RawObject::from(&manifest)] };
        Work { metadata, spec: WorkSpec { workload, ..WorkSpec::default() }, status: None }
    }))
}

/// `None` while the Job has not ended.
pub fn result(work: &Work) -> Option<CheckResult> {
    let status = reflected(work).map(RawObject::to_value).unwrap_or_default();
    let failure = ["Failed", "FailureTarget"].into_iter().find(|end| holds(&status, end));
    let refusal = work
        .applied_condition()
        .filter(|applied| !applied.holds() && work.condition(RETRYING).is_none());
    if holds(&status, "Complete") {
        Some(CheckResult::Passed)
    } else if let Some(failure) = failure {
        let (job, why) = (work.metadata.name(), text(&condition(&status, failure)["message"]));
        Some(CheckResult::Failed(format!("the Job {job} failed: {why}")))
    } else {
        refusal.map(|refusal| CheckResult::Failed(refusal.message.clone()))
    }
}
