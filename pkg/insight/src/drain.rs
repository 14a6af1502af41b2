//! What draining a cluster would move, and what would stay.

use std::{collections::BTreeMap, sync::Arc};

use flotilla_api::{MetaExt, ObjectId, Work, keys::label};
use flotilla_planner::{MovePhase, Plan, Snapshot, View, has_finished, render};
use flotilla_policy::taints;
use k8s_openapi::jiff::Timestamp;

use crate::{Reader, Result, phrases::shares};

#[derive(Default)]
pub struct DrainPlan {
    /// By the name of the Work.
    pub evictions: BTreeMap<String, Eviction>,
    pub staying: Vec<Staying>,
}

/// An object that is expected to leave.
pub struct Eviction {
    pub id: ObjectId,
    /// The name of its binding.
    pub binding: Option<String>,
    /// Words that follow "it leaves".
    pub destination: String,
}

pub struct Staying {
    pub id: ObjectId,
    pub why: String,
    /// Whether it should leave and cannot, rather than being kept there by its policy.
    pub is_stuck: bool,
}

pub async fn plan(reader: &mut Reader<'_>, name: &str) -> Result<DrainPlan> {
    let (mut before, now) = (reader.snapshot().await?, Timestamp::now());
    let settle = |before: &Snapshot| {
        let mut after = before.clone();
        for cluster in after.clusters.iter_mut().filter(|cluster| cluster.metadata.name() == name) {
            Arc::make_mut(cluster).spec.taints = taints::drained(cluster.spec.taints.clone());
        }
        after.settle(now).map(|plans| (after, plans))
    };
    let (after, plans) = reader.with_kinds(&mut before, settle).await?;
    reader.require_everything("a drain")?;
    Ok(compare(name, &before, &after, &plans))
}

fn compare(
    name: &str,
    before: &Snapshot,
    after: &Snapshot,
    plans: &BTreeMap<ObjectId, Plan>,
) -> DrainPlan {
    let mut drain = DrainPlan::default();
    let is_placed = |work: &&Arc<Work>| {
        render::cluster_of(work) == name && !is_the_hubs_own(work) && !work.is_retained()
    };
    for work in before.works().filter(is_placed) {
        let Some(id) = work.subjects().pop().filter(|id| !id.is_namespace() && !id.is_crd()) else {
            continue;
        };
        let (children, plan) = (after.children(&id), plans.get(&id));
        let hand_written = work.template_uid().is_none().then_some(work);
        let remaining = children.work_in(name).or(hand_written).map(Arc::as_ref);
        if let Some(remaining) = remaining.filter(|work| !work.metadata.is_deleting()) {
            let (why, is_stuck) = why_it_stays(remaining, plan);
            drain.staying.push(Staying { id, why, is_stuck });
            continue;
        }
        let (binding, earlier) = (children.binding(), before.children(&id));
        let is_there_already = |target| {
            earlier.binding().is_some_and(|binding| binding.spec.clusters.contains(target))
        };
        let mut destination = match binding.map_or(&[][..], |binding| &binding.spec.clusters) {
            [] => "after what needs it".into(),
            chosen if let Some(workload) = plan.and_then(|plan| plan.follows.first()) => {
                format!("ahead of {workload}, for {}", shares(chosen))
            }
            chosen if chosen.iter().all(is_there_already) => {
                format!("with no new copy, as it is in {}", shares(chosen))
            }
            chosen => format!("for {}", shares(chosen)),
        };
        if work.spec.preserve_resources_on_deletion == Some(true) {
            destination += " (its policy preserves the old copy, which goes on running unmanaged)";
        }
        if remaining.is_some_and(Work::is_retained) {
            destination += " (the old copy holds data, and stays until `flotilla purge`)";
        }
        let binding = binding.map(|binding| binding.metadata.name().into());
        drain.evictions.insert(work.metadata.name().into(), Eviction { id, binding, destination });
    }
    drain
}

/// Whether the hub writes a Work for its own needs or kinds. It belongs to the cluster, and never moves.
fn is_the_hubs_own(work: &Work) -> bool {
    let marks = [label::TENANT, label::QUOTA_NAME, label::ROLLOUT_POLICY, label::ENDPOINTS_NAME];
    let is_marked = marks.iter().any(|key| work.metadata.label(key).is_some());
    work.is_plumbing() || (is_marked && work.template_uid().is_none())
}

/// Why a Work stays, and whether it is stuck rather than kept there by its policy.
fn why_it_stays(work: &Work, plan: Option<&Plan>) -> (String, bool) {
    let Some(plan) = plan.filter(|_| work.template_uid().is_some()) else {
        return ("it stays, because no template and policy govern its Work".into(), true);
    };
    let (why, is_stuck) = match (&plan.moving, plan.errors.first(), plan.toleration_ends) {
        _ if render::is_dependency(work) => ("an object that stays needs it".into(), false),
        _ if has_finished(work) => ("it has finished".into(), false),
        _ if let Some(leader) = plan.follows.first() => (format!("it goes with {leader}"), false),
        (Some(moving), ..) if moving.phase == MovePhase::InUse => {
            return (moving.message.clone(), false);
        }
        (Some(moving), ..) if moving.phase != MovePhase::AwaitingReplacement => {
            return (moving.message.clone(), true);
        }
        (_, Some(fault), _) => (fault.to_string(), true),
        (.., Some(end)) => (format!("its policy tolerates a drain until {end}"), false),
        _ if plan.decision.is_none() => {
            (plan.remark.clone().unwrap_or("no policy claims it".into()), true)
        }
        _ => ("its policy tolerates a drain".into(), false),
    };
    (format!("it stays, because {why}"), is_stuck)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_users_own_work_holds_a_drain_up() {
        for (key, stuck) in [
            (label::TENANT, 0),
            (label::QUOTA_NAME, 0),
            (label::ROLLOUT_POLICY, 0),
            (label::ENDPOINTS_NAME, 0),
            ("mine", 1),
        ] {
            let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "a", "name": "b"}});
            let metadata =
                json!({"namespace": "karmada-es-edge", "name": "b", "labels": {key: "c"}});
            let work =
                json!({"metadata": metadata, "spec": {"workload": {"manifests": [manifest]}}});
            let mut hub = Snapshot::default();
            hub.add_work(serde_json::from_value::<Work>(work).unwrap());
            assert_eq!(compare("edge", &hub, &hub, &BTreeMap::new()).staying.len(), stuck, "{key}");
        }
    }
}
