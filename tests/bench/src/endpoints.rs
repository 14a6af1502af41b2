//! How soon a changed endpoint in one real member is in the others.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use flotilla_api::{MultiClusterService, endpoints::SERVICE_NAME};
use flotilla_control::{Query, Store, Watch, typed};
use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    Figures, TestEnv,
    figures::percentile,
    manifests::create_namespace,
    progress::{Progress, TIMEOUT, until},
};

const CHANGES: usize = 200;
const ENDPOINTS: usize = 20;
/// Lets the statuses of one change be written before the next.
const PAUSE: Duration = Duration::from_millis(100);

pub async fn measure(env: &mut TestEnv) -> Result<Figures> {
    let federation = env.federate().await?;
    let (hub, namespace) = (&env.gateway, "shared");
    let ((provider, own), consumers) =
        federation.members.split_first().context("there is no member")?;
    let metadata = json!({"namespace": namespace, "name": "web"});
    create_namespace(hub, namespace).await?;
    hub.of::<Service>()
        .create(&json!({"metadata": metadata, "spec": {"ports": [{"port": 80}]}}))
        .await?;
    let spec = json!({"types": ["CrossCluster"], "providerClusters": [{"name": provider}]});
    hub.of::<MultiClusterService>().create(&json!({"metadata": metadata, "spec": spec})).await?;

    let slices = own.of::<EndpointSlice>();
    let address = |number: usize| format!("10.1.{}.{}", number / 250, number % 250 + 1);
    let slice = |change: usize| {
        let endpoints = (change..change + ENDPOINTS)
            .map(|number| json!({"addresses": [address(number)], "conditions": {"ready": true}}));
        let metadata =
            json!({"namespace": namespace, "name": "web", "labels": {SERVICE_NAME: "web"}});
        json!({"metadata": metadata, "addressType": "IPv4", "ports": [{"port": 8080}], "endpoints": Vec::from_iter(endpoints)})
    };
    until("the provider to have the namespace", PAUSE, async || {
        slices.apply(&slice(0)).await.is_ok()
    })
    .await?;
    let mut watches = Vec::from_iter(consumers.iter().map(|(_, member)| {
        let store = Store::new(
            member.of::<EndpointSlice>(),
            Query::namespace(namespace),
            typed::<EndpointSlice>,
        );
        let (sender, first_address) = watch::channel(None);
        store.on_change(move |change| {
            let first = change.new.as_ref().and_then(|new| {
                json!(**new)["endpoints"][0]["addresses"][0].as_str().map(String::from)
            });
            sender.send_replace(first);
        });
        (Watch::start(store), first_address)
    }));

    let (mut times, mut progress) = (Vec::new(), Progress::new("changing endpoints", CHANGES));
    for change in 0..=CHANGES {
        let began = Instant::now();
        slices.apply(&slice(change)).await?;
        for (_, seen) in &mut watches {
            timeout(TIMEOUT, seen.wait_for(|first| *first == Some(address(change)))).await??;
        }
        // The first round waits for the Service to be set up.
        times.extend((change > 0).then(|| began.elapsed()));
        progress.set(change);
        sleep(PAUSE).await;
    }
    let mut figures = Figures::default();
    figures.add_time("a changed endpoint is in both consumers, median", percentile(&mut times, 50));
    figures.add_time("99th percentile", percentile(&mut times, 99));
    Ok(figures)
}
