//! The defaults that a schema cannot express. The webhook applies them, and so do the
//! controllers, for whatever it missed.

use flotilla_api::{
    Cluster, MetaExt,
    cluster::{ResourceModel, ResourceModelRange, TaintEffect},
    group_of,
    keys::finalizer,
    placement::{ReplicaSchedulingType, SpreadField},
    policy::ResourceSelector,
    quantity::Quantity,
};
use flotilla_policy::Policy;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};

/// The minimum free CPUs and GiB of memory for each default grade of node.
const GRADES: [(i64, i64); 9] =
    [(0, 0), (1, 4), (2, 16), (4, 32), (8, 64), (16, 128), (32, 256), (64, 512), (128, 1024)];

/// `id` becomes the permanent ID if the policy has none.
pub fn policy(policy: &mut Policy, id: &str) {
    if policy.metadata.label(policy.id_label()).is_none() {
        policy.metadata.set_label(policy.id_label(), Some(id));
    }
    policy.metadata.add_finalizer(policy.finalizer());
    selectors(&mut policy.spec.resource_selectors, &policy.metadata.namespace);
    let selected = &policy.spec.resource_selectors;
    // An import is of no use without the Service that is derived from it.
    policy.spec.propagate_deps |= selected.iter().any(|selector| {
        (group_of(&selector.api_version), &*selector.kind)
            == ("multicluster.x-k8s.io", "ServiceImport")
    });
    let Some(placement) = &mut policy.spec.placement else { return };
    for spread in &mut placement.spread_constraints {
        if spread.spread_by_label.as_deref().is_none_or(str::is_empty) {
            spread.spread_by_field.get_or_insert(SpreadField::Cluster);
        }
        spread.min_groups = spread.min_groups.max(Some(1));
    }
    if let Some(scheduling) = &mut placement.replica_scheduling
        && scheduling.replica_scheduling_type == ReplicaSchedulingType::Divided
    {
        scheduling.replica_division_preference.get_or_insert_default();
    }
}

/// `namespace` is their policy's, if it has one.
pub fn selectors(selectors: &mut [ResourceSelector], namespace: &Option<String>) {
    for selector in selectors {
        if namespace.is_some() && selector.namespace.as_deref().is_none_or(str::is_empty) {
            selector.namespace.clone_from(namespace);
        }
    }
}

pub fn cluster(cluster: &mut Cluster) {
    cluster.metadata.add_finalizer(finalizer::CLUSTER);
    let spec = &mut cluster.spec;
    if spec.zones.is_empty() {
        spec.zones.extend(spec.zone.take().filter(|zone| !zone.is_empty()));
    }
    for taint in spec.taints.iter_mut().filter(|taint| taint.effect == TaintEffect::NoExecute) {
        taint.time_added.get_or_insert_with(|| Time(Timestamp::now()));
    }
    let models = &mut spec.resource_models;
    if models.is_empty() {
        *models = default_models();
    }
    // The grades must cover every node, however little or much it has free.
    models.sort_by_key(|model| model.grade);
    for range in models.first_mut().into_iter().flat_map(|lowest| &mut lowest.ranges) {
        range.min = Quantity::default();
    }
    for range in models.last_mut().into_iter().flat_map(|highest| &mut highest.ranges) {
        range.max = Quantity::units(i64::MAX);
    }
}

fn default_models() -> Vec<ResourceModel> {
    let bounds = GRADES.map(|(cpus, gib)| (cpus, gib << 30));
    let range = |name: &str, min, max| ResourceModelRange {
        name: name.into(),
        min: Quantity::units(min),
        max: Quantity::units(max),
    };
    let upper = bounds.into_iter().skip(1).chain([(i64::MAX, i64::MAX)]);
    let grades = (0..).zip(bounds.into_iter().zip(upper));
    grades
        .map(|(grade, (min, max))| ResourceModel {
            grade,
            ranges: vec![range("cpu", min.0, max.0), range("memory", min.1, max.1)],
        })
        .collect()
}
