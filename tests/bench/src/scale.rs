//! A large fleet: joining it, filling it, editing it, leaving it alone, and restarting its hub.

mod restart;

use std::time::{Duration, Instant};

use anyhow::Result;
use flotilla_api::{Cluster, PropagationPolicy, ResourceBinding, size};
use flotilla_control::Api;
use k8s_openapi::{api::apps::v1::Deployment, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde_json::{Value, json};

use crate::{
    Figures, Requests, TestEnv,
    first_seen::{FirstSeen, is_settled},
    manifests::{create_all, create_namespace, deployment, policy},
    progress::{idle, until, until_count},
    simulated::Fleet,
};

pub(crate) const NAMESPACE: &str = "shop";
/// The clusters are in groups of this size. Each group has a policy, and each workload a group.
const GROUP: usize = 4;
/// Besides its workloads, a member gets the namespace, the two objects of the proxy's role,
/// and the administrators' binding.
pub(crate) const FIXTURES: usize = 4;
const QUIET: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, clap::Args)]
pub struct Size {
    /// How many members to simulate, rounded up to a multiple of 4
    #[arg(long, value_name = "COUNT", default_value_t = 1000, value_parser = crate::positive)]
    pub clusters: u32,
    /// How many Deployments to place, each on 4 members
    #[arg(long, value_name = "COUNT", default_value_t = 5000, value_parser = crate::positive)]
    pub workloads: u32,
    /// How long to watch the idle fleet. The stock programs have chores every two and five minutes
    #[arg(long, value_name = "SECONDS", default_value_t = 300, value_parser = crate::positive)]
    pub idle: u32,
}

/// Each pair is of `serve`, and of the whole hub.
struct Cost {
    time: Duration,
    cpu: [Duration; 2],
    memory: [f64; 2],
}

struct Run<'a> {
    env: &'a mut TestEnv,
    fleet: Fleet,
    groups: usize,
    workloads: usize,
    figures: Figures,
}

pub async fn measure(env: &mut TestEnv, size: Size) -> Result<Figures> {
    let mut run = start(env, size).await?;
    run.print_figures();
    run.edit().await?;
    run.idle(size.idle).await?;
    run.print_figures();
    run.restart().await?;
    run.print_figures();
    run.send_everywhere().await?;
    run.print_figures();
    run.take_over().await?;
    Ok(run.figures)
}

/// The fleet, joined and filled, for another benchmark.
pub(crate) async fn filled_fleet(env: &mut TestEnv, size: Size) -> Result<Fleet> {
    Ok(start(env, size).await?.fleet)
}

async fn start(env: &mut TestEnv, size: Size) -> Result<Run<'_>> {
    let (fleet, groups) = (Fleet::start(env).await?, (size.clusters as usize).div_ceil(GROUP));
    let workloads = size.workloads as usize;
    let mut run = Run { env, fleet, groups, workloads, figures: Figures::default() };
    run.figures.add("clusters", run.clusters());
    run.figures.add("Works", run.works());
    run.join().await?;
    run.fill().await?;
    Ok(run)
}

pub(crate) fn cluster(number: usize) -> String {
    format!("site-{number:04}")
}

fn group_labels(group: usize) -> Value {
    json!({"group": group.to_string()})
}

fn workload(name: &str, group: usize) -> Value {
    let mut workload = deployment(NAMESPACE, name);
    workload["metadata"]["labels"]["group"] = group.to_string().into();
    workload
}

impl Run<'_> {
    fn clusters(&self) -> usize {
        self.groups * GROUP
    }

    fn works(&self) -> usize {
        self.clusters() * FIXTURES + self.workloads * GROUP
    }

    /// A run can take most of an hour, and a late failure must not lose what it has measured.
    fn print_figures(&mut self) {
        print!("{}", std::mem::take(&mut self.figures));
    }

    async fn at_rest(&self) -> Result<Requests> {
        Requests::at_rest(&self.env.apiserver, QUIET).await
    }

    /// Runs `step`, and returns what it took of time, CPU and memory for each of `items`.
    async fn per_item(&self, items: usize, step: impl Future<Output = Result<()>>) -> Result<Cost> {
        let usage = || anyhow::Ok([self.env.usage()?, self.env.whole_usage()?]);
        let (before, began) = (usage()?, Instant::now());
        step.await?;
        let took = began.elapsed();
        self.at_rest().await?;
        let (after, items) = (usage()?, items as f64);
        Ok(Cost {
            time: took.div_f64(items),
            cpu: [0, 1].map(|part| (after[part].cpu - before[part].cpu).div_f64(items)),
            memory: [0, 1].map(|part| (after[part].heap - before[part].heap) / items),
        })
    }

    fn note(&mut self, item: &str, Cost { time, cpu, memory }: Cost) {
        self.figures.add_time(&format!("per {item}: time"), time);
        for (part, whose) in ["", " of the whole hub"].into_iter().enumerate() {
            self.figures.add_time(&format!("per {item}: CPU{whose}"), cpu[part]);
            self.figures.add_memory(&format!("per {item}: memory{whose}"), memory[part]);
        }
    }

    async fn join(&mut self) -> Result<()> {
        let (hub, count) = (&self.env.apiserver, self.clusters());
        create_namespace(hub, NAMESPACE).await?;
        self.at_rest().await?;
        let ready = FirstSeen::of_ready(hub.of::<Cluster>()).await?;
        let members =
            Vec::from_iter((0..count).map(|index| (cluster(index), group_labels(index / GROUP))));
        let join = async {
            let joined = until_count("joining", count, || ready.count());
            tokio::try_join!(self.fleet.join(self.env, &members), joined)?;
            until_count("preparing the members", count * FIXTURES, || self.fleet.writes()).await
        };
        let before = self.at_rest().await?;
        let cost = self.per_item(count, join).await?;
        let writes = (self.at_rest().await? - before).all_writes() as f64 / count as f64;
        self.figures.add("per cluster: hub writes", format_args!("{writes:.1}"));
        self.note("cluster", cost);
        Ok(())
    }

    async fn fill(&mut self) -> Result<()> {
        let (hub, count) = (&self.env.apiserver, self.workloads);
        let policies = (0..self.groups).map(|group| {
            let clusters = json!({"labelSelector": {"matchLabels": group_labels(group)}});
            policy(NAMESPACE, &format!("group-{group}"), group_labels(group), clusters)
        });
        create_all(&hub.of::<PropagationPolicy>(), policies).await?;
        self.at_rest().await?;
        let settled = FirstSeen::of_settled(hub.of::<ResourceBinding>(), NAMESPACE).await?;
        let workloads =
            (0..count).map(|index| workload(&format!("app-{index}"), index % self.groups));
        let deployments = hub.of::<Deployment>();
        let fill = async {
            let delivered = until_count("delivering", self.works(), || self.fleet.writes());
            tokio::try_join!(create_all(&deployments, workloads), delivered)?;
            until_count("settling", count, || settled.count()).await
        };
        let cost = self.per_item(count, fill).await?;
        self.note("workload", cost);
        self.figures.add_memory("peak memory until then", self.env.usage()?.peak);
        self.figures.add_memory("  of the whole hub", self.env.whole_usage()?.peak);
        Ok(())
    }

    async fn edit(&mut self) -> Result<()> {
        let hub = &self.env.apiserver;
        let label = json!({"metadata": {"labels": {"tier": "gold"}}});
        let by_cluster = self.decisions_after(hub.of::<Cluster>(), &cluster(0), label).await?;
        let priority = json!({"spec": {"priority": 1}});
        let by_policy =
            self.decisions_after(hub.of::<PropagationPolicy>(), "group-0", priority).await?;
        self.figures.add("workloads in one group", self.workloads.div_ceil(self.groups));
        self.figures.add("examined after an edit of one cluster", by_cluster);
        self.figures.add("examined after an edit of one policy", by_policy);
        Ok(())
    }

    async fn decisions_after(&self, api: Api, name: &str, patch: Value) -> Result<usize> {
        let (namespace, name) = (Some(NAMESPACE.into()), Some(name.into()));
        let [before] = self.env.metrics(["decisions_total"]).await?;
        api.patch(&ObjectMeta { namespace, name, ..ObjectMeta::default() }, patch).await?;
        self.env.until_caught_up(self.clusters(), 0).await?;
        let [after] = self.env.metrics(["decisions_total"]).await?;
        Ok(after - before)
    }

    async fn idle(&mut self, seconds: u32) -> Result<()> {
        let (requests, writes) = (self.at_rest().await?, self.fleet.writes());
        let (own, whole, began) = (self.env.usage()?, self.env.whole_usage()?, Instant::now());
        idle("idling", seconds as usize).await;
        for (whose, before, after) in
            [("", own, self.env.usage()?), (" of the whole hub", whole, self.env.whole_usage()?)]
        {
            let share = (after.cpu - before.cpu).div_duration_f64(began.elapsed());
            self.figures
                .add(&format!("idle: CPU{whose}"), format_args!("{:.1}% of a core", share * 100.0));
            self.figures.add_memory(&format!("idle: memory{whose}"), after.resident);
        }
        let written = Requests::answered_by(&self.env.apiserver).await? - requests;
        self.figures.add("idle: hub writes", written.all_writes());
        self.figures.add("idle: member writes", self.fleet.writes() - writes);
        Ok(())
    }

    /// Times one more workload, which goes to every cluster.
    async fn send_everywhere(&mut self) -> Result<()> {
        let (hub, labels) = (&self.env.apiserver, json!({"everywhere": "true"}));
        let to_all = policy(NAMESPACE, "everywhere", labels.clone(), json!({}));
        hub.of::<PropagationPolicy>().create(&to_all).await?;
        let (requests, writes) = (self.at_rest().await?, self.fleet.writes());
        let (mut workload, began) = (deployment(NAMESPACE, "everywhere"), Instant::now());
        workload["metadata"]["labels"] = labels;
        hub.of::<Deployment>().create(&workload).await?;
        until_count("delivering everywhere", self.clusters(), || self.fleet.writes() - writes)
            .await?;
        self.figures.add_time("everywhere: delivered", began.elapsed());

        let bindings = hub.of::<ResourceBinding>();
        let binding = async || bindings.get::<Value>(NAMESPACE, "everywhere-deployment").await;
        let has_settled = async || matches!(binding().await, Ok(Some(own)) if is_settled(&own));
        until("its status", Duration::from_secs(1), has_settled).await?;
        self.figures.add_time("everywhere: settled", began.elapsed());
        self.figures.add("everywhere: hub writes", (self.at_rest().await? - requests).all_writes());
        let bytes = size::stored_bytes(&binding().await?);
        self.figures.add_memory("everywhere: its binding", bytes as f64);
        Ok(())
    }
}
