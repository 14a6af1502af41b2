//! Rate-limits evictions, and pauses them while most of the fleet is not Ready.

use std::{
    collections::{HashSet, VecDeque},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use flotilla_api::{Cluster, ObjectId};
use flotilla_control::{Change, Queue, weak_listener};
use flotilla_metrics::{METRICS, count};
use flotilla_planner::{EvictionPermit, MovePhase, MoveStatus};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};
use tracing::{info, warn};

use crate::{Manager, Settings};

#[derive(Clone, Copy)]
pub struct EvictionRate {
    /// The time between two moves.
    pub interval: Duration,
    /// Moves pause while more than this share of the clusters is not Ready.
    pub unready_share: f64,
}

/// The templates that wait for permission to begin a move.
pub struct EvictionQueue {
    /// The propagation controller's queue.
    templates: Queue<ObjectId>,
    unready_share: f64,
    waiters: Mutex<Waiters>,
    joined: Notify,
    health: Mutex<FleetHealth>,
    /// Why moves are paused, if they are.
    outage: watch::Sender<Option<String>>,
}

#[derive(Default)]
struct Waiters {
    /// An entry that is no longer in `waiting` is stale, and is skipped.
    order: VecDeque<ObjectId>,
    waiting: HashSet<ObjectId>,
    /// The templates whose next reconcile may begin a move.
    admitted: HashSet<ObjectId>,
}

impl Drop for EvictionQueue {
    fn drop(&mut self) {
        METRICS.evictions_waiting.set(0);
        METRICS.evictions_paused.set(0);
    }
}

impl EvictionQueue {
    fn new(templates: Queue<ObjectId>, unready_share: f64) -> Self {
        let (waiters, joined, health, outage) = Default::default();
        Self { templates, unready_share, waiters, joined, health, outage }
    }

    pub fn start(manager: &mut Manager, templates: Queue<ObjectId>) -> Arc<Self> {
        let settings = manager.config.settings;
        let evictions = Arc::new(Self::new(templates, settings.eviction_rate.unready_share));
        manager.store::<Cluster>().on_change(weak_listener(&evictions, Self::cluster_changed));
        let running = evictions.clone();
        manager.spawn_after_sync(async move { running.run(settings).await });
        evictions
    }

    pub fn permit(&self, id: &ObjectId) -> EvictionPermit {
        match self.outage.borrow().clone() {
            Some(why) => EvictionPermit::Paused(why),
            None if self.waiters.lock().admitted.contains(id) => EvictionPermit::Go,
            None => EvictionPermit::Wait,
        }
    }

    /// Records the result of a plan made with `permit`. A move that is no longer due leaves the queue.
    pub fn note(&self, id: &ObjectId, permit: &EvictionPermit, moving: Option<&MoveStatus>) {
        let mut waiters = self.waiters.lock();
        let is_held = moving
            .is_some_and(|moving| matches!(moving.phase, MovePhase::Paced | MovePhase::Paused));
        if *permit != EvictionPermit::Wait || !is_held {
            waiters.admitted.remove(id);
        }
        if !is_held {
            waiters.waiting.remove(id);
        } else if !waiters.admitted.contains(id) && waiters.waiting.insert(id.clone()) {
            waiters.order.push_back(id.clone());
            self.joined.notify_one();
        }
        METRICS.evictions_waiting.set(count(waiters.waiting.len()));
    }

    fn cluster_changed(&self, change: &Change<Cluster>) {
        let has_changed = self.outage.send_if_modified(|known| {
            let mut health = self.health.lock();
            change.old.iter().for_each(|old| health.add(old, -1));
            change.new.iter().for_each(|new| health.add(new, 1));
            std::mem::replace(known, health.outage(self.unready_share)) != *known
        });
        if has_changed {
            let outage = self.outage.borrow().clone();
            METRICS.evictions_paused.set(outage.is_some().into());
            match outage {
                Some(why) => warn!(why, "evictions are paused"),
                None => info!("evictions are no longer paused"),
            }
            let waiting = self.waiters.lock().waiting.clone();
            waiting.into_iter().for_each(|id| self.templates.add_background(id));
        }
    }

    async fn run(&self, settings: Settings) -> Infallible {
        let (probing, mut outage) = (settings.probing, self.outage.subscribe());
        // At first the Clusters' statuses may be stale, from before the last leader died.
        let mut calm = probing.period;
        loop {
            let admit = async {
                sleep(calm).await;
                loop {
                    self.templates.add(self.admit_next().await);
                    sleep(settings.eviction_rate.interval).await;
                }
            };
            tokio::select! {
                biased;
                _ = outage.wait_for(Option::is_some) => {}
                () = admit => {}
            }
            let _ = outage.wait_for(Option::is_none).await;
            // After an outage the clusters come back one by one.
            calm = probing.period * 2 + probing.success_threshold;
        }
    }

    async fn admit_next(&self) -> ObjectId {
        loop {
            if let Some(id) = self.waiters.lock().admit() {
                return id;
            }
            self.joined.notified().await;
        }
    }
}

impl Waiters {
    fn admit(&mut self) -> Option<ObjectId> {
        let id =
            std::iter::from_fn(|| self.order.pop_front()).find(|id| self.waiting.remove(id))?;
        self.admitted.insert(id.clone());
        Some(id)
    }
}

/// How many clusters count towards an outage, and how many of those are not Ready.
#[derive(Default)]
struct FleetHealth {
    members: i32,
    unready: i32,
}

impl FleetHealth {
    fn add(&mut self, cluster: &Cluster, sign: i32) {
        // A cluster that has never answered says nothing of the hub's own health.
        let has_answered = cluster.status.iter().any(|status| status.kubernetes_version.is_some());
        if has_answered && !cluster.is_leaving() {
            self.members += sign;
            self.unready += if cluster.is_ready() { 0 } else { sign };
        }
    }

    fn outage(&self, unready_share: f64) -> Option<String> {
        // The message has no counts, or each change of them would rewrite every waiting binding.
        (f64::from(self.unready) > unready_share * f64::from(self.members))
            .then(|| format!("over {:.0}% of the clusters are not Ready", unready_share * 100.0))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_clusters_that_once_answered_count_towards_an_outage() {
        let cluster = |state| {
            let ready = json!({"type": "Ready", "status": if state == '+' { "True" } else { "False" }, "reason": "", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
            let status =
                json!({"conditions": [ready], "kubernetesVersion": (state != '?').then_some("v1")});
            let cluster = json!({"metadata": {}, "spec": {"syncMode": "Push"}, "status": status});
            serde_json::from_value::<Cluster>(cluster).unwrap()
        };
        for (fleet, is_paused) in
            [("", false), ("+-", false), ("+--", true), ("-", true), ("+-??", false)]
        {
            let mut health = FleetHealth::default();
            fleet.chars().for_each(|state| health.add(&cluster(state), 1));
            assert_eq!(health.outage(0.55).is_some(), is_paused, "{fleet}");
        }
    }

    #[test]
    fn a_move_that_is_no_longer_due_gets_no_permit_and_a_permit_is_used_once() {
        let evictions = EvictionQueue::new(Queue::default(), 0.55);
        let paced = MoveStatus { phase: MovePhase::Paced, message: String::new() };
        let [cancelled, due] = ["a", "b"].map(|name| ObjectId::new("v1", "Pod", None, name));
        for id in [&cancelled, &due, &due] {
            evictions.note(id, &EvictionPermit::Wait, Some(&paced));
        }
        evictions.note(&cancelled, &EvictionPermit::Wait, None);
        assert_eq!(evictions.waiters.lock().admit(), Some(due.clone()));
        // A reconcile that began before the admission does not use up the permit.
        evictions.note(&due, &EvictionPermit::Wait, Some(&paced));
        assert_eq!(evictions.permit(&due), EvictionPermit::Go);
        assert!(evictions.waiters.lock().waiting.is_empty());
        evictions.note(&due, &EvictionPermit::Go, None);
        assert_eq!(evictions.permit(&due), EvictionPermit::Wait);
        assert_eq!(evictions.waiters.lock().admit(), None);
    }
}
