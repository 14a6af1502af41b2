//! Letting moves begin one at a time, and none while most of the fleet looks dead.

use std::{
    collections::{HashSet, VecDeque},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use flotilla_api::{Cluster, ObjectId};
use flotilla_planner::{Moving, Pace, Stage};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};
use tracing::{info, warn};

use crate::Hub;

#[derive(Clone, Copy)]
pub struct Pacing {
    /// The time between two moves.
    pub interval: Duration,
    /// Moves pause while more than this share of the clusters is not Ready.
    pub unready_share: f64,
}

#[derive(Default)]
pub struct Evictions {
    line: Mutex<Line>,
    joined: Notify,
    /// Why moves are paused, if they are.
    outage: watch::Sender<Option<String>>,
}

#[derive(Default)]
struct Line {
    /// An entry that is no longer in `waiting` has left the line, and is skipped.
    order: VecDeque<ObjectId>,
    waiting: HashSet<ObjectId>,
    /// Those whose next turn may begin a move.
    admitted: HashSet<ObjectId>,
}

impl Evictions {
    pub fn pace(&self, id: &ObjectId) -> Pace {
        match self.outage.borrow().clone() {
            Some(why) => Pace::Paused(why),
            None if self.line.lock().admitted.contains(id) => Pace::Go,
            None => Pace::Wait,
        }
    }

    /// Takes in how a turn at `pace` ended. A move that is no longer due leaves the line.
    pub fn note(&self, id: &ObjectId, pace: &Pace, moving: Option<&Moving>) {
        let mut line = self.line.lock();
        let is_held = moving.is_some_and(|it| matches!(it.stage, Stage::Paced | Stage::Paused));
        if *pace != Pace::Wait || !is_held {
            line.admitted.remove(id);
        }
        if !is_held {
            line.waiting.remove(id);
        } else if !line.admitted.contains(id) && line.waiting.insert(id.clone()) {
            line.order.push_back(id.clone());
            self.joined.notify_one();
        }
    }

    pub fn waiting(&self) -> usize {
        self.line.lock().waiting.len()
    }

    pub fn is_paused(&self) -> bool {
        self.outage.borrow().is_some()
    }

    async fn admit_next(&self) -> ObjectId {
        loop {
            if let Some(id) = self.line.lock().admit() {
                return id;
            }
            self.joined.notified().await;
        }
    }
}

impl Line {
    fn admit(&mut self) -> Option<ObjectId> {
        let id =
            std::iter::from_fn(|| self.order.pop_front()).find(|id| self.waiting.remove(id))?;
        self.admitted.insert(id.clone());
        Some(id)
    }
}

/// A cluster that has never answered says nothing of the hub's own health.
fn outage(clusters: &[Arc<Cluster>], unready_share: f64) -> Option<String> {
    let has_answered = |it: &Cluster| it.status.iter().any(|it| it.kubernetes_version.is_some());
    let members = Vec::from_iter(clusters.iter().filter(|it| has_answered(it) && !it.is_leaving()));
    let unready = members.iter().filter(|it| !it.is_ready()).count();
    // It gives no counts, or each change of them would rewrite every waiting binding.
    (unready as f64 > unready_share * members.len() as f64)
        .then(|| format!("over {:.0}% of the clusters are not Ready", unready_share * 100.0))
}

impl Hub {
    pub(crate) fn assess_fleet(&self) {
        let Evictions { outage: known, line, .. } = &self.evictions;
        let has_changed = known.send_if_modified(|known| {
            let found = outage(&self.view.clusters.all(), self.settings.pacing.unready_share);
            std::mem::replace(known, found) != *known
        });
        if has_changed {
            match known.borrow().as_deref() {
                Some(why) => warn!(why, "evictions are paused"),
                None => info!("evictions are no longer paused"),
            }
            let waiting = line.lock().waiting.clone();
            waiting.into_iter().for_each(|id| self.queues.propagate.add_background(id));
        }
    }

    pub(crate) async fn pace_evictions(&self) -> Infallible {
        let (probing, mut outage) = (self.settings.probing, self.evictions.outage.subscribe());
        // What the Clusters say at first may be from before the last leader died.
        let mut calm = probing.period;
        loop {
            let admit = async {
                sleep(calm).await;
                loop {
                    self.queues.propagate.add(self.evictions.admit_next().await);
                    sleep(self.settings.pacing.interval).await;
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
            Arc::new(
                serde_json::from_value(
                    json!({"metadata": {}, "spec": {"syncMode": "Push"}, "status": status}),
                )
                .unwrap(),
            )
        };
        for (fleet, is_paused) in
            [("", false), ("+-", false), ("+--", true), ("-", true), ("+-??", false)]
        {
            let clusters = Vec::from_iter(fleet.chars().map(cluster));
            assert_eq!(outage(&clusters, 0.55).is_some(), is_paused, "{fleet}");
        }
    }

    #[test]
    fn a_move_that_is_no_longer_due_takes_no_turn_and_a_turn_is_used_once() {
        let (evictions, paced) =
            (Evictions::default(), Moving { stage: Stage::Paced, message: String::new() });
        let [cancelled, due] = ["a", "b"].map(|name| ObjectId::new("v1", "Pod", None, name));
        [&cancelled, &due, &due]
            .into_iter()
            .for_each(|id| evictions.note(id, &Pace::Wait, Some(&paced)));
        evictions.note(&cancelled, &Pace::Wait, None);
        assert_eq!(evictions.line.lock().admit(), Some(due.clone()));
        // A turn that began before it was admitted has not used that.
        evictions.note(&due, &Pace::Wait, Some(&paced));
        assert_eq!((evictions.pace(&due), evictions.waiting()), (Pace::Go, 0));
        evictions.note(&due, &Pace::Go, None);
        assert_eq!((evictions.pace(&due), evictions.line.lock().admit()), (Pace::Wait, None));
    }
}
