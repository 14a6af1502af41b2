//! Warns of names in the files that match nothing, and so are most likely mistyped.

use flotilla_api::{MetaExt, ObjectId, policy::ResourceSelector, rebalancer::WorkloadReference};
use flotilla_control::discovery::Catalog;
use flotilla_planner::{Snapshot, View};
use serde::Deserialize;
use serde_json::Value;

use crate::selectors;

/// `state` is the hub with the files applied.
pub fn warnings(object: &Value, catalog: &Catalog, state: &Snapshot) -> Vec<String> {
    let Some(id) = ObjectId::of(object).filter(|id| id.group.ends_with(".karmada.io")) else {
        return Vec::new();
    };
    if !super::stage::can_simulate(&id) {
        return vec![format!("{id}: a plan cannot show what this kind changes")];
    }
    let spec = &object["spec"];
    let mut selectors =
        Vec::<ResourceSelector>::deserialize(&spec["resourceSelectors"]).unwrap_or_default();
    // A kind whose CRD comes with the same files is not in the catalog yet.
    selectors
        .retain(|selector| state.definitions.iter().all(|defined| defined.kind != selector.kind));
    let futile = selectors
        .iter()
        .filter_map(|selector| selectors::complaint(selector, id.namespace.is_some(), catalog));
    let mut names = Vec::new();
    cluster_names(spec, &mut names);
    names.retain(|name| state.clusters.iter().all(|cluster| cluster.metadata.name() != *name));
    let unknown = names.iter().map(|name| format!("no cluster is named {name}"));
    let mut workloads =
        Vec::<WorkloadReference>::deserialize(&spec["workloads"]).unwrap_or_default();
    workloads.retain(|workload| state.children(&workload.id()).binding().is_none());
    let unplaced = workloads.iter().map(|workload| format!("{} has no binding", workload.id()));
    futile.chain(unknown).chain(unplaced).map(|text| format!("{id}: {text}")).collect()
}

fn cluster_names<'a>(value: &'a Value, names: &mut Vec<&'a str>) {
    let fields = value.as_object().into_iter().flatten();
    for (key, inner) in fields.filter(|(key, _)| *key != "overriders") {
        match inner.as_array().filter(|_| ["clusterNames", "exclude"].contains(&key.as_str())) {
            Some(listed) => names.extend(listed.iter().filter_map(Value::as_str)),
            None => cluster_names(inner, names),
        }
    }
    value.as_array().into_iter().flatten().for_each(|item| cluster_names(item, names));
}
