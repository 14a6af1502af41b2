//! The commands that work across the fleet.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

/// Three joined members, each of which the hub's administrator can reach.
fn reachable_fleet() -> std::sync::Arc<Federation> {
    let fleet = shared_federation();
    fleet.members().iter().for_each(|member| fleet.hub.until_reachable(&member.name));
    fleet
}

/// Some columns of a table, with single spaces.
fn columns(table: &str, wanted: &[usize]) -> Vec<String> {
    let pick = |line: &str| {
        let cells: Vec<_> = line.split_whitespace().collect();
        Vec::from_iter(wanted.iter().filter_map(|index| cells.get(*index).copied())).join(" ")
    };
    table.lines().map(pick).collect()
}

#[test]
fn get_shows_the_hub_and_the_members_together() {
    let fleet = reachable_fleet();
    let (hub, ns) = (&fleet.hub, fleet.namespace("survey"));
    let shared = labelled(config_map("shared", json!({"v": "1"})), json!({"survey": "yes"}));
    hub.deliver(ns, shared, on(&["member1", "edge"]));
    fleet.member2.kubectl("-n survey create configmap shared");
    let get = |arguments: &str| hub.run_cli(&format!("get {arguments}"));

    let all = get("cm shared -n survey --operation-scope=all").ok();
    let expected = [
        "NAME CLUSTER ADOPTION",
        "shared (hub) -",
        "shared edge Y",
        "shared member1 Y",
        "shared member2 N",
    ];
    assert_eq!(columns(&all, &[0, 1, 4]), expected);
    assert_eq!(columns(&get("ConfigMap -n survey").ok(), &[0, 1]), ["NAME DATA", "shared 1"]);
    let selected = get("cm,pp -A -l survey=yes -C member2,edge --no-headers --ignore-not-found");
    assert_eq!(columns(&selected.stdout, &[0, 1, 2]), ["survey configmap/shared edge"]);
    selected.refused_in_one_line("no type is named \"pp\"");
    get("nodes -C edge -o wide").says("INTERNAL-IP");
    assert_eq!(get("cm/shared -n survey -C edge -o name").ok(), "configmap/shared\n");
    assert_eq!(get("cm/shared -n survey -C edge -o jsonpath={.data.v}").ok(), "1");
    let mut templated =
        columns(&get("cm/shared -n survey -C edge,member1 -o jsonpath={.data.v}").ok(), &[0, 1]);
    templated.sort();
    assert_eq!(templated, ["edge 1", "member1 1"]);

    let list = get("cm -n survey -l survey --operation-scope=members -o yaml").ok();
    let list: Value = serde_saphyr::from_str(&list).unwrap();
    let origin = |item: &Value| {
        let cluster = &item["metadata"]["annotations"]["resource.karmada.io/query-from-cluster"];
        format!("{} {cluster}", item["kind"])
    };
    let origins: Vec<_> = list["items"].as_array().unwrap().iter().map(origin).collect();
    assert_eq!(origins, [r#""ConfigMap" "edge""#, r#""ConfigMap" "member1""#]);
    assert_eq!(get("cm shared -n survey -o json").json()["data"]["v"], "1");

    for (arguments, expected) in [
        ("cm absent -n survey -C edge", "cm \"absent\" not found"),
        ("cm -C nowhere", "no cluster is named nowhere"),
        ("cm shared -A", "replace -A with -n"),
        ("cm -o xml", "is not a format"),
        ("cm -C edge --operation-scope=karmada", "-C names members"),
        ("cm -l a==b==c -C edge", "error: edge: "),
    ] {
        get(arguments).refused_in_one_line(expected);
    }

    let mut unread = hub.cli("get cm -n survey -C edge -w");
    unread.stdout(std::io::pipe().unwrap().1);
    assert!(!block_on(async { unread.status().await }).unwrap().success());

    let watch =
        hub.cli("get cm shared -n survey --operation-scope=members -w --output-watch-events");
    let mut watch = Daemon::start(watch, &folder("survey").join("watch"));
    watch.until_it_says("member2");
    hub.patch("-n survey configmap/shared", json!({"data": {"w": "2"}}));
    fleet.member2.kubectl("-n survey delete configmap/shared");
    let changes = ["MODIFIED edge 2", "MODIFIED member1 2", "DELETED member2 0"];
    let rows = || columns(&watch.output(), &[0, 2, 3]);
    until_it(rows, |seen| changes.iter().all(|change| seen.contains(&change.to_string())));
}

#[test]
fn kubectl_reaches_a_member_through_a_proxy_to_the_hub() {
    let (fleet, dir) = (reachable_fleet(), folder("own-proxy"));
    let setup = ProxySetup::new(PLAIN, "hub.invalid:5443", fleet.hub.port());
    let mut config: Value =
        serde_saphyr::from_str(&fs::read_to_string(&fleet.hub.kubeconfig).unwrap()).unwrap();
    let cluster = json!({"server": setup.proxy.endpoint(), "proxy-url": setup.proxy.url(), "tls-server-name": "localhost"});
    config["clusters"][0]["cluster"] = merged(config["clusters"][0]["cluster"].take(), cluster);
    fs::write(dir.join("hub"), config.to_string()).unwrap();
    let cli = |arguments: &str| {
        let mut command = fleet.hub.cli(&format!("{arguments} --kubeconfig=hub"));
        command.current_dir(&dir);
        run(command, "")
    };
    cli("get nodes -C edge").says("edge-simulated");
    cli("describe node -C edge").says("edge-simulated");
    cli("describe cluster edge").says("ClusterReady");
    fs::write(dir.join("edge"), cli("kubeconfig edge").ok()).unwrap();
    assert_contains(&Cluster::new(&dir.join("edge")).kubectl("get nodes"), "edge-simulated");

    cli("kubeconfig nowhere").refused_in_one_line("no cluster is named nowhere");
    cli("logs web").refused_in_one_line("name one with -C");
    cli("logs absent -C edge").refused("not found");
}

#[test]
fn apply_makes_a_policy_for_each_object() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("applied"));
    let input = format!("{}\n{}", empty_map("c1"), service("web"));
    let apply =
        |arguments: &str| run(hub.cli(&format!("apply -n applied -f - {arguments}")), &input);
    let dry_run = apply("--all-clusters --dry-run=server").ok();
    assert_eq!(dry_run.matches("(server dry run)").count(), 4);
    apply("-C member1,nowhere").refused_in_one_line("no cluster is named nowhere");
    assert!(hub.list("Service", ns).is_empty() && hub.list("PropagationPolicy", ns).is_empty());

    apply("--server-side").ok();
    assert!(hub.count("Service", ns) == 1 && hub.list("PropagationPolicy", ns).is_empty());
    apply("-C member1,edge --server-side --force-conflicts").ok();
    hub.until_placed(ns, "web-service", "edge member1");
    apply("--all-clusters").ok();
    hub.until_placed(ns, "c1-configmap", "edge member1 member2");
    assert_eq!(hub.count("PropagationPolicy", ns), 2);

    apply("--all-clusters --server=https://127.0.0.1:1").refused_in_one_line("--server would not");
    hub.deliver(ns, empty_map("held"), json!({}));
    let held = hub.pipe_cli("apply -n applied -C edge", &[empty_map("held")]);
    assert_contains(&held.stderr, "stays with the policy held");
    // A pipe, as a shell's <(…) gives.
    let piped = hub.cli("apply -n applied --filename=/dev/fd/0 -C edge");
    run(piped, &empty_map("piped").to_string()).ok();
    hub.until_placed(ns, "piped-configmap", "edge");
}

#[test]
fn promote_adopts_a_running_workload_without_restarting_it() {
    let fleet = reachable_fleet();
    let (hub, edge, ns) = (&fleet.hub, &fleet.edge, fleet.namespace("promoted"));
    let clash = |value| config_map("clash", json!({"v": value}));
    edge.apply(ns, &[deployment("legacy", 2), service("legacy"), clash("member")]);
    edge.kubectl("-n promoted rollout status deploy/legacy");
    let running = || Vec::from_iter(edge.list("Pod", ns).iter().map(|pod| uid(pod).to_owned()));
    let address = || edge.get("Service", ns, "legacy")["spec"]["clusterIP"].take();
    let before = (running(), address());
    let promote =
        |arguments: &str| hub.run_cli(&format!("promote {arguments} -n promoted -C edge"));

    promote("deploy legacy -o yaml").says("preserveResourcesOnDeletion: true");
    promote("deploy legacy --dry-run").says("nothing was written");
    promote("deploy absent").refused_in_one_line("edge has no Deployment named \"absent\"");

    hub.apply(ns, &[clash("hub")]);
    assert_contains(&promote("cm clash").stderr, "the hub already has");
    assert!(hub.list("Deployment", ns).is_empty() && hub.list("PropagationPolicy", ns).is_empty());

    promote("deploy legacy --policy-name=legacy").ok();
    promote("svc legacy --policy-name=legacy").refused_in_one_line("choose another --policy-name");
    promote("svc/legacy").ok();
    hub.until_fully_applied(ns, "legacy-service");
    hub.kubectl("-n promoted rollout status deploy/legacy");
    assert!(is_managed(&edge.get("Deployment", ns, "legacy")));
    assert!(fleet.member1.list("Deployment", ns).is_empty());
    promote("deploy legacy").refused_in_one_line("already manages");
    let apply = |flag| hub.pipe_cli(&format!("apply -n promoted {flag}"), &[service("legacy")]);
    apply("--all-clusters").refused("overwrites whatever members have");
    apply("-C edge").ok();
    hub.kubectl("-n promoted delete deploy/legacy");
    edge.until("Deployment", ns, "legacy", |kept| !is_managed(kept));
    assert_eq!((running(), address()), before);
}

#[test]
fn a_cordon_or_a_taint_keeps_new_work_away() {
    let fleet = exclusive_federation(&["member1", "member2"]);
    let (hub, ns) = (&fleet.hub, fleet.namespace("cordon"));
    let cli = |arguments: &str| hub.run_cli(arguments);
    let taints = |name| hub.get("Cluster", "", name)["spec"]["taints"].take();
    until(|| taints("member1").is_null() && taints("member2").is_null());
    assert_eq!(cli("cordon member1 --dry-run").ok(), "cluster/member1 cordoned (dry run)\n");
    assert!(taints("member1").is_null());
    cli("cordon member1").ok();
    assert_eq!(cli("cordon member1").ok(), "cluster/member1 already cordoned\n");
    let cordon = json!({"key": "cluster.karmada.io/unschedulable", "effect": "NoSchedule"});
    assert_eq!(taints("member1"), json!([cordon]));
    hub.propagate(ns, empty_map("first"), json!({}));
    hub.until_placed(ns, "first-configmap", "member2");

    cli("taint cluster member2 gpu=none:NoSchedule").ok();
    cli("taint cluster member2 gpu=some:NoSchedule").refused_in_one_line("--overwrite");
    cli("taint cluster member2 gpu=some:NoSchedule --overwrite").ok();
    cli("taint cluster member2 bad!key:NoSchedule").refused_in_one_line("spec.taints[1].key");
    cli("uncordon member1").ok();
    hub.propagate(ns, empty_map("second"), json!({}));
    hub.until_placed(ns, "second-configmap", "member1");
    assert_eq!(cli("taint cluster/member2 gpu-").ok(), "cluster/member2 untainted\n");
    assert!(taints("member1").is_null() && taints("member2").is_null());
    cli("cordon nowhere").refused_in_one_line("no cluster is named nowhere");
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = run(flotilla("completion bash"), "").ok();
    for (words, expected) in [("doc", "doctor"), ("join --proxy-h", "--proxy-header")] {
        let (count, last) = (words.split(' ').count(), words.rsplit(' ').next().unwrap());
        let ask = format!(
            "COMP_WORDS=(flotilla {words}); COMP_CWORD={count}; _flotilla flotilla {last} x; echo $COMPREPLY"
        );
        let completed = run(tokio::process::Command::new("bash"), &format!("{script}\n{ask}")).ok();
        assert_eq!(completed.trim(), expected);
    }
}
