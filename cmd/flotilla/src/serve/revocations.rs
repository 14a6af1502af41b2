//! Following the revocations, each of which is a ConfigMap.

use std::{convert::Infallible, sync::Arc};

use flotilla_api::names::SYSTEM_NAMESPACE;
use flotilla_control::{Client, Query, Store, Watch, typed};
use flotilla_gateway::Revocation;
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::sync::{Notify, watch};

pub const LABEL: &str = "flotilla.io/revocation";
/// The ConfigMap has one of these keys.
pub const USER: &str = "user";
pub const SERIAL: &str = "serial";

/// Returns once `revocations` is complete, with the future that keeps it current.
pub async fn follow(
    hub: &Client,
    revocations: watch::Sender<Vec<Revocation>>,
) -> impl Future<Output = Infallible> + use<> {
    let query = Query { labels: LABEL.into(), ..Query::namespace(SYSTEM_NAMESPACE) };
    let (store, changed) =
        (Store::new(hub.of::<ConfigMap>(), query, typed), Arc::new(Notify::new()));
    let notify = changed.clone();
    store.on_change(move |_| notify.notify_one());
    let watch = Watch::<ConfigMap>::start(store);
    watch.store.synced().await;
    let publish = move |watch: &Watch<ConfigMap>| {
        revocations
            .send_replace(watch.store.all().iter().filter_map(|record| read(record)).collect());
    };
    publish(&watch);
    async move {
        loop {
            changed.notified().await;
            publish(&watch);
        }
    }
}

pub fn read(record: &ConfigMap) -> Option<Revocation> {
    let (data, created) = (record.data.as_ref()?, record.metadata.creation_timestamp.as_ref()?);
    match data.get(USER) {
        Some(name) => Some(Revocation::User { name: name.clone(), until: created.0.as_second() }),
        None => Revocation::of_serial(data.get(SERIAL)?),
    }
}
