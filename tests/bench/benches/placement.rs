//! Placing one workload among 1,000 clusters, by each kind of policy.

#![allow(clippy::unwrap_used)]

use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};
use flotilla_api::{
    Cluster, ObjectId,
    binding::{BindingSpec, TargetCluster},
    placement::Placement,
};
use flotilla_scheduler::{Request, Reservations, Trigger, schedule};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, from_value, json};

const CLUSTERS: usize = 1000;
/// About as many as a cluster without add-ons serves.
const API_VERSIONS: usize = 22;

fn cluster(number: usize, nodes: usize) -> Cluster {
    let node = |index: usize| {
        let free =
            json!({"cpu": (1 + (number + index) % 16).to_string(), "memory": "32Gi", "pods": "90"});
        json!({"host": format!("node-{index}"), "count": 1, "free": free})
    };
    let api = |version: String| json!({"groupVersion": version, "resources": [{"name": "deployments", "kind": "Deployment"}]});
    let versions = (0..API_VERSIONS)
        .map(|index| if index == 3 { "apps/v1".into() } else { format!("group{index}.k8s.io/v1") });
    let ready = json!({"type": "Ready", "status": "True", "reason": "", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    from_value(json!({
        "metadata": {"name": format!("site-{number:04}"), "resourceVersion": nodes.to_string(), "labels": {"group": (number / 4).to_string()}},
        "spec": {"syncMode": "Push", "region": format!("region-{}", number % 20)},
        "status": {
            "conditions": [ready],
            "apiEnablements": Vec::from_iter(versions.map(api)),
            "freeCapacity": {"pools": [{"nodes": Vec::from_iter((0..nodes).map(node))}]},
        },
    }))
    .unwrap()
}

fn divided(preference: &str, weights: Value) -> Value {
    json!({"replicaSchedulingType": "Divided", "replicaDivisionPreference": preference, "weightPreference": weights})
}

fn by_capacity() -> Value {
    divided("Weighted", json!({"dynamicWeight": "AvailableReplicas"}))
}

fn placements() -> [(&'static str, Value); 6] {
    let spread = json!([
        {"spreadByField": "region", "minGroups": 3, "maxGroups": 3},
        {"spreadByField": "cluster", "minGroups": 6, "maxGroups": 6},
    ]);
    let by_label = json!({"labelSelector": {"matchLabels": {"group": "7"}}});
    [
        ("4 by label", json!({"clusterAffinity": by_label})),
        ("a copy on each", json!({})),
        ("divided evenly", json!({"replicaScheduling": divided("Weighted", Value::Null)})),
        ("divided by capacity", json!({"replicaScheduling": by_capacity()})),
        ("aggregated", json!({"replicaScheduling": divided("Aggregated", Value::Null)})),
        (
            "6 in 3 regions, by capacity",
            json!({"replicaScheduling": by_capacity(), "spreadConstraints": spread}),
        ),
    ]
}

fn binding() -> BindingSpec {
    from_value(json!({
        "resource": {"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "shop", "name": "web"},
        "replicas": 100,
        "replicaRequirements": {"resourceRequest": {"cpu": "500m", "memory": "1Gi"}},
    }))
    .unwrap()
}

fn id(name: &str) -> ObjectId {
    ObjectId::new("apps/v1", "Deployment", Some("shop"), name)
}

/// First as a new workload, and then as one that has its place.
fn place(
    criterion: &mut Criterion,
    name: &str,
    placement: Value,
    nodes: usize,
    reservations: &Reservations,
) {
    let clusters = Vec::from_iter((0..CLUSTERS).map(|number| cluster(number, nodes)));
    let clusters = Vec::from_iter(&clusters);
    let placement = from_value::<Placement>(placement).unwrap();
    let (id, mut spec) = (id("web"), binding());
    for trigger in ["new", "placed"] {
        let request = Request {
            id: &id,
            spec: &spec,
            placement: &placement,
            group: None,
            trigger: Trigger::Routine,
            leaving: &[],
            preferred: &[],
            is_indivisible: false,
            min_replicas: 0,
            full: &[],
            accepts_part: false,
            tenant: None,
            now: Timestamp::now(),
        };
        let decide = || schedule(&request, &clusters, reservations);
        criterion.bench_function(&format!("{name}/{trigger}"), |bencher| bencher.iter(decide));
        let decision = decide();
        assert_eq!(decision.failure, None);
        spec.clusters = decision.clusters;
    }
}

fn small_clusters(criterion: &mut Criterion) {
    for (name, placement) in placements() {
        place(criterion, name, placement, 3, &Reservations::default());
    }
}

/// Capacity is worked out node by node, and less what other workloads were promised.
fn harder_capacity(criterion: &mut Criterion) {
    let by_capacity = json!({"replicaScheduling": by_capacity()});
    let mut reservations = Reservations::default();
    place(criterion, "by capacity, 20 nodes each", by_capacity.clone(), 20, &reservations);
    for number in 0..CLUSTERS {
        let clusters = vec![TargetCluster { name: format!("site-{number:04}"), replicas: Some(3) }];
        let spec = BindingSpec { clusters, ..binding() };
        reservations.record(&id(&number.to_string()), Some(&spec), |_| 0);
    }
    place(criterion, "by capacity, a promise to each", by_capacity, 3, &reservations);
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_secs(1)).measurement_time(Duration::from_secs(2));
    targets = small_clusters, harder_capacity
}
criterion_main!(benches);
