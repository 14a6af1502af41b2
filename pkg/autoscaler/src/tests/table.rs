use flotilla_api::autoscaling::{ABLE_TO_SCALE, SCALING_ACTIVE, SCALING_LIMITED};

use super::*;

fn average(amount: &str) -> Value {
    json!({"type": "AverageValue", "averageValue": amount})
}

fn series(values: &[(&str, f64)], ready_pods: u32) -> Sample {
    let values = values.iter().map(|(labels, value)| (labels.to_string(), value * 1000.0));
    Sample::Series { values: values.collect(), ready_pods }
}

/// The cases of "Algorithm details" in Kubernetes' page on autoscaling.
#[test]
fn one_cluster_is_scaled_as_kubernetes_would() {
    for (what, target, replicas, sample, expected) in [
        ("200m of 100m doubles", average("100m"), 4, pods(4, 200.0, 0, 0), 8),
        ("50m of 100m halves", average("100m"), 4, pods(4, 50.0, 0, 0), 2),
        ("the result is rounded up", utilization(50), 3, pods(3, 700.0, 0, 0), 5),
        ("a whole result is not", utilization(10), 10, pods(10, 120.0, 0, 0), 12),
        ("1.1 is within the tolerance", utilization(50), 20, pods(20, 550.0, 0, 0), 20),
        ("0.9 is too", utilization(50), 20, pods(20, 450.0, 0, 0), 20),
        (
            "a missing Pod is at its target on the way down",
            average("100m"),
            4,
            pods(2, 10.0, 0, 2),
            3,
        ),
        ("or at its whole request", utilization(50), 10, pods(8, 100.0, 0, 2), 6),
        ("and idle on the way up", utilization(50), 4, pods(3, 1000.0, 0, 1), 6),
        ("an unready Pod is idle on the way up", utilization(50), 4, pods(2, 1500.0, 2, 0), 6),
        ("and left out on the way down", utilization(50), 6, pods(4, 250.0, 2, 0), 2),
        ("a reversed ratio changes nothing", utilization(50), 4, pods(1, 900.0, 3, 0), 4),
        (
            "nor does one that the assumption brings within the tolerance",
            utilization(50),
            4,
            pods(2, 1050.0, 0, 2),
            4,
        ),
        (
            "the surge of a rolling update is no reason to grow",
            utilization(50),
            10,
            pods(13, 440.0, 0, 0),
            10,
        ),
        (
            "replicas without a place are no reason to shrink",
            utilization(50),
            20,
            pods(10, 750.0, 0, 0),
            20,
        ),
    ] {
        let mut scaled = Scaled::eager(replicas, json!([cpu(target)]));
        assert_eq!(scaled.step(&[answer(replicas, sample)]), expected, "{what}");
    }
}

/// The examples of "Configurable scaling behavior". Each result is of one more minute.
#[test]
fn a_behavior_paces_the_change_as_in_kubernetes() {
    let policy = |type_, value| json!({"type": type_, "value": value, "periodSeconds": 60});
    let down = |select, policies| json!({"scaleDown": {"stabilizationWindowSeconds": 0, "selectPolicy": select, "policies": policies}});
    for (behavior, replicas, needed, expected, reason) in [
        (
            down("Max", json!([policy("Pods", 4), policy("Percent", 10)])),
            80,
            10,
            &[72, 64, 57, 51, 45, 40, 36, 32][..],
            "ScaleDownLimit",
        ),
        (
            down("Min", json!([policy("Percent", 10), policy("Pods", 5)])),
            80,
            10,
            &[75, 70],
            "ScaleDownLimit",
        ),
        (down("Disabled", json!([])), 80, 10, &[80, 80], "ScaleDownLimit"),
        (
            json!({"scaleDown": {"stabilizationWindowSeconds": 60}}),
            80,
            10,
            &[80, 10],
            "DesiredWithinRange",
        ),
        (json!({}), 80, 10, &[80, 80, 80, 80, 80, 10], "DesiredWithinRange"),
        (Value::Null, 80, 10, &[80, 80, 80, 80, 80, 10], "DesiredWithinRange"),
        // 5, 10, 20 and 40 in the first minute.
        (json!({}), 1, 900, &[40, 640], "ScaleUpLimit"),
        // 4, 8, 16 and 32.
        (Value::Null, 1, 900, &[32, 512], "ScaleUpLimit"),
        (
            json!({"scaleUp": {"stabilizationWindowSeconds": 120}}),
            10,
            15,
            &[10, 10, 15],
            "DesiredWithinRange",
        ),
        (json!({"scaleUp": {"tolerance": "50m"}}), 100, 106, &[106], "DesiredWithinRange"),
        (json!({}), 100, 106, &[100], "DesiredWithinRange"),
    ] {
        let mut scaled = Scaled::new(replicas, json!({"behavior": behavior}));
        let minutes =
            Vec::from_iter(expected.iter().map(|_| [(); 4].map(|()| scaled.under_load(needed))[3]));
        assert_eq!(
            (&minutes[..], scaled.reason(SCALING_LIMITED)),
            (expected, reason),
            "{behavior}"
        );
    }
}

#[test]
fn the_clusters_pods_count_together_and_a_silent_cluster_keeps_its_replicas() {
    let (hot, idle) = (|| answer(4, pods(4, 1500.0, 0, 0)), || answer(4, pods(4, 100.0, 0, 0)));
    for (what, is_divided, clusters, expected) in [
        ("one hot cluster", true, vec![hot(), idle()], 13),
        ("the same for each copy", false, vec![hot(), idle()], 7),
        ("both idle", true, vec![idle(), idle()], 2),
        ("idle beside a silent one", true, vec![idle(), silence(4)], 8),
        ("the same for each copy", false, vec![idle(), silence(4)], 4),
        ("hot beside a silent one", true, vec![hot(), silence(4)], 16),
        ("the same for each copy", false, vec![hot(), silence(4)], 12),
        ("all silent", true, vec![silence(4), silence(4)], 8),
        (
            "idle beside one where nothing starts",
            true,
            vec![idle(), answer(4, pods(0, 0.0, 4, 0))],
            5,
        ),
        (
            "busy beside it, for each copy",
            false,
            vec![answer(4, pods(4, 375.0, 0, 0)), answer(4, pods(0, 0.0, 4, 0))],
            3,
        ),
    ] {
        let mut scaled =
            Scaled::eager(if is_divided { 8 } else { 4 }, json!([cpu(utilization(50))]));
        scaled.workload.is_divided = is_divided;
        assert_eq!(scaled.step(&clusters), expected, "{what}");
    }
}

#[test]
fn an_objects_values_add_up_and_an_external_series_counts_once() {
    let external = |target| json!({"type": "External", "external": {"metric": {"name": "queue"}, "target": target}});
    let object = |target| json!({"type": "Object", "object": {"describedObject": {"kind": "Ingress", "name": "web"}, "metric": {"name": "requests"}, "target": target}});
    let value = || json!({"type": "Value", "value": "50"});
    let has = |labels, amount| answer(2, series(&[(labels, amount)], 2));
    let lacks = || answer(2, series(&[], 2));
    for (what, metric, is_divided, clusters, expected) in [
        ("one queue", external(average("10")), true, vec![has("", 100.0), has("", 99.0)], 10),
        ("two queues", external(average("10")), true, vec![has("a", 100.0), has("b", 50.0)], 15),
        ("one adapter", external(average("10")), true, vec![has("", 10.0), lacks()], 1),
        ("no adapter", external(average("10")), true, vec![lacks(), lacks()], 4),
        ("for each copy", external(average("10")), false, vec![has("", 100.0), has("", 100.0)], 5),
        (
            "a lost link adds none",
            external(average("10")),
            true,
            vec![has("", 40.0), silence(2)],
            4,
        ),
        ("and removes none", external(average("10")), true, vec![has("", 10.0), silence(2)], 4),
        ("a whole value", external(value()), true, vec![has("", 100.0), silence(2)], 8),
        ("a sum", object(value()), true, vec![has("", 50.0), has("", 25.0)], 6),
        ("divided only once", object(average("10")), false, vec![has("", 60.0), has("", 40.0)], 5),
        ("a partial sum", object(average("10")), true, vec![has("", 5.0), lacks()], 4),
        (
            "an absurd value",
            object(value()),
            true,
            vec![has("", f64::MAX), has("", f64::MAX)],
            1000,
        ),
    ] {
        let mut scaled = Scaled::eager(if is_divided { 4 } else { 2 }, json!([metric]));
        scaled.workload.is_divided = is_divided;
        assert_eq!(scaled.step(&clusters), expected, "{what}");
    }
}

#[test]
fn the_largest_proposal_wins_and_a_failed_metric_only_keeps_replicas() {
    let failed = || Err("no metrics server".into());
    for (samples, expected, reason) in [
        (vec![Ok(pods(4, 250.0, 0, 0)), Ok(pods(4, 750.0, 0, 0))], 6, "ValidMetricFound"),
        (vec![failed(), Ok(pods(4, 750.0, 0, 0))], 6, "ValidMetricFound"),
        (vec![failed(), Ok(pods(4, 250.0, 0, 0))], 4, "FailedGetResourceMetric"),
        (vec![], 4, "FailedGetResourceMetric"),
    ] {
        let mut scaled = Scaled::eager(4, json!([cpu(utilization(50)), cpu(average("500m"))]));
        let replicas = scaled.step(&[ClusterSamples { samples: Ok(samples), ..silence(4) }]);
        assert_eq!((replicas, scaled.reason(SCALING_ACTIVE)), (expected, reason));
    }
}

#[test]
fn bounds_need_no_metric_and_a_quota_or_a_move_limits_the_change() {
    let quota = Some(QuotaLimit { replicas: 5, cause: "the quota".into() });
    for (workload, needed, expected, type_, reason) in [
        (
            Workload { replicas: 1, ..Workload::default() },
            None,
            2,
            SCALING_LIMITED,
            "TooFewReplicas",
        ),
        (
            Workload { replicas: 20, ..Workload::default() },
            None,
            7,
            SCALING_LIMITED,
            "TooManyReplicas",
        ),
        (
            Workload { replicas: 0, ..Workload::default() },
            None,
            0,
            SCALING_ACTIVE,
            "ScalingDisabled",
        ),
        (
            Workload { replicas: 4, ..Workload::default() },
            Some(9),
            7,
            SCALING_LIMITED,
            "TooManyReplicas",
        ),
        (
            Workload { replicas: 4, quota, ..Workload::default() },
            Some(9),
            5,
            SCALING_LIMITED,
            "QuotaExceeded",
        ),
        (
            Workload { replicas: 4, leaving: Some("edge".into()), ..Workload::default() },
            Some(1),
            4,
            SCALING_LIMITED,
            "MissingSamples",
        ),
        (
            Workload { replicas: 4, ..Workload::default() },
            Some(1),
            4,
            ABLE_TO_SCALE,
            "ScaleDownStabilized",
        ),
    ] {
        let mut scaled =
            Scaled { workload, ..Scaled::new(0, json!({"minReplicas": 2, "maxReplicas": 7})) };
        let replicas = match needed {
            Some(needed) => scaled.under_load(needed),
            None => scaled.step(&[silence(1)]),
        };
        assert_eq!((replicas, scaled.reason(type_)), (expected, reason));
    }
}

#[test]
fn a_steady_load_costs_no_write_and_its_window_is_still_whole() {
    let mut scaled = Scaled::new(10, json!({}));
    (0..100).for_each(|_| assert_eq!(scaled.under_load(10), 10));
    assert_eq!(scaled.writes, 1);
    let held = (0..).take_while(|_| scaled.under_load(2) == 10).count();
    assert_eq!(held * 15, 300 - 15);
}

#[test]
fn the_decision_shows_its_samples_its_arithmetic_and_its_limit() {
    let mut scaled = Scaled::new(6, json!({"maxReplicas": 9}));
    scaled.step(&[answer(4, pods(3, 1500.0, 1, 0)), silence(2)]);
    let proposal = json!({
        "metric": "cpu, target 50% of requests",
        "samples": ["edge: it is not Ready", "core: 4500m in 3 Pods, 1 starting"],
        "calculation": "4500m ÷ 2000m = 2.25, × 4 Pods = 9, + 2 that are not measured = 11",
        "replicas": 11,
    });
    let decision = json!(scaled.status().last_decision);
    assert_eq!(
        [&decision["proposals"][0], &decision["limit"]],
        [&proposal, &json!("maxReplicas is 9")]
    );
    assert_eq!(
        json!(scaled.status().current_metrics[0])["resource"]["current"]["averageUtilization"],
        150
    );
}

#[test]
fn a_cluster_without_replicas_counts_only_for_an_external_metric_that_the_others_lack() {
    let queue = json!([{"type": "External", "external": {"metric": {"name": "queue"}, "target": average("1")}}]);
    let length = |share, items: f64| answer(share, series(&[("", items)], 1));
    let lacking = || answer(2, series(&[], 2));
    for (samples, expected) in [
        (vec![lacking(), length(0, 7.0)], 7),
        (vec![length(2, 1.0), length(0, 7.0), silence(0)], 1),
        (vec![lacking(), length(0, 1.0), silence(0)], 2),
    ] {
        assert_eq!(Scaled::eager(2, queue.clone()).step(&samples), expected);
    }
}
