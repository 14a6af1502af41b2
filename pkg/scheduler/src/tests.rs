mod scaling;

use serde_json::{Value, from_value, json};

use super::*;

/// A Ready cluster with one node that has `cpus` free.
pub fn cluster(name: &str, cpus: i64, mut spec: Value) -> Cluster {
    spec["syncMode"] = "Push".into();
    let nodes = json!([{"count": 1, "free": {"cpu": cpus, "pods": 1000}}]);
    from_value(json!({
        "metadata": {"name": name, "labels": {"site": name.get(..1)}},
        "spec": spec,
        "status": {
            "conditions": [flotilla_api::condition::Condition::new("Ready", name != "down", "Test", "")],
            "apiEnablements": [{"groupVersion": "apps/v1", "resources": [{"name": "deployments", "kind": "Deployment"}]}],
            "freeCapacity": {"pools": [{"nodes": nodes}]},
        },
    }))
    .unwrap()
}

/// A Deployment whose replicas need one CPU each, and the fleet around it.
#[derive(Clone)]
pub struct Case {
    pub fleet: Vec<Cluster>,
    pub id: ObjectId,
    pub spec: BindingSpec,
    pub group: Option<String>,
    pub trigger: Trigger,
    pub leaving: Vec<String>,
    pub min_replicas: i32,
    pub accepts_part: bool,
    pub reservations: Reservations,
}

impl Case {
    /// `a` and `b` are ready, `down` is not, and `gpu` is tainted.
    pub fn new(placement: Value, replicas: i32) -> Self {
        let taints = json!({"taints": [{"key": "gpu", "value": "big", "effect": "NoSchedule"}]});
        let fleet = vec![
            cluster("a", 10, json!({})),
            cluster("b", 5, json!({})),
            cluster("down", 9, json!({})),
            cluster("gpu", 9, taints),
        ];
        let spec = json!({
            "resource": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
            "replicas": replicas, "replicaRequirements": {"resourceRequest": {"cpu": 1}}, "placement": placement,
        });
        Self {
            fleet,
            id: ObjectId::new("apps/v1", "Deployment", Some("shop"), "web"),
            spec: from_value(spec).unwrap(),
            group: None,
            trigger: Trigger::Routine,
            leaving: Vec::new(),
            min_replicas: 0,
            accepts_part: false,
            reservations: Reservations::default(),
        }
    }

    fn at(mut self, current: &[(&str, i32)]) -> Self {
        let target = |name: &str, share| TargetCluster { name: name.into(), replicas: Some(share) };
        self.spec.clusters = current.iter().map(|&(name, share)| target(name, share)).collect();
        self
    }

    fn on(self, trigger: Trigger) -> Self {
        Self { trigger, ..self }
    }

    fn among(self, fleet: &[Cluster]) -> Self {
        Self { fleet: fleet.to_vec(), ..self }
    }

    pub fn decide(&self) -> Decision {
        let request = Request {
            id: &self.id,
            spec: &self.spec,
            placement: self.spec.placement.as_ref().unwrap(),
            group: self.group.as_deref(),
            trigger: self.trigger,
            leaving: &self.leaving,
            preferred: &[],
            is_indivisible: false,
            min_replicas: self.min_replicas,
            full: &[],
            accepts_part: self.accepts_part,
            tenant: None,
            now: Timestamp::from_second(100).unwrap(),
        };
        schedule(&request, &Vec::from_iter(&self.fleet), &self.reservations)
    }

    /// How many more replicas fit in a cluster.
    fn room(&self, cluster: &Cluster) -> i32 {
        self.reservations.room(cluster, &self.id, &self.reservations.needs(&self.id, &self.spec)).0
    }

    /// Such as `a=1 b=2`, and then the reason for any failure.
    fn shares(&self) -> String {
        let Decision { clusters, failure, .. } = self.decide();
        let shares = clusters
            .iter()
            .map(|target| format!("{}={}", target.name, target.replicas.unwrap_or(1)));
        Vec::from_iter(shares.chain(failure.map(|failure| failure.cause.reason().into()))).join(" ")
    }
}

pub fn divided() -> Value {
    json!({"replicaScheduling": {}})
}

pub fn dynamic() -> Value {
    json!({"replicaScheduling": {"weightPreference": {"dynamicWeight": "AvailableReplicas"}}})
}

pub fn aggregated() -> Value {
    json!({"replicaScheduling": {"replicaDivisionPreference": "Aggregated"}})
}

pub fn with(mut placement: Value, field: &str, value: Value) -> Value {
    placement[field] = value;
    placement
}

fn term(name: &str) -> Value {
    json!({"affinityName": name, "clusterNames": [name]})
}

#[test]
fn tolerations_follow_kubernetes_rules() {
    let cases = [
        (json!({"key": "gpu", "value": "big"}), "a=1 b=1 gpu=1"),
        (json!({"key": "gpu", "value": "small"}), "a=1 b=1"),
        (json!({"key": "gpu", "operator": "Exists", "effect": "NoExecute"}), "a=1 b=1"),
        (json!({"operator": "Exists"}), "a=1 b=1 down=1 gpu=1"),
    ];
    for (toleration, expected) in cases {
        assert_eq!(Case::new(json!({"clusterTolerations": [toleration]}), 1).shares(), expected);
    }
}

#[test]
fn a_cluster_has_its_largest_weight_and_none_without_a_match() {
    let shares = |list: Value, total| {
        let division = json!({"weightPreference": {"staticWeightList": list}});
        Case::new(json!({"replicaScheduling": division}), total).shares()
    };
    let rule = |names: &[&str], weight| json!({"targetCluster": {"clusterNames": names}, "weight": weight});
    assert_eq!(shares(json!([rule(&["a", "b"], 1), rule(&["b"], 3)]), 9), "a=2 b=7");
    assert_eq!(shares(json!([rule(&["b"], 3)]), 9), "b=9");
    assert_eq!(shares(json!([rule(&["other"], 3)]), 4), "a=2 b=2");
}

#[test]
fn each_strategy_changes_a_division_only_as_far_as_it_must() {
    use Trigger::*;
    let only = |name: &str| json!({"clusterAffinity": {"clusterNames": [name]}});
    let cases: [(_, _, &[_], _, _); _] = [
        (json!({}), 2, &[("down", 2)], Routine, "a=2 b=2 down=2"),
        (only("nowhere"), 1, &[("a", 1)], NewPlacement, "NoClusterFit"),
        (only("down"), 1, &[("a", 1)], NewPlacement, "a=1 NoClusterFit"),
        (divided(), 4, &[("a", 4)], Routine, "a=4"),
        (divided(), 4, &[("a", 4)], NewPlacement, "a=2 b=2"),
        (divided(), 6, &[("a", 4)], Routine, "a=4 b=2"),
        (divided(), 4, &[("a", 2), ("gone", 2)], Routine, "a=2 b=2"),
        (divided(), 15, &[("down", 5)], Routine, "a=5 b=5 down=5"),
        (divided(), 0, &[("b", 1)], Routine, "b=0"),
        (divided(), 0, &[], Routine, "a=0 b=0"),
        (dynamic(), 6, &[], Routine, "a=4 b=2"),
        (dynamic(), 16, &[], Routine, "Unschedulable"),
        (dynamic(), 30, &[("b", 4)], Routine, "b=4 Unschedulable"),
        (dynamic(), 7, &[("b", 4)], Routine, "a=2 b=5"),
        (dynamic(), 8, &[("down", 5)], Routine, "a=2 b=1 down=5"),
        (dynamic(), 3, &[("a", 2), ("b", 4)], Routine, "a=1 b=2"),
        (dynamic(), 5, &[("b", 5)], NewPlacement, "b=5"),
        (dynamic(), 4, &[("b", 4)], Rebalance, "a=2 b=2"),
        (aggregated(), 6, &[], Routine, "a=6"),
        (aggregated(), 12, &[], Routine, "a=8 b=4"),
        (aggregated(), 4, &[("b", 1)], Routine, "b=4"),
        (aggregated(), 3, &[("a", 2), ("b", 4)], Routine, "b=3"),
    ];
    for (placement, total, current, trigger, expected) in cases {
        let shares = Case::new(placement.clone(), total).at(current).on(trigger).shares();
        assert_eq!(shares, expected, "{placement} {total} {current:?} {trigger:?}");
    }
}

#[test]
fn refusals_are_counted_by_cause() {
    let mut case = Case::new(json!({"clusterAffinity": {"exclude": ["down"]}}), 1);
    case.spec.resource.kind = "Widget".into();
    assert_eq!(
        case.decide().failure.unwrap().message,
        "0/4 clusters are available: 1 excluded, 1 with the untolerated taint gpu:NoSchedule, 2 not serving this kind"
    );
}

#[test]
fn groups_are_tried_from_the_one_in_use_and_scaling_never_changes_group() {
    let placement =
        with(dynamic(), "clusterAffinities", json!([term("down"), term("b"), term("a")]));
    let case = |total, group: &str| Case {
        group: Some(group.into()),
        ..Case::new(placement.clone(), total)
    };
    assert_eq!(case(2, "none").decide().group.unwrap(), "b");
    assert_eq!(case(6, "none").shares(), "a=6");
    assert_eq!(case(2, "a").shares(), "a=2");
    assert_eq!(case(9, "b").at(&[("b", 1)]).shares(), "b=1 Unschedulable");
    let earlier_first = json!([term("a"), term("down"), term("b")]);
    let fallen = Case::new(with(dynamic(), "clusterAffinities", earlier_first), 2);
    assert_eq!(Case { group: Some("down".into()), ..fallen }.shares(), "a=2");
    let only_b = [cluster("b", 5, json!({}))];
    assert_eq!(case(2, "a").at(&[("a", 2)]).among(&only_b).shares(), "b=2");
}

#[test]
fn overflow_takes_only_what_does_not_fit_and_is_emptied_first() {
    let terms = json!([with(term("b"), "overflowAffinities", json!([term("a")]))]);
    let case = |total| Case::new(with(dynamic(), "clusterAffinities", terms.clone()), total);
    assert_eq!(case(5).shares(), "b=5");
    assert_eq!(case(8).shares(), "a=3 b=5");
    assert_eq!(case(6).at(&[("a", 3), ("b", 5)]).shares(), "a=1 b=5");
}

#[test]
fn every_kind_of_spread_selects_under_every_strategy() {
    let at = |region: &str, provider: &str| json!({"region": region, "zones": [region], "provider": provider});
    let fleet = [
        cluster("e1", 6, at("eu", "x")),
        cluster("e2", 5, at("eu", "x")),
        cluster("u1", 8, at("us", "y")),
        cluster("nowhere", 99, json!({"region": ""})),
    ];
    let by =
        |field: &str, min, max| json!({"spreadByField": field, "minGroups": min, "maxGroups": max});
    let one_site = json!({"spreadByLabel": "site", "maxGroups": 1});
    let cases = [
        (json!({}), 1, json!([by("cluster", 1, 1)]), "nowhere=1"),
        (json!({}), 1, json!([by("cluster", 5, 5)]), "SchedulerError"),
        (json!({}), 1, json!([by("region", 2, 2), by("cluster", 1, 1)]), "e1=1 u1=1"),
        (json!({}), 1, json!([by("region", 1, 1), by("cluster", 2, 0)]), "e1=1 e2=1"),
        (json!({}), 1, json!([one_site, by("cluster", 2, 2)]), "e1=1 e2=1"),
        (divided(), 4, json!([by("provider", 2, 0), by("cluster", 1, 2)]), "e1=2 u1=2"),
        (aggregated(), 4, json!([by("zone", 2, 0)]), "e1=1 u1=3"),
        (dynamic(), 11, json!([by("region", 1, 1)]), "e1=6 e2=5"),
        (dynamic(), 12, json!([by("region", 1, 1)]), "Unschedulable"),
    ];
    for (placement, total, spread, expected) in cases {
        let case = Case::new(with(placement, "spreadConstraints", spread.clone()), total);
        assert_eq!(case.among(&fleet).shares(), expected, "{spread}");
    }
}

#[test]
fn room_is_counted_node_by_node_with_selectors_taints_and_quotas() {
    let mut member = cluster("a", 0, json!({}));
    member.status.as_mut().unwrap().free_capacity = from_value(json!({
        "pools": [
            {"labels": {"disk": "3"}, "nodes": [{"count": 4, "free": {"cpu": "1500m", "pods": 9}}]},
            {"taints": [{"key": "gpu", "effect": "NoSchedule"}], "nodes": [{"host": "big", "count": 1, "free": {"cpu": 8, "x.io/gpu": 2, "pods": 9}}]},
        ],
        "quotas": {"capped": {"cpu": 3}},
    }))
    .unwrap();
    let tolerant = json!({"tolerations": [{"operator": "Exists"}]});
    let on_big = with(tolerant.clone(), "nodeSelector", json!({"kubernetes.io/hostname": "big"}));
    let affinity = |operator: &str| json!({"hardNodeAffinity": {"nodeSelectorTerms": [{"matchExpressions": [{"key": "disk", "operator": operator, "values": ["2"]}]}]}});
    let cases = [
        ("shop", json!({"cpu": 1}), json!({}), 4),
        ("shop", json!({"cpu": 2}), json!({}), 0),
        ("shop", json!({"cpu": 1}), tolerant.clone(), 12),
        ("shop", json!({"x.io/gpu": 1}), json!({}), 0),
        ("shop", json!({"x.io/gpu": 1}), tolerant, 2),
        ("shop", json!({}), on_big, 9),
        ("shop", json!({}), affinity("Gt"), 36),
        ("shop", json!({}), affinity("Lt"), 0),
        ("capped", json!({"cpu": 1}), json!({}), 3),
    ];
    for (namespace, request, claim, expected) in cases {
        let requirements = json!({"resourceRequest": request, "nodeClaim": claim});
        let mut case = Case::new(json!({}), 1);
        case.id.namespace = Some(namespace.into());
        case.spec.replica_requirements = from_value(requirements.clone()).unwrap();
        assert_eq!(case.room(&member), expected, "{requirements}");
    }
}

#[test]
fn components_must_fit_together() {
    let part = |cpus| json!({"name": "p", "replicas": 2, "replicaRequirements": {"resourceRequest": {"cpu": cpus}}});
    for (cpus, expected) in [(1, "a=1 b=1"), (2, "a=1"), (3, "Unschedulable")] {
        let mut case = Case::new(json!({}), 0);
        case.spec.replicas = None;
        case.spec.components = from_value(json!([part(cpus), part(cpus)])).unwrap();
        assert_eq!(case.shares(), expected);
    }
}

#[test]
fn reservations_count_until_the_capacity_shows_them() {
    let mut case = Case::new(dynamic(), 1);
    let mut placed = Vec::new();
    for number in 0..15 {
        case.id.name = format!("web-{number}");
        let spec = BindingSpec { clusters: case.decide().clusters, ..case.spec.clone() };
        case.reservations.record(&case.id, Some(&spec), |_| 0);
        placed.push((case.id.clone(), spec));
    }
    assert_eq!(placed.iter().filter(|(_, spec)| spec.clusters[0].name == "a").count(), 10);
    case.id.name = "one-more".into();
    assert_eq!(case.shares(), "Unschedulable");
    case.reservations.record(&placed[0].0, Some(&placed[0].1), |_| 1);
    assert_eq!(case.shares(), "Unschedulable");
    // A report that was taken before the Pod started releases nothing.
    case.reservations.release_observed("a", |_| false);
    assert_eq!(case.shares(), "Unschedulable");
    case.reservations.release_observed("a", |_| true);
    assert_eq!(case.shares(), "a=1");
}

#[test]
fn workload_groups_keep_together_or_apart() {
    for (field, expected) in [("affinityGroup", "b=1"), ("antiAffinityGroup", "a=1")] {
        let mut case = Case::new(json!({}), 1);
        case.spec.workload_affinity_groups = from_value(json!({field: "app=shop"})).unwrap();
        let peer = ObjectId { name: "db".into(), ..case.id.clone() };
        let peers_spec = case.clone().at(&[("b", 1)]).spec;
        case.reservations.record(&peer, Some(&peers_spec), |_| 1);
        assert_eq!(case.shares(), expected);
        assert_eq!(case.reservations.record(&case.id, Some(&case.spec), |_| 1), [peer]);
    }
}

#[test]
fn the_share_of_a_cluster_that_is_being_left_goes_to_the_others() {
    let case = Case { leaving: vec!["a".into()], ..Case::new(divided(), 2).at(&[("a", 2)]) };
    assert_eq!(case.shares(), "b=2");
    assert_eq!(case.among(&[cluster("a", 9, json!({}))]).shares(), "NoClusterFit");
}

#[test]
fn a_new_version_of_a_cluster_is_measured_anew() {
    let case = Case::new(json!({}), 1);
    for (cpus, version) in [(10, Some("1")), (3, Some("2")), (7, None), (5, None)] {
        let mut member = cluster("a", cpus, json!({}));
        member.metadata.resource_version = version.map(Into::into);
        assert_eq!(i64::from(case.room(&member)), cpus);
    }
}

#[test]
fn a_status_too_wide_to_be_true_has_no_room() {
    let (case, mut member) = (Case::new(json!({}), 1), cluster("a", 10, json!({})));
    let nodes = &mut member.status.as_mut().unwrap().free_capacity.as_mut().unwrap().pools[0].nodes;
    nodes[0].free.extend((0..50_000).map(|index| (index.to_string(), Default::default())));
    nodes.resize(30_000, Default::default());
    assert_eq!(case.room(&member), 0);
}

#[test]
fn each_of_many_reservations_takes_its_part_of_the_nodes() {
    let (mut case, mut member) =
        (Case::new(json!({}), 1).at(&[("a", 3)]), cluster("a", 10, json!({})));
    member.status.as_mut().unwrap().free_capacity.as_mut().unwrap().pools[0].nodes[0].count = 20;
    for number in 1..=60 {
        let other = ObjectId::new("apps/v1", "Deployment", Some("shop"), &number.to_string());
        case.reservations.record(&other, Some(&case.spec), |_| 0);
        assert_eq!(case.room(&member), 200 - 3 * number);
    }
}

fn by_room(replicas: i32, mut placement: Value, capacities: [Value; 2]) -> Case {
    placement["replicaScheduling"] = json!({"replicaSchedulingType": "Divided", "weightPreference": {"dynamicWeight": "AvailableReplicas"}});
    let mut case = Case::new(placement, replicas);
    for (cluster, mut more) in case.fleet.iter_mut().zip(capacities) {
        let capacity = cluster.status.as_mut().unwrap().free_capacity.as_mut().unwrap();
        more["pools"] = json!(capacity.pools);
        *capacity = from_value(more).unwrap();
    }
    case
}

#[test]
fn what_fits_on_no_present_node_goes_to_clusters_that_can_grow() {
    let (fixed, growing) = (json!({}), json!({"canGrow": true}));
    let capped = json!({"canGrow": true, "quotas": {"shop": {"pods": 7}}});
    let one = json!({"spreadConstraints": [{"maxGroups": 1}]});
    for (replicas, placement, capacities, expected) in [
        (9, json!({}), [&fixed, &growing], "a=6 b=3"),
        (25, json!({}), [&fixed, &growing], "a=10 b=15"),
        (25, json!({}), [&growing, &growing], "a=15 b=10"),
        (17, json!({}), [&fixed, &capped], "a=10 b=7"),
        (9, one.clone(), [&fixed, &growing], "a=9"),
        (25, one, [&fixed, &growing], "b=25"),
    ] {
        assert_eq!(by_room(replicas, placement, capacities.map(Value::clone)).shares(), expected);
    }
    let beyond = by_room(18, json!({}), [fixed, capped]).decide();
    assert_eq!(beyond.failure.map(|failure| failure.cause), Some(FailureCause::NoRoom));
}

#[test]
fn quotas_on_limits_and_the_defaults_of_limit_ranges_are_counted() {
    let quota = json!({"shop": {"limits.cpu": 6}});
    let defaults = json!({"shop": {"requests": {"cpu": 1}, "limits": {"cpu": 1}}});
    let (stated, unlimited) =
        (json!({"requests": {"cpu": 1}, "limits": {"cpu": 2}}), json!({"requests": {"cpu": 1}}));
    for (capacity, containers, expected) in [
        (json!({}), json!([stated]), 10),
        (json!({"quotas": quota}), json!([stated]), 3),
        (json!({"quotas": quota}), json!([unlimited]), 0),
        (json!({"quotas": quota, "containerDefaults": defaults}), json!([unlimited]), 6),
        (json!({"containerDefaults": defaults}), json!([stated, {}]), 5),
    ] {
        let mut case = by_room(1, json!({}), [capacity.clone(), json!({})]);
        case.reservations.set_containers(&case.id, from_value(containers).unwrap());
        assert_eq!(case.room(&case.fleet[0]), expected, "{capacity}");
    }
}
