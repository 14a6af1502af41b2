//! What the demo prints once the example has reached the members.

use std::{path::Path, time::Duration};

use anyhow::Result;

use flotilla_api::{
    Cluster, MetaExt, ResourceBinding,
    binding::ClusterReport,
    condition::{self, FULLY_APPLIED},
    work::Health,
};
use flotilla_control::{Client, Query};
use flotilla_insight::phrases::way_to;
use flotilla_local::sandbox::Member;

use crate::terminal::{quoted, table};

/// The Deployment and the Service.
const EXAMPLE_BINDINGS: usize = 2;
const POLL: Duration = Duration::from_millis(200);

pub async fn when_ready(hub: &Client, cluster: &str) -> Result<()> {
    while !hub
        .of::<Cluster>()
        .get::<Cluster>("", cluster)
        .await?
        .is_some_and(|member| member.is_ready())
    {
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

/// A table of what was placed in each cluster, as the hub reports it.
pub async fn when_rolled_out(hub: &Client) -> Result<String> {
    let bindings = loop {
        let bindings: Vec<ResourceBinding> =
            hub.of::<ResourceBinding>().list(&Query::default()).await?;
        if bindings.len() >= EXAMPLE_BINDINGS && bindings.iter().all(is_healthy) {
            break bindings;
        }
        tokio::time::sleep(POLL).await;
    };
    let mut table = table(["CLUSTER", "REGION", "REACHED", "OBJECT", "READY"]);
    for cluster in hub.of::<Cluster>().list::<Cluster>(&Query::default()).await? {
        let (name, region) =
            (cluster.metadata.name(), cluster.spec.region.as_deref().unwrap_or_default());
        let way = way_to(&cluster);
        for binding in &bindings {
            let Some(report) = reports(binding).iter().find(|report| report.cluster_name == name)
            else {
                continue;
            };
            let share = binding
                .spec
                .clusters
                .iter()
                .find(|target| target.name == name)
                .and_then(|target| target.replicas);
            let ready = report
                .status
                .as_ref()
                .and_then(|status| status.to_value()["readyReplicas"].as_i64());
            let ready = share
                .map_or("yes".into(), |share| format!("{}/{share}", ready.unwrap_or_default()));
            table.add_row([name, region, &way, &binding.spec.resource.id().to_string(), &ready]);
        }
    }
    Ok(table.trim_fmt())
}

fn reports(binding: &ResourceBinding) -> &[ClusterReport] {
    binding.status.as_ref().map_or(&[], |status| &status.aggregated_status)
}

fn is_healthy(binding: &ResourceBinding) -> bool {
    let applied = binding
        .status
        .as_ref()
        .and_then(|status| condition::find(&status.conditions, FULLY_APPLIED));
    applied.is_some_and(|applied| applied.holds())
        && reports(binding).iter().all(|report| report.health == Some(Health::Healthy))
}

pub fn things_to_try(kubeconfig: &Path, members: &[Member], kubectl: &Path) -> String {
    let mut commands = vec![format!("export KUBECONFIG={}", quoted(kubeconfig))];
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let own = std::env::current_exe().unwrap_or_default();
    for folder in [kubectl, &own].into_iter().filter_map(Path::parent) {
        if !std::env::split_paths(&search_path).any(|listed| listed == folder) {
            commands.push(format!("export PATH={}:\"$PATH\"", quoted(folder)));
        }
    }
    commands.extend(
        [
            "flotilla status",
            "flotilla explain -n shop deploy/web",
            "kubectl -n shop scale deploy/web --replicas=12",
            "kubectl -n shop rollout status deploy/web",
            "flotilla get pods -n shop --operation-scope members",
            "flotilla exec -C ship -n shop deploy/web -- hostname   # through the agent's tunnel",
            "flotilla doctor edge",
        ]
        .map(String::from),
    );
    for edge in members.iter().filter(|member| member.proxy.is_some()) {
        let kubeconfig = quoted(edge.kubeconfig());
        commands.push(format!(
            "kubectl --kubeconfig {kubeconfig} -n shop delete deploy/web   # it comes back"
        ));
    }
    format!(
        "In another terminal, try:\n\n    {}\n\nPress Ctrl-C to stop the demo and remove all of it.",
        commands.join("\n    ")
    )
}
