//! Detects whether Karmada's controllers still run, using only reads.

use flotilla_api::{MetaExt, names::CLUSTER_NAMESPACE};
use flotilla_control::Resource;
use k8s_openapi::{
    api::coordination::v1::Lease,
    jiff::{SignedDuration, Timestamp},
};

/// The leaders that write bindings or members' objects.
const WRITERS: [&str; 3] =
    ["karmada-controller-manager", "karmada-scheduler", "karmada-descheduler"];

pub struct ActivitySample {
    /// The Leases of Karmada's components, and of the Pull members.
    pub leases: Vec<Lease>,
    pub has_controller: bool,
}

/// A Lease is active if it was renewed between two samples, whatever its holder's clock says, or if it
/// has not expired.
pub fn signs(first: &ActivitySample, second: &ActivitySample, now: Timestamp) -> Vec<String> {
    let is_held = |lease: &&Lease| {
        let spec = lease.spec.clone().unwrap_or_default();
        let duration = SignedDuration::from_secs(spec.lease_duration_seconds.unwrap_or(0).into());
        let is_fresh = spec.renew_time.is_some_and(|at| now.duration_since(at.0) < duration);
        spec.holder_identity.is_some_and(|holder| !holder.is_empty())
            && (is_fresh || !first.leases.contains(lease))
    };
    let held = second.leases.iter().filter(is_held).filter_map(|Lease { metadata, .. }| {
        let name = metadata.name();
        match metadata.namespace() {
            CLUSTER_NAMESPACE => Some(format!("the karmada-agent of {name} holds its Lease")),
            _ => WRITERS.contains(&name).then(|| format!("{name} holds its Lease")),
        }
    });
    let watching = (first.has_controller && second.has_controller)
        .then(|| "some program watches the Works, as karmada-controller-manager does".into());
    held.chain(watching).collect()
}

/// Finds a controller that runs without leader election, from the apiserver's count of open watches.
/// The garbage collector and GitOps tools watch every kind, so Works must have more than some other.
pub fn has_controller<'a>(metrics: &str, kinds: impl Iterator<Item = &'a Resource>) -> bool {
    let series = metrics.lines().filter(|line| line.starts_with("apiserver_longrunning_requests{"));
    let series = Vec::from_iter(series);
    let watches = |group: &str, plural: &str| -> u64 {
        let labels =
            [("group", group), ("resource", plural), ("scope", "cluster"), ("verb", "WATCH")];
        let labels = labels.map(|(name, value)| format!("{name}={value:?}"));
        let own = series.iter().filter(|line| labels.iter().all(|label| line.contains(label)));
        own.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum()
    };
    // These are CRDs. An aggregated API's watches are not counted here.
    let others =
        kinds.filter(|kind| ["policy.karmada.io", "networking.karmada.io"].contains(&kind.group()));
    let least = others.map(|kind| watches(kind.group(), &kind.plural)).min();
    watches("work.karmada.io", "works") > least.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use flotilla_api::{OverridePolicy, PropagationPolicy};
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_lease_counts_while_it_is_fresh_or_being_renewed() {
        let sample = |namespace: &str, name: &str, second: u32| {
            let time = format!("1970-01-01T00:00:{second:02}.000000Z");
            let spec =
                json!({"holderIdentity": "a", "leaseDurationSeconds": 15, "renewTime": time});
            let lease = json!({"metadata": {"namespace": namespace, "name": name}, "spec": spec});
            ActivitySample { leases: vec![from_value(lease).unwrap()], has_controller: false }
        };
        for (namespace, name, renewals, expected) in [
            ("karmada-system", "karmada-scheduler", [50, 50], 1),
            ("karmada-system", "karmada-scheduler", [10, 10], 0),
            ("karmada-system", "karmada-scheduler", [10, 12], 1),
            ("karmada-system", "kube-controller-manager", [50, 52], 0),
            ("karmada-cluster", "ship", [50, 50], 1),
        ] {
            let [first, second] = renewals.map(|at| sample(namespace, name, at));
            let found = signs(&first, &second, Timestamp::from_second(55).unwrap());
            assert_eq!(found.len(), expected, "{name} {renewals:?}");
        }
    }

    #[test]
    fn only_a_watcher_that_singles_out_works_is_a_controller() {
        let kinds = [Resource::of::<PropagationPolicy>(), Resource::of::<OverridePolicy>()];
        for (counts, expected) in [([1, 1, 1], false), ([2, 2, 1], true), ([3, 4, 3], false)] {
            let series = [
                ("work", "works"),
                ("policy", "propagationpolicies"),
                ("policy", "overridepolicies"),
            ];
            let line = |((group, plural), count)| {
                format!(
                    "apiserver_longrunning_requests{{group=\"{group}.karmada.io\",resource=\"{plural}\",scope=\"cluster\",verb=\"WATCH\"}} {count}\n"
                )
            };
            let metrics = String::from_iter(series.into_iter().zip(counts).map(line));
            assert_eq!(has_controller(&metrics, kinds.iter()), expected, "{counts:?}");
        }
    }
}
