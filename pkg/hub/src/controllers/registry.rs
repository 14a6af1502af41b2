//! Says in a ResourceRegistry's status what no member serves, and runs its export to OpenSearch.
//! Every replica's gateway reads the registries for itself.

use std::{collections::HashMap, sync::Arc, time::Duration};

use flotilla_api::{
    Cluster, MetaExt, ResourceRegistry,
    condition::{self, Condition, EXPORTED, READY},
    keys::secret::CA_BUNDLE,
    search::OpenSearch,
};
use flotilla_control::{Key, Reconciler, Requeue, Result, Store};
use flotilla_policy::affinity;
use flotilla_search::{Clients, Credentials, Exporter};
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;

use crate::{Manager, messages::first_few, state::standalone_works::alters_membership};

/// How soon a changed Secret, or a failing export, shows.
const EXPORT_POLL: Duration = Duration::from_secs(5);

struct RegistryController {
    clients: Clients,
    registries: Arc<Store<ResourceRegistry>>,
    clusters: Arc<Store<Cluster>>,
    /// Each with the addresses that it writes to.
    exporters: Mutex<HashMap<Key, (Vec<String>, Exporter)>>,
}

pub fn register(manager: &mut Manager) {
    let (registries, clusters) = (manager.store::<ResourceRegistry>(), manager.store::<Cluster>());
    let controller = RegistryController {
        clients: Clients {
            hub: manager.client.clone(),
            routes: manager.config.cluster_clients.routes(),
        },
        registries: registries.clone(),
        clusters: clusters.clone(),
        exporters: Mutex::default(),
    };
    manager.controller("registries", controller).reconciles(&registries).watches(
        &clusters,
        |this, change, queue| {
            for registry in this.registries.all() {
                if alters_membership(change)
                    || change
                        .update()
                        .is_some_and(|(old, new)| old.api_enablements() != new.api_enablements())
                {
                    queue.add(Key::of(&registry.metadata));
                }
            }
        },
    );
}

impl Reconciler for RegistryController {
    type Key = Key;

    async fn reconcile(&self, key: Key) -> Result<Requeue> {
        let Some(registry) = self.registries.get(&key) else {
            self.exporters.lock().remove(&key);
            return Ok(None);
        };
        let (clusters, mut status) =
            (self.clusters.all(), registry.status.clone().unwrap_or_default());
        let mut conditions = vec![readiness(&registry, &clusters)];
        let store =
            registry.spec.backend_store.as_ref().and_then(|store| store.open_search.as_ref());
        match store {
            Some(store) => {
                conditions.extend(self.export(&registry, store, &clusters).await?.map(|outcome| {
                    match outcome {
                        Ok(()) => Condition::new(
                            EXPORTED,
                            true,
                            EXPORTED,
                            "OpenSearch accepted the last write",
                        ),
                        Err(why) => Condition::new(
                            EXPORTED,
                            false,
                            "ExportFailed",
                            format!("OpenSearch: {why}"),
                        ),
                    }
                }))
            }
            None => {
                self.exporters.lock().remove(&key);
                condition::set_failure(&mut status.conditions, EXPORTED, None);
            }
        }
        for new in conditions {
            condition::set(
                &mut status.conditions,
                Condition { observed_generation: registry.metadata.generation, ..new },
            );
        }
        if registry.status.as_ref() != Some(&status) {
            self.registries.replace_status(&registry.metadata, &status).await?;
        }
        Ok(store.map(|_| EXPORT_POLL))
    }
}

impl RegistryController {
    /// Returns how the export is going, once that is known.
    async fn export(
        &self,
        registry: &ResourceRegistry,
        store: &OpenSearch,
        clusters: &[Arc<Cluster>],
    ) -> Result<Option<Result<(), String>>> {
        let mut credentials = Credentials::default();
        // A Go client writes an empty reference for none.
        if let Some(named) = store.secret_ref.as_ref().filter(|named| !named.name.is_empty()) {
            let Some(secret) = self
                .clients
                .hub
                .of::<Secret>()
                .get::<Secret>(&named.namespace, &named.name)
                .await?
            else {
                return Ok(Some(Err(format!(
                    "the Secret {}/{} does not exist",
                    named.namespace, named.name
                ))));
            };
            let bytes = |key: &str| Some(secret.data.as_ref()?.get(key)?.0.clone());
            let text = |key| {
                bytes(key)
                    .map(|own| String::from_utf8_lossy(&own).trim_end_matches(['\r', '\n']).into())
            };
            credentials = Credentials {
                username: text("username"),
                password: text("password"),
                ca_bundle: bytes(CA_BUNDLE),
            };
        }
        let (key, mut exporters) = (Key::of(&registry.metadata), self.exporters.lock());
        // Another OpenSearch needs every object.
        exporters.retain(|own, (addresses, _)| *own != key || *addresses == store.addresses);
        let start = || (store.addresses.clone(), Exporter::start(self.clients.clone()));
        let (_, exporter) = exporters.entry(key).or_insert_with(start);
        if let Err(why) = exporter.sign_in(&store.addresses, credentials) {
            return Ok(Some(Err(why)));
        }
        exporter.follow(registry, clusters);
        Ok(exporter.outcome())
    }
}

fn readiness(registry: &ResourceRegistry, clusters: &[Arc<Cluster>]) -> Condition {
    let spec = &registry.spec;
    let targets = Vec::from_iter(
        clusters.iter().filter(|own| affinity::check(&spec.target_cluster, own).is_ok()),
    );
    let unserved = spec
        .resource_selectors
        .iter()
        .filter(|own| !targets.iter().any(|cluster| cluster.serves(&own.api_version, &own.kind)));
    let unserved =
        Vec::from_iter(unserved.map(|own| format!("{} in {}", own.kind, own.api_version)));
    let mut unknown = spec.target_cluster.cluster_names.clone();
    unknown.retain(|name| clusters.iter().all(|own| own.metadata.name() != name));
    if !unknown.is_empty() {
        Condition::new(
            READY,
            false,
            "NoCluster",
            format!("no cluster is named {}", first_few(&unknown)),
        )
    } else if spec.resource_selectors.is_empty() {
        Condition::new(READY, false, "KindNotServed", "resourceSelectors is empty")
    } else if targets.is_empty() {
        Condition::new(READY, false, "NoCluster", "targetCluster matches no cluster")
    } else if !unserved.is_empty() {
        Condition::new(
            READY,
            false,
            "KindNotServed",
            format!("none of its clusters serves {}", first_few(&unserved)),
        )
    } else {
        Condition::new(READY, true, READY, "its clusters serve each of its kinds")
    }
}
