//! Restarting the hub of a large fleet, and changing its leader.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::Deployment;

use super::{GROUP, NAMESPACE, Run, cluster, workload};
use crate::{process::Usage, progress::until};

const POLL: Duration = Duration::from_millis(10);
/// A standby that uses less than a twentieth of a core for this long has listed everything.
const STANDBY_QUIET: Duration = Duration::from_secs(6);

impl Run<'_> {
    /// The new leader has a workload to deliver, and must write nothing else.
    pub(super) async fn restart(&mut self) -> Result<()> {
        let (requests, writes) = (self.at_rest().await?, self.fleet.writes());
        let began = Instant::now();
        self.env.restart().await?;
        self.deliver("newcomer").await?;
        self.figures.add_time("restart: a new workload delivered", began.elapsed());
        self.env.until_caught_up(self.clusters(), self.workloads).await?;
        self.figures.add_time("restart: everything checked", began.elapsed());
        let written = (self.at_rest().await? - requests).writes;
        self.figures.add("restart: hub writes, with those for that workload", written);
        self.figures.add("restart: other member writes", self.fleet.writes() - writes - GROUP);
        self.figures.add_time("restart: CPU", self.env.usage()?.cpu);
        self.figures.add_memory("restart: peak memory", self.env.usage()?.peak);
        Ok(())
    }

    /// No `serve` runs afterwards.
    pub(super) async fn take_over(&mut self) -> Result<()> {
        let standby = self.env.start_standby().await?;
        let pids = [standby.id().context("the standby has ended")?];
        let is_warm = async || {
            let before = Usage::of(&pids).unwrap_or_default().cpu;
            tokio::time::sleep(STANDBY_QUIET).await;
            Usage::of(&pids).is_ok_and(|now| now.cpu - before < STANDBY_QUIET / 20)
        };
        until("the standby's lists", Duration::ZERO, is_warm).await?;
        self.figures
            .add_memory("takeover: the standby's memory before it", Usage::of(&pids)?.resident);
        let began = Instant::now();
        self.env.stop_serve().await?;
        self.deliver("successor").await?;
        self.figures.add_time("takeover: a new workload delivered", began.elapsed());
        Ok(())
    }

    /// To the last group, whose members are the last to be listed.
    async fn deliver(&self, name: &str) -> Result<()> {
        let group = self.groups - 1;
        let members = (0..GROUP).map(|index| self.fleet.member(&cluster(group * GROUP + index)));
        let members: Vec<_> = members.collect::<Option<_>>().context("a member is missing")?;
        self.env.apiserver.of::<Deployment>().create(&workload(name, group)).await?;
        let has_arrived =
            async || members.iter().all(|member| member.lock().has("deployments", NAMESPACE, name));
        until("the new workload", POLL, has_arrived).await
    }
}
