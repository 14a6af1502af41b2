//! Grouping clusters by their region, or by a label.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_insight::status::ClusterSummary;
use maud::Markup;

use super::select;

/// No label can have this value.
pub const UNGROUPED: &str = "(none)";

/// `label` is empty for the region.
pub fn group_of<'a>(cluster: &'a ClusterSummary, label: &str) -> &'a str {
    let value = if label.is_empty() { cluster.region.as_ref() } else { cluster.labels.get(label) };
    value.filter(|value| !value.is_empty()).map_or(UNGROUPED, String::as_str)
}

/// Sorted by name, with the ungrouped last.
pub fn grouped<'a>(
    clusters: &'a [ClusterSummary],
    label: &str,
) -> Vec<(&'a str, Vec<&'a ClusterSummary>)> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for cluster in clusters {
        groups.entry(group_of(cluster, label)).or_default().push(cluster);
    }
    let ungrouped = groups.remove_entry(UNGROUPED);
    groups.into_iter().chain(ungrouped).collect()
}

pub fn choice(clusters: &[ClusterSummary], chosen: &str) -> Markup {
    let labels = BTreeSet::from_iter(clusters.iter().flat_map(|own| own.labels.keys()));
    let labels = labels.into_iter().map(|key| (key.clone(), format!("Label {key}")));
    let options = Vec::from_iter([(String::new(), "Region".into())].into_iter().chain(labels));
    select("Group by", "label", chosen, &options)
}
