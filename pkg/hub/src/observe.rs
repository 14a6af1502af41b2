//! The leader's metrics, and word of the objects that it cannot read.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    convert::Infallible,
    time::{Duration, Instant},
};

use flotilla_api::{MetaExt, ObjectId, Work, condition::Condition};
use flotilla_control::{Change, Key, Undecodable};
use flotilla_metrics::METRICS;
use flotilla_planner::{Changes, render};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::Hub;

const SAMPLING: Duration = Duration::from_secs(1);
/// A large fleet is sampled less often while no work waits, or this would be a tenth of its idle cost.
const IDLE_SAMPLING_PER_CLUSTER: Duration = Duration::from_millis(4);
/// Counting what is in trouble reads every Work.
const PROBLEM_SAMPLING: Duration = Duration::from_secs(10);

/// Times each change from the hub hearing of it to a member having applied it.
#[derive(Default)]
pub struct Stopwatch {
    heard: Mutex<HashMap<ObjectId, Instant>>,
    sent: Mutex<HashMap<Key, Instant>>,
}

impl Stopwatch {
    pub fn hear(&self, id: &ObjectId) {
        self.heard.lock().entry(id.clone()).or_insert_with(Instant::now);
    }

    /// When the hub first heard of what a turn that begins now will act on.
    pub fn begin_turn(&self, id: &ObjectId) -> Instant {
        self.heard.lock().remove(id).unwrap_or_else(Instant::now)
    }

    pub fn send(&self, changes: &Changes, heard: Instant) {
        for (old, new) in &changes.writes {
            if !new.is_suspended() && old.as_ref().is_none_or(|old| old.spec != new.spec) {
                self.sent.lock().entry(Key::of(&new.metadata)).or_insert(heard);
            }
        }
    }

    pub fn work_changed(&self, change: &Change<Work>) {
        let [was_applied, is_applied] = [&change.old, &change.new]
            .map(|work| work.iter().any(|it| it.applied_condition().is_some_and(Condition::holds)));
        if (change.new.is_none() || (is_applied && !was_applied))
            && let Some(heard) = self.sent.lock().remove(&change.key).filter(|_| is_applied)
        {
            METRICS.propagation.observe(heard.elapsed().as_secs_f64());
        }
    }
}

/// Takes back, when a term ends, what only a leader can know.
struct Leading<'a>(&'a Hub);

impl Drop for Leading<'_> {
    fn drop(&mut self) {
        for gauge in [
            &METRICS.leader,
            &METRICS.evictions_waiting,
            &METRICS.evictions_paused,
            &METRICS.unscheduled,
            &METRICS.held,
            &METRICS.undecodable,
        ] {
            gauge.set(0);
        }
        METRICS.refused.reset();
        METRICS.queue_depth.reset();
        METRICS.cluster_ready.reset();
        self.0.members.for_each(|cluster, _| METRICS.set_link(cluster, None));
    }
}

impl Hub {
    pub(crate) async fn observe(&self) -> Infallible {
        let (_leading, mut reported) = (Leading(self), HashSet::new());
        let mut problems_due = Instant::now();
        loop {
            let pause = self.sample();
            if problems_due <= Instant::now() {
                self.sample_problems();
                problems_due = Instant::now() + PROBLEM_SAMPLING;
            }
            let skipped = self.undecodable();
            METRICS.undecodable.set(count(skipped.len()));
            for it in skipped.iter().filter(|it| !reported.contains(it.metadata.uid())) {
                self.events.warn(
                    it,
                    "DecodeFailed",
                    &format!("the hub skips this object: {}", it.error),
                );
            }
            reported = skipped.iter().map(|it| it.metadata.uid().to_owned()).collect();
            sleep(pause).await;
        }
    }

    /// Returns the time until the next sample.
    fn sample(&self) -> Duration {
        METRICS.leader.set(self.fence.is_open().into());
        METRICS.evictions_waiting.set(count(self.evictions.waiting()));
        METRICS.evictions_paused.set(self.evictions.is_paused().into());
        let clusters = self.view.clusters.all();
        for cluster in &clusters {
            METRICS
                .cluster_ready
                .with_label_values(&[cluster.metadata.name()])
                .set(cluster.is_ready().into());
        }
        let mut backlog = 0;
        self.members.for_each(|cluster, worker| {
            backlog += worker.backlog();
            METRICS.set_link(cluster, worker.round_trip().map(|it| it.as_secs_f64()));
        });
        let queues = &self.queues;
        let depths = [
            ("templates", queues.propagate.depth()),
            ("statuses", queues.report.depth()),
            ("clusters", queues.clusters.depth()),
            ("members", backlog),
        ];
        for (queue, depth) in depths {
            METRICS.queue_depth.with_label_values(&[queue]).set(count(depth));
        }
        if depths.iter().any(|(_, depth)| *depth > 0) {
            return SAMPLING;
        }
        let size = clusters.len().try_into().unwrap_or(u32::MAX);
        IDLE_SAMPLING_PER_CLUSTER.saturating_mul(size).clamp(SAMPLING, SAMPLING * 5)
    }

    fn sample_problems(&self) {
        let unscheduled = self.verdicts.lock().values().filter(|turn| turn.has_failed()).count();
        METRICS.unscheduled.set(count(unscheduled));
        METRICS.held.set(count(self.faults.lock().len()));
        let works = self.view.works.all();
        let refused = refusals(works.iter().map(AsRef::as_ref));
        METRICS.refused.reset();
        for (cluster, objects) in refused {
            METRICS.refused.with_label_values(&[cluster]).set(objects);
        }
    }

    fn undecodable(&self) -> Vec<Undecodable> {
        [
            self.view.clusters.undecodable(),
            self.view.works.undecodable(),
            self.view.customizations.undecodable(),
            self.policies.undecodable(),
            self.overrides.undecodable(),
            self.bindings.undecodable(),
            self.taint_policies.undecodable(),
            self.rebalancers.undecodable(),
        ]
        .concat()
    }
}

fn count(number: usize) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// How many Works each member has failed to apply, if any.
fn refusals<'a>(works: impl Iterator<Item = &'a Work>) -> BTreeMap<&'a str, i64> {
    let mut counts = BTreeMap::new();
    for work in
        works.filter(|work| work.applied_condition().is_some_and(|applied| !applied.holds()))
    {
        *counts.entry(render::cluster_of(work)).or_default() += 1;
    }
    counts
}

#[cfg(test)]
mod tests {
    use flotilla_api::{condition::APPLIED, work::WorkStatus};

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
