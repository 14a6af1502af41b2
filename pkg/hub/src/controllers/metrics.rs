//! Samples the leader's gauges, and warns of the objects that it cannot decode.

use std::{
    collections::{BTreeMap, HashSet},
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use flotilla_api::{Cluster, MetaExt, Work};
use flotilla_control::{Fence, Key, Store, Undecodable};
use flotilla_metrics::{METRICS, count};
use flotilla_planner::render;
use tokio::time::sleep;

use crate::{
    Manager,
    state::{ReconcileResults, Recorder, RolloutCaches, Workers},
};

const SAMPLING: Duration = Duration::from_secs(1);
/// A large idle fleet is sampled less often, or sampling would be a tenth of the hub's idle cost.
const IDLE_SAMPLING_PER_CLUSTER: Duration = Duration::from_millis(4);
/// Counting failures reads every Work, so it is done less often.
const PROBLEM_SAMPLING: Duration = Duration::from_secs(10);

struct MetricsSampler {
    fence: Fence,
    clusters: Arc<Store<Cluster>>,
    works: Arc<Store<Work>>,
    workers: Arc<Workers>,
    results: Arc<ReconcileResults>,
    rollouts: Arc<RolloutCaches>,
    events: Arc<Recorder>,
}

pub fn register(manager: &mut Manager) {
    let sampler = MetricsSampler {
        fence: manager.config.fence.clone(),
        clusters: manager.store(),
        works: manager.store(),
        workers: manager.shared(),
        results: manager.shared(),
        rollouts: manager.shared(),
        events: manager.shared(),
    };
    manager.spawn(sampler.run(manager.undecodable()));
}

/// Resets the leader-only gauges when a term ends.
impl Drop for MetricsSampler {
    fn drop(&mut self) {
        for gauge in [&METRICS.leader, &METRICS.unscheduled, &METRICS.held, &METRICS.undecodable] {
            gauge.set(0);
        }
        METRICS.refused.reset();
        METRICS.rollout_status.reset();
        METRICS.queue_depth.reset();
        METRICS.cluster_ready.reset();
        self.workers.for_each(|cluster, _| METRICS.set_link(cluster, None));
    }
}

impl MetricsSampler {
    async fn run(self, undecodable: impl Fn() -> Vec<Undecodable>) -> Infallible {
        self.fence.opened().await;
        let mut reported = HashSet::new();
        let mut problems_due = Instant::now();
        loop {
            let pause = self.sample();
            if problems_due <= Instant::now() {
                self.sample_problems();
                problems_due = Instant::now() + PROBLEM_SAMPLING;
            }
            let skipped = undecodable();
            METRICS.undecodable.set(count(skipped.len()));
            let is_new = |object: &&Undecodable| !reported.contains(object.metadata.uid());
            for object in skipped.iter().filter(is_new) {
                let message = format!("the hub skips this object: {}", object.error);
                self.events.warn(object, "DecodeFailed", &message);
            }
            reported = skipped.iter().map(|object| object.metadata.uid().to_owned()).collect();
            sleep(pause).await;
        }
    }

    /// Returns the time until the next sample.
    fn sample(&self) -> Duration {
        METRICS.leader.set(self.fence.is_open().into());
        let clusters = self.clusters.all();
        for cluster in &clusters {
            let gauge = METRICS.cluster_ready.with_label_values(&[cluster.metadata.name()]);
            gauge.set(cluster.is_ready().into());
        }
        let mut backlog = 0;
        self.workers.for_each(|cluster, worker| {
            backlog += worker.backlog();
            METRICS.set_link(cluster, worker.round_trip().map(|time| time.as_secs_f64()));
        });
        METRICS.queue_depth.with_label_values(&["members"]).set(count(backlog));
        if backlog > 0 {
            return SAMPLING;
        }
        let size = clusters.len().try_into().unwrap_or(u32::MAX);
        IDLE_SAMPLING_PER_CLUSTER.saturating_mul(size).clamp(SAMPLING, SAMPLING * 5)
    }

    fn sample_problems(&self) {
        METRICS.unscheduled.set(count(self.results.unscheduled().len()));
        METRICS.held.set(count(self.results.with_errors(|_| true).len()));
        let works = self.works.all();
        let refused = refusals(works.iter().map(AsRef::as_ref));
        METRICS.refused.reset();
        for (cluster, objects) in refused {
            METRICS.refused.with_label_values(&[cluster]).set(objects);
        }
        METRICS.rollout_status.reset();
        for rollout in self.rollouts.policies.all() {
            if let Some(ready) = rollout.ready() {
                let labels = [&Key::of(&rollout.metadata).to_string(), &ready.reason];
                METRICS.rollout_status.with_label_values(&labels).set(1);
            }
        }
    }
}

/// How many Works each member has failed to apply, if any.
fn refusals<'a>(works: impl Iterator<Item = &'a Work>) -> BTreeMap<&'a str, i64> {
    let mut counts = BTreeMap::new();
    let is_refused =
        |work: &&Work| work.applied_condition().is_some_and(|applied| !applied.holds());
    for work in works.filter(is_refused) {
        *counts.entry(render::cluster_of(work)).or_default() += 1;
    }
    counts
}

#[cfg(test)]
mod tests {
    use flotilla_api::{
        condition::{APPLIED, Condition},
        work::WorkStatus,
    };

    use super::*;

    #[test]
    fn only_a_refusal_of_the_current_version_counts() {
        let work = |cluster, is_applied, generation| {
            let mut metadata = render::fresh_metadata(cluster, "web".into());
            metadata.generation = generation;
            let conditions = vec![Condition::new(APPLIED, is_applied, "", "")];
            let status = Some(WorkStatus { conditions, ..WorkStatus::default() });
            Work { metadata, status, ..Work::default() }
        };
        let works = [
            work("a", false, None),
            work("a", false, None),
            work("b", true, None),
            work("c", false, Some(2)),
        ];
        assert_eq!(refusals(works.iter()), [("a", 2)].into());
    }
}
