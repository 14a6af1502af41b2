//! Making the members' reports fit in their binding. Each keeps its cluster and its health.

use flotilla_api::{binding::ClusterReport, size, work::Health};
use flotilla_planner::Binding;

/// With more clusters, a healthy copy's status is only in its Work. Each report rewrites the binding.
const MAX_STATUSES: usize = 1000;
/// What the messages may take together, and in a larger fleet the statuses too.
const MAX_DETAIL_BYTES: usize = 128 << 10;
const LEFT_OUT: &str = "see its Work";

/// Returns whether a status lost some of its fields.
pub fn fit(reports: &mut [ClusterReport], binding: &Binding) -> bool {
    let mut taken = 0;
    for message in reports.iter_mut().filter_map(|report| report.applied_message.as_mut()) {
        taken += size::stored_bytes(message);
        if taken > MAX_DETAIL_BYTES {
            *message = LEFT_OUT.into();
        }
    }
    if reports.len() > MAX_STATUSES {
        keep_first_unhealthy(reports);
    }
    let bare = |report: &ClusterReport| {
        size::stored_bytes(&ClusterReport { status: None, ..report.clone() })
            + r#","status":,"#.len()
    };
    let taken = size::stored_bytes(&(&binding.metadata, &binding.spec))
        + reports.iter().map(bare).sum::<usize>()
        + size::RESERVED_BYTES;
    let statuses = reports.iter_mut().map(|report| &mut report.status).collect();
    size::trim_size(statuses, size::MAX_OBJECT_BYTES.saturating_sub(taken))
}

fn keep_first_unhealthy(reports: &mut [ClusterReport]) {
    let mut taken = 0;
    for ClusterReport { status, health, .. } in reports {
        status.take_if(|_| *health == Some(Health::Healthy));
        taken += status.as_ref().map_or(0, |status| status.stored_bytes());
        status.take_if(|_| taken > MAX_DETAIL_BYTES);
    }
}

#[cfg(test)]
mod tests {
    use flotilla_api::{RawObject, binding::TargetCluster};
    use serde_json::json;

    use super::*;

    /// The size of a binding whose clusters all report like `example`, and how many statuses it keeps.
    fn fitted(clusters: usize, example: &ClusterReport) -> (usize, usize) {
        let names = Vec::from_iter((0..clusters).map(|number| format!("store-{number:05}")));
        let mut binding = Binding::default();
        let target = |name: &String| TargetCluster { name: name.clone(), replicas: Some(3) };
        binding.spec.clusters = names.iter().map(target).collect();
        let report = |cluster_name| ClusterReport { cluster_name, ..example.clone() };
        let mut reports = Vec::from_iter(names.into_iter().map(report));
        assert!(!fit(&mut reports, &binding));
        let facts = |own: &ClusterReport| (own.applied, own.health, own.applied_message.is_some());
        assert!(reports.iter().all(|report| facts(report) == facts(example)));
        let statuses = reports.iter().filter(|report| report.status.is_some()).count();
        (size::stored_bytes(&(&binding, &reports)), statuses)
    }

    #[test]
    fn a_binding_for_5000_clusters_takes_half_of_what_etcd_allows_however_they_fare() {
        let status = Some(RawObject::from(&json!({"conditions": "x".repeat(495)})));
        let report = |health| ClusterReport {
            applied: true,
            health: Some(health),
            status: status.clone(),
            ..ClusterReport::default()
        };
        let refused = ClusterReport {
            applied_message: Some("x".repeat(2000)),
            health: Some(Health::Unknown),
            ..ClusterReport::default()
        };
        for (example, expected) in
            [(report(Health::Healthy), 0), (report(Health::Unhealthy), 256), (refused, 0)]
        {
            let (bytes, statuses) = fitted(5000, &example);
            assert!(bytes < size::MAX_OBJECT_BYTES / 2, "{bytes}");
            assert_eq!(statuses, expected);
        }
        assert_eq!(fitted(MAX_STATUSES, &report(Health::Healthy)).1, MAX_STATUSES);
    }
}
