//! Many FederatedHPAs under a steady load, and then under a rising one.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use flotilla_api::{
    FederatedHPA, PropagationPolicy,
    autoscaling::SCALING_ACTIVE,
    condition::{self, Condition},
};
use flotilla_control::Query;
use k8s_openapi::api::apps::v1::Deployment;
use serde_json::json;

use crate::{
    Figures, Requests, TestEnv,
    figures::percentile,
    manifests::{create_all, create_namespace, deployment, policy},
    progress::{idle, until, until_count},
    scale::{FIXTURES, cluster},
    simulated::{Fleet, POD_METRICS, metered_pod},
};

const NAMESPACES: usize = 10;
/// Each workload has three Pods in each of this many clusters.
const COPIES: usize = 3;
const PERIOD_SECONDS: usize = 15;
const PERIODS: usize = 5;
const QUIET: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, clap::Args)]
pub struct Size {
    /// How many members to simulate
    #[arg(long, value_name = "COUNT", default_value_t = 100, value_parser = clap::value_parser!(u32).range(COPIES as i64..))]
    pub clusters: u32,
    /// How many workloads to autoscale
    #[arg(long, value_name = "COUNT", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(2 * NAMESPACES as i64..))]
    pub autoscalers: u32,
}

struct Run<'a> {
    env: &'a TestEnv,
    fleet: Fleet,
    clusters: usize,
    figures: Figures,
}

fn names(workload: usize) -> (String, String) {
    (format!("scaled-{}", workload % NAMESPACES), format!("web-{workload}"))
}

pub async fn measure(env: &TestEnv, size: Size) -> Result<Figures> {
    let (fleet, count) = (Fleet::start(env).await?, size.autoscalers as usize);
    let mut run = Run { env, fleet, clusters: size.clusters as usize, figures: Figures::default() };
    run.deliver(count).await?;
    for added in [0..count / 2, count / 2..count] {
        run.autoscale(added.clone()).await?;
        run.observe(added.end).await?;
    }

    let (loaded, written) = ((0..count).step_by(NAMESPACES), run.fleet.writes());
    loaded.clone().try_for_each(|workload| run.set_load(workload, 100))?;
    let began = Instant::now();
    until_count("scaling up", loaded.len() * COPIES, || run.fleet.writes() - written).await?;
    let name = format!("the load of {} doubles: until every copy is scaled", loaded.len());
    run.figures.add_time(&name, began.elapsed());
    Ok(run.figures)
}

impl Run<'_> {
    /// At the default size, half of a namespace's workloads already reach every cluster.
    fn clusters_of(&self, workload: usize) -> Vec<String> {
        (0..COPIES)
            .map(|copy| cluster((workload / NAMESPACES * 2 + copy) % self.clusters))
            .collect()
    }

    async fn deliver(&self, count: usize) -> Result<()> {
        let hub = &self.env.apiserver;
        for workload in 0..NAMESPACES {
            create_namespace(hub, &names(workload).0).await?;
        }
        self.fleet
            .join(
                self.env,
                &Vec::from_iter((0..self.clusters).map(|index| (cluster(index), json!({})))),
            )
            .await?;
        let policies = (0..count).map(|workload| {
            let (namespace, name) = names(workload);
            policy(
                &namespace,
                &name,
                json!({"app": name}),
                json!({"clusterNames": self.clusters_of(workload)}),
            )
        });
        create_all(&hub.of::<PropagationPolicy>(), policies).await?;
        let workloads =
            (0..count).map(names).map(|(namespace, name)| deployment(&namespace, &name));
        create_all(&hub.of::<Deployment>(), workloads).await?;
        let writes = self.clusters * (FIXTURES + NAMESPACES - 1) + count * COPIES;
        until_count("delivering", writes, || self.fleet.writes()).await?;
        (0..count).try_for_each(|workload| self.set_load(workload, 50))
    }

    fn set_load(&self, workload: usize, millicores: u32) -> Result<()> {
        let (namespace, name) = names(workload);
        for cluster in self.clusters_of(workload) {
            let member = self.fleet.member(&cluster).context("a member is missing")?;
            for [pod, metrics] in
                (0..3).map(|number| metered_pod(&namespace, &name, number, millicores))
            {
                member.lock().put("pods", pod);
                member.lock().put(POD_METRICS, metrics);
            }
        }
        Ok(())
    }

    async fn autoscale(&self, workloads: Range<usize>) -> Result<()> {
        let api = self.env.apiserver.of::<FederatedHPA>();
        let cpu =
            json!({"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}});
        let autoscalers = workloads.map(names).map(|(namespace, name)| {
            let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
            let spec = json!({"scaleTargetRef": target, "maxReplicas": 10, "metrics": [{"type": "Resource", "resource": cpu}]});
            json!({"metadata": {"namespace": namespace, "name": name}, "spec": spec})
        });
        create_all(&api, autoscalers).await?;
        let is_active = |own: &FederatedHPA| {
            own.status.iter().any(|status| {
                condition::find(&status.conditions, SCALING_ACTIVE).is_some_and(Condition::holds)
            })
        };
        let are_active =
            async || api.list(&Query::default()).await.is_ok_and(|all| all.iter().all(is_active));
        until("every autoscaler to be active", QUIET, are_active).await
    }

    async fn observe(&mut self, count: usize) -> Result<()> {
        let members = Vec::from_iter(
            (0..self.clusters).filter_map(|index| self.fleet.member(&cluster(index))),
        );
        let (requests, usage) =
            (Requests::at_rest(&self.env.apiserver, QUIET).await?, self.env.usage()?);
        for member in &members {
            let mut member = member.lock();
            member.reads = 0;
            member.samplings.clear();
        }
        let began = Instant::now();
        idle("watching a steady load", PERIODS * PERIOD_SECONDS).await;
        let (after, time) = (self.env.usage()?, began.elapsed());
        let (mut reads, mut gaps) = (0, Vec::new());
        for member in &members {
            let member = member.lock();
            reads += member.reads;
            gaps.extend(
                member
                    .samplings
                    .values()
                    .flat_map(|times| times.windows(2).map(|pair| pair[1] - pair[0])),
            );
        }
        let written = (Requests::answered_by(&self.env.apiserver).await? - requests).all_writes();
        let (figures, name) = (&mut self.figures, |what| format!("{count} autoscalers: {what}"));
        let share = (after.cpu - usage.cpu).as_secs_f64() / time.as_secs_f64();
        figures.add(&name("CPU"), format_args!("{:.1}% of a core", share * 100.0));
        figures.add_memory(&name("memory"), after.resident);
        figures.add_time(&name("period, median"), percentile(&mut gaps, 50));
        figures.add_time(&name("period, longest"), gaps.last().copied().unwrap_or_default());
        figures.add(&name("member reads in each period"), reads / PERIODS);
        figures.add(&name("hub writes"), written);
        Ok(())
    }
}
