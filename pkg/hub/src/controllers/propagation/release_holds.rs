//! Holding back a Helm release's objects until Helm has written its policies too.
//!
//! Helm writes the policies last. A new tag that left at once would roll out under the old
//! override, and again under the new one.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use flotilla_api::MetaExt;
use flotilla_control::{Key, Result};
use flotilla_planner::{Template, View, WorkChanges};
use flotilla_policy::{Override, Policy, helm};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::ObjectMeta, jiff::Timestamp};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Manager, defaults, helm_release, state::PendingReleases};

/// Helm may have been killed, or a webhook may have changed what it wrote.
const MAX_HOLD: Duration = Duration::from_secs(30);

pub struct ReleaseHolds {
    pending: Arc<PendingReleases>,
    /// By the Secret's key.
    read: Arc<Mutex<HashMap<Key, Arc<Release>>>>,
}

/// A release that is pending, and the policies that it is to have.
pub struct Release {
    /// Its namespace and name.
    owner: Key,
    began: Option<Timestamp>,
    policies: Vec<Policy>,
    overrides: Vec<Override>,
    rollouts: Vec<Key>,
    held_since: OnceLock<Instant>,
}

impl ReleaseHolds {
    pub fn new(manager: &mut Manager) -> Self {
        let holds = Self { pending: manager.shared(), read: Arc::default() };
        let read = holds.read.clone();
        holds.pending.secrets.on_change(move |change| drop(read.lock().remove(&change.key)));
        holds
    }

    /// The pending release that a template belongs to. Hooks belong to none.
    pub async fn of(&self, template: &Template) -> Result<Option<Arc<Release>>> {
        let Some(owner) = owner(&template.metadata) else { return Ok(None) };
        let mut secrets = self.pending.secrets.in_namespace(&owner.namespace);
        secrets.retain(|secret| {
            secret.metadata.label("name") == Some(&owner.name)
                && secret.metadata.label("status") != Some("uninstalling")
        });
        let latest = secrets.iter().max_by_key(|secret| &secret.metadata.creation_timestamp);
        let Some(key) = latest.map(|secret| Key::of(&secret.metadata)) else { return Ok(None) };
        if let Some(known) = self.read.lock().get(&key) {
            return Ok(Some(known.clone()));
        }
        let secret = self.pending.secrets.api().get::<Value>(&key.namespace, &key.name).await?;
        let Some(release) = secret.map(|secret| {
            let began = secret["metadata"]["creationTimestamp"].as_str();
            let began = began.and_then(|at| at.parse().ok());
            let rollouts = helm_release::rollouts(&secret);
            Release { rollouts, ..Release::new(owner, began, helm_release::policies(&secret)) }
        }) else {
            return Ok(None);
        };
        let mut read = self.read.lock();
        let is_pending = self.pending.secrets.get(&key).is_some();
        Ok(is_pending.then(|| read.entry(key).or_insert(Arc::new(release)).clone()))
    }
}

fn owner(object: &ObjectMeta) -> Option<Key> {
    let name = object.annotation("meta.helm.sh/release-name").filter(|_| !helm::is_hook(object))?;
    Some(Key::new(object.annotation("meta.helm.sh/release-namespace")?, name))
}

impl Release {
    fn new(owner: Key, began: Option<Timestamp>, policies: Vec<Value>) -> Self {
        let (overrides, policies): (Vec<_>, Vec<_>) =
            policies.into_iter().partition(helm_release::is_override);
        let as_stored = |object: &Value| {
            let mut policy = Override::deserialize(object).ok()?;
            defaults::selectors(&mut policy.spec.resource_selectors, &policy.metadata.namespace);
            Some(policy)
        };
        Self {
            owner,
            began,
            policies: policies
                .iter()
                .filter_map(|object| Policy::deserialize(object).ok())
                .collect(),
            overrides: overrides.iter().filter_map(as_stored).collect(),
            rollouts: Vec::new(),
            held_since: OnceLock::new(),
        }
    }

    /// Whether these changes may come from the release. A failover's new copy need not wait.
    pub fn concerns(&self, template: &Template, changes: &WorkChanges) -> bool {
        changes.edit_a_manifest()
            || (!changes.writes.is_empty() && template.edited_at >= self.began)
    }

    /// Whether Helm has yet to write one of its policies, or to delete an override that it dropped.
    pub fn is_being_written(&self, view: &dyn View) -> bool {
        let has_policy = |new: &Policy| {
            view.policies_over(new.metadata.namespace()).iter().any(|stored| {
                Key::of(&stored.metadata) == Key::of(&new.metadata)
                    && includes(&json!(stored.spec), &json!(new.spec))
            })
        };
        let has_override = |new: &Override| {
            view.overrides_over(new.metadata.namespace()).iter().any(|stored| {
                Key::of(&stored.metadata) == Key::of(&new.metadata) && stored.spec == new.spec
            })
        };
        let is_dropped = |stored: &Arc<Override>| {
            owner(&stored.metadata).as_ref() == Some(&self.owner)
                && !helm::is_kept(&stored.metadata)
                && self
                    .overrides
                    .iter()
                    .all(|new| Key::of(&new.metadata) != Key::of(&stored.metadata))
        };
        let has_rollout = |key: &Key| {
            view.rollouts_over(&key.namespace).iter().any(|own| Key::of(&own.metadata) == *key)
        };
        !self.policies.iter().all(has_policy)
            || !self.rollouts.iter().all(has_rollout)
            || !self.overrides.iter().all(has_override)
            || view.overrides_over(&self.owner.namespace).iter().any(is_dropped)
    }

    /// False once the release has held objects back for too long.
    pub fn may_hold(&self, now: Instant) -> bool {
        now.duration_since(*self.held_since.get_or_init(|| now)) < MAX_HOLD
    }
}

/// Whether `stored` is `written` with defaults filled in.
fn includes(stored: &Value, written: &Value) -> bool {
    match (stored, written) {
        (_, Value::Object(fields)) => {
            fields.iter().all(|(key, value)| includes(&stored[key], value))
        }
        (Value::Array(own), Value::Array(items)) => {
            own.len() == items.len() && own.iter().zip(items).all(|(own, item)| includes(own, item))
        }
        _ => stored == written || written == "",
    }
}

#[cfg(test)]
mod tests {
    use flotilla_planner::Snapshot;

    use super::*;

    fn override_of(release: &str, name: &str, tag: &str) -> Value {
        let annotations =
            json!({"meta.helm.sh/release-name": release, "meta.helm.sh/release-namespace": "shop"});
        let retag = json!({"component": "Tag", "operator": "replace", "value": tag});
        json!({
            "kind": "OverridePolicy",
            "metadata": {"namespace": "shop", "name": name, "annotations": annotations},
            "spec": {"overrideRules": [{"overriders": {"imageOverrider": [retag]}}]},
        })
    }

    #[test]
    fn a_release_holds_until_its_overrides_are_written_and_the_dropped_ones_are_gone() {
        let new = override_of("web", "site", "2");
        let release = Release::new(Key::new("shop", "web"), None, vec![new.clone()]);
        for (stored, is_being_written) in [
            (vec![], true),
            (vec![override_of("web", "site", "1")], true),
            (vec![new.clone(), override_of("web", "dropped", "1")], true),
            (vec![new.clone(), override_of("db", "theirs", "1")], false),
            (vec![new], false),
        ] {
            let mut hub = Snapshot::default();
            hub.overrides
                .extend(stored.iter().map(|own| Override::deserialize(own).unwrap().into()));
            assert_eq!(release.is_being_written(&hub), is_being_written, "{stored:?}");
        }
    }

    #[test]
    fn a_release_that_helm_never_finishes_stops_holding() {
        let (release, start) =
            (Release::new(Key::new("shop", "web"), None, vec![]), Instant::now());
        let holds = [0, 29, 30].map(|age| release.may_hold(start + Duration::from_secs(age)));
        assert_eq!(holds, [true, true, false]);
    }
}
