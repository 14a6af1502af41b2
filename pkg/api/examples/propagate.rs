//! Sends a ConfigMap to every Ready cluster, waits until each has it, and withdraws it again.
//! `KUBECONFIG` must lead to a hub.

use std::{error::Error, time::Duration};

use flotilla_api::{
    Cluster, ObjectId, PropagationPolicy, ResourceBinding,
    condition::{self, FULLY_APPLIED},
    names,
    placement::{ClusterAffinity, Placement},
    policy::{PropagationSpec, ResourceSelector},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, ResourceExt, api::ObjectMeta};
use tokio::time::{sleep, timeout};

const NAMESPACE: &str = "default";
const NAME: &str = "greeting";

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    for cluster in propagate(Client::try_default().await?).await? {
        println!("{cluster} had the ConfigMap {NAMESPACE}/{NAME}");
    }
    Ok(())
}

/// Returns the clusters that applied it.
pub async fn propagate(hub: Client) -> Result<Vec<String>, Box<dyn Error>> {
    let clusters = Api::<Cluster>::all(hub.clone()).list(&Default::default()).await?;
    let ready = clusters.iter().filter(|cluster| cluster.is_ready()).map(ResourceExt::name_any);
    let affinity = ClusterAffinity { cluster_names: ready.collect(), ..Default::default() };
    let selector = ResourceSelector {
        api_version: "v1".into(),
        kind: "ConfigMap".into(),
        name: Some(NAME.into()),
        ..Default::default()
    };
    let spec = PropagationSpec {
        resource_selectors: vec![selector],
        placement: Some(Placement { cluster_affinity: Some(affinity), ..Default::default() }),
        ..Default::default()
    };
    let template = ConfigMap {
        metadata: ObjectMeta { name: Some(NAME.into()), ..Default::default() },
        data: Some([("text".into(), "hello".into())].into()),
        ..Default::default()
    };
    let maps = Api::<ConfigMap>::namespaced(hub.clone(), NAMESPACE);
    let policies = Api::<PropagationPolicy>::namespaced(hub.clone(), NAMESPACE);
    maps.create(&Default::default(), &template).await?;
    policies.create(&Default::default(), &PropagationPolicy::new(NAME, spec)).await?;

    let applied = timeout(Duration::from_secs(120), when_applied(hub)).await;
    // Deleting the template withdraws the copies. Deleting only the policy would leave them.
    maps.delete(NAME, &Default::default()).await?;
    policies.delete(NAME, &Default::default()).await?;
    Ok(applied??)
}

/// The members' reports arrive in the template's binding.
async fn when_applied(hub: Client) -> kube::Result<Vec<String>> {
    let bindings = Api::<ResourceBinding>::namespaced(hub, NAMESPACE);
    let name = names::binding(&ObjectId::new("v1", "ConfigMap", Some(NAMESPACE), NAME));
    loop {
        let status =
            bindings.get_opt(&name).await?.and_then(|binding| binding.status).unwrap_or_default();
        if condition::find(&status.conditions, FULLY_APPLIED).is_some_and(|applied| applied.holds())
        {
            return Ok(status
                .aggregated_status
                .into_iter()
                .map(|report| report.cluster_name)
                .collect());
        }
        sleep(Duration::from_millis(200)).await;
    }
}
