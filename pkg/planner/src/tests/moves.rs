//! Failover and failback, one reconcile at a time, with member statuses that the test sets.

use std::sync::Arc;

use flotilla_api::{MetaExt, condition::ConditionStatus, keys::annotation};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::hub::{Hub, on_one_cluster, pod};
use crate::{Claim, EvictionPermit, MovePhase, Plan, plan, render};

/// The Pod `web`, which usually begins in `a`.
struct Scenario {
    hub: Hub,
    permit: EvictionPermit,
    last: Plan,
}

fn groups() -> Value {
    let groups = ["a", "b", "c"].map(|name| json!({"affinityName": name, "clusterNames": [name]}));
    json!({"placement": {"clusterAffinities": groups}})
}

fn on_failure(mut rules: Value) -> Value {
    rules["decisionConditions"] = json!({"tolerationSeconds": 60});
    on_one_cluster(json!({"propagateDeps": true, "failover": {"application": rules}}))
}

impl Scenario {
    fn new(spec: Value) -> Self {
        Self::placed_as("a/web", spec)
    }

    fn placed_as(copies: &str, spec: Value) -> Self {
        let mut hub = Hub::with("Pod", "web", pod("v1"));
        hub.govern("web", &[], spec);
        assert_eq!(hub.settle(), copies);
        Self { hub, permit: EvictionPermit::Go, last: Plan::default() }
    }

    fn annotate(&mut self, key: &str, value: &str) {
        Arc::make_mut(&mut self.hub.store.policies[0]).metadata.set_annotation(key, Some(value));
    }

    fn report(&mut self, cluster: &str, health: &str) {
        let entry = json!({"health": health, "status": {"checkpoint": 7}});
        self.hub.report(cluster, "web", entry, &[]);
    }

    /// Reconciles once at that second. Returns the clusters that then have a Work.
    fn at(&mut self, second: i64) -> String {
        let Self { hub, permit, last } = self;
        let (template, children) = (hub.template("web"), &hub.children("web"));
        let policy = Claim::decide(&hub.store, template, children, Timestamp::UNIX_EPOCH).policy;
        let (reservations, now) = (&Mutex::default(), Timestamp::from_second(second).unwrap());
        *last = plan(&hub.store, template, policy.as_deref(), children, reservations, permit, now)
            .unwrap();
        hub.store.add_binding(last.binding.clone().unwrap());
        last.works.writes.iter().for_each(|(_, work)| hub.store.add_work(work.clone()));
        last.works.withdrawals.iter().for_each(|work| hub.store.remove_work(work));
        String::from_iter(hub.children("web").works.iter().map(|work| render::cluster_of(work)))
    }

    /// Has the Pod leave `a` for `b`, and lets `a` recover.
    fn displace(&mut self) {
        self.hub.taint("a");
        assert_eq!(self.hub.settle(), "b/web");
        self.hub.untaint("a");
    }

    fn phase(&self) -> Option<MovePhase> {
        self.last.moving.as_ref().map(|moving| moving.phase)
    }

    fn again_at(&self) -> Option<i64> {
        self.last.again_at.map(Timestamp::as_second)
    }
}

#[test]
fn an_outage_moves_nothing_and_a_taint_does_once_its_toleration_is_over() {
    let tolerations = json!([{"key": "repair", "tolerationSeconds": 60}]);
    let mut scenario =
        Scenario::new(on_one_cluster(json!({"placement": {"clusterTolerations": tolerations}})));
    scenario.hub.set_ready("a", ConditionStatus::False);
    assert_eq!((&*scenario.at(10), scenario.again_at()), ("a", None));
    scenario.hub.taint("a");
    assert_eq!((&*scenario.at(59), scenario.again_at()), ("a", Some(60)));
    assert_eq!((&*scenario.at(60), scenario.phase()), ("ab", Some(MovePhase::AwaitingReplacement)));
    scenario.report("b", "Unhealthy");
    assert_eq!(scenario.at(1_000_000), "ab");
    scenario.report("b", "Healthy");
    scenario.hub.set_ready("b", ConditionStatus::Unknown);
    assert_eq!(scenario.at(1_000_001), "ab");
    scenario.hub.set_ready("b", ConditionStatus::True);
    assert_eq!((&*scenario.at(1_000_002), scenario.phase()), ("b", None));
}

#[test]
fn nothing_leaves_without_a_permit_or_with_nowhere_to_go_even_directly() {
    let mut scenario =
        Scenario::new(on_one_cluster(json!({"failover": {"cluster": {"purgeMode": "Directly"}}})));
    scenario.hub.taint("a");
    for (permit, phase) in [
        (EvictionPermit::Wait, MovePhase::Paced),
        (EvictionPermit::Paused(String::new()), MovePhase::Paused),
    ] {
        scenario.permit = permit;
        assert_eq!((&*scenario.at(1), scenario.phase()), ("a", Some(phase)));
    }
    scenario.permit = EvictionPermit::Go;
    scenario.hub.taint("b");
    scenario.hub.set_ready("c", ConditionStatus::False);
    assert_eq!((&*scenario.at(2), scenario.phase()), ("a", Some(MovePhase::Stranded)));
    scenario.hub.untaint("a");
    assert_eq!((&*scenario.at(3), scenario.phase()), ("a", None));
}

#[test]
fn directly_the_old_copy_goes_first_and_the_new_one_is_told_its_state() {
    let spec = |path| {
        let state = json!({"rules": [{"aliasLabelName": "resume-from", "jsonPath": path}]});
        let rules = json!({"purgeMode": "Directly", "statePreservation": state});
        on_one_cluster(json!({"failover": {"cluster": rules}}))
    };
    let mut scenario = Scenario::new(spec("{.absent}"));
    scenario.report("a", "Healthy");
    scenario.hub.taint("a");
    assert_eq!((&*scenario.at(1), scenario.phase()), ("a", Some(MovePhase::Stranded)));
    scenario.hub.govern("web", &[], spec("{.checkpoint}"));
    let unconfirmed = scenario.hub.work("a", "web");
    assert_eq!((&*scenario.at(2), scenario.phase()), ("", Some(MovePhase::AwaitingRemoval)));
    assert_eq!(scenario.at(3), "b");
    assert_eq!(scenario.hub.manifest("b", "web")["metadata"]["labels"]["resume-from"], "7");

    // A member that never confirms holds the move up for ten minutes.
    scenario.hub.remove_work("b", "web");
    for (second, expected) in [(602, ""), (603, "b")] {
        scenario.hub.store.add_work(unconfirmed.clone());
        assert_eq!(scenario.at(second), expected);
    }
    assert_eq!(scenario.hub.manifest("b", "web")["metadata"]["labels"]["resume-from"], "7");
}

#[test]
fn a_move_is_called_off_if_its_cause_passes_and_the_new_copy_does_not_work() {
    let begun = || {
        let mut scenario = Scenario::new(groups());
        scenario.hub.taint("a");
        assert_eq!(scenario.at(0), "ab");
        scenario.hub.untaint("a");
        scenario
    };
    let mut scenario = begun();
    assert_eq!((&*scenario.at(30), scenario.again_at()), ("ab", Some(31)));
    assert_eq!([scenario.at(31), scenario.at(32)], ["a", "a"]);

    let mut scenario = begun();
    scenario.report("b", "Healthy");
    assert_eq!(scenario.at(99), "b");

    let mut scenario = begun();
    scenario.hub.taint("b");
    assert_eq!(scenario.at(1), "a");

    let mut scenario = begun();
    scenario.hub.govern("web", &["a"], json!({}));
    assert_eq!((&*scenario.at(1), scenario.phase()), ("a", None));
}

#[test]
fn a_copy_that_stays_unhealthy_is_replaced_and_any_other_report_resets_its_clock() {
    let mut scenario = Scenario::new(on_failure(json!({"gracePeriodSeconds": 10})));
    scenario.report("a", "Unhealthy");
    assert_eq!((&*scenario.at(0), scenario.again_at()), ("a", Some(61)));
    scenario.hub.set_ready("a", ConditionStatus::False);
    assert_eq!((&*scenario.at(61), scenario.again_at()), ("a", None));
    scenario.hub.set_ready("a", ConditionStatus::True);
    assert_eq!([scenario.at(100), scenario.at(160), scenario.at(161)], ["a", "a", "ab"]);
    assert_eq!(scenario.last.begun[0].reason, "ApplicationFailure");
    assert_eq!([scenario.at(171), scenario.at(172)], ["ab", "b"]);
}

#[test]
fn under_purge_mode_never_the_old_copy_stays_until_a_user_lets_it_go() {
    let mut scenario = Scenario::new(on_failure(json!({"purgeMode": "Never"})));
    scenario.report("a", "Unhealthy");
    assert_eq!([scenario.at(0), scenario.at(61)], ["a", "ab"]);
    scenario.report("b", "Healthy");
    assert_eq!((&*scenario.at(9999), scenario.phase()), ("ab", Some(MovePhase::Kept)));
    let mut binding = scenario.last.binding.clone().unwrap();
    binding.spec.graceful_eviction_tasks[0].suppress_deletion = Some(false);
    scenario.hub.store.add_binding(binding);
    assert_eq!(scenario.at(10_000), "b");
}

#[test]
fn a_workload_whose_volume_would_go_with_it_moves_only_if_its_policy_says_so() {
    let mut scenario = Scenario::new(on_one_cluster(json!({"propagateDeps": true})));
    let mut keeper = pod("v1");
    keeper["spec"]["volumes"] =
        json!([{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]);
    scenario.hub.put("Pod", "web", keeper);
    scenario.hub.put("PersistentVolumeClaim", "data", json!({}));
    scenario.hub.taint("a");
    assert_eq!(scenario.hub.settle(), "a/data a/web");
    assert_eq!((&*scenario.at(1), scenario.phase()), ("a", Some(MovePhase::Stranded)));
    scenario.annotate(annotation::MOVE_STATEFUL, "true");
    assert_eq!(scenario.hub.settle(), "b/data b/web");
}

#[test]
fn a_workload_returns_only_by_annotation_and_once_its_home_has_been_stable() {
    for spec in [groups(), on_one_cluster(json!({}))] {
        let mut scenario = Scenario::new(spec);
        scenario.displace();
        assert_eq!((&*scenario.at(1000), scenario.again_at()), ("b", None));
        scenario.annotate(annotation::FAILBACK_AFTER, "2m");
        assert_eq!((&*scenario.at(2000), scenario.again_at()), ("b", Some(2121)));
        scenario.hub.set_ready("a", ConditionStatus::False);
        assert_eq!(scenario.at(2100), "b");
        scenario.hub.set_ready("a", ConditionStatus::True);
        assert_eq!([scenario.at(2110), scenario.at(2230), scenario.at(2231)], ["b", "b", "ab"]);
        scenario.report("a", "Healthy");
        assert_eq!([scenario.at(2232), scenario.at(9000)], ["a", "a"]);
        assert_eq!(scenario.again_at(), None);
    }
}

#[test]
fn a_healthy_copy_that_must_leave_with_its_group_waits_for_the_new_one_too() {
    let groups = json!([{"affinityName": "pair", "clusterNames": ["a", "b"]}, {"affinityName": "spare", "clusterNames": ["c", "d"]}]);
    let spec = json!({"placement": {"clusterAffinities": groups, "spreadConstraints": [{"minGroups": 2}]}});
    let mut scenario = Scenario::placed_as("a/web b/web", spec);
    let mut fourth = scenario.hub.cluster("c").clone();
    fourth.metadata.name = Some("d".into());
    scenario.hub.store.clusters.push(Arc::new(fourth));
    scenario.hub.taint("a");
    assert_eq!([scenario.at(0), scenario.at(1000)], ["abcd", "abcd"]);
    scenario.hub.untaint("a");
    assert_eq!([scenario.at(1001), scenario.at(1002)], ["ab", "ab"]);
}

#[test]
fn calling_off_a_chain_of_moves_keeps_the_copy_that_worked_and_never_returns_to_a_silent_cluster() {
    let mut scenario = Scenario::new(groups());
    scenario.hub.taint("a");
    scenario.at(0);
    scenario.hub.taint("b");
    assert_eq!(scenario.at(1), "abc");
    ["a", "b"].iter().for_each(|name| scenario.hub.untaint(name));
    scenario.report("a", "Unhealthy");
    assert_eq!(scenario.at(100), "abc");
    assert!(scenario.last.binding.as_ref().unwrap().is_placed_in("a"));
    scenario.report("a", "Healthy");
    assert_eq!(scenario.at(101), "a");

    let mut scenario = Scenario::new(on_one_cluster(json!({})));
    scenario.hub.taint("a");
    scenario.at(0);
    scenario.hub.untaint("a");
    scenario.hub.set_ready("a", ConditionStatus::False);
    scenario.hub.govern("web", &["a", "b"], on_one_cluster(json!({})));
    scenario.report("b", "Healthy");
    assert_eq!(scenario.at(100), "b");
}

#[test]
fn a_failing_copy_stays_if_no_cluster_would_take_over_its_part() {
    let mut spec = on_failure(json!({"purgeMode": "Directly"}));
    spec["placement"] = json!({});
    let mut scenario = Scenario::placed_as("a/web b/web c/web", spec);
    scenario.report("a", "Unhealthy");
    assert_eq!([scenario.at(0), scenario.at(100)], ["abc", "abc"]);
    assert_eq!(scenario.phase(), Some(MovePhase::Stranded));
}

#[test]
fn a_return_that_does_not_work_is_called_off_and_tried_again_after_twice_the_wait() {
    let mut scenario = Scenario::new(on_one_cluster(json!({})));
    scenario.annotate(annotation::FAILBACK_AFTER, "10s");
    scenario.displace();
    let copies = [0, 11, 611, 612, 613, 632, 634].map(|second| scenario.at(second));
    assert_eq!(copies, ["b", "ab", "ab", "b", "b", "b", "ab"]);
    scenario.report("a", "Healthy");
    assert_eq!([scenario.at(635), scenario.at(636)], ["a", "a"]);
    scenario.displace();
    assert_eq!([scenario.at(1000), scenario.at(1011)], ["b", "ab"]);
}

#[test]
fn a_return_to_where_it_still_fails_awaits_that_copy_and_is_not_stranded() {
    let mut spec = on_failure(json!({}));
    spec["placement"]["clusterAffinity"] = json!({"clusterNames": ["a", "b"]});
    let mut scenario = Scenario::new(spec);
    scenario.annotate(annotation::FAILBACK_AFTER, "10s");
    scenario.displace();
    assert_eq!([scenario.at(0), scenario.at(11)], ["b", "ab"]);
    scenario.report("a", "Unhealthy");
    assert_eq!([scenario.at(12), scenario.at(100)], ["ab", "ab"]);
    assert_eq!(scenario.phase(), Some(MovePhase::AwaitingReplacement));
}

#[test]
fn whatever_happens_the_last_healthy_copy_is_never_withdrawn() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut scenario =
            Scenario::new(if random.bool() { groups() } else { on_one_cluster(json!({})) });
        scenario.annotate(annotation::FAILBACK_AFTER, "20s");
        for step in 0..25 {
            let (name, is_good) = (["a", "b", "c"][random.usize(..3)], random.bool());
            let hub = &mut scenario.hub;
            match random.u8(..4) {
                0 | 1 if is_good => hub.untaint(name),
                0 | 1 => hub.taint(name),
                2 if is_good => hub.set_ready(name, ConditionStatus::True),
                2 => hub.set_ready(name, ConditionStatus::False),
                _ if hub.children("web").work_in(name).is_some() => {
                    scenario.report(name, "Healthy")
                }
                _ => {}
            }
            scenario.at(step * 15);
            let works = scenario.hub.children("web").works;
            assert!(works.iter().any(|work| work.is_well()), "seed {seed}, step {step}");
        }
    }
}
