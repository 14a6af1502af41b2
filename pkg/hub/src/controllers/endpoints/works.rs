//! The Works that collect a Service's endpoints in its providers, and deliver them to its consumers.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use flotilla_api::{
    MetaExt, RawObject, Work,
    condition::{self, IN_SYNC},
    keys::{annotation, label},
    names,
    work::{WorkSpec, Workload},
};
use flotilla_control::{Change, Key, Result, Store};
use parking_lot::Mutex;

use crate::{
    Manager,
    state::{WorkWriter, new_work_metadata, work_writer::all},
};

/// A Work that should exist.
pub struct Wanted {
    key: Key,
    annotation: (&'static str, String),
    /// `None` while they are unknown.
    manifests: Option<Vec<RawObject>>,
}

/// No part of these names can hold a dot, and no template's Work has their endings. So they are unique.
fn collector_key(service: &Key, provider: &str) -> Key {
    let name = format!("{}.{}.endpoints", service.name, service.namespace);
    Key::new(&names::execution_namespace(provider), &name)
}

fn delivery_key(service: &Key, provider: &str, consumer: &str) -> Key {
    let name = format!("{}.{}.{provider}.slices", service.name, service.namespace);
    Key::new(&names::execution_namespace(consumer), &name)
}

pub fn collector(service: &Key, provider: &str) -> Wanted {
    let annotation = (annotation::COLLECT_ENDPOINTS, service.to_string());
    Wanted { key: collector_key(service, provider), annotation, manifests: Some(Vec::new()) }
}

pub fn delivery(
    service: &Key,
    provider: &str,
    consumer: &str,
    manifests: Option<Vec<RawObject>>,
) -> Wanted {
    let annotation = (annotation::PROVISION_CLUSTER, provider.into());
    Wanted { key: delivery_key(service, provider, consumer), annotation, manifests }
}

pub fn has_endpoints(delivery: &Work) -> bool {
    let mut slices = delivery.spec.workload.manifests.iter();
    slices.any(|slice| !slice.to_value()["endpoints"][0].is_null())
}

pub struct EndpointWorks {
    store: Arc<Store<Work>>,
    writer: Arc<WorkWriter>,
    by_service: Mutex<BTreeMap<Key, BTreeSet<Key>>>,
}

impl EndpointWorks {
    pub fn new(manager: &mut Manager) -> Self {
        Self { store: manager.store(), writer: manager.shared(), by_service: Mutex::default() }
    }

    /// Records a change. Returns the Service, if the Work is one of these.
    pub fn index(&self, change: &Change<Work>) -> Option<Key> {
        let metadata = &change.versions().next()?.metadata;
        let namespace = metadata.label(label::ENDPOINTS_NAMESPACE)?;
        let service = Key::new(namespace, metadata.label(label::ENDPOINTS_NAME)?);
        let mut index = self.by_service.lock();
        let works = index.entry(service.clone()).or_default();
        // Listeners may hear of two changes in the other order, so the store decides.
        match self.store.get(&change.key) {
            Some(_) => works.insert(change.key.clone()),
            None => works.remove(&change.key),
        };
        if works.is_empty() {
            index.remove(&service);
        }
        Some(service)
    }

    pub fn services(&self) -> Vec<Key> {
        self.by_service.lock().keys().cloned().collect()
    }

    pub fn collector(&self, service: &Key, provider: &str) -> Option<Arc<Work>> {
        self.store.get(&collector_key(service, provider)).filter(|own| !own.metadata.is_deleting())
    }

    pub fn delivery(&self, service: &Key, provider: &str, consumer: &str) -> Option<Arc<Work>> {
        self.store.get(&delivery_key(service, provider, consumer))
    }

    /// Writes the Service's `wanted` Works, and deletes its others.
    pub async fn sync(&self, service: &Key, wanted: Vec<Wanted>) -> Result<()> {
        let mut wanted =
            BTreeMap::from_iter(wanted.into_iter().map(|own| (own.key.clone(), Some(own))));
        for key in self.by_service.lock().get(service).into_iter().flatten() {
            wanted.entry(key.clone()).or_default();
        }
        let writes = wanted.into_iter().map(|(key, wanted)| self.write(service, key, wanted));
        all(writes.collect()).await.map(drop)
    }

    async fn write(&self, service: &Key, key: Key, wanted: Option<Wanted>) -> Result<()> {
        let old = self.store.get(&key);
        if old.as_ref().is_some_and(|old| old.metadata.is_deleting()) {
            return Ok(());
        }
        let Some(Wanted { annotation: (name, value), manifests, .. }) = wanted else {
            return match old {
                Some(old) => self.store.delete(&old.metadata).await,
                None => Ok(()),
            };
        };
        let Some(manifests) = manifests else { return Ok(()) };
        let spec = WorkSpec { workload: Workload { manifests }, ..WorkSpec::default() };
        match old {
            Some(old) if old.spec != spec => {
                self.store
                    .update(&Work { metadata: old.metadata.clone(), spec, status: None })
                    .await?;
            }
            // What the backup held is confirmed, so the consumer must get it.
            Some(old) if old.is_unverified() && old.collected_service().is_none() => {
                let mut status = old.status.clone().unwrap_or_default();
                condition::set_failure(&mut status.conditions, IN_SYNC, None);
                self.store.replace_status(&old.metadata, &status).await?;
            }
            Some(_) => {}
            None => {
                let cluster = names::cluster_of(&key.namespace).unwrap_or_default();
                let mut metadata = new_work_metadata(cluster, key.name.clone());
                metadata.set_label(label::ENDPOINTS_NAMESPACE, Some(&service.namespace));
                metadata.set_label(label::ENDPOINTS_NAME, Some(&service.name));
                metadata.set_annotation(name, Some(&value));
                let work = Work { metadata, spec, status: None };
                if self.writer.has_namespace_for(&work) {
                    self.store.create(&work).await?;
                }
            }
        }
        Ok(())
    }
}
