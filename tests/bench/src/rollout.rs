//! One workload on every cluster of a large fleet, and its changes through five stages.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use flotilla_api::{OverridePolicy, PropagationPolicy, RolloutPolicy, rollout::RolloutPhase};
use flotilla_control::{Key, Query, Store, Watch};
use k8s_openapi::{api::apps::v1::Deployment, jiff::Timestamp};
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    Figures, Requests, TestEnv,
    manifests::{create_namespace, deployment, policy},
    progress::{until, until_count},
    scale::{FIXTURES, cluster},
    simulated::Fleet,
};

const NAMESPACE: &str = "shop";
/// Where each stage ends, in thousandths of the fleet.
const STAGE_ENDS: [usize; 5] = [1, 10, 100, 500, 1000];
const SOAK: Duration = Duration::from_secs(2);
const QUIET: Duration = Duration::from_secs(4);
const POLL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, clap::Args)]
pub struct Size {
    /// How many members to simulate
    #[arg(long, value_name = "COUNT", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(20..))]
    pub clusters: u32,
}

pub async fn measure(env: &TestEnv, size: Size) -> Result<Figures> {
    let (hub, fleet, count) = (&env.apiserver, Fleet::start(env).await?, size.clusters as usize);
    let ends =
        Vec::from_iter((1..).zip(STAGE_ENDS).map(|(least, end)| (count * end / 1000).max(least)));
    let stage_of = |index| ends.partition_point(|end| *end <= index).to_string();
    create_namespace(hub, NAMESPACE).await?;
    let members = (0..count).map(|index| (cluster(index), json!({"stage": stage_of(index)})));
    fleet.join(env, &Vec::from_iter(members)).await?;
    until_count("preparing the members", count * FIXTURES, || fleet.writes()).await?;
    let everywhere = policy(NAMESPACE, "web", json!({"app": "web"}), json!({}));
    hub.of::<PropagationPolicy>().create(&everywhere).await?;
    let mut web = deployment(NAMESPACE, "web");
    hub.of::<Deployment>().apply(&web).await?;
    until_count("delivering", count * (FIXTURES + 1), || fleet.writes()).await?;
    Requests::at_rest(hub, QUIET).await?;

    let rollout = Watched::start(env).await?;
    let stage = |index: usize| {
        let clusters = json!({"labelSelector": {"matchLabels": {"stage": index.to_string()}}});
        json!({"name": format!("stage-{index}"), "clusters": clusters, "soak": format!("{}s", SOAK.as_secs())})
    };
    let spec = json!({"resourceSelectors": everywhere["spec"]["resourceSelectors"], "stages": Vec::from_iter((0..ends.len()).map(stage))});
    hub.of::<RolloutPolicy>()
        .create(&json!({"metadata": everywhere["metadata"], "spec": spec}))
        .await?;
    rollout.until_complete(1).await?;

    let (mut figures, requests, usage) =
        (Figures::default(), Requests::at_rest(hub, QUIET).await?, env.usage()?);
    let (written, began) = (fleet.writes(), Instant::now());
    web["spec"]["template"]["spec"]["containers"][0]["image"] = "nginx:1.28".into();
    hub.of::<Deployment>().apply(&web).await?;
    for (index, end) in ends[..ends.len() - 1].iter().enumerate() {
        until("the next stage", POLL, async || fleet.writes() > written + end).await?;
        let (arrived, soak_start) = (Timestamp::now(), rollout.soaks.lock().get(&index).copied());
        let allowed = soak_start.context("a stage began before the last one had soaked")? + SOAK;
        ensure!(arrived >= allowed, "a stage began before the last one's soak had ended");
        let name = format!(
            "stage {} of {} clusters: its first change, after it was allowed",
            index + 2,
            ends[index + 1] - end
        );
        figures.add_time(&name, arrived.duration_since(allowed).unsigned_abs());
    }
    rollout.until_complete(2).await?;
    figures.add_time("a change to every cluster: time, with 10 s of soak", began.elapsed());
    let writes = (Requests::at_rest(hub, QUIET).await? - requests).all_writes();
    figures.add("a change to every cluster: hub writes", writes);
    figures.add("a change to every cluster: member writes", fleet.writes() - written);
    figures.add_time("a change to every cluster: CPU", env.usage()?.cpu - usage.cpu);

    let (requests, written) = (Requests::answered_by(hub).await?, fleet.writes());
    let label = json!({"labelsOverrider": [{"operator": "add", "value": {"tier": "gold"}}]});
    let rule =
        json!({"targetCluster": {"clusterNames": [cluster(count - 1)]}, "overriders": label});
    let spec = json!({"overrideRules": [rule]});
    hub.of::<OverridePolicy>()
        .create(&json!({"metadata": everywhere["metadata"], "spec": spec}))
        .await?;
    rollout.until_complete(3).await?;
    let writes = (Requests::at_rest(hub, QUIET).await? - requests).all_writes();
    figures.add("a change to one cluster: hub writes", writes);
    figures.add("a change to one cluster: member writes", fleet.writes() - written);
    Ok(figures)
}

/// The policy's status as it changes.
struct Watched {
    watch: Watch<RolloutPolicy>,
    /// When each stage last began to soak.
    soaks: Arc<Mutex<BTreeMap<usize, Timestamp>>>,
}

impl Watched {
    async fn start(env: &TestEnv) -> Result<Self> {
        let store =
            Store::<RolloutPolicy>::whole(env.apiserver.of::<RolloutPolicy>(), Query::default());
        let soaks = Arc::new(Mutex::new(BTreeMap::new()));
        let noted = soaks.clone();
        store.on_change(move |change| {
            let stages =
                change.new.iter().flat_map(|policy| &policy.status).flat_map(|own| &own.stages);
            let starts = stages
                .enumerate()
                .filter_map(|(index, stage)| Some((index, stage.soak_start_time.as_ref()?.0)));
            noted.lock().extend(starts);
        });
        let watch = Watch::start(store);
        watch.store.try_synced().await?;
        Ok(Self { watch, soaks })
    }

    async fn until_complete(&self, revision: u32) -> Result<()> {
        let is_complete = async || {
            let policy = self.watch.store.get(&Key::new(NAMESPACE, "web"));
            let mut status = policy.iter().flat_map(|policy| &policy.status);
            status.any(|own| (own.revision, own.phase) == (revision, Some(RolloutPhase::Complete)))
        };
        until("the rollout to complete", POLL, is_complete).await
    }
}
