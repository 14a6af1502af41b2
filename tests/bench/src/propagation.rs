//! Putting Deployments on every member, seen from outside. It uses only the API, so the hub may be
//! anybody's.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use flotilla_api::{Cluster, PropagationPolicy, ResourceBinding};
use flotilla_control::{Client, Partial, Query};
use futures::future::try_join_all;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Namespace};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    Figures, Requests, TestEnv,
    figures::percentile,
    first_seen::FirstSeen,
    manifests::{create_all, create_namespace, deployment, policy},
    process::Usage,
    progress::{Progress, until, until_count},
};

const POLL: Duration = Duration::from_millis(10);
/// Lets one single workload's reports end before the next begins.
const PAUSE: Duration = Duration::from_millis(400);
/// Once all has settled, longer than a hub waits before it writes a policy's status.
const QUIET: Duration = Duration::from_secs(3);

pub struct Federation {
    pub hub: Client,
    /// Each with the name of its Cluster.
    pub members: Vec<(String, Client)>,
    /// The control plane's own, without etcd and the Kubernetes programs.
    pub processes: Vec<u32>,
    /// Those others.
    stock_processes: Vec<u32>,
    /// Where the workloads go. It does not exist yet.
    pub namespace: String,
}

impl Federation {
    /// Writes nothing, and fails on what would otherwise end a run halfway.
    pub async fn of(
        hub: Client,
        members: Vec<(String, Client)>,
        processes: Vec<u32>,
    ) -> Result<Self> {
        Usage::of(&processes)?;
        let clusters = hub.of::<Cluster>().list::<Partial>(&Query::default()).await;
        let clusters = clusters.context("cannot list Clusters: is --hub that of a running hub?")?;
        let known =
            Vec::from_iter(clusters.into_iter().filter_map(|cluster| cluster.metadata.name));
        for (name, member) in &members {
            ensure!(known.contains(name), "the hub has no Cluster {name}, only {known:?}");
            Requests::answered_by(member).await.with_context(|| format!("cannot use {name}"))?;
        }
        let namespace = format!("bench-{:06x}", fastrand::u32(..1 << 24));
        Ok(Self { hub, members, processes, stock_processes: Vec::new(), namespace })
    }

    pub fn with_stock_processes(self, stock_processes: Vec<u32>) -> Result<Self> {
        Usage::of(&stock_processes).map(|_| Self { stock_processes, ..self })
    }

    /// Deletes the namespace on the hub, which then withdraws the copies.
    pub async fn clear(&self) -> Result<()> {
        let namespaces = self.hub.of::<Namespace>();
        if let Some(made) = namespaces.get::<Partial>("", &self.namespace).await? {
            namespaces.delete(&made.metadata).await?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy, clap::Args)]
pub struct Size {
    /// How many Deployments to create one at a time
    #[arg(long, value_name = "COUNT", default_value_t = 60)]
    pub singles: usize,
    /// How many to create at once after that
    #[arg(long, value_name = "COUNT", default_value_t = 500, value_parser = crate::positive)]
    pub workloads: u32,
}

/// One namespace, with a policy for all members.
pub struct Run<'a> {
    federation: &'a Federation,
    arrivals: Vec<FirstSeen>,
    settled: FirstSeen,
}

/// What many workloads at once took.
pub struct Burst {
    pub workloads: u32,
    pub delivered: Duration,
    pub settled: Duration,
    /// Without the benchmark's own creates.
    pub hub: Requests,
    pub members: Vec<Requests>,
    cpu: Duration,
    memory: f64,
    stock_cpu: Duration,
    stock_memory: f64,
}

/// With an `env`, it ends by restarting `serve`.
pub async fn measure(
    federation: &Federation,
    size: Size,
    env: Option<&mut TestEnv>,
) -> Result<Figures> {
    let (run, mut figures) = (Run::begin(federation).await?, Figures::default());
    let mut latencies = run.singles(size.singles).await?;
    if !latencies.is_empty() {
        figures.add_time("one workload, median", percentile(&mut latencies, 50));
        figures.add_time("one workload, 95th percentile", percentile(&mut latencies, 95));
    }
    run.burst(size.workloads).await?.describe(&mut figures);
    let Some(env) = env else { return Ok(figures) };
    let (before, began) = (run.requests().await?, Instant::now());
    env.restart().await?;
    figures.add_time("restart: serving again", began.elapsed());
    env.until_caught_up(federation.members.len(), run.settled.count()).await?;
    let after = run.requests().await?;
    figures.add("restart: hub writes", (after.0 - before.0).all_writes());
    let members = after.1.into_iter().zip(before.1).map(|(after, before)| (after - before).writes);
    figures.add("restart: member writes", members.sum::<u64>());
    Ok(figures)
}

impl<'a> Run<'a> {
    /// Returns once a first workload has settled, so that every watch and connection is open.
    pub async fn begin(federation: &'a Federation) -> Result<Self> {
        let Federation { hub, members, namespace, .. } = federation;
        create_namespace(hub, namespace).await.context("cannot use the hub")?;
        let mut arrivals = Vec::new();
        for (name, member) in members {
            let seen = FirstSeen::of_arrivals(member.of::<Deployment>(), namespace).await;
            arrivals.push(seen.with_context(|| format!("cannot watch {name}"))?);
            let namespaces = member.of::<Namespace>();
            let has_it =
                async || matches!(namespaces.get::<Partial>("", namespace).await, Ok(Some(_)));
            until(&format!("the namespace to reach {name}"), POLL * 10, has_it).await?;
        }
        let all = json!({"clusterNames": Vec::from_iter(members.iter().map(|(name, _)| name))});
        hub.of::<PropagationPolicy>().create(&policy(namespace, "all", json!({}), all)).await?;
        let settled = FirstSeen::of_settled(hub.of::<ResourceBinding>(), namespace).await?;
        let run = Self { federation, arrivals, settled };
        run.single("first").await?;
        until_count("settling a first workload", 1, || run.settled.count()).await?;
        Ok(run)
    }

    async fn singles(&self, count: usize) -> Result<Vec<Duration>> {
        let (mut progress, mut latencies) = (Progress::new("one at a time", count), Vec::new());
        for number in 1..=count {
            sleep(PAUSE).await;
            latencies.push(self.single(&format!("single-{number}")).await?);
            progress.set(number);
        }
        Ok(latencies)
    }

    /// The time from the create until the last member has the Deployment.
    async fn single(&self, name: &str) -> Result<Duration> {
        let began = Instant::now();
        let Federation { hub, namespace, .. } = self.federation;
        hub.of::<Deployment>().create(&deployment(namespace, name)).await?;
        let times = || self.arrivals.iter().map(|member| member.time_of(name));
        until(&format!("{name} to arrive"), POLL, async || times().all(|time| time.is_some()))
            .await?;
        Ok(times().flatten().max().unwrap_or(began) - began)
    }

    pub async fn burst(&self, workloads: u32) -> Result<Burst> {
        let Federation { hub, members, processes, stock_processes, namespace } = self.federation;
        let (before, usage) = (self.requests().await?, Usage::of(processes)?);
        let stock_usage = Usage::of(stock_processes)?;
        let count = workloads as usize;
        let arrived = || self.arrivals.iter().map(FirstSeen::count).sum::<usize>();
        let (earlier, were_settled, began) = (arrived(), self.settled.count(), Instant::now());
        let objects = (0..count).map(|index| deployment(namespace, &format!("burst-{index}")));
        let deployments = hub.of::<Deployment>();
        let delivered = until_count("delivering", count * members.len(), || arrived() - earlier);
        tokio::try_join!(create_all(&deployments, objects), delivered)?;
        until_count("settling", count, || self.settled.count() - were_settled).await?;
        // Before the counts are read, which costs the apiserver CPU.
        let stock_used = Usage::of(stock_processes)?;
        let (after, used) = (self.requests().await?, Usage::of(processes)?);
        let since = |time: Option<Instant>| time.unwrap_or(began) - began;
        Ok(Burst {
            workloads,
            delivered: since(self.arrivals.iter().filter_map(FirstSeen::latest).max()),
            settled: since(self.settled.latest()),
            hub: after.0 - before.0 - Requests { writes: workloads.into(), ..Requests::default() },
            members: after.1.into_iter().zip(before.1).map(|(now, then)| now - then).collect(),
            cpu: used.cpu - usage.cpu,
            memory: used.resident,
            stock_cpu: stock_used.cpu - stock_usage.cpu,
            stock_memory: stock_used.resident,
        })
    }

    /// The hub's counts once it rests, and each member's.
    async fn requests(&self) -> Result<(Requests, Vec<Requests>)> {
        let hub = Requests::at_rest(&self.federation.hub, QUIET).await?;
        let members =
            self.federation.members.iter().map(|(_, client)| Requests::answered_by(client));
        Ok((hub, try_join_all(members).await?))
    }
}

impl Burst {
    fn describe(&self, figures: &mut Figures) {
        let each = |count: u64| format!("{:.2}", count as f64 / f64::from(self.workloads));
        figures.add_time(&format!("{} workloads delivered", self.workloads), self.delivered);
        figures.add_time("all status settled", self.settled);
        figures.add("hub writes per workload", each(self.hub.all_writes()));
        figures.add("  of which events", each(self.hub.events));
        figures.add("hub reads per workload", each(self.hub.reads + self.hub.probes));
        let most = self.members.iter().map(|requests| requests.all_writes() + requests.reads).max();
        figures.add("requests to a member per workload", each(most.unwrap_or_default()));
        if self.memory > 0.0 {
            figures.add_time("CPU of its own processes", self.cpu);
            figures.add_memory("memory of its own processes", self.memory);
        }
        if self.stock_memory > 0.0 {
            figures.add_time("CPU of the whole hub", self.cpu + self.stock_cpu);
            figures.add_memory("memory of the whole hub", self.memory + self.stock_memory);
        }
    }
}
