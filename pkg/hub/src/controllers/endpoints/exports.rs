//! The hub's EndpointSlices of an exported Service. They follow a ServiceImport as its dependencies.

use std::sync::Arc;

use flotilla_api::{
    MetaExt, ObjectId,
    endpoints::{IMPORTED, MANAGED_BY, SERVICE_NAME},
    keys::annotation,
    names,
};
use flotilla_control::{Key, Query, Result, Store, typed};
use flotilla_planner::endpoints::Provided;
use k8s_openapi::api::discovery::v1::EndpointSlice;

use crate::{Manager, state::work_writer::all};

pub struct ImportedSlices {
    /// Indexed by the exported Service.
    pub store: Arc<Store<EndpointSlice>>,
}

fn exported_service(slice: &EndpointSlice) -> Vec<ObjectId> {
    let derived = slice.metadata.label(SERVICE_NAME);
    let name = derived.and_then(|name| name.strip_prefix(&names::derived_service("")));
    Vec::from_iter(
        name.map(|name| ObjectId::new("v1", "Service", Some(slice.metadata.namespace()), name)),
    )
}

/// A slice that Karmada wrote has its exporter only in its name.
fn is_from(EndpointSlice { metadata, .. }: &EndpointSlice, cluster: &str) -> bool {
    match metadata.annotation(annotation::PROVISION_CLUSTER) {
        Some(exporter) => exporter == cluster,
        None => metadata.name().starts_with(&format!("imported-{cluster}-")),
    }
}

impl ImportedSlices {
    pub fn new(manager: &mut Manager) -> Self {
        let query = Query { labels: format!("{MANAGED_BY}={IMPORTED}"), ..Query::default() };
        let store = Store::new(manager.client.of::<EndpointSlice>(), query, typed);
        Self { store: manager.watch(store.indexed_by(exported_service)) }
    }

    /// `exporters` has each cluster's slices, if they are known.
    pub async fn sync(
        &self,
        service: &Key,
        exporters: Vec<(&str, Option<Provided<'_>>)>,
    ) -> Result<()> {
        let manifests = exporters.iter().flat_map(|(_, known)| known).flat_map(Provided::imported);
        let wanted =
            manifests.map(serde_json::from_value).collect::<Result<Vec<EndpointSlice>, _>>()?;
        let mut stale = self.of(service);
        stale.retain(|old| {
            !old.metadata.is_deleting()
                && !old.metadata.is_migrating()
                && wanted.iter().all(|new| new.metadata.name != old.metadata.name)
                && !exporters
                    .iter()
                    .any(|(cluster, known)| known.is_none() && is_from(old, cluster))
        });
        let written = all(wanted.into_iter().map(|new| self.write(new)).collect()).await;
        all(stale.iter().map(|old| self.store.delete(&old.metadata)).collect()).await?;
        written.map(drop)
    }

    pub fn has_endpoints(&self, service: &Key, exporter: &str) -> bool {
        self.of(service).iter().any(|own| is_from(own, exporter) && !own.endpoints.is_empty())
    }

    fn of(&self, service: &Key) -> Vec<Arc<EndpointSlice>> {
        self.store.about(&ObjectId::new("v1", "Service", Some(&service.namespace), &service.name))
    }

    async fn write(&self, new: EndpointSlice) -> Result<()> {
        let Some(old) = self.store.get(&Key::of(&new.metadata)) else {
            return match self.store.create(&new).await {
                Err(error) if error.is_namespace_terminating() => Ok(()),
                created => created.map(drop),
            };
        };
        // `eu` could name a slice so that it gets the name of one from `eu-west`.
        let exporter = new.metadata.annotation(annotation::PROVISION_CLUSTER).unwrap_or_default();
        if !is_from(&old, exporter) || exported_service(&old) != exported_service(&new) {
            return Ok(());
        }
        // The apiserver returns null for an empty list.
        let content =
            |own: &EndpointSlice| (own.endpoints.clone(), own.ports.clone().unwrap_or_default());
        if content(&old) != content(&new) && !old.metadata.is_deleting() {
            self.store.update(&EndpointSlice { metadata: old.metadata.clone(), ..new }).await?;
        }
        Ok(())
    }
}
