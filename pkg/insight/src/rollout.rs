//! One rollout policy, and the difference between two of its revisions.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_api::{
    ClusterRolloutPolicy, ObjectId, ResourceSnapshot, RolloutPolicy, RolloutRevision,
    rollout::{RevisionResult, SnapshotReference},
};
use flotilla_control::{Api, Client};
use flotilla_interpreter::json;
use flotilla_rollout::Rollout;
use serde::Serialize;
use serde_json::Value;

use crate::{Error, Result, plan::masked};

/// The resource of a policy's kind.
pub fn api(hub: &Client, rollout: &Rollout) -> Api {
    match rollout.metadata.namespace {
        Some(_) => hub.of::<RolloutPolicy>(),
        None => hub.of::<ClusterRolloutPolicy>(),
    }
}

/// The RolloutPolicy of this name or, if there is none, the ClusterRolloutPolicy.
pub async fn find(hub: &Client, namespace: Option<&str>, name: &str) -> Result<Rollout> {
    if let Some(namespace) = namespace
        && let Some(found) = hub.of::<RolloutPolicy>().get(namespace, name).await?
    {
        return Ok(found);
    }
    let missing = Error::NotFound(match namespace {
        Some(namespace) => format!("RolloutPolicy named {name:?} in the namespace {namespace}"),
        None => format!("ClusterRolloutPolicy named {name:?}"),
    });
    match hub.of::<ClusterRolloutPolicy>().get("", name).await {
        Err(error) if error.code() == Some(403) && namespace.is_some() => Err(missing),
        found => found?.ok_or(missing),
    }
}

/// The last revision before this one that was complete, or 0.
pub fn predecessor(rollout: &Rollout, revision: u32) -> u32 {
    let mut earlier = rollout.status.history.iter().filter(|own| own.revision < revision);
    earlier.rfind(|own| own.result == RevisionResult::Complete).map_or(0, |own| own.revision)
}

/// How two revisions differ.
#[derive(Default, Serialize)]
pub struct RevisionDiff {
    pub changes: Vec<ObjectChange>,
    /// How many snapshots differ that the user may not read. They are of cluster-wide overrides.
    pub unread: usize,
}

/// A template, an override or an override's Secret. A version that lacks it has null.
#[derive(Serialize)]
pub struct ObjectChange {
    pub object: ObjectId,
    /// Without its replicas, and with secret values masked.
    pub before: Value,
    pub after: Value,
}

/// Revision 0 is empty.
pub async fn diff(hub: &Client, rollout: &Rollout, from: u32, to: u32) -> Result<RevisionDiff> {
    let (old, new) = (snapshots(hub, rollout, from).await?, snapshots(hub, rollout, to).await?);
    let (mut diff, mut sides) = (RevisionDiff::default(), BTreeMap::<_, [Value; 2]>::new());
    let mut shaping_secrets = BTreeSet::new();
    for (side, (own, other)) in [(&old, &new), (&new, &old)].into_iter().enumerate() {
        for (name, is_for_a_secret) in own.iter().filter(|(name, _)| !other.contains_key(name)) {
            let api = hub.of::<ResourceSnapshot>();
            let snapshot = match api.get::<ResourceSnapshot>(&name.namespace, &name.name).await {
                Err(error) if error.code() == Some(403) && name.namespace != rollout.home() => {
                    diff.unread += 1;
                    continue;
                }
                found => {
                    found?.ok_or(Error::NotFound(format!("ResourceSnapshot {}", name.name)))?
                }
            };
            for mut manifest in snapshot.spec.0.manifests.iter().map(|raw| raw.to_value()) {
                let Some(id) = ObjectId::of(&manifest) else { continue };
                json::remove(&mut manifest, "/spec", &["replicas"]);
                shaping_secrets.extend(is_for_a_secret.then(|| id.clone()));
                sides.entry(id).or_default()[side] = manifest;
            }
        }
    }
    for (object, [before, after]) in sides.into_iter().filter(|(_, [old, new])| old != new) {
        let (mut before, mut after) = masked(&object, Some(before), Some(after));
        if shaping_secrets.contains(&object) && object.kind.ends_with("OverridePolicy") {
            [&mut before, &mut after].into_iter().for_each(mask_values);
        }
        diff.changes.push(ObjectChange { object, before, after });
    }
    Ok(diff)
}

/// A revision's snapshots, each with whether it goes into a Secret.
async fn snapshots(
    hub: &Client,
    rollout: &Rollout,
    number: u32,
) -> Result<BTreeMap<SnapshotReference, bool>> {
    let mut all = BTreeMap::new();
    if number == 0 {
        return Ok(all);
    }
    let found =
        hub.of::<RolloutRevision>().get(rollout.home(), &rollout.revision_name(number)).await;
    let revision: RolloutRevision =
        found?.ok_or_else(|| Error::NotFound(format!("revision {number} of {rollout}")))?;
    for entry in revision.spec.objects {
        for snapshot in entry.overrides.into_iter().chain([entry.snapshot]) {
            *all.entry(snapshot).or_default() |= entry.object.group_kind() == ("", "Secret");
        }
    }
    Ok(all)
}

fn mask_values(rules: &mut Value) {
    match rules {
        Value::Array(items) => items.iter_mut().for_each(mask_values),
        Value::Object(fields) => {
            fields.values_mut().for_each(mask_values);
            fields.entry("value").and_modify(|value| *value = "***".into());
        }
        _ => {}
    }
}
