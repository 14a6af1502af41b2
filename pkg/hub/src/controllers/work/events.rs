//! The events for a change of a Work's status. The hub records them, because an agent may not.

use flotilla_api::{
    Work,
    condition::{APPLIED, Condition, DISPATCHING, IN_SYNC},
    work::Health,
};
use flotilla_metrics::METRICS;
use flotilla_planner::render;

use crate::state::Recorder;

pub fn record(events: &Recorder, old: &Work, new: &Work) {
    record_drift(events, old, new);
    if !render::is_from_binding(new) {
        return;
    }
    let turned = |type_| {
        let now = new.condition(type_).map(Condition::holds);
        now.filter(|_| now != old.condition(type_).map(Condition::holds))
    };
    match (turned(APPLIED), new.condition(APPLIED)) {
        (Some(true), Some(applied)) => events.note(new, "SyncSucceed", || applied.message.clone()),
        (Some(false), Some(applied)) => events.warn(new, "SyncFailed", &applied.message),
        _ => {}
    }
    if let Some(is_flowing) = turned(DISPATCHING) {
        // Clients match on these words.
        let message = match is_flowing {
            true => "Work is being dispatched to member clusters.",
            false => "Work dispatching is in a suspended state.",
        };
        // Every new Work starts dispatching, so that does not confirm a user's edit.
        match is_flowing && old.condition(DISPATCHING).is_none() {
            true => events.note(new, "WorkDispatching", || message.into()),
            false => events.confirm(new, "WorkDispatching", message),
        }
    }
    let [before, now] = [old, new].map(|work| work.manifest_statuses().first());
    if now.is_some_and(|entry| entry.status.is_some())
        && before.is_none_or(|entry| entry.status.is_none())
    {
        events.note(new, "ReflectStatusSucceed", || "the member reports a status".into());
    }
    let [before, now] = [before, now].map(|entry| entry.and_then(|entry| entry.health));
    if let Some(health) = now.filter(|health| now != before && *health != Health::Unknown) {
        events.note(new, "InterpretHealthSucceed", || format!("the object is {health:?}"));
    }
}

fn record_drift(events: &Recorder, old: &Work, new: &Work) {
    for drift in new.drift() {
        let earlier =
            old.drift().iter().find(|known| known.is_like(drift)).map_or(0, |known| known.count);
        let Some(more) = drift.count.checked_sub(earlier).filter(|more| *more > 0) else {
            continue;
        };
        METRICS.count_drift(render::cluster_of(new), drift.repaired, more);
        if earlier == 0 {
            let reason = if drift.repaired { "DriftRepaired" } else { "DriftFound" };
            events.warn(new, reason, &format!("{}: {}", drift.identifier.id(), drift.summary()));
        }
    }
    let [before, now] =
        [old, new].map(|work| work.condition(IN_SYNC).filter(|sync| sync.reason == "Contested"));
    if let Some(fight) = now.filter(|_| before.is_none()) {
        events.warn(new, "DriftContested", &fight.message);
    }
}
