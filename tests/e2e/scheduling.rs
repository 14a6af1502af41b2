//! Groups, spread, capacity and priority, from policy to binding.

use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

const GPU: &str = "example.com/gpu";

fn aggregated() -> Value {
    json!({"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Aggregated"})
}

#[test]
fn a_group_stays_in_use_until_a_rebalancer_tries_the_first_again() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("groups"));
    let groups = |first| {
        json!({"placement": {"clusterAffinities": [
            {"affinityName": "first", "clusterNames": [first]},
            {"affinityName": "second", "clusterNames": ["member2"]},
        ]}})
    };
    let binding = hub.binding(ns, "map-configmap");
    let until_in_use = |group| binding.until_field("/status/schedulerObservingAffinityName", group);
    hub.propagate(ns, empty_map("map"), groups("absent"));
    until_in_use("second");
    hub.patch("-n groups pp/map", json!({"spec": groups("member1")}));
    let stored = binding.until_field("/spec/placement", groups("member1")["placement"].take());
    assert_eq!(stored["spec"]["clusters"], json!([{"name": "member2"}]));

    let workloads = ["map", "absent"].map(
        |name| json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": ns, "name": name}),
    );
    hub.apply("", &[json!({"apiVersion": "apps.karmada.io/v1alpha1", "kind": "WorkloadRebalancer", "metadata": {"name": ns}, "spec": {"workloads": workloads}})]);
    until_in_use("first");
    fleet.member2.until_gone("ConfigMap", ns, "map");
    let done = hub.object("WorkloadRebalancer", "", ns).until_set("/status/finishTime");
    let expected = json!([
        {"workload": workloads[1], "result": "Failed", "reason": "ReferencedBindingNotFound"},
        {"workload": workloads[0], "result": "Successful"},
    ]);
    assert_eq!(done["status"]["observedWorkloads"], expected);
    hub.patch("workloadrebalancer/groups", json!({"spec": {"ttlSecondsAfterFinished": 0}}));
    hub.until_gone("WorkloadRebalancer", "", ns);
}

#[test]
fn a_workload_spreads_over_regions_and_keeps_away_from_its_rival() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("spread"));
    let database = |name| labelled(deployment(name, 0), json!({"tier": "db"}));
    let apart = json!({"workloadAffinity": {"antiAffinity": {"groupByLabelKey": "tier"}}});
    let regions = json!({"spreadConstraints": [{"spreadByField": "region", "minGroups": 2}, {"maxGroups": 2}]});
    hub.propagate(ns, database("first"), json!({"placement": merged(regions, apart.clone())}));
    hub.until_placed(ns, "first-deployment", "member1=0 member2=0");
    hub.propagate(ns, database("second"), json!({"placement": apart}));
    hub.until_placed(ns, "second-deployment", "edge=0");
    hub.kubectl("-n spread delete deploy/first");
    hub.until_placed(ns, "second-deployment", "edge=0 member1=0 member2=0");
}

/// A node that only Pods which select and tolerate it can use.
fn add_gpu_node(member: &Member, name: &str, gpus: u32) {
    let taints = json!({"spec": {"taints": [{"key": GPU, "effect": "NoSchedule"}]}});
    let offer = json!({"cpu": "8", "pods": "10", GPU: gpus.to_string()});
    member.add_node(name, labelled(taints, json!({"pool": "gpu"})), offer);
}

/// Each replica needs two GPUs.
fn trainer(name: &str, replicas: i32, spec: Value) -> [Value; 2] {
    let gpus = json!({GPU: "2"});
    let pod = json!({"nodeSelector": {"pool": "gpu"}, "tolerations": [{"key": GPU, "operator": "Exists"}]});
    let resources = json!({"resources": {"requests": gpus, "limits": gpus}});
    let workload = with_container(deployment(name, replicas), resources);
    let spec = merged(spec, json!({"placement": {"replicaScheduling": aggregated()}}));
    with_policy(with_spec(workload, json!({"template": {"spec": pod}})), spec)
}

#[test]
fn gpus_are_counted_node_by_node_less_what_was_promised_and_go_first_to_the_higher_priority() {
    let fleet = exclusive_federation(&["member1", "member2"]);
    let (hub, ns) = (&fleet.hub, fleet.namespace("gpus"));
    // Six GPUs, of which only four can be used in pairs.
    add_gpu_node(&fleet.member1, "gpu-a", 3);
    add_gpu_node(&fleet.member1, "gpu-b", 3);
    hub.apply(ns, &trainer("first", 3, json!({})));
    let refusal = hub.binding(ns, "first-deployment").until_condition("Scheduled", "False");
    assert_eq!(refusal["reason"], "Unschedulable");
    hub.kubectl("-n gpus scale deploy/first --replicas=2");
    hub.until_placed(ns, "first-deployment", "member1=2");

    // These members start no Pod, so only the promise says that the GPUs are taken.
    let urgent = json!({"schedulePriority": {"priorityClassSource": "KubePriorityClass", "priorityClassName": ns}});
    hub.apply(ns, &[trainer("casual", 1, json!({})), trainer("urgent", 1, urgent)].concat());
    hub.until_warning(ns, "urgent", "ApplyPolicyFailed", "PriorityClass gpus does not exist");
    hub.kubectl("create priorityclass gpus --value=100");
    for waiter in ["casual-deployment", "urgent-deployment"] {
        hub.binding(ns, waiter).until_condition("Scheduled", "False");
    }
    add_gpu_node(&fleet.member2, "gpu-c", 2);
    hub.until_placed(ns, "urgent-deployment", "member2=1");
    hub.until_placed(ns, "casual-deployment", "");
    hub.kubectl("-n gpus delete deploy/first");
    hub.until_placed(ns, "casual-deployment", "member1=1");
    for member in [&fleet.member1, &fleet.member2] {
        member.kubectl("delete nodes --selector=pool=gpu");
    }
}

#[test]
fn replicas_beyond_a_members_quota_overflow_to_the_next_tier() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("overflow"));
    fleet.member1.kubectl("-n overflow create quota small --hard=requests.cpu=20m");
    hub.cluster("member1")
        .until(|cluster| cluster["status"]["freeCapacity"]["quotas"][ns]["cpu"] == "20m");
    let spill = json!([{"affinityName": "spill", "clusterNames": ["edge"]}]);
    let group =
        json!({"affinityName": "home", "clusterNames": ["member1"], "overflowAffinities": spill});
    let placement = json!({"clusterAffinities": [group], "replicaScheduling": aggregated()});
    hub.propagate(ns, deployment("web", 3), json!({"placement": placement}));
    hub.until_placed(ns, "web-deployment", "edge=1 member1=2");
    hub.kubectl("-n overflow scale deploy/web --replicas=1");
    hub.until_placed(ns, "web-deployment", "member1=1");
}
