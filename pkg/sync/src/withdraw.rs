//! Taking one object out of the member, or leaving it there unmanaged.

use std::time::Duration;

use flotilla_api::{
    Cluster, MetaExt, ObjectId, Work,
    condition::{IN_SYNC, RESTORED},
    keys::annotation,
};
use flotilla_control::{Error, Key, Requeue, discovery::Catalog};
use flotilla_interpreter::order;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tracing::info;

use crate::{
    Member, fields,
    observed::Observed,
    occupants,
    ownership::{self, Owner},
    place::Failure,
};

/// How long a Namespace or CRD waits for the hub to withdraw the Works inside it too.
const CONTENTS_PATIENCE: SignedDuration = SignedDuration::from_secs(30);
const CONTENTS_POLL: Duration = Duration::from_millis(250);
const STUCK_CONTENTS_POLL: Duration = Duration::from_secs(10);

/// Whether a Work's deletion is somebody's wish. One that the hub made may be lost by accident, so
/// it needs the hub's word.
pub fn is_wished(work: &Work, cluster: Option<&Cluster>) -> bool {
    match cluster.filter(|cluster| cluster.is_leaving()) {
        // A member that leaves unready keeps all that it has, even if it has begun to answer again.
        Some(leaving) => leaving.is_ready(),
        None => work.template_uid().is_none() || work.is_withdrawn(),
    }
}

impl Member {
    /// Returns when to come back if the object must wait for others, or others for it.
    pub(crate) async fn withdraw(
        &self,
        work: &Work,
        id: &ObjectId,
        catalog: &Catalog,
    ) -> Result<Requeue, Failure> {
        self.repairs.forget(id);
        let Some(served) = catalog.preferred(&id.group, &id.kind) else {
            let unknown =
                Failure::NotServed { api_version: id.group.clone(), kind: id.kind.clone() };
            return if catalog.lacks(&id.group, &id.kind) { Ok(None) } else { Err(unknown) };
        };
        if served.resource.is_namespaced != id.namespace.is_some() {
            return Ok(None);
        }
        let (api, key) = (self.client.api(served.resource.clone()), Key::from(id));
        let live = match api.get::<Value>(&key.namespace, &key.name).await {
            Ok(Some(live)) => live,
            Ok(None) | Err(Error::Name(_)) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        let seen = Observed::decode(live.clone()).map_err(Error::from)?;
        if ownership::owner(&seen, &self.hub.id, work) != Owner::ThisWork
            && !ownership::is_inherited(&live, work)
        {
            return Ok(None);
        }
        if may_be_later_than_backup(work, &seen) {
            info!(object = %id, "left in the member, which may be ahead of the restored hub");
            return Ok(None);
        }
        let poll =
            Some(if is_recently_deleted(work) { CONTENTS_POLL } else { STUCK_CONTENTS_POLL });
        // An operator needs the object's Secrets until it has cleared up, and the Work holds them.
        let is_awaited = work.metadata.annotation(annotation::AWAIT_REMOVAL).is_some();
        let until_gone = poll.filter(|_| is_awaited || !work.prerequisites().is_empty());
        if seen.is_deleting {
            return Ok(until_gone);
        }
        let mut reason_to_keep = self.wish_to_keep(work).map(String::from);
        if reason_to_keep.is_none() && self.has_departing_dependent(id) {
            return Ok(poll);
        }
        if reason_to_keep.is_none() && (id.is_namespace() || id.is_crd()) {
            if self.awaits_contents(work, id, &live) {
                return Ok(poll);
            }
            reason_to_keep = occupants::reason_to_keep(&self.client, id).await?;
        }
        if let Some(reason) = reason_to_keep {
            let mut patch = ownership::unmarking_patch();
            patch["metadata"]["managedFields"] = fields::released(&live).into();
            api.patch(&seen.identity(), patch).await?;
            info!(object = %id, reason, "left in the member, unmanaged");
            Ok(None)
        } else {
            api.delete(&seen.identity()).await?;
            info!(object = %id, reason = work.metadata.annotation(annotation::WITHDRAW), "deleted from the member");
            Ok(until_gone)
        }
    }

    fn wish_to_keep(&self, work: &Work) -> Option<&'static str> {
        if work.spec.preserve_resources_on_deletion == Some(true) {
            return Some("preserveResourcesOnDeletion is set");
        }
        match self.hub.clusters.get(&self.cluster) {
            None => Some("the cluster is no longer a member"),
            // The hub's own plumbing is not among the resources that a user means to keep.
            Some(_) if work.is_plumbing() => None,
            Some(cluster) => (cluster.is_leaving()
                && cluster.metadata.annotation(annotation::KEEP_RESOURCES) == Some("true"))
            .then_some("the cluster leaves with its resources"),
        }
    }

    /// Whether other Works have objects in `container` that are about to go.
    fn awaits_contents(&self, work: &Work, container: &ObjectId, live: &Value) -> bool {
        let mut contents = self.hub.works.subjects_in(&self.namespace);
        contents.retain(|(_, id)| {
            order::is_inside(id, container)
                && (container.is_namespace() || live["spec"]["names"]["kind"] == id.kind)
        });
        let keys = contents.into_iter().map(|(key, _)| key);
        let mut others = keys
            .filter(|key| key.name != work.metadata.name())
            .filter_map(|key| self.hub.works.get(&key));
        others.any(|other| {
            is_recently_deleted(work)
                || (work.metadata.is_deleting()
                    && other.metadata.is_deleting()
                    && !holds_container(&other))
        })
    }
}

/// A deletion that the backup holds may have been taken back since, and a copy of another template
/// is one that the restored hub never knew.
fn may_be_later_than_backup(work: &Work, copy: &Observed) -> bool {
    work.is_unverified()
        || (work.condition(IN_SYNC).is_some_and(|it| it.reason == RESTORED)
            && copy.marks.template_uid.as_deref() != work.template_uid())
}

fn is_recently_deleted(work: &Work) -> bool {
    work.metadata
        .deletion_timestamp
        .as_ref()
        .is_some_and(|time| Timestamp::now().duration_since(time.0) < CONTENTS_PATIENCE)
}

/// Two Works that each hold a container of the other's objects must not wait for each other.
fn holds_container(work: &Work) -> bool {
    work.subjects().iter().any(|id| id.is_namespace() || id.is_crd())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn work(annotations: &[&str]) -> Work {
        let mut work = Work::default();
        annotations.iter().for_each(|key| work.metadata.set_annotation(key, Some("set")));
        work
    }

    fn cluster(is_leaving: bool, ready: &str) -> Cluster {
        let time = "2026-01-01T00:00:00Z";
        serde_json::from_value(json!({
            "metadata": {"deletionTimestamp": is_leaving.then_some(time)},
            "spec": {"syncMode": "Push"},
            "status": {"conditions": [
                {"type": "Ready", "status": ready, "reason": "", "message": "", "lastTransitionTime": time},
            ]},
        }))
        .unwrap()
    }

    #[test]
    fn only_a_deletion_that_somebody_meant_reaches_the_member() {
        let (by_hand, lost) = (work(&[]), work(&[annotation::TEMPLATE_UID]));
        let withdrawn = work(&[annotation::TEMPLATE_UID, annotation::WITHDRAW]);
        for (cluster, expected) in [
            (cluster(false, "True"), [true, false, true]),
            (cluster(false, "False"), [true, false, true]),
            (cluster(true, "True"), [true, true, true]),
            (cluster(true, "False"), [false, false, false]),
        ] {
            let wished = [&by_hand, &lost, &withdrawn].map(|work| is_wished(work, Some(&cluster)));
            assert_eq!(wished, expected, "{cluster:?}");
        }
    }
}
