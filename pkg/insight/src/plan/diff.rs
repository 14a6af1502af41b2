//! The difference between two states of the hub, cluster by cluster.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_api::{ObjectId, Work, binding::TargetCluster};
use flotilla_planner::{MovePhase, NotLoaded, Plan, Snapshot, View, render};
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::phrases::coming_eviction;

/// A state of the hub, with the plan of each template that led to it.
pub struct Outcome {
    pub state: Snapshot,
    pub plans: BTreeMap<ObjectId, Plan>,
}

#[derive(Serialize)]
pub struct PlanDiff {
    /// The objects whose clusters or shares change.
    pub moves: Vec<Move>,
    /// Sorted by object and cluster.
    pub changes: Vec<Change>,
    /// What would newly keep an object from going where its policy says.
    pub warnings: Vec<String>,
}

/// An object's clusters and replicas, before and after.
#[derive(Serialize)]
pub struct Move {
    pub object: ObjectId,
    pub from: Vec<TargetCluster>,
    pub to: Vec<TargetCluster>,
}

/// The change to one object in one cluster.
#[derive(Serialize)]
pub struct Change {
    pub object: ObjectId,
    pub cluster: String,
    pub action: Action,
    /// Without our labels and annotations, and with a Secret's values masked.
    pub before: Value,
    pub after: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Update,
    /// Dispatching is no longer suspended, so whatever was held back is sent.
    Resume,
    Delete,
    /// The object stays in the member, unmanaged.
    Release,
    /// It holds data, so it stays in the member until it is purged.
    Retain,
}

impl Outcome {
    /// The state of the hub once it has reconciled everything in `snapshot`.
    pub fn of(snapshot: &Snapshot, now: Timestamp) -> Result<Self, NotLoaded> {
        let mut state = snapshot.clone();
        state.settle(now).map(|plans| Self { state, plans })
    }

    fn copies(&self) -> BTreeMap<(ObjectId, &str), (&Work, Value)> {
        let mut copies = BTreeMap::new();
        for work in self.state.works().filter(|work| !work.is_withdrawn()) {
            for manifest in work.spec.workload.manifests.iter().map(|raw| raw.to_value()) {
                let key = ObjectId::of(&manifest).map(|id| (id, render::cluster_of(work)));
                copies.extend(key.map(|key| (key, (&**work, render::unmarked(manifest)))));
            }
        }
        copies
    }

    fn clusters(&self, id: &ObjectId) -> Vec<TargetCluster> {
        self.state
            .children(id)
            .binding()
            .map(|binding| binding.spec.clusters.clone())
            .unwrap_or_default()
    }

    fn warnings(&self) -> BTreeSet<String> {
        let mut warnings = BTreeSet::new();
        for (id, plan) in &self.plans {
            let failure = plan
                .decision
                .iter()
                .flat_map(|decision| &decision.failure)
                .map(|failure| failure.message.clone());
            let refused = plan.dependencies.iter().flat_map(|closure| &closure.refused);
            let refused = refused.map(|(other, why)| format!("{other} is not sent: {why}"));
            let missing = plan.dependencies.iter().flat_map(|closure| closure.missing());
            let missing = missing.map(|other| format!("it refers to {other}, which the hub lacks"));
            let all = failure
                .chain(plan.errors.iter().map(ToString::to_string))
                .chain(plan.remark.clone())
                .chain(
                    plan.moving
                        .iter()
                        .filter(|moving| moving.phase == MovePhase::Stranded)
                        .map(|moving| moving.message.clone()),
                );
            let timed = plan.toleration_ends.map(coming_eviction);
            warnings.extend(
                all.chain(timed).chain(refused).chain(missing).map(|text| format!("{id}: {text}")),
            );
        }
        warnings
    }
}

impl PlanDiff {
    pub fn between(before: &Outcome, after: &Outcome) -> Self {
        let (old, new) = (before.copies(), after.copies());
        let mut warnings = Vec::from_iter(after.warnings().difference(&before.warnings()).cloned());
        let mut changes = Vec::new();
        for key @ (object, cluster) in BTreeSet::from_iter(old.keys().chain(new.keys())) {
            let (old, new) = (old.get(key), new.get(key));
            let [before_it, after_it] =
                [old, new].map(|side| side.map(|entry| entry.1.clone()).unwrap_or_default());
            let binding = after.plans.get(object).and_then(|plan| plan.binding.as_ref());
            let is_preserved = |work: &Work| {
                let by_policy =
                    binding.and_then(|binding| binding.spec.preserve_resources_on_deletion);
                [by_policy, work.spec.preserve_resources_on_deletion].contains(&Some(true))
            };
            let action = match (old.map(|entry| entry.0), new.map(|entry| entry.0)) {
                (_, Some(work)) if work.is_suspended() => {
                    let held = format!("{object}: dispatching to {cluster} is suspended");
                    warnings.extend((before_it != after_it).then_some(held));
                    continue;
                }
                (Some(work), None) if is_preserved(work) => Action::Release,
                (Some(work), None) if work.holds_data() => Action::Retain,
                (_, None) => Action::Delete,
                (None, _) => Action::Create,
                (Some(work), _) if work.is_suspended() => Action::Resume,
                _ if before_it != after_it => Action::Update,
                _ => continue,
            };
            let (before, after) = masked(object, before_it, after_it);
            changes.push(Change {
                object: object.clone(),
                cluster: cluster.to_string(),
                action,
                before,
                after,
            });
        }
        let moves = after.plans.keys().map(|id| Move {
            object: id.clone(),
            from: before.clusters(id),
            to: after.clusters(id),
        });
        Self { moves: moves.filter(|moved| moved.from != moved.to).collect(), changes, warnings }
    }
}

/// Hides a Secret's values, and still shows which of them change.
fn masked(object: &ObjectId, mut before: Value, mut after: Value) -> (Value, Value) {
    if object.group_kind() == ("", "Secret") {
        let (old, new) = (before.clone(), after.clone());
        for (secret, other, changed) in
            [(&mut before, new, "*** (before)"), (&mut after, old, "*** (after)")]
        {
            for field in ["data", "stringData"] {
                for (key, value) in
                    secret.get_mut(field).and_then(Value::as_object_mut).into_iter().flatten()
                {
                    let differs = other[field].get(key).is_some_and(|other| other != value);
                    *value = if differs { changed } else { "***" }.into();
                }
            }
        }
    }
    (before, after)
}
