//! Stands in for an ingress controller: each Ingress gets an address at once, and serves nothing.
//! One whose class starts with `broken` gets none.

use std::{convert::Infallible, sync::Arc};

use flotilla_control::{Client, Key, Query, Queue, Requeue, Result, Store, typed};
use k8s_openapi::api::networking::v1::Ingress;
use serde_json::json;

pub async fn run(client: Client) -> Infallible {
    let ingresses = Arc::new(Store::new(client.of::<Ingress>(), Query::default(), typed));
    let queue = Queue::default();
    let changed = queue.clone();
    ingresses.on_change(move |change| changed.add(change.key.clone()));
    tokio::select! {
        never = ingresses.run() => never,
        never = queue.run(1, |key| assign_address(ingresses.clone(), key)) => never,
    }
}

async fn assign_address(ingresses: Arc<Store<Ingress>>, key: Key) -> Result<Requeue> {
    let Some(ingress) = ingresses.get(&key) else { return Ok(None) };
    let class = ingress.spec.as_ref().and_then(|spec| spec.ingress_class_name.as_ref());
    let address =
        ingress.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_ref());
    if address.is_none() && !class.is_some_and(|class| class.starts_with("broken")) {
        let status = json!({"loadBalancer": {"ingress": [{"hostname": "simulated.invalid"}]}});
        ingresses.patch_status(&ingress.metadata, status).await?;
    }
    Ok(None)
}
