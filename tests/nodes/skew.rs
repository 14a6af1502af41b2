//! One fleet with a member of each version of Kubernetes.

use std::fs;

use serde_json::Value;

use crate::{
    cluster::{RealCluster, asset, step},
    fixtures::*,
    harness::{manifests::*, *},
    workload,
};

const NAMESPACE: &str = "kinds";

fn is_cluster_wide(kind: &str) -> bool {
    kind.starts_with("Cluster") || kind.ends_with("Class")
}

#[test]
fn each_built_in_kind_works_on_each_version() {
    let hub = &Hub::up(&folder("skew").join("hub"), "--listen=0.0.0.0:5444 --tls-san=up.example");
    let mut versions = Vec::from_iter(
        fs::read_dir(asset("kubernetes"))
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap()),
    );
    versions.sort();
    assert!(versions[0].starts_with("1.24."), "{versions:?}");
    let start = |version: &String| {
        RealCluster::start_version(&format!("v{}", version.replace('.', "-")), version, &[])
    };
    let mut members = Vec::from_iter(versions.iter().map(start));
    members.iter().for_each(|member| workload::join(hub, member));

    let oldest = RealCluster::start_version("pull-1-24", &versions[0], &[]);
    let values = Invitation::new(hub, &oldest.name).values(&oldest.name, "up.example:5444");
    oldest.helm(&format!("install agent deploy/charts/agent -n karmada-system --create-namespace --set image={IMAGE} {values}")).ok();
    hub.cluster(&oldest.name).until_condition("Ready", "True");
    members.push(oldest);

    step("applying one of each kind");
    let objects: Vec<Value> = serde_saphyr::from_multiple(include_str!("kinds.yaml")).unwrap();
    let selectors = Vec::from_iter(&objects);
    hub.create_namespace(NAMESPACE);
    hub.apply(
        NAMESPACE,
        &[&objects[..], &[cluster_policy("kinds", &selectors, serde_json::json!({}))]].concat(),
    );
    for member in &members {
        for object in &objects {
            let kind = text(&object["kind"]);
            let work = hub.work(
                &member.name,
                kind,
                if is_cluster_wide(kind) { "" } else { NAMESPACE },
                name_of(object),
            );
            work.until_condition("Applied", "True");
        }
        for prefix in ["web-", "database-", "logs-", "set-", "controller-", "bare"] {
            until(|| !member.pods(NAMESPACE, prefix).is_empty());
        }
        member.object("Job", NAMESPACE, "once").until_condition("Complete", "True");
        member.object("CronJob", NAMESPACE, "often").until_set("/status/lastSuccessfulTime");
        workload::debug(hub, NAMESPACE, member);
    }
    for workload in ["deploy/web", "sts/database", "ds/logs"] {
        hub.kubectl(&format!("-n {NAMESPACE} rollout status {workload} --timeout=2m"));
    }
    hub.object("Job", NAMESPACE, "once").until_condition("Complete", "True");

    step("editing, and damaging each member");
    hub.kubectl(&format!(
        "-n {NAMESPACE} set env deploy/web sts/database ds/logs cronjob/often RELEASE=2"
    ));
    for workload in ["deploy/web", "sts/database", "ds/logs"] {
        until_success(|| {
            hub.try_kubectl(&format!("-n {NAMESPACE} rollout status {workload} --timeout=20s"))
        });
    }
    // A default that only some versions have must not look like drift.
    let works = hub.list("Work", "");
    assert_eq!(works.iter().find(|work| work["status"]["drift"].is_array()), None);
    for member in &members {
        assert_contains(
            &container(&member.get("Deployment", NAMESPACE, "web"))["env"].to_string(),
            "RELEASE",
        );
        member.kubectl(&format!("-n {NAMESPACE} scale deploy/web --replicas=0"));
        member.object("Deployment", NAMESPACE, "web").until_field("/spec/replicas", 1);
    }

    step("deleting");
    hub.kubectl(&format!("delete namespace/{NAMESPACE} --wait=false"));
    for member in &members {
        for object in objects.iter().filter(|object| !is_cluster_wide(text(&object["kind"]))) {
            member.until_gone(text(&object["kind"]), NAMESPACE, name_of(object));
        }
        // The StatefulSet's claim is the member's own, so it stays, and keeps its Namespace.
        member.until("Namespace", "", NAMESPACE, |namespace| !is_managed(namespace));
        assert_eq!(member.count("PersistentVolumeClaim", NAMESPACE), 1);
    }
}
