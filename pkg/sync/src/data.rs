//! Telling whether a member's object holds data, by itself or through what it owns.

use std::sync::{Arc, OnceLock};

use flotilla_api::ObjectId;
use flotilla_control::{Api, Client, Error, Query, Store, Watch};
use flotilla_interpreter::data;
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::PersistentVolumeClaim};
use serde_json::Value;

use crate::{ExecutionSpace, observed::Observed};

const OWNS_CLAIMS: &str = "it owns volume claims";

/// The owners of the member's PersistentVolumeClaims and StatefulSets. They are watched once the
/// member has been given a custom resource.
pub struct DataOwners {
    member: Client,
    space: Arc<ExecutionSpace>,
    watches: OnceLock<[Watch<Vec<ObjectId>>; 2]>,
}

impl DataOwners {
    pub fn new(member: Client, space: Arc<ExecutionSpace>) -> Self {
        Self { member, space, watches: OnceLock::new() }
    }

    /// Why an object holds data, going by the caches. The hub reads this before it begins a move.
    pub fn cached(&self, id: &ObjectId, copy: &Observed) -> Option<String> {
        data::held_by(&copy.whole()).or_else(|| {
            let watches = data::is_custom(&id.group).then(|| self.watches())?;
            let owns = watches.iter().any(|watch| !watch.store.about(id).is_empty());
            owns.then(|| OWNS_CLAIMS.into())
        })
    }

    /// As [`cached`](Self::cached), but read from the member, for a deletion.
    pub async fn read(&self, id: &ObjectId, live: &Value) -> Result<Option<String>, Error> {
        let own = data::held_by(live);
        if own.is_some() || !data::is_custom(&id.group) {
            return Ok(own);
        }
        let query = Query::namespace(id.namespace.as_deref().unwrap_or_default());
        for api in self.owned_kinds() {
            if api.list::<Value>(&query).await?.iter().any(|owned| data::owners(owned).contains(id))
            {
                return Ok(Some(OWNS_CLAIMS.into()));
            }
        }
        Ok(None)
    }

    fn owned_kinds(&self) -> [Api; 2] {
        [self.member.of::<PersistentVolumeClaim>(), self.member.of::<StatefulSet>()]
    }

    fn watches(&self) -> &[Watch<Vec<ObjectId>>; 2] {
        let watch = |api| {
            let store = Store::new(api, Query::default(), |owned| Ok(data::owners(&owned)))
                .indexed_by(Vec::clone);
            let space = self.space.clone();
            store.on_change(move |change| {
                let owners = change.subjects.iter().filter(|_| change.old != change.new);
                for key in owners.flat_map(|owner| space.keys_about(owner)) {
                    space.queue.add_background(key);
                }
            });
            Watch::start(store)
        };
        self.watches.get_or_init(|| self.owned_kinds().map(watch))
    }
}
