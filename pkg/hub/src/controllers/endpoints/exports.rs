//! The hub's EndpointSlices of an exported Service. They follow a ServiceImport as its dependencies.

use std::sync::Arc;

use flotilla_api::{
    MetaExt, ObjectId,
    endpoints::{IMPORTED, MANAGED_BY, SERVICE_NAME},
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
        let id = ObjectId::new("v1", "Service", Some(&service.namespace), &service.name);
        let mut stale = self.store.about(&id);
        stale.retain(|old| {
            let name = old.metadata.name();
            let is_from = |cluster: &str| name.starts_with(&format!("imported-{cluster}-"));
            !old.metadata.is_deleting()
                && !old.metadata.is_migrating()
                && wanted.iter().all(|new| new.metadata.name() != name)
                && !exporters.iter().any(|(cluster, known)| known.is_none() && is_from(cluster))
        });
        all(wanted.into_iter().map(|new| self.write(new)).collect()).await?;
        all(stale.iter().map(|old| self.store.delete(&old.metadata)).collect()).await.map(drop)
    }

    async fn write(&self, new: EndpointSlice) -> Result<()> {
        let Some(old) = self.store.get(&Key::of(&new.metadata)) else {
            return match self.store.create(&new).await {
                Err(error) if error.is_namespace_terminating() => Ok(()),
                created => created.map(drop),
            };
        };
        // The apiserver returns null for an empty list.
        let content =
            |own: &EndpointSlice| (own.endpoints.clone(), own.ports.clone().unwrap_or_default());
        if content(&old) != content(&new) && !old.metadata.is_deleting() {
            self.store.update(&EndpointSlice { metadata: old.metadata.clone(), ..new }).await?;
        }
        Ok(())
    }
}
