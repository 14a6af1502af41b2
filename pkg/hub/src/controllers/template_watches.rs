//! Stops the watch of a kind that nothing has named for a while.

use std::{collections::BTreeSet, time::Duration};

use flotilla_planner::links::kinds_needed_by;
use tokio::time::sleep;

use crate::{
    Manager,
    state::{Caches, ReconcileResults},
};

const SWEEP_PERIOD: Duration = Duration::from_secs(300);

pub fn register(manager: &mut Manager) {
    let (caches, results) = (manager.shared::<Caches>(), manager.shared::<ReconcileResults>());
    manager.spawn_after_sync(async move {
        loop {
            sleep(SWEEP_PERIOD).await;
            let used = kinds_in_use(&caches, &results);
            caches.templates.stop_unused(|group, kind| used.contains(&(group.into(), kind.into())));
        }
    });
}

fn kinds_in_use(caches: &Caches, results: &ReconcileResults) -> BTreeSet<(String, String)> {
    let mut ids = caches.propagated();
    ids.extend(caches.bindings.all().iter().flat_map(|binding| binding.needs()));
    ids.extend(caches.works.all().iter().flat_map(|work| work.needs()));
    ids.extend(caches.overrides.all().iter().filter_map(|policy| policy.secret()));
    let held = results.with_errors(|_| true).into_iter().filter_map(|id| results.get(&id));
    ids.extend(held.flat_map(|result| result.errors).flat_map(|error| error.involved));
    let mut kinds = BTreeSet::from_iter(ids.into_iter().map(|id| (id.group, id.kind)));
    for policy in [caches.policies.all(), caches.services.all()].concat() {
        let needed = kinds_needed_by(&policy).into_iter();
        kinds.extend(needed.map(|(group, kind)| (group.into(), kind.into())));
        if policy.spec.schedule_priority.is_some() {
            kinds.insert(("scheduling.k8s.io".into(), "PriorityClass".into()));
        }
    }
    kinds
}
