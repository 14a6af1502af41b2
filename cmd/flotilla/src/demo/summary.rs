//! What the demo prints once the example has reached the members.

use std::{path::Path, time::Duration};

use anyhow::Result;
use flotilla_api::{
    Cluster, MetaExt, ResourceBinding,
    condition::{self, FULLY_APPLIED},
    work::Health,
};
use flotilla_control::{Client, Query};
use flotilla_insight::phrases::way_to;
use flotilla_local::sandbox::Member;
use flotilla_planner::Binding;

use crate::terminal::{quoted, table};

/// The Deployment and the Service.
const EXAMPLE_BINDINGS: usize = 2;
pub const POLL: Duration = Duration::from_millis(200);
const SUGGESTIONS: [&str; 7] = [
    "flotilla status",
    "flotilla explain -n shop deploy/web",
    "kubectl -n shop scale deploy/web --replicas=12",
    "kubectl -n shop rollout status deploy/web",
    "flotilla get pods -n shop --operation-scope members",
    "flotilla exec -C ship -n shop deploy/web -- hostname   # through the agent's tunnel",
    "flotilla doctor edge",
];
const ROLLOUT_TOUR: [&str; 6] = [
    "flotilla rollout status -n shop web",
    "kubectl -n shop set image deploy/web web=nginx:1.28",
    "flotilla rollout status -n shop web",
    "kubectl -n shop set image deploy/web web=broken:1.29",
    "flotilla rollout status -n shop web || flotilla get deploy -n shop --operation-scope members -o wide",
    "flotilla rollout history -n shop web",
];

pub async fn when_ready(hub: &Client, cluster: &str) -> Result<()> {
    let clusters = hub.of::<Cluster>();
    while !clusters.get("", cluster).await?.as_ref().is_some_and(Cluster::is_ready) {
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

/// Waits until a namespace has so many bindings, and all are healthy.
pub async fn when_healthy(hub: &Client, namespace: &str, count: usize) -> Result<Vec<Binding>> {
    loop {
        let bindings = hub.of::<ResourceBinding>().list(&Query::namespace(namespace)).await?;
        if bindings.len() >= count && bindings.iter().all(is_healthy) {
            return Ok(bindings);
        }
        tokio::time::sleep(POLL).await;
    }
}

/// A table of what was placed in each cluster, as the hub reports it.
pub async fn when_rolled_out(hub: &Client) -> Result<String> {
    let bindings = when_healthy(hub, "shop", EXAMPLE_BINDINGS).await?;
    let mut table = table(["CLUSTER", "REGION", "REACHED", "OBJECT", "READY"]);
    for cluster in hub.of::<Cluster>().list::<Cluster>(&Query::default()).await? {
        let name = cluster.metadata.name();
        let region = cluster.spec.region.as_deref().unwrap_or_default();
        let way = way_to(&cluster);
        for Binding { spec, status, .. } in &bindings {
            let mut reports = status.aggregated_status.iter();
            let Some(report) = reports.find(|report| report.cluster_name == name) else { continue };
            let target = spec.clusters.iter().find(|target| target.name == name);
            let reported = report.status.as_ref().map(|raw| raw.to_value()).unwrap_or_default();
            let ready = match target.and_then(|target| target.replicas) {
                Some(share) => {
                    format!("{}/{share}", reported["readyReplicas"].as_i64().unwrap_or(0))
                }
                None => "yes".into(),
            };
            table.add_row([name, region, &way, &spec.resource.id().to_string(), &ready]);
        }
    }
    Ok(table.trim_fmt())
}

fn is_healthy(Binding { status, .. }: &Binding) -> bool {
    condition::find(&status.conditions, FULLY_APPLIED).is_some_and(|applied| applied.holds())
        && status.aggregated_status.iter().all(|report| report.health == Some(Health::Healthy))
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
    commands.extend(SUGGESTIONS.map(String::from));
    for edge in members.iter().filter(|member| member.proxy.is_some()) {
        let kubeconfig = quoted(edge.kubeconfig());
        commands.push(format!(
            "kubectl --kubeconfig {kubeconfig} -n shop delete deploy/web   # it comes back"
        ));
    }
    format!("In another terminal, try:\n\n    {}", commands.join("\n    "))
}

pub fn rollout_tour(policy: &Path) -> String {
    let (policy, commands) = (quoted(policy), ROLLOUT_TOUR.join("\n    "));
    format!(
        "Then ship a good version through three stages, and a bad one that stops at the canary:\n\n    kubectl apply -f {policy}\n    {commands}"
    )
}

pub fn console_tour(link: &str) -> String {
    let annotate = format!("kubectl annotate cluster edge {}", super::LINK_ANNOTATION);
    format!(
        "Open the console. The link works once:\n\n  {link}\n\n\
         To watch an outage there, cut the link to edge, and later restore it:\n\n  {annotate}=cut\n  {annotate}-"
    )
}
