//! Many at once: evictions, objects to look at after a restart, objects that are not ours, and reconnections.

use std::{collections::BTreeSet, time::Instant};

use flotilla_link::{Link, tunnel::AgentTunnel};
use futures::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    failover::{evict_when_unready, until_stage},
    harness::{manifests::*, *},
    replicas::stop_replicas,
};

/// What each start installs, unless it is there already.
const INSTALLED: [&str; 6] = [
    "customresourcedefinitions",
    "clusterroles",
    "clusterrolebindings",
    "mutatingwebhookconfigurations",
    "validatingadmissionpolicies",
    "validatingadmissionpolicybindings",
];

fn maps(count: usize) -> impl Iterator<Item = Value> {
    (0..count).map(|number| empty_map(&format!("map-{number}")))
}

fn uids(member: &Member, namespace: &str) -> BTreeSet<String> {
    let copies = member.list("ConfigMap", namespace).into_iter().filter(is_managed);
    copies.map(|copy| uid(&copy).into()).collect()
}

#[test]
fn evictions_keep_their_rate_are_cancelled_with_their_taint_and_pause_in_a_fleet_wide_outage() {
    let (ha_hub, count) = (ha_hub(), scaled(1000));
    let (hub, near, far, ns) = (&ha_hub.hub, &ha_hub.near, &ha_hub.far, ha_hub.namespace("storm"));
    let rate = count as f64 / 40.0;
    ha_hub.restart_with(&format!("--resource-eviction-rate={rate}"));
    hub.apply(ns, &[policy_for_all(&empty_map(""), in_order(&["far", "near"]))]);
    ha_hub.until_whole();
    hub.create_all(ns, maps(count));
    until_count(count, || uids(far, ns).len());
    let (originals, monitor) = (uids(far, ns), ha_hub.leader().0.monitor);
    let evicted = || {
        metric(monitor, r#"evictions_total{reason="TaintUntolerated"}"#).unwrap_or_default()
            as usize
    };

    let began = Instant::now();
    hub.set_tainted("far", true);
    until_count(count / 8, evicted);
    hub.set_tainted("far", false);
    until(|| metric(monitor, "evictions_waiting") == Some(0.0));
    // A move that was being stored as the taint went may still be counted later.
    let tally = || (evicted(), uids(near, ns).len(), uids(far, ns));
    let (moved, _, stayed) = until_it(tally, |(begun, arrived, stayed)| {
        begun == arrived && stayed.len() == count - begun
    });
    assert!(moved < count && moved as f64 <= 1.0 + rate * began.elapsed().as_secs_f64(), "{moved}");
    assert!(stayed.is_subset(&originals));

    far.proxy().set_open(false);
    ha_hub.agent_proxy.set_open(false);
    until(|| metric(monitor, "evictions_paused") == Some(1.0));
    let moved = evicted();
    hub.apply("", &[evict_when_unready()]);
    until(|| metric(monitor, "evictions_waiting") == Some((count - moved) as f64));
    let mut held = far.list("ConfigMap", ns).into_iter().filter(is_managed);
    let waiting = held.find(|copy| !near.has("ConfigMap", ns, name_of(copy))).unwrap();
    let binding = hub.binding(ns, &format!("{}-configmap", name_of(&waiting)));
    until_stage(&binding, "Paused", "of the clusters are not Ready");
    assert_eq!(evicted(), moved);
    ha_hub.agent_proxy.set_open(true);
    until(|| evicted() > moved);
}

#[test]
fn after_a_restart_new_work_arrives_and_nothing_settled_is_written_again() {
    let (ha_hub, count) = (ha_hub(), scaled(5000));
    let (hub, ns) = (&ha_hub.apiservers[0].direct, ha_hub.namespace("settled"));
    let members = [&ha_hub.near, &ha_hub.far];
    hub.apply(ns, &[policy_for_all(&empty_map(""), on(&["near", "far"]))]);
    hub.create_all(ns, maps(count));
    let is_applied = |binding: &&Value| condition(binding, "FullyApplied")["status"] == "True";
    until_count(count, || {
        std::thread::sleep(std::time::Duration::from_millis(count as u64));
        hub.list("ResourceBinding", ns).iter().filter(is_applied).count()
    });
    let writes = || members.map(|member| member.writes(&["configmaps"]));
    let installs =
        || ha_hub.apiservers.each_ref().map(|apiserver| apiserver.direct.writes(&INSTALLED));
    let (before, installed, (leader, standby)) = (writes(), installs(), ha_hub.leader());

    let began = Instant::now();
    leader.service.hold().daemon.stop(Signal::TERM);
    hub.create(ns, &[empty_map("newcomer")]);
    members.iter().for_each(|member| drop(member.until_present("ConfigMap", ns, "newcomer")));
    let took = began.elapsed();
    eprintln!("with {count} objects settled, a new one arrived {took:.1?} after the stop");
    hub.until_fully_applied(ns, "newcomer-configmap");
    let is_empty =
        |queue| metric(standby.monitor, &format!(r#"queue_depth{{queue="{queue}"}}"#)) == Some(0.0);
    until(|| ["templates", "members"].into_iter().all(is_empty));
    assert_eq!(writes(), before.map(|count| count + 1));
    ha_hub.until_whole();
    assert_eq!(installs(), installed);
}

#[test]
fn a_member_that_is_cut_off_in_a_burst_holds_back_no_other_members_report() {
    const COUNT: usize = 60;
    let ha_hub = ha_hub();
    let (hub, far, ns) = (&ha_hub.hub, &ha_hub.far, ha_hub.namespace("rushed"));
    hub.create_all(ns, maps(COUNT));
    hub.apply(ns, &[policy_for_all(&empty_map(""), on(&["far", "near"]))]);
    until(|| !uids(far, ns).is_empty());
    far.proxy().set_open(false);
    let has_nears_report = |binding: &Value| {
        let mut reports = binding["status"]["aggregatedStatus"].as_array().into_iter().flatten();
        reports.any(|report| report["clusterName"] == "near" && report["applied"] == true)
    };
    until_count(COUNT, || {
        hub.list("ResourceBinding", ns).into_iter().filter(has_nears_report).count()
    });
}

#[test]
fn an_edit_of_a_cluster_or_a_policy_is_examined_only_where_it_can_matter() {
    const BYSTANDERS: usize = 30;
    let ha_hub = ha_hub();
    let (hub, ns) = (&ha_hub.hub, ha_hub.namespace("examined"));
    let chosen = labelled(empty_map("chosen"), json!({"tier": "gold"}));
    hub.propagate(ns, chosen, on_labelled("examined", "true"));
    hub.binding(ns, "chosen-configmap").until_condition("Scheduled", "False");
    hub.apply(ns, &[policy_for_all(&empty_map(""), on(&["near"]))]);
    hub.create_all(ns, maps(BYSTANDERS));
    (0..BYSTANDERS)
        .for_each(|index| hub.until_fully_applied(ns, &format!("map-{index}-configmap")));
    let monitor = ha_hub.leader().0.monitor;
    let decisions = || metric(monitor, "decisions_total").unwrap() as usize;
    let before = decisions();

    hub.kubectl("label cluster/far examined=true");
    ha_hub.far.until_present("ConfigMap", ns, "chosen");
    let selector = json!({"apiVersion": "v1", "kind": "ConfigMap", "labelSelector": {"matchLabels": {"tier": "gold"}}});
    hub.apply(ns, &[selecting(overriding("gold", adding_label("shaped", "true")), selector)]);
    ha_hub.far.object("ConfigMap", ns, "chosen").until_field("/metadata/labels/shaped", "true");
    hub.kubectl("label cluster/far examined-");
    ha_hub.far.until_gone("ConfigMap", ns, "chosen");
    let examined = decisions() - before;
    assert!(examined < BYSTANDERS, "{examined} decisions");
}

#[test]
fn a_members_own_secrets_cost_no_memory_and_its_pods_little_even_at_a_restart() {
    /// For the allocator's moods, and one page of a list.
    const SLACK_KIB: usize = 20 * 1024;
    const BYTES_PER_POD: usize = 200;
    let (ha_hub, secrets, pods) = (ha_hub(), scaled(10_000), scaled(20_000));
    let (hub, member, ns) = (&ha_hub.hub, &ha_hub.near, ha_hub.namespace("crowded"));
    hub.propagate(ns, secret("ours", "1"), on(&["near"]));
    let peak_of_a_new_leader = |pending: usize| {
        let mut replicas = stop_replicas(&ha_hub);
        let direct = &ha_hub.apiservers[0].direct;
        direct.set_status("Cluster", "", "near", json!({"resourceSummary": null}));
        direct.kubectl(&format!("-n crowded label --overwrite secret/ours pending={pending}"));
        replicas[0].revive();
        let copy = member.object("Secret", ns, "ours");
        copy.until_field("/metadata/labels/pending", pending.to_string());
        direct.cluster("near").until(|cluster| {
            let summary = &cluster["status"]["resourceSummary"];
            let count = text(&summary["allocating"]["pods"]).replace('k', "000");
            summary.is_object() && count.parse().unwrap_or(0) == pending
        });
        replicas[0].daemon.memory_kib("VmHWM") as usize
    };
    let alone = peak_of_a_new_leader(0);

    // Fewer are larger, so that caching them would always show.
    let password = "x".repeat((100 << 20) / secrets.max(1000));
    member
        .create_all(ns, (0..secrets).map(|number| secret(&format!("theirs-{number}"), &password)));
    let spec =
        json!({"schedulerName": "nobody", "containers": [{"name": "app", "image": "nginx:1"}]});
    member.until_present("ServiceAccount", ns, "default");
    member.create_all(ns, (0..pods).map(|number| json!({"kind": "Pod", "metadata": {"name": format!("pod-{number}")}, "spec": spec})));
    let crowded = peak_of_a_new_leader(pods);
    eprintln!(
        "peak memory: {alone} KiB alone, and {crowded} KiB with {secrets} Secrets and {pods} Pods"
    );
    assert!(crowded < alone + SLACK_KIB + pods * BYTES_PER_POD / 1024);
    if !is_full_size() {
        for resource in ["pods", "secrets"] {
            let delete = format!("delete --raw=/api/v1/namespaces/crowded/{resource}");
            until_success(|| member.try_kubectl(&delete));
        }
    }
}

#[test]
fn a_stampede_of_tunnels_and_many_new_links_leave_no_descriptor_or_memory_behind() {
    let ha_hub = ha_hub();
    let (replica, hub) = (ha_hub.leader().0, &ha_hub.hub);
    let mut route = ha_hub.ship.agent_route();
    (route.proxy, route.config.cluster_url) =
        (None, replica.gateway.route.config.cluster_url.clone());
    let usage = || {
        let service = replica.service.hold();
        (service.daemon.open_files(), service.daemon.memory_kib("RssAnon"))
    };
    let storm = |round: usize| {
        let link = Link::new(&route).unwrap();
        let path = flotilla_api::names::cluster_path("ship", "tunnel");
        let opened = block_on(join_all((0..50).map(|_| AgentTunnel::open(&link, &path))));
        assert!(opened.iter().all(Result::is_ok));
        // Each change of its timeout replaces the link, the worker and all its watches.
        let tunnels = ha_hub.far.proxy().tunnels();
        let timeout = json!({"linkTimeout": format!("{}s", 7 + round % 2)});
        hub.patch("-n karmada-cluster secret/far", json!({"stringData": timeout}));
        until(|| ha_hub.far.proxy().tunnels() > tunnels);
    };
    (0..2).for_each(storm);
    let (files, memory) = usage();
    (2..10).for_each(storm);
    ha_hub.until_whole();
    let (_, memory_after) = until_it(usage, |(now, _)| *now <= files + 4);
    assert!(memory_after < memory + 16 * 1024, "from {memory} KiB to {memory_after}");
    until(|| ha_hub.far.proxy().live_tunnels() <= 2);
}
