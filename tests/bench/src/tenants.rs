//! Filling a hub with Tenants, for the propagation benchmark to run among them.

use std::time::Duration;

use anyhow::Result;
use flotilla_api::{FederatedResourceQuota, Tenant, names::ADMIN_GROUP};
use flotilla_local::kubeconfig::Kubeconfig;
use k8s_openapi::api::core::v1::Namespace;
use serde_json::json;

use crate::{Requests, TestEnv, connect, manifests::create_all, propagation::Federation};

const QUIET: Duration = Duration::from_secs(5);

/// Each has a namespace, a group, a quota and every cluster. The benchmark's own namespace is one
/// of them, and its client becomes a user whose writes are audited.
pub async fn add(env: &TestEnv, federation: &mut Federation, count: u32) -> Result<()> {
    let (hub, others) = (&env.apiserver, (1..count).map(|index| format!("team-{index}")));
    let names = Vec::from_iter(others.chain([federation.namespace.clone()]));
    let tenant = |name| json!({"metadata": {"name": name}, "spec": {"namespaces": [name], "clusters": {}, "groups": [{"name": name, "role": "admin"}]}});
    let quota = |name| json!({"metadata": {"namespace": name, "name": name}, "spec": {"overall": {"cpu": "1M", "pods": "1M"}}});
    create_all(&hub.of::<Tenant>(), names.iter().map(tenant)).await?;
    create_all(
        &hub.of::<Namespace>(),
        names.iter().map(|name| json!({"metadata": {"name": name}})),
    )
    .await?;
    create_all(&hub.of::<FederatedResourceQuota>(), names.iter().map(quota)).await?;
    Requests::at_rest(hub, QUIET).await?;

    let plane = &env.plane;
    let (user, server) = (&plane.ca.client("benchmark", Some(ADMIN_GROUP))?, &env.gateway_url());
    let config =
        Kubeconfig { name: "hub", server, ca: &plane.ca.certificate, user, proxy_url: None };
    federation.hub = connect(&plane.dir.write("audited", &config.to_yaml())?).await?;
    Ok(())
}
