//! An application as one unit. `demo` follows the guide, which also drains a cluster.

use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

#[test]
fn a_release_rolls_out_once_and_can_be_followed_from_the_hub() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("store"));
    let helm = |verb: &str, values: &str| {
        hub.helm(&format!(
            "{verb} store examples/store -n {ns} --wait --timeout=2m --set minReplicas=2,{values}"
        ))
        .ok()
    };
    let having = |kind, name| fleet.members().map(|member| member.has(kind, ns, name));

    helm("install", "mirror.cluster=edge");
    let running = having("Deployment", "web");
    assert_eq!(running.iter().filter(|has| **has).count(), 2);
    for follower in ["Ingress", "HorizontalPodAutoscaler", "PodDisruptionBudget"] {
        assert_eq!(having(follower, "web"), running, "{follower}");
    }
    assert_eq!(having("Service", "web"), [true; 3]);
    assert_eq!(
        [having("Pod", "cache-0"), having("Pod", "cache-1000")],
        [[false, false, true], [true, false, false]]
    );

    let member =
        fleet.members().into_iter().find(|member| member.has("Deployment", ns, "web")).unwrap();
    helm(
        "upgrade",
        &format!("tag=1.28,mirror.cluster={},mirror.registry=new.example", member.name),
    );
    let sets = member.list("ReplicaSet", ns);
    assert_eq!(sets.len(), 2, "{sets:?}");
    assert_eq!(container(&member.get("Deployment", ns, "web"))["image"], "new.example/nginx:1.28");

    let retag =
        json!({"imageOverrider": [{"component": "Tag", "operator": "replace", "value": "9"}]});
    hub.apply_override(
        ns,
        selecting(
            overriding("nightly", retag),
            json!({"apiVersion": "batch/v1", "kind": "CronJob"}),
        ),
    );
    hub.kubectl("-n store create job now --from=cronjob/report");
    hub.kubectl("-n store wait job/now --for=condition=Complete --timeout=2m");
    assert_eq!(having("Job", "now"), having("CronJob", "report"));
    assert!(
        fleet
            .members()
            .iter()
            .any(|member| container(&member.get("Job", ns, "now"))["image"] == "nginx:9")
    );

    hub.try_kubectl("-n store logs deploy/web").refused("use `flotilla logs KIND/NAME`");
    let logs = hub.run_cli("logs -n store sts/cache").ok();
    assert_contains_all(&logs, &["[edge/cache-0/cache] ", "[member1/cache-1000/cache] "]);
    let mut events = Daemon::start(
        hub.cli("events -n store sts/cache --watch"),
        &folder("store").join("events.log"),
    );
    assert!(!events.until_it_says("cache-2000").contains("web-"));
    hub.kubectl("-n store scale sts/cache --replicas=6");
    events.until_it_says("cache-1001");
    let get = |flags: &str| {
        hub.run_cli(&format!("get pods -n store -l app=cache --operation-scope=members {flags}"))
            .ok()
    };
    let columns = get("-o custom-columns=POD:.metadata.name,APP:.metadata.labels.app");
    assert_eq!(
        (columns.matches("POD").count(), columns.starts_with("CLUSTER")),
        (1, true),
        "{columns}"
    );
    let sorted = hub
        .run_cli("get sts -n store --operation-scope=members --sort-by=.metadata.uid -o json")
        .json();
    assert!(sorted["items"].as_array().unwrap().iter().map(uid).is_sorted());
    assert!(get("--sort-by={.metadata.name} --no-headers").starts_with("cache-0"));
    hub.helm("uninstall store -n store").ok();
}

#[test]
fn an_overrides_ready_condition_follows_its_copies_and_a_workload_can_restart_with_them() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("pipeline"));
    let web = annotated(
        reading_map(deployment("web", 1), "site"),
        json!({"flotilla.io/restart-on-change": "true"}),
    );
    hub.propagate_after(
        ns,
        &[config_map("site", json!({"v": "1"}))],
        web,
        with_dependencies_on(&["member1", "edge"]),
    );
    let wait = |policy: &str| {
        hub.kubectl(&format!("-n {ns} wait {policy} --for=condition=Ready --timeout=2m"))
    };
    let generations = || {
        [&fleet.member1, &fleet.edge]
            .map(|member| member.get("Deployment", ns, "web")["metadata"]["generation"].take())
    };
    let edit = |kind: &str, path, value: Value| {
        let selector =
            json!({"apiVersion": if kind == "ConfigMap" { "v1" } else { "apps/v1" }, "kind": kind});
        hub.apply(
            ns,
            &[selecting(
                overriding_in("edge", "site", plaintext("replace", path, value)),
                selector,
            )],
        );
    };
    wait("pp/web");
    assert_eq!(generations(), [1, 1]);

    edit("ConfigMap", "/data/v", "2".into());
    wait("op/site");
    assert_eq!(fleet.edge.get("ConfigMap", ns, "site")["data"]["v"], "2");
    until(|| generations() == [1, 2]);

    let site = hub.object("OverridePolicy", ns, "site");
    for (path, value, reason, failed) in [
        ("/spec/absent", json!(1), "RenderFailed", 1),
        ("/spec/replicas", json!("5"), "ApplyFailed", 1),
        ("/spec/template/spec/containers/0/image", json!("broken:1"), "Unhealthy", 0),
    ] {
        edit("Deployment", path, value);
        let stored = site.until(|policy| condition(policy, "Ready")["reason"] == reason);
        assert_eq!(stored["status"]["failed"], failed, "{reason}");
        assert_eq!(stored["status"]["observedGeneration"], stored["metadata"]["generation"]);
    }
    hub.object("PropagationPolicy", ns, "web").until_false("Ready", "Deployment pipeline/web");
    until(|| hub.run_cli("explain -n pipeline deploy/web").ok().contains("ImagePullBackOff"));

    let backend = json!({"service": {"name": "none", "port": {"number": 80}}});
    let spec = json!({"spec": {"ingressClassName": "broken", "defaultBackend": backend}});
    hub.deliver(ns, object("networking.k8s.io/v1", "Ingress", "door", spec), on(&["edge"]));
    until(|| hub.run_cli("status -n pipeline").ok().contains("it has no address yet"));
}

#[test]
fn a_mistake_is_named_by_kubectl_the_status_explain_and_plan() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("mistaken"));
    let generated = empty_map("cfg-7mcfcbhfb6");
    hub.apply(ns, &with_policy(generated, on(&["member1"])));
    hub.apply(ns, &[deployment("web", 1), deployment("jam", 1)]);
    let of = |kind, name| json!({"apiVersion": if kind == "ConfigMap" { "v1" } else { "apps/v1" }, "kind": kind, "name": name});
    let on_web =
        |name, overriders| selecting(overriding(name, overriders), of("Deployment", "web"));
    let affinity = json!({"placement": {"clusterAffinity": {"exclude": ["edg"]}}});
    let cases = [
        (
            policy("web", &[&deployment("web", 1)], affinity),
            "no cluster is named edg; did you mean edge?",
        ),
        (policy("glob", &[&deployment("j*", 1)], json!({})), "a name is not a pattern"),
        (
            selecting(overriding("cfg", adding_label("a", "b")), of("ConfigMap", "cfg")),
            "cfg-7mcfcbhfb6 has a generated name",
        ),
        (
            on_web("field", plaintext("add", "/spec/template/spec/nodeSelecter", json!({}))),
            "did you mean nodeSelector?",
        ),
        (
            on_web("type", plaintext("replace", "/spec/replicas", "5")),
            "/spec/replicas must be a whole number",
        ),
        (
            on_web(
                "args",
                json!({"argsOverrider": [{"containerName": "ngnix", "operator": "add"}]}),
            ),
            "a container named ngnix",
        ),
    ];
    let (policies, warnings): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let planned = hub.pipe_cli("plan -n mistaken", &policies);
    assert_contains_all(&(planned.stdout + &planned.stderr), &warnings);
    assert_contains_all(&hub.pipe("create -n mistaken", &policies).stderr, &warnings);
    let status = until_it(
        || hub.run_cli("status -n mistaken").ok(),
        |screen| warnings.iter().all(|warning| screen.contains(warning)),
    );
    assert_contains_all(&status, &["Deployment mistaken/jam", "no policy selects it"]);

    let explain = |object: &str| hub.run_cli(&format!("explain -n mistaken {object}"));
    explain("deploy/web")
        .says("Warning: OverridePolicy args: no object that it selects has a container");
    explain("deploy/jam").says("not PropagationPolicy glob: its selector's name is j*");
    explain("cm/cfg-7mcfcbhfb6")
        .says("OverridePolicy cfg does not apply: its selector's name is cfg,");
    explain("pp/glob").says("not Deployment mistaken/jam");
    hub.apply(ns, &[policy("later", &[&deployment("web", 1)], json!({"priority": 5}))]);
    explain("pp/later").says("`preemption: Always`");

    let planned = hub
        .run_cli(&format!("plan -n mistaken -k {}", source("examples/kustomize/fleet").display()));
    assert_eq!(planned.status.code(), Some(1), "{}", planned.stderr);
    assert_contains(&planned.stdout, "db.edge.example.com");
    for command in ["events", "rebalance"] {
        hub.run_cli(&format!("{command} -n mistkaen")).refused_in_one_line("no namespace named");
    }
    hub.run_cli("plan -k absent").refused("kubectl kustomize");
}
