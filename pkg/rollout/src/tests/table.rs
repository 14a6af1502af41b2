//! One test for each rule. A summary such as `2111 Soaking` has the revisions of `a` to `d`.

use flotilla_api::rollout::{ClusterState, RevisionResult};
use serde_json::{Value, json};

use super::{Fleet, stage};
use crate::{CheckResult, Content, Health, NewRevision, Reason};

fn two_stages(canary: Value, stores: Value) -> Value {
    json!({"stages": [stage("canary", canary), stage("stores", stores)]})
}

fn soaking() -> Value {
    two_stages(json!({"soak": "1m"}), json!({"soak": "1m"}))
}

fn with(mut spec: Value, field: &str, value: impl Into<Value>) -> Value {
    spec[field] = value.into();
    spec
}

#[test]
fn a_revision_goes_through_the_stages_in_order_and_a_soak_starts_with_its_health() {
    let mut fleet = Fleet::new(soaking());
    assert_eq!(fleet.summary(), "1111 Complete");
    fleet.break_in("a", 2);
    assert_eq!([fleet.release(), fleet.after(300)], ["2111 Progressing"; 2]);
    fleet.member("a").trouble.clear();
    assert_eq!([fleet.run(), fleet.after(59)], ["2111 Soaking"; 2]);
    assert_eq!(fleet.again_at.map(|at| fleet.now.duration_until(at).as_secs()), Some(1));
    assert_eq!([fleet.after(1), fleet.after(60)], ["2221 Soaking", "2222 Complete"]);
    let passed = "StagePassed";
    assert_eq!(fleet.events, ["RolloutStarted", passed, passed, passed, "RolloutComplete"]);
    assert_eq!((fleet.rollout.status.stable_revision, fleet.again_at), (2, None));
}

#[test]
fn each_kind_of_failure_rolls_back_and_says_where_and_why() {
    let unhealthy = Health::Unhealthy("web is not healthy".into());
    for (health, check, seconds, why) in [
        (Health::Refused("web is invalid".into()), None, 5, "web is invalid"),
        (unhealthy, None, 600, "after 10m, web is not healthy"),
        (Health::Pending("web is unreported".into()), None, 600, "after 10m, web is unreported"),
        (Health::Healthy, None, 600, "its check did not end within 10m"),
        (Health::Healthy, Some(CheckResult::Failed("exit 1".into())), 0, "exit 1"),
    ] {
        let mut fleet = Fleet::new(two_stages(json!({}), json!({"check": {}})));
        fleet.member("b").check = Some(CheckResult::Passed);
        (fleet.member("c").trouble, fleet.member("c").check) = ([(2, health)].into(), check);
        fleet.release();
        if seconds > 0 {
            assert_eq!(fleet.after(seconds - 1), "2221 Progressing", "{why}");
        }
        assert_eq!([fleet.after(1), fleet.after(9999)], ["1111 RolledBack"; 2], "{why}");
        let expected =
            format!("revision 2 was rolled back to 1: it failed in c, in the stage stores: {why}");
        assert_eq!(fleet.message(), expected);
    }
}

#[test]
fn turning_unhealthy_fails_only_in_the_soak_and_not_for_scaling() {
    for (seconds, replicas, expected) in
        [(30, 0, "1111 RolledBack"), (30, 5, "2111 Progressing"), (61, 0, "2221 Soaking")]
    {
        let mut fleet = Fleet::new(soaking());
        fleet.release();
        fleet.after(seconds);
        fleet.break_in("a", 2);
        fleet.member("a").replicas = replicas;
        assert_eq!(fleet.run(), expected);
        if replicas > 0 {
            fleet.member("a").trouble.clear();
            assert_eq!(fleet.after(30), "2221 Soaking");
        }
    }
}

#[test]
fn failures_within_the_limit_are_passed_over_unless_a_whole_stage_fails() {
    for (limit, broken, expected) in [
        (json!(1), &["b"][..], "2222 Complete"),
        (json!("34%"), &["b"], "2222 Complete"),
        (json!("33%"), &["b"], "1111 RolledBack"),
        (json!(9), &["a"], "1111 RolledBack"),
        (json!(9), &["b", "c"], "1111 RolledBack"),
    ] {
        let mut fleet = Fleet::new(with(two_stages(json!({}), json!({})), "maxFailures", limit));
        broken.iter().for_each(|name| fleet.break_in(name, 2));
        fleet.release();
        assert_eq!(fleet.after(600), expected, "{broken:?}");
    }
}

#[test]
fn a_failure_pauses_if_asked_or_if_there_is_nothing_to_go_back_to() {
    let mut empty = Fleet::before_the_policy(soaking());
    empty.edit(NewRevision { is_delivered: true, ..NewRevision::default() });
    for (mut fleet, bad, expected) in [
        (Fleet::new(with(soaking(), "onFailure", "Pause")), 2, "2111"),
        (empty, 2, "2111"),
        (Fleet::before_the_policy(soaking()), 1, "1000"),
    ] {
        fleet.break_in("a", bad);
        fleet.release();
        assert_eq!(fleet.after(600), format!("{expected} Failed"));
        fleet.member("a").trouble.clear();
        assert_eq!(fleet.after(600), format!("{expected} Failed"));
        fleet.ask("Resume", None);
        assert_eq!(fleet.run(), format!("{expected} Soaking"));
    }
}

#[test]
fn a_revision_that_no_rollback_could_take_back_pauses_and_so_does_its_successor() {
    let mut fleet = Fleet::new(soaking());
    (2..=3).for_each(|revision| fleet.break_in("a", revision));
    fleet.edit(NewRevision { objects: 2, is_irreversible: true, ..NewRevision::default() });
    assert_eq!(fleet.after(600), "2111 Failed");
    fleet.release();
    assert_eq!(fleet.after(600), "3111 Failed");
}

#[test]
fn no_stage_passes_while_a_changed_object_is_placed_nowhere() {
    let mut fleet = Fleet::new(json!({}));
    fleet.obstacle = Some((Reason::Unschedulable, "web is placed nowhere".into()));
    assert_eq!([fleet.run(), fleet.release()], ["1111 Complete", "1111 Unschedulable"]);
}

#[test]
fn an_approval_is_for_one_revision_and_one_stage() {
    let mut fleet = Fleet::new(two_stages(json!({}), json!({"approval": true})));
    assert_eq!(fleet.release(), "2111 WaitingForApproval");
    fleet.approve("canary", 2);
    assert_eq!(fleet.run(), "2111 WaitingForApproval");
    fleet.approve("stores", 2);
    assert_eq!(fleet.run(), "2222 Complete");
    assert_eq!(fleet.rollout.latest().unwrap().approvals[0].user, "ada");
    assert_eq!(fleet.release(), "3222 WaitingForApproval");
}

#[test]
fn no_more_clusters_change_at_once_than_the_limit() {
    for limit in [json!(1), json!("10%"), json!("99%")] {
        let mut fleet = Fleet::new(two_stages(json!({}), json!({"maxConcurrent": limit})));
        fleet.break_in("b", 2);
        assert_eq!(fleet.release(), "2211 Progressing");
        fleet.member("b").trouble.clear();
        assert_eq!(fleet.run(), "2222 Complete");
    }
}

#[test]
fn clusters_change_only_in_their_window_but_go_back_at_any_time() {
    let window = json!({"window": {"schedule": "0 13 * * *", "duration": "1h"}});
    let mut fleet = Fleet::new(two_stages(json!({}), window));
    fleet.member("c").is_down = true;
    assert_eq!(fleet.release(), "2111 WaitingForWindow");
    assert_eq!(fleet.again_at, "2026-01-01T13:00:00Z".parse().ok());
    assert_eq!([fleet.after(3600), fleet.after(3600)], ["2212 Complete"; 2]);
    assert!(fleet.rollout.explain("c").unwrap().ends_with("skipped, because it is not Ready"));
    fleet.member("c").is_down = false;
    assert_eq!([fleet.run(), fleet.after(23 * 3600)], ["2212 Complete", "2222 Complete"]);
    fleet.after(3600);
    fleet.ask("Undo", None);
    assert_eq!(fleet.run(), "1111 RolledBack");
}

#[test]
fn a_stage_waits_if_it_has_proved_nothing_or_is_told_to() {
    for (down, rule, expected) in [
        ("a", "Skip", "1111 Unreachable"),
        ("b", "Skip", "2122 Complete"),
        ("b", "Wait", "2121 Unreachable"),
    ] {
        let mut fleet = Fleet::new(with(two_stages(json!({}), json!({})), "unreachable", rule));
        fleet.member(down).is_down = true;
        assert_eq!([fleet.release(), fleet.after(9999)], [expected; 2]);
        fleet.member(down).is_down = false;
        assert_eq!(fleet.run(), "2222 Complete");
    }

    let mut fleet = Fleet::new(soaking());
    fleet.release();
    fleet.member("a").is_idle = true;
    assert_eq!(fleet.after(60), "2111 StageEmpty");
    assert_eq!(fleet.release(), "3331 Soaking");
    assert!(fleet.rollout.status.warnings[0].contains("canary runs the workloads"));
    // Failover has taken the replicas from a canary that is down.
    fleet.member("a").is_down = true;
    assert_eq!(fleet.release(), "3331 Unreachable");
    fleet.members.remove("a");
    assert_eq!(fleet.release(), "331 StageEmpty");
}

#[test]
fn a_cluster_that_joins_or_is_relabelled_gets_what_its_stage_has_passed() {
    let mut fleet = Fleet::new(soaking());
    fleet.release();
    fleet.after(60);
    (fleet.member("e").tier, fleet.member("f").tier) = ("canary", "");
    assert_eq!(fleet.run(), "222121 Soaking");
    (fleet.member("c").tier, fleet.member("d").tier) = ("", "canary");
    assert_eq!([fleet.run(), fleet.after(60)], ["221221 Soaking", "222222 Complete"]);
}

#[test]
fn a_newer_revision_starts_at_the_first_stage_and_a_revert_is_complete_at_once() {
    let mut fleet = Fleet::new(soaking());
    fleet.release();
    fleet.after(60);
    fleet.now += jiff::SignedDuration::from_secs(60);
    fleet.step(Content::Changing);
    assert_eq!([fleet.summary(), fleet.release()], ["2221 Progressing", "3221 Soaking"]);
    assert_eq!(fleet.rollout.status.history[1].result, RevisionResult::Superseded);
    let delivered = NewRevision { objects: 1, is_delivered: true, ..NewRevision::default() };
    assert_eq!(fleet.edit(delivered.clone()), "4221 Soaking");
    let reverted = NewRevision { objects: 1, is_within_stable: true, ..NewRevision::default() };
    assert_eq!([fleet.edit(reverted), fleet.edit(delivered)], ["5555 Complete", "6666 Complete"]);
}

#[test]
fn undo_goes_only_to_a_revision_that_was_complete_and_resume_tries_again() {
    let mut fleet = Fleet::new(json!({"revisionHistoryLimit": 3}));
    fleet.break_in("a", 4);
    for _ in 2..=5 {
        fleet.release();
        fleet.after(600);
    }
    for (to, expected) in [
        (Some(1), "5555 Complete"),
        (Some(4), "5555 Complete"),
        (Some(5), "5555 Complete"),
        (None, "3333 RolledBack"),
        (None, "3333 RolledBack"),
        (Some(2), "2222 RolledBack"),
        (Some(3), "3333 RolledBack"),
    ] {
        fleet.ask("Undo", to);
        assert_eq!(fleet.run(), expected, "{to:?}");
    }
    assert_eq!(fleet.events.iter().filter(|reason| **reason == "RequestIgnored").count(), 4);
    fleet.ask("Resume", None);
    assert_eq!(fleet.run(), "5555 Complete");
}

#[test]
fn a_pause_or_a_bad_window_stops_progress_but_not_a_rollback() {
    let window = json!({"window": {"schedule": "soon", "duration": "1h"}});
    assert_eq!(Fleet::new(two_stages(json!({}), window)).release(), "1111 Invalid");

    let mut fleet = Fleet::new(soaking());
    fleet.release();
    fleet.rollout.spec.paused = true;
    assert_eq!(fleet.after(600), "2111 Paused");
    fleet.break_in("a", 2);
    assert_eq!(fleet.run(), "1111 RolledBack");
}

#[test]
fn a_new_leader_waits_for_fresh_reports_before_it_fails_a_cluster() {
    let mut fleet = Fleet::new(soaking());
    fleet.break_in("a", 2);
    fleet.release();
    fleet.now += jiff::SignedDuration::from_hours(1);
    fleet.leading_since = fleet.now;
    assert_eq!(fleet.after(29), "2111 Progressing");
    assert_eq!(fleet.rollout.status.clusters[0].state, ClusterState::Updating);
    assert_eq!(fleet.after(1), "1111 RolledBack");
}
