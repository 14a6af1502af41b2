use flotilla_api::{
    Cluster,
    cluster::{Taint, TaintEffect},
    condition::ConditionStatus,
    keys::taint::{NOT_READY, UNREACHABLE},
    selector::Toleration,
};
use jiff::{SignedDuration, Timestamp};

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

/// Until when a taint is tolerated: [`Timestamp::MIN`] if no toleration matches it, and
/// [`Timestamp::MAX`] if for ever.
pub fn tolerated_until(taint: &Taint, tolerations: &[Toleration], now: Timestamp) -> Timestamp {
    let matching = || tolerations.iter().filter(|toleration| tolerates(toleration, taint));
    let limits = matching().filter_map(|toleration| toleration.toleration_seconds);
    match limits.min().filter(|_| taint.effect == TaintEffect::NoExecute) {
        None if matching().next().is_none() => Timestamp::MIN,
        None => Timestamp::MAX,
        Some(seconds) => (taint.time_added.as_ref().map_or(now, |added| added.0))
            .checked_add(SignedDuration::from_secs(seconds.max(0)))
            .unwrap_or(Timestamp::MAX),
    }
}

/// The NoExecute taint whose toleration expires first, and when. `None` if none ever evicts.
pub fn eviction<'a>(
    cluster: &'a Cluster,
    tolerations: &[Toleration],
    now: Timestamp,
) -> Option<(Timestamp, &'a Taint)> {
    let evicting =
        cluster.spec.taints.iter().filter(|taint| taint.effect == TaintEffect::NoExecute);
    let ends = evicting.map(|taint| (tolerated_until(taint, tolerations, now), taint));
    ends.filter(|(end, _)| *end < Timestamp::MAX).min_by_key(|(end, _)| *end)
}

pub fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    fn text(field: &Option<String>) -> &str {
        field.as_deref().unwrap_or_default()
    }
    ["", taint.effect.as_str()].contains(&text(&toleration.effect))
        && ["", &taint.key].contains(&text(&toleration.key))
        && (text(&toleration.operator) == "Exists" || text(&toleration.value) == text(&taint.value))
}

/// A taint as `key:effect`.
pub fn name(taint: &Taint) -> String {
    format!("{}:{}", taint.key, taint.effect.as_str())
}
