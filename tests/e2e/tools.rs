//! The tools that people already use, and the credentials that they use them with.

#[path = "../../pkg/api/examples/propagate.rs"]
#[allow(dead_code, reason = "its main is for users")]
mod example;

use std::{fs, os::unix::fs::symlink, slice};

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
        assert_eq!(copy["spec"]["template"]["spec"]["containers"][0]["image"], "nginx:2");
        assert!(copy["status"]["updatedReplicas"].as_i64() >= Some(1), "{copy}");
    }
    fleet.members().iter().for_each(|member| {
        drop(member.until("Deployment", "cafe", "cafe", |copy| copy["spec"]["replicas"] == 2))
    });
    helm("uninstall cafe");
    until(|| copies().iter().all(Value::is_null));
    assert!(fleet.hub.list("PropagationPolicy", "cafe").is_empty());
}

#[test]
fn a_hook_is_placed_by_its_charts_policies_before_they_exist_and_after_they_have_gone() {
    let fleet = shared_federation();
    let (hub, member, ns) = (&fleet.hub, &fleet.member1, fleet.namespace("hooks"));
    let hook = |event: &str| {
        merged(job(event, "task"), json!({"metadata": {"annotations": {"helm.sh/hook": event}}}))
    };
    let label = json!({"labelsOverrider": [{"operator": "add", "value": {"site": "north"}}]});
    let objects = [
        hook("pre-install"),
        hook("post-delete"),
        policy_for_all(&hook("any"), on(&["member1"])),
        override_policy("site", json!({"overrideRules": [{"overriders": label}]})),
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
        until(|| {
            ["PropagationPolicy", "OverridePolicy"]
                .iter()
                .all(|kind| hub.list(kind, ns).len() == expected)
        });
    }

    // A user who may not write the chart's policies does not get them written by the hub.
    hub.kubectl(&format!("-n {ns} create role helm --verb=* --resource=secrets,jobs"));
    hub.kubectl(&format!(
        "-n {ns} create role reader --verb=get --resource=propagationpolicies,overridepolicies"
    ));
    for role in ["helm", "reader"] {
        hub.kubectl(&format!("-n {ns} create rolebinding {role} --role={role} --user=dev"));
    }
    until(|| hub.try_kubectl(&format!("auth can-i get op -n {ns} --as=dev")).status.success());
    let record = |author: &str| {
        let metadata = json!({"labels": {"owner": "helm", "status": "pending-install"}, "annotations": {"flotilla.io/user": author}});
        merged(secret("forged", "x"), json!({"metadata": metadata}))
    };
    hub.pipe(&format!("create -n {ns} --as=dev"), &[record("admin")]).ok();
    assert_eq!(
        hub.get("Secret", ns, "forged")["metadata"]["annotations"]["flotilla.io/user"],
        "dev"
    );
    hub.pipe(&format!("replace -n {ns} --as=dev"), &[record("admin")])
        .refused("must name the user");
    assert!(
        !hub.helm(&format!("{install} -n {ns} --timeout=5s --kube-as-user=dev")).status.success()
    );
    assert_contains(
        &hub.until_event(ns, "sh.helm.release.v1.hooks.v1", "ApplyPolicyFailed"),
        "\"dev\" cannot",
    );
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
    hub.until("PropagationPolicy", ns, "web", |policy| policy["status"]["claimed"] == 1);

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
    assert_contains(
        &copy["spec"]["template"]["metadata"]["annotations"].to_string(),
        "restartedAt",
    );
}

#[test]
fn an_issued_credential_has_its_roles_and_stays_in_its_namespace() {
    let fleet = shared_federation();
    let (hub, ns, other) = (&fleet.hub, fleet.namespace("studio"), fleet.namespace("atelier"));
    let file = folder("tools").join("ada");
    fs::write(
        &file,
        run(hub.cli("kubeconfig --user=ada --group=a --group=b --group=studio --ttl=1h"), "").ok(),
    )
    .unwrap();
    let ada = Cluster::new(&file);
    assert_contains(&ada.kubectl("auth whoami"), "[a b studio system:authenticated]");
    run(hub.cli("kubeconfig --user=eve --group=system:masters"), "").refused("system:masters");
    run(HubClient(Cluster::new(&file)).cli("kubeconfig --user=eve"), "")
        .refused("cannot request a certificate");

    let may = |who: &str, what: &str| {
        hub.try_kubectl(&format!("auth can-i {what} -n studio --as={who}")).status.success()
    };
    for (role, may_write) in [("view", false), ("edit", true), ("admin", true)] {
        hub.kubectl(&format!(
            "-n studio create rolebinding {role} --clusterrole={role} --user={role}er"
        ));
        let user = format!("{role}er");
        until(|| may(&user, "list pp"));
        assert!(may(&user, "get rb"));
        assert_eq!(may(&user, "watch op"), may_write, "an override may hold a password");
        assert_eq!([may(&user, "create pp"), may(&user, "delete op")], [may_write; 2], "{role}");
    }
    hub.kubectl("-n studio create rolebinding group --clusterrole=admin --group=studio");
    until(|| ada.try_kubectl("-n studio auth can-i create pp").status.success());

    let (theirs, own) =
        (config_map("plans", json!({"by": "them"})), config_map("plans", json!({"by": "ada"})));
    hub.apply(other, &with_policy(theirs.clone(), on(&["member1"])));
    let edit = |path, value| {
        let rule = json!({"overriders": {"plaintext": [{"operator": "replace", "path": path, "value": value}]}});
        override_policy("reach", json!({"overrideRules": [rule]}))
    };
    ada.pipe("create", &[cluster_policy("reach", &[&theirs], json!({}))]).refused("forbidden");
    ada.pipe(
        "create",
        &[merged(edit("/data/by", "ada"), json!({"kind": "ClusterOverridePolicy"}))],
    )
    .refused("forbidden");
    ada.pipe("create -n karmada-es-member1", &[work("reach", slice::from_ref(&own))])
        .refused("forbidden");
    ada.apply(ns, &[edit("/metadata/namespace", other)]);
    hub.until("OverridePolicy", ns, "reach", |policy| policy["status"].is_object());
    ada.apply(ns, &with_policy(own, on(&["member1"])));
    hub.until_condition("ResourceBinding", ns, "plans-configmap", "Rendered", "False");
    assert_eq!(fleet.member1.until_present("ConfigMap", other, "plans")["data"]["by"], "them");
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
    let versions = format!(
        "Client: {own}\nServer: {own}\nKubernetes: v{}\n",
        flotilla_local::programs::KUBERNETES_VERSION
    );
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
    assert_contains(&run(plugin, "").ok(), "member1");
}

#[test]
fn the_api_crates_example_drives_a_federation() {
    let config = shared_federation().hub.route.config.clone();
    let reached = block_on(async { example::propagate(config.try_into().unwrap()).await });
    assert_eq!(reached.unwrap(), ["edge", "member1", "member2"]);
}
