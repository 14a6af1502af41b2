//! Taints and tolerations.

use flotilla_api::{
    Cluster,
    cluster::{Taint, TaintEffect},
    condition::ConditionStatus,
    keys::taint::{NOT_READY, UNREACHABLE},
    selector::Toleration,
};

/// A cluster's taints once they agree with its Ready condition.
///
/// The hub writes this list to the spec; the scheduler uses it at once, without waiting for that.
pub fn effective(cluster: &Cluster) -> Vec<Taint> {
    let wanted = match cluster.ready_condition().map(|ready| ready.status) {
        Some(ConditionStatus::True) => None,
        Some(ConditionStatus::Unknown) => Some(UNREACHABLE),
        Some(ConditionStatus::False) | None => Some(NOT_READY),
    };
    let is = |taint: &Taint, key: &str| taint.key == key && taint.effect == TaintEffect::NoSchedule;
    let mut taints = cluster.spec.taints.clone();
    for key in [NOT_READY, UNREACHABLE] {
        if wanted != Some(key) {
            taints.retain(|taint| !is(taint, key));
        } else if !taints.iter().any(|taint| is(taint, key)) {
            taints.push(Taint { key: key.into(), ..Taint::default() });
        }
    }
    taints
}

pub fn is_tolerated(taint: &Taint, tolerations: &[Toleration]) -> bool {
    fn text(field: &Option<String>) -> &str {
        field.as_deref().unwrap_or_default()
    }
    tolerations.iter().any(|toleration| {
        ["", taint.effect.as_str()].contains(&text(&toleration.effect))
            && ["", &taint.key].contains(&text(&toleration.key))
            && (text(&toleration.operator) == "Exists"
                || text(&toleration.value) == text(&taint.value))
    })
}
