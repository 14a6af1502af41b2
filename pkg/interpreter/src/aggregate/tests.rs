use flotilla_api::keys::annotation;

use super::*;
use crate::status::OBSERVED_GENERATION;

fn report(status: Value, is_well: bool) -> Report {
    let cluster = if is_well { "well" } else { "ill" }.into();
    Report { cluster, status, is_well, ..Report::default() }
}

/// What a worker reflects of a copy that should run `share` replicas.
fn reflected(copy: &Value, share: i32, is_well: bool) -> Report {
    Report { share: Some(share), ..report(status::reflect(copy).unwrap_or_default(), is_well) }
}

fn object(kind: &str, generation: i64, status: Value) -> Value {
    json!({
        "apiVersion": "apps/v1", "kind": kind, "spec": {"replicas": 2}, "status": status,
        "metadata": {"generation": generation, "annotations": {annotation::TEMPLATE_GENERATION: "7"}},
    })
}

fn rolled_out(kind: &str, ready: i64) -> Value {
    let mut copy = sized(2, [2, 2, ready]);
    copy["kind"] = kind.into();
    copy
}

/// A copy of a Deployment, with its counts of all, updated and available Pods.
fn sized(replicas: i64, [all, updated, available]: [i64; 3]) -> Value {
    let status = json!({"observedGeneration": 3, "replicas": all, "updatedReplicas": updated, "readyReplicas": available, "availableReplicas": available});
    let mut copy = object("Deployment", 3, status);
    copy["spec"]["replicas"] = replicas.into();
    copy
}

/// What a worker reports of a copy whose share is two replicas.
fn judged(copy: &Value) -> Report {
    let is_well = crate::health::of(copy, None, false) == flotilla_api::work::Health::Healthy;
    reflected(copy, 2, is_well)
}

/// Aggregates the reports of copies that should each run two replicas. A missing copy is null.
fn aggregated(kind: &str, generation: i64, copies: &[Value]) -> Value {
    let reports = Vec::from_iter(copies.iter().map(|copy| reflected(copy, 2, false)));
    status(&object(kind, generation, json!({})), &reports, None)
}

#[test]
fn the_generation_is_observed_once_no_copy_lags_unseen() {
    let with = |kind, counts: Value| {
        let mut copy = object(kind, 1, counts);
        copy["status"][OBSERVED_GENERATION] = 1.into();
        copy
    };
    let one_of_two =
        json!({"replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
    for kind in ["Deployment", "StatefulSet"] {
        let done = rolled_out(kind, 2);
        let cases = [
            (7, done.clone(), true),
            (8, done.clone(), false),
            (7, Value::Null, false),
            (7, with(kind, json!({})), false),
            (7, with(kind, one_of_two.clone()), false),
            // kubectl sees for itself that a Deployment's new Pods are not available.
            (7, rolled_out(kind, 0), kind == "Deployment"),
        ];
        for (generation, other, expected) in cases {
            let aggregated = aggregated(kind, generation, &[done.clone(), other.clone()]);
            assert_eq!(aggregated.get(OBSERVED_GENERATION).is_some(), expected, "{kind} {other}");
        }
    }
}

#[test]
fn counters_are_summed_and_only_changes_are_returned() {
    let copies = [2, 1].map(|ready| rolled_out("Deployment", ready));
    assert_eq!(aggregated("Deployment", 7, &copies)["readyReplicas"], 3);
    assert_eq!(aggregated("Deployment", 7, &[object("Deployment", 1, json!({}))]), json!({}));
}

#[test]
fn a_deployment_is_available_and_rolled_out_only_if_every_copy_is() {
    let mut template = object("Deployment", 7, json!({}));
    template["spec"] =
        json!({"replicas": 8, "strategy": {"rollingUpdate": {"maxUnavailable": "25%"}}});
    let copy = |ready| reflected(&sized(4, [4, 4, ready]), 4, ready == 4);
    for (ready, expected) in [
        (4, ["True", "NewReplicaSetAvailable"]),
        (3, ["True", "ReplicaSetUpdated"]),
        (2, ["False", "ReplicaSetUpdated"]),
    ] {
        let reports = [copy(4), copy(ready)];
        template["status"] = status(&template, &reports, None);
        let conditions = &mut template["status"]["conditions"];
        assert_eq!([&conditions[0]["status"], &conditions[1]["reason"]], expected);
        // As an apiserver stores it.
        conditions[0]["lastUpdateTime"] = Value::Null;
        assert_eq!(status(&template, &reports, None), template["status"]);
    }
}

#[test]
fn per_cluster_a_duplicated_workload_reads_like_its_worst_copy() {
    let mut template = object("StatefulSet", 7, json!({}));
    template["metadata"]["annotations"][annotation::STATUS] = "per-cluster".into();
    for (share, expected) in [(2, [2, 1]), (1, [4, 3])] {
        let reports =
            [2, 1].map(|ready| reflected(&rolled_out("StatefulSet", ready), share, false));
        let aggregated = status(&template, &reports, None);
        assert_eq!([&aggregated["replicas"], &aggregated["readyReplicas"]], expected);
    }
}

#[test]
fn helms_and_fluxs_templates_read_per_cluster_unless_they_say_otherwise() {
    let helm = json!({"app.kubernetes.io/managed-by": "Helm"});
    for (labels, annotations, expected) in [
        (json!({}), json!({}), 4),
        (helm.clone(), json!({}), 2),
        (json!({}), json!({"meta.helm.sh/release-name": "cafe"}), 2),
        (json!({"kustomize.toolkit.fluxcd.io/name": "apps"}), json!({}), 2),
        (helm, json!({annotation::STATUS: "sum"}), 4),
    ] {
        let mut template = object("Deployment", 7, json!({}));
        template["metadata"] =
            json!({"generation": 7, "labels": labels, "annotations": annotations});
        let done = judged(&sized(2, [2, 2, 2]));
        let aggregated = status(&template, &[done.clone(), done], None);
        assert_eq!(aggregated["replicas"], expected, "{template}");
    }
}

#[test]
fn a_passed_deadline_reaches_the_hub_with_its_cluster_until_the_next_edit() {
    let mut stuck = sized(2, [3, 1, 2]);
    stuck["status"]["conditions"] = json!([
        {"type": "Available", "status": "True"},
        {"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded", "message": "timed out"},
        {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": "no quota"},
    ]);
    let reports = [judged(&sized(2, [2, 2, 2])), judged(&stuck)];
    let aggregated = status(&object("Deployment", 7, json!({})), &reports, None);
    assert_eq!(aggregated[OBSERVED_GENERATION], 7);
    assert_eq!(
        aggregated["conditions"][1],
        json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded", "message": "ill: timed out"})
    );
    assert_eq!(aggregated["conditions"][2]["message"], "ill: no quota");
    let edited = status(&object("Deployment", 8, aggregated), &reports, None);
    assert_eq!(edited["conditions"][1]["status"], "True");
    assert_eq!(edited["conditions"][2], Value::Null);
}

#[test]
fn a_copy_is_judged_by_the_replicas_that_it_was_given() {
    for (mode, copy, observed, expected) in [
        ("sum", sized(1, [1, 1, 1]), 7, [2, 2]),
        ("sum", sized(0, [0, 0, 0]), 7, [2, 2]),
        ("sum", sized(1, [1, 1, 0]), 7, [1, 0]),
        ("sum", sized(5, [2, 2, 2]), 0, [2, 2]),
        ("sum", sized(5, [5, 5, 5]), 7, [5, 5]),
        ("per-cluster", sized(5, [5, 5, 5]), 7, [2, 2]),
    ] {
        let mut template = object("Deployment", 7, json!({}));
        template["metadata"]["annotations"][annotation::STATUS] = mode.into();
        let aggregated = status(&template, &[judged(&copy)], None);
        let counts =
            ["updatedReplicas", "availableReplicas"].map(|field| number(&aggregated[field]));
        assert_eq!(number(&aggregated[OBSERVED_GENERATION]), observed, "{copy}");
        assert_eq!(counts, expected, "{copy}");
    }
}

#[test]
fn each_kind_aggregates_by_its_own_rule() {
    let addresses = |entries: Value| json!({"loadBalancer": {"ingress": entries}});
    let phase = |phase: &str| json!({"phase": phase});
    let (early, late) = ("2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z");
    let by_ip = addresses(json!([{"ip": "2"}, {"ip": "1"}]));
    let mixed = addresses(json!([{"ip": "1"}, {"hostname": "h"}]));
    let all_addresses = addresses(json!([{"hostname": "h"}, {"ip": "1"}, {"ip": "2"}]));
    let runs = |active: &[u8], time| json!({"active": active, "lastScheduleTime": time});
    let wants = |replicas| json!({"desiredReplicas": replicas});
    let cases = [
        (("v1", "Service"), [by_ip, mixed], all_addresses),
        (("v1", "PersistentVolumeClaim"), [phase("Bound"), Value::Null], phase("Pending")),
        (("v1", "PersistentVolume"), [phase("Bound"), phase("Available")], phase("Available")),
        (("v1", "Pod"), [phase("Running"), phase("Failed")], phase("Failed")),
        (("batch/v1", "CronJob"), [runs(&[1], late), runs(&[2], early)], runs(&[1, 2], late)),
        (
            ("policy/v1", "PodDisruptionBudget"),
            [json!({"expectedPods": 1, "disruptedPods": {"p": late}}), json!({"expectedPods": 2})],
            json!({"expectedPods": 3, "disruptedPods": {"well/p": late}}),
        ),
        (("autoscaling/v2", "HorizontalPodAutoscaler"), [wants(1), wants(2)], wants(3)),
        (("v1", "ResourceQuota"), [json!({"used": {}}), Value::Null], json!({})),
    ];
    for ((api_version, kind), reported, expected) in cases {
        let template =
            json!({"apiVersion": api_version, "kind": kind, "spec": {"type": "LoadBalancer"}});
        let reports = reported.map(|status| report(status, true));
        assert_eq!(status(&template, &reports, None), expected, "{kind}");
    }
}

#[test]
fn a_custom_resource_is_ready_only_when_every_copy_is() {
    let scale = json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"});
    let version = json!({"name": "v1", "subresources": {"status": {}, "scale": scale}});
    let crd =
        json!({"spec": {"group": "x.io", "names": {"kind": "Widget"}, "versions": [version]}});
    let template =
        json!({"apiVersion": "x.io/v1", "kind": "Widget", "metadata": {"generation": 5}});
    let with = |size: i64, ready: &str, message: &str, generation: i64| json!({"size": size, "conditions": [{"type": "Ready", "status": ready, "message": message, "observedGeneration": generation}]});
    let undecided = report(json!({"size": 2, "observedGeneration": 9}), false);
    let definition = Definition::decode(crd).unwrap();
    let cases = [
        (report(with(2, "True", "up", 9), true), with(3, "True", "up", 5)),
        (report(with(2, "False", "no disk", 9), false), with(3, "False", "ill: no disk", 4)),
        (Report { is_undecided: true, ..undecided }, json!({"size": 3, "observedGeneration": 5})),
        (report(Value::Null, false), with(1, "Unknown", "ill has yet to report", 4)),
    ];
    for (other, expected) in cases {
        let reports = [report(with(1, "True", "up", 1), true), other];
        assert_eq!(status(&template, &reports, Some(&definition)), expected);
    }
}

#[test]
fn a_silent_members_status_claims_nothing_to_be_ready() {
    let conditions =
        |ready| json!([{"type": "Ready", "status": ready}, {"type": "Synced", "status": "True"}]);
    let last = json!({"replicas": 2, "readyReplicas": 2, "phase": "Ready", "conditions": conditions("True")});
    let mut expected = json!({"replicas": 2, "readyReplicas": 0, "phase": "Unknown", "conditions": conditions("Unknown")});
    expected["conditions"][0]["message"] = "its cluster is not Ready".into();
    assert_eq!(super::unconfirmed(last, "ceph.rook.io"), expected);
}
