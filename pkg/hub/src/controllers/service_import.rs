//! Derives a Service from each ServiceImport. The garbage collector deletes it with its import.

use std::sync::Arc;

use flotilla_api::{MetaExt, keys::label, names};
use flotilla_control::{Key, Query, Reconciler, Requeue, Resource, Result, Store, typed};
use flotilla_planner::Template;
use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use serde_json::{Value, json};

use crate::{Manager, state::Recorder};

/// Nothing reports that another's Service of the same name has gone.
const NAME_POLL: std::time::Duration = std::time::Duration::from_secs(30);

struct ServiceImportController {
    imports: Arc<Store<Template>>,
    derived: Arc<Store<Service>>,
    events: Arc<Recorder>,
}

pub fn register(manager: &mut Manager) {
    let imports = manager.client.api(Resource {
        api_version: "multicluster.x-k8s.io/v1alpha1".into(),
        kind: "ServiceImport".into(),
        plural: "serviceimports".into(),
        is_namespaced: true,
    });
    // Users may replace or delete this CRD.
    let imports =
        manager.watch_without_waiting(Store::new(imports, Query::default(), Template::decode));
    let labelled = Query { labels: label::SERVICE_IMPORT.into(), ..Query::default() };
    let derived = manager.watch(Store::new(manager.client.of::<Service>(), labelled, typed));
    let controller = ServiceImportController {
        imports: imports.clone(),
        derived: derived.clone(),
        events: manager.shared(),
    };
    manager.controller("serviceimports", controller).reconciles(&imports).watches(
        &derived,
        |_, change, queue| {
            let imports =
                change.versions().filter_map(|own| own.metadata.label(label::SERVICE_IMPORT));
            imports.for_each(|name| queue.add(Key::new(&change.key.namespace, name)));
        },
    );
}

impl Reconciler for ServiceImportController {
    type Key = Key;
    const CONCURRENCY: usize = 4;

    async fn reconcile(&self, key: Key) -> Result<Requeue> {
        let import = self
            .imports
            .get(&key)
            .filter(|own| !own.metadata.is_deleting() && !own.metadata.is_migrating());
        let Some(import) = import else { return Ok(None) };
        let name = names::derived_service(&key.name);
        let old = self.derived.get(&Key::new(&key.namespace, &name));
        if old.as_ref().is_some_and(|old| old.metadata.is_deleting()) {
            return Ok(None);
        }
        let mut new = old.as_deref().cloned().unwrap_or_default();
        (new.metadata.namespace, new.metadata.name) =
            (Some(key.namespace.clone()), Some(name.clone()));
        new.metadata.set_label(label::SERVICE_IMPORT, Some(&key.name));
        new.metadata.owner_references = Some(vec![import.as_owner()]);
        derive(&import.manifest.to_value()["spec"], new.spec.get_or_insert_default())?;
        let written = match &old {
            Some(old) if **old == new => return Ok(None),
            // A Service cannot become headless, or stop being so.
            Some(old) if is_headless(old) != is_headless(&new) => {
                return self.derived.delete(&old.metadata).await.map(|()| None);
            }
            Some(_) => self.derived.update(&new).await,
            None => self.derived.create(&new).await,
        };
        let (why, again) = match written {
            Ok(_) => {
                let message = format!("clients reach it as {name}");
                self.events.confirm(&*import, "SyncDerivedServiceSucceed", &message);
                return Ok(None);
            }
            Err(error) if error.is_conflict() && old.is_none() => (
                format!(
                    "a Service named {name} exists; delete it, or label it {}={} to hand it over",
                    label::SERVICE_IMPORT,
                    key.name
                ),
                Some(NAME_POLL),
            ),
            Err(error) if error.code() == Some(422) => (error.to_string(), None),
            Err(error) => return Err(error),
        };
        self.events.warn(&*import, "SyncDerivedServiceFailed", &why);
        Ok(again)
    }
}

fn is_headless(service: &Service) -> bool {
    service.spec.as_ref().and_then(|spec| spec.cluster_ip.as_deref()) == Some("None")
}

/// Sets the fields that an import decides, with the defaults that an apiserver would add.
fn derive(import: &Value, spec: &mut ServiceSpec) -> serde_json::Result<()> {
    let port = |own: &Value| {
        let protocol = own["protocol"].as_str().unwrap_or("TCP");
        let name = own["name"].as_str().filter(|name| !name.is_empty());
        serde_json::from_value::<ServicePort>(
            json!({"name": name, "port": own["port"], "targetPort": own["port"], "protocol": protocol, "appProtocol": own["appProtocol"]}),
        )
    };
    let ports = import["ports"].as_array().into_iter().flatten().map(port);
    spec.ports = Some(ports.collect::<Result<Vec<_>, _>>()?).filter(|ports| !ports.is_empty());
    if import["type"] == "Headless" {
        spec.cluster_ip = Some("None".into());
    } else {
        spec.cluster_ip.take_if(|address| address == "None");
    }
    let is_sticky = import["sessionAffinity"] == "ClientIP";
    let seconds = import["sessionAffinityConfig"]["clientIP"]["timeoutSeconds"].as_i64();
    let config =
        is_sticky.then(|| json!({"clientIP": {"timeoutSeconds": seconds.unwrap_or(10800)}}));
    spec.session_affinity = Some(if is_sticky { "ClientIP" } else { "None" }.into());
    spec.session_affinity_config = config.map(serde_json::from_value).transpose()?;
    Ok(())
}
