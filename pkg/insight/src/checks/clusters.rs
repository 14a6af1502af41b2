//! Names, labels and fields that no cluster has.

use std::sync::Arc;

use flotilla_api::{
    Cluster, MetaExt, Tenant,
    selector::{ClusterField, LabelOperator, LabelSelector},
};

use flotilla_policy::tenants::has_cluster;

use super::{Rules, did_you_mean};

const FIELDS: [(&str, ClusterField); 3] = [
    ("provider", ClusterField::Provider),
    ("region", ClusterField::Region),
    ("zone", ClusterField::Zone),
];

pub fn check(rules: &Rules, clusters: &[Arc<Cluster>]) -> Vec<String> {
    let names = || clusters.iter().map(|cluster| cluster.metadata.name());
    let listed =
        rules.affinities.iter().flat_map(|own| own.exclude.iter().chain(&own.cluster_names));
    let unknown = listed.chain(rules.suspended).filter(|name| names().all(|known| known != *name));
    let mut warnings = Vec::from_iter(
        unknown.map(|name| format!("no cluster is named {name}{}", did_you_mean(name, names()))),
    );
    for affinity in rules.affinities.iter().filter(|_| !clusters.is_empty()) {
        warnings
            .extend(affinity.label_selector.iter().flat_map(|selector| labels(selector, clusters)));
        for wanted in affinity.field_selector.iter().flat_map(|fields| &fields.match_expressions) {
            let (known, field) =
                (values(clusters, wanted.key), format!("{:?}", wanted.key).to_lowercase());
            for value in wanted.values.iter().filter(|value| !known.contains(&value.as_str())) {
                let hint = did_you_mean(value, known.iter().copied());
                warnings.push(format!("no cluster has the {field} {value}{hint}"));
            }
        }
    }
    warnings
}

/// The clusters that a team's policy names, and that the team does not have.
pub fn outside(rules: &Rules, tenant: &Tenant, clusters: &[Arc<Cluster>]) -> Vec<String> {
    let is_named = |name: &str| {
        rules.affinities.iter().any(|own| own.cluster_names.iter().any(|own| own == name))
    };
    let lacking =
        clusters.iter().filter(|own| is_named(own.metadata.name()) && !has_cluster(tenant, own));
    let team = tenant.metadata.name();
    let warning = |own: &Arc<Cluster>| {
        format!(
            "the cluster {} is outside the Tenant {team}; `flotilla tenant describe {team}` lists its clusters",
            own.metadata.name()
        )
    };
    lacking.map(warning).collect()
}

fn labels(selector: &LabelSelector, clusters: &[Arc<Cluster>]) -> Vec<String> {
    let keys = || {
        clusters
            .iter()
            .flat_map(|cluster| &cluster.metadata.labels)
            .flatten()
            .map(|(key, _)| key.as_str())
    };
    let expressions = selector.match_expressions.iter();
    let expressions = expressions
        .map(|own| (&own.key, matches!(own.operator, LabelOperator::In | LabelOperator::Exists)));
    let wanted = selector.match_labels.keys().map(|key| (key, true)).chain(expressions);
    let warning = |(key, is_required): (&String, bool)| {
        let short = key.rsplit('/').next().unwrap_or_default();
        let mut fields = FIELDS.iter().filter(|(_, field)| !values(clusters, *field).is_empty());
        let hint = match fields.find(|(name, _)| *name == short) {
            Some((name, _)) => format!("; the {name} is a field, so use a fieldSelector"),
            None => did_you_mean(key, keys()),
        };
        // A label that rules clusters out may well be on none of them.
        (is_required || !hint.is_empty()).then(|| format!("no cluster has the label {key}{hint}"))
    };
    wanted.filter(|(key, _)| keys().all(|known| known != *key)).filter_map(warning).collect()
}

fn values(clusters: &[Arc<Cluster>], field: ClusterField) -> Vec<&str> {
    let of = |cluster| flotilla_policy::affinity::values_of(cluster, field);
    clusters.iter().map(Arc::as_ref).flat_map(of).map(String::as_str).collect()
}
