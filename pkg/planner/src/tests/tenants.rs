//! A Tenant's clusters, and the namespaces that a member lends.

use std::{collections::BTreeMap, sync::Arc};

use flotilla_api::{
    MetaExt,
    keys::{annotation, label},
};
use flotilla_policy::Policy;
use serde_json::{Value, json};

use super::hub::{Hub, divided, on, on_one_cluster, requesting};
use crate::{View, render::cluster_of};

/// The Deployment `web` with its Secret and its Namespace, for a Tenant that has `a` and `b`.
fn team() -> Hub {
    let mut hub = Hub::with("Deployment", "web", requesting(2, 1, "v1"));
    hub.put("Secret", "key", json!({}));
    hub.put("Namespace", "shop", json!({"metadata": {"namespace": null}}));
    hub.confine(&["a", "b"]);
    hub
}

fn govern(hub: &mut Hub, mut spec: Value) {
    spec["resourceSelectors"] = json!([{"apiVersion": "apps/v1", "kind": "Deployment"}]);
    spec["propagateDeps"] = true.into();
    hub.govern_all(spec);
}

/// The clusters that have a copy of an object.
fn holders(hub: &Hub, name: &str) -> String {
    hub.children(name).works.iter().map(|work| cluster_of(work)).collect()
}

#[test]
fn a_teams_policy_reaches_only_its_clusters_and_an_administrators_reaches_any() {
    let mut hub = team();
    govern(&mut hub, on(&["c"]));
    assert_eq!(hub.settle(), "a/shop b/shop");
    let message = hub.plan("web").decision.unwrap().failure.unwrap().message;
    assert!(message.contains("1 outside the Tenant team; choose among"), "{message}");
    govern(&mut hub, json!({}));
    hub.settle();
    assert_eq!(["web", "key", "shop"].map(|name| holders(&hub, name)), ["ab"; 3]);

    let spec = json!(hub.store.policies.remove(0).spec);
    let policy = Policy::decode(json!({"metadata": {"name": "any", "uid": "any"}, "spec": spec}));
    hub.store.policies.push(Arc::new(policy.unwrap()));
    hub.settle();
    assert_eq!(["web", "key", "shop"].map(|name| holders(&hub, name)), ["abc"; 3]);
}

#[test]
fn narrowing_a_tenant_is_a_move_and_the_namespace_leaves_last() {
    for spec in [on(&["a", "c"]), divided(&["a", "c"]), on_one_cluster(divided(&["a", "c"]))] {
        let mut hub = team();
        govern(&mut hub, spec);
        hub.settle();
        hub.confine(&["c"]);
        hub.run();
        assert_eq!(["web", "key", "shop"].map(|name| holders(&hub, name)), ["ac"; 3]);
        let task = hub.binding("web").spec.graceful_eviction_tasks.remove(0);
        assert_eq!(task.message.unwrap(), "the cluster is outside the Tenant team");
        hub.report("c", "web", json!({"health": "Healthy", "status": {}}), &[]);
        hub.run();
        assert_eq!(["web", "key", "shop"].map(|name| holders(&hub, name)), ["c"; 3]);
    }
}

#[test]
fn a_namespace_on_demand_is_only_where_it_holds_a_copy() {
    let mut hub = team();
    hub.store.tenants.clear();
    assert_eq!(hub.settle(), "a/shop b/shop c/shop");
    let metadata = json!({"namespace": null, "labels": {label::ON_DEMAND: "True"}});
    hub.put("Namespace", "shop", json!({"metadata": metadata}));
    for clusters in [&["a", "b"][..], &["c"]] {
        govern(&mut hub, on(clusters));
        hub.settle();
        assert_eq!(
            ["web", "shop"].map(|name| holders(&hub, name)),
            [clusters.concat(), clusters.concat()]
        );
    }
    hub.put("Namespace", "shop", json!({"metadata": {"namespace": null}}));
    hub.settle();
    assert_eq!(holders(&hub, "shop"), "abc");
}

#[test]
fn a_copy_that_has_nowhere_to_go_stays_and_takes_no_more_edits() {
    let mut hub = team();
    govern(&mut hub, on(&["a"]));
    hub.settle();
    hub.confine(&["b"]);
    hub.settle();
    assert_eq!(hub.plan("web").errors, []);
    let before = ["web", "key"].map(|name| hub.manifest("a", name));
    hub.put("Deployment", "web", requesting(9, 1, "v2"));
    hub.put("Secret", "key", json!({"data": {"password": "bmV3"}}));
    hub.settle();
    assert_eq!(["web", "key"].map(|name| hub.manifest("a", name)), before);
    assert_eq!(hub.plan("web").errors[0].culprit, "Tenant team");
}

#[test]
fn a_teams_override_changes_no_role_or_limit() {
    let mut hub = team();
    let metadata = hub.metadata("limits");
    hub.add(json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": {}}));
    hub.store.kinds.insert((String::new(), "LimitRange".into()), crate::Scope::Namespaced);
    hub.cluster("a").status.as_mut().unwrap().api_enablements[0].resources[0].kind =
        "LimitRange".into();
    let selectors = json!([{"apiVersion": "v1", "kind": "LimitRange"}]);
    hub.govern_all(json!({"resourceSelectors": selectors}));
    hub.add_override("lax", "a", json!({"plaintext": [{"path": "/spec", "operator": "remove"}]}));
    Arc::make_mut(&mut hub.store.overrides[0]).spec.resource_selectors =
        serde_json::from_value(selectors).unwrap();
    let error = hub.plan("limits").errors.remove(0).to_string();
    assert!(error.starts_with("Tenant team: no OverridePolicy may change a LimitRange"), "{error}");
}

#[test]
fn a_member_gets_nothing_outside_the_namespaces_that_it_lends() {
    let mut hub = team();
    hub.store.tenants.clear();
    let lend = |hub: &mut Hub, cluster, names| {
        hub.cluster(cluster).metadata.set_annotation(annotation::NAMESPACES, Some(names));
    };
    lend(&mut hub, "b", "bank, shop");
    lend(&mut hub, "c", "shopping");
    govern(&mut hub, divided(&["b", "c"]));
    hub.settle();
    assert_eq!(["web", "key", "shop"].map(|name| holders(&hub, name)), ["b", "b", "a"]);
    let refusals = hub.plan("web").decision.unwrap().refusals;
    let (_, why) = refusals.iter().find(|(cluster, _)| cluster == "c").unwrap();
    assert_eq!(why.to_string(), "lending only other namespaces");
    lend(&mut hub, "b", "bank");
    lend(&mut hub, "c", "shop");
    hub.settle();
    assert_eq!(holders(&hub, "web"), "c");
}

#[test]
fn no_edits_of_a_team_place_anything_outside_its_clusters_or_above_its_quota() {
    const CLUSTERS: [&str; 3] = ["a", "b", "c"];
    const WORKLOADS: [&str; 2] = ["web", "api"];
    const LIMIT: i64 = 12;
    let mut closest = 0;
    for seed in 0..30 {
        let (mut random, mut hub) = (fastrand::Rng::with_seed(seed), team());
        hub.put("Deployment", "api", requesting(1, 1, "v1"));
        hub.set_quota(json!({"cpu": LIMIT}));
        for step in 0..150 {
            let (name, cluster) = (WORKLOADS[random.usize(..2)], CLUSTERS[random.usize(..3)]);
            match random.u8(..16) {
                0..=2 => hub.put(
                    "Deployment",
                    name,
                    requesting(random.i32(0..9), random.i32(1..4), "v1"),
                ),
                3 | 4 => {
                    let mut clusters = CLUSTERS;
                    random.shuffle(&mut clusters);
                    let mut spec =
                        [on, divided][random.usize(..2)](&clusters[..random.usize(1..=3)]);
                    spec["activationPreference"] = json!((random.u8(..5) == 0).then_some("Lazy"));
                    spec["suspension"] = json!({"dispatching": random.u8(..6) == 0});
                    govern(&mut hub, if random.u8(..4) == 0 { on_one_cluster(spec) } else { spec });
                }
                5 => {
                    let paths = [
                        "/spec/replicas",
                        "/spec/template/spec/containers/0/resources/requests/cpu",
                    ];
                    let edit = json!({"path": paths[random.usize(..2)], "operator": "replace", "value": random.i32(0..7)});
                    hub.add_override(
                        &format!("edit-{step}"),
                        cluster,
                        json!({"plaintext": [edit]}),
                    );
                    let deployments =
                        json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": name}]);
                    let added = Arc::make_mut(hub.store.overrides.last_mut().unwrap());
                    added.spec.resource_selectors = serde_json::from_value(deployments).unwrap();
                }
                6 if random.bool() => hub.store.overrides.clear(),
                6 => hub.delete_policy("all"),
                7 | 8 if hub.children(name).work_in(cluster).is_some() => {
                    hub.heal(cluster, &[name])
                }
                9 => ["key", "shop"].iter().for_each(|name| _ = hub.step(name)),
                _ => _ = hub.step(name),
            }
            let story = format!("seed {seed}, step {step}: {}", hub.copies());
            assert!(hub.store.works().all(|work| cluster_of(work) != "c"), "{story}");
            let total: i64 = WORKLOADS.iter().map(|name| requested(&hub, name)).sum();
            assert!(total <= LIMIT, "{story}");
            closest = closest.max(total);
        }
    }
    assert_eq!(closest, LIMIT);
}

/// The CPUs that a workload's Works ask for, apart from the replicas that a move keeps for a while.
fn requested(hub: &Hub, name: &str) -> i64 {
    let Some(binding) = hub.store.children(&hub.id(name)).binding().cloned() else { return 0 };
    let kept = crate::scheduling_state::SchedulingState::of(&binding).old_shares;
    let shares =
        BTreeMap::from_iter(binding.spec.clusters.iter().map(|own| (&*own.name, own.replicas)));
    let of_work = |work: &Arc<flotilla_api::Work>| {
        let (cluster, spec) =
            (cluster_of(work), work.spec.workload.manifests[0].to_value()["spec"].take());
        let (share, mut replicas) = (shares.get(cluster)?, spec["replicas"].as_i64()?);
        if kept.get(cluster).is_some_and(|old| i64::from(*old) == replicas) {
            replicas = replicas.min((*share)?.into());
        }
        let cpu = &spec["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"];
        Some(replicas * cpu.as_i64().or_else(|| cpu.as_str()?.parse().ok())?)
    };
    hub.children(name).works.iter().filter_map(of_work).sum()
}
