//! The difference between two states of the hub, cluster by cluster.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_api::{ObjectId, Work, binding::TargetCluster};
use flotilla_planner::{MovePhase, NotLoaded, Plan, Snapshot, View, render};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::RolloutOrder;
use crate::phrases::{coming_eviction, scheduling_failure};

/// A state of the hub, with the plan of each template that led to it.
pub struct Outcome {
    pub state: Snapshot,
    pub plans: BTreeMap<ObjectId, Plan>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct PlanDiff {
    /// The objects whose clusters or shares change.
    pub moves: Vec<Move>,
    /// Sorted by object and cluster.
    pub changes: Vec<Change>,
    /// What would newly keep an object from going where its policy says.
    pub warnings: Vec<String>,
    /// The order in which the changes would travel, for each rollout policy that stages some.
    pub rollouts: Vec<RolloutOrder>,
}

/// An object's clusters and replicas, before and after.
#[derive(Serialize, Deserialize)]
pub struct Move {
    pub object: ObjectId,
    pub from: Vec<TargetCluster>,
    pub to: Vec<TargetCluster>,
}

/// The change to one object in one cluster.
#[derive(Serialize, Deserialize)]
pub struct Change {
    pub object: ObjectId,
    pub cluster: String,
    pub action: Action,
    /// Without our labels and annotations, and with a Secret's values masked.
    pub before: Value,
    pub after: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
                let Some(id) = ObjectId::of(&manifest) else { continue };
                let copy = render::without_managed_metadata(manifest);
                copies.insert((id, render::cluster_of(work)), (&**work, copy));
            }
        }
        copies
    }

    fn clusters(&self, id: &ObjectId) -> Vec<TargetCluster> {
        let children = self.state.children(id);
        children.binding().map(|binding| binding.spec.clusters.clone()).unwrap_or_default()
    }

    fn warnings(&self) -> BTreeSet<String> {
        let mut warnings = BTreeSet::new();
        for (id, plan) in &self.plans {
            let mut texts = Vec::from_iter(plan.errors.iter().map(ToString::to_string));
            texts.extend(scheduling_failure(plan));
            texts.extend(plan.remark.clone());
            texts.extend(plan.toleration_ends.map(coming_eviction));
            let stranded = plan.moving.iter().filter(|moving| moving.phase == MovePhase::Stranded);
            texts.extend(stranded.map(|moving| moving.message.clone()));
            let refused = plan.dependencies.iter().flat_map(|closure| &closure.refused);
            texts.extend(refused.map(|(other, why)| format!("{other} is not sent: {why}")));
            let missing = plan.dependencies.iter().flat_map(|closure| closure.missing());
            texts.extend(missing.map(|other| format!("it refers to {other}, which the hub lacks")));
            warnings.extend(texts.iter().map(|text| format!("{id}: {text}")));
        }
        warnings
    }
}

impl Action {
    pub fn verb(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// One object's changes. Clusters that get the very same change share one entry.
pub fn alike(changes: &[Change]) -> Vec<(&Change, Vec<&str>)> {
    let mut groups = Vec::<(&Change, Vec<&str>)>::new();
    for change in changes {
        let is_alike = |own: &Change| {
            (own.action, &own.before, &own.after) == (change.action, &change.before, &change.after)
        };
        match groups.iter_mut().find(|(first, _)| is_alike(first)) {
            Some((_, clusters)) => clusters.push(&change.cluster),
            None => groups.push((change, vec![&change.cluster])),
        }
    }
    groups
}

impl PlanDiff {
    /// Such as `Plan: 2 to create, 1 to update.`
    pub fn summary(&self) -> String {
        let mut counts = BTreeMap::<_, usize>::new();
        self.changes.iter().for_each(|change| *counts.entry(change.action).or_default() += 1);
        let counts = counts.iter().map(|(action, count)| format!("{count} to {}", action.verb()));
        match Vec::from_iter(counts).join(", ") {
            counts if counts.is_empty() => "No cluster would change.".into(),
            counts => format!("Plan: {counts}."),
        }
    }

    pub fn between(before: &Outcome, after: &Outcome) -> Self {
        let (old, new) = (before.copies(), after.copies());
        let mut warnings = Vec::from_iter(after.warnings().difference(&before.warnings()).cloned());
        let mut changes = Vec::new();
        for key @ (object, cluster) in BTreeSet::from_iter(old.keys().chain(new.keys())) {
            let (old_work, old_manifest) = old.get(key).cloned().unzip();
            let (new_work, new_manifest) = new.get(key).cloned().unzip();
            let differs = old_manifest != new_manifest;
            let binding = after.plans.get(object).and_then(|plan| plan.binding.as_ref());
            let is_preserved = |work: &Work| {
                let by_policy =
                    binding.and_then(|binding| binding.spec.preserve_resources_on_deletion);
                [by_policy, work.spec.preserve_resources_on_deletion].contains(&Some(true))
            };
            let action = match (old_work, new_work) {
                (_, Some(work)) if work.is_suspended() => {
                    let held = format!("{object}: dispatching to {cluster} is suspended");
                    warnings.extend(differs.then_some(held));
                    continue;
                }
                (Some(work), None) if is_preserved(work) => Action::Release,
                (Some(work), None) if work.holds_data() => Action::Retain,
                (_, None) => Action::Delete,
                (None, _) => Action::Create,
                (Some(work), _) if work.is_suspended() => Action::Resume,
                _ if differs => Action::Update,
                _ => continue,
            };
            let (before, after) = masked(object, old_manifest, new_manifest);
            let cluster = cluster.to_string();
            changes.push(Change { object: object.clone(), cluster, action, before, after });
        }
        let moves = after.plans.keys().map(|id| Move {
            object: id.clone(),
            from: before.clusters(id),
            to: after.clusters(id),
        });
        Self {
            moves: moves.filter(|moved| moved.from != moved.to).collect(),
            changes,
            warnings,
            rollouts: Vec::new(),
        }
    }
}

/// Hides a Secret's values, and still shows which of them change.
pub fn masked(object: &ObjectId, before: Option<Value>, after: Option<Value>) -> (Value, Value) {
    let (before, after) = (before.unwrap_or_default(), after.unwrap_or_default());
    if object.group_kind() != ("", "Secret") {
        return (before, after);
    }
    let mask = |mut secret: Value, other: &Value, changed: &str| {
        for field in ["data", "stringData"] {
            let Some(Value::Object(values)) = secret.get_mut(field) else { continue };
            for (key, value) in values {
                let differs = other[field].get(key).is_some_and(|other| other != value);
                *value = if differs { changed } else { "***" }.into();
            }
        }
        secret
    };
    (mask(before.clone(), &after, "*** (before)"), mask(after, &before, "*** (after)"))
}
