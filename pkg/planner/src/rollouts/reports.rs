//! What the Works say of each cluster's revision.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use flotilla_api::{
    Cluster, MetaExt, ObjectId, RawObject, RolloutRevision, Work, condition::RETRYING,
    keys::annotation, rollout::RevisionObject, work::Health as CopyHealth,
};
use flotilla_interpreter::{jobs, json::number, selection::may_be_selected};
use flotilla_policy::claim;
use flotilla_rollout::{Health, Reason, Report, Rollout};

use super::{entry, frozen::Resolved};
use crate::{Binding, RenderError, Template, View, children::reflected};

/// A template as one revision has it.
#[derive(Default)]
struct Version {
    /// `None` if somebody has deleted the revision, or one of the snapshots.
    resolved: Option<Resolved>,
    /// Whether the stable revision has the same.
    is_stable: bool,
}

/// The obstacle if one of `objects` differs from the stable revision, and no stage could try it.
pub fn unplaced(
    view: &dyn View,
    rollout: &Rollout,
    objects: &[RevisionObject],
) -> Option<(Reason, String)> {
    let stable = view.revision(rollout, rollout.status.stable_revision);
    let is_changed =
        |own: &&RevisionObject| stable.iter().all(|stable| entry(stable, &own.object) != Some(own));
    let is_unplaced = |id: &&ObjectId| {
        let children = view.children(id);
        children.binding().is_some_and(|own| own.spec.replicas != Some(0) && shares(own).is_empty())
    };
    let id = objects.iter().filter(is_changed).map(|own| &own.object).find(is_unplaced)?;
    Some((Reason::Unschedulable, format!("{id} has changed, and no cluster is chosen for it")))
}

/// A report for each cluster in which a template of an active revision, or one of `further`, is placed.
/// `errors_of` gives the errors of a template's last plan.
pub fn reports<'a>(
    view: &dyn View,
    rollout: &Rollout,
    further: impl Iterator<Item = &'a ObjectId>,
    errors_of: &dyn Fn(&ObjectId) -> Vec<RenderError>,
) -> BTreeMap<String, Report> {
    let active = rollout.active_revisions().into_iter();
    let revisions = BTreeMap::from_iter(active.map(|own| (own, view.revision(rollout, own))));
    let entries = revisions.values().flatten().flat_map(|revision| &revision.spec.objects);
    let mut ids = BTreeSet::from_iter(entries.map(|entry| &entry.object));
    ids.extend(further.map(|id| -> &ObjectId { id }));
    let (fleet, stable) = (view.clusters(), view.revision(rollout, rollout.status.stable_revision));
    let mut reports = BTreeMap::<String, Report>::new();
    for id in ids {
        let children = view.children(id);
        let Some((binding, template)) = children.binding().zip(view.template(id)) else { continue };
        let version = |revision: Option<&RolloutRevision>| {
            let Some(revision) = revision else { return Some(Version::default()) };
            let own = entry(revision, id)?;
            let is_stable = stable.iter().any(|stable| entry(stable, id) == Some(own));
            Some(Version { resolved: Resolved::of(view, revision, own), is_stable })
        };
        let versions =
            revisions.iter().filter_map(|(at, own)| Some((*at, version(own.as_deref())?)));
        let versions = BTreeMap::from_iter(versions);
        let (errors, shares) = (errors_of(id), shares(binding));
        let is_workload = is_workload(view, &template, binding);
        for cluster in fleet.iter().filter(|own| !own.is_leaving()) {
            let name = cluster.metadata.name();
            let Some(share) = shares.get(name) else { continue };
            let report = reports.entry(name.into()).or_insert_with(|| Report {
                revision: rollout.revision_in(cluster),
                unreachable: (!cluster.is_ready()).then(|| "it is not Ready".into()),
                ..Report::default()
            });
            let work = children.work_in(name).map(Arc::as_ref);
            if work.is_some_and(Work::is_suspended) {
                report.unreachable.get_or_insert(format!("dispatching {id} is suspended"));
            }
            report.runs_workload |= is_workload && *share != Some(0);
            let Some(Version { resolved, is_stable }) = versions.get(&report.revision) else {
                continue;
            };
            // How a Job of the stable revision ended says nothing about a later one.
            if jobs::can_finish(id) && (*is_stable || (work.is_none() && has_ended(&template))) {
                continue;
            }
            let error = errors.iter().find(|own| own.cluster.iter().all(|own| own == name));
            let health = health(id, cluster, work, resolved.as_ref(), error);
            report.replicas += work.map_or(0, |work| desired_replicas(view, work, share.is_some()));
            if health > report.health {
                (report.health, report.object) = (health, Some(id.clone()));
            }
        }
    }
    // A release of ConfigMaps alone is tried wherever it is.
    if reports.values().all(|report| !report.runs_workload) {
        reports.values_mut().for_each(|report| report.runs_workload = true);
    }
    reports
}

/// The clusters whose copies are kept up to date, each with its replicas.
fn shares(binding: &Binding) -> BTreeMap<&str, Option<i32>> {
    let required = binding.spec.required_by.iter().flat_map(|parent| &parent.clusters);
    let chosen = binding.spec.clusters.iter().filter(|_| claim::is_claimed(&binding.metadata));
    let required = required.map(|target| (&*target.name, None));
    required.chain(chosen.map(|target| (&*target.name, target.replicas))).collect()
}

/// Whether the object runs Pods, or its operator reports on it.
fn is_workload(view: &dyn View, template: &Template, binding: &Binding) -> bool {
    let (id, manifest) = (template.id(), template.manifest.to_value());
    let interpreter = view.interpreter(&template.api_version, &template.kind);
    binding.spec.replicas.is_some()
        || flotilla_interpreter::pod::containers_pointer(&manifest).is_some()
        || (may_be_selected(&id) && interpreter.awaits_status(&manifest))
}

fn has_ended(job: &Template) -> bool {
    jobs::has_finished(&job.id(), &job.with_status()["status"])
}

fn health(
    id: &ObjectId,
    cluster: &Cluster,
    work: Option<&Work>,
    wanted: Option<&Resolved>,
    error: Option<&RenderError>,
) -> Health {
    let Some(wanted) = wanted.map(|wanted| wanted.content_hash(cluster)) else {
        return Health::Refused(format!("the revision's snapshot of {id} has been deleted"));
    };
    let work = work.filter(|work| {
        work.metadata.annotation(annotation::ROLLOUT_CONTENT) == Some(&wanted)
            && !work.metadata.is_deleting()
    });
    let Some(work) = work else {
        return match error {
            Some(error) => Health::Refused(format!("{id}: {}: {}", error.culprit, error.cause)),
            None => Health::Pending(format!("{id} has yet to be sent")),
        };
    };
    let is_unhealthy =
        work.manifest_statuses().iter().any(|own| own.health == Some(CopyHealth::Unhealthy));
    match work.applied_condition() {
        _ if work.is_well() => Health::Healthy,
        None => Health::Pending(format!("{id} has yet to be applied")),
        Some(applied) if work.condition(RETRYING).is_some() => {
            Health::Pending(applied.message.clone())
        }
        Some(applied) if !applied.holds() => Health::Refused(applied.message.clone()),
        Some(_) if crate::has_finished(work) => Health::Refused(format!("{id} has failed")),
        Some(_) if is_unhealthy && is_observed(work) => {
            Health::Unhealthy(format!("{id} is not healthy"))
        }
        Some(_) => Health::Pending(format!("{id} has yet to be reported as healthy")),
    }
}

/// Whether the member's controller has seen its copy's latest generation.
fn is_observed(work: &Work) -> bool {
    let status = reflected(work).map(RawObject::to_value).unwrap_or_default();
    number(&status["observedGeneration"]) >= number(&status["generation"])
}

/// The member's own figure comes first, since an autoscaler there may have changed it.
fn desired_replicas(view: &dyn View, work: &Work, has_share: bool) -> i64 {
    let status = reflected(work).map(RawObject::to_value).unwrap_or_default();
    let in_manifest = || {
        let manifest = work.spec.workload.manifests.first().filter(|_| has_share)?.to_value();
        let (api_version, kind) = (manifest["apiVersion"].as_str()?, manifest["kind"].as_str()?);
        view.interpreter(api_version, kind).count(&manifest).map(i64::from)
    };
    let reported = status["desiredReplicas"].as_i64().or(status["desiredNumberScheduled"].as_i64());
    reported.or_else(in_manifest).unwrap_or_default().clamp(0, i32::MAX.into())
}
