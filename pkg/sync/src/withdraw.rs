//! Taking one object out of the member, or leaving it there unmanaged.

use std::time::Duration;

use flotilla_api::{
    Cluster, MetaExt, ObjectId, Work,
    condition::{HOLDS_DATA, IN_SYNC, RESTORED, WITHDRAWN},
    keys::annotation,
};
use flotilla_control::{Client, Error, Key, discovery::Catalog};
use flotilla_interpreter::order;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tracing::info;

use crate::{
    ExecutionSpace,
    data::DataOwners,
    fields,
    observed::Observed,
    occupants::{self, Contents},
    ownership::{self, Owner},
    prerequisites,
    problem::Failure,
    repairs::Repairs,
};

/// How long a Namespace or CRD waits for the hub to withdraw the Works inside it too.
const CONTENTS_TIMEOUT: SignedDuration = SignedDuration::from_secs(30);
const CONTENTS_POLL: Duration = Duration::from_millis(250);
const STUCK_CONTENTS_POLL: Duration = Duration::from_secs(10);

/// Whether a Work's deletion is intended. A Work that the hub made may be deleted by accident, so
/// it needs the hub's confirmation: the withdraw annotation.
pub fn is_intended(work: &Work, cluster: Option<&Cluster>) -> bool {
    match cluster.filter(|cluster| cluster.is_leaving()) {
        // A member that leaves unready keeps all that it has, even if it has begun to answer again.
        Some(leaving) => leaving.is_ready(),
        None => work.template_uid().is_none() || work.is_withdrawn(),
    }
}

/// What became of one object.
pub enum Withdrawal {
    Done,
    /// The deletion must be ordered with others. Holds the requeue delay.
    Pending(Duration),
    /// The object holds data, and its template was not deleted. Holds the reason.
    Retained(String),
}

/// Whether data may go: the hub or a user says so, or a hand-written Work no longer names it.
fn may_delete_data(work: &Work) -> bool {
    work.is_purged() || (work.template_uid().is_none() && !work.metadata.is_deleting())
}

/// Deletes the member's objects, unless they are to stay.
pub struct Deleter<'a> {
    pub space: &'a ExecutionSpace,
    pub member: &'a Client,
    pub data: &'a DataOwners,
    pub repairs: &'a Repairs,
}

impl Deleter<'_> {
    /// Every deletion in a member is made here.
    pub async fn withdraw(
        &self,
        work: &Work,
        id: &ObjectId,
        catalog: &Catalog,
    ) -> Result<Withdrawal, Failure> {
        self.repairs.forget(id);
        let Some(served) = catalog.preferred(&id.group, &id.kind) else {
            if catalog.lacks(&id.group, &id.kind) {
                return Ok(Withdrawal::Done);
            }
            let api_version = "any version that it lists".into();
            return Err(Failure::NotServed { api_version, kind: id.kind.clone() });
        };
        if served.resource.is_namespaced != id.namespace.is_some() {
            return Ok(Withdrawal::Done);
        }
        let (api, key) = (self.member.api(served.resource.clone()), Key::from(id));
        let live = match api.get::<Value>(&key.namespace, &key.name).await {
            Ok(Some(live)) => live,
            Ok(None) | Err(Error::Name(_)) => return Ok(Withdrawal::Done),
            Err(error) => return Err(error.into()),
        };
        let seen = Observed::decode(live.clone()).map_err(Error::from)?;
        if ownership::owner(&seen, &self.space.hub.id, work) != Owner::ThisWork
            && !ownership::is_inherited(&live, work)
        {
            return Ok(Withdrawal::Done);
        }
        if may_be_later_than_backup(work, &seen) {
            info!(object = %id, "left in the member, which may be ahead of the restored hub");
            return Ok(Withdrawal::Done);
        }
        let poll = if is_recently_deleted(work) { CONTENTS_POLL } else { STUCK_CONTENTS_POLL };
        // An operator needs the object's Secrets until it has cleaned up, and this Work keeps them in place.
        let is_awaited = work.metadata.annotation(annotation::AWAIT_REMOVAL).is_some();
        let until_gone = match is_awaited || !work.prerequisites().is_empty() {
            true => Withdrawal::Pending(poll),
            false => Withdrawal::Done,
        };
        if seen.is_deleting {
            return Ok(until_gone);
        }
        let mut release = ownership::release_patch();
        let mut reason_to_keep = self.reason_to_preserve(work).map(String::from);
        if reason_to_keep.is_none() && !may_delete_data(work) {
            // A retained object stays retained, even if its operator drops a finalizer for a while.
            let earlier = work.condition(WITHDRAWN).filter(|_| work.is_retained());
            let reason = match earlier {
                Some(retained) => Some(retained.message.clone()),
                None => self.data.read(id, &live).await?,
            };
            if let Some(reason) = reason {
                return Ok(Withdrawal::Retained(reason));
            }
        }
        if reason_to_keep.is_none() && prerequisites::has_departing_dependent(self.space, id) {
            return Ok(Withdrawal::Pending(poll));
        }
        if reason_to_keep.is_none() && (id.is_namespace() || id.is_crd()) {
            if self.awaits_contents(work, id, &live) {
                return Ok(Withdrawal::Pending(poll));
            }
            reason_to_keep = match occupants::find(self.member, id).await? {
                Contents::Empty => None,
                Contents::Occupied(reason) => Some(reason),
                // A cluster that leaves cannot wait for an API to be mended.
                Contents::Unknown(reason) if self.space.is_leaving() => Some(reason),
                Contents::Unknown(reason) => return Err(Failure::Unreadable(reason)),
            };
            // Nobody asked to release it, so keep the hub annotation: a later Work can adopt it.
            release["metadata"]["annotations"][annotation::HUB] = (*self.space.hub.id).into();
        }
        if let Some(reason) = reason_to_keep {
            release["metadata"]["managedFields"] = fields::released(&live).into();
            api.patch(&seen.identity(), release).await?;
            info!(object = %id, reason, "left in the member, unmanaged");
            Ok(Withdrawal::Done)
        } else {
            api.delete(&seen.identity()).await?;
            info!(object = %id, reason = work.metadata.annotation(annotation::WITHDRAW), "deleted from the member");
            Ok(until_gone)
        }
    }

    fn reason_to_preserve(&self, work: &Work) -> Option<&'static str> {
        if work.spec.preserve_resources_on_deletion == Some(true) {
            return Some("preserveResourcesOnDeletion is set");
        }
        match self.space.cluster() {
            None => Some("the cluster is no longer a member"),
            // The hub's system objects are not among the resources that a user means to keep.
            Some(_) if work.is_plumbing() => None,
            Some(cluster) => (cluster.is_leaving()
                && cluster.metadata.annotation(annotation::KEEP_RESOURCES) == Some("true"))
            .then_some("the cluster leaves with its resources"),
        }
    }

    /// Whether other Works have objects in `container` that are about to go.
    fn awaits_contents(&self, work: &Work, container: &ObjectId, live: &Value) -> bool {
        let mut contents = self.space.hub.works.subjects_in(&self.space.namespace);
        contents.retain(|(_, id)| {
            order::is_inside(id, container)
                && (container.is_namespace() || live["spec"]["names"]["kind"] == id.kind)
        });
        let keys = contents.into_iter().map(|(key, _)| key);
        let mut others = keys
            .filter(|key| key.name != work.metadata.name())
            .filter_map(|key| self.space.hub.works.get(&key))
            .filter(|other| !other.is_retained());
        others.any(|other| {
            is_recently_deleted(work)
                || (work.metadata.is_deleting()
                    && other.metadata.is_deleting()
                    && !holds_container(&other))
        })
    }
}

/// A deletion in the backup may have been undone since, and the restored hub never knew a copy of
/// another template. A retained copy was not being deleted, and stays listed.
fn may_be_later_than_backup(work: &Work, copy: &Observed) -> bool {
    let was_retained =
        work.condition(WITHDRAWN).is_some_and(|withdrawn| withdrawn.reason == HOLDS_DATA);
    (work.is_unverified() && !was_retained)
        || (work.condition(IN_SYNC).is_some_and(|in_sync| in_sync.reason == RESTORED)
            && copy.managed.template_uid.as_deref() != work.template_uid())
}

fn is_recently_deleted(work: &Work) -> bool {
    let deleted = work.metadata.deletion_timestamp.as_ref();
    deleted.is_some_and(|time| Timestamp::now().duration_since(time.0) < CONTENTS_TIMEOUT)
}

/// Two Works that each hold a container of the other's objects must not wait for each other.
fn holds_container(work: &Work) -> bool {
    work.subjects().iter().any(|id| id.is_namespace() || id.is_crd())
}

#[cfg(test)]
mod tests {
    use flotilla_api::{condition::Condition, work::WorkStatus};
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
        })).unwrap()
    }

    #[test]
    fn a_restore_lets_go_of_a_deletion_but_not_of_a_retained_copy() {
        let copy = Observed::decode(json!({"metadata": {"name": "db"}})).unwrap();
        let restored = Condition::new(IN_SYNC, false, RESTORED, "");
        let retained = Condition::new(WITHDRAWN, false, HOLDS_DATA, "");
        for (conditions, expected) in
            [(vec![restored.clone()], true), (vec![restored, retained], false)]
        {
            let status = Some(WorkStatus { conditions, ..WorkStatus::default() });
            let work = Work { status, ..Work::default() };
            assert_eq!(may_be_later_than_backup(&work, &copy), expected);
        }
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
            let intended =
                [&by_hand, &lost, &withdrawn].map(|work| is_intended(work, Some(&cluster)));
            assert_eq!(intended, expected, "{cluster:?}");
        }
    }
}
