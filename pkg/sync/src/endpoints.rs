//! A member's part in sharing a Service: collecting its EndpointSlices into the status of a Work that
//! asks for them, and knowing those that it got from other clusters.

use std::{collections::HashMap, sync::Arc};

use flotilla_api::{
    MetaExt, Work,
    condition::{self, APPLIED, Condition, IN_SYNC},
    endpoints::{CollectedSlice, DISPATCHED, IMPORTED, MANAGED_BY, MAX_SLICES, SERVICE_NAME},
    keys::{annotation, label},
    size,
    work::{ManifestIdentifier, ManifestStatus},
};
use flotilla_control::{Client, Error, Key, Query, Resource, Store, Watch};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    ExecutionSpace,
    copies::Copies,
    ownership::{Owner, owner},
    problem::Problem,
};

pub struct EndpointCollector {
    member: Client,
    space: Arc<ExecutionSpace>,
    /// By Work.
    watches: Mutex<HashMap<Key, Watch<CollectedSlice>>>,
}

impl EndpointCollector {
    pub fn new(member: Client, space: Arc<ExecutionSpace>) -> Self {
        Self { member, space, watches: Mutex::default() }
    }

    pub fn forget(&self, work: &Key) {
        self.watches.lock().remove(work);
    }

    /// After a failure the status keeps the last slices, which are more likely right than none.
    pub async fn report(&self, work: &Work, service: (&str, &str)) -> Result<(), Problem> {
        let store = self.watch(Key::of(&work.metadata), service);
        let listed = store.try_synced().await;
        if self.space.is_cut_off() || matches!(listed, Err(Error::Unreachable(_))) {
            return listed.map_err(Problem::of("the EndpointSlices"));
        }
        let slices = Vec::from_iter(store.all().into_iter().map(Arc::unwrap_or_clone));
        let mut status = work.status.clone().unwrap_or_default();
        let failure = |why: String| Condition::new(APPLIED, false, "AppliedFailed", why);
        let applied = match &listed {
            Err(error) => failure(format!("cannot list the EndpointSlices: {error}")),
            Ok(()) if slices.len() > MAX_SLICES => {
                failure(format!("it has more than {MAX_SLICES} EndpointSlices"))
            }
            Ok(()) if size::stored_bytes(&slices) > MAX_BYTES => {
                failure(format!("its EndpointSlices take more than {} KiB", MAX_BYTES >> 10))
            }
            Ok(()) => {
                status.endpoint_slices = Some(slices);
                // A restore from a backup sets this, until the member has been read.
                condition::set_failure(&mut status.conditions, IN_SYNC, None);
                Condition::new(APPLIED, true, "AppliedSuccessful", "the endpoints are watched")
            }
        };
        let observed_generation = work.metadata.generation;
        condition::set(&mut status.conditions, Condition { observed_generation, ..applied });
        if work.status.as_ref() != Some(&status) {
            let written = self.space.hub.works.replace_status(&work.metadata, &status).await;
            written.map_err(Problem::of("the Work's status"))?;
        }
        listed.map_err(Problem::of("the EndpointSlices"))
    }

    fn watch(&self, work: Key, (namespace, name): (&str, &str)) -> Arc<Store<CollectedSlice>> {
        let start = || {
            // Collecting what a hub delivered would send endpoints round in a loop.
            let labels =
                format!("{SERVICE_NAME}={name},{MANAGED_BY} notin ({DISPATCHED},{IMPORTED})");
            let query = Query { labels, ..Query::namespace(namespace) };
            let store = Store::new(self.member.of::<EndpointSlice>(), query, decode);
            let (queue, work) = (self.space.queue.clone(), work.clone());
            store.on_change(move |change| {
                if change.old != change.new {
                    queue.add(work.clone());
                }
            });
            Watch::start(store)
        };
        self.watches.lock().entry(work.clone()).or_insert_with(start).store.clone()
    }
}

/// Whether `live` is the slice that Karmada delivered in place of this Work.
pub fn is_karmadas_delivery(live: &Value, work: &Work) -> bool {
    let provider = work.metadata.annotation(annotation::PROVISION_CLUSTER);
    provider
        .is_some_and(|own| live["metadata"]["annotations"][annotation::PROVISION_CLUSTER] == own)
}

/// The slices that a Work has delivered. It changes so often that its status may never have named one.
pub async fn delivered(
    copies: &Copies,
    hub: &str,
    work: &Work,
) -> Result<Vec<ManifestStatus>, Problem> {
    let Some(namespace) = work
        .metadata
        .label(label::ENDPOINTS_NAMESPACE)
        .filter(|_| work.collected_service().is_none())
    else {
        return Ok(Vec::new());
    };
    let (resource, mut found) = (Resource::of::<EndpointSlice>(), Vec::new());
    let store = copies.watch(&resource, Some(namespace));
    store.try_synced().await.map_err(Problem::of("the EndpointSlices"))?;
    store.for_each(namespace, |key, slice| {
        if owner(slice, hub, work) == Owner::ThisWork {
            let identifier = ManifestIdentifier {
                ordinal: 0,
                group: Some(resource.group().into()),
                version: resource.version().into(),
                resource: resource.plural.clone(),
                kind: resource.kind.clone(),
                namespace: Some(namespace.into()),
                name: key.name.clone(),
            };
            found.push(ManifestStatus { identifier, ..ManifestStatus::default() });
        }
    });
    Ok(found)
}

/// About 8,000 endpoints. The Work that delivers them must fit in etcd too.
const MAX_BYTES: usize = 1 << 20;

fn decode(mut slice: Value) -> serde_json::Result<CollectedSlice> {
    slice["name"] = slice["metadata"]["name"].take();
    serde_json::from_value(slice)
}
