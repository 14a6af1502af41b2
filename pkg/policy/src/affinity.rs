use flotilla_api::{
    Cluster, MetaExt,
    placement::{ClusterAffinity, Placement},
    selector::{ClusterField, FieldOperator, FieldRequirement},
};

use crate::labels;

/// The criterion that a cluster fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mismatch {
    Excluded,
    Name,
    Labels,
    Fields,
}

pub fn check(affinity: &ClusterAffinity, cluster: &Cluster) -> Result<(), Mismatch> {
    let is_in = |names: &[String]| names.iter().any(|name| name == cluster.metadata.name());
    let mut fields = affinity.field_selector.iter().flat_map(|fields| &fields.match_expressions);
    if is_in(&affinity.exclude) {
        Err(Mismatch::Excluded)
    } else if !affinity.cluster_names.is_empty() && !is_in(&affinity.cluster_names) {
        Err(Mismatch::Name)
    } else if !affinity.label_selector.iter().all(|s| labels::matches(s, &cluster.metadata)) {
        Err(Mismatch::Labels)
    } else if !fields.all(|requirement| meets(cluster, requirement)) {
        Err(Mismatch::Fields)
    } else {
        Ok(())
    }
}

/// Whether a placement could choose a cluster, in whichever of its groups.
pub fn is_in_any_group(placement: &Placement, cluster: &Cluster) -> bool {
    groups(placement).is_none_or(|mut groups| groups.any(|group| check(group, cluster).is_ok()))
}

/// Every group of a placement, overflow included. `None` if it may choose any cluster.
pub(crate) fn groups(placement: &Placement) -> Option<impl Iterator<Item = &ClusterAffinity>> {
    let terms = &placement.cluster_affinities;
    let single = if terms.is_empty() { Some(placement.cluster_affinity.as_ref()?) } else { None };
    let named = terms.iter().flat_map(|term| term.overflow_affinities.iter().chain([&term.group]));
    Some(named.map(|group| &group.affinity).chain(single))
}

pub fn values_of(cluster: &Cluster, field: ClusterField) -> impl Iterator<Item = &String> {
    let spec = &cluster.spec;
    let (several, one) = match field {
        ClusterField::Provider => (&[][..], &spec.provider),
        ClusterField::Region => (&[][..], &spec.region),
        ClusterField::Zone => (&spec.zones[..], &spec.zone),
    };
    several.iter().chain(one)
}

fn meets(cluster: &Cluster, requirement: &FieldRequirement) -> bool {
    let found = values_of(cluster, requirement.key).any(|value| requirement.values.contains(value));
    found == (requirement.operator == FieldOperator::In)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn every_criterion_given_must_hold() {
        let cluster: Cluster = from_value(json!({
            "metadata": {"name": "a", "labels": {"tier": "edge"}},
            "spec": {"syncMode": "Push", "region": "eu", "zones": ["z1", "z2"]},
        }))
        .unwrap();
        let expressions = |key, operator, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
        let label = |k, o, v| json!({"labelSelector": expressions(k, o, v)});
        let field = |k, o, v| json!({"fieldSelector": expressions(k, o, v)});
        let cases = [
            (json!({}), Ok(())),
            (json!({"clusterNames": ["a"], "exclude": ["a"]}), Err(Mismatch::Excluded)),
            (json!({"clusterNames": ["b"]}), Err(Mismatch::Name)),
            (json!({"labelSelector": {"matchLabels": {"tier": "edge"}}}), Ok(())),
            (json!({"labelSelector": {"matchLabels": {"tier": "core"}}}), Err(Mismatch::Labels)),
            (label("tier", "In", &["edge", "core"]), Ok(())),
            (label("tier", "NotIn", &["edge"]), Err(Mismatch::Labels)),
            (label("gpu", "NotIn", &["yes"]), Ok(())),
            (label("gpu", "Exists", &[]), Err(Mismatch::Labels)),
            (label("gpu", "DoesNotExist", &[]), Ok(())),
            (field("region", "In", &["eu"]), Ok(())),
            (field("provider", "In", &["aws"]), Err(Mismatch::Fields)),
            (field("provider", "NotIn", &["aws"]), Ok(())),
            (field("zone", "In", &["z2"]), Ok(())),
            (field("zone", "NotIn", &["z2"]), Err(Mismatch::Fields)),
        ];
        for (affinity, expected) in cases {
            let found = check(&from_value(affinity.clone()).unwrap(), &cluster);
            assert_eq!(found, expected, "{affinity}");
        }
    }
}
