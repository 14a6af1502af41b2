use flotilla_api::work::Health::{Healthy, Unhealthy, Unknown};
use serde_json::{Value, json};

use crate::{Definition, Interpreter};

fn object(api_version: &str, kind: &str, spec: Value, status: &Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"generation": 2}, "spec": spec, "status": status})
}

fn conditions(pairs: &[(&str, &str)]) -> Value {
    let each = pairs.iter().map(|(type_, status)| json!({"type": type_, "status": status}));
    json!({"conditions": Value::from_iter(each)})
}

#[test]
fn a_rollout_is_healthy_once_it_has_gone_as_far_as_it_will() {
    let strategy = |strategy| json!({"replicas": 2, "updateStrategy": strategy});
    let cases = [
        ("Deployment", json!({"replicas": 1}), [1, 1, 1], Healthy),
        // The old Pod is available, and the new one is broken.
        ("Deployment", json!({"replicas": 1}), [2, 1, 1], Unhealthy),
        ("StatefulSet", json!({"replicas": 2}), [2, 1, 2], Unhealthy),
        ("StatefulSet", strategy(json!({"rollingUpdate": {"partition": 1}})), [2, 1, 2], Healthy),
        ("StatefulSet", strategy(json!({"rollingUpdate": {"partition": 1}})), [2, 1, 1], Unhealthy),
        ("StatefulSet", strategy(json!({"type": "OnDelete"})), [2, 0, 2], Healthy),
        ("DaemonSet", json!({}), [2, 0, 2], Unhealthy),
        ("DaemonSet", strategy(json!({"type": "OnDelete"})), [2, 0, 2], Healthy),
    ];
    for (kind, spec, [all, updated, available], expected) in cases {
        let status = json!({
            "observedGeneration": 2, "replicas": all, "updatedReplicas": updated, "availableReplicas": available,
            "desiredNumberScheduled": all, "updatedNumberScheduled": updated, "numberAvailable": available,
        });
        let copy = object("apps/v1", kind, spec, &status);
        assert_eq!(Interpreter::default().health(&copy), Ok(expected), "{copy}");
    }
}

#[test]
fn a_failed_job_and_a_ceph_cluster_in_error_are_unhealthy() {
    let ceph = |phase, health| json!({"phase": phase, "ceph": {"health": health}});
    let cases = [
        ("batch/v1", "Job", json!({"active": 1, "failed": 1}), Healthy),
        ("batch/v1", "Job", conditions(&[("Complete", "True")]), Healthy),
        ("batch/v1", "Job", conditions(&[("Failed", "True")]), Unhealthy),
        ("ceph.rook.io/v1", "CephCluster", ceph("Ready", "HEALTH_WARN"), Healthy),
        ("ceph.rook.io/v1", "CephCluster", ceph("Ready", "HEALTH_ERR"), Unhealthy),
        ("ceph.rook.io/v1", "CephCluster", ceph("Connected", "HEALTH_ERR"), Unhealthy),
    ];
    for (api_version, kind, status, expected) in cases {
        let copy = object(api_version, kind, json!({}), &status);
        assert_eq!(Interpreter::default().health(&copy), Ok(expected), "{copy}");
    }
}

#[test]
fn a_kind_that_declares_a_phase_or_conditions_is_unknown_until_they_show_success() {
    let declaring = |field: &str| {
        let schema = json!({"properties": {"status": {"properties": {field: {}}}}});
        let versions = json!([{"name": "v1", "schema": {"openAPIV3Schema": schema}}]);
        let crd = json!({"spec": {"group": "x.io", "names": {"kind": "Db"}, "versions": versions}});
        Interpreter::new("x.io/v1", "Db", Vec::new(), Some(Definition::decode(crd).unwrap().into()))
    };
    let mut creating = conditions(&[("Reconciled", "True")]);
    creating["phase"] = "Creating".into();
    let cases = [
        ("address", Value::Null, Healthy),
        ("address", json!({"phase": "Creating"}), Unknown),
        ("phase", Value::Null, Unknown),
        ("phase", creating, Unknown),
        ("phase", json!({"phase": "Running"}), Healthy),
        ("phase", json!({"phase": "Running", "observedGeneration": 1}), Unhealthy),
        ("phase", json!({"phase": "Running", "replicas": 2, "readyReplicas": 1}), Unhealthy),
        ("phase", json!({"phase": "Failed"}), Unhealthy),
        ("state", json!({"state": "initializing"}), Unknown),
        ("state", json!({"state": "ready"}), Healthy),
        ("conditions", json!({}), Unknown),
        ("conditions", conditions(&[("Progressing", "True")]), Unknown),
        ("conditions", conditions(&[("Available", "False"), ("Synced", "True")]), Unhealthy),
        ("conditions", conditions(&[("Available", "True")]), Healthy),
        ("conditions", conditions(&[("NodesReady", "True"), ("DiskReady", "False")]), Unhealthy),
        ("conditions", conditions(&[("AllReplicasReady", "True")]), Healthy),
    ];
    for (field, status, expected) in cases {
        let copy = object("x.io/v1", "Db", json!({"replicas": 2}), &status);
        assert_eq!(declaring(field).health(&copy), Ok(expected), "{field}: {status}");
    }
}
