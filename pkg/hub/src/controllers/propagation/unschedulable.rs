//! The templates that wait for capacity.

use std::collections::{BTreeSet, HashMap};

use flotilla_api::ObjectId;
use flotilla_control::Queue;
use flotilla_planner::{Binding, Children, MovePhase, Plan};
use flotilla_scheduler::{FailureCause, Refusal};
use parking_lot::Mutex;

/// The templates whose last plan more capacity could change. When some comes free, they are planned
/// again in the order of their priority.
pub struct UnschedulableQueue {
    /// The propagation controller's queue.
    templates: Queue<ObjectId>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    waiters: HashMap<ObjectId, Waiter>,
    /// The waiters that are requeued or being planned, by priority.
    active: BTreeSet<(i32, ObjectId)>,
    /// Incremented when capacity changes. A reconcile that sees it change requeues itself, so no
    /// wake-up is lost.
    epoch: u64,
}

#[derive(Default)]
struct Waiter {
    priority: i32,
    is_requeued: bool,
    is_being_planned: bool,
}

impl State {
    fn edit(&mut self, id: &ObjectId, change: impl FnOnce(&mut Waiter)) {
        let Some(waiter) = self.waiters.get_mut(id) else { return };
        self.active.remove(&(waiter.priority, id.clone()));
        change(waiter);
        if waiter.is_requeued || waiter.is_being_planned {
            self.active.insert((waiter.priority, id.clone()));
        }
    }
}

/// Keeps waiters of lower priority behind one template until dropped.
pub struct Attempt<'a>(&'a UnschedulableQueue, &'a ObjectId);

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.0.state.lock().edit(self.1, |waiter| waiter.is_being_planned = false);
    }
}

impl UnschedulableQueue {
    pub fn new(templates: Queue<ObjectId>) -> Self {
        Self { templates, state: Mutex::default() }
    }

    /// Whether a waiter of higher priority has yet to try for the capacity that came free.
    pub fn must_yield(&self, id: &ObjectId) -> bool {
        let state = self.state.lock();
        let rivals = state.waiters.get(id).zip(state.active.last());
        rivals.is_some_and(|(own, (highest, _))| *highest > own.priority)
    }

    pub fn epoch(&self) -> u64 {
        self.state.lock().epoch
    }

    pub fn begin_attempt<'a>(&'a self, id: &'a ObjectId) -> Attempt<'a> {
        let mut state = self.state.lock();
        state.edit(id, |waiter| (waiter.is_requeued, waiter.is_being_planned) = (false, true));
        Attempt(self, id)
    }

    /// Records a template's new plan. `epoch` must have been read before planning.
    pub fn note(&self, children: &Children, plan: &Plan, epoch: u64) {
        let lacks_room = plan.decision.as_ref().is_some_and(|decision| {
            decision
                .failure
                .as_ref()
                .is_some_and(|failure| failure.cause != FailureCause::NoCluster)
                || plan.moving.iter().any(|moving| moving.phase == MovePhase::Stranded)
                || decision.refusals.iter().any(|(_, why)| *why == Refusal::NoRoom)
        });
        let priority =
            plan.binding.as_ref().and_then(|binding| binding.spec.schedule_priority.as_ref());
        let priority = priority.map_or(0, |class| class.priority);
        match lacks_room {
            true => self.insert(&children.id, priority, epoch),
            false => self.remove(&children.id),
        }

        let share = |binding: &Binding, cluster: &str| {
            binding.spec.clusters.iter().find(|to| to.name == cluster).map(|to| to.replicas)
        };
        if let Some((old, new)) = children.binding().zip(plan.binding.as_ref())
            && old.spec.clusters.iter().any(|was| share(new, &was.name) < Some(was.replicas))
        {
            self.requeue(|_| true);
        }
    }

    fn insert(&self, id: &ObjectId, priority: i32, epoch: u64) {
        let mut state = self.state.lock();
        state.waiters.entry(id.clone()).or_default();
        state.edit(id, |waiter| waiter.priority = priority);
        if state.epoch != epoch {
            self.templates.add(id.clone());
        }
    }

    pub fn remove(&self, id: &ObjectId) {
        let mut state = self.state.lock();
        if let Some(waiter) = state.waiters.remove(id) {
            state.active.remove(&(waiter.priority, id.clone()));
        }
    }

    /// Requeues the waiters that `may_use` capacity which has come free.
    pub fn requeue(&self, may_use: impl Fn(&ObjectId) -> bool) {
        let mut state = self.state.lock();
        state.epoch += 1;
        let waiters = state.waiters.iter().map(|(id, waiter)| (waiter.priority, id.clone()));
        let mut chosen = BTreeSet::from_iter(waiters);
        // Every reconcile takes this lock, and `may_use` is slow.
        drop(state);
        let lowest = chosen.first().map(|(priority, _)| *priority);
        chosen.retain(|(_, id)| may_use(id));
        let mut state = self.state.lock();
        for (priority, id) in chosen.into_iter().rev() {
            state.edit(&id, |waiter| waiter.is_requeued = true);
            // A waiter that others yield to must not queue behind them.
            match Some(priority) == lowest {
                true => self.templates.add_background(id),
                false => self.templates.add(id),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_concerned_waiters_are_requeued_and_a_lower_priority_yields_until_a_higher_has_tried() {
        let waiters = UnschedulableQueue::new(Queue::default());
        let [low, high, elsewhere] =
            ["low", "high", "elsewhere"].map(|name| ObjectId::new("v1", "Pod", None, name));
        for (id, priority) in [(&low, 0), (&high, 5), (&elsewhere, 9)] {
            waiters.insert(id, priority, 0);
        }
        assert!(!waiters.must_yield(&low));
        waiters.requeue(|id| *id != elsewhere);
        assert_eq!(waiters.templates.depth(), 2);
        assert!(waiters.must_yield(&low) && !waiters.must_yield(&high));
        let attempt = waiters.begin_attempt(&high);
        assert!(waiters.must_yield(&low));
        drop(attempt);
        assert!(!waiters.must_yield(&low));
    }
}
