//! Searching the Pods of many simulated members.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use flotilla_api::{
    RawObject,
    search::{CACHE_PATH, Matches, TEXT_PATH},
};
use flotilla_control::Client;
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use serde_json::{Value, json};

use crate::{
    Figures, TestEnv,
    figures::percentile,
    progress::{idle, until, until_count},
    scale::{FIXTURES, cluster},
    simulated::{Fleet, PODS, whole_pod},
};

const APPS: usize = 100;
const RUNS: usize = 21;
/// Longer than a member's answer about a caller is kept.
const REVIEW_LIFETIME: usize = 11;

#[derive(Clone, Copy, clap::Args)]
pub struct Size {
    /// How many members to simulate
    #[arg(long, value_name = "COUNT", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    pub clusters: u32,
    /// How many Pods each has
    #[arg(long, value_name = "COUNT", default_value_t = 2000, value_parser = clap::value_parser!(u32).range(APPS as i64..))]
    pub pods: u32,
}

async fn search(client: &Client, text: &str) -> Result<(usize, Duration)> {
    let began = Instant::now();
    let (matches, warnings): (Matches, _) =
        client.get_with_warnings(&format!("{TEXT_PATH}?resources=pods&text={text}")).await?;
    ensure!(warnings.is_empty(), "{}", warnings.join("; "));
    Ok((matches.total, began.elapsed()))
}

pub async fn measure(env: &TestEnv, size: Size) -> Result<Figures> {
    let (fleet, clusters, pods) =
        (Fleet::start(env).await?, size.clusters as usize, size.pods as usize);
    fleet
        .join(env, &Vec::from_iter((0..clusters).map(|index| (cluster(index), json!({})))))
        .await?;
    until_count("joining", clusters * (FIXTURES - 1), || fleet.writes()).await?;
    let mut packed = 0;
    for index in 0..clusters {
        let member = fleet.member(&cluster(index)).context("a member is missing")?;
        for number in 0..pods {
            let pod = whole_pod(&format!("service-{:02}", number % APPS), number);
            packed += RawObject::from(&pod).packed_bytes();
            member.lock().put("pods", pod);
        }
        // The hub counts each Pod for its cluster's capacity, and must not fall behind.
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    idle("letting the hub settle", 15).await;

    let (hub, count, mut figures) = (&env.gateway, clusters * pods, Figures::default());
    let (before, began) = (env.usage()?, Instant::now());
    let is_filled = async || {
        search(hub, "7d4b9c6f58").await.is_ok_and(|(total, _)| total == count + clusters * PODS)
    };
    until("the cache to be filled", Duration::from_millis(100), is_filled).await?;
    figures.add_time(&format!("first search of {count} Pods"), began.elapsed());
    for (what, text, expected) in [
        ("a name", "service-07-7d4b9c6f58-00007", clusters),
        ("an image", "shop/SERVICE-07:", clusters * pods.saturating_sub(7).div_ceil(APPS)),
        ("a label of every Pod", "part-of%3Dshop", count),
        ("nothing", "absent", 0),
    ] {
        let mut times = Vec::new();
        for _ in 0..RUNS {
            let (total, time) = search(hub, text).await?;
            ensure!(total == expected, "{what}: found {total} of {expected}");
            times.push(time);
        }
        figures.add_time(&format!("search for {what}, median"), percentile(&mut times, 50));
    }

    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "flotilla:search"});
    let binding = json!({"metadata": {"name": "seeker"}, "roleRef": role, "subjects": [{"kind": "User", "name": "seeker"}]});
    env.apiserver.of::<ClusterRoleBinding>().create(&binding).await?;
    let (seeker, mut times) = (hub.impersonating("seeker", &[])?, Vec::new());
    for _ in 0..3 {
        idle("letting the members' answers expire", REVIEW_LIFETIME).await;
        times.push(search(&seeker, "absent").await?.1);
    }
    figures.add_time(
        "the same, if each member is first asked about the caller",
        percentile(&mut times, 50),
    );

    let selector = json!({"apiVersion": "v1", "kind": "Pod"});
    let registry = json!({"metadata": {"name": "pods"}, "spec": {"targetCluster": {}, "resourceSelectors": [selector]}});
    env.apiserver.of::<flotilla_api::ResourceRegistry>().create(&registry).await?;
    let path = format!(
        "{CACHE_PATH}/api/v1/pods?labelSelector=app.kubernetes.io/name%3Dservice-07&limit=100"
    );
    let list = async || {
        hub.get_json::<Value>(&path, "application/json")
            .await
            .is_ok_and(|list| list["items"][0].is_object())
    };
    until("the registry to take effect", Duration::from_millis(100), list).await?;
    let mut times = Vec::new();
    for _ in 0..RUNS {
        let began = Instant::now();
        ensure!(list().await, "the search API found nothing");
        times.push(began.elapsed());
    }
    figures.add_time("search API, 100 whole Pods by a label, median", percentile(&mut times, 50));

    let [all, packed] =
        [env.usage()?.heap - before.heap, packed as f64].map(|bytes| bytes / count as f64);
    figures.add_memory("a Pod as JSON", whole_pod("service-07", 7).to_string().len() as f64);
    figures.add_memory("a Pod, compressed", packed);
    figures.add_memory("memory for each Pod beyond that", all - packed);
    Ok(figures)
}
