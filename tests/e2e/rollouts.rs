//! Staged rollouts with the tools that people release with. `demo` takes the tour.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{manifests::*, *};

fn images(fleet: &Federation, namespace: &str) -> [String; 3] {
    let image =
        |member: &Member| container(&member.get("Deployment", namespace, "web"))["image"].clone();
    fleet.members().map(|member| text(&image(member)).into())
}

/// A good version gets all the time that a busy machine needs, and a bad one none.
fn set_deadline(hub: &HubClient, namespace: &str, name: &str, deadline: &str) {
    hub.patch(
        &format!("-n {namespace} rp/{name}"),
        json!({"spec": {"progressDeadline": deadline}}),
    );
}

#[test]
fn a_revision_is_checked_approved_and_undone_and_a_bad_one_stays_out_when_it_is_applied_again() {
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("staged"));
    let web = |image| with_image(reading_secret(deployment("web", 1), "key"), image);
    let everywhere = with_dependencies_on(&["member1", "member2", "edge"]);
    hub.propagate_after(ns, &[secret("key", "first")], web("nginx:1"), everywhere);
    hub.kubectl("-n staged rollout status deploy/web --timeout=2m");
    let versions = || {
        fleet
            .members()
            .map(|member| member.get("Deployment", ns, "web")["metadata"]["generation"].take())
    };
    let (before, check) = (versions(), job("", "curl:1")["spec"].take());
    let stages = [("member1", json!({"check": check})), ("member2", json!({"approval": true}))];
    hub.apply(ns, &[rollout("web", &[&web("")], &stages)]);
    let command = |verb: &str| hub.run_cli(&format!("rollout {verb} -n staged web"));
    let policy = hub.object("RolloutPolicy", ns, "web");
    command("status").says("revision 1 is complete");
    assert_eq!(versions(), before);

    let planned = hub.pipe_cli("plan -n staged", &[web("nginx:2")]);
    assert_contains_all(&planned.stdout, &["1. member1: member1; then a check", "3. rest: edge"]);
    hub.apply(ns, &[secret("key", "hunter2"), web("nginx:2")]);
    policy.until_field("/status/phase", "WaitingForApproval");
    assert_eq!(images(&fleet, ns), ["nginx:2", "nginx:1", "nginx:1"]);
    assert_eq!(
        fleet.members().map(|member| member.secret(ns, "key", "password")),
        ["hunter2", "first", "first"]
    );
    assert_eq!(fleet.members().map(|member| member.count("Job", ns)), [1, 0, 0]);
    hub.try_kubectl("-n staged rollout status deploy/web --timeout=1s").refused("timed out");
    let diff = command("diff").ok();
    assert_contains_all(&diff, &["image: nginx:2", "*** (after)"]);
    assert!(!diff.contains("hunter2") && !diff.contains("aHVudGVyMg"), "{diff}");

    // Scaling and repairs do not wait, and keep each cluster's revision.
    hub.kubectl("-n staged scale deploy/web --replicas=2");
    fleet.edge.object("Deployment", ns, "web").until_field("/spec/replicas", 2);
    fleet.edge.kubectl("-n staged set image deploy/web app=nginx:9");
    until(|| hub.run_cli("drift -n staged").ok().contains("Deployment staged/web (revision 1)"));
    until(|| images(&fleet, ns)[2] == "nginx:1");
    let waits = "in the stage rest, revision ";
    hub.run_cli("explain -n staged deploy/web").says(&format!("1 of RolloutPolicy web; {waits}"));
    hub.run_cli("status -n staged").says(waits);

    command("approve --revision=99").refused_in_one_line("the latest revision is");
    command("approve --stage=ue").refused_in_one_line("these do: member2");
    command("approve").says("is approved for the stage member2");
    command("status").says("is complete");
    hub.kubectl("-n staged rollout status deploy/web --timeout=2m");
    command("history").says("member2 by system:admin");
    until(|| fleet.member1.count("Job", ns) == 0);

    hub.apply(ns, &[web("broken:3")]);
    until(|| images(&fleet, ns)[0] == "broken:3");
    until(|| hub.run_cli("status -n staged").ok().contains("ImagePullBackOff"));
    set_deadline(hub, ns, "web", "1s");
    command("status").refused("it failed in member1, in the stage member1");
    set_deadline(hub, ns, "web", "10m");
    hub.try_kubectl("-n staged rollout status deploy/web")
        .refused("exceeded its progress deadline");
    hub.until_warning(ns, "web", "RolledBack", "ImagePullBackOff: cannot pull broken:3");
    let failed = policy.get()["status"]["revision"].take();
    // As a GitOps tool would, while an autoscaler changes the replicas.
    hub.pipe(
        "apply -n staged --server-side --force-conflicts",
        &[with_spec(web("broken:3"), json!({"replicas": 3}))],
    )
    .ok();
    fleet.member1.object("Deployment", ns, "web").until_field("/spec/replicas", 3);
    command("status").refused("was rolled back");
    assert_eq!(
        (images(&fleet, ns), &policy.get()["status"]["revision"]),
        (["nginx:2"; 3].map(String::from), &failed)
    );

    command("undo").refused_in_one_line("is already rolled back");
    command("undo --to-revision=1").says("return to revision 1");
    until(|| images(&fleet, ns) == ["nginx:1"; 3]);
    command("pause").says("is paused");
    command("resume").says("no longer paused");
    command("resume").says("is tried again");
    until(|| images(&fleet, ns)[0] == "broken:3");

    hub.kubectl("-n staged delete rp/web");
    until(|| hub.count("ResourceSnapshot", ns) + hub.count("RolloutRevision", ns) == 0);
    hub.binding(ns, "web-deployment").until_message("RolledOut", "its copies stay as they are");
    assert_eq!(images(&fleet, ns), ["broken:3", "nginx:1", "nginx:1"]);
    hub.apply(ns, &[web("nginx:4")]);
    until(|| images(&fleet, ns) == ["nginx:4"; 3]);
}

#[test]
fn helm_waits_for_every_stage_and_an_atomic_upgrade_that_fails_loses_no_object() {
    let fleet = shared_federation();
    let (hub, ns, chart) = (&fleet.hub, fleet.namespace("atomic"), folder("atomic/chart"));
    let name = "config-{{ .Values.version }}";
    let web = with_image(
        reading_map(deployment("web", 1), name),
        "{{ .Values.image }}:{{ .Values.version }}",
    );
    let mut stages = rollout("web", &[&web], &[("member1", json!({"soak": "1s"}))]);
    stages["spec"]["progressDeadline"] = "{{ .Values.deadline }}".into();
    let [web, policy] = with_policy(web, with_dependencies_on(&["member1", "member2", "edge"]));
    fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: web, version: 1.0.0}").unwrap();
    let objects = [empty_map(name), web, policy, stages]
        .map(|object| serde_saphyr::to_string(&object).unwrap());
    fs::write(folder("atomic/chart/templates").join("all.yaml"), objects.join("---\n")).unwrap();
    let helm = |arguments: &str| {
        hub.helm(&format!("upgrade --install web {} -n {ns} --wait {arguments}", chart.display()))
    };
    let have = |name| fleet.members().map(|member| member.has("ConfigMap", ns, name));

    for version in ["1", "2"] {
        helm(&format!("--timeout=2m --set image=nginx,deadline=10m,version={version}")).ok();
        assert_eq!(images(&fleet, ns), [(); 3].map(|()| format!("nginx:{version}")));
    }
    until(|| have("config-1") == [false; 3]);

    let kept = uid(&fleet.edge.get("ConfigMap", ns, "config-2")).to_owned();
    helm("--timeout=20s --rollback-on-failure --set image=broken,deadline=2s,version=3")
        .refused("failed");
    hub.run_cli("rollout status -n atomic web").says("is complete");
    until(|| images(&fleet, ns) == ["nginx:2"; 3] && have("config-3") == [false; 3]);
    assert_eq!(uid(&fleet.edge.get("ConfigMap", ns, "config-2")), kept);
    assert_eq!(fleet.edge.count("ReplicaSet", ns), 2);

    hub.helm("uninstall web -n atomic").ok();
    until(|| have("config-2") == [false; 3] && !fleet.edge.has("Deployment", ns, "web"));
}

#[test]
fn an_operators_resource_is_judged_by_its_status_for_the_new_generation() {
    const GROUP: &str = "staged.example";
    let fleet = shared_federation();
    let (hub, ns) = (&fleet.hub, fleet.namespace("staged-widgets"));
    fleet.define(&[crd(GROUP, "Gadget", "Namespaced")], &["member1", "edge"]);
    let gadget =
        |size| object(&format!("{GROUP}/v1"), "Gadget", "db", json!({"spec": {"size": size}}));
    let copies = [&fleet.member1, &fleet.edge].map(|member| member.object("Gadget", ns, "db"));
    let report = |index: usize, size: i32, status: &str| {
        let generation =
            copies[index].until_field("/spec/size", size)["metadata"]["generation"].take();
        let ready = json!({"type": "Ready", "status": status, "reason": "Tested", "observedGeneration": generation});
        [&fleet.member1, &fleet.edge][index].set_status(
            "Gadget",
            ns,
            "db",
            json!({"conditions": [ready]}),
        );
    };
    hub.propagate(ns, gadget(1), on(&["member1", "edge"]));
    (0..2).for_each(|index| report(index, 1, "True"));
    let policy = merged(
        rollout("staged-widgets", &[], &[("member1", json!({"soak": "1h"}))]),
        json!({"kind": "ClusterRolloutPolicy"}),
    );
    hub.apply(
        "",
        &[selecting(policy, json!({"apiVersion": format!("{GROUP}/v1"), "kind": "Gadget"}))],
    );
    let policy = hub.object("ClusterRolloutPolicy", "", "staged-widgets");
    hub.run_cli("rollout status staged-widgets").says("revision 1 is complete");

    hub.apply(ns, &[gadget(2)]);
    policy.until_message("Ready", "in member1, Gadget staged-widgets/db");
    report(0, 2, "True");
    policy.until_message("Ready", "soaks for 1h");
    hub.object("Gadget", ns, "db").until_condition("Ready", "Unknown");
    report(0, 2, "False");
    hub.run_cli("rollout status crp/staged-widgets").refused("it turned unhealthy");
    copies[0].until_field("/spec/size", 1);
    assert_eq!(copies[1].get()["metadata"]["generation"], Value::from(1));
    hub.kubectl("delete crp/staged-widgets");
}
