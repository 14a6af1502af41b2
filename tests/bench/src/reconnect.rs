//! Many agents that lose their hub, and all come back at once.
//!
//! They are the real agent's code, run in this process, each for a simulated member.

use std::time::{Duration, Instant};

use anyhow::Result;
use flotilla_agent::{NAME, Registration, RegistrationIds, certificate::Credential};
use flotilla_api::{Cluster, agent, keys::label, names::CLUSTER_NAMESPACE};
use flotilla_control::{Client, Query};
use flotilla_link::{Route, kubeconfig};
use flotilla_sync::{Probing, hub_id};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{
    api::{coordination::v1::Lease, rbac::v1::ClusterRoleBinding},
    jiff::Timestamp,
};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Figures, Requests, TestEnv,
    first_seen::FirstSeen,
    manifests::create_namespace,
    progress::{idle, until, until_count},
    scale::cluster,
    simulated::{CLUSTER_ID, Fleet},
};

const NAMESPACE: &str = "flotilla-system";
/// Created during the outage.
const MISSED: &str = "missed";
/// Long enough for each agent's pause between tries to reach its limit.
const OUTAGE_SECONDS: usize = 60;
const IDLE_SECONDS: usize = 30;
const PARALLEL_REGISTRATIONS: usize = 8;
const POLL: Duration = Duration::from_secs(1);
/// The agent's defaults.
const PROBING: Probing = Probing {
    period: Duration::from_secs(10),
    failure_threshold: Duration::from_secs(30),
    success_threshold: Duration::from_secs(30),
    unschedulable_threshold: Duration::from_secs(300),
};

#[derive(Clone, Copy, clap::Args)]
pub struct Size {
    /// How many agents to run
    #[arg(long, value_name = "COUNT", default_value_t = 1000, value_parser = crate::positive)]
    pub agents: u32,
}

type Agent = AbortOnDropHandle<Result<(), flotilla_agent::Error>>;

pub async fn measure(env: &mut TestEnv, size: Size) -> Result<Figures> {
    let (fleet, count) = (Fleet::start(env).await?, size.agents as usize);
    let (mut figures, names) = (Figures::default(), Vec::from_iter((0..count).map(cluster)));
    let ready = FirstSeen::of_ready(env.apiserver.of::<Cluster>()).await?;
    let started = stream::iter(&names).map(|name| start_agent(env, &fleet, name));
    let started = started.buffer_unordered(PARALLEL_REGISTRATIONS).try_collect::<Vec<Agent>>();
    let _agents = tokio::try_join!(started, until_count("registering", count, || ready.count()))?;
    Requests::at_rest(&env.apiserver, Duration::from_secs(4)).await?;

    let (before, began) = (env.whole_usage()?, Instant::now());
    idle("idling", IDLE_SECONDS).await;
    let share = (env.whole_usage()?.cpu - before.cpu).div_duration_f64(began.elapsed());
    figures.add("agents", count);
    figures.add("idle: CPU of the whole hub", format_args!("{:.1}% of a core", share * 100.0));

    env.stop_serve().await?;
    create_namespace(&env.apiserver, MISSED).await?;
    idle("leaving the agents without a hub", OUTAGE_SECONDS).await;
    let (began, restarted_at) = (Instant::now(), Timestamp::now());
    env.restart().await?;
    let tunnels = async {
        let are_open = async || env.metrics(["link_up"]).await.is_ok_and(|[open]| open >= count);
        until("the tunnels", POLL, are_open).await.map(|()| began.elapsed())
    };
    let leases = async {
        let are_renewed = async || renewed_since(&env.apiserver, restarted_at).await >= count;
        until("the Leases", POLL, are_renewed).await.map(|()| began.elapsed())
    };
    let deliveries = async {
        let has_it = |name: &&String| {
            fleet.member(name).is_some_and(|member| member.lock().has("namespaces", "", MISSED))
        };
        let delivered = || names.iter().filter(has_it).count();
        until_count("catching up", count, delivered).await.map(|()| began.elapsed())
    };
    let (tunnels, leases, deliveries) = tokio::try_join!(tunnels, leases, deliveries)?;
    figures.add_time("every tunnel open", tunnels);
    figures.add_time("every Lease renewed", leases);
    figures.add_time("every member has what it missed", deliveries);
    figures.add_memory("peak memory", env.usage()?.peak);
    figures.add_memory("  of the whole hub", env.whole_usage()?.peak);
    Ok(figures)
}

async fn renewed_since(hub: &Client, time: Timestamp) -> usize {
    let leases = hub.of::<Lease>().list::<Lease>(&Query::namespace(CLUSTER_NAMESPACE)).await;
    let renewals = leases.into_iter().flatten().filter_map(|lease| lease.spec?.renew_time);
    renewals.filter(|renewed| renewed.0 > time).count()
}

/// Writes what an approved registration would, on both sides.
async fn start_agent(env: &TestEnv, fleet: &Fleet, name: &str) -> Result<Agent> {
    let (hub, user) = (&env.apiserver, agent::user(name, "benchmark"));
    let spec = json!({"id": name, "syncMode": "Pull"});
    let cluster =
        hub.of::<Cluster>().create(&json!({"metadata": {"name": name}, "spec": spec})).await?;
    let (rbac, role) = ("rbac.authorization.k8s.io", format!("system:karmada:{name}:agent"));
    let owner = json!({"apiVersion": cluster["apiVersion"], "kind": "Cluster", "name": name, "uid": cluster["metadata"]["uid"]});
    let record = json!({
        "metadata": {"name": role, "labels": {label::SYSTEM: "true", label::CLUSTER: name}, "ownerReferences": [owner]},
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": role},
        "subjects": [{"apiGroup": rbac, "kind": "User", "name": user}],
    });
    hub.of::<ClusterRoleBinding>().create(&record).await?;

    let leaf = env.plane.ca.client(&user, Some(agent::GROUP))?;
    let credential = Credential { certificate: leaf.certificate.into(), key: leaf.key.into() };
    let mut route = kubeconfig::load(Some(&env.plane.dir.path("kubeconfig")), None).await?;
    route.config.auth_info = Default::default();
    let ids =
        RegistrationIds { hub: hub_id(hub).await?.unwrap_or_default(), member: CLUSTER_ID.into() };
    let data = Registration::data(&route, "benchmark", ids, credential, None);
    let secret = json!({"metadata": {"namespace": NAMESPACE, "name": NAME}, "data": data});
    fleet.add(name).lock().put("secrets", secret);

    let member = Client::new(&to_member(route, fleet, name)?)?;
    let running = flotilla_agent::run(member, NAMESPACE, PROBING, || ());
    Ok(AbortOnDropHandle::new(tokio::spawn(running)))
}

/// The members' certificate is from the hub's authority, which `route` trusts.
fn to_member(mut route: Route, fleet: &Fleet, name: &str) -> Result<Route> {
    route.config.cluster_url = fleet.url().parse()?;
    route.config.auth_info.token = Some(name.into());
    Ok(route)
}
