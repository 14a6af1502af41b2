//! What the demo runs besides its first example, so that the console has something to show.

use anyhow::{Context, Result};
use flotilla_actions::documents::{self, Document, type_of};
use flotilla_api::{Cluster, RolloutPolicy, rollout::RolloutPhase};
use flotilla_control::{Client, discovery::Catalog};
use flotilla_rollout::Rollout;
use k8s_openapi::{api::apps::v1::Deployment, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde_json::json;
use tokio::time::sleep;

use super::summary::{POLL, when_healthy};

const APPLICATIONS: &str = include_str!("applications.yaml");
const CHECKOUT: &str = include_str!("checkout.yaml");
const STAGES: &str = include_str!("stages.yaml");
const NAMESPACE: &str = "payments";
const RELEASE: &str = "checkout";
const ENVIRONMENTS: [(&str, &str); 4] = [
    ("member1", "staging"),
    ("member2", "production"),
    ("edge", "production"),
    ("ship", "production"),
];

pub async fn create(hub: &Client, file: &str, manifests: &str) -> Result<()> {
    let catalog = Catalog::fetch(hub).await?;
    for Document { value, .. } in documents::parse(file, manifests.as_bytes())? {
        let (api_version, kind) = type_of(&value);
        let served = catalog.exact(api_version, kind);
        let served = served.with_context(|| format!("the hub does not serve {kind}"))?;
        hub.api(served.resource.clone()).create(&value).await?;
    }
    Ok(())
}

pub async fn add(hub: &Client) -> Result<()> {
    let named = |name: &str| ObjectMeta {
        namespace: Some(NAMESPACE.into()),
        name: Some(name.into()),
        ..ObjectMeta::default()
    };
    for (cluster, environment) in ENVIRONMENTS {
        hub.of::<Cluster>()
            .patch(&named(cluster), json!({"metadata": {"labels": {"env": environment}}}))
            .await?;
    }
    create(hub, "applications.yaml", APPLICATIONS).await?;
    when_healthy(hub, NAMESPACE, 3).await?;
    create(hub, "checkout.yaml", CHECKOUT).await?;
    // The first revision is then what already runs, and needs no approval.
    when_healthy(hub, NAMESPACE, 4).await?;
    create(hub, "stages.yaml", STAGES).await?;
    until_phase(hub, RolloutPhase::Complete).await?;

    let (deployments, cause) =
        (hub.of::<Deployment>(), json!({"kubernetes.io/change-cause": "Accept wallets"}));
    let deployment = deployments
        .get::<serde_json::Value>(NAMESPACE, RELEASE)
        .await?
        .context("the Deployment has gone")?;
    let mut template = deployment["spec"]["template"].clone();
    template["spec"]["containers"][0]["image"] = "registry.example/checkout:2.4.0".into();
    deployments
        .patch(
            &named(RELEASE),
            json!({"metadata": {"annotations": cause}, "spec": {"template": template}}),
        )
        .await?;
    until_phase(hub, RolloutPhase::WaitingForApproval).await
}

async fn until_phase(hub: &Client, phase: RolloutPhase) -> Result<()> {
    let policies = hub.of::<RolloutPolicy>();
    while policies.get::<Rollout>(NAMESPACE, RELEASE).await?.and_then(|own| own.status.phase)
        != Some(phase)
    {
        sleep(POLL).await;
    }
    Ok(())
}
