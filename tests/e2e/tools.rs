//! The tools that people already use, and the credentials that they use them with.

#[path = "../../pkg/api/examples/propagate.rs"]
#[allow(dead_code, reason = "its main is for users")]
mod example;

use std::{fs, os::unix::fs::symlink, slice};

use flotilla_local::programs::KUBERNETES_VERSION;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::{manifests::*, *};

#[test]
fn helm_waits_for_the_members_as_it_installs_upgrades_and_uninstalls() {
    let fleet = shared_federation();
    let helm =
        |arguments: &str| fleet.hub.helm(&format!("{arguments} -n cafe --wait --timeout=2m")).ok();
    let copies = || fleet.members().map(|member| member.get("Deployment", "cafe", "cafe"));

    helm("install cafe examples/chart --create-namespace");
    assert_eq!(copies().map(|copy| copy["status"]["availableReplicas"].clone()), [1, 1, 1]);
    helm("upgrade cafe examples/chart --set image=nginx:2,replicas=2,scheduling=Duplicated");
    for copy in copies() {
        assert_eq!(container(&copy)["image"], "nginx:2");
        assert!(copy["status"]["updatedReplicas"].as_i64() >= Some(1), "{copy}");
    }
    for member in fleet.members() {
        member.object("Deployment", "cafe", "cafe").until_field("/spec/replicas", 2);
    }
    helm("uninstall cafe");
    until(|| copies().iter().all(Value::is_null));
    assert!(fleet.hub.list("PropagationPolicy", "cafe").is_empty());
}

#[test]
fn a_hook_is_placed_by_its_charts_policies_before_they_exist_and_after_they_have_gone() {
    const POLICIES: [&str; 2] = ["PropagationPolicy", "OverridePolicy"];
    let fleet = shared_federation();
    let (hub, member, ns) = (&fleet.hub, &fleet.member1, fleet.namespace("hooks"));
    let hook = |event: &str| annotated(job(event, "task"), json!({"helm.sh/hook": event}));
    let objects = [
        hook("pre-install"),
        hook("post-delete"),
        policy_for_all(&hook("any"), on(&["member1"])),
        overriding("site", adding_label("site", "north")),
    ];
    let chart = folder("hooks");
    fs::create_dir_all(chart.join("templates")).unwrap();
    fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: hooks, version: 1.0.0}").unwrap();
    for (index, object) in objects.iter().enumerate() {
        fs::write(chart.join(format!("templates/{index}.yaml")), format!("{object:#}")).unwrap();
    }
    let install = format!("install hooks {}", chart.display());
    for (command, event) in [(&*install, "pre-install"), ("uninstall hooks", "post-delete")] {
        hub.helm(&format!("{command} -n {ns} --timeout=2m")).ok();
        let job = member.get("Job", ns, event);
        assert_eq!(condition(&job, "Complete")["status"], "True");
        assert_eq!(job["metadata"]["labels"]["site"], "north");
        let expected = usize::from(event == "pre-install");
        until(|| POLICIES.iter().all(|kind| hub.list(kind, ns).len() == expected));
    }

    // A user who may not write the chart's policies does not get them written by the hub.
    hub.grant(ns, "dev", &["*"], &["Secret", "Job"]);
    hub.grant(ns, "dev", &["get"], &POLICIES);
    let record = |author: &str| {
        let metadata = json!({"labels": {"owner": "helm", "status": "pending-install"}, "annotations": {"flotilla.io/user": author}});
        merged(secret("forged", "x"), json!({"metadata": metadata}))
    };
    hub.pipe(&format!("create -n {ns} --as=dev"), &[record("admin")]).ok();
    let forged = hub.get("Secret", ns, "forged");
    assert_eq!(forged["metadata"]["annotations"]["flotilla.io/user"], "dev");
    hub.pipe(&format!("replace -n {ns} --as=dev"), &[record("admin")])
        .refused("must name the user");
    let as_dev = hub.helm(&format!("{install} -n {ns} --timeout=5s --kube-as-user=dev"));
    assert!(!as_dev.status.success());
    hub.until_warning(ns, "sh.helm.release.v1.hooks.v1", "ApplyPolicyFailed", "\"dev\" cannot");
    assert!(hub.list("PropagationPolicy", ns).is_empty());
}

#[test]
fn kubectls_everyday_verbs_work_on_the_hub() {
    let fleet = shared_federation();
    let (hub, member, ns) = (&fleet.hub, &fleet.member1, fleet.namespace("everyday"));
    let objects = |replicas| with_policy(deployment("web", replicas), on(&["member1"]));
    hub.pipe("apply --server-side -n everyday", &objects(1)).ok();
    hub.kubectl("-n everyday wait deploy/web --for=condition=Available --timeout=2m");
    hub.kubectl("-n everyday wait rb/web-deployment --for=condition=FullyApplied --timeout=2m");
    hub.object("PropagationPolicy", ns, "web").until_field("/status/claimed", 1);

    // The hub's marks and defaults are no difference, and no conflict.
    assert_eq!(hub.pipe("diff --server-side -n everyday", &objects(1)).ok(), "");
    let diff = hub.pipe("diff --server-side -n everyday", &objects(2));
    assert_eq!(diff.status.code(), Some(1), "{}", diff.stderr);
    assert_contains(&diff.stdout, "+  replicas: 2");
    let moved = with_policy(deployment("web", 1), on(&["member1", "member2"]));
    hub.pipe("apply --server-side -n everyday", &moved).ok();

    hub.kubectl("-n everyday scale deploy/web --replicas=2");
    hub.kubectl("-n everyday rollout restart deploy/web");
    hub.kubectl("-n everyday rollout status deploy/web --timeout=2m");
    let copy = member.get("Deployment", ns, "web");
    assert_eq!(copy["status"]["updatedReplicas"], 2);
    let annotations = &copy["spec"]["template"]["metadata"]["annotations"];
    assert_contains(&annotations.to_string(), "restartedAt");
}

#[test]
fn an_issued_credential_has_its_roles_and_stays_in_its_namespace() {
    let fleet = shared_federation();
    let (hub, ns, other) = (&fleet.hub, fleet.namespace("studio"), fleet.namespace("atelier"));
    let file = folder("tools").join("ada");
    let issued = hub.run_cli("kubeconfig --user=ada --group=a --group=b --group=studio --ttl=1h");
    fs::write(&file, issued.ok()).unwrap();
    let ada = HubClient(Cluster::new(&file));
    assert_contains(&ada.kubectl("auth whoami"), "[a b studio system:authenticated]");
    hub.run_cli("kubeconfig --user=eve --group=system:masters").refused("system:masters");
    ada.run_cli("kubeconfig --user=eve").refused("cannot request a certificate");

    for (role, may_write) in [("view", false), ("edit", true), ("admin", true)] {
        let user = format!("{role}er");
        let may = |verb, kind| hub.may(ns, &user, verb, kind);
        hub.grant_role(ns, &user, role);
        until(|| may("list", "PropagationPolicy"));
        assert!(may("get", "ResourceBinding"));
        assert_eq!(may("watch", "OverridePolicy"), may_write, "an override may hold a password");
        assert_eq!(may("create", "PropagationPolicy"), may_write, "{role}");
        assert_eq!(may("delete", "OverridePolicy"), may_write, "{role}");
    }
    hub.kubectl("-n studio create rolebinding group --clusterrole=admin --group=studio");
    until_success(|| ada.try_kubectl("-n studio auth can-i create pp"));

    let (theirs, own) =
        (config_map("plans", json!({"by": "them"})), config_map("plans", json!({"by": "ada"})));
    hub.propagate(other, theirs.clone(), on(&["member1"]));
    let edit = |path, value: &str| overriding("reach", plaintext("replace", path, value));
    ada.pipe("create", &[cluster_policy("reach", &[&theirs], json!({}))]).refused("forbidden");
    ada.pipe("create", &[cluster_wide(edit("/data/by", "ada"))]).refused("forbidden");
    ada.pipe("create -n karmada-es-member1", &[work("reach", slice::from_ref(&own))])
        .refused("forbidden");
    ada.apply_override(ns, edit("/metadata/namespace", other));
    ada.propagate(ns, own, on(&["member1"]));
    hub.binding(ns, "plans-configmap").until_condition("Rendered", "False");
    assert_eq!(fleet.member1.until_present("ConfigMap", other, "plans")["data"]["by"], "them");
    ada.kubectl(&format!("-n {ns} delete op/reach"));
    hub.until_fully_applied(ns, "plans-configmap");
}

#[test]
fn under_another_name_it_is_the_same_program() {
    let fleet = shared_federation();
    let hub = &fleet.hub;
    let links = folder("tools/links");
    for name in ["karmadactl", "kubectl-flotilla"] {
        symlink(env!("CARGO_BIN_EXE_flotilla"), links.join(name)).unwrap();
    }
    let karmadactl = |arguments: &str, kubeconfig| {
        let mut command = Command::new(links.join("karmadactl"));
        command.args(arguments.split(' ')).env("KUBECONFIG", kubeconfig);
        command.env("PATH", bin_dir()).env("KUBECACHEDIR", folder("kubectl"));
        run(command, "").ok()
    };
    let own = env!("CARGO_PKG_VERSION");
    let versions = format!("Client: {own}\nServer: {own}\nKubernetes: v{KUBERNETES_VERSION}\n");
    assert_eq!(karmadactl("version", &hub.kubeconfig), versions);
    assert_eq!(karmadactl("version", &fleet.member1.kubeconfig), format!("Client: {own}\n"));
    for (arguments, expected) in [
        ("create configmap linked -n kube-public", "created"),
        ("label configmap linked a=b -n kube-public", "labeled"),
        ("delete configmap linked -n kube-public", "deleted"),
        ("api-versions", "policy.karmada.io/v1alpha1"),
        ("api-resources -C edge --api-group=apps", "deployments"),
        ("completion bash", "_karmadactl"),
    ] {
        assert_contains(&karmadactl(arguments, &hub.kubeconfig), expected);
    }

    let mut plugin = hub.command("flotilla get clusters");
    plugin.env("PATH", &links);
    run(plugin, "").says("member1");
}

#[test]
fn the_api_crates_example_drives_a_federation() {
    let config = shared_federation().hub.route.config.clone();
    let reached = block_on(async { example::propagate(config.try_into().unwrap()).await });
    assert_eq!(reached.unwrap(), ["edge", "member1", "member2"]);
}
