//! A Job that a user created from a CronJob. It runs once, in one of the CronJob's clusters.

use std::sync::Arc;

use flotilla_api::{Cluster, MetaExt, ObjectId, binding::TargetCluster, keys::annotation};
use flotilla_interpreter::links::Link;
use flotilla_policy::{Policy, claim};
use flotilla_scheduler::{Decision, ShareReason, still_members};
use jiff::{SignedDuration, Timestamp};

use crate::{Binding, Children, NotLoaded, Template, View, follow, schedule};

/// A Job that has gone unclaimed for longer is not started now, when nobody expects it.
const MAX_AGE: SignedDuration = SignedDuration::from_hours(1);

/// The policy that governs the Job on behalf of its CronJob.
pub(crate) fn policy<'a>(
    view: &dyn View,
    job: &Template,
    policies: &'a [Arc<Policy>],
    now: Timestamp,
) -> Option<&'a Policy> {
    let cron_job = view.template(job.cron_job()?);
    let created = job.metadata.creation_timestamp.as_ref();
    let is_recent = created.is_none_or(|time| now.duration_since(time.0) < MAX_AGE);
    let mut live = policies.iter().map(Arc::as_ref).filter(|policy| !policy.metadata.is_deleting());
    live.find(|policy| match &cron_job {
        Some(cron_job) => {
            claim::is_held_by(&cron_job.metadata, policy)
                && (is_recent || claim::is_claimed(&job.metadata))
        }
        // The CronJobs may not be listed yet.
        None => claim::is_held_by(&job.metadata, policy),
    })
}

/// The CronJob that a Job was created from, if `policy` governs both. A Job that was placed by its
/// own selector, under Karmada or an earlier release, stays as it is.
pub(crate) fn cron_job(
    view: &dyn View,
    job: &Template,
    policy: Option<&Policy>,
    children: &Children,
) -> Result<Option<Arc<Template>>, NotLoaded> {
    let Some((id, policy)) = job.cron_job().zip(policy) else { return Ok(None) };
    if policy.selects(job.candidate()).is_some() && !follow::may_follow(children) {
        return Ok(None);
    }
    view.load(&id.group, &id.kind)?;
    Ok(view.template(id).filter(|cron_job| claim::is_held_by(&cron_job.metadata, policy)))
}

/// Chooses the first of the CronJob's clusters that can run the Job now. The choice is final.
pub(crate) fn place(
    view: &dyn View,
    cron_job: &ObjectId,
    binding: &mut Binding,
    clusters: &[&Cluster],
) -> Decision {
    // A Job that no cluster can run yet is requeued through this annotation.
    let listed = serde_json::to_string(&[cron_job]).ok();
    binding.metadata.set_annotation(annotation::FOLLOWS, listed.as_deref());
    let mut decision = Decision::default();
    decision.clusters = still_members(&binding.spec.clusters, clusters);
    let (parent, is_placed) = (view.children(cron_job), schedule::applied(binding).is_some());
    let can_run = |cluster: &&&Cluster| {
        let name = cluster.metadata.name();
        cluster.is_ready()
            && parent.binding().is_some_and(|parent| parent.is_placed_in(name))
            && parent.work_in(name).is_some_and(|work| !work.is_suspended())
    };
    if !is_placed && decision.clusters.is_empty() {
        let Some(cluster) = clusters.iter().find(can_run) else { return decision };
        let name = cluster.metadata.name().into();
        decision.clusters.push(TargetCluster { name, replicas: None });
    }
    if let [only] = &mut decision.clusters[..] {
        only.replicas = binding.spec.replicas;
        let name = only.name.clone();
        decision.note(&name, ShareReason::Follows(cron_job.to_string()));
    }
    schedule::record(binding, &decision);
    decision
}

impl Template {
    /// The CronJob that this Job was created from, if it is such a Job.
    pub fn cron_job(&self) -> Option<&ObjectId> {
        match self.link.as_deref()? {
            Link::ManualJob(cron_job) => Some(cron_job),
            _ => None,
        }
    }
}
