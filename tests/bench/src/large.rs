//! What large templates cost the hub.

use std::time::Duration;

use anyhow::{Context, Result};
use flotilla_api::PropagationPolicy;
use flotilla_local::programs::APISERVER;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use crate::{
    Figures, Requests, TestEnv,
    manifests::{create_all, create_namespace},
    process::Usage,
    progress::until_count,
    requests::samples,
    scale::{FIXTURES, cluster},
    simulated::Fleet,
};

const NAMESPACE: &str = "shop";
const CLUSTERS: usize = 3;
const MAPS: usize = 20;
const MAP_BYTES: usize = 1_000_000;
const QUIET: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, clap::Args)]
pub struct Content {
    /// Fill the ConfigMaps with random letters, which do not compress, in place of a JSON dashboard
    #[arg(long)]
    random: bool,
}

impl Content {
    fn text(self) -> String {
        if self.random {
            return std::iter::repeat_with(fastrand::alphanumeric).take(MAP_BYTES).collect();
        }
        let mut text = String::new();
        while text.len() < MAP_BYTES {
            let word = String::from_iter(std::iter::repeat_with(fastrand::lowercase).take(12));
            let query = format!("sum by (pod) (rate({word}_total[5m]))");
            let place = json!({"x": fastrand::u8(..24), "y": fastrand::u16(..), "w": 12, "h": 8});
            let panel = json!({"type": "timeseries", "title": word, "gridPos": place, "targets": [{"expr": query}]});
            text += &format!("{panel:#},\n");
        }
        text
    }

    fn map(self, number: usize) -> Value {
        let metadata = json!({"namespace": NAMESPACE, "name": format!("map-{number}")});
        json!({"metadata": metadata, "data": {"file": self.text()}})
    }
}

pub async fn measure(env: &TestEnv, content: Content) -> Result<Figures> {
    let (hub, fleet, mut figures) = (&env.apiserver, Fleet::start(env).await?, Figures::default());
    create_namespace(hub, NAMESPACE).await?;
    fleet
        .join(env, &Vec::from_iter((0..CLUSTERS).map(|index| (cluster(index), json!({})))))
        .await?;
    let spec =
        json!({"resourceSelectors": [{"apiVersion": "v1", "kind": "ConfigMap"}], "placement": {}});
    let policy = json!({"metadata": {"namespace": NAMESPACE, "name": "all"}, "spec": spec});
    hub.of::<PropagationPolicy>().create(&policy).await?;
    let apiserver = [env.plane.pid(APISERVER).context("the apiserver is not running")?];
    let cost_after = async |rounds: usize| {
        until_count("delivering", CLUSTERS * (FIXTURES + MAPS * rounds), || fleet.writes()).await?;
        Requests::at_rest(hub, QUIET).await?;
        let memory = [Usage::of(&apiserver)?, env.usage()?, env.whole_usage()?];
        anyhow::Ok((memory.map(|usage| usage.resident), etcd_bytes(env).await?))
    };

    let (empty, maps) = (cost_after(0).await?, hub.of::<ConfigMap>());
    create_all(&maps, (0..MAPS).map(|number| content.map(number))).await?;
    let filled = cost_after(1).await?;
    for (part, whose) in ["the apiserver", "serve", "the whole hub"].into_iter().enumerate() {
        let name = format!("{MAPS} ConfigMaps of 1 MB on {CLUSTERS} clusters: memory of {whose}");
        figures.add_memory(&name, filled.0[part] - empty.0[part]);
    }
    for number in 0..MAPS {
        // A patch, as kubectl sends. A replacement would drop the claim, and cost a second write.
        let map = content.map(number);
        maps.patch(&serde_json::from_value(map["metadata"].clone())?, map).await?;
    }
    let edited = cost_after(2).await?;
    figures.add_memory("each creation adds to etcd", (filled.1 - empty.1) / MAPS as f64);
    figures.add_memory("each edit adds to etcd", (edited.1 - filled.1) / MAPS as f64);
    Ok(figures)
}

async fn etcd_bytes(env: &TestEnv) -> Result<f64> {
    let metrics = env.apiserver.get_text("/metrics").await?;
    let size = samples(&metrics, "apiserver_storage_size_bytes").next().map(|sample| sample.1);
    size.context("the apiserver does not report etcd's size")
}
